//! Derivatives along a direction, by two backward passes.

use super::{Backward, Graph};
use crate::context::records::GraphSet;
use crate::error::named;
use crate::{DType, Result, Tensor, error};

/// Gives `f(inputs)`, and how fast that changes as the inputs move along `tangents`: the product of
/// its Jacobian with them. Each tangent has its input's dims, dtype and device.
///
/// It works in a [`Graph`] of its own, so the inputs need not be tracked, and both results can be
/// differentiated in the graphs that are open. The operations of `f` need second derivatives.
///
/// ```
/// # let ctx = demitasse::context();
/// use demitasse::autograd::jvp;
///
/// let (x, direction) = (ctx.from_slice(&[1.0f32, 3.0], [2])?, ctx.full([2], 0.5)?);
/// let (y, slope) = jvp(|[x]| x.square(), [&x], [&direction])?;
/// assert_eq!((y.to_array::<f32, 2>()?, slope.to_array::<f32, 2>()?), ([1.0, 9.0], [1.0, 3.0]));
/// # Ok::<(), demitasse::Error>(())
/// ```
pub fn jvp<'c, const N: usize>(
    f: impl FnOnce(&[Tensor<'c>; N]) -> Result<Tensor<'c>>,
    inputs: [&Tensor<'c>; N],
    tangents: [&Tensor<'c>; N],
) -> Result<(Tensor<'c>, Tensor<'c>)> {
    const { assert!(N > 0, "jvp needs an input") };
    let ctx = inputs[0].context();
    let graph = &named(&"jvp", || ctx.new_graph("jvp"))?;
    // Under `no_grad` too.
    let _recording =
        (ctx.graphs).record_only(ctx.graphs.recording.get() | GraphSet::only(graph.place));

    let mut leaves = inputs.map(Tensor::clone);
    named(&"jvp", || {
        for (leaf, tangent) in leaves.iter_mut().zip(tangents) {
            check_tangent(leaf, tangent)?;
            // A base of its own, since the inputs may be views of one, or `f` may use one directly.
            *leaf = leaf.copy()?;
            graph.require_grad(leaf)?;
        }
        Ok(())
    })?;
    let output = f(&leaves)?;
    let slope = slope(graph, &output, leaves.each_ref(), tangents);
    Ok((output, slope.map_err(|error| error.during_pass(&"jvp"))?))
}

fn check_tangent<'c>(input: &Tensor<'c>, tangent: &Tensor<'c>) -> Result {
    tangent.check_on(input.context(), input.device())?;
    if tangent.dtype() != input.dtype() {
        let dtypes = (tangent.dtype(), input.dtype());
        return Err(error!(
            DType,
            "a tangent of {} for an input of {}", dtypes.0, dtypes.1
        ));
    }
    if tangent.dims() != input.dims() {
        let dims = (tangent.dims(), input.dims());
        return Err(error!(
            Shape,
            "a tangent of {} for an input of {}", dims.0, dims.1
        ));
    }
    Ok(())
}

/// Backward from a seed `u` gives `Jᵀu`. Its dot product with the tangents `v` is linear in `u`, with
/// the gradient `Jv`.
fn slope<'c, const N: usize>(
    graph: &Graph<'c>,
    output: &Tensor<'c>,
    leaves: [&Tensor<'c>; N],
    tangents: [&Tensor<'c>; N],
) -> Result<Tensor<'c>> {
    let (ctx, slope, seed) = (graph.ctx, output.zeros_like()?, output.zeros_like()?);
    graph.require_grad(&seed)?;
    let first = Backward::of(output).graph(graph).seed(&seed);
    let gradients = first.create_graph(true).grad(leaves)?;

    // A sum has one dtype, so inputs of several take a second pass for each.
    for &dtype in DType::ALL {
        let mut terms = (gradients.iter().zip(tangents)).filter(|(_, it)| it.dtype() == dtype);
        let scalar = |device| ctx.with_defaults((dtype, device), || ctx.zeros([]));
        let total = terms.try_fold(None, |total, (gradient, tangent)| {
            let dot = scalar(tangent.device())?;
            dot.add_product(gradient, tangent, 1, 0)?;
            let total = total.map_or_else(|| scalar(output.device()), Ok)?;
            total.add_floats(&dot.to_device(output.device())?, 1.0)?;
            Result::<_>::Ok(Some(total))
        })?;
        if let Some(total) = total {
            let second = Backward::of(&total).graph(graph).retain_graph(true);
            slope.add_floats(&second.grad([&seed])?[0], 1.0)?;
        }
    }
    Ok(slope)
}
