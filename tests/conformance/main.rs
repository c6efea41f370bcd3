//! Plays every conformance case on every device. `README.md` has the format.

mod case;
mod methods;
mod player;
mod released_device;
mod values;

use std::cell::RefCell;
use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use demitasse::alloc::{Guarded, Heap, Meter};
use demitasse::device::{Index, Kind, Map, Outcome, Task};
use demitasse::platform::SMALL_CODE;
use demitasse::{Context, Cpu, DType, Device, Portable};

use case::Case;
use player::Player;

const TABLE_BYTES: usize = 64 << 20;

/// Plays a case in a fresh context, on memory that starts as NaN and has guard bytes.
fn play(case: &Case, device: &dyn Device, float: DType) -> Result<(), String> {
    let (mut tables, storage) = (
        Vec::<u8>::with_capacity(TABLE_BYTES),
        Meter::new(Guarded::new(Heap)),
    );
    let ctx = Context::new(tables.spare_capacity_mut(), device, &storage)
        .map_err(|error| error.to_string())?;
    Player::new(&ctx, float).play(case)?;
    let usage = ctx.usage();
    if (usage.used, usage.operations) != (0, 0) {
        return Err(format!("the tables leak: {usage:?}"));
    }
    storage
        .check_leaks()
        .and(storage.inner().check())
        .map_err(|error| error.to_string())
}

fn play_all(device: &dyn Device) {
    play_each(
        &case::load(&case::folder()).unwrap_or_else(|why| panic!("{why}")),
        device,
    );
}

fn play_each(cases: &[Case], device: &dyn Device) {
    let mut failures = Vec::new();
    for case in cases {
        for float in [DType::F64, DType::F32] {
            let outcome = catch_unwind(AssertUnwindSafe(|| play(case, device, float)));
            if let Err(why) = outcome.unwrap_or_else(|_| Err("panicked".into())) {
                failures.push(format!("{} as {float}: {why}", case.name));
            }
        }
    }
    assert!(
        failures.is_empty(),
        "{}\n{} of {} plays failed",
        failures.join("\n"),
        failures.len(),
        2 * cases.len()
    );
    println!("{} cases passed, as f64 and as f32", cases.len());
}

#[test]
fn on_the_portable_device() {
    play_all(&Portable);
}

#[test]
fn on_the_cpu_device() {
    play_all(&Cpu::new());
}

/// Lacks the kinds that have fallbacks, and notes which it was asked for. It gives the error
/// that a device with memory of its own causes by declining.
#[derive(Default)]
struct Older(RefCell<HashSet<Kind>>);

impl Older {
    const LACKS: [Kind; 5] = [
        Kind::ArgSort,
        Kind::Index(Index::ScatterMax),
        Kind::Map(Map::Remainder),
        Kind::Map(Map::FloorDivide),
        Kind::Map(Map::Atan2),
    ];
}

// SAFETY: it touches nothing.
unsafe impl Device for Older {
    fn run(&self, task: &Task<'_>) -> demitasse::Result<Outcome> {
        if !Self::LACKS.contains(&task.kind()) {
            return Ok(Outcome::Declined);
        }
        self.0.borrow_mut().insert(task.kind());
        Err(demitasse::error!(Unsupported, "it has no such kernel"))
    }
}

#[test]
fn on_a_device_that_lacks_the_later_kernels() {
    if SMALL_CODE {
        return; // Such a build has no fallbacks.
    }
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/conformance/cases");
    let mut cases = case::load(&folder).unwrap();
    cases.retain(|case| {
        matches!(
            case.name.split_once('/'),
            Some(("sorting" | "quotients", _))
        )
    });
    let device = Older::default();
    play_each(&cases, &device);
    assert_eq!(device.0.into_inner(), HashSet::from(Older::LACKS));
}

#[test]
fn windows_on_a_device_written_for_the_release() {
    let (cpu, cases) = (Cpu::new(), case::load(&case::folder()).unwrap());
    for case in cases
        .iter()
        .filter(|case| case.name.starts_with("windows/"))
    {
        let outcome = play(case, &released_device::Released(&cpu), DType::F32);
        assert_eq!(outcome, Ok(()), "{}", case.name);
    }
}

#[test]
fn a_folder_without_cases_is_a_failure() {
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    assert!(case::load(&sources).is_err_and(|why| why.contains("no cases")));
}

#[test]
fn the_runner_names_the_step_that_is_wrong() {
    let input = r#"{"op":"input","in":[],"dtype":"float","dims":[2],"data":[1,"nan"],"out":"x"}"#;
    for (step, complaint) in [
        (
            r#"{"op":"frobnicate","in":["x"],"out":"y"}"#,
            "no op `frobnicate`",
        ),
        (
            r#"{"op":"frobnicate","in":["x"],"fails":true}"#,
            "no op `frobnicate`",
        ),
        (
            r#"{"op":"copy","in":["x"],"fails":true}"#,
            "should have failed",
        ),
        (r#"{"op":"flip","in":["x"],"axis":1,"out":"y"}"#, "flip: "),
        (
            r#"{"op":"expect","in":["x"],"dims":[2],"data":[1.001,"nan"]}"#,
            "element 0",
        ),
        (
            r#"{"op":"expect","in":["x"],"dims":[2],"data":[1,2]}"#,
            "element 1",
        ),
        (
            r#"{"op":"expect","in":["x"],"dims":[2],"data":["inf","nan"]}"#,
            "element 0",
        ),
        (
            r#"{"op":"expect","in":["x"],"dims":[1,2],"data":[1,"nan"]}"#,
            "got dims",
        ),
        (
            r#"{"op":"expect_pattern","in":["x"],"dims":[2],"strides":[1],"offset":1}"#,
            "want",
        ),
        (
            r#"{"op":"expect_overlap","in":["x","x"],"overlap":false}"#,
            "got true",
        ),
    ] {
        let case = Case::parse(&format!(r#"{{"name":"wrong","steps":[{input},{step}]}}"#)).unwrap();
        let why = play(&case, &Portable, DType::F32).unwrap_err();
        assert!(
            why.starts_with("step 1 ") && why.contains(complaint),
            "{why}"
        );
    }
}
