//! The work memory, and how a program shows itself.

use demitasse::alloc::{Heap, Meter};
use demitasse::compile::{Passes, Program};
use demitasse::nn::Conv2d;
use demitasse::nn::optim::{AdamW, Sgd, clip_grad_norm};
use demitasse::prelude::*;
use demitasse::{Arena, ConvOptions, Cpu, Device, ErrorKind, Portable, Tables};

use crate::allocations::allocations;
use crate::support::*;

#[test]
fn a_replay_allocates_nothing() -> Result {
    for device in [&Portable as &dyn Device, &Cpu::new()] {
        let mut tables = Box::new(Tables::<65536>::new());
        let ctx = &Context::new(&mut tables, device, &Heap)?;
        let model = (Net::new(ctx)?, Conv2d::new(ctx, 8, 8, 3, &mut Rng::new(0))?);
        let (mut adam, [x, classes]) = (
            AdamW::new(&model, 0.1)?.error_if_nonfinite(true),
            batch(ctx, 0)?,
        );
        let inputs = [&x, &classes, &ctx.ones([2, 8, 9, 9])?];
        let mut program = Program::capture(ctx, &model, &mut adam, &inputs, |adam, batch| {
            model.zero_grad();
            let loss = model
                .0
                .loss(batch)?
                .add(model.1.forward(&batch[2])?.mean_all()?)?;
            loss.backward()?;
            clip_grad_norm(&model, 1.0)?;
            adam.step(&model).map(|()| [loss])
        })?;
        // The first makes the stored gradients.
        program.replay(&model, &mut adam, &inputs)?;
        let before = allocations();
        program.replay(&model, &mut adam, &inputs)?;
        assert_eq!(allocations(), before);
    }
    Ok(())
}

#[test]
fn frozen_convolutions_have_their_scratch_from_the_first_replay_on() -> Result {
    let mut tables = Box::new(Tables::<65536>::new());
    let (cpu, rng) = (Cpu::new(), &mut Rng::new(0));
    let ctx = &Context::new(&mut tables, &cpu, &Heap)?;
    let (weight, x) = (
        [ctx.randn([16, 16, 3, 3], rng)?],
        ctx.randn([1, 16, 16, 16], rng)?,
    );
    let mut program = Program::capture(ctx, &weight, &mut (), &[&x], |_, x| {
        let same = ConvOptions::new().padding(1);
        let y = x[0].conv2d(&weight[0], None, same.stride(2))?.relu()?;
        Ok([y.conv2d(&weight[0], None, same)?.max_pool2d(2, 2)?])
    })?;
    let (work_bytes, before) = (program.work_bytes(), allocations());
    program.replay(&weight, &mut (), &[&x])?;
    assert_eq!((program.work_bytes(), allocations()), (work_bytes, before));
    Ok(())
}

#[test]
fn a_frozen_weight_is_packed_once_and_again_when_it_is_written() -> Result {
    let (mut tables, meter) = (Box::new(Tables::<65536>::new()), Meter::new(Heap));
    let (cpu, rng) = (Cpu::new(), &mut Rng::new(0));
    let ctx = &Context::new(&mut tables, &cpu, &meter)?;
    let (weight, x) = ([ctx.randn([128, 128], rng)?], ctx.randn([20, 128], rng)?);
    let step = |x| Tensor::linear(&x, &weight[0], None)?.linear(&weight[0], None);
    let mut program = Program::record(ctx, &weight, &mut (), &[&x], |_, x| {
        Ok([step(x[0].clone())?])
    })?;
    program.optimize(Passes::new())?;

    let before = meter.live_bytes();
    program.replay(&weight, &mut (), &[&x])?;
    let kept = meter.live_bytes() - before - program.work_bytes() - 4 * x.numel();
    let packs = usize::from(cpu.isa().is_some());
    assert_eq!(
        kept / (4 * weight[0].numel()),
        packs,
        "both products share it"
    );

    for row in [0, 127] {
        weight[0].select(0, row)?.mul_assign(-3.0)?;
        let so_far = allocations();
        let replayed = program.replay(&weight, &mut (), &[&x])?;
        assert_eq!(allocations(), so_far);
        assert_eq!(values(&replayed[0])?, values(&step(x.clone())?)?);
    }
    Ok(())
}

#[test]
fn narrow_filters_are_packed_as_f32_and_a_dense_layer_is_not() -> Result {
    let (mut tables, meter) = (Box::new(Tables::<65536>::new()), Meter::new(Heap));
    let (cpu, rng) = (Cpu::new(), &mut Rng::new(0));
    let ctx = &Context::new(&mut tables, &cpu, &meter)?;
    let levels = ctx.uniform([64, 64, 1], -9.0, 9.0, rng)?.cast(DType::I8)?;
    let model = [levels, ctx.from_slice(&[0.5f32; 64], [64, 1])?];
    let step = |x| Tensor::conv1d(&x, &model[0], None, ConvOptions::new())?.mul(&model[1]);
    for (positions, packs) in [(3, usize::from(cpu.isa().is_some())), (1, 0)] {
        let x = ctx.ones([1, 64, positions])?;
        let mut program = Program::record(ctx, &model, &mut (), &[&x], |_, x| {
            Ok([step(x[0].clone())?])
        })?;
        program.optimize(Passes::new())?;
        let before = meter.live_bytes();
        let replayed = values(&program.replay(&model, &mut (), &[&x])?[0])?;
        let kept = meter.live_bytes() - before - program.work_bytes();
        assert_eq!(kept / (4 * model[0].numel()), packs);
        assert_eq!(replayed, values(&step(x)?)?);
    }
    Ok(())
}

#[test]
fn packs_give_way_to_memory_that_a_replay_needs() -> Result {
    let (mut tables, meter) = (Box::new(Tables::<65536>::new()), Meter::new(Heap));
    let cpu = Cpu::new();
    let ctx = &Context::new(&mut tables, &cpu, &meter)?;
    let (weight, x) = ([ctx.ones([64, 64])?], ctx.ones([32, 64])?);
    let mut program = Program::capture(ctx, &weight, &mut (), &[&x], |_, x| {
        Ok([x[0].linear(&weight[0], None)?])
    })?;
    program.replay(&weight, &mut (), &[&x])?;

    // An input that is not contiguous has to be copied.
    let strided = ctx.ones([64, 32])?.mul(2.0)?.t()?;
    let before = meter.live_bytes();
    if cpu.isa().is_some() {
        meter.fail_nth(1);
    }
    let replayed = program.replay(&weight, &mut (), &[&strided])?;
    assert_eq!(meter.live_bytes() < before, cpu.isa().is_some());
    assert_eq!(values(&replayed[0])?, [128.0; 32 * 64]);
    Ok(())
}

#[test]
fn a_packed_product_has_its_scratch_from_the_first_replay_on() -> Result {
    let mut tables = Box::new(Tables::<65536>::new());
    let cpu = Cpu::with_threads(1)?;
    let ctx = &Context::new(&mut tables, &cpu, &Heap)?;
    // Eager code streams the weight past these nine rows. With a pack it copies them, being far apart.
    let (weight, x) = ([ctx.ones([256, 256])?], ctx.ones([256, 1024])?);
    let mut program = Program::capture(ctx, &weight, &mut (), &[&x], |_, x| {
        Ok([x[0].narrow(1, 0, 9)?.t()?.matmul(&weight[0])?])
    })?;
    let (work_bytes, before) = (program.work_bytes(), allocations());
    program.replay(&weight, &mut (), &[&x])?;
    assert_eq!((program.work_bytes(), allocations()), (work_bytes, before));
    Ok(())
}

fn chain<'c>(x: &Tensor<'c>, length: usize) -> Result<[Tensor<'c>; 1]> {
    (0..length).try_fold(x.clone(), |x, _| x.sin()).map(|y| [y])
}

#[test]
fn buffers_share_the_work_memory_and_all_of_it_goes_back() -> Result {
    let (mut tables, meter) = (Tables::<8192>::new(), Meter::new(Heap));
    let ctx = &Context::new(&mut tables, &Portable, &meter)?;
    {
        let x = ctx.ones([256])?;
        let mut program = Program::record(ctx, &(), &mut (), &[&x], |_, x| chain(&x[0], 1000))?;
        assert_eq!(program.work_bytes(), 2 * 1024);
        assert_eq!(
            values(&program.replay(&(), &mut (), &[&x])?)?,
            values(&chain(&x, 1000)?)?
        );
    }
    assert_eq!(ctx.usage().used, 0);
    meter.check_leaks()
}

#[test]
fn a_replay_that_finds_no_memory_can_be_tried_again() -> Result {
    let (mut tables, mut bytes) = (Tables::<8192>::new(), [0u8; 8192]);
    let arena = Arena::new(&mut bytes);
    let ctx = &Context::new(&mut tables, &Portable, &arena)?;
    let x = ctx.ones([256])?;
    let mut program = Program::record(ctx, &(), &mut (), &[&x], |_, x| chain(&x[0], 2))?;
    let ballast = ctx.ones([1200])?;
    assert_refused(
        program.replay(&(), &mut (), &[&x]),
        ErrorKind::OutOfMemory,
        "replay",
    );
    drop(ballast);
    assert_eq!(
        program.replay(&(), &mut (), &[&x])?[0].get::<f32>([0])?,
        chain(&x, 2)?[0].get([0])?
    );
    Ok(())
}

#[test]
fn a_program_lists_and_draws_itself() -> Result {
    let ctx = demitasse::context();
    let (model, mut sgd) = ([ctx.ones([2, 3])?.require_grad()?], Sgd::new(0.5));
    let program = Program::record(ctx, &model, &mut sgd, &[&ctx.ones([3, 2])?], |sgd, x| {
        model.zero_grad();
        let loss = model[0].mul(x[0].t()?)?.sum_all()?;
        loss.backward()?;
        sgd.step(&model).map(|()| [loss])
    })?;
    let text = program.to_string();
    for line in [
        "6 x f32  state \"0\"",
        "6 x f32  gradient of \"0\"",
        "n0 = the learning rate of optimiser 0",
        "b2[2, 3] = mul(b1[2, 3], b0[2, 3] by [1, 2])",
        ", b1[2, 3], n1, 1.0)",
    ] {
        assert!(text.contains(line), "{line}\n{text}");
    }
    let svg = program.memory_svg();
    assert_eq!(
        svg.matches("<rect").count(),
        text.matches("work at").count()
    );
    assert!(svg.contains("<title>b2: 24 bytes, from mul</title>") && svg.ends_with("</svg>\n"));
    Ok(())
}
