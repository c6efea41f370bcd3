//! The processors that code is emitted for.

use std::fmt;
use std::str::FromStr;

use super::error::Error;

/// A processor to emit code for. It chooses the layout of weights, and what the crate is built with
/// by default. The code is right on any other little-endian processor too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// Any processor, the host and WebAssembly included.
    #[default]
    Portable,
    /// Cortex-M0 and M0+.
    CortexM0,
    /// Cortex-M4 with an FPU.
    CortexM4F,
    /// Cortex-M7.
    CortexM7,
    /// Cortex-M33 with the DSP extension.
    CortexM33,
    /// Cortex-M55 with Helium.
    CortexM55,
    /// RV32IMAC.
    Riscv32,
}

impl Target {
    /// Every target.
    pub const ALL: &[Self] = &[
        Self::Portable,
        Self::CortexM0,
        Self::CortexM4F,
        Self::CortexM7,
        Self::CortexM33,
        Self::CortexM55,
        Self::Riscv32,
    ];

    /// As the command line has it, such as `cortex-m4f`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            Self::CortexM0 => "cortex-m0",
            Self::CortexM4F => "cortex-m4f",
            Self::CortexM7 => "cortex-m7",
            Self::CortexM33 => "cortex-m33",
            Self::CortexM55 => "cortex-m55",
            Self::Riscv32 => "riscv32",
        }
    }

    /// Rust's names for it, with the soft-float ABI and with the hard one.
    pub(super) const fn triples(self) -> Option<[&'static str; 2]> {
        Some(match self {
            Self::Portable => return None,
            Self::CortexM0 => ["thumbv6m-none-eabi"; 2],
            Self::CortexM4F | Self::CortexM7 => ["thumbv7em-none-eabi", "thumbv7em-none-eabihf"],
            Self::CortexM33 | Self::CortexM55 => {
                ["thumbv8m.main-none-eabi", "thumbv8m.main-none-eabihf"]
            }
            Self::Riscv32 => ["riscv32imac-unknown-none-elf"; 2],
        })
    }

    /// The flag that tells the compiler of extensions which the triple does not promise.
    pub(super) const fn flag(self) -> Option<&'static str> {
        match self {
            Self::CortexM33 => Some("-Ctarget-cpu=cortex-m33"),
            Self::CortexM55 => Some("-Ctarget-cpu=cortex-m55"),
            _ => None,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let found = Self::ALL.iter().find(|target| target.name() == name);
        found.copied().ok_or_else(|| {
            let names = Vec::from_iter(Self::ALL.iter().map(|target| target.name()));
            Error::Argument(format!(
                "the targets are {}. For any other processor, choose portable",
                names.join(", ")
            ))
        })
    }
}
