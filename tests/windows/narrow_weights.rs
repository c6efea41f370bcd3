//! f32 inputs with weights of f16, bf16 and i8, against the same weights cast to f32.

use std::alloc::Layout;
use std::ptr::NonNull;

use demitasse::alloc::Heap;
use demitasse::device::{Direction, Outcome, Task};
use demitasse::platform::SMALL_CODE;
use demitasse::prelude::*;
use demitasse::storage::AddressSpace;
use demitasse::{ConvOptions, ConvTransposeOptions, ErrorKind, Padding};
use demitasse::{Cpu, Device, Portable, Storage, Tables};

use crate::support::*;

const NARROW: [DType; 3] = [DType::F16, DType::BF16, DType::I8];

type Layer = for<'c> fn(&Tensor<'c>, &Tensor<'c>, &Tensor<'c>) -> Result<Tensor<'c>>;

/// The dims of the input, the weight and the bias, and the layer.
const LAYERS: &[([&[usize]; 3], Layer)] = &[
    ([&[7], &[5, 7], &[5]], |x, w, b| x.linear(w, Some(b))),
    ([&[2, 3, 150], &[9, 150], &[9]], |x, w, b| {
        x.linear(w, Some(b))
    }),
    ([&[5, 3], &[6, 3], &[5, 1]], |x, w, b| x.linear(w, Some(b))),
    ([&[5, 3], &[3, 6], &[]], |x, w, b| x.matmul(w)?.add(b)),
    ([&[2, 5, 3], &[3], &[]], |x, w, b| x.matmul(w)?.add(b)),
    ([&[3], &[3], &[]], |x, w, b| x.matmul(w)?.add(b)),
    ([&[5, 3], &[2, 3, 4], &[]], |x, w, b| x.matmul(w)?.add(b)),
    ([&[3, 11], &[5, 3, 2], &[5]], |x, w, b| {
        x.conv1d(w, Some(b), ConvOptions::new().dilation(2).padding(1))
    }),
    ([&[2, 5, 6, 7], &[10, 1, 3, 2], &[10]], |x, w, b| {
        x.conv2d(
            w,
            Some(b),
            ConvOptions::new().groups(5).stride(2).pad(Padding::Same),
        )
    }),
    ([&[2, 3, 4, 3], &[3, 5, 3, 2], &[5]], |x, w, b| {
        x.conv_transpose2d(w, Some(b), ConvTransposeOptions::new().stride(2))
    }),
];

#[test]
fn results_and_derivatives_equal_those_of_a_cast() {
    for (seed, ([x, w, b], layer)) in (0..).zip(LAYERS.iter().cycle().take(3 * LAYERS.len())) {
        checked(|ctx, _| {
            let random = &mut Random(seed);
            let dtype = NARROW[seed as usize / LAYERS.len()];
            let mut draw = |dims: &[usize], dtype| {
                let values = random.tensor(ctx, dims)?.cast(dtype)?;
                random.scrambled(&values)
            };
            let (x, b) = (
                draw(x, DType::F32)?.require_grad()?,
                draw(b, DType::F32)?.require_grad()?,
            );
            let w = draw(w, dtype)?;
            let (got, want) = (layer(&x, &w, &b)?, layer(&x, &w.cast(DType::F32)?, &b)?);
            assert_eq!((got.dims(), got.dtype()), (want.dims(), DType::F32));
            let seed = draw(got.dims(), DType::F32)?.require_grad()?;
            let derivatives = |y| -> Result<_> {
                let dx = gradient(y, &seed, &x)?;
                let second = gradient(&dx, &x.detach()?, &seed)?;
                Ok([y, &dx, &gradient(y, &seed, &b)?, &second].map(values))
            };
            assert_eq!(derivatives(&got)?, derivatives(&want)?);
            Ok(())
        });
    }
}

#[test]
fn the_input_keeps_the_range_and_the_precision_of_f32() {
    for dtype in NARROW {
        for ([x, w, b], layer) in LAYERS {
            checked(|ctx, _| {
                // No narrow dtype holds this number, and f32 holds every sum of it exactly.
                let (x, w, b) = (ctx.full(x, 65_537)?, ctx.ones(w)?, ctx.zeros(b)?);
                let [x, w, b] = [x, w, b].map(|it| it.cast(DType::F32).unwrap());
                assert_same(
                    &layer(&x, &w.cast(dtype)?, &b)?,
                    &values(&layer(&x, &w, &b)?),
                );
                Ok(())
            });
        }
    }
}

#[test]
fn a_frozen_weight_is_not_copied() {
    for dtype in NARROW {
        checked(|ctx, memory| {
            let weight = ctx.ones([200, 300])?.cast(dtype)?;
            let x = ctx.ones([2, 300])?.require_grad()?;
            memory.reset_peak();
            let before = memory.live_bytes();
            x.linear(&weight, None)?.sum_all()?.backward()?;
            assert_same(&x.grad()?, &[200.0; 600]);
            assert!(memory.peak() - before < weight.numel() / 4);
            Ok(())
        });
    }
}

#[test]
fn a_tracked_weight_gets_its_gradient() {
    checked(|ctx, _| {
        let weight = tensor(ctx, DType::BF16, &[1.0, 2.0], &[1, 2])?.require_grad()?;
        let x = tensor(ctx, DType::F32, &[3.0, -5.0], &[2])?;
        x.linear(&weight, None)?.backward()?;
        assert_eq!(weight.grad()?.dtype(), DType::BF16);
        assert_same(&weight.grad()?, &[3.0, -5.0]);
        Ok(())
    });
}

#[test]
fn other_mixtures_are_refused() {
    checked(|ctx, _| {
        let of = |dtype| ctx.ones([2, 2])?.cast(dtype);
        let (single, half) = (of(DType::F32)?, of(DType::F16)?);
        let results = [
            half.linear(&single, None),
            of(DType::F64)?.linear(&half, None),
            single.linear(&of(DType::I16)?, None),
            single.linear(&half, Some(&half.select(0, 0)?)),
        ];
        for result in results {
            assert_eq!(result.unwrap_err().kind(), ErrorKind::DType);
        }
        Ok(())
    });
}

/// The CPU's kernels on the heap, passed off as a device with memory of its own. Nothing runs the
/// tasks that it declines.
struct Remote(Cpu);

// SAFETY: the blocks are the heap's.
unsafe impl Storage for Remote {
    fn allocate(&self, layout: Layout) -> Result<NonNull<u8>> {
        Heap.allocate(layout)
    }

    unsafe fn release(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the contracts are the same.
        unsafe { Heap.release(block, layout) }
    }

    fn address_space(&self) -> AddressSpace {
        AddressSpace::Device(1)
    }
}

// SAFETY: its addresses are the host's, so the CPU can follow them.
unsafe impl Device for Remote {
    fn run(&self, task: &Task<'_>) -> Result<Outcome> {
        self.0.run(task)
    }

    fn address_space(&self) -> AddressSpace {
        AddressSpace::Device(1)
    }

    unsafe fn transfer(&self, _: Direction, from: *const u8, to: *mut u8, bytes: usize) -> Result {
        // SAFETY: the caller's promise.
        unsafe { to.copy_from_nonoverlapping(from, bytes) };
        Ok(())
    }
}

#[test]
fn a_device_with_its_own_memory_gets_a_cast() -> Result {
    let (remote, mut tables) = (Remote(Cpu::new()), Tables::<{ 1 << 16 }>::new());
    let ctx = Context::new(&mut tables, &Portable, &Heap)?;
    let device = ctx.add_device(&remote, &remote)?;
    let random = &mut Random(0);
    let x = random.tensor(&ctx, &[16, 32])?.cast(DType::F32)?;
    let weight = random.tensor(&ctx, &[24, 32])?.cast(DType::F16)?;
    let seed = random.tensor(&ctx, &[16, 24])?.cast(DType::F32)?;
    let results_on = |device| -> Result<_> {
        let leaf = x.to_device(device)?.detach()?.require_grad()?;
        let y = leaf.linear(&weight.to_device(device)?, None)?;
        let dx = gradient(&y, &seed.to_device(device)?, &leaf)?;
        Ok([
            values(&y.to_device(x.device())?),
            values(&dx.to_device(x.device())?),
        ])
    };
    match results_on(device) {
        // Small platforms leave the second way out.
        Err(error) if SMALL_CODE => assert_eq!(error.kind(), ErrorKind::Unsupported),
        results => assert_eq!(results?, results_on(x.device())?),
    }
    Ok(())
}
