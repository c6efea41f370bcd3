//! Getting values into and out of tensors.

use core::ffi::c_void;
use core::mem::MaybeUninit;
use core::ptr::{slice_from_raw_parts, slice_from_raw_parts_mut};

use demitasse::pattern::MAX_AXES;
use demitasse::{DType, Element, Result, Scalar, error, with_element};

use crate::Tensor;
use crate::boundary::text::Text;

calls! {
    state;

    /// A tensor with a copy of `data`, which holds exactly its elements, in C order.
    fn dmt_from_data(dtype: DType, dims[rank]: &[usize], data[bytes]: &[u8]) -> out: Tensor {
        with_element!(dtype, T => state.tensors.from_slice(elements::<T>(data)?, dims))
    }

    /// Overwrites the elements, in C order, from `data`, which is not the tensor's own memory.
    fn dmt_write(x: &Tensor, dtype: DType, data[bytes]: &[u8]) {
        with_element!(dtype, T => x.copy_from_slice(elements::<T>(data)?))
    }

    /// Copies the elements, in C order, to `data`, which has exactly their size and is not the
    /// tensor's own memory.
    fn dmt_read(x: &Tensor, dtype: DType, data[bytes]: &mut [MaybeUninit<u8>]) {
        let len = count(dtype, data.as_ptr().cast(), data.len())?;
        // SAFETY: the bytes are aligned room for that many, and `read_into` only writes them.
        with_element!(dtype, T => x.read_into(unsafe {
            &mut *slice_from_raw_parts_mut(data.as_mut_ptr().cast::<T>(), len)
        }))
    }

    /// The only element, whatever its dtype.
    fn dmt_item(x: &Tensor) -> out: f64 {
        if x.numel() > 1 {
            return Err(error!(Shape, "{} has more than one element: use dmt_read", x.dims()));
        }
        let value: Scalar = x.get_scalar([0; MAX_AXES].get(..x.rank()).unwrap_or_default())?;
        Ok(f64::from_scalar(value))
    }

    /// The address of the element whose indexes are all 0; dmt_describe gives the strides. It holds
    /// while the handle does, and any loan. The tape does not see a write through it, so make none
    /// between a forward pass and its backward, or to read-only memory.
    fn dmt_data(x: &Tensor) -> out: *mut c_void { Ok(x.data_ptr()?.as_ptr().cast()) }

    /// Prints the values, cut to fit and with a final 0, and gives the whole length.
    fn dmt_print(x: &Tensor, buffer[capacity]: Text<'_>) -> length: usize { Ok(buffer.show(x)) }
}

/// How many elements of `dtype` fill these bytes.
pub fn count(dtype: DType, address: *const u8, bytes: usize) -> Result<usize> {
    let size = dtype.size();
    if bytes == 0 || bytes & (size - 1) != 0 {
        return Err(error!(
            Shape,
            "{} bytes are not one or more elements of {}", bytes, dtype
        ));
    }
    if address.addr() & (size - 1) != 0 {
        return Err(error!(Argument, "data is not aligned for {}", dtype));
    }
    Ok(bytes >> size.trailing_zeros())
}

/// As [`count`], for bytes that are read. Only a bool has bits that are no value.
pub fn count_valid(dtype: DType, data: &[u8]) -> Result<usize> {
    if dtype == DType::Bool
        && let Some(place) = data.iter().position(|&byte| byte > 1)
    {
        return Err(error!(
            Argument,
            "bool {} of the data is neither 0 nor 1", place
        ));
    }
    count(dtype, data.as_ptr(), data.len())
}

fn elements<T: Element>(data: &[u8]) -> Result<&[T]> {
    let len = count_valid(T::DTYPE, data)?;
    // SAFETY: the bytes are aligned, and are that many valid elements.
    Ok(unsafe { &*slice_from_raw_parts(data.as_ptr().cast(), len) })
}
