//! The members of [`Kind::Map`](super::Kind::Map), and their numbers.

use crate::device::Params;
use crate::meta::Element;

members! {
    /// Which operation a [`Kind::Map`](super::Kind::Map) is.
    ///
    /// - Every input broadcasts to the output, and may be in place. The inputs are `x`, or `a` and `b`,
    ///   unless a member lists others. `s0`, `s1` and `s2` are the [scalars](MapParams::scalars).
    /// - An input written `[b]` **may be absent**, and `s0` then stands for it.
    /// - Scalars are converted to the [wide](crate::DType::wide) dtype, not to the one that is stored.
    ///   For bool a scalar is first made 0 or 1.
    /// - A member is for *floats*, *numbers* (floats and integers), *bits* (integers and bool) or *any*
    ///   dtype. The output has the inputs' dtype unless the member says otherwise.
    /// - The formulas fix the results at NaN, infinity and zero, by IEEE 754 and C's maths library; a
    ///   comparison with NaN is false. Other results may differ by a few units in the last place.
    ///
    /// The random members use `bits(i)`, which is [`Rng::bits_at`](crate::Rng::bits_at) of the
    /// [key](MapParams::key) and the element's place `i` in the C order of the output's dims.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    #[non_exhaustive]
    pub enum Map {
        /// Numbers: `-x`.
        Neg,
        /// Numbers: `|x|`. The least signed integer stays as it is.
        Abs,
        /// Any: `(x > 0) - (x < 0)`, which is 0 for NaN.
        Sign,
        /// Numbers: `x·x`.
        Square,
        /// Numbers: `x·s0 + s1`.
        Affine,
        /// Numbers: `s0 / x`, dividing as [`Div`](Self::Div) does.
        ScalarOver,
        /// Numbers: `x`, raised to `s0` if it is less, then lowered to `s1` if it is greater. It is NaN
        /// if any of the three is.
        Clamp,
        /// Numbers: `x < 0 ? 0 : x`, which keeps NaN.
        Relu,
        /// Floats: `x > 0 ? x : x·s0`.
        LeakyRelu,
        /// Floats: `exp(x)`.
        Exp,
        /// Floats: `log(x)`.
        Log,
        /// Floats: `log1p(x)`.
        Log1p,
        /// Floats: `sqrt(x)`.
        Sqrt,
        /// Floats: `1 / sqrt(x)`.
        Rsqrt,
        /// Floats: `1 / x`.
        Recip,
        /// Floats: `sin(x)`.
        Sin,
        /// Floats: `cos(x)`.
        Cos,
        /// Floats: `tanh(x)`.
        Tanh,
        /// Floats: `1 / (1 + exp(-x))`.
        Sigmoid,
        /// Floats: `erf(x)`.
        Erf,
        /// Floats: `x·Φ(x)`, with `Φ(x) = (1 + erf(x / √2)) / 2`. It is NaN at -∞.
        Gelu,
        /// Floats: `x / (1 + exp(-x))`. It is NaN at -∞.
        Silu,
        /// Floats: `x > 20 ? x : log1p(exp(x))`.
        Softplus,
        /// Floats: `floor(x)`.
        Floor,
        /// Floats: `ceil(x)`.
        Ceil,
        /// Floats: the nearest whole number, and the even one at a tie.
        Round,

        /// Any: `a + [b]`. For bool it is *or*.
        Add,
        /// Numbers: `a - [b]`.
        Sub,
        /// Any: `a·[b]`. For bool it is *and*.
        Mul,
        /// Numbers: `a / [b]`. Integers truncate, `a / 0` is 0, and the least over -1 wraps.
        Div,
        /// Numbers: `pow(a, [b])`. Integers wrap, and for them a negative `b` gives 0 unless `a` is 1
        /// or -1, whose powers are exact.
        Pow,
        /// Any: the greater of `a` and `[b]`, or NaN if either is. +0 is greater than −0.
        Maximum,
        /// Any: the lesser of `a` and `[b]`, as [`Maximum`](Self::Maximum).
        Minimum,

        /// Any, to bool: `a == [b]`. In every comparison, a scalar is a value of `a`'s dtype.
        Eq,
        /// Any, to bool: `!(a == [b])`.
        Ne,
        /// Any, to bool: `a < [b]`.
        Lt,
        /// Any, to bool: `a <= [b]`.
        Le,
        /// Any, to bool: `a > [b]`.
        Gt,
        /// Any, to bool: `a >= [b]`.
        Ge,
        /// Any, to bool: whether `x` is ±∞.
        IsInf,
        /// Any, to bool: whether `x` is neither ±∞ nor NaN.
        IsFinite,

        /// Bits: `a & [b]`.
        BitAnd,
        /// Bits: `a | [b]`.
        BitOr,
        /// Bits: `a ^ [b]`.
        BitXor,
        /// Bits: Rust's `!x`, so a bool stays 0 or 1.
        BitNot,

        /// Any, with inputs `mask` (bool), `a` and `[b]`: `mask ? a : b`.
        Where,
        /// Any, with inputs `mask` (bool) and `x`: `mask ? s0 : x`.
        MaskedFill,
        /// Any, to any other dtype: Rust's `x as T`. So a float saturates into an integer, with NaN
        /// as 0, and an integer wraps. To bool it is `x != 0`; to f16 and bf16 it goes through f32.
        Cast,
        /// Floats, with inputs `a`, `b` and `c`: `s0·(a / (sqrt(b) + s2)) + s1·c`, or only the first
        /// term if `s1` is 0.
        AddOverSqrt,

        /// Floats, with inputs `g` and `y`: `y <= 0 ? 0 : g`.
        ReluGrad,
        /// Floats, with inputs `g` and `x`: `x > 0 ? g : g·s0`.
        LeakyReluGrad,
        /// Floats, with inputs `g` and `x`: `g·sign(x)`, with the sign of [`Sign`](Self::Sign).
        AbsGrad,
        /// Floats, with inputs `g` and `x`: `x >= s0 && x <= s1 ? g : 0`.
        ClampGrad,
        /// Floats, with inputs `g` and `y`: `g·(1 - y·y)`.
        TanhGrad,
        /// Floats, with inputs `g` and `y`: `g·(1 - y)·y`.
        SigmoidGrad,
        /// Floats, with inputs `g` and `x`: `g·(Φ(x) + x·exp(-x·x / 2) / √(2π))`.
        GeluGrad,
        /// Floats, with inputs `g` and `x`: `g·σ·(1 + x·(1 - σ))`, where `σ` is the sigmoid of `x`.
        SiluGrad,
        /// Floats, with inputs `g` and `x`: `x > 20 ? g : g·σ`, where `σ` is the sigmoid of `x`.
        SoftplusGrad,
        /// Floats, with inputs `g`, `a` and `[b]`: `a < b ? 0 : a == b ? g / 2 : g`.
        MaximumGrad,
        /// Floats, with inputs `g`, `a` and `[b]`: `a > b ? 0 : a == b ? g / 2 : g`.
        MinimumGrad,

        /// Numbers, with no inputs: `s0 + i·s1` for the element at place `i` in C order, computed in f64
        /// or i64.
        Arange,
        /// Floats, with no inputs: `s0 + u·(s1 - s0)`, without a fused multiply-add, or `s0` if that,
        /// once stored, is not below the stored `s1`. `u` is the top 24 of `bits(i)` over 2²⁴, or for
        /// f64 the top 53 over 2⁵³.
        Uniform,
        /// Floats, with no inputs: `s0 + s1·sqrt(-2·log(u))·cos(2π·v)`. `u` is the top half of `bits(i)`,
        /// with its lowest bit set, over 2³²; `v` is the bottom half over 2³².
        Normal,
        /// Floats: `x·(top half of bits(i) < t ? 0 : s0)`, where `t` is the
        /// [`drop_threshold`](MapParams::drop_threshold). `x` has the output's dims.
        Dropout,

        /// Numbers: `r = fmod(a, [b])`, plus `b` if `r` is not 0 and `(r < 0) != (b < 0)`. For
        /// integers it is 0 if `b` is.
        Remainder,
        /// Numbers: `(a - r) / [b]` with the `r` of [`Remainder`](Self::Remainder), less 1 where that
        /// adds `b`. Floats round this to the nearest whole number, down at a tie, and a zero has the
        /// sign of `a / b`. If `b` is 0 the result is that of [`Div`](Self::Div).
        FloorDivide,
        /// Floats: `atan2(a, b)`.
        Atan2,

        /// Floats: `x·σ(u)`, where `σ` is the sigmoid and `u = √(8/π)·(x + 0.044715·x³)`. The members
        /// from this one to [`SmoothL1Grad`](Self::SmoothL1Grad) are [fused](super::Kind::is_fused).
        GeluTanh,
        /// Floats, with inputs `g` and `x`: `g·((1 - σ(u))·σ(u)·u'·x + σ(u))`, with the `u` of
        /// [`GeluTanh`](Self::GeluTanh).
        GeluTanhGrad,
        /// Floats: `clamp(x + 3, 0, 6) / 6`.
        Hardsigmoid,
        /// Floats, with inputs `g` and `x`: `|x| < 3 ? g / 6 : 0`.
        HardsigmoidGrad,
        /// Floats: `x·hardsigmoid(x)`.
        Hardswish,
        /// Floats, with inputs `g` and `x`: `g·(hardsigmoid(x) + (|x| < 3 ? x / 6 : 0))`.
        HardswishGrad,
        /// Floats, with inputs `g` and `y`: `y <= 0 || y >= 6 ? 0 : g`.
        Relu6Grad,
        /// Floats: `x <= 0 ? s0·expm1(x) : x`.
        Elu,
        /// Floats, with inputs `g` and `x`: `g·(x <= 0 ? s0·exp(x) : 1)`.
        EluGrad,
        /// Floats: `maximum(a, b) + log1p(exp(a == b ? 0 : -|a - b|))`.
        LogAddExp,
        /// Floats, with inputs `g`, `a` and `b`: `g·σ(a - b)`, where `σ` is the sigmoid.
        LogAddExpGrad,
        /// Floats: `|x| >= s0 ? |x| - s0 / 2 : x·x / (2·s0)`.
        SmoothL1,
        /// Floats, with inputs `g` and `x`: `g·(|x| >= s0 ? sign(x) : x / s0)`.
        SmoothL1Grad,
    }
}

/// The key takes the place of `s2`, and the threshold that of `s1`.
const KEY: usize = 2;
const THRESHOLD_WORD: usize = 2;

/// The numbers of a [`Map`], or of [`Kind::Fill`](super::Kind::Fill).
///
/// A sum of products that sums nothing can be run as a map: its `α` and `β` read as `s0` and `s1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MapParams(Params);

impl MapParams {
    /// Reads the params of a task of one of these kinds.
    #[inline(always)]
    pub const fn of(params: &Params) -> Self {
        Self(*params)
    }

    /// The first `N` of `s0`, `s1` and `s2`. `T` is a float type if the operands are floats, and else
    /// an integer type or `bool`.
    #[inline(always)]
    pub fn scalars<T: Element, const N: usize>(&self) -> [T; N] {
        // Written out, since a build optimised for size would keep a loop.
        let mut scalars = [T::default(); N];
        if let [first, rest @ ..] = scalars.as_mut_slice() {
            *first = self.0.scalar(0);
            if let [second, rest @ ..] = rest {
                *second = self.0.scalar(1);
                if let [third, ..] = rest {
                    *third = self.0.scalar(2);
                }
            }
        }
        scalars
    }

    /// The key of a random member's bits.
    #[inline(always)]
    pub const fn key(&self) -> u64 {
        self.0.int(KEY) as u64
    }

    /// The probability with which [`Map::Dropout`] drops an element, times 2³².
    #[inline(always)]
    pub const fn drop_threshold(&self) -> u32 {
        self.0.word(THRESHOLD_WORD)
    }

    /// The scalars of a member on floats. [`Params::scalars`] makes them for any dtype.
    #[inline]
    pub(crate) const fn floats([s0, s1, s2]: [f64; 3]) -> Self {
        let params = Params::NONE.with_float(0, s0).with_float(1, s1);
        Self(params.with_float(2, s2))
    }

    /// The numbers of [`Map::Dropout`], but for the key.
    #[inline]
    pub(crate) const fn dropout(scale: f64, threshold: u32) -> Self {
        let params = Params::NONE.with_float(0, scale);
        Self(params.with_word(THRESHOLD_WORD, threshold))
    }

    #[inline]
    pub(crate) const fn with_key(self, key: u64) -> Self {
        Self(self.0.with_bits(KEY, key))
    }

    #[inline(always)]
    pub(crate) const fn params(self) -> Params {
        self.0
    }
}
