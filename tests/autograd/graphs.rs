//! Several graphs at once.

use demitasse::ErrorKind;
use demitasse::autograd::Backward;

use crate::rig::{grad, kind, leaf, values, vector, watched};

#[test]
fn a_tensor_has_one_gradient_in_each_graph_until_the_graph_ends() {
    watched(|ctx, storage| {
        let (x, inner) = (leaf(ctx, &[3.0])?, ctx.new_graph("inner")?);
        inner.require_grad(&x)?;
        let cube = x.square()?.mul(&x)?;
        inner.backward(&cube)?;
        let slope = inner.grad(&x)?;
        assert!(!x.has_grad()? && !inner.tracks(&slope));
        drop((inner, cube));

        let next = ctx.new_graph("next")?;
        assert!(
            !next.tracks(&x),
            "a new graph inherits nothing from the one in its place"
        );
        slope.backward()?;
        assert_eq!((values(&slope), grad(&x)), (vec![27.0], vec![18.0]));
        drop(slope);
        assert_eq!(storage.live_bytes(), 8);
        Ok(())
    });
}

#[test]
fn backward_in_an_older_graph_closes_only_the_younger_ones_connected_to_it() {
    watched(|ctx, _| {
        let (connected, apart) = (ctx.new_graph("connected")?, ctx.new_graph("apart")?);
        let (w, a, b) = (
            leaf(ctx, &[2.0])?,
            vector(ctx, &[3.0])?,
            vector(ctx, &[4.0])?,
        );
        connected.require_grad(&a)?;
        apart.require_grad(&b)?;
        let y = w.mul(&a)?;
        y.backward()?;
        let error = connected.backward(&y).unwrap_err();
        assert!(
            error.kind() == ErrorKind::GraphOrder && error.to_string().contains("connected"),
            "{error}"
        );
        apart.backward(&b.square()?)?;
        assert_eq!(values(&apart.grad(&b)?), [8.0]);
        Ok(())
    });
}

#[test]
fn graphs_keep_their_order_when_places_are_reused() {
    watched(|ctx, _| {
        let mut older = ctx.new_graph("first")?;
        for _ in 0..20 {
            let (younger, x) = (ctx.new_graph("next")?, vector(ctx, &[3.0])?);
            older.require_grad(&x).and(younger.require_grad(&x))?;
            younger.backward(&x.square()?)?;
            let slope = younger.grad(&x)?;
            assert!(older.tracks(&slope) && !younger.tracks(&slope));
            older = younger;
        }
        let more: Vec<_> = std::iter::from_fn(|| ctx.new_graph("more").ok()).collect();
        assert_eq!(
            (more.len(), kind(ctx.new_graph("one too many"))),
            (6, ErrorKind::GraphOrder)
        );
        Ok(())
    });
}

#[test]
fn backward_is_recorded_in_all_older_graphs_and_in_no_younger() {
    watched(|ctx, _| {
        let [old, middle, young] = [(); 3].map(|()| ctx.new_graph("nested").unwrap());
        let x = leaf(ctx, &[2.0])?;
        for graph in [&young, &old, &middle] {
            graph.require_grad(&x)?;
        }
        let seed = ctx.ones([1])?;
        young.require_grad(&seed)?;
        Backward::of(&x.powf(4.0)?)
            .graph(&middle)
            .seed(&seed)
            .run()?;
        let first = middle.grad(&x)?;
        let is_in = [&old, &middle, &young].map(|graph| graph.tracks(&first));
        assert_eq!(is_in, [true, false, false]);
        assert_eq!(
            kind(Backward::of(&x).graph(&young).grad([&x])),
            ErrorKind::GraphOrder
        );

        // The middle one ends first, and the older ones keep what it recorded in them.
        drop(middle);
        old.backward(&first)?;
        let second = old.grad(&x)?;
        second.backward()?;
        assert_eq!(
            [values(&first), values(&second), grad(&x)],
            [[32.0], [48.0], [48.0]]
        );
        Ok(())
    });
}

#[test]
fn a_graph_that_ends_frees_its_entries_and_gradients() {
    watched(|ctx, storage| {
        let (x, inner) = (vector(ctx, &[1.0, 2.0])?, ctx.new_graph("inner")?);
        inner.require_grad(&x)?;
        let y = x.exp()?.square()?.sum_all()?;
        Backward::of(&y).graph(&inner).create_graph(true).run()?;
        drop(inner);
        assert_eq!((ctx.usage().operations, storage.live_bytes()), (0, 8 + 4));
        x.fill(0)
    });
}

#[test]
fn a_younger_graph_outlives_an_older_one_whose_place_is_taken() {
    watched(|ctx, _| {
        let (older, younger) = (ctx.new_graph("older")?, ctx.new_graph("younger")?);
        let x = vector(ctx, &[3.0])?;
        older.require_grad(&x).and(younger.require_grad(&x))?;
        let y = x.square()?;
        drop(older);
        let youngest = ctx.new_graph("youngest")?;
        youngest.require_grad(&x)?;
        youngest.backward(&x)?;
        younger.backward(&y)?;
        let slope = younger.grad(&x)?;
        assert_eq!(
            (values(&slope), youngest.tracks(&slope)),
            (vec![6.0], false)
        );
        Ok(())
    });
}

#[test]
fn a_refused_pass_closes_no_graph() {
    watched(|ctx, _| {
        let x = leaf(ctx, &[3.0])?;
        let freed = x.square()?;
        freed.backward()?;
        let inner = ctx.new_graph("inner")?;
        inner.require_grad(&x)?;
        assert_eq!(kind(freed.backward()), ErrorKind::GraphFreed);
        inner.backward(&x.square()?)
    });
}

#[test]
fn no_grad_keeps_backward_out_of_the_older_graphs() {
    watched(|ctx, _| {
        let (x, inner) = (leaf(ctx, &[3.0])?, ctx.new_graph("inner")?);
        inner.require_grad(&x)?;
        let y = x.square()?;
        ctx.no_grad(|| inner.backward(&y))?;
        let slope = inner.grad(&x)?;
        assert_eq!((values(&slope), slope.requires_grad()), (vec![6.0], false));
        Ok(())
    });
}

#[test]
fn a_graph_is_neither_closed_nor_connected_because_the_last_in_its_place_was() {
    watched(|ctx, _| {
        let (x, first) = (leaf(ctx, &[3.0])?, ctx.new_graph("first")?);
        first.require_grad(&x).and(x.backward())?;
        drop(first);
        let (apart, second) = (vector(ctx, &[1.0])?, ctx.new_graph("second")?);
        second.require_grad(&apart).and(x.backward())?;
        second.backward(&apart)
    });
}
