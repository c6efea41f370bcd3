//! A stream in a GPU's primary context, and its pool of memory.

use std::cell::RefCell;
use std::ffi::CStr;
use std::ptr::{null, null_mut};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use demitasse_core::{Error, Result, error};

use super::spares::Spares;

const SUCCESS: u32 = CUresult::CUDA_SUCCESS as u32;
const OUT_OF_MEMORY: u32 = CUresult::CUDA_ERROR_OUT_OF_MEMORY as u32;
const NO_DEVICE: u32 = CUresult::CUDA_ERROR_NO_DEVICE as u32;

/// Turns the driver's status into an error that says what could not be done.
pub(super) fn check(action: &str, status: CUresult) -> Result {
    if status as u32 == SUCCESS {
        return Ok(());
    }
    let mut name = null();
    // SAFETY: the driver gives a static string, or leaves null.
    let name = unsafe {
        sys::cuGetErrorName(status, &mut name);
        (!name.is_null()).then(|| CStr::from_ptr(name))
    };
    let name = name.and_then(|name| name.to_str().ok()).unwrap_or("");
    let (code, name) = (status as usize, name.trim_start_matches("CUDA_ERROR_"));
    Err(match status as u32 {
        OUT_OF_MEMORY => error!(OutOfMemory, "the GPU has no memory left to {}", action),
        _ => error!(
            Device,
            "CUDA failed to {}: error {}, {}", action, code, name
        ),
    })
}

pub(super) struct Stream {
    pub name: String,
    pub processors: usize,
    /// As in `sm_90`.
    pub capability: i32,
    pub driver_major: i32,
    device: sys::CUdevice,
    context: sys::CUcontext,
    raw: sys::CUstream,
    pool: sys::CUmemoryPool,
    spares: RefCell<Spares>,
}

impl Stream {
    pub fn open(ordinal: usize) -> Result<Self> {
        let device = find(ordinal)?;
        let attribute = |which| {
            let mut value = 0;
            // SAFETY: the device exists, and the driver writes one integer.
            let status = unsafe { sys::cuDeviceGetAttribute(&mut value, which, device) };
            check("query the GPU", status).map(|()| value)
        };
        if attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? == 0 {
            return Err(error!(
                Device,
                "GPU {} has no stream-ordered memory pools", ordinal
            ));
        }
        let processors = attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        let mut stream = Self {
            name: String::new(),
            processors: processors.max(1) as usize,
            capability: 10 * attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                + attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            driver_major: 0,
            device,
            context: null_mut(),
            raw: null_mut(),
            pool: null_mut(),
            spares: RefCell::default(),
        };
        stream.start().map(|()| stream)
    }

    /// After a failure, `drop` releases the handles that are not null.
    fn start(&mut self) -> Result {
        let opened = |status| check("open the GPU", status);
        let (mut name, mut version, mut keep_all) = ([0u8; 256], 0, u64::MAX);
        let properties = sys::CUmemPoolProps {
            allocType: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            handleTypes: sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
            location: sys::CUmemLocation {
                type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
                id: self.device,
            },
            // SAFETY: zero is a valid value of every field, and the default of those not set here.
            ..unsafe { std::mem::zeroed() }
        };
        let non_blocking = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        let threshold = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        // SAFETY: each pointer is to a live value of the type that the call writes or reads.
        unsafe {
            opened(sys::cuDriverGetVersion(&mut version))?;
            opened(sys::cuDeviceGetName(
                name.as_mut_ptr().cast(),
                255,
                self.device,
            ))?;
            opened(sys::cuDevicePrimaryCtxRetain(
                &mut self.context,
                self.device,
            ))?;
            self.enter()?;
            opened(sys::cuStreamCreate(&mut self.raw, non_blocking))?;
            opened(sys::cuMemPoolCreate(&mut self.pool, &properties))?;
            // Otherwise every read would hand the free blocks back to the system.
            opened(sys::cuMemPoolSetAttribute(
                self.pool,
                threshold,
                (&raw mut keep_all).cast(),
            ))?;
        }
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
        (self.name, self.driver_major) = (name.to_string_lossy().into(), version / 1000);
        Ok(())
    }

    /// Makes the context current, since other code on the thread may use another GPU.
    pub fn enter(&self) -> Result<sys::CUstream> {
        // SAFETY: the context is retained.
        check("select the GPU", unsafe {
            sys::cuCtxSetCurrent(self.context)
        })
        .map(|()| self.raw)
    }

    pub fn synchronize(&self) -> Result {
        // SAFETY: the stream is live.
        check("finish its work", unsafe {
            sys::cuStreamSynchronize(self.enter()?)
        })
    }

    pub fn trim(&self) -> Result {
        self.spares.borrow_mut().clear(|block| self.free(block));
        self.synchronize()?;
        // SAFETY: the pool is live.
        check("trim its pool", unsafe {
            sys::cuMemPoolTrimTo(self.pool, 0)
        })
    }

    pub fn allocate(&self, bytes: usize) -> Result<u64> {
        if let Some(block) = self.spares.borrow_mut().take(bytes) {
            return Ok(block);
        }
        let (stream, mut block) = (self.enter()?, 0);
        // SAFETY: the pool and the stream are live.
        let mut ask =
            || unsafe { sys::cuMemAllocFromPoolAsync(&mut block, bytes, self.pool, stream) };
        let mut status = ask();
        if status as u32 != SUCCESS {
            // The pool may hold enough, in blocks that queued work has yet to release.
            self.trim()?;
            status = ask();
        }
        check("allocate", status)
            .map(|()| block)
            .map_err(|error| explain_refusal(error, status, bytes))
    }

    /// # Safety
    ///
    /// `allocate` gave the block for this size, and no later call uses it.
    pub unsafe fn release(&self, block: u64, bytes: usize) {
        let mut spares = self.spares.borrow_mut();
        spares.put(block, bytes, |block| self.free(block));
    }

    fn free(&self, spare: u64) {
        // Only a failed GPU refuses, and the next read reports that.
        if let Ok(stream) = self.enter() {
            // SAFETY: the block was released, and is no longer among the spares.
            unsafe { sys::cuMemFreeAsync(spare, stream) };
        }
    }
}

/// A size beyond all memory can come back as an invalid value, so the status alone does not tell.
fn explain_refusal(error: Error, status: CUresult, bytes: usize) -> Error {
    let (mut free, mut total) = (0, 0);
    // SAFETY: the driver writes two sizes.
    let is_known = unsafe { sys::cuMemGetInfo_v2(&mut free, &mut total) } as u32 == SUCCESS;
    if is_known && (status as u32 == OUT_OF_MEMORY || bytes > free) {
        error!(
            OutOfMemory,
            "the GPU is out of memory: asked for {} bytes, {} free of {}", bytes, free, total
        )
    } else {
        error
    }
}

fn find(ordinal: usize) -> Result<sys::CUdevice> {
    let missing = error!(Device, "no NVIDIA driver: libcuda was not found");
    require!(sys, missing, "the driver":
        cuGetErrorName cuInit cuDriverGetVersion cuDeviceGetCount cuDeviceGet cuDeviceGetName
        cuDeviceGetAttribute cuDevicePrimaryCtxRetain cuDevicePrimaryCtxRelease_v2 cuCtxSetCurrent
        cuStreamCreate cuStreamSynchronize cuStreamDestroy_v2 cuMemPoolCreate cuMemPoolSetAttribute
        cuMemPoolTrimTo cuMemPoolDestroy cuMemAllocFromPoolAsync cuMemFreeAsync cuMemGetInfo_v2
        cuMemHostAlloc cuMemFreeHost cuMemcpyHtoDAsync_v2 cuMemcpyDtoHAsync_v2 cuEventCreate
        cuEventRecord cuEventSynchronize cuEventDestroy_v2 cuModuleLoadData cuModuleGetFunction
        cuModuleUnload cuLaunchKernel);
    let (mut count, mut device) = (0, 0);
    // SAFETY: the functions exist, and each writes one integer.
    unsafe {
        let status = sys::cuInit(0);
        if status as u32 != NO_DEVICE {
            check("start", status)?;
            check("count the GPUs", sys::cuDeviceGetCount(&mut count))?;
        }
        if ordinal >= count as usize {
            return Err(error!(
                Device,
                "there is no GPU {}: the driver sees {}", ordinal, count as usize
            ));
        }
        check(
            "open the GPU",
            sys::cuDeviceGet(&mut device, ordinal as i32),
        )?;
    }
    Ok(device)
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.spares.borrow_mut().clear(|block| self.free(block));
        // SAFETY: each handle that is not null is ours, and is not used again.
        unsafe {
            if !self.pool.is_null() {
                sys::cuMemPoolDestroy(self.pool);
            }
            if !self.raw.is_null() {
                sys::cuStreamDestroy_v2(self.raw);
            }
            if !self.context.is_null() {
                sys::cuDevicePrimaryCtxRelease_v2(self.device);
            }
        }
    }
}
