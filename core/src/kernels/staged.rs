//! Elementwise loops for the narrow dtypes. Their rows pass through small buffers of the type that
//! they compute in, so an operation needs no loops of its own for them.

use core::mem::MaybeUninit;

use super::number::Number;
use super::rows::{Arguments, OPERANDS, Row, for_each_row, map_row};
use crate::Result;
use crate::device::{Operand, Task};
use crate::meta::{DType, Element};
use crate::pattern::Pattern;
use crate::platform::CONVERTED_ELEMENTS;

/// As [`rows::map`](super::rows::map), but an operand of a narrow dtype shows as its wide type.
///
/// # Safety
///
/// As for any kernel. `O` and the types of `I` are those that the operands compute in, or `bool`
/// for a bool operand.
#[inline]
pub(super) unsafe fn map<I: Arguments, O: Element, T: Element>(
    task: &Task<'_>,
    scalar: Option<T>,
    f: impl Fn(I) -> O,
) -> Result {
    let scalar = scalar.as_ref().map(|scalar| {
        Operand::new(
            (&raw const *scalar).cast_mut().cast(),
            &Pattern::SCALAR,
            T::DTYPE,
        )
    });
    // SAFETY: the caller's promise. The scalar stands for a missing last input, and is only read.
    unsafe { for_each_wide_row(task, scalar.as_ref(), &|row| map_row(row, &f)) }
}

/// # Safety
///
/// As for any kernel. `visit` writes the whole output row.
#[inline]
unsafe fn for_each_wide_row(
    task: &Task<'_>,
    extra: Option<&Operand<'_>>,
    visit: &dyn Fn(&Row),
) -> Result {
    let is_narrow = |operand: &Operand<'_>| converters(operand.dtype()).is_some();
    if is_narrow(task.output()) || task.inputs().iter().any(is_narrow) {
        // SAFETY: the caller's promise, and the row is the task's.
        for_each_row(task, extra, &|row| unsafe { stage(task, row, visit) })
    } else {
        for_each_row(task, extra, visit)
    }
}

/// Shows `visit` a row of the task chunk by chunk, with each narrow operand replaced by a buffer.
unsafe fn stage(task: &Task<'_>, row: &Row, visit: &dyn Fn(&Row)) {
    // Every narrow dtype computes in four bytes.
    let mut buffers = MaybeUninit::<[[u32; CONVERTED_ELEMENTS]; OPERANDS]>::uninit();
    let buffers = buffers.as_mut_ptr().cast::<[u32; CONVERTED_ELEMENTS]>();
    let operands = || core::iter::once(task.output()).chain(task.inputs());
    for done in (0..row.len).step_by(CONVERTED_ELEMENTS) {
        let mut chunk = Row {
            len: CONVERTED_ELEMENTS.min(row.len - done),
            ..*row
        };
        let mut pending = None;
        for (place, operand) in (0..OPERANDS).zip(operands()) {
            let step = row.steps[place];
            let skipped = done as isize * step * operand.dtype().size() as isize;
            let stored = row.starts[place].wrapping_offset(skipped);
            chunk.starts[place] = stored;
            if let Some([widen, narrow]) = converters(operand.dtype()) {
                (chunk.starts[place], chunk.steps[place]) = (buffers.wrapping_add(place).cast(), 1);
                match place {
                    0 => pending = Some((narrow, stored)),
                    // SAFETY: the chunk lies within the input's row, and fits the buffer.
                    _ => unsafe { widen(stored, step, chunk.starts[place], chunk.len) },
                }
            }
        }
        visit(&chunk);
        if let Some((narrow, stored)) = pending {
            // SAFETY: `visit` filled the buffer, and the chunk lies within the output's row.
            unsafe { narrow(stored, row.steps[0], chunk.starts[0], chunk.len) }
        }
    }
}

/// Converts between `len` stored elements, `step` apart, and as many wide ones in a buffer.
type Converter = unsafe fn(stored: *mut u8, step: isize, buffer: *mut u8, len: usize);

/// The way into the buffer and the way back, for a narrow dtype.
#[inline]
fn converters(dtype: DType) -> Option<[Converter; 2]> {
    match dtype {
        #[cfg(feature = "f16")]
        DType::F16 => Some(converters_of::<half::f16>()),
        #[cfg(feature = "bf16")]
        DType::BF16 => Some(converters_of::<half::bf16>()),
        #[cfg(feature = "i8")]
        DType::I8 => Some(converters_of::<i8>()),
        #[cfg(feature = "i16")]
        DType::I16 => Some(converters_of::<i16>()),
        #[cfg(feature = "u8")]
        DType::U8 => Some(converters_of::<u8>()),
        _ => None,
    }
}

#[allow(dead_code, reason = "a build may have no narrow dtype")]
fn converters_of<T: Number>() -> [Converter; 2] {
    const { assert!(size_of::<T::Wide>() == size_of::<u32>()) };
    unsafe fn to_wide<T: Number>(stored: *mut u8, step: isize, buffer: *mut u8, len: usize) {
        let (stored, buffer) = (stored.cast::<T>(), buffer.cast::<T::Wide>());
        for i in 0..len as isize {
            // SAFETY: the caller promises `len` elements on each side.
            unsafe {
                buffer
                    .offset(i)
                    .write(stored.offset(i * step).read().to_wide())
            }
        }
    }
    unsafe fn from_wide<T: Number>(stored: *mut u8, step: isize, buffer: *mut u8, len: usize) {
        let (stored, buffer) = (stored.cast::<T>(), buffer.cast::<T::Wide>());
        for i in 0..len as isize {
            // SAFETY: as above.
            unsafe {
                stored
                    .offset(i * step)
                    .write(T::from_wide(buffer.offset(i).read()))
            }
        }
    }
    [to_wide::<T>, from_wide::<T>]
}
