//! The derive macro, names, and what a module can do to its tensors.

use demitasse::nn::{self, BatchNorm, Blank, Dropout, Gru, Linear, Mode, Name};
use demitasse::prelude::*;

use crate::{names, portable, refused, snapshot};

#[derive(Module)]
struct Pair<'a>(Tensor<'a>, #[module(buffer)] Option<Tensor<'a>>);

// As a user of `demitasse-nn` alone derives it.
#[derive(demitasse_nn::Module)]
enum Choice<'c> {
    Nothing,
    Wrapped(Linear<'c>),
    Named { r#type: Tensor<'c> },
}

#[derive(Module)]
#[module(crate = nn)]
struct Generic<M, F, const N: usize>
where
    F: Fn(),
{
    items: [M; N],
    #[module(skip)]
    _hook: F,
}

#[derive(Module)]
struct Everything<'c> {
    ctx: &'c Context<'c>,
    width: usize,
    title: String,
    boxed: Box<Pair<'c>>,
    choices: Vec<Choice<'c>>,
    absent: Option<Linear<'c>>,
    #[module(rename = "seq")]
    sequence: (Tensor<'c>, (), [[Tensor<'c>; 1]; 2]),
    #[module(flatten)]
    generic: Generic<Tensor<'c>, fn(), 1>,
    #[module(buffer)]
    teacher: Gru<'c>,
    visitor: Tensor<'c>,
    name: Mode,
}

#[test]
fn tensors_are_visited_in_order_under_dotted_names() -> Result {
    portable(|ctx, _| {
        let (new, blank) = (|| ctx.zeros([1]).unwrap(), &mut Blank::new());
        let linear = Linear::new(ctx, 1, 1, blank)?.without_bias();
        let mut model = Everything {
            ctx,
            width: 1,
            title: "model".into(),
            boxed: Box::new(Pair(new(), Some(new()))),
            choices: vec![
                Choice::Nothing,
                Choice::Wrapped(linear),
                Choice::Named { r#type: new() },
            ],
            absent: None,
            sequence: (new(), (), [[new()], [new()]]),
            generic: Generic {
                items: [new()],
                _hook: || {},
            },
            teacher: Gru::new(ctx, 1, 1, blank)?.without_bias(),
            visitor: new(),
            name: Mode::default(),
        };
        let expected = "boxed.0 boxed.1 choices.1.weight choices.2.type seq.0 seq.2.0.0 seq.2.1.0 \
                        items.0 teacher.weight_ih_l0 teacher.weight_hh_l0 visitor";
        assert_eq!(names(&model).join(" "), expected);
        let buffers = names(&model.only(|name, _| name.is_buffer())).join(" ");
        assert_eq!(buffers, "boxed.1 teacher.weight_ih_l0 teacher.weight_hh_l0");

        let (mut replaced, mut parameters) = (Vec::new(), 0);
        model.visit_mut(|name, tensor| {
            replaced.push(name.to_string());
            *tensor = ctx.full([1], replaced.len() as i32)?;
            Ok(())
        })?;
        assert_eq!(replaced.join(" "), expected);
        assert_eq!(model.visitor.item::<f32>()?, 11.0);
        model.visit_parameters(|_, _| {
            parameters += 1;
            Ok(())
        })?;
        assert_eq!(parameters, 8);

        assert!(model.name.is_training());
        model.eval();
        assert!(!model.name.is_training());
        Ok(())
    })
}

#[test]
fn names_compare_by_whole_parts() {
    let (long, root) = ("é".repeat(100), Name::ROOT);
    let blocks = root.child("blocks");
    let block = blocks.index(1203);
    let name = block.child("bias_ih");
    assert_eq!(format!("{name:>20}|{root}|"), " blocks.1203.bias_ih||");
    assert_eq!(root.child(&long).index(0).to_string(), format!("{long}.0"));
    assert!(root.is_empty() && !name.is_empty() && name.len() == 19);
    assert!(name == "blocks.1203.bias_ih" && name != "blocks.1203.bias_hh" && name != "blocks");
    for (parts, starts, ends) in [
        ("blocks", true, false),
        ("blocks.1203", true, false),
        ("blocks.12", false, false),
        ("blocks.1203.bias_ih", true, true),
        ("blocks.1203.bias_ih.x", false, false),
        ("1203.bias_ih", false, true),
        ("203.bias_ih", false, false),
        ("ih", false, false),
        ("", false, false),
    ] {
        assert_eq!(
            (name.starts_with(parts), name.ends_with(parts)),
            (starts, ends),
            "{parts}"
        );
    }
    assert_eq!(name.write_to(&mut [0; 19]), Some("blocks.1203.bias_ih"));
    assert_eq!(name.write_to(&mut [0; 18]), None);
}

#[test]
fn a_part_keeps_its_own_names_inside_another_module() -> Result {
    portable(|ctx, _| {
        let mut model = [Linear::new(ctx, 1, 1, &mut Blank::new())?];
        let mut outer = ((), model.only(|name, _| name == "0.bias"));
        assert_eq!(names(&outer), ["1.0.bias"]);
        refused(outer.visit_mut(|_, _| Ok(())), "cannot be replaced");
        refused((&model,).visit_mut(|_, _| Ok(())), "cannot be replaced");
        (&mut model,).visit_mut(|_, _| Ok(()))
    })
}

#[test]
fn freezing_leaves_buffers_alone() -> Result {
    portable(|ctx, _| {
        let norm = BatchNorm::new(ctx, 2)?;
        let tracked = || names(&norm.only(|_, tensor| tensor.requires_grad()));
        norm.freeze();
        assert!(tracked().is_empty());
        norm.only(|name, _| name == "bias").unfreeze()?;
        assert_eq!(tracked(), ["bias"]);
        norm.unfreeze()?;
        assert_eq!(tracked(), ["weight", "bias"]);
        Ok(())
    })
}

#[test]
fn a_blank_model_takes_no_memory() -> Result {
    portable(|ctx, storage| {
        let blank = &mut Blank::new();
        let _model = (
            Linear::new(ctx, 4096, 4096, blank)?,
            nn::Conv2d::new(ctx, 64, 64, 3, blank)?,
            nn::Embedding::new(ctx, 1000, 64, blank)?.padding_idx(0)?,
            nn::Lstm::<2>::bidirectional(ctx, 64, 64, blank)?,
            nn::MultiheadAttention::new(ctx, 64, 4, blank)?,
        );
        assert_eq!(storage.peak(), 0);
        Ok(())
    })
}

#[test]
fn dropout_draws_a_new_mask_each_call_and_each_layer() -> Result {
    fn masks(init: &mut impl nn::Init) -> Result<[Vec<f32>; 3]> {
        let x = demitasse::context().ones([4000])?;
        let (first, second) = (Dropout::new(0.25, init)?, Dropout::new(0.25, init)?);
        let masks = [&first, &first, &second].map(|it| it.forward(&x).unwrap().to_vec().unwrap());
        assert!(masks[0] != masks[1] && masks[0] != masks[2] && masks[1] != masks[2]);
        for mask in &masks {
            assert!(mask.iter().all(|&it| it == 0.0 || it == 4.0 / 3.0));
            assert!((880..1120).contains(&mask.iter().filter(|&&it| it == 0.0).count()));
        }
        Ok(masks)
    }
    assert_eq!(masks(&mut Rng::new(3))?, masks(&mut Rng::new(3))?);
    assert_ne!(masks(&mut Rng::new(3))?, masks(&mut Blank::new())?);
    Ok(())
}

#[test]
fn a_table_that_was_given_keeps_its_padding_vector() -> Result {
    portable(|ctx, _| {
        let table =
            nn::Embedding::from_tensor(ctx.borrow(&[1.0f32, 2.0], [2, 1])?).padding_idx(1)?;
        assert_eq!(
            snapshot(&table.forward(&ctx.from_slice(&[1u8, 0], [2])?)?)[0].1,
            [2.0, 1.0]
        );
        Ok(())
    })
}

#[test]
fn a_module_moves_whole_and_only_its_floats_change_dtype() -> Result {
    portable(|ctx, _| {
        let other = ctx.add_device(&demitasse::Portable, &demitasse::alloc::Heap)?;
        let mut norm = demitasse::nn::BatchNorm::new(ctx, 2)?;
        let before = snapshot(&norm);
        norm.to((DType::F16, other))?;
        assert_eq!(snapshot(&norm), before);
        norm.visit(|name, tensor| {
            let dtype = if name == "num_batches_tracked" {
                DType::I64
            } else {
                DType::F16
            };
            assert_eq!((tensor.dtype(), tensor.device()), (dtype, other), "{name}");
            assert_eq!(tensor.is_leaf(), !name.is_buffer(), "{name}");
            Ok(())
        })
    })
}
