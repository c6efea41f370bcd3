//! Leaves that move elements: packing, transposing, and converting.

use demitasse_core::{DType, Element};

use super::{PAGE, Rows, Shape, prefetch};
use crate::vector::{Float, HalfVector, MOST_LANES, Vector};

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
/// As for [`widen`].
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
            other => unreachable!("{other} has a leaf of its own"),
        }
    )
}

/// Converts a run to whether each element is not zero.
///
/// # Safety
///
/// As for [`widen`].
pub(super) unsafe fn to_bool<V: Vector>(to: *mut bool, from: *const V::Scalar, len: usize) {
    vectorized!(
        V,
        for i in 0..len {
            to.add(i).write(*from.add(i) != V::Scalar::ZERO);
        }
    )
}

/// Converts a run of f16 or bf16 to f32.
///
/// # Safety
///
/// Both runs are valid, and they do not overlap.
pub(super) unsafe fn widen<V: HalfVector>(
    dtype: DType,
    to: *mut f32,
    from: *const u16,
    len: usize,
) {
    vectorized!(V, {
        // Runs are mostly pieces of a longer one.
        prefetch(from, (2 * len).min(PAGE / 2), PAGE as isize / 2);
        if dtype == DType::BF16 {
            // The compiler vectorises this, and the like loop below.
            for i in 0..len {
                to.add(i)
                    .write(f32::from_bits(u32::from(*from.add(i)) << 16));
            }
            return;
        }
        let (whole, rest) = (len - len % V::LANES, len % V::LANES);
        for i in (0..whole).step_by(V::LANES) {
            V::load_f16(from.add(i)).store(to.add(i));
        }
        if rest > 0 {
            let mut tail = [0; MOST_LANES];
            from.add(whole)
                .copy_to_nonoverlapping(tail.as_mut_ptr(), rest);
            V::load_f16(tail.as_ptr()).store_first(to.add(whole), rest);
        }
    })
}

/// Rounds a run of f32 to the nearest f16 or bf16, and ties to even.
///
/// # Safety
///
/// As for [`widen`].
pub(super) unsafe fn narrow<V: HalfVector>(
    dtype: DType,
    to: *mut u16,
    from: *const f32,
    len: usize,
) {
    vectorized!(V, {
        prefetch(to, (2 * len).min(PAGE / 2), PAGE as isize / 2);
        if dtype == DType::BF16 {
            for i in 0..len {
                let (value, quiet) = (*from.add(i), 1 << 22);
                let bits = value.to_bits();
                let rounded = if value.is_nan() {
                    bits | quiet
                } else {
                    bits + 0x7FFF + (bits >> 16 & 1)
                };
                to.add(i).write((rounded >> 16) as u16);
            }
            return;
        }
        let (whole, rest) = (len - len % V::LANES, len % V::LANES);
        for i in (0..whole).step_by(V::LANES) {
            V::load(from.add(i)).store_f16(to.add(i));
        }
        if rest > 0 {
            let mut tail = [0; MOST_LANES];
            V::load_first(from.add(whole), rest).store_f16(tail.as_mut_ptr());
            tail.as_ptr().copy_to_nonoverlapping(to.add(whole), rest);
        }
    })
}
