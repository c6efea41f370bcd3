//! What the tape keeps, and when it lets go.

use demitasse::prelude::*;

use crate::rig::{grad, leaf, on_stack, vector, watched};

const SMALL_STACK: usize = 64 << 10;

#[test]
fn forward_passes_without_backward_keep_memory_flat() {
    watched(|ctx, storage| {
        let (w, buffer) = (ctx.eye(4)?.require_grad()?, ctx.zeros([4, 4])?);
        let forward = || buffer.assign(&w.matmul(&w)?.tanh()?.mul(&w)?);
        let measure = || (storage.live_bytes(), storage.peak(), ctx.usage());
        (0..3).try_for_each(|_| forward())?;
        let early = measure();
        (0..1000).try_for_each(|_| forward())?;
        assert_eq!(measure(), early);
        Ok(())
    });
}

#[test]
fn the_tape_keeps_only_what_rules_read() {
    watched(|ctx, storage| {
        let x = leaf(ctx, &[1.0; 100])?;
        let sum = x.add(&x)?.neg()?.sum_all()?;
        assert_eq!(storage.live_bytes(), 400 + 4);
        // The constant is kept for the gradient of the product, and the tracked factor is not.
        let scaled = x.neg()?.mul(&vector(ctx, &[2.0; 100])?)?.sum_all()?;
        assert_eq!(storage.live_bytes(), 2 * (400 + 4));
        drop((sum, scaled));
        assert_eq!((storage.live_bytes(), ctx.usage().operations), (400, 0));
        Ok(())
    });
}

#[test]
fn backward_releases_saved_values_as_it_passes() {
    watched(|ctx, storage| {
        let leaves = (0..20)
            .map(|_| leaf(ctx, &[0.5; 100]))
            .collect::<Result<Vec<_>>>()?;
        let loss = leaves
            .iter()
            .try_fold(ctx.zeros([100])?, |h, x| h.add(x)?.tanh())?
            .sum_all()?;
        let before = storage.live_bytes();
        storage.reset_peak();
        loss.backward()?;
        // Twenty gradients come while twenty activations go.
        assert!(
            storage.peak() <= before + 3 * 400,
            "{} after {before}",
            storage.peak()
        );
        assert_eq!(
            (storage.live_bytes(), ctx.usage().operations),
            (40 * 400 + 4, 0)
        );
        Ok(())
    });
}

#[test]
fn a_weight_gradient_needs_no_temporary() {
    watched(|ctx, storage| {
        let (w, x) = (ctx.ones([100, 100])?.require_grad()?, ctx.ones([1, 100])?);
        for _ in 0..2 {
            x.matmul(&w)?.sum_all()?.backward()?;
        }
        assert!(storage.peak() < 2 * 40_000 + 2000, "{}", storage.peak());
        assert_eq!(grad(&w), [2.0; 10_000]);
        Ok(())
    });
}

#[test]
fn self_references_form_no_cycle() {
    // `watched` fails if anything is left.
    watched(|ctx, _| {
        let (b, w) = (ctx.ones([2, 2])?, leaf(ctx, &[2.0, 3.0])?);
        b.select(0, 0)?.add_product(&b.select(0, 1)?, &w, 1, 1)?;
        demitasse::autograd::Backward::of(&b.exp()?.mul(&w)?.sum_all()?)
            .create_graph(true)
            .run()?;
        assert!(w.grad()?.requires_grad());
        Ok(())
    });
}

#[test]
fn an_entry_does_not_keep_its_leaf_or_the_leafs_gradient() {
    watched(|ctx, storage| {
        let x = leaf(ctx, &[1.0; 100])?;
        x.sum_all()?.backward()?;
        let sum = x.sum_all()?;
        drop(x);
        sum.backward()?;
        assert_eq!(storage.live_bytes(), 4);
        Ok(())
    });
}

#[test]
fn a_million_operations_run_backward_and_drop_on_a_small_stack() {
    fn chain<'c>(x: &Tensor<'c>) -> Result<Tensor<'c>> {
        (0..1_000_000).try_fold(x.clone(), |y, _| y.copy())
    }
    on_stack(SMALL_STACK, || {
        let ctx = demitasse::context();
        let x = leaf(ctx, &[1.0])?;
        let y = chain(&x)?;
        assert_eq!(ctx.usage().operations, 1_000_000);
        demitasse::autograd::Backward::of(&y)
            .retain_graph(true)
            .run()?;
        drop(y);
        assert_eq!((grad(&x), ctx.usage().operations), (vec![1.0], 0));
        Ok(())
    });
}

#[test]
fn a_chain_of_stored_gradients_drops_on_a_small_stack() {
    on_stack(SMALL_STACK, || {
        let first = leaf(demitasse::context(), &[1.0])?;
        (0..20_000).try_fold(first.clone(), |x, _| x.grad()?.require_grad())?;
        drop(first);
        assert_eq!(demitasse::context().usage().used, 0);
        Ok(())
    });
}
