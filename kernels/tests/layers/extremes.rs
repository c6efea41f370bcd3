//! Convolutions with sizes near the limits of `usize`. Firmware runs them too, on 32 bits.

use demitasse_kernels::int8::{self, Layer, Multiplier};
use demitasse_kernels::{Axis, Convolution};

use super::reference::{self, Kind};

pub const LAYER: Layer = Layer {
    weights: &[1; 4],
    bias: None,
    multipliers: &[Multiplier::new(1.0).unwrap()],
    input_zero: 0,
    output_zero: 0,
    clip: [-128, 127],
};

const UNWRITTEN: i8 = 99;

/// The batch, the channels in and out, the groups, and the fields of both axes in their order.
type Fields = [usize; 16];

fn sizes(fields: Fields) -> Convolution {
    let axis = |at: usize| Axis {
        input: fields[at],
        output: fields[at + 1],
        kernel: fields[at + 2],
        stride: fields[at + 3],
        dilation: fields[at + 4],
        padding: fields[at + 5],
    };
    let [batch, in_channels, out_channels, groups, ..] = fields;
    Convolution {
        batch,
        height: axis(4),
        width: axis(10),
        in_channels,
        out_channels,
        groups,
    }
}

/// Makes each pair of sizes extreme in turn. Every call is refused untouched, or is right.
pub fn check() {
    const MOST: usize = usize::MAX;
    const EXTREMES: [usize; 7] = [0, 2, 3, MOST / 16, MOST / 2, MOST / 2 + 2, MOST];
    let changes = || (0..16).flat_map(|field| EXTREMES.map(|value| (field, value)));
    let starts: [(Fields, &[i8], usize); 4] = {
        let image = [1, 2, 2, 2, 2, 2, 2, 1, 1, 0, 2, 2, 1, 1, 1, 0];
        // An input with no columns fits any number of rows, in any number of images.
        let no_columns = [32, 2, 2, 2, 2, 1, 2, 1, 1, 0, 0, 1, 1, 1, 1, 0];
        [
            (image, &[1, 2, 3, 4, 5, 6, 7, 8], 8),
            (image, &[], 8),
            (image, &[], 0),
            (no_columns, &[], 64),
        ]
    };
    for (start, input, len) in starts {
        let mut accepted = 0;
        for first in changes() {
            for second in changes().filter(|second| second.0 >= first.0) {
                let mut fields = start;
                (fields[first.0], fields[second.0]) = (first.1, second.1);
                for kind in [Kind::Ordinary, Kind::Depthwise, Kind::Transposed] {
                    accepted += usize::from(is_accepted(kind, &sizes(fields), input, len));
                }
            }
        }
        assert!(accepted > 100, "{accepted} calls were accepted");
    }
}

fn is_accepted(kind: Kind, sizes: &Convolution, input: &[i8], len: usize) -> bool {
    let convolve = match kind {
        Kind::Ordinary => int8::convolve,
        Kind::Depthwise => int8::convolve_depthwise,
        Kind::Transposed => int8::convolve_transposed,
    };
    let output = &mut [UNWRITTEN; 64][..len];
    let outcome = convolve(sizes, &LAYER, input, output);
    for (at, &level) in output.iter().enumerate() {
        let expected = match outcome {
            Ok(()) if input.is_empty() => 0,
            Ok(()) => reference::convolve(kind, sizes, &LAYER, input, at),
            Err(_) => UNWRITTEN,
        };
        assert_eq!(level, expected, "{kind:?} {sizes:?}");
    }
    outcome.is_ok()
}
