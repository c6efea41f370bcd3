//! Dense layers and convolutions on int8 levels, and the gradients of their inputs.

use demitasse_core::capture;
use demitasse_core::device::{Quantized, QuantizedParams, Window};
use demitasse_kernels::Convolution;
use demitasse_kernels::int8::{Layer, pack_dense};

use super::bands::in_one_row;
use super::setting::Setting;
use super::step::{Argument, Lowered, Lowering};
use super::windows::sizes_constant;
use crate::emit::Target;

impl Lowering<'_> {
    pub fn layer(&mut self, member: Quantized, setting: &Setting<'_>) -> Lowered {
        let numbers = self
            .task
            .inspect(self.code, QuantizedParams::of)
            .ok_or(self.task.name())?;
        let QuantizedParams {
            mut sizes,
            weight_zero,
            ..
        } = numbers;
        let kernel = match member {
            Quantized::Dense if sizes.batch == 1 || weight_zero != 0 => {
                return Ok(self
                    .packed_dense(&numbers, setting)
                    .unwrap_or_else(|| self.dense(&numbers)));
            }
            Quantized::Dense | Quantized::Conv => "convolve",
            Quantized::DepthwiseConv => "convolve_depthwise",
            Quantized::ConvTranspose => "convolve_transposed",
            _ => return Err(self.task.name().into()),
        };
        if member != Quantized::ConvTranspose {
            sizes = in_one_row(sizes);
        }
        let (text, output) = (
            sizes_constant(&sizes) + &self.layer_value(&numbers),
            self.output(),
        );
        if member != Quantized::ConvTranspose
            && let Some(rows) = self.cut_output(&sizes, setting.overwrites)
        {
            let (a, y) = (self.pointer(0), self.pointer(output));
            return Ok(format!(
                "{text}Band::of_output(&SIZES, {rows}, band).run(int8::{kernel}, &layer, {a}, {y})?;"
            ));
        }
        Ok(format!(
            "{text}int8::{kernel}(&SIZES, &layer, {}, {})?;",
            self.slice(0),
            self.slice(output)
        ))
    }

    /// A task of the pass `NarrowWeights`, which `kernel` of `int8` computes.
    pub fn input_gradient(&mut self, kernel: &str, setting: &Setting<'_>) -> Lowered {
        let shape = self.task.window(self.code, Window::ConvInputGrad);
        let sizes = in_one_row(capture::convolution(&shape.ok_or(self.task.name())?.0));
        let adds = self.output() > 3;
        let rows = self.cut_input(&sizes, setting.overwrites && !adds);
        Ok(format!(
            "{}let weights = ScaledWeights {{ levels: {}, scales: {} }};
            Band::of_input(&SIZES, {rows}, band).run_back(int8::{kernel}, &weights, {}, {}, {adds})?;",
            sizes_constant(&sizes),
            self.slice(1),
            self.slice(2),
            self.pointer(0),
            self.pointer(self.output()),
        ))
    }

    fn multipliers(&mut self) -> String {
        let count = self.pattern(2).numel() / 2;
        format!("slice({}.cast::<Multiplier>(), {count})", self.pointer(2))
    }

    /// Declares `layer`.
    fn layer_value(&mut self, numbers: &QuantizedParams) -> String {
        let QuantizedParams {
            input_zero,
            output_zero,
            clip,
            ..
        } = numbers;
        let bias = if self.output() > 3 {
            format!("Some({})", self.slice(3))
        } else {
            "None".into()
        };
        format!(
            "let layer = Layer {{
                weights: {},
                bias: {bias},
                multipliers: {},
                input_zero: {input_zero}, output_zero: {output_zero}, clip: {clip:?},
            }};\n",
            self.slice(1),
            self.multipliers(),
        )
    }

    fn dense(&mut self, numbers: &QuantizedParams) -> String {
        let Convolution {
            batch,
            in_channels,
            out_channels,
            ..
        } = numbers.sizes;
        format!(
            "const SIZES: Dense = Dense {{ rows: {batch}, depth: {in_channels}, channels: {out_channels} }};
            {}int8::dense(&SIZES, &layer, {}, {}, {})?;",
            self.layer_value(numbers),
            numbers.weight_zero,
            self.slice(0),
            self.slice(self.output()),
        )
    }

    /// `None` unless the target has a loop for packed weights, and they and the bias never change.
    fn packed_dense(&mut self, numbers: &QuantizedParams, setting: &Setting<'_>) -> Option<String> {
        let QuantizedParams {
            input_zero,
            output_zero,
            clip,
            sizes,
            weight_zero: 0,
            ..
        } = *numbers
        else {
            return None;
        };
        let bytes = (setting.frozen(self.view(1))).filter(|&it| !setting.unpacked.contains(it))?;
        let weights = Vec::from_iter(bytes.iter().map(|byte| byte.cast_signed()));
        let bias = match self.task.inputs.get(3) {
            Some(bias) => Some(words(setting.frozen(bias)?)),
            None => None,
        };
        let layer = Layer {
            weights: &weights,
            bias: bias.as_deref(),
            multipliers: &[],
            input_zero,
            output_zero,
            clip,
        };
        let (lane, packed): (_, Vec<_>) = match setting.target {
            Target::CortexM4F | Target::CortexM7 | Target::CortexM33 => {
                (4, pack_dense::<4>(&layer, sizes.in_channels).collect())
            }
            Target::CortexM55 => (16, pack_dense::<16>(&layer, sizes.in_channels).collect()),
            _ => return None,
        };
        let bytes = packed.iter().flat_map(|word| word.to_le_bytes()).collect();
        self.parameter("packed", "*const i32", Argument::Bytes(bytes));
        Some(format!(
            "let layer = PackedDense::<{lane}> {{
                words: slice(packed, {}),
                multipliers: {},
                output_zero: {output_zero}, clip: {clip:?},
            }};
            layer.apply({}, {})?;",
            packed.len(),
            self.multipliers(),
            self.slice(0),
            self.slice(self.output()),
        ))
    }
}

fn words(bytes: &[u8]) -> Vec<i32> {
    bytes
        .as_chunks()
        .0
        .iter()
        .map(|&word| i32::from_le_bytes(word))
        .collect()
}
