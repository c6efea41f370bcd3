//! A few rows by a few columns of a matrix product, summed in registers.
//!
//! Arrays here start as constants, because a build optimised for size fills any other with a loop,
//! and then leaves it in memory.

use demitasse_kernels::macros::unrolled;

use crate::kernels::number::{Arithmetic, Number};

/// Where some rows of `a`, or columns of `b`, have got to.
type Lines<T, const N: usize> = [*const T; N];

/// The starts of `count` lines. The last is repeated to fill a tile at the edge, whose extra sums
/// are never used.
#[inline(always)]
pub(super) fn lines<T, const N: usize>(
    mut start: *const T,
    step: isize,
    count: usize,
) -> Lines<T, N> {
    let mut lines = const { [core::ptr::null(); N] };
    unrolled!(i < N, up to 8 => {
        // With branches the lines look unrelated, so the compiler gives each its own register.
        if i > 0 && i < count {
            start = start.wrapping_offset(step);
        }
        lines[i] = start;
    });
    lines
}

pub(super) struct Tile<T: Number, const R: usize, const C: usize>([[T::Wide; C]; R]);

impl<T: Number, const R: usize, const C: usize> Tile<T, R, C> {
    pub const ZEROS: Self = Self([[T::Wide::ZERO; C]; R]);

    /// Adds `len` outer products.
    ///
    /// # Safety
    ///
    /// Each line has that many elements, its step apart, and `len` is at least 1.
    #[inline(always)]
    pub unsafe fn add(
        &mut self,
        mut rows: Lines<T, R>,
        row_step: isize,
        mut columns: Lines<T, C>,
        column_step: isize,
        len: usize,
    ) {
        // SAFETY: the caller's promise.
        each!(_step < len => unsafe {
            add_outer_product(&mut self.0, &mut rows, row_step, &mut columns, column_step)
        });
    }

    /// # Safety
    ///
    /// `sums` has room for the rows, `pitch` apart.
    #[inline(always)]
    pub unsafe fn store(&self, sums: *mut T::Wide, pitch: isize) {
        unrolled!(i < R, up to 8 => {
            let row = sums.wrapping_offset(i as isize * pitch);
            // SAFETY: the caller's promise.
            unrolled!(j < C, up to 8 => unsafe { row.add(j).write(self.0[i][j]) });
        });
    }
}

/// One step of [`Tile::add`], which moves every line on.
#[inline(always)]
unsafe fn add_outer_product<T: Number, const R: usize, const C: usize>(
    tile: &mut [[T::Wide; C]; R],
    rows: &mut Lines<T, R>,
    row_step: isize,
    columns: &mut Lines<T, C>,
    column_step: isize,
) {
    let mut b = const { [T::Wide::ZERO; C] };
    unrolled!(j < C, up to 8 => {
        // SAFETY: the caller's promise that every line has an element left.
        b[j] = unsafe { columns[j].read() }.to_wide();
        columns[j] = columns[j].wrapping_offset(column_step);
    });
    unrolled!(i < R, up to 8 => {
        // SAFETY: as above.
        let a = unsafe { rows[i].read() }.to_wide();
        rows[i] = rows[i].wrapping_offset(row_step);
        unrolled!(j < C, up to 8 => tile[i][j] = tile[i][j].plus(a.times(b[j])));
    });
}
