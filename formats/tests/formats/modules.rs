//! Saving and loading models and optimisers.

use demitasse::alloc::{Heap, Meter};
use demitasse::formats::Named;
use demitasse::nn::optim::Adam;
use demitasse::nn::{BatchNorm, Blank, Linear};
use demitasse::prelude::{Module, Optimizer};
use demitasse::{Context, Portable, Tables};

use crate::*;

#[test]
fn training_resumes_exactly_from_a_checkpoint() -> Result {
    let train = |model: &Linear<'static>, optimizer: &mut Adam<'static>| {
        (0..3).try_for_each(|_| {
            model.zero_grad();
            let y = model.forward(&sample(DType::F32, &[4, 3]))?;
            y.mul(&y)?.sum_all()?.backward()?;
            optimizer.step(model)
        })
    };
    let (first, second) = (layer(1), layer(2));
    let (mut adam, mut resumed) = (Adam::new(&first, 0.1)?, Adam::new(&second, 0.1)?);
    train(&first, &mut adam)?;
    let file = saved(&(&first, adam.state(&first)?), 0);
    file.load_strict(&(&second, resumed.state(&second)?))?;
    train(&first, &mut adam)?;
    train(&second, &mut resumed)?;
    assert_eq!(contents(&first), contents(&second));
    assert!(second.weight.is_leaf());
    Ok(())
}

#[test]
fn a_mismatch_names_the_tensor_and_changes_nothing() {
    let prefix = "encoder.layers.11.self_attention.output_projection";
    let (weight, bias) = (format!("{prefix}.weight"), format!("{prefix}.bias"));
    for (name, last, kind, text) in [
        (
            "other",
            sample(DType::F32, &[2]),
            ErrorKind::NotFound,
            "no tensor of that name",
        ),
        (
            &bias,
            sample(DType::F32, &[1, 2]),
            ErrorKind::Shape,
            "has [1, 2], but the tensor is [2]",
        ),
        (
            &bias,
            sample(DType::F64, &[2]),
            ErrorKind::DType,
            "has f64, but the tensor is f32",
        ),
    ] {
        let file = saved(
            &Named([(&*weight, sample(DType::F32, &[2, 3])), (name, last)]),
            0,
        );
        let mut model = layer(1);
        let error = assert_fails(file.load(&Named([(prefix, &model)])), kind, text);
        assert_eq!(error.name(), Some(&*bias));

        #[derive(Module)]
        struct Nested<'a, 'c> {
            #[module(rename = "encoder.layers.11.self_attention.output_projection")]
            layer: &'a mut Linear<'c>,
        }
        assert_fails(file.attach(&mut Nested { layer: &mut model }), kind, text);
        assert_eq!(contents(&model), contents(&layer(1)));
        assert!(model.weight.requires_grad());
    }
}

#[test]
fn only_a_strict_load_minds_other_tensors() -> Result {
    let (file, model) = (saved(&layer(1), 0), layer(2).without_bias());
    assert_fails(file.load_strict(&model), ErrorKind::NotFound, "\"bias\"");
    assert_same(&model.weight, &layer(2).weight);
    file.load(&model)?;
    assert_same(&model.weight, &layer(1).weight);
    Ok(())
}

#[test]
fn a_name_that_the_module_has_twice_hides_no_other() {
    let (file, bias) = (saved(&layer(1), 0), sample(DType::F32, &[2]));
    let twice = Named([("bias", &bias), ("bias", &bias)]);
    assert_fails(file.load_strict(&twice), ErrorKind::NotFound, "\"weight\"");
}

#[test]
fn a_batch_norm_passes_between_builds_with_and_without_its_counter() -> Result {
    let with = || BatchNorm::new(context(), 2).unwrap();
    let without = || {
        let mut norm = with();
        norm.num_batches_tracked = None;
        norm
    };
    for (from, to, mut attached) in [(with(), without(), without()), (without(), with(), with())] {
        from.running_mean.fill(3)?;
        saved(&from, 0).load_strict(&to)?;
        saved(&from, 0).attach(&mut attached)?;
        assert_eq!(values(&to.running_mean), [3.0; 2]);
        assert_eq!(values(&attached.running_mean), [3.0; 2]);
    }
    Ok(())
}

#[test]
fn a_read_only_tensor_stops_the_whole_load() -> Result {
    let mut model = layer(2);
    model.bias = Some(context().borrow(&[0.0f32; 2], [2])?);
    assert_fails(
        saved(&layer(1), 0).load(&model),
        ErrorKind::ReadOnly,
        "\"bias\"",
    );
    assert_same(&model.weight, &layer(2).weight);
    Ok(())
}

#[test]
fn loading_between_forward_and_backward_keeps_the_saved_values() -> Result {
    let (model, x) = (layer(2), context().ones([3])?.require_grad()?);
    let y = model.forward(&x)?.sum_all()?;
    saved(&layer(1), 1).load(&model)?;
    y.backward()?;
    assert_same(&x.grad()?, &layer(2).weight.sum([0], false)?);
    Ok(())
}

#[test]
fn attaching_takes_memory_only_for_unaligned_data() -> Result {
    for (shift, bytes) in [(0, 0), (2, 32)] {
        let (mut tables, meter) = (Tables::<8192>::new(), Meter::new(Heap));
        let ctx = Context::new(&mut tables, &Portable, &meter)?;
        let mut model = Linear::new(&ctx, 3, 2, &mut Blank::new())?;
        let file = saved(&layer(1), shift);
        assert_fails(
            file.attach(&mut &model),
            ErrorKind::Borrowed,
            "shared reference",
        );
        file.attach(&mut model)?;
        assert_eq!(meter.live_bytes(), bytes);
        assert_eq!(contents(&model), contents(&layer(1)));
        assert!(!model.weight.requires_grad());
    }
    Ok(())
}

#[test]
fn a_model_can_be_attached_again_to_a_file_that_needs_copying() -> Result {
    let mut model = layer(1);
    saved(&layer(2), 0).attach(&mut model)?;
    saved(&layer(3), 2).attach(&mut model)?;
    assert_eq!(contents(&model), contents(&layer(3)));
    Ok(())
}

#[test]
fn an_attach_that_runs_out_of_memory_or_tables_is_all_or_none() -> Result {
    // In one frame of the stack, in several, and on the heap.
    for (count, shift) in [(3, 0), (3, 2), (16, 0), (19, 2), (40, 0)] {
        let numbered = Vec::from_iter((1..=count).map(|i| context().full([1], i).unwrap()));
        let file = saved(&&numbered[..], shift);
        let (mut tables, meter) = (Tables::<32768>::new(), Meter::new(Heap));
        let ctx = Context::new(&mut tables, &Portable, &meter)?;
        // Replacing a tied tensor frees nothing.
        let tied = ctx.zeros([1])?;
        let mut model = vec![tied.clone(); count as usize];
        let mut filler = Vec::from_iter(std::iter::from_fn(|| tied.detach().ok()));
        let mut kinds = Vec::new();
        meter.fail_nth(count as usize);
        loop {
            match file.attach(&mut model[..]) {
                Ok(()) => break,
                Err(error) => kinds.push(error.kind()),
            }
            assert!(model.iter().all(|tensor| tensor.same_base(&tied)));
            assert_eq!(meter.live_bytes(), 0);
            assert!(filler.pop().is_some());
        }
        drop(filler);
        meter.stop_failing();
        assert_eq!(contents(&&model[..]), contents(&&numbered[..]));
        assert!(kinds.contains(&ErrorKind::TablesFull));
        assert_eq!(kinds.contains(&ErrorKind::OutOfMemory), shift > 0);
    }
    Ok(())
}

#[test]
fn attaching_an_optimizers_state_is_all_or_none() -> Result {
    let source = layer(1);
    let mut trained = Adam::new(&source, 0.1)?;
    let ones = trained.state(&source)?;
    ones.visit(|_, tensor| tensor.fill(1))?;
    for allocation in 1..=4 {
        let (mut tables, meter) = (Tables::<16384>::new(), Meter::new(Heap));
        let ctx = Context::new(&mut tables, &Portable, &meter)?;
        let model = Linear::new(&ctx, 3, 2, &mut Blank::new())?;
        let mut adam = Adam::new(&model, 0.1)?;
        let mut state = adam.state(&model)?;
        meter.fail_nth(allocation);
        let is_loaded = saved(&ones, 0).attach(&mut state).is_ok();
        meter.stop_failing();
        assert_eq!(is_loaded, allocation == 4);
        assert_eq!(contents(&state).concat(), [f64::from(is_loaded); 18]);
    }
    Ok(())
}

#[test]
fn a_load_that_runs_out_of_memory_or_tables_is_all_or_none() -> Result {
    let (before, after) = (vec![vec![0.0; 6], vec![0.0; 2]], contents(&layer(1)));
    let mut kinds = Vec::new();
    for (shift, allocations, spare) in (0..60).map(|i| (i % 2, i / 2 % 3 + 1, i / 6)) {
        let (mut tables, meter) = (Tables::<8192>::new(), Meter::new(Heap));
        let ctx = Context::new(&mut tables, &Portable, &meter)?;
        let model = Linear::new(&ctx, 3, 2, &mut Blank::new())?;
        let mut filler = Vec::from_iter(std::iter::from_fn(|| model.weight.detach().ok()));
        filler.truncate(filler.len() - 2 * spare);
        meter.fail_nth(allocations);
        let loaded = saved(&layer(1), shift).load(&model);
        meter.fail_nth(usize::MAX / 2);
        drop(filler);
        assert_eq!(
            &contents(&model),
            if loaded.is_ok() { &after } else { &before }
        );
        kinds.push(loaded.err().map(|error| error.kind()));
    }
    let outcomes = [
        None,
        Some(ErrorKind::OutOfMemory),
        Some(ErrorKind::TablesFull),
    ];
    assert!(
        outcomes.iter().all(|kind| kinds.contains(kind)),
        "{kinds:?}"
    );
    Ok(())
}
