//! Random programs on tensors, against a model that differentiates single numbers.

#![no_main]

#[path = "../../tests/autograd/programs/mod.rs"]
mod programs;
#[path = "../../tests/autograd/rig.rs"]
#[allow(dead_code, reason = "the programs need only its context")]
mod rig;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| programs::play(bytes, &mut programs::Tally::default()));
