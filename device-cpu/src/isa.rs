//! Choosing vector instructions at run time.

use crate::microkernel::{KernelSet, MicroKernels};
use crate::vector::{self, Isa};

impl Isa {
    /// The sets that this processor has, fastest first.
    pub fn available() -> impl Iterator<Item = Self> {
        [Self::Avx512, Self::Avx2, Self::Neon]
            .into_iter()
            .filter(|isa| isa.kernel_set().is_some())
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Avx512 => "AVX-512",
            Self::Avx2 => "AVX2",
            Self::Neon => "NEON",
        }
    }

    /// The kernels for products of bf16, if the processor has an extension of this set for them.
    pub(crate) fn pair_kernels(self) -> Option<&'static MicroKernels<f32>> {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => crate::microkernel::pairs::detect(),
            _ => None,
        }
    }

    /// The kernels for this set, if the processor has it. Nothing else names a vector type.
    pub(crate) fn kernel_set(self) -> Option<&'static KernelSet> {
        #[allow(unused_macros, reason = "some targets have none of the sets")]
        macro_rules! detect {
            ($set:ident) => {{
                static KERNELS: KernelSet =
                    KernelSet::new::<vector::$set::F32, vector::$set::F64>();
                vector::$set::is_available().then_some(&KERNELS)
            }};
        }
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => detect!(avx512),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => detect!(avx2),
            #[cfg(all(target_arch = "aarch64", target_endian = "little"))]
            Self::Neon => detect!(neon),
            _ => None,
        }
    }
}
