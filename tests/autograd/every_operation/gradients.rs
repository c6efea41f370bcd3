//! Derivatives are right, however they are asked for.

use demitasse::Portable;
use demitasse::autograd::{Backward, Gradcheck, grad};
use demitasse::prelude::*;

use super::calls::{Effect, OPERANDS};
use super::trial::{Seen, each, gradients, loss, numbers, with};
use super::{Sort, holds};

#[test]
fn two_orders_match_finite_differences() {
    holds(&Portable, (Sort::Tame, 2), |trial| {
        let [a, b, c, index, mask] = &trial.tensors;
        // Differences say nothing at the ties of an operand with itself.
        let b = &if a.same_base(b) {
            b.add(0.1)?
        } else {
            b.clone()
        };
        if !trial.run(&trial.tensors)?.dtype().is_float() {
            return Ok(());
        }
        let call = |[a, b, c]: &[_; 3]| trial.run(&[a, b, c, index, mask].map(Tensor::clone));
        let slopes = |leaves: &[_; 3]| {
            let loss = call(leaves)?.sin()?.sum_all()?;
            let [a, b, c] = grad(&loss, leaves.each_ref())?.map(|slope| slope.sin()?.sum_all());
            Tensor::stack(&[a?, b?, c?], 0)
        };
        let check = Gradcheck::new().tolerance(1e-5);
        check.run(call, [a, b, c])?;
        check.run(slopes, [a, b, c])
    });
}

#[test]
fn a_second_pass_adds_to_the_first_whichever_operands_are_tracked() {
    holds(&Portable, (Sort::Tame, 1), |trial| {
        let leaves = trial.leaves()?;
        let total = loss(&trial.run(&leaves)?)?;
        let slopes = gradients(Backward::of(&total).create_graph(true), &leaves)?;
        for (place, slope) in slopes.iter().enumerate() {
            let leaf = &leaves[place];
            let total = loss(&trial.run(&with(&trial.tensors, place, leaf.clone()))?)?;
            for is_recorded in [false, false, true, false] {
                let pass = Backward::of(&total).retain_graph(true);
                if total.requires_grad() {
                    pass.create_graph(is_recorded).run()?;
                }
            }
            trial.assert_close(&numbers(&leaf.grad()?), &numbers(&slope.mul(4)?));
        }
        Ok(())
    });
}

#[test]
fn a_gradient_from_a_younger_graph_has_derivatives_in_an_older() {
    holds(&Portable, (Sort::Tame, 1), |trial| {
        let leaves = trial.leaves()?;
        let total = loss(&trial.run(&leaves)?)?;
        for first in 0..OPERANDS {
            let [slope] = grad(&total, [&leaves[first]])?;
            let curvatures = gradients(Backward::of(&loss(&slope)?).retain_graph(true), &leaves)?;
            for (second, want) in curvatures.iter().enumerate() {
                let tensors = each(&trial.tensors, Tensor::copy)?;
                let inner = trial.ctx.new_graph("inner")?;
                inner.require_grad(&tensors[first])?;
                let outer_leaf = tensors[second].require_grad()?;
                let total = loss(&trial.run(&tensors)?)?;
                let [slope] = Backward::of(&total).graph(&inner).grad([&tensors[first]])?;
                drop(inner);
                let [got] = Backward::of(&loss(&slope)?).grad([&outer_leaf])?;
                trial.assert_close(&numbers(&got), &numbers(want));
            }
        }
        Ok(())
    });
}

#[test]
fn overwriting_the_operands_and_the_result_changes_no_derivative() {
    holds(&Portable, (Sort::Tame, 1), |trial| {
        let leaves = trial.leaves()?;
        let output = trial.run(&leaves)?;
        let (values, total) = (numbers(&output), loss(&output)?);
        for tensor in leaves.iter().chain([&output]) {
            trial.ctx.no_grad(|| tensor.fill(99))?;
        }
        let want = trial.observe(|leaves| trial.run(leaves))?;
        trial.assert_alike(&Seen::through(values, &total, &leaves)?, &want);
        Ok(())
    });
}

#[test]
fn nothing_is_left_on_the_tape_by_no_grad_or_by_backward() {
    holds(&Portable, (Sort::Tame, 1), |trial| {
        let (ctx, leaves) = (trial.ctx, trial.leaves()?);
        let unrecorded = ctx.no_grad(|| trial.run(&leaves))?;
        assert_eq!(ctx.usage().operations, 0);
        if trial.call.effect != Effect::View {
            assert!(!unrecorded.requires_grad());
            assert!(!leaves.iter().any(|leaf| leaf.overlaps(&unrecorded)));
        }
        let total = loss(&trial.run(&leaves)?)?.add(loss(&leaves[0])?)?;
        total.backward()?;
        assert_eq!(ctx.usage().operations, 0);
        Ok(())
    });
}
