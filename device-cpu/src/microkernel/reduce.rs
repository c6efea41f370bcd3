//! Micro-kernels that reduce each row or each column of a matrix to one element.

use super::{Rows, Shape};
use crate::vector::{Float, MOST_LANES, Vector};

/// The independent chains in which a row is reduced, which hide the latency of an addition.
const CHAINS: usize = 4;

/// What a reduction does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReduceOp {
    Sum,
    /// The sum of the products of two operands.
    Dot,
    Max,
    Min,
}

impl ReduceOp {
    /// The operation that combines partial results of this one.
    pub(crate) fn of_partials(self) -> Self {
        if self == Self::Dot { Self::Sum } else { self }
    }
}

/// The operands of a reduction. The rows of `a` are dense, and only [`ReduceOp::Dot`] reads `b`.
pub(crate) struct ReduceArgs<T> {
    /// A run of one result for each row or column.
    pub(crate) results: *mut T,
    /// Whether to overwrite the results, or else to reduce into them.
    pub(crate) overwrite: bool,
    pub(crate) a: Rows<T>,
    pub(crate) b: Rows<T>,
    pub(crate) shape: Shape,
}

pub(crate) type ReduceKernel<T> = unsafe fn(&ReduceArgs<T>);

macro_rules! choose {
    ($op:expr, $body:ident) => {
        match $op {
            ReduceOp::Sum => |args| vectorized!(V, sum: $body::<V>(ReduceOp::Sum, args)),
            ReduceOp::Dot => |args| vectorized!(V, dot: $body::<V>(ReduceOp::Dot, args)),
            ReduceOp::Max => |args| vectorized!(V, max: $body::<V>(ReduceOp::Max, args)),
            ReduceOp::Min => |args| vectorized!(V, min: $body::<V>(ReduceOp::Min, args)),
        }
    };
}

pub(super) fn of_rows<V: Vector>(op: ReduceOp) -> ReduceKernel<V::Scalar> {
    choose!(op, rows)
}

pub(super) fn of_columns<V: Vector>(op: ReduceOp) -> ReduceKernel<V::Scalar> {
    choose!(op, columns)
}

#[cfg_attr(optimized, inline(always))]
fn neutral<V: Vector>(op: ReduceOp) -> V {
    V::constant(match op {
        ReduceOp::Sum | ReduceOp::Dot => 0.0,
        ReduceOp::Max => f64::NEG_INFINITY,
        ReduceOp::Min => f64::INFINITY,
    })
}

#[cfg_attr(optimized, inline(always))]
fn combine<V: Vector>(op: ReduceOp, x: V, y: V) -> V {
    match op {
        ReduceOp::Sum | ReduceOp::Dot => x + y,
        ReduceOp::Max => x.maximum(y),
        ReduceOp::Min => x.minimum(y),
    }
}

/// Reduces one vector of the operands into `result`.
#[cfg_attr(optimized, inline(always))]
unsafe fn include<V: Vector>(
    op: ReduceOp,
    result: V,
    [a, b]: [Rows<V::Scalar>; 2],
    row: usize,
    at: usize,
    lanes: Option<usize>,
) -> V {
    // SAFETY: the caller promises these elements, and those of `b` for a dot product.
    unsafe {
        let a = V::load_some(a.row(row).add(at), lanes);
        match op {
            ReduceOp::Dot => a.mul_add(b.load(row, at, lanes), result),
            _ => combine(op, result, a),
        }
    }
}

#[cfg_attr(optimized, inline(always))]
unsafe fn rows<V: Vector>(op: ReduceOp, args: &ReduceArgs<V::Scalar>) {
    let (Shape { rows, columns }, mut done) = (args.shape, 0);
    // SAFETY: the caller's promise, and these are all the rows.
    unsafe {
        while columns < CHAINS * V::LANES && done + V::LANES <= rows {
            short_rows::<V>(op, args, done);
            done += V::LANES;
        }
        // Two rows at a time: two streams of reads are faster than one, even a prefetched one.
        let half = (rows - done) / 2;
        for row in done..done + half {
            side_by_side::<V, 2>(op, args, [row, half + row]);
        }
        if done + 2 * half < rows {
            side_by_side::<V, 1>(op, args, [rows - 1]);
        }
    }
}

/// Reduces a row for each lane, from `top` on. They are too short for chains, and get the bits that
/// [`side_by_side`] would give.
#[cfg_attr(optimized, inline(always))]
unsafe fn short_rows<V: Vector>(op: ReduceOp, args: &ReduceArgs<V::Scalar>, top: usize) {
    let (operands, results) = ([args.a, args.b], args.results.wrapping_add(top));
    let mut partial = [neutral::<V>(op); MOST_LANES];
    // SAFETY: every vector is within its row, and there is a result for each row.
    unsafe {
        each_vector!(V, args.shape.columns, |at, lanes| {
            for (row, so_far) in partial[..V::LANES].iter_mut().enumerate() {
                *so_far =
                    include(op, *so_far, operands, top + row, at, lanes).keep_some(lanes, *so_far);
            }
        });
        let mut all = V::reduce_each(
            &mut partial,
            #[inline(always)]
            |x, y| combine(op, x, y),
        );
        if !args.overwrite {
            all = combine(op, V::load(results), all);
        }
        all.store(results);
    }
}

/// Reduces some rows, each as if it was alone.
#[cfg_attr(optimized, inline(always))]
unsafe fn side_by_side<V: Vector, const ROWS: usize>(
    op: ReduceOp,
    args: &ReduceArgs<V::Scalar>,
    rows: [usize; ROWS],
) {
    let &ReduceArgs {
        results,
        overwrite,
        a,
        b,
        shape,
    } = args;
    let whole = shape.columns - shape.columns % (CHAINS * V::LANES);
    let (mut all_chains, mut at) = ([[neutral::<V>(op); CHAINS]; ROWS], 0);
    // SAFETY: every vector is within its row, and there is a result for each row.
    unsafe {
        while at < whole {
            for (chains, &row) in all_chains.iter_mut().zip(&rows) {
                for (place, chain) in chains.iter_mut().enumerate() {
                    *chain = include(op, *chain, [a, b], row, at + place * V::LANES, None);
                }
            }
            at += CHAINS * V::LANES;
        }
        for (chains, &row) in all_chains.iter().zip(&rows) {
            let mut result = combine(
                op,
                combine(op, chains[0], chains[1]),
                combine(op, chains[2], chains[3]),
            );
            each_vector!(V, shape.columns - whole, |at, lanes| {
                result =
                    include(op, result, [a, b], row, whole + at, lanes).keep_some(lanes, result)
            });
            result = result.reduce_lanes(
                #[inline(always)]
                |x, y| combine(op, x, y),
            );
            if !overwrite {
                result = combine(op, V::splat(*results.add(row)), result);
            }
            results.add(row).write(result.first());
        }
    }
}

/// Each column is reduced strictly from the top down, so cutting the matrix up changes no result.
#[cfg_attr(optimized, inline(always))]
unsafe fn columns<V: Vector>(op: ReduceOp, args: &ReduceArgs<V::Scalar>) {
    /// The rows that are read side by side: more would store the results less often, but
    /// are more streams than the processor prefetches.
    const BAND: usize = 4;
    let &ReduceArgs {
        results,
        mut overwrite,
        a,
        b,
        shape,
    } = args;
    let mut top = 0;
    macro_rules! bands {
        ($height:expr) => {
            while shape.rows - top >= $height {
                let band = [a.at(top, 0), b.at(top, 0)];
                // SAFETY: every vector is within the band, and there is a result for each column.
                each_vector!(V, shape.columns, |at, lanes| unsafe {
                    let mut result = if overwrite {
                        neutral(op)
                    } else {
                        V::load_some(results.add(at), lanes)
                    };
                    for row in 0..$height {
                        result = include(op, result, band, row, at, lanes);
                    }
                    result.store_some(results.add(at), lanes);
                });
                (top, overwrite) = (top + $height, false);
            }
        };
    }
    bands!(BAND);
    bands!(1);
}

/// The place of the first element of a run that is `wanted` or NaN, or else of the last.
///
/// # Safety
///
/// The run is valid.
pub(super) unsafe fn position<V: Vector>(
    run: *const V::Scalar,
    len: usize,
    wanted: V::Scalar,
) -> usize {
    vectorized!(V, {
        let mut at = 0;
        while at + V::LANES < len {
            let x = V::load(run.add(at));
            let marked = V::select(x.equal(V::splat(wanted)), V::constant(f64::NAN), x);
            if !V::all(marked.equal(marked)) {
                break;
            }
            at += V::LANES;
        }
        while at + 1 < len && *run.add(at) != wanted && !(*run.add(at)).into_f64().is_nan() {
            at += 1;
        }
        at
    })
}
