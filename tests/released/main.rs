//! Programs of version 0.1 run from the plans that it made, and in the sizes that it needed.
//! `record.rs` tells how `needs-0.1.gz` is made.

mod programs;

use std::io::Read;

use demitasse::alloc::{Arena, Banks, CachedHeap, Guarded, Heap, Meter, Plan, Planned, Shared};
use demitasse::{DType, Result, Storage};
use flate2::read::GzDecoder;
use programs::{DTYPES, Program, ROOMY, run};

const CELL_BYTES_ON_32_BITS: usize = 80;

/// One program in one dtype, and what version 0.1 needed for it.
struct Released<'a> {
    name: &'a str,
    program: &'a Program,
    dtype: DType,
    arena_bytes: usize,
    plan: Plan<'a>,
}

fn for_each_released(mut check: impl FnMut(&Released) -> Result) {
    let mut needs = Vec::new();
    let mut packed = GzDecoder::new(&include_bytes!("needs-0.1.gz")[..]);
    packed.read_to_end(&mut needs).unwrap();
    let mut rest = &needs[..];
    for (name, program) in &programs::all() {
        for dtype in DTYPES {
            let [arena_bytes, plan_len] = [(); 2].map(|()| {
                let word = rest.split_off(..4).unwrap();
                u32::from_le_bytes(word.try_into().unwrap()) as usize
            });
            let plan = Plan::new(rest.split_off(..plan_len).unwrap()).unwrap();
            // An optimiser's state for 16-bit parameters is f32 now.
            if !(name.starts_with("stateful/") && dtype.is_half()) {
                let released = Released {
                    name,
                    program,
                    dtype,
                    arena_bytes,
                    plan,
                };
                check(&released).unwrap_or_else(|error| panic!("{name} in {dtype}: {error}"));
            }
        }
    }
    assert!(rest.is_empty());
}

#[test]
fn stored_plans_serve_in_their_own_sizes() {
    for_each_released(|it| {
        let mut bytes = vec![0; it.plan.arena_bytes()];
        let tables = run(it.program, it.dtype, &Planned::new(it.plan, &mut bytes)?)?;
        assert!(
            tables <= it.plan.table_bytes_on_32_bits(),
            "{} in {}",
            it.name,
            it.dtype
        );
        Ok(())
    });
}

/// The further cells and percent of arena that `docs/memory.md` tells of.
fn documented_growth(it: &Released) -> (usize, usize) {
    match it.name {
        name if name.starts_with("attention") && it.dtype.is_half() => (2, 9),
        "logarithms/order2" | "std/order2" if it.dtype.is_half() => (3, 2),
        "log_softmax/order2" if it.dtype.is_half() => (6, 58),
        "to_blank" => (0, 2),
        _ => (0, 0),
    }
}

#[test]
fn arenas_and_tables_of_the_least_sizes_serve() {
    let mut bytes = vec![0; ROOMY];
    for_each_released(|it| {
        let (cells, percent) = documented_growth(it);
        let arena = Arena::new(&mut bytes[..it.arena_bytes * (100 + percent) / 100]);
        let tables = run(it.program, it.dtype, &arena)?;
        let limit = it.plan.table_bytes_on_32_bits() + cells * CELL_BYTES_ON_32_BITS;
        assert!(tables <= limit, "{} in {}", it.name, it.dtype);
        Ok(())
    });
}

#[test]
fn wrappers_tell_of_the_plan_that_they_hold() -> Result {
    let stored = include_bytes!("../../alloc-adapters/tests/released/step-0.1.plan");
    let plan = Plan::new(stored)?;
    let (mut bytes, mut others) = (vec![0; plan.arena_bytes()], [0; 64]);
    let (planned, arena) = (Planned::new(plan, &mut bytes)?, Arena::new(&mut others));
    let wrap = |inner: &dyn Storage| -> Result<bool> {
        let inner = Banks::new(&arena, Guarded::new(CachedHeap::over(inner)))?;
        Ok(Shared::new(Meter::new(inner)).follows_v1_plan())
    };
    assert_eq!([wrap(&planned)?, wrap(&Heap)?], [true, false]);
    assert!(Banks::new(&planned, Heap)?.follows_v1_plan());
    Ok(())
}
