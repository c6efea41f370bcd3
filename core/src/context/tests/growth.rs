//! Ten times the steps cost about ten times the work, counted as the links followed in the tables and
//! the elements that tasks write.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::cell::Cell;
use core::ptr::NonNull;
use std::vec::Vec;

use crate::autograd::grad;
use crate::context::cells::FOLLOWED;
use crate::device::{Outcome, Task};
use crate::{Context, Device, Error, Result, Rng, Storage, Tensor, TensorList};

struct Heap;

// SAFETY: the blocks are the global allocator's.
unsafe impl Storage for Heap {
    fn allocate(&self, layout: Layout) -> Result<NonNull<u8>> {
        // SAFETY: a context never asks for 0 bytes.
        NonNull::new(unsafe { std::alloc::alloc(layout) })
            .ok_or(Error::out_of_memory(layout.size(), None))
    }

    unsafe fn release(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the block is ours, with this layout.
        unsafe { std::alloc::dealloc(block.as_ptr(), layout) }
    }
}

#[derive(Default)]
struct ElementCounter(Cell<u64>);

// SAFETY: it touches nothing.
unsafe impl Device for ElementCounter {
    fn run(&self, task: &Task<'_>) -> Result<Outcome> {
        let written = task.output().pattern().numel();
        self.0.update(|count| count + written as u64);
        Ok(Outcome::Declined)
    }
}

/// Checks a program that is given a tracked scalar and a number of steps. The bound leaves room for
/// the logarithm of a search tree; comparing each write with each saved value would give over 20.
#[track_caller]
fn assert_nearly_linear(program: impl for<'c> Fn(&Tensor<'c>, usize) -> Result<Tensor<'c>>) {
    let work = |steps| -> Result<u64> {
        let mut tables = Vec::<u8>::with_capacity(16 << 20);
        let elements = ElementCounter::default();
        let ctx = Context::new(tables.spare_capacity_mut(), &elements, &Heap)?;
        let w = ctx.full([], 0.5)?.require_grad()?;
        FOLLOWED.set(0);
        program(&w, steps)?.sum_all()?.backward()?;
        Ok(FOLLOWED.get() + elements.0.get())
    };
    let (short, long) = (work(100).unwrap(), work(1000).unwrap());
    assert!(long < 14 * short, "{short}, then {long}");
}

#[test]
fn a_recurrence_that_writes_two_halves_of_a_state() {
    for time in 0..3 {
        assert_nearly_linear(|w, steps| {
            let mut dims = std::vec![2, 6];
            dims.insert(time, steps + 1);
            let states = w.context().ones(dims)?;
            let state = |t| states.select(time as isize, t)?.chunk::<2>(-1);
            for t in 0..steps {
                let ([c, h], [next_c, next_h]) = (state(t)?, state(t + 1)?);
                next_c.assign(&c.mul(w)?.add(&h.mul(w)?)?)?;
                next_h.assign(&next_c.mul(w)?)?;
            }
            Ok(states)
        });
    }
}

#[test]
fn a_table_filled_cell_by_cell() {
    type Key = fn(usize, usize) -> usize;
    let (by_rows, by_columns, by_antidiagonals): (Key, Key, Key) =
        (|i, _| i, |_, j| j, |i, j| i + j);
    for key in [by_rows, by_columns, by_antidiagonals] {
        assert_nearly_linear(|w, steps| {
            let table = w.context().ones([steps / 20 + 1, 21])?;
            let cell = |i, j| table.select(0, i)?.select(0, j);
            let mut order: Vec<_> = (0..steps).map(|n| (n / 20 + 1, n % 20 + 1)).collect();
            order.sort_by_key(|&(i, j)| key(i, j));
            for (i, j) in order {
                cell(i, j)?.assign(&cell(i - 1, j)?.mul(w)?.add(&cell(i, j - 1)?.mul(w)?)?)?;
            }
            Ok(table)
        });
    }
}

#[test]
fn columns_written_in_a_random_order() {
    assert_nearly_linear(|w, steps| {
        let (table, mut rng) = (w.context().ones([3, steps + 1])?, Rng::new(5));
        let mut order: Vec<_> = (0..=steps).collect();
        order.sort_by_cached_key(|_| rng.next_u32());
        for pair in order.windows(2) {
            let (last, next) = (table.select(1, pair[0])?, table.select(1, pair[1])?);
            next.assign(&last.mul(w)?)?;
        }
        Ok(table)
    });
}

#[test]
fn a_recurrence_whose_writes_move_saved_values_aside() {
    assert_nearly_linear(|w, steps| {
        let states = w.context().ones([steps + 1, 3])?;
        for t in 0..steps {
            let next = states.select(0, t + 1)?;
            next.assign(&states.select(0, t)?.mul(w)?)?;
            next.mul_assign(w)?;
        }
        // One write that overlaps them all.
        states.mul_assign(w)?;
        Ok(states)
    });
}

#[test]
fn the_second_derivative_of_a_recurrence() {
    assert_nearly_linear(|w, steps| {
        let states = w.context().ones([steps + 1, 16])?;
        for t in 0..steps {
            let next = states.select(0, t)?.mul(w)?.tanh()?;
            states.select(0, t + 1)?.assign(&next)?;
        }
        grad(&states.sum_all()?, [w]).map(|[slope]| slope)
    });
}

#[test]
fn a_list_of_tensors_that_have_views_elsewhere() {
    assert_nearly_linear(|w, count| {
        let ctx = w.context();
        let (mut list, mut views) = (TensorList::new(ctx)?, Vec::new());
        for _ in 0..count {
            let weight = ctx.zeros([2, 2])?;
            views.push(weight.t()?);
            assert!(list.find_overlap(&weight).is_none());
            list.push(&weight)?;
        }
        Ok(w.clone())
    });
}
