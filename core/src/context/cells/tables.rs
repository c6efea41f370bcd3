//! A buffer for the cells, which a program can declare.

use core::mem::MaybeUninit;
use core::ops::{Deref, DerefMut};

/// `BYTES` of bookkeeping for a [`Context`](crate::Context): its tensors, regions and tape.
///
/// It can be a `static` or a local. [`Context::usage`](crate::Context::usage) tells how many bytes
/// a program needs.
#[repr(C, align(8))]
pub struct Tables<const BYTES: usize>([MaybeUninit<u8>; BYTES]);

impl<const BYTES: usize> Tables<BYTES> {
    /// Tables that nothing uses yet. Making them writes no memory.
    pub const fn new() -> Self {
        Self([MaybeUninit::uninit(); BYTES])
    }
}

impl<const BYTES: usize> Default for Tables<BYTES> {
    fn default() -> Self {
        Self::new()
    }
}

impl<const BYTES: usize> Deref for Tables<BYTES> {
    type Target = [MaybeUninit<u8>];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<const BYTES: usize> DerefMut for Tables<BYTES> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}
