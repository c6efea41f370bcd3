//! Random values and dropout, on operands in C order.

use demitasse_core::device::{Map, MapParams, Operand};

use crate::driver::Driver;
use crate::matrix::Matrix;
use crate::microkernel::{MEMORY_BOUND_COST, MicroKernels, Shape};
use crate::split::Split;
use crate::staging::PIECE_BYTES;
use crate::vector::Float;

impl<T: Float> Driver<'_, T> {
    #[inline(never)]
    pub(crate) fn random(&self, map: Map) -> Option<()> {
        let (kernels, task) = (self.kernels, self.task);
        let (draw, params) = ((kernels.random)(map)?, MapParams::of(task.params()));
        let (output, x) = (task.output(), task.inputs().first());
        let is_narrow = output.dtype() != T::DTYPE;
        let len = output.pattern().numel();
        let is_run = |it: &Operand<'_>| it.pattern().is_contiguous() && it.pattern().numel() == len;
        // A uniform value must be below its limit after it is rounded.
        if !is_run(output) || !x.is_none_or(is_run) || (is_narrow && map == Map::Uniform) {
            return None;
        }
        let pieces = Split::by(len, MicroKernels::<T>::PIECE);
        let run = |operand: &Operand<'_>, first: usize| Matrix {
            strides: [0, 1],
            ..Matrix::of(operand, operand.pattern().offset() + first)
        };
        // SAFETY: the pieces lie within the runs and fit the buffer, and no two share an element.
        unsafe {
            self.workers(len, 4 * MEMORY_BOUND_COST)
                .share(pieces.count(), &|_, some| {
                    stack_buffer!(buffer: T, PIECE_BYTES);
                    for piece in some.map(|index| pieces.part(index)) {
                        let (to, shape) = (run(output, piece.start), Shape::new(1, piece.len()));
                        let drawn = if is_narrow || x.is_some() {
                            Matrix::dense(buffer, 0)
                        } else {
                            to
                        };
                        draw(drawn.start.cast(), params, piece.start, piece.len());
                        if let Some(x) = x {
                            let factors = [run(x, piece.start), drawn];
                            kernels.apply(
                                kernels.basic.mul.matrix,
                                [T::ZERO; 3],
                                to,
                                &factors,
                                shape,
                            );
                        } else if is_narrow {
                            kernels.copy(to, drawn, shape);
                        }
                    }
                })
        }
        Some(())
    }
}
