//! The transforms of Winograd's F(2×2, 3×3), for all the channels of one tile.

use crate::microkernel::{Rows, Shape};
use crate::vector::Vector;

/// The products that give the four results of a tile, in place of 36.
pub(crate) const TERMS: usize = 16;

pub(crate) struct TileInputs {
    /// The tile's 4×4 positions of `x`.
    pub(crate) x: [[*const f32; 4]; 4],
    pub(crate) channels: usize,
    /// A row for each term.
    pub(crate) terms: Rows<f32>,
}

pub(crate) struct TileOutputs {
    /// A row for each term.
    pub(crate) terms: Rows<f32>,
    pub(crate) channels: usize,
    pub(crate) bias: *const f32,
    /// The tile's 2×2 positions of `y`, of which those past its edge are null.
    pub(crate) y: [[*mut f32; 2]; 2],
}

/// # Safety
///
/// For this and the next: each address has that many channels.
pub(super) unsafe fn transform_inputs<V: Vector<Scalar = f32>>(tile: &TileInputs) {
    #[cfg_attr(optimized, inline(always))]
    fn spread<V: Vector>([a, b, c, d]: [V; 4]) -> [V; 4] {
        [a - c, b + c, c - b, b - d]
    }
    vectorized!(V, {
        let &TileInputs { x, channels, terms } = tile;
        each_vector!(V, channels, |at, lanes| {
            let mut rows = [[V::zero(); 4]; 4];
            for row in 0..4 {
                for column in 0..4 {
                    rows[row][column] = V::load_some(x[row][column].add(at), lanes);
                }
                rows[row] = spread(rows[row]);
            }
            for column in 0..4 {
                let [a, b, c, d] = &rows;
                let values = spread([a[column], b[column], c[column], d[column]]);
                for row in 0..4 {
                    values[row].store_some(terms.row(4 * row + column).add(at), lanes);
                }
            }
        })
    })
}

pub(super) unsafe fn transform_outputs<V: Vector<Scalar = f32>>(tile: &TileOutputs) {
    #[cfg_attr(optimized, inline(always))]
    fn gather<V: Vector>([a, b, c, d]: [V; 4]) -> [V; 2] {
        [a + (b + c), (b - c) - d]
    }
    vectorized!(V, {
        let &TileOutputs { terms, bias, y, .. } = tile;
        each_vector!(V, tile.channels, |at, lanes| {
            let (mut rows, mut values) = ([[V::zero(); 2]; 4], [V::zero(); 4]);
            for row in 0..4 {
                for column in 0..4 {
                    values[column] = V::load_some(terms.row(4 * row + column).add(at), lanes);
                }
                rows[row] = gather(values);
            }
            let bias = V::load_some(bias.add(at), lanes);
            for column in 0..2 {
                let [a, b, c, d] = &rows;
                let values = gather([a[column], b[column], c[column], d[column]]);
                for row in 0..2 {
                    if !y[row][column].is_null() {
                        (values[row] + bias).store_some(y[row][column].add(at), lanes);
                    }
                }
            }
        })
    })
}

/// Whether the size of an element is over `limit`. That of NaN is not.
///
/// # Safety
///
/// The matrix is valid and dense.
pub(super) unsafe fn exceeds<V: Vector<Scalar = f32>>(
    x: Rows<f32>,
    shape: Shape,
    limit: f32,
) -> bool {
    vectorized!(V, {
        let (limit, mut found) = (V::splat(limit), V::zero());
        for row in 0..shape.rows {
            each_vector!(V, shape.columns, |at, lanes| {
                let size = V::load_some(x.row(row).add(at), lanes).abs();
                found = found | V::select(limit.less(size), V::one(), V::zero());
            })
        }
        !V::all(found.equal(V::zero()))
    })
}
