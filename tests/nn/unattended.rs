//! What a run that nobody watches needs: refusing bad steps, and resuming exactly.

use std::cell::RefCell;

use demitasse::nn::optim::*;
use demitasse::nn::*;
use demitasse::{Cpu, Device, ErrorKind, Portable, prelude::*};

use crate::{in_context, names, portable, refused, snapshot};

fn refuses_what_is_not_finite<'c, O: Optimizer<'c>>(
    ctx: &'c Context<'c>,
    make: impl Fn(&[Tensor<'c>; 2]) -> Result<O>,
) -> Result {
    let model = [ctx.ones([2])?, ctx.ones([70])?];
    model.unfreeze()?;
    model.iter().try_for_each(|it| it.set_grad(it))?;
    let mut optimizer = make(&model)?;
    optimizer.step(&model)?;
    let before = snapshot(&(&model, optimizer.state(&model)?));
    for bad in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY] {
        for place in [0, 33, 69] {
            model[1].grad()?.fill(1)?;
            model[1].grad()?.select(0, place)?.fill(bad)?;
            let error = optimizer.step(&model).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::NotFinite);
            refused(
                check_grad_finite(&model),
                "the parameter 1 has a gradient that is not finite",
            );
            assert_eq!(snapshot(&(&model, optimizer.state(&model)?)), before);
        }
    }
    // In f16 their sum is infinite, though each is finite.
    model[1].grad()?.fill(60000)?;
    optimizer.step(&model)?;
    assert_ne!(snapshot(&model)[1], before[1]);
    Ok(())
}

#[test]
fn a_guarded_step_with_a_gradient_that_is_not_finite_changes_nothing() -> Result {
    for device in [&Portable as &dyn Device, &Cpu::new()] {
        for dtype in [DType::F16, DType::BF16, DType::F32, DType::F64] {
            in_context(device, 1 << 20, |ctx, _| {
                ctx.set_defaults(dtype);
                refuses_what_is_not_finite(ctx, |_| {
                    Ok(Sgd::new(0.1).error_if_nonfinite(true).weight_decay(0.1))
                })?;
                refuses_what_is_not_finite(ctx, |model| {
                    Ok(Sgd::with_momentum(model, 0.1, 0.9)?.error_if_nonfinite(true))
                })?;
                refuses_what_is_not_finite(ctx, |model| {
                    Ok(Adam::new(model, 0.1)?.error_if_nonfinite(true))
                })?;
                refuses_what_is_not_finite(ctx, |model| {
                    Ok(AdamW::new(model, 0.1)?.error_if_nonfinite(true))
                })
            })?;
        }
    }
    Ok(())
}

#[test]
fn an_input_of_minus_infinity_spoils_only_an_unguarded_model() -> Result {
    portable(|ctx, _| {
        let layer = Linear::new(ctx, 2, 2, &mut Rng::new(0))?;
        let x = ctx.from_slice(&[1.0, f32::NEG_INFINITY], [2])?;
        layer
            .forward(&x)?
            .cross_entropy(&ctx.from_slice(&[0], [])?)?
            .backward()?;
        let guarded = Sgd::new(0.1).error_if_nonfinite(true).step(&layer);
        refused(guarded, "Sgd::step: the parameter weight has a gradient");
        assert!(snapshot(&layer)[0].1.iter().all(|it| it.is_finite()));
        Sgd::new(0.1).error_if_nonfinite(false).step(&layer)?;
        assert!(snapshot(&layer)[0].1.iter().all(|it| it.is_nan()));
        Ok(())
    })
}

#[derive(Module)]
struct Noisy<'c> {
    drops: Vec<Dropout>,
    gru: Gru<'c, 2>,
    attention: Option<MultiheadAttention<'c>>,
    noise: RefCell<Rng>,
}

impl<'c> Noisy<'c> {
    fn new(ctx: &'c Context<'c>, seed: u64) -> Result<Self> {
        let (weights, rng) = (&mut Rng::new(0), &mut Rng::new(seed));
        let mut dropout = || Dropout::new(0.5, rng);
        Ok(Self {
            drops: vec![dropout()?, dropout()?],
            gru: Gru::stacked(ctx, 4, 4, weights)?.dropout(dropout()?),
            attention: Some(MultiheadAttention::new(ctx, 4, 2, weights)?.dropout(dropout()?)),
            noise: RefCell::new(Rng::new(seed)),
        })
    }

    fn sample(&self, ctx: &'c Context<'c>) -> Result<Vec<f32>> {
        let x = ctx.randn([6, 4], &mut self.noise.borrow_mut())?;
        let x = self.gru.forward(&self.drops[0].forward(&x)?, None)?.0;
        let attention = self.attention.as_ref().unwrap();
        self.drops[1]
            .forward(&attention.forward(&x, &x, &x, Mask::NONE)?)?
            .to_vec()
    }
}

#[test]
fn a_model_goes_on_from_the_generators_of_another() -> Result {
    portable(|ctx, _| {
        let (first, second) = (Noisy::new(ctx, 1)?, Noisy::new(ctx, 2)?);
        assert_ne!(first.sample(ctx)?, second.sample(ctx)?);
        let generators = Generators::of(ctx, &first)?;
        let owners = [
            "drops.0",
            "drops.1",
            "gru.dropout",
            "attention.dropout",
            "noise",
        ];
        assert_eq!(
            names(&generators),
            owners.map(|it| format!("{it}.rng_state"))
        );
        assert!(!names(&first).iter().any(|it| it.ends_with("rng_state")));

        // They are live, so this is in what is saved.
        first.sample(ctx)?;
        let mut saved = Vec::new();
        generators.visit(|_, state| state.copy().map(|it| saved.insert(0, it)))?;
        Generators::of(ctx, &second)?.visit_mut(|_, state| {
            *state = saved.pop().unwrap();
            Ok(())
        })?;
        assert_eq!(first.sample(ctx)?, second.sample(ctx)?);

        refused(
            Generators::of(ctx, &(&first, Rng::new(0))).map(drop),
            "hold it in a RefCell",
        );
        Ok(())
    })
}

#[test]
fn a_step_names_the_parameter_that_is_read_only() -> Result {
    #[derive(Module)]
    struct Long<'c> {
        #[module(rename = "encoder.layer.10.attention.self.query")]
        fits: Linear<'c>,
        #[module(rename = "ééééééééééééééééééééééééé.x")]
        too_long: Linear<'c>,
    }
    portable(|ctx, _| {
        let in_flash = || -> Result<_> {
            let weight = ctx.borrow(&[1.0f32], [1, 1])?.require_grad()?;
            weight
                .set_grad(&weight)
                .map(|()| Linear::from_tensors(weight, None))
        };
        let model = Long {
            fits: in_flash()?,
            too_long: in_flash()?,
        };
        let step = || Sgd::new(0.1).step(&model);
        refused(
            step(),
            "parameter encoder.layer.10.attention.self.query.weight is read-only: freeze",
        );
        model.fits.freeze();
        refused(
            step(),
            &format!("parameter ...{}.x.weight is read-only", "é".repeat(16)),
        );
        refused(
            Sgd::new(0.1).step(&model.too_long.weight),
            "parameter of [1, 1] is read-only",
        );
        Ok(())
    })
}

#[test]
fn batch_norm_with_statistics_in_flash_asks_for_eval() -> Result {
    portable(|ctx, _| {
        let x = ctx.from_slice(&[1.0f32, 3.0], [2, 1])?;
        for in_flash in 1..8 {
            let mut norm = BatchNorm::new(ctx, 1)?;
            if in_flash & 1 != 0 {
                norm.running_mean = ctx.borrow(&[0.0f32], [1])?;
            }
            if in_flash & 2 != 0 {
                norm.running_var = ctx.borrow(&[1.0f32], [1])?;
            }
            if in_flash & 4 != 0 {
                norm.num_batches_tracked = Some(ctx.borrow(&[0i64], [])?);
            }
            let before = snapshot(&norm);
            refused(norm.forward(&x), "read-only: call eval()");
            assert_eq!(snapshot(&norm), before);
            norm.eval();
            norm.forward(&x)?;
        }
        Ok(())
    })
}

#[test]
fn guarded_batch_norm_refuses_a_batch_that_would_spoil_its_statistics() -> Result {
    portable(|ctx, _| {
        let batch = |last: f32| ctx.from_slice(&[1.0, 2.0, 3.0, last], [2, 2]);
        let (guarded, plain) = (
            BatchNorm::new(ctx, 2)?.error_if_nonfinite(true),
            BatchNorm::new(ctx, 2)?,
        );
        let outputs = [guarded.forward(&batch(5.0)?)?, plain.forward(&batch(5.0)?)?];
        assert_eq!(snapshot(&outputs[0]), snapshot(&outputs[1]));
        // The last is finite, and its square is not.
        for bad in [f32::NAN, f32::NEG_INFINITY, 1e30] {
            let error = guarded.forward(&batch(bad)?).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::NotFinite);
            assert_eq!(snapshot(&guarded), snapshot(&plain));
        }
        let unguarded = guarded.error_if_nonfinite(false);
        unguarded.forward(&batch(f32::NAN)?)?;
        assert!(unguarded.running_mean.get::<f32>([1])?.is_nan());
        Ok(())
    })
}

#[test]
fn an_infinite_loss_with_finite_gradients_is_refused() -> Result {
    portable(|ctx, _| {
        let logits = ctx.from_slice(&[1.0, f32::NEG_INFINITY], [2])?;
        logits.unfreeze()?;
        let loss = |class| logits.cross_entropy(&ctx.from_slice(&[class], [])?);
        loss(1)?.backward()?;
        check_grad_finite(&logits)?;
        let error = check_loss_finite(&loss(1)?).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NotFinite);
        check_loss_finite(&loss(0)?)
    })
}

#[test]
fn a_refused_step_leaves_no_trace_in_statistics_or_generators() -> Result {
    portable(|ctx, _| {
        let run = |targets: &[f32]| -> Result<_> {
            let rng = &mut Rng::new(0);
            let norms = [BatchNorm::new(ctx, 2)?, BatchNorm::new(ctx, 2)?];
            let in_flash = BatchNorm::new(ctx, 1).and_then(|mut norm| {
                norm.running_mean = ctx.borrow(&[0.0f32], [1])?;
                Ok(norm)
            })?;
            let model = (norms, Dropout::new(0.5, rng)?, in_flash);
            let (x, generators) = (ctx.randn([8, 2], rng)?, Generators::of(ctx, &model)?);
            let mut adam = Adam::new(&model, 0.1)?.error_if_nonfinite(true);
            for &target in targets {
                let outcome = restore_buffers_on_error(&(&model, &generators), || {
                    model.zero_grad();
                    let ([first, second], dropout, _) = &model;
                    let y = second.forward(&dropout.forward(&first.forward(&x)?)?)?;
                    // At 0 the loss is finite, and its gradient is not.
                    let loss = y.square()?.sum_all()?.mul(target)?.sqrt()?;
                    check_loss_finite(&loss)?;
                    loss.backward()?;
                    adam.step(&model)
                });
                let refusal = (!target.is_normal()).then_some(ErrorKind::NotFinite);
                assert_eq!(outcome.err().map(|error| error.kind()), refusal);
            }
            Ok(snapshot(&(&model, &generators, adam.state(&model)?)))
        };
        let undisturbed = run(&[1.0, 2.0])?;
        assert_ne!(undisturbed, run(&[1.0])?);
        assert_eq!(run(&[f32::NAN, 1.0, 0.0, f32::INFINITY, 2.0])?, undisturbed);
        Ok(())
    })
}
