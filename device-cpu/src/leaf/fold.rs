//! Leaves that fold each row or each column of a matrix to one element.

use super::{Rows, Shape};
use crate::vector::{Float, Vector};

/// What a reduction does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fold {
    Sum,
    /// The sum of the products of two operands.
    Dot,
    Max,
    Min,
}

impl Fold {
    /// The fold that combines partial results of this one.
    pub(crate) fn of_parts(self) -> Self {
        if self == Self::Dot { Self::Sum } else { self }
    }
}

/// The operands of a fold. The rows of `a` are dense, and only [`Fold::Dot`] reads `b`.
pub(crate) struct Folding<T> {
    /// A run of one result for each row or column.
    pub(crate) results: *mut T,
    /// Whether to overwrite the results, or else to fold into them.
    pub(crate) fresh: bool,
    pub(crate) a: Rows<T>,
    pub(crate) b: Rows<T>,
    pub(crate) shape: Shape,
}

pub(crate) type FoldLeaf<T> = unsafe fn(&Folding<T>);

macro_rules! choose {
    ($fold:expr, $leaf:ident) => {
        match $fold {
            Fold::Sum => |folding| vectorized!(V, $leaf::<V>(Fold::Sum, folding)),
            Fold::Dot => |folding| vectorized!(V, $leaf::<V>(Fold::Dot, folding)),
            Fold::Max => |folding| vectorized!(V, $leaf::<V>(Fold::Max, folding)),
            Fold::Min => |folding| vectorized!(V, $leaf::<V>(Fold::Min, folding)),
        }
    };
}

pub(super) fn of_rows<V: Vector>(fold: Fold) -> FoldLeaf<V::Scalar> {
    choose!(fold, rows)
}

pub(super) fn of_columns<V: Vector>(fold: Fold) -> FoldLeaf<V::Scalar> {
    choose!(fold, columns)
}

#[cfg_attr(optimized, inline(always))]
fn neutral<V: Vector>(fold: Fold) -> V {
    V::constant(match fold {
        Fold::Sum | Fold::Dot => 0.0,
        Fold::Max => f64::NEG_INFINITY,
        Fold::Min => f64::INFINITY,
    })
}

#[cfg_attr(optimized, inline(always))]
fn combine<V: Vector>(fold: Fold, x: V, y: V) -> V {
    match fold {
        Fold::Sum | Fold::Dot => x + y,
        Fold::Max => x.maximum(y),
        Fold::Min => x.minimum(y),
    }
}

/// Folds one vector of the operands into `result`.
#[cfg_attr(optimized, inline(always))]
unsafe fn include<V: Vector>(
    fold: Fold,
    result: V,
    [a, b]: [Rows<V::Scalar>; 2],
    row: usize,
    at: usize,
    lanes: Option<usize>,
) -> V {
    // SAFETY: the caller promises these elements, and those of `b` for a dot product.
    unsafe {
        let a = V::load_some(a.row(row).add(at), lanes);
        match fold {
            Fold::Dot => a.mul_add(b.load(row, at, lanes), result),
            _ => combine(fold, result, a),
        }
    }
}

#[cfg_attr(optimized, inline(always))]
unsafe fn rows<V: Vector>(fold: Fold, folding: &Folding<V::Scalar>) {
    // Memory is read faster as two streams than as one, even than as one that is prefetched.
    let (half, odd) = (folding.shape.rows / 2, folding.shape.rows % 2 == 1);
    // SAFETY: the caller's promise, and these are all the rows.
    unsafe {
        for row in 0..half {
            side_by_side::<V, 2>(fold, folding, [row, half + row]);
        }
        if odd {
            side_by_side::<V, 1>(fold, folding, [2 * half]);
        }
    }
}

/// Folds some rows, each as if it was alone.
#[cfg_attr(optimized, inline(always))]
unsafe fn side_by_side<V: Vector, const ROWS: usize>(
    fold: Fold,
    folding: &Folding<V::Scalar>,
    rows: [usize; ROWS],
) {
    /// Independent chains, which hide the latency of an addition.
    const CHAINS: usize = 4;
    let &Folding {
        results,
        fresh,
        a,
        b,
        shape,
    } = folding;
    let whole = shape.columns - shape.columns % (CHAINS * V::LANES);
    let (mut all_chains, mut at) = ([[neutral::<V>(fold); CHAINS]; ROWS], 0);
    // SAFETY: every vector is within its row, and there is a result for each row.
    unsafe {
        while at < whole {
            for (chains, &row) in all_chains.iter_mut().zip(&rows) {
                for (place, chain) in chains.iter_mut().enumerate() {
                    *chain = include(fold, *chain, [a, b], row, at + place * V::LANES, None);
                }
            }
            at += CHAINS * V::LANES;
        }
        for (chains, &row) in all_chains.iter().zip(&rows) {
            let mut result = combine(
                fold,
                combine(fold, chains[0], chains[1]),
                combine(fold, chains[2], chains[3]),
            );
            each_vector!(V, shape.columns - whole, |at, lanes| {
                result =
                    include(fold, result, [a, b], row, whole + at, lanes).keep_some(lanes, result)
            });
            result = result.fold(
                #[inline(always)]
                |x, y| combine(fold, x, y),
            );
            if !fresh {
                result = combine(fold, V::splat(*results.add(row)), result);
            }
            results.add(row).write(result.first());
        }
    }
}

/// Each column is folded strictly from the top down, so cutting the matrix up changes no result.
#[cfg_attr(optimized, inline(always))]
unsafe fn columns<V: Vector>(fold: Fold, folding: &Folding<V::Scalar>) {
    /// The rows that are read side by side: enough to rest the results, few enough to prefetch.
    const BAND: usize = 4;
    let &Folding {
        results,
        mut fresh,
        a,
        b,
        shape,
    } = folding;
    let mut top = 0;
    macro_rules! bands {
        ($height:expr) => {
            while shape.rows - top >= $height {
                let band = [a.at(top, 0), b.at(top, 0)];
                // SAFETY: every vector is within the band, and there is a result for each column.
                each_vector!(V, shape.columns, |at, lanes| unsafe {
                    let mut result = if fresh {
                        neutral(fold)
                    } else {
                        V::load_some(results.add(at), lanes)
                    };
                    for row in 0..$height {
                        result = include(fold, result, band, row, at, lanes);
                    }
                    result.store_some(results.add(at), lanes);
                });
                (top, fresh) = (top + $height, false);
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
