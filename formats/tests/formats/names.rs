//! Ties, names that differ, and what the work grows with.

use std::cell::Cell;

use demitasse::formats::{Named, safetensors};
use demitasse::nn::optim::Adam;
use demitasse::nn::{Dropout, Generators, Name, Visitor, VisitorMut};
use demitasse::prelude::Optimizer;

use crate::*;

#[derive(Module)]
struct Tied<'c> {
    head: Tensor<'c>,
    copy: Tensor<'c>,
    embed: Tensor<'c>,
}

#[test]
fn a_tie_that_is_saved_under_any_one_name_loads_and_stays_tied() -> Result {
    let weight = sample(DType::F32, &[3, 4]);
    let tied = || -> Result<Tied<'static>> {
        let embed = weight.zeros_like()?.require_grad()?;
        let (head, copy) = (embed.clone(), embed.clone());
        Ok(Tied { head, copy, embed })
    };
    for name in ["head", "copy", "embed"] {
        let (file, loaded, mut attached) = (saved(&Named([(name, &weight)]), 1), tied()?, tied()?);
        assert_eq!(
            file.clone()
                .following_ties(false)
                .load(&loaded)
                .unwrap_err()
                .missing()
                .len(),
            2
        );
        file.load_strict(&loaded)?;
        file.attach(&mut attached)?;
        for model in [loaded, attached] {
            assert!(model.head.same_base(&model.embed) && model.copy.same_base(&model.embed));
            assert_same(&model.head, &weight);
        }
    }
    // Equal dims are no tie, and neither is another part of one base.
    let file = saved(&Named([("0", &weight)]), 0);
    let both = context().zeros([2, 3, 4])?;
    for pair in [
        [weight.zeros_like()?, weight.zeros_like()?],
        [both.select(0, 0)?, both.select(0, 1)?],
    ] {
        assert_eq!(file.load(&pair).unwrap_err().missing(), ["1"]);
    }
    assert_eq!(
        file.load(&tied()?).unwrap_err().missing(),
        ["head", "copy", "embed"]
    );
    Ok(())
}

#[test]
fn an_error_lists_every_name_with_its_near_match() {
    let x = sample(DType::F32, &[2]);
    let named = |names: &[&'static str]| {
        Named(Vec::from_iter(
            names.iter().map(|&it| (it, x.copy().unwrap())),
        ))
    };
    let file = saved(
        &named(&[
            "same",
            "module.a.weight",
            "norm.gamma",
            "blocks.0.attn.bias",
            "odd\n",
        ]),
        0,
    );
    let module = named(&[
        "same",
        "a.weight",
        "model.norm.gamma",
        "block.0.attn.bias",
        "other",
    ]);
    let error = assert_fails(
        file.load_strict(&module),
        ErrorKind::NotFound,
        "no tensor of that name",
    );
    assert_eq!(
        error.to_string(),
        r#""a.weight": load_strict: the file has no tensor of that name
  not in the file: "a.weight", but it has "module.a.weight"
  not in the file: "model.norm.gamma", but it has "norm.gamma"
  not in the file: "block.0.attn.bias", but it has "blocks.0.attn.bias"
  not in the file: "other"
  not in the module: "module.a.weight"
  not in the module: "norm.gamma"
  not in the module: "blocks.0.attn.bias"
  not in the module: "odd\n"
  Checkpoint has strip_prefix, rename and ignore for names that differ"#
    );
    assert_eq!((error.missing().len(), error.unexpected().len()), (4, 4));
    let lenient = file.load(&module).unwrap_err();
    assert_eq!(
        (lenient.missing(), lenient.unexpected()),
        (error.missing(), &[][..])
    );
}

#[test]
fn a_file_or_a_module_may_lack_the_generators() -> Result {
    let model = (layer(1), Dropout::new(0.5, &mut Rng::new(1))?);
    let generators = Generators::of(context(), &model)?;
    let with = Named([("", &model as &dyn Module), ("", &generators)]);
    assert_eq!(saved(&with, 0).len(), 3);
    saved(&model, 0).load_strict(&with)?;
    saved(&with, 0).load_strict(&model)
}

/// Counts the tensors that walks over a module are shown.
struct Counted<'a, M>(M, &'a Cell<usize>);

impl<'c, M: Module<'c>> Module<'c> for Counted<'_, M> {
    fn walk(&self, name: &Name<'_>, visitor: &mut Visitor<'_, 'c>) -> demitasse::Result {
        self.0.walk(name, &mut |name, tensor| {
            self.1.update(|count| count + 1);
            visitor(name, tensor)
        })
    }

    fn walk_mut(&mut self, name: &Name<'_>, visitor: &mut VisitorMut<'_, 'c>) -> demitasse::Result {
        self.0.walk_mut(name, &mut |name, tensor| {
            self.1.update(|count| count + 1);
            visitor(name, tensor)
        })
    }

    fn set_training(&self, _: bool) {}
}

#[test]
fn saving_loading_and_their_errors_visit_each_tensor_a_fixed_number_of_times() -> Result {
    let visits = |len: usize| -> Result<Vec<usize>> {
        let new = || context().ones([2]).and_then(|it| it.require_grad());
        let tensors = (0..len)
            .map(|_| new())
            .collect::<demitasse::Result<Vec<_>>>()?;
        let (count, mut counts) = (Cell::new(0), Vec::new());
        let model = Counted(&tensors[..], &count);
        let mut note = || counts.push(count.take());

        let file = saved(&model, 0);
        note();
        file.load_strict(&model)?;
        note();
        file.attach(&mut Counted(&mut tensors.clone()[..], &count))?;
        note();
        let one_more = saved(&Named([("", &tensors[..]), ("extra", &tensors[..1])]), 0);
        assert_eq!(
            one_more.load_strict(&model).unwrap_err().unexpected(),
            ["extra.0"]
        );
        note();
        let error = saved(&Named([("module", &tensors[..])]), 0)
            .load_strict(&model)
            .unwrap_err();
        assert_eq!(error.to_string().matches("but it has").count(), len);
        note();
        let tied = vec![new()?; len];
        saved(&&tensors[..1], 0).load_strict(&Counted(&tied[..], &count))?;
        note();

        let mut adam = Adam::new(&model, 0.1)?;
        let (state, mut bytes) = (adam.state(&model)?, Vec::new());
        safetensors::write(&mut bytes, &state)?;
        Safetensors::new(&bytes)?.load_strict(&state)?;
        note();
        Ok(counts)
    };
    for (few, many) in visits(100)?.into_iter().zip(visits(1000)?) {
        assert!(few >= 100 && many <= 10 * few, "{few}, and then {many}");
    }
    Ok(())
}

#[test]
fn many_names_are_looked_up_at_once() -> Result {
    let (file, mut dims) = (saved(&layer(1), 0), Vec::new());
    let found = file.get_each(["bias", "weight", "other", "bias"], |array| {
        dims.push(array.dims().to_vec());
        Ok(())
    });
    assert_fails(found, ErrorKind::NotFound, "\"other\"");
    assert_eq!(dims, [&[2][..], &[2, 3]]);
    Ok(())
}
