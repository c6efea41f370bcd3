//! A region's bytes: allocated on first need, guarded while user code holds a slice, and released.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::cell::Cell;
use core::ops::Range;
use core::ptr::NonNull;

use super::context::Context;
use super::observer::Event;
use crate::context::cells::{Chain, Optional};
use crate::context::launch::{Backend, Routine};
use crate::context::records::{Contents, Origin, Region, Version};
use crate::context::restore::Restore;
use crate::device::{Operand, Params};
use crate::meta::{DType, DeviceId};
use crate::pattern::Pattern;
use crate::platform::PARTIAL_ZEROING;
use crate::storage::AddressSpace;
use crate::{Error, Result, error};

/// In `Region::slices`: user code holds a mutable slice.
const EXCLUSIVE: u16 = u16::MAX;

impl Region {
    /// A region without bytes. The arguments have passed [`Context::check_new_region`].
    #[inline(always)]
    pub(super) fn new(len: usize, dtype: DType, device: DeviceId, origin: Origin) -> Self {
        Self {
            address: Cell::new(None),
            saved: Chain::new(),
            index: Optional::none(),
            len,
            owner: Optional::none(),
            tracked_bases: Cell::new(0),
            slices: Cell::new(0),
            dtype,
            device,
            origin,
            contents: Cell::new(Contents::Unwritten),
            log_align: Cell::new(0),
            is_listed: Cell::new(false),
            version: Version::default(),
        }
    }

    #[inline(always)]
    pub(crate) fn mark_written(&self) {
        self.contents.set(Contents::Written);
        self.version.advance();
    }

    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.len * self.dtype.size()
    }

    /// The region has its bytes, and covers `pattern`.
    #[inline]
    pub(crate) fn operand<'a>(&self, pattern: &'a Pattern) -> Operand<'a> {
        Operand::new(
            self.address
                .get()
                .map_or(core::ptr::null_mut(), NonNull::as_ptr),
            pattern,
            self.dtype,
        )
    }

    #[inline(always)]
    pub(crate) fn is_readable(&self) -> bool {
        matches!(self.contents.get(), Contents::Unwritten | Contents::Written)
            && self.slices.get() != EXCLUSIVE
    }

    #[inline]
    pub(crate) fn check_readable(&self) -> Result {
        if self.is_readable() {
            Ok(())
        } else {
            Err(self.refusal())
        }
    }

    #[inline]
    pub(crate) fn check_writable(&self) -> Result {
        if self.is_readable() && !self.origin.is_read_only() && self.slices.get() == 0 {
            Ok(())
        } else {
            Err(self.refusal())
        }
    }

    #[cold]
    #[inline(never)]
    pub(super) fn refusal(&self) -> Error {
        match self.contents.get() {
            Contents::Returned => error!(
                LoanEnded,
                "the loan of this memory is over: copy what must outlive it"
            ),
            Contents::Broken => error!(
                BrokenGradient,
                "a failed backward left this gradient incomplete: clear it"
            ),
            _ if self.slices.get() > 0 => error!(
                Borrowed,
                "a slice of this memory is in use: wait until it ends"
            ),
            _ => error!(ReadOnly, "the memory is read-only: write to a copy"),
        }
    }

    /// Refuses writes until the guard is dropped.
    pub(crate) fn lock_shared(&self) -> Result<Restore<'_, u16>> {
        self.check_readable()?;
        match self.slices.get() + 1 {
            EXCLUSIVE => Err(self.refusal()),
            slices => Ok(Restore::set(&self.slices, slices)),
        }
    }

    /// Refuses all access until the guard is dropped.
    pub(crate) fn lock_exclusive(&self) -> Result<Restore<'_, u16>> {
        self.check_writable()?;
        Ok(Restore::set(&self.slices, EXCLUSIVE))
    }
}

/// A write that is about to happen. Unless it is finished, bytes that were allocated for it go
/// back, so that nobody sees them uninitialised.
pub(crate) struct Writing<'a, 'c> {
    region: &'a Region,
    /// The context, if it allocated the region's bytes for this write.
    allocated_by: Option<&'c Context<'c>>,
}

impl Writing<'_, '_> {
    #[inline(always)]
    pub(crate) fn finish(self) {
        self.region.mark_written();
        core::mem::forget(self);
    }
}

impl Drop for Writing<'_, '_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(ctx) = self.allocated_by {
            ctx.deallocate(self.region);
        }
    }
}

impl<'c> Context<'c> {
    #[cfg_attr(small_code, inline(never))]
    #[cfg_attr(not(small_code), inline(always))]
    pub(super) fn check_new_region(&self, len: usize, dtype: DType, device: DeviceId) -> Result {
        if !dtype.is_built() {
            return Err(error!(
                Unsupported,
                "{} needs the Cargo feature of that name", dtype
            ));
        }
        if len.saturating_mul(dtype.size()) > isize::MAX as usize {
            return Err(error!(
                Overflow,
                "{} elements of {} overflow the address space", len, dtype
            ));
        }
        self.backend(device).map(drop)
    }

    /// The device and the storage of one of this context's regions.
    #[inline(always)]
    pub(crate) fn backend_of(&self, region: &Region) -> &Backend<'c> {
        // SAFETY: `check_new_region` found the device, and a context never loses one.
        unsafe { self.find_backend(region.device).unwrap_unchecked() }
    }

    /// Gives a readable region its bytes, as zeros if it had none.
    #[inline(always)]
    pub(crate) fn materialize(&'c self, region: &Region) -> Result {
        match region.address.get() {
            Some(_) => Ok(()),
            None => self.allocate_zeros(region, 0..0),
        }
    }

    /// Readies a writable region for a write that sets every element in `covered`, and maybe others.
    /// If the region gets its bytes now, those outside that range are zeroed.
    #[inline(always)]
    pub(crate) fn begin_write<'a>(
        &'c self,
        region: &'a Region,
        covered: Range<usize>,
    ) -> Result<Writing<'a, 'c>> {
        let mut allocated_by = None;
        if region.address.get().is_none() {
            match covered.end - covered.start < region.len {
                true => self.allocate_zeros(region, covered),
                false => self.allocate(region),
            }?;
            allocated_by = Some(self);
        }
        Ok(Writing {
            region,
            allocated_by,
        })
    }

    /// Gives a region bytes that may hold anything.
    #[cfg_attr(small_code, inline(never))]
    #[cfg_attr(not(any(small_code, debug_assertions)), inline(always))]
    fn allocate(&self, region: &Region) -> Result {
        let (backend, size) = (self.backend_of(region), region.dtype.size());
        let bytes = region.len * size;
        let align = backend.device.alignment(bytes).max(size);
        let Ok(layout) = Layout::from_size_align(bytes, align) else {
            return Err(Error::out_of_memory(bytes, None));
        };
        region.address.set(Some(backend.storage.allocate(layout)?));
        region.log_align.set(align.trailing_zeros() as u8);
        Ok(())
    }

    /// Gives a region bytes, and zeroes at least the elements outside `spared`.
    #[inline(never)]
    fn allocate_zeros(&'c self, region: &Region, spared: Range<usize>) -> Result {
        self.allocate(region)?;
        let undo = Writing {
            region,
            allocated_by: Some(self),
        };
        if PARTIAL_ZEROING {
            self.zero(region, 0..spared.start)?;
            self.zero(region, spared.end..region.len)?;
        } else {
            self.zero(region, 0..region.len)?;
        }
        core::mem::forget(undo);
        Ok(())
    }

    /// The region has its bytes, and `elements` lie within it.
    fn zero(&self, region: &Region, elements: Range<usize>) -> Result {
        let (backend, size) = (self.backend_of(region), region.dtype.size());
        let (start, len) = (elements.start, elements.end - elements.start);
        let Some(address) = region.address.get().filter(|_| len > 0) else {
            return Ok(());
        };
        self.mention(|| Event::Zeroed {
            region: region.id(),
            dtype: region.dtype,
            len: region.len,
            pattern: Pattern::range(start, len),
        });
        let first = address.as_ptr().wrapping_add(start * size);
        if backend.space == AddressSpace::Host {
            // SAFETY: the block has those bytes, in host memory.
            unsafe { first.write_bytes(0, len * size) };
            return Ok(());
        }
        let part = Pattern::range(start, len);
        // SAFETY: the output lies within the block, which nothing else uses yet.
        unsafe {
            backend.launch(
                &Routine::FILL_ON_DEVICE,
                &Params::NONE,
                &[],
                region.operand(&part),
            )
        }
    }

    #[cfg_attr(not(any(small_code, debug_assertions)), inline(always))]
    pub(super) fn deallocate(&self, region: &Region) {
        self.mention(|| Event::Released(region.id()));
        if let Some(address) = region.address.take()
            && region.origin.is_allocated()
        {
            // SAFETY: `allocate` got the block from this storage with this layout, which it
            // checked, and the region has just forgotten the address.
            unsafe {
                let layout =
                    Layout::from_size_align_unchecked(region.bytes(), 1 << region.log_align.get());
                self.backend_of(region).storage.release(address, layout);
            }
        }
    }
}
