//! A context with several devices, one of which has memory of its own.

use std::alloc::Layout;
use std::cell::{Cell, RefCell};
use std::ptr::NonNull;

use demitasse::alloc::Heap;
use demitasse::device::{Direction, Kind, Outcome, Task};
use demitasse::pattern::Joint;
use demitasse::platform::{FEW_DEVICES, SMALL_CODE};
use demitasse::prelude::*;
use demitasse::storage::AddressSpace;
use demitasse::{Device, ErrorKind, Operation, Portable, Saves, Storage, Tables};

use crate::rig::{grad, kind, leaf, values, watched_on};

/// Added to every address that `Remote` gives out, so that following one on the host faults.
const AWAY: usize = 1 << (usize::BITS - 2);

/// A device and a storage for f32 that knows only fills, copies and unsummed `add_to`.
#[derive(Default)]
struct Remote {
    seen: RefCell<Vec<Kind>>,
    is_unplugged: Cell<bool>,
    /// The elements that its tasks have written.
    written: Cell<usize>,
}

// SAFETY: the blocks are the heap's, moved by a constant.
unsafe impl Storage for Remote {
    fn allocate(&self, layout: Layout) -> Result<NonNull<u8>> {
        let block = Heap.allocate(layout)?;
        // SAFETY: the block has this size. NaN shows up any read before a write.
        unsafe { block.write_bytes(0xff, layout.size()) };
        Ok(NonNull::new(block.as_ptr().wrapping_add(AWAY)).unwrap())
    }

    unsafe fn release(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: this undoes `allocate`.
        unsafe {
            Heap.release(
                NonNull::new(block.as_ptr().wrapping_sub(AWAY)).unwrap(),
                layout,
            )
        }
    }

    fn address_space(&self) -> AddressSpace {
        AddressSpace::Device(7)
    }
}

// SAFETY: it visits only the operands' own indexes, and finishes before it returns.
unsafe impl Device for Remote {
    fn run(&self, task: &Task<'_>) -> Result<Outcome> {
        let (output, params) = (task.output(), task.params());
        let fits = task
            .inputs()
            .iter()
            .all(|input| output.pattern().dims_geq(input.pattern()));
        let weights = match task.kind() {
            Kind::Fill | Kind::Copy => [1.0, 0.0],
            Kind::AddTo if fits => [params.scalar::<f32>(0), params.scalar(1)],
            _ => return Ok(Outcome::Declined),
        };
        self.seen.borrow_mut().push(task.kind());
        self.written
            .update(|count| count + output.pattern().numel());
        let operands = [0, 1].map(|place| task.inputs().get(place).unwrap_or(output));
        let element =
            |address: *mut f32, index| address.wrapping_byte_sub(AWAY).wrapping_add(index);
        for [to, a, b] in Joint::new([
            output.pattern(),
            operands[0].pattern(),
            operands[1].pattern(),
        ])?
        .indexes()
        {
            let terms = task.inputs().iter().zip([a, b]).zip(weights);
            let sum = terms
                .map(|((input, index), weight)| {
                    // SAFETY: the indexes are the operands' own.
                    weight * unsafe { *element(input.address(), index) }
                })
                .sum();
            // SAFETY: as above.
            unsafe {
                *element(output.address(), to) = if task.kind() == Kind::Fill {
                    params.scalar(0)
                } else {
                    sum
                }
            };
        }
        Ok(Outcome::Done)
    }

    fn address_space(&self) -> AddressSpace {
        AddressSpace::Device(7)
    }

    unsafe fn transfer(
        &self,
        direction: Direction,
        from: *const u8,
        to: *mut u8,
        bytes: usize,
    ) -> Result {
        if self.is_unplugged.get() {
            return Err(demitasse::error!(Device, "unplugged"));
        }
        let (from, to) = if direction == Direction::ToDevice {
            (from, to.wrapping_sub(AWAY))
        } else {
            (from.wrapping_sub(AWAY), to)
        };
        // SAFETY: the caller's promise, with the device's address moved back.
        unsafe { to.copy_from_nonoverlapping(from, bytes) };
        Ok(())
    }
}

#[test]
fn a_device_and_a_storage_must_share_an_address_space() {
    let (remote, mut tables) = (Remote::default(), Tables::<256>::new());
    assert_eq!(
        kind(Context::new(&mut tables, &Portable, &remote)),
        ErrorKind::Device
    );
    assert_eq!(
        kind(Context::new(&mut tables, &remote, &Heap)),
        ErrorKind::Device
    );
}

#[test]
fn values_and_gradients_cross_devices() -> Result {
    let (remote, mut tables) = (Remote::default(), Tables::<{ 1 << 16 }>::new());
    let ctx = Context::new(&mut tables, &Portable, &Heap)?;
    let first = ctx.add_device(&remote, &remote)?;
    let second = match FEW_DEVICES {
        true => first,
        false => ctx.add_device(&remote, &remote)?,
    };
    let data: Vec<f32> = (0..10_000u16).map(f32::from).collect();
    let x = leaf(&ctx, &data)?;
    let there = x
        .flip(0)?
        .to_device(first)?
        .slice(0, 1..)?
        .to_device(second)?;
    assert_eq!(
        (there.get([0]), values(&there.slice_step(0, ..5, 2)?)),
        (Ok(9998.0f32), vec![9998.0, 9996.0, 9994.0])
    );
    there
        .to_device(x.device())?
        .square()?
        .sum_all()?
        .backward()?;
    assert!(
        grad(&x)
            .into_iter()
            .eq(data[..9999].iter().map(|x| 2.0 * x).chain([0.0]))
    );

    assert_eq!(kind(x.add(&x.to_device(first)?)), ErrorKind::Device);
    assert_eq!(kind(there.with_slice(|_: &[f32]| ())), ErrorKind::Device);
    remote.is_unplugged.set(true);
    assert_eq!(
        x.to_device(first).unwrap_err().to_string(),
        "to_device: unplugged"
    );
    ctx.check_consistency()
}

#[test]
fn files_reach_a_device_and_come_back() -> demitasse::formats::Result {
    use demitasse::formats::npy::{self, Options};

    let (remote, mut tables) = (Remote::default(), Tables::<8192>::new());
    let data: Vec<f32> = (0..5000u16).map(f32::from).collect();
    let mut files = [Vec::new(), Vec::new()];
    let ctx = Context::new(&mut tables, &remote, &remote)?;
    let x = ctx.from_slice(&data, [50, 100])?.t()?;
    npy::write(&mut files[0], &x)?;
    Options::new().big_endian(true).write(&mut files[1], &x)?;
    for file in &files {
        let (array, y) = (npy::read(file)?, ctx.zeros([50, 100])?);
        array.copy_into(&y.t()?)?;
        assert_eq!(values(&y), data);
        assert_eq!(values(&array.borrow(&ctx)?), values(&x));
    }
    Ok(ctx.check_consistency()?)
}

#[test]
fn off_the_host_a_declined_operation_is_an_error() -> Result {
    let (remote, mut tables) = (Remote::default(), Tables::<4096>::new());
    let ctx = Context::new(&mut tables, &remote, &remote)?;
    let error = ctx.from_slice(&[1.0f32], [1])?.exp().unwrap_err();
    assert_eq!(
        (error.kind(), error.operation()),
        (ErrorKind::Unsupported, Some("exp"))
    );
    Ok(())
}

#[test]
fn with_no_host_device_read_only_memory_is_mirrored() -> Result {
    let (remote, mut tables) = (Remote::default(), Tables::<4096>::new());
    let ctx = Context::new(&mut tables, &remote, &remote)?;
    let borrowed = ctx.borrow(&[1.0f32, 2.0], [2]);
    if FEW_DEVICES {
        assert_eq!(kind(borrowed), ErrorKind::Device);
        return ctx.check_consistency();
    }
    let borrowed = borrowed?;
    assert_eq!(values(&borrowed), [1.0, 2.0]);
    assert!(borrowed.is_read_only());
    assert_eq!(kind(borrowed.fill(0)), ErrorKind::ReadOnly);

    let mut frame = [3.0f32];
    let (kept, seen) = ctx.lend(&frame, [1], |x| Ok((x.clone(), values(x))))?;
    assert_eq!(seen, frame);
    assert_eq!(kind(kept.copy()), ErrorKind::LoanEnded);
    let writable = ctx.lend_mut(&mut frame, [1], |_| Ok(()));
    assert_eq!(kind(writable), ErrorKind::Device);
    ctx.check_consistency()
}

#[test]
fn only_a_first_write_that_leaves_gaps_is_zeroed_first() -> Result {
    let (remote, mut tables) = (Remote::default(), Tables::<4096>::new());
    let ctx = Context::new(&mut tables, &remote, &remote)?;
    let (source, whole, part) = (
        ctx.from_slice(&[1.0f32, 2.0], [2])?,
        ctx.zeros([2])?,
        ctx.zeros([3])?,
    );
    whole.add_to(&source, 2, 1)?;
    assert_eq!(remote.seen.take(), [Kind::AddTo]);
    part.slice(0, 1..)?.copy_from_slice(&[5.0f32, 6.0])?;
    assert_eq!(remote.seen.take(), [Kind::Fill, Kind::Copy]);
    assert_eq!(
        (values(&whole), values(&part)),
        (vec![2.0, 4.0], vec![0.0, 5.0, 6.0])
    );
    Ok(())
}

/// A host device that only counts matrix products, and can break down.
#[derive(Default)]
struct Watcher {
    products: Cell<usize>,
    is_broken: Cell<bool>,
}

// SAFETY: it touches no operand.
unsafe impl Device for Watcher {
    fn run(&self, task: &Task<'_>) -> Result<Outcome> {
        assert!(task.output().address::<u8>().addr().is_multiple_of(256));
        self.products
            .update(|count| count + usize::from(task.kind() == Kind::MatMul));
        self.synchronize().map(|()| Outcome::Declined)
    }

    fn alignment(&self, _: usize) -> usize {
        256
    }

    fn synchronize(&self) -> Result {
        match self.is_broken.get() {
            true => Err(demitasse::error!(Device, "overheated")),
            false => Ok(()),
        }
    }
}

#[test]
fn on_the_host_a_declined_operation_runs_portably_and_a_failed_one_leaves_no_trace() -> Result {
    let watcher = Watcher::default();
    watched_on(&watcher, 1 << 16, |ctx, storage| {
        let x = leaf(ctx, &[1.0, 2.0])?;
        x.matmul(&x)?.backward()?;
        assert_eq!((grad(&x), watcher.products.get()), (vec![2.0, 4.0], 3));

        let lazy = ctx.zeros([2])?;
        let before = (ctx.usage().used, storage.live_bytes());
        watcher.is_broken.set(true);
        assert_eq!(x.matmul(&x).unwrap_err().to_string(), "matmul: overheated");
        assert_eq!(kind(lazy.assign(&x)), ErrorKind::Device);
        assert_eq!((ctx.usage().used, storage.live_bytes()), before);
        assert_eq!(kind(ctx.synchronize()), ErrorKind::Device);
        Ok(())
    })
}

#[test]
fn each_device_of_a_context_takes_memory_from_its_own_storage() -> Result {
    watched_on(&Portable, 1 << 16, |ctx, first_storage| {
        let added: Vec<_> = std::iter::from_fn(|| ctx.add_device(&Portable, &Heap).ok()).collect();
        assert_eq!(
            (added.len(), kind(ctx.add_device(&Portable, &Heap))),
            (if FEW_DEVICES { 1 } else { 15 }, ErrorKind::Device)
        );
        let last = added[added.len() - 1];
        let x = ctx.with_defaults(last, || leaf(ctx, &[3.0]))?;
        x.square()?.backward()?;
        assert_eq!((x.grad()?.device(), first_storage.allocations()), (last, 0));
        Ok(())
    })
}

#[test]
fn a_device_that_knows_no_composites_runs_their_parts() {
    static DOUBLE: Operation = Operation::composite("double", |forward| {
        let doubled = forward.input(0)?.copy()?;
        doubled.add_to(forward.input(0)?, 1, 1).map(|()| doubled)
    })
    .with_gradient(&[Saves::NOTHING], |step| step.add_scaled(step.grad(), 2.0));

    let (remote, mut tables) = (Remote::default(), Tables::<4096>::new());
    let ctx = &Context::new(&mut tables, &remote, &remote).unwrap();
    let x = leaf(ctx, &[3.0]).unwrap();
    let y = DOUBLE.call(&[&x]).fuse([1]).unwrap();
    y.backward().unwrap();
    assert_eq!((values(&y), grad(&x)), (vec![6.0], vec![2.0]));
}

type Part = for<'c> fn(&Tensor<'c>) -> Result<Tensor<'c>>;

/// Parts of a table of 4 by 6, and whether a first write to one is spared the zeroing.
const PARTS: [(Part, bool); 6] = [
    (|table| table.select(0, 0), !SMALL_CODE),
    (|table| table.select(0, 3)?.slice(0, 1..), !SMALL_CODE),
    (|table| table.slice(0, 1..3)?.t()?.flip(0), !SMALL_CODE),
    (|table| table.flip(1), true),
    (|table| table.select(1, 2), false),
    (|table| table.slice(1, 1..), false),
];

/// Writes ones to a part of a new table, checks the table, and gives the size of the part.
fn write_first<'c>(table: &Tensor<'c>, part: &Tensor<'c>) -> Result<usize> {
    part.fill(1)?;
    let mut expected = [0.0; 24];
    for [index] in Joint::new([part.pattern()])?.indexes() {
        expected[index] = 1.0;
    }
    assert_eq!(values(table), expected);
    Ok(part.numel())
}

#[test]
fn a_first_write_without_gaps_fills_only_the_rest_on_a_device() -> Result {
    let (remote, mut tables) = (Remote::default(), Tables::<4096>::new());
    let ctx = Context::new(&mut tables, &remote, &remote)?;
    for (part, is_spared) in PARTS {
        let table = ctx.zeros([4, 6])?;
        let len = write_first(&table, &part(&table)?)?;
        assert_eq!(remote.written.take(), if is_spared { 24 } else { 24 + len });
    }
    Ok(())
}

/// Counts the zeros in a table of 24 f32 just before the portable kernel writes to it.
#[derive(Default)]
struct ZeroCounter(Cell<usize>);

// SAFETY: it writes nothing. It reads beyond the task, but only in a block that the watched storage
// has filled with NaN, and that nothing else is using.
unsafe impl Device for ZeroCounter {
    fn run(&self, task: &Task<'_>) -> Result<Outcome> {
        // SAFETY: as above.
        let table = unsafe { *task.output().address::<[f32; 24]>() };
        self.0.set(table.iter().filter(|&&x| x == 0.0).count());
        Ok(Outcome::Declined)
    }
}

#[test]
fn a_first_write_without_gaps_zeroes_only_the_rest_on_the_host() -> Result {
    let zeros = ZeroCounter::default();
    watched_on(&zeros, 4096, |ctx, _| {
        for (part, is_spared) in PARTS {
            let table = ctx.zeros([4, 6])?;
            let len = write_first(&table, &part(&table)?)?;
            assert_eq!(zeros.0.get(), if is_spared { 24 - len } else { 24 });
        }
        Ok(())
    })
}
