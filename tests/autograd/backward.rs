//! Backward passes, and the gradients that they store or give.

use demitasse::ErrorKind;
use demitasse::autograd::{self, Backward};

use crate::rig::{grad, kind, leaf, values, vector, watched};

#[test]
fn a_missing_gradient_differs_from_a_missing_graph() {
    watched(|ctx, _| {
        let (x, constant) = (leaf(ctx, &[1.0])?, vector(ctx, &[1.0])?);
        assert_eq!(kind(constant.has_grad()), ErrorKind::NotTracked);
        assert_eq!(kind(x.neg()?.grad()), ErrorKind::NotTracked);
        let live = x.grad()?;
        live.neg()?;
        assert!(!x.has_grad()?, "reading a gradient does not make one");
        x.backward()?;
        x.backward()?;
        assert!(x.has_grad()?);
        x.clear_grad();
        assert_eq!(
            (x.has_grad()?, values(&live), grad(&x)),
            (false, vec![2.0], vec![0.0])
        );
        Ok(())
    });
}

#[test]
fn a_gradient_that_is_set_is_copied_and_must_match() {
    watched(|ctx, _| {
        let (x, given) = (leaf(ctx, &[1.0, 2.0])?, vector(ctx, &[5.0, 6.0])?);
        x.flip(0)?.set_grad(&given.require_grad()?)?;
        assert!(!x.grad()?.requires_grad());
        ctx.no_grad(|| given.fill(0))?;
        x.sum_all()?.backward()?;
        assert_eq!((grad(&x), values(&given)), (vec![7.0, 6.0], vec![0.0, 0.0]));
        assert_eq!(kind(x.set_grad(&vector(ctx, &[1.0])?)), ErrorKind::Shape);
        assert_eq!(
            kind(x.set_grad(&ctx.from_slice(&[1.0f64, 2.0], [2])?)),
            ErrorKind::DType
        );
        let other = ctx.add_device(&demitasse::Portable, &demitasse::alloc::Heap)?;
        assert_eq!(
            kind(x.set_grad(&given.to_device(other)?)),
            ErrorKind::Device
        );
        assert_eq!(grad(&x), [7.0, 6.0]);
        Ok(())
    });
}

#[test]
fn stored_gradients_share_no_bytes() {
    watched(|ctx, _| {
        let (a, b, seed) = (leaf(ctx, &[1.0])?, leaf(ctx, &[1.0])?, vector(ctx, &[4.0])?);
        Backward::of(&a.add(&b)?).seed(&seed).run()?;
        a.grad()?.fill(0)?;
        assert_eq!((grad(&b), values(&seed)), (vec![4.0], vec![4.0]));
        Ok(())
    });
}

#[test]
fn a_seed_is_neither_written_nor_given_back() {
    watched(|ctx, _| {
        let (x, seed) = (leaf(ctx, &[1.0, 2.0])?, vector(ctx, &[4.0, 8.0])?);
        // A partial write hands its gradient's buffer on, with that part zeroed.
        let written = x.mul(3)?;
        written.narrow(0, 0, 1)?.fill(0)?;
        let cases = [
            (x.clone(), [4.0, 8.0]),
            (x.square()?.view([2, 1])?, [8.0, 32.0]),
            (x.square()?.flip(0)?, [16.0, 16.0]),
            (written, [0.0, 24.0]),
        ];
        for (y, expected) in cases {
            let [slopes] = Backward::of(&y).seed(&seed.view(y.dims())?).grad([&x])?;
            assert_eq!(values(&slopes), expected);
            assert!(!slopes.overlaps(&seed));
            assert_eq!(values(&seed), [4.0, 8.0]);
        }
        Ok(())
    });
}

#[test]
fn a_loss_may_read_the_gradient_that_it_adds_to() {
    watched(|ctx, _| {
        let (a, b) = (leaf(ctx, &[3.0])?, leaf(ctx, &[5.0])?);
        a.mul(&b)?.backward()?;
        a.grad()?.mul(&a)?.mul(&b)?.backward()?;
        assert_eq!((grad(&a), grad(&b)), (vec![5.0 + 25.0], vec![3.0 + 15.0]));
        Ok(())
    });
}

#[test]
fn backward_needs_a_tracked_scalar_or_a_seed() {
    watched(|ctx, _| {
        let x = leaf(ctx, &[1.0, 2.0])?;
        assert_eq!(kind(x.backward()), ErrorKind::Shape);
        assert_eq!(kind(ctx.zeros([])?.backward()), ErrorKind::NotTracked);
        assert_eq!(
            kind(Backward::of(&x).seed(&ctx.ones([1, 2])?).run()),
            ErrorKind::Shape
        );
        assert_eq!(
            kind(Backward::of(&x).seed(&ctx.from_slice(&[1, 1], [2])?).run()),
            ErrorKind::DType
        );
        assert!(!x.has_grad()?);
        Ok(())
    });
}

#[test]
fn freed_entries_are_found_before_anything_changes() {
    watched(|ctx, _| {
        let (x, late) = (leaf(ctx, &[2.0])?, leaf(ctx, &[1.0])?);
        let shared = x.square()?;
        shared.neg()?.backward()?;
        let second = shared.mul(&late)?;
        assert_eq!(kind(second.backward()), ErrorKind::GraphFreed);
        assert_eq!((late.has_grad()?, grad(&x)), (false, vec![-4.0]));
        let [by_shared] = autograd::grad(&second, [&shared])?;
        assert_eq!(
            values(&by_shared),
            [1.0],
            "the refused pass freed nothing, and this one stops short"
        );
        Ok(())
    });
}

#[test]
fn only_a_pass_that_retains_its_entries_can_be_repeated() {
    watched(|ctx, _| {
        let x = leaf(ctx, &[3.0])?;
        let y = x.square()?.view([1, 1, 1])?;
        Backward::of(&y).retain_graph(true).run()?;
        assert!(!x.grad()?.requires_grad());
        Backward::of(&y).create_graph(true).run()?;
        assert!(x.grad()?.requires_grad());
        Backward::of(&y).grad([&x])?;
        assert_eq!(
            (kind(y.backward()), grad(&x)),
            (ErrorKind::GraphFreed, vec![12.0])
        );
        Ok(())
    });
}

#[test]
fn the_gradient_of_a_view_is_a_live_view_of_its_bases() {
    watched(|ctx, _| {
        let x = ctx.ones([2, 3])?.require_grad()?;
        let column = x.flip(0)?.select(1, 2)?;
        let (early, seed) = (column.grad()?, vector(ctx, &[1.0, 2.0])?);
        Backward::of(&column).seed(&seed.flip(0)?).run()?;
        assert_eq!(values(&early), [2.0, 1.0]);
        early.mul_assign(3)?;
        assert_eq!(grad(&x), [0.0, 0.0, 3.0, 0.0, 0.0, 6.0]);
        column.clear_grad();
        assert_eq!((x.has_grad()?, values(&early)), (false, vec![6.0, 3.0]));
        Ok(())
    });
}

#[test]
fn the_functional_gradient_stores_nothing_and_gives_zeros_for_independence() {
    watched(|ctx, _| {
        let (x, unused) = (leaf(ctx, &[1.0, 2.0])?, leaf(ctx, &[1.0])?);
        let h = x.square()?;
        h.select(0, 0)?.fill(5)?;
        let [by_x, by_h, by_unused] =
            autograd::grad(&h.square()?.sum_all()?, [&x.flip(0)?, &h, &unused])?;
        assert_eq!(
            [by_x, by_h, by_unused].map(|gradient| values(&gradient)),
            [vec![32.0, 0.0], vec![10.0, 8.0], vec![0.0]]
        );
        assert!(!x.has_grad()?);
        assert_eq!(
            values(&autograd::grad(&ctx.ones([])?, [&x])?[0]),
            [0.0, 0.0]
        );
        assert_eq!(
            kind(autograd::grad(&x.sum_all()?, [&ctx.ones([])?])),
            ErrorKind::NotTracked
        );
        Ok(())
    });
}

#[test]
fn derivatives_of_any_order() {
    watched(|ctx, _| {
        let x = leaf(ctx, &[2.0])?;
        let mut y = x.square()?.square()?.mul(&x)?;
        for want in [80.0, 160.0, 240.0, 240.0, 120.0, 0.0] {
            [y] = autograd::grad(&y, [&x])?;
            assert_eq!(values(&y), [want]);
        }
        Ok(())
    });
}
