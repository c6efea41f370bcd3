//! `compile`, and what `emulate` refuses. `compile/check` runs the emulator.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use demitasse::ToVec;

use crate::{Case, Scratch, assert_has, demitasse, load, printed, refusal};

fn compile(case: &Case, scratch: &Scratch, more: &[&str]) -> Command {
    let mut command = demitasse(&[&"compile", &case.model(), &"--out", &scratch.out()]);
    command.args(more);
    command
}

fn figure(text: &str, name: &str) -> usize {
    let line = text.lines().find_map(|line| line.strip_prefix(name));
    line.unwrap().trim_start_matches(": ").parse().unwrap()
}

#[test]
fn a_crate_has_a_header_and_fits_its_budget_or_says_what_would_do() {
    let (case, scratch) = (Case::named("keywords_int8"), Scratch::new("compile"));
    let work = figure(
        &printed(compile(&case, &scratch, &["--name", "kws"])),
        "work bytes",
    );
    let header = std::fs::read_to_string(scratch.out().join("include/kws.h")).unwrap();
    assert_has(
        &header,
        &[
            &format!("KWS_WORK_BYTES {work}"),
            "KWS_INPUT_0_SCALE",
            "KWS_OUTPUT_0_ZERO_POINT",
        ],
    );

    printed(compile(&case, &scratch, &["--ram", &work.to_string()]));
    let message = refusal(compile(
        &case,
        &scratch,
        &["--ram", &(work - 1).to_string()],
    ));
    assert_has(&message, &[&format!("needs {work} bytes of RAM")]);
    assert_has(
        &refusal(compile(&case, &scratch, &["--target", "z80"])),
        &["cortex-m4f"],
    );
}

#[test]
fn calibration_reports_and_refuses_samples_that_do_not_fit() {
    let (case, scratch) = (Case::named("keywords_float"), Scratch::new("calibrate"));
    let calibrate = |samples: &std::path::Path| {
        compile(&case, &scratch, &["--calibrate", samples.to_str().unwrap()])
    };
    let (float, int8) = (
        printed(compile(&case, &scratch, &[])),
        printed(calibrate(&case.input(0))),
    );
    assert_has(&int8, &["output 0 moved by", "the same in 1 of 1 samples"]);
    assert!(
        figure(&int8, "work bytes") < figure(&float, "work bytes"),
        "{float}{int8}"
    );

    let flat = scratch.save(
        "flat.npy",
        &load(&case.input(0))
            .reshape([load(&case.input(0)).numel()])
            .unwrap(),
    );
    assert_has(
        &refusal(calibrate(&flat)),
        &["flat.npy: the samples must be f32"],
    );
    let zeros = scratch.save("zeros.npy", &load(&case.input(0)).zeros_like().unwrap());
    assert_has(&refusal(calibrate(&zeros)), &["input 0 is one number"]);
}

#[test]
fn a_calibrated_batch_has_the_results_of_its_rows_alone() -> demitasse::Result {
    let (case, scratch) = (Case::named("keywords_float"), Scratch::new("batches"));
    let one = load(&case.input(0));
    let dims = [&[7], &one.dims()[1..]].concat();
    let rows = one.context().randn(dims, &mut demitasse::Rng::new(0))?;
    // The last sample sets the ranges, and does not fill a batch.
    rows.select(0, 6)?.assign(&rows.select(0, 6)?.mul(3.0)?)?;
    let samples = scratch.save("samples.npy", &rows);
    let run = |first, count, is_calibrated| {
        let input = scratch.save("input.npy", &rows.narrow(0, first, count).unwrap());
        let mut command = scratch.run(&case.model(), &[&input]);
        if is_calibrated {
            command.arg("--calibrate").arg(&samples);
        }
        let report = Vec::from_iter(printed(command).lines().take(2).map(String::from));
        (report, scratch.output(0).to_vec::<f32>().unwrap())
    };
    let alone = [0, 1, 2].map(|row| run(row, 1, true));
    assert_has(&alone[0].0[1], &["of 7 samples"]);
    for count in [3, 7] {
        let (report, outputs) = run(0, count, true);
        assert_eq!(report, alone[0].0);
        let gap = |others: Vec<f32>| {
            let gaps = outputs.iter().zip(others).map(|(a, b)| (a - b).abs());
            gaps.fold(0.0, f32::max)
        };
        // The final softmax is in f32, and its rounding depends on the shape.
        assert!(gap(alone.clone().map(|it| it.1).concat()) < 1e-6);
        assert!(gap(run(0, count, false).1) > 1e-4);
    }
    Ok(())
}

/// `scripts/test-archives` runs such projects.
#[test]
fn a_project_is_written_once_and_never_over_another() {
    let case = Case::named("keywords_int8");
    for (language, main, sample) in [
        ("rust", "src/main.rs", "sample.rs"),
        ("c", "main.c", "sample.inc"),
    ] {
        let scratch = Scratch::new(&format!("project_{language}"));
        let project = |more: &[&str]| {
            let mut command = compile(&case, &scratch, more);
            command.args(["--project", language]);
            command
        };
        let arm = ["--target", "cortex-m4f"];
        for other in [&[][..], &["--target", "riscv32"]] {
            assert_has(&refusal(project(other)), &["only for a Cortex-M"]);
        }
        assert!(!scratch.out().exists());
        assert_has(&printed(project(&arm)), &["project: new"]);
        std::fs::write(scratch.out().join(main), "mine").unwrap();

        let before = files_in(&scratch.out());
        assert_has(
            &printed(project(&["--target", "cortex-m55"])),
            &["project: kept"],
        );
        let after = files_in(&scratch.out());
        assert_ne!(before, after);
        assert!((after.iter()).all(|(path, it)| path.starts_with("model") || before[path] == *it));

        let refuses = |more: &[&str], words| {
            let before = files_in(&scratch.out());
            assert_has(&refusal(project(&[&arm, more].concat())), &[words]);
            assert!(before == files_in(&scratch.out()));
        };
        // The project's own files would no longer find the crate.
        refuses(&["--name", "other"], "no model named other");
        let model = scratch.out().join("model");
        std::fs::remove_dir_all(&model).unwrap();
        refuses(&[], "belongs to another project");
        // Firmware of the user's, with a plain crate where a project has its own.
        printed(demitasse(&[&"compile", &case.model(), &"--out", &model]));
        refuses(&[], "belongs to another project");
        std::fs::remove_dir_all(scratch.out()).unwrap();
        std::fs::create_dir_all(&model).unwrap();
        std::fs::write(model.join(sample), "mine").unwrap();
        refuses(&[], "belongs to another project");
    }
}

#[test]
fn emulate_says_what_to_install() {
    let (case, scratch) = (Case::named("keywords_int8"), Scratch::new("emulate"));
    let mut command = demitasse(&[
        &"emulate",
        &case.model(),
        &case.input(0),
        &"--out",
        &scratch.out(),
    ]);
    // With a folder of the user's, it needs no temporary one.
    command.arg("--build-dir").arg(scratch.0.join("build"));
    command
        .env("TMPDIR", scratch.0.join("absent"))
        .env("PATH", "");
    assert_has(&refusal(command), &["qemu-system-arm", "install QEMU"]);
}

/// Each file within `folder`, by its path from there.
fn files_in(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for entry in std::fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let (path, name) = (entry.path(), PathBuf::from(entry.file_name()));
        match path.is_dir() {
            true => files.extend(
                files_in(&path)
                    .into_iter()
                    .map(|it| (name.join(it.0), it.1)),
            ),
            false => files.extend([(name, std::fs::read(path).unwrap())]),
        }
    }
    files
}

#[test]
fn every_run_writes_the_same_files_wherever_they_go() {
    let [first, second] = ["same_first", "same_second"].map(|name| {
        let (case, scratch) = (Case::named("residual_qdq"), Scratch::new(name));
        printed(compile(
            &case,
            &scratch,
            &["--train", "biases", "--self-test"],
        ));
        files_in(&scratch.out())
    });
    assert!(first.contains_key(Path::new("src/steps.rs")) && first.keys().eq(second.keys()));
    for (path, bytes) in first {
        assert!(bytes == second[&path], "{} differs", path.display());
    }
}

#[test]
fn names_from_the_file_stay_within_their_comments() {
    let (case, scratch) = (Case::named("keywords_int8"), Scratch::new("hostile"));
    // Of the input, and of a trained weight.
    for old in ["serving_default", "keywords/head/M"] {
        let model = case.edited(&scratch, old, "*/\n#error @a@\\\n");
        let mut command = demitasse(&[&"compile", &model, &"--out", &scratch.out()]);
        command.args(["--name", "kws", "--train", "head"]);
        printed(command);
        for (file, start) in [("include/kws.h", "/* "), ("src/lib.rs", "/// ")] {
            let text = std::fs::read_to_string(scratch.out().join(file)).unwrap();
            let lines = Vec::from_iter(text.lines().filter(|it| it.contains("#error @a@")));
            let is_comment = |line: &&str| {
                line.trim_start().starts_with(start)
                    && !line.trim_end_matches("*/").contains("*/")
                    && !line.ends_with('\\')
            };
            assert!(
                !lines.is_empty() && lines.iter().all(is_comment),
                "{lines:?}"
            );
        }
    }
}
