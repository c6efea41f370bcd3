//! Times demitasse, and its peers beside it. Prints one line for each workload and library: name,
//! library, threads and median nanoseconds, separated by tabs.

mod libraries;
mod limit;
mod operations;
mod workload;

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use libraries::demitasse::{Demitasse, reference};
use libraries::pytorch::PyTorch;
use libraries::{Library, median};
use workload::{Problem, Work, Workload};

type Result<T, E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

const USAGE: &str = "options:
  --threads N       threads for every library (default 1)
  --rounds N        turns that each library takes at a workload (default 5)
  --only TEXT       only the workloads whose names contain TEXT; may be repeated
  --neighbours      odd and larger sizes, in the place of the standard ones
  --operations      further operations, in their place too, and without candle and burn
  --cuda            on GPU 0, and with 16 times larger sizes too; needs `--features cuda`
  --pytorch PYTHON  adds PyTorch, through this interpreter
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
    cuda: bool,
    python: Option<String>,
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
                "--cuda" => options.cuda = true,
                "--pytorch" => options.python = Some(value()?),
                "--limit" => options.limit = true,
                _ => return Err(format!("unknown option {option}\n{USAGE}").into()),
            }
        }
        Ok(options)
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
    let mut libraries: Vec<Box<dyn Library>> = vec![Box::new(ours)];
    #[cfg(feature = "peers")]
    if !options.operations {
        libraries.push(Box::new(libraries::candle::Candle));
        libraries.push(Box::new(libraries::burn::Burn));
    }
    if let Some(python) = &options.python {
        let device = if options.cuda { "cuda" } else { "cpu" };
        libraries.push(Box::new(PyTorch::start(python, options.threads, device)?));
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
    workloads.retain(|each| {
        options.only.is_empty() || options.only.iter().any(|text| each.name.contains(text))
    });
    if workloads.is_empty() {
        return Err(format!("no workload's name contains any of {:?}", options.only).into());
    }
    workloads
        .iter()
        .try_for_each(|workload| measure(workload, &libraries, options))
}

fn measure(workload: &Workload, libraries: &[Box<dyn Library>], options: &Options) -> Result<()> {
    let problem = workload.problem();
    let expected = reference(&problem, options.cuda)?;
    let mut trials = Vec::new();
    for library in libraries {
        let mut trial = library.prepare(&problem)?;
        match compare(&problem, &trial.results()?, &expected) {
            Ok(()) => {}
            Err(error) if trials.is_empty() => {
                return Err(format!("{}: {error}", workload.name).into());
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
        trials.push((library.name(), trial, Vec::new()));
    }
    // Taking turns spreads the machine's slow spells over all of them.
    let mut limits = Vec::new();
    for _ in 0..options.rounds {
        for (_, trial, times) in &mut trials {
            times.push(trial.time(TURN)?);
        }
        limits.extend(
            options
                .limit
                .then(|| limit::nanoseconds(&problem, options.threads, TURN))
                .flatten(),
        );
    }
    let rounds: Vec<_> = trials.iter().map(|(_, _, times)| &times[..]).collect();
    let names = trials.iter().map(|(name, ..)| *name);
    let times = names.zip(paired_medians(&rounds));
    for (name, nanoseconds) in times.chain(
        limits
            .into_iter()
            .reduce(f64::min)
            .map(|limit| ("limit", limit)),
    ) {
        writeln!(
            std::io::stdout(),
            "{}\t{name}\t{}\t{nanoseconds:.0}",
            workload.name,
            options.threads
        )?;
    }
    Ok(())
}

/// Each library's median over the rounds, at the machine's median speed. That speed jumps between two
/// levels, and plain medians could set one library's slow rounds against another's fast ones.
fn paired_medians(libraries: &[&[f64]]) -> Vec<f64> {
    let slowness = |round: usize| {
        let logs = libraries.iter().map(|times| times[round].ln());
        (logs.sum::<f64>() / libraries.len() as f64).exp()
    };
    let rounds: Vec<_> = (0..libraries[0].len()).map(slowness).collect();
    let usual = median(&mut rounds.clone());
    let at_usual_speed = |times: &&[f64]| {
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
