//! One time step of a GRU or an LSTM.

use demitasse_core::error::named;
use demitasse_core::{Context, Result, Tensor, error};

use crate::Module;
use crate::init::{Init, uniform};

pub(super) const GRU_GATES: usize = 3;
pub(super) const LSTM_GATES: usize = 4;

/// A gated recurrent unit, one frame at a time. Its gates are reset, update and new, in that order.
///
/// ```
/// use demitasse::{Rng, nn::GruCell};
///
/// let ctx = demitasse::context();
/// let cell = GruCell::new(ctx, 40, 16, &mut Rng::new(0))?;
/// let mut h = None;
/// for _ in 0..3 {
///     h = Some(cell.forward(&ctx.ones([40])?, h.as_ref())?);
/// }
/// assert_eq!(h.unwrap().dims(), [16]);
/// # Ok::<(), demitasse::Error>(())
/// ```
#[doc(alias = "GRUCell")]
pub type GruCell<'c> = RecurrentCell<'c, GRU_GATES>;

/// Long short-term memory, one frame at a time. Its gates are input, forget, cell and output, in
/// that order.
#[doc(alias = "LSTMCell")]
pub type LstmCell<'c> = RecurrentCell<'c, LSTM_GATES>;

/// [`GruCell`] or [`LstmCell`].
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct RecurrentCell<'c, const GATES: usize> {
    /// `[GATES·hidden, inputs]`.
    pub weight_ih: Tensor<'c>,
    /// `[GATES·hidden, hidden]`, or `[GATES·hidden, proj_size]`.
    pub weight_hh: Tensor<'c>,
    /// `[GATES·hidden]`.
    pub bias_ih: Option<Tensor<'c>>,
    /// `[GATES·hidden]`.
    pub bias_hh: Option<Tensor<'c>>,
    /// `[proj_size, hidden]`, in a cell of a [projected](crate::Lstm::stacked_projected) LSTM.
    pub weight_hr: Option<Tensor<'c>>,
}

/// Gives the next state from the input's and the old state's shares of the gates, and the old state.
/// Part 0 of a state is the output.
pub(super) type Advance<'c, const PARTS: usize> =
    fn(&Tensor<'c>, &Tensor<'c>, &[Tensor<'c>; PARTS]) -> Result<[Tensor<'c>; PARTS]>;

pub(super) fn advance_gru<'c>(
    from_input: &Tensor<'c>,
    from_state: &Tensor<'c>,
    [h]: &[Tensor<'c>; 1],
) -> Result<[Tensor<'c>; 1]> {
    let cut = 2 * h.dim(-1)?;
    let gates = from_input
        .slice(-1, ..cut)?
        .add(&from_state.slice(-1, ..cut)?)?;
    let [reset, update] = gates.sigmoid()?.chunk(-1)?;
    let recalled = reset.mul(&from_state.slice(-1, cut..)?)?;
    let new = from_input.slice(-1, cut..)?.add(&recalled)?.tanh()?;
    Ok([h.sub(&new)?.mul(&update)?.add(&new)?])
}

pub(super) fn advance_lstm<'c>(
    from_input: &Tensor<'c>,
    from_state: &Tensor<'c>,
    [_, c]: &[Tensor<'c>; 2],
) -> Result<[Tensor<'c>; 2]> {
    let [input, forget, cell, output] = from_input.add(from_state)?.chunk(-1)?;
    let c = forget.sigmoid()?.mul(c)?;
    c.add_product(&input.sigmoid()?, &cell.tanh()?, 1.0, 1.0)?;
    Ok([output.sigmoid()?.mul(&c.tanh()?)?, c])
}

impl<'c, const GATES: usize> RecurrentCell<'c, GATES> {
    /// A cell whose parameters are all uniform within `±1/√hidden`.
    pub fn new(
        ctx: &'c Context<'c>,
        inputs: usize,
        hidden: usize,
        init: &mut impl Init,
    ) -> Result<Self> {
        Self::projected(ctx, inputs, hidden, None, init)
    }

    pub(super) fn projected(
        ctx: &'c Context<'c>,
        inputs: usize,
        hidden: usize,
        proj_size: Option<usize>,
        init: &mut impl Init,
    ) -> Result<Self> {
        const {
            assert!(
                GATES == GRU_GATES || GATES == LSTM_GATES,
                "a cell has three or four gates"
            )
        };
        let rows = hidden.saturating_mul(GATES);
        let mut draw = |dims: &[usize]| uniform(ctx, dims, (1.0, hidden), init);
        named(Self::NAME, || {
            Ok(Self {
                weight_ih: draw(&[rows, inputs])?,
                weight_hh: draw(&[rows, proj_size.unwrap_or(hidden)])?,
                bias_ih: Some(draw(&[rows])?),
                bias_hh: Some(draw(&[rows])?),
                weight_hr: proj_size.map(|size| draw(&[size, hidden])).transpose()?,
            })
        })
    }

    /// The same cell with no biases.
    #[must_use]
    pub fn without_bias(mut self) -> Self {
        (self.bias_ih, self.bias_hh) = (None, None);
        self
    }

    pub(super) const NAME: &'static &'static str =
        if GATES == GRU_GATES { &"gru" } else { &"lstm" };

    /// The last dim of each part of the state.
    pub(super) fn widths<const PARTS: usize>(&self) -> Result<[usize; PARTS]> {
        let mut widths = [self.weight_hr.as_ref().unwrap_or(&self.weight_hh).dim(1)?; PARTS];
        widths[0] = self.weight_hh.dim(1)?;
        Ok(widths)
    }

    /// The input's share of the gates, for one frame or for many.
    pub(super) fn input_gates(&self, x: &Tensor<'c>) -> Result<Tensor<'c>> {
        x.linear(&self.weight_ih, self.bias_ih.as_ref())
    }

    /// The state's share of the gates.
    pub(super) fn state_gates(&self, h: &Tensor<'c>) -> Result<Tensor<'c>> {
        h.linear(&self.weight_hh, self.bias_hh.as_ref())
    }

    /// Passes a new state's output through the projection, if there is one.
    pub(super) fn project<const PARTS: usize>(
        &self,
        mut state: [Tensor<'c>; PARTS],
    ) -> Result<[Tensor<'c>; PARTS]> {
        if let Some(weight) = &self.weight_hr {
            state[0] = state[0].linear(weight, None)?;
        }
        Ok(state)
    }

    fn step<const PARTS: usize>(
        &self,
        x: &Tensor<'c>,
        state: Option<[&Tensor<'c>; PARTS]>,
        advance: Advance<'c, PARTS>,
    ) -> Result<[Tensor<'c>; PARTS]> {
        named(Self::NAME, || {
            let state = match *x.dims() {
                [_] => first_state(state, x, &[], self.widths()?)?,
                [batch, _] => first_state(state, x, &[batch], self.widths()?)?,
                _ => {
                    return Err(error!(
                        Shape,
                        "{} is not [batch, inputs] or [inputs]",
                        x.dims()
                    ));
                }
            };
            self.project(advance(
                &self.input_gates(x)?,
                &self.state_gates(&state[0])?,
                &state,
            )?)
        })
    }
}

impl<'c> GruCell<'c> {
    /// Gives the next `h` from `x` of `[batch, inputs]` and `h` of `[batch, hidden]`, which is zeros
    /// if there is none. Both may lack the batch axis.
    pub fn forward(&self, x: &Tensor<'c>, h: Option<&Tensor<'c>>) -> Result<Tensor<'c>> {
        self.step(x, h.map(|h| [h]), advance_gru).map(|[h]| h)
    }
}

impl<'c> LstmCell<'c> {
    /// Gives the next `(h, c)` from `x` of `[batch, inputs]` and a state of two `[batch, hidden]`,
    /// which are zeros if there is none. All may lack the batch axis.
    pub fn forward(
        &self,
        x: &Tensor<'c>,
        state: Option<&(Tensor<'c>, Tensor<'c>)>,
    ) -> Result<(Tensor<'c>, Tensor<'c>)> {
        self.step(x, state.map(|(h, c)| [h, c]), advance_lstm)
            .map(Into::into)
    }
}

/// The given state, or else zeros to go with `x`. Each part has the `leading` dims, at most
/// two, and then its width.
pub(super) fn first_state<'c, const PARTS: usize>(
    given: Option<[&Tensor<'c>; PARTS]>,
    x: &Tensor<'c>,
    leading: &[usize],
    widths: [usize; PARTS],
) -> Result<[Tensor<'c>; PARTS]> {
    let dims_of =
        |width| -> heapless::Vec<usize, 3> { leading.iter().copied().chain([width]).collect() };
    let Some(given) = given else {
        let zeros = x.new_zeros(dims_of(widths[0]))?;
        let mut state = core::array::from_fn(|_| zeros.clone());
        for (part, width) in state.iter_mut().zip(widths) {
            if width != widths[0] {
                *part = x.new_zeros(dims_of(width))?;
            }
        }
        return Ok(state);
    };
    for (part, dims) in given.iter().zip(widths.map(dims_of)) {
        if part.dims() != dims.as_slice() {
            return Err(error!(
                Shape,
                "the state {} must be {} for the input {}",
                part.dims(),
                dims.as_slice(),
                x.dims()
            ));
        }
    }
    Ok(given.map(Tensor::clone))
}
