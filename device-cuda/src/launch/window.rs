//! Pooling, and convolution as matrix products on unfolded windows.

use demitasse_core::device::{Geometry, Operand, Task};
use demitasse_core::{DType, Result};

use super::{A, ADDEND, B, ONES, contract, wrong_kind};
use crate::args::{Axis, Loops, OUTPUT, Start, count, make_dense};
use crate::kernel::{Family, Op, SMALL_WINDOW};
use crate::plan::{Launch, Plan};

/// The operands that count the row and the column of `x`.
const COUNTERS: [usize; 2] = [3, 4];

/// What a thread of a pool does: the kernels' `WIDTH`.
#[derive(Clone, Copy, PartialEq)]
enum Thread {
    /// One element, of windows that lie within `x`.
    Element,
    /// A whole window of a gradient.
    Window,
    /// One element, of windows that may be dilated or lie partly beside `x`.
    Padded,
}

/// An operand with the four axes of a [`Geometry`].
#[derive(Clone, Copy)]
struct Images {
    start: Start,
    strides: [isize; 4],
    /// The strides from tap to tap, if it holds unfolded windows.
    taps: [isize; 2],
}

impl Images {
    fn of(geometry: &Geometry, operand: &Operand<'_>) -> Self {
        Self {
            start: Start::of(operand),
            strides: geometry.strides(operand),
            taps: [0; 2],
        }
    }

    fn skipping(mut self, samples: usize) -> Self {
        self.start = self.start.advanced(samples as isize * self.strides[0]);
        self
    }
}

pub(super) fn task(plan: &mut Plan<'_>, op: Op, task: &Task<'_>) -> Result {
    let geometry = Geometry::of(task).or_else(|| Geometry::of_padded(task));
    let geometry = &geometry.ok_or_else(wrong_kind)?;
    let input = |place| task.inputs().get(place).map(|it| Images::of(geometry, it));
    let output = Images::of(geometry, task.output());
    let inputs = match op {
        Op::AvgPoolGrad => [input(0), None, input(1)],
        _ => [input(0), input(1), input(2)],
    };
    match (op, inputs) {
        (Op::Conv, [Some(x), Some(w), c]) => convolve(plan, op, geometry, [x, w, output], c),
        (Op::ConvInputGrad, [Some(y), Some(w), c]) => {
            convolve(plan, op, geometry, [output, w, y], c)
        }
        (Op::ConvWeightGrad, [Some(x), Some(y), c]) => {
            convolve(plan, op, geometry, [x, output, y], c)
        }
        _ => slide(plan, op, geometry, inputs, output),
    }
}

/// Launches a thread for each position of the output, or for each window of a pool's gradient.
fn slide(
    plan: &mut Plan<'_>,
    op: Op,
    geometry: &Geometry,
    inputs: [Option<Images>; 3],
    output: Images,
) -> Result {
    let makes_x = matches!(op, Op::Fold | Op::MaxPoolGrad | Op::AvgPoolGrad);
    let channels = geometry.groups * geometry.input_channels;
    let size = if makes_x {
        geometry.input_size
    } else {
        geometry.output_size
    };
    let mut loops = Loops {
        axes: [geometry.batch, channels, size[0], size[1]]
            .map(Axis::new)
            .into(),
        ..Loops::default()
    };
    let mut plane = geometry.stride.map(Axis::new);
    let mut taps = [0; 2];
    let operands = inputs
        .into_iter()
        .enumerate()
        .chain([(OUTPUT, Some(output))]);
    for (place, images) in operands.filter_map(|(place, images)| Some((place, images?))) {
        loops.operands[place] = Some(images.start);
        for (axis, &stride) in images.strides.iter().enumerate() {
            // The kernel itself finds its way within the planes of its two inputs.
            match axis.checked_sub(2).filter(|_| place < ADDEND) {
                Some(side) => plane[side].strides[place] = stride,
                None => loops.axes[axis].strides[place] = stride,
            }
        }
        taps = taps.max(images.taps);
    }
    let sides = [0, 1].map(|side| {
        let (padding, counter) = (geometry.padding[side] as isize, COUNTERS[side]);
        let (first, step) = match makes_x {
            true => (padding, 1),
            false => (-padding, geometry.stride[side] as isize),
        };
        loops.operands[counter] = Some(Start::counter(first));
        loops.axes[2 + side].strides[counter] = step;
        let sizes = [
            geometry.input_size,
            geometry.output_size,
            geometry.kernel,
            geometry.dilation,
        ];
        let [input, output, kernel, dilation] = sizes.map(|pair| pair[side] as i64);
        let counted = geometry.counted_positions(side);
        let signed = [taps[side], padding, counted.start, counted.end];
        let [tap_stride, padding, start, end] = signed.map(|number| number as i64);
        [
            input, output, kernel, dilation, tap_stride, padding, start, end,
        ]
    });
    let [height, width] = geometry.kernel;
    let is_small_window = height.saturating_mul(width) <= SMALL_WINDOW;
    let thread = match op {
        Op::Fold | Op::Unfold => Thread::Element,
        _ if !is_plain(geometry) => Thread::Padded,
        _ if makes_x && is_small_window && geometry.kernel == geometry.stride => Thread::Window,
        _ => Thread::Element,
    };
    if thread == Thread::Window {
        for (axis, within) in loops.axes[2..].iter_mut().zip(&mut plane) {
            for place in [ADDEND, OUTPUT] {
                within.strides[place] = axis.strides[place];
            }
            *axis = axis.in_steps(within.len, axis.len.div_ceil(within.len));
        }
    }
    loops.simplify()?;
    let launch = Launch {
        outer: &loops.axes,
        inner: &plane,
        own: sides.as_flattened(),
        width: thread as _,
        mask: if is_small_window {
            (height << 8 | width) as u32
        } else {
            0
        },
        is_large: plane_extent(geometry, &plane, taps) > plan.limits.small_index,
        ..Launch::new(
            Family::Window,
            op,
            output.start.dtype.wide(),
            loops.operands,
        )
    };
    plan.launch(&launch, count(&loops.axes))
}

/// From the start of the first window on a side to the end of the last.
fn windows_extent(geometry: &Geometry, side: usize) -> usize {
    let last_corner = (geometry.output_size[side] - 1) * geometry.stride[side];
    last_corner + (geometry.kernel[side] - 1) * geometry.dilation[side] + 1
}

/// Whether the windows have no dilation, and lie within `x`.
fn is_plain(geometry: &Geometry) -> bool {
    let fits = |side| windows_extent(geometry, side) <= geometry.input_size[side];
    geometry.padding == [0; 2] && geometry.dilation == [1; 2] && fits(0) && fits(1)
}

/// A bound on every position and distance within a plane of an input.
fn plane_extent(geometry: &Geometry, plane: &[Axis; 2], taps: [isize; 2]) -> usize {
    let [down, across] = [0, 1].map(|side| {
        let padded = geometry.padding[side]
            .saturating_mul(2)
            .saturating_add(geometry.input_size[side])
            .max(windows_extent(geometry, side))
            .max(geometry.counted_positions(side).len());
        let strides = plane[side].strides.map(isize::unsigned_abs);
        let reach = padded.saturating_mul(strides.into_iter().fold(1, usize::max));
        let window = taps[side]
            .unsigned_abs()
            .saturating_mul(geometry.kernel[side]);
        let steps = [geometry.stride[side], geometry.dilation[side]];
        steps
            .into_iter()
            .chain([window])
            .fold(reach, usize::saturating_add)
    });
    down.saturating_add(across)
}

/// A convolution or one of its gradients, a few samples at a time so that the scratch stays bounded.
fn convolve(
    plan: &mut Plan<'_>,
    op: Op,
    whole: &Geometry,
    [x, w, y]: [Images; 3],
    addend: Option<Images>,
) -> Result {
    let is_pointwise = [whole.kernel, whole.stride] == [[1; 2]; 2]
        && whole.padding == [0; 2]
        && whole.input_size == whole.output_size;
    let sample_len = unfolded_strides(whole)[5] as usize;
    let step = if is_pointwise {
        whole.batch
    } else {
        (plan.limits.spare_elements / sample_len).max(1)
    };
    let dtype = w.start.dtype;
    if op == Op::ConvWeightGrad && step < whole.batch && dtype != dtype.wide() {
        return weight_gradient_rounded_once(plan, whole, [x, w, y], addend);
    }
    for done in (0..whole.batch).step_by(step) {
        plan.recycle_scratch(w.start);
        let mut geometry = *whole;
        geometry.batch = step.min(whole.batch - done);
        let (x, y, dtype) = (x.skipping(done), y.skipping(done), x.start.dtype);
        let addend = match op {
            Op::ConvWeightGrad if done > 0 => Some(w),
            _ => addend.map(|addend| addend.skipping(done)),
        };
        if is_pointwise {
            multiply(plan, op, &geometry, [x, w, y], addend)?;
        } else if op == Op::ConvInputGrad {
            let windows = unfolded(plan, &geometry, dtype.wide())?;
            multiply(plan, op, &geometry, [windows, w, y], None)?;
            slide(plan, Op::Fold, &geometry, [Some(windows), None, addend], x)?;
        } else {
            let windows = unfolded(plan, &geometry, dtype)?;
            slide(plan, Op::Unfold, &geometry, [Some(x), None, None], windows)?;
            multiply(plan, op, &geometry, [windows, w, y], addend)?;
        }
    }
    Ok(())
}

/// Sums the partial weight gradients of each few samples in the wide dtype.
fn weight_gradient_rounded_once(
    plan: &mut Plan<'_>,
    geometry: &Geometry,
    [x, w, y]: [Images; 3],
    addend: Option<Images>,
) -> Result {
    let (filters, [down, across]) = (geometry.groups * geometry.output_channels, geometry.kernel);
    let mut axes = [filters, geometry.input_channels, down, across].map(Axis::new);
    let len = make_dense(axes.iter_mut().rev(), A);
    let sums = Images {
        start: plan.scratch(w.start.dtype.wide(), len)?,
        strides: axes.map(|axis| axis.strides[A]),
        taps: [0; 2],
    };
    convolve(plan, Op::ConvWeightGrad, geometry, [x, sums, y], None)?;
    let mut loops = Loops {
        axes: axes.into(),
        ..Loops::default()
    };
    for (place, images) in [(A, sums), (OUTPUT, w)]
        .into_iter()
        .chain(addend.map(|c| (ADDEND, c)))
    {
        loops.set(place, images.start, images.strides);
    }
    contract(plan, loops, ONES)
}

/// The dense strides of columns, rows, taps across, taps down, channels and samples.
fn unfolded_strides(geometry: &Geometry) -> [isize; 6] {
    let ([rows, columns], [down, across]) = (geometry.output_size, geometry.kernel);
    let channels = geometry.groups * geometry.input_channels;
    let mut stride = 1isize;
    [1, columns, rows, across, down, channels].map(|len| {
        stride = stride.saturating_mul(len as isize);
        stride
    })
}

/// Scratch for every tap of every window.
fn unfolded(plan: &mut Plan<'_>, geometry: &Geometry, dtype: DType) -> Result<Images> {
    let [column, row, across, down, channel, sample] = unfolded_strides(geometry);
    Ok(Images {
        start: plan.scratch(dtype, geometry.batch.saturating_mul(sample as usize))?,
        strides: [sample, channel, row, column],
        taps: [down, across],
    })
}

/// Makes one of the windows, `w` and `y` from the other two.
fn multiply(
    plan: &mut Plan<'_>,
    op: Op,
    geometry: &Geometry,
    images: [Images; 3],
    addend: Option<Images>,
) -> Result {
    let (inputs, outputs) = (geometry.input_channels, geometry.output_channels);
    let ([down, across], [rows, columns]) = (geometry.kernel, geometry.output_size);
    let lens = [
        geometry.batch,
        geometry.groups,
        outputs,
        inputs,
        down,
        across,
        rows,
        columns,
    ];
    let strides_as = |role: usize, images: &Images| {
        let ([s0, s1, s2, s3], [down, across]) = (images.strides, images.taps);
        match role {
            0 => [s0, s1 * inputs as isize, 0, s1, down, across, s2, s3],
            1 => [0, s0 * outputs as isize, s0, s1, s2, s3, 0, 0],
            _ => [s0, s1 * outputs as isize, s1, 0, 0, 0, s2, s3],
        }
    };
    let [a, b, output] = match op {
        Op::Conv => [0, 1, 2],
        Op::ConvInputGrad => [2, 1, 0],
        _ => [0, 2, 1],
    };
    let mut loops = Loops {
        axes: lens.map(Axis::new).into(),
        ..Loops::default()
    };
    let operands = [(A, a), (B, b), (OUTPUT, output)].map(|(at, role)| (at, role, images[role]));
    for (place, role, images) in operands
        .into_iter()
        .chain(addend.map(|c| (ADDEND, output, c)))
    {
        loops.set(place, images.start, strides_as(role, &images));
    }
    contract(plan, loops, ONES)
}
