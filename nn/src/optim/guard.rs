//! Refusing losses and gradients that are not finite.

use demitasse_core::error::named;
use demitasse_core::{Element, Error, Result, Tensor, error};

use super::parameters::{Parameters, gradient_of, parameter_error};
use crate::Module;

/// Gives a [`NotFinite`](demitasse_core::ErrorKind::NotFinite) error that names the first parameter
/// with a NaN or an infinity in its gradient. It reads each gradient twice, and copies none.
///
/// An optimiser with `error_if_nonfinite(true)` does this before each step.
///
/// ```
/// use demitasse::{ErrorKind, nn::optim::Sgd, prelude::*};
///
/// let ctx = demitasse::context();
/// let w = ctx.ones([2])?.require_grad()?;
/// w.set_grad(&ctx.from_slice(&[1.0, f32::NAN], [2])?)?;
/// let refusal = Sgd::new(0.1).error_if_nonfinite(true).step(&w).unwrap_err();
/// assert_eq!(refusal.kind(), ErrorKind::NotFinite);
/// assert_eq!(w.to_array::<f32, 2>()?, [1.0, 1.0]);
/// # Ok::<(), demitasse::Error>(())
/// ```
pub fn check_grad_finite<'c>(model: &(impl Module<'c> + ?Sized)) -> Result {
    named(&"check_grad_finite", || Parameters::of(model, check_all))
}

/// Gives a [`NotFinite`](demitasse_core::ErrorKind::NotFinite) error if `loss` has a NaN or an
/// infinity. Such a loss can have finite gradients, which an optimiser's own guard lets through.
pub fn check_loss_finite(loss: &Tensor<'_>) -> Result {
    const NAME: &&str = &"check_loss_finite";
    let error = || error!(NotFinite, "the loss is not finite: skip this batch").during(NAME);
    named(NAME, || check_finite(loss, &error))
}

pub(super) fn check_all(model: &Parameters<'_, '_>) -> Result {
    model.each(&mut |name, parameter| {
        let error = || {
            parameter_error!(
                NotFinite,
                name,
                parameter,
                "has a gradient that is not finite: clear the gradients, and skip this batch"
            )
        };
        gradient_of(parameter)?.map_or(Ok(()), |gradient| check_finite(&gradient, &error))
    })
}

#[inline]
fn check_finite(x: &Tensor<'_>, error: &impl Fn() -> Error) -> Result {
    let ctx = x.context();
    if ctx.is_observed() {
        let are_finite = ctx.no_grad(|| x.isfinite()?.all([], false))?;
        return are_finite.logical_not()?.fail_if(error);
    }
    if is_finite(x)? { Ok(()) } else { Err(error()) }
}

/// Whether every element is. The extremes show it, since they pass a NaN on, and unlike a sum they
/// cannot overflow.
pub(super) fn is_finite(x: &Tensor<'_>) -> Result<bool> {
    let is_finite = |extreme: Tensor<'_>| Ok(f64::from_scalar(extreme.get_scalar([])?).is_finite());
    x.context()
        .no_grad(|| Ok(is_finite(x.max_all()?)? && is_finite(x.min_all()?)?))
}
