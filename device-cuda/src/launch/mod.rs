//! Turns a task into launches.

#![forbid(unsafe_code)]

mod blas;
mod index;
mod map;
mod rowwise;
mod sort;
mod window;

use demitasse_core::device::{Contraction, Kind, SumParams, Task};
use demitasse_core::{DType, Error, Result, Scalar, error};

use crate::args::{Loops, OUTPUT, Start, is_summed, placed};
use crate::kernel::{DTYPES, Family, Op};
use crate::plan::{Launch, Plan, Scalars};

/// The places of the factors and of the addend in a sum of products.
const A: usize = 0;
const B: usize = 1;
const ADDEND: usize = 2;

/// `α = β = 1`.
const ONES: Scalars = [Scalar::Int(1); 3];

/// Adds the launches of a task to a plan.
type Planner = fn(&mut Plan<'_>, Op, &Task<'_>) -> Result;

/// What plans a kind, and the kernel that it starts from. `None` if the kind has no kernel.
fn planner(kind: Kind) -> Option<(Planner, Op)> {
    Some(match kind {
        Kind::Fill => (map::task, Op::Fill),
        Kind::Copy => (map::copy_task, Op::Cast),
        Kind::AddTo | Kind::AddProduct | Kind::MatMul => (sum_task, Op::Sum),
        Kind::Map(_) => (map::task, Op::of(kind)?),
        Kind::Lane(_) => (rowwise::task, Op::of(kind)?),
        Kind::Window(member) | Kind::PaddedWindow(member) => {
            (window::task, Op::of(Kind::Window(member))?)
        }
        Kind::Index(_) => (index::task, Op::of(kind)?),
        Kind::ArgSort => (sort::task, Op::ArgSort),
        _ => return None,
    })
}

/// Plans a task, unless it is of a kind or a dtype that has no kernel.
pub(crate) fn plan(plan: &mut Plan<'_>, task: &Task<'_>) -> Option<Result> {
    let (planner, op) = planner(task.kind())?;
    let mut operands = task.inputs().iter().chain([task.output()]);
    let has_kernel = operands.all(|operand| DTYPES.contains(&operand.dtype()));
    has_kernel.then(|| planner(plan, op, task))
}

fn wrong_kind() -> Error {
    error!(Inconsistent, "the task is of another kind than its kernel")
}

fn sum_task(plan: &mut Plan<'_>, _: Op, task: &Task<'_>) -> Result {
    let (params, dtype) = (SumParams::of(task.params()), task.output().dtype());
    let scalars = match dtype.is_float() {
        true => [params.alpha(), params.beta(), 0.0].map(Scalar::Float),
        false => [params.alpha(), params.beta(), 0].map(Scalar::Int),
    };
    let contraction = task.contraction().ok_or_else(wrong_kind)?;
    contract(plan, loops_of(&contraction, dtype), scalars)
}

/// Treats elements as integers of their size, for kernels that only move them.
fn as_bits(start: &mut Option<Start>) {
    if let Some(start) = start {
        start.dtype = match start.dtype.size() {
            1 => DType::U8,
            2 => DType::I16,
            4 => DType::I32,
            _ => DType::I64,
        };
    }
}

fn loops_of(contraction: &Contraction, dtype: DType) -> Loops {
    let start = |pointer: *const u8| {
        let address = pointer.addr() as u64;
        Start { address, dtype }
    };
    let mut loops = Loops::default();
    loops.operands[A] = Some(start(contraction.a()));
    loops.operands[B] = contraction.b().map(start);
    loops.operands[ADDEND] = contraction.addend().map(start);
    loops.operands[OUTPUT] = Some(start(contraction.output::<u8>()));
    for nest in &contraction.nests(true) {
        loops.axes.extend(placed(nest, [OUTPUT, A, B, ADDEND]));
    }
    loops
}

/// `output = α·Σ a·b + β·addend`, summed over the loops along which the output does not vary.
fn contract(plan: &mut Plan<'_>, mut loops: Loops, scalars: Scalars) -> Result {
    loops.simplify()?;
    if !loops.axes.iter().any(is_summed) {
        let launch = Launch::new(
            Family::Map,
            Op::Scale,
            loops.dtype(A).wide(),
            loops.operands,
        );
        return map::run(plan, Launch { scalars, ..launch }, loops);
    }
    match blas::Product::of(&loops, scalars, &plan.limits) {
        Some(product) => product.plan(plan),
        None => rowwise::sum(plan, &loops, scalars),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A GPU has no portable kernel to fall back on. That each of these kernels also computes the right
    /// thing is shown on the emulator, which fails unless it has launched them all.
    #[test]
    fn no_built_in_operation_or_dtype_is_declined() {
        let declined: Vec<_> = Kind::all()
            .filter(|&kind| planner(kind).is_none())
            // Core composes these from the other kinds.
            .filter(|kind| {
                !matches!(
                    kind,
                    Kind::Quantized(_) | Kind::Levels(_) | Kind::NarrowWeight(_)
                )
            })
            .filter(|kind| !kind.is_fused())
            .collect();
        assert_eq!(declined, [Kind::Custom]);
        assert_eq!(DType::ALL, DTYPES);
    }
}
