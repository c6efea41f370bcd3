//! What a device can do for a program that is known ahead: lay out its weights as the kernels read
//! them, and apply an activation to results while they are in the cache.

use super::{Outcome, Task};
use crate::Result;

/// What a [`Packer`] would keep for one task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Packing {
    /// Bit `i`: the pack is made from input `i`.
    pub inputs: u8,
    /// The size of the pack.
    pub bytes: usize,
    /// Tells apart the packs that the device makes of the same inputs, for other tasks of the same
    /// name and params. Tasks that agree in all this share one pack.
    pub layout: usize,
}

impl Packing {
    /// The alignment of a pack.
    pub const ALIGN: usize = 64;

    /// Whether the pack is made from the input at this place.
    pub const fn takes(&self, input: usize) -> bool {
        input < 8 && self.inputs >> input & 1 == 1
    }
}

/// A task's *stages*: the elementwise tasks that follow it and write over its output, which is the
/// only part of that memory that they read. Called, it shows each in turn to a function that says
/// whether the device takes it on, until that refuses one. The last call counts.
pub type StageOffer<'a> = &'a dyn Fn(&mut dyn FnMut(&Task<'_>) -> bool);

/// What a [`Device`](super::Device) on host memory offers a captured program, which knows the
/// inputs that are *frozen*: the same in every replay. A *pack* is what the device makes of them once.
///
/// # Safety
///
/// [`run`](Self::run) keeps the promises of [`Device::run`](super::Device::run), and only reads the pack.
pub unsafe trait Packer {
    /// What to keep for a task, if anything. Bit `i` of `frozen` is for input `i`, and only those can
    /// be packed. The operands have no addresses.
    fn plan(&self, task: &Task<'_>, frozen: u8) -> Option<Packing>;

    /// Writes a pack.
    ///
    /// # Safety
    ///
    /// `packing` is the plan for this task, and the inputs that it takes can be read. `to` has its size
    /// and alignment.
    unsafe fn pack(&self, task: &Task<'_>, packing: Packing, to: *mut u8);

    /// Runs a task with the help of its pack, if it has one, and then the stages that it takes on. Or
    /// it declines them all.
    ///
    /// # Safety
    ///
    /// `packed` was written by the plan for this task, from the values that its inputs have now.
    unsafe fn run(
        &self,
        task: &Task<'_>,
        packed: Option<*const u8>,
        stages: Option<StageOffer<'_>>,
    ) -> Result<Outcome>;
}
