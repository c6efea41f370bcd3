//! The loops of one pass of a convolution.

use super::operands::Pass;
use super::runs::{Run, Slide};
use crate::float::loops::{Loop, Offsets};
use crate::{Axis, Convolution};

pub(super) struct Nest {
    pub groups: Loop,
    /// Moves through `a` and the output.
    pub samples: Loop,
    /// Moves through `b` and the output.
    pub columns: Loop,
    /// Moves through `a` and `b`, and is summed over.
    pub depth: Loop,
    pub slides: [Slide; 2],
}

impl Nest {
    /// The strides are those of `a`, `b`, the output and the addend.
    #[inline(never)]
    pub fn new(pass: Pass, sizes: &Convolution, [a, b, out, c]: [[isize; 4]; 4]) -> Self {
        let (batch, inputs, outputs) = (sizes.batch, sizes.group_inputs(), sizes.group_outputs());
        let is_weights = pass == Pass::WeightGradient;
        let is_transposed = pass == Pass::InputGradient;
        let (samples, columns, depth);
        if is_weights {
            samples = Loop::of(inputs, [a[1], 0, out[1], c[1]]);
            columns = Loop::of(outputs, [0, b[1], out[0], c[0]]);
            depth = Loop::of(batch, [a[0], b[0], 0, 0]);
        } else {
            let (made, read, b) = match is_transposed {
                false => (outputs, inputs, [b[0], b[1]]),
                true => (inputs, outputs, [b[1], b[0]]),
            };
            samples = Loop::of(batch, [a[0], 0, out[0], c[0]]);
            columns = Loop::of(made, [0, b[0], out[1], c[1]]);
            depth = Loop::of(read, [a[1], b[1], 0, 0]);
        }
        // The next group starts one whole loop further along each operand's grouped axis.
        let groups = Loop {
            len: sizes.groups,
            step: Offsets {
                a: if is_weights { samples } else { depth }.end().a,
                b: if is_transposed { depth } else { columns }.end().b,
                ..columns.end()
            },
        };
        let slide = |axis: &Axis, i: usize| {
            let (mut positions, mut taps, mut sources) = (axis.output, axis.kernel, axis.input);
            let (mut step, mut gap) = (axis.stride, axis.dilation);
            if is_weights {
                // The gradient of `y` slides over `x` as the weight did, with the roles swapped.
                (positions, taps, step, gap) = (taps, positions, gap, step);
                if batch == 0 || sizes.height.output == 0 || sizes.width.output == 0 {
                    // No memory bounds the other dims of an empty `y`, so they must not be walked.
                    taps = 0;
                }
            } else if is_transposed {
                (positions, sources) = (sources, positions);
            }
            Slide {
                positions,
                taps,
                sources,
                step,
                gap,
                padding: axis.padding,
                is_transposed,
                strides: Offsets::of([a[i], b[i], out[i], c[i]]),
            }
        };
        Self {
            groups,
            samples,
            columns,
            depth,
            slides: [slide(&sizes.height, 2), slide(&sizes.width, 3)],
        }
    }

    /// Visits each pair of a run down and a run across, unless the output is empty.
    #[inline(never)]
    pub fn for_each_panel(&self, visit: &dyn Fn([&Run; 2])) {
        let [height, width] = &self.slides;
        if self.samples.len > 0 && width.positions > 0 {
            height.for_each_run(&|down| width.for_each_run(&|across| visit([down, across])));
        }
    }
}
