//! The elementwise micro-kernels: a line for each operation.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, SQRT_2};

use demitasse_core::device::{Map, Task};

use super::map::{MapKernel, SumKernel, matrix, short, sums};
use super::{PREFETCH_FAR, PREFETCH_NEAR};
use crate::vector::math::{atan2, cos, erf, exp, fmod, log, log1p, pow, sigmoid, sin, tanh};
use crate::vector::{Float, Pair, Vector};

/// The rough picoseconds that an element takes in an operation that only waits for the cache.
pub(crate) const MEMORY_BOUND_COST: usize = 200;

/// The two micro-kernels of a formula that can be a whole task.
#[derive(Clone, Copy)]
pub(crate) struct ElementwiseKernel<T> {
    pub(crate) matrix: MapKernel<T>,
    /// For operands that are all contiguous runs of this length. It gives the same bits.
    pub(crate) short: unsafe fn(&Task<'_>, usize),
    /// The rough picoseconds of an element.
    pub(crate) cost: usize,
}

/// Runs one of the loops, on vectors of `$type`, with the formula `name: |inputs; scalars| result`.
macro_rules! run {
    ($loop:ident($($argument:expr),*), $type:ty, $name:ident: |$($input:ident),+ $(; $($scalar:ident),+)?| $result:expr) => {
        vectorized!(V, $name: $loop(
            $($argument,)*
            #[cfg_attr(optimized, inline(always))]
            |[$($input),+]: [$type; _], [$($($scalar,)+)? ..]| $result,
        ))
    };
}

/// An [`ElementwiseKernel`] that takes `$weight` times as long as a memory-bound one.
macro_rules! elementwise {
    ($type:ty, $prefetch:expr, $weight:literal, $($formula:tt)*) => {
        ElementwiseKernel {
            matrix: |args| run!(matrix(args, $prefetch), $type, $($formula)*),
            short: |task, len| run!(short(task, len), $type, $($formula)*),
            cost: $weight * MEMORY_BOUND_COST,
        }
    };
}

/// A kernel with the least code: one vector at a time, and no prefetching.
macro_rules! plain {
    ($name:ident: $weight:literal, $($formula:tt)*) => { elementwise!(V, 0, $weight, $name: $($formula)*) };
    ($($formula:tt)*) => { elementwise!(V, 0, 1, $($formula)*) };
}

/// A much-used kernel that waits for memory. It takes two vectors at a time, as do those below.
macro_rules! streaming {
    ($($formula:tt)*) => { elementwise!(Pair<V>, PREFETCH_NEAR, 1, $($formula)*) };
}

/// A much-used kernel that is bound by its arithmetic.
macro_rules! heavy {
    ($name:ident: $weight:literal, $($formula:tt)*) => { elementwise!(Pair<V>, PREFETCH_FAR, $weight, $name: $($formula)*) };
}

/// A [`MapKernel`] that is one step of a row-wise operation.
macro_rules! step {
    ($($formula:tt)*) => { |args| run!(matrix(args, PREFETCH_FAR), Pair<V>, $($formula)*) };
}

/// Such a step that waits for memory.
macro_rules! streaming_step {
    ($($formula:tt)*) => { |args| run!(matrix(args, PREFETCH_NEAR), Pair<V>, $($formula)*) };
}

/// A [`SumKernel`] that waits for memory. Its formula gives an array.
macro_rules! summed {
    ($($formula:tt)*) => { SumKernel(|args| run!(sums(args, PREFETCH_NEAR), Pair<V>, $($formula)*)) };
}

/// Such a kernel that is bound by its arithmetic.
macro_rules! heavy_summed {
    ($($formula:tt)*) => { SumKernel(|args| run!(sums(args, PREFETCH_FAR), Pair<V>, $($formula)*)) };
}

/// A struct of kernels, each of which a profile names after its field.
macro_rules! named_fields {
    ($Struct:ident { $($field:ident: $style:ident!($($formula:tt)*),)* }) => {
        $Struct { $($field: $style!($field: $($formula)*),)* }
    };
}

/// The kernels that copy, scale and add. `α` and `β` are scalars 0 and 1.
pub(crate) struct BasicKernels<T> {
    pub(crate) copy: ElementwiseKernel<T>,
    pub(crate) add: ElementwiseKernel<T>,
    pub(crate) mul: ElementwiseKernel<T>,
    pub(crate) div: ElementwiseKernel<T>,
    pub(crate) cube: ElementwiseKernel<T>,
    scale: ElementwiseKernel<T>,
    scale_add: ElementwiseKernel<T>,
    scale_product: ElementwiseKernel<T>,
    scale_product_add: ElementwiseKernel<T>,
}

impl<T> BasicKernels<T> {
    /// The kernel of `α·a`, or with two `factors` of `α·a·b`, plus `β·c` if there is an addend.
    #[inline]
    pub(crate) fn scaled(&self, factors: usize, has_addend: bool) -> &ElementwiseKernel<T> {
        match (factors, has_addend) {
            (1, false) => &self.scale,
            (1, true) => &self.scale_add,
            (_, false) => &self.scale_product,
            (_, true) => &self.scale_product_add,
        }
    }
}

pub(super) const fn basic<V: Vector>() -> BasicKernels<V::Scalar> {
    named_fields! { BasicKernels {
        copy: streaming!(|a| a),
        add: streaming!(|a, b| a + b),
        mul: streaming!(|a, b| a * b),
        div: streaming!(|a, b| a / b),
        cube: streaming!(|a| a * a * a),
        scale: plain!(|a; alpha| alpha * a),
        scale_add: streaming!(|a, c; alpha, beta| alpha * a + beta * c),
        scale_product: plain!(|a, b; alpha| alpha * (a * b)),
        scale_product_add: streaming!(|a, b, c; alpha, beta| alpha * (a * b) + beta * c),
    } }
}

/// The elementwise steps of softmax, the norms and the losses.
pub(crate) struct RowKernels<T> {
    pub(crate) differences: SumKernel<T>,
    pub(crate) squared_differences: SumKernel<T>,
    pub(crate) scaled_differences: SumKernel<T>,
    pub(crate) squared_scaled_differences: SumKernel<T>,
    pub(crate) weighted_differences: SumKernel<T>,
    pub(crate) gradient_moments: SumKernel<T, 3>,
    pub(crate) exponentials: SumKernel<T>,
    pub(crate) logistic_losses: SumKernel<T>,
    pub(crate) shifted_exp: MapKernel<T>,
    pub(crate) scaled_exp: MapKernel<T>,
    pub(crate) softmax_grad: MapKernel<T>,
    pub(crate) log_softmax: MapKernel<T>,
    pub(crate) log_softmax_grad: MapKernel<T>,
    pub(crate) normalize: MapKernel<T>,
    pub(crate) normalize_grad: MapKernel<T>,
    pub(crate) squared_loss_grad: MapKernel<T>,
    pub(crate) logistic_loss_grad: MapKernel<T>,
}

pub(super) const fn row_kernels<V: Vector>() -> RowKernels<V::Scalar> {
    named_fields! { RowKernels {
        differences: summed!(|a, b| [a - b]),
        squared_differences: summed!(|a, b| [(a - b) * (a - b)]),
        scaled_differences: summed!(|a, b, factor| [a * factor - b * factor]),
        squared_scaled_differences: summed!(|a, b, factor| {
            [(a * factor - b * factor) * (a * factor - b * factor)]
        }),
        weighted_differences: summed!(|g, x, mean, scale| [(x - mean) * scale * g]),
        gradient_moments: summed!(|g, x, mean, w| [(x - mean) * (x - mean), g * w, (x - mean) * w * g]),
        exponentials: heavy_summed!(|x, shift| [exp(x - shift)]),
        logistic_losses: heavy_summed!(|x, t| [logistic_loss(x, t)]),
        shifted_exp: step!(|x, shift| exp(x - shift)),
        scaled_exp: step!(|x, shift, scale, c| exp(x - shift) * scale + c),
        softmax_grad: step!(|y, g, dot, c| y * (g - dot) + c),
        log_softmax: step!(|x, shift, logarithm| (x - shift) - logarithm),
        log_softmax_grad: step!(|y, g, sum, c| (g - exp(y) * sum) + c),
        normalize: streaming_step!(|x, mean, scale, w, b| (x - mean) * scale * w + b),
        normalize_grad: streaming_step!(|x, mean, scale, g, w, shift, slope, c| {
            scale * (g * w - shift - (x - mean) * scale * slope) + c
        }),
        squared_loss_grad: step!(|x, t, c; share| ((x - t) + (x - t)) * share + c),
        logistic_loss_grad: step!(|x, t, c; share| (sigmoid(x) - t) * share + c),
    } }
}

/// The kernels of the [`Map`]s whose operands are all of one float dtype. Each takes every input,
/// also one that a task may leave out.
pub(crate) struct MapKernels<T>([Option<ElementwiseKernel<T>>; Map::ALL.len()]);

impl<T> MapKernels<T> {
    #[inline]
    pub(crate) fn get(&self, map: Map) -> Option<&ElementwiseKernel<T>> {
        self.0.get(map as usize)?.as_ref()
    }
}

/// A [`MapKernels`], each of which a profile names after its member.
macro_rules! table {
    ($($map:ident => $style:ident!($($formula:tt)*),)*) => {{
        let mut table = MapKernels([None; _]);
        $(table.0[Map::$map as usize] = Some($style!($map: $($formula)*));)*
        table
    }};
}

pub(super) const fn maps<V: Vector>() -> MapKernels<V::Scalar> {
    let mut maps = table! {
        Neg => plain!(|x| x.neg()),
        Abs => plain!(|x| x.abs()),
        Sign => plain!(|x| sign(x)),
        Square => plain!(|x| x * x),
        Affine => plain!(|x; scale, shift| x * scale + shift),
        ScalarOver => plain!(|x; top| top / x),
        Clamp => plain!(|x; least, most| x.greater(least).lesser(most)),
        Relu => streaming!(|x| Pair::select(x.less(Pair::zero()), Pair::zero(), x)),
        LeakyRelu => plain!(|x; slope| V::select(V::zero().less(x), x, x * slope)),
        Exp => heavy!(3, |x| exp(x)),
        Log => heavy!(3, |x| log(x)),
        Log1p => plain!(5, |x| log1p(x)),
        Sqrt => plain!(|x| x.sqrt()),
        Rsqrt => plain!(|x| V::one() / x.sqrt()),
        Recip => plain!(|x| V::one() / x),
        Tanh => heavy!(3, |x| tanh(x)),
        Sigmoid => heavy!(3, |x| sigmoid(x)),
        Sin => plain!(3, |x| sin(x)),
        Cos => plain!(3, |x| cos(x)),
        Erf => heavy!(6, |x| erf(x)),
        Gelu => heavy!(6, |x| x * normal_cdf(x)),
        Silu => heavy!(3, |x| x * sigmoid(x)),
        Softplus => plain!(8, |x| V::select(V::constant(20.0).less(x), x, log1p(exp(x)))),
        Floor => plain!(|x| x.floor()),
        Ceil => plain!(|x| x.neg().floor().neg()),
        Round => plain!(|x| x.round()),
        Sub => streaming!(|a, b| a - b),
        Div => plain!(|a, b| a / b),
        Pow => heavy!(12, |a, b| pow(a, b)),
        Maximum => plain!(|a, b| a.maximum(b)),
        Minimum => plain!(|a, b| a.minimum(b)),
        AddOverSqrt => plain!(2, |a, b, c; alpha, beta, epsilon| add_over_sqrt([a, b, c], [alpha, beta, epsilon])),
        ReluGrad => streaming!(|g, y| Pair::select(y.less_or_equal(Pair::zero()), Pair::zero(), g)),
        LeakyReluGrad => plain!(|g, x; slope| V::select(V::zero().less(x), g, g * slope)),
        AbsGrad => plain!(|g, x| g * sign(x)),
        ClampGrad => plain!(|g, x; least, most| {
            V::select(least.less_or_equal(x), V::select(x.less_or_equal(most), g, V::zero()), V::zero())
        }),
        TanhGrad => plain!(|g, y| g * (V::one() - y * y)),
        SigmoidGrad => plain!(|g, y| g * (V::one() - y) * y),
        GeluGrad => heavy!(8, |g, x| g * (normal_cdf(x) + x * normal_density(x))),
        SiluGrad => plain!(4, |g, x| {
            let sigma = sigmoid(x);
            g * sigma * (V::one() + x * (V::one() - sigma))
        }),
        SoftplusGrad => plain!(4, |g, x| V::select(V::constant(20.0).less(x), g, g * sigmoid(x))),
        MaximumGrad => plain!(|g, a, b| share_of_winner(g, a, b)),
        MinimumGrad => plain!(|g, a, b| share_of_winner(g, b, a)),
        Remainder => plain!(3, |a, b| floored_remainder(a, b)),
        FloorDivide => plain!(4, |a, b| floored_quotient(a, b)),
        Atan2 => plain!(5, |y, x| atan2(y, x)),

        // Each of these takes the steps of its composite's parts, and so has their bits.
        GeluTanh => heavy!(4, |x| x * gelu_gate(x)),
        GeluTanhGrad => plain!(5, |g, x| {
            let (gate, slope) = (gelu_gate(x), x * x * V::constant(3.0 * GELU_CUBIC) + V::constant(GELU_LINEAR));
            ((V::one() - gate) * gate * slope * x + gate) * g
        }),
        Hardsigmoid => plain!(|x| ramp(x)),
        HardsigmoidGrad => plain!(|g, x| times_ramp_slope(g, x)),
        Hardswish => plain!(|x| x * ramp(x)),
        HardswishGrad => plain!(2, |g, x| (ramp(x) + times_ramp_slope(x, x)) * g),
        Relu6Grad => plain!(|g, y| {
            V::select(y.less_or_equal(V::zero()), V::zero(), V::select(V::constant(6.0).less_or_equal(y), V::zero(), g))
        }),
        Elu => plain!(6, |x; alpha| {
            V::select(x.less_or_equal(V::zero()), tanh(x * V::constant(0.5)) * (exp(x) * alpha + alpha), x)
        }),
        EluGrad => plain!(3, |g, x; alpha| V::select(x.less_or_equal(V::zero()), exp(x) * alpha, V::one()) * g),
        LogAddExp => plain!(8, |a, b| {
            a.maximum(b) + log1p(exp(V::select(a.equal(b), V::zero(), (a - b).abs()).neg()))
        }),
        LogAddExpGrad => plain!(4, |g, a, b| sigmoid(a - b) * g),
        SmoothL1 => plain!(|x; beta| {
            V::select(beta.less_or_equal(x.abs()), x.abs() - V::constant(0.5) * beta, x * x / (beta + beta))
        }),
        SmoothL1Grad => plain!(|g, x; beta| g * V::select(beta.less_or_equal(x.abs()), sign(x), x / beta)),
    };
    maps.0[Map::Add as usize] = Some(basic::<V>().add);
    maps.0[Map::Mul as usize] = Some(basic::<V>().mul);
    maps
}

/// The kernel of a comparison or a choice by a mask. Its bools are staged, as 1 and 0.
pub(super) fn with_bools<V: Vector>(map: Map) -> Option<MapKernel<V::Scalar>> {
    macro_rules! truth {
        ($($formula:tt)*) => { |args| run!(matrix(args, 0), Pair<V>, $($formula)*) };
    }
    Some(match map {
        Map::Eq => truth!(Eq: |a, b| Pair::select(a.equal(b), Pair::one(), Pair::zero())),
        Map::Ne => truth!(Ne: |a, b| Pair::select(a.equal(b), Pair::zero(), Pair::one())),
        Map::Lt => truth!(Lt: |a, b| Pair::select(a.less(b), Pair::one(), Pair::zero())),
        Map::Le => truth!(Le: |a, b| Pair::select(a.less_or_equal(b), Pair::one(), Pair::zero())),
        Map::Gt => truth!(Gt: |a, b| Pair::select(b.less(a), Pair::one(), Pair::zero())),
        Map::Ge => truth!(Ge: |a, b| Pair::select(b.less_or_equal(a), Pair::one(), Pair::zero())),
        Map::Where => truth!(Where: |mask, a, b| Pair::select(mask.equal(Pair::zero()), b, a)),
        Map::MaskedFill => {
            truth!(MaskedFill: |mask, x; value| Pair::select(mask.equal(Pair::zero()), x, value))
        }
        _ => return None,
    })
}

/// The kernel of a map on the integers of the float's size, whose bits the vectors and the scalars
/// carry. A comparison gives the float 1 or 0.
pub(super) fn on_integers<V: Vector>(map: Map) -> Option<MapKernel<V::Scalar>> {
    macro_rules! table {
        ($($name:ident => $style:ident!(|$($input:ident),+ $(; $($scalar:ident),+)?| $result:expr),)*) => {
            match map {
                $(Map::$name => Some(|args| run!(matrix(args, 0), V, $name: |$($input),+ $(; $($scalar),+)?| {
                    each_lane(
                        [$($input),+ $($(, $scalar)+)?],
                        #[inline(always)]
                        |[$($input),+ $($(, $scalar)+)?]| $style!($result),
                    )
                })),)*
                Map::Where | Map::MaskedFill => with_bools::<V>(map),
                _ => None,
            }
        };
    }
    macro_rules! number {
        ($result:expr) => {
            $result
        };
    }
    macro_rules! truth {
        ($holds:expr) => {
            if $holds {
                V::Scalar::ONE
            } else {
                V::Scalar::ZERO
            }
            .carried()
        };
    }
    table! {
        Neg => number!(|x| -x),
        Abs => number!(|x| x.max(-x)),
        Affine => number!(|x; scale, shift| x * scale + shift),
        Clamp => number!(|x; least, most| x.max(least).min(most)),
        Add => number!(|a, b| a + b),
        Sub => number!(|a, b| a - b),
        Mul => number!(|a, b| a * b),
        Maximum => number!(|a, b| a.max(b)),
        Minimum => number!(|a, b| a.min(b)),
        BitAnd => number!(|a, b| a & b),
        BitOr => number!(|a, b| a | b),
        BitXor => number!(|a, b| a ^ b),
        Eq => truth!(|a, b| a == b),
        Ne => truth!(|a, b| a != b),
        Lt => truth!(|a, b| a < b),
        Le => truth!(|a, b| a <= b),
        Gt => truth!(|a, b| a > b),
        Ge => truth!(|a, b| a >= b),
    }
}

type Integer<V> = <<V as Vector>::Scalar as Float>::Integer;

/// Applies `f` to the integers in each lane. The compiler turns this into vector instructions.
#[cfg_attr(optimized, inline(always))]
fn each_lane<V: Vector, const N: usize>(
    inputs: [V; N],
    f: impl Fn([Integer<V>; N]) -> Integer<V>,
) -> V {
    let (mut result, mut arguments) = (V::zero(), [Integer::<V>::default(); N]);
    // SAFETY: a vector is its lanes side by side, and an integer is any bits of their size.
    unsafe {
        for lane in 0..V::LANES {
            for i in 0..N {
                arguments[i] = (&raw const inputs[i]).cast::<Integer<V>>().add(lane).read();
            }
            (&raw mut result)
                .cast::<Integer<V>>()
                .add(lane)
                .write(f(arguments));
        }
    }
    result
}

#[cfg_attr(optimized, inline(always))]
pub(super) fn add_over_sqrt<V: Vector>([a, b, c]: [V; 3], [alpha, beta, epsilon]: [V; 3]) -> V {
    alpha * (a / (b.sqrt() + epsilon)) + V::select(beta.equal(V::zero()), beta, beta * c)
}

/// `yes` where the remainder of a truncating division by `b` shows that it rounded up.
#[cfg_attr(optimized, inline(always))]
fn if_opposed<V: Vector>(rest: V, b: V, yes: V, no: V) -> V {
    V::select((rest ^ b.sign_bit()).less(V::zero()), yes, no)
}

#[cfg_attr(optimized, inline(always))]
fn floored_remainder<V: Vector>(a: V, b: V) -> V {
    let rest = fmod(a, b);
    if_opposed(rest, b, rest + b, rest)
}

#[cfg_attr(optimized, inline(always))]
fn floored_quotient<V: Vector>(a: V, b: V) -> V {
    let (rest, plain, zero) = (fmod(a, b), a / b, V::zero());
    let quotient = (a - rest) / b;
    let quotient = if_opposed(rest, b, quotient - V::one(), quotient);
    let below = quotient.floor();
    let nearest = V::select(
        V::constant(0.5).less(quotient - below),
        below + V::one(),
        below,
    );
    V::select(
        b.equal(zero),
        plain,
        V::select(quotient.equal(zero), plain * zero, nearest),
    )
}

/// The coefficients of `x` and `x³` in the argument of [`gelu_gate`]'s sigmoid.
pub(crate) const GELU_LINEAR: f64 = SQRT_2 * FRAC_2_SQRT_PI;
pub(crate) const GELU_CUBIC: f64 = 0.044715 * GELU_LINEAR;

#[cfg_attr(optimized, inline(always))]
fn gelu_gate<V: Vector>(x: V) -> V {
    sigmoid((x * x * V::constant(GELU_CUBIC) + V::constant(GELU_LINEAR)) * x)
}

/// Rises from 0 at -3 to 1 at 3.
#[cfg_attr(optimized, inline(always))]
fn ramp<V: Vector>(x: V) -> V {
    let (raised, six) = (x + V::constant(3.0), V::constant(6.0));
    V::select(raised.less(V::zero()), V::zero(), raised.at_most(six)) / six
}

#[cfg_attr(optimized, inline(always))]
fn times_ramp_slope<V: Vector>(factor: V, x: V) -> V {
    V::select(
        x.abs().less(V::constant(3.0)),
        factor / V::constant(6.0),
        V::zero(),
    )
}

#[cfg_attr(optimized, inline(always))]
fn sign<V: Vector>(x: V) -> V {
    V::select(V::zero().less(x.abs()), V::one() | x.sign_bit(), V::zero())
}

#[cfg_attr(optimized, inline(always))]
fn normal_cdf<V: Vector>(x: V) -> V {
    (V::one() + erf(x * V::constant(FRAC_1_SQRT_2))) * V::constant(0.5)
}

#[cfg_attr(optimized, inline(always))]
fn normal_density<V: Vector>(x: V) -> V {
    exp(x * x * V::constant(-0.5)) * V::constant(0.5 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2)
}

/// What of `g` goes to `a`, if the greater gets all and equals share.
#[cfg_attr(optimized, inline(always))]
fn share_of_winner<V: Vector>(g: V, a: V, b: V) -> V {
    V::select(
        a.less(b),
        V::zero(),
        V::select(a.equal(b), g * V::constant(0.5), g),
    )
}

/// The binary cross-entropy of a logit and a target.
#[cfg_attr(optimized, inline(always))]
fn logistic_loss<V: Vector>(x: V, t: V) -> V {
    let below = V::select(x.less(V::zero()), x, V::zero());
    ((V::one() - t) * x - below) + log1p(exp(x.abs().neg()))
}
