//! Every call that reaches the GPU. Tests put a double here, and run all else as it is.

use demitasse_core::Result;

pub use crate::args::{Args, Start};
pub use crate::kernel::Kernel;
#[cfg(feature = "seam")]
pub use crate::kernel::{Family, GPU_PRELUDE, Program, SETTINGS, dtype_code};
#[cfg(feature = "seam")]
pub use crate::nvidia::Compiler;

/// The alignment of every block.
pub const ALIGNMENT: usize = 256;

/// A kernel that a [`Driver`] has loaded.
#[derive(Clone, Copy, Debug)]
pub struct Function(pub usize);

/// One column-major matrix for each product of a [`Gemm`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Matrices {
    /// The first element of the first.
    pub start: Start,
    /// Whether each is transposed before use.
    pub is_transposed: bool,
    /// The elements from one column to the next.
    pub leading: i32,
    /// The elements from one matrix to the next.
    pub stride: i64,
}

/// `c = α·a·b + β·c` for `count` products, as `cublasGemmStridedBatchedEx` defines it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gemm {
    /// The rows of `c`, its columns, and the length of each sum.
    pub sizes: [i32; 3],
    /// The number of products.
    pub count: i32,
    /// `a`, `b` and `c`.
    pub matrices: [Matrices; 3],
    /// `α` and `β`.
    pub scales: [f64; 2],
    /// Whether f32 factors may be rounded to TF32.
    pub allows_tf32: bool,
}

/// One call that queues work.
#[derive(Clone)]
pub enum Step {
    /// A kernel of ours, with its grid.
    Kernel(Function, [u32; 2], Box<Args>),
    /// Products by cuBLAS.
    Gemm(Gemm),
}

/// A graph that a [`Driver`] has built.
#[derive(Clone, Copy, Debug)]
pub struct Built(pub usize);

/// The sizes that launches keep to. Tests lower them, so that small tensors take the ways of large ones.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The GPU's multiprocessors.
    pub processors: usize,
    /// The greatest count or distance for which kernels use 32 bits.
    pub small_index: usize,
    /// The most elements of scratch that only make an operation faster.
    pub spare_elements: usize,
    /// The most products in one call of cuBLAS.
    pub products: usize,
    /// The most multiply-adds for which a product is left to the reduction kernel.
    pub small_product: usize,
}

impl Limits {
    /// Those of a real GPU.
    pub const fn of(processors: usize) -> Self {
        Self {
            processors,
            small_index: i32::MAX as usize,
            spare_elements: 64 << 20,
            // Any dim of a grid can count these.
            products: 65_535,
            small_product: 1 << 20,
        }
    }
}

/// One stream on one GPU.
///
/// # Safety
///
/// Calls take effect in their order, and do what the CUDA calls that they stand for do.
pub unsafe trait Driver {
    /// The GPU's name.
    fn name(&self) -> &str;

    /// The sizes that launches keep to.
    fn limits(&self) -> Limits;

    /// A block with the [`ALIGNMENT`].
    fn allocate(&self, bytes: usize) -> Result<u64>;

    /// # Safety
    ///
    /// The block is this driver's and of this size, and no later call uses it.
    unsafe fn release(&self, block: u64, bytes: usize);

    /// Gives unused memory back to the system.
    fn trim(&self) -> Result;

    /// # Safety
    ///
    /// Both sides have that many bytes. The host's side is free again when this returns.
    unsafe fn upload(&self, from: *const u8, to: u64, bytes: usize) -> Result;

    /// Waits for all earlier work, and copies.
    ///
    /// # Safety
    ///
    /// Both sides have that many bytes.
    unsafe fn download(&self, from: u64, to: *mut u8, bytes: usize) -> Result;

    /// Waits for all earlier work.
    fn synchronize(&self) -> Result;

    /// Compiles a kernel.
    fn load(&self, kernel: &Kernel) -> Result<Function>;

    /// # Safety
    ///
    /// The function is this driver's, and with these arguments stays within live blocks.
    unsafe fn launch(&self, function: Function, grid: [u32; 2], args: &Args) -> Result;

    /// # Safety
    ///
    /// The matrices lie within live blocks.
    unsafe fn gemm(&self, gemm: &Gemm) -> Result;

    /// # Safety
    ///
    /// As for [`launch`](Self::launch) or [`gemm`](Self::gemm).
    unsafe fn queue(&self, step: &Step) -> Result {
        // SAFETY: the caller's promise.
        unsafe {
            match step {
                Step::Kernel(function, grid, args) => self.launch(*function, *grid, args),
                Step::Gemm(gemm) => self.gemm(gemm),
            }
        }
    }

    /// Makes a graph that runs these steps in order. Nothing runs yet.
    ///
    /// # Safety
    ///
    /// Each could be [queued](Self::queue).
    unsafe fn build_graph(&self, steps: &[&Step]) -> Result<Built>;

    /// Gives a graph's step another grid and other arguments, from its next launch on.
    ///
    /// # Safety
    ///
    /// The graph is this driver's, and its step at `place` is a kernel with this function.
    unsafe fn set_graph_kernel(
        &self,
        graph: Built,
        place: usize,
        function: Function,
        grid: [u32; 2],
        args: &Args,
    ) -> Result;

    /// # Safety
    ///
    /// The graph is this driver's, and each of its steps could be [queued](Self::queue).
    unsafe fn launch_graph(&self, graph: Built) -> Result;

    /// # Safety
    ///
    /// The graph is this driver's, and no later call uses it.
    unsafe fn destroy_graph(&self, graph: Built);
}
