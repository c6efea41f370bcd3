//! Quantised layers that multiply bytes, against the same layers in float.

use demitasse::prelude::*;
use demitasse_import::Result;

use crate::writer::*;

/// Bytes in no order that a layer could depend on, which start with both extremes.
fn bytes(dims: &[i64]) -> Vec<i64> {
    let scattered = (2..dims.iter().product()).map(|at: i64| at * at * 37 % 256);
    [0, 255].into_iter().chain(scattered).collect()
}

/// `x` as levels `q`, a weight of u8 levels `w`, and its scales and zero points at `count` places.
/// Scales are powers of two, so that short sums are exact in float too.
fn factors(x: &[i64], weight: &[i64], count: i64) -> Graph {
    let dims = Vec::from_iter(x.iter().map(i64::to_string)).join(" ");
    let scales = Vec::from_iter((0..count).map(|place| 0.25 / (1 << place) as f32));
    of_x(&dims)
        .floats("half", &[], &[0.5])
        .ints("middle", U8, &[], &[100])
        .ints("w", U8, weight, &bytes(weight))
        .floats("scales", &[count], &scales)
        .ints("zeros", U8, &[count], &bytes(&[count]))
        .node(node("QuantizeLinear", "x half middle", "q"))
}

/// The graph with the weight's scales along `axis`, ready for a layer on `h` and `weight`.
fn dequantized(x: &[i64], weight: &[i64], axis: usize) -> Graph {
    factors(x, weight, weight[axis])
        .node(node("DequantizeLinear", "q half middle", "h"))
        .node(node("DequantizeLinear", "w scales zeros", "weight").with_int("axis", axis as i64))
}

/// A tracked input holds its levels as floats, and so keeps every layer off the kernels for bytes.
#[track_caller]
fn assert_same_in_float(graph: Graph, dims: &[i64]) -> Result {
    let model = graph.output("y").load();
    let reals = Vec::from_iter(bytes(dims).iter().map(|&byte| (byte - 100) as f32 / 2.0));
    let dims = Vec::from_iter(dims.iter().map(|&dim| dim as usize));
    let x = demitasse::context().from_slice(&reals, &dims)?;
    let on_bytes = model.run(&[&x])?.remove(0);
    let in_float = model.forward(&[&x.require_grad()?])?.remove(0);
    assert!(in_float.requires_grad());
    assert_eq!(on_bytes.dims(), in_float.dims());
    assert_eq!(on_bytes.to_vec::<f32>()?, in_float.to_vec::<f32>()?);
    Ok(())
}

/// The dims of an input and of a weight, with a convolution of them by a node that takes `inputs`.
fn convolutions(operator: &str, inputs: &str, output: &str) -> [(Vec<i64>, Vec<i64>, Message); 4] {
    let conv = || node(operator, inputs, output);
    let uneven = conv().with_ints("pads", &[1, 0, 2, 3]).with_int("group", 2);
    let depthwise = conv().with_text("auto_pad", "SAME_LOWER");
    let strided = conv().with_ints("strides", &[2]).with_ints("pads", &[3, 1]);
    [
        (vec![2, 4, 5, 6], vec![6, 2, 3, 2], uneven),
        (
            vec![1, 3, 4, 5],
            vec![3, 1, 2, 2],
            depthwise.with_int("group", 3),
        ),
        (
            vec![2, 3, 9],
            vec![5, 3, 3],
            strided.with_ints("dilations", &[2]),
        ),
        (
            vec![1, 2, 7],
            vec![3, 2, 2],
            conv().with_text("auto_pad", "SAME_UPPER"),
        ),
    ]
}

#[test]
fn convolutions_of_one_or_two_axes_are_the_same_on_bytes() -> Result {
    for (x, weight, conv) in convolutions("Conv", "h weight", "y") {
        assert_same_in_float(dequantized(&x, &weight, 0).node(conv), &x)?;
    }
    let inputs = "q half middle w scales zeros coarse middle";
    for (x, weight, conv) in convolutions("QLinearConv", inputs, "levels") {
        let graph = (factors(&x, &weight, weight[0]).floats("coarse", &[], &[64.0]))
            .node(conv)
            .node(node("DequantizeLinear", "levels coarse middle", "y"));
        assert_same_in_float(graph, &x)?;
    }
    Ok(())
}

/// In a square weight only the axis tells the scales of outputs from those of terms.
#[test]
fn a_weight_s_scales_may_lie_along_either_axis() -> Result {
    for axis in [0, 1] {
        let matmul = dequantized(&[2, 3, 4], &[4, 4], axis).node(node("MatMul", "h weight", "y"));
        assert_same_in_float(matmul, &[2, 3, 4])?;
        let gemm = dequantized(&[3, 4], &[4, 4], axis)
            .floats("bias", &[4], &[1.0, -2.0, 0.5, 8.0])
            .node(node("Gemm", "h weight bias", "y").with_int("transB", 1));
        assert_same_in_float(gemm, &[3, 4])?;
    }
    Ok(())
}

#[test]
fn an_input_may_have_several_scales_or_zero_points() -> Result {
    for numbers in ["scales middle", "half zeros"] {
        let graph = factors(&[2, 4], &[4, 4], 4)
            .node(node("DequantizeLinear", &format!("q {numbers}"), "h"))
            .node(node("DequantizeLinear", "w scales zeros", "weight"))
            .node(node("MatMul", "h weight", "y"));
        assert_same_in_float(graph, &[2, 4])?;
    }
    Ok(())
}

/// The greatest products of levels fill an i32 after 33,025 terms.
#[test]
fn a_dequantized_sum_never_wraps() {
    for terms in [33_025, 33_026] {
        let model = of_x(&format!("1 {terms}"))
            .floats("one", &[], &[1.0])
            .ints("w", U8, &[terms as i64, 1], &vec![255; terms])
            .node(node("QuantizeLinear", "x one", "q"))
            .node(node("DequantizeLinear", "q one", "h"))
            .node(node("DequantizeLinear", "w one", "weight"))
            .node(node("MatMul", "h weight", "y"))
            .output("y")
            .load();
        let sum = run(&model, &vec![255.0; terms], &[1, terms]).0[0];
        let exact = (255 * 255 * terms) as f32;
        assert!((sum / exact - 1.0).abs() < 1e-3, "{sum} for {exact}");
    }
}
