//! What a pass of a convolution works on.

/// Which of a convolution's input `x`, weights `w` and output `y` is computed from the other two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    /// `y`, from `a = x` and `b = w`.
    Forward,
    /// The gradient of `x`, from `a`, the gradient of `y`, and `b = w`.
    InputGradient,
    /// The gradient of `w`, from `a = x` and `b`, the gradient of `y`.
    WeightGradient,
}

/// An operand with four axes: `[batch, channels, height, width]`, or for weights
/// `[output channels, input channels of a group, height, width]`.
#[derive(Clone, Copy, Debug)]
pub struct Strided<P> {
    pub(in crate::float) first: P,
    pub(in crate::float) strides: [isize; 4],
}

impl<P> Strided<P> {
    /// From a pointer to the first element, and the strides in elements.
    #[inline(always)]
    pub const fn new(first: P, strides: [isize; 4]) -> Self {
        Self { first, strides }
    }
}

/// The operands of `output = Σ a·b + addend`.
#[derive(Clone, Copy, Debug)]
pub struct Operands<T, W> {
    /// The factor that the taps slide over.
    pub a: Strided<*const T>,
    /// The taps.
    pub b: Strided<*const W>,
    /// It has the output's dims. Strides of 0 repeat it, as for a bias.
    pub addend: Option<Strided<*const T>>,
    /// It need not be initialised.
    pub output: Strided<*mut T>,
}
