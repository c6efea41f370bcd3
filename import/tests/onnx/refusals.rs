//! A model runs right or is refused.

use demitasse::ErrorKind;
use demitasse_import::{Format, limits};

use crate::oracle;
use crate::writer::*;

#[test]
fn all_that_is_not_supported_is_listed_at_once() {
    const STRING: i64 = 8;
    const U32: i64 = 12;
    let error = of_x("batch 1 4 4")
        .input("words", STRING, "1")
        .input("deep", F32, "1 1 1 1 1 1 1")
        .ints("counts", U32, &[1], &[])
        .weight(tensor("part", F32, &[1]).bytes(3, "").bytes(9, [0; 4]))
        .node(node("NonZero", "x", "a"))
        .node(node("acme:Relu", "a", "b"))
        .node(
            node("Resize", "b", "c")
                .with_text("mode", "sinc")
                .with_int("sharpen", 1),
        )
        .node(node("Cast", "c", "d").with_int("to", U32))
        .node(node("MaxPool", "x", "e places").with_ints("kernel_shape", &[2, 2]))
        .node(node("Neg", "places", "f"))
        .node(node("BatchNormalization", "x x x x x", "g").with_int("training_mode", 1))
        .ints("yes", BOOL, &[], &[1])
        .node(node("Dropout", "x", "h").bytes(1, "").bytes(1, "yes"))
        .output("f")
        .refusal();
    let lines: Vec<_> = error
        .unsupported()
        .iter()
        .map(ToString::to_string)
        .collect();
    let wanted = [
        r#"weight "counts": the dtype uint32"#,
        r#"weight "part": a tensor in segments"#,
        r#"input "words": the dtype string"#,
        r#"input "deep": 7 axes, where the limit is 6"#,
        r#"NonZero "a": this operator"#,
        r#"Relu "b": this operator of the domain acme"#,
        r#"Resize "c": mode = "sinc""#,
        r#"Resize "c": the attribute sharpen"#,
        r#"Cast "d": the dtype uint32"#,
        r#"Neg "f": the indexes that a MaxPool gives"#,
        r#"BatchNormalization "g": training mode: export the model after eval()"#,
        r#"Dropout "h": training mode: export the model after eval()"#,
    ];
    assert_eq!(lines, wanted);
}

#[test]
fn nodes_of_one_name_are_each_listed() {
    let twin = |input, output| node("Det", input, output).bytes(3, "twin");
    let error = of_x("1")
        .node(twin("x", "a"))
        .node(twin("a", "b"))
        .output("b")
        .refusal();
    assert_eq!(error.unsupported().len(), 2);
}

#[test]
fn no_operator_lets_an_unknown_attribute_pass() {
    for operator in Format::Onnx
        .operators()
        .into_iter()
        .filter(|it| !it.contains('.'))
    {
        for inputs in 0..10 {
            let node = node(operator, &"x ".repeat(inputs), "y").with_int("novel", 1);
            let error = refusal(of_x("2 2").node(node).output("y").file(22));
            // Most of these lack an input or an attribute too.
            let is_listed = error
                .unsupported()
                .iter()
                .any(|it| it.reason == "the attribute novel");
            let stops_early = ["Constant", "SequenceAt"].contains(&operator);
            assert!(
                is_listed || stops_early || error.kind() == ErrorKind::Format,
                "{error}"
            );
        }
    }
}

#[test]
fn a_node_that_contradicts_itself_is_refused() {
    let conv = || node("Conv", "x w", "y");
    for (node, words) in [
        (
            conv().with_ints("kernel_shape", &[3]),
            "kernel_shape is [3], but the weight is [1, 1, 2]",
        ),
        (
            conv()
                .with_ints("pads", &[1, 1])
                .with_text("auto_pad", "VALID"),
            "both pads and auto_pad",
        ),
        (conv().with_ints("strides", &[0]), "strides must be from 1"),
        (
            conv().with_ints("group", &[1]),
            "group must be of the kind Int",
        ),
        (node("Conv", "x", "y"), "input 1 is missing"),
        (
            node("Celu", "x", "y").with_float("alpha", -1.0),
            "alpha = -1",
        ),
        (
            node("Einsum", "x", "y").with_text("equation", &"a".repeat(limits::NAME_BYTES + 1)),
            "equation has over 16384 bytes",
        ),
        (
            node("Relu", "x w", "y"),
            "it has 2 inputs, but takes at most 1",
        ),
        (node("Relu", "x", "w"), "\"w\" is given twice"),
        (
            node("Squeeze", "x", "y").with_ints("axes", &[0]),
            "the attribute axes",
        ),
        (
            node("RNN", "x w w", "y").with_int("hidden_size", 5),
            "hidden_size is 5",
        ),
    ] {
        assert_says(
            &of_x("1 1 4")
                .floats("w", &[1, 1, 2], &[1.0; 2])
                .node(node)
                .output("y")
                .refusal(),
            words,
        );
    }
}

#[test]
fn an_empty_slice_may_be_joined_but_not_computed_with() {
    let tail = of_x("time")
        .ints("one", I64, &[1], &[1])
        .ints("end", I64, &[1], &[i64::MAX])
        .node(node("Slice", "x one end", "tail"));
    let joined = tail
        .clone()
        .node(node("Concat", "tail x", "y").with_int("axis", 0));
    assert_eq!(run(&joined.output("y").load(), &[3.0], &[1]).0, [3.0]);

    let model = tail.node(node("Neg", "tail", "y")).output("y").load();
    assert_eq!(run(&model, &[3.0, 4.0], &[2]).0, [-4.0]);
    let x = demitasse::context().from_slice(&[3f32], [1]).unwrap();
    assert_says(
        &model.run(&[&x]).unwrap_err(),
        "Neg \"y\": a tensor with no elements, [0]",
    );
}

/// Reading the list once for each node would take minutes.
#[test]
fn loading_does_not_read_a_long_list_that_many_nodes_share() {
    let axes = tensor("axes", I64, &[limits::VALUES as i64]).bytes(9, vec![0; 8 * limits::VALUES]);
    let squeeze = |graph: Graph, place| graph.node(node("Squeeze", "x axes", &format!("y{place}")));
    let graph = (0..10_000).fold(of_x("2").weight(axes), squeeze);
    let x = demitasse::context().from_slice(&[1f32, 2.0], [2]).unwrap();
    let error = graph.output("y0").load().run(&[&x]).unwrap_err();
    assert_says(&error, "Squeeze \"y0\"");
}

#[test]
fn a_cycle_is_refused() {
    let two = of_x("1")
        .node(node("Add", "x b", "a"))
        .node(node("Neg", "a", "b"))
        .output("b");
    let one = of_x("1").node(node("Add", "x a", "a")).output("a");
    for graph in [two, one] {
        assert_says(&graph.refusal(), "the graph has a cycle");
    }
}

#[test]
fn a_file_that_is_cut_anywhere_is_refused() {
    let graph = of_x("2")
        .floats("w", &[2], &[1.0, 2.0])
        .node(node("Add", "x w", "y"))
        .output("y");
    let file = graph.file(17);
    for len in 3..file.len() {
        assert_says(&refusal(file[..len].to_vec()), "cut short");
    }
}

#[test]
fn sizes_and_counts_are_checked_before_memory_is_taken() {
    let with_weight = |weight| {
        of_x("1")
            .weight(weight)
            .node(node("Add", "x w", "y"))
            .output("y")
            .refusal()
    };
    assert_says(
        &with_weight(tensor("w", F32, &[1 << 30]).bytes(9, [0; 4])),
        "but the file has 4",
    );
    assert_says(
        &with_weight(tensor("w", I64, &[1 << 30]).int(7, 1)),
        "it has 1 values",
    );
    assert_says(
        &with_weight(tensor("w", F32, &[1 << 40, 1 << 40])),
        "where the limit is",
    );
    assert_says(
        &with_weight(tensor("w", F32, &[-1])),
        "must not be negative",
    );

    let fill =
        of_x("1")
            .ints("dims", I64, &[2], &[1 << 20; 2])
            .node(node("ConstantOfShape", "dims", "y"));
    assert_says(&fill.output("y").refusal(), "where the limit is");
    let empty_node = Message::default().bytes(1, "").0;
    assert_says(
        &Graph(Message(empty_node.repeat(limits::VALUES + 1))).refusal(),
        "over 262144 nodes",
    );
    let results = Message(Message::default().bytes(2, "").0.repeat(limits::VALUES - 1));
    let split = Message([results.0, node("Split", "x", "y").0].concat());
    assert_says(&of_x("1").node(split).refusal(), "over 262144 values");
    let attribute = |node: Message, place| node.with_int(&format!("a{place}"), 0);
    let error = of_x("1")
        .node((0..64).fold(node("Neg", "x", "y"), attribute))
        .output("y")
        .refusal();
    assert_eq!(error.unsupported().len(), limits::EXPANSION);
    let resize = node("Resize", "x", "y")
        .bytes(1, "")
        .bytes(1, "")
        .bytes(1, "sizes");
    let resize = of_x("1").ints("sizes", I64, &[1], &[1 << 30]).node(resize);
    assert_says(
        &resize.output("y").refusal(),
        "taps on one axis, where the limit is",
    );
    // Groups are the one part of the format that nests with no lengths.
    let groups = [&[8, 10][..], &[0x7b; 100_000]].concat();
    assert_says(&refusal(groups), "damaged");
}

#[test]
fn a_recurrent_layer_takes_only_so_many_steps() {
    let of_steps = |steps: usize| {
        of_x(&format!("{steps} 1 1"))
            .floats("w", &[1, 1, 1], &[1.0])
            .node(node("RNN", "x w w", "y"))
            .output("y")
    };
    of_steps(limits::STEPS).load();
    assert_says(
        &of_steps(limits::STEPS + 1).refusal(),
        "65537 steps of time",
    );
}

#[path = "../tflite/exercise.rs"]
mod exercise;

#[test]
fn damaged_files_run_or_are_refused() {
    let mut rng = demitasse::Rng::new(0);
    for case in oracle::cases("operators") {
        let mut file = oracle::file(&case);
        exercise::exercise(&file);
        for _ in 0..3 {
            let (place, bit) = (rng.below(file.len()), rng.below(8));
            file[place] ^= 1 << bit;
            exercise::exercise(&file);
        }
    }
}
