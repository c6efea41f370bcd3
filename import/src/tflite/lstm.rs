//! `UNIDIRECTIONAL_SEQUENCE_LSTM`, in the forms that TFLite Micro runs.

use demitasse_core::quantized::{Gate, Lstm};
use demitasse_core::{DType, Tensor};

use super::lowering::{Lowering, new_state};
use crate::error::Result;
use crate::graph::{Id, Slot, Source};
use crate::limits;
use crate::operator::{Call, Operator, Outputs, Role};
use crate::value::Encoding;

/// Places among the file's inputs. Each of the first three starts a run for the input, forget, cell
/// and output gates.
const INPUT_WEIGHTS: usize = 1;
const HIDDEN_WEIGHTS: usize = 5;
const BIASES: usize = 12;
const HIDDEN: usize = 18;
pub(super) const CELL: usize = 19;

const TANH: i8 = 4;

pub(super) fn lower(op: &mut Lowering<'_, '_>) -> Result {
    let options = op.options(71)?;
    let has_any = |places: std::ops::Range<usize>| places.into_iter().any(|place| op.has(place));
    let lacks = [
        (
            options.get::<i8>(0)? != TANH,
            "another activation than TANH",
        ),
        (options.get(5)?, "diagonal recurrent weights"),
        (!op.has(INPUT_WEIGHTS), "coupled input and forget gates"),
        (has_any(9..12), "peepholes"),
        (has_any(16..18), "a projection"),
        (has_any(20..24), "layer normalisation"),
    ];
    lacks
        .iter()
        .for_each(|&(is_asked, reason)| op.refuse_if(is_asked, reason));
    if lacks.iter().any(|lack| lack.0) {
        return Ok(());
    }
    let cell_scale = op.tensor(CELL)?.scales.first().copied().unwrap_or(0.0);
    let lstm = SequenceLstm {
        cell_clip: options.get(1)?,
        time_major: options.get(3)?,
        cell_scale,
    };

    // The node has the file's inputs in the file's places.
    let mut inputs = vec![None; CELL + 1];
    for (place, input) in inputs[..HIDDEN_WEIGHTS + 4].iter_mut().enumerate() {
        *input = Some(op.input(place)?);
    }
    for gate in 0..4 {
        inputs[BIASES + gate] = op.bias([0, INPUT_WEIGHTS + gate, BIASES + gate])?;
    }
    let (mut outputs, mut states) = (vec![op.output()?], Vec::new());
    for place in [HIDDEN, CELL] {
        let (state, held) = state(op, place)?;
        let next = Slot {
            name: String::new(),
            source: Source::Pending,
            ..op.b.slot(held).clone()
        };
        inputs[place] = Some(held);
        outputs.push(op.b.declare(next)?);
        states.push((op.index(place)?, state));
    }
    op.b.node(lstm, inputs, &outputs)?;
    for ((index, state), &next) in states.into_iter().zip(&outputs[1..]) {
        op.values.ids.insert(index, next);
        op.b.update(state, next)?;
    }
    Ok(())
}

/// The place of an input among the graph's states, and its present value.
fn state(op: &mut Lowering<'_, '_>, place: usize) -> Result<(usize, Id)> {
    let (index, tensor) = (op.index(place)?, op.tensor(place)?);
    if let Some(&state) = op.values.states.get(&index) {
        return Ok((state, op.input(place)?));
    }
    ensure!(
        tensor.is_variable,
        Unsupported,
        "a state that is not a variable"
    );
    let mut slot = tensor.outline();
    if place == CELL && op.is_quantized() {
        ensure!(
            tensor.dtype == "int16",
            Unsupported,
            "a cell state of {}",
            tensor.dtype
        );
        // It is kept as the numbers that its levels stand for.
        (slot.dtype, slot.encoding) = (Some(DType::F32), Encoding::Plain);
    }
    // With f16 weights, the converter writes the first state as one more of them.
    let source = op.values.source(index)?;
    let initial = (source.dtype == "float16").then(|| op.values.contents.of(source));
    let (state, held) = new_state(op.b, slot, initial.transpose()?)?;
    op.values.states.insert(index, state);
    op.values.ids.insert(index, held);
    Ok((state, held))
}

/// Gives the hidden state at each step, and then the last hidden and cell states.
#[derive(Debug)]
struct SequenceLstm {
    time_major: bool,
    /// The cell state's limit, if it is above 0.
    cell_clip: f32,
    cell_scale: f32,
}

impl SequenceLstm {
    /// Between the file's order of axes and `[batch, time, features]`.
    fn turned<'c>(&self, x: &Tensor<'c>) -> demitasse_core::Result<Tensor<'c>> {
        if self.time_major {
            x.transpose(0, 1)
        } else {
            Ok(x.clone())
        }
    }

    fn in_levels<'c>(&self, call: &Call<'_, 'c>, steps: usize) -> Result<Outputs<'c>> {
        let gate = |gate| -> Result<_> {
            let (from_x, from_hidden) = (
                call.quantized(INPUT_WEIGHTS + gate)?,
                call.quantized(HIDDEN_WEIGHTS + gate)?,
            );
            Ok(Gate::new(from_x, from_hidden, call.stored(BIASES + gate)?))
        };
        let (x, hidden) = (
            call.quantized(0)?.rearrange(|x| self.turned(x))?,
            call.quantized(HIDDEN)?,
        );
        let gates = [gate(0)?, gate(1)?, gate(2)?, gate(3)?];
        let lstm = Lstm::new(
            gates,
            x.quantization()?,
            hidden.quantization()?,
            self.cell_scale,
            self.cell_clip,
        )?;
        let mut state = lstm.zero_state(x.dims()[0])?;
        (state.hidden, state.cell) = (hidden, call.tensor(CELL)?);
        let y = lstm.forward(&x.rearrange(|x| x.narrow(1, 0, steps))?, &mut state)?;
        let y = y.rearrange(|y| match call.is_dry {
            true => self.turned(&y.repeat([1, x.dims()[1], 1])?),
            false => self.turned(y),
        })?;
        Ok(Outputs(vec![
            y.into(),
            state.hidden.into(),
            state.cell.into(),
        ]))
    }

    fn in_float<'c>(&self, call: &Call<'_, 'c>, steps: usize) -> Result<Outputs<'c>> {
        let x = self.turned(&call.tensor(0)?)?;
        let gate = |gate| -> Result<_> {
            let from_x = x.linear(
                &call.tensor(INPUT_WEIGHTS + gate)?,
                Some(&call.tensor(BIASES + gate)?),
            )?;
            Ok((from_x, call.tensor(HIDDEN_WEIGHTS + gate)?))
        };
        let gates = [gate(0)?, gate(1)?, gate(2)?, gate(3)?];
        let (mut hidden, mut cell) = (call.tensor(HIDDEN)?, call.tensor(CELL)?);
        let wanted = [x.dim(0)?, gates[0].1.dim(0)?];
        for dims in [hidden.dims(), cell.dims()] {
            ensure!(
                dims == wanted,
                Shape,
                "the state {dims:?} must be {wanted:?}"
            );
        }
        let y = x.new_zeros([wanted[0], x.dim(1)?, wanted[1]])?;
        for time in 0..steps {
            let [input, forget, candidate, output] = gates
                .each_ref()
                .map(|(from_x, weight)| hidden.linear(weight, None)?.add(from_x.select(1, time)?));
            cell =
                (forget?.sigmoid()?.mul(&cell)?).add(input?.sigmoid()?.mul(candidate?.tanh()?)?)?;
            if self.cell_clip > 0.0 {
                cell = cell.clamp(-self.cell_clip, self.cell_clip)?;
            }
            hidden = output?.sigmoid()?.mul(cell.tanh()?)?;
            y.select(1, time)?.assign(&hidden)?;
        }
        Ok([self.turned(&y)?, hidden, cell].into_iter().collect())
    }
}

impl Operator for SequenceLstm {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        let (dims, most) = (call.dims(0)?, limits::STEPS);
        ensure!(
            dims.len() == 3,
            Shape,
            "the input {dims:?} must have three axes"
        );
        let steps = dims[usize::from(!self.time_major)];
        ensure!(
            steps <= most,
            Unsupported,
            "{steps} steps of time, where the limit is {most}"
        );
        let steps = if call.is_dry { 1 } else { steps };
        if call.quantization.is_some() {
            self.in_levels(call, steps)
        } else {
            self.in_float(call, steps)
        }
    }

    fn role(&self, input: usize) -> Role {
        match input {
            INPUT_WEIGHTS..BIASES => Role::Weight,
            BIASES..HIDDEN => Role::Bias,
            _ => Role::Data,
        }
    }

    fn multiply_adds(&self, call: &Call<'_, '_>, output: &[usize]) -> Result<u64> {
        let depth = (call.dims(0)?[2] + output[2]) as u64;
        Ok((output.iter().product::<usize>() as u64).saturating_mul(4 * depth))
    }
}
