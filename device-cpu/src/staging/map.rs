//! Elementwise leaves on any matrices.

use super::{BLOCK, with_rows};
use crate::leaf::{Leaves, MOST_INPUTS, MapLeaf, Mapping, Rows, Shape};
use crate::matrix::Matrix;
use crate::split::Split;
use crate::vector::Float;

impl<T: Float> Leaves<T> {
    /// Runs an elementwise leaf on any matrices.
    ///
    /// # Safety
    ///
    /// All are valid for `shape`, in `T` or a dtype that [`copy`](Self::copy) converts to it. The
    /// leaf has these inputs, and each is the output's elements or shares none with it.
    #[inline]
    pub(crate) unsafe fn apply(
        &self,
        leaf: MapLeaf<T>,
        scalars: [T; 3],
        output: Matrix,
        inputs: &[Matrix],
        shape: Shape,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            let directly = |output| {
                with_rows(inputs, shape, |inputs| {
                    leaf(&Mapping {
                        output,
                        inputs,
                        shape,
                        scalars,
                    })
                })
            };
            if !output.as_dense(shape).is_some_and(directly) {
                self.apply_indirectly(leaf, scalars, output, inputs, shape)
            }
        }
    }

    /// Small pieces would cut the other operands' rows short. So a large transposed input is turned
    /// in the output itself, a band at a time, unless that holds an input.
    #[inline(never)]
    unsafe fn apply_indirectly(
        &self,
        leaf: MapLeaf<T>,
        scalars: [T; 3],
        output: Matrix,
        inputs: &[Matrix],
        shape: Shape,
    ) {
        let is_free = output.as_dense::<T>(shape).is_some()
            && inputs.iter().all(|input| input.start != output.start);
        let turned = inputs
            .iter()
            .position(|input| input.is_transposed() && input.dtype == T::DTYPE);
        // SAFETY: the caller's promise. The second call finds its output in use, and stages.
        unsafe {
            let Some(turned) = turned.filter(|_| is_free && shape.columns > BLOCK) else {
                return self.apply_staged(leaf, scalars, output, inputs, shape);
            };
            for rows in Split::by(shape.rows, BLOCK).parts() {
                for columns in Split::within(shape.columns, 8 * BLOCK, BLOCK).parts() {
                    let (output, band) = (
                        output.at(rows.start, columns.start),
                        Shape::new(rows.len(), columns.len()),
                    );
                    let mut parts = [output; MOST_INPUTS];
                    for (part, input) in parts.iter_mut().zip(inputs) {
                        *part = input.at(rows.start, columns.start);
                    }
                    self.copy(output, std::mem::replace(&mut parts[turned], output), band);
                    self.apply(leaf, scalars, output, &parts[..inputs.len()], band);
                }
            }
        }
    }

    unsafe fn apply_staged(
        &self,
        leaf: MapLeaf<T>,
        scalars: [T; 3],
        output: Matrix,
        inputs: &[Matrix],
        shape: Shape,
    ) {
        let transposed = output.is_transposed() || inputs.iter().any(|input| input.is_transposed());
        // SAFETY: the caller's promise. The output may overwrite the first staged input, since a
        // leaf works in place.
        unsafe {
            self.each_staged(
                inputs,
                shape,
                transposed,
                &|row, column, shape, inputs, buffer| {
                    let (output, spare) =
                        (output.at(row, column), Rows::dense(buffer, shape.columns));
                    let direct = output.as_dense(shape);
                    leaf(&Mapping {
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
