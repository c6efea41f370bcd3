//! Operations on each element, and writes in place.

use crate::Tensor;

calls! {
    state;

    /// -x.
    fn dmt_neg(x: &Tensor) -> out: Tensor { x.neg() }

    /// |x|.
    fn dmt_abs(x: &Tensor) -> out: Tensor { x.abs() }

    /// -1, 0 or 1.
    fn dmt_sign(x: &Tensor) -> out: Tensor { x.sign() }

    /// x * x.
    fn dmt_square(x: &Tensor) -> out: Tensor { x.square() }

    /// The square root.
    fn dmt_sqrt(x: &Tensor) -> out: Tensor { x.sqrt() }

    /// 1 / sqrt(x).
    fn dmt_rsqrt(x: &Tensor) -> out: Tensor { x.rsqrt() }

    /// 1 / x.
    fn dmt_recip(x: &Tensor) -> out: Tensor { x.recip() }

    /// e to the power x.
    fn dmt_exp(x: &Tensor) -> out: Tensor { x.exp() }

    /// The natural logarithm.
    fn dmt_log(x: &Tensor) -> out: Tensor { x.log() }

    /// log(1 + x), accurate for tiny x.
    fn dmt_log1p(x: &Tensor) -> out: Tensor { x.log1p() }

    /// The sine of radians.
    fn dmt_sin(x: &Tensor) -> out: Tensor { x.sin() }

    /// The cosine of radians.
    fn dmt_cos(x: &Tensor) -> out: Tensor { x.cos() }

    /// The error function.
    fn dmt_erf(x: &Tensor) -> out: Tensor { x.erf() }

    /// Rounds down.
    fn dmt_floor(x: &Tensor) -> out: Tensor { x.floor() }

    /// Rounds up.
    fn dmt_ceil(x: &Tensor) -> out: Tensor { x.ceil() }

    /// Rounds to the nearest whole number, and a half to the even one.
    fn dmt_round(x: &Tensor) -> out: Tensor { x.round() }

    /// max(x, 0).
    fn dmt_relu(x: &Tensor) -> out: Tensor { x.relu() }

    /// The hyperbolic tangent.
    fn dmt_tanh(x: &Tensor) -> out: Tensor { x.tanh() }

    /// 1 / (1 + exp(-x)).
    fn dmt_sigmoid(x: &Tensor) -> out: Tensor { x.sigmoid() }

    /// x times the normal distribution function of x.
    fn dmt_gelu(x: &Tensor) -> out: Tensor { x.gelu() }

    /// x * sigmoid(x).
    fn dmt_silu(x: &Tensor) -> out: Tensor { x.silu() }

    /// log(1 + exp(x)).
    fn dmt_softplus(x: &Tensor) -> out: Tensor { x.softplus() }

    /// The tanh form of dmt_gelu.
    fn dmt_gelu_tanh(x: &Tensor) -> out: Tensor { x.gelu_tanh() }

    /// x limited to the range from 0 to 6.
    fn dmt_relu6(x: &Tensor) -> out: Tensor { x.relu6() }

    /// relu6(x + 3) / 6.
    fn dmt_hardsigmoid(x: &Tensor) -> out: Tensor { x.hardsigmoid() }

    /// x * hardsigmoid(x).
    fn dmt_hardswish(x: &Tensor) -> out: Tensor { x.hardswish() }

    /// x where it is positive, and alpha * (exp(x) - 1) elsewhere.
    fn dmt_elu(x: &Tensor, alpha: f64) -> out: Tensor { x.elu(alpha) }

    /// x where it is positive, and x times a slope elsewhere. `weight` holds one slope, or one for each
    /// channel of [batch, channels, ...].
    fn dmt_prelu(x: &Tensor, weight: &Tensor) -> out: Tensor { x.prelu(weight) }

    /// The first half of an axis times the sigmoid of the second.
    fn dmt_glu(x: &Tensor, axis: isize) -> out: Tensor { x.glu(axis) }

    /// Whether x is NaN, as bools.
    fn dmt_isnan(x: &Tensor) -> out: Tensor { x.isnan() }

    /// Whether x is infinite, as bools.
    fn dmt_isinf(x: &Tensor) -> out: Tensor { x.isinf() }

    /// Whether x is neither, as bools.
    fn dmt_isfinite(x: &Tensor) -> out: Tensor { x.isfinite() }

    /// Whether x is zero, as bools.
    fn dmt_logical_not(x: &Tensor) -> out: Tensor { x.logical_not() }

    /// ~x.
    fn dmt_bitwise_not(x: &Tensor) -> out: Tensor { x.bitwise_not() }

    /// x where it is positive, and slope * x elsewhere.
    fn dmt_leaky_relu(x: &Tensor, slope: f64) -> out: Tensor { x.leaky_relu(slope) }

    /// scale * x + shift.
    fn dmt_affine(x: &Tensor, scale: f64, shift: f64) -> out: Tensor { x.affine(scale, shift) }

    /// x to the power of a number.
    fn dmt_powf(x: &Tensor, exponent: f64) -> out: Tensor { x.powf(exponent) }

    /// x held between two limits.
    fn dmt_clamp(x: &Tensor, low: f64, high: f64) -> out: Tensor { x.clamp(low, high) }

    /// a + b.
    fn dmt_add(a: &Tensor, b: &Tensor) -> out: Tensor { a.add(b) }

    /// a - b.
    fn dmt_sub(a: &Tensor, b: &Tensor) -> out: Tensor { a.sub(b) }

    /// a * b.
    fn dmt_mul(a: &Tensor, b: &Tensor) -> out: Tensor { a.mul(b) }

    /// a / b. Integers truncate, and give 0 for a division by 0.
    fn dmt_div(a: &Tensor, b: &Tensor) -> out: Tensor { a.div(b) }

    /// a to the power b.
    fn dmt_pow(a: &Tensor, b: &Tensor) -> out: Tensor { a.pow(b) }

    /// The greater of a and b.
    fn dmt_maximum(a: &Tensor, b: &Tensor) -> out: Tensor { a.maximum(b) }

    /// The lesser of a and b.
    fn dmt_minimum(a: &Tensor, b: &Tensor) -> out: Tensor { a.minimum(b) }

    /// a == b, as bools.
    fn dmt_eq(a: &Tensor, b: &Tensor) -> out: Tensor { a.eq(b) }

    /// a != b, as bools.
    fn dmt_ne(a: &Tensor, b: &Tensor) -> out: Tensor { a.ne(b) }

    /// a < b, as bools.
    fn dmt_lt(a: &Tensor, b: &Tensor) -> out: Tensor { a.lt(b) }

    /// a <= b, as bools.
    fn dmt_le(a: &Tensor, b: &Tensor) -> out: Tensor { a.le(b) }

    /// a > b, as bools.
    fn dmt_gt(a: &Tensor, b: &Tensor) -> out: Tensor { a.gt(b) }

    /// a >= b, as bools.
    fn dmt_ge(a: &Tensor, b: &Tensor) -> out: Tensor { a.ge(b) }

    /// a && b, as bools.
    fn dmt_logical_and(a: &Tensor, b: &Tensor) -> out: Tensor { a.logical_and(b) }

    /// a || b, as bools.
    fn dmt_logical_or(a: &Tensor, b: &Tensor) -> out: Tensor { a.logical_or(b) }

    /// !a != !b, as bools.
    fn dmt_logical_xor(a: &Tensor, b: &Tensor) -> out: Tensor { a.logical_xor(b) }

    /// a & b.
    fn dmt_bitwise_and(a: &Tensor, b: &Tensor) -> out: Tensor { a.bitwise_and(b) }

    /// a | b.
    fn dmt_bitwise_or(a: &Tensor, b: &Tensor) -> out: Tensor { a.bitwise_or(b) }

    /// a ^ b.
    fn dmt_bitwise_xor(a: &Tensor, b: &Tensor) -> out: Tensor { a.bitwise_xor(b) }

    /// condition ? a : b, for a condition of bools.
    fn dmt_where(condition: &Tensor, a: &Tensor, b: &Tensor) -> out: Tensor {
        condition.where_cond(a, b)
    }

    /// mask ? value : x, for a mask of bools.
    fn dmt_masked_fill(x: &Tensor, mask: &Tensor, value: f64) -> out: Tensor {
        x.masked_fill(mask, value)
    }

    /// In place: x = value.
    fn dmt_fill(x: &Tensor, value: f64) { x.fill(value) }

    /// In place: x = source. The two may overlap.
    fn dmt_assign(x: &Tensor, source: &Tensor) { x.assign(source) }

    /// In place: x = alpha * a + beta * x. An axis on which x has dim 1 is summed over.
    fn dmt_add_to(x: &Tensor, a: &Tensor, alpha: f64, beta: f64) { x.add_to(a, alpha, beta) }

    /// In place: x = alpha * a * b + beta * x, summed likewise.
    fn dmt_add_product(x: &Tensor, a: &Tensor, b: &Tensor, alpha: f64, beta: f64) {
        x.add_product(a, b, alpha, beta)
    }

    /// In place: x *= a.
    fn dmt_mul_assign(x: &Tensor, a: &Tensor) { x.mul_assign(a) }

    /// In place: x /= a.
    fn dmt_div_assign(x: &Tensor, a: &Tensor) { x.div_assign(a) }
}
