//! The generated cases, on each sort of device.

use std::path::Path;

use demitasse::alloc::{Heap, Meter};
use demitasse::device::{Kind, Outcome, Task};
use demitasse::{Context, Cpu, Device, Portable, Result, error};

use crate::player::{check, load};

/// Refuses what a device with memory of its own, written for version 0.1.0, does not know.
pub struct Released;

// SAFETY: it touches nothing.
unsafe impl Device for Released {
    fn run(&self, task: &Task<'_>) -> Result<Outcome> {
        match task.kind() {
            Kind::Quantized(_)
            | Kind::Levels(_)
            | Kind::Custom
            | Kind::PaddedWindow(_)
            | Kind::NarrowWeight(_) => Err(error!(Unsupported, "the device does not run this")),
            _ => Ok(Outcome::Declined),
        }
    }
}

fn play_all(file: &str, device: &dyn Device) {
    let cases = load(Path::new("tests/quantized/cases"), file);
    let (mut tables, meter) = (Box::new_uninit_slice(1 << 22), Meter::new(Heap));
    let ctx = Context::new(&mut tables, device, &meter).unwrap();
    let failures = cases.iter().filter_map(|case| {
        let why = check(&ctx, case).unwrap_or_else(|error| Some(error.to_string()))?;
        Some(format!("{}: {why}", case["name"]))
    });
    let failures: Vec<_> = failures.collect();
    assert!(
        !cases.is_empty() && failures.is_empty(),
        "{}",
        failures.join("\n")
    );
    assert_eq!(ctx.usage().used, 0);
    meter.check_leaks().unwrap();
}

#[test]
fn levels_equal_tflite_micros() {
    play_all("levels.jsonl", &Portable);
    play_all("levels.jsonl", &Cpu::new());
}

#[test]
fn composed_levels_equal_tflite_micros() {
    play_all("levels.jsonl", &Released);
}

#[test]
fn gradients_agree_with_pytorchs() {
    play_all("gradients.jsonl", &Portable);
    play_all("gradients.jsonl", &Cpu::new());
}

#[test]
fn composed_gradients_agree_with_pytorchs() {
    play_all("gradients.jsonl", &Released);
}
