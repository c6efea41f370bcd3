//! The command `demitasse`. It holds only arguments and printing: the libraries do the work.

#![forbid(unsafe_code)]

mod bench;
mod calibration;
mod compile;
mod emulate;
mod extract;
mod firmware;
mod inputs;
mod inspect;
mod job;
mod run;
mod table;
mod text;
mod training;

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// Inspects, runs and times .tflite and ONNX models, and compiles them to firmware
#[derive(Parser)]
#[command(name = "demitasse", version)]
enum Command {
    Inspect(inspect::Inspect),
    Run(run::Run),
    Bench(bench::Bench),
    Compile(compile::Compile),
    Emulate(emulate::Emulate),
    Extract(extract::Extract),
}

impl Command {
    fn execute(self, out: &mut dyn Write) -> Result<()> {
        match self {
            Self::Inspect(command) => command.execute(out),
            Self::Run(command) => command.execute(out),
            Self::Bench(command) => command.execute(out),
            Self::Compile(command) => command.execute(out),
            Self::Emulate(command) => command.execute(out),
            Self::Extract(command) => command.execute(out),
        }
    }
}

fn main() -> ExitCode {
    let mut out = BufWriter::new(io::stdout().lock());
    let outcome = match Command::try_parse() {
        Ok(command) => command.execute(&mut out),
        Err(misuse) if misuse.use_stderr() => return refuse(&misuse.to_string()),
        Err(help) => write!(out, "{help}").map_err(Into::into),
    };
    match outcome.and(out.flush().map_err(Into::into)) {
        Err(error) if !is_closed_pipe(&error) => refuse(&format!("error: {error}")),
        _ => ExitCode::SUCCESS,
    }
}

/// A reader such as `head` has seen enough, which is no failure.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    (error.downcast_ref::<io::Error>()).is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe)
}

fn refuse(message: &str) -> ExitCode {
    let lines: Vec<_> = message.lines().map(text::printable).collect();
    // If this fails, there is nowhere left to say so.
    let _ = writeln!(io::stderr(), "{}", lines.join("\n"));
    ExitCode::FAILURE
}
