//! A stream in a GPU's primary context.

use std::ffi::CStr;
use std::ptr::null_mut;

use demitasse_core::{Result, error};

use super::driver::{Api, Handle, NO_DEVICE};

const NON_BLOCKING: u32 = 1;

/// Members of `CUdevice_attribute`.
pub(super) enum Attribute {
    Multiprocessors = 16,
    CapabilityMajor = 75,
    CapabilityMinor = 76,
    HasMemoryPools = 115,
}

pub(super) struct Stream {
    pub api: &'static Api,
    pub device: i32,
    pub raw: Handle,
    context: Handle,
}

/// While this lives, the stream's context is the thread's current one. Then the one before it is
/// again, since other libraries on the thread may work on another GPU.
#[must_use]
pub(super) struct Current(&'static Api);

impl Drop for Current {
    fn drop(&mut self) {
        // SAFETY: this undoes the push that made the guard, and the driver writes one handle.
        unsafe { (self.0.cuCtxPopCurrent_v2)(&mut null_mut()) };
    }
}

impl Stream {
    pub fn open(ordinal: usize) -> Result<Self> {
        let api = Api::get()?;
        let opened = |status| api.check("open the GPU", status);
        let (device, mut context) = (find_device(api, ordinal)?, null_mut());
        // SAFETY: the device exists, and the driver writes one handle.
        opened(unsafe { (api.cuDevicePrimaryCtxRetain)(&mut context, device) })?;
        let mut stream = Self {
            api,
            device,
            raw: null_mut(),
            context,
        };
        let _current = stream.enter()?;
        // SAFETY: the context is current, and the driver writes one handle.
        opened(unsafe { (api.cuStreamCreate)(&mut stream.raw, NON_BLOCKING) })?;
        Ok(stream)
    }

    pub fn enter(&self) -> Result<Current> {
        // SAFETY: the context is retained.
        let status = unsafe { (self.api.cuCtxPushCurrent_v2)(self.context) };
        self.api.check("select the GPU", status)?;
        Ok(Current(self.api))
    }

    pub fn synchronize(&self) -> Result {
        let _current = self.enter()?;
        // SAFETY: the stream is live.
        let status = unsafe { (self.api.cuStreamSynchronize)(self.raw) };
        self.api.check("finish its work", status)
    }

    pub fn attribute(&self, which: Attribute) -> Result<i32> {
        let mut value = 0;
        // SAFETY: the device exists, and the driver writes one integer.
        let status =
            unsafe { (self.api.cuDeviceGetAttribute)(&mut value, which as u32, self.device) };
        self.api.check("query the GPU", status).map(|()| value)
    }

    pub fn device_name(&self) -> Result<String> {
        let mut name = [0u8; 256];
        // SAFETY: the driver writes at most the length that it is given.
        let status =
            unsafe { (self.api.cuDeviceGetName)(name.as_mut_ptr().cast(), 255, self.device) };
        self.api.check("query the GPU", status)?;
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
        Ok(name.to_string_lossy().into())
    }

    /// The newest CUDA whose code the driver runs, such as 13.
    pub fn driver_major(&self) -> Result<i32> {
        let mut version = 0;
        // SAFETY: the driver writes one integer.
        let status = unsafe { (self.api.cuDriverGetVersion)(&mut version) };
        self.api.check("query the GPU", status)?;
        Ok(version / 1000)
    }
}

fn find_device(api: &Api, ordinal: usize) -> Result<i32> {
    let (mut count, mut device) = (0, 0);
    // SAFETY: each call writes at most one integer.
    unsafe {
        let status = (api.cuInit)(0);
        if status != NO_DEVICE {
            api.check("start", status)?;
            api.check("count the GPUs", (api.cuDeviceGetCount)(&mut count))?;
        }
        if ordinal >= count as usize {
            return Err(error!(
                Device,
                "there is no GPU {}: the driver sees {}", ordinal, count as usize
            ));
        }
        let status = (api.cuDeviceGet)(&mut device, ordinal as i32);
        api.check("open the GPU", status).map(|()| device)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if !self.raw.is_null() {
            let _current = self.enter();
            // SAFETY: the stream is ours, and is not used again.
            unsafe { (self.api.cuStreamDestroy_v2)(self.raw) };
        }
        // SAFETY: `open` retained the context once, and it is no longer current.
        unsafe { (self.api.cuDevicePrimaryCtxRelease_v2)(self.device) };
    }
}
