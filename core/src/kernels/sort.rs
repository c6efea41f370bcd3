//! Sorting. Positions are sorted within the output itself, so it needs no scratch. Comparing the
//! positions of equal elements makes the order total, and any algorithm stable.

use core::cmp::Ordering;

use super::number::{Arithmetic, Number};
use crate::device::{Sorting, Task};
use crate::platform::QUICKSORT;
use crate::{Result, error};

/// Whether one position of a row comes before another. As a trait object it lets one sort serve every
/// dtype.
type Order<'a> = &'a dyn Fn(i32, i32) -> bool;

/// Gives the first position, from one on, that might come before another, or the row's length.
type Skip<'a> = &'a dyn Fn(usize, i32) -> usize;

/// The kernel of `Kind::ArgSort`.
pub(crate) unsafe fn argsort(task: &Task<'_>) -> Result {
    let (Some(sorting), [input]) = (Sorting::of(task), task.inputs()) else {
        return Err(error!(Unsupported, "not a sort"));
    };
    for [from, to] in sorting.lanes.indexes() {
        // SAFETY: the caller's promise: the row has `count` i32s side by side, which no input shares.
        let positions = unsafe {
            let first = task.output().address::<i32>().add(to);
            (0..sorting.count).for_each(|position| first.add(position).write(position as i32));
            core::slice::from_raw_parts_mut(first, sorting.count)
        };
        with_any!(input.dtype(), T => {
            let row = input.address::<T>().wrapping_add(from);
            // SAFETY: the caller's promise, and only positions below `len` are compared.
            let element = |at: i32| unsafe { row.offset(at as isize * sorting.stride).read() };
            // Most elements of a long row are plainly no better than the worst of the best so far.
            let skip = |from: usize, worst: i32| {
                let worst = element(worst);
                let is_no_better = |&at: &usize| match sorting.is_descending {
                    true => element(at as i32) <= worst,
                    false => element(at as i32) >= worst,
                };
                (from..sorting.len).find(|at| !is_no_better(at)).unwrap_or(sorting.len)
            };
            sort_first(positions, sorting.len, QUICKSORT.then_some(&skip), &|a, b| {
                let (low, high) = if sorting.is_descending { (b, a) } else { (a, b) };
                let (low, high) = (element(low).to_wide(), element(high).to_wide());
                is_less(low, high) | (!is_less(high, low) & (a < b))
            });
            Ok(())
        })?;
    }
    Ok(())
}

/// NaN is greater than any number, and equal to itself. No branch could be predicted here.
#[inline(always)]
fn is_less<W: Arithmetic>(a: W, b: W) -> bool {
    (a < b) | (b.is_nan() & !a.is_nan())
}

/// Given the positions from 0 on, leaves those of `0..len` that come first, in order. It makes
/// O(`len`·log `positions.len()`) comparisons at worst.
fn sort_first(positions: &mut [i32], len: usize, skip: Option<Skip<'_>>, order: Order<'_>) {
    let count = positions.len();
    if count < len || !QUICKSORT {
        // A heap of the best positions so far, with the worst of them on top.
        (0..count / 2)
            .rev()
            .for_each(|top| sift_down(positions, top, order));
    }
    let mut next = count;
    while let Some(worst) = positions.first_mut() {
        next = skip.map_or(next, |skip| skip(next, *worst));
        if next == len {
            break;
        }
        if order(next as i32, *worst) {
            *worst = next as i32;
            sift_down(positions, 0, order);
        }
        next += 1;
    }
    if QUICKSORT {
        return positions.sort_unstable_by(|&a, &b| match order(a, b) {
            true => Ordering::Less,
            false if a == b => Ordering::Equal,
            false => Ordering::Greater,
        });
    }
    let mut heap = positions;
    while let Some((last, rest)) = heap.split_last_mut()
        && let Some(worst) = rest.first_mut()
    {
        core::mem::swap(worst, last);
        sift_down(rest, 0, order);
        heap = rest;
    }
}

fn sift_down(heap: &mut [i32], mut parent: usize, order: Order<'_>) {
    loop {
        let mut child = 2 * parent + 1;
        if let Some([left, right, ..]) = heap.get(child..) {
            child += usize::from(order(*left, *right));
        }
        match heap.get_disjoint_mut([parent, child]) {
            Ok([above, below]) if order(*above, *below) => core::mem::swap(above, below),
            _ => return,
        }
        parent = child;
    }
}

#[cfg(test)]
mod tests {
    use core::cell::Cell;
    use std::vec::Vec;

    use super::sort_first;
    use crate::Rng;

    #[test]
    fn comparisons_grow_as_n_log_k() {
        const LEN: i32 = 4096;
        let shapes: [fn(i32) -> i32; 5] = [
            |i| i,
            |i| -i,
            |_| 0,
            |i| i.min(LEN - i),
            |i| Rng::new(i as u64).below(1000) as i32,
        ];
        for (key, count) in shapes
            .iter()
            .flat_map(|key| [1, 8, 2048, LEN].map(|it| (key, it)))
        {
            let (mut positions, comparisons) = (Vec::from_iter(0..count), Cell::new(0));
            sort_first(&mut positions, LEN as usize, None, &|a, b| {
                comparisons.update(|so_far| so_far + 1);
                (key(a), a) < (key(b), b)
            });
            let mut all = Vec::from_iter(0..LEN);
            all.sort_by_key(|&i| key(i));
            assert_eq!(positions, all[..count as usize]);
            let most = 2 * LEN as u32 * (count.ilog2() + 1);
            assert!(comparisons.get() <= most, "{comparisons:?} for {count}");
        }
    }
}
