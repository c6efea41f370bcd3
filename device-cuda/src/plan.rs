//! The steps of one task. All of them get their kernels and scratch before the first one runs, so a
//! failure changes nothing.

use demitasse_core::device::Task;
use demitasse_core::storage::Block;
use demitasse_core::{DType, Element, Result, Scalar};

use crate::Cuda;
use crate::args::{Args, Axis, Operands, PackedNest, Start, extent};
use crate::kernel::{BLOCK, Family, Kernel, Op, Program, dtype_code};
use crate::seam::{ALIGNMENT, Gemm, Limits, Step};

/// A grid has at most this many blocks for each multiprocessor, and its loops stride over the rest.
const BLOCKS_A_PROCESSOR: usize = 32;

/// CUDA's limit for the second dim of a grid.
pub(crate) const MOST_PARTS: usize = 65_535;

/// The numbers that a formula calls `s0`, `s1` and `s2`. A sum of products has `α` and `β` there.
pub(crate) type Scalars = [Scalar; 3];
pub(crate) const NO_SCALARS: Scalars = [Scalar::Int(0); 3];

/// One launch of a kernel.
#[derive(Clone, Copy)]
pub(crate) struct Launch<'a> {
    pub family: Family,
    pub op: Op,
    pub wide: DType,
    pub operands: Operands,
    pub scalars: Scalars,
    pub outer: &'a [Axis],
    pub inner: &'a [Axis],
    /// The family's member of the union in `Args`.
    pub own: &'a [i64],
    pub width: usize,
    pub mask: u32,
    /// Whether something beside the loops needs 64 bits.
    pub is_large: bool,
    /// The rows of the grid.
    pub parts: usize,
}

impl Launch<'_> {
    pub fn new(family: Family, op: Op, wide: DType, operands: Operands) -> Self {
        Self {
            family,
            op,
            wide,
            operands,
            scalars: NO_SCALARS,
            outer: &[],
            inner: &[],
            own: &[],
            width: 0,
            mask: 0,
            is_large: false,
            parts: 1,
        }
    }
}

pub(crate) struct Plan<'a> {
    pub gpu: &'a Cuda,
    pub limits: Limits,
    task: &'a Task<'a>,
    steps: Vec<Step>,
    /// Each block with its size, and whether a step that is still to come needs it.
    scratch: Vec<(Block<'a>, usize, bool)>,
}

impl<'a> Plan<'a> {
    pub fn new(gpu: &'a Cuda, task: &'a Task<'a>) -> Self {
        Self {
            gpu,
            limits: gpu.limits,
            task,
            steps: Vec::new(),
            scratch: Vec::new(),
        }
    }

    /// The number of threads that fill the GPU.
    pub fn threads(&self) -> usize {
        self.limits.processors * 2048
    }

    /// Room for `len` elements, with any values.
    pub fn scratch(&mut self, dtype: DType, len: usize) -> Result<Start> {
        let bytes = len.saturating_mul(dtype.size());
        let mut blocks = self.scratch.iter();
        let spare = blocks.position(|&(_, size, is_needed)| !is_needed && size >= bytes);
        if spare.is_none() {
            let block = self.task.scratch(bytes, ALIGNMENT)?;
            self.scratch.push((block, bytes, true));
        }
        let place = spare.unwrap_or(self.scratch.len() - 1);
        let (block, _, is_needed) = &mut self.scratch[place];
        *is_needed = true;
        let address = block.address().addr() as u64;
        Ok(Start { address, dtype })
    }

    /// Lets later steps overwrite the scratch of all earlier ones, but for one block.
    pub fn recycle_scratch(&mut self, kept: Start) {
        for (block, _, is_needed) in &mut self.scratch {
            *is_needed = block.address().addr() as u64 == kept.address;
        }
    }

    /// Adds a launch that has work for this many threads in each row of its grid.
    pub fn launch(&mut self, launch: &Launch<'_>, threads: usize) -> Result {
        let dtypes = launch.operands.iter().rev().fold(0, |codes, start| {
            codes << 4 | dtype_code(start.map(|start| start.dtype))
        });
        let is_large =
            launch.is_large || extent([launch.outer, launch.inner]) > self.limits.small_index;
        let (family, wide) = (launch.family, launch.wide);
        let (width, mask) = (launch.width as i32, launch.mask as i32);
        let function = self.gpu.function(Kernel {
            program: Program { family, wide },
            settings: [launch.op as i32, dtypes, is_large.into(), width, mask],
        })?;
        let args = Box::new(Args {
            addresses: launch.operands.map(|it| it.map_or(0, |it| it.address)),
            scalars: launch.scalars.map(|scalar| match wide.is_float() {
                true => f64::from_scalar(scalar).to_bits() as i64,
                false => i64::from_scalar(scalar),
            }),
            fault: self.gpu.faults.watch(launch.op),
            outer: PackedNest::of(launch.outer)?,
            inner: PackedNest::of(launch.inner)?,
            own: std::array::from_fn(|i| launch.own.get(i).copied().unwrap_or(0)),
        });
        let most_blocks = self.limits.processors * BLOCKS_A_PROCESSOR;
        let grid = [threads.div_ceil(BLOCK).min(most_blocks), launch.parts];
        let grid = grid.map(|blocks| blocks as u32);
        self.steps.push(Step::Kernel(function, grid, args));
        Ok(())
    }

    pub fn gemm(&mut self, gemm: Gemm) {
        self.steps.push(Step::Gemm(gemm));
    }

    /// The steps, for a graph. The scratch goes back now.
    pub fn into_steps(self) -> Vec<Step> {
        self.steps
    }

    /// Queues the steps. The scratch is released behind them, in the order of the stream.
    pub fn run(self) -> Result {
        let driver = &self.gpu.driver;
        // SAFETY: every step's loops come from the patterns of the task's operands, which are live
        // on this GPU, or from the size of a block of scratch. Kernels check the indexes they read.
        (self.steps.iter()).try_for_each(|step| unsafe { driver.queue(step) })
    }
}
