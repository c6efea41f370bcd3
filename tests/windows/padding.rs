//! Uneven padding, padded pools and resizing, where the conformance cases cannot reach.

use demitasse::autograd::Backward;
use demitasse::prelude::*;
use demitasse::{ConvOptions, ConvTransposeOptions, PadMode, Padding, PoolOptions};
use demitasse::{Coordinates, InterpolateOptions, Interpolation};

use crate::support::*;

#[test]
fn options_that_mean_the_same_are_equal() {
    let plain = ConvOptions::<2>::new().padding(1);
    assert_eq!(plain.pad(Padding::Same).padding(1), plain);
    let reflecting = plain.padding_mode(PadMode::Reflect);
    assert_eq!(reflecting.padding_mode(PadMode::Zeros), plain);
    assert_eq!(reflecting.pad(Padding::Same).padding(1), reflecting);
    assert_ne!(plain.pad(Padding::Same), plain.pad(Padding::SameLower));
}

#[test]
fn channels_may_be_last() {
    checked(|ctx, _| {
        let image = tensor(ctx, DType::I8, &[1., -1., 2., -2., 3., -3.], &[1, 1, 3, 2])?;
        let same = PoolOptions::new([1, 2]).stride(1).pad(Padding::Same);
        let pooled = image.permute([0, 3, 1, 2])?.max_pool2d_with(same)?;
        assert_same(&pooled, &[2., 3., 3., -1., -2., -3.]);
        Ok(())
    });
}

#[test]
fn an_integer_mean_does_not_overflow_and_truncates() {
    checked(|ctx, _| {
        let x = tensor(ctx, DType::I8, &[127., 127., -100., -101.], &[1, 4])?;
        let options = PoolOptions::new(3).stride(3).padding(1);
        assert_same(&x.avg_pool1d_with(options)?, &[84., -67.]);
        let options = options.count_include_pad(false);
        assert_same(&x.avg_pool1d_with(options)?, &[127., -100.]);
        Ok(())
    });
}

/// A stride above 65,535 fits no task. With one window on its axis, it changes no result.
#[test]
fn gathered_windows_agree_with_the_kernels() {
    checked(|ctx, _| {
        let mut random = Random(5);
        for _ in 0..60 {
            let kernel = [random.between(1, 3), random.between(2, 4)];
            let [before, after] = [0; 2].map(|_| kernel.map(|taps| random.between(0, taps - 1)));
            let options = PoolOptions::new(kernel)
                .pad(Padding::Sides { before, after })
                .dilation([random.between(1, 2), random.between(1, 2)])
                .count_include_pad(random.between(0, 1) == 0);
            let (x, step) = (random.leaf(ctx, &[2, 5, 9])?, random.between(1, 3));
            for pool in [Tensor::max_pool2d_with, Tensor::avg_pool2d_with] {
                let want = pool(&x, options.stride([99, step]))?;
                let got = pool(&x, options.stride([1 << 16, step]))?;
                assert_close(&got, &values(&want));
                let seed = random.tensor(ctx, want.dims())?;
                let [got, want] = [&got, &want].map(|y| gradient(y, &seed, &x));
                assert_close(&got?, &values(&want?));
            }
        }
        Ok(())
    });
}

#[test]
fn a_16_bit_gradient_of_dilated_windows_is_rounded_once() {
    checked(|ctx, _| {
        // All three windows that have a tap on the peak choose it, and their stride is their size.
        let mut row = [0.0; 13];
        row[6] = 1.0;
        let x = tensor(ctx, DType::BF16, &row, &[1, 13])?.require_grad()?;
        let y = x.max_pool1d_with(PoolOptions::new(3).dilation(3))?;
        let seed = tensor(ctx, DType::BF16, &[256., 1., 1.], &[1, 3])?;
        Backward::of(&y).seed(&seed).run()?;
        assert_eq!(values(&x.grad()?)[6], 258.0);
        Ok(())
    });
}

/// The conventions of ONNX's `Resize` and of TFLite that PyTorch lacks.
#[test]
fn other_coordinates_and_roundings() {
    use Coordinates::*;
    use Interpolation::*;
    let shifted = Affine {
        start: 1.5,
        step: -0.75,
    };
    checked(|ctx, _| {
        let x = tensor(ctx, DType::F32, &[0., 4., 8.], &[3])?;
        for (mode, coordinates, want) in [
            (Linear, Asymmetric, &[0., 2., 4., 6., 8., 8.][..]),
            (NearestHalfDown, Asymmetric, &[0., 0., 4., 4., 8., 8.]),
            (NearestExact, Asymmetric, &[0., 4., 4., 8., 8., 8.]),
            (NearestCeil, HalfPixel, &[0., 4., 4., 8., 8., 8.]),
            (Nearest, HalfPixel, &[0., 0., 0., 4., 4., 8.]),
            (NearestExact, AlignCorners, &[0., 4., 4., 8., 8.]),
            (Linear, AlignCorners, &[0.]),
            (Linear, shifted, &[6., 3., 0.]),
        ] {
            let options = InterpolateOptions::size([want.len()]).mode(mode);
            assert_same(&x.interpolate(options.coordinates(coordinates))?, want);
        }
        Ok(())
    });
}

#[test]
fn resizing_takes_memory_in_proportion_to_its_input_and_output() {
    type Resize = for<'c> fn(&Tensor<'c>, [usize; 2]) -> Result<Tensor<'c>>;
    let resizings: [Resize; 2] = [
        |x, size| x.interpolate(InterpolateOptions::size(size).mode(Interpolation::Linear)),
        |x, size| x.adaptive_avg_pool2d(size),
    ];
    for resize in resizings {
        for (from, to) in [
            ([3001, 2], [2, 3001]),
            ([2, 3001], [3001, 2]),
            ([1, 3001], [1, 2999]),
        ] {
            checked(|ctx, memory| {
                let y = resize(&ctx.ones([1, from[0], from[1]])?, to)?;
                assert!(memory.peak() < 12 * 4 * 6002, "{}", memory.peak());
                assert!(values(&y).iter().all(|value| (value - 1.0).abs() < 1e-6));
                Ok(())
            });
        }
    }
}

#[test]
fn refusals_name_their_cause() {
    checked(|ctx, _| {
        let (x, w) = (ctx.zeros([1, 2, 3])?, ctx.zeros([2, 1, 2])?);
        let (pool, transposed) = (PoolOptions::new(2), ConvTransposeOptions::new());
        let conv = ConvOptions::new().groups(2).pad(Padding::Same);
        for (result, message) in [
            (
                x.max_pool1d_with(pool.dilation(4).padding(1)),
                "max_pool1d_with: window 0 has no tap on the input of length 3: use less padding than [1, 1]",
            ),
            (
                x.avg_pool1d_with(PoolOptions::new(6).padding(1)),
                "avg_pool1d_with: kernel 6 at dilation 1 is larger than the length 3 with padding [1, 1]",
            ),
            (
                x.conv1d(&w, None, conv.stride(0)),
                "conv1d: stride [0] must be at least 1 and below 2^32",
            ),
            (
                x.conv1d(&w, None, conv.padding(3).padding_mode(PadMode::Reflect)),
                "conv1d: this mode adds at most 2 to a side of dim 3, not 3",
            ),
            (
                x.conv_transpose1d(&w.slice(0, ..1)?, None, transposed),
                "conv_transpose1d: the input [1, 2, 3] must have 1 channels for the weight [1, 1, 2]",
            ),
            (
                x.conv_transpose1d(&w, Some(&ctx.zeros([2])?), transposed),
                "conv_transpose1d: the bias [2] must be [1]",
            ),
            (
                x.conv_transpose1d(&w, None, transposed.padding(2)),
                "conv_transpose1d: padding 2 and 2 leaves nothing of length 4",
            ),
            (
                x.pad_constant([[0; 2]; 4], 0),
                "pad_constant: [1, 2, 3] has fewer than 4 axes",
            ),
            (
                x.interpolate(InterpolateOptions::scale_factor([-1.0])),
                "interpolate: a scale factor must be positive and finite",
            ),
        ] {
            assert_eq!(result.unwrap_err().to_string(), message);
        }
        Ok(())
    });
}
