//! What a write in place does to histories, and to the values that they saved.

use demitasse::prelude::*;
use demitasse::{Cpu, Device, ErrorKind, Portable, Rng};

use crate::rig::{grad, kind, leaf, values, vector, watched, watched_on};

#[test]
fn an_unrecorded_write_changes_values_but_not_history() {
    watched(|ctx, _| {
        let x = leaf(ctx, &[3.0])?;
        let y = x.square()?;
        ctx.no_grad(|| x.fill(10).and(y.fill(0)))?;
        y.backward()?;
        assert_eq!((values(&y), grad(&x)), (vec![0.0], vec![6.0]));
        Ok(())
    });
}

#[test]
fn recorded_writes_to_leaves_and_shared_memory_are_refused() {
    watched(|ctx, _| {
        let x = leaf(ctx, &[1.0, 2.0])?;
        assert_eq!(kind(x.select(0, 0)?.fill(0)), ErrorKind::ForbiddenWrite);
        assert_eq!(
            kind(x.with_slice_mut(|_: &mut [f32]| ())),
            ErrorKind::ForbiddenWrite
        );
        let y = x.neg()?;
        let alias = y.detach()?;
        assert_eq!(kind(alias.assign(&x)), ErrorKind::ForbiddenWrite);
        drop(y);
        alias.assign(&x)
    });
}

#[test]
fn a_constant_cuts_the_gradient_only_if_it_is_written_through_the_tracked_base() {
    watched(|ctx, _| {
        let x = leaf(ctx, &[1.0, 2.0, 3.0])?;
        let y = x.square()?;
        y.detach()?.select(0, 0)?.fill(7)?;
        y.flip(0)?.select(0, 0)?.copy_from_slice(&[8.0f32])?;
        y.sum_all()?.backward()?;
        assert_eq!(
            (values(&y), grad(&x)),
            (vec![7.0, 4.0, 8.0], vec![2.0, 4.0, 0.0])
        );
        Ok(())
    });
}

#[test]
fn memory_that_is_tracked_in_any_graph_takes_no_recorded_write_from_another_base() {
    watched(|ctx, _| {
        let (x, inner) = (leaf(ctx, &[1.0])?, ctx.new_graph("inner")?);
        let buffer = ctx.zeros([2])?;
        let other_half = buffer.select(0, 1)?.detach()?;
        inner.require_grad(&other_half)?;
        assert_eq!(
            kind(buffer.select(0, 0)?.assign(&x)),
            ErrorKind::ForbiddenWrite
        );
        assert_eq!(kind(other_half.assign(&x)), ErrorKind::ForbiddenWrite);
        drop(inner);
        buffer.select(0, 0)?.assign(&x)
    });
}

#[test]
fn every_write_that_replaces_a_whole_base_drops_its_history() {
    type Write = for<'c> fn(&Tensor<'c>, &Tensor<'c>) -> Result;
    let writes: [Write; 9] = [
        |buffer, x| buffer.assign(x),
        |buffer, x| buffer.t()?.flip(0)?.assign(x),
        |buffer, x| buffer.add_to(x, 2, 0),
        |buffer, x| buffer.add_product(x, x, 2, -0.0),
        |buffer, x| buffer.add_over_sqrt(x, x, 2.0, 0.0, 0.5),
        |buffer, _| buffer.fill(1),
        |buffer, _| buffer.copy_from_slice(&[1.0f32; 4]),
        |buffer, _| buffer.fill_uniform(0.0, 1.0, &mut Rng::new(1)),
        |buffer, _| buffer.fill_normal(0.0, 1.0, &mut Rng::new(1)),
    ];
    watched(|ctx, _| {
        let x = leaf(ctx, &[1.0, 2.0])?;
        let gapped = ctx.zeros([2, 3])?.slice(1, 1..)?.detach()?;
        for buffer in [ctx.zeros([2, 2])?, gapped] {
            for (place, write) in writes.iter().enumerate() {
                buffer.assign(&x.exp()?.exp()?)?;
                write(&buffer, &x)?;
                assert_eq!(ctx.usage().operations, 1, "write {place}");
            }
        }
        Ok(())
    });
}

#[test]
fn a_partial_write_keeps_the_history_of_the_rest() {
    watched(|ctx, _| {
        let (x, w) = (leaf(ctx, &[1.0, 2.0, 3.0, 4.0])?, leaf(ctx, &[10.0, 20.0])?);
        let y = x.square()?;
        y.flip(0)?.slice_step(0, .., 2)?.mul_assign(&w)?;
        y.sum_all()?.backward()?;
        assert_eq!(
            (grad(&x), grad(&w)),
            (vec![2.0, 80.0, 6.0, 80.0], vec![16.0, 4.0])
        );

        y.select(0, 0)?.assign(&w.select(0, 0)?)?;
        assert_eq!(kind(y.sum_all()?.backward()), ErrorKind::GraphFreed);
        Ok(())
    });
}

#[test]
fn a_write_between_the_elements_of_a_saved_value_copies_nothing() {
    watched(|ctx, storage| {
        let (w, x) = (leaf(ctx, &[1.0; 3])?, ctx.arange(0, 6, 1)?);
        let loss = w.mul(x.slice_step(0, .., 2)?)?.sum_all()?;
        let before = storage.allocations();
        x.flip(0)?.slice_step(0, .., 2)?.fill(9)?;
        assert_eq!(storage.allocations(), before);
        x.flip(0)?.slice_step(0, .., 3)?.fill(9)?;
        assert_eq!(storage.allocations(), before + 1);
        loss.backward()?;
        assert_eq!(grad(&w), [0.0, 2.0, 4.0]);
        Ok(())
    });
}

#[test]
fn a_write_copies_aside_just_the_saved_values_that_it_overlaps() {
    watched(|ctx, storage| {
        let (rows, w) = (
            ctx.from_slice(&[1.0f32; 60], [20, 3])?.t()?,
            leaf(ctx, &[1.0, 2.0, 3.0])?,
        );
        let loss = ctx.zeros([])?;
        for t in (0..20).chain([4]) {
            loss.add_product(&rows.select(1, t)?, &w, 1, 1)?;
        }
        let before = storage.live_bytes();
        for (t, copied) in [(4, 12), (4, 12), (9, 24), (19, 36)] {
            rows.select(1, t)?.select(0, 1)?.fill(100)?;
            assert_eq!(storage.live_bytes() - before, copied);
        }
        loss.backward()?;
        assert_eq!(grad(&w), [21.0; 3]);
        Ok(())
    });
}

#[test]
fn writes_from_the_host_protect_saved_values() {
    watched(|ctx, _| {
        let (w, batch, loss) = (
            leaf(ctx, &[1.0, 1.0])?,
            vector(ctx, &[1.0, 2.0])?,
            ctx.zeros([])?,
        );
        loss.add_product(&w, &batch, 1, 1)?;
        batch.with_slice_mut(|slice: &mut [f32]| slice.fill(10.0))?;
        loss.add_product(&w, &batch, 1, 1)?;
        batch.flip(0)?.copy_from_slice(&[200.0f32, 100.0])?;
        loss.add_product(&w, &batch, 1, 1)?;
        loss.backward()?;
        assert_eq!(grad(&w), [111.0, 212.0]);
        Ok(())
    });
}

#[test]
fn each_value_that_one_write_overlaps_gets_its_own_copy() {
    watched(|ctx, _| {
        let (w, rows, loss) = (leaf(ctx, &[1.0])?, ctx.zeros([20, 1])?, ctx.zeros([])?);
        for t in 0..20 {
            let row = rows.select(0, t)?;
            row.fill(t)?;
            loss.add_product(&row, &w, 1, 1)?;
        }
        // By now a summary of the saved rows answers for them, and it must know the latest.
        rows.select(0, 19)?.fill(100)?;
        rows.fill(100)?;
        loss.backward()?;
        assert_eq!(grad(&w), [190.0]);
        Ok(())
    });
}

#[test]
fn a_replaced_version_gets_gradients_through_the_write_and_through_a_recorded_pass() {
    watched(|ctx, _| {
        let x = leaf(ctx, &[1.0, 2.0])?;
        let y = x.copy()?;
        let squares = y.square()?.sum_all()?;
        y.select(0, 0)?.fill(5)?;
        let [slope] = demitasse::autograd::grad(&squares, [&x])?;
        slope.add(&y)?.sum_all()?.backward()?;
        assert_eq!(grad(&x), [2.0, 2.0 + 1.0]);
        Ok(())
    });
}

#[test]
fn a_long_sum_into_its_own_factor_reads_the_old_values_throughout() -> Result {
    for device in [&Portable as &dyn Device, &Cpu::new()] {
        watched_on(device, 1 << 16, |ctx, _| -> Result {
            for dims in [[40, 1, 1], [1, 40, 1], [1, 1, 40]] {
                let y = ctx.full(dims, 2)?;
                y.add_product(&y, &ctx.ones([40, 40, 40])?, 1, 1)?;
                assert_eq!(values(&y), [3202.0; 40]);
            }
            Ok(())
        })?;
    }
    Ok(())
}
