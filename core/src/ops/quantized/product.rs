//! Batched matrix products.

use demitasse_kernels::int8::{self, Dense, Multiplier, Quantization};

use super::composed;
use super::kernel::{dims, misfit, slice, too_fine};
use super::tensor::{QuantizedTensor, check};
use crate::device::LevelsParams;
use crate::error::named;
use crate::ops::fallbacks::unless_declined;
use crate::pattern::{Joint, MAX_AXES, Pattern};
use crate::{Operation, Result, error};

/// The inputs are `[.., rows, depth]` and `[.., columns, depth]`.
static MATMUL: Operation = Operation::safe_builtin("quantized_matmul", |inputs, output| {
    let numbers = LevelsParams::of(&inputs.params());
    let (a_batch, [rows, depth]) = matrices(dims(inputs, 0)?)?;
    let (b_batch, [channels, _]) = matrices(dims(inputs, 1)?)?;
    let sizes = Dense {
        rows,
        depth,
        channels,
    };
    let batches = Joint::in_order([&matrices(output.dims())?.0, &a_batch, &b_batch])?;
    let (a, b) = (slice::<i8>(inputs, 0)?, slice::<i8>(inputs, 1)?);
    let multipliers = &[multiplier(&numbers)?];
    let results = output.into_slice()?.chunks_exact_mut(rows * channels);
    for (result, [_, i, j]) in results.zip(batches.indexes()) {
        let layer = int8::Layer {
            weights: &b[j * channels * depth..][..channels * depth],
            bias: None,
            multipliers,
            input_zero: numbers.input.zero_point,
            output_zero: numbers.output.zero_point,
            clip: numbers.output.clip,
        };
        let a = &a[i * rows * depth..][..rows * depth];
        int8::dense(&sizes, &layer, numbers.other.zero_point, a, result).map_err(misfit)?;
    }
    Ok(())
});

/// A pattern that counts the matrices, and the dims of one.
fn matrices(dims: &[usize]) -> Result<(Pattern, [usize; 2])> {
    match dims.split_last_chunk() {
        Some((batch, &matrix)) => Ok((Pattern::contiguous(batch)?, matrix)),
        None => Err(error!(Shape, "{} must have two axes or more", dims)),
    }
}

fn multiplier(it: &LevelsParams) -> Result<Multiplier> {
    Multiplier::of_product(it.input.scale, it.other.scale, it.output.scale).ok_or_else(too_fine)
}

impl QuantizedTensor<'_> {
    /// The products of `[.., rows, depth]` and `[.., depth, columns]`, whose leading axes broadcast.
    /// `other` is read where it lies if it is the transpose of a contiguous tensor, and else copied.
    #[doc(alias = "bmm", alias = "batch_matmul")]
    pub fn matmul(&self, other: &Self, output: Quantization) -> Result<Self> {
        named(&"matmul", || {
            check(&output)?;
            let numbers = LevelsParams {
                other: other.quantization()?,
                ..LevelsParams::new(self.quantization()?, output)
            };
            let (a_batch, [rows, depth]) = matrices(self.dims())?;
            let (b_batch, [other_depth, columns]) = matrices(other.dims())?;
            if depth != other_depth {
                let (a, b) = (self.dims(), other.dims());
                return Err(error!(Shape, "{} by {}: the inner dims differ", a, b));
            }
            let batch = a_batch.broadcast(&b_batch)?;
            let dims = batch.dims().iter().copied().chain([rows, columns]);
            let dims: heapless::Vec<_, MAX_AXES> = dims.collect();

            let transposed = other.levels.transpose(-1, -2)?;
            let inputs = [&self.levels.contiguous()?, &transposed.contiguous()?];
            let outcome = MATMUL.call(&inputs).params(numbers.pack()).output(&dims);
            let levels = unless_declined(outcome, || {
                let a = composed::narrow_steps(&self.levels, numbers.input.zero_point)?;
                let b = composed::narrow_steps(&other.levels, numbers.other.zero_point)?;
                let factor = composed::factor(&a, multiplier(&numbers)?.to_words())?;
                composed::scaled_levels(&a.matmul(&b)?, &factor, &output)
            })?;
            Self::whole(levels, output).following_both([self, other], |a, b| a.matmul(&b))
        })
    }
}
