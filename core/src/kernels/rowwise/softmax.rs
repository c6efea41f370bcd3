//! Softmax and its relatives.

use super::panel::{NO_ADDEND, Panel, Slots};
use crate::kernels::real::Real;

/// Each row's `max x`, and its `Σ exp(x − max x)`.
#[inline(never)]
fn peak_and_total<W: Real>(panel: &Panel<'_>) -> (Slots<W>, Slots<W>) {
    let peak = panel.choose(W::greater);
    let total = panel.sum(|i, [x]: [W; 1]| (x - peak[i]).exp());
    (peak, total)
}

rowwise_kernels! {
    with_float, Real: fn softmax<W>(panels) {
        panels.each(&mut |panel| {
            let (peak, total) = peak_and_total::<W>(panel);
            panel.map(NO_ADDEND, |i, [x]: [W; 1]| (x - peak[i]).exp() / total[i]);
        })
    }

    with_float, Real: fn softmax_grad<W>(panels) {
        panels.each(&mut |panel| {
            let dot = panel.sum(|_, [y, g]: [W; 2]| g * y);
            panel.map(2, |i, [y, g]: [W; 2]| y * (g - dot[i]));
        })
    }

    with_float, Real: fn log_softmax<W>(panels) {
        panels.each(&mut |panel| {
            let (peak, total) = peak_and_total::<W>(panel);
            let log_total = panel.per_row(|i| total[i].ln());
            panel.map(NO_ADDEND, |i, [x]: [W; 1]| (x - peak[i]) - log_total[i]);
        })
    }

    with_float, Real: fn log_softmax_grad<W>(panels) {
        panels.each(&mut |panel| {
            let total = panel.sum(|_, [_, g]: [W; 2]| g);
            panel.map(2, |i, [y, g]: [W; 2]| g - y.exp() * total[i]);
        })
    }

    with_float, Real: fn logsumexp<W>(panels) {
        panels.each(&mut |panel| {
            let (peak, total) = peak_and_total::<W>(panel);
            // An infinite peak is the answer, and has made the total NaN.
            let is_finite = |x: W| x * W::ZERO == W::ZERO;
            panel.reduce(NO_ADDEND, |i| if is_finite(peak[i]) { peak[i] + total[i].ln() } else { peak[i] });
        })
    }
}
