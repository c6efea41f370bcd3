//! Kernels that move elements without computing on them.

use super::rows::map;
use crate::Result;
use crate::device::{MapParams, Task};

/// The kernel of `Kind::Fill`.
pub(crate) unsafe fn fill(task: &Task<'_>) -> Result {
    let dtype = task.output().dtype();
    let mut bits = 0u64;
    let bits = &raw mut bits;
    with_any!(dtype, T => {
        let [value] = MapParams::of(task.params()).scalars();
        // SAFETY: a `u64` has the room and the alignment for any element.
        unsafe { bits.cast::<T>().write(value) };
        Ok(())
    })?;
    with_bits!(dtype, T => {
        // SAFETY: `T` has the size of the element just written, and any bits are a `T`.
        let value = unsafe { bits.cast::<T>().read() };
        // SAFETY: the caller's promise, and the bits are those of a valid element.
        unsafe { map(task, move |()| value) }
    })
}

/// The kernel of `Kind::Copy`.
pub(crate) unsafe fn copy(task: &Task<'_>) -> Result {
    // SAFETY: the caller's promise; both operands have one dtype, whose size is `T`'s.
    with_bits!(task.output().dtype(), T => unsafe { map(task, |(x,): (T,)| x) })
}
