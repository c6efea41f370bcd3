//! What a backend needs to know of an operation.

use super::user_kernel::UserKernel;
use crate::device::{Kind, PortableKernel, Task};
use crate::{Result, error, kernels};

#[derive(Clone, Copy)]
pub(crate) enum Kernel {
    Builtin(unsafe fn(&Task<'_>) -> Result),
    User(UserKernel),
    /// No kernel: other operations do the work, unless a device fuses them.
    Composite,
}

/// The part of an operation that a backend needs.
#[derive(Clone, Copy)]
pub(crate) struct Routine {
    pub name: &'static str,
    pub kind: Kind,
    pub kernel: Kernel,
}

impl Routine {
    pub const FILL: Self = Self {
        name: "fill",
        kind: Kind::Fill,
        kernel: Kernel::Builtin(kernels::copy::fill),
    };
    /// A fill outside host memory, where the portable kernel never runs and need not be linked.
    pub const FILL_ON_DEVICE: Self = Self {
        kernel: Kernel::Builtin(|_| Ok(())),
        ..Self::FILL
    };
    pub const COPY: Self = Self {
        name: "copy",
        kind: Kind::Copy,
        kernel: Kernel::Builtin(kernels::copy::copy),
    };

    /// That of a [fused kind](Kind::is_fused), which fails if the device declines it.
    pub const fn fused(name: &'static str, kind: Kind) -> Self {
        // Every caller is a constant, so this fails the build.
        assert!(kind.is_fused(), "list this kind in `Kind::is_fused`");
        let kernel = Kernel::Builtin(|_| Err(error!(Unsupported, "the device does not fuse this")));
        Self { name, kind, kernel }
    }

    #[inline(always)]
    pub const fn portable(&self) -> PortableKernel {
        match self.kernel {
            Kernel::Builtin(kernel) => PortableKernel::new(kernel),
            _ => PortableKernel::NONE,
        }
    }
}
