//! What the device promises beside right values, on the emulator and on a GPU alike.

use demitasse::alloc::{Heap, kit};
use demitasse::{DType, DeviceId, ErrorKind, Operation, Portable, Rng, Saves, ToVec};
use demitasse_cuda::Cuda;

use crate::{Result, ensure, ranges, within};

pub fn check(gpu: &Cuda) -> Result<String> {
    kit::check_storage(gpu, 1 << 20)?;
    let checks = [
        bad_indexes,
        full_memory,
        host_memory,
        across_devices,
        sums,
        composites,
    ];
    checks.iter().try_for_each(|check| check(gpu))?;
    for check in ranges::CHECKS {
        within(gpu, gpu, |ctx| Ok(check(ctx)?))?;
    }
    gpu.trim()?;
    Ok("bad indexes, full memory, borrowing, to_device, sums, composites, ranges".into())
}

/// Fails unless `outcome` is an error of this kind whose text has these words.
pub fn refused<T>(outcome: demitasse::Result<T>, kind: ErrorKind, words: &str) -> Result {
    let error = outcome.err().ok_or(format!("no error says `{words}`"))?;
    ensure!(
        error.kind() == kind && error.to_string().contains(words),
        "`{error}` for `{words}`"
    );
    Ok(())
}

fn bad_indexes(gpu: &Cuda) -> Result {
    within(gpu, gpu, |ctx| {
        let table = ctx.from_slice(&[1.0f32, 2.0, 3.0], [3])?;
        for bad in [3, -1, i64::MAX, i64::MIN, 1 << 32] {
            let index = ctx.from_slice(&[2, bad, 0], [3])?;
            let words = format!("{bad} is outside 0..3");
            let picked = table.index_select(0, &index)?;
            refused(picked.to_vec::<f32>(), ErrorKind::Index, &words)?;
            ensure!(picked.to_vec::<f32>()? == [3.0, 0.0, 1.0], "{picked}");

            let sums = table.scatter_add(0, &index, &table)?;
            refused(ctx.synchronize(), ErrorKind::Index, &words)?;
            ensure!(sums.to_vec::<f32>()? == [4.0, 2.0, 4.0], "{sums}");

            let logits = ctx.ones([3, 3])?.require_grad()?;
            let loss = logits.cross_entropy(&index)?;
            loss.backward()?;
            refused(
                loss.item::<f32>(),
                ErrorKind::Index,
                &format!("label {words}"),
            )?;
            ensure!(loss.item::<f32>()?.is_nan(), "the loss is {loss}");
        }
        Ok(())
    })
}

/// A user's operation, with two results and one rule for both inputs.
fn composites(gpu: &Cuda) -> Result {
    static SUM_AND_DIFFERENCE: Operation = Operation::composite("sum_and_difference", |forward| {
        let (a, b) = (forward.input(0)?, forward.input(1)?);
        forward.also(a.sub(b)?)?;
        a.add(b)
    })
    .with_joint_gradient(&[Saves::NOTHING], |step| {
        for (dest, sign) in step.dests::<2>()?.iter().zip([1, -1]) {
            if let Some(dest) = dest {
                dest.add_to(&step.result_grad(0)?, 1, 1)?;
                dest.add_to(&step.result_grad(1)?, sign, 1)?;
            }
        }
        Ok(())
    });

    within(gpu, gpu, |ctx| {
        let (a, b) = (
            ctx.scalar(5)?.require_grad()?,
            ctx.scalar(3)?.require_grad()?,
        );
        let [sum, difference] = SUM_AND_DIFFERENCE.call(&[&a, &b]).compose_all()?;
        sum.mul(&difference)?.backward()?;
        let slopes = [a.grad()?.item::<f32>()?, b.grad()?.item()?];
        ensure!(slopes == [10.0, -6.0], "the slopes are {slopes:?}");
        Ok(())
    })
}

fn full_memory(gpu: &Cuda) -> Result {
    within(gpu, gpu, |ctx| {
        refused(
            ctx.ones([1 << 40]),
            ErrorKind::OutOfMemory,
            "4398046511104 bytes",
        )?;
        ensure!(
            ctx.ones([5])?.sum_all()?.item::<f32>()? == 5.0,
            "no recovery"
        );
        Ok(())
    })
}

fn host_memory(gpu: &Cuda) -> Result {
    within(gpu, gpu, |ctx| {
        let x = ctx.borrow(&[1.0f32, 2.0, 3.0], [3])?;
        refused(x.fill(0), ErrorKind::ReadOnly, "read-only")?;
        let frame = [4.0f32, 5.0, 6.0];
        let (kept, dot) = ctx.lend(&frame, [3], |y| Ok((y.clone(), x.matmul(y)?)))?;
        ensure!(dot.item::<f32>()? == 32.0, "the product is {dot}");
        refused(kept.copy(), ErrorKind::LoanEnded, "loan")?;
        refused(
            ctx.lend_mut(&mut [1.0f32], [1], |_| Ok(())),
            ErrorKind::Device,
            "from_slice",
        )
    })
}

fn across_devices(gpu: &Cuda) -> Result {
    let mut tables = Box::new_uninit_slice(1 << 16);
    let ctx = demitasse::Context::new(&mut tables, &Portable, &Heap)?;
    let there = ctx.add_device(gpu, gpu)?;
    let x = ctx.from_slice(&[1.0f32, 2.0, 3.0], [3])?.require_grad()?;
    let squares = x.flip(0)?.to_device(there)?.square()?;
    squares.to_device(DeviceId::FIRST)?.sum_all()?.backward()?;
    ensure!(
        x.grad()?.to_vec::<f32>()? == [2.0, 4.0, 6.0],
        "the gradient is {}",
        x.grad()?
    );
    Ok(())
}

/// Long sums are accurate, and the same to the last bit on every run.
fn sums(gpu: &Cuda) -> Result {
    const LEN: usize = 20_000;
    within(gpu, gpu, |ctx| {
        let x = ctx.uniform([LEN], 0.0, 1.0, &mut Rng::new(1))?;
        let bins = x.mul(3)?.cast(DType::I32)?;
        let run = || -> Result<_> {
            let histogram = ctx.zeros([3])?.scatter_add(0, &bins, &x)?;
            Ok([
                x.sum_all()?.item::<f32>()?,
                histogram.sum_all()?.item()?,
                x.cumsum(0)?.get([LEN - 1])?,
            ])
        };
        let (sums, exact) = (
            run()?,
            x.to_vec::<f32>()?.into_iter().map(f64::from).sum::<f64>(),
        );
        ensure!(run()? == sums, "the sums changed from {sums:?}");
        let is_close = |&sum: &f32| (f64::from(sum) / exact - 1.0).abs() < 3e-7;
        ensure!(sums.iter().all(is_close), "{sums:?} for {exact}");
        Ok(())
    })
}

/// Sizes that only a GPU has the time for: 64-bit indexes, uploads in pieces, batches beyond a
/// grid's limit, and a convolution that takes its samples in turns.
pub fn huge(gpu: &Cuda) -> Result<String> {
    within(gpu, gpu, |ctx| {
        let side = 46_400;
        let bytes = ctx.with_defaults(DType::U8, || ctx.zeros([side, side]))?;
        bytes.select(0, side - 1)?.slice(0, 5..side)?.fill(1)?;
        let turned = bytes.t()?.contiguous()?.add(&bytes)?;
        let (total, corner) = (
            turned.sum_all()?.item::<i32>()?,
            turned.get::<u8>([side - 1; 2])?,
        );
        ensure!(
            (total, corner) == (2 * (side as i32 - 5), 2),
            "{total} in all, {corner} last"
        );

        let numbers: Vec<i32> = (0..20_000_000).collect();
        let sent = ctx.from_slice(&numbers, [numbers.len()])?;
        ensure!(
            sent.to_vec::<i32>()? == numbers,
            "an upload of 80 MB changed"
        );

        let many = ctx
            .ones([70_000, 2, 3])?
            .matmul(&ctx.ones([70_000, 3, 2])?)?;
        ensure!(
            many.eq(3)?.sum_all()?.item::<i32>()? == 280_000,
            "a long batch is wrong"
        );

        let x = ctx.ones([5, 8, 514, 514])?.require_grad()?;
        let w = ctx.ones([1, 8, 3, 3])?.require_grad()?;
        let y = x.conv2d(&w, None, demitasse::ConvOptions::new())?;
        y.sum_all()?.backward()?;
        let got = [
            y.min_all()?.item::<f32>()?,
            w.grad()?.min_all()?.item()?,
            x.grad()?.get([4, 7, 9, 9])?,
        ];
        ensure!(
            got == [72.0, 5.0 * 512.0 * 512.0, 9.0],
            "a large convolution gave {got:?}"
        );
        Ok(format!("{} elements", side * side))
    })
}
