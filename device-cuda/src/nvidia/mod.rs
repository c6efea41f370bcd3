//! NVIDIA's libraries behind the seam.

mod blas;
#[forbid(unsafe_code)]
mod compiler;
mod driver;
mod graph;
mod library;
mod memory;
mod nvrtc;
#[forbid(unsafe_code)]
mod spares;
mod stream;
mod uploads;

use std::cell::RefCell;
use std::ffi::CString;
use std::ptr::null_mut;
use std::rc::Rc;

use demitasse_core::Result;

pub use compiler::Compiler;

use crate::kernel::BLOCK;
use crate::seam::{Args, Built, Driver, Function, Gemm, Kernel, Limits, Step};
use blas::Blas;
use driver::Handle;
use graph::Graph;
use memory::Memory;
use stream::{Attribute, Stream};
use uploads::Uploads;

pub(crate) struct Gpu {
    name: String,
    processors: usize,
    compiler: Compiler,
    modules: RefCell<Vec<Handle>>,
    blas: Blas,
    uploads: RefCell<Uploads>,
    memory: Memory,
    stream: Rc<Stream>,
}

impl Gpu {
    /// Memory comes from a pool if `wants_pool` and the GPU has them.
    pub fn open(ordinal: usize, wants_pool: bool) -> Result<Self> {
        let stream = Rc::new(Stream::open(ordinal)?);
        let capability = 10 * stream.attribute(Attribute::CapabilityMajor)?
            + stream.attribute(Attribute::CapabilityMinor)?;
        Ok(Self {
            name: stream.device_name()?,
            processors: stream.attribute(Attribute::Multiprocessors)?.max(1) as usize,
            compiler: Compiler::new(capability, stream.driver_major()?)?,
            modules: RefCell::default(),
            blas: Blas::new(&stream)?,
            uploads: RefCell::new(Uploads::new(&stream)?),
            memory: match wants_pool && stream.attribute(Attribute::HasMemoryPools)? != 0 {
                true => Memory::pooled(&stream)?,
                false => Memory::plain(&stream),
            },
            stream,
        })
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        // A GPU that has failed has nothing left to wait for.
        let _ = self.synchronize();
        let _current = self.stream.enter();
        for &module in self.modules.get_mut().iter() {
            // SAFETY: the module is ours, and none of its kernels is still queued.
            unsafe { (self.stream.api.cuModuleUnload)(module) };
        }
    }
}

// SAFETY: every call goes to the one stream.
unsafe impl Driver for Gpu {
    fn name(&self) -> &str {
        &self.name
    }

    fn limits(&self) -> Limits {
        Limits::of(self.processors)
    }

    fn allocate(&self, bytes: usize) -> Result<u64> {
        self.memory.allocate(bytes)
    }

    unsafe fn release(&self, block: u64, bytes: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.memory.release(block, bytes) }
    }

    fn trim(&self) -> Result {
        self.memory.trim()
    }

    unsafe fn upload(&self, from: *const u8, to: u64, bytes: usize) -> Result {
        // SAFETY: the caller's promise.
        unsafe { self.uploads.borrow_mut().send(from, to, bytes) }
    }

    unsafe fn download(&self, from: u64, to: *mut u8, bytes: usize) -> Result {
        let (api, _current) = (self.stream.api, self.stream.enter()?);
        // SAFETY: the caller's promise, and the copy is over before this returns.
        let status = unsafe { (api.cuMemcpyDtoHAsync_v2)(to.cast(), from, bytes, self.stream.raw) };
        self.synchronize().and(api.check("download", status))
    }

    fn synchronize(&self) -> Result {
        self.stream.synchronize()
    }

    fn load(&self, kernel: &Kernel) -> Result<Function> {
        let image = self.compiler.compile_or_recall(&kernel.source())?;
        let name = CString::new(kernel.name()).unwrap_or_default();
        let (api, _current) = (self.stream.api, self.stream.enter()?);
        let (mut module, mut function) = (null_mut(), null_mut());
        // SAFETY: the image is whole, and as NVRTC made it. The module lives as long as `self`.
        unsafe {
            let status = (api.cuModuleLoadData)(&mut module, image.as_ptr().cast());
            api.check("load a kernel", status)?;
            self.modules.borrow_mut().push(module);
            let status = (api.cuModuleGetFunction)(&mut function, module, name.as_ptr());
            api.check("load a kernel", status)?;
        }
        Ok(Function(function.expose_provenance()))
    }

    #[rustfmt::skip]
    unsafe fn launch(&self, function: Function, [x, y]: [u32; 2], args: &Args) -> Result {
        let (api, _current) = (self.stream.api, self.stream.enter()?);
        let function = std::ptr::with_exposed_provenance_mut(function.0);
        let mut parameters = [(&raw const *args).cast_mut().cast()];
        let (threads, shared_bytes) = (BLOCK as u32, 0);
        // SAFETY: the caller's promise. The driver copies the one parameter before it returns.
        api.check("launch a kernel", unsafe {
            (api.cuLaunchKernel)(
                function, x, y, 1, threads, 1, 1,
                shared_bytes, self.stream.raw, parameters.as_mut_ptr(), null_mut(),
            )
        })
    }

    unsafe fn gemm(&self, gemm: &Gemm) -> Result {
        // SAFETY: the caller's promise.
        unsafe { self.blas.gemm(gemm) }
    }

    unsafe fn build_graph(&self, steps: &[&Step]) -> Result<Built> {
        // SAFETY: the caller's promise.
        let graph = Graph::build(&self.stream, steps, |step| unsafe { self.queue(step) })?;
        Ok(Built(Box::into_raw(Box::new(graph)).expose_provenance()))
    }

    unsafe fn set_graph_kernel(
        &self,
        graph: Built,
        place: usize,
        function: Function,
        grid: [u32; 2],
        args: &Args,
    ) -> Result {
        // SAFETY: the caller's promise.
        unsafe { (*boxed(graph)).set_kernel(place, function, grid, args) }
    }

    unsafe fn launch_graph(&self, graph: Built) -> Result {
        // SAFETY: the caller's promise.
        unsafe { (*boxed(graph)).launch() }
    }

    unsafe fn destroy_graph(&self, graph: Built) {
        // SAFETY: the caller's promise.
        drop(unsafe { Box::from_raw(boxed(graph)) });
    }
}

/// The box that `build_graph` made.
fn boxed(graph: Built) -> *mut Graph {
    std::ptr::with_exposed_provenance_mut(graph.0)
}
