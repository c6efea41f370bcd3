//! Portable kernels that are shared among threads.

use demitasse_alloc::Heap;
use demitasse_core::device::{Kind, Outcome, Task};
use demitasse_core::{DType, Device, Result, Tensor};

use super::scene::{Comparison, with_context};
use crate::Cpu;

type Operation = for<'c> fn(&Tensor<'c>, &Tensor<'c>, isize) -> Result<Tensor<'c>>;

const ON_BYTES: &[Operation] = &[
    |a, b, _| a.add(b),
    |a, _, _| a.div(3),
    |a, b, _| a.lt(b)?.where_cond(a, b),
    |a, _, _| a.cast(DType::I64),
    |a, _, _| a.fill(7).map(|()| a.clone()),
    |a, b, _| b.add_product(a, a, 2, 3).map(|()| b.clone()),
    |a, _, axis| a.sum([axis], false),
    |a, _, axis| a.max([axis], true),
    |a, _, axis| a.argmin(axis, false),
    |a, _, axis| a.all([axis], false),
    |a, _, axis| a.cumsum(axis),
    |a, _, axis| a.argsort(axis, true),
    |a, _, axis| Ok(a.topk(1, axis, false)?.1),
];

#[test]
fn parts_give_what_the_whole_does() {
    Comparison {
        cases: 6 * ON_BYTES.len() as u64,
        dtypes: &[DType::I8, DType::I16],
        kinds: |kind| kind == Kind::Copy,
        roundings: 0.0,
        sums: false,
    }
    .run(|scene| {
        let dims = scene.dims(400, &[130]);
        let (other, axis) = (
            scene.broadcast(&dims),
            scene.rng.isize(0..dims.len() as isize),
        );
        let result = scene.each(ON_BYTES)(&scene.tensor(&dims)?, &scene.tensor(&other)?, axis)?;
        scene.check(result.copy()?);
        Ok(())
    });
}

/// Fails where the device would leave a task to the calling thread.
struct Insisting(Cpu);

// SAFETY: it passes everything on.
unsafe impl Device for Insisting {
    fn run(&self, task: &Task<'_>) -> Result<Outcome> {
        assert_eq!(self.0.run(task)?, Outcome::Done, "{}", task.name());
        Ok(Outcome::Done)
    }
}

#[test]
fn each_of_them_is_shared() -> Result {
    let cpu = Cpu {
        least_nanos_per_worker: 0,
        ..Cpu::with_threads(2)?
    };
    if cpu.isa().is_none() {
        return Ok(());
    }
    with_context(&Insisting(cpu), &Heap, |ctx| {
        let operand = || ctx.from_slice(&[3i8; 20], [4, 5]);
        (ON_BYTES.iter()).try_for_each(|operation| operation(&operand()?, &operand()?, 1).map(drop))
    })
}
