//! A region's life: made without bytes, allocated on first need, guarded, and released.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::cell::Cell;
use core::ptr::NonNull;

use super::Context;
use super::backend::Backend;
use super::chain::Chain;
use super::graphs::Restore;
use super::operation::Routine;
use super::records::{Contents, Origin, Region};
use super::release::Held;
use super::tensor::Tensor;
use crate::device::{Operand, Params};
use crate::error::in_place;
use crate::meta::{DType, DeviceId};
use crate::pattern::Pattern;
use crate::storage::AddressSpace;
use crate::{Error, Result, error};

/// In `Region::slices`: user code holds a mutable slice.
const EXCLUSIVE: u16 = u16::MAX;

impl Region {
    /// One without bytes, as [`Context::check_new_region`] allowed.
    #[inline(always)]
    pub(super) fn new(len: usize, dtype: DType, device: DeviceId, origin: Origin) -> Self {
        Self {
            address: Cell::new(None),
            saved: Chain::new(),
            footprint: Cell::new(None),
            len,
            owner: Cell::new(None),
            tracked_bases: Cell::new(0),
            slices: Cell::new(0),
            dtype,
            device,
            origin,
            contents: Cell::new(Contents::Unwritten),
            log_align: Cell::new(0),
        }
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
    pub(super) fn is_readable(&self) -> bool {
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
    /// The context, if it allocated for this write.
    lender: Option<&'c Context<'c>>,
}

impl Writing<'_, '_> {
    #[inline(always)]
    pub(crate) fn finish(self) {
        self.region.contents.set(Contents::Written);
        core::mem::forget(self);
    }
}

impl Drop for Writing<'_, '_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(ctx) = self.lender {
            ctx.deallocate(self.region);
        }
    }
}

impl<'c> Context<'c> {
    #[cfg_attr(target_os = "none", inline(never))]
    #[cfg_attr(not(target_os = "none"), inline(always))]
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

    pub(crate) fn new_region(
        &'c self,
        len: usize,
        dtype: DType,
        device: DeviceId,
        origin: Origin,
    ) -> Result<Held<'c, Region>> {
        self.check_new_region(len, dtype, device)?;
        self.insert(|| Region::new(len, dtype, device, origin))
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
            None => self.allocate_zeros(region),
        }
    }

    /// Readies a writable region for a write of `elements`. New bytes are zeroed unless the write
    /// covers them all.
    #[inline(always)]
    pub(crate) fn begin_write<'a>(
        &'c self,
        region: &'a Region,
        elements: usize,
    ) -> Result<Writing<'a, 'c>> {
        let mut lender = None;
        if region.address.get().is_none() {
            match elements < region.len {
                true => self.allocate_zeros(region),
                false => self.allocate(region),
            }?;
            lender = Some(self);
        }
        Ok(Writing { region, lender })
    }

    /// Gives a region bytes that may hold anything.
    #[cfg_attr(target_os = "none", inline(never))]
    #[cfg_attr(not(any(target_os = "none", debug_assertions)), inline(always))]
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

    #[inline(never)]
    fn allocate_zeros(&'c self, region: &Region) -> Result {
        self.allocate(region)?;
        let undo = Writing {
            region,
            lender: Some(self),
        };
        let backend = self.backend_of(region);
        if let (AddressSpace::Host, Some(address)) = (backend.space, region.address.get()) {
            // SAFETY: the block has that many bytes of host memory.
            unsafe { address.write_bytes(0, region.bytes()) }
        } else {
            let all = Pattern::contiguous(&[region.len]);
            let all = region.operand(in_place(&all)?);
            // SAFETY: the output is the whole of the new block.
            unsafe { backend.launch(&Routine::FILL_ON_DEVICE, &Params::NONE, &[], all)? }
        }
        core::mem::forget(undo);
        Ok(())
    }

    #[cfg_attr(not(any(target_os = "none", debug_assertions)), inline(always))]
    pub(super) fn deallocate(&self, region: &Region) {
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

    /// An untracked, contiguous copy of some elements of a readable region.
    pub(crate) fn snapshot(&'c self, region: &Region, pattern: &Pattern) -> Result<Tensor<'c>> {
        self.materialize(region)?;
        let copy = self.new_dense(
            self.keep(&pattern.to_contiguous())?,
            region.dtype,
            region.device,
        )?;
        let writing = self.begin_write(&copy.0.region, copy.numel())?;
        let (from, to) = (
            region.operand(pattern),
            copy.0.region.operand(copy.pattern()),
        );
        // SAFETY: the two have the same dims, dtype and device, and the copy's region is new.
        unsafe {
            self.backend_of(region)
                .launch(&Routine::COPY, &Params::NONE, &[from], to)?
        };
        writing.finish();
        Ok(copy)
    }
}
