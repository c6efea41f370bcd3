//! Windows over three axes, made of those over two. Inputs are `[batch, channels, depth, height, width]`.

use demitasse_core::{DType, Tensor};

use crate::error::Result;
use crate::limits;
use crate::onnx::formula::run_on;
use crate::operator::{Call, Operator, Outputs, Role};
use crate::ops::{Conv, ConvTranspose, Pads, Pool, Window};

/// An operator whose options have three numbers each.
#[derive(Debug)]
pub(super) struct Volume<O>(pub O);

fn five_dims(tensor: &Tensor<'_>) -> Result<[usize; 5]> {
    let dims = tensor.dims();
    dims.try_into()
        .map_err(|_| fault!(Shape, "{dims:?} must have five axes"))
}

/// An option's number for the depth, and those for the other two axes.
fn split<T: Copy>(list: &[T], default: T) -> Result<(T, Vec<T>)> {
    match *list {
        [] => Ok((default, Vec::new())),
        [depth, height, width] => Ok((depth, vec![height, width])),
        _ => Err(fault!(
            Shape,
            "an option has {} numbers for 3 axes",
            list.len()
        )),
    }
}

/// The window along the depth, beside an axis that it leaves as it is, and the window over a plane.
fn split_window(window: &Window) -> Result<[Window; 2]> {
    let (stride, dilation) = (split(&window.stride, 1)?, split(&window.dilation, 1)?);
    let pads = match &window.pads {
        Pads::Sides(sides) => {
            split(sides, [0; 2]).map(|it| (Pads::Sides(vec![it.0, [0; 2]]), Pads::Sides(it.1)))?
        }
        same => (same.clone(), same.clone()),
    };
    let layout = window.layout;
    Ok([
        Window {
            layout,
            stride: vec![stride.0, 1],
            dilation: vec![dilation.0, 1],
            pads: pads.0,
        },
        Window {
            layout,
            stride: stride.1,
            dilation: dilation.1,
            pads: pads.1,
        },
    ])
}

/// From a window's first tap along the depth to its last.
fn reach(depth: &Window, taps: usize) -> usize {
    (taps - 1)
        .saturating_mul(depth.dilation[0])
        .saturating_add(1)
}

/// The padding along the depth. If it is to keep the size, there is `total` of it.
fn sides(depth: &Window, total: usize) -> [usize; 2] {
    match &depth.pads {
        Pads::Sides(sides) => sides[0],
        Pads::Same => [total / 2, total.div_ceil(2)],
        Pads::SameLower => [total.div_ceil(2), total / 2],
    }
}

/// The depth of each tap of each window, as a vector.
fn tap_depths<'c>(
    call: &Call<'_, 'c>,
    depth: &Window,
    windows: usize,
    taps: usize,
) -> Result<Tensor<'c>> {
    let steps = |count: usize, step| {
        call.ctx
            .with_defaults(DType::I32, || call.ctx.arange(0, count, 1)?.mul(step))
    };
    let starts = steps(windows, depth.stride[0])?.unsqueeze(1)?;
    Ok(starts.add(steps(taps, depth.dilation[0])?)?.flatten(0, 1)?)
}

fn with_bias<'c>(call: &Call<'_, 'c>, sums: Tensor<'c>) -> Result<Outputs<'c>> {
    Ok(match call.optional(2, Call::tensor)? {
        Some(bias) => sums.add(bias.reshape([sums.dim(1)?, 1, 1, 1])?)?.into(),
        None => sums.into(),
    })
}

/// The planes under a window become channels, and the windows a batch.
impl Operator for Volume<Conv> {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        let (x, weight, [depth, window]) = (
            call.tensor(0)?,
            call.tensor(1)?,
            split_window(&self.0.window)?,
        );
        let ([batch, channels, planes, height, width], [filters, _, taps, ..]) =
            (five_dims(&x)?, five_dims(&weight)?);
        let (stride, reach) = (depth.stride[0], reach(&depth, taps));
        let [before, after] = sides(&depth, reach.saturating_sub((planes - 1) % stride + 1));
        let padded = limits::numel(&[planes.saturating_add(before).saturating_add(after)])?;
        ensure!(
            reach <= padded,
            Shape,
            "a window of {reach} does not fit a depth of {padded}"
        );
        let windows = (padded - reach) / stride + 1;
        let dims = [batch, channels, windows, taps, height, width];
        limits::numel(&dims)?;

        let gathered = x
            .pad(2, before, after)?
            .index_select(2, &tap_depths(call, &depth, windows, taps)?)?;
        let images = gathered.reshape(dims)?.transpose(1, 2)?.reshape([
            batch * windows,
            channels * taps,
            height,
            width,
        ])?;
        let sums = run_on(
            &Conv {
                window,
                groups: self.0.groups,
            },
            &[&images, &weight.flatten(1, 2)?],
        )?;
        with_bias(
            call,
            sums.reshape([batch, windows, filters, sums.dim(2)?, sums.dim(3)?])?
                .transpose(1, 2)?,
        )
    }

    fn role(&self, input: usize) -> Role {
        self.0.role(input)
    }

    fn multiply_adds(&self, call: &Call<'_, '_>, output: &[usize]) -> Result<u64> {
        self.0.multiply_adds(call, output)
    }
}

/// Each plane gives one for each tap, and those that fall at one depth are added.
impl Operator for Volume<ConvTranspose> {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        let (x, weight, [depth, window]) = (
            call.tensor(0)?,
            call.tensor(1)?,
            split_window(&self.0.window)?,
        );
        let ([batch, _, planes, ..], [_, _, taps, ..]) = (five_dims(&x)?, five_dims(&weight)?);
        let (extra, output_padding) = split(&self.0.output_padding, 0)?;
        let same = limits::numel(&[planes, depth.stride[0]])?;
        let uncut = (same - depth.stride[0])
            .saturating_add(reach(&depth, taps))
            .saturating_add(extra);
        let [before, after] = sides(&depth, uncut.saturating_sub(same));
        let kept = match depth.pads {
            Pads::Sides(_) => uncut.saturating_sub(before).saturating_sub(after),
            _ => same,
        };

        let plane = ConvTranspose {
            window,
            groups: self.0.groups,
            output_padding,
        };
        let spread = run_on(
            &plane,
            &[&x.transpose(1, 2)?.flatten(0, 1)?, &weight.flatten(1, 2)?],
        )?;
        let (filters, height, width) = (spread.dim(1)? / taps, spread.dim(2)?, spread.dim(3)?);
        let spread = spread
            .reshape([batch, planes, filters, taps, height, width])?
            .transpose(1, 2)?;
        let dims = [
            batch,
            filters,
            uncut.max(before.saturating_add(kept)),
            height,
            width,
        ];
        limits::numel(&dims)?;
        let sums = x.new_zeros(dims)?.index_add(
            2,
            &tap_depths(call, &depth, planes, taps)?,
            &spread.flatten(2, 3)?,
        )?;
        with_bias(call, sums.narrow(2, before, kept)?)
    }

    fn role(&self, input: usize) -> Role {
        self.0.role(input)
    }

    fn multiply_adds(&self, call: &Call<'_, '_>, output: &[usize]) -> Result<u64> {
        self.0.multiply_adds(call, output)
    }
}

/// Each plane is pooled, and then the depth.
impl Operator for Volume<Pool> {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        let (x, [depth, plane]) = (call.tensor(0)?, split_window(&self.0.window)?);
        let ([batch, channels, planes, ..], (taps, kernel)) =
            (five_dims(&x)?, split(&self.0.kernel, 1)?);
        let pool = |kernel, window, x| {
            run_on(
                &Pool {
                    kernel,
                    window,
                    ..self.0
                },
                &[&x],
            )
        };
        let pooled = pool(kernel, plane, x.flatten(1, 2)?)?;
        let (height, width) = (pooled.dim(2)?, pooled.dim(3)?);
        let pooled = pool(
            vec![taps, 1],
            depth,
            pooled.reshape([batch, channels, planes, height * width])?,
        )?;
        Ok(pooled
            .reshape([batch, channels, pooled.dim(2)?, height, width])?
            .into())
    }
}
