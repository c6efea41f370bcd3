//! The types that a convolution reads, sums in and writes.

/// A stored number that is read as an `S`, exactly.
pub trait Widen<S>: Copy {
    /// The same value.
    fn widen(self) -> S;
}

/// The type of a convolution's values. It is implemented for f32, and a tensor library can give the
/// same loops its other types.
pub trait Element: Widen<Self::Sum> {
    /// The type that products are summed in.
    type Sum: Copy + PartialEq;
    /// The empty sum.
    const ZERO: Self::Sum;
    /// Whether to sum tiles of the output in registers. One element at a time takes far less code.
    const TILED: bool;

    /// `a + b`.
    fn add(a: Self::Sum, b: Self::Sum) -> Self::Sum;
    /// `a · b`.
    fn multiply(a: Self::Sum, b: Self::Sum) -> Self::Sum;
    /// The value to store for a finished sum.
    fn narrow(sum: Self::Sum) -> Self;

    /// The same address, if this type and [`Sum`](Self::Sum) are one, so that sums can be stored as
    /// they are.
    #[inline(always)]
    fn as_sums(_values: *mut Self) -> Option<*mut Self::Sum> {
        None
    }
}

impl Widen<f32> for f32 {
    #[inline(always)]
    fn widen(self) -> f32 {
        self
    }
}

impl Widen<f32> for i8 {
    #[inline(always)]
    fn widen(self) -> f32 {
        self.into()
    }
}

/// The bits of an IEEE half-precision float.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct F16(pub u16);

impl Widen<f32> for F16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        super::fpu::hardware_widen(self.0).unwrap_or_else(|| {
            const INFINITY: u32 = 0x7c00;
            const RATIO_OF_BIASES: f32 = f32::from_bits((127 + 112) << 23);
            let (sign, magnitude) = (u32::from(self.0 & 0x8000), u32::from(self.0 & 0x7fff));
            // A product moves the exponent of a subnormal number too.
            let finite = f32::from_bits(magnitude << 13) * RATIO_OF_BIASES;
            let top = if magnitude >= INFINITY { 0xff << 23 } else { 0 };
            f32::from_bits(finite.to_bits() | top | sign << 16)
        })
    }
}

/// The bits of a bfloat16, which are the high half of an f32's.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Bf16(pub u16);

impl Widen<f32> for Bf16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.0) << 16)
    }
}

impl Element for f32 {
    type Sum = f32;
    const ZERO: f32 = 0.0;
    const TILED: bool = true;

    #[inline(always)]
    fn add(a: f32, b: f32) -> f32 {
        a + b
    }

    #[inline(always)]
    fn multiply(a: f32, b: f32) -> f32 {
        a * b
    }

    #[inline(always)]
    fn narrow(sum: f32) -> f32 {
        sum
    }

    #[inline(always)]
    fn as_sums(values: *mut f32) -> Option<*mut f32> {
        Some(values)
    }
}
