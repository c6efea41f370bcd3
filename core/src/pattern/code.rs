//! Kaldi's summary of a pattern in twelve bits.

use super::{MAX_AXES, Pattern};

const UNIT_STRIDE_SHIFT: usize = 8;
const NEGATIVE_STRIDE: u16 = 1 << 11;
const CODE_BITS: usize = 12;

/// Which axes of a pattern are trivial, which has stride 1, and whether any runs backwards.
///
/// It has the bits of Kaldi's pattern code, for code ported from Kaldi that switches on them. No
/// kernel of this library does: they look at the loops of a [`Joint`](super::Joint), where axes have
/// been sorted and merged, so that one case serves all the layouts that reduce to it.
///
/// | bits | meaning |
/// |---|---|
/// | 0 to 5 | bit `r` is set if raxis `r` is not trivial |
/// | 8 to 10 | one more than the raxis of stride 1, or 0 if there is none |
/// | 11 | some stride is negative |
///
/// ```
/// use demitasse_core::pattern::{Pattern, PatternCode};
///
/// let (matrix, vector) = (Pattern::contiguous(&[2, 3])?, Pattern::contiguous(&[3])?);
/// let kernel = match PatternCode::combine([matrix.code(), vector.code()]) {
///     0x103_101 => "row-major matrix and vector",
///     0x203_101 => "column-major matrix and vector",
///     _ => "general",
/// };
/// assert_eq!(kernel, "row-major matrix and vector");
/// # Ok::<(), demitasse_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PatternCode(u16);

impl PatternCode {
    /// The code as a number.
    pub const fn bits(self) -> u16 {
        self.0
    }

    /// Whether some stride is negative.
    #[doc(alias = "ContainsNegativeStride")]
    pub const fn has_negative_stride(self) -> bool {
        self.0 & NEGATIVE_STRIDE != 0
    }

    /// Whether `raxis` has dim 1, as every raxis beyond the rank does.
    #[doc(alias = "AxisIsTrivial")]
    pub const fn is_trivial(self, raxis: usize) -> bool {
        raxis >= MAX_AXES || self.0 & (1 << raxis) == 0
    }

    /// Several codes in one number, three hexadecimal digits each, the first code highest.
    ///
    /// More than five codes do not compile.
    #[doc(alias = "CombineCodes")]
    pub const fn combine<const N: usize>(codes: [Self; N]) -> u64 {
        const {
            assert!(
                N * CODE_BITS <= u64::BITS as usize,
                "at most five codes fit"
            )
        };
        let mut combined = 0;
        let mut rest = codes.as_slice();
        while let [code, others @ ..] = rest {
            combined = (combined << CODE_BITS) | code.0 as u64;
            rest = others;
        }
        combined
    }
}

impl Pattern {
    /// This pattern's [`PatternCode`].
    #[doc(alias = "ComputePatternCode")]
    pub fn code(&self) -> PatternCode {
        let mut bits = 0;
        for (raxis, &stride) in (0u16..).zip(self.strides.iter().rev()) {
            bits |= match stride {
                0 => 0,
                1 => (1 << raxis) | ((raxis + 1) << UNIT_STRIDE_SHIFT),
                ..0 => (1 << raxis) | NEGATIVE_STRIDE,
                _ => 1 << raxis,
            };
        }
        PatternCode(bits)
    }
}
