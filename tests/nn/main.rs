//! Layers, optimisers and the `digits` example. `generate.py` writes the cases from PyTorch.

mod all_or_none;
mod build;
mod cases;
mod digits;
mod half;
mod large_models;
mod layers;
mod misuse;
mod modules;
mod optimizers;
mod training;
mod unattended;

use demitasse::alloc::{Guarded, Heap, Meter};
use demitasse::{Context, DType, Device, Error, Portable, Result, ToVec, nn::Module};

type Storage = Meter<Guarded<Heap>>;

/// Runs `f` in a fresh context, on memory that starts as NaN, and checks that it leaves nothing.
fn in_context<R>(
    device: &dyn Device,
    table_bytes: usize,
    f: impl for<'c> FnOnce(&'c Context<'c>, &Storage) -> Result<R>,
) -> Result<R> {
    let (mut tables, storage) = (
        Vec::<u8>::with_capacity(table_bytes),
        Meter::new(Guarded::new(Heap)),
    );
    let ctx = Context::new(tables.spare_capacity_mut(), device, &storage)?;
    let result = f(&ctx, &storage);
    assert_eq!(ctx.usage().used, 0, "the tables leak");
    storage.check_leaks().and(storage.inner().check()).unwrap();
    result
}

fn portable(f: impl for<'c> FnOnce(&'c Context<'c>, &Storage) -> Result) -> Result {
    in_context(&Portable, 1 << 20, f)
}

fn names<'c>(module: &impl Module<'c>) -> Vec<String> {
    snapshot(module).into_iter().map(|(name, _)| name).collect()
}

/// Every tensor's name and values.
fn snapshot<'c>(module: &impl Module<'c>) -> Vec<(String, Vec<f64>)> {
    let mut all = Vec::new();
    let read = module.visit(|name, tensor| {
        let values = tensor.detach()?.cast(DType::F64)?.to_vec()?;
        all.push((name.to_string(), values));
        Ok(())
    });
    read.unwrap();
    all
}

#[track_caller]
fn refused<T>(result: Result<T>, message: &str) {
    let error: Error = result.err().expect("it must fail");
    assert!(error.to_string().contains(message), "{error}");
}
