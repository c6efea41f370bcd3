//! What backward needs of a layer. Small integers and powers of two make every order of a sum exact.

use demitasse_kernels::int8::{self, ScaledWeights};
use demitasse_kernels::{Axis, Convolution, SizeError};

use crate::cases::Rng;

/// Each position of the output and tap of its window, with the position of the input under it.
fn links(axis: Axis) -> impl Iterator<Item = [usize; 3]> {
    let pairs = (0..axis.output).flat_map(move |at| (0..axis.kernel).map(move |tap| (at, tap)));
    pairs.filter_map(move |(at, tap)| {
        let source = (at * axis.stride + tap * axis.dilation).checked_sub(axis.padding)?;
        (source < axis.input).then_some([at, tap, source])
    })
}

fn add_plainly(
    sizes: &Convolution,
    is_depthwise: bool,
    weights: &ScaledWeights,
    output: &[f32],
    input: &mut [f32],
) {
    let (height, width) = (sizes.height, sizes.width);
    let [inputs, outputs] = [sizes.in_channels, sizes.out_channels].map(|it| it / sizes.groups);
    for image in 0..sizes.batch {
        for ([y, v, row], [x, u, column]) in
            links(height).flat_map(|y| links(width).map(move |x| (y, x)))
        {
            let from = ((image * height.output + y) * width.output + x) * sizes.out_channels;
            let to = ((image * height.input + row) * width.input + column) * sizes.in_channels;
            let (tap, taps) = (v * width.kernel + u, height.kernel * width.kernel);
            for (o, i) in (0..sizes.out_channels).flat_map(|o| (0..inputs).map(move |i| (o, i))) {
                let level = weights.levels[match is_depthwise {
                    true => tap * sizes.out_channels + o,
                    false => (o * taps + tap) * inputs + i,
                }];
                let weight = f32::from(level) * weights.scales[o % weights.scales.len()];
                input[to + o / outputs * inputs + i] += output[from + o] * weight;
            }
        }
    }
}

#[test]
fn gradients_of_inputs_match_plain_loops() {
    let rng = &mut Rng(5);
    for case in 0..600 {
        let is_depthwise = case % 2 == 0;
        let [groups, inputs, outputs] = match is_depthwise {
            true => [rng.size(&[3, 30]), 1, rng.size(&[1, 1, 3, 9])],
            false => [&[1, 1, 3], &[3, 9, 14], &[4, 12, 140]].map(|limits| rng.size(limits)),
        };
        let (batch, height, width) = (rng.size(&[1, 3]), rng.axis(), rng.axis());
        let (in_channels, out_channels) = (groups * inputs, groups * outputs);
        let sizes = Convolution {
            batch,
            height,
            width,
            in_channels,
            out_channels,
            groups,
        };
        let levels = out_channels * height.kernel * width.kernel * inputs;
        let levels = Vec::from_iter((0..levels).map(|_| rng.word() as i8));
        let scales = 0..rng.pick(&[1, out_channels, out_channels]);
        let weights = ScaledWeights {
            levels: &levels,
            scales: &Vec::from_iter(scales.map(|_| rng.pick(&[0.0, 0.5, 1.0, 2.0]))),
        };
        let [output, mut input] = [
            batch * height.output * width.output * out_channels,
            batch * height.input * width.input * in_channels,
        ]
        .map(|len| Vec::from_iter((0..len).map(|_| rng.below(5) as f32 - 2.0)));

        let mut wanted = input.clone();
        add_plainly(&sizes, is_depthwise, &weights, &output, &mut wanted);
        let add = match is_depthwise {
            true => int8::add_depthwise_input_gradient,
            false => int8::add_input_gradient,
        };
        add(&sizes, &weights, &output, &mut input).unwrap();
        assert_eq!(input, wanted, "{sizes:?}");

        let unscaled = ScaledWeights {
            scales: &[],
            ..weights
        };
        let refusals = [(&unscaled, &output[..]), (&weights, &output[1..])]
            .map(|(weights, output)| add(&sizes, weights, output, &mut input));
        assert_eq!(refusals, [Err(SizeError::Scales), Err(SizeError::Output)]);
    }
}

#[test]
fn only_levels_strictly_within_the_clip_are_marked() {
    let levels = Vec::from_iter((i8::MIN..=i8::MAX).chain([5, -128, 6]));
    for clip in [[-128, 127], [-3, 6], [4, 6], [5, 6], [5, 5], [127, -128]] {
        let mut bits = [-1; 33];
        int8::mark_unclipped(clip, &levels, &mut bits).unwrap();
        for at in 0..8 * bits.len() {
            let is_within = (levels.get(at)).is_some_and(|&it| clip[0] < it && it < clip[1]);
            assert_eq!(bits[at / 8] >> (at % 8) & 1 == 1, is_within, "{clip:?}");
        }
    }
}
