//! Dense layers and convolutions in plain Rust. `examples/firmware/run loops` runs the same cases on
//! Arm's loops.

mod cases;
mod extremes;
mod gradients;
mod reference;

use cases::{REGION, Regions, Rng};
use demitasse_kernels::SizeError;
use demitasse_kernels::int8::{self, Dense, Layer, Multiplier, Quantization};
use extremes::LAYER;
use reference::Kind;

fn passes(case: impl Fn(u32, &mut Regions) -> bool) {
    let mut regions = Regions {
        input: &mut [0; REGION],
        weights: &mut [0; REGION],
        words: &mut [0; REGION / 4],
        multipliers: &mut [Multiplier::ZERO; REGION / 8],
        output: &mut [0; REGION],
    };
    for seed in 0..1000 {
        assert!(case(seed, &mut regions), "seed {seed}");
    }
}

#[test]
fn dense_layers_match_the_reference() {
    passes(cases::dense);
}

#[test]
fn packed_dense_layers_match_the_reference() {
    passes(cases::packed);
}

#[test]
fn convolutions_match_the_reference() {
    passes(|seed, regions| cases::convolution(Kind::Ordinary, seed, regions));
}

#[test]
fn depthwise_convolutions_match_the_reference() {
    passes(|seed, regions| cases::convolution(Kind::Depthwise, seed, regions));
}

#[test]
fn transposed_convolutions_match_the_reference() {
    passes(|seed, regions| cases::convolution(Kind::Transposed, seed, regions));
}

#[test]
fn long_sums_match_those_of_single_pairs() {
    passes(cases::sum);
}

#[test]
fn the_greatest_level_wins_where_a_clip_is_crossed() {
    let crossed = Quantization::new(1.0, 0).clamp(5.0, -5.0);
    let layer = Layer {
        weights: &[1],
        clip: crossed.clip,
        ..LAYER
    };
    let sizes = Dense {
        rows: 3,
        depth: 1,
        channels: 1,
    };
    let (input, mut output) = ([-9, 0, 9], [0; 3]);
    int8::dense(&sizes, &layer, 0, &input, &mut output).unwrap();
    assert_eq!(output, [-5; 3]);
    assert_eq!(input.map(|steps| crossed.level_at(steps.into())), output);
}

#[test]
fn a_multiplier_has_31_bits_and_a_range() {
    let words = |real| Multiplier::new(real).map(Multiplier::to_words);
    let two = |power| 2_f64.powi(power);
    assert_eq!(words(1.0), Some([1 << 30, 1]));
    assert_eq!(words(0.1), Some([1_717_986_918, -3]));
    assert_eq!(words(0.5 + two(-32)), Some([(1 << 30) + 1, 0]));
    assert_eq!(words(1.0 - two(-33)), Some([1 << 30, 1]));
    assert_eq!(words(two(-32)), Some([1 << 30, -31]));
    for tiny in [0.0, -0.0, 0.99 * two(-32), 1e-320] {
        assert_eq!(Multiplier::new(tiny), Some(Multiplier::ZERO));
    }
    for bad in [-1e-320, -1.0, two(31), f64::INFINITY, f64::NAN] {
        assert_eq!(words(bad), None);
    }
}

#[test]
fn scaling_rounds_twice() {
    let mut rng = Rng(1);
    for shift in -32..=31 {
        for _ in 0..500 {
            let any = (rng.word() >> 2 | 1 << 30) as i32;
            let multiplier = Multiplier::from_words([rng.pick(&[1 << 30, i32::MAX, any]), shift]);
            let any = rng.word() as i32 >> rng.below(32);
            let value = rng.pick(&[i32::MIN, i32::MAX, any, any, any]);
            let scaled = multiplier.apply(value);
            assert_eq!(i64::from(scaled), reference::scale(multiplier, value));
            assert_eq!(Multiplier::ZERO.apply(value), 0);
            if shift <= 0 {
                let high = int8::rounding_doubling_high_mul(value, multiplier.to_words()[0]);
                assert_eq!(int8::rounding_shift_right(high, -shift as u32), scaled);
            }
        }
    }
    assert_eq!(
        int8::rounding_doubling_high_mul(i32::MIN, i32::MIN),
        i32::MAX
    );
}

#[test]
fn a_wrong_length_is_named() {
    let sizes = Dense {
        rows: 1,
        depth: 2,
        channels: 2,
    };
    let error = |layer, input, output| {
        int8::dense(&sizes, &layer, 0, &vec![0; input], &mut vec![0; output]).unwrap_err()
    };
    assert_eq!(error(LAYER, 3, 2), SizeError::Input);
    assert_eq!(error(LAYER, 2, 1), SizeError::Output);
    assert_eq!(
        error(
            Layer {
                weights: &[1; 5],
                ..LAYER
            },
            2,
            2
        ),
        SizeError::Weights
    );
    assert_eq!(
        error(
            Layer {
                bias: Some(&[1]),
                ..LAYER
            },
            2,
            2
        ),
        SizeError::Bias
    );
    assert_eq!(
        error(
            Layer {
                multipliers: &[],
                ..LAYER
            },
            2,
            2
        ),
        SizeError::Scales
    );
}

#[test]
fn extreme_sizes_never_panic() {
    extremes::check();
}
