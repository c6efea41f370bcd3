use std::path::Path;

use demitasse::formats::{Named, safetensors};

use crate::{Case, Scratch, assert_has, demitasse, in_project, printed, refusal};

fn inspect(path: &Path) -> String {
    printed(demitasse(&[&"inspect", &path, &"--weights"]))
}

#[test]
fn a_quantised_model_has_its_scales_layers_and_totals() {
    let text = inspect(&Case::named("keywords_int8").model());
    assert_has(
        &text,
        &[
            "input 0: i8 [1, 20, 8, 1]",
            "(scale 0.00390625, zero point -128)",
        ],
    );
    // 10 · 4 · 8 outputs of 5 · 3 products.
    assert_has(
        &text,
        &[
            "\nCONV_2D i8 [1, 10, 4, 8] 128 4800 ",
            "\nbias i32 [12] ",
            "\nweight i8 [4, 12] ",
        ],
    );
    let totals = "\nlayers: 6\nparameters: 368\nmultiply-adds: 11568\nunsupported: 0\n";
    assert!(text.ends_with(totals), "{text}");
}

#[test]
fn symbolic_dims_and_state_are_shown() {
    let text = inspect(&Case::named("tagger_traced").model());
    assert_has(
        &text,
        &[
            "input 0: i64 [batch, time] input_0\n",
            "with each symbolic dim as 1",
        ],
    );
    assert_has(
        &inspect(&Case::named("stateful_gru_float").model()),
        &["state 0: f32 [1, 5]"],
    );
}

#[test]
fn inputs_give_symbolic_dims_their_sizes() {
    let case = Case::named("tagger_traced");
    let text = printed(demitasse(&[&"inspect", &case.model(), &case.input(0)]));
    // Each of 10 steps has two directions of 4 · 5 gates on 6 + 5 values, and a head of 10 · 3.
    assert_has(
        &text,
        &["\nMatMul f32 [1, 10, 3] 30 300 ", "\nmultiply-adds: 4700\n"],
    );
}

#[test]
fn a_model_that_cannot_run_is_described_with_all_that_it_lacks() {
    let scratch = Scratch::new("lacks");
    let text = inspect(&Case::named("residual_traced").edited(&scratch, "Relu", "Odds"));
    assert_has(
        &text,
        &[
            "input 0: f32 [batch, 3, 10, 10]",
            "\nGemm ",
            "unsupported: 2\n Odds \"/stem/",
        ],
    );
}

#[test]
fn every_kind_of_tensor_file_is_listed() {
    for (file, part) in [
        ("all.safetensors", "\nbf16 ["),
        ("scalar.npy", " []\n"),
        ("u16.npy", "\nU16 ["),
        ("empty.npy", "0"),
        ("compressed.npz", "\nf32 ["),
        ("fm_text.ark", "\nf32 ["),
        ("iv_binary.ark.gz", "\ni32 ["),
    ] {
        assert_has(
            &inspect(&in_project("formats/tests/fixtures").join(file)),
            &[part, "\ntensors: "],
        );
    }
    let (scratch, x) = (
        Scratch::new("folder"),
        demitasse::context().zeros([2, 3]).unwrap(),
    );
    safetensors::save(scratch.0.join("model.safetensors"), &Named([("x", &x)])).unwrap();
    assert_eq!(
        inspect(&scratch.0),
        "dtype  dims    name\nf32    [2, 3]  x\n\ntensors: 1\n"
    );
}

#[test]
fn a_damaged_archive_is_listed_up_to_its_fault() {
    let file = Scratch::new("damaged").write("feats.ark", b"first [ 1 2 ]\nsecond [ 3");
    let output = demitasse(&[&"inspect", &file]).output().unwrap();
    assert_has(
        &String::from_utf8(output.stdout).unwrap(),
        &["f32 [2] first\n"],
    );
    assert_has(
        &refusal(demitasse(&[&"inspect", &file])),
        &["feats.ark", "second"],
    );
}

#[test]
fn names_stay_text() {
    let (scratch, case) = (Scratch::new("names"), Case::named("residual_traced"));
    let x = demitasse::context().zeros([1]).unwrap();
    let tensors = scratch.0.join("tensors");
    safetensors::save(&tensors, &Named([("\x1b[2J\n\u{202e}", &x)])).unwrap();
    let mut texts = vec![
        inspect(&tensors),
        refusal(demitasse(&[&"inspect", &"\x1b[2J"])),
    ];
    assert_has(&texts[0], &[r"\u{1b}[2J\n\u{202e}"]);

    for old in ["head", "batc", "Gemm", "inpu"] {
        texts.push(inspect(&case.edited(&scratch, old, "\x1b[2J")));
    }
    let model = case.edited(&scratch, "head", "\x1b[2J");
    texts.push(printed(demitasse(&[
        &"bench",
        &model,
        &case.input(0),
        &"--layers",
        &"--runs=1",
    ])));
    let model = case.edited(&scratch, "inpu", "\x1b[2J");
    texts.push(refusal(scratch.run(&model, &[&scratch.save("x.npy", &x)])));
    for text in texts {
        assert!(
            text.contains(r"\u{1b}[2J") && !text.contains('\x1b'),
            "{text:?}"
        );
    }
}
