//! Tensors over memory that the context did not allocate.

#![allow(unsafe_code)]

use core::marker::PhantomData;
use core::ptr::NonNull;

use super::context::Context;
use super::observer::Event;
use super::tensor::Tensor;
use crate::context::cells::Optional;
use crate::context::records::{Contents, Origin, Owner};
use crate::device::Direction;
use crate::error::in_place;
use crate::meta::{DType, DeviceId, Element};
use crate::pattern::Pattern;
use crate::platform::{MAX_DEVICES, MIRRORS};
use crate::storage::AddressSpace;
use crate::{Result, error};

type Release = (unsafe fn(*mut ()), *mut ());

/// Outside memory that is good for `'a`, for [`Context::wrap`] and [`Context::lend_strided`].
///
/// A `&[T]` converts into read-only memory, and a `&mut [T]` into writable memory.
pub struct Memory<'a> {
    address: NonNull<u8>,
    len: usize,
    dtype: DType,
    origin: Origin,
    /// `None` for host memory.
    device: Option<DeviceId>,
    release: Option<Release>,
    borrow: PhantomData<&'a mut [u8]>,
}

impl<'a, T: Element> From<&'a [T]> for Memory<'a> {
    fn from(data: &'a [T]) -> Self {
        // SAFETY: a shared borrow keeps the elements valid and unwritten for `'a`.
        unsafe { Self::from_raw(NonNull::from(data).cast(), data.len(), T::DTYPE) }.read_only()
    }
}

impl<'a, T: Element> From<&'a mut [T]> for Memory<'a> {
    fn from(data: &'a mut [T]) -> Self {
        let len = data.len();
        // SAFETY: a mutable borrow keeps the elements valid and exclusive for `'a`.
        unsafe { Self::from_raw(NonNull::from(data).cast(), len, T::DTYPE) }
    }
}

impl Memory<'_> {
    /// Writable host memory of `len` elements.
    ///
    /// # Safety
    ///
    /// The memory holds valid elements of `dtype`, and lasts for the lifetime or until its release
    /// callback or the end of its loan. Until then nothing else writes it while a context uses it,
    /// and unless it is made [`read_only`](Self::read_only) it is writable, nothing else reads it
    /// while a context writes it, and it overlaps no other `Memory`.
    pub unsafe fn from_raw(address: NonNull<u8>, len: usize, dtype: DType) -> Self {
        Self {
            address,
            len,
            dtype,
            origin: Origin::Writable,
            device: None,
            release: None,
            borrow: PhantomData,
        }
    }

    /// Makes a write through any tensor on it an error.
    #[must_use]
    pub fn read_only(mut self) -> Self {
        self.origin = Origin::ReadOnly;
        self
    }

    /// Says which device the memory belongs to.
    ///
    /// # Safety
    ///
    /// The address is in that device's address space, in the context that gets this memory.
    #[must_use]
    pub unsafe fn on_device(mut self, device: DeviceId) -> Self {
        self.device = Some(device);
        self
    }

    /// Hands the memory over: `release(data)` runs once, when nothing uses it any more, the
    /// tables are consistent and no other callback is running. If making the tensor fails it does
    /// not run, and the memory stays yours.
    ///
    /// # Safety
    ///
    /// That call is sound at any time on the context's thread.
    #[must_use]
    pub unsafe fn on_release(mut self, release: unsafe fn(*mut ()), data: *mut ()) -> Self {
        self.release = Some((release, data));
        self
    }
}

/// Ends a loan when dropped.
struct Loan<'c>(Tensor<'c>);

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.0.context().end_loan(&self.0.0.region);
        self.0.context().run_callbacks();
    }
}

impl<'c> Context<'c> {
    /// A read-only tensor over `data`, in C order, with no copy: weights or samples in flash, or in
    /// a mapped file.
    ///
    /// If no device of the context reads host memory, as on a GPU alone, the tensor is a read-only
    /// copy on the default device. On a target with no operating system that is an error.
    ///
    /// The data must outlive the context's tensors, because the tape may keep reading it. For a
    /// short-lived buffer see [`lend`](Self::lend). Neither of these compiles:
    ///
    /// ```compile_fail,E0597
    /// # let mut tables = demitasse::Tables::<4096>::new();
    /// # let ctx = demitasse::Context::new(&mut tables, &demitasse::Portable, &demitasse::alloc::Heap)?;
    /// let x = {
    ///     let data = [1.0f32, 2.0];
    ///     ctx.borrow(&data, [2])?
    /// };
    /// x.copy()?;
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    ///
    /// ```compile_fail,E0597
    /// # let mut tables = demitasse::Tables::<4096>::new();
    /// # let ctx = demitasse::Context::new(&mut tables, &demitasse::Portable, &demitasse::alloc::Heap)?;
    /// let (w, loss) = (ctx.zeros([2])?.require_grad()?, ctx.zeros([])?);
    /// {
    ///     let data = [1.0f32, 2.0];
    ///     loss.add_product(&w, &ctx.borrow(&data, [2])?, 1, 0)?;
    /// }
    /// loss.backward()?; // no tensor is left on `data`, but the tape would read it
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn borrow<T: Element>(
        &'c self,
        data: &'c [T],
        dims: impl AsRef<[usize]>,
    ) -> Result<Tensor<'c>> {
        self.wrap_dense(data.into(), dims.as_ref())
            .map_err(|error| error.during(&"borrow"))
    }

    /// As [`borrow`](Self::borrow), for a tensor that can be written.
    pub fn borrow_mut<T: Element>(
        &'c self,
        data: &'c mut [T],
        dims: impl AsRef<[usize]>,
    ) -> Result<Tensor<'c>> {
        self.wrap_dense(data.into(), dims.as_ref())
            .map_err(|error| error.during(&"borrow_mut"))
    }

    /// A tensor over outside memory, with any strides and offset that stay inside it.
    pub fn wrap(&'c self, memory: impl Into<Memory<'c>>, pattern: &Pattern) -> Result<Tensor<'c>> {
        self.wrap_unchecked(memory.into(), pattern)
            .map_err(|error| error.during(&"wrap"))
    }

    /// Lends a short-lived buffer, such as a batch or a DMA frame, to `f` as a read-only tensor.
    ///
    /// When `f` ends, even by unwinding, any use of that memory becomes an error, so run backward
    /// inside it.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// use demitasse::ErrorKind;
    ///
    /// let frame = [1.0f32, 2.0];
    /// let (kept, copied) = ctx.lend(&frame, [2], |x| Ok((x.clone(), x.copy()?)))?;
    /// assert_eq!(copied.to_array::<f32, 2>()?, frame);
    /// assert_eq!(kept.to_array::<f32, 2>().unwrap_err().kind(), ErrorKind::LoanEnded);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn lend<T: Element, R>(
        &'c self,
        data: &[T],
        dims: impl AsRef<[usize]>,
        f: impl FnOnce(&Tensor<'c>) -> Result<R>,
    ) -> Result<R> {
        f(&Loan(
            self.wrap_dense(data.into(), dims.as_ref())
                .map_err(|error| error.during(&"lend"))?,
        )
        .0)
    }

    /// As [`lend`](Self::lend), for a tensor that can be written.
    pub fn lend_mut<T: Element, R>(
        &'c self,
        data: &mut [T],
        dims: impl AsRef<[usize]>,
        f: impl FnOnce(&Tensor<'c>) -> Result<R>,
    ) -> Result<R> {
        f(&Loan(
            self.wrap_dense(data.into(), dims.as_ref())
                .map_err(|error| error.during(&"lend_mut"))?,
        )
        .0)
    }

    /// As [`lend`](Self::lend), with any strides and offset that stay inside the memory.
    pub fn lend_strided<'a, R>(
        &'c self,
        memory: impl Into<Memory<'a>>,
        pattern: &Pattern,
        f: impl FnOnce(&Tensor<'c>) -> Result<R>,
    ) -> Result<R> {
        f(&Loan(
            self.wrap_unchecked(memory.into(), pattern)
                .map_err(|error| error.during(&"lend_strided"))?,
        )
        .0)
    }

    /// For a slice, which has no release callback.
    fn wrap_dense(&'c self, memory: Memory<'_>, dims: &[usize]) -> Result<Tensor<'c>> {
        let pattern = Pattern::for_slice(dims, memory.len);
        self.wrap_unowned(&memory, in_place(&pattern)?)
    }

    /// The lifetime is not checked: the caller has memory that lasts for `'c`, or makes a `Loan`.
    fn wrap_unchecked(&'c self, memory: Memory<'_>, pattern: &Pattern) -> Result<Tensor<'c>> {
        let tensor = self.wrap_unowned(&memory, pattern)?;
        if let Some((release, data)) = memory.release {
            let owner = self.insert(|| Owner {
                release,
                data,
                next: Optional::none(),
            })?;
            tensor.0.region.owner.put(owner.into_counted());
        }
        Ok(tensor)
    }

    /// As [`wrap_unchecked`](Self::wrap_unchecked), leaving out any release callback.
    fn wrap_unowned(&'c self, memory: &Memory<'_>, pattern: &Pattern) -> Result<Tensor<'c>> {
        if memory.address.addr().get() & (memory.dtype.size() - 1) != 0 {
            return Err(error!(
                Argument,
                "the address is not aligned for {}", memory.dtype
            ));
        }
        let Some(device) = memory.device.or_else(|| self.host_device()) else {
            if MIRRORS && memory.origin == Origin::ReadOnly && memory.release.is_none() {
                return self.mirror(memory, pattern);
            }
            return Err(error!(
                Device,
                "no device reads host memory: use from_slice"
            ));
        };
        let region = self.new_region(memory.len, memory.dtype, device, memory.origin)?;
        region.address.set(Some(memory.address));
        region.contents.set(Contents::Written);
        self.notice(|| match memory.origin {
            Origin::ReadOnly => Event::Uploaded(self.handle(region.link()), 0..memory.len),
            _ => Event::Refuses(error!(
                Unsupported,
                "a captured step cannot take writable memory: wrap it before"
            )),
        })?;
        self.new_base(self.keep(pattern)?.link(), region.link())
    }

    /// A copy of read-only host memory on the default device. Neither can change, so it behaves as
    /// the memory itself would.
    fn mirror(&'c self, memory: &Memory<'_>, pattern: &Pattern) -> Result<Tensor<'c>> {
        let device = self.default_device();
        let region = self.new_region(memory.len, memory.dtype, device, Origin::Mirror)?;
        let tensor = self.new_base(self.keep(pattern)?.link(), region.link())?;
        let writing = self.begin_write(&region, 0..memory.len)?;
        let (from, to) = (memory.address.as_ptr(), region.operand(pattern).address());
        // SAFETY: the new region has as many bytes as the memory, which is the host's.
        unsafe {
            self.backend_of(&region)
                .transfer(Direction::ToDevice, from, to, region.bytes())?
        };
        writing.finish();
        self.notice(|| Event::Uploaded(self.handle(region.link()), 0..memory.len))?;
        Ok(tensor)
    }

    /// The default device if it can take host memory, or else the first that can.
    fn host_device(&self) -> Option<DeviceId> {
        let takes_host = |&device: &DeviceId| {
            self.find_backend(device)
                .is_some_and(|backend| !matches!(backend.space, AddressSpace::Device(_)))
        };
        let mut devices =
            core::iter::once(self.default_device()).chain((0..MAX_DEVICES as u8).map(DeviceId));
        devices.find(takes_host)
    }
}

impl Tensor<'_> {
    /// Ends the loan of the outside memory under this tensor, for callers that cannot use a closure.
    /// Any later use of it is an error, and its release callback runs.
    pub fn end_loan(&self) -> Result {
        let region = &*self.0.region;
        if region.origin == Origin::Storage {
            return Err(error!(Argument, "the tensor is not on outside memory").during(&"end_loan"));
        }
        if region.slices.get() > 0 {
            return Err(region.refusal().during(&"end_loan"));
        }
        drop(Loan(self.clone()));
        Ok(())
    }
}
