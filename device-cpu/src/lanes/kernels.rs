//! What each operation on lanes does with a strip.

use demitasse_core::DType;

use super::strip::{Part, STRIP_LANES, Statistic, Strip};
use crate::leaf::{Fold, Shape};
use crate::matrix::Matrix;
use crate::vector::Float;

/// Defines kernels of a strip. The caller of one promises that the strip's task is of its kind.
macro_rules! kernels {
    ($($(#[$attribute:meta])* fn $name:ident $(<const $flag:ident>)? ($strip:ident, $leaves:pat $(, $x:ident)?) $(-> $result:ty)? $body:block)*) => {$(
        $(#[$attribute])*
        pub(super) unsafe fn $name<T: Float $(, const $flag: bool)?>($strip: &Strip<'_, T>) $(-> $result)? {
            let $leaves = &$strip.leaves().lane;
            $(let $x = $strip.input(0);)?
            // SAFETY: each part is one of the task's operands or a statistic of this strip, and
            // each leaf gets the inputs that it takes.
            unsafe { $body }
        }
    )*};
}

kernels! {
    /// The greatest element, and `Σexp(x − greatest)`.
    fn exponentials(strip, leaves, x) -> (Statistic<T>, Statistic<T>) {
        let greatest = strip.fold(Fold::Max, &[x]);
        let sum = strip.sum(leaves.exponentials, &[x, greatest.part()]);
        (greatest, sum)
    }

    fn softmax(strip, leaves, x) {
        let y = strip.output();
        if y.matrix.dtype != T::DTYPE {
            let (greatest, sum) = exponentials(strip);
            let scale = sum.map(|_, sum| sum.recip());
            return strip.map(leaves.scaled_exp, &[x, greatest.part(), scale.part(), strip.input(1)]);
        }
        // The output can hold the exponentials unrounded, so they are computed once.
        strip.map(leaves.shifted_exp, &[x, strip.fold(Fold::Max, &[x]).part()]);
        strip.map(strip.leaves().blend.mul.matrix, &[y, strip.fold(Fold::Sum, &[y]).map(|_, sum| sum.recip()).part()]);
    }

    fn softmax_grad(strip, leaves, y) {
        let g = strip.input(1);
        strip.map(leaves.softmax_grad, &[y, g, strip.fold(Fold::Dot, &[y, g]).part(), strip.input(2)]);
    }

    fn log_softmax(strip, leaves, x) {
        let (greatest, sum) = exponentials(strip);
        strip.map(leaves.log_softmax, &[x, greatest.part(), sum.map(|_, sum| sum.ln()).part()]);
    }

    fn log_softmax_grad(strip, leaves, y) {
        let g = strip.input(1);
        strip.map(leaves.log_softmax_grad, &[y, g, strip.fold(Fold::Sum, &[g]).part(), strip.input(2)]);
    }

    fn log_sum_exp(strip, leaves, x) {
        let shift = strip.fold(Fold::Max, &[x]).map(|_, greatest| if greatest.is_infinite() { 0.0 } else { greatest });
        let logarithm = strip.sum(leaves.exponentials, &[x, shift.part()]).map(|_, sum| sum.ln());
        strip.write(strip.leaves().blend.add.matrix, [shift.part(), logarithm.part()]);
    }

    /// The sum of the lanes' losses, unless a label is out of range.
    fn losses(strip, _, x) -> Option<f64> {
        let ((greatest, sum), labels) = (exponentials(strip), strip.input(1));
        let loss = |lane| {
            let mut logit = T::ZERO;
            let label = label(labels, lane).filter(|&label| (label as f64) < strip.sizes().0)?;
            strip.leaves().copy(Matrix::dense(&raw mut logit, 1), x.matrix.at(lane, label), Shape::new(1, 1));
            Some(sum.get(lane).ln() - (logit - greatest.values[lane]).into_f64())
        };
        (0..strip.width()).map(loss).sum()
    }

    fn cross_entropy_grad(strip, leaves, x) {
        let ((greatest, sum), labels, dx) = (exponentials(strip), strip.input(1), strip.output());
        let weight = T::from_f64(strip.input(2).matrix.start.cast::<T>().read().into_f64() / strip.sizes().1);
        let scale = sum.map(|_, sum| weight.into_f64() / sum);
        strip.map(leaves.scaled_exp, &[x, greatest.part(), scale.part(), strip.input(3)]);
        for lane in 0..strip.width() {
            if let Some(label) = label(labels, lane).filter(|&label| (label as f64) < strip.sizes().0) {
                let place = dx.matrix.at(lane, label).start.cast::<T>();
                *place = *place - weight;
            }
        }
    }

    /// Measured from the first element, so that it is exact for a constant lane.
    fn means(strip, leaves, x) -> Statistic<T> {
        let firsts = strip.firsts(x);
        strip.sum(leaves.differences, &[x, firsts.part()]).map(|lane, sum| firsts.get(lane) + sum / strip.sizes().0)
    }

    /// The mean, and one over the standard deviation.
    fn moments(strip, leaves, x) -> (Statistic<T>, Statistic<T>) {
        let means = means(strip);
        let squares = strip.sum(leaves.squared_differences, &[x, means.part()]);
        (means, squares.map(|_, sum| (sum / strip.sizes().0 + strip.scalar()).sqrt().recip()))
    }

    fn mean(strip, _) {
        strip.write(strip.leaves().blend.copy.matrix, [means(strip).part(); 2]);
    }

    fn inverse_std(strip, _) {
        strip.write(strip.leaves().blend.copy.matrix, [moments(strip).1.part(); 2]);
    }

    fn variance<const ROOT>(strip, leaves, x) {
        let (means, n) = (means(strip), strip.sizes().0);
        let drift = strip.sum(leaves.differences, &[x, means.part()]);
        // Takes away what the rounding of the mean added. An infinite sum stays as it is.
        let squares = strip.sum(leaves.squared_differences, &[x, means.part()]).map(|lane, sum| sum - (drift.get(lane).powi(2) / n).min(sum).min(f64::MAX));
        let variance = squares.map(|_, sum| sum / (strip.sizes().0 - strip.scalar()).max(0.0));
        strip.write(strip.leaves().blend.copy.matrix, [variance.map(|_, value| if ROOT { value.sqrt() } else { value }).part(); 2]);
    }

    fn normalize(strip, leaves, x) {
        let (means, scales) = moments(strip);
        strip.map(leaves.normalize, &[x, means.part(), scales.part(), strip.input(1), strip.input(2)]);
    }

    fn normalize_grad(strip, leaves, x) {
        let ((means, scales), g, w) = (moments(strip), strip.input(1), strip.input(2));
        let shift = strip.fold(Fold::Dot, &[g, w]).map(|_, sum| sum / strip.sizes().0);
        let slope = strip.sum(leaves.weighted_differences, &[x, means.part(), w, g]).map(|lane, sum| sum * scales.get(lane) / strip.sizes().0);
        strip.map(leaves.normalize_grad, &[x, means.part(), scales.part(), g, w, shift.part(), slope.part(), strip.input(3)]);
    }

    fn normalize_weight_grad(strip, leaves, x) {
        let sums = strip.sum(leaves.weighted_differences, &[x, strip.input(2), strip.input(3), strip.input(1)]);
        strip.write(strip.leaves().blend.add.matrix, [sums.part(), strip.input(4)]);
    }

    fn mean_loss<const LOGISTIC>(strip, leaves, x) {
        let losses = if LOGISTIC { leaves.logistic_losses } else { leaves.squared_differences };
        let mean = strip.sum(losses, &[x, strip.input(1)]).map(|_, sum| sum / strip.sizes().0);
        strip.write(strip.leaves().blend.copy.matrix, [mean.part(); 2]);
    }

    /// The lanes are dense runs of `T`.
    fn position<const GREATEST>(strip, _, x) {
        let (extremes, output) = (strip.fold(if GREATEST { Fold::Max } else { Fold::Min }, &[x]), strip.output());
        for lane in 0..strip.width() {
            let run = x.matrix.at(lane, 0).start.cast();
            let place = (strip.leaves().position)(run, strip.sizes().0 as usize, extremes.values[lane]);
            output.matrix.at(lane, 0).start.cast::<i32>().write(place as i32);
        }
    }

    /// For f32, whose sums in f64 need no compensation.
    fn running_sums(strip, _, x) {
        let (y, len, mut sums) = (strip.output(), strip.sizes().0 as usize, [0.0; STRIP_LANES]);
        let element = |part: Part<'_>, lane: usize, at: usize| {
            let [across, along] = part.matrix.strides;
            part.matrix.start.cast::<T>().offset(lane as isize * across + at as isize * along)
        };
        let add = |sum: &mut f64, lane, at| {
            *sum += element(x, lane, at).read().into_f64();
            element(y, lane, at).write(T::from_f64(*sum));
        };
        let sums = &mut sums[..strip.width()];
        if strip.by_rows() {
            for (lane, mut sum) in sums.iter().copied().enumerate() {
                (0..len).for_each(|at| add(&mut sum, lane, at));
            }
        } else {
            for at in 0..len {
                sums.iter_mut().enumerate().for_each(|(lane, sum)| add(sum, lane, at));
            }
        }
    }
}

/// A lane's label, unless it is negative.
unsafe fn label(labels: Part<'_>, lane: usize) -> Option<usize> {
    let Matrix { start, dtype, .. } = labels.matrix.at(lane, 0);
    // SAFETY: the caller promises the lane, and the element is read as its own dtype.
    unsafe {
        match dtype {
            DType::I8 => start.cast::<i8>().read().try_into().ok(),
            DType::I16 => start.cast::<i16>().read().try_into().ok(),
            DType::I32 => start.cast::<i32>().read().try_into().ok(),
            DType::I64 => start.cast::<i64>().read().try_into().ok(),
            DType::U8 => Some(start.read().into()),
            _ => None,
        }
    }
}
