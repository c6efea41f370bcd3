//! What runs the operations: the [`Device`] trait, and the [`Task`] that a device is handed.

#![allow(unsafe_code)]

mod contraction;
#[cfg(feature = "capture")]
mod graphs;
mod kind;
pub(crate) mod levels;
mod nest;
mod packer;
mod params;
mod part;
mod task;

pub use contraction::{Contraction, Loop, Offsets};
#[cfg(feature = "capture")]
#[doc(hidden)]
pub use graphs::Graphs;
pub use kind::*;
pub use nest::{Nest, StridedLoop};
#[doc(hidden)]
pub use packer::{Packer, Packing, StageOffer};
pub use params::Params;
pub(crate) use task::PortableKernel;
pub use task::{Operand, Task};

use crate::storage::AddressSpace;
use crate::{Result, error};

/// Whether a device ran a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Outcome {
    /// The output is written, or will be before anything reads it.
    Done,
    /// The device touched nothing. On host memory the portable kernel runs instead; elsewhere the
    /// operation fails.
    Declined,
}

/// Which way [`Device::transfer`] copies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Direction {
    /// From host memory into the device's.
    ToDevice,
    /// From the device's memory into the host's.
    ToHost,
}

/// Something that runs the operations that it knows, and declines the rest.
///
/// A device on host memory needs only [`run`](Self::run). One with memory of its own also gives
/// its [`address_space`](Self::address_space) and [`transfer`](Self::transfer), and runs at least
/// [`Kind::Fill`] and [`Kind::Copy`].
///
/// # Safety
///
/// - After [`Outcome::Done`], every element of the output holds what the task's [`Kind`] defines.
///   After [`Outcome::Declined`] or an error, no element has changed.
/// - A task reads only its inputs' elements, and writes only its output's elements and its scratch.
///   [`Kind::AdamStep`] names its exceptions. The gaps of a pattern may belong to someone else.
/// - On host memory the work is finished when `run` returns. Elsewhere it may be queued, if tasks,
///   transfers and the storage's releases take effect in the order of the calls.
/// - `address_space` and `alignment` always give the same answers.
/// - No method uses a context that this device serves, or any of its tensors.
pub unsafe trait Device {
    /// Runs a task, or declines it.
    fn run(&self, task: &Task<'_>) -> Result<Outcome>;

    /// Whether it has one kernel for the [composite](crate::Operation::composite) of this name.
    /// Only then is it offered the whole as a task, which it may still decline. Otherwise it gets
    /// the tasks of the operations that the composite is made of.
    ///
    /// The whole has the kind [`Kind::Custom`], unless a kind says that it is a composite or is
    /// [fused](Kind::is_fused). Anyone can give a composite any name, so check the operands of such a task.
    fn fuses(&self, name: &str) -> bool {
        let _ = name;
        false
    }

    /// Where this device's operands must be.
    fn address_space(&self) -> AddressSpace {
        AddressSpace::Host
    }

    /// The alignment, a power of two, that it likes for a new region of `bytes` bytes. Views and
    /// outside memory are aligned only to their dtype.
    fn alignment(&self, bytes: usize) -> usize {
        let _ = bytes;
        1
    }

    /// Copies bytes between the host and an address space of the device's own. The host's side is
    /// free for other use when this returns.
    ///
    /// # Safety
    ///
    /// Both addresses are valid for `bytes` bytes, each in its own address space.
    unsafe fn transfer(
        &self,
        direction: Direction,
        from: *const u8,
        to: *mut u8,
        bytes: usize,
    ) -> Result {
        let _ = (direction, from, to, bytes);
        Err(error!(
            Unsupported,
            "the device cannot copy to or from the host"
        ))
    }

    /// Waits for queued work, and reports its failures.
    fn synchronize(&self) -> Result {
        Ok(())
    }

    /// Its way to replay a captured program with one call. This is for demitasse's own crates.
    #[cfg(feature = "capture")]
    #[doc(hidden)]
    fn graphs(&self) -> Option<&dyn Graphs> {
        None
    }

    /// Its way to lay out a captured program's weights ahead. This is for demitasse's own crates.
    #[cfg(feature = "capture")]
    #[doc(hidden)]
    fn packer(&self) -> Option<&dyn Packer> {
        None
    }
}

/// The device that declines everything, so that the portable kernels run. It works on any target.
#[derive(Clone, Copy, Debug, Default)]
pub struct Portable;

// SAFETY: it touches nothing.
unsafe impl Device for Portable {
    fn run(&self, _: &Task<'_>) -> Result<Outcome> {
        Ok(Outcome::Declined)
    }
}
