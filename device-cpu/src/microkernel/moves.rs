//! Micro-kernels that move elements: packing, transposing, and converting.

use demitasse_core::{DType, Element};

use super::{Rows, Shape, prefetch};
use crate::vector::{Float, Vector};

/// Copies dense rows into panels as wide as a tile, each of which holds its rows one after another.
///
/// # Safety
///
/// `from` is valid, and `to` has room for whole panels.
pub(super) unsafe fn pack<V: Vector>(to: *mut V::Scalar, from: Rows<V::Scalar>, shape: Shape) {
    vectorized!(V, {
        let (width, stride) = (V::TILE_VECTORS * V::LANES, from.stride);
        let (whole, rest) = (shape.columns / width, shape.columns % width);
        // A few rows at a time keep both the reads and the writes in runs.
        for top in (0..shape.rows).step_by(4) {
            let rows = top..shape.rows.min(top + 4);
            for panel in 0..whole {
                for row in rows.clone() {
                    let (to, from) = (
                        to.add((panel * shape.rows + row) * width),
                        from.at(row, panel * width).start,
                    );
                    prefetch(
                        from.wrapping_offset(4 * stride),
                        V::TILE_VECTORS * size_of::<V>(),
                        0,
                    );
                    for vector in 0..V::TILE_VECTORS {
                        V::load(from.add(vector * V::LANES)).store(to.add(vector * V::LANES));
                    }
                }
            }
            for row in rows {
                let (to, from) = (
                    to.wrapping_add((whole * shape.rows + row) * width),
                    from.at(row, whole * width).start,
                );
                for lane in (0..rest).step_by(V::LANES) {
                    V::load_first(from.add(lane), V::LANES.min(rest - lane)).store(to.add(lane));
                }
            }
        }
    })
}

/// Lays the rows of a matrix end to end, with any repeated element written out.
///
/// # Safety
///
/// `from` is valid, and `to` has room for the matrix and one vector more.
pub(super) unsafe fn join_rows<V: Vector>(to: *mut V::Scalar, from: Rows<V::Scalar>, shape: Shape) {
    vectorized!(V, {
        // What a whole vector writes beyond its row, the next row overwrites.
        for row in 0..shape.rows {
            each_vector!(V, shape.columns, |at, lanes| {
                from.load::<V>(row, at, lanes)
                    .store(to.add(row * shape.columns + at))
            });
        }
    })
}

/// Sets `to`, of `shape`, to the transpose of `from`.
///
/// # Safety
///
/// Both are valid and dense, have at least `SQUARE` rows and columns, and do not overlap.
pub(super) unsafe fn transpose<V: Vector>(
    to: Rows<V::Scalar>,
    from: Rows<V::Scalar>,
    shape: Shape,
) {
    vectorized!(V, {
        // The last squares step back to fit, and write some elements twice.
        for row in 0..shape.rows.div_ceil(V::SQUARE) {
            let row = (row * V::SQUARE).min(shape.rows - V::SQUARE);
            for column in 0..shape.columns.div_ceil(V::SQUARE) {
                let column = (column * V::SQUARE).min(shape.columns - V::SQUARE);
                V::transpose(
                    from.start.offset(column as isize * from.stride).add(row),
                    from.stride,
                    to.start.offset(row as isize * to.stride).add(column),
                    to.stride,
                );
            }
        }
    })
}

/// Converts a run of any dtype but the 16-bit floats, as Rust's `as` does.
///
/// # Safety
///
/// Both runs are valid, and they do not overlap.
pub(super) unsafe fn cast<V: Vector>(
    dtype: DType,
    to: *mut V::Scalar,
    from: *const u8,
    len: usize,
) {
    macro_rules! from {
        ($type:ty) => {
            for i in 0..len {
                to.add(i).write(Element::from_scalar(
                    from.cast::<$type>().add(i).read().into(),
                ));
            }
        };
    }
    vectorized!(
        V,
        match dtype {
            DType::F32 => from!(f32),
            DType::F64 => from!(f64),
            DType::I8 => from!(i8),
            DType::I16 => from!(i16),
            DType::I32 => from!(i32),
            DType::I64 => from!(i64),
            DType::U8 | DType::Bool => from!(u8),
            other => unreachable!("{other} has a kernel of its own"),
        }
    )
}

/// Converts a run to bool, or to integers of up to 32 bits, as Rust's `as` does.
///
/// # Safety
///
/// Both runs are valid, and they do not overlap.
pub(super) unsafe fn saturate<V: Vector>(
    dtype: DType,
    to: *mut u8,
    from: *const V::Scalar,
    len: usize,
) {
    // The compiler would convert one element at a time for `as`.
    macro_rules! into {
        ($type:ty) => {{
            let [least, beyond] =
                [<$type>::MIN.into(), f64::from(<$type>::MAX) + 1.0].map(V::Scalar::from_f64);
            for i in 0..len {
                let x = *from.add(i);
                // NaN fails every comparison.
                let below = if x < beyond { x } else { V::Scalar::ZERO };
                let whole = if below < least { least } else { below }.truncated();
                to.cast::<$type>().add(i).write(if x >= beyond {
                    <$type>::MAX.into()
                } else {
                    whole
                } as $type);
            }
        }};
    }
    vectorized!(
        V,
        match dtype {
            DType::I8 => into!(i8),
            DType::I16 => into!(i16),
            DType::I32 => into!(i32),
            DType::U8 => into!(u8),
            DType::Bool =>
                for i in 0..len {
                    to.add(i).write(u8::from(*from.add(i) != V::Scalar::ZERO));
                },
            other => unreachable!("{other} is left to the portable kernel"),
        }
    )
}
