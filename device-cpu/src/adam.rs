//! Adam's step in one pass, on operands in C order.

use crate::driver::{Driver, whole_cache_lines};
use crate::microkernel::{AdamArgs, MEMORY_BOUND_COST};
use crate::vector::Float;

impl<T: Float> Driver<'_, T> {
    #[inline(never)]
    pub(crate) fn adam_step(&self) -> Option<()> {
        let (parameter, [gradient, mean, square, betas]) = (self.task.output(), self.task.inputs())
        else {
            return None;
        };
        let operands = [gradient, mean, square, parameter];
        if parameter.dtype() != T::DTYPE || !operands.iter().all(|it| it.pattern().is_contiguous())
        {
            return None;
        }
        let len = parameter.pattern().numel();
        let workers = self.workers(len, 2 * MEMORY_BOUND_COST);
        let line = whole_cache_lines::<T>(1);
        // SAFETY: the operands are as the kind describes, and the parts share no element.
        unsafe {
            let betas = [0, 1].map(|i| *betas.first::<f64>().add(i));
            workers.share(len.div_ceil(line), &|_, lines| {
                let part = lines.start * line..len.min(lines.end * line);
                (self.kernels.adam_step)(&AdamArgs {
                    runs: operands.map(|it| it.first::<T>().add(part.start)),
                    len: part.len(),
                    betas,
                    scalars: self.scalars(),
                })
            })
        }
        Some(())
    }
}
