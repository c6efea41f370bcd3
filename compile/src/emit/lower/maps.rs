//! Fills, copies and the members of [`Map`].

use demitasse_core::DType;
use demitasse_core::device::{Map, MapParams};

use super::nest::{Nest, axes, index};
use super::step::{Argument, Lowered, Lowering};
use crate::emit::text::{self, put};

/// The names of a member's inputs, and its formula for floats and for integers. The formulas name the
/// scalars `s0` to `s2`, and the wide dtype `T`. Scalar 0 stands for a last input that is absent.
fn formulas(member: Map) -> Option<(&'static str, &'static str, &'static str)> {
    let any = |inputs, formula| (inputs, formula, formula);
    Some(match member {
        Map::Neg => ("x", "-x", "x.wrapping_neg()"),
        Map::Abs => ("x", "x.abs()", "x.wrapping_abs()"),
        Map::Sign => ("x", "T::from(x > 0.0) - T::from(x < 0.0)", "x.signum()"),
        Map::Square => ("x", "x * x", "x.wrapping_mul(x)"),
        Map::Affine => ("x", "x * s0 + s1", "x.wrapping_mul(s0).wrapping_add(s1)"),
        Map::ScalarOver => ("x", "s0 / x", "numbers::of_T::divide(s0, x)"),
        Map::Clamp => (
            "x",
            "{ let x = if x < s0 || s0.is_nan() { s0 } else { x }; if x > s1 || s1.is_nan() { s1 } else { x } }",
            "x.max(s0).min(s1)",
        ),
        Map::Relu => ("x", "if x < 0.0 { 0.0 } else { x }", "x.max(0)"),
        Map::LeakyRelu => any("x", "if x > 0.0 { x } else { x * s0 }"),
        Map::Exp => any("x", "math::exp(x)"),
        Map::Log => any("x", "math::ln(x)"),
        Map::Log1p => any("x", "math::ln_1p(x)"),
        Map::Sqrt => any("x", "math::sqrt(x)"),
        Map::Rsqrt => any("x", "1.0 / math::sqrt(x)"),
        Map::Recip => any("x", "1.0 / x"),
        Map::Sin => any("x", "math::sin(x)"),
        Map::Cos => any("x", "math::cos(x)"),
        Map::Tanh => any("x", "math::tanh(x)"),
        Map::Sigmoid => any("x", "math::sigmoid(x)"),
        Map::Erf => any("x", "math::erf(x)"),
        Map::Gelu => any("x", "x * math::normal_cdf(x)"),
        Map::Silu => any("x", "x / (1.0 + math::exp(-x))"),
        Map::Softplus => any("x", "if x > 20.0 { x } else { math::ln_1p(math::exp(x)) }"),
        Map::Floor => any("x", "math::floor(x)"),
        Map::Ceil => any("x", "math::ceil(x)"),
        Map::Round => any("x", "math::round(x)"),
        Map::Add => ("x z", "x + z", "x.wrapping_add(z)"),
        Map::Sub => ("x z", "x - z", "x.wrapping_sub(z)"),
        Map::Mul => ("x z", "x * z", "x.wrapping_mul(z)"),
        Map::Div => ("x z", "x / z", "numbers::of_T::divide(x, z)"),
        Map::Pow => ("x z", "math::pow(x, z)", "numbers::of_T::power(x, z)"),
        Map::Maximum => any("x z", "numbers::of_T::maximum(x, z)"),
        Map::Minimum => any("x z", "numbers::of_T::minimum(x, z)"),
        Map::Remainder => (
            "x z",
            "math::remainder(x, z)",
            "numbers::of_T::remainder(x, z)",
        ),
        Map::FloorDivide => (
            "x z",
            "math::floor_divide(x, z)",
            "numbers::of_T::floor_divide(x, z)",
        ),
        Map::Atan2 => any("x z", "math::atan2(x, z)"),
        Map::Eq => any("x z", "i32::from(x == z)"),
        Map::Ne => any("x z", "i32::from(x != z)"),
        Map::Lt => any("x z", "i32::from(x < z)"),
        Map::Le => any("x z", "i32::from(x <= z)"),
        Map::Gt => any("x z", "i32::from(x > z)"),
        Map::Ge => any("x z", "i32::from(x >= z)"),
        Map::IsInf => ("x", "i32::from(x.is_infinite())", "0"),
        Map::IsFinite => ("x", "i32::from(x.is_finite())", "1"),
        Map::BitAnd => any("x z", "x & z"),
        Map::BitOr => any("x z", "x | z"),
        Map::BitXor => any("x z", "x ^ z"),
        Map::BitNot => any("x", "!x"),
        Map::Where => any("mask x z", "if mask != 0 { x } else { z }"),
        Map::MaskedFill => any("mask x", "if mask != 0 { s0 } else { x }"),
        Map::AddOverSqrt => any(
            "x z w",
            "s0 * (x / (math::sqrt(z) + s2)) + if s1 == 0.0 { 0.0 } else { s1 * w }",
        ),
        Map::ReluGrad => any("g x", "if x <= 0.0 { 0.0 } else { g }"),
        Map::LeakyReluGrad => any("g x", "if x > 0.0 { g } else { g * s0 }"),
        Map::AbsGrad => any("g x", "g * (T::from(x > 0.0) - T::from(x < 0.0))"),
        Map::ClampGrad => any("g x", "if x >= s0 && x <= s1 { g } else { 0.0 }"),
        Map::TanhGrad => any("g x", "g * (1.0 - x * x)"),
        Map::SigmoidGrad => any("g x", "g * (1.0 - x) * x"),
        Map::GeluGrad => any(
            "g x",
            "g * (math::normal_cdf(x) + x * math::exp(-0.5 * x * x) * 0.398_942_3)",
        ),
        Map::SiluGrad => any(
            "g x",
            "{ let gate = math::sigmoid(x); g * gate * (1.0 + x * (1.0 - gate)) }",
        ),
        Map::SoftplusGrad => any("g x", "if x > 20.0 { g } else { g * math::sigmoid(x) }"),
        Map::MaximumGrad => any(
            "g x z",
            "if x < z { 0.0 } else if x == z { g * 0.5 } else { g }",
        ),
        Map::MinimumGrad => any(
            "g x z",
            "if x > z { 0.0 } else if x == z { g * 0.5 } else { g }",
        ),
        Map::GeluTanh => any(
            "x",
            "x * math::sigmoid((x * x * 0.071_354_814 + 1.595_769_2) * x)",
        ),
        Map::GeluTanhGrad => any(
            "g x",
            "{ let gate = math::sigmoid((x * x * 0.071_354_814 + 1.595_769_2) * x); \
             ((1.0 - gate) * gate * (x * x * 0.214_064_45 + 1.595_769_2) * x + gate) * g }",
        ),
        Map::Hardsigmoid => any("x", "(x + 3.0).clamp(0.0, 6.0) / 6.0"),
        Map::HardsigmoidGrad => any("g x", "if x.abs() < 3.0 { g / 6.0 } else { 0.0 }"),
        Map::Hardswish => any("x", "x * ((x + 3.0).clamp(0.0, 6.0) / 6.0)"),
        Map::HardswishGrad => any(
            "g x",
            "((x + 3.0).clamp(0.0, 6.0) / 6.0 + if x.abs() < 3.0 { x / 6.0 } else { 0.0 }) * g",
        ),
        Map::Relu6Grad => any("g x", "if x <= 0.0 || x >= 6.0 { 0.0 } else { g }"),
        Map::Elu => any(
            "x",
            "if x <= 0.0 { math::tanh(x * 0.5) * (math::exp(x) * s0 + s0) } else { x }",
        ),
        Map::EluGrad => any("g x", "if x <= 0.0 { math::exp(x) * s0 * g } else { g }"),
        Map::LogAddExp => any(
            "x z",
            "numbers::of_T::maximum(x, z) + math::ln_1p(math::exp(if x == z { 0.0 } else { -(x - z).abs() }))",
        ),
        Map::LogAddExpGrad => any("g x z", "math::sigmoid(x - z) * g"),
        Map::SmoothL1 => any(
            "x",
            "if x.abs() >= s0 { x.abs() - 0.5 * s0 } else { x * x / (2.0 * s0) }",
        ),
        Map::SmoothL1Grad => any(
            "g x",
            "if x.abs() >= s0 { g * x.signum() } else { g * (x / s0) }",
        ),
        _ => return None,
    })
}

impl Lowering<'_> {
    /// Loops over the output in the order of its memory.
    pub fn elementwise_nest(&self) -> Nest {
        let mut axes = axes(self.patterns());
        axes.sort_by_key(|axis| std::cmp::Reverse(axis.strides[self.output()].abs()));
        Nest::new('i', axes)
    }

    pub fn fill(&mut self) -> Lowered {
        let (nest, dtype) = (self.elementwise_nest(), self.dtype(0));
        let value = self.scalar(0, dtype);
        Ok(nest.around(&self.store(&index(&[&nest], 0), &value)?))
    }

    pub fn copy(&mut self) -> Lowered {
        let nest = self.elementwise_nest();
        let [from, to] =
            [0, 1].map(|it| format!("{}.offset({})", self.pointer(it), index(&[&nest], it)));
        self.may_overwrite(0);
        Ok(nest.around(&format!("{to}.write({from}.read());")))
    }

    pub fn map(&mut self, member: Map) -> Lowered {
        let Some((names, of_floats, of_integers)) = formulas(member) else {
            return match member {
                Map::Cast => self.cast(),
                _ => self.generate(member),
            };
        };
        let (nest, output) = (self.elementwise_nest(), self.output());
        let dtype = self.dtype(output - 1);
        let formula = match dtype {
            DType::Bool if member == Map::BitNot => "1 - x",
            DType::F64 if of_floats.contains("math::") => return self.lacks(dtype),
            _ if dtype.is_float() => of_floats,
            _ => of_integers,
        };
        let mut formula = formula.replace("T::", &format!("{}::", dtype.wide()));
        for (place, name) in ["s0", "s1", "s2"].into_iter().enumerate() {
            if formula.contains(name) {
                formula = formula.replace(name, &self.scalar(place, dtype));
            }
        }
        let mut body = String::new();
        for (input, name) in names.split(' ').enumerate() {
            if input < output {
                self.may_overwrite(input);
                put!(
                    body,
                    "let {name} = {};",
                    self.load(input, &index(&[&nest], input))
                );
            } else {
                put!(body, "let {name} = {};", self.scalar(0, dtype));
            }
        }
        body += &self.store(&index(&[&nest], output), &formula)?;
        Ok(nest.around(&body))
    }

    fn cast(&mut self) -> Lowered {
        let nest = self.elementwise_nest();
        let x = self.load(0, &index(&[&nest], 0));
        let value = match self.dtype(1) {
            DType::Bool => format!("i32::from({x} != 0 as {})", self.dtype(0).wide()),
            // Straight to the stored type, so that a float saturates at its limits.
            to => format!("{x} as {to}"),
        };
        self.may_overwrite(0);
        Ok(nest.around(&self.store(&index(&[&nest], 1), &value)?))
    }

    /// The members whose values depend on an element's place in C order.
    fn generate(&mut self, member: Map) -> Lowered {
        let (output, params) = (self.output(), MapParams::of(&self.task.params));
        let (dtype, places) = (self.dtype(output), self.pattern(output).to_contiguous());
        let nest = Nest::new('i', axes(self.patterns().chain([&places])));
        let place = index(&[&nest], output + 1);
        let key = match self.task.varying[2] {
            Some(formula) => self.parameter("key", "u64", Argument::Formula(formula, "u64")),
            None => params.key().to_string(),
        };
        let bits = format!("numbers::random_bits({key}, ({place}) as u64)");
        let value = match member {
            Map::Arange if dtype.is_float() => {
                let [start, step] = params.scalars().map(|it| text::float(it, DType::F64));
                format!("({start} + ({place}) as f64 * {step}) as {dtype}")
            }
            Map::Arange => {
                let [start, step] = params.scalars().map(|it| text::integer(it, DType::I64));
                format!("{start}.wrapping_add({step}.wrapping_mul(({place}) as i64)) as {dtype}")
            }
            _ if dtype != DType::F32 => return self.lacks(dtype),
            Map::Uniform => {
                let [low, high] = [0, 1].map(|place| self.scalar(place, dtype));
                format!("numbers::uniform({bits}, {low}, {high})")
            }
            Map::Normal => {
                let [mean, deviation] = [0, 1].map(|place| self.scalar(place, dtype));
                format!("{mean} + {deviation} * numbers::normal({bits})")
            }
            Map::Dropout => {
                let (x, scale) = (self.load(0, &index(&[&nest], 0)), self.scalar(0, dtype));
                let threshold = params.drop_threshold();
                format!("{x} * if {bits} >> 32 < {threshold} {{ 0.0 }} else {{ {scale} }}")
            }
            _ => return Err(self.task.name().into()),
        };
        Ok(nest.around(&self.store(&index(&[&nest], output), &value)?))
    }

    /// Sets bit `i % 8` of byte `i / 8` where element `i`, called `x`, meets `condition`.
    pub fn mark(&mut self, condition: &str) -> String {
        let (len, [a, y]) = (self.pattern(0).numel(), [0, 1].map(|it| self.pointer(it)));
        format!(
            "for (byte, eight) in slice({a}, {len}).chunks(8).enumerate() {{
                let mark = |bits: i8, &x| bits << 1 | i8::from({condition});
                {y}.add(byte).write(eight.iter().rev().fold(0, mark));
            }}"
        )
    }

    /// Copies the elements that [`mark`](Self::mark) marked, and zeroes the others.
    pub fn keep_marked(&mut self) -> String {
        let (len, [a, b, y]) = (
            self.pattern(0).numel(),
            [0, 1, 2].map(|it| self.pointer(it)),
        );
        self.may_overwrite(0);
        format!("numbers::keep_marked({a}, {b}, {y}, {len});")
    }
}
