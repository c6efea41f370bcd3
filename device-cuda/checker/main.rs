//! The checks of the CUDA device. `device-cuda/check` builds and runs them.

#[path = "../../tests/conformance/case.rs"]
mod case;
#[path = "../../tests/conformance/methods.rs"]
mod methods;
#[path = "../../tests/conformance/player.rs"]
mod player;
#[path = "../../tests/quantized/player.rs"]
mod quantized_player;
#[path = "../../tests/lanes/ranges.rs"]
mod ranges;
#[path = "../../tests/conformance/released_device.rs"]
mod released_device;
#[path = "../../tests/conformance/values.rs"]
mod values;

mod behaviour;
mod comparisons;
mod compile;
mod digits;
mod emulated;
mod emulator;
mod mocked;
mod neighbour;
mod programs;
mod random;
mod suites;
mod trials;

use std::process::ExitCode;
use std::time::Instant;

use demitasse::{Context, DType, Device, Storage};
use demitasse_cuda::Cuda;

type Result<T = (), E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

const USAGE: &str = "usage: checker COMMAND
  emulate-suites       the conformance cases and the device kit, on the test double
  emulate-quantized    the cases of the quantised operations, on the test double
  emulate-programs     captured programs as graphs, on the test double
  emulate-trials FILE  all else on the test double; lists in FILE the kernels that it used
  compile SM FILE      every program, and a sample of FILE's kernels, with NVRTC
  mock                 the search for NVIDIA's libraries, and their failures, on mocks
  gpu PART             on GPU 0: open, behaviour, no_pool, context, programs, huge, digits, sample,
                       or conformance, kit, trials or cublas with a dtype, as in kit-f16";

/// Makes a check fail unless something holds.
macro_rules! ensure {
    ($holds:expr, $($why:tt)*) => {
        match $holds {
            true => {}
            false => return Err(format!($($why)*).into()),
        }
    };
}
pub(crate) use ensure;

/// Runs `f` in a context that has only this device, and checks that it leaves nothing behind.
fn within<R>(
    device: &dyn Device,
    storage: &dyn Storage,
    f: impl for<'c> FnOnce(&'c Context<'c>) -> Result<R>,
) -> Result<R> {
    let (mut tables, meter) = (
        Box::new_uninit_slice(1 << 20),
        demitasse::alloc::Meter::new(storage),
    );
    let ctx = Context::new(&mut tables, device, &meter)?;
    let result = f(&ctx);
    let result = ctx.synchronize().map_err(Into::into).and(result)?;
    ensure!(ctx.usage().used == 0, "the tables leak: {:?}", ctx.usage());
    meter.check_leaks()?;
    Ok(result)
}

/// Runs a check, prints its line, and tells whether it passed.
fn report(name: &str, check: impl FnOnce() -> Result<String>) -> bool {
    let start = Instant::now();
    let outcome = check();
    let seconds = start.elapsed().as_secs_f64();
    match &outcome {
        Ok(summary) => println!("pass\t{name}\t{summary}\t{seconds:.0} s"),
        Err(why) => println!("FAIL\t{name}\t{why}"),
    }
    outcome.is_ok()
}

/// One part of the checks on GPU 0. Most of their time goes to NVRTC, so they run as processes.
fn on_the_gpu(part: &str) -> Result<String> {
    let gpu = &Cuda::new(0)?;
    let (suite, name) = part.split_once('-').unwrap_or((part, ""));
    match (suite, DType::ALL.iter().find(|dtype| dtype.name() == name)) {
        ("open", None) => Ok(gpu.name().into()),
        ("behaviour", None) => behaviour::check(gpu),
        ("no_pool", None) => {
            let gpu = &Cuda::without_pool(0)?;
            Ok(format!("{}; {}", behaviour::check(gpu)?, sample(gpu)?))
        }
        ("context", None) => neighbour::keeps_its_context(|| behaviour::check(&Cuda::new(0)?)),
        ("programs", None) => programs::check(gpu),
        ("huge", None) => behaviour::huge(gpu),
        ("digits", None) => digits::train(demitasse::cuda::context()?, 30, 0.97),
        ("sample", None) => sample(gpu),
        ("conformance", Some(&float)) => suites::conformance(gpu, float, 1),
        ("kit", Some(&dtype)) => suites::kit(gpu, dtype),
        ("trials", Some(&dtype)) => comparisons::all(gpu, dtype, &comparisons::LAYOUTS),
        ("cublas", Some(&float)) => {
            let gpu = Cuda::new(0)?.without_own_products();
            comparisons::all(&gpu, float, &comparisons::LAYOUTS)
        }
        _ => Err(USAGE.into()),
    }
}

fn sample(gpu: &Cuda) -> Result<String> {
    let trials = comparisons::all(gpu, DType::F32, &comparisons::LAYOUTS[..2])?;
    Ok(format!(
        "{trials}; {}",
        suites::conformance(gpu, DType::F32, 10)?
    ))
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let passed = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["emulate-suites"] => emulated::suites(),
        ["emulate-quantized"] => emulated::quantized(),
        ["emulate-programs"] => emulated::programs(),
        ["emulate-trials", list] => emulated::trials(list),
        ["compile", sm, list] => report(&format!("NVRTC for sm_{sm}"), || {
            compile::all(sm.parse()?, list)
        }),
        ["mock"] => report("mocked libraries", mocked::all),
        ["mock-session"] => report("session", || neighbour::keeps_its_context(mocked::session)),
        ["gpu", part] => report(part, || on_the_gpu(part)),
        _ => report("usage", || Err(USAGE.into())),
    };
    ExitCode::from(u8::from(!passed))
}
