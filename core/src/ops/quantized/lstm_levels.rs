//! The integer work of one step of an LSTM. Gates and the cell state are i32 `[batch, units]`.

use demitasse_kernels::int8::{Dense, LstmCell, Multiplier, Quantization, add_to_gate, dense_sums};

use super::composed;
use super::kernel::{dims, misfit, slice, too_fine};
use crate::device::levels::{pack_levels, unpack_levels};
use crate::device::{LevelsParams, Params};
use crate::ops::fallbacks::unless_declined;
use crate::{DType, Operation, Result, Tensor};

/// The inputs are the levels and the weights of the layer's input, those of its hidden state, and
/// the bias. Words 0 to 3 are their two multipliers, and word 4 their four zero points.
static GATE: Operation = Operation::safe_builtin("quantized_lstm_gate", |inputs, output| {
    const SUMS_AT_A_TIME: usize = 16;
    let (params, bias) = (inputs.params(), slice::<i32>(inputs, 4)?);
    let (zeros, gate) = (unpack_levels(params.word(4)), output.into_slice::<i32>()?);
    for first in [0, 2] {
        let multiplier =
            Multiplier::from_words([first, first + 1].map(|it| params.word(it) as i32));
        let (levels, weights) = (slice(inputs, first)?, slice(inputs, first + 1)?);
        let depth = dims(inputs, first)?.last().copied().unwrap_or(1);
        for (row, gate) in levels.chunks(depth).zip(gate.chunks_mut(bias.len())) {
            let parts = gate
                .chunks_mut(SUMS_AT_A_TIME)
                .zip(bias.chunks(SUMS_AT_A_TIME));
            for ((gate, bias), weights) in parts.zip(weights.chunks(SUMS_AT_A_TIME * depth)) {
                let sums = &mut [0; SUMS_AT_A_TIME][..gate.len()];
                let sizes = Dense {
                    rows: 1,
                    depth,
                    channels: gate.len(),
                };
                dense_sums(&sizes, weights, zeros[first + 1], row, zeros[first], sums)
                    .and_then(|()| {
                        add_to_gate(multiplier, sums, (first == 0).then_some(bias), gate)
                    })
                    .map_err(misfit)?;
            }
        }
    }
    Ok(())
});

static CELL: Operation = Operation::safe_builtin("quantized_lstm_cell", |inputs, output| {
    let gates = [slice(inputs, 0)?, slice(inputs, 1)?, slice(inputs, 2)?];
    let cell = output.into_slice()?;
    cell.copy_from_slice(slice(inputs, 3)?);
    let lstm = Cell::of(LevelsParams::of(&inputs.params())).kernel()?;
    lstm.update_cell(gates, cell).map_err(misfit)
});

static HIDDEN: Operation = Operation::safe_builtin("quantized_lstm_hidden", |inputs, output| {
    let lstm = Cell::of(LevelsParams::of(&inputs.params())).kernel()?;
    (lstm.hidden(slice(inputs, 0)?, slice(inputs, 1)?, output.into_slice()?)).map_err(misfit)
});

/// The input of a gate. `operands` are contiguous, and they and the rest are as for [`GATE`].
pub(super) fn gate<'c>(
    operands: [&Tensor<'c>; 5],
    multipliers: [Multiplier; 2],
    zeros: [i8; 4],
) -> Result<Tensor<'c>> {
    let words = multipliers.map(Multiplier::to_words);
    let params = (0..)
        .zip(words.as_flattened())
        .fold(Params::NONE, |params, (at, &word)| {
            params.with_word(at, word as u32)
        });
    let outcome = (GATE.call(&operands).dtype(DType::I32))
        .params(params.with_word(4, pack_levels(zeros)))
        .output(operands[2].dims());
    unless_declined(outcome, || {
        let steps = |at: usize| composed::narrow_steps(operands[at], zeros[at]);
        let sums = |first| steps(first)?.matmul(&steps(first + 1)?.t()?);
        let of_input = composed::gate_part(&sums(0)?.add(operands[4])?, multipliers[0])?;
        composed::saturate(&of_input.add(composed::gate_part(&sums(2)?, multipliers[1])?)?)
    })
}

/// How the state is quantised.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cell {
    /// The cell state's scale is `2^power`.
    pub power: i8,
    /// The greatest magnitude of its levels, if they are clipped.
    pub clip: Option<u16>,
    pub hidden: Quantization,
}

impl Cell {
    fn params(&self) -> Params {
        let [low, high] = self.clip.unwrap_or(0).to_le_bytes();
        let extra = u32::from_le_bytes([low, high, self.clip.is_some().into(), self.power as u8]);
        LevelsParams::new(self.hidden, self.hidden)
            .with_extra(extra)
            .pack()
    }

    fn of(numbers: LevelsParams) -> Self {
        let [low, high, is_clipped, power] = numbers.extra.to_le_bytes();
        Self {
            power: power as i8,
            clip: (is_clipped == 1).then_some(u16::from_le_bytes([low, high])),
            hidden: numbers.output,
        }
    }

    pub fn kernel(&self) -> Result<LstmCell> {
        LstmCell::new(self.power.into(), self.clip, self.hidden).ok_or_else(too_fine)
    }

    /// The next cell state, from the input, forget and cell gates and the old one.
    pub fn update<'c>(&self, operands: [&Tensor<'c>; 4]) -> Result<Tensor<'c>> {
        let outcome = (CELL.call(&operands).params(self.params())).output(operands[3].dims());
        unless_declined(outcome, || composed::update_cell(&self.kernel()?, operands))
    }

    /// The hidden state's levels, from the output gate and the cell state.
    pub fn hidden<'c>(&self, operands: [&Tensor<'c>; 2]) -> Result<Tensor<'c>> {
        let call = HIDDEN.call(&operands).params(self.params());
        unless_declined(call.dtype(DType::I8).output(operands[0].dims()), || {
            composed::hidden(&self.kernel()?, self.power.into(), operands, &self.hidden)
        })
    }
}
