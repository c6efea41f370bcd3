//! Builds several emitted programs into one executable, and compares what it prints.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use demitasse::compile::emit::{Emitted, Options, Target};
use demitasse::compile::{Passes, Program};
use demitasse::prelude::*;

pub type T = Tensor<'static>;
pub type Outcome<R = ()> = std::result::Result<R, Box<dyn std::error::Error>>;

const PRELUDE: &str = "
fn next<T>(array: &mut [T], numbers: &mut dyn Iterator<Item = f64>, cast: fn(f64) -> T) {
    array.fill_with(|| cast(numbers.next().unwrap()));
}
macro_rules! show {
    ($array:expr) => { println!(\"{}\", $array.map(|it| (it as f64).to_string()).join(\" \")) };
}
";

static KERNELS: LazyLock<PathBuf> = LazyLock::new(|| {
    let (folder, source) = (
        folder("kernels"),
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../kernels/src/lib.rs"),
    );
    stdout(
        rustc(&folder)
            .args(["--crate-type=lib", "--crate-name=demitasse_kernels"])
            .arg(source),
    );
    folder.join("libdemitasse_kernels.rlib")
});

/// An empty one.
pub fn folder(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"))
        .join("emitted")
        .join(name);
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    folder
}

fn rustc(folder: &Path) -> Command {
    let mut rustc = Command::new("rustc");
    rustc.arg("--edition=2024").current_dir(folder);
    rustc
}

fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

fn numbers(tensor: &T) -> Vec<f64> {
    tensor
        .detach()
        .and_then(|it| it.cast(DType::F64)?.to_vec())
        .unwrap()
}

pub struct Trial {
    folder: PathBuf,
    modules: String,
    main: String,
    inputs: Vec<f64>,
    /// For each line of the output: what it is, its numbers, and how far they may be off.
    wanted: Vec<(String, Vec<f64>, f64)>,
    /// The name of the last module, and the first arguments of its `run`.
    current: (String, &'static str),
}

impl Trial {
    pub fn new(name: &str) -> Self {
        let (modules, main, inputs, wanted, current) = Default::default();
        Self {
            folder: folder(name),
            modules,
            main,
            inputs,
            wanted,
            current,
        }
    }

    /// Emits a program, whose work memory starts as NaN.
    pub fn add(&mut self, program: &Program<'_>, options: &Options<'_>) -> Outcome<Emitted> {
        let emitted = program.emit(options)?;
        self.add_emitted(&emitted, &options.name).map(|()| emitted)
    }

    pub fn add_emitted(&mut self, emitted: &Emitted, name: &str) -> Outcome {
        emitted.write_module(&self.folder)?;
        writeln!(
            self.modules,
            "#[allow(dead_code)] mod {name} {{ include!(\"{name}/mod.rs\"); }}"
        )?;
        writeln!(
            self.main,
            "let work = {name}::Work::within(vec![u64::MAX; {name}::WORK_BYTES / 8].leak()).unwrap();"
        )?;
        self.current = (name.into(), "work");
        if emitted.state_bytes() > 0 {
            writeln!(
                self.main,
                "let state = &mut {{ {name}::State::ZEROED }}; state.reset();"
            )?;
            self.current.1 = "state, work";
        }
        Ok(())
    }

    /// An expression that borrows the elements of `tensor` as an array.
    pub fn array(&mut self, tensor: &T) -> String {
        self.inputs.extend(numbers(tensor));
        "&std::array::from_fn(|_| numbers.next().unwrap() as _)".into()
    }

    pub fn set_inputs(&mut self, inputs: &[T]) {
        for (place, input) in inputs.iter().enumerate() {
            self.statement(&format!(
                "next(work.input_{place}(), numbers, |it| it as _);"
            ));
            self.inputs.extend(numbers(input));
        }
    }

    pub fn statement(&mut self, statement: &str) {
        self.main += statement;
        self.main += "\n";
    }

    /// Expects the elements of `wanted` from an expression that gives an array.
    pub fn expect(&mut self, array: &str, wanted: &T) {
        self.statement(&format!("show!({array});"));
        let tolerance = if wanted.dtype().is_float() { 2e-4 } else { 0.0 };
        self.wanted.push((
            format!("{}: {array}", self.current.0),
            numbers(wanted),
            tolerance,
        ));
    }

    /// Runs the last program, with `more` arguments after its memories.
    pub fn run(&mut self, inputs: &[T], more: &str, outputs: &[T]) {
        self.set_inputs(inputs);
        self.statement(&format!(
            "{}::run({}, {more}).unwrap();",
            self.current.0, self.current.1
        ));
        for (place, output) in outputs.iter().enumerate() {
            self.expect(&format!("work.output_{place}()"), output);
        }
    }

    /// Adds a step that has no state, with the firmware's passes or with none, and runs it.
    pub fn add_function(
        &mut self,
        name: &str,
        is_optimized: bool,
        inputs: &[T],
        step: impl Fn(&[T]) -> Result<Vec<T>>,
    ) -> Outcome<Emitted> {
        let ctx = demitasse::context();
        let mut program =
            Program::record(ctx, &(), &mut (), &Vec::from_iter(inputs), |_, it| step(it))?;
        let mut options = Options::new(name);
        if is_optimized {
            program.optimize(Passes::for_firmware())?;
            options.target = Target::CortexM4F;
        }
        let emitted = self.add(&program, &options)?;
        self.run(inputs, "", &step(inputs)?);
        Ok(emitted)
    }

    /// Builds it with debug assertions, which check each pointer's alignment and each sum for overflow.
    pub fn finish(self) -> Outcome {
        let Self {
            folder,
            modules,
            main,
            ..
        } = &self;
        let start = "let mut numbers = include_str!(\"inputs\").lines().map(|it| it.parse().unwrap()); let numbers = &mut numbers;";
        fs::write(
            folder.join("main.rs"),
            format!("{PRELUDE}{modules}fn main() {{\n{start}\n{main}}}"),
        )?;
        fs::write(
            folder.join("inputs"),
            String::from_iter(self.inputs.iter().map(|it| format!("{it}\n"))),
        )?;
        let kernels = format!("--extern=demitasse_kernels={}", KERNELS.display());
        stdout(rustc(folder).args(["main.rs", "-Dwarnings", &kernels]));
        let printed = stdout(&mut Command::new(folder.join("main")));
        assert_eq!(printed.lines().count(), self.wanted.len());
        for (line, (what, wanted, tolerance)) in printed.lines().zip(&self.wanted) {
            let got = Vec::from_iter(line.split(' ').map(|it| it.parse::<f64>().unwrap()));
            let is_close = |(a, b): (&f64, &f64)| {
                a == b
                    || (a - b).abs() <= tolerance * (1.0 + b.abs()) && b.is_finite()
                    || a.is_nan() && b.is_nan()
            };
            assert!(
                got.len() == wanted.len() && got.iter().zip(wanted).all(is_close),
                "{what}\n{got:?}\n{wanted:?}"
            );
        }
        Ok(())
    }
}
