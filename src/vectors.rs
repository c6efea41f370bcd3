//! Tensors to and from `Vec`, which the heap-free core cannot name.

#![allow(unsafe_code)]

use core::ptr::NonNull;
use std::boxed::Box;
use std::vec::Vec;

use demitasse_core::error::named;
use demitasse_core::pattern::Pattern;
use demitasse_core::storage::AddressSpace;
use demitasse_core::{Context, Element, Error, Memory, Result, Tensor};

mod sealed {
    pub trait Sealed {}
    impl Sealed for super::Tensor<'_> {}
    impl Sealed for super::Context<'_> {}
}

/// Reads a [`Tensor`] into a `Vec`. No other type can implement it.
pub trait ToVec: sealed::Sealed {
    /// The elements in C order.
    ///
    /// ```
    /// use demitasse::prelude::*;
    ///
    /// let x = demitasse::context().from_vec(vec![1, 2, 3], [3])?;
    /// assert_eq!(x.flip(0)?.to_vec::<i32>()?, [3, 2, 1]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    fn to_vec<T: Element>(&self) -> Result<Vec<T>>;
}

impl ToVec for Tensor<'_> {
    fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        named(&"to_vec", || {
            let (mut values, len) = (Vec::new(), self.numel());
            let bytes = len.saturating_mul(size_of::<T>());
            values
                .try_reserve_exact(len)
                .map_err(|_| Error::out_of_memory(bytes, None))?;
            values.resize(len, T::default());
            self.read_into(&mut values).map(|()| values)
        })
    }
}

/// Makes a tensor of a [`Context`] from a `Vec`. No other type can implement it.
pub trait FromVec<'c>: sealed::Sealed {
    /// A tensor on the default device with the elements of `data`, which are in C order. In host
    /// memory it takes the vector over, with no copy.
    #[allow(
        clippy::wrong_self_convention,
        reason = "it mirrors `Context::from_slice`"
    )]
    fn from_vec<T: Element>(
        &'c self,
        data: Vec<T>,
        dims: impl AsRef<[usize]>,
    ) -> Result<Tensor<'c>>;
}

impl<'c> FromVec<'c> for Context<'c> {
    fn from_vec<T: Element>(
        &'c self,
        data: Vec<T>,
        dims: impl AsRef<[usize]>,
    ) -> Result<Tensor<'c>> {
        named(&"from_vec", || {
            match self.address_space(self.default_device()) {
                Ok(AddressSpace::Device(_)) => self.from_slice(&data, dims),
                _ => take_over(self, data, dims.as_ref()),
            }
        })
    }
}

fn take_over<'c, T: Element>(
    ctx: &'c Context<'c>,
    mut data: Vec<T>,
    dims: &[usize],
) -> Result<Tensor<'c>> {
    unsafe fn release<T>(owner: *mut ()) {
        // SAFETY: `owner` is the box made below, and comes here once.
        drop(unsafe { Box::from_raw(owner.cast::<Vec<T>>()) });
    }

    let pattern = Pattern::for_slice(dims, data.len())?;
    let (address, len) = (
        NonNull::new(data.as_mut_ptr()).unwrap_or(NonNull::dangling()),
        data.len(),
    );
    let owner = Box::into_raw(Box::new(data)).cast();
    // SAFETY: the box keeps the elements, which nothing else reaches, until `release` drops it.
    let memory =
        unsafe { Memory::from_raw(address.cast(), len, T::DTYPE).on_release(release::<T>, owner) };
    // SAFETY: after a failure the context has not taken the box.
    ctx.wrap(memory, &pattern)
        .inspect_err(|_| unsafe { release::<T>(owner) })
}
