//! Launches that work along whole axes. `kernels/team.cuh` explains teams, parts and stages.

use demitasse_core::device::{LaneParams, Lanes, Nest, Task};
use demitasse_core::{DType, Result};

use super::{A, B};
use crate::args::{Axis, Loops, OUTPUT, Operands, Start, count, is_summed, make_dense};
use crate::kernel::{BLOCK, Family, Op, VECTOR_BYTES};
use crate::plan::{Launch, MOST_PARTS, NO_SCALARS, Plan, Scalars};

const WARP: usize = 32;
/// A row is not cut into parts that give a thread fewer elements.
const SHORTEST_RUN: usize = 16;

pub(super) fn task(plan: &mut Plan<'_>, op: Op, task: &Task<'_>) -> Result {
    let loops = Lanes::of(task)?;
    let [mut outer, inner] = [&loops.outer, &loops.inner].map(|joint| Nest::of(joint).to_vec());
    let mut operands = Operands::default();
    let inputs = task.inputs().iter().enumerate();
    for (place, operand) in inputs.chain([(OUTPUT, task.output())]) {
        let index = loops.outer.offsets()[place] + loops.inner.offsets()[place];
        operands[place] = Some(Start::at(operand, index));
    }
    if op != Op::CrossEntropy {
        let mut scalars = NO_SCALARS;
        scalars[0] = LaneParams::of(task.params()).scalar.into();
        return run(plan, op, operands, [&outer, &inner], scalars);
    }
    let (mut mean, len) = (Operands::default(), make_dense(&mut outer, OUTPUT));
    mean[0] = Some(plan.scratch(task.output().dtype().wide(), len)?);
    (mean[OUTPUT], operands[OUTPUT]) = (operands[OUTPUT], mean[0]);
    run(plan, op, operands, [&outer, &inner], NO_SCALARS)?;
    let losses = [Axis::new(len).with(0, 1)];
    run(plan, Op::Average, mean, [&[], &losses], NO_SCALARS)
}

/// A sum of products over simplified loops.
pub(super) fn sum(plan: &mut Plan<'_>, loops: &Loops, scalars: Scalars) -> Result {
    let (inner, mut outer): (Vec<Axis>, Vec<Axis>) =
        loops.axes.iter().partition(|it| is_summed(it));
    if loops.operands[B].is_none() {
        // More is read than written, so the input's order counts.
        outer.sort_by_key(|axis| axis.strides[A].unsigned_abs());
    }
    run(plan, Op::Sum, loops.operands, [&outer, &inner], scalars)
}

/// How many reductions of a row the kernel of `op` makes before it writes.
fn reductions(op: Op) -> usize {
    match op {
        Op::MseLossGrad | Op::BceWithLogitsGrad => 0,
        Op::ArgMax | Op::ArgMin | Op::Mean | Op::LogSumExp | Op::Softmax | Op::LogSoftmax => 2,
        Op::CrossEntropy | Op::CrossEntropyGrad => 2,
        Op::Var | Op::Std | Op::InverseStd | Op::Normalize => 4,
        Op::NormalizeGrad => 6,
        _ => 1,
    }
}

/// How many elements of input 0 a reduction reads at once. A row must be whole, aligned vectors, enough
/// for a warp, and no other input may vary along it.
fn vector_width(operands: &Operands, outer: &[Axis], inner: &[Axis]) -> usize {
    let (Some(start), [innermost, others @ ..]) = (operands[0], inner) else {
        return 1;
    };
    let width = VECTOR_BYTES / start.dtype.size();
    let is_alone = inner.iter().all(|axis| axis.strides[1..OUTPUT] == [0; 4]);
    let is_whole =
        innermost.strides[0] == 1 && innermost.len % width == 0 && count(inner) >= WARP * width;
    let is_aligned = start.address % VECTOR_BYTES as u64 == 0
        && outer
            .iter()
            .chain(others)
            .all(|axis| axis.strides[0] % width as isize == 0);
    if is_alone && is_whole && is_aligned {
        width
    } else {
        1
    }
}

fn run(
    plan: &mut Plan<'_>,
    op: Op,
    operands: Operands,
    [outer, inner]: [&[Axis]; 2],
    scalars: Scalars,
) -> Result {
    let (rows, len) = (count(outer), count(inner));
    let up_to = |most: usize, count: usize| count.clamp(1, most).next_power_of_two();
    // Neighbouring threads read neighbouring elements, whether those are of one row or of several.
    let stride = |axes: &[Axis]| axes.first().map(|axis| axis.strides[0].unsigned_abs());
    let width = vector_width(&operands, outer, inner);
    let (team, gap) = if rows > 1 && stride(outer) < stride(inner) {
        let most = up_to(BLOCK / up_to(WARP, rows), plan.threads() / rows);
        let team = up_to(most, len / 4);
        (team, BLOCK / team)
    } else {
        (up_to(WARP, len).max(up_to(BLOCK, len / width.max(8))), 1)
    };
    let threads = rows.saturating_mul(team);
    let parts = (plan.threads() / threads.max(BLOCK)).min(len / (team * SHORTEST_RUN));
    let part_len = len
        .div_ceil(parts.clamp(1, MOST_PARTS))
        .next_multiple_of(width);
    let parts = len.div_ceil(part_len);
    let (last_stage, mut partials) = (if parts > 1 { reductions(op) } else { 0 }, 0);
    if last_stage > 0 {
        let slots = last_stage * parts * rows;
        partials = plan.scratch(DType::I64, slots)?.address as usize;
    }

    let wide = operands[0].map_or(DType::F32, |start| start.dtype).wide();
    let is_reduction = inner.iter().all(is_summed);
    (0..=last_stage).try_for_each(|stage| {
        let own = [team, gap, parts, part_len, stage, partials].map(|it| it as i64);
        let only_joins = is_reduction && stage == last_stage;
        let launch = Launch {
            scalars,
            outer,
            inner,
            own: &own,
            width,
            mask: u32::from(inner.len() <= 1),
            parts: if only_joins { 1 } else { parts },
            ..Launch::new(Family::Rowwise, op, wide, operands)
        };
        plan.launch(&launch, threads)
    })
}
