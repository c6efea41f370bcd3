//! Elementary functions on vectors, within 4 ulp and exact at zeros, infinities and NaN.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, FRAC_PI_4, LOG2_E, PI, SQRT_2};

use super::{Float, MOST_LANES, Vector};

/// By Horner's rule.
#[cfg_attr(optimized, inline(always))]
fn polynomial<V: Vector>(x: V, coefficients: &[f64]) -> V {
    let mut place = 0;
    let mut sum = V::constant(coefficients[place]);
    while place + 1 < coefficients.len() {
        place += 1;
        sum = sum.mul_add(x, V::constant(coefficients[place]));
    }
    sum
}

/// The number from which on floats are integers, so that adding one puts it in the lowest bits.
#[cfg_attr(optimized, inline(always))]
fn integers_from<V: Vector>() -> f64 {
    (1u64 << V::Scalar::MANTISSA_BITS) as f64
}

/// Adding this to a small number rounds it to an integer, whose exponent field is then in the
/// lowest bits. That is faster than rounding and converting.
#[cfg_attr(optimized, inline(always))]
fn rounder<V: Vector>() -> f64 {
    1.5 * integers_from::<V>() + V::Scalar::EXPONENT_BIAS
}

/// `exp(x)` as `2^n·(1 + q)`.
struct Exponential<V> {
    n: V,
    /// `n` plus the [`rounder`].
    field: V,
    q: V,
}

#[cfg_attr(optimized, inline(always))]
fn split_exp<V: Vector>(x: V) -> Exponential<V> {
    let ([high, low], rounder) = (V::Scalar::LN_2, V::constant(rounder::<V>()));
    let field = x.mul_add(V::constant(LOG2_E), rounder);
    let n = field - rounder;
    let r = n.mul_add(V::constant(-low), n.mul_add(V::constant(-high), x));
    Exponential {
        n,
        field,
        q: polynomial(r, V::Scalar::EXP).mul_add(r * r, r),
    }
}

/// Two factors of `2^n`, whose product reaches the subnormals and infinity.
#[cfg_attr(optimized, inline(always))]
fn halves_of_power<V: Vector>(n: V, field: V) -> [V; 2] {
    let half = n.mul_add(V::constant(0.5), V::constant(rounder::<V>()));
    let rest = (field - half) + V::constant(rounder::<V>());
    [half.low_bits_to_exponent(), rest.low_bits_to_exponent()]
}

#[cfg_attr(optimized, inline(always))]
pub(crate) fn exp<V: Vector>(x: V) -> V {
    let [least, most] = V::Scalar::EXP_RANGE;
    let Exponential { n, field, q } = split_exp(x.at_most(V::constant(most)));
    let [scale, rest] = halves_of_power(n, field);
    let result = q.mul_add(scale, scale) * rest;
    V::select(x.less(V::constant(least)), V::zero(), result)
}

#[cfg_attr(optimized, inline(always))]
pub(crate) fn tanh<V: Vector>(x: V) -> V {
    let size = x.abs().at_most(V::constant(V::Scalar::TANH_LIMIT));
    let Exponential { field, q, .. } = split_exp(size + size);
    let scale = field.low_bits_to_exponent();
    let exp_minus_one = q.mul_add(scale, scale - V::one());
    (exp_minus_one / (exp_minus_one + V::constant(2.0))) | x.sign_bit()
}

#[cfg_attr(optimized, inline(always))]
pub(crate) fn sigmoid<V: Vector>(x: V) -> V {
    let small = exp(x | V::constant(-0.0));
    V::select(x.less(V::zero()), small, V::one()) / (V::one() + small)
}

/// A positive `x` as `2^exponent·(1 + f)`, with `1 + f` between √½ and √2.
#[cfg_attr(optimized, inline(always))]
fn split_log<V: Vector>(x: V) -> (V, V) {
    let (one, integers) = (V::one(), integers_from::<V>());
    let subnormal = x.less(V::constant(V::Scalar::LEAST_NORMAL));
    let normal = x * V::select(subnormal, V::constant(integers), one);
    let bias = integers + V::Scalar::EXPONENT_BIAS;
    let bias = V::select(
        subnormal,
        V::constant(bias + f64::from(V::Scalar::MANTISSA_BITS)),
        V::constant(bias),
    );
    let exponent = (normal.exponent_to_low_bits() | V::constant(integers)) - bias;
    let mantissa = (normal & V::splat(V::Scalar::MANTISSA_MASK)) | one;
    let halve = V::constant(SQRT_2).less(mantissa);
    let exponent = exponent + V::select(halve, one, V::zero());
    let f = mantissa.mul_add(V::select(halve, V::constant(0.5), one), one.neg());
    (exponent, f)
}

#[cfg_attr(optimized, inline(always))]
pub(crate) fn log<V: Vector>(x: V) -> V {
    // The logarithm of 1 + f is 2·atanh(s).
    let (exponent, f) = split_log(x);
    let s = f / (f + V::constant(2.0));
    let square = s * s;
    // 2s is f − s·f, which keeps the largest term exact.
    let rest = s * polynomial(square, V::Scalar::LOG).mul_add(square, f.neg());
    let [high, low] = V::Scalar::LN_2;
    let finite = exponent.mul_add(
        V::constant(high),
        f + exponent.mul_add(V::constant(low), rest),
    );

    let positive = V::select(x.less(V::constant(f64::INFINITY)), finite, x);
    let otherwise = V::select(
        x.equal(V::zero()),
        V::constant(f64::NEG_INFINITY),
        V::constant(f64::NAN),
    );
    V::select(V::zero().less(x), positive, otherwise)
}

#[cfg_attr(optimized, inline(always))]
pub(crate) fn log1p<V: Vector>(x: V) -> V {
    let sum = V::one() + x;
    // What rounding the sum lost, to first order. It is NaN just where the logarithm is not finite.
    let lost = (x - (sum - V::one())) / sum;
    let result = log(sum) + V::select(lost.equal(lost), lost, V::zero());
    V::select(sum.equal(V::one()), x, result)
}

#[cfg_attr(optimized, inline(always))]
pub(crate) fn erf<V: Vector>(x: V) -> V {
    let (near_zero, tail) = (V::Scalar::ERF_NEAR_ZERO, V::Scalar::ERF_TAIL);
    let size = x.abs().at_most(V::constant(V::Scalar::ERF_LIMIT));
    let square = size * size;
    let small = polynomial(square, near_zero).mul_add(size, size);

    let Exponential { field, q, .. } = split_exp(square.neg());
    let scale = field.low_bits_to_exponent();
    let two = V::constant(2.0);
    let ratio = polynomial((size - two) / (size + two), tail);
    let large = q.mul_add(scale, scale).mul_add(ratio.neg(), V::one());
    V::select(size.less(V::one()), small, large) | x.sign_bit()
}

/// `result` in the `ordinary` lanes, and in the rare others what `exact` makes of the inputs.
#[cfg_attr(optimized, inline(always))]
fn patched<V: Vector>(ordinary: V::Mask, result: V, a: V, b: V, exact: fn(f64, f64) -> f64) -> V {
    #[cold]
    #[inline(never)]
    fn each_lane<T: Float>(a: &mut [T], b: &[T], exact: fn(f64, f64) -> f64) {
        for (a, b) in a.iter_mut().zip(b) {
            *a = T::from_f64(exact(a.into_f64(), b.into_f64()));
        }
    }
    if V::all(ordinary) {
        return result;
    }
    const { assert!(V::LANES <= 2 * MOST_LANES) };
    let [mut first, mut second] = [[V::Scalar::ZERO; 2 * MOST_LANES]; 2];
    // SAFETY: each array has room for a vector.
    unsafe {
        a.store(first.as_mut_ptr());
        b.store(second.as_mut_ptr());
        each_lane(&mut first[..V::LANES], &second, exact);
        V::select(ordinary, result, V::load(first.as_ptr()))
    }
}

#[cfg_attr(optimized, inline(always))]
fn is_whole<V: Vector>(x: V) -> V::Mask {
    x.equal(x.floor())
}

/// `sin(size + quarters·π/2)`, for a size from 0 to the limit of angles.
#[cfg_attr(optimized, inline(always))]
fn wave<V: Vector>(size: V, quarters: f64) -> V {
    let (n, [high, middle, low]) = ((size * V::constant(FRAC_2_PI)).round(), V::Scalar::HALF_PI);
    let r = n.mul_add(V::constant(-middle), n.mul_add(V::constant(-high), size));
    let r = n.mul_add(V::constant(-low), r);
    let square = r * r;
    let sine = (polynomial(square, V::Scalar::SIN) * square).mul_add(r, r);
    let cosine = polynomial(square, V::Scalar::COS).mul_add(square, V::one());
    let halves = n.mul_add(V::constant(0.5), V::constant(0.5 * quarters));
    let value = V::select(is_whole(halves), sine, cosine);
    V::select(
        is_whole(halves.floor() * V::constant(0.5)),
        value,
        value.neg(),
    )
}

#[cfg_attr(optimized, inline(always))]
pub(crate) fn sin<V: Vector>(x: V) -> V {
    let ordinary = x.abs().less(V::constant(V::Scalar::ANGLE_LIMIT));
    patched(ordinary, wave(x.abs(), 0.0) ^ x.sign_bit(), x, x, |x, _| {
        x.sin()
    })
}

#[cfg_attr(optimized, inline(always))]
pub(crate) fn cos<V: Vector>(x: V) -> V {
    let ordinary = x.abs().less(V::constant(V::Scalar::ANGLE_LIMIT));
    patched(ordinary, wave(x.abs(), 1.0), x, x, |x, _| x.cos())
}

/// The angle of `(x, y)`, from one of up to π/8 that is then turned and mirrored into place.
#[cfg_attr(optimized, inline(always))]
pub(crate) fn atan2<V: Vector>(y: V, x: V) -> V {
    let (rise, run) = (y.abs(), x.abs());
    let is_steep = run.less(rise);
    let (low, high) = (
        V::select(is_steep, run, rise),
        V::select(is_steep, rise, run),
    );
    let is_turned = (high * V::constant(SQRT_2 - 1.0)).less(low);
    let divisor = V::select(high.equal(V::zero()), V::one(), high);
    let t = V::select(is_turned, low - high, low) / V::select(is_turned, low + high, divisor);
    let angle = (polynomial(t * t, V::Scalar::ATAN) * (t * t)).mul_add(t, t);
    let angle = V::select(is_turned, angle + V::constant(FRAC_PI_4), angle);
    let angle = V::select(is_steep, V::constant(FRAC_PI_2) - angle, angle);
    let is_behind = (V::one() | x.sign_bit()).less(V::zero());
    let angle = V::select(is_behind, V::constant(PI) - angle, angle) | y.sign_bit();
    let ordinary = (rise + run).less(V::constant(f64::INFINITY));
    patched(ordinary, angle, y, x, f64::atan2)
}

/// Rust's `a % b`, which is exact.
#[cfg_attr(optimized, inline(always))]
pub(crate) fn fmod<V: Vector>(a: V, b: V) -> V {
    // Rounding can make this one too high, and what is left is exact even then.
    let quotient = (a.abs() / b.abs()).floor();
    let rest = quotient.neg().mul_add(b.abs(), a.abs());
    let rest = V::select(rest.less(V::zero()), rest + b.abs(), rest);
    // The product is NaN unless `b` is finite.
    let size = V::select(b.equal(V::zero()), b, b.mul_add(V::zero(), quotient));
    let ordinary = size.less(V::constant(integers_from::<V>()));
    patched(ordinary, rest | a.sign_bit(), a, b, |a, b| a % b)
}

/// The rounded sum of a number and a smaller one, and what the rounding lost.
#[cfg_attr(optimized, inline(always))]
fn exact_sum<V: Vector>(large: V, small: V) -> (V, V) {
    let sum = large + small;
    (sum, small - (sum - large))
}

/// As [`exact_sum`], for any product.
#[cfg_attr(optimized, inline(always))]
fn exact_product<V: Vector>(a: V, b: V) -> (V, V) {
    let product = a * b;
    (product, a.mul_add(b, product.neg()))
}

/// The logarithm of a positive number, as a sum of two that has about ten more bits.
#[cfg_attr(optimized, inline(always))]
fn long_log<V: Vector>(x: V) -> (V, V) {
    let ((exponent, f), [high, low]) = (split_log(x), V::Scalar::LN_2);
    let (divisor, divisor_rest) = exact_sum(V::constant(2.0), f);
    let s = f / divisor;
    // The error of 2s, since 1 − s is 2 over the divisor.
    let error = (s.neg().mul_add(divisor, f) - s * divisor_rest) * (V::one() - s);
    let (square, square_rest) = exact_product(s, s);
    let (cube, cube_rest) = exact_product(square, s);
    let two_thirds = V::constant(2.0 / 3.0);
    let (second, second_rest) = exact_product(cube, two_thirds);
    let (sum, sum_rest) = exact_sum(s + s, second);
    let (total, total_rest) = exact_sum(exponent * V::constant(high), sum);

    let tail = polynomial(square, V::Scalar::LONG_LOG)
        .mul_add(square, V::constant(V::Scalar::TWO_THIRDS_REST));
    let rest = square_rest
        .mul_add(s, cube_rest)
        .mul_add(two_thirds, second_rest + sum_rest);
    let rest = cube.mul_add(tail, rest + error.mul_add(square, error) + total_rest);
    exact_sum(total, exponent.mul_add(V::constant(low), rest))
}

/// `exp(x + rest)`, close enough to be exact wherever a float can hold it.
#[cfg_attr(optimized, inline(always))]
fn long_exp<V: Vector>(x: V, rest: V) -> V {
    let ([least, most], [high, low]) = (V::Scalar::EXP_RANGE, V::Scalar::LN_2);
    let rest = V::select(x.less(V::constant(most)), rest, V::zero());
    let x = x.at_most(V::constant(most));
    let Exponential { n, field, .. } = split_exp(x);
    let (r, r_rest) = exact_sum(
        n.mul_add(V::constant(-high), x),
        n.mul_add(V::constant(-low), rest),
    );
    let (sum, sum_rest) = exact_sum(V::one(), r);
    let tail = polynomial(r, V::Scalar::LONG_EXP).mul_add(r * r, r_rest.mul_add(sum, sum_rest));
    let [first, second] = halves_of_power(n, field);
    V::select(
        x.less(V::constant(least)),
        V::zero(),
        (sum + tail) * first * second,
    )
}

#[cfg_attr(optimized, inline(always))]
pub(crate) fn pow<V: Vector>(a: V, b: V) -> V {
    let (is_cube, cube, zero) = (b.equal(V::constant(3.0)), a * a * a, V::zero());
    if V::all(is_cube) {
        return cube;
    }
    let (logarithm, logarithm_rest) = long_log(a.abs());
    let (product, product_rest) = exact_product(logarithm, b);
    let size = long_exp(product, logarithm_rest.mul_add(b, product_rest));

    let of_zero = V::select(b.less(zero), V::constant(f64::INFINITY), zero);
    let size = V::select(
        a.equal(zero),
        V::select(b.equal(zero), V::one(), of_zero),
        size,
    );
    let of_whole = V::select(is_whole(b * V::constant(0.5)), size, size | a.sign_bit());
    let of_fraction = V::select(a.less(zero), V::constant(f64::NAN), size);
    let result = V::select(is_whole(b), of_whole, of_fraction);
    // The sum is NaN unless `a` is finite.
    let ordinary = a.mul_add(zero, b.abs()).less(V::constant(1e30));
    V::select(is_cube, cube, patched(ordinary, result, a, b, f64::powf))
}
