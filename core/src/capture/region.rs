//! What a program does with the regions of tensors that outlive it.

#![allow(unsafe_code)]

use super::{Launcher, RegionHandle};
use crate::context::records::Contents;
use crate::pattern::Pattern;
use crate::{DType, DeviceId, Result, Tensor};

impl<'c> RegionHandle<'c> {
    /// The region that a tensor lies on.
    pub fn of(tensor: &Tensor<'c>) -> Self {
        tensor.context().handle(tensor.0.region.link())
    }

    /// No other live region has the same.
    pub fn id(&self) -> usize {
        self.0.id()
    }

    /// How many elements it has.
    pub fn numel(&self) -> usize {
        self.0.len
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// Where its elements live.
    pub fn device(&self) -> DeviceId {
        self.0.device
    }

    /// Whether nothing but this handle keeps it.
    pub fn is_abandoned(&self) -> bool {
        self.0.link().count() == 1
    }

    /// Whether it still reads as the zeros that it began with.
    pub fn is_unwritten(&self) -> bool {
        self.0.contents.get() == Contents::Unwritten
    }

    /// A number that changes with every write. `None` if the target has no room for one, or if the
    /// address has been given out.
    pub fn version(&self) -> Option<u32> {
        self.0.version.get()
    }

    /// An untracked tensor on some of its elements.
    pub fn tensor(&self, pattern: &Pattern) -> Result<Tensor<'c>> {
        let ctx = self.0.ctx;
        ctx.new_base(ctx.keep(pattern)?.link(), self.0.link())
    }

    /// Readies it to be read, and gives the address of its first element.
    pub fn prepare_read(&self) -> Result<*mut u8> {
        self.0.check_readable()?;
        self.0.ctx.materialize(&self.0)?;
        Ok(self.0.operand(&Pattern::SCALAR).address())
    }

    /// Readies it for writes that the tape does not see, and counts it as written.
    pub fn prepare_write(&self) -> Result<*mut u8> {
        self.0.check_writable()?;
        let address = self.prepare_read()?;
        (self.0.ctx).protect_saved(&self.0, &Pattern::range(0, self.0.len))?;
        self.0.mark_written();
        Ok(address)
    }

    /// Runs `f` while every write to these regions is refused, and so is the end of their loans. Those
    /// that are paired with `true` cannot be read either.
    pub fn while_locked<T>(regions: &[(Self, bool)], f: impl FnOnce() -> Result<T>) -> Result<T> {
        /// Unlocks a whole list, which may be too long for a guard of each region on the stack.
        struct Locked<'a, 'c>(&'a [(RegionHandle<'c>, bool)]);

        impl Drop for Locked<'_, '_> {
            fn drop(&mut self) {
                for (region, is_exclusive) in self.0 {
                    let unlocked = |slices: u16| if *is_exclusive { 0 } else { slices - 1 };
                    region.0.slices.update(unlocked);
                }
            }
        }

        let mut locked = Locked(&[]);
        for (place, (region, is_exclusive)) in regions.iter().enumerate() {
            core::mem::forget(match is_exclusive {
                true => region.0.lock_exclusive()?,
                false => region.0.lock_shared()?,
            });
            locked.0 = &regions[..=place];
        }
        f()
    }

    /// Copies its bytes from `start` on. They are whole elements, and have been written or zeroed.
    pub fn read_bytes(&self, start: usize, bytes: &mut [u8]) -> Result {
        assert!(start <= self.0.bytes() && bytes.len() <= self.0.bytes() - start);
        let first = self.prepare_read()?.wrapping_add(start);
        // SAFETY: the region has those bytes.
        unsafe { Launcher::of(self.0.ctx, self.device())?.download(first, bytes) }
    }

    /// Sets all its bytes.
    ///
    /// # Safety
    ///
    /// They are valid elements of its dtype.
    pub unsafe fn write_bytes(&self, bytes: &[u8]) -> Result {
        assert_eq!(bytes.len(), self.0.bytes());
        let first = self.prepare_write()?;
        // SAFETY: the region has that many bytes, and can be written.
        unsafe { Launcher::of(self.0.ctx, self.device())?.upload(bytes, first) }
    }

    /// Sets it to zeros, as if nothing had ever written it.
    pub fn unwrite(&self) -> Result {
        self.tensor(&Pattern::range(0, self.0.len))?.fill(0)?;
        self.0.contents.set(Contents::Unwritten);
        Ok(())
    }
}

impl core::fmt::Debug for RegionHandle<'_> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(f, "{} elements of {}", self.numel(), self.dtype())
    }
}
