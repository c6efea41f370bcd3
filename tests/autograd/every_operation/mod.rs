//! What holds for every operation, tried on random arguments.

mod arguments;
mod calls;
mod draw;
mod gradients;
mod invariance;
mod refusals;
mod trial;

use std::panic::{AssertUnwindSafe, catch_unwind};

use demitasse::alloc::{Guarded, Heap, Meter};
use demitasse::prelude::*;
use demitasse::{Device, Portable, Rng, Storage};

use calls::{CALLS, Call};
use draw::{Draw, Sort};
use trial::Trial;

const MOST_DRAWS: usize = 5000;
const TABLE_BYTES: usize = 256 << 10;

/// Checks each call until `check` has said of `wanted` sets of arguments that they count. At least
/// one must.
fn sweep(
    backend: (&dyn Device, &dyn Storage),
    (sort, wanted): (Sort, usize),
    check: &dyn Fn(&mut Trial) -> Result<bool>,
) {
    let times = crate::rig::times();
    let [mut tables, mut other_tables] = [(); 2].map(|()| Vec::<u8>::with_capacity(TABLE_BYTES));
    let storage = &Meter::new(backend.1);
    let ctx = &Context::new(tables.spare_capacity_mut(), backend.0, storage).unwrap();
    let other_context = &Context::new(other_tables.spare_capacity_mut(), &Portable, &Heap).unwrap();
    let other_device = ctx.add_device(&Portable, &Heap).unwrap();

    let rng = Rng::new(4 + times as u64);
    let (mut draw, mut faults) = (Draw { ctx, rng, sort }, Vec::new());
    let applies = |call: &&Call| sort != Sort::Tame || !call.text.contains("bitwise");
    let mut open: Vec<_> = CALLS.iter().filter(applies).map(|call| (call, 0)).collect();
    for _ in 0..MOST_DRAWS * times {
        if open.is_empty() {
            break;
        }
        let Ok((tensors, settings)) = draw.arguments() else {
            continue;
        };
        open.retain_mut(|(call, count)| {
            let mut trial = Trial {
                ctx,
                storage,
                other_context,
                other_device,
                rng: Rng::new(draw.rng.next_u64()),
                call,
                tensors: tensors.clone(),
                settings,
            };
            match catch_unwind(AssertUnwindSafe(|| check(&mut trial))) {
                Ok(Ok(has_counted)) => *count += usize::from(has_counted),
                fault => {
                    let text = call.text;
                    faults.push(format!("{text}: {fault:?} for {tensors:?}, {settings:?}"));
                    return false;
                }
            }
            *count < wanted * times
        });
    }
    let never = open.iter().filter(|(_, count)| *count == 0);
    faults.extend(never.map(|(call, _)| format!("{}: no arguments counted", call.text)));
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
    ctx.check_consistency().and(storage.check_leaks()).unwrap();
    assert_eq!(ctx.usage().used, 0);
}

/// Checks a law on arguments that the call takes, in memory that starts as NaN between guard bytes.
fn holds(device: &dyn Device, amount: (Sort, usize), law: fn(&mut Trial) -> Result) {
    let storage = Guarded::new(Heap);
    sweep(
        (device, &storage),
        amount,
        &|trial| match trial.is_worthwhile() {
            true => law(trial).map(|()| true),
            false => Ok(false),
        },
    );
    storage.check().unwrap();
}
