//! The elementwise leaves: a line for each operation.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use demitasse_core::device::{Map, Task};

use super::map::{MapLeaf, SumLeaf, matrix, short, sums};
use super::{FAR, NEAR};
use crate::vector::math::{cos, erf, exp, log, log1p, pow, sigmoid, sin, tanh};
use crate::vector::{Pair, Vector};

/// The rough picoseconds an element of an operation that only waits for the cache.
pub(crate) const LIGHT: usize = 200;

/// The leaves of a formula that can be a whole task.
#[derive(Clone, Copy)]
pub(crate) struct TaskLeaf<T> {
    pub(crate) matrix: MapLeaf<T>,
    /// For operands that are all runs of this length. It gives the same bits.
    pub(crate) short: unsafe fn(&Task<'_>, usize),
    /// As [`LIGHT`].
    pub(crate) cost: usize,
}

/// Runs one of the loops, on vectors of `$type`, with the formula `|inputs; scalars| result`.
macro_rules! run {
    ($loop:ident($($argument:expr),*), $type:ty, |$($input:ident),+ $(; $($scalar:ident),+)?| $result:expr) => {
        vectorized!(V, $loop(
            $($argument,)*
            #[cfg_attr(optimized, inline(always))]
            |[$($input),+]: [$type; _], [$($($scalar,)+)? ..]| $result,
        ))
    };
}

/// A [`TaskLeaf`] that takes `$weight` times as long as a light one.
macro_rules! task_leaf {
    ($type:ty, $ahead:expr, $weight:literal, $($formula:tt)*) => {
        TaskLeaf {
            matrix: |mapping| run!(matrix(mapping, $ahead), $type, $($formula)*),
            short: |task, len| run!(short(task, len), $type, $($formula)*),
            cost: $weight * LIGHT,
        }
    };
}

/// A leaf of little code, which takes one vector at a time.
macro_rules! plain {
    (| $($formula:tt)*) => { task_leaf!(V, 0, 1, | $($formula)*) };
    ($($weight_and_formula:tt)*) => { task_leaf!(V, 0, $($weight_and_formula)*) };
}

/// A common leaf that waits for memory. It takes two vectors at a time, as do those below.
macro_rules! streaming {
    ($($formula:tt)*) => { task_leaf!(Pair<V>, NEAR, 1, $($formula)*) };
}

/// A common leaf that computes for long.
macro_rules! heavy {
    ($($weight_and_formula:tt)*) => { task_leaf!(Pair<V>, FAR, $($weight_and_formula)*) };
}

/// A [`MapLeaf`] that is a step of an operation on lanes.
macro_rules! step {
    ($($formula:tt)*) => { |mapping| run!(matrix(mapping, FAR), Pair<V>, $($formula)*) };
}

/// A [`SumLeaf`].
macro_rules! summed {
    ($($formula:tt)*) => { |summing| run!(sums(summing), Pair<V>, $($formula)*) };
}

/// The leaves that copy, scale and add. `α` and `β` are scalars 0 and 1.
pub(crate) struct Blend<T> {
    pub(crate) copy: TaskLeaf<T>,
    pub(crate) add: TaskLeaf<T>,
    pub(crate) mul: TaskLeaf<T>,
    /// `α·a` and `α·a + β·c`, then the same for `a·b`.
    pub(crate) scaled: [[TaskLeaf<T>; 2]; 2],
}

pub(super) const fn blend<V: Vector>() -> Blend<V::Scalar> {
    Blend {
        copy: streaming!(|a| a),
        add: streaming!(|a, b| a + b),
        mul: streaming!(|a, b| a * b),
        scaled: [
            [
                plain!(|a; alpha| alpha * a),
                streaming!(|a, c; alpha, beta| alpha * a + beta * c),
            ],
            [
                plain!(|a, b; alpha| alpha * (a * b)),
                streaming!(|a, b, c; alpha, beta| alpha * (a * b) + beta * c),
            ],
        ],
    }
}

/// The elementwise steps of the operations on lanes.
pub(crate) struct LaneMaps<T> {
    pub(crate) differences: SumLeaf<T>,
    pub(crate) squared_differences: SumLeaf<T>,
    pub(crate) weighted_differences: SumLeaf<T>,
    pub(crate) exponentials: SumLeaf<T>,
    pub(crate) logistic_losses: SumLeaf<T>,
    pub(crate) shifted_exp: MapLeaf<T>,
    pub(crate) scaled_exp: MapLeaf<T>,
    pub(crate) softmax_grad: MapLeaf<T>,
    pub(crate) log_softmax: MapLeaf<T>,
    pub(crate) log_softmax_grad: MapLeaf<T>,
    pub(crate) normalize: MapLeaf<T>,
    pub(crate) normalize_grad: MapLeaf<T>,
    pub(crate) squared_loss_grad: MapLeaf<T>,
    pub(crate) logistic_loss_grad: MapLeaf<T>,
}

pub(super) const fn lane_maps<V: Vector>() -> LaneMaps<V::Scalar> {
    LaneMaps {
        differences: summed!(|a, b| a - b),
        squared_differences: summed!(|a, b| (a - b) * (a - b)),
        weighted_differences: summed!(|a, b, v, w| (a - b) * v * w),
        exponentials: summed!(|x, shift| exp(x - shift)),
        logistic_losses: summed!(|x, t| logistic_loss(x, t)),
        shifted_exp: step!(|x, shift| exp(x - shift)),
        scaled_exp: step!(|x, shift, scale, c| exp(x - shift) * scale + c),
        softmax_grad: step!(|y, g, dot, c| y * (g - dot) + c),
        log_softmax: step!(|x, shift, logarithm| (x - shift) - logarithm),
        log_softmax_grad: step!(|y, g, sum, c| (g - exp(y) * sum) + c),
        normalize: step!(|x, mean, scale, w, b| (x - mean) * scale * w + b),
        normalize_grad: step!(|x, mean, scale, g, w, shift, slope, c| {
            scale * (g * w - shift - (x - mean) * scale * slope) + c
        }),
        squared_loss_grad: step!(|x, t, c; share| ((x - t) + (x - t)) * share + c),
        logistic_loss_grad: step!(|x, t, c; share| (sigmoid(x) - t) * share + c),
    }
}

/// The leaves of the [`Map`]s whose operands are all of one float dtype. Each takes every input,
/// also one that a task may leave out.
pub(crate) struct Maps<T>([Option<TaskLeaf<T>>; 80]);

impl<T> Maps<T> {
    #[inline]
    pub(crate) fn get(&self, map: Map) -> Option<&TaskLeaf<T>> {
        self.0.get(map as usize)?.as_ref()
    }
}

macro_rules! table {
    ($($map:ident => $leaf:expr,)*) => {{
        let mut table = Maps([None; _]);
        $(table.0[Map::$map as usize] = Some($leaf);)*
        table
    }};
}

pub(super) const fn maps<V: Vector>() -> Maps<V::Scalar> {
    table! {
        Neg => plain!(|x| x.neg()),
        Abs => plain!(|x| x.abs()),
        Sign => plain!(|x| sign(x)),
        Square => plain!(|x| x * x),
        Affine => plain!(|x; scale, shift| x * scale + shift),
        ScalarOver => plain!(|x; top| top / x),
        Clamp => plain!(|x; least, most| x.maximum(least).minimum(most)),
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
        Add => blend::<V>().add,
        Sub => streaming!(|a, b| a - b),
        Mul => blend::<V>().mul,
        Div => plain!(|a, b| a / b),
        Pow => heavy!(12, |a, b| pow(a, b)),
        Maximum => plain!(|a, b| a.maximum(b)),
        Minimum => plain!(|a, b| a.minimum(b)),
        AddOverSqrt => plain!(2, |a, b, c; alpha, beta, epsilon| {
            alpha * (a / (b.sqrt() + epsilon)) + V::select(beta.equal(V::zero()), beta, beta * c)
        }),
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
    }
}

pub(super) fn comparison<V: Vector>(map: Map) -> Option<MapLeaf<V::Scalar>> {
    macro_rules! truth {
        ($($formula:tt)*) => { |mapping| run!(matrix(mapping, 0), Pair<V>, $($formula)*) };
    }
    Some(match map {
        Map::Eq => truth!(|a, b| Pair::select(a.equal(b), Pair::one(), Pair::zero())),
        Map::Ne => truth!(|a, b| Pair::select(a.equal(b), Pair::zero(), Pair::one())),
        Map::Lt => truth!(|a, b| Pair::select(a.less(b), Pair::one(), Pair::zero())),
        Map::Le => truth!(|a, b| Pair::select(a.less_or_equal(b), Pair::one(), Pair::zero())),
        Map::Gt => truth!(|a, b| Pair::select(b.less(a), Pair::one(), Pair::zero())),
        Map::Ge => truth!(|a, b| Pair::select(b.less_or_equal(a), Pair::one(), Pair::zero())),
        _ => return None,
    })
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
