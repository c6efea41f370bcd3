//! One step of a recurrent layer.

use demitasse_core::{DType, Tensor};

use super::elementwise::softsign;
use super::levels::{centered, quantize_to_own_range, sum_dtype};
use crate::error::Result;

pub(super) type Activation = for<'c> fn(&Tensor<'c>) -> demitasse_core::Result<Tensor<'c>>;

pub(super) const ACTIVATIONS: [(&str, Activation); 5] = [
    ("Sigmoid", |x| x.sigmoid()),
    ("Tanh", |x| x.tanh()),
    ("Relu", |x| x.relu()),
    ("Softplus", |x| x.softplus()),
    ("Softsign", softsign),
];

#[derive(Clone, Copy, Debug)]
pub(super) enum Cell {
    Plain,
    /// Its gates are update, reset and candidate.
    Gru {
        resets_after_product: bool,
    },
    /// Its gates are input, output, forget and candidate.
    Lstm {
        forgets_what_it_takes_in: bool,
    },
}

impl Cell {
    pub fn gates(self) -> usize {
        match self {
            Self::Plain => 1,
            Self::Gru { .. } => 3,
            Self::Lstm { .. } => 4,
        }
    }

    pub fn states(self) -> usize {
        if let Self::Lstm { .. } = self { 2 } else { 1 }
    }

    pub fn default_activations(self) -> &'static [&'static str] {
        match self {
            Self::Plain => &["Tanh"],
            Self::Gru { .. } => &["Sigmoid", "Tanh"],
            Self::Lstm { .. } => &["Sigmoid", "Tanh", "Tanh"],
        }
    }
}

/// One direction's product with one of the two weights.
pub(super) struct Projection<'c> {
    /// `[outputs, inputs]`. Levels have had their zero point taken off.
    pub weight: Tensor<'c>,
    pub bias: Option<Tensor<'c>>,
    /// That of levels.
    pub scale: Option<Tensor<'c>>,
}

impl<'c> Projection<'c> {
    pub fn apply(&self, x: &Tensor<'c>) -> Result<Tensor<'c>> {
        let Some(scale) = &self.scale else {
            return Ok(x.linear(&self.weight, self.bias.as_ref())?);
        };
        let [levels, x_scale, zero] = quantize_to_own_range(x)?;
        let dtype = sum_dtype(&[&levels]);
        let sums =
            centered(&levels, Some(&zero), dtype)?.linear(&self.weight.cast(dtype)?, None)?;
        let reals = sums.cast(DType::F32)?.mul(x_scale.mul(scale)?)?;
        Ok(self
            .bias
            .as_ref()
            .map_or(Ok(reals.clone()), |bias| reals.add(bias))?)
    }

    /// The product with some rows of a float weight.
    fn rows(&self, first: usize, len: usize) -> Result<Self> {
        let bias = self
            .bias
            .as_ref()
            .map(|bias| bias.narrow(0, first, len))
            .transpose()?;
        Ok(Self {
            weight: self.weight.narrow(0, first, len)?,
            bias,
            scale: None,
        })
    }
}

/// What one direction's steps share.
pub(super) struct Direction<'a, 'c> {
    pub cell: Cell,
    /// The limit of what a gate's activation is given.
    pub clip: Option<f32>,
    pub activations: &'a [Activation],
    pub hidden: usize,
    pub recurrence: Projection<'c>,
    pub peepholes: Option<[Tensor<'c>; 3]>,
}

impl<'c> Direction<'_, 'c> {
    fn activate(&self, which: usize, x: &Tensor<'c>) -> Result<Tensor<'c>> {
        let clipped = self.clip.map(|limit| x.clamp(-limit, limit)).transpose()?;
        Ok(self.activations[which](clipped.as_ref().unwrap_or(x))?)
    }

    /// The next states, from the product of a step's input.
    pub fn step(&self, input: &Tensor<'c>, states: &[Tensor<'c>]) -> Result<Vec<Tensor<'c>>> {
        match self.cell {
            Cell::Plain => {
                Ok(vec![self.activate(
                    0,
                    &self.recurrence.apply(&states[0])?.add(input)?,
                )?])
            }
            Cell::Gru {
                resets_after_product,
            } => self.gru_step(input, &states[0], resets_after_product),
            Cell::Lstm {
                forgets_what_it_takes_in,
            } => self.lstm_step(input, states, forgets_what_it_takes_in),
        }
    }

    fn gru_step(
        &self,
        input: &Tensor<'c>,
        h: &Tensor<'c>,
        resets_after_product: bool,
    ) -> Result<Vec<Tensor<'c>>> {
        let (gated, hidden) = (2 * self.hidden, self.hidden);
        let gates = self
            .recurrence
            .rows(0, gated)?
            .apply(h)?
            .add(input.narrow(1, 0, gated)?)?;
        let [update, reset] = self.activate(0, &gates)?.chunk(1)?;
        let recall = self.recurrence.rows(gated, hidden)?;
        let recalled = match resets_after_product {
            true => recall.apply(h)?.mul(&reset)?,
            false => recall.apply(&h.mul(&reset)?)?,
        };
        let candidate = self.activate(1, &recalled.add(input.narrow(1, gated, hidden)?)?)?;
        Ok(vec![h.sub(&candidate)?.mul(&update)?.add(&candidate)?])
    }

    fn lstm_step(
        &self,
        input: &Tensor<'c>,
        states: &[Tensor<'c>],
        is_coupled: bool,
    ) -> Result<Vec<Tensor<'c>>> {
        let gates: [_; 4] = self.recurrence.apply(&states[0])?.add(input)?.chunk(1)?;
        let gate = |which: usize, cell: &Tensor<'c>| match &self.peepholes {
            Some(peepholes) => self.activate(0, &cell.mul(&peepholes[which])?.add(&gates[which])?),
            None => self.activate(0, &gates[which]),
        };
        let taken_in = gate(0, &states[1])?;
        let kept = if is_coupled {
            taken_in.affine(-1, 1)?
        } else {
            gate(2, &states[1])?
        };
        let cell = kept
            .mul(&states[1])?
            .add(taken_in.mul(self.activate(1, &gates[3])?)?)?;
        Ok(vec![
            gate(1, &cell)?.mul(self.activations[2](&cell)?)?,
            cell,
        ])
    }
}
