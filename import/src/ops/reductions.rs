//! Work along axes.

use demitasse_core::{DType, Tensor};

use super::shapes::data_then_options;
use crate::error::Result;
use crate::operator::{Call, Operator, Outputs, Role, axis_of};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reduction {
    Max,
    Mean,
    Min,
    Product,
    Sum,
}

impl Reduction {
    /// Over `axes`, which are in order and not empty. The result has the dtype of `x`.
    pub fn of<'c>(
        self,
        x: &Tensor<'c>,
        axes: &[isize],
        keep: bool,
    ) -> demitasse_core::Result<Tensor<'c>> {
        let is_bool = x.dtype() == DType::Bool;
        match self {
            Self::Max if is_bool => x.any(axes, keep),
            Self::Min if is_bool => x.all(axes, keep),
            Self::Max => x.max(axes, keep),
            Self::Min => x.min(axes, keep),
            Self::Sum => x.sum(axes, keep)?.cast(x.dtype()),
            Self::Mean if x.dtype().is_float() => x.mean(axes, keep),
            Self::Mean => {
                let sum = x.sum(axes, keep)?;
                sum.div(x.numel() / sum.numel())?.cast(x.dtype())
            }
            Self::Product => axes.iter().rev().try_fold(x.clone(), |x, &axis| {
                let product = product_along(x, axis)?;
                if keep {
                    Ok(product)
                } else {
                    product.squeeze(axis)
                }
            }),
        }
    }
}

/// By halves, whose gradient is right at 0, as that of a quotient or a logarithm is not.
fn product_along(mut x: Tensor<'_>, axis: isize) -> demitasse_core::Result<Tensor<'_>> {
    while let len @ 2.. = x.dim(axis)? {
        let pairs = x
            .narrow(axis, 0, len / 2)?
            .mul(x.narrow(axis, len / 2, len / 2)?)?;
        x = match len % 2 {
            0 => pairs,
            _ => Tensor::concat(&[pairs, x.narrow(axis, len - 1, 1)?], axis)?,
        };
    }
    Ok(x)
}

/// `[x, axes?]`.
#[derive(Debug)]
pub(crate) struct Reduce {
    pub reduction: Reduction,
    /// Whether the axes stay, with dim 1.
    pub keep: bool,
    /// Whether naming no axis reduces all of them, and not none.
    pub none_means_all: bool,
}

impl Operator for Reduce {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        let (dims, named) = (
            call.dims(0)?,
            call.optional(1, Call::ints)?.unwrap_or_default(),
        );
        let mut is_reduced = vec![named.is_empty() && self.none_means_all; dims.len()];
        // A scalar has nothing to reduce, whatever is named.
        for &axis in named.iter().filter(|_| !dims.is_empty()) {
            is_reduced[axis_of(axis, dims.len())?] = true;
        }
        let axes: Vec<_> = (0..)
            .zip(&is_reduced)
            .filter(|it| *it.1)
            .map(|it| it.0)
            .collect();
        if call.is_empty(0)? && self.reduction == Reduction::Product && dims == [0] && axes == [0] {
            // The number of elements in a scalar, from its shape.
            let one = call
                .ctx
                .with_defaults(call.dtype(0)?, || call.ctx.ones(&[1][..self.keep.into()]));
            return Ok(one?.into());
        }
        Ok(match (self.reduction, call.quantization) {
            (Reduction::Mean | Reduction::Sum, Some(to)) if axes.is_empty() => {
                call.quantized(0)?.requantize(to)?.into()
            }
            _ if axes.is_empty() => call.reshape(dims)?.into(),
            (Reduction::Mean, Some(to)) => call.quantized(0)?.mean(&axes, self.keep, to)?.into(),
            (Reduction::Sum, Some(to)) => call.quantized(0)?.sum(&axes, self.keep, to)?.into(),
            (Reduction::Product, Some(_)) => {
                return Err(fault!(DType, "this operator on int8"));
            }
            (reduction, _) => call
                .rearrange(|x| reduction.of(x, &axes, self.keep))?
                .into(),
        })
    }

    fn role(&self, input: usize) -> Role {
        data_then_options(input)
    }
}

/// `[x]`, to the place of the greatest or the least element along an axis.
#[derive(Debug)]
pub(crate) struct ArgExtreme {
    pub greatest: bool,
    pub axis: i64,
    pub keep: bool,
    /// Whether of equal elements it takes the last, and not the first.
    pub last: bool,
    pub dtype: DType,
}

impl Operator for ArgExtreme {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        // Levels are in the order of the numbers that they stand for.
        let x = call.levels_or_numbers(0)?;
        let axis = axis_of(self.axis, x.rank())? as isize;
        let first = |x: &Tensor<'c>| match self.greatest {
            true => x.argmax(axis, self.keep),
            false => x.argmin(axis, self.keep),
        };
        let place = match self.last {
            true => first(&x.flip(axis)?)?.neg()?.add(x.dim(axis)? - 1)?,
            false => first(&x)?,
        };
        Ok(place.cast(self.dtype)?.into())
    }
}

/// `[x, axis]`.
#[derive(Debug)]
pub(crate) struct CumSum {
    /// Whether a sum leaves out the element at its own place.
    pub exclusive: bool,
    pub reverse: bool,
}

impl Operator for CumSum {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        ensure!(call.quantization.is_none(), DType, "this operator on int8");
        let x = call.tensor(0)?;
        let axis = axis_of(call.int(1)?, x.rank())? as isize;
        let turned = |x: Tensor<'c>| if self.reverse { x.flip(axis) } else { Ok(x) };
        let mut sums = turned(x.clone())?.cumsum(axis)?.cast(x.dtype())?;
        if self.exclusive {
            sums = sums.pad(axis, 1, 0)?.narrow(axis, 0, x.dim(axis)?)?;
        }
        Ok(turned(sums)?.into())
    }

    fn role(&self, input: usize) -> Role {
        data_then_options(input)
    }
}

/// `[x]`, to the softmax of `beta·x`, or its logarithm. That of levels is along the last axis.
#[derive(Debug)]
pub(crate) struct Softmax {
    pub axis: i64,
    pub beta: f32,
    pub log: bool,
    /// Whether the axes from `axis` on count as one, as they did in ONNX before opset 13.
    pub flattens: bool,
}

impl Softmax {
    /// What it takes the exponentials of, and along which axis.
    pub fn logits<'c>(&self, x: &Tensor<'c>) -> Result<(Tensor<'c>, usize)> {
        let axis = axis_of(self.axis, x.rank())?;
        let x = if self.flattens {
            x.flatten(axis as isize, -1)?
        } else {
            x.clone()
        };
        Ok((
            if self.beta == 1.0 {
                x
            } else {
                x.mul(self.beta)?
            },
            axis,
        ))
    }
}

impl Operator for Softmax {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        if call.quantization.is_some() {
            let x = call.quantized(0)?;
            return Ok(if self.log {
                x.log_softmax()
            } else {
                x.softmax(self.beta)
            }?
            .into());
        }
        let (x, axis) = self.logits(&call.tensor(0)?)?;
        let y = match self.log {
            true => x.log_softmax(axis as isize)?,
            false => x.softmax(axis as isize)?,
        };
        Ok(if self.flattens {
            y.reshape(call.dims(0)?)?
        } else {
            y
        }
        .into())
    }
}
