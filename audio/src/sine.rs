//! The sine that the tables are made from. That of `libm` computes in f64, which a Cortex-M4F does
//! in software, at a cost in flash.

use core::f32::consts::PI;

/// `sin(π·x)`, for `x` from 0 to 2²⁴.
pub fn sin_pi(x: f32) -> f32 {
    let half_turns = x as u32;
    let fraction = x - half_turns as f32;
    let angle = PI * fraction.min(1.0 - fraction);
    // Taylor's series by Horner's rule. At π/2 the first term left out is below 10⁻⁹.
    let step = |rest, n: u8| 1.0 - angle * angle / f32::from(2 * n * (2 * n + 1)) * rest;
    let sine = angle * (1..7).rev().fold(1.0, step);
    if half_turns & 1 == 0 { sine } else { -sine }
}

#[test]
fn it_is_within_two_roundings_of_the_sine() {
    for x in (0..50_000).map(|i| i as f32 / 9973.0) {
        let exact = libm::sin(core::f64::consts::PI * f64::from(x));
        assert!((f64::from(sin_pi(x)) - exact).abs() < 2.0 * f64::from(f32::EPSILON));
    }
}
