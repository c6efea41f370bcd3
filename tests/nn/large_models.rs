//! Work on a whole model is linear in its tensors, and takes no stack or tables for each.

use std::cell::Cell;

use demitasse::nn::optim::*;
use demitasse::nn::{Blank, Linear, Name, Visitor, VisitorMut};
use demitasse::{Portable, TensorList, alloc::Heap, prelude::*};

use crate::{in_context, portable, refused, snapshot};

/// Counts the tensors that its walks show.
struct Counted<'c>(Vec<Tensor<'c>>, Cell<usize>);

impl<'c> Module<'c> for Counted<'c> {
    fn walk(&self, name: &Name<'_>, visitor: &mut Visitor<'_, 'c>) -> Result {
        self.1.update(|count| count + self.0.len());
        self.0.walk(name, visitor)
    }

    fn walk_mut(&mut self, name: &Name<'_>, visitor: &mut VisitorMut<'_, 'c>) -> Result {
        self.1.update(|count| count + self.0.len());
        self.0.walk_mut(name, visitor)
    }

    fn set_training(&self, _: bool) {}
}

type Job = for<'c> fn(&mut Counted<'c>) -> Result;
type Make = for<'c> fn(&'c Context<'c>, usize) -> Result<Vec<Tensor<'c>>>;

fn distinct<'c>(ctx: &'c Context<'c>, count: usize) -> Result<Vec<Tensor<'c>>> {
    (0..count).map(|_| ctx.ones([2, 2])).collect()
}

fn each_twice<'c>(ctx: &'c Context<'c>, count: usize) -> Result<Vec<Tensor<'c>>> {
    let half = distinct(ctx, count / 2)?;
    Ok([half.clone(), half].concat())
}

fn slices_of_one_buffer<'c>(ctx: &'c Context<'c>, count: usize) -> Result<Vec<Tensor<'c>>> {
    ctx.ones([count, 2])?.split(0, 1).collect()
}

#[test]
fn ten_times_the_tensors_take_ten_times_the_visits() -> Result {
    let jobs: [(&str, Job); 8] = [
        ("sgd", |model| Sgd::new(0.1).step(model)),
        ("adam", |model| {
            Adam::new(model, 0.1)?.error_if_nonfinite(true).step(model)
        }),
        ("clip_grad_norm", |model| {
            clip_grad_norm(model, 0.1).map(drop)
        }),
        ("clip_grad_value", |model| clip_grad_value(model, 0.1)),
        ("reading state", |model| {
            Adam::new(model, 0.1)?.state(model)?.visit(|_, _| Ok(()))
        }),
        ("writing state", |model| {
            let mut sgd = Sgd::with_momentum(model, 0.1, 0.9)?;
            let mut state = sgd.state(model)?;
            state.visit_mut(|_, tensor| tensor.ones_like().map(|ones| *tensor = ones))
        }),
        ("to", |model| model.to(DType::F64)),
        ("unfreeze", |model| {
            model.freeze();
            model.unfreeze()
        }),
    ];
    for (name, job) in jobs {
        for make in [distinct as Make, each_twice, slices_of_one_buffer] {
            let visits = |count| {
                in_context(&Portable, 4 << 20, |ctx, _| {
                    let mut model = Counted(make(ctx, count)?, Cell::new(0));
                    model.0.unfreeze()?;
                    model.0.iter().try_for_each(|it| it.set_grad(it))?;
                    job(&mut model).map(|()| model.1.get())
                })
            };
            assert_eq!(visits(1000)?, 10 * visits(100)?, "{name}");
        }
    }
    Ok(())
}

#[test]
fn converting_and_unfreezing_fit_a_small_stack() {
    let work = || -> Result {
        let mut tables = Vec::<u8>::with_capacity(4 << 20);
        let ctx = Box::new(Context::new(tables.spare_capacity_mut(), &Portable, &Heap)?);
        for count in [200, 2000] {
            let mut model = distinct(&ctx, count)?;
            model.unfreeze()?;
            Module::to(&mut &mut model[..], DType::F64)?;
            assert!(
                model
                    .iter()
                    .all(|it| it.dtype() == DType::F64 && it.is_leaf())
            );
        }
        Ok(())
    };
    let thread = std::thread::Builder::new().stack_size(16 << 10).spawn(work);
    thread.unwrap().join().unwrap().unwrap();
}

#[test]
fn converting_a_blank_model_allocates_nothing() -> Result {
    portable(|ctx, storage| {
        let mut layer = Linear::new(ctx, 300, 200, &mut Blank::new())?;
        let mut returned = ctx.lend(&[1.0f32], [1], |lent| Ok(lent.clone()))?;
        storage.fail_from(1);
        layer.to(DType::F16)?;
        refused(returned.to(DType::F16), "loan");
        storage.stop_failing();
        assert!(!layer.weight.is_allocated() && layer.weight.is_leaf());
        assert_eq!(layer.weight.dtype(), DType::F16);
        assert_eq!(layer.weight.dims(), [200, 300]);
        Ok(())
    })
}

#[test]
fn ties_are_found_wherever_they_stand() -> Result {
    portable(|ctx, _| {
        let (matrix, flat) = (ctx.ones([2, 2])?, ctx.ones([6])?);
        let part = |start| flat.narrow(0, start, 2);
        let alias = ctx.ones([2])?;
        let model = [
            matrix.t()?,
            part(2)?,
            alias.detach()?,
            part(0)?,
            alias.clone(),
            part(4)?,
            matrix.clone(),
            part(2)?,
            alias.clone(),
        ];
        model.unfreeze()?;
        model.iter().try_for_each(|it| it.set_grad(it))?;
        let step = |expected: f64| -> Result {
            Sgd::new(0.25).step(&model)?;
            let once = snapshot(&(&matrix, &flat)).into_iter().flat_map(|it| it.1);
            assert_eq!(Vec::from_iter(once), [expected; 10]);
            // Each of its two bases has a gradient.
            assert_eq!(snapshot(&alias)[0].1, [2.0 * expected - 1.0; 2]);
            Ok(())
        };
        step(0.75)?;
        // Within another walk there is no list, and every pair is compared.
        let _taken = TensorList::new(ctx)?;
        step(0.5)
    })
}

#[test]
fn overlapping_slices_are_refused_in_any_order() -> Result {
    portable(|ctx, _| {
        let flat = ctx.ones([12])?.require_grad()?;
        for starts in [[0, 2, 4, 1], [8, 6, 4, 9], [0, 8, 4, 5], [4, 0, 8, 7]] {
            let mut model = starts.map(|start| flat.narrow(0, start, 2).unwrap());
            refused(Sgd::new(0.1).step(&model), "overlap in part");
            refused(model.to(DType::F64), "through a view");
            Sgd::new(0.1).step(&model[..3])?;
        }
        Ok(())
    })
}

#[test]
fn a_model_may_span_contexts() -> Result {
    let mut tables = [(); 2].map(|()| Vec::<u8>::with_capacity(1 << 16));
    let [first, second] = tables.each_mut().map(Vec::spare_capacity_mut);
    let (first, second) = (
        Context::new(first, &Portable, &Heap)?,
        Context::new(second, &Portable, &Heap)?,
    );
    let tied = second.ones([1])?;
    let mut model = [first.ones([1])?, tied.clone(), first.ones([1])?, tied];
    refused(
        (&model, &second.from_slice(&[1], [1])?).unfreeze(),
        "only floats",
    );
    assert!(!model.iter().any(Tensor::requires_grad));
    model.unfreeze()?;
    model.to(DType::F64)?;
    model.iter().try_for_each(|it| it.set_grad(it))?;
    Sgd::new(0.25).step(&model)?;
    assert!(model.iter().all(|it| it.item::<f64>() == Ok(0.75)));
    Ok(())
}
