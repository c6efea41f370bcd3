//! Which tensors are tracked, and which views exist.

use demitasse::ErrorKind;
use demitasse::pattern::Pattern;
use demitasse::prelude::*;

use crate::rig::{grad, kind, leaf, unwinds, values, vector, watched};

#[test]
fn tracking_belongs_to_the_base() {
    watched(|ctx, _| {
        let x = vector(ctx, &[1.0, 2.0, 3.0])?;
        let (early, tail) = (x.flip(0)?, x.slice(0, 1..)?.require_grad()?);
        assert!(x.is_leaf() && early.requires_grad() && !x.detach()?.requires_grad());
        assert_eq!(ctx.usage().operations, 0, "views record nothing");
        tail.square()?.sum_all()?.backward()?;
        assert_eq!(grad(&early), [6.0, 4.0, 0.0]);

        let buffer = ctx.zeros([4])?;
        let unwritten = buffer.select(0, 3)?;
        buffer.slice(0, ..2)?.assign(&tail)?;
        assert!(unwritten.requires_grad() && !buffer.is_leaf());
        unwritten.untrack();
        assert!(!buffer.requires_grad());
        assert_eq!(
            (values(&buffer), ctx.usage().operations),
            (vec![2.0, 3.0, 0.0, 0.0], 0)
        );
        Ok(())
    });
}

#[test]
fn joining_a_graph_twice_changes_nothing() {
    watched(|ctx, _| {
        let x = leaf(ctx, &[3.0])?;
        x.square()?.backward()?;
        let y = x.require_grad()?.square()?.require_grad()?;
        assert!(!y.is_leaf());
        y.backward()?;
        assert_eq!(grad(&x), [12.0]);
        Ok(())
    });
}

#[test]
fn the_gradient_of_a_gapped_base_is_compact() {
    watched(|ctx, storage| {
        let column = ctx
            .ones([100, 100])?
            .slice(1, 7..9)?
            .detach()?
            .require_grad()?;
        let before = storage.live_bytes();
        column.select(1, 1)?.sum_all()?.backward()?;
        assert_eq!(storage.live_bytes() - before, 200 * 4);
        assert!(column.grad()?.pattern().is_compact_and_justified());
        assert_eq!(grad(&column.select(0, 99)?), [0.0, 1.0]);
        Ok(())
    });
}

#[test]
fn only_floats_track() {
    watched(|ctx, _| {
        let x = leaf(ctx, &[1.0])?;
        for &dtype in DType::ALL {
            let joined = ctx.zeros([1])?.cast(dtype)?.require_grad();
            let refusal = (!dtype.is_float()).then_some(ErrorKind::DType);
            assert_eq!(joined.err().map(|error| error.kind()), refusal);
            assert_eq!(x.cast(dtype)?.requires_grad(), dtype.is_float());
        }
        Ok(())
    });
}

#[test]
fn no_grad_nests_and_ends_by_unwinding() {
    watched(|ctx, _| {
        let x = leaf(ctx, &[3.0])?;
        assert!(
            !ctx.no_grad(|| ctx.no_grad(|| x.neg()).and(x.neg()))?
                .requires_grad()
        );
        assert!(
            ctx.no_grad(|| x.flip(0))?.requires_grad(),
            "a view is as its base"
        );
        unwinds(|unwind| ctx.no_grad(unwind));
        assert!(x.neg()?.requires_grad());
        Ok(())
    });
}

#[test]
fn a_detached_tensor_shares_values_but_not_gradients() {
    watched(|ctx, _| {
        let x = leaf(ctx, &[2.0, 3.0])?;
        let twin = x.flip(0)?.detach()?;
        assert!(twin.overlaps(&x) && !twin.same_base(&x) && !twin.is_view());
        x.mul(twin.require_grad()?)?.select(0, 0)?.backward()?;
        assert_eq!((grad(&x), grad(&twin)), (vec![3.0, 0.0], vec![2.0, 0.0]));
        Ok(())
    });
}

#[test]
fn a_leaf_that_left_the_graph_gets_nothing_from_its_earlier_uses() {
    watched(|ctx, _| {
        let (x, w) = (leaf(ctx, &[2.0])?, leaf(ctx, &[3.0])?);
        let earlier = x.mul(&w)?;
        x.untrack();
        earlier.add(x.require_grad()?)?.backward()?;
        assert_eq!((grad(&x), grad(&w)), (vec![1.0], vec![2.0]));
        Ok(())
    });
}

#[test]
fn a_view_that_its_gradient_could_not_have_does_not_exist() {
    watched(|ctx, _| {
        // Columns 0, 2 and 4 are evenly spaced in rows of six, but not in the gradient's rows of five.
        let base = ctx
            .arange(0, 11, 1)?
            .detach_as(&Pattern::new(&[2, 5], &[6, 1], 0)?)?;
        let columns = base.slice_step(1, .., 2)?;
        assert!(columns.detach()?.view([6])?.overlaps(&base));
        assert_eq!(kind(columns.view([6])), ErrorKind::NoView);

        let flat = columns.require_grad()?.reshape([6])?;
        assert!(!flat.overlaps(&base));
        flat.square()?.sum_all()?.backward()?;
        assert_eq!(grad(&base.select(0, 1)?), [12.0, 0.0, 16.0, 0.0, 20.0]);
        Ok(())
    });
}
