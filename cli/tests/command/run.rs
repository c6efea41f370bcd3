use demitasse::formats::{Result, npy};
use demitasse::import::Model;
use demitasse::{DType, Tensor, ToVec, context};

use crate::{Case, Scratch, assert_has, load, printed};

/// Integers must be equal.
#[track_caller]
fn assert_close<'c>(got: &Tensor<'c>, want: &Tensor<'c>) {
    assert_eq!((got.dtype(), got.dims()), (want.dtype(), want.dims()));
    let [got, want] = [got, want].map(|it| it.cast(DType::F64).unwrap().to_vec::<f64>().unwrap());
    assert!(
        got.iter().zip(&want).all(|(a, b)| (a - b).abs() < 1e-4),
        "{got:?} is not {want:?}"
    );
}

#[test]
fn outputs_have_the_models_order_and_dtypes() {
    let scratch = Scratch::new("order");
    for (name, inputs, outputs) in [
        ("keywords_int8", 1, 1),
        ("detector_uint8_ends", 1, 3),
        ("anomaly_int8_weights", 1, 3),
        ("fusion_float", 3, 2),
        ("tagger_traced", 1, 2),
        ("decoder_dynamo", 2, 1),
    ] {
        let case = Case::named(name);
        let mut command = scratch.run(&case.model(), &[]);
        command.args((0..inputs).map(|place| case.input(place)));
        let text = printed(command);
        assert_eq!(text.lines().count(), outputs, "{name}");
        for place in 0..outputs {
            let want = case.output(place);
            assert_close(&scratch.output(place), &want);
            assert_has(
                &text,
                &[&format!(
                    "output_{place}.npy: {} {:?}",
                    want.dtype(),
                    want.dims()
                )],
            );
        }
    }
}

#[test]
fn floats_are_quantised_for_int8_and_uint8_inputs() -> Result {
    let scratch = Scratch::new("quantised");
    for case in ["keywords_int8", "detector_uint8_ends"].map(Case::named) {
        let model = Model::open(context(), case.model()).unwrap();
        let (scale, zero_point) = model.inputs()[0].quantization.unwrap();
        // Between two levels, so that cutting off the fraction would give the wrong one.
        let steps = load(&case.input(0))
            .cast(DType::F64)?
            .sub(f64::from(zero_point) + 0.3)?;
        for dtype in [DType::F64, DType::F32] {
            let reals = steps.mul(f64::from(scale))?.cast(dtype)?;
            printed(scratch.run(&case.model(), &[&scratch.save("x.npy", &reals)]));
            assert_close(&scratch.output(0), &case.output(0));
        }
    }
    Ok(())
}

#[test]
fn every_way_of_saving_an_array_gives_the_same_result() -> Result {
    let scratch = Scratch::new("layouts");
    for (name, other_width) in [
        ("keywords_float", DType::F64),
        ("text_float", DType::I64),
        ("tagger_traced", DType::U8),
    ] {
        let case = Case::named(name);
        let x = load(&case.input(0));
        let odd = npy::Options::new()
            .big_endian(true)
            .fortran_order(true)
            .version(2);
        for (dtype, options) in [
            (other_width, npy::Options::new()),
            (x.dtype(), odd),
            (other_width, odd),
        ] {
            let mut bytes = Vec::new();
            options.write(&mut bytes, &x.cast(dtype)?)?;
            printed(scratch.run(&case.model(), &[&scratch.write("x.npy", &bytes)]));
            assert_close(&scratch.output(0), &case.output(0));
        }
    }
    Ok(())
}

#[test]
fn a_closed_pipe_costs_no_output_and_is_no_failure() {
    let (case, scratch) = (Case::named("detector_float"), Scratch::new("pipe"));
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = scratch.run(&case.model(), &[&case.input(0)]);
    command.stdout(writer);
    printed(command);
    assert_close(&scratch.output(2), &case.output(2));
}

#[test]
fn a_captured_run_starts_from_fresh_state_as_an_eager_one_does() {
    let (scratch, case) = (Scratch::new("eager"), Case::named("stateful_gru_float"));
    for flags in [&[][..], &["--eager"]] {
        let mut command = scratch.run(&case.model(), &[&case.input(0)]);
        command.args(flags);
        printed(command);
        assert_close(&scratch.output(0), &case.output(0));
    }
}

/// An ONNX file with one node, which reshapes the f32 input `x` to the dims in the i64 input `s`.
fn reshape_by_input() -> Vec<u8> {
    let field = |number: u8, bytes: &[u8]| [&[number << 3 | 2, bytes.len() as u8], bytes].concat();
    let input = |name: &[u8], dtype: u8| {
        let tensor = field(1, &[8, dtype]);
        field(11, &[field(1, name), field(2, &tensor)].concat())
    };
    let node = [
        field(1, b"x"),
        field(1, b"s"),
        field(2, b"y"),
        field(4, b"Reshape"),
    ];
    let graph = [
        field(1, &node.concat()),
        input(b"x", 1),
        input(b"s", 7),
        field(12, &field(1, b"y")),
    ];
    [vec![8, 10], field(7, &graph.concat()), field(8, &[16, 17])].concat()
}

#[test]
fn a_model_that_cannot_be_captured_runs_eagerly_and_says_so_if_it_can() -> Result {
    let scratch = Scratch::new("uncaptured");
    let model = scratch.write("model.onnx", &reshape_by_input());
    let x = scratch.save("x.npy", &context().ones([6])?);
    let dims = scratch.save("s.npy", &context().from_slice(&[2_i64, 3], [2])?);

    let (_, unread) = std::io::pipe()?;
    assert!(
        scratch
            .run(&model, &[&x, &dims])
            .stderr(unread)
            .output()?
            .status
            .success()
    );
    assert_eq!(scratch.output(0).dims(), [2, 3]);
    let note = scratch.run(&model, &[&x, &dims]).output()?.stderr;
    assert_has(&String::from_utf8_lossy(&note), &["running eagerly"]);
    Ok(())
}
