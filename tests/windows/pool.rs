use demitasse::prelude::*;

use crate::support::*;

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

#[test]
fn pooling_and_its_derivatives_follow_the_definition() {
    for seed in 0..160 {
        checked(|ctx, _| {
            let random = &mut Random(seed);
            let (is_max, axes) = (seed % 2 == 0, random.between(1, 2));
            let (kernel, stride) = (random.dims(axes, 4), random.dims(axes, 4));
            let leading = random.between(1, 2);
            let (mut x_dims, mut y_dims) = {
                let dims = random.dims(leading, 2);
                (dims.clone(), dims)
            };
            for i in 0..axes {
                let spare = random.between(0, 5);
                x_dims.push(kernel[i] + spare);
                y_dims.push(spare / stride[i] + 1);
            }
            let x = random.leaf(ctx, &x_dims)?;
            let y = match (&kernel[..], &stride[..], is_max) {
                (&[k], &[s], true) => x.max_pool1d(k, s),
                (&[k], &[s], false) => x.avg_pool1d(k, s),
                (k, s, true) => x.max_pool2d([k[0], k[1]], [s[0], s[1]]),
                (k, s, false) => x.avg_pool2d([k[0], k[1]], [s[0], s[1]]),
            }?;
            assert_eq!(y.dims(), y_dims);

            let (inputs, mut terms) = (values(&x), Vec::new());
            for (to, out) in indexes(&y_dims).iter().enumerate() {
                let under = |tap: &Vec<usize>| {
                    let position = (0..axes).map(|i| out[leading + i] * stride[i] + tap[i]);
                    flat(
                        &x_dims,
                        &[&out[..leading], &position.collect::<Vec<_>>()].concat(),
                    )
                };
                let mut window: Vec<usize> = indexes(&kernel).iter().map(under).collect();
                if is_max {
                    window.sort_by(|&a, &b| inputs[b].total_cmp(&inputs[a]));
                    window.truncate(1);
                }
                let weight = 1.0 / window.len() as f64;
                terms.extend(window.iter().map(|&from| Term { to, from, weight }));
            }
            assert_close(&y, &apply(&terms, &inputs, y.numel()));
            check_derivatives(random, &y, &x, &terms)
        });
    }
}

/// The expected values are PyTorch's.
#[test]
fn the_last_nan_or_the_first_maximum_wins() {
    checked(|ctx, _| {
        for dtype in [DType::F64, DType::F32, DType::F16, DType::BF16] {
            let pairs = [
                1.0, NAN, NAN, 2.0, 3.0, 3.0, -INF, -INF, -0.0, 0.0, INF, INF,
            ];
            let x = tensor(ctx, dtype, &pairs, &[1, 12])?.require_grad()?;
            let y = x.max_pool1d(2, 2)?;
            assert_same(&y, &[NAN, NAN, 3.0, -INF, -0.0, INF]);
            let seed = tensor(ctx, dtype, &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0], &[1, 6])?;
            let want = [0.0, 1.0, 2.0, 0.0, 3.0, 0.0, 4.0, 0.0, 5.0, 0.0, 6.0, 0.0];
            assert_same(&gradient(&y, &seed, &x)?, &want);

            let x = tensor(ctx, dtype, &[NAN, 5.0, NAN, 1.0], &[1, 2, 2])?.require_grad()?;
            let seed = tensor(ctx, dtype, &[INF], &[1, 1, 1])?;
            assert_same(
                &gradient(&x.max_pool2d(2, 2)?, &seed, &x)?,
                &[0.0, 0.0, INF, 0.0],
            );
        }
        Ok(())
    });
}

/// The expected values are PyTorch's.
#[test]
fn an_average_spreads_infinities_only_within_its_window() {
    checked(|ctx, _| {
        let x = tensor(ctx, DType::F32, &[INF, -INF, 1.0, 2.0, NAN], &[1, 5])?.require_grad()?;
        let y = x.avg_pool1d(2, 2)?;
        assert_same(&y, &[NAN, 1.5]);
        let seed = tensor(ctx, DType::F32, &[INF, 1.0], &[1, 2])?;
        assert_same(&gradient(&y, &seed, &x)?, &[INF, INF, 0.5, 0.5, 0.0]);
        Ok(())
    });
}

#[test]
fn integers_pool_and_their_averages_truncate() {
    checked(|ctx, _| {
        for dtype in [DType::I8, DType::I16, DType::I32, DType::I64] {
            let x = tensor(ctx, dtype, &[-3.0, -4.0, 126.0, 127.0], &[1, 4])?;
            assert_same(&x.max_pool1d(2, 2)?, &[-3.0, 127.0]);
            assert_same(&x.avg_pool1d(2, 2)?, &[-3.0, 126.0]);
        }
        let bytes = ctx.from_slice(&[255u8, 254, 1, 200], [1, 4])?;
        assert_same(&bytes.max_pool1d(2, 2)?, &[255.0, 200.0]);
        assert_same(&bytes.avg_pool1d(2, 2)?, &[254.0, 100.0]);
        Ok(())
    });
}

#[test]
fn large_averages_keep_their_precision() {
    checked(|ctx, _| {
        let x = ctx.from_vec(vec![0.1f32; 301 * 333], [1, 301, 333])?;
        let mean = values(&x.avg_pool2d([301, 333], 1)?)[0];
        assert!((mean - 0.1).abs() < 3e-7, "{mean}");
        let x = tensor(ctx, DType::F16, &[60000.0; 300], &[1, 300])?;
        assert_same(&x.avg_pool1d(300, 1)?, &[60000.0]);
        Ok(())
    });
}

#[test]
fn the_gradient_of_overlapping_max_pools_is_rounded_once() {
    checked(|ctx, _| {
        // The planes span several tiles. Rounded after each term, a sum would stop at 256 in bf16.
        for (dims, kernel) in [([1, 45, 40], [18, 18]), ([1, 1, 1400], [1, 300])] {
            let gradient = |dtype| {
                let peaks =
                    (0..dims[1] * dims[2]).map(|i| f64::from([3, 820, 1030, 1390].contains(&i)));
                let x = tensor(ctx, dtype, &peaks.collect::<Vec<_>>(), &dims)?.require_grad()?;
                x.max_pool2d(kernel, 1)?.sum_all()?.backward()?;
                x.grad()?.cast(DType::F64)
            };
            let exact = gradient(DType::F64)?;
            assert!(exact.max_all()?.item::<f64>()? > 260.0);
            for dtype in [DType::F16, DType::BF16] {
                let rounded = exact.cast(dtype)?.cast(DType::F64)?;
                assert_eq!(gradient(dtype)?.to_vec::<f64>()?, rounded.to_vec::<f64>()?);
            }
        }
        Ok(())
    });
}

#[test]
fn the_gradient_of_an_f32_mean_matches_that_of_f64() {
    for seed in 0..120 {
        checked(|ctx, _| {
            let random = &mut Random(seed);
            let kernel = [random.between(1, 4), random.between(1, 4)];
            let stride = match seed % 3 {
                0 => kernel,
                _ => [random.between(1, 4), random.between(1, 4)],
            };
            let mut dims = random.dims(2, 5);
            dims.extend(kernel.map(|len| len * random.between(1, 4) + random.between(0, 2) / 2));
            let x = random.tensor(ctx, &dims)?;
            let dy = random.tensor(ctx, x.avg_pool2d(kernel, stride)?.dims())?;
            let mut gradients = |dtype| -> Result<_> {
                let x = random.scrambled(&x.cast(dtype)?)?.require_grad()?;
                let once = x.avg_pool2d(kernel, stride)?;
                let twice = once.add(&x.avg_pool2d(kernel, stride)?)?;
                let of = |y| gradient(y, &dy.cast(dtype)?, &x);
                Ok([values(&of(&once)?), values(&of(&twice)?)].concat())
            };
            for (got, want) in gradients(DType::F32)?.iter().zip(gradients(DType::F64)?) {
                assert!((got - want).abs() < 1e-5, "seed {seed}: {got} for {want}");
            }
            Ok(())
        });
    }
}
