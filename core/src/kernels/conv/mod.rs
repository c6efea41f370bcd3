//! Convolution and both of its gradients, as one sum of products.
//!
//! Each of the three slides *taps* of a factor `b` over a factor `a`. Positions of the output that
//! use the same taps form a plain matrix product on strided operands, a [`Panel`]. This file cuts a
//! task into panels, whatever its dtype, and `panel` multiplies them. Nothing is copied.

mod axis;
mod panel;

use self::axis::Axis;
use self::panel::{Panel, multiply};
use crate::Result;
use crate::device::{Geometry, Kind, Loop, Offsets, Task, Window};

/// The kernel of `Window::Conv` and of its two gradients.
pub(crate) unsafe fn conv(task: &Task<'_>) -> Result {
    let output = task.output();
    let multiply: unsafe fn(&Panel<'_>) =
        with_number!(output.dtype(), T => Ok(multiply::<T> as _))?;
    let (Some(geometry), [a, b, addend @ ..]) = (Geometry::of(task), task.inputs()) else {
        return Ok(());
    };
    let addend = addend.first();
    let operands = [a, b, output, addend.unwrap_or(output)];
    let nest = Nest::new(
        task.kind(),
        &geometry,
        operands.map(|of| geometry.strides(of)),
    );
    let [height, width] = &nest.axes;
    let origin = offsets(operands.map(|operand| operand.pattern().offset() as isize));
    height.for_each_run(&|down| {
        width.for_each_run(&|across| {
            let mut panel = Panel {
                a: a.address(),
                b: b.address(),
                output: output.address(),
                addend: addend.map(|addend| addend.address()),
                start: origin.advanced(1, down.start).advanced(1, across.start),
                samples: &nest.samples,
                columns: &nest.columns,
                depth: &nest.depth,
                runs: [down, across],
            };
            for _ in 0..nest.groups.len {
                // SAFETY: the caller's promise. The nest follows the task's geometry, a run holds
                // only taps that lie on `a`, and each position of the output is in one run.
                unsafe { multiply(&panel) };
                panel.start = panel.start.advanced(1, nest.groups.step);
            }
        });
    });
    Ok(())
}

fn offsets([a, b, output, addend]: [isize; 4]) -> Offsets {
    Offsets {
        output,
        a,
        b,
        addend,
    }
}

/// The loops of a task.
struct Nest {
    groups: Loop,
    /// Moves through `a` and the output.
    samples: Loop,
    /// Moves through `b` and the output.
    columns: Loop,
    /// Moves through `a` and `b`, and is summed over.
    depth: Loop,
    axes: [Axis; 2],
}

impl Nest {
    fn new(kind: Kind, geometry: &Geometry, strides: [[isize; 4]; 4]) -> Self {
        let [a, b, out, c] = strides;
        let (batch, inputs, outputs) = (
            geometry.batch,
            geometry.input_channels,
            geometry.output_channels,
        );
        let is_weights = kind == Kind::Window(Window::ConvWeightGrad);
        let is_transposed = kind == Kind::Window(Window::ConvInputGrad);
        let of = |len, step| Loop {
            len,
            step: offsets(step),
        };
        let (samples, columns, depth);
        if is_weights {
            samples = of(inputs, [a[1], 0, out[1], c[1]]);
            columns = of(outputs, [0, b[1], out[0], c[0]]);
            depth = of(batch, [a[0], b[0], 0, 0]);
        } else {
            let (made, read, b) = match is_transposed {
                false => (outputs, inputs, [b[0], b[1]]),
                true => (inputs, outputs, [b[1], b[0]]),
            };
            samples = of(batch, [a[0], 0, out[0], c[0]]);
            columns = of(made, [0, b[0], out[1], c[1]]);
            depth = of(read, [a[1], b[1], 0, 0]);
        }
        // The next group starts one whole loop further along each operand's grouped axis.
        let past =
            |channels: &Loop| Offsets::default().advanced(channels.len as isize, channels.step);
        let groups = Loop {
            len: geometry.groups,
            step: Offsets {
                a: past(if is_weights { &samples } else { &depth }).a,
                b: past(if is_transposed { &depth } else { &columns }).b,
                ..past(&columns)
            },
        };
        let axis = |i: usize| {
            let (mut positions, mut taps) = (geometry.output_size[i], geometry.kernel[i]);
            let (mut step, mut gap) = (geometry.stride[i], geometry.dilation[i]);
            let mut sources = geometry.input_size[i];
            if is_weights {
                // The gradient of `y` slides over `x` as the weight did, with the roles swapped.
                (positions, taps, step, gap) = (taps, positions, gap, step);
            } else if is_transposed {
                (positions, sources) = (sources, positions);
            }
            Axis {
                positions,
                taps,
                sources,
                step,
                gap,
                padding: geometry.padding[i],
                is_transposed,
                strides: offsets([a[2 + i], b[2 + i], out[2 + i], c[2 + i]]),
            }
        };
        Self {
            groups,
            samples,
            columns,
            depth,
            axes: core::array::from_fn(axis),
        }
    }
}
