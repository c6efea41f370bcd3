//! Measures each kind of layer, and the keyword model DS-CNN, through the ordinary API.

#![no_std]
#![no_main]

mod float;
mod int8;

use core::mem::MaybeUninit;

use demitasse::{Arena, Context, Portable, Result, Tables};
use demitasse_firmware::console::{finish, report_fraction};
use demitasse_firmware::{entry, measure};

#[entry]
fn main() -> ! {
    finish(run())
}

fn run() -> Result {
    let (mut tables, mut bytes) = (Tables::<32768>::new(), [MaybeUninit::uninit(); 2 << 20]);
    let arena = Arena::from_uninit(&mut bytes);
    let ctx = Context::new(&mut tables, &Portable, &arena)?;
    float::report_costs(&ctx)?;
    int8::report_costs(&ctx)
}

/// Runs `f`, and prints its instructions for each of `units`: multiply-adds, or elements.
fn report_cost<T>(name: &str, units: usize, f: impl FnOnce() -> Result<T>) -> Result<T> {
    let (result, instructions) = measure::instructions(f);
    let result = result?;
    report_fraction(name, instructions as f32 / units as f32);
    Ok(result)
}
