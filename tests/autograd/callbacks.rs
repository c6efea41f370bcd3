//! Outside memory that is handed over with a release callback.

use std::cell::{Cell, RefCell};
use std::ptr::NonNull;

use demitasse::pattern::Pattern;
use demitasse::prelude::*;
use demitasse::{ErrorKind, Memory};

use crate::rig::{grad, kind, leaf, unwinds, vector};

thread_local! {
    static RELEASES: Cell<usize> = const { Cell::new(0) };
    static DROPPED_BY_CALLBACK: RefCell<Option<Tensor<'static>>> = const { RefCell::new(None) };
}

/// Memory whose callback counts itself, and then uses the context as hard as it can.
fn owned(values: Vec<f32>) -> Memory<'static> {
    unsafe fn release(owner: *mut ()) {
        // SAFETY: the box is the one made below.
        drop(unsafe { Box::from_raw(owner.cast::<Vec<f32>>()) });
        RELEASES.set(RELEASES.get() + 1);
        DROPPED_BY_CALLBACK.take();
        let ctx = demitasse::context();
        ctx.check_consistency().unwrap();
        leaf(ctx, &[1.0])
            .unwrap()
            .square()
            .unwrap()
            .backward()
            .unwrap();
    }
    let mut owner = Box::new(values);
    let (address, len) = (
        NonNull::new(owner.as_mut_ptr()).unwrap().cast(),
        owner.len(),
    );
    // SAFETY: the box keeps the elements until `release`.
    unsafe {
        Memory::from_raw(address, len, DType::F32).on_release(release, Box::into_raw(owner).cast())
    }
}

#[test]
fn owned_memory_is_released_once_after_its_last_use() -> Result {
    let (ctx, pair) = (demitasse::context(), Pattern::contiguous(&[2])?);
    let w = leaf(ctx, &[1.0, 1.0])?;
    let loss = w.mul(&ctx.wrap(owned(vec![2.0, 3.0]), &pair)?)?.sum_all()?;
    DROPPED_BY_CALLBACK.set(Some(ctx.wrap(owned(vec![0.0; 2]), &pair)?));
    assert_eq!(RELEASES.get(), 0, "the tape still reads it");
    loss.backward()?;
    assert_eq!((RELEASES.get(), grad(&w)), (2, vec![2.0, 3.0]));

    // Here the last use is a history that a write replaces.
    let buffer = w.mul(&ctx.wrap(owned(vec![2.0, 3.0]), &pair)?)?;
    buffer.assign(&w)?;
    assert_eq!(RELEASES.get(), 3);

    let early = ctx.wrap(owned(vec![0.0; 2]), &pair)?;
    assert_eq!(
        kind(early.with_slice(|_: &[f32]| early.end_loan())?),
        ErrorKind::Borrowed
    );
    early.end_loan()?;
    assert_eq!(
        (RELEASES.get(), kind(early.neg())),
        (4, ErrorKind::LoanEnded)
    );
    drop(early);
    assert_eq!(
        (RELEASES.get(), kind(w.end_loan())),
        (4, ErrorKind::Argument)
    );
    Ok(())
}

#[test]
fn a_scope_reclaims_forgotten_tensors() -> Result {
    demitasse::scope(|ctx| {
        ctx.wrap(owned(vec![0.0]), &Pattern::SCALAR)
            .map(std::mem::forget)
    })?;
    assert_eq!(RELEASES.get(), 1);
    Ok(())
}

#[test]
fn memory_that_could_not_be_wrapped_is_not_released() {
    fn count(_: *mut ()) {
        RELEASES.set(RELEASES.get() + 1);
    }
    let wraps = |table_bytes| {
        // SAFETY: `count` is a safe function.
        let memory = unsafe { Memory::from(&[0.0f32][..]).on_release(count, std::ptr::null_mut()) };
        let hosted = demitasse::Hosted::new().table_bytes(table_bytes);
        hosted.scope(|ctx| ctx.wrap(memory, &Pattern::SCALAR).is_ok())
    };
    assert!((0..).step_by(64).position(wraps) > Some(0));
    assert_eq!(RELEASES.get(), 1);
}

thread_local! {
    /// How many callbacks are running, and the most that ever were.
    static NESTING: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

/// A tensor whose release callback runs `f`.
fn calling(f: impl FnOnce() + 'static) -> Result<Tensor<'static>> {
    unsafe fn release(f: *mut ()) {
        // SAFETY: `f` is the box made below, and comes here once.
        unsafe { Box::from_raw(f.cast::<Box<dyn FnOnce()>>())() }
    }
    let f = Box::into_raw(Box::new(Box::new(f) as Box<dyn FnOnce()>));
    // SAFETY: a safe closure can run at any time on its thread.
    let memory = unsafe { Memory::from(&[0.0f32][..]).on_release(release, f.cast()) };
    demitasse::context().wrap(memory, &Pattern::SCALAR)
}

#[test]
fn one_callback_never_runs_inside_another() -> Result {
    let mut chain = calling(|| ())?;
    for _ in 0..20 {
        chain = calling(move || {
            NESTING.set((
                NESTING.get().0 + 1,
                NESTING.get().1.max(NESTING.get().0 + 1),
            ));
            drop(chain);
            NESTING.set((NESTING.get().0 - 1, NESTING.get().1));
        })?;
    }
    drop(chain);
    assert_eq!(
        (NESTING.get(), demitasse::context().usage().used),
        ((0, 1), 0)
    );
    Ok(())
}

#[test]
fn a_callback_that_is_due_never_interrupts_a_write() -> Result {
    let ctx = demitasse::context();
    for write_first in [false, true] {
        let (w, x) = (leaf(ctx, &[1.0])?, vector(ctx, &[2.0, 3.0])?);
        // The write goes from one value saved on `x` to the next, which the other callback frees.
        let older = w.mul(&x.select(0, 0)?)?;
        let newer = w.mul(&x)?;
        let mut both = [
            calling(move || drop(older))?,
            calling(move || x.fill(0).unwrap())?,
        ];
        both.rotate_left(write_first.into());
        let keeper = w.mul(&both[0])?.mul(&both[1])?;
        drop((both, keeper));
        newer.sum_all()?.backward()?;
        assert_eq!(grad(&w), [5.0]);
    }
    ctx.check_consistency()
}

#[test]
fn a_callback_that_panics_holds_up_no_other() -> Result {
    let ctx = demitasse::context();
    let waiting = calling(|| RELEASES.set(RELEASES.get() + 1))?;
    let broken = calling(move || {
        drop(waiting);
        std::panic::resume_unwind(Box::new(()));
    })?;
    unwinds(|_| drop(broken));
    assert_eq!((RELEASES.get(), ctx.usage().used), (1, 0));
    drop(calling(|| RELEASES.set(2))?);
    assert_eq!(RELEASES.get(), 2);
    Ok(())
}
