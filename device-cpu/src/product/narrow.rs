//! f32 inputs with weights of f16, bf16 or i8.

use demitasse_core::device::{Geometry, Window};

use super::Product;
use crate::driver::Driver;
use crate::matrix::Matrix;
use crate::microkernel::ReduceOp;
use crate::nest::{Loop, Nest, Places};
use crate::reduce::{A, B, C, Finish, OUTPUT, Reduction};
use crate::vector::Float;

/// A dense layer with a narrow weight comes as a convolution with one tap and one position.
pub(crate) fn is_dense_layer(g: &Geometry) -> bool {
    [g.input_size, g.output_size, g.kernel] == [[1; 2]; 3] && g.padding == [0; 2] && g.groups == 1
}

impl<T: Float> Driver<'_, T> {
    /// Runs a task of `Kind::NarrowWeight`. A dense layer's weight is read where it lies. Others are
    /// widened, in a pack or in scratch.
    #[inline(never)]
    pub(crate) fn narrow_weight(&self, window: Window) -> Option<()> {
        let task = self.task;
        let geometry = Geometry::of_padded(task).filter(|_| !task.follows_v1_plan())?;
        if !is_dense_layer(&geometry) {
            return self.window(window);
        }
        let (inputs, output) = (task.inputs(), task.output());
        let operands = [
            output,
            &inputs[0],
            &inputs[1],
            inputs.get(2).unwrap_or(output),
        ];
        let stride = |operand: usize, axis: usize| geometry.strides(operands[operand])[axis];
        // The weight's axes are the outputs and the inputs, and the gradient sums over the former.
        let lens = [geometry.output_channels, geometry.input_channels];
        let (kept, summed) = if window == Window::Conv {
            (0, 1)
        } else {
            (1, 0)
        };
        let along = |len, axis, operands: &[usize]| {
            let with = |each: Loop, &operand: &usize| each.with(operand, stride(operand, axis));
            operands.iter().fold(Loop::new(len), with)
        };
        let loops = [
            along(geometry.batch, 0, &[OUTPUT, A, C]),
            along(lens[kept], 1, &[OUTPUT, C]).with(B, stride(B, kept)),
            along(lens[summed], 1, &[A]).with(B, stride(B, summed)),
        ];
        let reads_c = inputs.len() > 2;
        let rest = Reduction {
            op: ReduceOp::Dot,
            places: Places(operands.map(Matrix::first)),
            kept: Nest::EMPTY,
            reduced: Nest::EMPTY,
            finish: Finish {
                kernel: self.kernels.basic.scaled(1, reads_c).matrix,
                scalars: [T::ONE, T::ONE, T::ZERO],
                reads_c,
            },
        };
        // SAFETY: these are the task's own loops.
        unsafe { Product::new(self.kernels, &rest, loops).run(self) }
    }
}
