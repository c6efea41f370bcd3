//! Sums of integers where code must be small, since every image links those of `i32`.
//! They wrap, so their order does not matter.

use super::blocks::OutputBlocks;
use crate::device::{Contraction, Loop, Offsets, SumParams, Task};
use crate::kernels::number::{Arithmetic, Number};

/// # Safety
///
/// As for any kernel. The contraction is the task's, and its operands hold `T`.
pub(super) unsafe fn contract<T: Number>(task: &Task<'_>, contraction: &Contraction) {
    let params = SumParams::of(task.params());
    let (alpha, beta): (T::Wide, T::Wide) = (params.alpha(), params.beta());
    // SAFETY: the caller's promise covers every offset that the contraction's loops reach.
    OutputBlocks::of(contraction, (1, 1)).for_each(&|block| unsafe {
        let mut value = alpha.times(sum::<T>(contraction, contraction.sums(), &block.at));
        if let Some(addend) = contraction.addend::<T>() {
            value = value.plus(beta.times(addend.offset(block.at.addend).read().to_wide()));
        }
        (contraction.output::<T>().offset(block.at.output)).write(T::from_wide(value));
    });
}

/// The sum over the depth and the loops `around` it, which start `at` an element of each factor.
unsafe fn sum<T: Number>(contraction: &Contraction, around: &[Loop], at: &Offsets) -> T::Wide {
    let Loop { len, step } = around.last().unwrap_or(&contraction.depth);
    let mut total = T::Wide::ZERO;
    // SAFETY: the caller's promise.
    each!(i < *len => total = total.plus(unsafe {
        if let [inner @ .., _] = around {
            sum::<T>(contraction, inner, &at.advanced(i, *step))
        } else {
            let a = contraction.a::<T>().offset(at.a + i * step.a).read().to_wide();
            match contraction.b::<T>() {
                Some(b) => a.times(b.offset(at.b + i * step.b).read().to_wide()),
                None => a,
            }
        }
    }));
    total
}
