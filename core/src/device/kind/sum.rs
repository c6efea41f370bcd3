//! The numbers of the sums of products.

use crate::Result;
use crate::device::Params;
use crate::meta::{DType, Element, Scalar};

const ALPHA: usize = 0;
const BETA: usize = 1;
const TRANSPOSES_WORD: usize = 4;

/// The numbers of [`Kind::AddTo`](super::Kind::AddTo), [`AddProduct`](super::Kind::AddProduct) and
/// [`MatMul`](super::Kind::MatMul), whose output is `α·Σa·b + β·c`.
///
/// Read `α` and `β` as a float type if the operands are floats, and else as an integer type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SumParams(Params);

impl SumParams {
    /// Reads the params of a task of one of these kinds.
    #[inline(always)]
    pub const fn of(params: &Params) -> Self {
        Self(*params)
    }

    /// The factor of the sum.
    #[inline(always)]
    pub fn alpha<T: Element>(&self) -> T {
        self.0.scalar(ALPHA)
    }

    /// The factor of the addend, if the task has one.
    #[inline(always)]
    pub fn beta<T: Element>(&self) -> T {
        self.0.scalar(BETA)
    }

    /// Whether a matrix product transposes `a`, and `b`. A [`Contraction`](crate::device::Contraction)
    /// has done so already.
    #[inline(always)]
    pub const fn transposes(&self) -> [bool; 2] {
        let bits = self.0.word(TRANSPOSES_WORD);
        [bits & 1 != 0, bits & 2 != 0]
    }

    /// For operands of `dtype`. A fraction for integers is an error.
    #[inline]
    pub(crate) fn new(dtype: DType, alpha: Scalar, beta: Scalar) -> Result<Self> {
        Params::scalars(dtype, &[alpha, beta]).map(Self)
    }

    /// For floats: `α`, and `β = 1`.
    #[inline]
    pub(crate) const fn adding(alpha: f64) -> Self {
        Self(Params::NONE.with_float(ALPHA, alpha).with_float(BETA, 1.0))
    }

    /// `α = β = 1`, for operands of `dtype`.
    #[inline]
    pub(crate) const fn ones(dtype: DType) -> Self {
        match dtype.is_float() {
            true => Self::adding(1.0),
            false => Self(Params::NONE.with_bits(ALPHA, 1).with_bits(BETA, 1)),
        }
    }

    #[inline]
    pub(crate) const fn transposing(self, [a, b]: [bool; 2]) -> Self {
        Self((self.0).with_word(TRANSPOSES_WORD, a as u32 | (b as u32) << 1))
    }

    #[inline(always)]
    pub(crate) const fn params(self) -> Params {
        self.0
    }

    /// Whether `β·c` can be left out: `β` is 0, or `c` is known to be zeros and `β` is finite.
    #[inline]
    pub(crate) const fn ignores_addend(&self, dtype: DType, is_addend_zero: bool) -> bool {
        let bits = self.0.int(BETA) as u64;
        if !dtype.is_float() {
            return bits == 0 || is_addend_zero;
        }
        // Floats are compared as bits, so that firmware links no arithmetic on doubles.
        let magnitude = f64::from_bits(bits).abs().to_bits();
        magnitude == 0 || (is_addend_zero && magnitude < f64::INFINITY.to_bits())
    }
}
