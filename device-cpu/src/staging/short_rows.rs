//! Rows that would leave much of a vector unused. A micro-kernel gets many of them end to end, as one.

use super::PIECE_BYTES;
use crate::microkernel::{
    MOST_INPUTS, MapArgs, MapKernel, MicroKernels, ReduceArgs, ReduceOp, Rows, Shape, SumArgs,
    SumKernel,
};
use crate::split::Split;
use crate::vector::Float;

/// Takes the first of some rows, their shape, the inputs as one row each, and the spare room.
type Visit<'a, T> = &'a dyn Fn(usize, Shape, &[Rows<T>], *mut T);

impl<T> Rows<T> {
    /// Whether each row goes on where the one before it ends.
    #[inline]
    fn lies_end_to_end(&self, columns: usize) -> bool {
        self.stride == (self.step * columns) as isize
    }
}

impl<T: Float> MicroKernels<T> {
    /// Whether rows of this length are better joined. Most kernels take two vectors at a time.
    #[inline]
    fn is_short(&self, columns: usize) -> bool {
        (2..4 * self.lanes).contains(&columns) && columns != 2 * self.lanes
    }

    /// Runs an elementwise micro-kernel.
    ///
    /// # Safety
    ///
    /// As for the micro-kernel.
    #[inline]
    pub(super) unsafe fn run_map(&self, kernel: MapKernel<T>, args: &MapArgs<'_, T>) {
        /// The fewest rows that repay joining.
        const ROWS: usize = 12;
        let &MapArgs { output, shape, .. } = args;
        // SAFETY: the caller's promise. An input that is in place lies as the output does.
        unsafe {
            if shape.rows < ROWS
                || !self.is_short(shape.columns)
                || !output.lies_end_to_end(shape.columns)
            {
                return kernel(args);
            }
            self.each_joined(args.inputs, shape, 0, &|row, shape, inputs, _| {
                kernel(&MapArgs {
                    output: output.at(row, 0),
                    inputs,
                    shape: shape.joined(),
                    scalars: args.scalars,
                })
            })
        }
    }

    /// Runs a micro-kernel that sums. How a row rounds does not depend on how many there are.
    ///
    /// # Safety
    ///
    /// As for the micro-kernel.
    #[inline]
    pub(super) unsafe fn run_sums<const N: usize>(
        &self,
        kernel: &SumKernel<T, N>,
        args: &SumArgs<'_, T>,
    ) {
        // SAFETY: the caller's promise, and the spare room holds a term for each element.
        unsafe {
            // Several sums at once have taken much of the stack already.
            if N > 1 || !args.by_rows || !self.is_short(args.shape.columns) {
                return kernel.0(args);
            }
            self.each_joined(args.inputs, args.shape, 1, &|row, shape, inputs, terms| {
                // The sums of the columns of one row are its terms.
                kernel.0(&SumArgs {
                    results: terms,
                    spacing: 0,
                    overwrite: true,
                    by_rows: false,
                    inputs,
                    shape: shape.joined(),
                });
                (self.reduce_rows)(ReduceOp::Sum)(&ReduceArgs {
                    results: args.results.add(row),
                    overwrite: args.overwrite,
                    a: Rows::dense(terms, shape.columns),
                    b: Rows::NONE,
                    shape,
                });
            })
        }
    }

    /// Visits some rows at a time, with room for `spares` more matrices of their shape.
    ///
    /// # Safety
    ///
    /// The inputs are valid for `shape`, whose rows are short. With the spares there are 8 at most.
    #[inline(never)]
    unsafe fn each_joined(
        &self,
        inputs: &[Rows<T>],
        shape: Shape,
        spares: usize,
        visit: Visit<'_, T>,
    ) {
        stack_buffer!(buffers: T, 2 * PIECE_BYTES);
        let lies_apart = |input: &&Rows<T>| !input.lies_end_to_end(shape.columns);
        let count = spares + inputs.iter().filter(lies_apart).count();
        let room = 2 * Self::PIECE / count.next_power_of_two();
        let height = match (room - self.lanes) / shape.columns {
            // Whole vectors of rows are quicker to reduce.
            most if most > self.lanes => most & !(self.lanes - 1),
            most => most,
        };
        let mut joined = [Rows::NONE; MOST_INPUTS];
        for rows in Split::by(shape.rows, height).parts() {
            let (part, mut free) = (Shape::new(rows.len(), shape.columns), buffers);
            for (joined, input) in joined.iter_mut().zip(inputs) {
                *joined = input.at(rows.start, 0);
                if lies_apart(&input) {
                    // A repeated row is there from the first time.
                    if rows.start == 0 || input.stride != 0 {
                        // SAFETY: the caller's promise, and the room exceeds the part by a vector.
                        unsafe { (self.join_rows)(free, *joined, part) };
                    }
                    (*joined, free) = (Rows::dense(free, 0), free.wrapping_add(room));
                }
            }
            visit(rows.start, part, &joined[..inputs.len()], free);
        }
    }
}
