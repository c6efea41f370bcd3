//! Gradient clipping.

use demitasse_core::error::named;
use demitasse_core::{DType, Element, Result, Tensor, error};

use super::parameters::{Parameters, Pass, gradient_of};
use crate::Module;

/// Scales the gradients down together so that their Euclidean norm is at most `max_norm`, and gives
/// the norm that they had. It scales all of them or none.
///
/// As in PyTorch, a NaN or an infinity spreads to the result: test the norm, and skip such a step.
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
    let dtype = match gradient.dtype() {
        DType::F64 => DType::F64,
        _ => DType::F32,
    };
    let wide = gradient.cast(dtype)?;
    let sum = wide.new_zeros([])?;
    sum.add_product(&wide, &wide, 1.0, 0.0)?;
    sum.get_scalar([]).map(f64::from_scalar)
}
