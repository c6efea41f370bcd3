//! A context whose memory is watched.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use demitasse::alloc::{Guarded, Heap, Meter};
use demitasse::prelude::*;
use demitasse::{Device, ErrorKind, Portable};

/// Counts and can fail allocations, fills new blocks with NaN, and surrounds them with guard bytes.
pub type Watched = Meter<Guarded<Heap>>;

/// Runs a test, and checks that it leaves nothing behind.
pub fn watched(test: impl for<'c> FnOnce(&'c Context<'c>, &'c Watched) -> Result) {
    watched_on(&Portable, 16 << 20, test).unwrap();
}

pub fn watched_on<R>(
    device: &dyn Device,
    table_bytes: usize,
    test: impl for<'c> FnOnce(&'c Context<'c>, &'c Watched) -> R,
) -> R {
    let (mut tables, storage) = (
        Vec::<u8>::with_capacity(table_bytes),
        Meter::new(Guarded::new(Heap)),
    );
    let ctx = Context::new(tables.spare_capacity_mut(), device, &storage).unwrap();
    let result = test(&ctx, &storage);
    ctx.check_consistency().unwrap();
    assert_eq!(
        (ctx.usage().used, ctx.usage().operations),
        (0, 0),
        "the tables leak"
    );
    storage.check_leaks().unwrap();
    storage.inner().check().unwrap();
    result
}

pub fn vector<'c>(ctx: &'c Context<'c>, values: &[f32]) -> Result<Tensor<'c>> {
    ctx.from_slice(values, [values.len()])
}

pub fn leaf<'c>(ctx: &'c Context<'c>, values: &[f32]) -> Result<Tensor<'c>> {
    vector(ctx, values)?.require_grad()
}

pub fn values(tensor: &Tensor) -> Vec<f32> {
    // The fuzzers share this file, and are built without `to_vec`.
    let mut values = vec![f32::NAN; tensor.numel()];
    tensor.read_into(&mut values).unwrap();
    values
}

pub fn grad(tensor: &Tensor) -> Vec<f32> {
    values(&tensor.grad().unwrap())
}

#[track_caller]
pub fn kind<T>(result: Result<T>) -> ErrorKind {
    result.err().expect("it should have failed").kind()
}

/// Checks that `f` unwinds, as it does if it calls its argument.
#[track_caller]
pub fn unwinds<R>(f: impl FnOnce(fn()) -> R) {
    let run = AssertUnwindSafe(|| f(|| resume_unwind(Box::new(()))));
    assert!(catch_unwind(run).is_err(), "it should have unwound");
}

/// Runs a test on a thread whose stack has this size.
pub fn on_stack(bytes: usize, test: fn() -> Result) {
    let thread = std::thread::Builder::new().stack_size(bytes).spawn(test);
    thread.unwrap().join().unwrap().unwrap();
}

/// `TRIALS_TIMES=20` makes the random tests try twenty times as many cases, and other ones.
pub fn times() -> usize {
    std::env::var("TRIALS_TIMES").map_or(1, |text| text.parse().unwrap())
}
