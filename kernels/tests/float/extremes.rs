//! Convolutions with sizes near the limits of `usize`. Firmware runs them too, on 32 bits.

use demitasse_kernels::float::strided::{self, Operands, Pass, Strided};
use demitasse_kernels::float::{self, Layout};
use demitasse_kernels::{Axis, Convolution, SizeError};

const UNWRITTEN: f32 = 0.5;

/// The batch, and the fields of both axes in their order.
type Fields = [usize; 13];

fn sizes(fields: Fields) -> Convolution {
    let axis = |at: usize| Axis {
        input: fields[at],
        output: fields[at + 1],
        kernel: fields[at + 2],
        stride: fields[at + 3],
        dilation: fields[at + 4],
        padding: fields[at + 5],
    };
    Convolution {
        batch: fields[0],
        height: axis(1),
        width: axis(7),
        in_channels: 2,
        out_channels: 2,
        groups: 2,
    }
}

/// Makes each pair of sizes extreme in turn. Every call is refused untouched, or is right. An empty
/// operand fits any other dims, and a call that walked those would never end.
pub fn check() {
    const MOST: usize = usize::MAX;
    const EXTREMES: [usize; 6] = [0, 2, MOST / 16, MOST / 4, MOST / 2, MOST];
    let changes = || (0..13).flat_map(|field| EXTREMES.map(|value| (field, value)));
    for [x_len, y_len] in [[8, 8], [0, 8], [8, 0], [0, 0]] {
        let mut accepted = 0;
        for first in changes() {
            for second in changes().filter(|second| second.0 >= first.0) {
                let mut fields = [1, 2, 2, 2, 1, 1, 0, 2, 2, 1, 1, 1, 0];
                (fields[first.0], fields[second.0]) = (first.1, second.1);
                for layout in [Layout::ChannelsFirst, Layout::ChannelsLast] {
                    accepted += usize::from(is_accepted(&sizes(fields), layout, x_len, y_len));
                }
            }
        }
        assert!(accepted > 50, "{accepted} calls were accepted");
    }
    check_steps_never_taken();
}

/// A tensor's convolution may have any stride with one window, and any dilation with one tap.
fn check_steps_never_taken() {
    for far in [usize::MAX / 2, usize::MAX / 2 + 1, usize::MAX] {
        let sizes = sizes([1, 2, 1, 1, far, far, 0, 2, 1, 2, far, 1, 0]);
        let x = (&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0][..], [0, 4, 2, 1]);
        let (w, y) = (
            (&[1.0, 2.0, 3.0, 4.0][..], [2, 0, 0, 1]),
            (&[5.0, 39.0][..], [0, 1, 0, 0]),
        );
        let dx = (&[5.0, 10.0, 0.0, 0.0, 117.0, 156.0, 0.0, 0.0][..], x.1);
        let dw = (&[5.0, 10.0, 195.0, 234.0][..], w.1);
        for (pass, a, b, (want, strides)) in [
            (Pass::Forward, x, w, y),
            (Pass::InputGradient, y, w, dx),
            (Pass::WeightGradient, x, y, dw),
        ] {
            let result = &mut [UNWRITTEN; 8][..want.len()];
            let operands = Operands::<f32, f32> {
                a: Strided::new(a.0.as_ptr(), a.1),
                b: Strided::new(b.0.as_ptr(), b.1),
                addend: None,
                output: Strided::new(result.as_mut_ptr(), strides),
            };
            // SAFETY: the windows lie on the input, and each operand is dense and has its dims.
            unsafe { strided::convolve(pass, &sizes, &operands) };
            assert_eq!(result, want, "{pass:?}");
        }
    }
}

/// Every factor is 1, so the result of each pass sums to the number of taps that lie on the input.
fn is_accepted(sizes: &Convolution, layout: Layout, x_len: usize, y_len: usize) -> bool {
    let (x, w, dy) = (&[1.0; 8][..x_len], &[1.0_f32; 4], &[1.0; 8][..y_len]);
    let taps_on_input = |axis: &Axis| {
        let sources = (0..axis.output)
            .flat_map(|at| (0..axis.kernel).map(move |tap| at * axis.stride + tap * axis.dilation));
        let input = axis.padding..axis.padding + axis.input;
        sources.filter(|source| input.contains(source)).count()
    };
    let run = |len: usize, pass: &dyn Fn(&mut [f32]) -> Result<(), SizeError>| {
        let result = &mut [UNWRITTEN; 8][..len];
        let is_ok = pass(result).is_ok();
        let want = match is_ok {
            false => UNWRITTEN * len as f32,
            true if y_len == 0 => 0.0,
            true => {
                let taps = taps_on_input(&sizes.height) * taps_on_input(&sizes.width);
                (sizes.batch * sizes.groups * taps) as f32
            }
        };
        assert_eq!(result.iter().sum::<f32>(), want, "{sizes:?}");
        is_ok
    };
    run(y_len, &|y| float::convolve(sizes, layout, x, w, None, y))
        & run(x_len, &|dx| {
            float::convolve_input_gradient(sizes, layout, dy, w, dx)
        })
        & run(w.len(), &|dw| {
            float::convolve_weight_gradient(sizes, layout, x, dy, dw)
        })
}
