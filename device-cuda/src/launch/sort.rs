//! A merge sort of positions, with one launch for each doubling of the sorted runs.

use demitasse_core::device::{Nest, Sorting, Task};
use demitasse_core::{DType, Result};

use super::wrong_kind;
use crate::args::{Axis, OUTPUT, Operands, Start, count, placed};
use crate::kernel::{Family, Op};
use crate::plan::{Launch, Plan};

/// The place of the positions that the launch before wrote.
const RUNS: usize = 1;

/// The positions that a thread merges, after one binary search for where they start.
const SHARE: usize = 16;

pub(super) fn task(plan: &mut Plan<'_>, op: Op, task: &Task<'_>) -> Result {
    let (Some(sorting), [input]) = (Sorting::of(task), task.inputs()) else {
        return Err(wrong_kind());
    };
    let (len, [from, to]) = (sorting.len, sorting.lanes.offsets());
    let rows = placed(&Nest::of(&sorting.lanes), [0, OUTPUT]);
    let passes = len.next_power_of_two().ilog2().max(1) as usize;
    // All passes but the last write to these in turn. They have the output's order, with longer rows.
    let mut buffers = [None; 2];
    for buffer in buffers.iter_mut().take(passes - 1) {
        *buffer = Some(plan.scratch(DType::I32, count(&rows).saturating_mul(len))?);
    }
    let in_buffer = |row: &Axis| row.strides[OUTPUT] / sorting.count as isize * len as isize;
    let start_in_buffer = ((to - task.output().pattern().offset()) / sorting.count * len) as isize;
    let buffers = buffers.map(|it| it.map(|it: Start| it.advanced(start_in_buffer)));

    let mut operands = Operands::default();
    operands[0] = Some(Start::at(input, from));
    for pass in 0..passes {
        let mut outer: Vec<_> = rows.iter().map(|it| it.with(RUNS, in_buffer(it))).collect();
        operands[RUNS] = operands[OUTPUT];
        if pass + 1 == passes {
            operands[OUTPUT] = Some(Start::at(task.output(), to));
        } else {
            operands[OUTPUT] = buffers[pass % 2];
            (outer.iter_mut()).for_each(|row| row.strides[OUTPUT] = row.strides[RUNS]);
        }
        // Of each run only the first `count` positions can reach the output.
        let run = 1 << pass;
        let (pairs, shares) = (
            len.div_ceil(2 * run),
            sorting.count.min(2 * run).div_ceil(SHARE),
        );
        let descending = sorting.is_descending.into();
        let own = [
            len,
            sorting.stride as usize,
            sorting.count,
            descending,
            run,
            pairs,
            shares,
            SHARE,
        ];
        let launch = Launch {
            outer: &outer,
            own: &own.map(|it| it as i64),
            ..Launch::new(Family::Index, op, input.dtype().wide(), operands)
        };
        plan.launch(&launch, count(&rows).saturating_mul(pairs * shares))?;
    }
    Ok(())
}
