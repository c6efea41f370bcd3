//! Memory that the context does not own, and slices held by user code.

use std::ptr::NonNull;

use demitasse::pattern::Pattern;
use demitasse::prelude::*;
use demitasse::{ErrorKind, Memory};

use crate::rig::{grad, kind, leaf, on_stack, unwinds, values, vector, watched};

#[test]
fn borrowed_memory_is_used_in_place_and_cannot_be_written() {
    static FLASH: [f32; 6] = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0];
    watched(|ctx, storage| {
        let x = ctx.borrow(&FLASH, [2, 3])?;
        assert!(x.with_slice(|slice: &[f32]| std::ptr::eq(slice, &FLASH[..]))?);
        assert_eq!(kind(x.t()?.detach()?.fill(0)), ErrorKind::ReadOnly);
        assert_eq!(
            kind(x.with_slice_mut(|_: &mut [f32]| ())),
            ErrorKind::ReadOnly
        );
        assert_eq!(kind(ctx.borrow(&FLASH, [5])), ErrorKind::Shape);

        assert_eq!(
            values(&ctx.wrap(&FLASH[..], &Pattern::new(&[2, 2], &[-1, 3], 2)?)?),
            [2.0, 5.0, 1.0, 4.0]
        );
        assert_eq!(
            kind(ctx.wrap(&FLASH[..], &Pattern::new(&[2, 2], &[-1, 3], 3)?)),
            ErrorKind::Index
        );
        assert_eq!(storage.allocations(), 0);
        Ok(())
    });
}

#[test]
fn writes_reach_a_lent_buffer_and_spare_its_gaps() {
    let mut frame = [1.0f32; 5];
    watched(|ctx, _| {
        ctx.lend_strided(&mut frame[..], &Pattern::new(&[2], &[2], 1)?, |x| x.fill(7))
    });
    assert_eq!(frame, [1.0, 7.0, 1.0, 7.0, 1.0]);
}

#[test]
fn a_parameter_is_trained_in_the_callers_buffer() -> Result {
    let mut weights = [1.0f32, 2.0];
    demitasse::scope(|ctx| {
        let w = ctx.borrow_mut(&mut weights, [2])?.require_grad()?;
        w.square()?.sum_all()?.backward()?;
        ctx.no_grad(|| w.sub_assign(w.grad()?))
    })?;
    assert_eq!(weights, [-1.0, -2.0]);
    Ok(())
}

#[test]
fn empty_or_misaligned_memory_is_refused() {
    static WORDS: [i32; 2] = [0; 2];
    watched(|ctx, _| {
        assert_eq!(kind(ctx.borrow(&WORDS[..0], [0])), ErrorKind::EmptyAxis);
        assert_eq!(
            kind(ctx.wrap(&WORDS[..0], &Pattern::SCALAR)),
            ErrorKind::Index
        );
        // SAFETY: the four bytes from the second on are inside the static, and are only read.
        let odd = unsafe { Memory::from_raw(NonNull::from(&WORDS).cast().add(1), 1, DType::I32) };
        assert_eq!(
            kind(ctx.wrap(odd.read_only(), &Pattern::SCALAR)),
            ErrorKind::Argument
        );
        Ok(())
    });
}

#[test]
fn backward_works_inside_a_loan_and_is_refused_whole_after_it() {
    watched(|ctx, _| {
        let w = leaf(ctx, &[1.0, 1.0])?;
        ctx.lend(&[2.0f32, 3.0], [2], |x| w.mul(x)?.sum_all()?.backward())?;
        let late = ctx.lend(&[5.0f32, 5.0], [2], |x| w.mul(x)?.add(&w)?.sum_all())?;
        assert_eq!(kind(late.backward()), ErrorKind::LoanEnded);
        assert_eq!(grad(&w), [2.0, 3.0]);
        // A sum saves nothing, so its backward does not need the loan.
        ctx.lend(&[5.0f32, 5.0], [2], |x| w.add(x)?.sum_all())?
            .backward()
    });
}

#[test]
fn a_loan_ends_by_unwinding() {
    watched(|ctx, _| {
        let (w, mut escaped) = (leaf(ctx, &[1.0])?, None);
        unwinds(|unwind| {
            ctx.lend_mut(&mut *Box::new([1.0f32; 3]), [3], |x| {
                escaped = Some((x.detach()?, w.mul(x)?.sum_all()?));
                unwind();
                Ok(())
            })
        });
        let (x, loss) = escaped.unwrap();
        let uses = [
            x.fill(0),
            x.neg().map(drop),
            x.get::<f32>([0]).map(drop),
            x.with_slice(|_: &[f32]| ()),
            x.data_ptr().map(drop),
            loss.backward(),
            x.select(0, 0)?.require_grad()?.backward(),
        ];
        assert_eq!(uses.map(kind), [ErrorKind::LoanEnded; 7]);
        Ok(())
    });
}

#[test]
fn what_was_copied_aside_or_derived_outlives_a_loan() {
    watched(|ctx, _| {
        let w = leaf(ctx, &[1.0, 1.0])?;
        let (x, loss) = ctx.lend_mut(&mut [2.0f32, 3.0], [2], |x| {
            let loss = w.mul(x.require_grad()?)?.sum_all()?;
            ctx.no_grad(|| x.fill(0)).map(|()| (x.clone(), loss))
        })?;
        loss.backward()?;
        assert_eq!((grad(&w), grad(&x)), (vec![2.0, 3.0], vec![1.0, 1.0]));
        Ok(())
    });
}

#[test]
fn a_held_slice_refuses_conflicting_access() {
    watched(|ctx, _| {
        let x = vector(ctx, &[1.0, 2.0])?;
        let alias = x.select(0, 0)?.detach()?;
        x.with_slice(|_: &[f32]| {
            assert_eq!(alias.with_slice(|slice: &[f32]| slice[0]), Ok(1.0));
            assert_eq!(
                [alias.fill(0), alias.with_slice_mut(|_: &mut [f32]| ())].map(kind),
                [ErrorKind::Borrowed; 2]
            );
        })?;
        x.with_slice_mut(|_: &mut [f32]| {
            let uses = [
                alias.neg().map(drop),
                alias.item::<f32>().map(drop),
                alias.with_slice(|_: &[f32]| ()),
            ];
            assert_eq!(uses.map(kind), [ErrorKind::Borrowed; 3]);
        })?;
        assert_eq!(
            kind(x.flip(0)?.with_slice(|_: &[f32]| ())),
            ErrorKind::NoView
        );
        assert_eq!(kind(x.with_slice(|_: &[i32]| ())), ErrorKind::DType);
        alias.fill(0)
    });
}

#[test]
fn a_held_slice_of_a_gradient_stops_backward_before_it_changes_anything() {
    watched(|ctx, _| {
        let (x, w) = (leaf(ctx, &[2.0])?, leaf(ctx, &[3.0])?);
        let (loss, gradient) = (x.square()?.mul(&w)?, x.grad()?);
        let refusal = gradient.with_slice(|_: &[f32]| loss.backward())?;
        assert_eq!((kind(refusal), w.has_grad()?), (ErrorKind::Borrowed, false));
        unwinds(|unwind| gradient.with_slice_mut(|_: &mut [f32]| unwind()));
        loss.backward()?;
        assert_eq!((grad(&x), grad(&w)), (vec![12.0], vec![4.0]));
        Ok(())
    });
}

#[test]
fn the_count_of_held_slices_does_not_wrap() {
    /// Holds as many as it can, and tells how many.
    fn hold(x: &Tensor) -> usize {
        assert_eq!(x.item(), Ok(1.0f32));
        x.with_slice(|_: &[f32]| 1 + hold(x))
            .unwrap_or_else(|error| {
                assert_eq!([error.kind(), kind(x.fill(0))], [ErrorKind::Borrowed; 2]);
                0
            })
    }
    on_stack(256 << 20, || {
        let x = vector(demitasse::context(), &[1.0])?;
        assert_eq!(hold(&x), usize::from(u16::MAX) - 1);
        x.fill(0)
    });
}
