//! Operations that move or choose levels, and compute none.

use core::borrow::Borrow;

use super::history;
use super::tensor::{QuantizedTensor, agree, check_dtype};
use crate::error::named;
use crate::pattern::{MAX_AXES, Rebaser};
use crate::{DType, Result, Tensor, error};

impl<'c> QuantizedTensor<'c> {
    /// Applies to the levels a function that only moves or chooses elements: a view, a gather, a
    /// tiling, or a maximum over axes. If a gradient may be wanted and the result is no view, it runs
    /// on the real numbers too.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// use demitasse::quantized::Quantization;
    ///
    /// let x = ctx.from_slice(&[1.0f32, 4.0, 3.0, 2.0], [4])?.quantize(Quantization::new(0.5, 9))?;
    /// let greatest = x.rearrange(|x| x.view([2, 2])?.max([1], false))?;
    /// assert_eq!(greatest.dequantize()?.to_array::<f32, 2>()?, [4.0, 3.0]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    #[doc(
        alias = "reshape",
        alias = "permute",
        alias = "slice",
        alias = "gather"
    )]
    pub fn rearrange(&self, f: impl Fn(&Tensor<'c>) -> Result<Tensor<'c>>) -> Result<Self> {
        let levels = f(&self.levels)?;
        named(&"rearrange", || {
            Self::select(&[self], levels.clone(), || {
                (self.history_of_view(&levels)).unwrap_or_else(|| f(&self.dequantize()?))
            })
        })
    }

    /// The same view of the history, if `view` is one of the levels.
    fn history_of_view(&self, view: &Tensor<'c>) -> Option<Result<Tensor<'c>>> {
        let history = self.recorded().filter(|_| view.same_base(&self.levels))?;
        let rebaser = Rebaser::new(self.levels.pattern(), history.pattern()).ok()?;
        let pattern = rebaser.rebase(view.pattern()).ok()?;
        Some(history.view_with(Ok(pattern), &"rearrange"))
    }

    /// As [`rearrange`](Self::rearrange), for a function that chooses from two tensors of one scale
    /// and zero point, such as [`Tensor::maximum`] or [`Tensor::where_cond`].
    pub fn choose(
        &self,
        other: &Self,
        f: impl Fn(&Tensor<'c>, &Tensor<'c>) -> Result<Tensor<'c>>,
    ) -> Result<Self> {
        let levels = f(&self.levels, &other.levels)?;
        named(&"choose", || {
            Self::select(&[self, other], levels, || {
                f(&self.dequantize()?, &other.dequantize()?)
            })
        })
    }

    /// As [`Tensor::pad_constant`], with the zero point.
    pub fn pad(&self, amounts: impl AsRef<[[isize; 2]]>) -> Result<Self> {
        named(&"pad", || {
            let zero = i32::from(self.quantization()?.zero_point);
            self.rearrange(|x| x.pad_constant(amounts.as_ref(), zero))
        })
    }

    /// Joins tensors of one scale and zero point along `axis`.
    pub fn concat(parts: &[impl Borrow<Self>], axis: isize) -> Result<Self> {
        named(&"concat", || {
            let levels = join(parts, axis, &|part| Ok(part.levels.clone()))?;
            Self::select(parts, levels, || join(parts, axis, &Self::dequantize))
        })
    }

    /// `levels` were taken from those of `sources`, as `real` takes their real numbers.
    fn select(
        sources: &[impl Borrow<Self>],
        levels: Tensor<'c>,
        real: impl FnOnce() -> Result<Tensor<'c>>,
    ) -> Result<Self> {
        check_dtype("the result", &levels, DType::I8)?;
        let mut shared = first(sources)?.quantization()?;
        for source in sources {
            let own = source.borrow().quantization()?;
            if !agree(&own, &shared) {
                return Err(error!(
                    Argument,
                    "the scales or the zero points differ: requantize first"
                ));
            }
            shared.clip = [
                own.clip[0].min(shared.clip[0]),
                own.clip[1].max(shared.clip[1]),
            ];
        }
        let mut result = Self::whole(levels, shared);
        if sources.iter().any(|it| it.borrow().recorded().is_some()) {
            let real = real()?;
            check_dtype("the result on floats", &real, DType::F32)?;
            if real.dims() != result.dims() {
                let (levels, reals) = (result.dims(), real.dims());
                return Err(error!(
                    Shape,
                    "levels gave {}, but floats {}", levels, reals
                ));
            }
            result.history = Some(history::straight(&result.levels, &real)?);
        }
        Ok(result)
    }
}

fn first<'a, 'c>(parts: &'a [impl Borrow<QuantizedTensor<'c>>]) -> Result<&'a QuantizedTensor<'c>> {
    let first = parts.first().map(Borrow::borrow);
    first.ok_or_else(|| error!(Argument, "there is nothing to join"))
}

/// [`Tensor::concat`] of a tensor for each part, with no list of them, which would need a heap.
fn join<'c>(
    parts: &[impl Borrow<QuantizedTensor<'c>>],
    axis: isize,
    tensor: &dyn Fn(&QuantizedTensor<'c>) -> Result<Tensor<'c>>,
) -> Result<Tensor<'c>> {
    let first = first(parts)?;
    let place = first.levels.pattern().axis(axis)?;
    let mut dims: heapless::Vec<_, MAX_AXES> = first.dims().iter().copied().collect();
    dims[place] = 0;
    for part in parts {
        let own = part.borrow().dims();
        let differs = |axis: usize| axis != place && own[axis] != dims[axis];
        if own.len() != dims.len() || (0..own.len()).any(differs) {
            let first = first.dims();
            return Err(error!(
                Shape,
                "{} and {} differ beside axis {}", first, own, axis
            ));
        }
        dims[place] = dims[place].saturating_add(own[place]);
    }
    let (whole, mut start) = (tensor(first)?.new_zeros(&dims)?, 0);
    for part in parts {
        let part = tensor(part.borrow())?;
        whole.narrow(axis, start, part.dim(axis)?)?.assign(&part)?;
        start += part.dim(axis)?;
    }
    Ok(whole)
}
