//! Operations on levels, whose every bit must be the portable kernels'.

use demitasse_core::device::{Kind, Levels};
use demitasse_core::quantized::onnx::{self, Product, Scaling};
use demitasse_core::quantized::{Layer, Quantization, QuantizedTensor};
use demitasse_core::{ConvOptions, DType, Padding, PoolOptions, Result, Tensor};

use super::scene::{Comparison, Scene, devices};
use crate::Cpu;
use crate::integer::IntegerKernels;

/// Numbers of channels on both sides of every quad, vector and panel.
const CHANNELS: &[usize] = &[1, 2, 3, 4, 5, 8, 9, 12, 16, 17, 31, 33, 48, 64, 67];

/// Compares each set of integer kernels that this processor has, and plain arrays.
fn compare(cases: u64, kinds: fn(Kind) -> bool, compute: impl Fn(&mut Scene<'_>) -> Result) {
    let cpus = devices();
    let sets = cpus[0].isa.into_iter().flat_map(IntegerKernels::available);
    let with = |kernels| Cpu {
        integer_kernels: Some(kernels),
        ..cpus[0].clone()
    };
    let plain = cpus.iter().filter(|cpu| cpu.isa.is_none()).cloned();
    exact(cases, kinds).run_on(&Vec::from_iter(sets.map(with).chain(plain)), compute);
}

/// The same for ONNX's operators, which have kernels with no vectors too.
fn compare_fused(cases: u64, kinds: fn(Kind) -> bool, compute: impl Fn(&mut Scene<'_>) -> Result) {
    compare(cases, kinds, &compute);
    exact(cases, kinds).run_on(&[Cpu::portable()], compute);
}

fn exact(cases: u64, kinds: fn(Kind) -> bool) -> Comparison {
    Comparison {
        cases,
        dtypes: &[DType::F32],
        kinds,
        roundings: 0.0,
        sums: false,
    }
}

impl<'c> Scene<'c> {
    /// Random bytes, or else only the extremes, whose pairs of products overflow 16 bits.
    fn levels(&mut self, dtype: DType, dims: &[usize]) -> Result<Tensor<'c>> {
        let (style, least) = (
            self.rng.u8(..6),
            if dtype == DType::U8 { 0.0 } else { -128.0 },
        );
        let values = (0..dims.iter().product()).map(|_: usize| match style {
            0 => 0,
            1 => u8::MAX,
            2 => self.pick(&[0, u8::MAX]),
            _ => self.rng.u8(..),
        });
        let values = Vec::from_iter(values.map(|byte| least + f64::from(byte)));
        self.laid_out(dtype, dims, &values)
    }

    fn numbers(
        &mut self,
        dtype: DType,
        len: usize,
        draw: impl Fn(&mut Self) -> f64,
    ) -> Result<Tensor<'c>> {
        let values = Vec::from_iter((0..len).map(|_| draw(self)));
        self.laid_out(dtype, &[len], &values)
    }

    /// A scale within a few octaves of `usual`, or now and then far from it. Powers of two make ties.
    fn scale(&mut self, usual: f64) -> f64 {
        let octaves = if self.rng.u8(..8) == 0 {
            self.rng.i32(-30..9)
        } else {
            self.rng.i32(-2..2)
        };
        let fraction = if self.rng.bool() { 0.0 } else { self.rng.f64() };
        (usual.log2().round() + f64::from(octaves) + fraction).exp2()
    }

    fn quantization(&mut self, scale: f64) -> Quantization {
        let any = self.rng.i8(..);
        let mut it = Quantization::new(scale as f32, self.pick(&[-128, 127, 0, any, any]));
        if self.rng.u8(..3) == 0 {
            it.clip = [self.rng.i8(..0), self.rng.i8(0..)];
        }
        it
    }

    fn quantized(&mut self, dims: &[usize], scale: f64) -> Result<QuantizedTensor<'c>> {
        QuantizedTensor::new(self.levels(DType::I8, dims)?, self.quantization(scale))
    }

    /// Mostly of the size of a sum, and now and then so large that the sum wraps.
    fn bias(&mut self, len: usize) -> Result<Tensor<'c>> {
        self.numbers(DType::I32, len, |it| {
            let usual = it.rng.i32(-20_000..20_000);
            let rare = it.pick(&[i32::MIN, i32::MAX, usual << 15]);
            f64::from(if it.rng.u8(..10) == 0 { rare } else { usual })
        })
    }

    /// The height and width of an input and of a kernel, with strides, dilations and padding that fit them.
    fn windows(&mut self) -> ([[usize; 2]; 4], Padding<2>) {
        let mut pair = |choices: &[usize]| [self.pick(choices), self.pick(choices)];
        let (kernel, stride, dilation) = (
            pair(&[1, 1, 2, 3, 3]),
            pair(&[1, 1, 2, 3]),
            pair(&[1, 1, 1, 2]),
        );
        let (spare, before, after) = (pair(&[0, 1, 2, 4, 6]), pair(&[0, 1, 3]), pair(&[0, 1, 4]));
        let size = [0, 1].map(|axis| (kernel[axis] - 1) * dilation[axis] + 1 + spare[axis]);
        let padding = self.pick(&[
            Padding::sides([0; 2], [0; 2]),
            Padding::Same,
            Padding::sides(before, after),
        ]);
        ([size, kernel, stride, dilation], padding)
    }

    /// The dims of an input and of `[outputs, height, width, channels / groups]`, with their options.
    fn convolution(&mut self, is_depthwise: bool) -> ([usize; 4], [usize; 4], ConvOptions<2>) {
        let ([size, kernel, stride, dilation], padding) = self.windows();
        let (groups, depth, width) = match self.rng.u8(..4) {
            0 if is_depthwise => (self.rng.usize(1..4), 1, self.pick(&[2, 8, 17])),
            _ if is_depthwise => (self.pick(CHANNELS), 1, 1),
            0 => (
                self.rng.usize(2..4),
                self.rng.usize(1..9),
                self.pick(&[1, 5, 17]),
            ),
            _ => (1, self.pick(&CHANNELS[..10]), self.pick(CHANNELS)),
        };
        let options = ConvOptions::new()
            .stride(stride)
            .dilation(dilation)
            .pad(padding);
        (
            [self.rng.usize(1..4), size[0], size[1], groups * depth],
            [groups * width, kernel[0], kernel[1], depth],
            options.groups(groups),
        )
    }

    /// Weights whose scales bring sums of their terms to about the range of levels.
    fn weights(&mut self, dims: &[usize], axis: usize) -> Result<QuantizedTensor<'c>> {
        let levels = self.levels(DType::I8, dims)?;
        let usual = 0.01 / ((levels.numel() / dims[axis]) as f64).sqrt();
        if self.rng.u8(..3) == 0 {
            let zero = if dims.len() == 2 { self.rng.i8(..) } else { 0 };
            return QuantizedTensor::new(levels, Quantization::new(self.scale(usual) as f32, zero));
        }
        let scales = self.numbers(DType::F32, dims[axis], |it| it.scale(usual))?;
        QuantizedTensor::per_channel(levels, axis as isize, scales, None)
    }

    fn check_levels(&mut self, result: QuantizedTensor<'c>) -> Result {
        self.check(result.levels().clone());
        Ok(())
    }
}

#[test]
fn layers_give_the_portable_levels() {
    compare(
        60,
        |kind| matches!(kind, Kind::Quantized(_)),
        |it| {
            let (form, finer) = (
                it.each(&["dense", "conv", "depthwise"]),
                it.pick(&[1.0, 1.0, 1.0, 1e-4]),
            );
            let ([batch, height, width, channels], [outputs, rows, columns, depth], options) =
                it.convolution(form == "depthwise");
            let (output, bias) = (it.quantization(finer), it.bias(outputs)?);
            let bias = Some(&bias).filter(|_| it.rng.bool());
            let x = match form {
                "dense" => {
                    let dims = [it.pick(&[1, 2, 7, 25]), it.pick(&[1, 3, 16, 63, 64, 70])];
                    it.quantized(&dims, 1.0)?
                }
                _ => it.quantized(&[batch, height, width, channels], 1.0)?,
            };
            let input = x.quantization()?;
            let layer = match form {
                "dense" => Layer::dense(
                    &it.weights(&[outputs, x.dims()[1]], 0)?,
                    bias,
                    input,
                    output,
                ),
                "conv" => Layer::conv2d(
                    &it.weights(&[outputs, rows, columns, depth], 0)?,
                    bias,
                    input,
                    output,
                    options,
                ),
                _ => Layer::depthwise_conv2d(
                    &it.weights(&[1, rows, columns, outputs], 3)?,
                    bias,
                    input,
                    output,
                    options,
                ),
            };
            it.check_levels(layer?.forward(&x)?)
        },
    );
}

/// Enough windows for several bands, which begin and end within images.
#[test]
fn bands_meet_exactly() {
    compare(
        3,
        |kind| matches!(kind, Kind::Quantized(_)),
        |it| {
            let (dims, stride) =
                it.each(&[([3, 9, 9, 2], 1), ([30, 5, 5, 1], 3), ([2, 54, 40, 1], 1)]);
            let (x, weight) = (
                it.quantized(&dims, 1.0)?,
                it.weights(&[2, 2, 2, dims[3]], 0)?,
            );
            let options = ConvOptions::new().stride([stride; 2]).padding([1; 2]);
            let layer = Layer::conv2d(
                &weight,
                None,
                x.quantization()?,
                Quantization::new(1.0, 3),
                options,
            )?;
            it.check_levels(layer.forward(&x)?)
        },
    );
}

#[test]
fn onnx_products_equal_their_parts() {
    compare_fused(
        48,
        |kind| kind == Kind::Levels(Levels::Product),
        |it| {
            let [of_x, of_weight, of_result] = [(); 3].map(|()| it.pick(&[DType::U8, DType::I8]));
            let form = it.each(&["matmul", "conv", "matmul", "depthwise"]);
            let (input, weight, options) = it.convolution(form == "depthwise");
            let (outputs, depth) = (weight[0], it.pick(&[1, 3, 16, 63, 64, 70]));
            let [zeros, scales] = [(); 2].map(|()| it.pick(&[1, outputs]));
            let float_bias = it.numbers(DType::F32, outputs, |it| 20.0 * it.value())?;
            let biases = [None, Some(it.bias(outputs)?), Some(float_bias)];
            let scaling = Scaling {
                multipliers: it.numbers(DType::F32, scales, |it| it.scale(0.002))?,
                bias: biases[it.rng.usize(..3)].clone(),
                output_zero: Some(it.levels(of_result, &[1])?).filter(|_| it.rng.bool()),
            };
            let product = Product {
                input_zero: Some(it.levels(of_x, &[1])?).filter(|_| it.rng.u8(..4) > 0),
                weight_zero: Some(it.levels(of_weight, &[zeros])?).filter(|_| it.rng.bool()),
                scaling: Some(scaling).filter(|_| it.rng.u8(..3) > 0),
            };
            let result = match form {
                "matmul" => {
                    let x = it.levels(of_x, &[input[0], input[1], depth])?;
                    product.matmul(&x, &it.levels(of_weight, &[depth, outputs])?)
                }
                _ => product.conv2d(
                    &it.levels(of_x, &input)?,
                    &it.levels(of_weight, &weight)?,
                    options,
                ),
            };
            it.check(result?);
            Ok(())
        },
    );
}

#[test]
fn arithmetic_gives_the_portable_levels() {
    compare(
        45,
        |kind| matches!(kind, Kind::Levels(_)),
        |it| {
            let dims = it.dims(600, &[4099]);
            let (scales, dims) = (
                [(); 2].map(|()| it.scale(1.0)),
                [(); 2].map(|()| it.broadcast(&dims)),
            );
            let (a, b) = (
                it.quantized(&dims[0], scales[0])?,
                it.quantized(&dims[1], scales[1])?,
            );
            let coarser = it.pick(&[1e-5, 0.5, 1.0, 1.7, 2.0, 1e3]);
            let sum = it.quantization(scales[0].max(scales[1]) * coarser);
            let product = it.quantization(scales[0] * scales[1] * coarser.powi(2) * 64.0);
            it.check_levels(match it.each(&['+', '-', '*']) {
                '+' => a.add(&b, sum)?,
                '-' => a.sub(&b, sum)?,
                _ => a.mul(&b, product)?,
            })
        },
    );
}

#[test]
fn conversions_round_as_the_portable_kernels_do() {
    compare_fused(
        24,
        |kind| matches!(kind, Kind::Levels(_)),
        |it| {
            it.special = 0.2;
            let (len, scale) = (it.pick(&[1, 15, 64, 203]), it.scale(0.02));
            // Half of these lie halfway between two levels.
            let reals = it.numbers(DType::F32, len, |it| match it.rng.bool() {
                true => it.value(),
                false => (f64::from(it.rng.i16(-300..300)) + 0.5) * scale,
            })?;
            let levels = reals.quantize(it.quantization(scale))?;
            it.check(levels.dequantize()?);
            let (dtype, scale) = (
                it.pick(&[DType::U8, DType::I8]),
                it.ctx.from_slice(&[scale as f32], [])?,
            );
            let zero = it.levels(dtype, &[1])?;
            it.check(onnx::quantize(&reals, &scale, &zero)?);
            it.check_levels(levels)
        },
    );
}

#[test]
fn pools_and_means_give_the_portable_levels() {
    compare(
        48,
        |kind| matches!(kind, Kind::Levels(_)),
        |it| {
            let ([size, kernel, stride, dilation], _) = it.windows();
            let dims = [
                it.rng.usize(1..3),
                size[0],
                size[1],
                it.pick(&CHANNELS[2..]),
            ];
            let (x, scale) = (it.quantized(&dims, 1.0)?, it.scale(1.0).max(1e-8));
            let padding = it.pick(&[Padding::sides([0; 2], [0; 2]), Padding::Same]);
            let options = PoolOptions::new(kernel)
                .stride(stride)
                .pad(padding)
                .ceil_mode(it.rng.bool());
            let output = it.quantization(scale);
            let result = match it.each(&["max", "average", "mean", "sum"]) {
                "max" => x.max_pool2d(options.dilation(dilation)),
                "average" => x.avg_pool2d(options.count_include_pad(it.rng.bool())),
                "mean" => x.mean([1, 2], false, output),
                _ => x.sum([2], true, output),
            };
            it.check_levels(result?)
        },
    );
}
