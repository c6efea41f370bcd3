//! Random steps as optimised programs, against their eager results.

#![no_main]

#[path = "../../compile/tests/passes/networks.rs"]
mod networks;
#[path = "../../tests/autograd/programs/mod.rs"]
#[allow(dead_code, reason = "they are only played as steps")]
mod programs;
#[path = "../../tests/autograd/rig.rs"]
#[allow(dead_code, reason = "the programs need only its context")]
mod rig;
#[path = "../../compile/tests/passes/trial.rs"]
mod trial;

use demitasse::{DType, Portable};
use trial::Course;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&[choice, alone, low, high], bytes)) = bytes.split_first_chunk() else {
        return;
    };
    let run = |course| match choice % 2 {
        0 => trial::tangle(bytes, &Portable, course),
        _ => networks::network(bytes, DType::F64, &Portable, course),
    };
    let courses = Course::some(alone.into(), u16::from_le_bytes([low, high]).into());
    let (course, eager) = (
        courses[usize::from(choice / 2) % courses.len()],
        run(Course::Eager),
    );
    if eager.is_tame() {
        run(course).assert_matches(&eager, 1e-8, course);
    }
});
