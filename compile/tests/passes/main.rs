//! The passes: that they keep the results of random steps, and what each makes of a typical one.

mod effects;
mod hazards;
mod idioms;
mod images;
mod networks;
mod stages;
mod trial;

#[path = "../../../tests/autograd/programs/mod.rs"]
#[allow(dead_code, reason = "they are only played as steps")]
mod programs;
#[path = "../../../tests/autograd/rig.rs"]
#[allow(dead_code, reason = "the programs need only its context")]
mod rig;

use demitasse::prelude::*;
use demitasse::{Cpu, Device, Portable};

use trial::{Course, Trace};

/// Holds `cases` random steps to their eager results, on each device in turn.
fn check(cases: usize, tolerance: f64, run: impl Fn(&[u8], &dyn Device, Course) -> Trace) {
    let (cases, cpu) = (cases * rig::times(), Cpu::with_threads(1).unwrap());
    let (mut rng, mut compared) = (Rng::new(cases as u64), 0);
    for case in 0..cases {
        let bytes: Vec<u8> = (0..300).map(|_| rng.next_u32() as u8).collect();
        let device: &dyn Device = if case % 5 < 3 { &cpu } else { &Portable };
        let eager = run(&bytes, device, Course::Eager);
        if eager.is_tame() {
            compared += 1;
            for course in Course::some(case, rng.next_u32() as usize) {
                run(&bytes, device, course).assert_matches(&eager, tolerance, course);
            }
        }
    }
    assert!(2 * compared > cases, "only {compared} steps were tame");
}

#[test]
fn steps_with_views_and_overlapping_writes_keep_their_results() {
    check(24, 1e-12, trial::tangle);
}

#[test]
fn networks_keep_their_results_in_f64() {
    check(8, 1e-10, |bytes, device, course| {
        networks::network(bytes, DType::F64, device, course)
    });
}

#[test]
fn networks_keep_their_results_in_f32() {
    check(5, 1e-4, |bytes, device, course| {
        networks::network(bytes, DType::F32, device, course)
    });
}

#[test]
fn frozen_convolutional_networks_keep_their_results() {
    check(8, 1e-5, images::network);
}
