//! Open dims, branches, and the ways in which a file may hold its weights.

use demitasse::prelude::*;
use demitasse_import::{Dim, Model};

use crate::writer::*;

#[test]
fn arithmetic_on_open_dims_follows_each_input() {
    // `x.reshape(batch, -1) / sqrt(width)`, by way of a shape that is empty.
    let model = of_x("batch 2 width")
        .ints("zero", I64, &[1], &[0])
        .ints("last", I64, &[1], &[-1])
        .node(node("Shape", "x", "dims"))
        .node(node("Gather", "dims zero", "batch"))
        .node(node("Slice", "dims zero zero", "nothing"))
        .node(node("Concat", "nothing batch last", "flat").with_int("axis", 0))
        .node(node("Reshape", "x flat", "rows"))
        .node(node("Gather", "dims last", "width"))
        .node(node("Cast", "width", "real").with_int("to", F32))
        .node(node("Sqrt", "real", "root"))
        .node(node("Div", "rows root", "y"))
        .output("y")
        .load();
    let open = |name: &str| Dim::Symbolic(name.into());
    assert_eq!(
        model.inputs()[0].dims,
        Some(vec![open("batch"), Dim::Fixed(2), open("width")])
    );
    assert_eq!(
        run(&model, &[6.0; 8], &[1, 2, 4]),
        (vec![3.0; 8], vec![1, 8])
    );
    assert_eq!(
        run(&model, &[6.0; 6], &[3, 2, 1]),
        (vec![6.0; 6], vec![3, 2])
    );
}

fn branch(step: Message, output: &str) -> Graph {
    Graph::default().node(step).output(output)
}

fn if_node(condition: &str, output: &str, then: &Graph, otherwise: &Graph) -> Message {
    node("If", condition, output)
        .with_graph("then_branch", then)
        .with_graph("else_branch", otherwise)
}

/// With `is_one` and `is_two`, of the last dim.
fn with_conditions() -> Graph {
    of_x("2 n")
        .ints("one", I64, &[1], &[1])
        .ints("two", I64, &[1], &[2])
        .node(node("Shape", "x", "n").with_int("start", 1))
        .node(node("Equal", "n one", "is_one"))
        .node(node("Equal", "n two", "is_two"))
}

#[test]
fn only_the_branch_that_is_taken_runs() {
    // Each of these would fail where it is not taken. All three use one name.
    let squeezed = branch(node("Squeeze", "x one", "t"), "t");
    let product = branch(node("MatMul", "x x", "t"), "t");
    let negated = branch(node("Neg", "x", "t"), "t");
    let inner = branch(if_node("is_two", "u", &product, &negated), "u");
    let model = with_conditions()
        .node(if_node("is_one", "y", &squeezed, &inner))
        .output("y")
        .load();
    assert_eq!(run(&model, &[1.0, 2.0], &[2, 1]), (vec![1.0, 2.0], vec![2]));
    assert_eq!(
        run(&model, &[1.0, 2.0, 3.0, 4.0], &[2, 2]).0,
        [7.0, 10.0, 15.0, 22.0]
    );
    assert_eq!(run(&model, &[1.0; 6], &[2, 3]).0, [-1.0; 6]);
}

#[test]
fn a_condition_may_be_an_input() {
    let (negated, kept) = (
        branch(node("Neg", "x", "t"), "t"),
        Graph::default().output("x"),
    );
    let model = of_x("")
        .input("c", BOOL, "")
        .node(if_node("c", "y", &negated, &kept))
        .output("y")
        .load();
    let ctx = demitasse::context();
    for (condition, wanted) in [(true, -3.0), (false, 3.0)] {
        let inputs = [
            &ctx.scalar(3).unwrap(),
            &ctx.from_slice(&[condition], []).unwrap(),
        ];
        assert_eq!(
            model.run(&inputs).unwrap()[0].item::<f32>().unwrap(),
            wanted
        );
    }
}

#[test]
fn what_both_branches_lack_is_listed() {
    let (then, otherwise) = (
        branch(node("Det", "x", "t"), "t"),
        branch(node("Neg", "x", "t").with_int("twice", 1), "t"),
    );
    let error = with_conditions()
        .node(if_node("is_one", "y", &then, &otherwise))
        .output("y")
        .refusal();
    let reasons: Vec<_> = error
        .unsupported()
        .iter()
        .map(|it| it.reason.as_str())
        .collect();
    assert_eq!(
        reasons,
        [
            "Det in a branch: this operator",
            "Neg in a branch: the attribute twice"
        ]
    );
}

#[test]
fn branches_nest_only_so_deep() {
    let nested = |depth| {
        let kept = Graph::default().output("x");
        let inner = (1..depth).fold(kept.clone(), |inner, _| {
            branch(if_node("is_one", "t", &inner, &kept), "t")
        });
        with_conditions()
            .node(if_node("is_one", "y", &inner, &kept))
            .output("y")
    };
    let most = demitasse_import::limits::BRANCH_DEPTH;
    assert_eq!(
        run(&nested(most).load(), &[1.0, 2.0], &[2, 1]).0,
        [1.0, 2.0]
    );
    for depth in [most + 1, 2000] {
        assert_says(&nested(depth).refusal(), "branches nest over 8 deep");
    }
}

#[test]
fn a_part_of_a_sequence_is_a_slice() {
    let part = |split: Message, position| {
        let graph = of_x("n")
            .ints("two", I64, &[], &[2])
            .ints("lengths", I64, &[2], &[1, 4]);
        let graph = graph.ints("position", I64, &[], &[position]).node(split);
        let model = graph
            .node(node("SequenceAt", "parts position", "y"))
            .output("y")
            .load();
        run(&model, &[1.0, 2.0, 3.0, 4.0, 5.0], &[5])
    };
    let split = |inputs| node("SplitToSequence", inputs, "parts");
    assert_eq!(
        part(split("x").with_int("keepdims", 0), 3),
        (vec![4.0], vec![])
    );
    assert_eq!(part(split("x two"), 1), (vec![3.0, 4.0], vec![2]));
    assert_eq!(part(split("x two"), -1), (vec![5.0], vec![1]));
    assert_eq!(part(split("x lengths"), 1).0, [2.0, 3.0, 4.0, 5.0]);
    assert_says(
        &of_x("n").node(split("x")).output("parts").refusal(),
        "a sequence, other than",
    );
}

#[test]
fn weights_may_be_listed_numbers_and_be_named_among_the_inputs() {
    const F16: i64 = 10;
    let model = of_x("2")
        .input("floats", F32, "2")
        .weight(tensor("floats", F32, &[2]).bytes(4, raw(&[1.5, -2.0])))
        .ints("halves", F16, &[2], &[0x3c00, 0xc000])
        .ints("bytes", I8, &[2], &[-3, 4])
        .node(node("CastLike", "halves x", "a"))
        .node(node("CastLike", "bytes x", "b"))
        .node(node("Sum", "x floats a b", "y"))
        .output("y")
        .load();
    assert_eq!(run(&model, &[10.0, 20.0], &[2]).0, [9.5, 20.0]);
}

#[test]
fn a_recurrent_layer_checks_the_lengths_of_its_sequences() {
    let absent_bias = node("RNN", "x w w", "y").bytes(1, "").bytes(1, "lengths");
    let model = of_x("2 1 1")
        .input("lengths", 6, "1")
        .floats("w", &[1, 1, 1], &[1.0]);
    let (ctx, model) = (
        demitasse::context(),
        model.node(absent_bias).output("y").load(),
    );
    let run = |length: i32| {
        model.run(&[
            &ctx.ones([2, 1, 1]).unwrap(),
            &ctx.from_slice(&[length], [1]).unwrap(),
        ])
    };
    assert_eq!(
        run(1).unwrap()[0].eq(0).unwrap().to_vec::<bool>().unwrap(),
        [false, true]
    );
    for length in [-1, 3] {
        assert_eq!(run(length).unwrap_err().kind(), demitasse::ErrorKind::Index);
    }
}

#[test]
fn a_product_of_levels_saturates() {
    let model = Graph::default()
        .input("x", I8, "1 1")
        .ints("w", I8, &[1, 4], &[100, -100, 1, 3])
        .floats("one", &[], &[1.0])
        .floats("scale", &[], &[10.0])
        .ints("zero", I8, &[], &[0])
        .node(node(
            "QLinearMatMul",
            "x one zero w one zero scale zero",
            "y",
        ))
        .output("y")
        .load();
    let y = model
        .run(&[&demitasse::context().from_slice(&[25i8], [1, 1]).unwrap()])
        .unwrap();
    // 2.5 and 7.5 go to the even level.
    assert_eq!(y[0].to_vec::<i8>().unwrap(), [127, -128, 2, 8]);
}

#[test]
fn an_older_opset_serves_where_the_operator_has_not_changed() {
    let file = |operator, opset| {
        of_x("2")
            .node(node(operator, "x", "y"))
            .output("y")
            .file(opset)
    };
    let model = Model::from_bytes(demitasse::context(), file("Relu", 9)).unwrap();
    assert_eq!(run(&model, &[-1.0, 1.0], &[2]).0, [0.0, 1.0]);
    assert_says(
        &refusal(file("Clip", 10)),
        "opset 10: export with one from 11 to 22",
    );
    assert_says(&refusal(file("Relu", 23)), "opset 23");
}

#[test]
fn halves_do_not_overflow_on_the_way_to_a_result_that_fits() {
    const F16: i64 = 10;
    let of = |operator| node(operator, "half", "result");
    for (operator, x, wanted) in [
        (of("LRN").with_int("size", 1), 1000.0, 31.39),
        (of("LpPool").with_ints("kernel_shape", &[2]), 1000.0, 1414.2),
        (of("LpNormalization"), 0.0, 0.0),
        (of("ReduceL2"), 1000.0, 1414.2),
        (of("ReduceLogSum"), 60000.0, 11.695),
        (of("Cosh"), 11.5, 49358.0),
        (of("Sinh"), 11.5, 49358.0),
        (of("Acosh"), 60000.0, 11.695),
        (of("Asinh"), 60000.0, 11.695),
    ] {
        let model = of_x("1 1 2")
            .node(node("Cast", "x", "half").with_int("to", F16))
            .node(operator)
            .node(node("Cast", "result", "y").with_int("to", F32))
            .output("y")
            .load();
        let y = run(&model, &[x; 2], &[1, 1, 2]).0[0];
        assert!((y - wanted).abs() <= 1e-3 * wanted, "{y}, not {wanted}");
    }
}
