//! Tensors laid end to end. These are recorded writes into slices of a new tensor, so they need no
//! kernel and no gradient rule.

use core::borrow::Borrow;

use crate::error::named;
use crate::pattern::{MAX_AXES, Pattern};
use crate::{Result, Tensor, error};

impl<'c> Tensor<'c> {
    /// Joins tensors, or references to them, along an axis. Their other dims are the same.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// use demitasse::Tensor;
    ///
    /// let (a, b) = (ctx.from_slice(&[1, 2], [2])?, ctx.from_slice(&[3, 4], [2])?);
    /// assert_eq!(Tensor::concat(&[&a, &b, &a], 0)?.to_array::<i32, 6>()?, [1, 2, 3, 4, 1, 2]);
    /// assert_eq!(Tensor::stack(&[a, b], 1)?.to_array::<i32, 4>()?, [1, 3, 2, 4]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    #[doc(alias = "cat")]
    pub fn concat(tensors: &[impl Borrow<Self>], axis: isize) -> Result<Self> {
        let nth = |place: usize| tensors.get(place).map(Borrow::borrow);
        named(&"concat", || join(&nth, axis, false))
    }

    /// Joins tensors of the same dims, or references to them, along a new axis, which is `axis` in
    /// the result.
    pub fn stack(tensors: &[impl Borrow<Self>], axis: isize) -> Result<Self> {
        let nth = |place: usize| tensors.get(place).map(Borrow::borrow);
        named(&"stack", || join(&nth, axis, true))
    }

    /// A copy with zeros before and after its elements along an axis.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let x = ctx.from_slice(&[1, 2], [2])?;
    /// assert_eq!(x.pad(0, 2, 1)?.to_array::<i32, 5>()?, [0, 0, 1, 2, 0]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn pad(&self, axis: isize, before: usize, after: usize) -> Result<Self> {
        named(&"pad", || {
            let dim = self.dim(axis)?;
            let Some(len) = dim
                .checked_add(before)
                .and_then(|len| len.checked_add(after))
            else {
                return Err(error!(
                    Overflow,
                    "{} + {} + {} overflows", before, dim, after
                ));
            };
            assemble(self, self.pattern(), axis, len, &|whole| {
                // The zeros come first, while the result is untracked, so they are not recorded.
                for (start, len) in [(0, before), (before + dim, after)] {
                    if len > 0 {
                        whole.narrow(axis, start, len)?.fill(0)?;
                    }
                }
                whole.narrow(axis, before, dim)?.assign(self)
            })
        })
    }
}

/// `nth` gives each tensor by its place, and then `None`.
fn join<'a, 'c: 'a>(
    nth: &dyn Fn(usize) -> Option<&'a Tensor<'c>>,
    axis: isize,
    is_new_axis: bool,
) -> Result<Tensor<'c>> {
    let Some(first) = nth(0) else {
        return Err(error!(Argument, "there must be at least one tensor"));
    };
    let like = match is_new_axis {
        true => first.pattern().unsqueeze(axis)?,
        false => *first.pattern(),
    };
    let joined = like.axis(axis)?;
    let length_of = |place: usize, tensor: &Tensor<'c>| {
        let mut pairs = first.dims().iter().zip(tensor.dims()).enumerate();
        let agree = pairs.all(|(axis, (a, b))| a == b || (axis == joined && !is_new_axis));
        if !agree || tensor.rank() != first.rank() {
            return Err(error!(
                Shape,
                "tensor {} is {}, which does not join {} on axis {}",
                place,
                tensor.dims(),
                first.dims(),
                axis
            ));
        }
        if is_new_axis { Ok(1) } else { tensor.dim(axis) }
    };
    let tensors = || (0..).map_while(|place| Some((place, nth(place)?)));
    let mut total = 0usize;
    for (place, tensor) in tensors() {
        total = total.saturating_add(length_of(place, tensor)?);
    }
    assemble(first, &like, axis, total, &|whole| {
        let mut end = 0;
        for (place, tensor) in tensors() {
            let len = length_of(place, tensor)?;
            let part = match is_new_axis {
                true => whole.select(axis, end)?,
                false => whole.narrow(axis, end, len)?,
            };
            part.assign(tensor)?;
            end += len;
        }
        // A caller's `Borrow` need not give the same tensors twice.
        if end != total {
            return Err(error!(
                Argument,
                "the tensors changed while they were joined"
            ));
        }
        Ok(())
    })
}

/// A new tensor with the dtype and device of `model`, and the dims of `like` but `len` on `axis`.
///
/// Its memory is not zeroed: unless it fails, `write` writes every element, and it reads none.
fn assemble<'c>(
    model: &Tensor<'c>,
    like: &Pattern,
    axis: isize,
    len: usize,
    write: &dyn Fn(&Tensor<'c>) -> Result,
) -> Result<Tensor<'c>> {
    let (ctx, mut dims) = (model.context(), *like.padded_dims());
    if let Some(dim) = dims.get_mut(MAX_AXES - 1 - like.raxis(axis)?) {
        *dim = len;
    }
    let pattern = Pattern::contiguous_padded(&dims, like.rank())?;
    let whole = ctx.new_dense(ctx.keep(&pattern)?, model.dtype(), model.device())?;
    let writing = ctx.begin_write(&whole.0.region, 0..whole.numel())?;
    write(&whole)?;
    writing.finish();
    Ok(whole)
}
