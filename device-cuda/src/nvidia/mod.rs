//! NVIDIA's libraries behind the seam.
//!
//! `cudarc` panics when it misses a library or a symbol, so each module looks for all that it will
//! call before the first call. Only the raw bindings are used: the wrappers unwrap, even in `Drop`.

/// Fails unless a library of `cudarc` loads and has every function named.
macro_rules! require {
    ($sys:ident, $missing:expr, $library:literal: $($function:ident)*) => {
        // SAFETY: loading NVIDIA's libraries runs nothing that needs setting up, and the symbols
        // are not followed.
        unsafe {
            if !$sys::is_culib_present() {
                return Err($missing);
            }
            for name in [$(stringify!($function)),*] {
                if $sys::culib().get::<*const ()>(name.as_bytes()).is_err() {
                    return Err(error!(Device, "{} lacks {}: update it", $library, name));
                }
            }
        }
    };
}

mod blas;
mod compiler;
mod spares;
mod stream;
mod uploads;

use std::cell::RefCell;
use std::ffi::CString;
use std::ptr::null_mut;

use cudarc::driver::sys;
use demitasse_core::{Result, error};

pub use compiler::Compiler;

use crate::kernel::BLOCK;
use crate::seam::{Args, Driver, Function, Gemm, Kernel, Limits};
use blas::Blas;
use stream::{Stream, check};
use uploads::Uploads;

/// Fields drop in their order, so the stream outlasts what uses it.
pub(crate) struct Gpu {
    blas: Blas,
    uploads: RefCell<Uploads>,
    modules: RefCell<Vec<sys::CUmodule>>,
    compiler: Compiler,
    stream: Stream,
}

impl Gpu {
    pub fn open(ordinal: usize) -> Result<Self> {
        let stream = Stream::open(ordinal)?;
        let compiler = Compiler::new(stream.capability)?;
        if compiler.version[0] > stream.driver_major {
            return Err(error!(
                Device,
                "NVRTC is of CUDA {} and the driver of CUDA {}: update the driver",
                compiler.version[0] as isize,
                stream.driver_major as isize
            ));
        }
        Ok(Self {
            blas: Blas::new(&stream)?,
            uploads: RefCell::new(Uploads::new()?),
            modules: RefCell::default(),
            compiler,
            stream,
        })
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        // A GPU that has failed has nothing left to wait for.
        let _ = self.synchronize();
        for &module in self.modules.get_mut().iter() {
            // SAFETY: the module is ours, and none of its kernels is still queued.
            unsafe { sys::cuModuleUnload(module) };
        }
    }
}

// SAFETY: every call goes to the one stream.
unsafe impl Driver for Gpu {
    fn name(&self) -> &str {
        &self.stream.name
    }

    fn limits(&self) -> Limits {
        Limits::of(self.stream.processors)
    }

    fn allocate(&self, bytes: usize) -> Result<u64> {
        self.stream.allocate(bytes)
    }

    unsafe fn release(&self, block: u64, bytes: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.stream.release(block, bytes) }
    }

    fn trim(&self) -> Result {
        self.stream.trim()
    }

    unsafe fn upload(&self, from: *const u8, to: u64, bytes: usize) -> Result {
        let stream = self.stream.enter()?;
        // SAFETY: the caller's promise.
        unsafe { self.uploads.borrow_mut().send(stream, from, to, bytes) }
    }

    unsafe fn download(&self, from: u64, to: *mut u8, bytes: usize) -> Result {
        let stream = self.stream.enter()?;
        // SAFETY: the caller's promise, and the copy is over before this returns.
        let status = unsafe { sys::cuMemcpyDtoHAsync_v2(to.cast(), from, bytes, stream) };
        self.synchronize().and(check("download", status))
    }

    fn synchronize(&self) -> Result {
        self.stream.synchronize()
    }

    fn load(&self, kernel: &Kernel) -> Result<Function> {
        let image = self.compiler.compile_or_recall(&kernel.source())?;
        let name = CString::new(kernel.name()).unwrap_or_default();
        self.stream.enter()?;
        let (mut module, mut function) = (null_mut(), null_mut());
        // SAFETY: the image is whole, and as NVRTC made it. The module lives as long as `self`.
        unsafe {
            let status = sys::cuModuleLoadData(&mut module, image.as_ptr().cast());
            check("load a kernel", status)?;
            self.modules.borrow_mut().push(module);
            let status = sys::cuModuleGetFunction(&mut function, module, name.as_ptr());
            check("load a kernel", status)?;
        }
        Ok(Function(function.expose_provenance()))
    }

    unsafe fn launch(&self, function: Function, [x, y]: [u32; 2], args: &Args) -> Result {
        let stream = self.stream.enter()?;
        let function = std::ptr::with_exposed_provenance_mut(function.0);
        let mut parameters = [(&raw const *args).cast_mut().cast()];
        let (block, parameters) = (BLOCK as u32, parameters.as_mut_ptr());
        // SAFETY: the caller's promise. The driver copies the one parameter before it returns.
        check("launch a kernel", unsafe {
            sys::cuLaunchKernel(
                function,
                x,
                y,
                1,
                block,
                1,
                1,
                0,
                stream,
                parameters,
                null_mut(),
            )
        })
    }

    unsafe fn gemm(&self, gemm: &Gemm) -> Result {
        self.stream.enter()?;
        // SAFETY: the caller's promise.
        unsafe { self.blas.gemm(gemm) }
    }
}
