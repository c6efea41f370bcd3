//! What the loops of every instruction set are given.

use crate::int8::multiplier::Multiplier;
use crate::int8::slices::from;

/// The pixels of a tile. Each weight that is loaded serves them all.
pub const PIXELS: usize = 4;

/// How many channels of one pixel are summed before they are scaled.
pub const CHANNEL_BLOCK: usize = 64;

/// How the sums of some channels become levels.
#[derive(Clone, Copy)]
pub struct Scaling<'a> {
    pub multipliers: &'a [Multiplier],
    /// 1 if each channel has its own multiplier, and 0 if all share the first.
    pub step: usize,
    pub zero: i8,
}

impl Scaling<'_> {
    /// That of the channels from `first` on.
    #[inline(always)]
    pub fn from(self, first: usize) -> Self {
        Self {
            multipliers: from(self.multipliers, first * self.step),
            ..self
        }
    }
}

/// The constants of a depthwise convolution.
pub struct Filters<'a> {
    pub weights: &'a [i8],
    /// Empty if there is none.
    pub bias: &'a [i32],
    pub scaling: Scaling<'a>,
    pub input_zero: i8,
}

/// A rectangle of a depthwise convolution's output, whose windows have the same taps inside the
/// input. Each pair is for rows, and then for columns.
pub struct Patch {
    pub pixels: [usize; 2],
    /// From a pixel to the next, in the input.
    pub window_steps: [usize; 2],
    /// From a pixel to the next, in the output.
    pub output_steps: [usize; 2],
    pub taps: [usize; 2],
    /// From a tap to the next, in the input.
    pub input_steps: [usize; 2],
    /// From a tap to the next, in the weights.
    pub weight_steps: [usize; 2],
    /// The channels of the output.
    pub channels: usize,
    /// The output channels of an input channel.
    pub multiplier: usize,
}

/// Rows of bytes to copy.
#[derive(Clone, Copy)]
pub struct Rows {
    pub count: usize,
    pub len: usize,
    /// From a row to the next, where they are read and where they are written.
    pub steps: [usize; 2],
}

/// The words of four packed filters of `depth` weights, with their biases.
#[inline(always)]
pub const fn packed_words(depth: usize, lane: usize) -> usize {
    4 + depth.next_multiple_of(lane)
}
