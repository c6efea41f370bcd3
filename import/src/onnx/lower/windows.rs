//! Convolutions and pools.

use super::dequantized::apply_layer;
use super::volumes::Volume;
use crate::error::Result;
use crate::onnx::formula::Formula;
use crate::onnx::node::{Node, missing};
use crate::operator::{Operator, Role};
use crate::ops::{Conv, ConvTranspose, Layout, Pads, Pool, Pooling, Reduction, Window};

fn window(node: &mut Node) -> Result<Window> {
    let (stride, dilation) = (node.sizes("strides", 1)?, node.sizes("dilations", 1)?);
    let amounts = node.sizes("pads", 0)?;
    ensure!(
        amounts.len() % 2 == 0,
        Format,
        "pads needs two numbers for each axis"
    );
    let (before, after) = amounts.split_at(amounts.len() / 2);
    let sides = Pads::Sides(
        before
            .iter()
            .zip(after)
            .map(|(&before, &after)| [before, after])
            .collect(),
    );
    let (none, upper, lower) = (Pads::Sides(Vec::new()), Pads::Same, Pads::SameLower);
    let ways = [
        ("NOTSET", &sides),
        ("VALID", &none),
        ("SAME_UPPER", &upper),
        ("SAME_LOWER", &lower),
    ];
    let pads = node.choice("auto_pad", &ways)?.clone();
    ensure!(
        pads == sides || amounts.iter().all(|&it| it == 0),
        Format,
        "it has both pads and auto_pad"
    );
    Ok(Window {
        layout: Layout::ChannelsFirst,
        stride,
        dilation,
        pads,
    })
}

/// An operator for windows over `axes` axes.
fn over<O: Operator>(axes: usize, operator: O) -> Result<Box<dyn Operator>>
where
    Volume<O>: Operator,
{
    match axes {
        ..=2 => Ok(Box::new(operator)),
        3 => Ok(Box::new(Volume(operator))),
        _ => Err(fault!(Unsupported, "windows over {axes} axes")),
    }
}

/// Checks that the kernel which a node states is that of its weight, the input at `place`. Gives its
/// number of axes, or 0 if that is not known yet.
fn kernel_axes(node: &mut Node, place: usize) -> Result<usize> {
    let kernel = node.sizes("kernel_shape", 1)?;
    let declared = node.builder.slot(node.input(place)?).dims.as_ref();
    let axes = declared.map_or(kernel.len(), |dims| dims.len().saturating_sub(2));
    let check = move |weight: &[usize]| {
        let fits = kernel.is_empty() || weight.get(2..) == Some(&kernel);
        ensure!(
            fits,
            Shape,
            "kernel_shape is {kernel:?}, but the weight is {weight:?}"
        );
        Ok(())
    };
    if let Some(weight) = node.contents(place) {
        return check(weight.dims()).map(|()| axes);
    }
    let checked = Formula::new(&[], move |call| {
        check(call.dims(0)?)?;
        Ok(call.plain(0)?.into())
    });
    node.inputs[place] = Some(node.step(checked, [node.input(place)?])?);
    Ok(axes)
}

/// The convolution that a node's attributes describe. Its weight is the input at `weight`.
pub(super) fn convolution(node: &mut Node, weight: usize) -> Result<Box<dyn Operator>> {
    let (window, groups) = (window(node)?, node.count("group", Some(1))?);
    over(kernel_axes(node, weight)?, Conv { window, groups })
}

pub(crate) fn conv(node: &mut Node) -> Result {
    let conv = convolution(node, 1)?;
    apply_layer(node, conv)
}

pub(crate) fn conv_transpose(node: &mut Node) -> Result {
    let (window, groups, axes) = (
        window(node)?,
        node.count("group", Some(1))?,
        kernel_axes(node, 1)?,
    );
    let (output_padding, lengths) = (
        node.sizes("output_padding", 0)?,
        node.sizes("output_shape", 1)?,
    );
    if lengths.is_empty() {
        return node.apply_boxed(over(
            axes,
            ConvTranspose {
                window,
                groups,
                output_padding,
            },
        )?);
    }
    // The padding is then whatever gives those lengths.
    node.compute(&[Role::Data, Role::Weight, Role::Bias], move |call| {
        let (input, weight) = (call.dims(0)?, call.dims(1)?);
        let axes = input.len().saturating_sub(2);
        let fits = weight.len() == input.len() && [axes, axes + 2].contains(&lengths.len());
        ensure!(
            fits,
            Shape,
            "{input:?} and the weight {weight:?} cannot give the lengths {lengths:?}"
        );
        let (mut sides, mut extras) = (Vec::new(), Vec::new());
        for (axis, &wanted) in lengths[lengths.len() - axes..].iter().enumerate() {
            let option = |list: &[usize], default| list.get(axis).copied().unwrap_or(default);
            let starts = input[2 + axis]
                .saturating_sub(1)
                .saturating_mul(option(&window.stride, 1));
            let reach = weight[2 + axis]
                .saturating_sub(1)
                .saturating_mul(option(&window.dilation, 1));
            let extra = option(&output_padding, 0);
            let uncut = starts.saturating_add(reach).saturating_add(1 + extra);
            let cut = uncut.saturating_sub(wanted);
            let before = if window.pads == Pads::Same {
                cut / 2
            } else {
                cut.div_ceil(2)
            };
            sides.push([before, cut - before]);
            extras.push(extra + wanted.saturating_sub(uncut));
        }
        let window = Window {
            pads: Pads::Sides(sides),
            ..window.clone()
        };
        over(
            axes,
            ConvTranspose {
                window,
                groups,
                output_padding: extras,
            },
        )?
        .run(call)
    })
}

fn pool(node: &mut Node, pooling: Pooling) -> Result<Pool> {
    let kernel = node.sizes("kernel_shape", 1)?;
    if kernel.is_empty() {
        return Err(missing("kernel_shape"));
    }

    Ok(Pool {
        pooling,
        kernel,
        window: window(node)?,
        ceil_mode: node.flag("ceil_mode", false)?,
    })
}

pub(crate) fn max_pool(node: &mut Node) -> Result {
    // It bears only on the indexes, which PyTorch asks for even where nothing reads them.
    node.flag("storage_order", false)?;
    for indexes in node.outputs.split_off(1) {
        node.withhold(indexes, "the indexes that a MaxPool gives");
    }
    let pool = pool(node, Pooling::Max)?;
    node.apply_boxed(over(pool.kernel.len(), pool)?)
}

pub(crate) fn average_pool(node: &mut Node) -> Result {
    let counts_padding = node.flag("count_include_pad", false)?;
    let pool = pool(node, Pooling::Mean { counts_padding })?;
    // Where a last window overhangs the padding, the tests of ONNX 1.17 count its taps there, and
    // ONNX Runtime does not. PyTorch sides with ONNX Runtime, but has no pool with dilation.
    let is_dilated = pool.window.dilation.iter().any(|&dilation| dilation > 1);
    let is_in_doubt = is_dilated && counts_padding && pool.ceil_mode;
    let (kernel, window) = (pool.kernel.clone(), pool.window.clone());
    let pool = over(kernel.len(), pool)?;
    if !is_in_doubt {
        return node.apply_boxed(pool);
    }
    node.compute(&[], move |call| {
        let pooled = pool.run(call)?;
        ensure!(
            !overhangs(&window, &kernel, call.dims(0)?, pooled.0[0].dims()),
            Unsupported,
            "count_include_pad with a dilated window that overhangs, on which runtimes differ"
        );
        Ok(pooled)
    })
}

/// Whether a last window reaches past the padding, in a pool that turned the dims `input` into `output`.
fn overhangs(window: &Window, kernel: &[usize], input: &[usize], output: &[usize]) -> bool {
    let Pads::Sides(sides) = &window.pads else {
        return false;
    };
    kernel.iter().enumerate().any(|(axis, taps)| {
        let padding: usize = sides.get(axis).into_iter().flatten().sum();
        let start = (output[2 + axis] - 1) * window.stride.get(axis).unwrap_or(&1);
        start + (taps - 1) * window.dilation[axis] >= input[2 + axis] + padding
    })
}

pub(crate) fn lp_pool(node: &mut Node) -> Result {
    let p = node.count("p", Some(2))? as f64;
    // A mean over whole windows, times their size, is a sum.
    node.only_default("ceil_mode", 0)?;
    let pool = pool(
        node,
        Pooling::Mean {
            counts_padding: true,
        },
    )?;
    let taps: f64 = pool.kernel.iter().map(|&len| len as f64).product();
    let powers = node.step(Formula::of_one(move |x| x.abs()?.powf(p)), [node.input(0)?])?;
    let means = node.step_as(
        |node| node.apply_boxed(over(pool.kernel.len(), pool)?),
        vec![Some(powers)],
    )?;
    node.finish(
        Formula::of_one(move |means| means.mul(taps)?.powf(1.0 / p)),
        [means],
    )
}

pub(crate) fn global_pool(node: &mut Node, reduction: Reduction) -> Result {
    node.map(move |x| match x.rank() as isize {
        ..=2 => Ok(x.clone()),
        rank => reduction.of(x, &(2..rank).collect::<Vec<_>>(), true),
    })
}
