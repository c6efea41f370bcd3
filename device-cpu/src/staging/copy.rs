//! Copying, transposing and converting matrices.

use std::mem::MaybeUninit;

use demitasse_core::DType;

use super::{PIECE_BYTES, TRANSPOSE_SIDE, each_piece};
use crate::matrix::Matrix;
use crate::microkernel::{MapArgs, MicroKernels, Rows, Shape};
use crate::split::Split;
use crate::vector::Float;

impl<T: Float> MicroKernels<T> {
    /// Copies a matrix to one of the same dtype, between f32 and a 16-bit float, to `T` from any
    /// dtype but those, or from `T` to bool or an integer of up to 32 bits.
    ///
    /// # Safety
    ///
    /// Both are valid for `shape`. They are the same elements, or share none.
    pub(crate) unsafe fn copy(&self, mut to: Matrix, mut from: Matrix, mut shape: Shape) {
        if shape.columns == 1 || (shape.rows > 1 && to.is_transposed()) {
            (to, from, shape) = (to.transposed(), from.transposed(), shape.transposed());
        }
        // SAFETY: the caller's promise. The kernels move the bits of `T` unchanged, so they serve
        // every dtype of its size.
        unsafe {
            if to.dtype != from.dtype {
                return self.convert(to, from, shape);
            }
            if from.is_transposed()
                && shape.rows * shape.columns > 2 * TRANSPOSE_SIDE * TRANSPOSE_SIDE
            {
                return self.transpose_in_squares(to, from, shape);
            }
            let bits = |matrix| Matrix {
                dtype: T::DTYPE,
                ..matrix
            };
            if to.dtype.size() == size_of::<T>()
                && let Some(output) = bits(to).as_dense(shape)
            {
                if let Some(input) = bits(from).as_rows(shape) {
                    return (self.basic.copy.matrix)(&MapArgs {
                        output,
                        inputs: &[input],
                        shape,
                        scalars: [T::ZERO; 3],
                    });
                }
                if from.strides[0] == 1 && shape.rows.min(shape.columns) >= self.square {
                    let input = Rows {
                        start: from.start.cast(),
                        stride: from.strides[1],
                        step: 1,
                    };
                    return (self.transpose)(output, input, shape);
                }
            }
            // Short rows, as of an image's colours, would be mostly overhead.
            if shape.columns < self.square.min(shape.rows) && from.is_transposed() {
                (to, from, shape) = (to.transposed(), from.transposed(), shape.transposed());
            }
            match to.dtype.size() {
                1 => copy_elements::<u8>(to, from, shape),
                2 => copy_elements::<u16>(to, from, shape),
                4 => copy_elements::<u32>(to, from, shape),
                _ => copy_elements::<u64>(to, from, shape),
            }
        }
    }

    #[inline(never)]
    unsafe fn transpose_in_squares(&self, to: Matrix, from: Matrix, shape: Shape) {
        // In a narrow matrix the squares are stretched, to keep their area.
        let side = |other: usize| (TRANSPOSE_SIDE / other).max(1) * TRANSPOSE_SIDE;
        let (rows, columns) = (
            Split::by(shape.rows, side(shape.columns)),
            Split::by(shape.columns, side(shape.rows)),
        );
        for rows in rows.parts() {
            for columns in columns.parts() {
                let [to, from] = [to, from].map(|matrix| matrix.at(rows.start, columns.start));
                // SAFETY: the square lies within the matrices that the caller promises.
                unsafe { self.copy(to, from, Shape::new(rows.len(), columns.len())) };
            }
        }
    }

    /// The part of [`copy`](Self::copy) that changes the dtype.
    #[inline(never)]
    unsafe fn convert(&self, to: Matrix, from: Matrix, shape: Shape) {
        const BYTES: usize = PIECE_BYTES / 4;
        stack_buffer!(buffer: u8, BYTES);
        let bounce = |piece: Shape, dtype| Matrix {
            start: buffer,
            strides: [piece.columns as isize, 1],
            dtype,
        };
        // SAFETY: the caller's promise. A piece fits the buffer. It is dense there, so each side
        // is buffered at most once.
        unsafe {
            if to.strides[1] != 1 || from.strides[1] != 1 {
                let dtype = if from.strides[1] == 1 {
                    to.dtype
                } else {
                    from.dtype
                };
                return each_piece(
                    shape,
                    BYTES / dtype.size(),
                    from.is_transposed(),
                    &mut |row, column, piece| {
                        let (to, from, between) = (
                            to.at(row, column),
                            from.at(row, column),
                            bounce(piece, dtype),
                        );
                        for (to, from) in [(between, from), (to, between)] {
                            match to.dtype == from.dtype {
                                true => self.copy(to, from, piece),
                                false => self.convert(to, from, piece),
                            }
                        }
                    },
                );
            }
            let lie_end_to_end = [to.strides[0], from.strides[0]] == [shape.columns as isize; 2];
            let shape = if lie_end_to_end {
                shape.joined()
            } else {
                shape
            };
            for row in 0..shape.rows {
                let (output, input) = (to.at(row, 0).start, from.at(row, 0).start);
                match (to.dtype, from.dtype) {
                    (DType::F16 | DType::BF16, _) => {
                        (self.narrow)(to.dtype, output.cast(), input.cast(), shape.columns)
                    }
                    (other, _) if other != T::DTYPE => {
                        (self.saturate)(other, output, input.cast(), shape.columns)
                    }
                    (_, DType::F16 | DType::BF16) => {
                        (self.widen)(from.dtype, output.cast(), input.cast(), shape.columns)
                    }
                    _ => (self.cast)(from.dtype, output.cast(), input, shape.columns),
                }
            }
        }
    }
}

/// The copy of last resort.
unsafe fn copy_elements<Bits: Copy>(to: Matrix, from: Matrix, shape: Shape) {
    for row in 0..shape.rows {
        let (output, input) = (
            to.at(row, 0).start.cast::<MaybeUninit<Bits>>(),
            from.at(row, 0).start.cast::<MaybeUninit<Bits>>(),
        );
        // SAFETY: the caller promises both matrices, with elements of this size.
        unsafe {
            match (to.strides[1], from.strides[1]) {
                (1, 1) => input.copy_to(output, shape.columns),
                (1, 0) => {
                    let value = *input;
                    std::slice::from_raw_parts_mut(output, shape.columns).fill(value);
                }
                // Strided convolutions have this step, and knowing it lets the compiler use
                // vectors.
                (1, 2) => (0..shape.columns).for_each(|at| *output.add(at) = *input.add(2 * at)),
                (to_step, from_step) => {
                    for column in 0..shape.columns as isize {
                        *output.offset(column * to_step) = *input.offset(column * from_step);
                    }
                }
            }
        }
    }
}
