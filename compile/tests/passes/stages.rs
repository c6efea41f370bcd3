//! What the CPU does with the stages of a product or a convolution, and that other devices need not.

use std::cell::Cell;

use demitasse::alloc::Heap;
use demitasse::compile::Program;
use demitasse::device::{Outcome, Packer, Task};
use demitasse::prelude::*;
use demitasse::{ConvOptions, Cpu, Device, Tables};

/// A CPU that counts the tasks that come to it alone.
struct Counting {
    cpu: Cpu,
    knows_stages: bool,
    tasks: Cell<usize>,
}

// SAFETY: it passes everything on.
unsafe impl Device for Counting {
    fn run(&self, task: &Task<'_>) -> Result<Outcome> {
        self.tasks.update(|tasks| tasks + 1);
        Device::run(&self.cpu, task)
    }

    fn packer(&self) -> Option<&dyn Packer> {
        self.cpu.packer().filter(|_| self.knows_stages)
    }
}

type Step = for<'c> fn(&Tensor<'c>, &[Tensor<'c>]) -> Result<Tensor<'c>>;

/// Checks replays against eager calls. Of the `stages` of `step`, the CPU must leave only `left` to
/// run as tasks. The first of `dims` is the input's, and the second is a weight that `is_frozen` or not.
fn check(dims: &[&[usize]], [stages, left]: [usize; 2], step: Step) -> Result {
    for (threads, knows_stages, is_frozen) in [
        (1, true, true),
        (3, true, true),
        (3, true, false),
        (1, false, true),
    ] {
        let device = Counting {
            cpu: Cpu::with_threads(threads)?,
            knows_stages,
            tasks: Cell::new(0),
        };
        let (mut tables, rng) = (Box::new(Tables::<65536>::new()), &mut Rng::new(1));
        let ctx = &Context::new(&mut tables, &device, &Heap)?;
        let draw = |dims: &&[usize]| ctx.uniform(dims, -0.5, 0.5, rng);
        let tensors = dims.iter().map(draw).collect::<Result<Vec<_>>>()?;
        let (x, weights) = (&tensors[0], &tensors[1..]);
        let model = &weights[usize::from(!is_frozen)..];
        let mut program = Program::capture(ctx, model, &mut (), &[x], |_, x| {
            Ok([step(&x[0], weights)?])
        })?;

        device.tasks.set(0);
        let replayed = program.replay(model, &mut (), &[x])?[0].clone();
        let alone = match knows_stages && device.cpu.isa().is_some() {
            true => left,
            false => 1 + stages,
        };
        assert_eq!(device.tasks.get(), alone, "{program}");
        let error: f32 = replayed.sub(step(x, weights)?)?.abs()?.max_all()?.item()?;
        assert!(error < 1e-5, "{error} in {program}");
    }
    Ok(())
}

#[test]
fn a_convolution_applies_its_residual_and_activation() -> Result {
    let dims: &[&[usize]] = &[&[2, 6, 31, 40], &[6, 3, 3, 3], &[6], &[1]];
    check(dims, [4, 0], |x, w| {
        let options = ConvOptions::new().padding(1).groups(2);
        let y = x.conv2d(&w[0], Some(&w[1]), options)?;
        x.sub(y.tanh()?)?.maximum(&w[2])?.mul(3.0)
    })
}

#[test]
fn a_product_applies_its_stages_in_tiles_and_in_streams() -> Result {
    let step: Step = |x, w| x.linear(&w[0], Some(&w[1]))?.gelu()?.sub(&w[2]);
    check(
        &[&[3, 9, 20], &[270, 20], &[270], &[3, 9, 270]],
        [2, 0],
        step,
    )?;
    check(&[&[2, 64], &[520, 64], &[520], &[2, 520]], [2, 0], step)?;
    check(&[&[520, 64], &[2, 64], &[2], &[520, 2]], [2, 0], step)
}

#[test]
fn layers_with_narrow_weights_apply_their_stages() -> Result {
    for positions in [1, 9] {
        let (x, y) = ([3, 20, positions], [3, 70, positions]);
        check(&[&x, &[70], &[70, 20, 1], &y], [2, 0], |x, w| {
            let weight = w[1].cast(DType::F16)?;
            let y = x.conv1d(&weight, Some(&w[0]), ConvOptions::new())?;
            y.gelu()?.sub(&w[2])
        })?;
    }
    Ok(())
}

#[test]
fn stages_that_the_device_refuses_run_as_tasks() -> Result {
    let dims: &[&[usize]] = &[&[2, 3, 40], &[3, 3, 3], &[40]];
    check(dims, [3, 2], |x, w| {
        let y = x.conv1d(&w[0], None, ConvOptions::new().padding(1))?;
        y.relu()?.sub(&w[1])?.tanh()
    })?;
    check(dims, [6, 2], |x, w| {
        let y = x.conv1d(&w[0], None, ConvOptions::new())?;
        (0..6).try_fold(y, |y, _| y.sin())
    })
}
