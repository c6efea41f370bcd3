//! Forms on which ONNX's tests and ONNX Runtime differ. What exporters write follows ONNX Runtime,
//! and the rest is refused.

use crate::writer::*;

const DIFFER: &str = "on which runtimes differ";
const RAMP: [f32; 5] = [0.0, 1.0, 2.0, 3.0, 4.0];

fn resize(graph: Graph, coordinates: &str) -> Graph {
    let resize = node("Resize", "x", "y").bytes(1, "").bytes(1, "scales");
    let resize = resize
        .with_text("mode", "linear")
        .with_text("coordinate_transformation_mode", coordinates);
    graph.node(resize).output("y")
}

#[test]
fn stored_scales_align_the_corners_of_the_rounded_length() {
    let stored = of_x("length").floats("scales", &[1], &[0.5]);
    let model = resize(stored, "align_corners").load();
    assert_eq!(run(&model, &RAMP, &[5]).0, [0.0, 4.0]);

    let model = resize(of_x("5").input("scales", F32, "1"), "align_corners").load();
    let vector = |values: &[f32]| {
        demitasse::context()
            .from_slice(values, [values.len()])
            .unwrap()
    };
    let scaled = |scale| model.run(&[&vector(&RAMP), &vector(&[scale])]);
    assert_eq!(scaled(2.0).unwrap()[0].dims(), [10]);
    assert_says(&scaled(0.5).unwrap_err(), DIFFER);
}

#[test]
fn scales_that_change_no_dim_change_nothing() {
    let model = resize(of_x("5").floats("scales", &[1], &[1.1]), "half_pixel").load();
    assert_eq!(run(&model, &RAMP, &[5]).0, RAMP);
}

#[test]
fn a_dilated_pool_that_counts_padding_must_not_overhang() {
    let pool = node("AveragePool", "x", "y")
        .with_ints("kernel_shape", &[2])
        .with_ints("strides", &[2])
        .with_ints("dilations", &[2])
        .with_ints("pads", &[1, 1])
        .with_int("ceil_mode", 1)
        .with_int("count_include_pad", 1);
    let graph = |dims| of_x(dims).node(pool.clone()).output("y");
    assert_eq!(
        run(&graph("1 1 5").load(), &RAMP, &[1, 1, 5]).0,
        [0.5, 2.0, 1.5]
    );
    assert_says(&graph("1 1 4").refusal(), DIFFER);
}

#[test]
fn an_int8_product_saturates_unless_it_is_fed_its_zero_point() {
    let product = |graph: Graph| {
        graph
            .floats("one", &[], &[1.0])
            .ints("w", I8, &[1, 2], &[100, -100])
            .ints("zero", I8, &[], &[0])
            .node(node("QuantizeLinear", "x one zero", "a"))
            .node(node("QLinearMatMul", "a one zero w one zero one last", "b"))
            .node(node("DequantizeLinear", "b one last", "y"))
            .output("y")
    };
    let model = product(of_x("1 1").ints("last", I8, &[], &[0])).load();
    assert_eq!(run(&model, &[2.0], &[1, 1]).0, [127.0, -128.0]);
    product(of_x("1 1").input("last", U8, "")).load();
    assert_says(
        &product(of_x("1 1").input("last", I8, "")).refusal(),
        DIFFER,
    );
}
