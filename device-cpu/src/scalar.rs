//! The fused tasks that a captured program can hold, an element at a time, where there are no vector
//! instructions. With them a step is captured as the same tasks on every processor.

use demitasse_core::DType;
use demitasse_core::device::{Kind, Levels, LevelsParams, Map, MapParams, Operand, Task};
use libm::{expf as exp, expm1f as expm1, log1pf as log1p};

use crate::elementwise::loops;
use crate::microkernel::{GELU_CUBIC, GELU_LINEAR};

/// Runs a task, or gives `None` to decline it.
#[inline(never)]
pub(crate) fn run(task: &Task<'_>) -> Option<()> {
    match task.kind() {
        Kind::Map(member) if task.output().dtype() == DType::F32 => map(task, formula(member)?),
        Kind::Levels(Levels::Round) => round(task),
        Kind::Levels(Levels::Product) => product(task),
        _ => None,
    }
}

/// From the inputs and scalar 0 to the result.
type Formula = fn([f32; 3], f32) -> f32;

/// The vector formulas will not do: they round otherwise than `libm`, whose bits are the same everywhere.
fn formula(member: Map) -> Option<Formula> {
    const LINEAR: f32 = GELU_LINEAR as f32;
    const CUBIC: f32 = GELU_CUBIC as f32;
    fn sigmoid(x: f32) -> f32 {
        1.0 / (1.0 + exp(-x))
    }
    fn gate(x: f32) -> f32 {
        sigmoid((x * x * CUBIC + LINEAR) * x)
    }
    fn ramp(x: f32) -> f32 {
        (x + 3.0).clamp(0.0, 6.0) / 6.0
    }
    fn times_ramp_slope(factor: f32, x: f32) -> f32 {
        if x.abs() < 3.0 { factor / 6.0 } else { 0.0 }
    }
    Some(match member {
        Map::GeluTanh => |[x, ..], _| x * gate(x),
        Map::GeluTanhGrad => |[g, x, _], _| {
            let (gate, slope) = (gate(x), 3.0 * CUBIC * x * x + LINEAR);
            g * ((1.0 - gate) * gate * slope * x + gate)
        },
        Map::Hardsigmoid => |[x, ..], _| ramp(x),
        Map::HardsigmoidGrad => |[g, x, _], _| times_ramp_slope(g, x),
        Map::Hardswish => |[x, ..], _| x * ramp(x),
        Map::HardswishGrad => |[g, x, _], _| g * (ramp(x) + times_ramp_slope(x, x)),
        Map::Relu6Grad => |[g, y, _], _| if y <= 0.0 || y >= 6.0 { 0.0 } else { g },
        Map::Elu => |[x, ..], alpha| if x <= 0.0 { alpha * expm1(x) } else { x },
        Map::EluGrad => |[g, x, _], alpha| if x <= 0.0 { g * alpha * exp(x) } else { g },
        Map::LogAddExp => {
            |[a, b, _], _| a.max(b) + log1p(exp(if a == b { 0.0 } else { -(a - b).abs() }))
        }
        Map::LogAddExpGrad => |[g, a, b], _| g * sigmoid(a - b),
        Map::SmoothL1 => |[x, ..], beta| match x.abs() >= beta {
            true => x.abs() - beta / 2.0,
            false => x * x / (2.0 * beta),
        },
        Map::SmoothL1Grad => |[g, x, _], beta| match x.abs() >= beta {
            true => g * (f32::from(x > 0.0) - f32::from(x < 0.0)),
            false => g * (x / beta),
        },
        _ => return None,
    })
}

fn map(task: &Task<'_>, formula: Formula) -> Option<()> {
    let (nest, places) = loops(task.output(), task.inputs())?;
    let [scalar] = MapParams::of(task.params()).scalars::<f32, 1>();
    for iteration in 0..nest.iterations() {
        let [output, inputs @ ..] = places.at(&nest, iteration).0;
        // Scalar 0 stands for a last input that is absent.
        let mut values = [scalar; 3];
        // SAFETY: these are the task's own loops, and its operands are f32.
        unsafe {
            for (value, input) in values.iter_mut().zip(&inputs[..task.inputs().len()]) {
                *value = input.start.cast::<f32>().read();
            }
            let result = formula(values, scalar);
            output.start.cast::<f32>().write(result);
        }
    }
    Some(())
}

fn round(task: &Task<'_>) -> Option<()> {
    let [x, scale, zero] = task.inputs().first_chunk()?;
    // SAFETY: the kind states the dtypes. `x` is contiguous, as is the output, which has its dims.
    unsafe {
        let (scale, zero) = (*element::<f32>(scale, 0), integer(zero, 0));
        for at in 0..x.pattern().numel() as isize {
            write_level(task.output(), at, *element::<f32>(x, at) / scale, zero);
        }
    }
    Some(())
}

fn product(task: &Task<'_>) -> Option<()> {
    let [x, weights, zeros, weight_zeros] = task.inputs().first_chunk()?;
    let dims = [x, weights].map(|it| it.pattern().dims());
    let sizes = LevelsParams::convolution(task.params(), dims)?;
    let (height, width, outputs) = (sizes.height, sizes.width, sizes.out_channels);
    let (depth, group_outputs) = (sizes.in_channels / sizes.groups, outputs / sizes.groups);
    let strides = match *weights.pattern().strides() {
        [output, term] => [output, 0, 0, term],
        ref all => all.try_into().ok()?,
    };
    for at in 0..task.output().pattern().numel() {
        let (pixel, output) = (at / outputs, at % outputs);
        let (line, column) = (pixel / width.output, pixel % width.output);
        let (image, row) = (line / height.output, line % height.output);
        // SAFETY: the kind states the dtypes and the dims. The levels and the output are contiguous, and
        // taps in the padding are skipped.
        unsafe {
            let input_zero = integer(zeros, 0);
            let weight_zero = of_output::<i32>(weight_zeros, output);
            let mut sum = 0_i32;
            for tap in 0..height.kernel * width.kernel {
                let (down, across) = (tap / width.kernel, tap % width.kernel);
                let sources =
                    [(height, row, down), (width, column, across)].map(|(it, at, tap)| {
                        let source = (at * it.stride + tap * it.dilation).checked_sub(it.padding);
                        source.filter(|&source| source < it.input)
                    });
                let [Some(row), Some(column)] = sources else {
                    continue;
                };
                let pixel = (image * height.input + row) * width.input + column;
                let levels = (pixel * sizes.in_channels + output / group_outputs * depth) as isize;
                let places = [output, down, across].into_iter().zip(strides);
                let filter: isize = places.map(|(at, stride)| at as isize * stride).sum();
                for term in 0..depth as isize {
                    let weight = integer(weights, filter + term * strides[3]) - weight_zero;
                    sum = sum.wrapping_add((integer(x, levels + term) - input_zero) * weight);
                }
            }
            finish(task, at as isize, output, sum);
        }
    }
    Some(())
}

/// Writes a product's result at `at`, from the sum for that `output` channel.
///
/// # Safety
///
/// The task is a [`Levels::Product`] that is being run, and both places are within its output.
unsafe fn finish(task: &Task<'_>, at: isize, output: usize, sum: i32) {
    let (inputs, results) = (task.inputs(), task.output());
    // SAFETY: the caller's promise, and the dtypes that the kind states.
    unsafe {
        let Some(multipliers) = inputs.get(4) else {
            return element::<i32>(results, at).write(sum);
        };
        let multiplier = of_output::<f32>(multipliers, output);
        let real = match inputs.get(5) {
            None => sum as f32 * multiplier,
            Some(bias) if bias.dtype() == DType::I32 => {
                sum.wrapping_add(of_output(bias, output)) as f32 * multiplier
            }
            Some(bias) => sum as f32 * multiplier + of_output::<f32>(bias, output),
        };
        match results.dtype() {
            DType::F32 => element::<f32>(results, at).write(real),
            _ => write_level(results, at, real, integer(&inputs[2], 1)),
        }
    }
}

/// The address that lies `distance` elements on from the first, in an operand of `T`s.
fn element<T>(operand: &Operand<'_>, distance: isize) -> *mut T {
    operand.first::<T>().wrapping_offset(distance)
}

/// # Safety
///
/// The operand can be read, and has a `T` for each output channel or one for all.
unsafe fn of_output<T>(numbers: &Operand<'_>, output: usize) -> T {
    // The stride of one number is 0.
    let distance = output as isize * numbers.pattern().strides()[0];
    // SAFETY: the caller's promise.
    unsafe { element::<T>(numbers, distance).read() }
}

/// # Safety
///
/// The operand holds u8, i8 or i32, and has an element at that distance which can be read.
unsafe fn integer(operand: &Operand<'_>, distance: isize) -> i32 {
    // SAFETY: the caller's promise.
    unsafe {
        match operand.dtype() {
            DType::U8 => element::<u8>(operand, distance).read().into(),
            DType::I8 => element::<i8>(operand, distance).read().into(),
            _ => element::<i32>(operand, distance).read(),
        }
    }
}

/// # Safety
///
/// The operand holds u8 or i8, and has an element at that distance which can be written.
unsafe fn write_level(levels: &Operand<'_>, distance: isize, steps: f32, zero: i32) {
    let level = steps.round_ties_even() + zero as f32;
    // SAFETY: the caller's promise. The casts saturate.
    unsafe {
        match levels.dtype() {
            DType::U8 => element::<u8>(levels, distance).write(level as u8),
            _ => element::<i8>(levels, distance).write(level as i8),
        }
    }
}
