//! Giving a module's tensors another dtype or device.

use demitasse_core::pattern::MAX_AXES;
use demitasse_core::{DType, DeviceId, Result, Tensor, TensorList, TensorOptions, error};

/// Puts in the place of a tensor the replacement that [`prepare`] made for it, if it made one.
pub(crate) fn replace<'c>(tensor: &mut Tensor<'c>, list: &mut TensorList<'c>) {
    let old = list.find_overlap(tensor).filter(|old| is_same(old, tensor));
    if let Some(new) = old.and_then(|old| list.before(&old)) {
        *tensor = new;
    }
}

fn is_same<'c>(a: &Tensor<'c>, b: &Tensor<'c>) -> bool {
    a.same_base(b) && a.pattern() == b.pattern()
}

/// Lists a tensor that must change, just after its replacement.
pub(crate) fn prepare<'c>(
    old: &Tensor<'c>,
    options: TensorOptions,
    list: &mut TensorList<'c>,
) -> Result {
    let dtype = match options.dtype {
        Some(dtype) if !dtype.is_float() => {
            return Err(error!(DType, "parameters are floats, not {}", dtype));
        }
        Some(dtype) if old.dtype().is_float() => dtype,
        _ => old.dtype(),
    };
    let device = options.device.unwrap_or(old.device());
    if (dtype, device) == (old.dtype(), old.device()) {
        return Ok(());
    }
    match list.find_overlap(old) {
        None => list
            .push(&converted(old, dtype, device)?)
            .and_then(|()| list.push(old)),
        Some(other) if is_same(&other, old) => Ok(()),
        Some(_) => Err(error!(
            Argument,
            "the tensor of {} is tied to another through a view: tie them afterwards",
            old.dims()
        )),
    }
}

fn converted<'c>(old: &Tensor<'c>, dtype: DType, device: DeviceId) -> Result<Tensor<'c>> {
    let ctx = old.context();
    let is_planned_to_allocate = ctx.follows_v1_plan(old.device()) || ctx.follows_v1_plan(device);
    let new = if old.is_allocated() || is_planned_to_allocate {
        old.detach()?.cast(dtype)?.to_device(device)?
    } else {
        // Memory whose loan is over has no bytes either, but unlike lazy zeros it cannot be read.
        old.get_scalar(&[0; MAX_AXES][..old.rank()])?;
        old.zeros_as((dtype, device))?
    };
    #[cfg(feature = "autograd")]
    if old.requires_grad() {
        new.require_grad()?;
    }
    Ok(new)
}
