//! GRUs and LSTMs over whole sequences, in layers and in both directions.

use demitasse_core::error::named;
use demitasse_core::{Context, DType, Result, Tensor, error};

use super::cell::{Advance, GRU_GATES, LSTM_GATES, advance_gru, advance_lstm, first_state};
use super::{Dropout, RecurrentCell};
use crate::{GeneratorVisitor, Init, Module, Name, Visitor, VisitorMut};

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
        Self::with_directions(ctx, inputs, hidden, None, 1, init)
    }

    /// `LAYERS` layers that run both ways.
    pub fn bidirectional(
        ctx: &'c Context<'c>,
        inputs: usize,
        hidden: usize,
        init: &mut impl Init,
    ) -> Result<Self> {
        Self::with_directions(ctx, inputs, hidden, None, 2, init)
    }

    fn with_directions(
        ctx: &'c Context<'c>,
        mut inputs: usize,
        hidden: usize,
        proj_size: Option<usize>,
        directions: usize,
        init: &mut impl Init,
    ) -> Result<Self> {
        const { assert!(LAYERS > 0, "there must be a layer") };
        let mut cells = [const { [None, None] }; LAYERS];
        for layer in &mut cells {
            for cell in layer.iter_mut().take(directions) {
                *cell = Some(RecurrentCell::projected(
                    ctx, inputs, hidden, proj_size, init,
                )?);
            }
            inputs = proj_size.unwrap_or(hidden) * directions;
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
        lengths: Option<&Tensor<'c>>,
        state: Option<[&Tensor<'c>; PARTS]>,
        advance: Advance<'c, PARTS>,
    ) -> Result<(Tensor<'c>, [Tensor<'c>; PARTS])> {
        let widths = self
            .cell(0, false)
            .map_or(Ok([0; PARTS]), RecurrentCell::widths)?;
        let directions = 1 + usize::from(self.cell(0, true).is_some());
        let (rows, width) = (LAYERS * directions, directions * widths[0]);
        let (time, leading_dims, output_dims): (_, &[usize], &[usize]) = match *x.dims() {
            [len, _] => (0, &[rows], &[len, width]),
            [batch, len, _] if self.batch_first => (1, &[rows, batch], &[batch, len, width]),
            [len, batch, _] => (0, &[rows, batch], &[len, batch, width]),
            _ => {
                return Err(error!(
                    Shape,
                    "the input {} must have 2 or 3 axes",
                    x.dims()
                ));
            }
        };
        let first = first_state(state, x, leading_dims, widths)?;
        let last = try_map(&first, |part| x.new_zeros(part.dims()))?;
        let is_padding = lengths.map(|it| padding_mask(x, time, it)).transpose()?;
        let without_padding = |frames: &Tensor<'c>| match &is_padding {
            Some(is_padding) => frames.masked_fill(is_padding, 0),
            None => Ok(frames.clone()),
        };

        // A NaN in the padding would otherwise reach the weights' gradients.
        let mut input = without_padding(x)?;
        for (layer, cells) in self.cells.iter().enumerate() {
            if let Some(dropout) = self.dropout.as_ref().filter(|_| layer > 0) {
                input = dropout.forward(&input)?;
            }
            let output = x.new_zeros(output_dims)?;
            for (direction, cell) in cells.iter().flatten().enumerate() {
                let row = layer * directions + direction;
                let mut state = try_map(&first, |part| part.select(0, row))?;
                // The input's share of the gates is one large product, not one a frame.
                let from_input = cell.input_gates(&input)?;
                let columns = output.narrow(-1, direction * widths[0], widths[0])?;
                let len = x.dim(time)?;
                for step in 0..len {
                    let frame = if direction == 0 { step } else { len - 1 - step };
                    let from_state = cell.state_gates(&state[0])?;
                    let next = advance(&from_input.select(time, frame)?, &from_state, &state)?;
                    let next = cell.project(next)?;
                    state = match &is_padding {
                        Some(mask) => held_where(&mask.select(time, frame)?, state, next)?,
                        None => next,
                    };
                    columns.select(time, frame)?.assign(&state[0])?;
                }
                for (last, part) in last.iter().zip(&state) {
                    last.select(0, row)?.assign(part)?;
                }
            }
            input = without_padding(&output)?;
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
        let (output, [h]) = named(&"gru", || self.run(x, None, h.map(|h| [h]), advance_gru))?;
        Ok((output, h))
    }

    /// As [`forward`](Self::forward) for a padded batch, as if each sample had only its first
    /// `lengths` frames. They are `[batch]`, of any integer dtype. The output is zero beyond them.
    ///
    /// ```
    /// use demitasse::{Rng, nn::Gru};
    ///
    /// let ctx = demitasse::context();
    /// let gru = Gru::<1>::bidirectional(ctx, 5, 8, &mut Rng::new(0))?;
    /// let lengths = ctx.from_slice(&[7, 10], [2])?;
    /// let (output, _) = gru.forward_with_lengths(&ctx.ones([10, 2, 5])?, &lengths, None)?;
    /// assert_eq!(output.get::<f32>([7, 0, 15])?, 0.0);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    #[doc(alias = "pack_padded_sequence", alias = "pad_packed_sequence")]
    pub fn forward_with_lengths(
        &self,
        x: &Tensor<'c>,
        lengths: &Tensor<'c>,
        h: Option<&Tensor<'c>>,
    ) -> Result<(Tensor<'c>, Tensor<'c>)> {
        let state = h.map(|h| [h]);
        let (output, [h]) = named(&"gru", || self.run(x, Some(lengths), state, advance_gru))?;
        Ok((output, h))
    }
}

impl<'c, const LAYERS: usize> Lstm<'c, LAYERS> {
    /// As [`stacked`](Self::stacked), and each cell multiplies its `h` by a further weight. Outputs
    /// and `h` then have `proj_size` in the place of `hidden`, which `c` keeps.
    #[doc(alias = "proj_size")]
    pub fn stacked_projected(
        ctx: &'c Context<'c>,
        inputs: usize,
        hidden: usize,
        proj_size: usize,
        init: &mut impl Init,
    ) -> Result<Self> {
        Self::with_directions(ctx, inputs, hidden, Some(proj_size), 1, init)
    }

    /// As [`stacked_projected`](Self::stacked_projected), with layers that run both ways.
    #[doc(alias = "proj_size")]
    pub fn bidirectional_projected(
        ctx: &'c Context<'c>,
        inputs: usize,
        hidden: usize,
        proj_size: usize,
        init: &mut impl Init,
    ) -> Result<Self> {
        Self::with_directions(ctx, inputs, hidden, Some(proj_size), 2, init)
    }

    /// Gives the last layer's output at every frame, and the final `(h, c)`. The first are zeros
    /// unless given.
    pub fn forward(
        &self,
        x: &Tensor<'c>,
        state: Option<&(Tensor<'c>, Tensor<'c>)>,
    ) -> Result<(Tensor<'c>, (Tensor<'c>, Tensor<'c>))> {
        let state = state.map(|(h, c)| [h, c]);
        let (output, state) = named(&"lstm", || self.run(x, None, state, advance_lstm))?;
        Ok((output, state.into()))
    }

    /// As [`forward`](Self::forward) for a padded batch. See [`Gru::forward_with_lengths`].
    pub fn forward_with_lengths(
        &self,
        x: &Tensor<'c>,
        lengths: &Tensor<'c>,
        state: Option<&(Tensor<'c>, Tensor<'c>)>,
    ) -> Result<(Tensor<'c>, (Tensor<'c>, Tensor<'c>))> {
        let state = state.map(|(h, c)| [h, c]);
        let (output, state) = named(&"lstm", || self.run(x, Some(lengths), state, advance_lstm))?;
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

    fn walk_generators(&self, name: &Name<'_>, visitor: &mut GeneratorVisitor<'_>) -> Result {
        self.dropout
            .walk_generators(&name.child("dropout"), visitor)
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

/// Which frames of `x` lie beyond their sample's length: the dims of `x`, with a last one of 1.
fn padding_mask<'c>(x: &Tensor<'c>, time: isize, lengths: &Tensor<'c>) -> Result<Tensor<'c>> {
    let (frames, is_batched) = (x.dim(time)?, x.rank() == 3);
    let batch = if is_batched { x.dim(1 - time)? } else { 1 };
    let lengths = lengths.checked_lengths("lengths", batch, frames, &|length| match length {
        Some(length) => error!(
            Argument,
            "a length of {} is outside 0 to the {} frames", length, frames
        ),
        None => error!(Argument, "a length is outside 0 to the {} frames", frames),
    })?;
    let ctx = x.context();
    let frame = ctx.with_defaults((DType::I32, x.device()), || ctx.arange(0, frames as i64, 1))?;
    let by_time = frame.view([frames, 1, 1])?.ge(lengths)?;
    match is_batched {
        true => by_time.transpose(0, time),
        false => by_time.squeeze(1),
    }
}

/// The `next` state, but for the samples of `mask`, which keep the `old`.
fn held_where<'c, const PARTS: usize>(
    mask: &Tensor<'c>,
    old: [Tensor<'c>; PARTS],
    mut next: [Tensor<'c>; PARTS],
) -> Result<[Tensor<'c>; PARTS]> {
    for (old, next) in old.iter().zip(&mut next) {
        *next = mask.where_cond(old, &*next)?;
    }
    Ok(next)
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
