use demitasse::{DType, Result, context};

use crate::{Case, Scratch, assert_has, demitasse, load, printed, refusal};

#[test]
fn wrong_inputs_are_named_and_nothing_is_written() -> Result {
    let scratch = Scratch::new("inputs");
    let [float, int8, text] = ["keywords_float", "keywords_int8", "text_float"].map(Case::named);
    let [features, tokens] = [&float, &text].map(|case| load(&case.input(0)));
    for (case, x, parts) in [
        (
            &float,
            context().zeros([1, 8, 20, 1])?,
            ["[1, 8, 20, 1]", "20, 8, 1]"],
        ),
        (&float, features.sum_all()?, ["given []", "20, 8, 1]"]),
        (&float, features.cast(DType::U8)?, ["f32", "u8"]),
        (
            &float,
            features.cast(DType::F64)?.mul(1e300)?,
            ["x.npy", "f32"],
        ),
        (&int8, features.cast(DType::U8)?, ["i8 or floats", "u8"]),
        (&text, tokens.cast(DType::F32)?, ["i32", "f32"]),
        (&text, tokens.cast(DType::I64)?.add(1e10)?, ["x.npy", "i32"]),
        (&text, tokens.add(1000)?, ["GATHER", "70"]),
    ] {
        assert_has(
            &refusal(scratch.run(&case.model(), &[&scratch.save("x.npy", &x)])),
            &parts,
        );
    }
    let x = float.input(0);
    assert_has(
        &refusal(scratch.run(&float.model(), &[])),
        &["features", "given 0"],
    );
    assert_has(
        &refusal(scratch.run(&float.model(), &[&x, &x])),
        &["features", "given 2"],
    );
    assert!(!scratch.out().exists());
    Ok(())
}

#[test]
fn wrong_files_are_named() {
    let (scratch, case) = (Scratch::new("files"), Case::named("keywords_float"));
    let (model, x) = (case.model(), case.input(0));
    let cut = scratch.write("cut.tflite", &std::fs::read(&model).unwrap()[..900]);
    let pointer = scratch.write(
        "pointer.onnx",
        b"version https://git-lfs.github.com/spec/v1\n",
    );
    let (empty, absent) = (scratch.write("empty", b""), scratch.0.join("absent"));
    for file in [&cut, &pointer, &empty, &absent, &scratch.0] {
        let name = file.file_name().unwrap().to_str().unwrap();
        assert_has(&refusal(demitasse(&[&"inspect", file])), &[name]);
        assert_has(&refusal(demitasse(&[&"bench", file, &x])), &[name]);
        assert_has(&refusal(scratch.run(&model, &[file])), &[name]);
    }
    assert_has(&refusal(scratch.run(&pointer, &[&x])), &["git lfs pull"]);
    assert_has(
        &refusal(scratch.run(&x, &[&model])),
        &["input_0.npy", "ONNX"],
    );
    assert_has(
        &refusal(demitasse(&[&"run", &model, &x, &"--out", &empty])),
        &["empty"],
    );
}

#[test]
fn common_mistakes_get_their_cure() -> Result {
    let (scratch, case) = (Scratch::new("mistakes"), Case::named("keywords_float"));
    let (model, x, out) = (case.model(), case.input(0), scratch.out());
    let keras = scratch.write("model.keras", b"PK\x03\x04");
    let graph = scratch.write("saved_model.pb", &[8, 1, 18, 0]);
    for file in [&keras, &graph, &scratch.0] {
        for command in [demitasse(&[&"inspect", file]), scratch.run(file, &[&x])] {
            assert_has(&refusal(command), &["convert it to .tflite"]);
        }
    }
    let named = scratch.0.join("x.safetensors");
    demitasse::formats::safetensors::save(&named, &[load(&x)][..]).unwrap();
    let batch = scratch.save("batch.npy", &context().zeros([2, 20, 8, 1])?);
    let flat = scratch.save("flat.npy", &context().zeros([5, 160])?);
    let compile = |more: &[&dyn AsRef<std::ffi::OsStr>]| {
        let mut command = demitasse(&[&"compile", &model, &"--out", &out]);
        command.args(more);
        command
    };
    for (command, cure) in [
        (scratch.run(&model, &[&named]), "numpy.save"),
        (
            demitasse(&[&"run", &model, &x, &"--out", &keras]),
            "--out takes a folder",
        ),
        (compile(&[&"--target=esp32"]), "choose portable"),
        (compile(&[&"--train=bias"]), "\"biases\" names every bias"),
        (
            compile(&[&"--head=3", &"--calibrate", &x]),
            "quantize_static",
        ),
        (
            compile(&[&batch, &"--calibrate", &flat]),
            "must be f32 [5, 20, 8, 1]",
        ),
    ] {
        assert_has(&refusal(command), &[cure]);
    }
    Ok(())
}

#[test]
fn all_that_is_unsupported_is_listed() {
    let (scratch, case) = (Scratch::new("unsupported"), Case::named("residual_traced"));
    let message = refusal(scratch.run(&case.edited(&scratch, "Relu", "Odds"), &[&case.input(0)]));
    assert_has(
        &message,
        &["\n Odds \"/stem/stem.2/Odds\"", "\n Odds \"/Odds\""],
    );
}

#[test]
fn misuse_is_refused_and_help_is_not() {
    let case = Case::named("keywords_float");
    let (model, x) = (case.model(), case.input(0));
    assert_has(&refusal(demitasse(&[])), &["Usage"]);
    assert_has(&refusal(demitasse(&[&"insect"])), &["inspect"]);
    assert_has(&refusal(demitasse(&[&"run", &model, &x])), &["--out"]);
    assert_has(
        &refusal(demitasse(&[&"bench", &model, &x, &"--runs=0"])),
        &["--runs"],
    );
    assert_has(
        &refusal(demitasse(&[&"bench", &model, &x, &"--threads=0"])),
        &["threads"],
    );
    assert_has(
        &printed(demitasse(&[&"--help"])),
        &["inspect", "run", "bench"],
    );
    assert_has(
        &printed(demitasse(&[&"--version"])),
        &[env!("CARGO_PKG_VERSION")],
    );
}

#[test]
fn a_refusal_with_nowhere_to_print_still_exits_with_1() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let status = demitasse(&[&"inspect", &"absent"])
        .stderr(writer)
        .status()
        .unwrap();
    assert_eq!(status.code(), Some(1));
}

#[cfg(target_os = "linux")]
#[test]
fn output_that_cannot_be_written_is_a_failure() {
    let mut command = demitasse(&[&"inspect", &Case::named("keywords_float").model()]);
    command.stdout(
        std::fs::File::options()
            .write(true)
            .open("/dev/full")
            .unwrap(),
    );
    assert_has(&refusal(command), &["space"]);
}
