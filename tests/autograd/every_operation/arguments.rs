//! Most random arguments are bad, and must give an error with a name.

use demitasse::alloc::{DryRun, Guarded};
use demitasse::autograd::grad;
use demitasse::prelude::*;
use demitasse::{Arena, Cpu, Device, ErrorKind, Portable};

use super::trial::{each, tracked};
use super::{Sort, Trial, sweep};

fn run_and_differentiate(trial: &mut Trial) -> Result<bool> {
    let leaves = each(&trial.tensors, |tensor| tracked(tensor.detach()?))?;
    let output = match trial.run(&leaves) {
        Ok(output) if output.requires_grad() => output,
        Ok(_) => return Ok(true),
        Err(error) => return error.operation().map(|_| false).ok_or(error),
    };
    let differentiate = || {
        let loss = output.square()?.sum_all()?;
        for leaf in leaves.iter().filter(|leaf| leaf.requires_grad()) {
            let [slope] = grad(&loss, [leaf])?;
            grad(&slope.sum_all()?, [leaf])?;
        }
        loss.backward()
    };
    differentiate()
        .map(|()| true)
        .or_else(|error| match error.kind() {
            ErrorKind::OutOfMemory | ErrorKind::Overflow => Ok(false),
            _ => Err(error),
        })
}

#[test]
fn any_arguments_give_a_result_or_a_named_error() {
    for device in [&Portable as &dyn Device, &Cpu::new()] {
        let mut bytes = vec![0; 8 << 20];
        let storage = Guarded::new(Arena::new(&mut bytes));
        sweep((device, &storage), (Sort::Wild, 12), &run_and_differentiate);
        storage.check().unwrap();
    }
}

#[test]
fn no_size_overflows() {
    let dry = DryRun::new();
    sweep((&dry, &dry), (Sort::Huge, 30), &run_and_differentiate);
}
