//! The functions of `f32` that `core` lacks, to a few units in the last place.

use core::f64::consts::{FRAC_1_PI, FRAC_PI_2, LN_2, LOG2_E, PI, SQRT_2};

/// Adding this and taking it away again rounds a smaller number to a whole one, with ties to even.
const WHOLE: f32 = 8_388_608.0;
const WHOLE_F64: f64 = 4_503_599_627_370_496.0;
/// The part of ln 2 whose product with any exponent is exact, and the rest.
const LN_2_PARTS: [f32; 2] = [355.0 / 512.0, (LN_2 - 355.0 / 512.0) as f32];

pub fn round(x: f32) -> f32 {
    let magnitude = x.abs();
    if magnitude < WHOLE {
        (magnitude + WHOLE - WHOLE).copysign(x)
    } else {
        x
    }
}

pub fn floor(x: f32) -> f32 {
    let nearest = round(x);
    if nearest > x { nearest - 1.0 } else { nearest }
}

pub fn ceil(x: f32) -> f32 {
    -floor(-x)
}

/// It has the sign of `b`.
pub fn remainder(a: f32, b: f32) -> f32 {
    let rest = a % b;
    if rest != 0.0 && (rest < 0.0) != (b < 0.0) {
        rest + b
    } else {
        rest
    }
}

pub fn floor_divide(a: f32, b: f32) -> f32 {
    let rest = a % b;
    let quotient = (a - rest) / b - f32::from(rest != 0.0 && (rest < 0.0) != (b < 0.0));
    let below = floor(quotient);
    match (b == 0.0, quotient == 0.0) {
        (true, _) => a / b,
        (_, true) => a / b * 0.0,
        _ => below + f32::from(quotient - below > 0.5),
    }
}

pub fn sqrt(x: f32) -> f32 {
    super::kernels::float::hardware_sqrt(x).unwrap_or_else(|| sqrt_f64(x.into()) as f32)
}

/// Newton's method, from a guess that halves the exponent. `x` is not subnormal.
pub fn sqrt_f64(x: f64) -> f64 {
    if !(x > 0.0 && x.is_finite()) {
        return if x < 0.0 { f64::NAN } else { x };
    }
    let guess = f64::from_bits((x.to_bits() + 1f64.to_bits()) / 2);
    (0..4).fold(guess, |root, _| 0.5 * (root + x / root))
}

/// `eʳ − 1`, for `|r|` up to half of ln 2.
#[inline(always)]
fn exp_m1_near_zero(r: f32) -> f32 {
    let tail = 1.0 / 24.0 + r * (1.0 / 120.0 + r * (1.0 / 720.0 + r * (1.0 / 5040.0)));
    r + r * r * (0.5 + r * (1.0 / 6.0 + r * tail))
}

pub fn exp(x: f32) -> f32 {
    let whole = x * LOG2_E as f32 + 1.5 * WHOLE - 1.5 * WHOLE;
    let rest = x - whole * LN_2_PARTS[0] - whole * LN_2_PARTS[1];
    let (power, two_to) = (whole as i32, |n: i32| {
        f32::from_bits(((n + 127) as u32) << 23)
    });
    let near_one = 1.0 + exp_m1_near_zero(rest);
    if (-126..128).contains(&power) {
        return near_one * two_to(power);
    }
    if x.abs() > 150.0 {
        return if x < 0.0 { 0.0 } else { f32::INFINITY };
    }
    // In two factors, since the power itself is out of range.
    near_one * two_to(power >> 1) * two_to(power - (power >> 1))
}

pub fn ln(x: f32) -> f32 {
    if x <= 0.0 {
        return if x == 0.0 {
            f32::NEG_INFINITY
        } else {
            f32::NAN
        };
    }
    if !x.is_finite() {
        return x;
    }
    let (normal, gained) = if x.is_normal() {
        (x, 0)
    } else {
        (x * WHOLE, 23)
    };
    let above = normal.to_bits() as i32 - (SQRT_2 as f32 / 2.0).to_bits() as i32;
    let near_one = f32::from_bits((normal.to_bits() as i32 - (above >> 23 << 23)) as u32);
    let (power, s) = (
        ((above >> 23) - gained) as f32,
        (near_one - 1.0) / (near_one + 1.0),
    );
    let z = s * s;
    let series =
        2.0 * s + s * z * (2.0 / 3.0 + z * (2.0 / 5.0 + z * (2.0 / 7.0 + z * (2.0 / 9.0))));
    power * LN_2_PARTS[0] + (power * LN_2_PARTS[1] + series)
}

pub fn ln_1p(x: f32) -> f32 {
    let sum = 1.0 + x;
    // The quotient undoes the rounding of the sum.
    if sum == 1.0 || x == f32::INFINITY {
        x
    } else {
        ln(sum) * (x / (sum - 1.0))
    }
}

pub fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

pub fn tanh(x: f32) -> f32 {
    let doubled = -2.0 * x.abs();
    let less_one = if doubled > -0.34 {
        exp_m1_near_zero(doubled)
    } else {
        exp(doubled) - 1.0
    };
    (less_one / (less_one + 2.0)).copysign(x)
}

/// By `erf x = 2/√π · exp(−x²) · Σ x·(2x²)ⁿ / (1·3·…·(2n + 1))`, whose terms do not cancel.
pub fn erf(x: f32) -> f32 {
    if x.abs() >= 3.9 {
        return 1f32.copysign(x);
    }
    let (square, mut term, mut sum, mut odd) = (x * x, x, x, 1.0);
    while term.abs() > sum.abs() * 1e-8 {
        odd += 2.0;
        term *= 2.0 * square / odd;
        sum += term;
    }
    (core::f32::consts::FRAC_2_SQRT_PI * exp(-square) * sum).clamp(-1.0, 1.0)
}

/// The share of a standard normal distribution that is below `x`.
pub fn normal_cdf(x: f32) -> f32 {
    0.5 * (1.0 + erf(x * core::f32::consts::FRAC_1_SQRT_2))
}

// The rest are rare in models, and so are short where they could be fast: they sum series in f64.

fn round_f64(x: f64) -> f64 {
    (x.abs() + WHOLE_F64 - WHOLE_F64).copysign(x)
}

/// `sin(x + half_turns · π)`. Beyond 10⁸, the error in π shows in the result.
fn shifted_sine(x: f32, half_turns: f64) -> f32 {
    let x = f64::from(x) % (WHOLE_F64 / 4.0);
    let turns = round_f64(x * FRAC_1_PI + half_turns);
    let rest = x - (turns - half_turns) * PI;
    let inner = |sum, n: i32| 1.0 - sum * rest * rest / f64::from(2 * n * (2 * n + 1));
    let sine = rest * (1..8).rev().fold(1.0, inner);
    (if turns as i64 & 1 == 0 { sine } else { -sine }) as f32
}

pub fn sin(x: f32) -> f32 {
    if x == 0.0 { x } else { shifted_sine(x, 0.0) }
}

pub fn cos(x: f32) -> f32 {
    shifted_sine(x, 0.5)
}

/// `Σ s·zⁿ / (2n + 1)`: the inverse hyperbolic tangent of `s` if `z` is `s²`, and its arctangent if
/// `z` is `−s²`.
fn odd_series(s: f64, z: f64) -> f64 {
    s * (0..12)
        .rev()
        .fold(0.0, |sum, n| sum * z + 1.0 / f64::from(2 * n + 1))
}

pub fn atan2(y: f32, x: f32) -> f32 {
    let (rise, run) = (f64::from(y.abs()), f64::from(x.abs()));
    let slope = match (rise == run, rise > run) {
        (true, _) => f64::from(rise != 0.0),
        (_, true) => run / rise,
        _ => rise / run,
    };
    let half = slope / (1.0 + sqrt_f64(1.0 + slope * slope));
    let angle = 2.0 * odd_series(half, -half * half);
    let angle = if rise > run { FRAC_PI_2 - angle } else { angle };
    ((if x.is_sign_negative() {
        PI - angle
    } else {
        angle
    }) as f32)
        .copysign(y)
}

pub fn pow(x: f32, y: f32) -> f32 {
    if y == 0.0 || x == 1.0 || (x == -1.0 && y.is_infinite()) {
        return 1.0;
    }
    if y == 2.0 {
        return x * x;
    }
    if x.is_nan() || y.is_nan() || (x < 0.0 && x.is_finite() && round(y) != y) {
        return f32::NAN;
    }
    let magnitude = f64::from(x.abs());
    let log = if x == 0.0 || x.is_infinite() {
        ln(x.abs()).into()
    } else {
        let power = (magnitude.to_bits() as i64 - (SQRT_2 / 2.0).to_bits() as i64) >> 52;
        let near_one = f64::from_bits((magnitude.to_bits() as i64 - (power << 52)) as u64);
        let s = (near_one - 1.0) / (near_one + 1.0);
        power as f64 * LN_2 + 2.0 * odd_series(s, s * s)
    };
    let product = (log * f64::from(y)).clamp(-200.0, 200.0);
    let whole = round_f64(product * LOG2_E);
    let rest = product - whole * LN_2;
    let series = (1..11)
        .rev()
        .fold(1.0, |sum, n| 1.0 + sum * rest / f64::from(n));
    let result = (series * f64::from_bits(((whole as i64 + 1023) as u64) << 52)) as f32;
    let is_odd = round(y) == y && round(y / 2.0) != y / 2.0;
    if is_odd { result.copysign(x) } else { result }
}
