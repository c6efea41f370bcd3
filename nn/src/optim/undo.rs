//! Taking back what the forward pass of a failed step wrote.

use demitasse_core::error::named;
use demitasse_core::{DType, Result, Tensor};

use crate::{Module, Name};

/// Runs `step` and, if it fails, gives the model's buffers their old values again.
///
/// An optimiser changes every parameter or none, but by then the forward pass has written running
/// statistics. This keeps a copy of each writable buffer meanwhile; those of one dtype must share a
/// device. To take back dropout's draws too, pair the model with its
/// [`Generators`](crate::Generators). Gradients stay as `step` left them.
///
/// ```
/// use demitasse::nn::BatchNorm;
/// use demitasse::nn::optim::{Sgd, check_loss_finite, restore_buffers_on_error};
/// use demitasse::prelude::*;
///
/// let ctx = demitasse::context();
/// let (model, mut sgd) = (BatchNorm::new(ctx, 1)?, Sgd::new(0.1).error_if_nonfinite(true));
/// let (x, target) = (ctx.from_slice(&[1.0f32, 3.0], [2, 1])?, ctx.full([2, 1], f32::NAN)?);
/// let step = restore_buffers_on_error(&model, || {
///     model.zero_grad();
///     let loss = model.forward(&x)?.mse_loss(&target)?;
///     check_loss_finite(&loss)?;
///     loss.backward()?;
///     sgd.step(&model)
/// });
/// assert!(step.is_err() && model.running_mean.item::<f32>()? == 0.0);
/// # Ok::<(), demitasse::Error>(())
/// ```
pub fn restore_buffers_on_error<'c, T>(
    model: &(impl Module<'c> + ?Sized),
    step: impl FnOnce() -> Result<T>,
) -> Result<T> {
    const NAME: &&str = &"restore_buffers_on_error";
    let copies = named(NAME, || Copies::of(&model))?;
    step().or_else(|error| {
        let restore = || copies.each(&model, |buffer, copy| buffer.assign(copy));
        named(NAME, restore).and(Err(error))
    })
}

const DTYPES: usize = DType::ALL.len();

/// A flat tensor for each dtype, since a list of any length would need a heap.
struct Copies<'c>([Option<Tensor<'c>>; DTYPES]);

impl<'c> Copies<'c> {
    fn of(model: &dyn Module<'c>) -> Result<Self> {
        let mut copies = Self(Default::default());
        each_buffer(model, &mut |buffer, offset| {
            // Zeros take no memory before they are written, so only the last of these will.
            let longer = buffer.new_zeros([offset.saturating_add(buffer.numel())])?;
            copies.0[buffer.dtype() as usize] = Some(longer);
            Ok(())
        })?;
        copies.each(model, |buffer, copy| {
            // A replay keeps copies of its own, so the passes drop these unless the step reads them.
            buffer.context().undoes_on_error();
            copy.assign(buffer)
        })?;
        Ok(copies)
    }

    /// Calls `f` with each buffer and its copy, with no recording.
    fn each(&self, model: &dyn Module<'c>, f: fn(&Tensor<'c>, &Tensor<'c>) -> Result) -> Result {
        each_buffer(model, &mut |buffer, offset| {
            let Some(flat) = &self.0[buffer.dtype() as usize] else {
                return Ok(());
            };
            let copy = flat.narrow(0, offset, buffer.numel())?;
            (buffer.context()).no_grad(|| f(buffer, &copy.view(buffer.dims())?))
        })
    }
}

/// Calls `f` with each writable buffer, and the number of elements in those of its dtype before it.
fn each_buffer<'c>(
    model: &dyn Module<'c>,
    f: &mut dyn FnMut(&Tensor<'c>, usize) -> Result,
) -> Result {
    let mut offsets = [0usize; DTYPES];
    model.walk(&Name::ROOT, &mut |name, tensor| {
        if name.is_buffer() && !tensor.is_read_only() {
            let offset = &mut offsets[tensor.dtype() as usize];
            f(tensor, *offset)?;
            *offset = offset.saturating_add(tensor.numel());
        }
        Ok(())
    })
}
