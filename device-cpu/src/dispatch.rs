//! From a task's kind and dtype to the kernel that runs it.

use demitasse_core::DType;
use demitasse_core::device::{Kind, Lane, Map, Operand, Task};

use crate::Cpu;
use crate::elementwise::loops;
use crate::engine::Engine;
use crate::leaf::{Fold, LIGHT, Leaves, Tables, TaskLeaf};
use crate::matrix::Matrix;
use crate::nest::{Loop, Nest, Places};
use crate::product::Product;
use crate::reduce::{Finish, Reduction};
use crate::vector::Float;

/// The most elements of a task that is short: it neither wakes threads nor gains by prefetching.
const SHORT: usize = 4096;

/// Runs a task, or gives `None` to decline it.
#[inline]
pub(crate) fn run(cpu: &Cpu, tables: &Tables, task: &Task<'_>) -> Option<()> {
    let short = match task.output().dtype() {
        DType::F32 => elementwise(&tables.single, task).map(|leaf| leaf.short),
        DType::F64 => elementwise(&tables.double, task).map(|leaf| leaf.short),
        _ => None,
    };
    if let Some(short) = short
        && let Some(len) = short_len(task)
    {
        // SAFETY: the leaf is the task's, and each operand is a run of that length.
        unsafe { short(task, len) };
        return Some(());
    }
    run_any(cpu, tables, task)
}

/// The leaf that computes a task on floats, if its inputs broadcast to its output.
#[inline]
fn elementwise<'a, T>(leaves: &'a Leaves<T>, task: &Task<'_>) -> Option<&'a TaskLeaf<T>> {
    let scaled = |factors: usize| {
        &leaves.blend.scaled[factors - 1][usize::from(task.inputs().len() > factors)]
    };
    match task.kind() {
        Kind::Map(map) => leaves.maps.get(map),
        Kind::Fill | Kind::Copy => Some(&leaves.blend.copy),
        Kind::AddTo => Some(scaled(1)),
        Kind::AddProduct => Some(scaled(2)),
        _ => None,
    }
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
fn run_any(cpu: &Cpu, tables: &Tables, task: &Task<'_>) -> Option<()> {
    let dtype = match task.kind() {
        Kind::Lane(Lane::ArgMax | Lane::ArgMin) => task.inputs()[0].dtype(),
        Kind::Map(Map::Eq | Map::Ne | Map::Lt | Map::Le | Map::Gt | Map::Ge) => {
            task.inputs()[0].dtype()
        }
        _ => task.output().dtype(),
    };
    // Eight-byte integers are copied as the bits of doubles, and everything else as singles.
    match dtype.size() {
        8 => Engine {
            cpu,
            leaves: &tables.double,
            task,
        }
        .run(dtype),
        _ => Engine {
            cpu,
            leaves: &tables.single,
            task,
        }
        .run(dtype),
    }
}

impl<T: Float> Engine<'_, T> {
    #[inline]
    fn run(&self, dtype: DType) -> Option<()> {
        let gives_bools = self.task.output().dtype() == DType::Bool;
        match self.task.kind() {
            Kind::Copy => self.copy(),
            Kind::Index(index) => self.index(index),
            _ if !dtype.is_float() => None,
            Kind::AddTo => self.contract(1),
            Kind::AddProduct | Kind::MatMul => self.contract(2),
            Kind::Map(Map::Cast) => match [self.task.inputs()[0].dtype(), dtype] {
                [DType::F32, _] | [_, DType::F32] => self.copy(),
                [from, DType::F64] if !from.is_float() => self.copy(),
                _ => None,
            },
            Kind::Lane(lane) => self.lane(lane),
            Kind::Window(window) => self.window(window),
            // The portable kernels are quicker to start.
            Kind::Map(_) if gives_bools && short_len(self.task).is_some() => None,
            Kind::Map(map) if gives_bools => self.map((self.leaves.comparison)(map)?, LIGHT),
            _ => elementwise(self.leaves, self.task)
                .and_then(|leaf| self.map(leaf.matrix, leaf.cost)),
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
        let scaled = |factors: usize| &self.leaves.blend.scaled[factors - 1][usize::from(reads_c)];
        let fits = |input: &Operand<'_>| task.output().pattern().dims_geq(input.pattern());
        if task.kind() != Kind::MatMul && task.inputs().iter().all(fits) {
            return self.map(scaled(factors).matrix, scaled(factors).cost);
        }
        let contraction = task.contraction()?;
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
        let mut reduction = Reduction {
            fold: if factors == 1 { Fold::Sum } else { Fold::Dot },
            places: Places(starts.map(place)),
            kept: Nest::of_contraction(contraction.batch()),
            folded: Nest::of_contraction(contraction.sums()),
            finish: Finish {
                leaf: scaled(1).matrix,
                scalars: self.scalars(),
                reads_c,
            },
        };
        let [rows, columns, depth] =
            [&contraction.rows, &contraction.columns, &contraction.depth].map(Loop::from);
        // SAFETY: these are the task's own loops.
        unsafe {
            if rows.len > 1 && columns.len > 1 && depth.len > 1 {
                return Product::new(self.leaves, &reduction, [rows, columns, depth]).run(self);
            }
            reduction.kept.push(rows);
            reduction.kept.push(columns);
            reduction.folded.push(depth);
            match reduction.folded.turns() {
                1 => self.map_nest(
                    scaled(factors).matrix,
                    scaled(factors).cost,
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
}
