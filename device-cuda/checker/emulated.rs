//! The checks on the test double, with those that only it can see or provoke.

use std::collections::HashSet;

use demitasse::prelude::{DType, ToVec};
use demitasse::{ConvOptions, ErrorKind};
use demitasse_cuda::seam::Kernel;

use crate::behaviour::{self, refused};
use crate::comparisons::{self, LAYOUTS};
use crate::emulator::Model;
use crate::released_device::Released;
use crate::{Result, compile, digits, ensure, programs, report, suites, within};

pub fn suites() -> bool {
    let mut passed = true;
    for (float, model) in [(DType::F32, Model::SMALL), (DType::F64, Model::BIG)] {
        let check = || suites::conformance(&model.open()?.0, float, 1);
        passed &= report(&format!("emulated conformance {float}"), check);
    }
    passed &= report("emulated windows on a released device", || {
        suites::windows_on_a_released_device(&Model::SMALL.open()?.0)
    });
    for &dtype in DType::ALL.iter().filter(|&&dtype| dtype != DType::F32) {
        let check = || suites::kit(&Model::SMALL.open()?.0, dtype);
        passed &= report(&format!("emulated kit {dtype}"), check);
    }
    passed
}

pub fn quantized() -> bool {
    report(
        "emulated quantised operations, on a released device",
        || {
            let gpu = &Model::SMALL.open()?.0;
            suites::quantized(&Released(gpu), gpu)
        },
    )
}

pub fn programs() -> bool {
    let check = |model: Model| report("emulated programs", || programs::check(&model.open()?.0));
    check(Model::SMALL) & check(Model::REAL) & report("emulated graphs", programs::launches)
}

pub fn trials(list: &str) -> bool {
    let (mut passed, mut kernels) = (true, Vec::new());
    let mut check = |name: &str, model: Model, check: &dyn Fn(&_) -> Result<String>| {
        passed &= report(&format!("emulated {name}"), || {
            let (gpu, log) = model.open()?;
            let summary = check(&gpu)?;
            drop(gpu);
            ensure!(log.blocks.borrow().is_empty(), "blocks leak");
            kernels.extend(log.kernels.take());
            Ok(summary)
        });
    };
    check("kit f32", Model::SMALL, &|gpu| suites::kit(gpu, DType::F32));
    check("trials f32", Model::SMALL, &|gpu| {
        comparisons::all(gpu, DType::F32, &LAYOUTS)
    });
    // The launch code depends on a dtype only by its size, so the others take a layout each.
    let others = DType::ALL.iter().filter(|&&dtype| dtype != DType::F32);
    for (turn, &dtype) in others.enumerate() {
        let (model, layout) = ([Model::BIG, Model::SMALL][turn / 2 % 2], turn % 2);
        let layouts = &LAYOUTS[layout..=layout];
        check(&format!("trials {dtype}"), model, &|gpu| {
            comparisons::all(gpu, dtype, layouts)
        });
    }
    check("trials at real limits", Model::REAL, &|gpu| {
        comparisons::all(gpu, DType::F32, &LAYOUTS[1..2])
    });
    check("behaviour", Model::BIG, &behaviour::check);
    check("digits", Model::SMALL, &|gpu| {
        within(gpu, gpu, |ctx| digits::train(ctx, 1, 0.85))
    });
    passed
        & report("emulated launches", launches)
        & report("emulated failures", failures)
        & report("every operation", || {
            let used: HashSet<_> = kernels.iter().map(Kernel::op_name).collect();
            let mut unused = Kernel::op_names();
            // Convolutions are made of other kernels.
            unused.retain(|name| !used.contains(name) && !name.starts_with("Conv"));
            ensure!(unused.is_empty(), "no check launches {unused:?}");
            compile::write_list(list, &kernels)?;
            Ok(format!("{} launched", used.len()))
        })
}

/// Products are not copied, TF32 is a choice, and only a read waits.
fn launches() -> Result<String> {
    for allows_tf32 in [false, true] {
        let (gpu, log) = Model::SMALL.open()?;
        let gpu = if allows_tf32 {
            gpu.allow_tf32(true)
        } else {
            gpu
        };
        within(&gpu, &gpu, |ctx| {
            let (a, b) = (ctx.ones([3, 4, 5])?, ctx.ones([3, 8, 4])?);
            let before = log.launches.get();
            let product = a
                .transpose(1, 2)?
                .matmul(&b.slice_step(1, 0..8, 2)?.transpose(1, 2)?)?;
            let gemms = log.gemms.take();
            ensure!(log.launches.get() == before, "a product took a kernel");
            ensure!(
                gemms.len() == 1 && gemms[0].allows_tf32 == allows_tf32,
                "{gemms:?}"
            );

            let labels = ctx.from_slice(&[0, 1, 2], [3])?;
            let loss = product
                .require_grad()?
                .flatten(1, 2)?
                .cross_entropy(&labels)?;
            loss.backward()?;
            ensure!(log.waits.get() == 0, "something waited before a read");
            let loss = loss.item::<f32>()?;
            ensure!((loss - 20f32.ln()).abs() < 1e-6, "the loss is {loss}");
            Ok(())
        })?;
    }
    Ok("no copies, no waits, TF32 on request".into())
}

/// A failed launch or compilation is an error that changes and leaks nothing.
fn failures() -> Result<String> {
    let (gpu, log) = Model::SMALL.open()?;
    within(&gpu, &gpu, |ctx| {
        let (x, w) = (ctx.ones([1, 2, 5])?, ctx.ones([2, 2, 3])?);
        let convolve = || x.conv1d(&w, None, ConvOptions::new());
        for failure in [&log.fails_to_compile, &log.fails_to_launch] {
            failure.set(true);
            refused(convolve(), ErrorKind::Device, "told to fail")?;
            refused(x.add_assign(&x), ErrorKind::Device, "told to fail")?;
            failure.set(false);
        }
        ensure!(convolve()?.to_vec::<f32>()? == [6.0; 6], "no recovery");
        Ok("compiling and launching".into())
    })
}
