//! Imported models, captured.

use std::path::{Path, PathBuf};

use demitasse::ErrorKind;
use demitasse::compile::Program;
use demitasse::formats::npy;
use demitasse::import::{Model, Result};
use demitasse::nn::optim::Adam;
use demitasse::prelude::{DType, Module, Optimizer, Tensor};

use crate::support::{assert_close, assert_refused, values};

fn case(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../import/cases/models")
        .join(name)
}

fn open(name: &str) -> Result<Model<'static>> {
    let mut files = ["model.tflite", "model.onnx"]
        .into_iter()
        .map(|file| case(name).join(file));
    Model::open(demitasse::context(), files.find(|it| it.exists()).unwrap())
}

/// The inputs of the case's first sample.
fn inputs(name: &str, model: &Model<'static>) -> Result<Vec<Tensor<'static>>> {
    let load = |place| {
        Ok(npy::load(
            case(name).join(format!("0/input_{place}.npy")),
            demitasse::context(),
        )?)
    };
    (0..model.inputs().len()).map(load).collect()
}

/// Inputs that are valid whatever they stand for, and differ from call to call.
fn flipped(inputs: &[Tensor<'static>], call: usize) -> Result<Vec<Tensor<'static>>> {
    let flip = |input: &Tensor<'static>| Ok(input.flip((call % input.rank()) as isize)?);
    inputs.iter().map(flip).collect()
}

#[test]
fn replays_give_the_eager_outputs_and_state() -> Result {
    for name in [
        "keywords_int8",
        "detector_uint8_ends",
        "fused_lstm_int8",
        "stateful_gru_float",
        "squeeze_excite_f16_weights",
        "decoder_dynamic_int8",
        "residual_qoperator",
        "tagger_traced",
    ] {
        let (eager, model) = (open(name)?, open(name)?);
        let samples = inputs(name, &model)?;
        let mut program = Program::capture(
            demitasse::context(),
            &model,
            &mut (),
            &Vec::from_iter(&samples),
            |_, inputs| {
                model
                    .run(&Vec::from_iter(inputs))
                    .map_err(|it| it.into_core())
            },
        )?;
        for call in 0..4 {
            if call == 2 {
                eager.reset().and(model.reset())?;
            }
            let inputs = flipped(&samples, call)?;
            let inputs = Vec::from_iter(&inputs);
            // Levels differ by 1 if they differ at all.
            assert_close(
                &program.replay(&model, &mut (), &inputs)?,
                &&eager.run(&inputs)?[..],
            );
            assert_close(&model, &eager);
        }
    }
    Ok(())
}

#[test]
fn an_int8_model_learns_as_it_does_eagerly() -> Result {
    let learner = || -> Result<_> {
        let mut model = open("keywords_int8")?;
        model.unfreeze_where(|_| true)?;
        Ok((Adam::new(&model, 0.001)?, model))
    };
    let ((mut theirs, eager), (mut ours, model)) = (learner()?, learner()?);
    let step = |model: &Model<'static>, adam: &mut Adam<'static>, inputs: &[Tensor<'static>]| {
        model.zero_grad();
        let outputs = model.forward(&[&inputs[0]]).map_err(|it| it.into_core())?;
        let loss = outputs[0].square()?.sum_all()?;
        loss.backward()?;
        adam.step(model).map(|()| [loss])
    };
    let (samples, untrained) = (inputs("keywords_int8", &model)?, values(&model)?);
    let mut program = Program::capture(
        demitasse::context(),
        &model,
        &mut ours,
        &[&samples[0]],
        |it, x| step(&model, it, x),
    )?;
    for call in 0..3 {
        let inputs = flipped(&samples, call)?;
        assert_close(
            &program.replay(&model, &mut ours, &[&inputs[0]])?,
            &step(&eager, &mut theirs, &inputs)?,
        );
    }
    assert_close(&model, &eager);
    assert_ne!(values(&model)?, untrained);
    Ok(())
}

#[test]
fn a_models_error_keeps_its_kind_and_its_words() -> Result {
    let (ctx, model) = (demitasse::context(), open("keywords_float")?);
    let wrong = ctx.with_defaults(DType::F32, || ctx.zeros([7]))?;
    let outcome = Program::capture(ctx, &model, &mut (), &[&wrong], |_, x| {
        model.run(&[&x[0]]).map_err(|it| it.into_core())
    });
    assert_refused(
        outcome,
        ErrorKind::Shape,
        &model.run(&[&wrong]).unwrap_err().to_string(),
    );
    Ok(())
}
