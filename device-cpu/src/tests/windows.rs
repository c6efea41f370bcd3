//! Convolution and pooling, with their gradients.

use demitasse_alloc::{Heap, Meter};
use demitasse_core::device::Kind;
use demitasse_core::{ConvOptions, Padding, PoolOptions, Result, Tensor};

use super::scene::{Comparison, FLOATS, Scene, devices, values, with_context};

fn windows(cases: u64) -> Comparison {
    Comparison {
        cases,
        dtypes: FLOATS,
        kinds: |kind| matches!(kind, Kind::Window(_) | Kind::PaddedWindow(_)),
        roundings: 64.0,
        sums: true,
    }
}

fn convolve(
    scene: &mut Scene<'_>,
    x: [usize; 4],
    w: [usize; 4],
    options: ConvOptions<2>,
) -> Result {
    let inputs = [scene.tensor(&x)?, scene.tensor(&w)?, scene.tensor(&w[..1])?];
    let (options, biased) = (options.groups(x[1] / w[1]), scene.rng.u8(..4) > 0);
    scene.differentiate(inputs, |[x, w, bias]| {
        x.conv2d(w, biased.then_some(bias), options)
    })
}

#[test]
fn convolutions_of_any_geometry() {
    windows(120).run(|scene| {
        scene.special = scene.pick(&[0.0, 0.0, 0.005]);
        let mut pair = |choices: &[usize]| [scene.pick(choices), scene.pick(choices)];
        let (kernel, stride, dilation, mut padding) = (
            pair(&[1, 2, 3]),
            pair(&[1, 1, 1, 2, 3]),
            pair(&[1, 1, 2]),
            pair(&[0, 1, 3]),
        );
        let ([inputs, groups], extra) = (
            pair(&[1, 2, 3]),
            [scene.pick(&[0, 1, 3]), scene.pick(&[0, 2, 7, 16])],
        );
        let reach = [0, 1].map(|axis| (kernel[axis] - 1) * dilation[axis] + 1);
        if scene.rng.bool() {
            padding = reach.map(|reach| reach / 2);
        }
        let [height, width] =
            [0, 1].map(|axis| reach[axis].saturating_sub(2 * padding[axis]).max(1) + extra[axis]);
        let (batch, outputs) = (scene.pick(&[1, 2]), scene.pick(&[1, 1, 2, 7]));
        let options = ConvOptions::new()
            .stride(stride)
            .padding(padding)
            .dilation(dilation);
        convolve(
            scene,
            [batch, groups * inputs, height, width],
            [groups * outputs, inputs, kernel[0], kernel[1]],
            options,
        )
    });
}

#[test]
fn convolutions_that_cross_every_block() {
    const CASES: &[([usize; 4], [usize; 4], usize)] = &[
        // Several bundles of channels, and of groups.
        ([2, 23, 3, 4], [3, 23, 3, 3], 1),
        ([2, 45, 3, 4], [45, 1, 3, 3], 1),
        ([1, 44, 2, 3], [4, 22, 3, 3], 1),
        // Several runs of positions, which end within rows.
        ([1, 1, 30, 37], [2, 1, 3, 3], 1),
        ([1, 1, 32, 37], [1, 1, 2, 2], 0),
        // More filters, and more taps, than a block holds.
        ([2, 1, 1, 5], [260, 1, 1, 2], 0),
        ([1, 2, 1, 275], [2, 2, 1, 270], 0),
        // Enough terms for the weight gradient's tree.
        ([34, 1, 1, 131], [2, 1, 1, 2], 0),
        // For the forward pass's tree, with several filters and with one.
        ([1, 65, 1, 98], [2, 65, 1, 97], 0),
        ([1, 130, 1, 97], [2, 65, 1, 97], 0),
        // For the input gradient's, by overlapping taps and by filters.
        ([1, 1, 33, 33], [1, 1, 17, 17], 0),
        ([1, 1, 1, 2], [16_400, 1, 1, 1], 0),
    ];
    let dtypes = &FLOATS[1..3];
    Comparison {
        dtypes,
        ..windows((dtypes.len() * CASES.len()) as u64)
    }
    .run(|scene| {
        let (x, w, padding) = scene.each(CASES);
        convolve(scene, x, w, ConvOptions::new().padding(padding))
    });
}

#[test]
fn convolutions_over_one_axis() {
    windows(15).run(|scene| {
        let (len, outputs) = (scene.pick(&[9, 20, 41]), scene.pick(&[1, 17]));
        let inputs = [
            scene.tensor(&[2, 3, len])?,
            scene.tensor(&[outputs, 3, 3])?,
            scene.tensor(&[outputs])?,
        ];
        let options = ConvOptions::new()
            .dilation(scene.pick(&[1, 3]))
            .padding(scene.pick(&[0, 1]))
            .stride(scene.pick(&[1, 2]));
        scene.differentiate(inputs, |[x, w, bias]| x.conv1d(w, Some(bias), options))
    });
}

#[test]
fn a_few_long_windows() {
    windows(15).run(|scene| {
        let (taps, dilation, padding) = (
            scene.pick(&[41, 300]),
            scene.pick(&[1, 2]),
            scene.pick(&[0, 3, 19]),
        );
        let len = (taps - 1) * dilation + 1 - 2 * padding + scene.pick(&[0, 1, 4]);
        let inputs = [scene.tensor(&[2, 3, len])?, scene.tensor(&[2, 3, taps])?];
        let options = ConvOptions::new()
            .dilation(dilation)
            .padding(padding)
            .stride(scene.pick(&[1, 2]));
        scene.differentiate(inputs, |[x, w]| x.conv1d(w, None, options))
    });
}

#[test]
fn convolutions_with_uneven_padding() {
    windows(60).run(|scene| {
        scene.special = scene.pick(&[0.0, 0.0, 0.005]);
        let mut pair = |choices: &[usize]| [scene.pick(choices), scene.pick(choices)];
        let (kernel, stride, dilation) = (pair(&[1, 2, 4]), pair(&[1, 1, 2]), pair(&[1, 1, 2]));
        let sides = Padding::sides(pair(&[0, 1, 5]), pair(&[0, 2, 9]));
        let [height, width] = pair(&[7, 8, 21]);
        let padding = scene.pick(&[sides, Padding::Same, Padding::SameLower]);
        let options = ConvOptions::new()
            .stride(stride)
            .dilation(dilation)
            .pad(padding);
        let filters = scene.pick(&[1, 3]);
        convolve(
            scene,
            [2, 2, height, width],
            [filters, 2, kernel[0], kernel[1]],
            options,
        )
    });
}

#[test]
fn padded_pooling_with_ties_and_nan() {
    // Where windows overlap, a 16-bit gradient may round after each addition or only once.
    let dtypes = &FLOATS[1..3];
    Comparison {
        dtypes,
        ..windows(100)
    }
    .run(|scene| {
        scene.special = scene.pick(&[0.0, 0.1, 1.0]);
        let mut pair = |choices: &[usize]| [scene.pick(choices), scene.pick(choices)];
        let (kernel, stride, dilation) = (pair(&[2, 2, 3]), pair(&[1, 2, 2, 3]), pair(&[1, 1, 2]));
        let [before, after] = [0; 2].map(|_| kernel.map(|taps| scene.rng.usize(..taps)));
        let options = PoolOptions::new(kernel)
            .stride(stride)
            .dilation(dilation)
            .pad(Padding::Sides { before, after })
            .ceil_mode(scene.rng.bool())
            .count_include_pad(scene.rng.bool());
        let size = [scene.pick(&[5, 6]), scene.pick(&[5, 6, 17, 34, 71])];
        let (x, greatest) = (scene.tensor(&[2, size[0], size[1]])?, scene.rng.bool());
        scene.differentiate([x], |[x]| match greatest {
            true => x.max_pool2d_with(options),
            false => x.avg_pool2d_with(options),
        })
    });
}

#[test]
fn pooling_with_ties_and_nan() {
    windows(80).run(|scene| {
        scene.special = scene.pick(&[0.0, 0.1, 1.0]);
        let mut pair = |choices: &[usize]| [scene.pick(choices), scene.pick(choices)];
        let (kernel, stride, [batch, channels]) =
            (pair(&[1, 2, 2, 3]), pair(&[1, 2, 2, 3]), pair(&[1, 3]));
        // Where windows overlap, a 16-bit gradient may round after each addition or only once.
        let stride = [0, 1].map(|axis| {
            stride[axis].max(if scene.dtype.size() == 2 {
                kernel[axis]
            } else {
                1
            })
        });
        let size = [
            kernel[0] + scene.rng.usize(..5),
            kernel[1] + scene.pick(&[0, 1, 7, 14, 15, 16, 31, 33, 70]),
        ];
        let (x, greatest) = (
            scene.tensor(&[batch, channels, size[0], size[1]])?,
            scene.each(&[true, true, false]),
        );
        scene.differentiate([x], |[x]| {
            if greatest {
                x.max_pool2d(kernel, stride)
            } else {
                x.avg_pool2d(kernel, stride)
            }
        })
    });
}

#[test]
fn a_winner_far_from_the_corner_of_its_window_gets_the_gradient() {
    // Its distance is over 2^23.
    const DIMS: [usize; 4] = [1, 1, 256, 33_000];
    with_context(&devices()[0], &Heap, |ctx| -> Result {
        let x = ctx.zeros(DIMS)?;
        x.select(2, 255)?.fill(1)?;
        x.require_grad()?
            .max_pool2d([256, 1], [1, DIMS[3]])?
            .backward()?;
        assert_eq!(x.grad()?.get::<f32>([0, 0, 255, 0])?, 1.0);
        Ok(())
    })
    .unwrap();
}

/// Every element of `got` is within a few roundings of `terms` times the f32 nearest to 0.1.
#[track_caller]
fn assert_tenths(got: &Tensor<'_>, terms: usize) {
    let want = terms as f64 * f64::from(0.1f32);
    for value in values(got) {
        assert!((value / want - 1.0).abs() < 4e-6, "{value} is not {want}");
    }
}

#[test]
fn long_sums_in_convolutions_lose_no_precision() {
    // The dims of `x` and `w`. Sums run over channels, taps, filters, samples and positions.
    const CASES: [([usize; 3], [usize; 3]); 7] = [
        ([1, 4096, 9], [1, 4096, 9]),
        ([1, 1 << 18, 1], [2, 1 << 18, 1]),
        ([1, 1, 1 << 17], [1, 1, 1 << 17]),
        ([1, 1, 1], [1 << 19, 1, 1]),
        ([1, 1, 4095], [1, 1, 2048]),
        ([1 << 16, 1, 1], [1, 1, 1]),
        ([1, 1, 1 << 18], [1, 1, 1]),
    ];
    with_context(&devices()[0], &Heap, |ctx| -> Result {
        for (x_dims @ [batch, channels, len], w_dims @ [filters, _, taps]) in CASES {
            let positions = len - taps + 1;
            let y = ctx
                .full(x_dims, 0.1)?
                .conv1d(&ctx.ones(w_dims)?, None, ConvOptions::new())?;
            assert_tenths(&y, channels * taps);

            let (x, w) = (
                ctx.ones(x_dims)?.require_grad()?,
                ctx.ones(w_dims)?.require_grad()?,
            );
            x.conv1d(&w, None, ConvOptions::new())?
                .mul(0.1)?
                .sum_all()?
                .backward()?;
            assert_tenths(
                &x.grad()?.select(2, len / 2)?,
                filters * taps.min(positions),
            );
            assert_tenths(&w.grad()?, batch * positions);
        }
        Ok(())
    })
    .unwrap();
}

#[test]
fn a_convolution_of_2_to_the_25_ones_counts_them_all_in_little_scratch() {
    let storage = Meter::new(Heap);
    with_context(&devices()[0], &storage, |ctx| -> Result {
        let ones = ctx.ones([1, 1, 1 << 25])?;
        let count = ones.conv1d(&ones, None, ConvOptions::new())?;
        assert_eq!(count.item::<f32>()?, 33_554_432.0);
        Ok(())
    })
    .unwrap();
    assert!(storage.peak() < (4 << 25) + (1 << 20));
}
