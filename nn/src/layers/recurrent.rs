//! GRUs and LSTMs over whole sequences, in layers and in both directions.

use demitasse_core::error::named;
use demitasse_core::{Context, Result, Tensor, error};

use super::cell::{Advance, GRU_GATES, LSTM_GATES, advance_gru, advance_lstm, first_state};
use super::{Dropout, RecurrentCell};
use crate::{Init, Module, Name, Visitor, VisitorMut};

/// Layers of gated recurrent units.
///
/// ```
/// use demitasse::{Rng, nn::Gru};
///
/// let ctx = demitasse::context();
/// let gru = Gru::<2>::bidirectional(ctx, 5, 8, &mut Rng::new(0))?.batch_first(true);
/// let (output, h) = gru.forward(&ctx.ones([3, 10, 5])?, None)?;
/// assert_eq!(output.dims(), [3, 10, 16]);
/// assert_eq!(h.dims(), [4, 3, 8]);
/// # Ok::<(), demitasse::Error>(())
/// ```
#[doc(alias = "GRU")]
pub type Gru<'c, const LAYERS: usize = 1> = Recurrent<'c, GRU_GATES, LAYERS>;

/// Layers of long short-term memory.
///
/// ```
/// use demitasse::{Rng, nn::Lstm};
///
/// let ctx = demitasse::context();
/// let lstm = Lstm::new(ctx, 5, 8, &mut Rng::new(0))?;
/// let (_, state) = lstm.forward(&ctx.ones([10, 5])?, None)?;
/// let (more, _) = lstm.forward(&ctx.ones([4, 5])?, Some(&state))?;
/// assert_eq!(more.dims(), [4, 8]);
/// # Ok::<(), demitasse::Error>(())
/// ```
#[doc(alias = "LSTM")]
pub type Lstm<'c, const LAYERS: usize = 1> = Recurrent<'c, LSTM_GATES, LAYERS>;

/// [`Gru`] or [`Lstm`].
///
/// The input is `[time, batch, inputs]` and the output `[time, batch, directions·hidden]`. Each part
/// of a state is `[LAYERS·directions, batch, hidden]`. All may lack the batch axis.
#[derive(Clone, Debug)]
pub struct Recurrent<'c, const GATES: usize, const LAYERS: usize> {
    /// For each layer, the cell that runs forwards and the one that runs backwards.
    cells: [[Option<RecurrentCell<'c, GATES>>; 2]; LAYERS],
    batch_first: bool,
    dropout: Option<Dropout>,
}

impl<'c, const GATES: usize> Recurrent<'c, GATES, 1> {
    /// One layer that runs forwards. Its parameters are all uniform within `±1/√hidden`.
    pub fn new(
        ctx: &'c Context<'c>,
        inputs: usize,
        hidden: usize,
        init: &mut impl Init,
    ) -> Result<Self> {
        Self::stacked(ctx, inputs, hidden, init)
    }
}

impl<'c, const GATES: usize, const LAYERS: usize> Recurrent<'c, GATES, LAYERS> {
    /// `LAYERS` layers that run forwards.
    #[doc(alias = "num_layers")]
    pub fn stacked(
        ctx: &'c Context<'c>,
        inputs: usize,
        hidden: usize,
        init: &mut impl Init,
    ) -> Result<Self> {
        Self::with_directions(ctx, inputs, hidden, 1, init)
    }

    /// `LAYERS` layers that run both ways.
    pub fn bidirectional(
        ctx: &'c Context<'c>,
        inputs: usize,
        hidden: usize,
        init: &mut impl Init,
    ) -> Result<Self> {
        Self::with_directions(ctx, inputs, hidden, 2, init)
    }

    fn with_directions(
        ctx: &'c Context<'c>,
        mut inputs: usize,
        hidden: usize,
        directions: usize,
        init: &mut impl Init,
    ) -> Result<Self> {
        const { assert!(LAYERS > 0, "there must be a layer") };
        let mut cells = [const { [None, None] }; LAYERS];
        for layer in &mut cells {
            for cell in layer.iter_mut().take(directions) {
                *cell = Some(RecurrentCell::new(ctx, inputs, hidden, init)?);
            }
            inputs = hidden * directions;
        }
        Ok(Self {
            cells,
            batch_first: false,
            dropout: None,
        })
    }

    /// Whether the input and the output are `[batch, time, ..]`. They are not unless set, and states
    /// keep their dims.
    #[must_use]
    pub fn batch_first(mut self, batch_first: bool) -> Self {
        self.batch_first = batch_first;
        self
    }

    /// Puts dropout between the layers.
    #[must_use]
    pub fn dropout(mut self, dropout: Dropout) -> Self {
        self.dropout = Some(dropout);
        self
    }

    /// The same layers with no biases.
    #[must_use]
    pub fn without_bias(mut self) -> Self {
        for cell in self.cells.as_flattened_mut() {
            *cell = cell.take().map(RecurrentCell::without_bias);
        }
        self
    }

    /// The cell of a layer and a direction, if there is one.
    pub fn cell(&self, layer: usize, reverse: bool) -> Option<&RecurrentCell<'c, GATES>> {
        self.cells.get(layer)?[usize::from(reverse)].as_ref()
    }

    fn run<const PARTS: usize>(
        &self,
        x: &Tensor<'c>,
        state: Option<[&Tensor<'c>; PARTS]>,
        advance: Advance<'c, PARTS>,
    ) -> Result<(Tensor<'c>, [Tensor<'c>; PARTS])> {
        let hidden = self.cell(0, false).map_or(Ok(0), RecurrentCell::hidden)?;
        let directions = 1 + usize::from(self.cell(0, true).is_some());
        let (rows, width) = (LAYERS * directions, directions * hidden);
        let (time, state_dims, output_dims): (_, &[usize], &[usize]) = match *x.dims() {
            [len, _] => (0, &[rows, hidden], &[len, width]),
            [batch, len, _] if self.batch_first => {
                (1, &[rows, batch, hidden], &[batch, len, width])
            }
            [len, batch, _] => (0, &[rows, batch, hidden], &[len, batch, width]),
            _ => {
                return Err(error!(
                    Shape,
                    "the input {} must have 2 or 3 axes",
                    x.dims()
                ));
            }
        };
        let first = first_state(state, x, state_dims)?;
        let last = try_map(&first, |_| x.new_zeros(state_dims))?;

        let mut input = x.clone();
        for (layer, cells) in self.cells.iter().enumerate() {
            if let Some(dropout) = self.dropout.as_ref().filter(|_| layer > 0) {
                input = dropout.forward(&input)?;
            }
            let output = x.new_zeros(output_dims)?;
            for (direction, cell) in cells.iter().flatten().enumerate() {
                let row = layer * directions + direction;
                let mut state = try_map(&first, |part| part.select(0, row))?;
                // The input's share of the gates is one large product, not one a frame.
                let from_input = cell.project(&input)?;
                let columns = output.narrow(-1, direction * hidden, hidden)?;
                let len = x.dim(time)?;
                for step in 0..len {
                    let frame = if direction == 0 { step } else { len - 1 - step };
                    let from_state = cell.recall(&state[0])?;
                    state = advance(&from_input.select(time, frame)?, &from_state, &state)?;
                    columns.select(time, frame)?.assign(&state[0])?;
                }
                for (last, part) in last.iter().zip(&state) {
                    last.select(0, row)?.assign(part)?;
                }
            }
            input = output;
        }
        Ok((input, last))
    }
}

impl<'c, const LAYERS: usize> Gru<'c, LAYERS> {
    /// Gives the last layer's output at every frame, and the final `h`. The first is zeros unless
    /// given.
    pub fn forward(
        &self,
        x: &Tensor<'c>,
        h: Option<&Tensor<'c>>,
    ) -> Result<(Tensor<'c>, Tensor<'c>)> {
        let (output, [h]) = named(&"gru", || self.run(x, h.map(|h| [h]), advance_gru))?;
        Ok((output, h))
    }
}

impl<'c, const LAYERS: usize> Lstm<'c, LAYERS> {
    /// Gives the last layer's output at every frame, and the final `(h, c)`. The first are zeros
    /// unless given.
    pub fn forward(
        &self,
        x: &Tensor<'c>,
        state: Option<&(Tensor<'c>, Tensor<'c>)>,
    ) -> Result<(Tensor<'c>, (Tensor<'c>, Tensor<'c>))> {
        let state = state.map(|(h, c)| [h, c]);
        let (output, state) = named(&"lstm", || self.run(x, state, advance_lstm))?;
        Ok((output, state.into()))
    }
}

impl<'c, const GATES: usize, const LAYERS: usize> Module<'c> for Recurrent<'c, GATES, LAYERS> {
    fn walk(&self, name: &Name<'_>, visitor: &mut Visitor<'_, 'c>) -> Result {
        let mut cells = self.cells.as_flattened().iter().enumerate();
        cells.try_for_each(|(place, cell)| {
            cell.walk(name, &mut |name, tensor| {
                with_suffix(name, place, |name| visitor(name, tensor))
            })
        })
    }

    fn walk_mut(&mut self, name: &Name<'_>, visitor: &mut VisitorMut<'_, 'c>) -> Result {
        let mut cells = self.cells.as_flattened_mut().iter_mut().enumerate();
        cells.try_for_each(|(place, cell)| {
            cell.walk_mut(name, &mut |name, tensor| {
                with_suffix(name, place, |name| visitor(name, tensor))
            })
        })
    }

    fn set_training(&self, training: bool) {
        self.dropout.set_training(training);
    }
}

/// PyTorch's names: `weight_ih` of the cell at place 3 is `weight_ih_l1_reverse`.
fn with_suffix(name: &Name<'_>, place: usize, f: impl FnOnce(&Name<'_>) -> Result) -> Result {
    let direction = if place % 2 == 1 { "_reverse" } else { "" };
    f(&name.suffix("_l", Some(place / 2)).suffix(direction, None))
}

fn try_map<'c, const N: usize>(
    parts: &[Tensor<'c>; N],
    f: impl Fn(&Tensor<'c>) -> Result<Tensor<'c>>,
) -> Result<[Tensor<'c>; N]> {
    let mut mapped = parts.clone();
    for part in &mut mapped {
        *part = f(part)?;
    }
    Ok(mapped)
}
