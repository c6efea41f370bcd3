//! Elements as bytes, and tensors in blocks that fit on the stack.

#![allow(unsafe_code)]

use demitasse_core::pattern::{MAX_AXES, Pattern};
use demitasse_core::platform::SMALL_STACK;
use demitasse_core::storage::AddressSpace;
use demitasse_core::{DType, Element, Tensor};

use crate::Result;

/// Elements in a block.
pub(crate) const BLOCK: usize = if SMALL_STACK { 32 } else { 2048 };

/// Room for a block of any dtype.
#[repr(align(8))]
pub(crate) struct Block(pub [u8; 8 * BLOCK]);

/// Whether `bytes` are aligned for `dtype`, and valid values of it.
pub(crate) fn are_elements(bytes: &[u8], dtype: DType) -> bool {
    bytes.as_ptr().addr().is_multiple_of(dtype.size())
        && (dtype != DType::Bool || bytes.iter().all(|&byte| byte <= 1))
}

pub(crate) fn from_bytes<T: Element>(bytes: &[u8]) -> Result<&[T]> {
    if !are_elements(bytes, T::DTYPE) {
        return Err(fault!(
            Inconsistent,
            "bytes are not elements of {}",
            T::DTYPE
        ));
    }
    // SAFETY: an element's alignment is at most its size, and only `bool` has invalid values. Both
    // were checked, and the length is rounded down.
    Ok(unsafe { core::slice::from_raw_parts(bytes.as_ptr().cast(), bytes.len() / size_of::<T>()) })
}

pub(crate) fn to_bytes<T: Element>(elements: &[T]) -> &[u8] {
    // SAFETY: `Element` is sealed, and none of its types has padding.
    unsafe { core::slice::from_raw_parts(elements.as_ptr().cast(), size_of_val(elements)) }
}

/// The axes in the opposite order, which turns Fortran order into C order and back.
pub(crate) fn reversed(pattern: &Pattern) -> Result<Pattern> {
    let axes: [isize; MAX_AXES] = core::array::from_fn(|axis| -1 - axis as isize);
    Ok(pattern.permute(axes.get(..pattern.rank()).unwrap_or_default())?)
}

/// Cuts a pattern into pieces of at most `most` elements, which follow one another in C order.
pub(crate) fn each_block(
    pattern: &Pattern,
    most: usize,
    f: &mut dyn FnMut(&Pattern) -> Result,
) -> Result {
    let Some(&rows) = pattern.dims().first().filter(|_| pattern.numel() > most) else {
        return f(pattern);
    };
    match most / (pattern.numel() / rows) {
        0 => (0..rows).try_for_each(|row| each_block(&pattern.select(0, row)?, most, f)),
        step => (0..rows)
            .step_by(step)
            .try_for_each(|row| f(&pattern.slice(0, row, rows.min(row + step), 1)?)),
    }
}

/// Shows `f` the elements that `pattern` picks from a tensor's memory, in C order, a run at a time.
pub(crate) fn each_run<T: Element>(
    tensor: &Tensor<'_>,
    pattern: &Pattern,
    f: &mut dyn FnMut(&[T]) -> Result,
) -> Result {
    let on_host = tensor.context().address_space(tensor.device())? == AddressSpace::Host;
    // Showing a slice of a lazy tensor would allocate it.
    if on_host && tensor.is_allocated() && pattern.is_contiguous() {
        return tensor.detach_as(pattern)?.with_slice(f)?;
    }
    let mut block = [T::default(); BLOCK];
    each_block(&pattern.reduced_in_order(), BLOCK, &mut |piece| {
        let run = block.get_mut(..piece.numel()).unwrap_or_default();
        tensor.detach_as(piece)?.read_into(run)?;
        f(run)
    })
}
