//! Functions along the last axis.

use demitasse_kernels::int8::{Quantization, Softmax, l2_normalize};

use super::composed;
use super::kernel::{misfit, slice};
use super::nonlinear::OfOne;
use super::tensor::QuantizedTensor;
use crate::device::LevelsParams;
use crate::error::named;
use crate::ops::fallbacks::unless_declined;
use crate::{Operation, Result, Tensor, error};

static SOFTMAX: Operation = Operation::safe_builtin("quantized_softmax", |inputs, output| {
    let (softmax, len) = (
        softmax(LevelsParams::of(&inputs.params()))?,
        row_len(output.dims()),
    );
    (softmax.apply(len, slice(inputs, 0)?, output.into_slice()?)).map_err(misfit)
});

static LOG_SOFTMAX: Operation =
    Operation::safe_builtin("quantized_log_softmax", |inputs, output| {
        let (softmax, len) = (
            softmax(LevelsParams::of(&inputs.params()))?,
            row_len(output.dims()),
        );
        (softmax.apply_log(len, slice(inputs, 0)?, output.into_slice()?)).map_err(misfit)
    });

static L2_NORMALIZE: Operation =
    Operation::safe_builtin("quantized_l2_normalize", |inputs, output| {
        let (from, len) = (
            LevelsParams::of(&inputs.params()).input,
            row_len(output.dims()),
        );
        l2_normalize(&from, len, slice(inputs, 0)?, output.into_slice()?).map_err(misfit)
    });

fn row_len(dims: &[usize]) -> usize {
    dims.last().copied().unwrap_or(1)
}

fn softmax(numbers: LevelsParams) -> Result<Softmax> {
    let beta = f32::from_bits(numbers.extra);
    let softmax = Softmax::new(numbers.input.scale, beta).filter(|_| beta.is_finite());
    softmax.ok_or_else(|| error!(Argument, "beta must be finite and not negative"))
}

impl<'c> QuantizedTensor<'c> {
    /// `composed` gets a matrix of the rows, and `real` the extra number too.
    fn map_rows(
        &self,
        operation: &'static Operation,
        numbers: LevelsParams,
        composed: impl FnOnce(&Tensor<'c>) -> Result<Tensor<'c>>,
        real: OfOne<'c, f32>,
    ) -> Result<Self> {
        let (source, len) = (self.levels.contiguous()?, row_len(self.dims()));
        let outcome = (operation.call(&[&source]).params(numbers.pack())).output(self.dims());
        let levels = unless_declined(outcome, || {
            composed(&source.view([source.numel() / len, len])?)?.reshape(self.dims())
        })?;
        Self::whole(levels, numbers.output).following(self, real, f32::from_bits(numbers.extra))
    }

    /// The softmax of `beta · x` along the last axis, in [`Quantization::PROBABILITY`].
    pub fn softmax(&self, beta: f32) -> Result<Self> {
        named(&"softmax", || {
            let numbers = LevelsParams::new(self.quantization()?, Quantization::PROBABILITY);
            let numbers = numbers.with_extra(beta.to_bits());
            let composed = |rows: &_| composed::softmax(&softmax(numbers)?, rows);
            self.map_rows(&SOFTMAX, numbers, composed, |x, beta| {
                x.mul(beta)?.softmax(-1)
            })
        })
    }

    /// The logarithm of the softmax along the last axis, in [`Quantization::LOG_PROBABILITY`]. That
    /// axis has at most 4096 places, so that the sum fits its fixed point.
    pub fn log_softmax(&self) -> Result<Self> {
        named(&"log_softmax", || {
            if row_len(self.dims()) > 4096 {
                return Err(error!(
                    Overflow,
                    "the rows of {} are over 4096 long",
                    self.dims()
                ));
            }
            let numbers = LevelsParams::new(self.quantization()?, Quantization::LOG_PROBABILITY);
            let numbers = numbers.with_extra(1.0_f32.to_bits());
            let composed = |rows: &_| composed::log_softmax(&softmax(numbers)?, rows);
            self.map_rows(&LOG_SOFTMAX, numbers, composed, |x, _| x.log_softmax(-1))
        })
    }

    /// Divides each vector along the last axis by its length, in [`Quantization::UNIT`]. A vector of
    /// zeros stays so. The axis has at most 33,025 places, so that the squares fit 32 bits.
    pub fn l2_normalize(&self) -> Result<Self> {
        named(&"l2_normalize", || {
            if row_len(self.dims()) > i32::MAX as usize / (255 * 255) {
                return Err(error!(
                    Overflow,
                    "the rows of {} are over 33025 long",
                    self.dims()
                ));
            }
            let input = self.quantization()?;
            // No other vector is shorter than one step.
            let least = input.scale / 2.0;
            let numbers = LevelsParams::new(input, Quantization::UNIT).with_extra(least.to_bits());
            let composed = |rows: &_| composed::l2_normalize(&input, rows);
            self.map_rows(&L2_NORMALIZE, numbers, composed, |x, least| {
                x.normalize(2.0, -1, least.into())
            })
        })
    }
}
