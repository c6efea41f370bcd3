//! An operation that cannot be done is refused for the right reason, and changes nothing.

use demitasse::autograd::Backward;
use demitasse::prelude::*;
use demitasse::{Element, ErrorKind, Portable};

use super::calls::Effect;
use super::trial::{Seen, each, gradients, loss, numbers, with};
use super::{Sort, Trial, holds};
use crate::rig::kind;

/// A copy in another context, and one on a loan that is over.
fn unusable<'c, T: Element>(trial: &Trial<'c>, tensor: &Tensor<'c>) -> Result<[Tensor<'c>; 2]> {
    let (mut data, dims) = (tensor.cast(T::DTYPE)?.to_vec::<T>()?, tensor.dims());
    Ok([
        trial.other_context.from_slice(&data, dims)?,
        trial.ctx.lend_mut(&mut data, dims, |x| Ok(x.clone()))?,
    ])
}

#[test]
fn each_operand_that_matters_must_be_readable_and_beside_the_others() {
    holds(&Portable, (Sort::Tame, 2), |trial| {
        let (tensors, want) = (&trial.tensors, numbers(&trial.run(&trial.tensors)?));
        let run_with = |place, tensor| trial.run(&with(tensors, place, tensor));
        let mut places = Vec::from_iter(0..tensors.len());
        places.retain(|&place| {
            let zeros = tensors[place].zeros_like().unwrap();
            numbers(&run_with(place, zeros).unwrap()) != want
        });
        for &place in &places {
            let tensor = &tensors[place];
            let [foreign, returned] = match tensor.dtype() {
                DType::F64 => unusable::<f64>(trial, tensor)?,
                DType::Bool => unusable::<bool>(trial, tensor)?,
                _ => unusable::<i32>(trial, tensor)?,
            };
            let read = match trial.call.effect {
                Effect::View => run_with(place, returned).and_then(|view| view.copy()),
                _ => run_with(place, returned),
            };
            assert_eq!(kind(read), ErrorKind::LoanEnded);
            if places.len() > 1 {
                assert_eq!(kind(run_with(place, foreign)), ErrorKind::ForeignContext);
                let moved = tensor.to_device(trial.other_device)?;
                assert_eq!(kind(run_with(place, moved)), ErrorKind::Device);
            }
        }
        Ok(())
    });
}

#[test]
fn a_write_spares_leaves_read_only_memory_and_held_slices() {
    holds(&Portable, (Sort::Tame, 1), |trial| {
        if trial.call.effect != Effect::Write {
            return Ok(());
        }
        let (dest, before) = (trial.tensors[0].copy()?, numbers(&trial.tensors[0]));
        let refusal =
            |dest: &_| kind(trial.run_in_place(&with(&trial.tensors, 0, Tensor::clone(dest))));
        let refusals = [
            trial.ctx.lend(&before, dest.dims(), |x| Ok(refusal(x)))?,
            dest.with_slice(|_: &[f64]| refusal(&dest))?,
            refusal(&dest.require_grad()?),
        ];
        use ErrorKind::{Borrowed, ForbiddenWrite, ReadOnly};
        assert_eq!(refusals, [ReadOnly, Borrowed, ForbiddenWrite]);
        assert_eq!(numbers(&dest), before);
        Ok(())
    });
}

/// Tries `f` until it works: with ever more room in the tables, or with a later allocation failing.
/// No failure may leave anything behind, or change `dest`.
fn persevere<'c, T>(
    trial: &Trial<'c>,
    shortage: ErrorKind,
    dest: &Tensor<'c>,
    f: impl Fn() -> Result<T>,
) -> T {
    let (ctx, mut ballast) = (trial.ctx, Vec::new());
    if shortage == ErrorKind::TablesFull {
        ballast.extend(std::iter::from_fn(|| dest.detach().ok()));
    }
    let state = || {
        let in_use = (ctx.usage().used, trial.storage.live_bytes());
        (in_use, dest.to_vec::<f64>(), dest.requires_grad())
    };
    let attempt = |nth| {
        let before = state();
        if shortage == ErrorKind::OutOfMemory {
            trial.storage.fail_nth(nth);
        }
        let result = f().inspect_err(|error| {
            assert!(
                error.kind() == shortage && error.operation().is_some(),
                "{error}"
            );
            assert_eq!(state(), before, "{error}");
        });
        trial.storage.stop_failing();
        ballast.pop();
        result.ok()
    };
    (1..).find_map(attempt).unwrap()
}

#[test]
fn a_shortage_at_any_point_changes_nothing() {
    holds(&Portable, (Sort::Tame, 1), |trial| {
        let want = trial.observe(|leaves| trial.run(leaves))?;
        for shortage in [ErrorKind::OutOfMemory, ErrorKind::TablesFull] {
            let leaves = trial.leaves()?;
            let tensors = each(&leaves, Tensor::copy)?;
            let dest = &tensors[0];
            let output = persevere(trial, shortage, dest, || trial.run_in_place(&tensors));
            let total = loss(&output)?;
            let pass = Backward::of(&total).retain_graph(true);
            persevere(trial, shortage, dest, || gradients(pass, &leaves));
            trial.assert_alike(&Seen::of(&output, &leaves)?, &want);
        }
        Ok(())
    });
}
