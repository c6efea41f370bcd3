//! The gradient of a quantised operation's clipping.

use core::slice;

use demitasse_kernels::int8;

use crate::device::{Operand, Task};
use crate::{Result, error};

/// The inputs are an f32 gradient and its i8 bits. All three operands are contiguous.
pub(crate) unsafe fn keep_unclipped(task: &Task<'_>) -> Result {
    fn span<T>(operand: &Operand<'_>) -> (*mut T, usize) {
        (operand.first(), operand.pattern().numel())
    }
    let misfit = || error!(Shape, "the bits do not fit the gradient");
    let [gradient, bits] = task.inputs() else {
        return Err(misfit());
    };
    let (gradient, bits, kept) = (span(gradient), span(bits), span::<f32>(task.output()));
    // SAFETY: a contiguous pattern is exactly its span. The inputs are initialised, and so is the
    // output once it is zeroed. It shares no element with them.
    let outcome = unsafe {
        kept.0.write_bytes(0, kept.1);
        int8::keep_unclipped(
            slice::from_raw_parts(bits.0, bits.1),
            slice::from_raw_parts(gradient.0, gradient.1),
            slice::from_raw_parts_mut(kept.0, kept.1),
        )
    };
    outcome.map_err(|_| misfit())
}
