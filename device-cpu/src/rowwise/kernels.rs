//! What each row-wise operation does with a strip.

use demitasse_core::DType;

use super::strip::{STRIP_ROWS, Statistic, Strip, StripOperand};
use crate::matrix::Matrix;
use crate::microkernel::{ReduceOp, Shape};
use crate::vector::Float;

/// Defines kernels of a strip. The caller of one promises that the strip's task is of its kind.
macro_rules! kernels {
    ($($(#[$attribute:meta])* fn $name:ident $(<const $flag:ident>)? ($strip:ident, $kernels:pat $(, $x:ident)?) $(-> $result:ty)? $body:block)*) => {$(
        $(#[$attribute])*
        pub(super) unsafe fn $name<T: Float $(, const $flag: bool)?>($strip: &Strip<'_, T>) $(-> $result)? {
            let $kernels = &$strip.kernels().row;
            $(let $x = $strip.input(0);)?
            // SAFETY: each operand is one of the task's operands or a statistic of this strip, and
            // each micro-kernel gets the inputs that it takes.
            unsafe { $body }
        }
    )*};
}

kernels! {
    /// The greatest element, and `Σexp(x − greatest)`.
    fn exponentials(strip, kernels, x) -> (Statistic<T>, Statistic<T>) {
        let greatest = strip.reduce(ReduceOp::Max, &[x]);
        let sum = strip.sum(&kernels.exponentials, &[x, greatest.as_input()]);
        (greatest, sum)
    }

    fn softmax(strip, kernels, x) {
        // Where the exponentials can be kept unrounded, they are computed once.
        let Some(kept) = Some(strip.output()).filter(|y| y.matrix.dtype == T::DTYPE).or(strip.converted()) else {
            let (greatest, sum) = exponentials(strip);
            let scale = sum.map(|_, sum| sum.recip());
            return strip.map(kernels.scaled_exp, &[x, greatest.as_input(), scale.as_input(), strip.input(1)]);
        };
        strip.map_into(kept, kernels.shifted_exp, &[x, strip.reduce(ReduceOp::Max, &[x]).as_input()]);
        strip.map(strip.kernels().basic.mul.matrix, &[kept, strip.reduce(ReduceOp::Sum, &[kept]).map(|_, sum| sum.recip()).as_input()]);
    }

    fn softmax_grad(strip, kernels, y) {
        let g = strip.input(1);
        strip.map(kernels.softmax_grad, &[y, g, strip.reduce(ReduceOp::Dot, &[y, g]).as_input(), strip.input(2)]);
    }

    fn log_softmax(strip, kernels, x) {
        let (greatest, sum) = exponentials(strip);
        strip.map(kernels.log_softmax, &[x, greatest.as_input(), sum.map(|_, sum| sum.ln()).as_input()]);
    }

    fn log_softmax_grad(strip, kernels, y) {
        let g = strip.input(1);
        strip.map(kernels.log_softmax_grad, &[y, g, strip.reduce(ReduceOp::Sum, &[g]).as_input(), strip.input(2)]);
    }

    fn log_sum_exp(strip, kernels, x) {
        let shift = strip.reduce(ReduceOp::Max, &[x]).map(|_, greatest| if greatest.is_infinite() { 0.0 } else { greatest });
        let logarithm = strip.sum(&kernels.exponentials, &[x, shift.as_input()]).map(|_, sum| sum.ln());
        strip.write(strip.kernels().basic.add.matrix, [shift.as_input(), logarithm.as_input()]);
    }

    /// The sum of the rows' losses, unless a label is out of range.
    fn losses(strip, _, x) -> Option<f64> {
        let ((greatest, sum), labels) = (exponentials(strip), strip.input(1));
        let loss = |row| {
            let mut logit = T::ZERO;
            let label = label(labels, row).filter(|&label| label < strip.row_len())?;
            strip.kernels().copy(Matrix::dense(&raw mut logit, 1), x.matrix.at(row, label), Shape::new(1, 1));
            Some(sum.get(row).ln() - (logit - greatest.values[row]).into_f64())
        };
        (0..strip.rows()).map(loss).sum()
    }

    fn cross_entropy_grad(strip, kernels, x) {
        let ((greatest, sum), labels, dx) = (exponentials(strip), strip.input(1), strip.output());
        let weight = T::from_f64(strip.input(2).matrix.start.cast::<T>().read().into_f64() / strip.total_rows() as f64);
        let scale = sum.map(|_, sum| weight.into_f64() / sum);
        strip.map(kernels.scaled_exp, &[x, greatest.as_input(), scale.as_input(), strip.input(3)]);
        for row in 0..strip.rows() {
            if let Some(label) = label(labels, row).filter(|&label| label < strip.row_len()) {
                let place = dx.matrix.at(row, label).start.cast::<T>();
                *place = *place - weight;
            }
        }
    }

    /// Measured from the first element, so that it is exact for a constant row.
    fn means(strip, kernels, x) -> Statistic<T> {
        let firsts = strip.firsts(x);
        let mut means = strip.sum(&kernels.differences, &[x, firsts.as_input()]);
        means.update(|row, sum| firsts.get(row) + sum / strip.divisor());
        if !means.all(f64::is_finite) {
            mend_overflowed_means(strip, &firsts, &mut means);
        }
        means
    }

    /// The mean, and one over the standard deviation.
    fn moments(strip, kernels, x) -> (Statistic<T>, Statistic<T>) {
        let means = means(strip);
        let mut scales = strip.sum(&kernels.squared_differences, &[x, means.as_input()]);
        squares_to_scales(strip, &means, &mut scales);
        (means, scales)
    }

    fn mean(strip, _) {
        strip.write(strip.kernels().basic.copy.matrix, [means(strip).as_input(); 2]);
    }

    fn inverse_std(strip, _) {
        strip.write(strip.kernels().basic.copy.matrix, [moments(strip).1.as_input(); 2]);
    }

    fn variance<const ROOT>(strip, kernels, x) {
        let (means, n) = (means(strip), strip.divisor());
        let mut squares = strip.sum(&kernels.squared_differences, &[x, means.as_input()]);
        let factors = rescale_squares(strip, &means, &mut squares, 0.0);
        let drift = strip.sum(&kernels.scaled_differences, &[x, means.as_input(), factors.as_input()]);
        let results = squares.map(|row, sum| {
            // Takes away what the rounding of the mean added.
            let sum = sum - (drift.get(row) * (drift.get(row) / n)).min(sum);
            let (scaled, factor) = (sum / (n - strip.scalar()).max(0.0), factors.get(row));
            if ROOT { scaled.sqrt() / factor } else { scaled / factor / factor }
        });
        strip.write(strip.kernels().basic.copy.matrix, [results.as_input(); 2]);
    }

    fn normalize(strip, kernels, x) {
        let (means, scales) = moments(strip);
        strip.map(kernels.normalize, &[x, means.as_input(), scales.as_input(), strip.input(1), strip.input(2)]);
    }

    fn normalize_grad(strip, kernels, x) {
        let (means, g, w) = (means(strip), strip.input(1), strip.input(2));
        let [scales, shift, slope] = &mut strip.sums(&kernels.gradient_moments, &[g, x, means.as_input(), w]);
        squares_to_scales(strip, &means, scales);
        shift.update(|_, sum| sum / strip.divisor());
        slope.update(|row, sum| sum * scales.get(row) / strip.divisor());
        strip.map(kernels.normalize_grad, &[x, means.as_input(), scales.as_input(), g, w, shift.as_input(), slope.as_input(), strip.input(3)]);
    }

    fn normalize_weight_grad(strip, kernels, x) {
        strip.write_sum(&kernels.weighted_differences, &[strip.input(1), x, strip.input(2), strip.input(3)], strip.input(4));
    }

    fn unit_length(strip, _, x) {
        let (mut x, eps, quotient) = (x, strip.scalar(), strip.kernels().basic.div.matrix);
        let mut squares = strip.reduce(ReduceOp::Dot, &[x, x]);
        let factors = squares.clone().map(|_, sum| rescaling::<T>(sum, eps * eps));
        if !factors.all(|factor| factor == 1.0) {
            strip.map(strip.kernels().basic.mul.matrix, &[x, factors.as_input()]);
            x = strip.output();
            squares = strip.reduce(ReduceOp::Dot, &[x, x]);
        }
        squares.update(|row, sum| {
            // Unlike `max`, this keeps a NaN.
            let (length, least) = (sum.sqrt(), eps * factors.get(row));
            if length < least { least } else { length }
        });
        strip.map(quotient, &[x, squares.as_input()]);
    }

    fn mean_loss<const LOGISTIC>(strip, kernels, x) {
        let losses = if LOGISTIC { &kernels.logistic_losses } else { &kernels.squared_differences };
        let mean = strip.sum(losses, &[x, strip.input(1)]).map(|_, sum| sum / strip.divisor());
        strip.write(strip.kernels().basic.copy.matrix, [mean.as_input(); 2]);
    }

    /// The rows are dense runs of `T`.
    fn position<const GREATEST>(strip, _, x) {
        let (extremes, output) = (strip.reduce(if GREATEST { ReduceOp::Max } else { ReduceOp::Min }, &[x]), strip.output());
        for row in 0..strip.rows() {
            let run = x.matrix.at(row, 0).start.cast();
            let place = (strip.kernels().position)(run, strip.row_len(), extremes.values[row]);
            output.matrix.at(row, 0).start.cast::<i32>().write(place as i32);
        }
    }

    /// For f32, whose sums in f64 need no compensation.
    fn running_sums(strip, _, x) {
        let (y, len, mut sums) = (strip.output(), strip.row_len(), [0.0; STRIP_ROWS]);
        let element = |operand: StripOperand<'_>, row: usize, at: usize| {
            let [across, along] = operand.matrix.strides;
            operand.matrix.start.cast::<T>().offset(row as isize * across + at as isize * along)
        };
        let add = |sum: &mut f64, row, at| {
            *sum += element(x, row, at).read().into_f64();
            element(y, row, at).write(T::from_f64(*sum));
        };
        let sums = &mut sums[..strip.rows()];
        if strip.by_rows() {
            for (row, mut sum) in sums.iter().copied().enumerate() {
                (0..len).for_each(|at| add(&mut sum, row, at));
            }
        } else {
            for at in 0..len {
                sums.iter_mut().enumerate().for_each(|(row, sum)| add(sum, row, at));
            }
        }
    }
}

/// Works out again, on a smaller scale, each mean that is not finite: its sum may have overflowed.
#[cold]
unsafe fn mend_overflowed_means<T: Float>(
    strip: &Strip<'_, T>,
    firsts: &Statistic<T>,
    means: &mut Statistic<T>,
) {
    let factors = means.clone().map(|_, _| T::RESCALE.recip());
    let inputs = [strip.input(0), firsts.as_input(), factors.as_input()];
    // SAFETY: the caller promises that input 0 holds floats, and the others are statistics.
    let sums = unsafe { strip.sum(&strip.kernels().row.scaled_differences, &inputs) };
    means.update(|row, mean| match mean.is_finite() {
        true => mean,
        false => (firsts.get(row) / T::RESCALE + sums.get(row) / strip.divisor()) * T::RESCALE,
    });
}

/// Turns each row's `Σ(x − mean)²` into one over its standard deviation.
unsafe fn squares_to_scales<T: Float>(
    strip: &Strip<'_, T>,
    means: &Statistic<T>,
    squares: &mut Statistic<T>,
) {
    let (eps, len) = (strip.scalar(), strip.divisor());
    // SAFETY: the caller promises that input 0 holds floats.
    let factors = unsafe { rescale_squares(strip, means, squares, eps) };
    squares.update(|row, squares| {
        let factor = factors.get(row);
        factor / (squares / len + eps * factor * factor).sqrt()
    });
}

/// The power of two that brings into range the squares that gave `sum`. They may underflow where `eps`
/// is far greater.
fn rescaling<T: Float>(sum: f64, eps: f64) -> f64 {
    if !sum.is_finite() {
        T::RESCALE.recip()
    } else if sum + eps < T::RESCALE.recip() {
        T::RESCALE
    } else {
        1.0
    }
}

/// Turns each row's `Σ(x − mean)²` into `Σ((x − mean)·factor)²`, and gives the factors: powers of two
/// that keep the squares within range, and nearly always 1. Squares may underflow where `eps`, which
/// the variance will get, is far greater.
unsafe fn rescale_squares<T: Float>(
    strip: &Strip<'_, T>,
    means: &Statistic<T>,
    squares: &mut Statistic<T>,
    eps: f64,
) -> Statistic<T> {
    let mut factors = squares.clone();
    factors.update(|row, sum| match rescaling::<T>(sum, eps) {
        // With such a mean the row is constant, and the factor could overflow it.
        factor if factor > 1.0 && means.get(row).abs() >= 1.0 => 1.0,
        factor => factor,
    });
    if !factors.all(|factor| factor == 1.0) {
        let inputs = [strip.input(0), means.as_input(), factors.as_input()];
        // SAFETY: the caller promises that input 0 holds floats, and the others are statistics.
        *squares = unsafe { strip.sum(&strip.kernels().row.squared_scaled_differences, &inputs) };
    }
    factors
}

/// A row's label, unless it is negative.
unsafe fn label(labels: StripOperand<'_>, row: usize) -> Option<usize> {
    let Matrix { start, dtype, .. } = labels.matrix.at(row, 0);
    // SAFETY: the caller promises the row, and the element is read as its own dtype.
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
