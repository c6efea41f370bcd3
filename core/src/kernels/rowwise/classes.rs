//! Cross-entropy. Every training image links it, so it has plain loops of its own and no panels.
//! They lose little: classes are few, or else lie next to each other.

use super::reduce::add_compensated;
use crate::Result;
use crate::device::{Lane, LaneParams, Operand, Task};
use crate::kernels::number::{Arithmetic, Number};
use crate::kernels::real::Real;
use crate::meta::{DType, Element};
use crate::pattern::MAX_AXES;
use crate::platform::KEPT_EXPONENTIALS;

const LOGITS: usize = 0;
const LABELS: usize = 1;
const ADDEND: usize = 2;
const OUTPUT: usize = 3;

/// One row of each operand: the classes of one sample.
struct Sample {
    starts: [*mut u8; 4],
    strides: [isize; 4],
    classes: usize,
    /// Saturated if `isize` cannot hold it, and −1 if the task has no labels.
    label: isize,
}

impl Sample {
    /// # Safety
    ///
    /// The task has that operand, of type `T`, and `class` is below `classes`.
    #[inline(always)]
    unsafe fn at<T>(&self, operand: usize, class: usize) -> *mut T {
        // SAFETY: the caller's promise.
        unsafe {
            self.starts[operand]
                .cast::<T>()
                .offset(class as isize * self.strides[operand])
        }
    }

    /// `max x` and `Σ exp(x − max x)`. The first terms are left in `kept`.
    ///
    /// # Safety
    ///
    /// The logits are `T`.
    #[inline(never)]
    unsafe fn peak_and_total<T: Number<Wide: Real>>(&self, kept: &mut [T::Wide]) -> [T::Wide; 2] {
        // SAFETY: the caller's promise, and the loops stay below `classes`.
        let logit = |class| unsafe { self.at::<T>(LOGITS, class).read().to_wide() };
        // A NaN that this passes over still reaches the total.
        let mut peak = logit(0);
        each!(class < self.classes => if logit(class as usize) > peak {
            peak = logit(class as usize);
        });
        let (mut total, mut excess) = (T::Wide::ZERO, T::Wide::ZERO);
        each!(class < self.classes => {
            let term = exp_of_negative(logit(class as usize) - peak);
            if let Some(kept) = kept.get_mut(class as usize) {
                *kept = term;
            }
            // No term is infinite, so Kahan's sum needs no guard.
            let (term, old) = (term - excess, total);
            total += term;
            excess = (total - old) - term;
        });
        [peak, total]
    }
}

/// Visits every row, unless it meets a bad label.
///
/// # Safety
///
/// As for any kernel.
#[inline(never)]
unsafe fn for_each_row(task: &Task<'_>, visit: &mut dyn FnMut(&Sample)) -> Result {
    let axis = LaneParams::of(task.params()).axis();
    let (inputs, output) = (task.inputs(), task.output());
    let input = |place| inputs.get(place).unwrap_or(output);
    let operands: [&Operand<'_>; 4] = [input(0), input(1), input(3), output];
    let mut sample = Sample {
        starts: [core::ptr::null_mut(); 4],
        strides: [0; 4],
        classes: operands[LOGITS].pattern().padded_dims()[axis],
        label: -1,
    };
    let (dims, mut row, mut sizes) = (
        operands[LOGITS].pattern().padded_dims(),
        [0; MAX_AXES],
        [0; 4],
    );
    for (place, operand) in operands.iter().enumerate() {
        sizes[place] = operand.dtype().size() as isize;
        sample.strides[place] = operand.pattern().padded_strides()[axis];
        sample.starts[place] = (operand.address::<u8>())
            .wrapping_offset(operand.pattern().offset() as isize * sizes[place]);
    }
    'rows: loop {
        if let Some(labels) = inputs.get(LABELS) {
            sample.label = with_integer!(labels.dtype(), T => {
                // SAFETY: the labels are `T`, and every row has a class 0.
                let label = unsafe { sample.at::<T>(LABELS, 0).read() };
                Ok(saturate(label))
            })?;
            if sample.label as usize >= sample.classes {
                return Err(Lane::bad_label(sample.label, sample.classes));
            }
        }
        visit(&sample);
        // Moves to the next row, in C order.
        for slot in (0..MAX_AXES).rev() {
            if slot == axis || dims[slot] == 1 {
                continue;
            }
            let old = row[slot];
            row[slot] = if old + 1 < dims[slot] as isize {
                old + 1
            } else {
                0
            };
            each!(place < 4 => {
                let (place, moved) = (place as usize, row[slot] - old);
                let elements = moved * operands[place].pattern().padded_strides()[slot];
                sample.starts[place] = sample.starts[place].wrapping_offset(elements * sizes[place]);
            });
            if row[slot] > 0 {
                continue 'rows;
            }
        }
        return Ok(());
    }
}

/// `exp(x)` where `x` is not positive, which spares f32 most of the work. Its result is within two
/// units in the last place, or 0 if it would be too small for a normal number.
#[inline(always)]
fn exp_of_negative<W: Real>(x: W) -> W {
    /// Adding this leaves the nearest integer in the low bits.
    const ROUNDER: f32 = 1.5 * (1 << 23) as f32;
    /// `ln 2` in two parts, the first so short that its multiples are exact.
    const LN_2: [f32; 2] = [
        355.0 / 512.0,
        (core::f64::consts::LN_2 - 355.0 / 512.0) as f32,
    ];

    if W::DTYPE != DType::F32 {
        return x.exp();
    }
    let x = f32::from_scalar(x.into());
    let rounded = x * core::f32::consts::LOG2_E + ROUNDER;
    let halvings = rounded - ROUNDER;
    let r = (x - halvings * LN_2[0]) - halvings * LN_2[1];
    let tail = 1.0 / 24.0 + r * (1.0 / 120.0 + r * (1.0 / 720.0 + r * (1.0 / 5040.0)));
    let series = 1.0 + r * (1.0 + r * (0.5 + r * (1.0 / 6.0 + r * tail)));
    let scale = f32::from_bits(rounded.to_bits().wrapping_add(127) << 23);
    W::from_scalar((if x < -87.3 { 0.0 } else { series * scale }).into())
}

#[inline(always)]
fn saturate(label: impl Into<i64>) -> isize {
    label.into().clamp(isize::MIN as i64, isize::MAX as i64) as isize
}

/// The kernel of `Lane::CrossEntropy`.
pub(crate) unsafe fn cross_entropy(task: &Task<'_>) -> Result {
    // SAFETY: the caller's promise, with the operands' own type.
    with_float!(task.output().dtype(), T => unsafe { cross_entropy_as::<T>(task) })
}

unsafe fn cross_entropy_as<T: Number<Wide: Real>>(task: &Task<'_>) -> Result {
    let (mut sum, mut excess) = (T::Wide::ZERO, T::Wide::ZERO);
    // SAFETY: the caller's promise. A row is visited only if its label is a class.
    unsafe {
        for_each_row(task, &mut |sample| {
            let [peak, total] = sample.peak_and_total::<T>(&mut []);
            let chosen = sample
                .at::<T>(LOGITS, sample.label as usize)
                .read()
                .to_wide();
            add_compensated(&mut sum, &mut excess, total.ln() - (chosen - peak));
        })?;
        task.output()
            .first::<T>()
            .write(T::from_wide(sum / row_count(task)));
    }
    Ok(())
}

/// The kernel of `Lane::CrossEntropyGrad`. With no labels it is also one of `Lane::Softmax`.
pub(crate) unsafe fn probabilities(task: &Task<'_>) -> Result {
    // SAFETY: the caller's promise, with the operands' own type.
    with_float!(task.output().dtype(), T => unsafe { probabilities_as::<T>(task) })
}

unsafe fn probabilities_as<T: Number<Wide: Real>>(task: &Task<'_>) -> Result {
    let (mut kept, has_addend) = ([T::Wide::ZERO; KEPT_EXPONENTIALS], task.inputs().len() > 3);
    // SAFETY: the caller's promise. The loop stays below `classes`, and reads an element of the
    // addend before it writes that of the output.
    unsafe {
        let share = match task.inputs().get(2) {
            Some(g) => g.first::<T>().read().to_wide() / row_count(task),
            None => T::Wide::ONE,
        };
        for_each_row(task, &mut |sample| {
            let [peak, total] = sample.peak_and_total::<T>(&mut kept);
            for class in 0..sample.classes {
                let mut result = match kept.get(class) {
                    Some(&term) => term,
                    None => exp_of_negative(sample.at::<T>(LOGITS, class).read().to_wide() - peak),
                } / total;
                if class == sample.label as usize {
                    result -= T::Wide::ONE;
                }
                result *= share;
                if has_addend {
                    result += sample.at::<T>(ADDEND, class).read().to_wide();
                }
                sample.at::<T>(OUTPUT, class).write(T::from_wide(result));
            }
        })
    }
}

#[inline(never)]
fn row_count<W: Real>(task: &Task<'_>) -> W {
    super::number(
        task.inputs()
            .get(LABELS)
            .map_or(1, |labels| labels.pattern().numel()),
    )
}

#[cfg(test)]
mod tests {
    use super::exp_of_negative;

    #[test]
    fn the_short_exp_is_exp() {
        for x in (0..87_000).map(|step| step as f32 / -1000.0) {
            let (got, want) = (exp_of_negative(x), libm::exp(x.into()) as f32);
            assert!(
                got.to_bits().abs_diff(want.to_bits()) <= 2,
                "{got} for exp({x})"
            );
        }
        assert_eq!(
            [0.0, -200.0, f32::NEG_INFINITY].map(exp_of_negative),
            [1.0, 0.0, 0.0]
        );
        assert!(exp_of_negative(f32::NAN).is_nan());
    }
}
