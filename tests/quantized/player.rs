//! Plays the cases that `generate.py` and `gradients.py` write. The CUDA checker uses it too.

use std::path::{Path, PathBuf};

use demitasse::prelude::*;
use demitasse::quantized::{Gate, Layer, Lstm, Quantization, QuantizedTensor};
use demitasse::{ConvOptions, ConvTransposeOptions, Coordinates, Padding, PoolOptions};
use serde_json::{Value, from_value};

/// The cases of one file in the folder `$QUANTIZED_CASES`, or else in `committed`.
pub fn load(committed: &Path, file: &str) -> Vec<Value> {
    let folder = std::env::var_os("QUANTIZED_CASES").map_or(committed.into(), PathBuf::from);
    let text = std::fs::read_to_string(folder.join(file)).unwrap();
    let cases = text.lines().map(|line| serde_json::from_str(line).unwrap());
    cases.collect()
}

macro_rules! get {
    ($value:expr => $type:ty) => {
        from_value::<$type>($value.clone()).unwrap()
    };
}

fn tensor<'c>(ctx: &'c Context<'c>, value: &Value) -> Result<Tensor<'c>> {
    let (dims, data) = (get!(value["dims"] => Vec<usize>), &value["data"]);
    let bytes = |hex: &str| -> Vec<u8> {
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        (0..hex.len()).step_by(2).map(byte).collect()
    };
    let dtype = match value["dtype"].as_str().unwrap() {
        "float32" => return ctx.from_slice(&get!(data => Vec<f32>), dims),
        "int32" => return ctx.from_slice(&get!(data => Vec<i32>), dims),
        "int8" => DType::I8,
        "uint8" => DType::U8,
        _ => DType::Bool,
    };
    ctx.from_slice(&bytes(data.as_str().unwrap()), dims)?
        .cast(dtype)
}

/// That of the signed levels, if the value's are unsigned.
fn quantization(value: &Value) -> Quantization {
    let zero = get!(value["zero"] => i32) - if value["dtype"] == "uint8" { 128 } else { 0 };
    Quantization::new(
        value["scales"][0].as_f64().unwrap_or(1.0) as f32,
        zero as i8,
    )
}

fn quantized<'c>(ctx: &'c Context<'c>, value: &Value) -> Result<QuantizedTensor<'c>> {
    let (levels, scales) = (tensor(ctx, value)?, get!(value["scales"] => Vec<f32>));
    if levels.dtype() == DType::U8 {
        return QuantizedTensor::from_unsigned(&levels, scales[0], get!(value["zero"] => u8));
    }
    if scales.len() == 1 {
        return QuantizedTensor::new(levels, quantization(value));
    }
    let scales = ctx.from_slice(&scales, [scales.len()])?;
    QuantizedTensor::per_channel(levels, get!(value["axis"] => isize), scales, None)
}

/// The limits of a step's fused activation.
fn limits(step: &Value) -> (f32, f32) {
    let all = [
        (f32::MIN, f32::MAX),
        (0.0, f32::MAX),
        (-1.0, 1.0),
        (0.0, 6.0),
    ];
    all[step["activation"].as_u64().unwrap_or(0) as usize]
}

fn padding(step: &Value) -> Padding<2> {
    let sides = get!(step["padding"] => Option<[[usize; 2]; 2]>);
    sides.map_or(Padding::Same, |[before, after]| {
        Padding::sides(before, after)
    })
}

struct Player<'c> {
    ctx: &'c Context<'c>,
    /// The floats whose gradients the case lists, in its order. `None` if it lists none.
    tracked: Option<Vec<Tensor<'c>>>,
}

impl<'c> Player<'c> {
    fn operand(&mut self, value: &Value) -> Result<QuantizedTensor<'c>> {
        let operand = quantized(self.ctx, value)?;
        let Some(tracked) = &mut self.tracked else {
            return Ok(operand);
        };
        let reals = operand.dequantize()?.require_grad()?;
        tracked.push(reals.clone());
        reals.quantize(operand.quantization()?)
    }

    fn layer(
        &mut self,
        step: &Value,
        input: Quantization,
        output: Quantization,
    ) -> Result<Layer<'c>> {
        let weight = &quantized(self.ctx, &step["operands"][0])?;
        let bias = step["operands"].get(1).map(|bias| tensor(self.ctx, bias));
        let (bias, pair) = (bias.transpose()?, |key| get!(step[key] => [usize; 2]));
        let options = || {
            let options = ConvOptions::new()
                .stride(pair("stride"))
                .dilation(pair("dilation"));
            options
                .pad(padding(step))
                .groups(get!(step["groups"] => usize))
        };
        let bias = bias.as_ref();
        let mut layer = match step["op"].as_str().unwrap() {
            "dense" => Layer::dense(weight, bias, input, output),
            "conv2d" => Layer::conv2d(weight, bias, input, output, options()),
            "depthwise_conv2d" => Layer::depthwise_conv2d(weight, bias, input, output, options()),
            _ => {
                let options = ConvTransposeOptions::new().stride(pair("stride"));
                let options = options.dilation(pair("dilation")).pad(padding(step));
                Layer::conv_transpose2d(weight, bias, input, output, options)
            }
        }?;
        if let Some(tracked) = &mut self.tracked {
            layer.train_weight()?;
            bias.map(|_| layer.train_bias()).transpose()?;
            tracked.extend([layer.weight.clone()].into_iter().chain(layer.bias.clone()));
        }
        Ok(layer)
    }

    fn lstm(&self, step: &Value, x: &QuantizedTensor<'c>) -> Result<QuantizedTensor<'c>> {
        let [i, f, g, o] = [0, 1, 2, 3].map(|gate| -> Result<_> {
            let weight = |first: usize| quantized(self.ctx, &step["operands"][first + gate]);
            let bias = tensor(self.ctx, &step["operands"][8 + gate])?;
            Ok(Gate::new(weight(0)?, weight(4)?, bias))
        });
        let (scale, clip) = (
            get!(step["cell_scale"] => f32),
            get!(step["cell_clip"] => f32),
        );
        let (input, hidden) = (x.quantization()?, quantization(&step["y"]));
        let lstm = Lstm::new([i?, f?, g?, o?], input, hidden, scale, clip)?;
        // In two calls, to show that the state carries over.
        let (mut state, steps) = (lstm.zero_state(x.dims()[0])?, x.dims()[1]);
        let parts = [0..steps / 2, steps / 2..steps]
            .into_iter()
            .filter(|it| !it.is_empty());
        let parts = parts
            .map(|times| lstm.forward(&x.rearrange(|x| x.slice(1, times.clone()))?, &mut state));
        QuantizedTensor::concat(&parts.collect::<Result<Vec<_>>>()?, 1)
    }

    fn step(&mut self, step: &Value, x: &QuantizedTensor<'c>) -> Result<QuantizedTensor<'c>> {
        let (min, max) = limits(step);
        let (output, other) = (
            quantization(&step["y"]).clamp(min, max),
            &step["operands"][0],
        );
        let (pair, float) = (
            |key| get!(step[key] => [usize; 2]),
            |key| get!(step[key] => f32),
        );
        let pool = || {
            let options = PoolOptions::new(pair("kernel")).stride(pair("stride"));
            options.pad(padding(step)).count_include_pad(false)
        };
        let (axes, keep) = (|| get!(step["axes"] => Vec<isize>), step["keep"] == true);
        match step["op"].as_str().unwrap() {
            "dense" | "conv2d" | "depthwise_conv2d" | "conv_transpose2d" => {
                self.layer(step, x.quantization()?, output)?.forward(x)
            }
            "lstm" => self.lstm(step, x),
            "matmul" => x.matmul(&self.operand(other)?, output),
            "max_pool2d" => x.max_pool2d(pool())?.clamp(min, max),
            "avg_pool2d" => x.avg_pool2d(pool())?.clamp(min, max),
            "mean" => x.mean(axes(), keep, output),
            "sum" => x.sum(axes(), keep, output),
            "requantize" => x.requantize(output),
            "relu" => x.relu(output),
            "relu6" => x.clamp(0.0, 6.0),
            "leaky_relu" => x.leaky_relu(float("slope"), output),
            "abs" => x.abs(output),
            "elu" => x.elu(output),
            "rsqrt" => x.rsqrt(output),
            "hardswish" => x.hardswish(output),
            "sigmoid" => x.sigmoid(),
            "tanh" => x.tanh(),
            "softmax" => x.softmax(float("beta")),
            "log_softmax" => x.log_softmax(),
            "div" => x.div(&self.operand(other)?, output),
            "l2_normalize" => x.l2_normalize(),
            "add" => x.add(&self.operand(other)?, output),
            "sub" => x.sub(&self.operand(other)?, output),
            "mul" => x.mul(&self.operand(other)?, output),
            "squared_difference" => x.squared_difference(&self.operand(other)?, output),
            "prelu" => x.prelu(&self.operand(other)?, output),
            "pad" => x.pad(get!(step["amounts"] => Vec<[isize; 2]>)),
            op @ ("resize_bilinear" | "resize_nearest") => {
                let [_, height, width, _] = get!(step["y"]["dims"] => [usize; 4]);
                let coordinates = match step["coordinates"].as_str().unwrap() {
                    "half_pixel" => Coordinates::HalfPixel,
                    "align_corners" => Coordinates::AlignCorners,
                    _ => Coordinates::Asymmetric,
                };
                match op {
                    "resize_nearest" => x.resize_nearest([height, width], coordinates),
                    _ => x.resize_bilinear([height, width], coordinates),
                }
            }
            op => panic!("no operation {op}"),
        }
    }

    /// The result of the last step, as the case lists it.
    fn play(&mut self, case: &Value) -> Result<Tensor<'c>> {
        let (ctx, steps) = (self.ctx, case["steps"].as_array().unwrap());
        let last = steps.last().unwrap();
        let keys = |value| quantized(ctx, value)?.comparison_keys();
        let (x, other) = (&case["x"], &last["operands"][0]);
        let mut y = match last["op"].as_str().unwrap() {
            "quantize" => {
                return Ok(tensor(ctx, x)?
                    .quantize(quantization(&last["y"]))?
                    .levels()
                    .clone());
            }
            "dequantize" => return quantized(ctx, x)?.dequantize(),
            "less" => return keys(x)?.lt(keys(other)?),
            "equal" => return keys(x)?.eq(keys(other)?),
            "greater_equal" => return keys(x)?.ge(keys(other)?),
            _ => self.operand(x)?,
        };
        for step in steps {
            y = self.step(step, &y)?;
        }
        if self.tracked.is_some() {
            let seed: Vec<_> = (0..y.levels().numel())
                .map(|at| (at * 7 % 11) as f32 - 4.5)
                .collect();
            let seed = ctx.from_slice(&seed, y.dims())?;
            y.dequantize()?.mul(seed)?.sum_all()?.backward()?;
        }
        match last["y"]["dtype"] == "uint8" {
            true => y.to_unsigned(),
            false => Ok(y.levels().clone()),
        }
    }
}

/// Plays a case, and says what differs from its results.
pub fn check<'c>(ctx: &'c Context<'c>, case: &Value) -> Result<Option<String>> {
    let gradients = get!(case["gradients"] => Option<Vec<Vec<f32>>>);
    let tracked = gradients.as_ref().map(|_| Vec::new());
    let mut player = Player { ctx, tracked };
    let got = player.play(case)?;
    let wanted = tensor(ctx, &case["steps"].as_array().unwrap().last().unwrap()["y"])?;
    let values = |tensor: &Tensor| tensor.cast(DType::F32)?.to_vec::<f32>();
    if (got.dims(), got.dtype()) != (wanted.dims(), wanted.dtype()) {
        return Ok(Some(format!("dims {:?} of {}", got.dims(), got.dtype())));
    }
    let (got, wanted) = (values(&got)?, values(&wanted)?);
    if let Some(at) = (0..got.len()).find(|&at| got[at] != wanted[at]) {
        return Ok(Some(format!(
            "element {at} is {}, not {}",
            got[at], wanted[at]
        )));
    }
    let (tracked, gradients) = (
        player.tracked.unwrap_or_default(),
        gradients.unwrap_or_default(),
    );
    assert_eq!(tracked.len(), gradients.len());
    for (place, (tensor, wanted)) in tracked.iter().zip(gradients).enumerate() {
        let got = values(&tensor.grad()?)?;
        // The conformance cases' tolerance for f32, in units of the gradient's size.
        let tolerance = 1e-4 * wanted.iter().fold(0.0, |most: f32, it| most.max(it.abs()));
        let is_close = |at: usize| (got[at] - wanted[at]).abs() <= tolerance.max(1e-6);
        if let Some(at) = (0..wanted.len()).find(|&at| !is_close(at)) {
            let (got, wanted) = (got[at], wanted[at]);
            return Ok(Some(format!(
                "element {at} of gradient {place} is {got}, not {wanted}"
            )));
        }
    }
    Ok(None)
}
