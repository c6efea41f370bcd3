//! Gradient clipping.

use demitasse_core::error::named;
use demitasse_core::{Element, Result, Tensor, error};

use super::guard::is_finite;
use super::parameters::{Parameters, Pass, gradient_of};
use crate::Module;

/// The gradients that most need clipping have squares that overflow f32, unless divided by this.
const OVERFLOW_SCALE: f64 = (1u128 << 96) as f64;

/// Scales the gradients down together so that their Euclidean norm is at most `max_norm`, and gives
/// the norm that they had. It scales all of them or none.
///
/// As in PyTorch, a NaN or an infinity spreads to the result: test the norm, and skip such a step.
/// A captured step cannot use that number: it returns [`grad_norm`] as an output.
///
/// ```
/// # let ctx = demitasse::context();
/// use demitasse::nn::optim::clip_grad_norm;
///
/// let w = ctx.zeros([2])?.require_grad()?;
/// w.set_grad(&ctx.from_slice(&[3.0f32, 4.0], [2])?)?;
/// assert_eq!(clip_grad_norm(&w, 1.0)?, 5.0);
/// assert!((w.grad()?.get::<f32>([0])? - 0.6).abs() < 1e-6);
/// # Ok::<(), demitasse::Error>(())
/// ```
#[doc(alias = "clip_grad_norm_")]
pub fn clip_grad_norm<'c>(model: &(impl Module<'c> + ?Sized), max_norm: f64) -> Result<f64> {
    let clip = |model: &Parameters<'_, 'c>| {
        check_limit(max_norm)?;
        if let Some(ctx) = model.observed_context() {
            return clip_on_device(model, max_norm).map(|()| ctx.unknown_number());
        }
        let mut squares = 0.0;
        each_gradient(model, &mut |gradient| {
            squares += sum_of_squares(gradient)?;
            Ok(())
        })?;
        let norm = libm::sqrt(squares);
        let factor = max_norm / (norm + 1e-6);
        if factor < 1.0 || factor.is_nan() {
            change_gradients(model, &|gradient| gradient.mul_assign(factor))?;
        }
        Ok(norm)
    };
    named(&"clip_grad_norm", || Parameters::of(model, clip))
}

/// The Euclidean norm of all the gradients together, as a tensor of their
/// [wide](demitasse_core::DType::wide) dtype. Nothing is read on the host. It is an error if no
/// parameter has a gradient.
pub fn grad_norm<'c>(model: &(impl Module<'c> + ?Sized)) -> Result<Tensor<'c>> {
    named(&"grad_norm", || {
        let norm = Parameters::of(model, norm_on_device)?;
        norm.ok_or(error!(
            NotTracked,
            "no parameter has a gradient: run backward first"
        ))
    })
}

fn norm_on_device<'c>(model: &Parameters<'_, 'c>) -> Result<Option<Tensor<'c>>> {
    let sum_of_squares = |scale: Option<&Tensor<'c>>| {
        let mut total: Option<Tensor<'c>> = None;
        each_gradient(model, &mut |gradient| {
            let mut wide = gradient.cast(gradient.dtype().wide())?;
            if let Some(scale) = scale {
                wide = wide.mul(scale.cast(wide.dtype())?)?;
            }
            let sum = wide.new_zeros([])?;
            sum.add_product(&wide, &wide, 1.0, 0.0)?;
            total = Some(match total.take() {
                Some(total) => total.add(sum.cast(total.dtype())?)?,
                None => sum,
            });
            Ok(())
        })?;
        Result::<_>::Ok(total)
    };
    let Some(plain) = sum_of_squares(None)? else {
        return Ok(None);
    };
    // With no branch to take, the second sum is always made, and is scaled only if the first overflowed.
    let scale = plain
        .new_zeros([])?
        .add(1.0)?
        .masked_fill(&plain.isinf()?, 1.0 / OVERFLOW_SCALE)?;
    let scaled = sum_of_squares(Some(&scale))?;
    scaled.map(|sum| sum.sqrt()?.div(&scale)).transpose()
}

fn clip_on_device(model: &Parameters<'_, '_>, max_norm: f64) -> Result {
    let Some(norm) = norm_on_device(model)?.filter(|_| max_norm.is_finite()) else {
        return Ok(());
    };
    let factor = (max_norm / &norm.add(1e-6)?)?.clamp_max(1.0)?;
    change_gradients(model, &|gradient| match gradient.dtype().is_half() {
        // A small factor would round to 0 in 16 bits.
        true => {
            let wide = gradient.cast(gradient.dtype().wide())?;
            gradient.assign_cast(&wide.mul(factor.cast(wide.dtype())?)?)
        }
        false => gradient.mul_assign(factor.cast(gradient.dtype())?),
    })
}

/// Clamps each element of each gradient to `±limit`. It clamps all of them or none.
#[doc(alias = "clip_grad_value_")]
pub fn clip_grad_value<'c>(model: &(impl Module<'c> + ?Sized), limit: f64) -> Result {
    named(&"clip_grad_value", || {
        check_limit(limit)?;
        Parameters::of(model, |model| {
            change_gradients(model, &|gradient| gradient.clamp_assign(-limit, limit))
        })
    })
}

fn check_limit(limit: f64) -> Result {
    if limit >= 0.0 {
        Ok(())
    } else {
        Err(error!(Argument, "the limit must be 0 or more"))
    }
}

/// Changes every gradient or none, by a write in place that needs no other memory.
fn change_gradients<'c>(
    model: &Parameters<'_, 'c>,
    write: &dyn Fn(&Tensor<'c>) -> Result,
) -> Result {
    Pass::all_or_none(|pass| {
        each_gradient(model, &mut |gradient| match pass {
            Pass::Prepare => gradient.prepare_write(),
            Pass::Commit => write(gradient),
        })
    })
}

/// Calls `f` with no recording.
fn each_gradient<'c>(
    model: &Parameters<'_, 'c>,
    f: &mut dyn FnMut(&Tensor<'c>) -> Result,
) -> Result {
    model.each(&mut |_, parameter| match gradient_of(parameter)? {
        Some(gradient) => parameter.context().no_grad(|| f(&gradient)),
        None => Ok(()),
    })
}

fn sum_of_squares(gradient: &Tensor<'_>) -> Result<f64> {
    // In half precision the sum would overflow, or lose most of its digits.
    let wide = gradient.cast(gradient.dtype().wide())?;
    let sum = dot_with_itself(&wide)?;
    if sum.is_finite() || !is_finite(&wide)? {
        return Ok(sum);
    }
    Ok(dot_with_itself(&wide.mul(1.0 / OVERFLOW_SCALE)?)? * OVERFLOW_SCALE * OVERFLOW_SCALE)
}

fn dot_with_itself(x: &Tensor<'_>) -> Result<f64> {
    let sum = x.new_zeros([])?;
    sum.add_product(x, x, 1.0, 0.0)?;
    sum.get_scalar([]).map(f64::from_scalar)
}
