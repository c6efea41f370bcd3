//! Dense layers, convolutions and pools.

use super::flat::Table;
use super::lowering::Lowering;
use super::schema::Tensor;
use crate::error::Result;
use crate::ops::{Conv, ConvTranspose, Dense, Layout, MatMul, Pads, Pool, Pooling, Unary, Window};

/// Two options that the file has as a width and then a height, as a height and a width.
fn height_and_width(
    options: &Table<'_>,
    first: usize,
    default: i32,
    what: &str,
) -> Result<Vec<usize>> {
    let positive = |field| match options.get_or(field, default)? {
        number @ 1.. => Ok(number as usize),
        number => Err(fault!(Unsupported, "a {what} of {number}")),
    };
    Ok(vec![positive(first + 1)?, positive(first)?])
}

/// All the options of windows start with the padding and the strides. Some have dilations later.
fn window(options: &Table<'_>, layout: Layout, dilations: Option<usize>) -> Result<Window> {
    let dilation = dilations.map(|first| height_and_width(options, first, 1, "dilation"));
    Ok(Window {
        layout,
        stride: height_and_width(options, 1, 0, "stride")?,
        dilation: dilation.transpose()?.unwrap_or_default(),
        pads: match options.get::<i8>(0)? {
            0 => Pads::Same,
            1 => Pads::Sides(Vec::new()),
            other => return Err(fault!(Unsupported, "the padding {other}")),
        },
    })
}

fn image(tensor: &Tensor) -> Result<[usize; 4]> {
    let (name, shape) = (&tensor.name, &tensor.shape);
    let dims = tensor
        .dims()?
        .try_into()
        .ok()
        .filter(|_| !shape.contains(&0));
    dims.ok_or_else(|| fault!(Shape, "\"{name}\" is {shape:?}, but must have four axes"))
}

/// The option `quantized_bias_type` may be unset, or int32.
fn check_sums(op: &mut Lowering<'_, '_>, options: &Table<'_>, field: usize) -> Result {
    let is_other = !matches!(options.get::<i8>(field)?, 0 | 2);
    op.refuse_if(
        is_other && op.is_quantized(),
        "sums of another type than int32",
    );
    Ok(())
}

/// The nodes' inputs, from the places of the input, the weight and the bias among the operator's.
fn operands(
    op: &mut Lowering<'_, '_>,
    places: [usize; 3],
) -> Result<[Option<crate::graph::Id>; 3]> {
    Ok([
        Some(op.input(places[0])?),
        Some(op.input(places[1])?),
        op.bias(places)?,
    ])
}

pub(super) fn fully_connected(op: &mut Lowering<'_, '_>) -> Result {
    let options = op.options(8)?;
    op.refuse_if(options.get::<i8>(1)? != 0, "shuffled weights");
    op.refuse_if(options.has(5), "a quant_spec");
    check_sums(op, &options, 4)?;
    // TFLite Micro goes by the result's shape alone, which in older files may keep the leading axes
    // without the option that says so. How a float model would round its inputs does not apply.
    let keeps_axes = options.get(2)? || op.output_tensor()?.shape.len() > 2;
    let flattens = !keeps_axes || op.tensor(0)?.shape.last() != op.tensor(1)?.shape.last();
    let inputs = operands(op, [0, 1, 2])?;
    op.activated(Dense { flattens }, inputs, options.get(0)?)
}

pub(super) fn batch_matmul(op: &mut Lowering<'_, '_>) -> Result {
    let options = op.options(101)?;
    op.direct(
        MatMul {
            transposes: [options.get(0)?, options.get(1)?],
        },
        2,
    )
}

pub(super) fn conv_2d(op: &mut Lowering<'_, '_>) -> Result {
    let options = op.options(1)?;
    check_sums(op, &options, 6)?;
    let window = window(&options, Layout::ChannelsLast, Some(4))?;
    let groups = (image(op.tensor(0)?)?[3] / image(op.tensor(1)?)?[3]).max(1);
    let inputs = operands(op, [0, 1, 2])?;
    op.activated(Conv { window, groups }, inputs, options.get(3)?)
}

pub(super) fn depthwise_conv_2d(op: &mut Lowering<'_, '_>) -> Result {
    let options = op.options(2)?;
    let window = window(&options, Layout::Depthwise, Some(5))?;
    let (groups, outputs) = (image(op.tensor(0)?)?[3], image(op.tensor(1)?)?[3]);
    let multiplier: i32 = options.get(3)?;
    op.refuse_if(
        multiplier != 0 && i64::from(multiplier) * groups as i64 != outputs as i64,
        "a depth_multiplier that does not fit the weight",
    );
    let inputs = operands(op, [0, 1, 2])?;
    op.activated(Conv { window, groups }, inputs, options.get(4)?)
}

/// The first input is the result's shape, which the result's tensor has too.
pub(super) fn transpose_conv(op: &mut Lowering<'_, '_>) -> Result {
    let options = op.options(49)?;
    check_sums(op, &options, 4)?;
    let mut window = window(&options, Layout::ChannelsLast, None)?;
    let (weight, x, result) = (
        image(op.tensor(1)?)?,
        image(op.tensor(2)?)?,
        image(op.output_tensor()?)?,
    );
    op.refuse_if(
        op.tensor(2)?.signature.iter().skip(1).any(|&dim| dim < 0),
        "an image whose size is not fixed",
    );
    let (mut sides, mut output_padding) = (Vec::new(), Vec::new());
    for axis in 1..3 {
        let (stride, len) = (window.stride[axis - 1] as u64, result[axis] as u64);
        let covered = (x[axis] as u64 - 1) * stride + weight[axis] as u64;
        // What the convolution from the result back to the input would pad by.
        let before = if window.pads == Pads::Same {
            covered.saturating_sub(len) / 2
        } else {
            0
        };
        sides.push([
            before as usize,
            covered.saturating_sub(before + len) as usize,
        ]);
        output_padding.push((before + len).saturating_sub(covered) as usize);
        let windows = match window.pads {
            Pads::Same => len.div_ceil(stride),
            _ => (len + stride).saturating_sub(weight[axis] as u64) / stride,
        };
        op.refuse_if(
            windows != x[axis] as u64,
            "a result whose size does not fit the input's",
        );
    }
    window.pads = Pads::Sides(sides);
    let inputs = operands(op, [2, 1, 3])?;
    op.activated(
        ConvTranspose {
            window,
            groups: 1,
            output_padding,
        },
        inputs,
        options.get(3)?,
    )
}

const MEAN: Pooling = Pooling::Mean {
    counts_padding: false,
};

/// With the fused activation.
fn pool(op: &Lowering<'_, '_>, pooling: Pooling) -> Result<(Pool, i8)> {
    let options = op.options(5)?;
    let kernel = height_and_width(&options, 3, 0, "filter size")?;
    let window = window(&options, Layout::ChannelsLast, None)?;
    Ok((
        Pool {
            pooling,
            kernel,
            window,
            ceil_mode: false,
        },
        options.get(5)?,
    ))
}

pub(super) fn max_pool_2d(op: &mut Lowering<'_, '_>) -> Result {
    let ((pool, activation), inputs) = (pool(op, Pooling::Max)?, op.inputs(1)?);
    op.activated(pool, inputs, activation)
}

pub(super) fn average_pool_2d(op: &mut Lowering<'_, '_>) -> Result {
    let ((pool, activation), inputs) = (pool(op, MEAN)?, op.inputs(1)?);
    op.activated(pool, inputs, activation)
}

pub(super) fn l2_pool_2d(op: &mut Lowering<'_, '_>) -> Result {
    op.refuse_if(op.is_quantized(), "this operator on int8");
    let ((pool, activation), inputs) = (pool(op, MEAN)?, op.inputs(1)?);
    let squares = op.b.step(Unary::Square, inputs)?;
    let means = op.b.step(pool, [squares])?;
    op.activated(Unary::Sqrt, [means], activation)
}
