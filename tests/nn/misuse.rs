//! Bad settings and inputs give errors that say what is wrong.

use demitasse::nn::optim::*;
use demitasse::nn::*;
use demitasse::{DType, Result, Rng};

use crate::{portable, refused, snapshot};

#[test]
fn bad_settings_are_refused() -> Result {
    portable(|ctx, _| {
        let w = ctx.ones([2])?.require_grad()?;
        w.set_grad(&ctx.ones([2])?)?;
        for bad in [-0.1, f64::NAN, f64::INFINITY] {
            refused(
                Sgd::new(bad).step(&w),
                "Sgd::step: lr must be finite and not negative",
            );
            refused(
                Sgd::new(0.1).weight_decay(bad).step(&w),
                "weight_decay must be",
            );
            refused(Sgd::with_momentum(&w, 0.1, bad), "momentum must be");
            refused(Adam::new(&w, bad), "Adam::new: lr must be");
            refused(
                AdamW::new(&w, 0.1)?.eps(bad).step(&w),
                "AdamW::step: eps must be",
            );
            refused(
                Adam::new(&w, 0.1)?.betas(bad, 0.9).step(&w),
                "betas must be",
            );
            let mut adam = Adam::new(&w, 0.1)?;
            adam.set_lr(bad);
            refused(adam.step(&w), "lr must be");
            refused(Dropout::new(bad, &mut Blank::new()), "from 0 to 1");
            refused(
                BatchNorm::new(ctx, 1)?
                    .momentum(bad)
                    .forward(&ctx.ones([2, 1])?),
                "from 0 to 1",
            );
        }
        refused(Adam::new(&w, 0.1)?.betas(0.9, 1.0).step(&w), "below 1");
        refused(Sgd::new(0.1).nesterov(true).step(&w), "nesterov needs");
        refused(
            clip_grad_norm(&w, -1.0),
            "clip_grad_norm: the limit must be 0 or more",
        );
        refused(clip_grad_value(&w, f64::NAN), "clip_grad_value: the limit");
        Sgd::new(-0.0).step(&w)?;
        assert_eq!(w.to_array::<f32, 2>()?, [1.0; 2]);
        Ok(())
    })
}

#[test]
fn an_optimizer_refuses_another_model() -> Result {
    portable(|ctx, _| {
        let leaf = |dims: &[usize]| {
            let leaf = ctx.ones(dims).unwrap().require_grad().unwrap();
            leaf.set_grad(&leaf).map(|()| leaf).unwrap()
        };
        let model = [leaf(&[2, 3]), leaf(&[4])];
        let (mut adam, mut sgd) = (
            Adam::new(&model, 0.1)?,
            Sgd::with_momentum(&model, 0.1, 0.9)?,
        );
        for other in [
            &[leaf(&[2, 3])][..],
            &[leaf(&[3, 2]), leaf(&[4])],
            &[leaf(&[4]), leaf(&[2, 3])],
            &[leaf(&[2, 3]), leaf(&[4]), leaf(&[])],
        ] {
            let before = snapshot(&other);
            refused(
                adam.step(other),
                "Adam::step: made for 2 parameters of 10 elements",
            );
            refused(sgd.step(other), "make a new optimiser");
            refused(adam.state(other), "Adam::state: made for");
            refused(sgd.state(other), "Sgd::state: made for");
            assert_eq!(snapshot(&other), before);
        }

        // The same dims, but another layer of them is the frozen one.
        let twins = [leaf(&[2]), ctx.ones([2])?];
        let mut for_first = Adam::new(&twins, 0.1)?;
        twins[0].freeze();
        refused(Adam::new(&twins, 0.1), "no parameter requires a gradient");
        twins[1].unfreeze()?;
        refused(for_first.step(&twins), "what is frozen");

        let double = [leaf(&[2, 3]), ctx.with_defaults(DType::F64, || leaf(&[4]))];
        refused(
            adam.step(&double),
            "parameters of f32 and f64 need an optimiser for each",
        );
        refused(Adam::new(&double, 0.1), "f32 and f64");
        Sgd::new(0.1).step(&double)?;

        Ok(())
    })
}

#[test]
fn a_bad_checkpoint_is_refused() -> Result {
    portable(|ctx, _| {
        let w = ctx.ones([2])?.require_grad()?;
        let mut adam = Adam::new(&w, 0.1)?;
        let mut load = |entry: &str, value: &_| {
            adam.state(&w)?.visit_mut(|name, tensor| {
                if name == entry {
                    tensor.clone_from(value);
                }
                Ok(())
            })
        };
        refused(load("exp_avg", &ctx.ones([1])?), "[1] for a state of [2]");
        refused(load("step", &ctx.ones([])?), "dtypes i32 and f32 differ");
        load("step", &ctx.from_slice(&[-1], [])?)?;
        refused(adam.step(&w), "step count is negative");
        Ok(())
    })
}

#[test]
fn bad_sizes_are_refused() -> Result {
    portable(|ctx, _| {
        let (rng, blank, huge) = (&mut Rng::new(0), &mut Blank::new(), usize::MAX);
        refused(Linear::new(ctx, 0, 3, rng), "Linear::new: ");
        refused(Linear::new(ctx, huge, huge, rng), "Linear::new: ");
        refused(
            Conv1d::grouped(ctx, 4, 6, 3, 4, rng),
            "4 and 6 channels do not divide into 4 groups",
        );
        refused(Conv1d::grouped(ctx, 4, 6, 3, 0, rng), "into 0 groups");
        refused(Conv2d::new(ctx, huge, 1, huge, rng), "Conv::new: ");
        refused(
            Embedding::new(ctx, 5, 2, rng)?.padding_idx(5),
            "Embedding::padding_idx: ",
        );
        refused(Lstm::<2>::bidirectional(ctx, 1, huge, blank), "lstm: ");
        refused(Gru::new(ctx, 1, 0, rng), "gru: ");
        refused(
            MultiheadAttention::new(ctx, 10, 4, rng),
            "a width of 10 does not divide into 4 heads",
        );
        refused(MultiheadAttention::new(ctx, 4, 0, rng), "into 0 heads");
        refused(
            MultiheadAttention::new(ctx, huge, 1, blank),
            "MultiheadAttention::new: ",
        );
        Ok(())
    })
}

#[test]
fn inputs_that_would_broadcast_by_accident_are_refused() -> Result {
    portable(|ctx, _| {
        let (rng, ones) = (&mut Rng::new(0), |dims: &[usize]| ctx.ones(dims).unwrap());
        let (cell, gru) = (GruCell::new(ctx, 3, 2, rng)?, Gru::new(ctx, 3, 2, rng)?);
        refused(
            cell.forward(&ones(&[4, 3]), Some(&ones(&[1, 2]))),
            "gru: the state [1, 2] must be [4, 2] for the input [4, 3]",
        );
        refused(
            cell.forward(&ones(&[1, 4, 3]), None),
            "is not [batch, inputs]",
        );
        refused(
            gru.forward(&ones(&[5, 4, 3]), Some(&ones(&[4, 2]))),
            "must be [1, 4, 2]",
        );
        refused(
            gru.forward(&ones(&[3]), None),
            "the input [3] must have 2 or 3 axes",
        );
        refused(gru.forward(&ones(&[5, 4, 1]), None), "gru: input [5, 4, 1]");
        let state = (ones(&[2]), ones(&[1]));
        refused(
            LstmCell::new(ctx, 3, 2, rng)?.forward(&ones(&[3]), Some(&state)),
            "lstm: the state [1]",
        );

        let (attention, x) = (MultiheadAttention::new(ctx, 4, 2, rng)?, ones(&[3, 2, 4]));
        let attend = |key: &[usize], value: &[usize]| {
            attention.forward(&x, &ones(key), &ones(value), Mask::NONE)
        };
        refused(
            attend(&[3, 1, 4], &[3, 1, 4]),
            "attention: query [3, 2, 4], key [3, 1, 4]",
        );
        refused(attend(&[3, 2, 4], &[5, 2, 4]), "a value a key");
        refused(attend(&[3, 4], &[3, 4]), "2 or 3 axes");
        let (row, integers) = (ones(&[1, 3]), ones(&[3, 3]).cast(DType::I32)?);
        let masked = |mask| attention.forward(&x, &x, &x, mask);
        refused(
            masked(Mask::NONE.attention(&row)),
            "the attention mask [1, 3] must be [3, 3]",
        );
        refused(
            masked(Mask::NONE.key_padding(&row)),
            "the key padding mask [1, 3] must be [2, 3]",
        );
        refused(masked(Mask::NONE.attention(&integers)), "i32");

        refused(
            LayerNorm::new(ctx, [3])?.without_affine().forward(&x),
            "layer_norm: ",
        );
        refused(BatchNorm::new(ctx, 1)?.forward(&x), "batch_norm: [3, 2, 4]");
        refused(BatchNorm::new(ctx, 3)?.forward(&row), "one value a channel");
        refused(GroupNorm::new(ctx, 0, 4), "4 channels do not divide into 0");
        refused(GroupNorm::new(ctx, 3, 4), "4 channels do not divide into 3");
        refused(
            GroupNorm::new(ctx, 1, 3)?.forward(&x),
            "group_norm: [3, 2, 4]",
        );
        refused(
            InstanceNorm::new(ctx, 3)?.forward(&row),
            "one value in each",
        );
        refused(RmsNorm::new(ctx, [3])?.forward(&x), "rms_norm: dims [3]");
        refused(PRelu::new(ctx, 3)?.forward(&x), "prelu: [3, 2, 4]");
        Ok(())
    })
}
