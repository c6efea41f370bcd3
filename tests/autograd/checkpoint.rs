//! Closures that backward runs again.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use demitasse::alloc::{DryRun, Meter};
use demitasse::autograd::{self, Backward, jvp};
use demitasse::nn::{Dropout, Linear};
use demitasse::prelude::*;
use demitasse::{ErrorKind, TensorList};

use crate::rig::{grad, kind, leaf, unwinds, values, watched};

type Layer<'c> = (Linear<'c>, Dropout);

fn layers<'c>(ctx: &'c Context<'c>, count: usize, width: usize, p: f64) -> Result<Vec<Layer<'c>>> {
    let rng = &mut Rng::new(0);
    let mut layer = |_| Ok((Linear::new(ctx, width, width, rng)?, Dropout::new(p, rng)?));
    (0..count).map(&mut layer).collect()
}

fn chain<'c>(layers: &[Layer<'c>], x: &Tensor<'c>) -> Result<Tensor<'c>> {
    layers.iter().try_fold(x.clone(), |x, (linear, dropout)| {
        dropout.forward(&linear.forward(&x)?.tanh()?)
    })
}

fn in_segments<'c, const LEN: usize>(layers: &[Layer<'c>], x: &Tensor<'c>) -> Result<Tensor<'c>> {
    let mut segments = layers.as_chunks::<LEN>().0.iter();
    segments.try_fold(x.clone(), |x, segment| {
        (x.context()).checkpoint(segment, [&x], |segment, [x]| chain(segment, x))
    })
}

fn nested<'c>(layers: &[Layer<'c>], x: &Tensor<'c>) -> Result<Tensor<'c>> {
    let all: &[Layer; 6] = layers.try_into().unwrap();
    (x.context()).checkpoint(all, [x], |all, [x]| in_segments::<2>(all, x))
}

type Network = for<'c> fn(&[Layer<'c>], &Tensor<'c>) -> Result<Tensor<'c>>;

/// Checks that `observe` sees the very same numbers with checkpoints as without.
fn assert_same(observe: impl for<'c> Fn(Network, &[Layer<'c>], &Tensor<'c>) -> Result<Vec<f32>>) {
    watched(|ctx, _| {
        let see = |network| {
            let x = ctx.randn([3, 2], &mut Rng::new(1))?.t()?;
            observe(network, &layers(ctx, 6, 3, 0.25)?, &x)
        };
        let want = see(chain)?;
        assert!(want.iter().any(|&number| number != 0.0));
        assert_eq!(see(in_segments::<3>)?, want);
        assert_eq!(see(nested)?, want);
        Ok(())
    });
}

fn weight_gradients(layers: &[Layer]) -> Vec<f32> {
    layers.iter().flat_map(|(it, _)| grad(&it.weight)).collect()
}

#[test]
fn sixty_four_layers_in_eight_segments_peak_under_a_third_of_their_activations() {
    const BATCH: usize = 256;
    const WIDTH: usize = 4;
    const ACTIVATIONS: usize = 64 * BATCH * WIDTH * size_of::<f32>();
    watched(|ctx, storage| {
        let step = |network: Network| {
            let layers = layers(ctx, 64, WIDTH, 0.0)?;
            storage.reset_peak();
            network(&layers, &ctx.ones([BATCH, WIDTH])?)?
                .sum_all()?
                .backward()?;
            Result::<_>::Ok((storage.peak(), weight_gradients(&layers)))
        };
        let ((plain_peak, want), (peak, got)) = (step(chain)?, step(in_segments::<8>)?);
        // The peak has the weights, their gradients and the input in it too.
        println!("peak bytes: {peak}, and {plain_peak} without checkpoints");
        assert!(
            plain_peak > ACTIVATIONS && 3 * peak < ACTIVATIONS,
            "{plain_peak}, {peak}"
        );
        assert_eq!(got, want);
        Ok(())
    });
}

#[test]
fn a_pass_that_retains_the_tape_drops_the_values_again() {
    watched(|ctx, storage| {
        let layers = layers(ctx, 6, 3, 0.25)?;
        let loss = nested(&layers, &ctx.ones([100, 3])?)?.sum_all()?;
        let (before, pass) = (storage.live_bytes(), Backward::of(&loss).retain_graph(true));
        let slope = || pass.grad([&layers[1].0.weight]).map(|[it]| values(&it));
        assert_eq!(slope()?, slope()?);
        assert_eq!(storage.live_bytes(), before);
        Ok(())
    });
}

#[test]
fn dropout_repeats_in_backward_and_moves_on_between_steps() {
    assert_same(|network, layers, x| {
        let outputs = [network(layers, x)?, network(layers, x)?];
        assert_ne!(values(&outputs[0]), values(&outputs[1]));
        layers.eval();
        for output in &outputs {
            output.square()?.sum_all()?.backward()?;
        }
        Ok(weight_gradients(layers))
    });
}

#[test]
fn a_generator_that_the_closure_owns_repeats() {
    watched(|ctx, _| {
        let (x, mut rng) = (leaf(ctx, &[1.0; 5])?, Rng::new(2));
        let y = ctx.checkpoint(&(), [&x], move |_, [x]| x.mul(ctx.randn([5], &mut rng)?))?;
        y.sum_all()?.backward()?;
        assert_eq!(grad(&x), values(&ctx.randn([5], &mut Rng::new(2))?));
        Ok(())
    });
}

#[test]
fn the_second_run_has_the_defaults_of_the_first() {
    watched(|ctx, _| {
        let x = ctx.from_slice(&[3.0f64], [])?.require_grad()?;
        let y = ctx.with_defaults(DType::F64, || {
            ctx.checkpoint(&(), [&x], move |_, [x]| x.add(ctx.ones([])?)?.square())
        })?;
        y.backward()?;
        assert_eq!(x.grad()?.item::<f64>()?, 8.0);
        assert_eq!(ctx.default_dtype(), DType::F32);
        Ok(())
    });
}

#[test]
fn stored_gradients_can_be_differentiated_again() {
    assert_same(|network, layers, x| {
        let loss = network(layers, &x.require_grad()?)?.sum_all()?;
        Backward::of(&loss).create_graph(true).run()?;
        let weight = &layers[0].0.weight;
        let penalty = weight.grad()?.square()?.sum_all()?;
        let curvatures = autograd::grad(&penalty, [x, &layers[4].0.weight])?;
        Ok(curvatures.iter().flat_map(values).collect())
    });
}

#[test]
fn a_younger_graph_restores_what_the_older_one_needs() {
    assert_same(|network, layers, x| {
        let (_, slope) = jvp(|[x]| network(layers, x), [x], [x])?;
        slope.square()?.sum_all()?.backward()?;
        Ok(weight_gradients(layers))
    });
}

#[test]
fn a_graph_may_end_before_backward() {
    assert_same(|network, layers, x| {
        let (middle, inner) = (
            x.context().new_graph("middle")?,
            x.context().new_graph("inner")?,
        );
        middle.require_grad(x).and(inner.require_grad(x))?;
        let loss = network(layers, x)?.sum_all()?;
        drop(middle);
        inner.backward(&loss)?;
        loss.backward()?;
        Ok([values(&inner.grad(x)?), weight_gradients(layers)].concat())
    });
}

#[test]
fn a_closure_that_does_not_repeat_itself_is_an_error() {
    fn refused(y: Tensor) {
        let error = y.sum_all().unwrap().backward().unwrap_err().to_string();
        let want = "checkpoint, in backward: the closure gave another result this time";
        assert!(error.starts_with(want), "{error}");
    }
    watched(|ctx, _| {
        let (x, shift) = (leaf(ctx, &[1.0, 2.0])?, leaf(ctx, &[1.0])?);
        let shared = Rc::new(RefCell::new(Rng::new(0)));
        refused(ctx.checkpoint(&shared, [&x], move |rng, [x]| {
            x.mul(ctx.randn([2], &mut rng.borrow_mut())?)
        })?);

        let y = ctx.checkpoint(&shift, [&x], |shift, [x]| x.add(shift)?.exp())?;
        ctx.no_grad(|| shift.fill(2))?;
        refused(y);

        // The same result, from values of other dims.
        refused(ctx.checkpoint(&Rc::new(Cell::new(1)), [&x], |len, [x]| {
            x.narrow(0, 0, len.replace(2))?.square()?.select(0, 0)
        })?);
        Ok(())
    });
}

#[test]
fn a_result_of_nan_repeats() {
    watched(|ctx, _| {
        let x = leaf(ctx, &[-1.0, 2.0])?;
        ctx.checkpoint(&(), [&x], |_, [x]| x.log())?
            .sum_all()?
            .backward()?;
        assert_eq!(grad(&x), [-1.0, 0.5]);
        Ok(())
    });
}

#[test]
fn only_the_result_leaves_the_closure_and_inputs_are_not_written() {
    watched(|ctx, _| {
        let (x, outside) = (leaf(ctx, &[1.0])?, Rc::new(RefCell::new(None)));
        ctx.checkpoint(&outside, [&x], |outside, [x]| {
            outside.borrow_mut().insert(x.exp()?).sin()
        })?;
        let error = outside.take().unwrap().backward().unwrap_err();
        assert!(
            error
                .to_string()
                .starts_with("exp, in backward: a checkpoint dropped"),
            "{error}"
        );
        x.clear_grad();

        let h = x.copy()?;
        let write = ctx.checkpoint(&(), [&h], |_, [h]| h.mul_assign(2).map(|()| h.clone()));
        assert_eq!(kind(write), ErrorKind::Borrowed);

        let same = ctx.checkpoint(&(), [&h], |_, [h]| Ok(h.clone()))?;
        same.mul_assign(&h).and(same.backward())?;
        assert_eq!((values(&h), grad(&x)), (vec![1.0], vec![2.0]));
        Ok(())
    });
}

#[test]
fn the_clones_are_dropped_once_whatever_happens() {
    #[derive(Clone)]
    #[repr(align(128))]
    struct State(Rc<Cell<bool>>, [u8; 300]);

    fn square<'c>(State(panics, bytes): &State, [x]: [&Tensor<'c>; 1]) -> Result<Tensor<'c>> {
        assert!(
            bytes
                .iter()
                .zip(0..)
                .all(|(&byte, i)| byte == (i % 251) as u8)
        );
        if panics.take() {
            std::panic::resume_unwind(Box::new(()));
        }
        x.square()
    }

    watched(|ctx, _| {
        let x = leaf(ctx, &[3.0])?;
        let state = State(Rc::default(), std::array::from_fn(|i| (i % 251) as u8));
        let clones = || Rc::strong_count(&state.0) - 1;
        let y = ctx.checkpoint(&state, [&x], square)?;
        assert_eq!((clones(), ctx.check_consistency()), (1, Ok(())));
        drop(y);
        assert_eq!(clones(), 0);

        let y = ctx.checkpoint(&state, [&x], square)?;
        state.0.set(true);
        unwinds(|_| y.backward());
        assert_eq!(clones(), 1);
        Backward::of(&y).retain_graph(true).run()?;
        assert_eq!(clones(), 1);
        y.backward()?;
        assert_eq!((clones(), grad(&x)), (0, vec![12.0]));
        Ok(())
    });

    let state = State(Rc::default(), std::array::from_fn(|i| (i % 251) as u8));
    demitasse::scope(|ctx| {
        let y = ctx.checkpoint(&state, [&leaf(ctx, &[1.0]).unwrap()], square);
        std::mem::forget(y.unwrap());
    });
    assert_eq!(Rc::strong_count(&state.0), 1);
}

#[test]
fn a_list_lets_go_of_every_tensor_though_a_state_panics_when_dropped() {
    #[derive(Clone)]
    struct State(Rc<Cell<bool>>);

    impl Drop for State {
        fn drop(&mut self) {
            if self.0.take() {
                std::panic::resume_unwind(Box::new(()));
            }
        }
    }

    watched(|ctx, _| {
        let (x, state) = (leaf(ctx, &[3.0])?, State(Rc::default()));
        let mut list = TensorList::new(ctx)?;
        list.push(&x)?;
        list.push(&ctx.checkpoint(&state, [&x], |_, [x]| x.square())?)?;
        state.0.set(true);
        unwinds(|_| drop(list));
        assert!(TensorList::new(ctx)?.find_overlap(&x).is_none());
        Ok(())
    });
}

#[test]
fn dropping_a_nested_closure_may_end_the_graph() {
    watched(|ctx, _| {
        let x = ctx.ones([2])?;
        let graph = ctx.new_graph("inner")?;
        graph.require_grad(&x)?;
        let graph = Rc::new(Cell::new(Some(graph)));
        let y = ctx.checkpoint(&graph, [&x], move |graph, [x]| {
            let last_handle = Rc::new(graph.take());
            ctx.checkpoint(&last_handle, [&x.exp()?], |_, [x]| x.log())?
                .square()
        })?;
        assert_eq!((values(&y), ctx.usage().operations), (vec![1.0; 2], 0));
        Ok(())
    });
}

#[test]
fn a_dry_run_needs_the_memory_of_a_real_one() -> Result {
    fn needs(
        device: &dyn demitasse::Device,
        storage: &dyn demitasse::Storage,
    ) -> Result<[usize; 2]> {
        let (mut tables, meter) = (demitasse::Tables::<32768>::new(), Meter::new(storage));
        let ctx = Context::new(&mut tables, device, &meter)?;
        let layers = layers(&ctx, 6, 3, 0.25)?;
        nested(&layers, &ctx.ones([2, 3])?)?.sum_all()?.backward()?;
        Ok([meter.peak(), ctx.usage().peak])
    }
    let dry = DryRun::new();
    assert_eq!(
        needs(&dry, &dry)?,
        needs(&demitasse::Portable, &demitasse::alloc::Heap)?
    );
    Ok(())
}
