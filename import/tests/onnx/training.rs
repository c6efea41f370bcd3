//! What can be trained in an ONNX model, and the gradients of its quantised forms.

use demitasse::prelude::*;
use demitasse_import::Result;

use crate::writer::*;

#[test]
fn weights_that_were_stored_once_for_being_equal_train_apart() -> Result {
    let mut model = of_x("2")
        .floats("scale", &[2], &[1.0; 2])
        .node(node("Identity", "scale", "shift"))
        .node(node("Mul", "x scale", "h"))
        .node(node("Add", "h shift", "y"))
        .output("y")
        .load();
    let (scale, shift) = (
        model.unfreeze_weight("scale")?,
        model.unfreeze_weight("shift")?,
    );
    let x = demitasse::context().from_slice(&[3f32, 4.0], [2])?;
    model.forward(&[&x])?[0].sum_all()?.backward()?;
    assert_eq!(scale.grad()?.to_vec::<f32>()?, [3.0, 4.0]);
    assert_eq!(shift.grad()?.to_vec::<f32>()?, [1.0, 1.0]);
    Ok(())
}

/// With the levels `q` of `x` in halves, and the levels `w` of 1, 2 and 3 in quarters.
fn quantized() -> Graph {
    of_x("1 3")
        .floats("half", &[], &[0.5])
        .floats("quarter", &[], &[0.25])
        .ints("middle", U8, &[], &[128])
        .ints("zero", I8, &[], &[0])
        .ints("w", I8, &[3, 1], &[4, 8, 12])
        .node(node("QuantizeLinear", "x half middle", "q"))
}

/// The output and the gradient for an input whose last element is past the levels' range.
fn output_and_gradient(model: &demitasse_import::Model<'static>) -> Result<(f32, Vec<f32>)> {
    let x = demitasse::context().from_slice(&[1.1f32, -0.4, -70.0], [1, 3])?;
    let frozen = model.run(&[&x])?[0].item::<f32>()?;
    let y = model.forward(&[&x.require_grad()?])?.remove(0);
    assert_eq!(y.item::<f32>()?, frozen);
    y.sum_all()?.backward()?;
    Ok((frozen, x.grad()?.to_vec()?))
}

#[test]
fn gradients_pass_through_pairs_of_quantize_and_dequantize() -> Result {
    let mut model = quantized()
        .node(node("DequantizeLinear", "q half middle", "h"))
        .node(node("DequantizeLinear", "w quarter zero", "weight"))
        .node(node("MatMul", "h weight", "y"))
        .output("y")
        .load();
    assert_eq!(output_and_gradient(&model)?, (-192.0, vec![1.0, 2.0, 0.0]));
    let weight = model.unfreeze_weight("weight")?;
    assert_eq!(weight.to_vec::<f32>()?, [1.0, 2.0, 3.0]);
    output_and_gradient(&model)?;
    assert_eq!(weight.grad()?.to_vec::<f32>()?, [1.0, -0.5, -64.0]);
    Ok(())
}

#[test]
fn gradients_pass_through_a_product_of_levels() -> Result {
    let model = quantized()
        .floats("four", &[], &[4.0])
        .node(node(
            "QLinearMatMul",
            "q half middle w quarter zero four middle",
            "levels",
        ))
        .node(node("DequantizeLinear", "levels four middle", "y"))
        .output("y")
        .load();
    assert_eq!(output_and_gradient(&model)?, (-192.0, vec![1.0, 2.0, 0.0]));
    Ok(())
}

#[test]
fn gradients_pass_through_dynamic_quantisation_which_clips_nothing() -> Result {
    let model = quantized()
        .node(node("DynamicQuantizeLinear", "x", "levels scale level"))
        .node(node("MatMulInteger", "levels w level zero", "sums"))
        .node(node("Cast", "sums", "reals").with_int("to", F32))
        .node(node("Mul", "scale quarter", "both"))
        .node(node("Mul", "reals both", "y"))
        .output("y")
        .load();
    let (_, gradient) = output_and_gradient(&model)?;
    assert!(
        gradient
            .iter()
            .zip([1.0, 2.0, 3.0])
            .all(|(a, b)| (a - b).abs() < 1e-6),
        "{gradient:?}"
    );
    Ok(())
}

#[test]
fn a_last_layer_of_levels_is_replaced_by_one_that_takes_their_real_numbers() -> Result {
    let operator = quantized().floats("four", &[], &[4.0]).node(node(
        "QLinearMatMul",
        "q half middle w quarter zero four middle",
        "y",
    ));
    let dynamic = quantized()
        .node(node("DynamicQuantizeLinear", "x", "levels scale level"))
        .node(node("MatMulInteger", "levels w level zero", "sums"))
        .node(node("Cast", "sums", "y").with_int("to", F32));
    let x = demitasse::context().from_slice(&[1.1f32, -0.4, -70.0], [1, 3])?;
    for (graph, seen) in [
        (operator, [1.0, -0.5, -64.0]),
        (dynamic, [1.1, -0.4, -70.0]),
    ] {
        let mut model = graph.output("y").load();
        model.replace_last_layer(2, &mut demitasse::nn::Blank::new())?;
        model.forward(&[&x])?[0].sum_all()?.backward()?;
        let gradient = model.unfreeze_weight("head.weight")?.grad()?;
        assert_eq!(gradient.to_vec::<f32>()?, [seen, seen].concat());
        assert_eq!(model.describe()?.weights.len(), 2);
    }
    Ok(())
}

#[test]
fn outputs_keep_the_dtypes_of_the_file_in_training() -> Result {
    let graph = quantized().node(node("DequantizeLinear", "w quarter zero", "weight"));
    let model = graph
        .declared_output("q", U8, "1 3")
        .output("weight")
        .load();
    let x = demitasse::context()
        .from_slice(&[1.1f32, -0.4, -70.0], [1, 3])?
        .require_grad()?;
    let outputs = model.run(&[&x])?;
    assert_eq!(outputs[0].to_vec::<u8>()?, [130, 127, 0]);
    assert_eq!(outputs[1].to_vec::<f32>()?, [1.0, 2.0, 3.0]);
    Ok(())
}

#[test]
fn the_norm_of_zeros_has_a_gradient_of_zero() -> Result {
    let model = of_x("2 2")
        .node(node("ReduceL2", "x", "y").with_ints("axes", &[1]))
        .output("y")
        .load();
    let x = demitasse::context()
        .from_slice(&[0f32, 0.0, 0.0, -2.0], [2, 2])?
        .require_grad()?;
    model.forward(&[&x])?[0].sum_all()?.backward()?;
    assert_eq!(x.grad()?.to_vec::<f32>()?, [0.0, 0.0, 0.0, -1.0]);
    Ok(())
}
