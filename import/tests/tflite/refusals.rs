//! Models that need what is not supported, and files that are cut, cyclic, huge or damaged.

use demitasse::ErrorKind;
use demitasse::prelude::*;
use demitasse_import::{Description, Error, Model, limits};

use crate::cases::load;
use crate::exercise::exercise;
use crate::heap::frugally;
use crate::writer::*;

fn refusal(bytes: Vec<u8>) -> Error {
    frugally(|| Model::from_bytes(demitasse::context(), bytes)).unwrap_err()
}

#[track_caller]
fn check_refused(graph: &Graph, words: &str) {
    let text = refusal(graph.bytes()).to_string();
    assert!(text.contains(words), "{text}");
}

#[test]
fn all_that_is_unsupported_is_listed_at_once_and_the_rest_is_described() {
    let mut graph = Graph::default();
    let row = |name| value(name, F32, &[1, 2]);
    let x = graph.input(row("x"));
    let x = graph.then(SVDF, &[x], row("filtered"));
    let x = graph.then(CUSTOM, &[x], row("\x1b[2J\u{202e}mine"));
    let x = graph.then(WHILE, &[x], row("loop"));
    let weight = graph.add(floats("w", &[2, 2], &[0.0; 4]));
    let x = graph.then(FULLY_CONNECTED, &[x, weight], row("sound"));
    let x = graph.then(FULLY_CONNECTED, &[x, weight], row("odd"));
    graph.options(8, &[Field::Byte(4), Field::Byte(1)]);
    let x = graph.then(TANH, &[x], value("misdeclared", F32, &[1, 3]));
    graph.then(
        QUANTIZE,
        &[x],
        value("wide", I16, &[1, 3]).scaled(&[1.0], 0),
    );

    let error = refusal(graph.bytes());
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    let lines = [
        "the model needs what is not supported:",
        "SVDF \"filtered\": this operator",
        "Mine \"\\u{1b}[2J\\u{202e}mine\": a custom operator",
        "WHILE \"loop\": control flow: if this is a Keras recurrent layer, give it unroll=True",
        "FULLY_CONNECTED \"odd\": shuffled weights",
        "FULLY_CONNECTED \"odd\": a fused TANH",
        "QUANTIZE \"wide\": int16 activations",
        "TANH \"misdeclared\": its result is [1, 2], but the file says [1, 3]",
    ];
    assert_eq!(error.to_string(), lines.join("\n  "));
    let description = Description::from_bytes(graph.bytes()).unwrap();
    assert_eq!(description.unsupported, error.unsupported());
    assert_eq!(
        (
            description.layers.len(),
            description.parameters(),
            description.multiply_adds()
        ),
        (7, 4, 4)
    );
}

#[test]
fn an_option_from_a_later_schema_is_not_ignored() {
    // ADD has two options, and NEG has none.
    for (code, inputs, options_type, known) in [(ADD, 2, 11, 2), (NEG, 1, 42, 0)] {
        let mut graph = Graph::default();
        let x = graph.input(value("x", F32, &[2]));
        graph.then(code, &vec![x; inputs], value("y", F32, &[2]));
        graph.options(options_type, &vec![Field::Byte(1); known]);
        Model::from_bytes(demitasse::context(), graph.bytes()).unwrap();
        graph.options(options_type, &vec![Field::Byte(1); known + 1]);
        check_refused(&graph, "\"y\": an option from a later schema");
    }
}

#[test]
fn an_option_that_would_change_an_int8_result_is_not_ignored() {
    use Field::{Byte, Int};
    const I64: Field = Byte(4);
    let (unset, one) = (Byte(0), Int(1));
    // The padding and the strides.
    let window = |rest: &[Field]| [&[unset, one, one], rest].concat();
    let dense = |rest: &[Field]| [&[unset; 4], rest].concat();
    let (sums, relu) = ("sums of another type than int32", Byte(1));
    // Each has the options that load, and others that must not.
    for (code, inputs, options_type, sound, unsound, words) in [
        (FULLY_CONNECTED, "xm", 8, dense(&[]), dense(&[I64]), sums),
        (
            FULLY_CONNECTED,
            "xm",
            8,
            dense(&[]),
            dense(&[unset; 2]),
            "a quant_spec",
        ),
        (
            CONV_2D,
            "xw",
            1,
            window(&[]),
            window(&[unset, one, one, I64]),
            sums,
        ),
        (
            CONV_2D,
            "xw",
            1,
            window(&[]),
            window(&[Byte(5)]),
            "a fused SIGN_BIT",
        ),
        (
            CONV_2D,
            "xw",
            1,
            window(&[]),
            vec![Byte(2), one, one],
            "the padding 2",
        ),
        (
            TRANSPOSE_CONV,
            "swx",
            49,
            window(&[]),
            window(&[unset, I64]),
            sums,
        ),
        (
            DEPTHWISE_CONV_2D,
            "xw",
            2,
            window(&[one]),
            window(&[Int(2)]),
            "a depth_multiplier",
        ),
        (
            L2_NORMALIZATION,
            "x",
            12,
            vec![unset],
            vec![relu],
            "a fused activation",
        ),
        (
            CONCATENATION,
            "x",
            10,
            vec![one],
            vec![one, relu],
            "a fused activation on int8",
        ),
    ] {
        let mut graph = Graph::default();
        let pixel = |name| value(name, I8, &[1; 4]).scaled(&[1.0 / 128.0], 0);
        let input = |letter| match letter {
            'x' => graph.input(pixel("x")),
            's' => graph.add(ints("shape", &[1; 4])),
            'm' => graph.add(levels("matrix", &[1; 2], &[1]).scaled(&[1.0], 0)),
            _ => graph.add(pixel("weight").holding([1])),
        };
        let inputs = Vec::from_iter(inputs.chars().map(input));
        graph.then(code, &inputs, pixel("y"));
        graph.options(options_type, &sound);
        Model::from_bytes(demitasse::context(), graph.bytes()).expect(words);
        graph.options(options_type, &unsound);
        check_refused(&graph, &format!("\"y\": {words}"));
    }
}

/// A float LSTM of one unit.
fn lstm(steps: usize) -> Graph {
    let mut graph = Graph::default();
    let series = |name| value(name, F32, &[1, steps as i32, 1]);
    let x = graph.input(series("x"));
    let [w, b] = [floats("w", &[1, 1], &[1.0]), floats("b", &[1], &[0.0])].map(|it| graph.add(it));
    let state = ["hidden", "cell"].map(|name| {
        graph.add(Value {
            is_variable: true,
            ..value(name, F32, &[1, 1])
        })
    });
    let inputs = [
        &[x][..],
        &[w; 8],
        &[-1; 3],
        &[b; 4],
        &[-1; 2],
        &state,
        &[-1; 4],
    ];
    graph.then(UNIDIRECTIONAL_SEQUENCE_LSTM, &inputs.concat(), series("y"));
    graph.options(71, &[Field::Byte(4)]);
    graph
}

#[test]
fn an_lstm_is_refused_if_it_is_of_another_sort_or_too_long() {
    Model::from_bytes(demitasse::context(), lstm(limits::STEPS).bytes()).unwrap();
    check_refused(&lstm(limits::STEPS + 1), "65537 steps of time");

    for (place, tensor, words) in [
        (1, -1, "coupled input and forget gates"),
        (11, 2, "peepholes"),
        (16, 1, "a projection"),
        (23, 2, "layer normalisation"),
    ] {
        let mut graph = lstm(1);
        graph.operators[0].inputs[place] = tensor;
        check_refused(&graph, words);
    }
    let mut graph = lstm(1);
    graph.options(71, &[Field::Byte(1)]);
    check_refused(&graph, "another activation than TANH");
    graph.options(71, &[4, 0, 0, 0, 0, 1].map(Field::Int));
    check_refused(&graph, "diagonal recurrent weights");
}

#[test]
fn a_graph_that_makes_no_sense_is_refused() {
    let changed = |change: fn(&mut Graph)| {
        let mut graph = classifier();
        change(&mut graph);
        graph
    };
    check_refused(
        &changed(|it| it.operators[0].inputs[0] = 6),
        "\"y\" is read before anything gives it",
    );
    check_refused(&changed(|it| it.operators[2].inputs[0] = 6), "has a cycle");
    check_refused(
        &changed(|it| it.operators[2].outputs[0] = 3),
        "\"hidden\" is given twice",
    );
    check_refused(
        &changed(|it| it.operators[0].inputs[1] = 99),
        "no tensor 99 among 7",
    );
    check_refused(
        &changed(|it| it.operators[0].code = 999),
        "no operator code 999",
    );
    check_refused(
        &changed(|it| it.operators[0].options_type = 1),
        "another operator's",
    );
    check_refused(&changed(|it| it.outputs.clear()), "no output");
    check_refused(
        &changed(|it| it.values[1].data.truncate(3)),
        "takes 4 bytes, but the file has 3",
    );
    check_refused(
        &changed(|it| it.values[1].scales.push(1.0)),
        "has 3 scales on axis 0",
    );
    check_refused(
        &changed(|it| it.values[3].scales[0] = f32::NAN),
        "a scale of NaN",
    );
    check_refused(
        &changed(|it| it.values[3].zero_point = 128),
        "a zero point of 128",
    );
    check_refused(
        &changed(|it| it.values[3].shape[1] = -2),
        "must not be negative",
    );
    check_refused(&changed(|it| it.values[3].dtype = U8), "uint8 levels");
}

#[test]
fn what_is_past_a_limit_is_refused() {
    let with_input = |input: Value| {
        let mut graph = Graph::default();
        graph.outputs = vec![graph.input(input)];
        graph
    };
    check_refused(&with_input(value("x", F32, &[1; 7])), "7 axes");
    check_refused(
        &with_input(value("x", F32, &[1 << 30; 6])),
        "the limit is 2147483647 elements",
    );
    check_refused(
        &with_input(value(&"x".repeat(limits::NAME_BYTES + 1), F32, &[1])),
        "a name has",
    );
    let long_list = value("x", F32, &vec![1; limits::VALUES + 1]);
    check_refused(&with_input(long_list), "a list of 262145 numbers");

    let mut graph = Graph::default();
    let operands = [
        ints("dims", &[1 << 30, 1 << 30]),
        floats("one", &[], &[1.0]),
    ]
    .map(|it| graph.add(it));
    graph.then(FILL, &operands, value("y", F32, &[1, 1]));
    check_refused(&graph, "the limit is");

    // One buffer for many weights, and one name for many tensors.
    let (mut graph, weight) = (Graph::default(), floats("w", &[1 << 14], &[0.0; 1 << 14]));
    graph.outputs = (0..100).map(|_| graph.add(weight.clone())).collect();
    check_refused(&graph, "weights are far more than it holds");
    graph.values = vec![floats(&"w".repeat(limits::NAME_BYTES), &[], &[0.0]); 1000];
    check_refused(&graph, "describe far more than it holds");
}

#[test]
fn large_weights_buy_no_room_for_tables_and_names() {
    let mut graph = Graph::default();
    let bytes = 2 * limits::STRUCTURE_BYTES / limits::EXPANSION;
    graph.outputs = vec![graph.input(value("x", F32, &[1]))];
    graph.add(Value {
        data: vec![0; bytes],
        ..value("w", I8, &[bytes as i32])
    });
    Description::from_bytes(graph.bytes()).unwrap();
    let named = value(&"x".repeat(limits::NAME_BYTES), F32, &[1]);
    (graph.values).resize(2 + limits::STRUCTURE_BYTES / limits::NAME_BYTES, named);
    check_refused(&graph, "describe far more than it holds");
}

#[test]
fn long_lists_cannot_be_mentioned_again_and_again() {
    let many = 1 << 14;
    let long_lists = [
        levels("w", &[many as i32], &vec![0; many]).scaled(&vec![1.0; many], 0),
        value("w", F32, &vec![1; many]),
    ];
    for weight in long_lists {
        let mut graph = Graph::default();
        let weight = graph.add(weight);
        graph.then(CUSTOM, &[weight; 1000], value("y", F32, &[1]));
        check_refused(&graph, "describe far more than it holds");
    }

    let mut graph = Graph::default();
    let handle = graph.then(VAR_HANDLE, &[], value("handle", RESOURCE, &[]));
    graph.options(111, &[Field::Text("x".repeat(many).leak())]);
    for _ in 0..1000 {
        graph.then(READ_VARIABLE, &[handle], value("y", F32, &[1]));
    }
    check_refused(&graph, "describe far more than it holds");
}

#[test]
fn a_dtype_is_refused_on_loading_even_if_a_dim_is_free() {
    let mut graph = Graph::default();
    let series = |name| Value {
        signature: vec![1, -1],
        ..value(name, I8, &[1, 1]).scaled(&[1.0], 0)
    };
    let x = graph.input(series("x"));
    graph.then(NEG, &[x], series("y"));
    check_refused(&graph, "NEG \"y\": this operator on int8");
}

#[test]
fn huge_blocks_of_an_empty_image_are_refused() {
    let mut graph = Graph::default();
    let x = graph.add(value("x", F32, &[1, 0, 0, 8]));
    graph.then(SPACE_TO_DEPTH, &[x], value("y", F32, &[1]));
    graph.options(19, &[Field::Int(i32::MAX)]);
    check_refused(&graph, "no elements");
}

#[test]
fn a_huge_file_is_refused_unread() {
    let path = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("huge.tflite");
    std::fs::write(&path, classifier().bytes()).unwrap();
    let file = std::fs::File::options().write(true).open(&path).unwrap();
    file.set_len(limits::FILE_BYTES as u64 + 1).unwrap();
    let text = frugally(|| Description::open(&path))
        .unwrap_err()
        .to_string();
    std::fs::remove_file(path).unwrap();
    assert!(
        text.ends_with("huge.tflite: the file has 2147483648 bytes, where the limit is 2147483647")
    );
}

#[test]
fn other_files_get_advice() {
    let files: [(&[u8], _); 4] = [
        (
            b"version https://git-lfs.github.com/spec/v1",
            "git lfs pull",
        ),
        (b"\x89HDF\r\n\x1a\n", "convert it to .tflite"),
        (b"\x08\0\0\0\0\0\0\0{}      ", "safetensors"),
        (b"", "neither a .tflite nor an ONNX model"),
    ];
    for (bytes, words) in files {
        assert!(refusal(bytes.into()).to_string().contains(words), "{words}");
    }
}

#[test]
fn a_cut_file_is_refused() {
    let case = load("operators.jsonl.gz")
        .into_iter()
        .find(|it| it.name == "CONV_2D/int8/0")
        .unwrap();
    // The last bytes are padding.
    for len in 8..case.model.len() - 3 {
        let kind = refusal(case.model[..len].into()).kind();
        assert!(
            matches!(kind, ErrorKind::Truncated | ErrorKind::Format),
            "{len}: {kind:?}"
        );
    }
}

#[test]
fn damage_causes_no_panic_and_no_leak() {
    let mut rng = Rng::new(0);
    for case in load("operators.jsonl.gz") {
        exercise(&case.model);
        for _ in 0..3 {
            let mut bytes = case.model.clone();
            let word = 4 * rng.below(bytes.len() / 4);
            let numbers = [0, 1, 2, 3, 7, -1, -2, i32::MAX, i32::MIN];
            bytes[word..word + 4].copy_from_slice(&numbers[rng.below(numbers.len())].to_le_bytes());
            exercise(&bytes);
        }
    }
}
