//! A kernel apart from its operation, for a captured program to keep.

#![allow(unsafe_code)]

use super::routine::{Kernel, Routine};
use crate::Result;
use crate::device::{Kind, Task};

/// What a task runs: a name and a kind for the device, and the portable kernel behind them.
#[derive(Clone, Copy)]
pub struct Launchable {
    pub(crate) routine: Routine,
    /// Bit `i`: input `i` may be the very elements of the output.
    pub(crate) in_place: u8,
    pub(crate) is_users: bool,
}

impl Launchable {
    /// [`Kind::Fill`].
    pub const FILL: Self = Self {
        routine: Routine::FILL,
        in_place: 0,
        is_users: false,
    };
    /// [`Kind::Copy`].
    pub const COPY: Self = Self {
        routine: Routine::COPY,
        in_place: 1,
        is_users: false,
    };

    /// `portable` runs where the device declines. Bit `i` of `in_place` is for input `i`.
    pub const fn new(
        name: &'static str,
        kind: Kind,
        portable: unsafe fn(&Task<'_>) -> Result,
        in_place: u8,
    ) -> Self {
        let kernel = Kernel::Builtin(portable);
        let routine = Routine { name, kind, kernel };
        Self {
            routine,
            in_place,
            is_users: false,
        }
    }

    /// The name of its operation.
    pub const fn name(&self) -> &'static str {
        self.routine.name
    }

    /// What it computes.
    pub const fn kind(&self) -> Kind {
        self.routine.kind
    }

    /// Whether the input at this place may be the very elements of the output.
    pub const fn in_place(&self, input: usize) -> bool {
        input < 8 && self.in_place >> input & 1 == 1
    }

    /// Whether it is a user's, and so may do anything, whatever its name.
    pub const fn is_users(&self) -> bool {
        self.is_users
    }

    /// Whether it is a [safe kernel](crate::UserKernel), whose output must be zeros that are
    /// contiguous from index 0.
    pub const fn wants_zeros(&self) -> bool {
        matches!(self.routine.kernel, Kernel::User(_))
    }
}

/// The addresses of functions are no identity, so kernels are told apart by name, kind and author.
impl PartialEq for Launchable {
    fn eq(&self, other: &Self) -> bool {
        (self.name(), self.kind(), self.is_users) == (other.name(), other.kind(), other.is_users)
    }
}

impl Eq for Launchable {}

impl core::fmt::Debug for Launchable {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.write_str(self.name())
    }
}
