//! A context's tables, and what keeps two contexts apart.

use demitasse::alloc::Heap;
use demitasse::autograd::{Backward, Graph};
use demitasse::prelude::*;
use demitasse::{ErrorKind, Portable, Tables};

use crate::rig::{kind, leaf, vector, watched_on};

fn small_model<'c>(ctx: &'c Context<'c>) -> Result<Vec<f32>> {
    static SAMPLES: [f32; 16] = [1.0; 16];
    let w = ctx
        .from_slice(&[0.5f32, -1.0, 2.0, 0.25], [2, 2])?
        .require_grad()?;
    let x = ctx.borrow(&SAMPLES, [8, 2])?;
    x.matmul(&w)?.relu()?.sum_all()?.backward()?;
    w.grad()?.to_vec()
}

#[test]
fn a_small_model_fits_four_kibibytes_of_tables() {
    let mut tables = Tables::<4096>::new();
    let ctx = Context::new(&mut tables, &Portable, &demitasse::alloc::Heap).unwrap();
    assert_eq!(small_model(&ctx), Ok(vec![8.0, 0.0, 8.0, 0.0]));
}

#[test]
fn the_reported_peak_is_exactly_the_size_that_works() {
    let peak = watched_on(&Portable, 1 << 20, |ctx, _| {
        small_model(ctx).map(|_| ctx.usage().peak)
    })
    .unwrap();
    assert!(watched_on(&Portable, peak, |ctx, _| small_model(ctx)).is_ok());
    let message = watched_on(&Portable, peak - 1, |ctx, _| small_model(ctx))
        .unwrap_err()
        .to_string();
    assert!(
        message.contains("tables are full (") && message.contains("enlarge them"),
        "{message}"
    );
}

#[test]
fn tables_may_start_at_any_address_and_have_any_size() {
    let mut bytes = vec![std::mem::MaybeUninit::uninit(); 700];
    let outcomes = (0..bytes.len()).map(|start| {
        let ctx = Context::new(&mut bytes[start..], &Portable, &Heap).unwrap();
        vector(&ctx, &[1.0])
            .and_then(|x| x.neg()?.item::<f32>())
            .map_err(|error| error.kind())
    });
    let mut outcomes: Vec<_> = outcomes.collect();
    outcomes.dedup();
    assert_eq!(outcomes, [Ok(-1.0), Err(ErrorKind::TablesFull)]);
}

#[test]
fn operands_of_different_contexts_are_refused() -> Result {
    let (mut first, mut second) = (Tables::<4096>::new(), Tables::<4096>::new());
    let (a, b) = (
        Context::new(&mut first, &Portable, &Heap)?,
        Context::new(&mut second, &Portable, &Heap)?,
    );
    let (x, y, graph) = (leaf(&a, &[1.0])?, leaf(&b, &[1.0])?, a.default_graph());
    let uses = [
        x.add(&y).map(drop),
        x.set_grad(&y),
        graph.require_grad(&y),
        graph.backward(&y),
        graph.grad(&y).map(drop),
        Backward::of(&x).seed(&y).run(),
        Backward::of(&x).grad([&y]).map(drop),
    ];
    assert_eq!(uses.map(kind), [ErrorKind::ForeignContext; 7]);
    graph.untrack(&y);
    assert!(y.requires_grad() && !x.overlaps(&y));
    a.check_consistency().and(b.check_consistency())
}

#[test]
fn nothing_of_a_context_can_reach_another_thread() {
    // An inherent constant hides the trait's, but exists only where its bound holds.
    struct Probe<T>(T);
    trait Fallback {
        const CROSSES: bool = false;
    }
    impl<T> Fallback for Probe<T> {}
    impl<T: Send> Probe<T> {
        const CROSSES: bool = true;
    }
    let crosses = [
        Probe::<Tables<64>>::CROSSES,
        Probe::<&Context>::CROSSES,
        Probe::<Tensor>::CROSSES,
        Probe::<&Tensor>::CROSSES,
        Probe::<Graph>::CROSSES,
    ];
    assert_eq!(crosses, [true, false, false, false, false]);
}
