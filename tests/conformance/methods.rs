//! The steps that are methods of `Tensor`.

// Named, so that it is also found from the CUDA checker, which borrows this file.
#[path = "families/mod.rs"]
mod families;

use std::collections::HashMap;

use demitasse::prelude::*;
use demitasse::{ConvOptions, Scalar};

use super::case::Step;
use super::player::Fault;

/// Calls the method that a step names. A write gives no tensor.
pub fn call<'c>(
    step: &Step,
    inputs: &[Tensor<'c>],
    tensors: &HashMap<String, Tensor<'c>>,
    float: DType,
) -> Result<Option<Tensor<'c>>, Fault> {
    let scalar = |name| step.get::<Scalar>(name);
    match (step.op(), inputs) {
        ("fill", [x]) => x.fill(scalar("value")?)?,
        ("assign", [x, y]) => x.assign(y)?,
        ("add_assign", [x, y]) => x.add_assign(y)?,
        ("sub_assign", [x, y]) => x.sub_assign(y)?,
        ("mul_assign", [x, y]) => x.mul_assign(y)?,
        ("div_assign", [x, y]) => x.div_assign(y)?,
        ("add_to", [x, a]) => x.add_to(a, scalar("alpha")?, scalar("beta")?)?,
        ("add_product", [x, a, b]) => x.add_product(a, b, scalar("alpha")?, scalar("beta")?)?,
        _ => match without_parameters(step.op(), inputs) {
            Some(result) => return Ok(Some(result?)),
            None => {
                return match with_parameters(step, inputs, float) {
                    Err(Fault::Unknown) => families::call(step, inputs, tensors, float),
                    result => result,
                }
                .map(Some);
            }
        },
    }
    Ok(None)
}

fn without_parameters<'c>(op: &str, inputs: &[Tensor<'c>]) -> Option<Result<Tensor<'c>>> {
    macro_rules! methods {
        ($($unary:ident)*; $($binary:ident)*) => {
            match (op, inputs) {
                $((stringify!($unary), [x]) => Some(x.$unary()),)*
                $((stringify!($binary), [x, y]) => Some(x.$binary(y)),)*
                ("where", [mask, a, b]) => Some(mask.where_cond(a, b)),
                _ => None,
            }
        };
    }
    methods! {
        detach copy contiguous neg abs exp log log1p sqrt rsqrt recip square sin cos tanh sigmoid relu gelu
        silu softplus erf sign floor ceil round sum_all;
        add sub mul div pow maximum minimum eq ne lt le gt ge matmul cross_entropy mse_loss bce_with_logits
    }
}

fn with_parameters<'c>(
    step: &Step,
    inputs: &[Tensor<'c>],
    float: DType,
) -> Result<Tensor<'c>, Fault> {
    let (axis, pair) = (
        || step.get::<isize>("axis"),
        || step.get::<[isize; 2]>("axes"),
    );
    let (axes, dims) = (
        || step.get::<Vec<isize>>("axes"),
        || step.get::<Vec<usize>>("dims"),
    );
    let (keep, scalar) = (|| step.get::<bool>("keep"), |name| step.get::<Scalar>(name));
    let sides = |name| step.get::<[usize; 2]>(name);
    Ok(match (step.op(), inputs) {
        ("slice", [x]) => x.slice_step(
            axis()?,
            step.get::<usize>("start")?..step.get("end")?,
            step.get("step")?,
        ),
        ("select", [x]) => x.select(axis()?, step.get("index")?),
        ("transpose", [x]) => x.transpose(pair()?[0], pair()?[1]),
        ("diagonal", [x]) => x.diagonal(pair()?[0], pair()?[1]),
        ("permute", [x]) => x.permute(axes()?),
        ("flip", [x]) => x.flip(axis()?),
        ("squeeze", [x]) => x.squeeze(axis()?),
        ("unsqueeze", [x]) => x.unsqueeze(axis()?),
        ("view", [x]) => x.view(dims()?),
        ("reshape", [x]) => x.reshape(dims()?),

        ("leaky_relu", [x]) => x.leaky_relu(step.get("slope")?),
        ("clamp", [x]) => x.clamp(scalar("min")?, scalar("max")?),
        ("powf", [x]) => x.powf(step.get("exponent")?),
        ("affine", [x]) => x.affine(scalar("scale")?, scalar("shift")?),
        ("cast", [x]) => x.cast(step.dtype(float)?),

        ("sum", [x]) => x.sum(axes()?, keep()?),
        ("mean", [x]) => x.mean(axes()?, keep()?),
        ("max", [x]) => x.max(axes()?, keep()?),
        ("min", [x]) => x.min(axes()?, keep()?),
        ("logsumexp", [x]) => x.logsumexp(axes()?, keep()?),
        ("var", [x]) => x.var(axes()?, keep()?, step.get("correction")?),
        ("argmax", [x]) => x.argmax(axis()?, false),
        ("argmin", [x]) => x.argmin(axis()?, false),
        ("cumsum", [x]) => x.cumsum(axis()?),
        ("softmax", [x]) => x.softmax(axis()?),
        ("log_softmax", [x]) => x.log_softmax(axis()?),
        ("layer_norm", [x, weight, bias]) => {
            x.layer_norm(weight.dims(), Some(weight), Some(bias), step.get("eps")?)
        }
        ("batch_norm", [x, weight, bias]) => {
            x.batch_norm(Some(weight), Some(bias), step.get("eps")?)
        }

        ("conv1d", [x, weight]) => x.conv1d(weight, None, conv_options(step)?),
        ("conv2d", [x, weight]) => x.conv2d(weight, None, conv_options(step)?),
        ("max_pool2d", [x]) => x.max_pool2d(sides("kernel")?, sides("stride")?),
        ("avg_pool2d", [x]) => x.avg_pool2d(sides("kernel")?, sides("stride")?),

        ("index_select", [x, index]) => x.index_select(axis()?, index),
        ("gather", [x, index]) => x.gather(axis()?, index),
        ("scatter_add", [x, index, source]) => x.scatter_add(axis()?, index, source),
        ("concat", parts) => Tensor::concat(parts, axis()?),
        ("stack", parts) => Tensor::stack(parts, axis()?),
        ("pad", [x]) => x.pad(axis()?, step.get("before")?, step.get("after")?),
        _ => return Err(Fault::Unknown),
    }?)
}

fn conv_options<const N: usize>(step: &Step) -> Result<ConvOptions<N>, String> {
    let per_axis = |name| step.get::<[usize; N]>(name);
    let options = ConvOptions::new()
        .stride(per_axis("stride")?)
        .padding(per_axis("padding")?);
    Ok(options
        .dilation(per_axis("dilation")?)
        .groups(step.get("groups")?))
}
