//! Lending a tensor to another runtime.

use core::cell::UnsafeCell;
use core::ptr::{NonNull, null_mut};
use core::sync::atomic::{AtomicBool, Ordering};

use demitasse_core::pattern::MAX_AXES;
use demitasse_core::storage::AddressSpace;
use demitasse_core::{Result, Tensor, error};

use super::{DLDevice, DLManagedTensorVersioned, DLTensor, Managed};

/// Holds a tensor, and the structs that describe it, while a consumer uses its memory.
///
/// It needs no heap, and serves a context of any lifetime. Its deleter only notes that the consumer
/// has finished, so any thread may call it; the tensor goes when you drop the `Export`.
///
/// ```
/// use demitasse::dlpack::{DLManagedTensorVersioned, Export, Managed};
///
/// let x = demitasse::context().zeros([2, 3])?;
/// let export = Export::<DLManagedTensorVersioned>::new(&x.t()?)?;
/// // SAFETY: `export` stays where it is until the deleter has run.
/// unsafe {
///     let managed = export.lend();
///     assert_eq!(managed.as_ref().dl_tensor.strides.add(1).read(), 3);
///     Managed::delete(managed);
/// }
/// assert!(!export.is_lent());
/// # Ok::<(), demitasse::Error>(())
/// ```
#[derive(Debug)]
#[repr(C)]
pub struct Export<'c, M: Managed = DLManagedTensorVersioned> {
    /// First, so that the deleter's argument is the address of the whole.
    managed: UnsafeCell<M>,
    shape: UnsafeCell<[i64; MAX_AXES]>,
    strides: UnsafeCell<[i64; MAX_AXES]>,
    is_lent: AtomicBool,
    tensor: Tensor<'c>,
}

impl<'c, M: Managed> Export<'c, M> {
    /// Describes a tensor in host memory. A lazy one is allocated, as by [`Tensor::data_ptr`].
    /// Only the values cross over: the consumer sees no history.
    ///
    /// # Errors
    ///
    /// `Device` for other memory. `ReadOnly` if the tensor is, and `M` has no flag to say so.
    pub fn new(tensor: &Tensor<'c>) -> Result<Self> {
        Self::describe(tensor).map_err(|error| error.during(&"dlpack::export"))
    }

    fn describe(tensor: &Tensor<'c>) -> Result<Self> {
        if tensor.context().address_space(tensor.device())? != AddressSpace::Host {
            return Err(error!(
                Device,
                "the tensor is not in host memory: use to_device"
            ));
        }
        let (mut shape, mut strides, mut next) = ([0; MAX_AXES], [0; MAX_AXES], 1);
        for (axis, (&dim, &stride)) in tensor.dims().iter().zip(tensor.strides()).enumerate().rev()
        {
            shape[axis] = dim as i64;
            // A stride of 0 would look like a broadcast to consumers that test for C order.
            strides[axis] = if dim == 1 { next } else { stride as i64 };
            next = strides[axis].saturating_abs().saturating_mul(shape[axis]);
        }
        let described = DLTensor {
            data: tensor.data_ptr()?.as_ptr().cast(),
            device: DLDevice::CPU,
            ndim: tensor.rank() as i32,
            dtype: tensor.dtype().into(),
            shape: null_mut(),
            strides: null_mut(),
            byte_offset: 0,
        };
        Ok(Self {
            managed: M::new(described, tensor.is_read_only())?.into(),
            shape: shape.into(),
            strides: strides.into(),
            is_lent: AtomicBool::new(false),
            tensor: tensor.clone(),
        })
    }

    /// The struct to give to one consumer.
    ///
    /// # Safety
    ///
    /// - It is not [lent](Self::is_lent) now. While it is, it is not moved or dropped, its context is
    ///   not shut down, and a loan of its memory does not end.
    /// - The consumer touches only the tensor's own elements, and writes only valid ones, to memory
    ///   that is not read-only. It neither reads nor writes them while the context writes them, and
    ///   does not write them while the context reads them or a slice of them is in use.
    pub unsafe fn lend(&self) -> NonNull<M> {
        unsafe extern "C" fn note_return<M: Managed>(managed: *mut M) {
            if !managed.is_null() {
                // SAFETY: `managed` starts an `Export`, which stays until this store is seen.
                unsafe { &(*managed.cast::<Export<'_, M>>()).is_lent }
                    .store(false, Ordering::Release);
            }
        }

        // SAFETY: the caller's promise.
        unsafe { Self::lend_with(NonNull::from(self), note_return) }
    }

    /// # Safety
    ///
    /// `this` is valid, and as for [`lend`](Self::lend).
    pub(super) unsafe fn lend_with(
        this: NonNull<Self>,
        deleter: unsafe extern "C" fn(*mut M),
    ) -> NonNull<M> {
        let managed = this.cast::<M>();
        // SAFETY: the struct is the first field, in a cell that no consumer is using.
        unsafe {
            let (export, tensor) = (this.as_ref(), M::tensor(managed.as_ptr()));
            (*tensor).shape = export.shape.get().cast();
            (*tensor).strides = export.strides.get().cast();
            *M::deleter(managed.as_ptr()) = Some(deleter);
            export.is_lent.store(true, Ordering::Relaxed);
        }
        managed
    }

    /// Whether a consumer has yet to call the deleter.
    pub fn is_lent(&self) -> bool {
        self.is_lent.load(Ordering::Acquire)
    }

    /// The tensor that it holds.
    pub fn tensor(&self) -> &Tensor<'c> {
        &self.tensor
    }
}
