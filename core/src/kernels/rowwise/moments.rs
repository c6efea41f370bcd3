//! Means, variances, and the normalisation that uses them.

use super::number;
use super::panel::{NO_ADDEND, Panel, Slots, WIDTH};
use super::single_row::Row;
use crate::kernels::real::Real;

/// Each row's mean in two parts, so that deviations from it stay exact when they are far smaller
/// than the elements.
struct Centre<W> {
    estimate: Slots<W>,
    rest: Slots<W>,
}

impl<W: Real> Centre<W> {
    #[inline(never)]
    fn of(panel: &Panel<'_>) -> Self {
        let n = number::<W>(panel.all.row_len());
        // Scaling each term keeps the sum from overflowing.
        let share = W::ONE / n;
        let estimate = panel.sum(|_, [x]: [W; 1]| x * share);
        let left = panel.sum(|i, [x]: [W; 1]| x - estimate[i]);
        // Deviations that overflow their sum dwarf the rest. It is then 0, or NaN if the mean is.
        let rest = panel.per_row(|i| match left[i].is_finite() {
            true => left[i] / n,
            false => estimate[i] * W::ZERO,
        });
        Self { estimate, rest }
    }

    #[inline(always)]
    fn deviation(&self, slot: usize, x: W) -> W {
        (x - self.estimate[slot]) - self.rest[slot]
    }

    /// Each row's sum of squared deviations, after multiplying those by its factor.
    #[inline(never)]
    fn squares(&self, panel: &Panel<'_>, factors: &Slots<W>) -> Slots<W> {
        panel.sum(|i, [x]: [W; 1]| {
            let factor = factors[i];
            let deviation = (x * factor - self.estimate[i] * factor) - self.rest[i] * factor;
            deviation * deviation
        })
    }

    /// `Σ(x − μ)² / max(0, n − correction) + eps`.
    #[inline(never)]
    fn variance(&self, panel: &Panel<'_>, correction: W, eps: W) -> Variance<W> {
        let mut squares = self.squares(panel, &[W::ONE; WIDTH]);
        let factors = panel.per_row(|i| {
            if !squares[i].is_finite() {
                W::ONE / W::RESCALE
            } else if squares[i] + eps < W::ONE / W::RESCALE
                && self.estimate[i].magnitude() < W::ONE
            {
                // With a greater mean the row is constant, and the factor could overflow it.
                W::RESCALE
            } else {
                W::ONE
            }
        });
        if factors != [W::ONE; WIDTH] {
            squares = self.squares(panel, &factors);
        }
        let freedom = (number::<W>(panel.all.row_len()) - correction).greater(W::ZERO);
        let scaled = panel.per_row(|i| squares[i] / freedom + eps * factors[i] * factors[i]);
        Variance { scaled, factors }
    }

    #[inline(never)]
    fn inverse_std(&self, panel: &Panel<'_>) -> Slots<W> {
        let Variance { scaled, factors } = self.variance(panel, W::ZERO, panel.all.scalar());
        panel.per_row(|i| factors[i] / scaled[i].sqrt())
    }
}

/// The variance of each row times its factor: a power of two that keeps squares within range.
struct Variance<W> {
    scaled: Slots<W>,
    factors: Slots<W>,
}

/// As the panels of [`normalize`], for one row.
fn quick_normalize(row: &Row, eps: f32) -> Option<()> {
    let moments = row.moments(eps)?;
    let scale = moments.inverse_std(eps);
    match (row.constant(1), row.constant(2)) {
        // In batch norm the weight and the bias can stay in registers.
        (Some(w), Some(b)) => row.map(
            #[inline(always)]
            move |[x]| moments.deviation(x) * scale * w + b,
        ),
        _ => row.map(
            #[inline(always)]
            move |[x, w, b]| moments.deviation(x) * scale * w + b,
        ),
    }
    Some(())
}

/// As the panels of [`normalize_grad`], for one row. `share` is one over its length.
fn quick_normalize_grad(row: &Row, eps: f32, share: f32) -> Option<()> {
    let moments = row.moments(eps)?;
    let scale = moments.inverse_std(eps);
    let [total, dot] = row.sums(
        #[inline(always)]
        move |[x, g, w]| [g * w, g * w * (moments.deviation(x) * scale)],
    )?;
    row.map(
        #[inline(always)]
        move |[x, g, w, addend]| {
            let normal = moments.deviation(x) * scale;
            scale * (g * w - (total + normal * dot) * share) + addend
        },
    );
    Some(())
}

rowwise_kernels! {
    with_float, Real: fn mean<W>(panels) {
        let quick = |row: &Row| row.moments(0.0).map(|it| row.reduce(it.mean()));
        panels.each_unless(&quick, &mut |panel| {
            let centre = Centre::<W>::of(panel);
            panel.reduce(NO_ADDEND, |i| centre.estimate[i] + centre.rest[i]);
        })
    }

    with_float, Real: fn var<W>(panels) {
        let correction = panels.scalar();
        let quick = |row: &Row| row.moments(0.0).map(|it| row.reduce(it.variance(correction)));
        panels.each_unless(&quick, &mut |panel| {
            let Variance { scaled, factors } = Centre::of(panel).variance(panel, panels.scalar(), W::ZERO);
            panel.reduce(NO_ADDEND, |i| scaled[i] / factors[i] / factors[i]);
        })
    }

    with_float, Real: fn std<W>(panels) {
        let correction = panels.scalar();
        let quick = |row: &Row| {
            let variance = row.moments(0.0)?.variance(correction);
            variance.is_finite().then(|| row.reduce(Real::sqrt(variance)))
        };
        panels.each_unless(&quick, &mut |panel| {
            let Variance { scaled, factors } = Centre::of(panel).variance(panel, panels.scalar(), W::ZERO);
            panel.reduce(NO_ADDEND, |i| scaled[i].sqrt() / factors[i]);
        })
    }

    with_float, Real: fn inverse_std<W>(panels) {
        let eps = panels.scalar();
        let quick = |row: &Row| row.moments(eps).map(|it| row.reduce(it.inverse_std(eps)));
        panels.each_unless(&quick, &mut |panel| {
            let scale = Centre::<W>::of(panel).inverse_std(panel);
            panel.reduce(NO_ADDEND, |i| scale[i]);
        })
    }

    with_float, Real: fn normalize<W>(panels) {
        let eps = panels.scalar();
        panels.each_unless(&|row| quick_normalize(row, eps), &mut |panel| {
            let centre = Centre::<W>::of(panel);
            let scale = centre.inverse_std(panel);
            // The bias is added as a gradient's `c` is.
            panel.map(2, |i, [x, w]: [W; 2]| centre.deviation(i, x) * scale[i] * w);
        })
    }

    with_float, Real: fn normalize_grad<W>(panels) {
        let (eps, len) = (panels.scalar(), panels.row_len());
        let quick = |row: &Row| quick_normalize_grad(row, eps, 1.0 / len as f32);
        let share = W::ONE / number(len);
        panels.each_unless(&quick, &mut |panel| {
            let centre = Centre::<W>::of(panel);
            let scale = centre.inverse_std(panel);
            let normal = |i, x| centre.deviation(i, x) * scale[i];
            let total = panel.sum(|_, [_, g, w]: [W; 3]| g * w);
            let dot = panel.sum(|i, [x, g, w]: [W; 3]| g * w * normal(i, x));
            panel.map(3, |i, [x, g, w]: [W; 3]| {
                scale[i] * (g * w - (total[i] + normal(i, x) * dot[i]) * share)
            });
        })
    }

    with_float, Real: fn normalize_weight_grad<W>(panels) {
        let quick = |row: &Row| {
            let [sum] = row.sums(#[inline(always)] |[x, g, mean, scale]| [g * ((x - mean) * scale)])?;
            row.reduce(sum + row.constant(4)?);
            Some(())
        };
        panels.each_unless(&quick, &mut |panel| {
            let sums = panel.sum(|_, [x, g, mean, scale]: [W; 4]| g * ((x - mean) * scale));
            panel.reduce(4, |i| sums[i]);
        })
    }
}
