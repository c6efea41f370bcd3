//! Writes what each program needs to standard output. Run it in a checkout of version 0.1, with this
//! file and `programs.rs` copied to `examples/record/` as `main.rs` and `programs.rs`:
//!
//! ```sh
//! cargo run --example record | gzip -9n > needs-0.1.gz
//! ```
//!
//! For each program and dtype there are two little-endian 32-bit words, the least `Arena` and the
//! length of the plan, and then the plan.

mod programs;

use std::io::Write;

use demitasse::alloc::{Arena, Heap, Planner};

fn main() -> demitasse::Result {
    let (mut bytes, mut output) = (vec![0; programs::ROOMY], Vec::new());
    for (_, program) in programs::all() {
        for dtype in programs::DTYPES {
            let arena = Arena::new(&mut bytes);
            programs::run(&program, dtype, &arena)?;
            output.extend((arena.peak() as u32).to_le_bytes());

            let planner = Planner::new(&mut bytes, Heap);
            programs::with_context(dtype, &planner, |ctx| {
                program(ctx, &mut |step| {
                    let plan = planner.plan(ctx, step)?;
                    output.extend((plan.as_bytes().len() as u32).to_le_bytes());
                    output.extend(plan.as_bytes());
                    Ok(())
                })
            })?;
        }
    }
    std::io::stdout().write_all(&output).unwrap();
    Ok(())
}
