//! Values and derivatives depend on the operands' values alone.

use demitasse::prelude::*;
use demitasse::{Cpu, Device, Portable, Rng};

use super::calls::{Effect, OPERANDS, Tensors};
use super::trial::{Seen, each, tracked, with};
use super::{Sort, holds};

/// A copy whose axes lie in any order and direction, with gaps. It is a view, or a base of its own.
fn scrambled<'c>(tensor: &Tensor<'c>, rng: &mut Rng) -> Result<Tensor<'c>> {
    let (ctx, mut order) = (tensor.context(), Vec::from_iter(0..tensor.rank()));
    rng.shuffle(&mut order);
    let steps: Vec<_> = order.iter().map(|_| 1 + rng.below(3) / 2).collect();
    let mut dims = vec![0; order.len()];
    for (axis, &place) in order.iter().enumerate() {
        dims[place] = tensor.dims()[axis] * steps[axis];
    }
    let whole = ctx.with_defaults(tensor.dtype(), || ctx.full(dims, 99))?;
    let mut copy = whole.permute(Vec::from_iter(order.iter().map(|&place| place as isize)))?;
    for (axis, step) in (0..).zip(steps) {
        copy = copy.slice_step(axis, rng.below(step).., step)?;
        if rng.below(2) == 0 {
            copy = copy.flip(axis)?;
        }
    }
    if rng.below(2) == 0 {
        copy = copy.detach()?;
    }
    copy.assign(tensor).map(|()| copy)
}

#[test]
fn any_layout_of_any_dtype_gives_what_c_order_does() {
    for device in [&Portable as &dyn Device, &Cpu::new()] {
        holds(device, (Sort::Typed, 4), |trial| {
            let mut rng = trial.rng.clone();
            let got = trial.observe(|leaves| {
                trial.run_in_place(&each(leaves, |leaf| scrambled(leaf, &mut rng))?)
            })?;
            trial.assert_alike(&got, &trial.observe(|leaves| trial.run(leaves))?);
            Ok(())
        });
    }
}

/// The arguments with the operands replaced by views of one vector, which overlap at random.
fn within<'c>(buffer: &Tensor<'c>, tensors: &Tensors<'c>, mut rng: Rng) -> Result<Tensors<'c>> {
    let mut views = tensors.clone();
    for view in &mut views[..OPERANDS] {
        let mut part = buffer.narrow(0, rng.below(2), view.numel())?;
        if rng.below(3) == 0 {
            part = part.flip(0)?;
        }
        *view = part.view(view.dims())?;
    }
    Ok(views)
}

#[test]
fn overlapping_operands_give_what_copies_do() {
    for device in [&Portable as &dyn Device, &Cpu::new()] {
        holds(device, (Sort::Tame, 2), |trial| {
            let ctx = trial.ctx;
            let leaf =
                ctx.with_defaults(DType::F64, || ctx.uniform([13], 0.5, 2.0, &mut trial.rng));
            let leaves = [leaf?.require_grad()?];
            let observe = |are_apart: bool| {
                let buffer = leaves[0].copy()?;
                let mut views = within(&buffer, &trial.tensors, trial.rng.clone())?;
                for view in views[1..].iter_mut().filter(|_| are_apart) {
                    *view = view.copy()?;
                }
                let output = trial.run_in_place(&views)?;
                let is_write = trial.call.effect == Effect::Write;
                Seen::of(if is_write { &buffer } else { &output }, &leaves)
            };
            trial.assert_alike(&observe(false)?, &observe(true)?);
            Ok(())
        });
    }
}

#[test]
fn unwritten_operands_give_what_zeros_do() {
    holds(&Portable, (Sort::Tame, 1), |trial| {
        for (place, tensor) in trial.tensors.iter().enumerate() {
            let observe = |zeros| {
                let is_dest = place == 0 && trial.call.effect == Effect::Write;
                let zeros = if is_dest { zeros } else { tracked(zeros)? };
                let tensors = with(&trial.leaves()?, place, zeros);
                match is_dest {
                    true => Seen::of(&trial.run_in_place(&tensors)?, &tensors[1..]),
                    false => Seen::of(&trial.run(&tensors)?, &tensors),
                }
            };
            let (lazy, filled) = (tensor.zeros_like()?, tensor.full_like(0)?);
            trial.assert_alike(&observe(lazy)?, &observe(filled)?);
        }
        Ok(())
    });
}

#[test]
fn the_defaults_of_the_context_play_no_part() {
    holds(&Portable, (Sort::Tame, 1), |trial| {
        let observe = || trial.observe(|leaves| trial.run(leaves));
        let defaults = (DType::Bool, trial.other_device);
        trial.assert_alike(&trial.ctx.with_defaults(defaults, observe)?, &observe()?);
        Ok(())
    });
}
