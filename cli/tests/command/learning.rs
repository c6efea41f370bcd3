//! The road of `docs/learning.md`: its Rust and its C run on the host, within `tests/learning`'s devices.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use demitasse::import::{Model, Result};
use demitasse::nn::{Blank, optim::Adam};
use demitasse::prelude::*;

use crate::{Case, Scratch, assert_has, demitasse, in_project, printed, refusal};

const RECIPE: [&str; 6] = ["--name", "kws", "--head", "3", "--train", "biases"];

fn compile(model: &Path, scratch: &Scratch, options: &[&str]) -> Command {
    let mut command = demitasse(&[&"compile", &model, &"--out", &scratch.out()]);
    command.args(options);
    command
}

/// Writes the manual's program for firmware in `language` beside the emitted crate.
fn copy_from_manual(language: &str, file: &str, scratch: &Scratch) {
    let manual = fs::read_to_string(in_project("docs/learning.md")).unwrap();
    let (_, rest) = manual.split_once("## From Rust\n").unwrap();
    let (_, rest) = rest.split_once(&format!("```{language}\n")).unwrap();
    let (program, _) = rest.split_once("```").unwrap();
    assert!(program.lines().count() < 30);
    fs::write(scratch.out().join(file), program).unwrap();
}

/// Cargo in the emitted crate, with no network.
fn cargo(scratch: &Scratch, arguments: &str) {
    let manifest = scratch.out().join("Cargo.toml");
    fs::write(
        &manifest,
        fs::read_to_string(&manifest).unwrap() + "\n[workspace]\n",
    )
    .unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .args(arguments.split(' '))
        .args(["--offline", "--quiet", "--target-dir", "target"]);
    cargo.current_dir(scratch.out());
    printed(cargo);
}

fn c_device(model: &Path, scratch: &Scratch, flags: &[&str]) -> PathBuf {
    printed(compile(model, scratch, &RECIPE));
    cargo(scratch, "rustc --features c --crate-type staticlib");
    copy_from_manual("c", "manual.c", scratch);
    let mut cc = Command::new("cc");
    cc.args("-std=c99 -Wall -Wextra -Wpedantic -Werror -I. -Iinclude -o device".split(' '));
    cc.args(flags)
        .arg(in_project("cli/tests/learning/device.c"));
    cc.args(["target/debug/libkws.a", "-lpthread", "-ldl", "-lm"])
        .current_dir(scratch.out());
    printed(cc);
    scratch.out().join("device")
}

/// Has a device learn, and holds its scores and its save to eager training. Gives what its load said.
fn learns_as_eagerly(
    device: &Path,
    model: &Path,
    scratch: &Scratch,
    flash: &Path,
) -> Result<String> {
    let (ctx, rng) = (demitasse::context(), &mut Rng::new(5));
    let with_head = || -> Result<_> {
        let mut model = Model::open(ctx, model)?;
        model
            .replace_last_layer(3, &mut Blank::new())
            .map(|()| model)
    };
    let mut eager = with_head()?;
    eager.unfreeze_where(|it| it.is_bias)?;
    let clips = [(); 3].map(|()| eager.random_inputs(rng).unwrap().remove(0));
    let is_head = |name: String| name.starts_with("head.");
    let head = eager.only(|name, _| is_head(name.to_string()));
    let rest = eager.only(|name, it| it.requires_grad() && !is_head(name.to_string()));
    let mut adams = (Adam::new(&head, 3e-2)?, Adam::new(&rest, 3e-3)?);
    for (clip, word) in clips.iter().zip([2, 0, 1]).cycle().take(30) {
        eager.zero_grad();
        eager.forward(&[clip])?[0]
            .cross_entropy(&ctx.from_slice(&[word], [1])?)?
            .backward()?;
        adams.0.step(&head)?;
        adams.1.step(&rest)?;
    }

    let mut bytes = Vec::new();
    for clip in &clips {
        match clip.dtype() {
            DType::I8 => bytes.extend(clip.to_vec()?.into_iter().map(i8::cast_unsigned)),
            _ => bytes.extend(clip.to_vec()?.into_iter().flat_map(f32::to_le_bytes)),
        }
    }
    let mut run = Command::new(device);
    run.arg(scratch.write("clips", &bytes)).arg(flash);
    let text = printed(run);
    let (loaded, scores) = text.split_once('\n').unwrap();
    let scores = Vec::from_iter(
        scores
            .split_whitespace()
            .map(|it| it.parse::<f32>().unwrap()),
    );

    let (file, mut restored) = (scratch.0.join("words.safetensors"), with_head()?);
    assert_has(
        &printed(demitasse(&[&"extract", &flash, &"--out", &file])),
        &["[3, 12] head.weight"],
    );
    let (dump, mut pipe) = std::io::pipe()?;
    let (bytes, again) = (std::fs::read(flash)?, scratch.0.join("piped.safetensors"));
    std::thread::spawn(move || std::io::Write::write_all(&mut pipe, &bytes));
    let mut piped = demitasse(&[&"extract", &"/dev/stdin", &"--out", &again]);
    piped.stdin(dump);
    printed(piped);
    assert_eq!(std::fs::read(again)?, std::fs::read(&file)?);
    assert_has(
        &refusal(demitasse(&[&"extract", &flash, &"--out", &flash])),
        &["the dump itself"],
    );
    restored.load_learned(file)?;
    for (model, tolerance) in [(&eager, 1e-3), (&restored, 1e-5)] {
        let wanted: Vec<f32> = model.run(&[&clips[0]])?[0].detach()?.to_vec()?;
        let is_close = |place: usize| (scores[place] - wanted[place]).abs() < tolerance;
        assert!(
            (0..3).all(is_close) && wanted[2] != 0.0,
            "{scores:?} {wanted:?}"
        );
    }
    Ok(loaded.into())
}

#[test]
fn c_learns_through_int8_layers_and_refuses_the_save_of_other_frozen_weights() -> Result {
    let (model, scratch) = (
        Case::named("keywords_int8").model(),
        Scratch::new("learn_int8"),
    );
    let flash = scratch.write("flash", &[0xFF; 0x8000]);
    let device = c_device(&model, &scratch, &[]);
    assert_eq!(learns_as_eagerly(&device, &model, &scratch, &flash)?, "4");

    // One level of the first weight differs.
    let mut levels = Vec::new();
    Model::open(demitasse::context(), &model)?.visit(|_, tensor| {
        if tensor.dtype() == DType::I8 && tensor.rank() == 4 {
            levels = tensor
                .to_vec()?
                .into_iter()
                .map(i8::cast_unsigned)
                .collect();
        }
        Ok(())
    })?;
    let mut bytes = fs::read(&model)?;
    let at = bytes
        .windows(levels.len())
        .position(|it| it == levels)
        .unwrap();
    bytes[at] ^= 2;
    let model = scratch.write("other.tflite", &bytes);
    let device = c_device(&model, &scratch, &[]);
    assert_eq!(learns_as_eagerly(&device, &model, &scratch, &flash)?, "5");
    Ok(())
}

#[test]
fn c_learns_through_float_layers() -> Result {
    let (model, scratch) = (
        Case::named("keywords_float").model(),
        Scratch::new("learn_float"),
    );
    let (device, flash) = (
        c_device(&model, &scratch, &["-DFLOATS"]),
        scratch.write("flash", &[0; 0x8000]),
    );
    learns_as_eagerly(&device, &model, &scratch, &flash).map(drop)
}

#[test]
fn rust_learns_on_a_driver_of_embedded_storage() -> Result {
    let (model, scratch) = (
        Case::named("keywords_int8").model(),
        Scratch::new("learn_rust"),
    );
    printed(compile(
        &model,
        &scratch,
        &[&RECIPE[..], &["--embedded-storage"]].concat(),
    ));
    fs::copy(
        in_project("cli/tests/learning/device.rs"),
        scratch.out().join("src/main.rs"),
    )?;
    copy_from_manual("rust,ignore", "src/manual.rs", &scratch);
    cargo(&scratch, "build");
    let (device, flash) = (
        scratch.out().join("target/debug/kws"),
        scratch.write("flash", &[0; 0x8000]),
    );
    assert_eq!(
        learns_as_eagerly(&device, &model, &scratch, &flash)?,
        "Ok(false)"
    );
    Ok(())
}

#[test]
fn a_save_is_tied_to_what_is_trained_and_not_to_how_it_is_built() {
    let (model, scratch) = (
        Case::named("keywords_int8").model(),
        Scratch::new("identity"),
    );
    let built = |options: &str| {
        let identity = identity(&model, &scratch, &Vec::from_iter(options.split(' ')));
        let steps = fs::read_to_string(scratch.out().join("src/steps.rs"));
        (identity, steps.unwrap())
    };
    let message = refusal(compile(&model, &scratch, &["--train", "*", "--ram", "1"]));
    let least = message
        .split(' ')
        .find_map(|it| it.parse::<usize>().ok())
        .unwrap();
    let (identity, steps) = built("--train *");
    for more in [
        &format!("--ram {least}"),
        "--name other --section .external",
    ] {
        let other = built(&format!("--train * {more}"));
        assert!(other.0 == identity && other.1 != steps, "{more}");
    }
    for options in [
        "--train biases",
        "--train * --loss mse",
        "--train * --optimizer sgd",
    ] {
        assert_ne!(built(options).0, identity, "{options}");
    }
}

fn identity(model: &Path, scratch: &Scratch, options: &[&str]) -> String {
    printed(compile(model, scratch, options));
    let store = fs::read_to_string(scratch.out().join("src/store.rs")).unwrap();
    let line = store.lines().find(|it| it.starts_with("const IDENTITY"));
    line.unwrap().into()
}

#[test]
fn a_save_is_tied_to_the_options_of_layers() {
    let (model, scratch) = (
        Case::named("residual_traced").model(),
        Scratch::new("identity_options"),
    );
    // The first convolution is padded by two before and none after, in place of one and one.
    let (old, new) = (b"pads@\x01@\x01@\x01@\x01", b"pads@\x02@\x02@\x00@\x00");
    let mut bytes = fs::read(&model).unwrap();
    let at = bytes.windows(old.len()).position(|it| it == old).unwrap();
    bytes[at..][..new.len()].copy_from_slice(new);
    let other = scratch.write("other.onnx", &bytes);
    assert_ne!(
        identity(&model, &scratch, &RECIPE),
        identity(&other, &scratch, &RECIPE)
    );
}

#[test]
fn a_save_of_a_recurrent_state_outlives_a_change_of_the_code() {
    let (model, scratch) = (
        Case::named("stateful_gru_float").model(),
        Scratch::new("identity_recurrent"),
    );
    assert_eq!(
        identity(&model, &scratch, &[]),
        identity(&model, &scratch, &["--borrow", "0"])
    );
}

#[test]
fn the_target_follows_the_models_ending() {
    let scratch = Scratch::new("endings");
    for (case, options, target) in [
        (
            "atrous_unet_int8",
            "--train head --only-output StatefulPartitionedCall_1:1",
            "[i32; 140]",
        ),
        ("detector_uint8_ends", "--train head", "[i32; 40]"),
        (
            "denoiser_dynamic_int8",
            "--head 3 --train biases --loss mse",
            "[f32; 3]",
        ),
    ] {
        let options = Vec::from_iter(options.split(' '));
        let text = printed(compile(&Case::named(case).model(), &scratch, &options));
        assert_has(
            &text,
            &[&format!("target: &{target}"), "ram bytes for training"],
        );
    }
}

#[test]
fn wrong_choices_are_refused_and_nothing_is_written() {
    let scratch = Scratch::new("choices");
    for (case, options, part) in [
        (
            "keywords_int8",
            "--train keywords/haed/MatMul",
            "nearest are \"keywords/head/MatMul\"",
        ),
        ("keywords_int8", "--head 1", "binary cross-entropy"),
        ("keywords_int8", "--head 0", "needs an output"),
        ("keywords_int8", "--head 2600000", "the most is 33554432"),
        ("keywords_int8", "--head 3 --ram 100", "bytes of RAM"),
        ("keywords_int8", "--head 3 --self-test", "could not fail"),
        ("keywords_int8", "--loss mse", "--head"),
        (
            "keywords_float",
            "--head 3 --calibrate x.npy",
            "--calibrate",
        ),
        (
            "fusion_float",
            "--train *dense_6* --loss mse",
            "no gradient",
        ),
        (
            "residual_qoperator",
            "--train biases",
            "no bias that can be trained",
        ),
    ] {
        let options = Vec::from_iter(options.split(' '));
        assert_has(
            &refusal(compile(&Case::named(case).model(), &scratch, &options)),
            &[part],
        );
    }
    let blank = scratch.write("flash", &[0xFF; 4096]);
    assert_has(
        &refusal(demitasse(&[&"extract", &blank, &"--out", &scratch.out()])),
        &["no whole save"],
    );
    assert!(!scratch.out().exists());
}
