//! The losses that compare element with element, and their gradients.

use super::number;
use super::panel::{NO_ADDEND, Panels};
use crate::Result;
use crate::kernels::real::{Real, logistic};

fn mean_of<W: Real>(panels: &Panels<'_>, loss: impl Fn(W, W) -> W) -> Result {
    panels.each(&mut |panel| {
        let sums = panel.sum(|_, [x, t]: [W; 2]| loss(x, t));
        panel.reduce(NO_ADDEND, |i| sums[i] / number(panels.row_len()));
    })
}

fn gradient_of_mean<W: Real>(panels: &Panels<'_>, slope: impl Fn(W, W) -> W) -> Result {
    panels.each(&mut |panel| {
        let share = panel.first().get::<W>(2)[0] / number(panels.row_len());
        panel.map(3, |_, [x, t]: [W; 2]| slope(x, t) * share);
    })
}

rowwise_kernels! {
    with_float, Real: fn mse_loss<W>(panels) {
        mean_of(panels, |x: W, t| (x - t) * (x - t))
    }

    with_float, Real: fn mse_loss_grad<W>(panels) {
        gradient_of_mean(panels, |x: W, t| (x - t) * number(2))
    }

    with_float, Real: fn bce_with_logits<W>(panels) {
        mean_of(panels, |x: W, t| {
            let (below, minus_abs) = if x < W::ZERO { (x, x) } else { (W::ZERO, -x) };
            ((W::ONE - t) * x - below) + minus_abs.exp().ln_1p()
        })
    }

    with_float, Real: fn bce_with_logits_grad<W>(panels) {
        gradient_of_mean(panels, |x: W, t| logistic(x) - t)
    }
}
