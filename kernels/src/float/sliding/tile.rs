//! The micro-kernels, which sum tiles of the output in registers.
//!
//! Arrays here start as constants, because a build optimised for size fills any other with a loop,
//! and then leaves it in memory.

use core::ptr::null;

use super::panel::{Strip, TILE};
use super::terms::Block;
use crate::float::element::{Element, Widen};
use crate::float::fpu::in_register;

/// The first elements of the operands. The addend and the output hold sums.
pub(super) struct Addresses<T: Element, W> {
    pub a: *const T,
    pub b: *const W,
    pub addend: Option<*const T::Sum>,
    pub output: *mut T::Sum,
}

/// What a loop may assume of `b`: nothing, that the terms of a column are neighbours, or that the
/// columns are. Each saves some of the additions that a scalar FPU needs for its addresses.
const STRIDED: u8 = 0;
const DENSE_TERMS: u8 = 1;
const DENSE_COLUMNS: u8 = 2;

/// Writes a strip from one block of terms.
///
/// # Safety
///
/// Every offset that the strip and the block reach together is an element of its operand, and no loop
/// of the block is empty. The addend is apart from the output, or is the same elements.
#[inline(always)]
pub(super) unsafe fn multiply<T: Element, W: Widen<T::Sum>>(
    addresses: &Addresses<T, W>,
    strip: &Strip<'_>,
    block: &Block,
) {
    let kernel = match (strip.height, strip.width) {
        _ if const { !T::TILED } => tiles::<T, W, 1, 1>,
        (1, 1) => tiles::<T, W, 1, 1>,
        (1, _) => tiles::<T, W, 1, TILE>,
        (_, 1) => tiles::<T, W, TILE, 1>,
        _ => tiles::<T, W, TILE, TILE>,
    };
    // SAFETY: the caller's promise, and the kernel is the one for the strip's shape.
    unsafe { kernel(addresses, strip, block) }
}

/// As [`multiply`], for tiles of `R` by `C`.
#[inline(never)]
unsafe fn tiles<T: Element, W: Widen<T::Sum>, const R: usize, const C: usize>(
    addresses: &Addresses<T, W>,
    strip: &Strip<'_>,
    block: &Block,
) {
    let mut column = 0;
    repeat!(strip.count => {
        // Reading these again for each tile is cheaper than keeping copies on the stack.
        let pointers = (in_register(addresses), in_register(strip), in_register(block));
        // SAFETY: they are the same references. The caller promises the rest, and each sum is the
        // one for the strip's strides.
        unsafe {
            let (addresses, strip, block) = (&*pointers.0, &*pointers.1, &*pointers.2);
            macro_rules! sum {
                ($is_shared:literal, $b:ident) => {
                    sum::<T, W, R, C, $is_shared, $b>(addresses, strip, block, column)
                };
            }
            let is_shared = C == 1 || strip.across.a == 0;
            let is_single = const { T::TILED && size_of::<T>() == 4 };
            let has_dense_terms = is_single && block[0].b == 1;
            let has_dense_columns = is_single && strip.across.b == 1;
            // Only the shapes that do most of the work of some layer have loops for dense operands.
            let tile = match (is_shared, R, C) {
                (true, _, TILE) if has_dense_terms => sum!(true, DENSE_TERMS),
                (true, TILE, TILE) if has_dense_columns => sum!(true, DENSE_COLUMNS),
                (true, _, _) => sum!(true, STRIDED),
                (false, 1, _) if has_dense_terms => sum!(false, DENSE_TERMS),
                (false, 1, _) if has_dense_columns => sum!(false, DENSE_COLUMNS),
                (false, _, _) => sum!(false, STRIDED),
            };
            write(tile, addresses, strip, column);
        }
        column += C as isize;
    });
}

/// The sums of the tile that starts at `column`. `IS_SHARED` says that all its columns read the same
/// `a`, as in a matrix product and unlike a depthwise convolution.
///
/// # Safety
///
/// As for [`multiply`]. The tile is one of the strip's, and `IS_SHARED` and `B` are true of the strides.
#[inline(always)]
unsafe fn sum<T, W, const R: usize, const C: usize, const IS_SHARED: bool, const B: u8>(
    addresses: &Addresses<T, W>,
    strip: &Strip<'_>,
    block: &Block,
    column: isize,
) -> [[T::Sum; C]; R]
where
    T: Element,
    W: Widen<T::Sum>,
{
    let ([inner, middle, outer], across) = (block, strip.across);
    let a_across = if IS_SHARED { 0 } else { across.a };
    let b_across = if B == DENSE_COLUMNS { 1 } else { across.b };
    let a = addresses.a.wrapping_offset(column * across.a);
    let b = (addresses.b).wrapping_offset(strip.rows[0].b + column * b_across);
    let (mut rows, mut columns) = const { ([null::<T>(); R], [null::<W>(); C]) };
    unrolled!(i < R => rows[i] = a.wrapping_offset(strip.rows[i].a));
    unrolled!(j < C => columns[j] = b.wrapping_offset(j as isize * b_across));
    // A pointer that serves all the columns walks across them, and then on to the next term.
    let next_term = |step: isize, across: isize| step.wrapping_sub((C as isize - 1) * across);
    let (a_next, b_next) = (next_term(inner.a, a_across), next_term(inner.b, b_across));
    let mut tile = const { [[T::ZERO; C]; R] };
    macro_rules! advance {
        ($a:expr, $b:expr) => {{
            unrolled!(i < R => rows[i] = in_register(rows[i].wrapping_offset($a)));
            unrolled!(j < C => if j == 0 || B == DENSE_TERMS {
                columns[j] = in_register(columns[j].wrapping_offset($b));
            });
        }};
    }
    repeat!(outer.len => {
        repeat!(middle.len => {
            repeat!(inner.len => {
                let mut taps = const { [T::ZERO; C] };
                unrolled!(j < C => {
                    let (place, skip, step) = match B {
                        DENSE_TERMS => (j, 0, 1),
                        DENSE_COLUMNS => (0, j, if j + 1 < C { 0 } else { inner.b }),
                        _ => (0, 0, if j + 1 < C { b_across } else { b_next }),
                    };
                    // SAFETY: the caller promises that each column has a term left.
                    taps[j] = unsafe { columns[place].add(skip).read() }.widen();
                    if B != DENSE_COLUMNS || j + 1 == C {
                        columns[place] = in_register(columns[place].wrapping_offset(step));
                    }
                });
                unrolled!(i < R => unrolled!(j < C => {
                    // SAFETY: the same for each row.
                    let value = unsafe { rows[i].read() }.widen();
                    tile[i][j] = T::add(tile[i][j], T::multiply(value, taps[j]));
                    if !IS_SHARED || j + 1 == C {
                        let step = if j + 1 < C { a_across } else { a_next };
                        rows[i] = in_register(rows[i].wrapping_offset(step));
                    }
                }));
            });
            advance!(middle.a, middle.b);
        });
        advance!(outer.a, outer.b);
    });
    tile
}

/// Adds the addend to the tile that starts at `column`, and stores it.
///
/// # Safety
///
/// As for [`multiply`], and the tile is one of the strip's.
#[inline(always)]
unsafe fn write<T: Element, W, const R: usize, const C: usize>(
    mut tile: [[T::Sum; C]; R],
    addresses: &Addresses<T, W>,
    strip: &Strip<'_>,
    column: isize,
) {
    if let Some(addend) = addresses.addend {
        let step = strip.across.addend;
        let first = addend.wrapping_offset(column * step);
        unrolled!(i < R => {
            let row = first.wrapping_offset(strip.rows[i].addend);
            unrolled!(j < C => {
                // SAFETY: the caller promises that the tile lies in the addend.
                tile[i][j] = T::add(tile[i][j], unsafe { row.offset(j as isize * step).read() });
            });
        });
    }
    let step = strip.across.output;
    let first = addresses.output.wrapping_offset(column * step);
    unrolled!(i < R => {
        let row = first.wrapping_offset(strip.rows[i].output);
        // SAFETY: the same for the output.
        unrolled!(j < C => unsafe { row.offset(j as isize * step).write(tile[i][j]) });
    });
}
