//! Flash that firmware of a released version saved to, as devices have it, beside the models that they
//! were compiled from. Never write one again: if a test here fails, an update would lose what devices
//! have learned, so mend the emitter.

use demitasse::compile::emit::Options;
use demitasse::import::Model;
use demitasse::learning::Recipe;
use demitasse::nn::{Blank, optim::Adam};
use demitasse::prelude::*;

use crate::trial::{Outcome, T, Trial};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released");

/// A driver for the module `model`.
const CHIP: &str = "
    struct Chip(Vec<u8>);
    type Done = Result<(), model::FlashError>;
    impl model::Flash for Chip {
        fn word_size(&self) -> usize { 8 }
        fn sector_size(&self) -> usize { 512 }
        fn end(&self) -> usize { self.0.len() }
        fn read_words(&mut self, at: u32, bytes: &mut [u8]) -> Done {
            Ok(bytes.copy_from_slice(&self.0[at as usize..][..bytes.len()]))
        }
        fn write_words(&mut self, at: u32, bytes: &[u8]) -> Done {
            Ok(self.0[at as usize..][..bytes.len()].copy_from_slice(bytes))
        }
        fn erase_sector(&mut self, at: u32) -> Done { self.write_words(at, &[0xFF; 512]) }
    }";

/// The input of a step, and its class.
fn example(like: &T, step: usize) -> Result<[T; 2]> {
    let level = |at| ((at * 37 + step * 11) % 256) as f32 - 128.0;
    let levels = Vec::from_iter((0..like.numel()).map(level));
    let scale = if like.dtype().is_float() {
        0.0078125
    } else {
        1.0
    };
    let x = like
        .context()
        .from_slice(&levels, like.dims())?
        .mul(scale)?;
    Ok([
        x.cast(like.dtype())?,
        like.context().from_slice(&[step as i32 % 3], [1])?,
    ])
}

/// Each device had `--head 3 --train biases --target cortex-m4f`, and saved after three of these steps.
/// The steps after those need Adam's moments and counts too.
#[test]
fn a_device_of_version_0_2_goes_on_learning_after_an_update() -> Outcome {
    let mut trial = Trial::new("released");
    for (name, format) in [("keywords", "tflite"), ("residual", "onnx")] {
        let open = || Model::open(demitasse::context(), format!("{FOLDER}/{name}.{format}"));
        let (mut recipe, mut model) = (Recipe::default(), open()?);
        (recipe.head, recipe.train) = (Some(3), vec!["biases".into()]);
        trial.add_emitted(&recipe.emit(&mut open()?, &[], &Options::new(name))?, name)?;
        trial.statement(&format!(
            "{{
                use {name} as model; {CHIP}
                let chip = Chip(std::fs::read({:?}).unwrap());
                assert_eq!(model::Store::new(chip, 0..4096).unwrap().load(state), Ok(true));
            }}",
            format!("{FOLDER}/{name}-0.2.flash")
        ));

        model.replace_last_layer(3, &mut Blank::new())?;
        model.unfreeze_where(|it| it.is_bias)?;
        let like = model.random_inputs(&mut Rng::new(0))?.remove(0);
        let mut adam = Adam::new(&model, 0.03125)?;
        for step in 0..5 {
            let [x, class] = example(&like, step)?;
            model.zero_grad();
            model.forward(&[&x])?[0].cross_entropy(&class)?.backward()?;
            adam.step(&model)?;
            if step >= 3 {
                let arrays = [&x, &class].map(|it| trial.array(it)).join(", ");
                trial.statement(&format!(
                    "{name}::train(state, work, {arrays}, 0.03125, 0.03125).unwrap();"
                ));
            }
            if step >= 2 {
                trial.run(std::slice::from_ref(&x), "", &model.run(&[&x])?);
            }
        }
    }
    trial.finish()
}
