//! The LSTM with int8 inputs and a 16-bit cell state.

use demitasse_kernels::int8::{Multiplier, Quantization};

use super::convert::bias_steps;
use super::history::{self, is_recorded};
use super::kernel::{too_fine, zeros_beside};
use super::layer::scales_and_zero;
use super::layer_gradient::Sums;
use super::lstm_levels::{self, Cell};
use super::tensor::{QuantizedTensor, agree, check, check_dtype, check_vector};
use crate::context::AUTOGRAD;
use crate::device::{Quantized, QuantizedParams};
use crate::error::named;
use crate::{DType, Result, Tensor, error};

/// The scale of a gate's input.
const GATE_SCALE: f32 = 1.0 / 4096.0;

/// The weights of one gate of an [`Lstm`]. Each has one scale.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Gate<'c> {
    /// `[units, inputs]`.
    pub input_weight: QuantizedTensor<'c>,
    /// `[units, units]`.
    pub hidden_weight: QuantizedTensor<'c>,
    /// `[units]`: i32 levels whose scale is the input's times that of `input_weight`, or f32 numbers
    /// to round to those.
    pub bias: Tensor<'c>,
}

impl<'c> Gate<'c> {
    /// A gate with these fields.
    pub fn new(
        input_weight: QuantizedTensor<'c>,
        hidden_weight: QuantizedTensor<'c>,
        bias: Tensor<'c>,
    ) -> Self {
        Self {
            input_weight,
            hidden_weight,
            bias,
        }
    }
}

/// What an [`Lstm`] carries from step to step.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LstmState<'c> {
    /// `[batch, units]`: the last output.
    pub hidden: QuantizedTensor<'c>,
    /// `[batch, units]`: the numbers that the cell state's 16-bit levels stand for, which f32 holds
    /// exactly.
    pub cell: Tensor<'c>,
}

/// TFLite's `UNIDIRECTIONAL_SEQUENCE_LSTM` on int8, with tanh as its activation.
///
/// Gradients reach the input and the state. They also reach weights that were
/// [quantised](Tensor::quantize) from tracked floats, and tracked f32 biases: to train those, make the
/// layer anew for each step of the optimiser.
///
/// ```
/// # let ctx = demitasse::context();
/// use demitasse::quantized::{Gate, Lstm, Quantization};
///
/// let unit = Quantization::UNIT;
/// let weight = ctx.full([1, 1], 0.5)?.quantize(unit)?;
/// let gate = Gate::new(weight.clone(), weight, ctx.zeros([1])?);
/// let lstm = Lstm::new([(); 4].map(|()| gate.clone()), unit, unit, 1.0 / 2048.0, 0.0)?;
///
/// let (x, mut state) = (ctx.full([1, 2, 1], 0.5)?.quantize(unit)?, lstm.zero_state(1)?);
/// let [first, second] = lstm.forward(&x, &mut state)?.dequantize()?.to_array::<f32, 2>()?;
/// assert!(0.0 < first && first < second);
/// # Ok::<(), demitasse::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Lstm<'c> {
    gates: [Prepared<'c>; 4],
    input: Quantization,
    cell: Cell,
}

#[derive(Clone, Debug)]
struct Prepared<'c> {
    gate: Gate<'c>,
    bias_levels: Tensor<'c>,
    /// These two are for the weights of the input and of the hidden state.
    multipliers: [Multiplier; 2],
    scales: [Tensor<'c>; 2],
}

impl<'c> Prepared<'c> {
    /// `sizes` are the units and the inputs, and `sources` the input's and the hidden state's.
    fn new(mut gate: Gate<'c>, sizes: [usize; 2], sources: [Quantization; 2]) -> Result<Self> {
        let ([units, inputs], mut multipliers) = (sizes, [Multiplier::ZERO; 2]);
        let weights = [
            (&mut gate.input_weight, inputs),
            (&mut gate.hidden_weight, units),
        ];
        for (place, (weight, depth)) in weights.into_iter().enumerate() {
            if weight.dims() != [units, depth] {
                let dims = weight.dims();
                return Err(error!(
                    Shape,
                    "a weight {} must be [{}, {}]", dims, units, depth
                ));
            }
            let scale = weight.quantization()?.scale;
            multipliers[place] = Multiplier::of_product(sources[place].scale, scale, GATE_SCALE)
                .ok_or_else(too_fine)?;
            weight.levels = weight.levels.contiguous()?;
        }
        check_vector("a bias", &gate.bias, units)?;
        let scale = |weight| scales_and_zero(weight, Quantized::Dense).map(|(scale, _)| scale);
        let scales = [scale(&gate.input_weight)?, scale(&gate.hidden_weight)?];
        let bias_levels = if gate.bias.dtype() == DType::F32 {
            bias_steps(&gate.bias, &scales[0].mul(sources[0].scale)?, inputs)?
        } else {
            check_dtype("a bias", &gate.bias, DType::I32)?;
            gate.bias.contiguous()?
        };
        Ok(Self {
            gate,
            bias_levels,
            multipliers,
            scales,
        })
    }

    fn levels(&self, x: &QuantizedTensor<'c>, hidden: &QuantizedTensor<'c>) -> Result<Tensor<'c>> {
        let factors = [x, &self.gate.input_weight, hidden, &self.gate.hidden_weight];
        let mut zeros = [0; 4];
        for (zero, factor) in zeros.iter_mut().zip(factors) {
            *zero = factor.quantization()?.zero_point;
        }
        let [x, from_x, hidden, from_hidden] = factors.map(|it| &it.levels);
        let (x, hidden) = (&x.contiguous()?, &hidden.contiguous()?);
        let operands = [x, from_x, hidden, from_hidden, &self.bias_levels];
        lstm_levels::gate(operands, self.multipliers, zeros)
    }

    /// A history for the result of [`levels`](Self::levels), as that of two dense layers.
    fn history(&self, x: &QuantizedTensor<'c>, hidden: &QuantizedTensor<'c>) -> Result<Tensor<'c>> {
        let part = |input: &QuantizedTensor<'c>, weight: &QuantizedTensor<'c>, scales, bias| {
            let zeros = [input.quantization()?, weight.quantization()?].map(|it| it.zero_point);
            let sums = Sums {
                input,
                weight: weight.recorded().unwrap_or(&weight.levels),
                weight_levels: &weight.levels,
                scales,
                bias,
                params: QuantizedParams::pack_dense_sums(zeros),
            };
            sums.history(&hidden.levels)
        };
        let (gate, [x_scale, hidden_scale]) = (&self.gate, &self.scales);
        let of_x = part(x, &gate.input_weight, x_scale, Some(&gate.bias))?;
        of_x.add(part(hidden, &gate.hidden_weight, hidden_scale, None)?)
    }

    fn is_recorded(&self) -> bool {
        let weights = [&self.gate.input_weight, &self.gate.hidden_weight];
        weights.iter().any(|it| it.recorded().is_some()) || is_recorded(&self.gate.bias)
    }
}

/// What 16-bit `levels` stand for. Their gradient goes to `source`, except at their `limits`.
fn straight_through<'c>(
    levels: &Tensor<'c>,
    (scale, [min, max]): (f32, [i32; 2]),
    source: &Tensor<'c>,
) -> Result<Tensor<'c>> {
    let reals = levels.cast(DType::F32)?.mul(scale)?;
    let clipped = levels.le(min)?.logical_or(&levels.ge(max)?)?;
    history::connect(&reals, &source.masked_fill(&clipped, 0)?)?;
    Ok(reals)
}

impl<'c> Lstm<'c> {
    /// `gates` are the input, forget, cell and output gates. `cell_scale` is a power of two from 2⁻³⁰
    /// to 1. The cell state is clipped to `±cell_clip` if that is above 0.
    pub fn new(
        gates: [Gate<'c>; 4],
        input: Quantization,
        hidden: Quantization,
        cell_scale: f32,
        cell_clip: f32,
    ) -> Result<Self> {
        named(&"Lstm::new", || {
            check(&input)?;
            check(&hidden)?;
            let power = (cell_scale.to_bits() >> 23) as i32 - 127;
            if cell_scale.to_bits() << 9 != 0 || !(-30..=0).contains(&power) {
                return Err(error!(
                    Argument,
                    "the cell's scale must be a power of two from 2^-30 to 1"
                ));
            }
            if cell_clip.is_nan() {
                return Err(error!(Argument, "the cell's clip is NaN"));
            }
            let cell = Cell {
                power: power as i8,
                clip: (cell_clip > 0.0).then_some((cell_clip / cell_scale) as u16),
                hidden,
            };
            cell.kernel()?;
            let first = &gates[0].input_weight.levels;
            let sizes = [first.dim(0)?, first.dim(-1)?];
            let [i, f, g, o] = gates.map(|gate| Prepared::new(gate, sizes, [input, hidden]));
            Ok(Self {
                gates: [i?, f?, g?, o?],
                input,
                cell,
            })
        })
    }

    /// The state before the first step, in which all is 0.
    pub fn zero_state(&self, batch: usize) -> Result<LstmState<'c>> {
        named(&"zero_state", || {
            let like = &self.gates[0].bias_levels;
            let hidden = zeros_beside(like, DType::I8, [batch, like.numel()])?;
            hidden.fill(i32::from(self.cell.hidden.zero_point))?;
            Ok(LstmState {
                cell: hidden.zeros_as(DType::F32)?,
                hidden: QuantizedTensor::whole(hidden, self.cell.hidden),
            })
        })
    }

    /// Maps `[batch, time, inputs]` to `[batch, time, units]`, and moves `state` on. On an error the
    /// state stays as it was.
    pub fn forward(
        &self,
        x: &QuantizedTensor<'c>,
        state: &mut LstmState<'c>,
    ) -> Result<QuantizedTensor<'c>> {
        named(&"lstm", || {
            let [batch, steps, units] = self.check(x, state)?;
            let levels = x.levels.new_zeros([batch, steps, units])?;
            let (real, mut next) = (levels.zeros_as(DType::F32)?, state.clone());
            for time in 0..steps {
                next = self.step(&x.rearrange(|x| x.select(1, time))?, &next)?;
                levels.select(1, time)?.assign(&next.hidden.levels)?;
                if next.hidden.recorded().is_some() {
                    real.select(1, time)?.assign(&next.hidden.dequantize()?)?;
                }
            }
            let mut result = QuantizedTensor::whole(levels, self.cell.hidden);
            if AUTOGRAD && is_recorded(&real) {
                result.history = Some(history::straight(&result.levels, &real)?);
            }
            *state = next;
            Ok(result)
        })
    }

    /// Gives the dims of the result.
    fn check(&self, x: &QuantizedTensor<'c>, state: &LstmState<'c>) -> Result<[usize; 3]> {
        let weight = &self.gates[0].gate.input_weight.levels;
        let (units, inputs) = (weight.dim(0)?, weight.dim(1)?);
        let (batch, steps) = match *x.dims() {
            [batch, steps, width] if width == inputs => (batch, steps),
            _ => {
                return Err(error!(
                    Shape,
                    "{} must be [batch, time, {}]",
                    x.dims(),
                    inputs
                ));
            }
        };
        for dims in [state.hidden.dims(), state.cell.dims()] {
            if dims != [batch, units] {
                return Err(error!(
                    Shape,
                    "the state {} must be [{}, {}]", dims, batch, units
                ));
            }
        }
        check_dtype("the cell state", &state.cell, DType::F32)?;
        let hidden = state.hidden.quantization()?;
        if !agree(&x.quantization()?, &self.input) || !agree(&hidden, &self.cell.hidden) {
            return Err(error!(
                Argument,
                "the layer was made for another scale or zero point of the input or the state"
            ));
        }
        Ok([batch, steps, units])
    }

    fn step(&self, x: &QuantizedTensor<'c>, state: &LstmState<'c>) -> Result<LstmState<'c>> {
        let scale = libm::scalbnf(1.0, self.cell.power.into());
        let [i, f, g, o] = self.gates.each_ref().map(|it| it.levels(x, &state.hidden));
        let gates = [i?, f?, g?, o?];
        let old = (state.cell.detach()?.div(scale)?.cast(DType::I32)?).clamp(-0x8000, 0x7fff)?;
        let [i, f, g, o] = &gates;
        let cell = self.cell.update([i, f, g, &old.contiguous()?])?;
        let mut hidden = QuantizedTensor::whole(self.cell.hidden([o, &cell])?, self.cell.hidden);

        let is_recorded = [x, &state.hidden].iter().any(|it| it.recorded().is_some())
            || is_recorded(&state.cell)
            || self.gates.iter().any(Prepared::is_recorded);
        if !(AUTOGRAD && is_recorded) {
            let cell = cell.cast(DType::F32)?.mul(scale)?;
            return Ok(LstmState { hidden, cell });
        }
        let real_gate = |place: usize| {
            let sum = self.gates[place].history(x, &state.hidden)?;
            straight_through(&gates[place], (GATE_SCALE, [-0x8000, 0x7fff]), &sum)
        };
        let kept = real_gate(1)?.sigmoid()?.mul(&state.cell)?;
        let sum = kept.add(real_gate(0)?.sigmoid()?.mul(real_gate(2)?.tanh()?)?)?;
        let cell = straight_through(&cell, (scale, self.cell.kernel()?.limits()), &sum)?;
        hidden.descend_from(&real_gate(3)?.sigmoid()?.mul(cell.tanh()?)?)?;
        Ok(LstmState { hidden, cell })
    }
}
