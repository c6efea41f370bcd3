//! How matrices of any strides and dtype reach the micro-kernels: in place if their rows are
//! dense, and otherwise *staged*: copied to a buffer on the stack, one small *piece* at a time.

/// Declares `$name`, a pointer to `$bytes` bytes of the stack. A constructor would double them in
/// a debug build.
macro_rules! stack_buffer {
    ($name:ident: $type:ty, $bytes:expr) => {
        let mut $name = std::mem::MaybeUninit::<$crate::staging::Aligned<{ $bytes }>>::uninit();
        let $name = $name.as_mut_ptr().cast::<$type>();
    };
}

mod copy;
mod map;
mod reduce;
mod short_rows;

use crate::matrix::Matrix;
use crate::microkernel::{MOST_INPUTS, MicroKernels, Rows, Shape};
use crate::split::Split;
use crate::vector::Float;

/// The bytes of a piece, which stays in the first-level cache.
pub(crate) const PIECE_BYTES: usize = 4096;

/// The rows of a piece of a transposed matrix: whole cache lines each way.
const PIECE_ROWS: usize = 32;

/// The side of the squares in which a large matrix is transposed.
pub(crate) const TRANSPOSE_SIDE: usize = 64;

/// Uninitialised bytes on the stack, aligned for any vector.
#[repr(align(64))]
pub(crate) struct Aligned<const BYTES: usize>([u8; BYTES]);

/// Calls `visit(row, column, shape)` for pieces of at most `capacity` elements, in C order.
fn each_piece(
    shape: Shape,
    capacity: usize,
    transposed: bool,
    visit: &mut dyn FnMut(usize, usize, Shape),
) {
    let least_rows = if transposed {
        shape.rows.min(PIECE_ROWS)
    } else {
        1
    };
    let columns = Split::by(shape.columns, capacity / least_rows.next_power_of_two());
    for rows in Split::by(shape.rows, capacity / columns.size()).parts() {
        for columns in columns.parts() {
            visit(
                rows.start,
                columns.start,
                Shape::new(rows.len(), columns.len()),
            );
        }
    }
}

/// Calls `kernel` with the matrices as they are, if it can read them all, and tells whether it
/// could.
#[inline]
fn with_rows<T: Float>(matrices: &[Matrix], shape: Shape, kernel: impl FnOnce(&[Rows<T>])) -> bool {
    let mut rows = [const { std::mem::MaybeUninit::uninit() }; MOST_INPUTS];
    let rows = &mut rows[..matrices.len()];
    for (rows, matrix) in rows.iter_mut().zip(matrices) {
        let Some(found) = matrix.as_rows(shape) else {
            return false;
        };
        rows.write(found);
    }
    // SAFETY: each was just written.
    kernel(unsafe { rows.assume_init_ref() });
    true
}

/// Takes a piece's row, column, shape and inputs, and the buffer that the first staged one is in.
type Visit<'a, T> = &'a dyn Fn(usize, usize, Shape, &[Rows<T>], *mut T);

impl<T: Float> MicroKernels<T> {
    pub(crate) const PIECE: usize = PIECE_BYTES / size_of::<T>();

    /// Copies a piece to `buffer`, as dense rows of `T`.
    ///
    /// # Safety
    ///
    /// The matrix is valid for `shape`, and the buffer has room for it.
    pub(crate) unsafe fn stage(&self, from: Matrix, shape: Shape, buffer: *mut T) -> Rows<T> {
        let rows = Rows::dense(buffer, shape.columns);
        // SAFETY: the caller's promise.
        unsafe { self.copy(rows.into(), from, shape) };
        rows
    }

    /// Visits the pieces of some inputs, with those staged that a micro-kernel cannot read.
    ///
    /// # Safety
    ///
    /// The inputs are valid for `shape`, in `T` or a dtype that [`copy`](Self::copy) converts to
    /// it.
    #[inline(never)]
    unsafe fn each_staged(
        &self,
        inputs: &[Matrix],
        shape: Shape,
        transposed: bool,
        visit: Visit<'_, T>,
    ) {
        stack_buffer!(buffers: T, 2 * PIECE_BYTES);
        let needs_room = |input: &&Matrix| input.as_rows::<T>(shape).is_none();
        let staged = inputs.iter().filter(needs_room).count();
        let capacity = 2 * Self::PIECE / staged.next_power_of_two().max(2);
        let mut rows = [Rows::NONE; MOST_INPUTS];
        each_piece(shape, capacity, transposed, &mut |row, column, shape| {
            let mut free = buffers;
            for (rows, input) in rows.iter_mut().zip(inputs) {
                let input = input.at(row, column);
                // SAFETY: the caller's promise, and each staged input has room for a piece.
                *rows = input.as_rows(shape).unwrap_or_else(|| unsafe {
                    free = free.add(capacity);
                    self.stage(input, shape, free.sub(capacity))
                });
            }
            visit(row, column, shape, &rows[..inputs.len()], buffers);
        });
    }
}
