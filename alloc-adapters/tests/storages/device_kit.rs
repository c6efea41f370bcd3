use std::alloc::Layout;
use std::ptr::NonNull;

use demitasse_alloc::Heap;
use demitasse_alloc::kit::{Coverage, WORK_BYTES, check_device};
use demitasse_core::device::{Direction, Kind, Map, Operand, Outcome, Task};
use demitasse_core::pattern::Joint;
use demitasse_core::storage::AddressSpace;
use demitasse_core::{DType, Device, Element, ErrorKind, Portable, Result, Storage, Tables};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    IgnoresStrides,
    FillsTheGaps,
    WritesPastTheEnd,
    ReadsTheOutput,
    ChangesAnInput,
    LosesNan,
    WritesThenDeclines,
    WritesBeforeItsScratch,
    LeaksScratch,
    OddAlignment,
    CannotFill,
}

/// Fills, copies and takes the ReLU of f32, in host memory or in memory that it calls its own.
struct Toy(Fault, AddressSpace);

impl Toy {
    /// # Safety
    ///
    /// The operands are a task's, and hold f32.
    unsafe fn map(&self, x: &Operand, y: &Operand, f: impl Fn(f32) -> f32) -> Result {
        for (n, [to, from]) in Joint::in_order([y.pattern(), x.pattern()])?
            .indexes()
            .enumerate()
        {
            let from = if self.0 == Fault::IgnoresStrides {
                x.pattern().min_index() + n % x.pattern().numel()
            } else {
                from
            };
            // SAFETY: the indexes are within the patterns' ranges. The kit initialises its blocks.
            unsafe {
                let (from, to) = (x.address::<f32>().add(from), y.address::<f32>().add(to));
                let old = if self.0 == Fault::ReadsTheOutput {
                    to.read() * 0.0
                } else {
                    0.0
                };
                to.write(f(from.read()) + old);
                if self.0 == Fault::ChangesAnInput && from != to {
                    from.write(f(from.read()));
                }
            }
        }
        Ok(())
    }
}

// SAFETY: it is not, on purpose, unless its fault is `None`. Only the kit uses it.
unsafe impl Device for Toy {
    fn run(&self, task: &Task<'_>) -> Result<Outcome> {
        let (y, fault) = (task.output(), self.0);
        let (first, last) = (y.pattern().min_index(), y.pattern().max_index());
        // SAFETY: the dtype is checked first. Stray writes land in gaps or in the kit's guard bytes.
        unsafe {
            let set = |index: usize, value: f32| y.address::<f32>().add(index).write(value);
            match (task.kind(), task.inputs()) {
                _ if y.dtype() != DType::F32 => return Ok(Outcome::Declined),
                (Kind::Fill, _) if fault != Fault::CannotFill => {
                    let value = task.params().scalar(0);
                    if fault == Fault::WritesBeforeItsScratch {
                        set(first, value);
                    }
                    let scratch = task.scratch(64, 4)?;
                    match fault {
                        Fault::LeaksScratch => std::mem::forget(scratch),
                        Fault::FillsTheGaps => (first..last).for_each(|index| set(index, value)),
                        Fault::WritesPastTheEnd => set(last + 1, value),
                        _ => {}
                    }
                    Joint::in_order([y.pattern()])?
                        .indexes()
                        .for_each(|[index]| set(index, value));
                }
                (Kind::Copy, [x]) => self.map(x, y, |x| x)?,
                (Kind::Map(Map::Relu), [x]) if fault == Fault::LosesNan => {
                    self.map(x, y, |x| x.max(0.0))?
                }
                (Kind::Map(Map::Relu), [x]) => self.map(x, y, |x| if x < 0.0 { 0.0 } else { x })?,
                _ => {
                    if fault == Fault::WritesThenDeclines {
                        set(first, 0.0);
                    }
                    return Ok(Outcome::Declined);
                }
            }
        }
        Ok(Outcome::Done)
    }

    fn address_space(&self) -> AddressSpace {
        self.1
    }

    fn alignment(&self, _: usize) -> usize {
        if self.0 == Fault::OddAlignment {
            24
        } else {
            16
        }
    }

    unsafe fn transfer(&self, _: Direction, from: *const u8, to: *mut u8, bytes: usize) -> Result {
        // SAFETY: its own memory is really the heap.
        unsafe { to.copy_from_nonoverlapping(from, bytes) };
        Ok(())
    }
}

// SAFETY: the blocks are the heap's.
unsafe impl Storage for Toy {
    fn allocate(&self, layout: Layout) -> Result<NonNull<u8>> {
        Heap.allocate(layout)
    }

    unsafe fn release(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { Heap.release(block, layout) }
    }

    fn address_space(&self) -> AddressSpace {
        self.1
    }
}

fn check<T: Element>(device: &dyn Device, storage: &dyn Storage) -> Result<Coverage> {
    check_device::<T>(device, storage, &mut Tables::<WORK_BYTES>::new())
}

#[test]
fn a_right_device_passes_in_either_address_space() -> Result {
    for space in [AddressSpace::Host, AddressSpace::Device(0)] {
        let toy = Toy(Fault::None, space);
        let coverage = check::<f32>(&toy, &toy)?;
        assert!(
            coverage.done > 20 && coverage.declined > 300,
            "{coverage:?}"
        );
    }
    Ok(())
}

#[test]
fn the_cpu_device_passes_within_the_stated_memory() -> Result {
    let mut bytes = vec![0; WORK_BYTES];
    let arena = demitasse_alloc::Arena::new(&mut bytes);
    let cpu = demitasse::Cpu::new();
    check::<f32>(&cpu, &arena)?;
    check::<f64>(&cpu, &arena)?;
    check::<demitasse_core::f16>(&cpu, &arena)?;
    check::<demitasse_core::bf16>(&cpu, &arena)?;
    check::<i8>(&cpu, &arena)?;
    assert_eq!(check::<bool>(&Portable, &arena)?.done, 0);
    let error = check_device::<f32>(&Portable, &arena, &mut Tables::<1000>::new()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Argument);
    Ok(())
}

#[test]
fn each_fault_is_found_and_named() {
    for (fault, operation, words) in [
        (
            Fault::IgnoresStrides,
            "assign",
            "memory is wrong, on transposed operands",
        ),
        (
            Fault::FillsTheGaps,
            "fill",
            "memory is wrong, on gapped operands",
        ),
        (
            Fault::WritesPastTheEnd,
            "fill",
            "stray write at offset 740 of a block of 740 bytes",
        ),
        (Fault::ReadsTheOutput, "copy", "output is wrong"),
        (
            Fault::ChangesAnInput,
            "relu",
            "is wrong, on contiguous operands",
        ),
        (
            Fault::LosesNan,
            "relu",
            "output is wrong, on NaN and inf operands",
        ),
        (
            Fault::WritesThenDeclines,
            "add_to",
            "element 0 of the memory is wrong",
        ),
        (
            Fault::WritesBeforeItsScratch,
            "fill",
            "failed for lack of scratch after changing values",
        ),
        (Fault::LeaksScratch, "fill", "never released"),
        (Fault::OddAlignment, "check_device", "not a power of two"),
    ] {
        let storage = demitasse_alloc::CachedHeap::new();
        let error = check::<f32>(&Toy(fault, AddressSpace::Host), &storage).unwrap_err();
        assert!(
            error.operation() == Some(operation) && error.to_string().contains(words),
            "{fault:?}: {error}"
        );
    }
}

#[test]
fn a_device_with_its_own_memory_must_fill() {
    let toy = Toy(Fault::CannotFill, AddressSpace::Device(0));
    let error = check::<f32>(&toy, &toy).unwrap_err();
    assert_eq!(
        (error.kind(), error.operation()),
        (ErrorKind::Unsupported, Some("fill"))
    );
}
