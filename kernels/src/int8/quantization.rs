//! From real numbers to levels, and back.

use crate::SizeError;
use crate::sizes::check_len;

/// What int8 levels stand for: `real = scale · (level − zero_point)`.
///
/// ```
/// use demitasse_kernels::int8::Quantization;
///
/// let tenths = Quantization::new(0.1, -100).relu6();
/// assert_eq!(tenths.clip, [-100, -40]);
/// assert_eq!([-1.0, 0.26, 9.0].map(|real| tenths.level(real)), [-100, -97, -40]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Quantization {
    /// The distance between levels, which is positive and finite.
    pub scale: f32,
    /// The level that stands for 0.
    pub zero_point: i8,
    /// The least and the greatest level. An operation clips its results to them. The greatest wins
    /// if they cross.
    pub clip: [i8; 2],
}

impl Quantization {
    /// From 0 to 255/256: the results of softmax and of the logistic function.
    pub const PROBABILITY: Self = Self::new(1.0 / 256.0, -128);
    /// From -1 to 127/128: the results of tanh and of L2 normalisation.
    pub const UNIT: Self = Self::new(1.0 / 128.0, 0);
    /// From -255/16 to 0: the results of log-softmax.
    pub const LOG_PROBABILITY: Self = Self::new(1.0 / 16.0, 127);

    /// With all 256 levels.
    pub const fn new(scale: f32, zero_point: i8) -> Self {
        Self {
            scale,
            zero_point,
            clip: [i8::MIN, i8::MAX],
        }
    }

    /// The finest whose levels reach from `min` to `max`, and to 0.
    pub fn covering(min: f32, max: f32) -> Self {
        let (min, max) = (min.min(0.0), max.max(0.0));
        let scale = max / 255.0 - min / 255.0;
        let scale = if scale < f32::MIN_POSITIVE {
            1.0
        } else {
            scale
        };
        Self::new(scale, Self::new(scale, i8::MIN).level(-min))
    }

    /// Keeps only the levels from that of `min` to that of `max`: a fused activation.
    #[must_use]
    pub const fn clamp(mut self, min: f32, max: f32) -> Self {
        self.clip = [self.level(min), self.level(max)];
        self
    }

    /// Keeps the levels from 0 up.
    #[must_use]
    pub const fn relu(self) -> Self {
        self.clamp(0.0, f32::INFINITY)
    }

    /// Keeps the levels from 0 to 6.
    #[must_use]
    pub const fn relu6(self) -> Self {
        self.clamp(0.0, 6.0)
    }

    /// The nearest level, with ties away from 0. NaN gives the level of 0.
    #[inline]
    pub const fn level(&self, real: f32) -> i8 {
        let steps = real / self.scale;
        let whole = steps as i32;
        let nearest = whole.saturating_add((2.0 * (steps - whole as f32)) as i32);
        self.level_at(nearest)
    }

    /// What a level stands for.
    #[inline]
    pub const fn real(&self, level: i8) -> f32 {
        self.steps(level) as f32 * self.scale
    }

    /// How far a level is above the zero point, which takes nine bits.
    #[inline(always)]
    pub const fn steps(&self, level: i8) -> i32 {
        level as i32 - self.zero_point as i32
    }

    /// The level that is `steps` above the zero point, clipped.
    #[inline(always)]
    pub const fn level_at(&self, steps: i32) -> i8 {
        let [min, max] = self.clip;
        let raised = match steps.saturating_add(self.zero_point as i32) {
            level if level < min as i32 => min as i32,
            level => level,
        };
        if raised > max as i32 {
            max
        } else {
            raised as i8
        }
    }
}

/// Sets each output from the input at the same place.
#[inline]
pub(super) fn map<A: Copy, B>(
    input: &[A],
    output: &mut [B],
    f: impl Fn(A) -> B,
) -> Result<(), SizeError> {
    check_len(output.len(), &[input.len()], SizeError::Output)?;
    for (result, &value) in output.iter_mut().zip(input) {
        *result = f(value);
    }
    Ok(())
}

/// The [nearest level](Quantization::level) of each number.
pub fn quantize(to: &Quantization, input: &[f32], output: &mut [i8]) -> Result<(), SizeError> {
    map(input, output, |real| to.level(real))
}

/// What each level stands for.
pub fn dequantize(from: &Quantization, input: &[i8], output: &mut [f32]) -> Result<(), SizeError> {
    map(input, output, |level| from.real(level))
}

/// Sets bit `i % 8` of byte `i / 8` if level `i` lies strictly between the limits of `clip`.
pub fn mark_unclipped(clip: [i8; 2], levels: &[i8], bits: &mut [i8]) -> Result<(), SizeError> {
    check_len(bits.len(), &[levels.len().div_ceil(8)], SizeError::Output)?;
    // One comparison tests both limits, since what lies below `least` wraps to a large number.
    let least = i32::from(clip[0]) + 1;
    let count = (i32::from(clip[1]) - least).max(0) as u32;
    let (eights, rest) = levels.as_chunks::<8>();
    let mut last = [clip[0]; 8];
    (last.iter_mut().zip(rest)).for_each(|(to, from)| *to = *from);
    let mut at = 0;
    while let Some(byte) = bits.get_mut(at) {
        let (eight, mut marks) = (eights.get(at).unwrap_or(&last), 0_u32);
        unrolled!(i < 8, up to 8 => if ((eight[i] as i32 - least) as u32) < count { marks |= 1 << i });
        *byte = marks as i8;
        at += 1;
    }
    Ok(())
}

/// Copies the gradients that [`mark_unclipped`] marked, and zeroes the others.
pub fn keep_unclipped(bits: &[i8], input: &[f32], output: &mut [f32]) -> Result<(), SizeError> {
    check_len(bits.len(), &[input.len().div_ceil(8)], SizeError::Input)?;
    check_len(output.len(), &[input.len()], SizeError::Output)?;
    for ((kept, all), byte) in output.chunks_mut(8).zip(input.chunks(8)).zip(bits) {
        for (bit, (kept, &gradient)) in kept.iter_mut().zip(all).enumerate() {
            *kept = if byte >> bit & 1 == 1 { gradient } else { 0.0 };
        }
    }
    Ok(())
}
