//! `RNN`, `GRU` and `LSTM`, as a loop over time.

use demitasse_core::{DType, Tensor};

use super::cells::{ACTIVATIONS, Activation, Cell, Direction, Projection};
use super::levels::centered;
use crate::error::Result;
use crate::limits;
use crate::onnx::node::Node;
use crate::operator::{Call, Operator, Outputs, Role};

// The places of the inputs.
const INPUT_WEIGHT: usize = 1;
const HIDDEN_WEIGHT: usize = 2;
const BIAS: usize = 3;
const LENGTHS: usize = 4;
const FIRST_STATE: usize = 5;
const PEEPHOLES: usize = 7;
/// A scale and a zero point for each of the two weights, if those are levels.
const FIRST_SCALE: usize = 8;

#[derive(Debug)]
struct Recurrent {
    cell: Cell,
    /// For each direction, whether it goes back in time.
    reverses: &'static [bool],
    /// Those of each direction in turn.
    activations: Vec<Activation>,
    hidden: Option<i64>,
    clip: Option<f32>,
    is_batch_first: bool,
    /// Whether the weights are levels, `[directions, inputs, outputs]`. What they multiply is then
    /// quantised to its own range.
    is_quantized: bool,
}

fn read(node: &mut Node, cell: Cell) -> Result<Recurrent> {
    let directions: [(_, &[_]); 3] = [
        ("forward", &[false]),
        ("reverse", &[true]),
        ("bidirectional", &[false, true]),
    ];
    let reverses = node.choice("direction", &directions)?;
    let defaults = cell.default_activations().repeat(reverses.len());
    let names = node.strings("activations")?.unwrap_or(defaults.clone());
    let (given, wanted) = (names.len(), defaults.len());
    // `RNN` may name two for one direction, as its default does.
    ensure!(
        given == wanted || (given, wanted) == (2, 1),
        Format,
        "it has {given} activations, not {wanted}"
    );
    let activation = |name: &str| {
        let found = ACTIVATIONS
            .iter()
            .find(|it| it.0.eq_ignore_ascii_case(name));
        found
            .map(|it| it.1)
            .ok_or_else(|| fault!(Unsupported, "the activation {name}"))
    };
    Ok(Recurrent {
        cell,
        reverses,
        activations: names.into_iter().map(activation).collect::<Result<_>>()?,
        hidden: node.optional_int("hidden_size")?,
        clip: node.optional_float("clip")?,
        is_batch_first: node.flag("layout", false)?,
        is_quantized: false,
    })
}

pub(crate) fn rnn(node: &mut Node) -> Result {
    let rnn = read(node, Cell::Plain)?;
    node.apply(rnn)
}

pub(crate) fn gru(node: &mut Node) -> Result {
    let resets_after_product = node.flag("linear_before_reset", false)?;
    let gru = read(
        node,
        Cell::Gru {
            resets_after_product,
        },
    )?;
    node.apply(gru)
}

fn read_lstm(node: &mut Node) -> Result<Recurrent> {
    let forgets_what_it_takes_in = node.flag("input_forget", false)?;
    read(
        node,
        Cell::Lstm {
            forgets_what_it_takes_in,
        },
    )
}

pub(crate) fn lstm(node: &mut Node) -> Result {
    let lstm = read_lstm(node)?;
    node.apply(lstm)
}

pub(crate) fn dynamic_lstm(node: &mut Node) -> Result {
    let lstm = read_lstm(node)?;
    node.apply(Recurrent {
        is_quantized: true,
        ..lstm
    })
}

impl Recurrent {
    /// Between the file's order of axes and one with time or the direction first.
    fn turned<'c>(&self, x: &Tensor<'c>) -> Result<Tensor<'c>> {
        Ok(if self.is_batch_first {
            x.transpose(0, 1)?
        } else {
            x.clone()
        })
    }

    /// Checks the dims of all inputs, and gives the size of a state.
    fn hidden_size(&self, call: &Call<'_, '_>, batch: usize, inputs: usize) -> Result<usize> {
        let of_weight = call
            .dims(HIDDEN_WEIGHT)?
            .get(if self.is_quantized { 1 } else { 2 });
        let hidden = of_weight.copied().unwrap_or(0);
        let stated = self.hidden.unwrap_or(hidden as i64);
        ensure!(
            stated == hidden as i64,
            Shape,
            "hidden_size is {stated}, but the weights have {hidden}"
        );
        let (directions, outputs) = (self.reverses.len(), self.cell.gates() * hidden);
        let weight = |inputs| {
            if self.is_quantized {
                [directions, inputs, outputs]
            } else {
                [directions, outputs, inputs]
            }
        };
        let state = if self.is_batch_first {
            [batch, directions, hidden]
        } else {
            [directions, batch, hidden]
        };
        let (bias, peepholes) = ([directions, 2 * outputs], [directions, 3 * hidden]);
        let wanted: [&[usize]; 7] = [
            &weight(inputs),
            &weight(hidden),
            &bias,
            &[batch],
            &state,
            &state,
            &peepholes,
        ];
        for (input, wanted) in (INPUT_WEIGHT..)
            .zip(wanted)
            .filter(|(input, _)| call.has(*input))
        {
            let given = call.dims(input)?;
            ensure!(
                given == wanted,
                Shape,
                "input {input} must be {wanted:?}, not {given:?}"
            );
        }
        Ok(hidden)
    }

    /// `which` is 0 for the inputs' weight, and 1 for the hidden state's.
    fn projection<'c>(
        &self,
        call: &Call<'_, 'c>,
        direction: usize,
        which: usize,
    ) -> Result<Projection<'c>> {
        let part = |input| Result::<Tensor>::Ok(call.tensor(input)?.select(0, direction)?);
        let bias = call
            .has(BIAS)
            .then(|| Result::<Tensor>::Ok(part(BIAS)?.chunk::<2>(0)?[which].clone()));
        let (weight, bias) = (part(INPUT_WEIGHT + which)?, bias.transpose()?);
        if !self.is_quantized {
            return Ok(Projection {
                weight,
                bias,
                scale: None,
            });
        }
        let (scale, zero) = (
            part(FIRST_SCALE + 2 * which)?,
            part(FIRST_SCALE + 2 * which + 1)?,
        );
        Ok(Projection {
            weight: centered(&weight, Some(&zero), DType::I32)?.t()?,
            bias,
            scale: Some(scale),
        })
    }

    /// Writes one direction's outputs to `y`, of `[time, batch, hidden]`, and gives its last states.
    fn run_direction<'c>(
        &self,
        call: &Call<'_, 'c>,
        place: usize,
        [x, y]: [&Tensor<'c>; 2],
        lengths: Option<&Tensor<'c>>,
    ) -> Result<Vec<Tensor<'c>>> {
        let (steps, each) = (y.dim(0)?, self.cell.default_activations().len());
        let peepholes = call.optional(PEEPHOLES, Call::tensor)?;
        let direction = Direction {
            cell: self.cell,
            clip: self.clip,
            activations: &self.activations[place * each..],
            hidden: y.dim(2)?,
            recurrence: self.projection(call, place, 1)?,
            peepholes: peepholes
                .map(|it| it.select(0, place)?.chunk(0))
                .transpose()?,
        };
        let initial = |state| match call.optional(FIRST_STATE + state, Call::tensor)? {
            Some(states) => Ok(self.turned(&states)?.select(0, place)?),
            None => Ok(y.new_zeros(&y.dims()[1..])?),
        };
        let mut states: Vec<_> = (0..self.cell.states())
            .map(initial)
            .collect::<Result<_>>()?;
        let inputs = self.projection(call, place, 0)?.apply(x)?;
        // One step shows all dims, and meets every error that a dry run can.
        for step in 0..if call.is_dry { 1 } else { steps } {
            let time = if self.reverses[place] {
                steps - 1 - step
            } else {
                step
            };
            let next = direction.step(&inputs.select(0, time)?, &states)?;
            let Some(lengths) = lengths else {
                y.select(0, time)?.assign(&next[0])?;
                states = next;
                continue;
            };
            // Past its end, a sequence gives zeros and keeps its states.
            let is_running = lengths.gt(time)?;
            y.select(0, time)?
                .assign(&is_running.where_cond(&next[0], 0)?)?;
            for (state, next) in states.iter_mut().zip(next) {
                *state = is_running.where_cond(next, &*state)?;
            }
        }
        Ok(states)
    }
}

impl Operator for Recurrent {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        let x = self.turned(&call.tensor(0)?)?;
        let &[steps, batch, inputs] = x.dims() else {
            return Err(fault!(
                Shape,
                "the input {:?} must have three axes",
                x.dims()
            ));
        };
        let (hidden, most) = (self.hidden_size(call, batch, inputs)?, limits::STEPS);
        ensure!(
            steps <= most,
            Unsupported,
            "{steps} steps of time, where the limit is {most}"
        );
        // A look-up fails for a length that is out of range, and reads nothing on the host.
        let checked = |lengths: Tensor<'c>| {
            let all = call
                .ctx
                .with_defaults(DType::I32, || call.ctx.arange(0, steps + 1, 1))?;
            all.index_select(0, &lengths)?.unsqueeze(1)
        };
        let lengths = call
            .optional(LENGTHS, Call::tensor)?
            .map(checked)
            .transpose()?;

        let dims = [steps, self.reverses.len(), batch, hidden];
        limits::numel(&dims)?;
        let y = x.new_zeros(dims)?;
        let run =
            |place| self.run_direction(call, place, [&x, &y.select(1, place)?], lengths.as_ref());
        let last: Vec<_> = (0..self.reverses.len()).map(run).collect::<Result<_>>()?;
        let mut outputs = vec![if self.is_batch_first {
            y.permute([2, 0, 1, 3])?
        } else {
            y.clone()
        }];
        for state in 0..self.cell.states().min(call.outputs - 1) {
            let of_directions: Vec<_> = last.iter().map(|states| &states[state]).collect();
            outputs.push(self.turned(&Tensor::stack(&of_directions, 0)?)?);
        }
        Ok(outputs.into_iter().collect())
    }

    fn role(&self, input: usize) -> Role {
        match input {
            INPUT_WEIGHT | HIDDEN_WEIGHT => Role::Weight,
            BIAS => Role::Bias,
            0 | PEEPHOLES => Role::Data,
            // An exporter stores the zeros that a sequence starts from as it does a weight.
            _ => Role::Statistic,
        }
    }

    fn multiply_adds(&self, call: &Call<'_, '_>, _: &[usize]) -> Result<u64> {
        let count = |dims: &[usize]| dims.iter().map(|&dim| dim as u64).product::<u64>();
        let weights = count(call.dims(INPUT_WEIGHT)?) + count(call.dims(HIDDEN_WEIGHT)?);
        Ok(weights.saturating_mul(count(&call.dims(0)?[..2])))
    }
}
