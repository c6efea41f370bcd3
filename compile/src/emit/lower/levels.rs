//! The operations on int8 levels that are no layers. They are known by their names, and their numbers
//! lie in the params as `ops/quantized` of core packs them.

use demitasse_core::DType;
use demitasse_core::capture::{Elu, unpack_levels};
use demitasse_core::device::LevelsParams;
use demitasse_core::pattern::MAX_AXES;
use demitasse_kernels::int8::{
    Arithmetic, Binary, HardSwish, InverseSqrt, Multiplier, Pool, Quantization, Ramp, Sigmoid,
    Unary,
};

use super::nest::{Nest, axes, index};
use super::step::{Argument, Lowered, Lowering};
use crate::emit::text::float;

/// From this many pairs on, a sum of levels is worth 2 KiB of tables.
const LONG_SUM: usize = 1024;

/// The result for each level, by its byte, if this is a function of one level.
fn table(name: &str, numbers: &LevelsParams) -> Option<Vec<u8>> {
    fn of(function: impl Unary) -> Vec<u8> {
        (0..=u8::MAX)
            .map(|byte| function.level(byte as i8) as u8)
            .collect()
    }
    let LevelsParams { input, output, .. } = *numbers;
    Some(match name {
        "requantize" => of(Ramp::requantize(input, output)?),
        "quantized_leaky_relu" => of(Ramp::leaky_relu(
            input,
            output,
            f32::from_bits(numbers.extra),
        )?),
        "quantized_sigmoid" => of(Sigmoid::logistic(input)),
        "quantized_tanh" => of(Sigmoid::tanh(input)),
        "quantized_hardswish" => of(HardSwish::new(input, output)?),
        "quantized_rsqrt" => of(InverseSqrt::new(input, output, input.scale.sqrt())?),
        "quantized_elu" => of(Elu(*numbers)),
        _ => return None,
    })
}

fn quantization(it: Quantization) -> String {
    format!("levels({:?}, {}, {:?})", it.scale, it.zero_point, it.clip)
}

fn multiplier(it: Multiplier) -> String {
    format!("Multiplier::from_words({:?})", it.to_words())
}

impl Lowering<'_> {
    pub fn on_levels(&mut self) -> Lowered {
        let (name, numbers) = (self.task.name(), LevelsParams::of(&self.task.params));
        if let Some(table) = table(name, &numbers) {
            self.parameter("table", "*const i8", Argument::Bytes(table));
            return Ok(
                self.each_level(|levels| format!("table.add({} as u8 as usize).read()", levels[0]))
            );
        }
        let (from, to) = (quantization(numbers.input), quantization(numbers.output));
        let (dims, len) = (
            self.pattern(0).padded_dims(),
            self.pattern(self.output()).padded_dims()[MAX_AXES - 1],
        );
        let softmax = || {
            let [scale, beta] = [numbers.input.scale, f32::from_bits(numbers.extra)]
                .map(|it| float(it.into(), DType::F32));
            format!("const {{ Softmax::new({scale}, {beta}).unwrap() }}")
        };
        let call = match name {
            "quantize" => {
                format!("int8::quantize(&const {{ {to} }}, ")
            }
            "dequantize" => {
                format!("int8::dequantize(&const {{ {from} }}, ")
            }
            "quantized_softmax" => format!("({}).apply({len}, ", softmax()),
            "quantized_log_softmax" => format!("({}).apply_log({len}, ", softmax()),
            "quantized_l2_normalize" => format!("int8::l2_normalize(&const {{ {from} }}, {len}, "),
            "quantized_max_pool" => format!("int8::max_pool(&{:?}, ", self.pool_sizes()?),
            "quantized_avg_pool" => format!("int8::average_pool(&{:?}, ", self.pool_sizes()?),
            "quantized_sum" => {
                let (make, [.., len, inner]) =
                    (if numbers.extra == 1 { "mean" } else { "sum" }, dims);
                format!(
                    "(const {{ Reduce::{make}({from}, {to}, {len}).unwrap() }}).apply({inner}, "
                )
            }
            "mark_unclipped" => format!(
                "int8::mark_unclipped({:?}, ",
                &unpack_levels(self.task.params.word(0))[..2]
            ),
            "quantized_add" => return self.arithmetic(Arithmetic::Add, &numbers),
            "quantized_sub" => return self.arithmetic(Arithmetic::Sub, &numbers),
            "quantized_mul" => return self.arithmetic(Arithmetic::Mul, &numbers),
            "quantized_div" => return self.arithmetic(Arithmetic::Div, &numbers),
            "quantized_squared_difference" => {
                return self.arithmetic(Arithmetic::SquaredDifference, &numbers);
            }
            "quantized_prelu" => return self.arithmetic(Arithmetic::Prelu, &numbers),
            "quantized_matmul" => return self.matmul(&numbers),
            "quantized_lstm_gate" => return Ok(self.lstm_gate()),
            "quantized_lstm_cell" | "quantized_lstm_hidden" => return Ok(self.lstm_state(&numbers)),
            _ => return Err(name.into()),
        };
        Ok(format!("{call}{}, {})?;", self.slice(0), self.slice(1)))
    }

    /// Sets each level of the output from those of the inputs, which `level` is given.
    fn each_level(&mut self, level: impl Fn(&[String]) -> String) -> String {
        let (nest, output) = (self.elementwise_nest(), self.output());
        let mut at = |operand| {
            format!(
                "{}.offset({})",
                self.pointer(operand),
                index(&[&nest], operand)
            )
        };
        let (levels, result) = (
            Vec::from_iter((0..output).map(|it| at(it) + ".read()")),
            at(output),
        );
        (0..output).for_each(|input| self.may_overwrite(input));
        nest.around(&format!("{result}.write({});", level(&levels)))
    }

    fn arithmetic(&mut self, arithmetic: Arithmetic, numbers: &LevelsParams) -> Lowered {
        let all = [numbers.input, numbers.other, numbers.output];
        let binary = Binary::new(arithmetic, all).ok_or(self.task.name())?;
        if let Some(by_tables) = self.sum_by_tables(&binary) {
            return Ok(by_tables);
        }
        let all = all.map(quantization).join(", ");
        let each = self.each_level(|it| format!("BINARY.level({}, {})", it[0], it[1]));
        Ok(format!(
            "const BINARY: Binary = Binary::new(Arithmetic::{arithmetic:?}, [{all}]).unwrap();\n{each}"
        ))
    }

    /// A long sum or difference looks up each level at the scale at which the two are added. `None`
    /// for other arithmetic, and for a scale at which the zero point would not fit beside the sum.
    fn sum_by_tables(&mut self, binary: &Binary) -> Option<String> {
        let Binary {
            arithmetic,
            quantizations,
            multipliers,
            ..
        } = *binary;
        let ([mantissa, shift], result) = (multipliers[2].to_words(), quantizations[2]);
        let signs = match arithmetic {
            _ if self.pattern(2).numel() < LONG_SUM || !(-22..0).contains(&shift) => return None,
            Arithmetic::Add => [1, 1],
            Arithmetic::Sub => [1, -1],
            _ => return None,
        };
        // The terms are doubled, so that the first rounding keeps the high word of a product.
        for (input, name) in ["of_a", "of_b"].into_iter().enumerate() {
            let steps = (0..=u8::MAX).map(|byte| quantizations[input].steps(byte as i8));
            let terms =
                steps.map(|steps| multipliers[input].apply(steps << arithmetic.extra_bits()));
            let bytes = terms.flat_map(|term| (2 * signs[input] * term).to_le_bytes());
            self.parameter(name, "*const i32", Argument::Bytes(bytes.collect()));
        }
        // The second rounding adds a half, and the zero point with it.
        let (bits, [min, max]) = (-shift, result.clip);
        let addend = (2 * i32::from(result.zero_point) + 1) << (bits - 1);
        Some(self.each_level(|it| {
            format!(
                "{{
                    let sum = of_a.add({} as u8 as usize).read() + of_b.add({} as u8 as usize).read();
                    let scaled = ((i64::from(sum) * {mantissa} + (1 << 31)) >> 32) as i32;
                    ((scaled + (scaled >> 31) + {addend}) >> {bits}).max({min}).min({max}) as i8
                }}",
                it[0], it[1],
            )
        }))
    }

    fn pool_sizes(&self) -> Lowered<Pool> {
        let dims = [0, 1].map(|it| &self.pattern(it).padded_dims()[MAX_AXES - 4..]);
        Ok(LevelsParams::pool(&self.task.params, dims).ok_or(self.task.name())?)
    }

    /// The inputs are `[.., rows, depth]` and `[.., channels, depth]`.
    fn matmul(
        &mut self,
        LevelsParams {
            input,
            other,
            output,
            ..
        }: &LevelsParams,
    ) -> Lowered {
        let [[.., rows, depth], [.., channels, _]] =
            [0, 1].map(|it| *self.pattern(it).padded_dims());
        let scale = Multiplier::of_product(input.scale, other.scale, output.scale);
        let batch = Nest::new('n', axes(self.patterns()).into_iter().take(MAX_AXES - 2));
        let [a, b, y] =
            [0, 1, 2].map(|it| format!("{}.offset({})", self.pointer(it), index(&[&batch], it)));
        Ok(batch.around(&format!(
            "const SIZES: Dense = Dense {{ rows: {rows}, depth: {depth}, channels: {channels} }};
            let layer = Layer {{
                weights: slice({b}, {channels} * {depth}),
                bias: None,
                multipliers: &[{}],
                input_zero: {}, output_zero: {}, clip: {:?},
            }};
            int8::dense(&SIZES, &layer, {}, slice({a}, {rows} * {depth}), slice_mut({y}, {rows} * {channels}))?;",
            multiplier(scale.ok_or(self.task.name())?),
            input.zero_point,
            output.zero_point,
            output.clip,
            other.zero_point,
        )))
    }

    /// The inputs are the levels and the weights of the layer's input, those of its hidden state, and
    /// the bias. The sums of a few units at a time are on the stack.
    fn lstm_gate(&mut self) -> String {
        let (params, units) = (self.task.params, self.pattern(4).numel());
        let (rows, zeros) = (
            self.pattern(5).numel() / units,
            unpack_levels(params.word(4)),
        );
        let (biases, y) = (self.pointer(4), self.pointer(5));
        let [of_input, of_hidden] = [0, 2].map(|first| {
            let depth = self.pattern(first).numel() / rows;
            let scale = multiplier(Multiplier::from_words([first, first + 1].map(|it| params.word(it) as i32)));
            let (levels, weights) = (self.pointer(first), self.pointer(first + 1));
            let bias = if first == 0 { format!("Some(slice({biases}.add(first), channels))") } else { "None".into() };
            format!(
                "let weights = slice({weights}.add(first * {depth}), channels * {depth});
                let sizes = Dense {{ rows: 1, depth: {depth}, channels }};
                int8::dense_sums(&sizes, weights, {}, slice({levels}.add(row * {depth}), {depth}), {}, sums)?;
                int8::add_to_gate({scale}, sums, {bias}, gate)?;",
                zeros[first + 1], zeros[first],
            )
        });
        format!(
            "let mut sums = [0; 16];
            for row in 0..{rows} {{
                for first in (0..{units}_usize).step_by(16) {{
                    let channels = ({units} - first).min(16);
                    let sums = slice_mut(sums.as_mut_ptr(), channels);
                    let gate = slice_mut({y}.add(row * {units} + first), channels);
                    gate.fill(0);
                    {of_input}
                    {of_hidden}
                }}
            }}"
        )
    }

    fn lstm_state(&mut self, numbers: &LevelsParams) -> String {
        let [low, high, is_clipped, power] = numbers.extra.to_le_bytes();
        let clip = (is_clipped == 1).then_some(u16::from_le_bytes([low, high]));
        let hidden = quantization(numbers.output);
        let cell = format!(
            "const CELL: LstmCell = LstmCell::new({}, {clip:?}, {hidden}).unwrap();",
            power as i8
        );
        match &Vec::from_iter((0..=self.output()).map(|operand| self.slice(operand)))[..] {
            [input, forget, candidate, old, new] => format!(
                "{cell}\n{new}.copy_from_slice({old});\nCELL.update_cell([{input}, {forget}, {candidate}], {new})?;"
            ),
            operands => format!("{cell}\nCELL.hidden({})?;", operands.join(", ")),
        }
    }
}
