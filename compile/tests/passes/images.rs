//! Random convolutional networks with enough channels for the CPU to pack their frozen weights.

use std::cell::RefCell;

use demitasse::prelude::*;
use demitasse::{ConvOptions, Device, Padding, PoolOptions};

use crate::rig::watched_on;
use crate::trial::{Course, TABLE_BYTES, Trace, trace};

const CHANNELS: usize = 16;
const LAYERS: usize = 5;

/// Filters that are 3×3, 1×1, depthwise and for two joined maps, and a bias.
const WEIGHTS: [&[usize]; 5] = [
    &[CHANNELS, CHANNELS, 3, 3],
    &[CHANNELS, CHANNELS, 1, 1],
    &[CHANNELS, 1, 3, 3],
    &[CHANNELS, 2 * CHANNELS, 1, 1],
    &[CHANNELS],
];

/// Each layer keeps the dims of `x`. `earlier` is any of the values before it.
fn layer<'c>(
    [x, earlier]: [&Tensor<'c>; 2],
    [full, pointwise, depthwise, joining, bias]: &[Tensor<'c>; 5],
    below: &dyn Fn(usize) -> usize,
) -> Result<Tensor<'c>> {
    let (same, bias_or_none) = (
        ConvOptions::new().pad(Padding::Same),
        (below(2) == 0).then_some(bias),
    );
    let pool = PoolOptions::new([2 + below(2), 3])
        .stride(1)
        .pad(Padding::Same);
    let y = match below(13) {
        0 => x.conv2d(full, bias_or_none, same)?,
        1..3 => x.conv2d(pointwise, bias_or_none, same)?,
        3..5 => x.conv2d(depthwise, bias_or_none, same.groups(CHANNELS))?,
        5 => Tensor::concat(&[&x.relu()?, earlier], 1)?.conv2d(joining, bias_or_none, same)?,
        6 => x.max_pool2d_with(pool)?,
        7 => x.avg_pool2d_with(pool.count_include_pad(below(2) == 0))?,
        8 => x.mul(x.mean([2, 3], true)?.conv2d(pointwise, Some(bias), same)?)?,
        // Work that needs the channels first, or has them last of its own accord.
        9 => x
            .reshape([x.dim(0)?, x.numel() / x.dim(0)?])?
            .softmax(1)?
            .reshape(x.dims())?,
        10 => x.permute([0, 2, 3, 1])?.add(bias)?.permute([0, 3, 1, 2])?,
        11 => x.conv2d(&pointwise.cast(DType::BF16)?, bias_or_none, same)?,
        _ => {
            let rows = x.reshape([x.dim(0)?, CHANNELS, x.dim(2)? * x.dim(3)?])?;
            let y = rows.conv1d(&pointwise.select(3, 0)?, bias_or_none, ConvOptions::new())?;
            y.max_pool1d_with(PoolOptions::new(3).stride(1).pad(Padding::Same))?
                .reshape(x.dims())?
        }
    };
    match below(6) {
        0 => y.relu(),
        1 => y.add(earlier)?.relu(),
        2 => y.clamp(-0.25, 0.5),
        3 => y.mul(y.sigmoid()?),
        4 => y.mul(bias.reshape([CHANNELS, 1, 1])?),
        _ => Ok(y),
    }
}

pub fn network(bytes: &[u8], device: &dyn Device, course: Course) -> Trace {
    let outcome = watched_on(device, TABLE_BYTES, |ctx, _| {
        let mut rng = Rng::new(7);
        let mut draw = |dims: &[usize]| ctx.uniform(dims, -0.3, 0.3, &mut rng);
        let weights = WEIGHTS.map(|dims| draw(dims).unwrap());
        let dims = [[1, CHANNELS, 5, 7], [2, CHANNELS, 2, 3]][usize::from(bytes[0] % 2)];
        let inputs = [draw(&dims)?];
        let step = |_: &mut (), inputs: &[_]| {
            let choices = RefCell::new(bytes[1..].iter());
            let below = |count| {
                choices
                    .borrow_mut()
                    .next()
                    .map_or(0, |&it| usize::from(it) % count)
            };
            let mut values = inputs.to_vec();
            for last in 0..LAYERS {
                values.push(layer(
                    [&values[last], &values[below(last + 1)]],
                    &weights,
                    &below,
                )?);
            }
            Ok(values.split_off(LAYERS - below(2)))
        };
        trace(course, (&weights, &mut ()), &inputs, step, |_, round| {
            [&inputs[0], &weights[round]]
                .iter()
                .try_for_each(|it| it.assign(&draw(it.dims())?))
        })
    });
    outcome.unwrap()
}
