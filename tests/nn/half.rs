//! Values of 16 bits are rounded once, at the end.

use demitasse::autograd::{Backward, grad};
use demitasse::nn::optim::*;
use demitasse::nn::{BatchNorm, Gru, Lstm};
use demitasse::{Cpu, Device, InterpolateOptions, PadMode, PoolOptions, Portable, prelude::*};

use crate::{in_context, snapshot};

fn each_half(f: impl for<'c> Fn(&'c Context<'c>, DType) -> Result) -> Result {
    for device in [&Portable as &dyn Device, &Cpu::new()] {
        for dtype in [DType::F16, DType::BF16] {
            in_context(device, 1 << 20, |ctx, _| f(ctx, dtype))?;
        }
    }
    Ok(())
}

fn vector<'c>(ctx: &'c Context<'c>, values: &[f32], dtype: DType) -> Result<Tensor<'c>> {
    ctx.from_slice(values, [values.len()])?.cast(dtype)
}

/// Checks that `found` is within two roundings of `expected`, relative to its largest element.
#[track_caller]
fn assert_rounded<'c>(found: &Tensor<'c>, expected: &Tensor<'c>) {
    let step = if found.dtype() == DType::F16 {
        1e-3
    } else {
        8e-3
    };
    let [found, expected] = [found, expected].map(|it| snapshot(it).remove(0).1);
    let bound = step * expected.iter().fold(0.0, |most, it| it.abs().max(most));
    let is_close = found
        .iter()
        .zip(&expected)
        .all(|(a, b)| (a - b).abs() <= bound);
    assert!(is_close, "{found:?} is not {expected:?}");
}

#[test]
fn adam_takes_small_gradients() -> Result {
    each_half(|ctx, dtype| {
        let w = vector(ctx, &[1.0; 4], dtype)?.require_grad()?;
        w.set_grad(&vector(ctx, &[0.0, 0.001, 0.004, 0.5], dtype)?)?;
        Adam::new(&w, 0.01)?.step(&w)?;
        let expected = vector(ctx, &[1.0, 0.99, 0.99, 0.99], dtype)?;
        assert_eq!(snapshot(&w), snapshot(&expected));
        Ok(())
    })
}

/// Steps a 16-bit parameter beside an f32 one, which is rounded after each step.
fn steps_as_f32<'c, O: Optimizer<'c>>(
    ctx: &'c Context<'c>,
    dtype: DType,
    make: impl Fn(&Tensor<'c>) -> Result<O>,
) -> Result {
    let half = vector(ctx, &[1.0, -0.5, 0.0, 3.0], dtype)?.flip(0)?;
    let wide = half.cast(DType::F32)?.require_grad()?;
    half.require_grad()?;
    let (mut own, mut reference) = (make(&half)?, make(&wide)?);
    let gradient = vector(ctx, &[1e-4, 300.0, -0.01, 40000.0], dtype)?;
    half.set_grad(&gradient)?;
    wide.set_grad(&gradient.cast(DType::F32)?)?;
    for _ in 0..20 {
        own.step(&half)?;
        reference.step(&wide)?;
        ctx.no_grad(|| wide.assign_cast(&wide.cast(dtype)?))?;
        assert_eq!(snapshot(&half), snapshot(&wide));
    }
    assert_eq!(
        snapshot(&own.state(&half)?),
        snapshot(&reference.state(&wide)?)
    );
    Ok(())
}

#[test]
fn every_optimiser_keeps_its_state_in_f32() -> Result {
    each_half(|ctx, dtype| {
        steps_as_f32(ctx, dtype, |_| Ok(Sgd::new(1e-4).weight_decay(0.5)))?;
        steps_as_f32(ctx, dtype, |w| Sgd::with_momentum(w, 1e-4, 0.9))?;
        steps_as_f32(ctx, dtype, |w| {
            Ok(Sgd::with_momentum(w, 1e-4, 0.9)?
                .nesterov(true)
                .weight_decay(0.5))
        })?;
        steps_as_f32(ctx, dtype, |w| Ok(Adam::new(w, 0.1)?.weight_decay(0.5)))?;
        steps_as_f32(ctx, dtype, |w| AdamW::new(w, 0.1))
    })
}

#[test]
fn state_that_was_kept_in_16_bits_can_be_put_back() -> Result {
    each_half(|ctx, dtype| {
        let w = vector(ctx, &[1.0, 2.0], dtype)?.require_grad()?;
        let mut sgd = Sgd::with_momentum(&w, 0.1, 0.9)?;
        let mut state = sgd.state(&w)?;
        state.visit_mut(|_, buffer| w.detach().map(|saved| *buffer = saved))?;
        assert_eq!(snapshot(&state)[0].1, [1.0, 2.0]);
        Ok(())
    })
}

#[test]
fn a_batch_variance_may_exceed_16_bits() -> Result {
    each_half(|ctx, dtype| {
        let norm = ctx.with_defaults(dtype, || BatchNorm::new(ctx, 2))?;
        let x = vector(ctx, &[300.0, 5.0, -300.0, 5.0].repeat(2), dtype)?;
        norm.forward(&x.view([4, 2])?)?;
        let expected = [[0.0, 0.5], [12000.9, 0.9]].map(|it| vector(ctx, &it, dtype).unwrap());
        assert_eq!(
            snapshot(&[norm.running_mean, norm.running_var]),
            snapshot(&expected)
        );
        Ok(())
    })
}

#[test]
fn clipping_takes_gradients_whose_squares_overflow() -> Result {
    each_half(|ctx, half| {
        let large = if half == DType::F16 {
            8192.0
        } else {
            2f32.powi(100)
        };
        for dtype in [half, DType::F32] {
            let w = vector(ctx, &[0.0; 2], dtype)?.require_grad()?;
            w.set_grad(&vector(ctx, &[3.0 * large, 4.0 * large], dtype)?)?;
            assert_eq!(clip_grad_norm(&w, 0.005)?, 5.0 * f64::from(large));
            assert_rounded(&w.grad()?, &vector(ctx, &[0.003, 0.004], DType::F32)?);
        }
        Ok(())
    })
}

#[test]
fn recurrent_layers_take_gates_that_overflow() -> Result {
    each_half(|ctx, half| {
        let run = |dtype| -> Result<[Tensor<'_>; 2]> {
            let rng = &mut Rng::new(0);
            let mut layers = (Gru::new(ctx, 2, 3, rng)?, Lstm::new(ctx, 2, 3, rng)?);
            layers.visit(|name, tensor| match name.ends_with("weight_ih_l0") {
                true => ctx.no_grad(|| tensor.mul_assign(1000)),
                false => Ok(()),
            })?;
            layers.to(half).and_then(|()| layers.to(dtype))?;
            let x = vector(ctx, &[4096.0, 0.0, 0.0, -4096.0, -4096.0, 0.0], dtype)?.view([3, 2])?;
            Ok([layers.0.forward(&x, None)?.0, layers.1.forward(&x, None)?.0])
        };
        for (found, expected) in run(half)?.iter().zip(&run(DType::F32)?) {
            assert_rounded(found, expected);
        }
        Ok(())
    })
}

type Function = for<'c> fn(&Tensor<'c>) -> Result<Tensor<'c>>;

/// Their results and gradients fit 16 bits, though sums, squares or exponents on the way do not.
const FUNCTIONS: &[(&str, Function)] = &[
    ("mean", |x| x.mul(32)?.mean([-1], true)),
    ("avg_pool1d", |x| x.mul(32)?.avg_pool1d(4, 4)),
    ("std", |x| x.std([-1], true, 1)),
    ("logsumexp", |x| x.logsumexp([-1], true)),
    ("log_softmax", |x| x.log_softmax(-1)),
    ("layer_norm", |x| x.layer_norm([4], None, None, 1e-5)),
    ("batch_norm", |x| x.t()?.batch_norm(None, None, 1e-5)),
    ("cross_entropy", |x| {
        x.cross_entropy(&x.context().from_slice(&[0, 2], [2])?)
    }),
    ("bce_with_logits", |x| {
        x.mul(32)?.bce_with_logits(&x.zeros_like()?)
    }),
    ("mse_loss", |x| x.mul(0.25)?.mse_loss(&x.zeros_like()?)),
];

#[test]
fn composed_operations_and_their_gradients_round_once() -> Result {
    const VALUES: [f32; 8] = [1024.0, 1024.0, 512.0, -256.0, -512.0, 768.0, 768.0, 768.0];
    each_half(|ctx, half| {
        for (name, function) in FUNCTIONS {
            let run = |dtype| -> Result<[Tensor<'_>; 3]> {
                let x = vector(ctx, &VALUES, dtype)?.view([2, 4])?.require_grad()?;
                let y = function(&x)?;
                let seed = vector(ctx, &[2.0, -1.0, 3.0, 1.0].repeat(2)[..y.numel()], dtype)?;
                let loss = y.mul(&seed.view(y.dims())?)?.sum_all()?;
                // The first is recorded, and so takes other formulas than the second.
                let [recorded] = grad(&loss, [&x])?;
                loss.backward()?;
                Ok([y, recorded, x.grad()?])
            };
            println!("{name} in {half}");
            for (found, expected) in run(half)?.iter().zip(&run(DType::F32)?) {
                assert_rounded(found, expected);
            }
        }
        Ok(())
    })
}

/// A name, the row that the input repeats, its number of rows, every element of the seed, and the function.
type ScaledCase = (&'static str, [f32; 2], usize, f32, Function);

/// With such seeds as loss scaling gives, their gradients fit 16 bits, though a factor or a sum does not.
const SCALED_CASES: &[ScaledCase] = &[
    ("cross_entropy", [8.0, 0.0], 16384, 32768.0, |x| {
        let labels = x.context().from_slice(&[0; 16384], [16384])?;
        x.cross_entropy(&labels)
    }),
    ("log_softmax", [1.0, 0.0], 1, 49152.0, |x| x.log_softmax(-1)),
    ("small std", [0.001, -0.001], 1, 1024.0, |x| {
        x.std([], false, 1)
    }),
    ("large std", [8192.0, -8192.0], 1, 0.001, |x| {
        x.std([], false, 1)
    }),
    ("small recip", [0.002, 0.001], 1, 0.01, |x| x.recip()),
    ("large recip", [8192.0, 16384.0], 1, 32768.0, |x| x.recip()),
    ("rsqrt", [0.25 / 65536.0, 0.0625 / 65536.0], 1, 6e-5, |x| {
        x.rsqrt()
    }),
    ("interpolate", [1.0, 2.0], 1, 1.0, |x| {
        x.interpolate(InterpolateOptions::scale_factor([4096.0]))
    }),
    ("repeat_interleave", [1.0, 2.0], 1, 1.0, |x| {
        x.repeat_interleave(&x.context().from_slice(&[4096, 1], [2])?, -1)
    }),
    ("repeat", [1.0, 2.0], 1, 1.0, |x| x.repeat([4096, 1])),
    ("pad_with", [1.0, 2.0], 1, 1.0, |x| {
        x.pad_with([[4095, 0]], PadMode::Replicate)
    }),
    ("cumsum", [0.5, 0.25], 4096, 1.0, |x| x.cumsum(0)),
    ("avg_pool1d", [1.0, 2.0], 512, 1.0, |x| {
        x.view([1, 1024])?.avg_pool1d(512, 1)
    }),
    ("max_pool1d", [1.0, 2.0], 1, 1.0, |x| {
        let options = PoolOptions::new(600).stride(1).padding(598);
        x.max_pool1d_with(options)
    }),
    ("einsum", [1024.0, 2048.0], 128, 1.0, |x| {
        x.einsum("ij,j->j", &x.new_zeros([2])?.add(0.001)?)
    }),
    ("matmul", [0.5, 0.25], 1, 1.0, |x| {
        x.new_zeros([4096, 2, 1])?.add(1)?.matmul(x)
    }),
];

#[test]
fn gradients_that_fit_16_bits_are_not_lost_on_the_way() -> Result {
    each_half(|ctx, half| {
        for &(name, row, rows, seed, function) in SCALED_CASES {
            let run = |dtype| -> Result<[Tensor<'_>; 2]> {
                let x = vector(ctx, &row.repeat(rows), half)?.cast(dtype)?;
                let x = x.view([rows, 2])?.require_grad()?;
                let y = function(&x)?;
                let seed = y.full_like(seed)?.cast(half)?.cast(dtype)?;
                let pass = || Backward::of(&y).seed(&seed).retain_graph(true);
                let [recorded] = pass().create_graph(true).grad([&x])?;
                let [plain] = pass().create_graph(false).grad([&x])?;
                Ok([recorded, plain])
            };
            println!("{name} in {half}");
            for (found, expected) in run(half)?.iter().zip(&run(DType::F32)?) {
                assert_rounded(found, expected);
            }
        }
        Ok(())
    })
}

#[test]
fn the_curvature_of_cross_entropy_is_that_of_the_mean() -> Result {
    each_half(|ctx, half| {
        let x = ctx.zeros([6, 2])?.cast(half)?.require_grad()?;
        let loss = x.cross_entropy(&ctx.from_slice(&[0; 6], [6])?)?.mul(24)?;
        let [slope] = grad(&loss, [&x])?;
        let [curvature] = grad(&slope.select(1, 0)?.sum_all()?, [&x])?;
        assert_rounded(&slope, &vector(ctx, &[-2.0, 2.0].repeat(6), half)?);
        assert_rounded(&curvature, &vector(ctx, &[1.0, -1.0].repeat(6), half)?);
        Ok(())
    })
}
