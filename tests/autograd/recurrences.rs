//! The memory of loops that keep all their steps in one buffer.

use demitasse::Rng;
use demitasse::autograd::grad;
use demitasse::prelude::*;

use crate::rig::{leaf, times, values, watched};

#[test]
fn a_recurrence_in_one_buffer_copies_nothing_aside() {
    const STEPS: usize = 40;
    for time in 0..3 {
        watched(|ctx, storage| {
            let mut dims = vec![2, 3];
            dims.insert(time, STEPS + 1);
            let (states, w) = (ctx.full(dims, 0.5)?, ctx.eye(3)?.require_grad()?);
            let state = |t| states.select(time as isize, t);
            let before = storage.allocations();
            for t in 0..STEPS {
                state(t + 1)?.assign(&state(t)?.matmul(&w)?.tanh()?)?;
            }
            assert_eq!(
                storage.allocations() - before,
                2 * STEPS,
                "one product and one tanh a step"
            );

            let (before, whole) = (storage.live_bytes(), 4 * states.numel());
            storage.reset_peak();
            state(STEPS)?.sum_all()?.backward()?;
            assert!(
                storage.peak() - before < whole + 200,
                "every version shares one gradient buffer"
            );
            Ok(())
        });
    }
}

type Step = for<'c> fn(&Tensor<'c>, &Tensor<'c>, &Tensor<'c>) -> Result;

/// Ways to write the next state from the last. They save the last state, the written output, and
/// old values that the write then moves aside.
const STEPS: [Step; 3] = [
    |next, last, w| next.assign(&last.matmul(w)?.tanh()?),
    |next, last, w| next.add_product(&last.matmul(w)?.tanh()?, last, 0.5, 1),
    |next, last, w| {
        next.assign(&last.matmul(w)?.tanh()?)?;
        next.mul_assign(&last.cos()?)
    },
];

/// A derivative of some order of a recurrence, and the bytes that it took at most. The states are
/// slices of one buffer along `time`, or else tensors of their own.
fn derivative(step: Step, steps: usize, time: Option<usize>, order: usize) -> (Vec<f32>, usize) {
    let mut outcome = (Vec::new(), 0);
    watched(|ctx, storage| {
        let w = ctx.eye(4)?.mul(0.75)?.add(0.125)?.require_grad()?;
        let mut dims = vec![2, 4];
        dims.insert(time.unwrap_or(0), steps + 1);
        let buffer = ctx.full(dims, 0.5)?;
        let state = |t| match time {
            Some(axis) => buffer.select(axis as isize, t),
            None => ctx.full([2, 4], 0.5),
        };
        let states = (0..=steps).map(state).collect::<Result<Vec<_>>>()?;
        for pair in states.windows(2) {
            step(&pair[1], &pair[0], &w)?;
        }
        let mut result = match time {
            Some(_) => buffer.clone(),
            None => Tensor::stack(&states, 0)?,
        };
        for _ in 0..order {
            [result] = grad(&result.square()?.mean_all()?, [&w])?;
        }
        outcome = (values(&result), storage.peak());
        Ok(())
    });
    outcome
}

#[test]
fn higher_derivatives_of_a_recurrence_take_memory_linear_in_its_length() {
    for (sort, step) in STEPS.into_iter().enumerate() {
        for (time, order) in [(0, 2), (2, 2), (1, 3)] {
            let (found, short) = derivative(step, 10, Some(time), order);
            let (_, long) = derivative(step, 100, Some(time), order);
            let (expected, stacked) = derivative(step, 10, None, order);
            let case = format!("step {sort}, time axis {time}, order {order}");
            assert!(long < 11 * short, "{case}: {short} then {long} bytes");
            assert!(
                short < 2 * stacked,
                "{case}: {short} against {stacked} bytes"
            );
            let scale = expected.iter().fold(0f32, |most, x| most.max(x.abs()));
            assert!(scale > 0.0, "{case}");
            for (found, expected) in found.iter().zip(expected) {
                assert!((found - expected).abs() < 1e-4 * scale, "{case}");
            }
        }
    }
}

#[test]
fn many_reads_of_one_version_share_its_gradient_in_a_second_derivative() {
    let peak = |is_written_afterwards| {
        let mut peak = 0;
        watched(|ctx, storage| {
            let (w, loss) = (leaf(ctx, &[0.5; 1000])?, ctx.zeros([])?);
            let buffer = w.pad(0, 1, 0)?;
            for _ in 0..50 {
                loss.add_product(&buffer.slice(0, 1..)?, &w, 1, 1)?;
            }
            if is_written_afterwards {
                buffer.select(0, 0)?.assign(&loss)?;
            }
            let [slope] = grad(&loss, [&w])?;
            slope.sum_all()?.backward()?;
            assert_eq!(values(&w.grad()?), [100.0; 1000]);
            peak = storage.peak();
            Ok(())
        });
        peak
    };
    assert_eq!(peak(true), peak(false));
}

/// Some elements of a table: a cell, a piece of a row or a column, or a block, maybe with gaps.
fn any_part<'c>(table: &Tensor<'c>, rng: &mut Rng) -> Result<Tensor<'c>> {
    let mut below = |limit: usize| rng.next_u32() as usize % limit;
    let mut part = table.clone();
    for axis in 0..2 {
        let (len, step) = [(1, 1), (1, 1), (3, 1), (5, 2)][below(4)];
        let start = below(table.dim(axis)? - len + 1);
        part = part.slice_step(axis, start..start + len, step)?;
    }
    match below(8) {
        0 => part.flip(1),
        1 => part.t(),
        _ => Ok(part),
    }
}

#[test]
fn writes_in_any_order_copy_aside_just_the_saved_values_that_they_overlap() {
    let mut rng = Rng::new(times() as u64);
    for _ in 0..6 * times() {
        watched(|ctx, storage| {
            let table = ctx.arange(0, 600, 1)?.view([20, 30])?;
            let w = leaf(ctx, &[1.0])?;
            // Each loss, its gradient, and the part that it saved until that is copied aside.
            let mut losses: Vec<(Tensor, f32, Option<Tensor>)> = Vec::new();
            for round in 0..400 {
                let part = any_part(&table, &mut rng)?;
                match rng.next_u32() % 8 {
                    0 if !losses.is_empty() => {
                        losses.remove(rng.next_u32() as usize % losses.len());
                    }
                    0..5 => {
                        let sum = values(&part).iter().sum();
                        losses.push((part.mul(&w)?.sum_all()?, sum, Some(part)));
                    }
                    _ => {
                        let overlapped = (losses.iter_mut())
                            .filter_map(|(_, _, saved)| saved.take_if(|it| it.overlaps(&part)));
                        let mut moved: Vec<_> = overlapped.map(|saved| *saved.pattern()).collect();
                        moved.dedup();
                        let before = (storage.live_bytes(), storage.allocations());
                        part.fill(round)?;
                        let bytes: usize = moved.iter().map(|saved| 4 * saved.numel()).sum();
                        assert_eq!(storage.live_bytes() - before.0, bytes);
                        assert_eq!(storage.allocations() - before.1, moved.len());
                    }
                }
                if round % 50 == 0 {
                    ctx.check_consistency()?;
                }
            }
            for (loss, expected, _) in losses {
                assert_eq!(values(&grad(&loss, [&w])?[0]), [expected]);
            }
            Ok(())
        });
    }
}
