//! Functions of one level: requantisation and the activations.

use super::fixed_point::{inverse_sqrt, logistic, rescale, tanh};
use super::quantization::map;
use super::{Multiplier, Quantization, rounding_shift_right};
use crate::SizeError;

/// A function from levels to levels.
///
/// Each constructor gives `None` if the input's scale is too many times the output's for fixed point.
/// Some divide the scales in f32 and some in f64, as TFLite Micro does.
pub trait Unary {
    /// The result for one level.
    fn level(&self, level: i8) -> i8;

    /// The result for each level. Many levels go through a table of all 256 results.
    fn apply(&self, input: &[i8], output: &mut [i8]) -> Result<(), SizeError> {
        if input.len() <= 256 {
            return map(input, output, |level| self.level(level));
        }
        let table: [i8; 256] = core::array::from_fn(|byte| self.level(byte as i8));
        map(input, output, |level| table[usize::from(level as u8)])
    }
}

/// One line through 0 for negative numbers, and another for the rest.
#[derive(Clone, Copy, Debug)]
pub struct Ramp {
    input: Quantization,
    output: Quantization,
    above: Multiplier,
    below: Multiplier,
    /// Whether the slope below 0 is negative.
    reflects: bool,
}

impl Ramp {
    /// The same real number in another quantisation.
    pub const fn requantize(input: Quantization, output: Quantization) -> Option<Self> {
        let ratio = input.scale as f64 / output.scale as f64;
        Self::new(input, output, ratio, ratio)
    }

    /// `x` from 0 up, and `slope · x` below. A slope of 0 gives ReLU, and one of -1 the magnitude.
    pub const fn leaky_relu(input: Quantization, output: Quantization, slope: f32) -> Option<Self> {
        let (above, below) = (
            input.scale / output.scale,
            input.scale * slope / output.scale,
        );
        Self::new(input, output, above as f64, below as f64)
    }

    const fn new(input: Quantization, output: Quantization, up: f64, down: f64) -> Option<Self> {
        let (Some(above), Some(below)) = (Multiplier::new(up), Multiplier::new(down.abs())) else {
            return None;
        };
        Some(Self {
            input,
            output,
            above,
            below,
            reflects: down.is_sign_negative(),
        })
    }
}

impl Unary for Ramp {
    fn level(&self, level: i8) -> i8 {
        self.output.level_at(match self.input.steps(level) {
            steps @ 0.. => self.above.apply(steps),
            steps if self.reflects => self.below.apply(-steps),
            steps => self.below.apply(steps),
        })
    }
}

/// The logistic function or tanh.
#[derive(Clone, Copy, Debug)]
pub struct Sigmoid {
    input: Quantization,
    /// To fixed point with four bits before the point.
    multiplier: Multiplier,
    /// The steps from the zero point at which the result is taken to be at its limit.
    radius: i32,
    is_tanh: bool,
}

impl Sigmoid {
    /// Its results are in [`Quantization::PROBABILITY`].
    pub const fn logistic(input: Quantization) -> Self {
        let (multiplier, radius) = match Multiplier::new(input.scale as f64 * (1 << 27) as f64) {
            Some(multiplier) => (multiplier, radius(15 << 27, multiplier)),
            None => (Multiplier::ZERO, 0),
        };
        Self {
            input,
            multiplier,
            radius,
            is_tanh: false,
        }
    }

    /// Its results are in [`Quantization::UNIT`].
    pub const fn tanh(input: Quantization) -> Self {
        Self {
            is_tanh: true,
            ..Self::logistic(input)
        }
    }
}

/// The most steps that the shift of `multiplier` keeps within `limit`.
pub(super) const fn radius(limit: i32, multiplier: Multiplier) -> i32 {
    match multiplier.to_words()[1] {
        shift @ 0.. => limit >> shift,
        _ => limit,
    }
}

impl Unary for Sigmoid {
    fn level(&self, level: i8) -> i8 {
        let steps = self.input.steps(level);
        if steps.abs() >= self.radius {
            return if steps > 0 { i8::MAX } else { i8::MIN };
        }
        let x = self.multiplier.apply(steps);
        match self.is_tanh {
            true => Quantization::UNIT.level_at(rounding_shift_right(tanh(x), 24)),
            false => Quantization::PROBABILITY.level_at(rounding_shift_right(logistic(x), 23)),
        }
    }
}

/// `x · relu6(x + 3) / 6`, in 16-bit arithmetic.
#[derive(Clone, Copy, Debug)]
pub struct HardSwish {
    input: Quantization,
    output: Quantization,
    /// From 128ths of the input's steps to the output's: a 16-bit mantissa, and a shift.
    to_output: [i32; 2],
    /// From the same to `x / 3`, with 15 bits after the point.
    to_gate: [i32; 2],
}

impl HardSwish {
    /// The input's scale must be less than 128 times the output's.
    pub const fn new(input: Quantization, output: Quantization) -> Option<Self> {
        const fn narrow(multiplier: Multiplier) -> [i32; 2] {
            let [mantissa, shift] = multiplier.to_words();
            [mantissa.saturating_add(1 << 15) >> 16, shift]
        }
        let fine = input.scale / 128.0;
        let to_output = Multiplier::new((fine / output.scale) as f64);
        let to_gate = Multiplier::new((fine / (3.0 / 32768.0)) as f64);
        match (to_output, to_gate) {
            (Some(to_output), Some(to_gate)) if to_output.to_words()[1] <= 0 => Some(Self {
                input,
                output,
                to_output: narrow(to_output),
                to_gate: narrow(to_gate),
            }),
            _ => None,
        }
    }
}

impl Unary for HardSwish {
    fn level(&self, level: i8) -> i8 {
        let mul = |a: i32, b: i32| (a * b + (1 << 14)) >> 15;
        let shift_left = |a: i32, bits: i32| (a << bits.min(16)).clamp(-32768, 32767);
        // In TFLite Micro, the mask of a shift by 16 bits or more overflows, which leaves a sign.
        let shift_right = |a: i32, shift: i32| match shift.unsigned_abs() {
            16..32 => a >> 31 | 1,
            bits => rounding_shift_right(a, bits),
        };
        let fine = self.input.steps(level) << 7;
        let third = match self.to_gate {
            // The last doubling comes after the product, so that a saturated value stays at its limit.
            [mantissa, shift] if shift > 0 => {
                shift_left(mul(shift_left(fine, shift - 1), mantissa), 1)
            }
            [mantissa, shift] => shift_right(mul(fine, mantissa), shift),
        };
        let gate = (third + (1 << 15)) >> 1;
        let [mantissa, shift] = self.to_output;
        let gated = gate * mul(fine, mantissa) / (1 << 15);
        self.output.level_at(shift_right(gated, shift))
    }
}

/// `1 / √x`. From 0 down it gives the greatest level.
#[derive(Clone, Copy, Debug)]
pub struct InverseSqrt {
    input: Quantization,
    output: Quantization,
    multiplier: Multiplier,
}

impl InverseSqrt {
    /// `sqrt_of_scale` is the square root of the input's scale, which needs a library to find.
    pub const fn new(
        input: Quantization,
        output: Quantization,
        sqrt_of_scale: f32,
    ) -> Option<Self> {
        match Multiplier::new(1.0 / (sqrt_of_scale * output.scale) as f64) {
            Some(multiplier) => Some(Self {
                input,
                output,
                multiplier,
            }),
            None => None,
        }
    }
}

impl Unary for InverseSqrt {
    fn level(&self, level: i8) -> i8 {
        const FRACTION_BITS: i32 = 20;
        let steps = self.input.steps(level);
        if steps <= 0 {
            return self.output.clip[1];
        }
        let [mantissa, shift] = inverse_sqrt(steps);
        let root = rescale(1, [mantissa, shift + FRACTION_BITS]);
        let [mantissa, shift] = self.multiplier.to_words();
        (self.output).level_at(rescale(root, [mantissa, shift - FRACTION_BITS]))
    }
}
