//! Runs the binary as a user would, on the models in `import/cases`. `import/check` plays them all.

mod bench;
mod compile;
mod inspect;
#[cfg(unix)]
mod learning;
mod manual;
mod refusals;
mod reproducible;
mod run;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use demitasse::Tensor;
use demitasse::formats::npy;

fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// A model, with the inputs and outputs of its first sample.
struct Case(PathBuf);

impl Case {
    fn named(name: &str) -> Self {
        Self(in_project("import/cases/models").join(name))
    }

    fn model(&self) -> PathBuf {
        let tflite = self.0.join("model.tflite");
        if tflite.exists() {
            tflite
        } else {
            self.0.join("model.onnx")
        }
    }

    fn input(&self, place: usize) -> PathBuf {
        self.0.join(format!("0/input_{place}.npy"))
    }

    fn output(&self, place: usize) -> Tensor<'static> {
        load(&self.0.join(format!("0/output_{place}.npy")))
    }

    /// A copy of the model with one text in the place of another, which has the same length.
    fn edited(&self, scratch: &Scratch, old: &str, new: &str) -> PathBuf {
        let mut bytes = std::fs::read(self.model()).unwrap();
        let places = (0..bytes.len()).filter(|&at| bytes[at..].starts_with(old.as_bytes()));
        let places: Vec<_> = places.collect();
        assert!(!places.is_empty(), "the model has no {old}");
        for at in places {
            bytes[at..][..old.len()].copy_from_slice(new.as_bytes());
        }
        scratch.write("edited", &bytes)
    }
}

/// An empty folder for one test.
struct Scratch(PathBuf);

impl Scratch {
    fn new(name: &str) -> Self {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR"))
            .join("command")
            .join(name);
        if folder.exists() {
            std::fs::remove_dir_all(&folder).unwrap();
        }
        std::fs::create_dir_all(&folder).unwrap();
        Self(folder)
    }

    fn write(&self, name: &str, bytes: &[u8]) -> PathBuf {
        std::fs::write(self.0.join(name), bytes).unwrap();
        self.0.join(name)
    }

    fn save(&self, name: &str, tensor: &Tensor<'_>) -> PathBuf {
        npy::save(self.0.join(name), tensor).unwrap();
        self.0.join(name)
    }

    fn out(&self) -> PathBuf {
        self.0.join("new/out")
    }

    fn output(&self, place: usize) -> Tensor<'static> {
        load(&self.out().join(format!("output_{place}.npy")))
    }

    /// `demitasse run`, into [`out`](Self::out).
    fn run(&self, model: &Path, inputs: &[&Path]) -> Command {
        let mut command = demitasse(&[&"run", &model, &"--out", &self.out()]);
        command.args(inputs);
        command
    }
}

fn load(path: &Path) -> Tensor<'static> {
    npy::load(path, demitasse::context()).unwrap()
}

fn demitasse(arguments: &[&dyn AsRef<OsStr>]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_demitasse"));
    command.args(arguments);
    command
}

/// What a command prints, which must succeed.
#[track_caller]
fn printed(mut command: Command) -> String {
    let Output {
        status,
        stdout,
        stderr,
    } = command.output().unwrap();
    assert_eq!(
        (status.code(), String::from_utf8(stderr).unwrap()),
        (Some(0), String::new())
    );
    String::from_utf8(stdout).unwrap()
}

/// The message of a command, which must exit with 1.
#[track_caller]
fn refusal(mut command: Command) -> String {
    let output = command.output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1), "{message}");
    message
}

/// Runs of spaces count as one, so that the widths of columns do not matter.
#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    let words: Vec<_> = text.split(' ').filter(|word| !word.is_empty()).collect();
    for part in parts {
        assert!(words.join(" ").contains(part), "no {part:?} in:\n{text}");
    }
}
