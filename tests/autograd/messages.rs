//! The refusals of contexts and of the tape say where they came from, and what to do.

use demitasse::alloc::{DryRun, Heap};
use demitasse::autograd::Backward;
use demitasse::nn::optim::Sgd;
use demitasse::prelude::*;
use demitasse::{Arena, Operation, Portable, Saves, Tables};

use crate::rig::{leaf, watched};

static FORGETFUL: Operation = Operation::new("forgetful", |_, _| Ok(()))
    .with_gradient(&[Saves::NOTHING], |step| step.add(&step.input(0)?));

#[track_caller]
fn says<T>(result: Result<T>, text: &str) {
    assert_eq!(result.err().expect("it should fail").to_string(), text);
}

#[test]
fn about_devices() -> Result {
    let (dry, [mut first, mut second]) = (DryRun::new(), [(); 2].map(|()| Tables::<1024>::new()));
    let mismatch = "the device cannot read this storage: give it one of its own address space";
    says(
        Context::new(&mut first, &dry, &Heap),
        &format!("Context::new: {mismatch}"),
    );
    let ctx = Context::new(&mut second, &Portable, &Heap)?;
    says(
        ctx.add_device(&Portable, &dry),
        &format!("add_device: {mismatch}"),
    );
    says(
        demitasse::context().address_space(ctx.add_device(&dry, &dry)?),
        "address_space: the context has no device 1: use add_device",
    );
    Ok(())
}

#[test]
fn about_operations_and_gradients() {
    watched(|ctx, _| {
        let w = leaf(ctx, &[1.0, 2.0])?;
        says(
            FORGETFUL.call(&[&w; 7]).output([]),
            "forgetful: an operation takes 1 to 6 inputs, not 7",
        );
        says(
            FORGETFUL.call(&[&w]).output([])?.backward(),
            "forgetful, in backward: the rule reads a value that its Saves do not name",
        );
        let converted = w.cast(DType::F64)?;
        says(
            Sgd::new(0.1).step(&converted),
            "Sgd::step: the tensor of [2] is no leaf: use the function grad, or untrack and require_grad",
        );
        converted.untrack();
        Sgd::new(0.1).step(&converted.require_grad()?)
    });
}

#[test]
fn a_failed_gradient_names_its_operation_and_the_pass() -> Result {
    let (mut tables, mut bytes) = (Tables::<4096>::new(), [0; 1024]);
    let arena = Arena::new(&mut bytes);
    let ctx = Context::new(&mut tables, &Portable, &arena)?;
    // There is room for `x`, `y` and the gradient of `y`, but not for that of `x`.
    let x = leaf(&ctx, &[1.0; 70])?;
    let y = x.relu()?;
    let pass = Backward::of(&y).seed(&y).retain_graph(true);
    for error in [pass.grad([&x]).unwrap_err(), pass.run().unwrap_err()] {
        let text = error.to_string();
        let want = "relu, in backward: out of memory: asked for 280 bytes, ";
        assert!(text.starts_with(want), "{text}");
        assert_eq!(error.operation(), Some("relu"));
    }
    Ok(())
}

#[test]
fn about_shortages() -> Result {
    let (mut tables, mut bytes) = (Tables::<4096>::new(), [0; 1024]);
    let arena = Arena::new(&mut bytes);
    let ctx = Context::new(&mut tables, &Portable, &arena)?;
    let failure: Box<dyn core::error::Error + Send + Sync> = ctx.ones([1024]).unwrap_err().into();
    let text = failure.to_string();
    assert!(
        text.starts_with("ones: out of memory: asked for 4096 bytes, "),
        "{text}"
    );

    let mut y = leaf(&ctx, &[1.0])?;
    let text = loop {
        match y.neg() {
            Ok(next) => y = next,
            Err(error) => break error.to_string(),
        }
    };
    let (capacity, operations) = (ctx.usage().capacity, ctx.usage().operations);
    let want = format!(
        "neg: tables are full ({capacity} bytes, {operations} recorded operations): enlarge them, or use no_grad"
    );
    assert!(operations > 0 && text.starts_with(&want), "{text}");
    Ok(())
}
