//! Moving values between tensors and the program's own slices.

#![allow(unsafe_code)]

use crate::context::launch::Routine;
use crate::context::launch::{check_dtype, wrong_dtype};
use crate::context::records::Contents;
use crate::context::tensors::Event;
use crate::device::{Direction, Operand, Params};
use crate::meta::{DType, DeviceId, Element, Scalar};
use crate::pattern::Pattern;
use crate::storage::AddressSpace;
use crate::{Context, Error, Result, Tensor, error};

/// A slice of elements with its type erased, so that firmware links one copy of the code below.
#[derive(Clone, Copy)]
struct Untyped {
    address: *mut u8,
    len: usize,
    dtype: DType,
}

impl Untyped {
    fn of<T: Element>(elements: *const [T]) -> Self {
        Self {
            address: elements.cast_mut().cast(),
            len: elements.len(),
            dtype: T::DTYPE,
        }
    }
}

impl<'c> Context<'c> {
    /// A tensor on the default device with a copy of `data`, which is in C order.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let x = ctx.from_slice(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0], [2, 3])?;
    /// assert_eq!(x.get::<f32>([1, 0])?, 4.0);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn from_slice<T: Element>(
        &'c self,
        data: &[T],
        dims: impl AsRef<[usize]>,
    ) -> Result<Tensor<'c>> {
        // SAFETY: the slice is readable.
        unsafe { self.upload(Untyped::of(data), dims.as_ref(), self.default_device()) }
            .map_err(|error| error.during(&"from_slice"))
    }

    /// # Safety
    ///
    /// `data` can be read.
    unsafe fn upload(
        &'c self,
        data: Untyped,
        dims: &[usize],
        device: DeviceId,
    ) -> Result<Tensor<'c>> {
        let pattern = Pattern::for_slice(dims, data.len)?;
        let tensor = self.new_dense(self.keep(&pattern)?, data.dtype, device)?;
        let region = &*tensor.0.region;
        let writing = self.begin_write(region, 0..data.len)?;
        let to = region.operand(&pattern).address();
        // SAFETY: the new region has as many bytes as `data`.
        unsafe {
            self.backend_of(region).transfer(
                Direction::ToDevice,
                data.address,
                to,
                region.bytes(),
            )?
        };
        writing.finish();
        self.notice(|| Event::Uploaded(tensor.place().0, 0..data.len))?;
        Ok(tensor)
    }
}

impl Tensor<'_> {
    /// Overwrites the elements, in C order, as [`assign`](Self::assign) would.
    pub fn copy_from_slice<T: Element>(&self, data: &[T]) -> Result {
        let (ctx, device) = (self.context(), self.device());
        let written = match ctx.address_space(device)? {
            AddressSpace::Device(_) => {
                // SAFETY: the slice is readable.
                unsafe { ctx.upload(Untyped::of(data), self.dims(), device) }
                    .and_then(|staged| self.assign(&staged))
            }
            _ => ctx.with_defaults(device, || {
                ctx.lend(data, self.dims(), |lent| self.assign(lent))
            }),
        };
        written.map_err(|error| error.during(&"copy_from_slice"))
    }

    /// Copies the elements, in C order, into a slice of their number and type.
    pub fn read_into<T: Element>(&self, out: &mut [T]) -> Result {
        // SAFETY: the slice is writable, and the pattern is the tensor's own.
        unsafe { self.download(self.pattern(), Untyped::of(&raw mut *out)) }
            .map_err(|error| error.during(&"read_into"))
    }

    /// The `N` elements, in C order.
    pub fn to_array<T: Element, const N: usize>(&self) -> Result<[T; N]> {
        let mut array = [T::default(); N];
        self.read_into(&mut array)
            .map_err(|error| error.during(&"to_array"))?;
        Ok(array)
    }

    /// The only element.
    pub fn item<T: Element>(&self) -> Result<T> {
        self.to_array()
            .map(|[item]| item)
            .map_err(|error| error.during(&"item"))
    }

    /// Fails if this one bool is true. A captured step checks it again on each replay, so an error
    /// that is to name its operation there names it itself.
    #[doc(hidden)]
    #[inline]
    pub fn fail_if(&self, error: impl Fn() -> Error) -> Result {
        let ctx = self.context();
        if ctx.is_observed() {
            // A replay reads its bytes, even if it is zeros that have none yet.
            self.prepare_read()?;
        }
        if ctx.unobserved(|| self.item())? {
            // A step that went on from here would be captured on the course that it takes after a failure.
            ctx.mention(|| Event::Refuses(error()));
            return Err(error());
        }
        ctx.notice(|| Event::Checked(self.place(), error()))
    }

    /// The element at an index of each axis.
    pub fn get<T: Element>(&self, index: impl AsRef<[usize]>) -> Result<T> {
        let mut element = [T::default()];
        let read = self
            .pattern()
            .memory_index(index.as_ref())
            .and_then(|at| Pattern::new(&[], &[], at));
        // SAFETY: the array is writable, and the index is one of the tensor's.
        read.and_then(|one| unsafe { self.download(&one, Untyped::of(&raw mut element[..])) })
            .map_err(|error| error.during(&"get"))?;
        Ok(element[0])
    }

    /// As [`get`](Self::get), whatever the dtype.
    pub fn get_scalar(&self, index: impl AsRef<[usize]>) -> Result<Scalar> {
        with_any!(self.dtype(), T => self.get::<T>(index.as_ref()).map(Scalar::from))
    }

    /// As [`get`](Self::get), for a value that a replay finds or checks by itself. No capture sees it read.
    #[doc(hidden)]
    #[inline(always)]
    pub fn peek<T: Element, const N: usize>(&self, index: [usize; N]) -> Result<T> {
        self.context().unobserved(|| self.get(index))
    }

    /// As [`peek`](Self::peek), for a tensor with no axes and of any dtype.
    #[doc(hidden)]
    #[inline(always)]
    pub fn peek_scalar(&self) -> Result<Scalar> {
        self.context().unobserved(|| self.get_scalar([]))
    }

    /// # Safety
    ///
    /// `out` can be written, and the region covers `pattern`.
    unsafe fn download(&self, pattern: &Pattern, out: Untyped) -> Result {
        let (ctx, region) = (self.context(), &*self.0.region);
        if out.dtype != region.dtype {
            return Err(wrong_dtype(region.dtype, out.dtype));
        }
        if out.len != pattern.numel() {
            return Err(error!(
                Shape,
                "{} has {} elements, not {}",
                pattern.dims(),
                pattern.numel(),
                out.len
            ));
        }
        region.check_readable()?;
        ctx.notice(|| Event::Reads(self.place().0))?;
        let (backend, size) = (ctx.backend_of(region), out.dtype.size());
        let from = region.operand(pattern);
        // SAFETY: `out` has the pattern's number of elements and the region's dtype. It is the
        // caller's own, so it overlaps no region that can be read. A written region has its bytes.
        unsafe {
            if region.contents.get() == Contents::Unwritten
                || backend.space == AddressSpace::Nowhere
            {
                out.address.write_bytes(0, out.len * size);
                Ok(())
            } else if pattern.is_contiguous() {
                backend.transfer(Direction::ToHost, from.first(), out.address, out.len * size)
            } else if backend.space == AddressSpace::Host {
                let dense = pattern.to_contiguous();
                backend.launch(
                    &Routine::COPY,
                    &Params::NONE,
                    &[from],
                    Operand::new(out.address, &dense, out.dtype),
                )
            } else {
                let staged = ctx.snapshot(self.0.region.link(), pattern)?;
                staged.download(staged.pattern(), out)
            }
        }
    }

    /// Shows `f` the elements of a contiguous tensor in host memory, with no copy. Meanwhile a write
    /// to any part of the region is an error.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let x = ctx.zeros([3])?;
    /// x.with_slice_mut(|values: &mut [f32]| values[1] = 5.0)?;
    /// assert_eq!(x.with_slice(|values: &[f32]| values.iter().sum::<f32>())?, 5.0);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    #[doc(alias = "GetData")]
    pub fn with_slice<T: Element, R>(&self, f: impl FnOnce(&[T]) -> R) -> Result<R> {
        let lock = || {
            self.check_sliceable::<T>()?;
            self.prepare_read()?;
            self.context().notice(|| Event::Reads(self.place().0))?;
            self.0.region.lock_shared()
        };
        let _lock = lock().map_err(|error| error.during(&"with_slice"))?;
        // SAFETY: the elements are initialised, and the lock keeps writers and `end_loan` away. A
        // closure's loan that began before this call ends after it.
        Ok(f(unsafe { &*self.raw_slice() }))
    }

    /// As [`with_slice`](Self::with_slice), for writing; meanwhile any other use of the region is an
    /// error. Such a write cannot be recorded, so a tracked tensor needs `no_grad`.
    pub fn with_slice_mut<T: Element, R>(&self, f: impl FnOnce(&mut [T]) -> R) -> Result<R> {
        let ctx = self.context();
        let lock = || {
            self.check_sliceable::<T>()?;
            if !self.recording_graphs().is_empty() {
                return Err(error!(
                    ForbiddenWrite,
                    "a write through a slice cannot be recorded: use no_grad"
                ));
            }
            self.prepare_write()?;
            ctx.notice(|| Event::Reads(self.place().0))?;
            ctx.notice(|| Event::Writes(self.place().0))?;
            self.0.region.lock_exclusive()
        };
        let lock = lock().map_err(|error| error.during(&"with_slice_mut"))?;
        self.0.region.mark_written();
        // SAFETY: as in `with_slice`, with a lock that keeps readers away too.
        let result = f(unsafe { &mut *self.raw_slice() });
        drop(lock);
        let start = self.pattern().offset();
        ctx.mention(|| Event::Uploaded(self.place().0, start..start + self.numel()));
        Ok(result)
    }

    fn check_sliceable<T: Element>(&self) -> Result {
        check_dtype::<T>(self.dtype())?;
        if self.context().address_space(self.device())? != AddressSpace::Host {
            return Err(error!(
                Device,
                "the tensor is not in host memory: use read_into or copy_from_slice"
            ));
        }
        if !self.is_contiguous() {
            return Err(error!(
                NoView,
                "{} with strides {} is no slice: use contiguous",
                self.dims(),
                self.strides()
            ));
        }
        Ok(())
    }

    fn raw_slice<T>(&self) -> *mut [T] {
        let first = self.0.region.operand(self.pattern()).first();
        core::ptr::slice_from_raw_parts_mut(first, self.numel())
    }
}
