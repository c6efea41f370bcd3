//! Elementary functions in fixed point. A number in "Qn" is an `i32` with `n` bits before the point
//! beside its sign, so Q0 reaches from -1 to just under 1.
//!
//! Better approximations exist, but results must equal TFLite Micro's, so each rounding is as there.

use super::{rounding_doubling_high_mul as mul, rounding_shift_right};

/// The nearest to 1 in Q0.
const ONE: i32 = i32::MAX;
const ONE_IN_Q2: i32 = 1 << 29;

/// `value · 2^bits`, saturated.
pub(super) fn saturating_shift_left(value: i32, bits: u32) -> i32 {
    (i64::from(value) << bits.min(32)).clamp(i32::MIN.into(), i32::MAX.into()) as i32
}

/// As [`Multiplier::apply`](super::Multiplier::apply), for any mantissa.
pub(super) fn rescale(value: i32, [mantissa, shift]: [i32; 2]) -> i32 {
    let scaled = mul(value.wrapping_shl(shift.max(0) as u32), mantissa);
    rounding_shift_right(scaled, shift.min(0).unsigned_abs())
}

/// `eˣ` in Q0, for `x ≤ 0` in Q4 or Q5.
pub(super) fn exp(x: i32, integer_bits: u32) -> i32 {
    /// `e^(−1/4)`, `e^(−1/2)`, `e⁻¹` and so on to `e⁻¹⁶`.
    const FACTORS: [i32; 7] = [
        1_672_461_947,
        1_302_514_674,
        790_015_084,
        290_630_308,
        39_332_535,
        720_401,
        242,
    ];
    const EXP_OF_MINUS_EIGHTH: i32 = 1_895_147_668;
    const THIRD: i32 = 715_827_883;
    if x == 0 {
        return ONE;
    }
    // `x` is a fraction in [−1/4, 0), less a whole number of quarters.
    let quarter_bit = 29 - integer_bits;
    let fraction = x | -1 << quarter_bit;
    let quarters = (fraction - x) >> quarter_bit;

    // Taylor's series about −1/8.
    let d = (fraction << integer_bits) + (1 << 28);
    let d2 = mul(d, d);
    let (d3, d4) = (mul(d2, d), mul(d2, d2));
    let higher = mul(rounding_shift_right(d4, 2) + d3, THIRD) + d2;
    let series = d + rounding_shift_right(higher, 1);
    let mut result = EXP_OF_MINUS_EIGHTH.wrapping_add(mul(EXP_OF_MINUS_EIGHTH, series));
    for (bit, factor) in FACTORS.into_iter().enumerate() {
        if quarters >> bit & 1 == 1 {
            result = mul(result, factor);
        }
    }
    result
}

/// 48/17 and −32/17 in Q2: the line from which Newton's method starts to find a reciprocal.
pub const RECIPROCAL_START: [i32; 2] = [1_515_870_810, -1_010_580_540];

/// `2 / (1 + x)` in Q2, for `x ≥ 0` in Q0.
fn two_over_one_plus(x: i32) -> i32 {
    let half = (x >> 1) + (1 << 30);
    let mut estimate = RECIPROCAL_START[0] + mul(half, RECIPROCAL_START[1]);
    for _ in 0..3 {
        let error = ONE_IN_Q2 - mul(half, estimate);
        estimate += saturating_shift_left(mul(estimate, error), 2);
    }
    estimate
}

/// For a positive `x`, whose top bit is worth `2ⁿ`: `2ⁿ / x` in Q0, and the zeros above that bit.
pub(super) fn reciprocal(x: i32) -> (i32, u32) {
    let zeros = x.leading_zeros();
    let fraction = x.wrapping_shl(zeros) & i32::MAX;
    (saturating_shift_left(two_over_one_plus(fraction), 1), zeros)
}

/// `1 / (1 + e⁻ˣ)` in Q0, for `x` in Q4.
pub(super) fn logistic(x: i32) -> i32 {
    let of_magnitude = saturating_shift_left(two_over_one_plus(exp(-x.saturating_abs(), 4)), 1);
    match x {
        0 => 1 << 30,
        1.. => of_magnitude,
        _ => ONE - of_magnitude,
    }
}

/// `tanh x` in Q0, for `x` in Q4.
pub(super) fn tanh(x: i32) -> i32 {
    // Read as Q5, the same bits are `2x`.
    let doubled_logistic = two_over_one_plus(exp(-x.saturating_abs(), 5));
    saturating_shift_left(doubled_logistic - ONE_IN_Q2, 2) * x.signum()
}

/// `√½` in Q0.
pub const SQRT_HALF: i32 = 1_518_500_250;

/// The mantissa and the shift of `1 / √x`, for a whole number. Below 1 it is 1.
pub(super) fn inverse_sqrt(x: i32) -> [i32; 2] {
    if x <= 1 {
        return [ONE, 0];
    }
    // Scale by a power of 4 into [2²⁷, 2²⁹), which halved is [1/4, 1) in Q3.
    let pairs = (x.leading_zeros() as i32 - 1) / 2 - 1;
    let scaled = if pairs < 0 { x >> 2 } else { x << (2 * pairs) };
    let half = rounding_shift_right(scaled >> 1, 1);
    let mut estimate = 1 << 28;
    for _ in 0..5 {
        let cube = saturating_shift_left(mul(mul(estimate, estimate), estimate), 6);
        estimate = saturating_shift_left(mul(3 << 27, estimate) - mul(half, cube), 3);
    }
    let (mantissa, shift) = (mul(estimate, SQRT_HALF), pairs - 11);
    [mantissa << shift.max(0), shift.min(0)]
}

/// In Q0: `ln 2`, `2^(−1/4)`, and the four coefficients of the logarithm's rational function.
pub const LOG_CONSTANTS: [i32; 6] = [
    1_488_522_236,
    1_805_811_301,
    117_049_297,
    127_690_142,
    1_057_819_769,
    638_450_708,
];

/// `ln x` in Q5, for `x ≥ 1` in Q12.
pub(super) fn log(x: i32) -> i32 {
    let [ln_2, centre, cubic, quadratic, constant, linear] = LOG_CONSTANTS;
    // Of two ways to write `x` as `r` times a power of √2, one has `r` from √½ to 1.
    let zeros = [x, mul(x, SQRT_HALF)].map(|it| it.leading_zeros().max(1) - 1);
    let [first, second] = zeros.map(|zeros| saturating_shift_left(x, zeros));
    let r = saturating_shift_left(mul(first, SQRT_HALF), 1).min(second);
    let quarters = (45 - 4 * zeros[0] as i32).max(47 - 4 * zeros[1] as i32);

    let mean = ((i64::from(r) + i64::from(centre) + 1) / 2) as i32;
    let q = 2 * (r - centre);
    let q2 = mul(q, q);
    let numerator = mul(q, r) + mul(mul(q, q2), cubic);
    let excess = mul(mean, constant + q + mul(quadratic, q2)) + mul(linear, q);
    let share = saturating_shift_left(two_over_one_plus(excess), 1);
    let in_q6 = mul(quarters << 23, ln_2) + mul(rounding_shift_right(numerator, 6), share);
    saturating_shift_left(in_q6, 1)
}
