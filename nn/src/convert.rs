//! Giving a whole module another dtype or device.

use demitasse_core::{Result, Tensor, TensorOptions, error};

use crate::staging::{Staged, stage};
use crate::{Module, Name};

/// See [`Module::to`].
pub(crate) fn convert<'c>(
    module: &mut (impl Module<'c> + ?Sized),
    options: TensorOptions,
) -> Result {
    // A module that holds a tensor behind a shared reference refuses here, before any change.
    module.walk_mut(&Name::ROOT, &mut |_, _| Ok(()))?;
    let prepare = |_: &Name<'_>, tensor: &Tensor<'c>, staged: &Staged<'_, 'c>| match replacement(
        staged, tensor,
    ) {
        Some(_) => Ok(None),
        None => converted(tensor, options, staged),
    };
    stage(module, &prepare, |module, staged, outcome| {
        outcome?;
        module.walk_mut(&Name::ROOT, &mut |_, tensor| {
            if let Some(new) = replacement(staged, tensor) {
                *tensor = new.clone();
            }
            Ok(())
        })
    })
}

/// What was made for `tensor`, or for another handle of it.
fn replacement<'a, 'c>(staged: &'a Staged<'_, 'c>, tensor: &Tensor<'c>) -> Option<&'a Tensor<'c>> {
    let is_same = |old: &Tensor<'c>| old.same_base(tensor) && old.pattern() == tensor.pattern();
    staged
        .iter()
        .find(|[old, _]| is_same(old))
        .map(|[_, new]| new)
}

/// `None` if the tensor can stay as it is.
fn converted<'c>(
    old: &Tensor<'c>,
    options: TensorOptions,
    staged: &Staged<'_, 'c>,
) -> Result<Option<Tensor<'c>>> {
    let dtype = match options.dtype {
        Some(dtype) if !dtype.is_float() => {
            return Err(error!(DType, "parameters are floats, not {}", dtype));
        }
        Some(dtype) if old.dtype().is_float() => dtype,
        _ => old.dtype(),
    };
    let device = options.device.unwrap_or(old.device());
    if (dtype, device) == (old.dtype(), old.device()) {
        return Ok(None);
    }
    if staged.iter().any(|[other, _]| other.overlaps(old)) {
        return Err(error!(
            Argument,
            "the tensor of {} is tied to another through a view: tie them afterwards",
            old.dims()
        ));
    }
    let new = old.detach()?.cast(dtype)?.to_device(device)?;
    #[cfg(feature = "autograd")]
    if old.requires_grad() {
        new.require_grad()?;
    }
    Ok(Some(new))
}
