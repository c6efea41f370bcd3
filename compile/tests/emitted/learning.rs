//! Imported models with a training step, against the same training written out eagerly.

use demitasse::compile::Program;
use demitasse::compile::emit::{Error, Options, Target};
use demitasse::import::Model;
use demitasse::learning::{Loss, Optimizer as Method, Recipe};
use demitasse::nn::optim::{Adam, Sgd};
use demitasse::nn::{Blank, Linear};
use demitasse::prelude::*;

use crate::trial::{Outcome, T, Trial};

fn open(file: &str) -> Outcome<Model<'static>> {
    let path = format!(
        "{}/../import/cases/models/{file}",
        env!("CARGO_MANIFEST_DIR")
    );
    Ok(Model::open(demitasse::context(), path)?)
}

fn recipe(head: Option<usize>, train: &[&str], loss: Loss, optimizer: Method) -> Recipe {
    let mut recipe = Recipe::default();
    (recipe.head, recipe.loss, recipe.optimizer) = (head, loss, optimizer);
    recipe.train = train.iter().map(ToString::to_string).collect();
    recipe
}

/// Emits `file`, and has it take the steps that `eager` takes, which gives each one's loss. After each,
/// both predict.
fn train_both(
    trial: &mut Trial,
    (file, recipe, options): (&str, &Recipe, &Options<'static>),
    (model, rates): (&Model<'static>, &str),
    targets: impl Fn(i32) -> Result<T>,
    mut eager: impl FnMut(&[&T], &T) -> Outcome<T>,
) -> Outcome {
    let (name, rng) = (&options.name, &mut Rng::new(1));
    trial.add_emitted(&recipe.emit(&mut open(file)?, &[], options)?, name)?;
    for step in 0..5 {
        let (inputs, target) = (model.random_inputs(rng)?, targets(step)?);
        let arrays = Vec::from_iter(inputs.iter().chain([&target]).map(|it| trial.array(it)));
        let arrays = arrays.join(", ");
        trial.statement(&format!(
            "{name}::train(state, work, {arrays}, {rates}).unwrap();"
        ));
        model.zero_grad();
        trial.expect("work.loss()", &eager(&Vec::from_iter(&inputs), &target)?);

        let inputs = model.random_inputs(rng)?;
        trial.run(&inputs, "", &model.run(&Vec::from_iter(&inputs))?);
    }
    Ok(())
}

fn label(step: i32) -> Result<T> {
    demitasse::context().from_slice(&[step % 3], [1])
}

#[test]
fn a_new_head_and_the_biases_learn_at_their_own_rates() -> Outcome {
    let mut trial = Trial::new("new_head");
    let recipe = recipe(Some(3), &["biases"], Loss::CrossEntropy, Method::Adam);
    for (name, file) in [
        ("int8", "keywords_int8/model.tflite"),
        ("qdq", "residual_qdq/model.onnx"),
    ] {
        let (mut model, mut options) = (open(file)?, Options::new(name));
        options.target = Target::CortexM4F;
        model.replace_last_layer(3, &mut Blank::new())?;
        model.unfreeze_where(|it| it.is_bias)?;
        let head = model.only(|name, _| *name == "head.weight" || *name == "head.bias");
        let rest = model
            .only(|name, it| it.requires_grad() && *name != "head.weight" && *name != "head.bias");
        let mut adams = (Adam::new(&head, 0.25)?, Adam::new(&rest, 0.03125)?);
        train_both(
            &mut trial,
            (file, &recipe, &options),
            (&model, "0.25, 0.03125"),
            label,
            |x, y| {
                let loss = model.forward(x)?[0].cross_entropy(y)?;
                loss.backward()?;
                adams.0.step(&head)?;
                adams.1.step(&rest)?;
                Ok(loss)
            },
        )?;
    }

    trial.statement("let before = *state.bytes();");
    for (x, label, failure) in [
        ("f32::NAN", 0, "Check"),
        ("1e30", 0, "Check"),
        ("0.5", 3, "Index"),
        ("0.5", -1, "Index"),
    ] {
        let outcome =
            format!("qdq::train(state, work, &[{x}; qdq::INPUT_0_LEN], &[{label}], 0.1, 0.1)");
        trial.statement(&format!(
            "assert_eq!({outcome}, Err(qdq::Failure::{failure}));"
        ));
        trial.statement("assert_eq!(*state.bytes(), before);");
    }
    trial.finish()
}

#[test]
fn the_least_ram_that_is_named_gives_the_same_steps() -> Outcome {
    let (file, mut trial) = (
        "squeeze_excite_f16_weights/model.tflite",
        Trial::new("least"),
    );
    let recipe = recipe(None, &["*"], Loss::CrossEntropy, Method::Momentum);
    let mut options = Options::new("least");
    let mut emit = |ram| -> Outcome<_> {
        options.ram = ram;
        Ok(recipe
            .emit(&mut open(file)?, &[], &options)
            .map(|it| it.work_bytes() + it.state_bytes()))
    };
    let Err(Error::TooLarge { needed, .. }) = emit(Some(0))? else {
        panic!("nothing fits in no memory");
    };
    assert!(needed < emit(None)??);
    assert!(
        matches!(emit(Some(needed - 1))?, Err(Error::TooLarge { needed: same, .. }) if same == needed)
    );
    assert_eq!(emit(Some(needed))??, needed);

    let mut model = open(file)?;
    model.unfreeze_where(|_| true)?;
    let mut sgd = Sgd::with_momentum(&model, 0.0625, 0.9)?;
    train_both(
        &mut trial,
        (file, &recipe, &options),
        (&model, "0.0625, 0.0625"),
        label,
        |x, y| {
            let loss = model.forward(x)?[0].cross_entropy(y)?;
            loss.backward()?;
            sgd.step(&model)?;
            Ok(loss)
        },
    )?;
    trial.finish()
}

#[test]
fn the_models_own_last_layer_learns_through_what_follows_it() -> Outcome {
    let (ctx, mut trial) = (demitasse::context(), Trial::new("own_head"));

    // The loss is of the scores before the softmax, and the int8 weight is rounded again for each run.
    let (file, scores) = (
        "keywords_int8/model.tflite",
        "keywords/head/MatMul;keywords/head/BiasAdd",
    );
    let (chosen, mut model) = (
        recipe(None, &["head"], Loss::CrossEntropy, Method::Sgd),
        open(file)?,
    );
    model.unfreeze_where(|it| it.name.starts_with("keywords/head/"))?;
    train_both(
        &mut trial,
        (file, &chosen, &Options::new("words")),
        (&model, "0.125"),
        label,
        |x, y| {
            let loss = model.read(x, &[scores])?[0].cross_entropy(y)?;
            loss.backward()?;
            Sgd::new(0.125).step(&model)?;
            Ok(loss)
        },
    )?;

    // Of int8 layers between float ends, with three inputs. This output has a softmax and a conversion.
    let (file, output) = (
        "fusion_float_ends/model.tflite",
        "StatefulPartitionedCall_1:0",
    );
    let mut chosen = recipe(None, &["head"], Loss::BinaryCrossEntropy, Method::Sgd);
    chosen.output = Some(output.into());
    let mut model = open(file)?;
    model.set_outputs(&[output])?;
    let layers = model.describe()?.layers;
    let layer = &layers[layers
        .iter()
        .position(|it| it.operator == "SOFTMAX")
        .unwrap()
        - 1];
    model.unfreeze_where(|it| layer.weights.contains(&it.name))?;
    let targets = |_| ctx.from_slice(&[1.0_f32, 0.0, 0.5], [1, 3]);
    train_both(
        &mut trial,
        (file, &chosen, &Options::new("ends")),
        (&model, "0.5"),
        targets,
        |x, y| {
            let loss = model.read(x, &[&layer.outputs[0].name])?[0].bce_with_logits(y)?;
            loss.backward()?;
            Sgd::new(0.5).step(&model)?;
            Ok(loss)
        },
    )?;
    // Quantising would make a level of it.
    trial.statement("let outcome = ends::train(state, work, &[f32::NAN; _], &[0.0; _], &[0.0], &[0.0; 3], 0.5);");
    trial.statement("assert_eq!(outcome, Err(ends::Failure::Check));");

    let file = "stateful_gru_float/model.tflite";
    let (chosen, mut model) = (
        recipe(None, &["biases"], Loss::MeanSquaredError, Method::Sgd),
        open(file)?,
    );
    model.unfreeze_where(|it| it.is_bias)?;
    let targets = |_| ctx.ones([1, 2]);
    train_both(
        &mut trial,
        (file, &chosen, &Options::new("gru")),
        (&model, "0.25"),
        targets,
        |x, y| {
            let loss = model.forward(x)?[0].mse_loss(y)?;
            loss.backward()?;
            Sgd::new(0.25).step(&model)?;
            Ok(loss)
        },
    )?;
    trial.statement("let before = *state.bytes();");
    trial.statement("gru::train(state, work, &[1.0; _], &[f32::INFINITY; 2], 0.5).unwrap_err();");
    trial.statement("assert_eq!(*state.bytes(), before); state.clear_history();");
    model.reset()?;
    let x = ctx.ones([1, 2, 4])?;
    trial.run(std::slice::from_ref(&x), "", &model.run(&[&x])?);
    trial.finish()
}

#[test]
fn a_prediction_whose_weights_were_folded_is_refused() -> Outcome {
    let ctx = demitasse::context();
    let (layer, x) = (Linear::new(ctx, 2, 2, &mut Rng::new(0))?, ctx.ones([1, 2])?);
    let forward = |x: &[T]| x[0].matmul(&layer.weight.exp()?);
    let prediction = Program::capture(ctx, &layer, &mut (), &[&x], |_, x| Ok([forward(x)?]))?;
    let step = Program::record(ctx, &layer, &mut Sgd::new(0.1), &[&x], |sgd, x| {
        layer.zero_grad();
        let loss = forward(x)?.sum_all()?;
        loss.backward()?;
        sgd.step(&layer).map(|()| [loss])
    })?;
    let error = prediction
        .emit_with_training(step, &Options::new("folded"))
        .unwrap_err();
    assert!(error.to_string().contains("Program::record"), "{error}");
    Ok(())
}
