//! Compares the loops that this processor gets with the reference, on operands that touch a fence,
//! and prints what those of int8 cost.

#![no_std]
#![no_main]

mod board;
#[path = "../../../../kernels/tests/layers/cases.rs"]
mod cases;
mod costs;
#[path = "../../../../kernels/tests/layers/extremes.rs"]
mod extremes;
#[path = "../../../../kernels/tests/float/cases.rs"]
mod float_cases;
#[path = "../../../../kernels/tests/float/extremes.rs"]
mod float_extremes;
#[path = "../../../../kernels/tests/layers/reference.rs"]
mod reference;
#[path = "../../src/timer.rs"]
mod timer;

use core::f32::consts::SQRT_2;
use core::hint::black_box;

use demitasse_kernels::float::hardware_sqrt;
use reference::Kind;
use semihosting::{println, process};

const SEEDS: u32 = 500;

#[cortex_m_rt::entry]
fn main() -> ! {
    board::raise_fences();
    // SAFETY: this is the regions' first use.
    let regions = &mut unsafe { board::int8_regions() };
    for seed in 0..SEEDS {
        assert!(cases::dense(seed, regions), "dense, seed {seed}");
        assert!(cases::packed(seed, regions), "packed, seed {seed}");
        assert!(cases::sum(seed, regions), "sum, seed {seed}");
        for kind in [Kind::Ordinary, Kind::Depthwise, Kind::Transposed] {
            assert!(
                cases::convolution(kind, seed, regions),
                "{kind:?}, seed {seed}"
            );
        }
    }
    let stack = board::stack_bytes(|| costs::report_layers(regions));
    let stack = stack.max(board::stack_bytes(|| costs::report_add(regions)));
    println!("stack: {stack}");

    // SAFETY: the int8 layers have finished with them.
    let regions = &mut unsafe { board::float_regions() };
    for seed in 0..SEEDS {
        assert!(float_cases::convolution(seed, regions), "f32, seed {seed}");
    }
    assert!(float_cases::halves_widen_exactly());
    check_square_roots();
    extremes::check();
    float_extremes::check();
    println!("cases passed: {}", 6 * SEEDS);
    process::exit(0)
}

fn check_square_roots() {
    let sqrt = |x: f32| hardware_sqrt(black_box(x)).unwrap();
    let power_of_two = |exponent: i32| f32::from_bits(((127 + exponent) as u32) << 23);
    for (square, root) in [
        (2.0, SQRT_2),
        (0.0, 0.0),
        (-0.0, -0.0),
        (f32::MIN_POSITIVE / 4.0, power_of_two(-64)),
        (f32::INFINITY, f32::INFINITY),
    ] {
        assert_eq!(sqrt(square).to_bits(), root.to_bits());
    }
    assert!(sqrt(-1.0).is_nan() && sqrt(f32::NAN).is_nan());
}
