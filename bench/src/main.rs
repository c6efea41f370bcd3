//! Times demitasse, and its peers beside it. Prints one line for each workload and library: name,
//! library, threads and median nanoseconds, separated by tabs.

mod libraries;
mod limit;
mod models;
mod operations;
mod workload;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use libraries::demitasse::{Demitasse, reference};
use libraries::python::{Peer, Python};
use libraries::{Library, Trial, median};
use models::{Case, Imported};
use workload::{Problem, Work, Workload};

type Result<T, E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

const USAGE: &str = "options:
  --threads N       threads for every library (default 1)
  --rounds N        turns that each library takes at a workload (default 5)
  --only TEXT       only the workloads whose names contain TEXT; may be repeated
  --neighbours      odd and larger sizes, in the place of the standard ones
  --operations      further operations, in their place too, and without candle and burn
  --models PATH     in their place too, a .onnx or .tflite file, or a folder of them; may be
                    repeated. The inputs of NAME.onnx are NAME.input_0.npy and so on
  --cuda            on GPU 0, and with 16 times larger sizes too; needs `--features cuda`
  --pytorch PYTHON  adds PyTorch, through this interpreter
  --jax PYTHON      adds JAX's compiled training steps, likewise
  --onnxruntime PYTHON, --litert PYTHON
                    add those runtimes for --models, likewise
  --limit           adds the hardware's limit, as the library `limit`
Build with `--features peers` to add candle and burn.";

/// A library's turn at a workload.
const TURN: Duration = Duration::from_millis(60);

#[derive(Default)]
struct Options {
    threads: usize,
    rounds: usize,
    only: Vec<String>,
    neighbours: bool,
    operations: bool,
    models: Vec<PathBuf>,
    cuda: bool,
    pythons: Vec<(Peer, String)>,
    limit: bool,
}

impl Options {
    fn parse(mut arguments: impl Iterator<Item = String>) -> Result<Self> {
        let mut options = Self {
            threads: 1,
            rounds: 5,
            ..Self::default()
        };
        while let Some(option) = arguments.next() {
            let mut value = || {
                arguments
                    .next()
                    .ok_or(format!("{option} needs a value\n{USAGE}"))
            };
            let count = |text: String| {
                text.parse()
                    .ok()
                    .filter(|&n| n > 0)
                    .ok_or(format!("{option} {text}: not a positive number"))
            };
            match &*option {
                "--threads" => options.threads = count(value()?)?,
                "--rounds" => options.rounds = count(value()?)?,
                "--only" => options.only.push(value()?),
                "--neighbours" => options.neighbours = true,
                "--operations" => options.operations = true,
                "--models" => options.models.push(value()?.into()),
                "--cuda" => options.cuda = true,
                "--pytorch" => options.pythons.push((Peer::PyTorch, value()?)),
                "--jax" => options.pythons.push((Peer::Jax, value()?)),
                "--onnxruntime" => options.pythons.push((Peer::OnnxRuntime, value()?)),
                "--litert" => options.pythons.push((Peer::LiteRt, value()?)),
                "--limit" => options.limit = true,
                _ => return Err(format!("unknown option {option}\n{USAGE}").into()),
            }
        }
        Ok(options)
    }

    /// Keeps those of `all` that `--only` asks for.
    fn pick<T>(&self, mut all: Vec<T>, name: impl Fn(&T) -> &str) -> Result<Vec<T>> {
        let only = &self.only;
        all.retain(|each| only.is_empty() || only.iter().any(|text| name(each).contains(text)));
        match all.is_empty() {
            true => Err(format!("no workload's name contains any of {only:?}").into()),
            false => Ok(all),
        }
    }
}

fn main() -> ExitCode {
    Options::parse(std::env::args().skip(1))
        .and_then(|options| run(&options))
        .map_or_else(
            |error| {
                eprintln!("{error}");
                ExitCode::FAILURE
            },
            |()| ExitCode::SUCCESS,
        )
}

fn run(options: &Options) -> Result<()> {
    for variable in ["RAYON_NUM_THREADS", "CANDLE_NUM_THREADS"] {
        // SAFETY: no other thread has started yet.
        unsafe { std::env::set_var(variable, options.threads.to_string()) };
    }
    let ours = match options.cuda {
        true => Demitasse::on_gpu()?,
        false => Demitasse::new(options.threads)?,
    };
    if !options.models.is_empty() {
        return run_models(&ours, options);
    }
    let captured = ours.captured();
    let mut libraries: Vec<Box<dyn Library>> = vec![Box::new(ours), Box::new(captured)];
    #[cfg(feature = "peers")]
    if !options.operations {
        libraries.push(Box::new(libraries::candle::Candle));
        libraries.push(Box::new(libraries::burn::Burn));
    }
    for (peer, python) in &options.pythons {
        if matches!(peer, Peer::OnnxRuntime | Peer::LiteRt) {
            return Err("--onnxruntime and --litert need --models".into());
        }
        let device = if options.cuda { "cuda" } else { "cpu" };
        libraries.push(Box::new(Python::start(
            *peer,
            python,
            options.threads,
            [device],
        )?));
    }
    let mut workloads = if options.operations {
        operations::workloads()
    } else if options.neighbours {
        workload::neighbours()
    } else {
        workload::standard()
    };
    if options.cuda {
        workloads.extend(workload::sixteen_fold());
    }
    options
        .pick(workloads, |it| &it.name)?
        .iter()
        .try_for_each(|workload| measure(workload, &libraries, options))
}

fn run_models(ours: &Demitasse, options: &Options) -> Result<()> {
    let mut cases = Vec::new();
    for path in &options.models {
        cases.extend(Case::all_at(path)?);
    }
    let mut failures = Vec::new();
    for case in options.pick(cases, |it| &it.name)? {
        if let Err(error) = measure_model(&case, ours, options) {
            failures.push(format!("{}: {error}", case.name));
        }
    }
    match failures.is_empty() {
        true => Ok(()),
        false => Err(failures.join("\n").into()),
    }
}

/// A model whose outputs differ from the peer's is timed before it fails.
fn measure_model(case: &Case, ours: &Demitasse, options: &Options) -> Result<()> {
    let mut imported = Imported::new(ours.context(), case)?;
    let files = [&case.model].into_iter().chain(&case.inputs);
    let python = options.pythons.iter().find(|(peer, _)| *peer == case.peer);
    let peer = python
        .map(|(peer, python)| Python::start(*peer, python, options.threads, files))
        .transpose()?;
    let agreement = match peer.as_ref() {
        Some(mut peer) => imported.compare(&peer.results()?),
        None => Ok(()),
    };
    let mut trials: Trials = vec![(ours.captured().name(), Box::new(imported))];
    if let Some(peer) = &peer {
        trials.push((peer.name(), Box::new(peer)));
    }
    take_turns(&case.name, trials, || None, options)?;
    agreement
}

fn measure(workload: &Workload, libraries: &[Box<dyn Library>], options: &Options) -> Result<()> {
    let problem = workload.problem();
    let expected = reference(&problem, options.cuda)?;
    let mut trials = Vec::new();
    for library in libraries.iter().filter(|it| it.takes(problem.work)) {
        let mut trial = library.prepare(&problem)?;
        match compare(&problem, &trial.results()?, &expected) {
            Ok(()) => {}
            Err(error) if library.name().starts_with("demitasse") => {
                return Err(format!("{}: {}: {error}", workload.name, library.name()).into());
            }
            // A peer draws other random numbers.
            Err(_) if workload.name.starts_with("random") => {}
            // Leaving a peer out could only flatter us.
            Err(error) => eprintln!(
                "{}: {} is timed, although {error}",
                workload.name,
                library.name()
            ),
        }
        trials.push((library.name(), trial));
    }
    let limit = || limit::nanoseconds(&problem, options.threads, TURN);
    take_turns(&workload.name, trials, limit, options)
}

/// Each library's name and trial.
type Trials<'a> = Vec<(&'static str, Box<dyn Trial + 'a>)>;

/// Times the trials and prints their lines. Turns spread the machine's slow spells over all of them.
fn take_turns(
    workload: &str,
    mut trials: Trials<'_>,
    limit: impl Fn() -> Option<f64>,
    options: &Options,
) -> Result<()> {
    let (mut rounds, mut limits) = (vec![Vec::new(); trials.len()], Vec::new());
    for _ in 0..options.rounds {
        for ((_, trial), times) in trials.iter_mut().zip(&mut rounds) {
            times.push(trial.time(TURN)?);
        }
        limits.extend(options.limit.then(&limit).flatten());
    }
    let names = trials.iter().map(|(name, _)| *name);
    let limit = limits.into_iter().reduce(f64::min).map(|it| ("limit", it));
    for (name, nanoseconds) in names.zip(paired_medians(&rounds)).chain(limit) {
        let line = format!("{workload}\t{name}\t{}\t{nanoseconds:.0}", options.threads);
        writeln!(std::io::stdout(), "{line}")?;
    }
    Ok(())
}

/// Each library's median over the rounds, at the machine's median speed. That speed jumps between two
/// levels, and plain medians could set one library's slow rounds against another's fast ones.
fn paired_medians(libraries: &[Vec<f64>]) -> Vec<f64> {
    let slowness = |round: usize| {
        let logs = libraries.iter().map(|times| times[round].ln());
        (logs.sum::<f64>() / libraries.len() as f64).exp()
    };
    let rounds: Vec<_> = (0..libraries[0].len()).map(slowness).collect();
    let usual = median(&mut rounds.clone());
    let at_usual_speed = |times: &Vec<f64>| {
        let scaled = times
            .iter()
            .zip(&rounds)
            .map(|(time, round)| time * usual / round);
        median(&mut scaled.collect::<Vec<_>>())
    };
    libraries.iter().map(at_usual_speed).collect()
}

/// Checks each result against the reference, by the norm of their difference.
fn compare(problem: &Problem, results: &[Vec<f32>], expected: &[Vec<f64>]) -> Result<()> {
    if !results
        .iter()
        .map(Vec::len)
        .eq(expected.iter().map(Vec::len))
    {
        return Err("its results have the wrong sizes".into());
    }
    for (place, (result, expected)) in results.iter().zip(expected).enumerate() {
        // A parameter is judged by its change. That takes a wider margin: it is small beside the
        // parameter's own rounding, and a unit near the kink of ReLU can fall on either side.
        let before = |i: usize| {
            if place == 0 {
                0.0
            } else {
                f64::from(problem.inputs[place].values[i])
            }
        };
        let is_short = matches!(problem.work, Work::Other(other) if other.name.ends_with("f16"));
        let tolerance = if place == 0 && !is_short { 1e-5 } else { 1e-2 };
        let norm = |term: &dyn Fn(usize) -> f64| {
            (0..expected.len())
                .map(|i| term(i).powi(2))
                .sum::<f64>()
                .sqrt()
        };
        let error =
            norm(&|i| f64::from(result[i]) - expected[i]) / norm(&|i| expected[i] - before(i));
        if error.is_nan() || error > tolerance {
            return Err(
                format!("result {place} is off the reference by {error:.1e} of its size").into(),
            );
        }
    }
    Ok(())
}
