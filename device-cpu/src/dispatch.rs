//! From a task's kind and dtype to the kernel that runs it.

use demitasse_core::DType;
use demitasse_core::device::{Contraction, Kind, Lane, Map, Operand, Outcome, StageOffer, Task};

use crate::Cpu;
use crate::driver::Driver;
use crate::elementwise::loops;
use crate::integer::Integers;
use crate::matrix::Matrix;
use crate::microkernel::{KernelSet, MEMORY_BOUND_COST, ReduceOp};
use crate::nest::{Loop, Places};
use crate::product::Product;
use crate::reduce::{Finish, Reduction};
use crate::vector::Float;

/// The most elements of a *short* task, which gains nothing from threads or from prefetching.
const SHORT: usize = 4096;

/// The most elements for which a portable map is done before operands could be staged.
const TINY: usize = 256;

/// The composites that have a kernel here, with their gradients.
pub(crate) const FUSED: &[&str] = &[
    "adam",
    "elu",
    "gelu_tanh",
    "hardsigmoid",
    "hardswish",
    "logaddexp",
    "normalize",
    "relu6",
    "scatter",
    "smooth_l1_loss",
];

#[inline]
pub(crate) fn outcome(done: Option<()>) -> Outcome {
    done.map_or(Outcome::Declined, |()| Outcome::Done)
}

/// Runs a task, or gives `None` to decline it.
#[inline]
pub(crate) fn run(cpu: &Cpu, kernel_set: &KernelSet, task: &Task<'_>) -> Option<()> {
    let short = match task.output().dtype() {
        DType::F32 => kernel_set
            .single
            .elementwise(task)
            .map(|kernel| kernel.short),
        DType::F64 => kernel_set
            .double
            .elementwise(task)
            .map(|kernel| kernel.short),
        _ => None,
    };
    if let Some(short) = short
        && let Some(len) = short_len(task)
    {
        // SAFETY: the micro-kernel is the task's, and each operand is a run of that length.
        unsafe { short(task, len) };
        return Some(());
    }
    run_any(cpu, kernel_set, task, None, None)
}

/// The elements of a short task whose operands are contiguous and of the same dims.
#[inline]
fn short_len(task: &Task<'_>) -> Option<usize> {
    let (pattern, mut len) = (task.output().pattern(), 1);
    for (&dim, &stride) in pattern.dims().iter().zip(pattern.strides()).rev() {
        if stride != len as isize && stride != 0 {
            return None;
        }
        len *= dim;
    }
    // An input with the output's strides is broadcast, or summed, along no axis. Comparing the
    // arrays with `==` would call the C library.
    let alike = |input: &Operand<'_>| {
        let pairs = input
            .pattern()
            .padded_strides()
            .iter()
            .zip(pattern.padded_strides());
        std::ptr::eq(input.pattern(), pattern) || pairs.fold(0, |bits, (a, b)| bits | (a ^ b)) == 0
    };
    (len <= SHORT && task.inputs().iter().all(alike)).then_some(len)
}

#[inline(never)]
pub(crate) fn run_any(
    cpu: &Cpu,
    kernel_set: &KernelSet,
    task: &Task<'_>,
    packed: Option<*const u8>,
    stages: Option<StageOffer<'_>>,
) -> Option<()> {
    let dtype = match task.kind() {
        Kind::Quantized(_) | Kind::Levels(_) => return Integers::of(cpu, task, packed)?.run(),
        Kind::Lane(Lane::ArgMax | Lane::ArgMin) => task.inputs()[0].dtype(),
        Kind::Map(Map::Eq | Map::Ne | Map::Lt | Map::Le | Map::Gt | Map::Ge) => {
            task.inputs()[0].dtype()
        }
        Kind::Map(Map::Cast) if !task.output().dtype().is_float() => task.inputs()[0].dtype(),
        _ => task.output().dtype(),
    };
    // Eight-byte integers are copied as the bits of doubles, and everything else as singles.
    match dtype.size() {
        8 => Driver {
            cpu,
            kernels: &kernel_set.double,
            task,
            packed,
            stages,
        }
        .run(dtype),
        _ => Driver {
            cpu,
            kernels: &kernel_set.single,
            task,
            packed,
            stages,
        }
        .run(dtype),
    }
}

impl<T: Float> Driver<'_, T> {
    #[inline]
    fn run(&self, dtype: DType) -> Option<()> {
        self.run_on_vectors(dtype).or_else(|| self.share_portable())
    }

    /// `dtype` is the one that the task computes with.
    #[inline]
    fn run_on_vectors(&self, dtype: DType) -> Option<()> {
        let output = self.task.output();
        let is_tiny = || output.pattern().numel() <= TINY;
        match self.task.kind() {
            Kind::Copy => self.copy(),
            Kind::Index(index) => self.index(index),
            Kind::Map(map) if dtype == T::INTEGER_DTYPE && !is_tiny() => {
                self.map_integers((self.kernels.on_integers)(map)?)
            }
            _ if !dtype.is_float() => None,
            Kind::AddTo => self.contract(1),
            Kind::AddProduct | Kind::MatMul => self.contract(2),
            Kind::Map(Map::Cast) => match [self.task.inputs()[0].dtype(), output.dtype()] {
                [from, to] if !to.is_float() => {
                    match from == T::DTYPE && to != DType::I64 && !is_tiny() {
                        true => self.copy(),
                        false => None,
                    }
                }
                [DType::F32, _] | [_, DType::F32] => self.copy(),
                [from, DType::F64] if !from.is_float() => self.copy(),
                _ => None,
            },
            Kind::Lane(lane) => self.rowwise(lane),
            Kind::Window(window) | Kind::PaddedWindow(window) => self.window(window),
            Kind::Custom if self.task.name() == crate::attention::NAME => self.attention(),
            Kind::NarrowWeight(window) => self.narrow_weight(window),
            Kind::AdamStep => self.adam_step(),
            Kind::Map(map @ (Map::Uniform | Map::Normal | Map::Dropout)) => self.random(map),
            Kind::Map(map) if let Some(kernel) = (self.kernels.with_bools)(map) => {
                match is_tiny() {
                    true => None,
                    false => self.map(kernel, MEMORY_BOUND_COST),
                }
            }
            Kind::Map(map)
                if dtype != T::DTYPE
                    && self.task.inputs().len() == 2
                    && let Some(direct) = (self.kernels.on_halves)(map) =>
            {
                self.map_halves(direct, self.kernels.maps.get(map)?.matrix)
            }
            _ => self
                .kernels
                .elementwise(self.task)
                .and_then(|kernel| self.map(kernel.matrix, kernel.cost)),
        }
    }

    #[inline(never)]
    fn copy(&self) -> Option<()> {
        let (nest, places) = loops(self.task.output(), self.task.inputs())?;
        // SAFETY: these are the task's own loops.
        unsafe { self.copy_nest(nest, places) };
        Some(())
    }

    /// `α·Σa + β·c`, or with two `factors` `α·Σa·b + β·c`.
    #[inline(never)]
    fn contract(&self, factors: usize) -> Option<()> {
        let task = self.task;
        let reads_c = task.inputs().len() > factors;
        let scaled = |factors| self.kernels.basic.scaled(factors, reads_c);
        let fits = |input: &Operand<'_>| task.output().pattern().dims_geq(input.pattern());
        if task.kind() != Kind::MatMul && task.inputs().iter().all(fits) {
            return self.map(scaled(factors).matrix, scaled(factors).cost);
        }
        let contraction = task.contraction()?;
        if is_of_matrices(&contraction) {
            return self.multiply(&contraction);
        }
        // A reduction is as fast only on dense rows that need no converting, but it alone can share
        // a single result among threads.
        let may_gain = (task.output().dtype() != T::DTYPE || contraction.depth.step.a > 1)
            && task.output().pattern().numel() > 1;
        let streamed = (factors == 2 && may_gain).then(|| self.multiply(&contraction));
        (streamed.flatten()).or_else(|| self.sum(&contraction, factors))
    }

    /// Runs a product of two matrices, or tries one of a matrix and a vector.
    #[inline]
    fn multiply(&self, contraction: &Contraction) -> Option<()> {
        let rest = self.sum_loops(contraction, 2, false);
        let product = Product::new(self.kernels, &rest, matrix_loops(contraction));
        // SAFETY: these are the task's own loops.
        unsafe {
            match is_of_matrices(contraction) {
                true => product.run(self),
                false => product.run_thin(self),
            }
        }
    }

    #[inline]
    fn sum(&self, contraction: &Contraction, factors: usize) -> Option<()> {
        let task = self.task;
        let mut reduction = self.sum_loops(contraction, factors, true);
        let scaled = self.kernels.basic.scaled(factors, reduction.finish.reads_c);
        // SAFETY: these are the task's own loops.
        unsafe {
            match reduction.reduced.iterations() {
                1 => self.map_nest(
                    scaled.matrix,
                    scaled.cost,
                    self.scalars(),
                    reduction.kept,
                    reduction.places,
                    task.inputs().len(),
                ),
                _ => self.reduce(&mut reduction),
            }
        }
        Some(())
    }

    /// The other loops of a product of matrices that are no vectors, and its own three.
    pub(crate) fn matrix_product(&self) -> Option<(Reduction<T>, [Loop; 3])> {
        let contraction = self.task.contraction()?;
        let loops = || {
            (
                self.sum_loops(&contraction, 2, false),
                matrix_loops(&contraction),
            )
        };
        is_of_matrices(&contraction).then(loops)
    }

    /// The loops of a sum, with or without those of its matrix product.
    #[inline]
    fn sum_loops(
        &self,
        contraction: &Contraction,
        factors: usize,
        with_matrix: bool,
    ) -> Reduction<T> {
        let task = self.task;
        let reads_c = task.inputs().len() > factors;
        let starts = [
            Some(contraction.output::<u8>().cast_const()),
            Some(contraction.a()),
            contraction.b(),
            contraction.addend(),
        ];
        let dtype = task.output().dtype();
        let place = |start: Option<*const u8>| Matrix {
            start: start.unwrap_or_default().cast_mut(),
            strides: [0, 0],
            dtype,
        };
        let [kept, reduced] = contraction.nests(with_matrix);
        Reduction {
            op: if factors == 1 {
                ReduceOp::Sum
            } else {
                ReduceOp::Dot
            },
            places: Places(starts.map(place)),
            kept,
            reduced,
            finish: Finish {
                kernel: self.kernels.basic.scaled(1, reads_c).matrix,
                scalars: self.scalars(),
                reads_c,
            },
        }
    }
}

#[inline]
fn matrix_loops(contraction: &Contraction) -> [Loop; 3] {
    [contraction.rows, contraction.columns, contraction.depth].map(Loop::from)
}

#[inline]
fn is_of_matrices(contraction: &Contraction) -> bool {
    matrix_loops(contraction).iter().all(|each| each.len > 1)
}
