//! Gathering, and scattering with sums that are the same on every run.

use demitasse_core::device::{Lookup, Nest, Task};
use demitasse_core::{DType, Result};

use super::{A, ADDEND, ONES, as_bits, contract, map, wrong_kind};
use crate::args::{Axis, Loops, OUTPUT, Operands, Start, count, make_dense, placed};
use crate::kernel::{Family, Op};
use crate::plan::{Launch, MOST_PARTS, Plan};

/// The values are not cut into parts that are shorter.
const SHORTEST_PART: usize = 256;

/// The places of a lookup's values, index and table in each kernel.
const GATHERED: [usize; 3] = [OUTPUT, 1, 0];
const SCATTERED: [usize; 3] = [0, 1, OUTPUT];

pub(super) fn task(plan: &mut Plan<'_>, op: Op, task: &Task<'_>) -> Result {
    let lookup = &Lookup::of(task).ok_or_else(wrong_kind)?;
    match op {
        Op::Gather => gather(plan, lookup),
        Op::ScatterMax => scatter_max(plan, lookup),
        _ => scatter_add(plan, lookup),
    }
}

/// The lookup's operands at these memory indexes, in these places.
fn operands(lookup: &Lookup<'_>, indexes: [usize; 3], places: [usize; 3]) -> Operands {
    let mut operands = Operands::default();
    for (role, operand) in [lookup.values, lookup.index, lookup.table]
        .iter()
        .enumerate()
    {
        operands[places[role]] = Some(Start::at(operand, indexes[role]));
    }
    operands
}

fn gather(plan: &mut Plan<'_>, lookup: &Lookup<'_>) -> Result {
    let loops = lookup.loops()?;
    let mut operands = operands(lookup, loops.offsets(), GATHERED);
    as_bits(&mut operands[0]);
    as_bits(&mut operands[OUTPUT]);
    let bits = operands[OUTPUT].ok_or_else(wrong_kind)?.dtype;
    let launch = Launch {
        outer: &placed(&Nest::of(&loops), GATHERED),
        own: &[lookup.dim as i64, lookup.stride as i64],
        ..Launch::new(Family::Index, Op::Gather, bits.wide(), operands)
    };
    plan.launch(&launch, loops.numel())
}

fn scatter_max(plan: &mut Plan<'_>, lookup: &Lookup<'_>) -> Result {
    map::clear(plan, Loops::over(&[], lookup.table))?;
    let loops = lookup.loops()?;
    let operands = operands(lookup, loops.offsets(), SCATTERED);
    let launch = Launch {
        outer: &placed(&Nest::of(&loops), SCATTERED),
        own: &[lookup.dim as i64, lookup.stride as i64],
        ..Launch::new(Family::Index, Op::ScatterMax, DType::I32, operands)
    };
    plan.launch(&launch, loops.numel())
}

fn scatter_add(plan: &mut Plan<'_>, lookup: &Lookup<'_>) -> Result {
    let (dtype, dim, has_addend) = (lookup.table.dtype(), lookup.dim, lookup.has_addend);
    let table = Loops::over(&[], lookup.table);
    let table_len = count(&table.axes);
    let (groups, values) = (table_len / dim, lookup.values.pattern().numel());
    let len = values / groups;
    // Each part's table is cleared and summed, which must cost little beside the values.
    let affordable = values.saturating_mul(4).min(plan.limits.spare_elements) / table_len;
    let parts = affordable
        .min(len / SHORTEST_PART)
        .min(plan.threads() / groups);
    let part_len = len.div_ceil(parts.clamp(1, MOST_PARTS));
    let parts = len.div_ceil(part_len);
    let owners = 1 << (plan.threads() / (groups * parts)).clamp(1, dim).ilog2();

    // Unless the sums can be made in the table itself, each part has a dense one in scratch.
    let is_direct = parts == 1 && dtype.wide() == dtype;
    let mut sums = table.clone();
    if !is_direct {
        sums.axes.push(Axis::new(parts));
        let len = make_dense(&mut sums.axes, OUTPUT);
        sums.operands[OUTPUT] = Some(plan.scratch(dtype.wide(), len)?);
    }
    if !is_direct || !has_addend {
        map::clear(plan, sums.clone())?;
    }

    let pattern = match is_direct {
        true => *lookup.table.pattern(),
        false => lookup.table.pattern().to_contiguous(),
    };
    let [outer, inner] = &lookup.groups(&pattern)?;
    let starts = [0, 1, 2].map(|role| outer.offsets()[role] + inner.offsets()[role]);
    let mut operands = operands(lookup, starts, SCATTERED);
    if !is_direct {
        operands[OUTPUT] = sums.operands[OUTPUT].map(|it| it.advanced(starts[2] as isize));
    }
    let stride = pattern.padded_strides()[lookup.axis] as usize;
    let launch = Launch {
        outer: &placed(&Nest::of(outer), SCATTERED),
        inner: &placed(&Nest::of(inner), SCATTERED),
        own: &[dim, stride, owners, part_len, table_len].map(|it| it as i64),
        parts,
        ..Launch::new(Family::Index, Op::ScatterAdd, dtype.wide(), operands)
    };
    plan.launch(&launch, groups * owners)?;
    if is_direct {
        return Ok(());
    }

    let moves = [(OUTPUT, OUTPUT), (OUTPUT, ADDEND)];
    let mut total = table.select(&moves[..1 + usize::from(has_addend)]);
    total.axes.push(Axis::new(parts));
    make_dense(&mut total.axes, A);
    total.operands[A] = sums.operands[OUTPUT];
    contract(plan, total, ONES)
}
