//! Turns a task into launches.

#![forbid(unsafe_code)]

mod blas;
mod index;
mod lanes;
mod map;
mod window;

use demitasse_core::device::{Contraction, Geometry, Kind, Loop, Task};
use demitasse_core::{DType, Result};

use crate::args::{Axis, Loops, OUTPUT, Start};
use crate::kernel::{DTYPES, Op, wide};
use crate::plan::Plan;

/// The places of the factors and of the addend in a sum of products.
const A: usize = 0;
const B: usize = 1;
const ADDEND: usize = 2;

/// Plans a task, unless it is of a kind or a dtype that has no kernel.
pub(crate) fn plan(plan: &mut Plan<'_>, task: &Task<'_>) -> Option<Result> {
    let mut operands = task.inputs().iter().chain([task.output()]);
    if !operands.all(|operand| DTYPES.contains(&operand.dtype())) {
        return None;
    }
    let kind = task.kind();
    Some(match kind {
        Kind::Fill => map::task(plan, Op::Fill, task),
        Kind::Copy => map::copy(plan, Loops::over(task.inputs(), task.output())),
        Kind::AddTo | Kind::AddProduct | Kind::MatMul => {
            let loops = loops_of(&task.contraction()?, task.output().dtype());
            contract(plan, loops, scalars(task))
        }
        Kind::Map(_) => map::task(plan, Op::of(kind)?, task),
        Kind::Lane(_) => lanes::task(plan, Op::of(kind)?, task),
        Kind::Window(_) => window::task(plan, Op::of(kind)?, task, &Geometry::of(task)?),
        Kind::Index(_) => index::task(plan, Op::of(kind)?, task),
        _ => return None,
    })
}

/// The bits of a task's scalars.
fn scalars(task: &Task<'_>) -> [i64; 3] {
    [0, 1, 2].map(|place| task.params().int(place))
}

/// The scalars that make `α` and `β` both 1.
fn ones(dtype: DType) -> [i64; 3] {
    let float = 1f64.to_bits() as i64;
    [if dtype.is_float() { float } else { 1 }; 3]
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
    let matrix = [contraction.rows, contraction.columns, contraction.depth];
    let all = matrix.iter().chain(contraction.batch());
    let axis = |&Loop { len, step, .. }| {
        let factors = Axis::new(len).with(A, step.a).with(B, step.b);
        factors.with(ADDEND, step.addend).with(OUTPUT, step.output)
    };
    loops.axes = all.chain(contraction.sums()).map(axis).collect();
    loops
}

/// `output = α·Σ a·b + β·addend`, summed over the loops along which the output does not vary.
fn contract(plan: &mut Plan<'_>, mut loops: Loops, scalars: [i64; 3]) -> Result {
    loops.tidy();
    if !loops.axes.iter().any(Axis::is_summed) {
        let wide = wide(loops.dtype(A));
        return map::run(plan, Op::Scale, wide, loops, scalars);
    }
    match blas::Product::of(&loops, scalars, &plan.limits) {
        Some(product) => product.plan(plan),
        None => lanes::sum(plan, &loops, scalars),
    }
}
