//! Further operations, which are timed beside PyTorch alone. `pytorch.py` has their twins.

use demitasse::autograd::Backward;
use demitasse::nn::optim::Adam;
use demitasse::prelude::*;
use demitasse::{ConvOptions, Rng};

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
    softmax_columns(a: SQUARE) => a.softmax(0);
    embedding(w: [8192, 256], i: [4096]) [let i = whole(&i, 8192)?;] => w.embedding(&i);
    embedding_backward(w: [8192, 256], i: [4096], g: [4096, 256]) [let i = whole(&i, 8192)?;]
        => gradient([&w], &g, || w.embedding(&i));
    gather(a: SQUARE, i: SQUARE) [let i = whole(&i, 1024)?;] => a.gather(1, &i);
    concat(a: SQUARE, b: SQUARE) => Tensor::concat(&[&a, &b], 1);
    permute_heads(a: HEADS) => a.transpose(1, 2)?.contiguous();
    permute_channels(a: [8, 224, 224, 3]) => a.permute([0, 3, 1, 2])?.contiguous();
    mse_backward(a: SQUARE, b: SQUARE) [let one = a.context().ones([])?.cast(a.dtype())?;]
        => gradient([&a], &one, || a.mse_loss(&b));
    bce_backward(a: SQUARE, b: SQUARE) [let (one, b) = (a.context().ones([])?.cast(a.dtype())?, b.abs()?);]
        => gradient([&a], &one, || a.bce_with_logits(&b));
    cross_entropy_backward(a: [256, 8192], i: [256])
        [let (one, i) = (a.context().ones([])?.cast(a.dtype())?, whole(&i, 8192)?);]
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
};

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
