use demitasse_core::Rng;

use super::{math, numbers};

/// Special values, numbers of every size, and many of a usual size.
fn samples(count: usize) -> Vec<f32> {
    let special = [
        0.0,
        0.5,
        1.0,
        2.0,
        2.5,
        3.0,
        1e-40,
        f32::MAX,
        f32::INFINITY,
        f32::NAN,
    ];
    let (mut all, mut rng) = (
        Vec::from_iter(special.iter().flat_map(|&x| [x, -x])),
        Rng::new(1),
    );
    for _ in 0..count {
        all.extend([f32::from_bits(rng.next_u32()), rng.next_f32() * 12.0 - 6.0]);
    }
    all
}

#[track_caller]
fn assert_close(name: &str, at: &[f32], got: f32, exact: f64, least: f32) {
    let want = exact as f32;
    let is_close = (got - want).abs() <= 1e-6 * want.abs().max(least) && want.is_finite();
    let is_same = got == want || (got.is_nan() && want.is_nan());
    assert!(is_close || is_same, "{name}{at:?} is {got}, not {want}");
}

#[test]
fn maths_agrees_with_the_standard_library() {
    type Case = (&'static str, fn(f32) -> f32, fn(f64) -> f64);
    let cases: [Case; 8] = [
        ("round", math::round, f64::round_ties_even),
        ("floor", math::floor, f64::floor),
        ("ceil", math::ceil, f64::ceil),
        ("sqrt", math::sqrt, f64::sqrt),
        ("exp", math::exp, f64::exp),
        ("ln", math::ln, f64::ln),
        ("ln_1p", math::ln_1p, f64::ln_1p),
        ("tanh", math::tanh, f64::tanh),
    ];
    for x in samples(5000) {
        for (name, ours, exact) in cases {
            assert_close(name, &[x], ours(x), exact(x.into()), f32::MIN_POSITIVE);
        }
        assert_close(
            "erf",
            &[x],
            math::erf(x),
            libm::erf(x.into()),
            f32::MIN_POSITIVE,
        );
        if x.abs() < 1e8 || !x.is_finite() {
            assert_close("sin", &[x], math::sin(x), f64::from(x).sin(), 0.1);
            assert_close("cos", &[x], math::cos(x), f64::from(x).cos(), 0.1);
        }
    }
    for x in samples(40) {
        for y in samples(40) {
            let (a, b) = (f64::from(x), f64::from(y));
            assert_close(
                "pow",
                &[x, y],
                math::pow(x, y),
                a.powf(b),
                f32::MIN_POSITIVE,
            );
            assert_close(
                "atan2",
                &[x, y],
                math::atan2(x, y),
                a.atan2(b),
                f32::MIN_POSITIVE,
            );
        }
    }
}

#[test]
fn random_numbers_are_those_of_the_generator() {
    let mut rng = Rng::new(7);
    assert_eq!(numbers::random_bits(7, 0), rng.next_u64());
    assert_eq!(rng.state(), 7_u64.wrapping_add(numbers::RANDOM_STEP));
    assert_eq!(numbers::random_bits(7, 1), rng.next_u64());
}
