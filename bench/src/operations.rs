//! Further operations, which are timed beside PyTorch alone. `pytorch.py` has their twins.

use demitasse::autograd::Backward;
use demitasse::nn::optim::Adam;
use demitasse::nn::{Gru, Lstm, Recurrent};
use demitasse::prelude::*;
use demitasse::{
    AttentionOptions, BceOptions, ClassLossOptions, ConvOptions, ConvTransposeOptions, CtcOptions,
    InterpolateOptions, Interpolation, PadMode, PoolOptions, Reduction, Rng,
};

use crate::workload::{Work, Workload};

/// A run of an operation, whose operands are ready.
pub type Run<'c> = Box<dyn FnMut() -> Result<Tensor<'c>> + 'c>;

pub struct Operation {
    pub name: &'static str,
    /// The dims of its inputs, whose values are from -1 to 1.
    dims: &'static [&'static [usize]],
    pub prepare: for<'c> fn(&[Tensor<'c>]) -> Result<Run<'c>>,
}

impl PartialEq for Operation {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl std::fmt::Debug for Operation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name)
    }
}

/// Each line is `name(input: dims, ..) [setup] => what is timed;`.
macro_rules! operations {
    ($($name:ident($($input:ident: $dims:expr),*) $([$($setup:tt)*])? => $timed:expr;)*) => {
        &[$(Operation {
            name: stringify!($name),
            dims: &[$(&$dims),*],
            prepare: |inputs| {
                let mut inputs = inputs.iter().cloned();
                $(let $input = inputs.next().expect("there are dims for each input");)*
                $($($setup)*)?
                Ok(Box::new(move || $timed))
            },
        }),*]
    };
}

const SQUARE: [usize; 2] = [1024, 1024];
const IMAGES: [usize; 4] = [32, 32, 32, 32];
/// The batch, heads, positions and features of attention.
const HEADS: [usize; 4] = [8, 8, 128, 64];
const LONG: [usize; 4] = [1, 6, 1500, 64];
/// The last layer of a language model.
const WORDS: [usize; 2] = [50_257, 768];
/// Images, and the same at twice the size.
const SMALL: [usize; 4] = [8, 32, 32, 32];
const LARGE: [usize; 4] = [8, 32, 64, 64];
/// The time, batch and features of a recurrent layer's input and output.
const FRAMES: [usize; 3] = [50, 16, 128];

const NEAREST: InterpolateOptions<2> = InterpolateOptions::scale_factor([2.0; 2]);
const BILINEAR: InterpolateOptions<2> = NEAREST.mode(Interpolation::Linear);

const OPERATIONS: &[Operation] = operations! {
    add_row(a: SQUARE, b: [1024]) => a.add(&b);
    add_column(a: SQUARE, b: [1024, 1]) => a.add(&b);
    add_short_rows(a: [1 << 18, 3], b: [3]) => a.add(&b);
    add_channel(a: IMAGES, b: [32, 1, 1]) => a.add(&b);
    add_i32(a: SQUARE, b: SQUARE) [let (a, b) = (whole(&a, 256)?, whole(&b, 256)?);] => a.add(&b);
    compare(a: SQUARE, b: SQUARE) => a.lt(&b);
    compare_scalar(a: SQUARE) => a.gt(0);
    where_cond(a: SQUARE, b: SQUARE) [let mask = a.gt(0)?;] => mask.where_cond(&a, &b);
    masked_fill(a: [64, 128, 128], b: [128, 128]) [let mask = b.gt(0)?;] => a.masked_fill(&mask, -9);
    cast_u8(a: SQUARE) [let a = whole(&a, 256)?.cast(DType::U8)?;] => a.cast(DType::F32);
    pow_scalar(a: SQUARE) [let a = a.abs()?;] => a.powf(1.7);
    pow_cube(a: SQUARE) => a.pow(3);
    sin(a: SQUARE) [let a = a.mul(8)?;] => a.sin();
    cos(a: SQUARE) [let a = a.mul(8)?;] => a.cos();
    gelu(a: SQUARE) => a.gelu();
    random_uniform(a: SQUARE) [let mut rng = Rng::new(1);] => a.fill_uniform(0.0, 1.0, &mut rng).map(|()| a.clone());
    random_normal(a: SQUARE) [let mut rng = Rng::new(1);] => a.fill_normal(0.0, 1.0, &mut rng).map(|()| a.clone());
    random_dropout(a: SQUARE) [let mut rng = Rng::new(1);] => a.dropout(0.1, &mut rng);
    sum_all(a: SQUARE) [let a = a.abs()?;] => a.sum_all();
    sum_short_rows(a: [1 << 17, 8]) => a.sum([1], false);
    sum_short_columns(a: [1 << 17, 8]) => a.sum([0], false);
    max_rows(a: SQUARE) => a.max([1], false);
    var_rows(a: SQUARE) => a.var([1], false, 1);
    argmax_rows(a: SQUARE) => a.argmax(1, false);
    argmax_columns(a: SQUARE) => a.argmax(0, false);
    cumsum_rows(a: SQUARE) => a.cumsum(1);
    cumsum_columns(a: SQUARE) => a.cumsum(0);
    softmax_short_rows(a: [1 << 16, 10]) => a.softmax(1);
    sum_rows_of_4(a: [1 << 16, 4]) => a.sum([1], false);
    softmax_rows_of_10(a: [4096, 10]) => a.softmax(1);
    softmax_columns(a: SQUARE) => a.softmax(0);
    embedding(w: [8192, 256], i: [4096]) [let i = whole(&i, 8192)?;] => w.embedding(&i);
    embedding_backward(w: [8192, 256], i: [4096], g: [4096, 256]) [let i = whole(&i, 8192)?;]
        => gradient([&w], &g, || w.embedding(&i));
    gather(a: SQUARE, i: SQUARE) [let i = whole(&i, 1024)?;] => a.gather(1, &i);
    concat(a: SQUARE, b: SQUARE) => Tensor::concat(&[&a, &b], 1);
    permute_heads(a: HEADS) => a.transpose(1, 2)?.contiguous();
    permute_channels(a: [8, 224, 224, 3]) => a.permute([0, 3, 1, 2])?.contiguous();
    mse_backward(a: SQUARE, b: SQUARE) [let one = one_like(&a)?;]
        => gradient([&a], &one, || a.mse_loss(&b));
    bce_backward(a: SQUARE, b: SQUARE) [let (one, b) = (one_like(&a)?, b.abs()?);]
        => gradient([&a], &one, || a.bce_with_logits(&b));
    cross_entropy_backward(a: [256, 8192], i: [256])
        [let (one, i) = (one_like(&a)?, whole(&i, 8192)?);]
        => gradient([&a], &one, || a.cross_entropy(&i));
    layer_norm(x: [4096, 256], w: [256], b: [256]) => x.layer_norm(w.dims(), Some(&w), Some(&b), 1e-5);
    layer_norm_backward(x: [4096, 256], w: [256], b: [256], g: [4096, 256])
        => gradient([&x, &w, &b], &g, || x.layer_norm(w.dims(), Some(&w), Some(&b), 1e-5));
    batch_norm_backward(x: IMAGES, w: [32], b: [32], g: IMAGES)
        => gradient([&x, &w, &b], &g, || x.batch_norm(Some(&w), Some(&b), 1e-5));
    avg_pool_backward(x: IMAGES, g: [32, 32, 16, 16]) => gradient([&x], &g, || x.avg_pool2d(2, 2));
    conv_pointwise(x: [8, 128, 28, 28], w: [128, 128, 1, 1]) => x.conv2d(&w, None, ConvOptions::new());
    conv_strided(x: [8, 64, 56, 56], w: [64, 64, 3, 3]) => x.conv2d(&w, None, ConvOptions::new().stride(2).padding(1));
    attention_scores(q: HEADS, k: HEADS) => q.matmul(&k.transpose(2, 3)?);
    attention_backward(q: HEADS, k: HEADS, v: HEADS, g: HEADS)
        => gradient([&q, &k, &v], &g, || q.matmul(&k.transpose(2, 3)?)?.mul(0.125)?.softmax(-1)?.matmul(&v));
    matmul_small_batches(a: [4096, 8, 8], b: [4096, 8, 8]) => a.matmul(&b);
    adam(p: SQUARE, g: SQUARE) [
        let model = [p.require_grad()?];
        Backward::of(&p).seed(&g).run()?;
        let mut adam = Adam::new(&model, 0.01)?;
    ] => adam.step(&model).map(|()| p.clone());
    add_f64(a: SQUARE, b: SQUARE) [let [a, b] = cast([a, b], DType::F64)?;] => a.add(&b);
    exp_f64(a: SQUARE) [let [a] = cast([a], DType::F64)?;] => a.exp();
    matmul_f64(a: [512, 512], b: [512, 512]) [let [a, b] = cast([a, b], DType::F64)?;] => a.matmul(&b);
    add_f16(a: SQUARE, b: SQUARE) [let [a, b] = cast([a, b], DType::F16)?;] => a.add(&b);
    add_bf16(a: SQUARE, b: SQUARE) [let [a, b] = cast([a, b], DType::BF16)?;] => a.add(&b);
    softmax_bf16(a: SQUARE) [let [a] = cast([a], DType::BF16)?;] => a.softmax(1);
    matmul_bf16(a: [256, 256], b: [256, 256]) [let [a, b] = cast([a, b], DType::BF16)?;] => a.matmul(&b);
    linear_1_row(x: [1, 768], w: WORDS) => x.linear(&w, None);
    linear_2_rows(x: [2, 768], w: WORDS) => x.linear(&w, None);
    linear_16_rows(x: [16, 768], w: WORDS) => x.linear(&w, None);
    linear_2_rows_transposed(x: [2, 768], w: [WORDS[1], WORDS[0]]) => x.matmul(&w);
    linear_1_row_bf16(x: [1, 768], w: WORDS) [let [x, w] = cast([x, w], DType::BF16)?;] => x.linear(&w, None);
    linear_bf16(x: [296, 768], w: [3072, 768]) [let [x, w] = cast([x, w], DType::BF16)?;] => x.linear(&w, None);
    linear_f16(x: [296, 768], w: [3072, 768]) [let [x, w] = cast([x, w], DType::F16)?;] => x.linear(&w, None);
    attention_long(q: LONG, k: LONG, v: LONG) => q.scaled_dot_product_attention(&k, &v, AttentionOptions::new());
    attention_long_causal(q: LONG, k: LONG, v: LONG)
        => q.scaled_dot_product_attention(&k, &v, AttentionOptions::new().causal());

    cast_to_i8(a: SQUARE) [let a = a.mul(64)?;] => a.cast(DType::I8);
    clamp_i32(a: SQUARE) [let a = whole(&a, 256)?;] => a.clamp(10, 200);
    remainder(a: SQUARE) [let a = a.mul(8)?;] => a.remainder(0.75);
    atan2(a: SQUARE, b: SQUARE) => a.atan2(&b);
    logaddexp(a: SQUARE, b: SQUARE) => a.logaddexp(&b);
    gelu_tanh(a: SQUARE) => a.gelu_tanh();
    gelu_tanh_backward(a: SQUARE, g: SQUARE) => gradient([&a], &g, || a.gelu_tanh());
    hardswish(a: SQUARE) [let a = a.mul(4)?;] => a.hardswish();
    hardswish_backward(a: SQUARE, g: SQUARE) [let a = a.mul(4)?;] => gradient([&a], &g, || a.hardswish());
    hardsigmoid_backward(a: SQUARE, g: SQUARE) [let a = a.mul(4)?;] => gradient([&a], &g, || a.hardsigmoid());
    relu6_backward(a: SQUARE, g: SQUARE) [let a = a.mul(8)?;] => gradient([&a], &g, || a.relu6());
    elu_backward(a: SQUARE, g: SQUARE) => gradient([&a], &g, || a.elu(1.0));
    prelu_backward(x: IMAGES, w: [32], g: IMAGES) => gradient([&x, &w], &g, || x.prelu(&w));
    glu_backward(a: SQUARE, g: [1024, 512]) => gradient([&a], &g, || a.glu(1));
    rms_norm(x: [4096, 256], w: [256]) => x.rms_norm([256], Some(&w), 1e-5);
    rms_norm_backward(x: [4096, 256], w: [256], g: [4096, 256])
        => gradient([&x, &w], &g, || x.rms_norm([256], Some(&w), 1e-5));
    group_norm(x: IMAGES, w: [32], b: [32]) => x.group_norm(8, Some(&w), Some(&b), 1e-5);
    group_norm_backward(x: IMAGES, w: [32], b: [32], g: IMAGES)
        => gradient([&x, &w, &b], &g, || x.group_norm(8, Some(&w), Some(&b), 1e-5));
    normalize(x: [4096, 256]) => x.normalize(2.0, 1, 1e-12);
    cosine_backward(a: [4096, 256], b: [4096, 256], g: [4096])
        => gradient([&a, &b], &g, || a.cosine_similarity(&b, 1, 1e-8));
    smoothed_labels_backward(a: [256, 4096], i: [256]) [
        let (one, i) = (one_like(&a)?, whole(&i, 4096)?);
        let options = ClassLossOptions::new().label_smoothing(0.1);
    ] => gradient([&a], &one, || a.cross_entropy_with(&i, options));
    smooth_l1_backward(a: SQUARE, b: SQUARE) [let one = one_like(&a)?;]
        => gradient([&a], &one, || a.smooth_l1_loss(&b, 1.0, Reduction::Mean));
    kl_div_backward(a: SQUARE, b: SQUARE) [let (one, b) = (one_like(&a)?, b.abs()?);]
        => gradient([&a], &one, || a.kl_div(&b, false, Reduction::BatchMean));
    weighted_bce_backward(a: SQUARE, b: SQUARE, w: [1024]) [let (one, b, w) = (one_like(&a)?, b.abs()?, w.abs()?);]
        => gradient([&a], &one, || a.bce_with_logits_with(&b, BceOptions::new().pos_weight(&w)));
    ctc_backward(a: [100, 16, 33], i: [16, 20]) [
        let (one, labels, ctx) = (one_like(&a)?, whole(&i, 32)?.add(1)?, a.context());
        let (frames, lengths) = (ctx.from_slice(&[100; 16], [16])?, ctx.from_slice(&[20; 16], [16])?);
    ] => gradient([&a], &one, || a.log_softmax(2)?.ctc_loss(&labels, &frames, &lengths, CtcOptions::new()));
    pad_constant(x: IMAGES) => x.pad_constant([[1, 1]; 2], 0.5);
    pad_reflect_backward(x: IMAGES, g: [32, 32, 34, 34])
        => gradient([&x], &g, || x.pad_with([[1, 1]; 2], PadMode::Reflect));
    resize_nearest(x: SMALL) => x.interpolate(NEAREST);
    resize_bilinear(x: SMALL) => x.interpolate(BILINEAR);
    resize_bilinear_backward(x: SMALL, g: LARGE) => gradient([&x], &g, || x.interpolate(BILINEAR));
    conv_transpose_backward(x: [4, 32, 16, 16], w: [32, 32, 4, 4], g: [4, 32, 32, 32])
        [let options = ConvTransposeOptions::new().stride(2).padding(1);]
        => gradient([&x, &w], &g, || x.conv_transpose2d(&w, None, options));
    padded_max_pool_backward(x: LARGE, g: SMALL)
        => gradient([&x], &g, || x.max_pool2d_with(PoolOptions::new(3).stride(2).padding(1)));
    padded_avg_pool_backward(x: SMALL, g: SMALL)
        => gradient([&x], &g, || x.avg_pool2d_with(PoolOptions::new(3).stride(1).padding(1)));
    adaptive_pool(x: IMAGES) => x.adaptive_avg_pool2d(7);
    sort(a: [256, 1024]) => a.sort(1, false).map(|(values, _)| values);
    topk(a: [32, 32768]) => a.topk(40, 1, true).map(|(values, _)| values);
    scatter(a: SQUARE, i: [1024, 1], b: [1024, 1]) [let i = whole(&i, 1024)?;] => a.scatter(1, &i, &b);
    one_hot(i: [4096]) [let i = whole(&i, 256)?;] => i.one_hot(256);
    tril(a: SQUARE) => a.tril(0);
    roll(a: SQUARE) => a.roll(3, 1);
    repeat_interleave(a: [1024, 512]) => a.repeat_interleave(2, 1);
    gru_backward(x: FRAMES, g: FRAMES, w: [384, 128], u: [384, 128], b: [384])
        [let (gru, [w, u, b]): (Gru<'_>, _) = recurrent([w, u, b])?;]
        => gradient([&x, &w, &u, &b], &g, || Ok(gru.forward(&x, None)?.0));
    lstm(x: FRAMES, w: [512, 128], u: [512, 128], b: [512])
        [let (lstm, _): (Lstm<'_>, _) = recurrent([w, u, b])?;] => Ok(lstm.forward(&x, None)?.0);
    lstm_backward(x: FRAMES, g: FRAMES, w: [512, 128], u: [512, 128], b: [512])
        [let (lstm, [w, u, b]): (Lstm<'_>, _) = recurrent([w, u, b])?;]
        => gradient([&x, &w, &u, &b], &g, || Ok(lstm.forward(&x, None)?.0));
};

fn one_like<'c>(x: &Tensor<'c>) -> Result<Tensor<'c>> {
    x.context().ones([])?.cast(x.dtype())
}

/// A layer with its parameters: an eighth of these two weights, and of this bias for both biases.
fn recurrent<const GATES: usize>(
    mut parameters: [Tensor<'_>; 3],
) -> Result<(Recurrent<'_, GATES, 1>, [Tensor<'_>; 3])> {
    for parameter in &mut parameters {
        *parameter = parameter.div(8)?;
    }
    let [w, u, b] = &parameters.clone();
    let mut layer = Recurrent::new(w.context(), w.dim(1)?, u.dim(1)?, &mut Rng::new(1))?;
    let mut given = [w, u, b, b].into_iter();
    layer.visit_mut(|_, parameter| {
        parameter.clone_from(given.next().expect("a layer has four parameters"));
        Ok(())
    })?;
    Ok((layer, parameters))
}

/// Integers below `count`, which is a power of two so that every float dtype gives the same.
fn whole<'c>(x: &Tensor<'c>, count: i32) -> Result<Tensor<'c>> {
    x.abs()?.mul(count)?.cast(DType::I32)?.minimum(count - 1)
}

fn cast<const N: usize>(mut tensors: [Tensor<'_>; N], dtype: DType) -> Result<[Tensor<'_>; N]> {
    for tensor in &mut tensors {
        *tensor = tensor.cast(dtype)?;
    }
    Ok(tensors)
}

/// Runs `forward` and its backward pass, and gives the first input's gradient.
fn gradient<'c, const N: usize>(
    inputs: [&Tensor<'c>; N],
    seed: &Tensor<'c>,
    forward: impl Fn() -> Result<Tensor<'c>>,
) -> Result<Tensor<'c>> {
    for input in inputs {
        input.require_grad()?;
    }
    Ok(Backward::of(&forward()?).seed(seed).grad(inputs)?[0].clone())
}

pub fn workloads() -> Vec<Workload> {
    let workload =
        |each: &'static Operation| Workload::new(each.name, Work::Other(each), each.dims);
    OPERATIONS.iter().map(workload).collect()
}
