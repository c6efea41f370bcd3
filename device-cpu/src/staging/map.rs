//! Elementwise micro-kernels on any matrices.

use super::{TRANSPOSE_SIDE, with_rows};
use crate::matrix::Matrix;
use crate::microkernel::{MOST_INPUTS, MapArgs, MapKernel, MicroKernels, Rows, Shape};
use crate::split::Split;
use crate::vector::Float;

impl<T: Float> MicroKernels<T> {
    /// Runs an elementwise micro-kernel on any matrices.
    ///
    /// # Safety
    ///
    /// All are valid for `shape`, in `T` or a dtype that [`copy`](Self::copy) converts to it. The
    /// micro-kernel has these inputs, and each is the output's elements or shares none with it.
    #[inline]
    pub(crate) unsafe fn apply(
        &self,
        kernel: MapKernel<T>,
        scalars: [T; 3],
        output: Matrix,
        inputs: &[Matrix],
        shape: Shape,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            let directly = |output| {
                with_rows(inputs, shape, |inputs| {
                    self.run_map(
                        kernel,
                        &MapArgs {
                            output,
                            inputs,
                            shape,
                            scalars,
                        },
                    )
                })
            };
            if !output.as_dense(shape).is_some_and(directly) {
                self.apply_indirectly(kernel, scalars, output, inputs, shape)
            }
        }
    }

    /// For operands that a micro-kernel cannot take as they are. A large transposed input is first
    /// copied into the output, a band at a time, unless the output is an input too: staging it in
    /// small pieces would cut the rows of the other operands short.
    #[inline(never)]
    unsafe fn apply_indirectly(
        &self,
        kernel: MapKernel<T>,
        scalars: [T; 3],
        output: Matrix,
        inputs: &[Matrix],
        shape: Shape,
    ) {
        let is_free = output.as_dense::<T>(shape).is_some()
            && inputs.iter().all(|input| input.start != output.start);
        let transposed = inputs
            .iter()
            .position(|input| input.is_transposed() && input.dtype == T::DTYPE);
        // SAFETY: the caller's promise. The second call finds its output in use, and stages.
        unsafe {
            let Some(transposed) = transposed.filter(|_| is_free && shape.columns > TRANSPOSE_SIDE)
            else {
                return self.apply_staged(kernel, scalars, output, inputs, shape);
            };
            for rows in Split::by(shape.rows, TRANSPOSE_SIDE).parts() {
                for columns in
                    Split::within(shape.columns, 8 * TRANSPOSE_SIDE, TRANSPOSE_SIDE).parts()
                {
                    let (output, band) = (
                        output.at(rows.start, columns.start),
                        Shape::new(rows.len(), columns.len()),
                    );
                    let mut parts = [output; MOST_INPUTS];
                    for (part, input) in parts.iter_mut().zip(inputs) {
                        *part = input.at(rows.start, columns.start);
                    }
                    self.copy(
                        output,
                        std::mem::replace(&mut parts[transposed], output),
                        band,
                    );
                    self.apply(kernel, scalars, output, &parts[..inputs.len()], band);
                }
            }
        }
    }

    unsafe fn apply_staged(
        &self,
        kernel: MapKernel<T>,
        scalars: [T; 3],
        output: Matrix,
        inputs: &[Matrix],
        shape: Shape,
    ) {
        let transposed = output.is_transposed() || inputs.iter().any(|input| input.is_transposed());
        // SAFETY: the caller's promise. The output may overwrite the first staged input, since a
        // micro-kernel works in place.
        unsafe {
            self.each_staged(
                inputs,
                shape,
                transposed,
                &|row, column, shape, inputs, buffer| {
                    let (output, spare) =
                        (output.at(row, column), Rows::dense(buffer, shape.columns));
                    let direct = output.as_dense(shape);
                    kernel(&MapArgs {
                        output: direct.unwrap_or(spare),
                        inputs,
                        shape,
                        scalars,
                    });
                    if direct.is_none() {
                        self.copy(output, spare.into(), shape);
                    }
                },
            )
        }
    }
}
