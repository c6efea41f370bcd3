//! Pools, sums and means.

use demitasse_kernels::int8::{self, Pool, Quantization, Reduce};
use demitasse_kernels::{Axis, SizeError};

use super::composed;
use super::kernel::{dims, misfit, slice, too_fine};
use super::tensor::{QuantizedTensor, check};
use crate::device::{Kind, Levels, LevelsParams, Params};
use crate::error::named;
use crate::ops::fallbacks::unless_declined;
use crate::ops::lanes::Axes;
use crate::ops::window::channels_last::{channels_first, channels_last, pool_axes};
use crate::pattern::MAX_AXES;
use crate::{DType, Inputs, Operation, Output, PoolOptions, Result, Tensor, error};

static MAX_POOL: Operation = Operation::safe_builtin("quantized_max_pool", |inputs, output| {
    let sizes = pool_sizes(inputs, &output)?;
    int8::max_pool(&sizes, slice(inputs, 0)?, output.into_slice()?).map_err(misfit)
})
.of_kind(Kind::Levels(Levels::MaxPool));

static AVERAGE_POOL: Operation = Operation::safe_builtin("quantized_avg_pool", |inputs, output| {
    let sizes = pool_sizes(inputs, &output)?;
    int8::average_pool(&sizes, slice(inputs, 0)?, output.into_slice()?).map_err(misfit)
})
.of_kind(Kind::Levels(Levels::AveragePool));

/// The input is `[outer, len, inner]`, and the extra number is 1 for a mean.
static REDUCE: Operation = Operation::safe_builtin("quantized_sum", |inputs, output| {
    let &[_, len, inner] = dims(inputs, 0)? else {
        return Err(error!(Shape, "the input must have three axes"));
    };
    let reduce = reduce(LevelsParams::of(&inputs.params()), len)?;
    (reduce.apply(inner, slice(inputs, 0)?, output.into_slice()?)).map_err(misfit)
})
.of_kind(Kind::Levels(Levels::Reduce));

fn reduce(it: LevelsParams, len: usize) -> Result<Reduce> {
    let make = if it.extra == 1 {
        Reduce::mean
    } else {
        Reduce::sum
    };
    make(it.input, it.output, len).ok_or_else(too_fine)
}

fn pool_params(axes: &[Axis; 2]) -> Result<Params> {
    LevelsParams::pack_pool(axes)
        .ok_or_else(|| error!(Argument, "a window's sizes must be below 65536"))
}

fn pool_sizes(inputs: &Inputs<'_>, output: &Output<'_>) -> Result<Pool> {
    let sizes = LevelsParams::pool(&inputs.params(), [dims(inputs, 0)?, output.dims()]);
    sizes.ok_or(SizeError::Input).map_err(misfit)
}

pub(super) fn image_dims(dims: &[usize]) -> Result<[usize; 4]> {
    let wrong = |_| error!(Shape, "{} must be [batch, height, width, channels]", dims);
    dims.try_into().map_err(wrong)
}

fn check_len(len: usize) -> Result {
    match len <= Reduce::MAX_LEN {
        true => Ok(()),
        false => Err(error!(Overflow, "a sum of {} levels could overflow", len)),
    }
}

fn pool<'c>(operation: &'static Operation, x: &Tensor<'c>, axes: [Axis; 2]) -> Result<Tensor<'c>> {
    let [batch, .., channels] = image_dims(x.dims())?;
    (operation
        .call(&[&x.contiguous()?])
        .params(pool_params(&axes)?))
    .output([batch, axes[0].output, axes[1].output, channels])
}

impl<'c> QuantizedTensor<'c> {
    /// The greatest level of each window of `[batch, height, width, channels]`.
    pub fn max_pool2d(&self, options: PoolOptions<2>) -> Result<Self> {
        let in_float =
            |x: Tensor<'c>, options| channels_last(&channels_first(&x)?.max_pool2d_with(options)?);
        named(&"max_pool2d", || {
            image_dims(self.dims())?;
            let quantization = self.quantization()?;
            let axes = pool_axes(&options, &self.levels)?.map(|(axis, _)| axis);
            let levels = unless_declined(pool(&MAX_POOL, &self.levels, axes), || {
                in_float(self.levels.cast(DType::F32)?, options)?.cast(DType::I8)
            })?;
            Self::whole(levels, quantization).following(self, in_float, options)
        })
    }

    /// The mean level of each window of `[batch, height, width, channels]`, with ties away from
    /// level 0. TFLite's pool is that with `count_include_pad(false)`. To count the padding takes a
    /// padded copy.
    pub fn avg_pool2d(&self, options: PoolOptions<2>) -> Result<Self> {
        named(&"avg_pool2d", || {
            image_dims(self.dims())?;
            let (quantization, mut source) = (self.quantization()?, self.levels.clone());
            let mut padded = pool_axes(&options, &source)?;
            check_len(options.kernel[0].saturating_mul(options.kernel[1]))?;
            let amounts = padded.map(|(axis, after)| [axis.padding as isize, after as isize]);
            if options.count_include_pad && amounts != [[0; 2]; 2] {
                let zero = i32::from(quantization.zero_point);
                source = source.pad_constant([amounts[0], amounts[1], [0; 2]], zero)?;
                for (axis, after) in &mut padded {
                    axis.input += core::mem::take(&mut axis.padding) + *after;
                }
            }
            let axes = padded.map(|(axis, _)| axis);
            let levels = unless_declined(pool(&AVERAGE_POOL, &source, axes), || {
                composed::average_pool(&source, axes)
            })?;
            Self::result(levels, quantization, &[self], || {
                channels_last(&channels_first(&self.dequantize()?)?.avg_pool2d_with(options)?)
            })
        })
    }

    /// The mean over `axes`, or over all if there are none. With `keep` they stay, with dim 1.
    pub fn mean(
        &self,
        axes: impl AsRef<[isize]>,
        keep: bool,
        output: Quantization,
    ) -> Result<Self> {
        named(&"mean", || {
            let levels = self.reduce(axes.as_ref(), keep, output, true)?;
            Self::result(levels, output, &[self], || {
                self.dequantize()?.mean(axes, keep)
            })
        })
    }

    /// As [`mean`](Self::mean), for the sum.
    pub fn sum(&self, axes: impl AsRef<[isize]>, keep: bool, output: Quantization) -> Result<Self> {
        named(&"sum", || {
            let levels = self.reduce(axes.as_ref(), keep, output, false)?;
            Self::result(levels, output, &[self], || {
                self.dequantize()?.sum(axes, keep)
            })
        })
    }

    fn reduce(
        &self,
        axes: &[isize],
        keep: bool,
        output: Quantization,
        is_mean: bool,
    ) -> Result<Tensor<'c>> {
        check(&output)?;
        let numbers = LevelsParams::new(self.quantization()?, output).with_extra(is_mean.into());
        let (Axes(raxes), dims) = (Axes::of(&self.levels, axes)?, self.dims());
        let is_summed = |axis: usize| raxes >> (dims.len() - 1 - axis) & 1 == 1;
        // Gather the summed axes at the first of them. If they are neighbours, nothing moves.
        let first = (0..dims.len()).position(is_summed).unwrap_or(0);
        let part_of = |axis| match is_summed(axis) {
            true => 1,
            false => 2 * usize::from(axis >= first),
        };
        let (mut order, mut sizes) = (heapless::Vec::<isize, MAX_AXES>::new(), [1; 3]);
        let mut result = heapless::Vec::<usize, MAX_AXES>::new();
        for (part, size) in sizes.iter_mut().enumerate() {
            for (axis, dim) in dims.iter().enumerate().filter(|it| part_of(it.0) == part) {
                order.push(axis as isize).ok();
                *size *= dim;
            }
        }
        for (axis, &dim) in dims
            .iter()
            .enumerate()
            .filter(|it| keep || !is_summed(it.0))
        {
            result.push(if is_summed(axis) { 1 } else { dim }).ok();
        }
        check_len(sizes[1])?;
        let source = self.levels.permute(&order)?.contiguous()?.view(sizes)?;
        let outcome = (REDUCE.call(&[&source]).params(numbers.pack())).output(&result);
        unless_declined(outcome, || {
            let factor = reduce(numbers, sizes[1])?.factor;
            composed::reduce(&source, &numbers.input, factor, &output)?.reshape(&result)
        })
    }
}
