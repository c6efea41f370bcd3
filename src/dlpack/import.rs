//! Taking another runtime's tensor over.

use core::ptr::NonNull;

use demitasse_core::pattern::{MAX_AXES, Pattern};
use demitasse_core::{Context, Error, Memory, Result, Tensor, error};

use super::{DLTensor, Managed};

/// A tensor on a producer's memory, with its strides, and read-only if its flags say so.
///
/// The deleter runs once, when the last tensor and the last saved value on that memory have gone.
/// After an error it has not run, and [deleting](Managed::delete) is still up to the caller.
///
/// # Errors
///
/// The [rule of patterns](Pattern) that the layout breaks: there can be no more than six axes, no
/// empty one, and no two indexes on one element, as in a broadcast or sliding windows. Also another
/// major version, a device other than the host, an unknown dtype, or a misaligned address.
///
/// # Safety
///
/// - `managed` is valid, as the specification has it, and is the caller's to delete. Its deleter
///   may run on this thread. Bools are 0 or 1.
/// - Until then, while the context uses the elements or has saved them for backward, nothing writes
///   them except through this tensor and its views; and nothing else reads them during such a
///   write. A second import of the same memory counts as something else.
/// - Strides may leave gaps between the elements, which only [`Tensor::detach_as`] can reach. It is
///   not used to reach them, unless these promises hold for them too.
#[doc(alias = "from_dlpack")]
pub unsafe fn import<'c, M: Managed>(
    ctx: &'c Context<'c>,
    managed: NonNull<M>,
) -> Result<Tensor<'c>> {
    unsafe fn release<M: Managed>(managed: *mut ()) {
        // SAFETY: this is the pointer given to `import`, and it comes here once.
        unsafe { M::delete(NonNull::new_unchecked(managed.cast())) }
    }

    let import = || {
        // SAFETY: the caller's promise covers the struct, its memory and its deleter.
        let (memory, pattern) = unsafe {
            let (tensor, read_only) = M::open(managed.as_ptr())?;
            let (memory, pattern) = locate(&tensor)?;
            let memory = memory.on_release(release::<M>, managed.as_ptr().cast());
            (
                if read_only {
                    memory.read_only()
                } else {
                    memory
                },
                pattern,
            )
        };
        // The producer has the address too. Taking it tells programs that writes may come unseen.
        ctx.wrap(memory, &pattern).inspect(|tensor| {
            if !tensor.is_read_only() {
                _ = tensor.data_ptr();
            }
        })
    };
    import().map_err(|error| error.during(&"dlpack::import"))
}

/// The memory from the lowest element to the highest, and the elements' pattern in it.
///
/// # Safety
///
/// As for [`import`].
unsafe fn locate<'a>(tensor: &DLTensor) -> Result<(Memory<'a>, Pattern)> {
    if !tensor.device.is_host() {
        return Err(error!(
            Device,
            "device type {} is not host memory: move the tensor to the CPU",
            tensor.device.device_type as isize
        ));
    }
    let Some(dtype) = tensor.dtype.dtype() else {
        return Err(error!(
            DType,
            "no dtype has code {}, {} bits and {} lanes: cast it first",
            usize::from(tensor.dtype.code),
            usize::from(tensor.dtype.bits),
            usize::from(tensor.dtype.lanes)
        ));
    };
    // SAFETY: the caller's promise.
    let pattern = unsafe { pattern_of(tensor)? };
    if tensor.data.is_null() {
        return Err(error!(Argument, "its data is null"));
    }
    let len = pattern.max_index() + 1;
    let lowest = || {
        let skipped = usize::try_from(tensor.byte_offset).ok()?;
        let first = tensor.data.addr().checked_add(skipped)?;
        let lowest = first.checked_sub(pattern.offset().checked_mul(dtype.size())?)?;
        lowest.checked_add(len.checked_mul(dtype.size())?)?;
        NonNull::new(tensor.data.with_addr(lowest).cast())
    };
    let lowest = lowest().ok_or_else(out_of_reach)?;
    // SAFETY: the caller's promise covers the pattern's elements, and any gap that is touched.
    Ok((unsafe { Memory::from_raw(lowest, len, dtype) }, pattern))
}

/// The pattern whose least memory index is 0.
///
/// # Safety
///
/// `shape` and `strides` are null, or have `ndim` numbers.
unsafe fn pattern_of(tensor: &DLTensor) -> Result<Pattern> {
    let rank = match usize::try_from(tensor.ndim) {
        Ok(0) => return Ok(Pattern::SCALAR),
        Ok(rank @ ..=MAX_AXES) => rank,
        Ok(rank) => return Err(error!(TooManyAxes, "{} axes are more than 6", rank)),
        Err(_) => return Err(error!(Argument, "its ndim is {}", tensor.ndim as isize)),
    };
    if tensor.shape.is_null() {
        return Err(error!(Argument, "its shape is null"));
    }
    let (mut dims, mut strides, mut below) = ([0; MAX_AXES], [0; MAX_AXES], 0usize);
    let (dims, strides) = (&mut dims[..rank], &mut strides[..rank]);
    for (axis, dim) in dims.iter_mut().enumerate() {
        // SAFETY: the caller's promise.
        *dim = match unsafe { tensor.shape.add(axis).read() } {
            ..0 => return Err(error!(Shape, "the dim of axis {} is negative", axis)),
            given => given.try_into().map_err(|_| out_of_reach())?,
        };
    }
    if tensor.strides.is_null() {
        return Pattern::contiguous(dims);
    }
    for (axis, (&dim, stride)) in dims.iter().zip(strides.iter_mut()).enumerate() {
        // Producers give any stride to an axis that has no second index.
        if dim > 1 {
            // SAFETY: the caller's promise.
            let given = unsafe { tensor.strides.add(axis).read() };
            *stride = isize::try_from(given).map_err(|_| out_of_reach())?;
            below = below.saturating_add((dim - 1).saturating_mul((*stride).min(0).unsigned_abs()));
        }
    }
    Pattern::new(dims, strides, below)
}

fn out_of_reach() -> Error {
    error!(
        Overflow,
        "its dims, strides and offset reach outside the address space"
    )
}
