//! The f32 loops. `examples/firmware/run loops` runs the same cases on Arm.

mod cases;
mod extremes;

use demitasse_kernels::float::{self, Layout};
use demitasse_kernels::{Axis, Convolution, SizeError};

#[test]
fn convolutions_and_gradients_match_their_definition() {
    let mut memory = [[0.0; 1100]; 5];
    let regions = &mut memory.each_mut().map(|region| &mut region[..]);
    for seed in 0..2000 {
        assert!(cases::convolution(seed, regions), "seed {seed}");
    }
}

#[test]
fn halves_widen_exactly() {
    assert!(cases::halves_widen_exactly());
}

#[test]
fn extreme_sizes_are_refused_or_right() {
    extremes::check();
}

const fn pointwise(batch: usize, height: usize, width: usize) -> Convolution {
    Convolution {
        batch,
        height: Axis::pointwise(height),
        width: Axis::pointwise(width),
        in_channels: 1,
        out_channels: 1,
        groups: 1,
    }
}

#[test]
fn a_long_sum_is_blocked() {
    // One after another, these terms would be off by a hundredth.
    let (sizes, mut sum) = (pointwise(4, 500, 500), [0.0]);
    let (tenths, ones) = (vec![0.1; 1_000_000], vec![1.0; 1_000_000]);
    float::convolve_weight_gradient(&sizes, Layout::ChannelsLast, &tenths, &ones, &mut sum)
        .unwrap();
    assert!((sum[0] / 1e5 - 1.0).abs() < 5e-6, "{sum:?}");
}

#[test]
fn long_sums_keep_the_outputs_of_a_tile_apart() {
    // More than 128 blocks of 128 terms, for whole tiles and for a row and a column beside them.
    const LEN: usize = 20_000;
    let sizes = Convolution {
        in_channels: 5,
        out_channels: 9,
        ..pointwise(1, 1, LEN)
    };
    let image = |channels: usize| -> Vec<f32> {
        let value = |i: usize| (i / LEN + i % 3) as f32;
        (0..channels * LEN).map(value).collect()
    };
    let (x, dy, mut dw) = (image(5), image(9), [0.0; 45]);
    float::convolve_weight_gradient(&sizes, Layout::ChannelsFirst, &x, &dy, &mut dw).unwrap();
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    let want = (dy.chunks(LEN)).flat_map(|dy| x.chunks(LEN).map(move |x| dot(x, dy)));
    assert_eq!(dw.to_vec(), want.collect::<Vec<_>>());
}

#[test]
fn taps_that_reach_nothing_cost_nothing() {
    // Each window has one tap on the input. Trying every tap of each would take 10¹¹ steps.
    const LEN: usize = 1 << 18;
    let mut sizes = pointwise(1, 1, LEN);
    (sizes.width.input, sizes.width.kernel, sizes.width.padding) = (1, LEN, LEN - 1);
    let (layout, mut y) = (Layout::ChannelsFirst, vec![0.0; LEN]);
    let ramp: Vec<f32> = (0..LEN).map(|i| i as f32).collect();
    float::convolve(&sizes, layout, &[1.0], &ramp, None, &mut y).unwrap();
    assert!(y.iter().eq(ramp.iter().rev()));
    float::convolve_weight_gradient(&sizes, layout, &[1.0], &ramp, &mut y).unwrap();
    assert!(y.iter().eq(ramp.iter().rev()));
    (sizes.width.input, sizes.width.output, sizes.width.padding) = (LEN, 1, 0);
    float::convolve_input_gradient(&sizes, layout, &[1.0], &ramp, &mut y).unwrap();
    assert_eq!(y, ramp);
}

#[test]
fn an_empty_input_gives_zeros_or_the_bias() {
    let layout = Layout::ChannelsFirst;
    for sizes in [pointwise(0, 2, 2), pointwise(2, 0, 2), pointwise(2, 2, 0)] {
        let mut sum = [1.0];
        float::convolve_weight_gradient(&sizes, layout, &[], &[], &mut sum).unwrap();
        assert_eq!(sum, [0.0]);
        float::convolve(&sizes, layout, &[], &[1.0], None, &mut []).unwrap();
        float::convolve_input_gradient(&sizes, layout, &[], &[1.0], &mut []).unwrap();
    }
    let (mut sizes, mut y) = (pointwise(1, 1, 2), [0.0; 2]);
    sizes.width.input = 0;
    float::convolve(&sizes, layout, &[], &[1.0], Some(&[3.0]), &mut y).unwrap();
    assert_eq!(y, [3.0; 2]);
}

#[test]
fn a_wrong_length_is_named() {
    let error = |[x, w, bias, y]: [usize; 4]| {
        let (sizes, zeros) = (pointwise(1, 1, 2), [0.0_f32; 3]);
        let (x, w, bias) = (&zeros[..x], &zeros[..w], Some(&zeros[..bias]));
        float::convolve(&sizes, Layout::ChannelsLast, x, w, bias, &mut vec![0.0; y]).unwrap_err()
    };
    assert_eq!(error([3, 1, 1, 2]), SizeError::Input);
    assert_eq!(error([2, 2, 1, 2]), SizeError::Weights);
    assert_eq!(error([2, 1, 0, 2]), SizeError::Bias);
    assert_eq!(error([2, 1, 1, 1]), SizeError::Output);
}
