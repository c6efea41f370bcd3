//! Elementwise launches: by vectors, by tiles, or one element a thread.

use demitasse_core::device::{MapParams, Task};
use demitasse_core::{DType, Result, Scalar};

use super::as_bits;
use crate::args::{Axis, Loops, OUTPUT, Start, count, make_dense};
use crate::kernel::{BLOCK, Family, LARGE_TILE, Op, SMALL_TILE, VECTOR_BYTES};
use crate::plan::{Launch, Plan};

const INPUTS: [usize; 3] = [0, 1, 2];
/// The operand that counts places in C order.
const PLACE: usize = 3;
/// A tile with a shorter side would leave most of its threads idle.
const SHORTEST_SIDE: usize = 8;

pub(super) fn task(plan: &mut Plan<'_>, op: Op, task: &Task<'_>) -> Result {
    let mut loops = Loops::over(task.inputs(), task.output());
    if matches!(op, Op::Arange | Op::Uniform | Op::Normal | Op::Dropout) {
        loops.operands[PLACE] = Some(Start::counter(0));
        make_dense(&mut loops.axes, PLACE);
    }
    // A mask comes before the values, and the output may have another dtype.
    let dtype = task.inputs().last().unwrap_or(task.output()).dtype();
    let wide = match op {
        Op::Arange if dtype.is_float() => DType::F64,
        Op::Arange => DType::I64,
        _ => dtype.wide(),
    };
    let params = MapParams::of(task.params());
    let scalars = match dtype {
        DType::Bool => params.scalars::<bool, 3>().map(Scalar::from),
        _ if dtype.is_float() => params.scalars().map(Scalar::Float),
        _ => params.scalars().map(Scalar::Int),
    };
    let launch = Launch {
        scalars,
        own: &[params.key() as i64, params.drop_threshold().into()],
        ..Launch::new(Family::Map, op, wide, loops.operands)
    };
    run(plan, launch, loops)
}

pub(super) fn copy_task(plan: &mut Plan<'_>, _: Op, task: &Task<'_>) -> Result {
    copy(plan, Loops::over(task.inputs(), task.output()))
}

/// Copies input 0 to the output, bit for bit.
pub(super) fn copy(plan: &mut Plan<'_>, loops: Loops) -> Result {
    move_bits(plan, Op::Cast, loops)
}

pub(super) fn clear(plan: &mut Plan<'_>, loops: Loops) -> Result {
    move_bits(plan, Op::Fill, loops)
}

fn move_bits(plan: &mut Plan<'_>, op: Op, mut loops: Loops) -> Result {
    loops.operands.iter_mut().for_each(as_bits);
    let launch = Launch::new(Family::Map, op, loops.dtype(OUTPUT).wide(), loops.operands);
    run(plan, launch, loops)
}

/// Gives a launch its loops, and the way to walk them that suits their strides.
pub(super) fn run(plan: &mut Plan<'_>, launch: Launch<'_>, mut loops: Loops) -> Result {
    loops.simplify()?;
    let mut launch = Launch {
        operands: loops.operands,
        width: 1,
        ..launch
    };
    let (mut outer, mut inner) = (loops.axes.clone(), Vec::new());
    let mut threads_an_iteration = 1;
    if let Some(width) = vector_width(&loops) {
        let row = outer[0];
        (outer[0], inner) = (row.in_steps(width, row.len / width), vec![row]);
        let is_fixed = |input: usize| loops.operands[input].is_some() && row.strides[input] == 0;
        (launch.width, launch.mask) = (width, mask(is_fixed));
    } else if let Some(transposed) = transposed_axis(&outer) {
        outer.swap(1, transposed);
        inner = outer[..2].to_vec();
        let tile = tile_side(plan, &outer);
        for side in &mut outer[..2] {
            *side = side.in_steps(tile, side.len.div_ceil(tile));
        }
        launch.mask = mask(|input| runs_along(input, &inner[1], &inner[0]));
        (launch.width, threads_an_iteration) = (tile, BLOCK);
    }
    (launch.outer, launch.inner) = (&outer, &inner);
    plan.launch(&launch, count(&outer).saturating_mul(threads_an_iteration))
}

fn mask(is_marked: impl Fn(usize) -> bool) -> u32 {
    let marked = INPUTS.into_iter().filter(|&input| is_marked(input));
    marked.map(|input| 1 << input).sum()
}

/// The elements of a vector, if every operand's rows are aligned runs of them, or a single value.
fn vector_width(loops: &Loops) -> Option<usize> {
    let (row, others) = loops.axes.split_first()?;
    let places = INPUTS.into_iter().chain([OUTPUT]);
    let mut varying = places
        .filter(|&place| row.strides[place] != 0)
        .filter_map(|place| Some((place, loops.operands[place]?)));
    let widest = varying.clone().map(|(_, start)| start.dtype.size()).max()?;
    let width = VECTOR_BYTES / widest;
    let is_aligned = |(place, start): (usize, Start)| {
        let keeps_alignment = |axis: &Axis| axis.strides[place] % width as isize == 0;
        row.strides[place] == 1
            && start.address % (width * start.dtype.size()) as u64 == 0
            && others.iter().all(keeps_alignment)
    };
    let is_whole = row.len % width == 0 || (others.is_empty() && row.len > width);
    (is_whole && varying.all(is_aligned)).then_some(width)
}

/// Large tiles use the memory better, if they are mostly full and each multiprocessor has several.
fn tile_side(plan: &Plan<'_>, axes: &[Axis]) -> usize {
    let fills = |side: &Axis| side.len.next_multiple_of(LARGE_TILE) - side.len <= side.len / 4;
    let are_many = count(axes) / LARGE_TILE.pow(2) >= 4 * plan.limits.processors;
    match are_many && axes[..2].iter().all(fills) {
        true => LARGE_TILE,
        false => SMALL_TILE,
    }
}

fn runs_along(input: usize, axis: &Axis, rather_than: &Axis) -> bool {
    axis.strides[input].abs() == 1 && rather_than.strides[input].abs() > 1
}

/// The loop along which some input has its neighbours, if that is not where the output has them.
fn transposed_axis(axes: &[Axis]) -> Option<usize> {
    let row = axes.first().filter(|row| row.len >= SHORTEST_SIDE)?;
    axes.iter().position(|axis| {
        axis.len >= SHORTEST_SIDE && mask(|input| runs_along(input, axis, row)) != 0
    })
}
