//! The kernels of [`Map`](crate::device::Map), each named after its member.

use core::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};
use core::ops::{BitAnd, BitOr, BitXor, Not};

use super::number::{Arithmetic, no_kernel};
use super::real::{Real, logistic};
use super::staged;
use crate::Result;
use crate::device::{MapParams, Task};
use crate::meta::{DType, Element, Scalar};

/// Above this, softplus is the identity.
pub(crate) const SOFTPLUS_THRESHOLD: f64 = 20.0;
/// `1 / √(2π)`.
pub(crate) const NORMAL_PEAK: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2 / 2.0;

/// Evaluates `$body` with `$T` as the [`loop_dtype`] of `$dtype`, if it is one of those listed.
macro_rules! with_wide {
    ($dtype:expr, floats, $T:ident => $body:expr) => { with_wide!($dtype, [f32 f64], $T => $body) };
    ($dtype:expr, numbers, $T:ident => $body:expr) => { with_wide!($dtype, [f32 f64 i32 i64], $T => $body) };
    ($dtype:expr, bits, $T:ident => $body:expr) => { with_wide!($dtype, [i32 i64 bool], $T => $body) };
    ($dtype:expr, any, $T:ident => $body:expr) => { with_wide!($dtype, [f32 f64 i32 i64 bool], $T => $body) };
    ($dtype:expr, [$($type:ident)*], $T:ident => $body:expr) => {
        match loop_dtype($dtype) {
            $(<$type>::DTYPE if const { <$type>::DTYPE.is_built() } => { type $T = $type; $body })*
            _ => Err(no_kernel($dtype)),
        }
    };
}

/// The element type of the loop that serves `dtype`. It is the wide one, except that bools have loops of
/// their own, which give the results of i32 without converting.
#[inline]
fn loop_dtype(dtype: DType) -> DType {
    match dtype == DType::Bool || !dtype.is_built() {
        true => dtype,
        false => dtype.wide(),
    }
}

/// The dtype of the values. A mask comes before them, and the output may differ.
#[inline]
fn input_dtype(task: &Task<'_>) -> DType {
    task.inputs().last().unwrap_or(task.output()).dtype()
}

/// Defines kernels from formulas on elements of a type `T`. A formula names its inputs, with a `;`
/// before a last one that scalar 0 may stand for, and then in brackets its scalars.
macro_rules! kernels {
    ($($dtypes:ident: $Bound:ident { $(
        $name:ident($($input:ident $(: $Input:ty)?),* $(; $last:ident)?) $([$($scalar:ident),*])? = $formula:expr;
    )* })*) => {$($(
        pub(crate) unsafe fn $name(task: &Task<'_>) -> Result {
            #[inline]
            unsafe fn of<T: $Bound>(task: &Task<'_>) -> Result {
                $(let [$($scalar),*] = MapParams::of(task.params()).scalars::<T, _>();)?
                let stand_in = None::<T>$(.or({ let [$last] = MapParams::of(task.params()).scalars(); Some($last) }))?;
                let formula = move |($($input,)* $($last,)?): ($(kernels!(@type $($Input)?),)* $(kernels!(@T $last),)?)| $formula;
                // SAFETY: the caller's promise, and the member's types.
                unsafe { staged::map(task, stand_in, formula) }
            }
            // SAFETY: the caller's promise, with the type that the inputs compute in.
            with_wide!(input_dtype(task), $dtypes, T => unsafe { of::<T>(task) })
        }
    )*)*};
    (@type) => { T };
    (@type $Input:ty) => { $Input };
    (@T $last:ident) => { T };
}

trait Bits:
    Element + BitAnd<Output = Self> + BitOr<Output = Self> + BitXor<Output = Self> + Not<Output = Self>
{
}
impl Bits for i32 {}
impl Bits for i64 {}
impl Bits for bool {}

kernels! {
    any: Arithmetic {
        sign(x) = sign_of(x);
        add(a; b) = a.plus(b);
        mul(a; b) = a.times(b);
        maximum(a; b) = a.maximum(b);
        minimum(a; b) = a.minimum(b);
        eq(a; b) = a == b;
        ne(a; b) = a != b;
        lt(a; b) = a < b;
        le(a; b) = a <= b;
        gt(a; b) = a > b;
        ge(a; b) = a >= b;
        is_inf(x) = !x.is_finite() & !x.is_nan();
        is_finite(x) = x.is_finite();
        choose(mask: bool, a; b) = if mask { a } else { b };
        masked_fill(mask: bool, x)[value] = if mask { value } else { x };
    }
    numbers: Arithmetic {
        neg(x) = x.negated();
        abs(x) = x.magnitude();
        square(x) = x.times(x);
        affine(x)[scale, shift] = x.times(scale).plus(shift);
        scalar_over(x)[numerator] = numerator.over(x);
        clamp(x)[min, max] = x.greater(min).lesser(max);
        relu(x) = if x < T::ZERO { T::ZERO } else { x };
        sub(a; b) = a.minus(b);
        div(a; b) = a.over(b);
        pow(a; b) = a.power(b);
        remainder(a; b) = floored_remainder(a, b);
        floor_divide(a; b) = floored_quotient(a, b);
    }
    bits: Bits {
        bit_and(a; b) = a & b;
        bit_or(a; b) = a | b;
        bit_xor(a; b) = a ^ b;
        bit_not(x) = !x;
    }
    floats: Real {
        leaky_relu(x)[slope] = if x > T::ZERO { x } else { x * slope };
        exp(x) = x.exp();
        log(x) = x.ln();
        log1p(x) = x.ln_1p();
        sqrt(x) = x.sqrt();
        rsqrt(x) = T::ONE / x.sqrt();
        recip(x) = T::ONE / x;
        sin(x) = x.sin();
        cos(x) = x.cos();
        tanh(x) = x.tanh();
        atan2(a, b) = a.atan2(b);
        sigmoid(x) = logistic(x);
        erf(x) = x.erf();
        gelu(x) = x * normal_cdf(x);
        silu(x) = x / (T::ONE + (-x).exp());
        softplus(x) = if x > T::of(SOFTPLUS_THRESHOLD) { x } else { x.exp().ln_1p() };
        floor(x) = x.floor();
        ceil(x) = x.ceil();
        round(x) = x.round_ties_even();
        add_over_sqrt(a, b, c)[alpha, beta, eps] =
            alpha * (a / (b.sqrt() + eps)) + if beta == T::ZERO { beta } else { beta * c };

        relu_grad(g, y) = if y <= T::ZERO { T::ZERO } else { g };
        leaky_relu_grad(g, x)[slope] = if x > T::ZERO { g } else { g * slope };
        abs_grad(g, x) = g * sign_of(x);
        clamp_grad(g, x)[min, max] = if (x >= min) & (x <= max) { g } else { T::ZERO };
        tanh_grad(g, y) = g * (T::ONE - y * y);
        sigmoid_grad(g, y) = g * (T::ONE - y) * y;
        gelu_grad(g, x) = g * (normal_cdf(x) + x * (x * x * T::of(-0.5)).exp() * T::of(NORMAL_PEAK));
        silu_grad(g, x) = {
            let gate = logistic(x);
            g * gate * (T::ONE + x * (T::ONE - gate))
        };
        softplus_grad(g, x) = if x > T::of(SOFTPLUS_THRESHOLD) { g } else { g * logistic(x) };
        maximum_grad(g, a; b) = share_of_greater(g, a, b);
        minimum_grad(g, a; b) = share_of_greater(g, b, a);
    }
}

#[inline(always)]
fn sign_of<T: Arithmetic>(x: T) -> T {
    let step = |is_on| if is_on { T::ONE } else { T::ZERO };
    step(x > T::ZERO).minus(step(x < T::ZERO))
}

/// Whether the remainder of a truncating division shows that it rounded up.
#[inline(always)]
fn is_opposed<T: Arithmetic>(rest: T, divisor: T) -> bool {
    rest != T::ZERO && (rest < T::ZERO) != (divisor < T::ZERO)
}

#[inline(always)]
fn floored_remainder<T: Arithmetic>(a: T, b: T) -> T {
    let rest = a.modulo(b);
    if is_opposed(rest, b) {
        rest.plus(b)
    } else {
        rest
    }
}

/// `floor(a / b)` would be one too high where a quotient of floats rounds up to a whole number.
#[inline(always)]
fn floored_quotient<T: Arithmetic>(a: T, b: T) -> T {
    let (rest, plain) = (a.modulo(b), a.over(b));
    let mut quotient = a.minus(rest).over(b);
    if is_opposed(rest, b) {
        quotient = quotient.minus(T::ONE);
    }
    if b == T::ZERO {
        plain
    } else if quotient == T::ZERO {
        plain.times(T::ZERO)
    } else {
        quotient.nearest_whole()
    }
}

#[inline(always)]
fn normal_cdf<T: Real>(x: T) -> T {
    T::of(0.5) * (T::ONE + (x * T::of(FRAC_1_SQRT_2)).erf())
}

/// What `a` gets of the gradient of `maximum(a, b)`.
#[inline(always)]
fn share_of_greater<T: Real>(g: T, a: T, b: T) -> T {
    let share = if a == b { g * T::of(0.5) } else { g };
    if a < b { T::ZERO } else { share }
}

pub(crate) unsafe fn cast(task: &Task<'_>) -> Result {
    let (from, to) = (input_dtype(task), task.output().dtype());
    // SAFETY: the caller's promise, with the types that the two operands compute in.
    with_wide!(from, any, A => with_wide!(to, any, B => unsafe { cast_as::<A, B>(task) }))
}

unsafe fn cast_as<A: Element, B: Arithmetic>(task: &Task<'_>) -> Result {
    // Narrowing wraps, so a float must saturate at the stored type's limits before it.
    let saturates = const { A::DTYPE.is_float() && B::DTYPE.is_integer() };
    let [min, max] =
        integer_limits(task.output().dtype()).map(|end| B::from_scalar(Scalar::Int(end)));
    let formula = move |(x,): (A,)| {
        let converted = B::from_scalar(x.into());
        if saturates {
            converted.greater(min).lesser(max)
        } else {
            converted
        }
    };
    // SAFETY: the caller's promise.
    unsafe { staged::map(task, None::<A>, formula) }
}

/// The least and the greatest value of a dtype that is no float.
pub(crate) const fn integer_limits(dtype: DType) -> [i64; 2] {
    match dtype {
        DType::Bool => [0, 1],
        DType::U8 => [0, 255],
        signed => {
            let max = i64::MAX >> (64 - 8 * signed.size());
            [!max, max]
        }
    }
}
