//! Makes and calls the layer that a case describes in PyTorch's terms.

use std::collections::BTreeMap;

use demitasse::nn::*;
use demitasse::{Context, PadMode, Padding, Result, Rng, Tensor};
use serde_json::Value;

use crate::cases::{number, size, sizes};

pub type Inputs<'c> = BTreeMap<String, Tensor<'c>>;

pub trait Layer<'c>: Module<'c> {
    fn call(&self, inputs: &Inputs<'c>) -> Result<Vec<Tensor<'c>>>;
}

macro_rules! one_to_one {
    ($($layer:ty),*) => {$(
        impl<'c> Layer<'c> for $layer {
            fn call(&self, inputs: &Inputs<'c>) -> Result<Vec<Tensor<'c>>> {
                Ok(vec![self.forward(&inputs["x"])?])
            }
        }
    )*};
}
one_to_one!(Linear<'c>, Conv1d<'c>, Conv2d<'c>, Embedding<'c>);
one_to_one!(ConvTranspose1d<'c>, ConvTranspose2d<'c>);
one_to_one!(Dropout, LayerNorm<'c>, BatchNorm<'c>);
one_to_one!(GroupNorm<'c>, InstanceNorm<'c>, RmsNorm<'c>, PRelu<'c>);

impl<'c> Layer<'c> for GruCell<'c> {
    fn call(&self, inputs: &Inputs<'c>) -> Result<Vec<Tensor<'c>>> {
        Ok(vec![self.forward(&inputs["x"], inputs.get("h"))?])
    }
}

impl<'c, const LAYERS: usize> Layer<'c> for Gru<'c, LAYERS> {
    fn call(&self, inputs: &Inputs<'c>) -> Result<Vec<Tensor<'c>>> {
        let (output, h) = match inputs.get("lengths") {
            Some(lengths) => self.forward_with_lengths(&inputs["x"], lengths, inputs.get("h"))?,
            None => self.forward(&inputs["x"], inputs.get("h"))?,
        };
        Ok(vec![output, h])
    }
}

fn lstm_state<'c>(inputs: &Inputs<'c>) -> Option<(Tensor<'c>, Tensor<'c>)> {
    inputs.get("h").cloned().zip(inputs.get("c").cloned())
}

impl<'c> Layer<'c> for LstmCell<'c> {
    fn call(&self, inputs: &Inputs<'c>) -> Result<Vec<Tensor<'c>>> {
        let (h, c) = self.forward(&inputs["x"], lstm_state(inputs).as_ref())?;
        Ok(vec![h, c])
    }
}

impl<'c, const LAYERS: usize> Layer<'c> for Lstm<'c, LAYERS> {
    fn call(&self, inputs: &Inputs<'c>) -> Result<Vec<Tensor<'c>>> {
        let (x, state) = (&inputs["x"], lstm_state(inputs));
        let (output, (h, c)) = match inputs.get("lengths") {
            Some(lengths) => self.forward_with_lengths(x, lengths, state.as_ref())?,
            None => self.forward(x, state.as_ref())?,
        };
        Ok(vec![output, h, c])
    }
}

impl<'c> Layer<'c> for MultiheadAttention<'c> {
    fn call(&self, inputs: &Inputs<'c>) -> Result<Vec<Tensor<'c>>> {
        let mut mask = inputs.get("causal").map_or(Mask::NONE, |_| Mask::CAUSAL);
        mask = option(mask, inputs.get("attn_mask"), Mask::attention);
        mask = option(mask, inputs.get("key_padding_mask"), Mask::key_padding);
        let query = &inputs["x"];
        let [key, value] = ["key", "value"].map(|name| inputs.get(name).unwrap_or(query));
        if !inputs.contains_key("weights") {
            return Ok(vec![self.forward(query, key, value, mask)?]);
        }
        let (output, weights) = self.forward_with_weights(query, key, value, mask)?;
        Ok(vec![output, weights])
    }
}

/// Applies a builder method if there is a value for it.
pub fn option<L, V>(layer: L, value: Option<V>, set: impl FnOnce(L, V) -> L) -> L {
    match value {
        Some(value) => set(layer, value),
        None => layer,
    }
}

fn when<L>(layer: L, condition: bool, set: impl FnOnce(L) -> L) -> L {
    if condition { set(layer) } else { layer }
}

fn per_axis<const N: usize>(value: &Value) -> [usize; N] {
    std::array::from_fn(|axis| size(value.get(axis).unwrap_or(value)))
}

pub struct Builder<'a, 'c> {
    pub ctx: &'c Context<'c>,
    pub case: &'a Value,
    pub rng: &'a mut Rng,
}

impl<'a, 'c> Builder<'a, 'c> {
    pub fn layer(mut self) -> Result<Box<dyn Layer<'c> + 'c>> {
        let layers = self.get("num_layers").map_or(1, size);
        Ok(match (self.case["kind"].as_str().unwrap(), layers) {
            ("Linear", _) => {
                let layer = Linear::new(self.ctx, self.size(0), self.size(1), self.rng)?;
                Box::new(when(layer, self.lacks("bias"), Linear::without_bias))
            }
            ("Conv1d", _) => Box::new(self.conv::<1>()?),
            ("Conv2d", _) => Box::new(self.conv::<2>()?),
            ("ConvTranspose1d", _) => Box::new(self.conv_transpose::<1>()?),
            ("ConvTranspose2d", _) => Box::new(self.conv_transpose::<2>()?),
            ("Embedding", _) => {
                let layer = Embedding::new(self.ctx, self.size(0), self.size(1), self.rng)?;
                Box::new(match self.get("padding_idx") {
                    Some(index) => layer.padding_idx(size(index))?,
                    None => layer,
                })
            }
            ("Dropout", _) => Box::new(Dropout::new(number(&self.case["sizes"][0]), self.rng)?),
            ("LayerNorm", _) => Box::new(self.layer_norm()?),
            ("BatchNorm1d" | "BatchNorm2d", _) => Box::new(self.batch_norm()?),
            ("GroupNorm", _) => {
                let layer = GroupNorm::new(self.ctx, self.size(0), self.size(1))?;
                let layer = option(layer, self.get("eps").map(number), GroupNorm::eps);
                Box::new(when(layer, self.lacks("affine"), GroupNorm::without_affine))
            }
            ("InstanceNorm1d" | "InstanceNorm2d", _) => {
                let layer = InstanceNorm::new(self.ctx, self.size(0))?;
                let layer = option(layer, self.get("eps").map(number), InstanceNorm::eps);
                Box::new(when(
                    layer,
                    self.lacks("affine"),
                    InstanceNorm::without_affine,
                ))
            }
            ("RMSNorm", _) => {
                let layer = RmsNorm::new(self.ctx, sizes(&self.case["sizes"][0]))?;
                let layer = option(layer, self.get("eps").map(number), RmsNorm::eps);
                Box::new(when(
                    layer,
                    self.lacks("elementwise_affine"),
                    RmsNorm::without_affine,
                ))
            }
            ("PReLU", _) => Box::new(PRelu::new(self.ctx, self.size(0))?),
            ("GRUCell", _) => Box::new(self.cell::<3>()?),
            ("LSTMCell", _) => Box::new(self.cell::<4>()?),
            ("GRU", 1) => Box::new(self.recurrent::<3, 1>()?),
            ("GRU", 2) => Box::new(self.recurrent::<3, 2>()?),
            ("GRU", 3) => Box::new(self.recurrent::<3, 3>()?),
            ("LSTM", 1) => Box::new(self.lstm::<1>()?),
            ("LSTM", 2) => Box::new(self.lstm::<2>()?),
            ("LSTM", 3) => Box::new(self.lstm::<3>()?),
            ("MultiheadAttention", _) => Box::new(self.attention()?),
            unknown => panic!("no layer {unknown:?}"),
        })
    }

    fn size(&self, place: usize) -> usize {
        size(&self.case["sizes"][place])
    }

    fn get(&self, option: &str) -> Option<&'a Value> {
        self.case["options"].get(option)
    }

    fn has(&self, option: &str) -> bool {
        self.case["options"][option] == true
    }

    fn lacks(&self, option: &str) -> bool {
        self.case["options"][option] == false
    }

    fn dropout(&mut self) -> Result<Option<Dropout>> {
        let p = self.get("dropout").map(number);
        p.map(|p| Dropout::new(p, self.rng)).transpose()
    }

    fn conv<const N: usize>(&mut self) -> Result<Conv<'c, N>> {
        let (inputs, outputs) = (self.size(0), self.size(1));
        let kernel = per_axis::<N>(&self.case["sizes"][2]);
        let mut layer = match self.get("groups").map(size) {
            Some(groups) => Conv::grouped(self.ctx, inputs, outputs, kernel, groups, self.rng)?,
            None => Conv::new(self.ctx, inputs, outputs, kernel, self.rng)?,
        };
        layer = option(layer, self.get("stride").map(per_axis::<N>), Conv::stride);
        layer = match self.get("padding") {
            Some(padding) if padding == "same" => layer.pad(Padding::Same),
            padding => option(layer, padding.map(per_axis::<N>), Conv::padding),
        };
        if self.case["options"]["padding_mode"] == "reflect" {
            layer = layer.padding_mode(PadMode::Reflect);
        }
        layer = option(
            layer,
            self.get("dilation").map(per_axis::<N>),
            Conv::dilation,
        );
        Ok(when(layer, self.lacks("bias"), Conv::without_bias))
    }

    fn conv_transpose<const N: usize>(&mut self) -> Result<ConvTranspose<'c, N>> {
        let (inputs, outputs) = (self.size(0), self.size(1));
        let (kernel, groups) = (
            per_axis::<N>(&self.case["sizes"][2]),
            self.get("groups").map_or(1, size),
        );
        let mut layer =
            ConvTranspose::grouped(self.ctx, inputs, outputs, kernel, groups, self.rng)?;
        let numbers = |name| self.get(name).map(per_axis::<N>);
        layer = option(layer, numbers("stride"), ConvTranspose::stride);
        layer = option(layer, numbers("padding"), ConvTranspose::padding);
        layer = option(
            layer,
            numbers("output_padding"),
            ConvTranspose::output_padding,
        );
        layer = option(layer, numbers("dilation"), ConvTranspose::dilation);
        Ok(when(layer, self.lacks("bias"), ConvTranspose::without_bias))
    }

    fn layer_norm(&self) -> Result<LayerNorm<'c>> {
        let mut layer = LayerNorm::new(self.ctx, sizes(&self.case["sizes"][0]))?;
        layer = option(layer, self.get("eps").map(number), LayerNorm::eps);
        layer = when(layer, self.lacks("bias"), LayerNorm::without_bias);
        Ok(when(
            layer,
            self.lacks("elementwise_affine"),
            LayerNorm::without_affine,
        ))
    }

    fn batch_norm(&self) -> Result<BatchNorm<'c>> {
        let mut layer = BatchNorm::new(self.ctx, self.size(0))?;
        layer = option(layer, self.get("eps").map(number), BatchNorm::eps);
        layer = option(layer, self.get("momentum").map(number), BatchNorm::momentum);
        Ok(when(layer, self.lacks("affine"), BatchNorm::without_affine))
    }

    fn cell<const GATES: usize>(&mut self) -> Result<RecurrentCell<'c, GATES>> {
        let cell = RecurrentCell::new(self.ctx, self.size(0), self.size(1), self.rng)?;
        Ok(when(cell, self.lacks("bias"), RecurrentCell::without_bias))
    }

    fn recurrent<const GATES: usize, const LAYERS: usize>(
        &mut self,
    ) -> Result<Recurrent<'c, GATES, LAYERS>> {
        let (inputs, hidden) = (self.size(0), self.size(1));
        let layer = match self.has("bidirectional") {
            true => Recurrent::bidirectional(self.ctx, inputs, hidden, self.rng)?,
            false => Recurrent::stacked(self.ctx, inputs, hidden, self.rng)?,
        };
        self.with_recurrent_options(layer)
    }

    fn lstm<const LAYERS: usize>(&mut self) -> Result<Lstm<'c, LAYERS>> {
        let Some(proj_size) = self.get("proj_size").map(size) else {
            return self.recurrent();
        };
        let make = match self.has("bidirectional") {
            true => Lstm::bidirectional_projected,
            false => Lstm::stacked_projected,
        };
        let layer = make(self.ctx, self.size(0), self.size(1), proj_size, self.rng)?;
        self.with_recurrent_options(layer)
    }

    fn with_recurrent_options<const GATES: usize, const LAYERS: usize>(
        &mut self,
        mut layer: Recurrent<'c, GATES, LAYERS>,
    ) -> Result<Recurrent<'c, GATES, LAYERS>> {
        layer = option(layer, self.dropout()?, Recurrent::dropout);
        layer = layer.batch_first(self.has("batch_first"));
        Ok(when(layer, self.lacks("bias"), Recurrent::without_bias))
    }

    fn attention(&mut self) -> Result<MultiheadAttention<'c>> {
        let (width, heads) = (self.size(0), self.size(1));
        let mut layer = match self.get("kdim").zip(self.get("vdim")) {
            Some((key, value)) => {
                let widths = [width, size(key), size(value)];
                MultiheadAttention::with_widths(self.ctx, widths, heads, self.rng)?
            }
            None => MultiheadAttention::new(self.ctx, width, heads, self.rng)?,
        };
        layer = option(layer, self.dropout()?, MultiheadAttention::dropout);
        layer = layer.batch_first(self.has("batch_first"));
        Ok(when(
            layer,
            self.lacks("bias"),
            MultiheadAttention::without_bias,
        ))
    }
}
