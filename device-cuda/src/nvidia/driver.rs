//! The functions of the CUDA driver, and its statuses.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::null;
use std::sync::LazyLock;

use demitasse_core::{Result, error};

use super::library::{Wanted, functions};

/// A context, stream, pool, event, module, kernel, graph or node.
pub(super) type Handle = *mut c_void;
pub(super) type Status = u32;

pub(super) const SUCCESS: Status = 0;
pub(super) const OUT_OF_MEMORY: Status = 2;
pub(super) const NO_DEVICE: Status = 100;

/// `CUmemPoolProps`.
#[repr(C)]
pub(super) struct PoolProperties {
    allocation_type: u32,
    handle_types: u32,
    location_type: u32,
    device: i32,
    /// Zero is the default of every further field.
    rest: [u64; 9],
}

impl PoolProperties {
    /// Memory that stays on one GPU, and that no other process can open.
    pub const fn on(device: i32) -> Self {
        const PINNED: u32 = 1;
        const DEVICE: u32 = 1;
        Self {
            allocation_type: PINNED,
            handle_types: 0,
            location_type: DEVICE,
            device,
            rest: [0; 9],
        }
    }
}

/// `CUDA_KERNEL_NODE_PARAMS_v1`.
#[repr(C)]
pub(super) struct KernelNode {
    pub function: Handle,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub parameters: *mut *mut c_void,
    pub extra: *mut *mut c_void,
}

functions! {
    /// From `cuda.h`. An address on the GPU is a `u64`, and a GPU an `i32`.
    struct Api {
        fn cuGetErrorName(Status, *mut *const c_char) -> Status;
        fn cuInit(u32) -> Status;
        fn cuDriverGetVersion(*mut i32) -> Status;
        fn cuDeviceGetCount(*mut i32) -> Status;
        fn cuDeviceGet(*mut i32, i32) -> Status;
        fn cuDeviceGetName(*mut c_char, i32, i32) -> Status;
        fn cuDeviceGetAttribute(*mut i32, u32, i32) -> Status;
        fn cuDevicePrimaryCtxRetain(*mut Handle, i32) -> Status;
        fn cuDevicePrimaryCtxRelease_v2(i32) -> Status;
        fn cuCtxPushCurrent_v2(Handle) -> Status;
        fn cuCtxPopCurrent_v2(*mut Handle) -> Status;
        fn cuStreamCreate(*mut Handle, u32) -> Status;
        fn cuStreamSynchronize(Handle) -> Status;
        fn cuStreamDestroy_v2(Handle) -> Status;
        fn cuMemPoolCreate(*mut Handle, *const PoolProperties) -> Status;
        fn cuMemPoolSetAttribute(Handle, u32, *mut c_void) -> Status;
        fn cuMemPoolTrimTo(Handle, usize) -> Status;
        fn cuMemPoolDestroy(Handle) -> Status;
        fn cuMemAllocFromPoolAsync(*mut u64, usize, Handle, Handle) -> Status;
        fn cuMemFreeAsync(u64, Handle) -> Status;
        fn cuMemAlloc_v2(*mut u64, usize) -> Status;
        fn cuMemFree_v2(u64) -> Status;
        fn cuMemGetInfo_v2(*mut usize, *mut usize) -> Status;
        fn cuMemHostAlloc(*mut *mut c_void, usize, u32) -> Status;
        fn cuMemFreeHost(*mut c_void) -> Status;
        fn cuMemcpyHtoDAsync_v2(u64, *const c_void, usize, Handle) -> Status;
        fn cuMemcpyDtoHAsync_v2(*mut c_void, u64, usize, Handle) -> Status;
        fn cuEventCreate(*mut Handle, u32) -> Status;
        fn cuEventRecord(Handle, Handle) -> Status;
        fn cuEventSynchronize(Handle) -> Status;
        fn cuEventDestroy_v2(Handle) -> Status;
        fn cuModuleLoadData(*mut Handle, *const c_void) -> Status;
        fn cuModuleGetFunction(*mut Handle, Handle, *const c_char) -> Status;
        fn cuModuleUnload(Handle) -> Status;
        fn cuStreamBeginCapture_v2(Handle, u32) -> Status;
        fn cuStreamGetCaptureInfo_v2(
            Handle, *mut u32, *mut u64, *mut Handle, *mut *const Handle, *mut usize,
        ) -> Status;
        fn cuStreamEndCapture(Handle, *mut Handle) -> Status;
        fn cuGraphInstantiateWithFlags(*mut Handle, Handle, u64) -> Status;
        fn cuGraphExecKernelNodeSetParams(Handle, Handle, *const KernelNode) -> Status;
        fn cuGraphLaunch(Handle, Handle) -> Status;
        fn cuGraphExecDestroy(Handle) -> Status;
        fn cuGraphDestroy(Handle) -> Status;
        fn cuLaunchKernel(
            Handle, u32, u32, u32, u32, u32, u32, u32, Handle, *mut *mut c_void, *mut *mut c_void,
        ) -> Status;
    }
}

impl Api {
    pub fn get() -> Result<&'static Self> {
        const DRIVER: Wanted = Wanted {
            title: "NVIDIA driver",
            linux: &["libcuda.so.1", "libcuda.so"],
            windows: &["nvcuda.dll"],
        };
        static API: LazyLock<Result<Api>> = LazyLock::new(|| DRIVER.load_by_name());
        API.as_ref().map_err(|&error| error)
    }

    /// Turns a status into an error that says what could not be done.
    pub fn check(&self, action: &str, status: Status) -> Result {
        if status == SUCCESS {
            return Ok(());
        }
        let mut name = null();
        // SAFETY: the driver gives a static string, or leaves null.
        let name = unsafe {
            (self.cuGetErrorName)(status, &mut name);
            (!name.is_null()).then(|| CStr::from_ptr(name))
        };
        let name = name.and_then(|name| name.to_str().ok()).unwrap_or("");
        let (code, name) = (status as usize, name.trim_start_matches("CUDA_ERROR_"));
        Err(match status {
            OUT_OF_MEMORY => error!(OutOfMemory, "the GPU has no memory left to {}", action),
            _ => error!(
                Device,
                "CUDA failed to {}: error {}, {}", action, code, name
            ),
        })
    }
}
