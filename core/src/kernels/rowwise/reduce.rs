//! Kernels for every dtype: counts, extremes, their positions, and running sums.

use super::panel::{NO_ADDEND, Panels, WIDTH};
use crate::Result;
use crate::kernels::number::Arithmetic;

/// A step of Kahan's summation: `excess` is what rounding has added to `sum`.
#[inline(always)]
pub(super) fn add_compensated<W: Arithmetic>(sum: &mut W, excess: &mut W, x: W) {
    let term = x.minus(*excess);
    let new = sum.plus(term);
    let error = new.minus(*sum).minus(term);
    // An infinite sum has no rounding error, and must not turn into NaN.
    *excess = if error.is_finite() { error } else { W::ZERO };
    *sum = new;
}

/// Turns values into their running sums, added in pairs.
fn accumulate<W: Arithmetic>(values: &mut [W]) {
    let mut half = 1;
    while half < values.len() {
        for pair in values.chunks_mut(2 * half) {
            if let Some(([.., before], upper)) = pair.split_at_mut_checked(half) {
                upper
                    .iter_mut()
                    .for_each(|value| *value = before.plus(*value));
            }
        }
        half *= 2;
    }
}

fn extreme<W: Arithmetic>(panels: &Panels<'_>, choose: impl Fn(W, W) -> W) -> Result {
    panels.each(&mut |panel| {
        let chosen = panel.choose(&choose);
        panel.reduce(NO_ADDEND, |i| chosen[i]);
    })
}

/// Keeps an element of each row whose truth is `wanted`, if there is one, and gives its truth.
fn search<W: Arithmetic>(panels: &Panels<'_>, wanted: bool) -> Result {
    panels.each(&mut |panel| {
        let chosen = panel.choose(|a: W, b| if (b != W::ZERO) == wanted { b } else { a });
        panel.reduce(NO_ADDEND, |i| i32::from(chosen[i] != W::ZERO));
    })
}

fn position_of<W: Arithmetic>(panels: &Panels<'_>, beats: impl Fn(W, W) -> bool) -> Result {
    panels.each(&mut |panel| {
        let (mut best, mut positions) = (panel.first().get::<W>(0), [0; WIDTH]);
        let mut x = [W::ZERO; WIDTH];
        panel.each(&mut |chunk| {
            chunk.load(0, &mut x);
            for i in chunk.slots() {
                let row = chunk.row(i);
                if beats(x[i], best[row]) || (x[i].is_nan() && !best[row].is_nan()) {
                    (best[row], positions[row]) = (x[i], chunk.position(i) as i32);
                }
            }
        });
        panel.reduce(NO_ADDEND, |i| positions[i]);
    })
}

/// The kernel of `Lane::Count`.
pub(crate) unsafe fn count(task: &crate::device::Task<'_>) -> Result {
    // SAFETY: the caller's promise.
    unsafe {
        super::panel::with_panels(task, |panels| {
            panels.each(&mut |panel| {
                let sums = panel.sum(|_, [x]: [i32; 1]| x);
                panel.reduce(NO_ADDEND, |i| sums[i]);
            })
        })
    }
}

rowwise_kernels! {
    with_any, Arithmetic: fn max<W>(panels) {
        extreme(panels, W::maximum)
    }

    with_any, Arithmetic: fn min<W>(panels) {
        extreme(panels, W::minimum)
    }

    with_any, Arithmetic: fn any<W>(panels) {
        search::<W>(panels, true)
    }

    with_any, Arithmetic: fn all<W>(panels) {
        search::<W>(panels, false)
    }

    with_any, Arithmetic: fn argmax<W>(panels) {
        position_of(panels, |x: W, best| x > best)
    }

    with_any, Arithmetic: fn argmin<W>(panels) {
        position_of(panels, |x: W, best| x < best)
    }

    with_any, Arithmetic: fn cumsum<W>(panels) {
        panels.each(&mut |panel| {
            let (mut sums, mut excess) = ([W::ZERO; WIDTH], [W::ZERO; WIDTH]);
            let mut x = [W::ZERO; WIDTH];
            panel.each(&mut |chunk| {
                chunk.load(0, &mut x);
                if panels.is_along() {
                    accumulate(&mut x[chunk.slots()]);
                    // Only a row's last chunk is not full.
                    (sums, excess) = ([sums[WIDTH - 1]; WIDTH], [excess[WIDTH - 1]; WIDTH]);
                }
                for i in chunk.slots() {
                    add_compensated(&mut sums[i], &mut excess[i], x[i]);
                }
                chunk.store(&mut sums, NO_ADDEND);
            });
        })
    }
}
