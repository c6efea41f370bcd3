//! The softmax of rows that are in the cache, in place.

use super::{Rows, Shape};
use crate::vector::math::exp;
use crate::vector::{Pair, Vector};

/// The most vectors that are added one after another. A longer run would lose small terms beside a large one.
const RUN: usize = 32;

/// # Safety
///
/// The rows are valid and dense.
pub(super) unsafe fn in_place<V: Vector>(rows: Rows<V::Scalar>, shape: Shape) {
    vectorized!(
        V,
        for row in 0..shape.rows {
            of_row::<Pair<V>>(rows.row(row), shape.columns)
        }
    )
}

#[cfg_attr(optimized, inline(always))]
unsafe fn of_row<V: Vector>(row: *mut V::Scalar, len: usize) {
    // The greatest is found as the least of the negations. A NaN that this misses spoils the sum.
    let (mut least, mut sum) = (V::constant(f64::INFINITY), V::zero());
    // SAFETY: every vector is within the row.
    unsafe {
        each_vector!(V, len, |at, lanes| {
            let negated = V::load_some(row.add(at), lanes).neg();
            least = least.at_most(negated.keep_some(lanes, least));
        });
        let shift = least.reduce_lanes(
            #[inline(always)]
            |x, y| x.at_most(y),
        );
        for run in 0..len.div_ceil(RUN * V::LANES) {
            let first = run * RUN * V::LANES;
            let (start, mut part) = (row.add(first), V::zero());
            each_vector!(V, (len - first).min(RUN * V::LANES), |at, lanes| {
                let power = exp(V::load_some(start.add(at), lanes) + shift);
                power.store_some(start.add(at), lanes);
                part = part + power.keep_some(lanes, V::zero());
            });
            sum = sum + part;
        }
        let total = sum.reduce_lanes(
            #[inline(always)]
            |x, y| x + y,
        );
        let scale = V::one() / total;
        each_vector!(V, len, |at, lanes| {
            (V::load_some(row.add(at), lanes) * scale).store_some(row.add(at), lanes)
        });
    }
}
