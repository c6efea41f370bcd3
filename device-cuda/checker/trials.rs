//! Computations whose sizes reach each way of launching, and the operations that no other suite has.

use demitasse::autograd::grad;
use demitasse::prelude::*;
use demitasse::{ConvOptions, Padding, PoolOptions, Rng};

use crate::random;

pub struct Trial {
    pub name: &'static str,
    pub inputs: &'static [&'static [usize]],
    pub run: for<'c> fn(&[Tensor<'c>]) -> Result<Tensor<'c>>,
}

macro_rules! trials {
    ($($name:literal $($dims:tt)by* => |$($x:ident),*| $body:expr;)*) => {
        pub const TRIALS: &[Trial] = &[$(Trial {
            name: $name,
            inputs: &[$(&$dims),*],
            run: |inputs| {
                let [$($x),*] = inputs else { unreachable!() };
                $body
            },
        }),*];
    };
}

/// Random indexes below `bound`.
fn indexes<'c>(like: &Tensor<'c>, dims: &[usize], bound: usize) -> Result<Tensor<'c>> {
    let mut rng = Rng::new(bound as u64);
    let all: Vec<_> = (0..dims.iter().product())
        .map(|_: usize| rng.below(bound) as i64)
        .collect();
    like.context().from_slice(&all, dims)
}

/// Writes to a tensor with the strides of `x`, whose values it starts with.
fn written<'c>(x: &Tensor<'c>, write: impl FnOnce(&Tensor<'c>) -> Result) -> Result<Tensor<'c>> {
    let x = x.detach()?;
    x.context().no_grad(|| write(&x))?;
    Ok(x)
}

fn arange<'c>(x: &Tensor<'c>) -> Result<Tensor<'c>> {
    let ctx = x.context();
    ctx.with_defaults(x.dtype(), || ctx.arange(2, 121, 3))
}

fn every_cast<'c>(x: &Tensor<'c>) -> Result<Tensor<'c>> {
    let mut x = x.detach()?;
    if x.dtype().is_float() {
        // These are beyond the range of each integer, and one is NaN.
        let extremes = [
            f64::NAN,
            f64::INFINITY,
            1e19,
            -1e19,
            3e9,
            -3e9,
            4e4,
            -4e4,
            300.0,
            -200.0,
        ];
        let extremes = x.context().from_slice(&extremes, [10])?.cast(x.dtype())?;
        x = Tensor::concat(&[x, extremes], 0)?;
    }
    let casts = DType::ALL
        .iter()
        .map(|&dtype| x.cast(dtype)?.cast(DType::F64));
    Tensor::stack(&casts.collect::<Result<Vec<_>>>()?, 0)
}

/// The derivative of a gradient with respect to its seed, which picks from the winners' places.
fn pool_twice<'c>(x: &Tensor<'c>) -> Result<Tensor<'c>> {
    let loss = x.max_pool2d(3, 2)?.square()?.sum_all()?;
    let [slope] = grad(&loss, [x])?;
    Ok(slope)
}

trials! {
    "vectors and a tail" [1003] by [1003] => |a, b| a.add(b);
    "vectors with a row" [3, 48] by [48] => |a, b| a.mul(b);
    "vectors with a column" [3, 48] by [3, 1] => |a, b| a.maximum(b);
    "vectors of two sizes" [64] by [64] => |a, b| a.gt(b)?.where_cond(a, b);
    "a grid that strides" [8300] => |x| x.flip(0)?.copy();
    "tiles" [2, 35, 41] by [2, 41, 35] => |a, b| a.add(&b.transpose(1, 2)?);
    "large tiles" [2, 110, 125] by [2, 125, 110] => |a, b| a.add(&b.transpose(1, 2)?);
    "two inputs through tiles" [35, 9] by [9, 35] by [9, 35] => |c, a, b| written(c, |c| c.add_product(&a.t()?, &b.t()?, 2, 3));
    "many tiles" [34, 8, 9] => |x| x.transpose(1, 2)?.contiguous();
    "tiles in place" [33, 9] by [9, 33] => |x, a| written(x, |x| x.add_assign(&a.t()?));
    "casts" [22] => |x| every_cast(x);
    "scalars" [37] => |x| x.add(1)?.mul(1)?.maximum(0)?.ge(1);
    "scalar over" [37] => |x| 7 / &x.neg()?;
    "bits" [37] by [37] => |a, b| a.bitwise_and(b)?.bitwise_or(&a.bitwise_not()?)?.bitwise_xor(b);
    "finiteness" [37] => |x| x.recip()?.isinf()?.bitwise_or(&x.log()?.isfinite()?);
    "masked_fill" [5, 16] by [16] => |x, mask| x.masked_fill(&mask.gt(0)?, 1);
    "arange" [1] => |x| arange(x);
    "uniform" [9, 16] => |x| written(x, |x| x.fill_uniform(-1.0, 3.0, &mut Rng::new(1)));
    "normal" [9, 16] => |x| written(x, |x| x.fill_normal(1.0, 2.0, &mut Rng::new(2)));
    "dropout" [9, 16] => |x| x.dropout(0.5, &mut Rng::new(3));
    "any and all" [40, 3] => |x| x.gt(0)?.any([1], false)?.bitwise_xor(&x.all([1], false)?);

    "sum in parts" [8200] => |x| x.sum_all();
    "sum across rows" [300, 33] => |x| x.sum([0], false);
    "sum of many rows" [260, 17] => |x| x.sum([1], false);
    "sum by two warps" [3, 530] => |x| x.sum([1], false);
    "sum by vectors" [2, 1040] => |x| x.sum([1], false);
    "argmax by vectors" [2, 1040] => |x| x.argmax(1, false);
    "sum over loops" [40, 3, 70] => |x| x.sum([0, 2], false);
    "sum over rows of vectors" [70, 3, 48] => |x| x.sum([0, 2], false);
    "dot product" [700] by [700] => |a, b| a.matmul(b);
    "max in parts" [2100, 2] => |x| x.max([0], false);
    "argmax in parts" [8200] => |x| x.argmax(0, false);
    "argmin across rows" [300, 33] => |x| x.argmin(0, false);
    "cumsum in parts" [8200] => |x| x.cumsum(0);
    "cumsum across rows" [270, 17] => |x| x.cumsum(0);
    "std in parts" [270, 17] => |x| x.std([0], false, 1);
    "logsumexp in parts" [270, 17] => |x| x.logsumexp([0], false);
    "softmax in parts" [270, 17] => |x| x.softmax(0);
    "log_softmax in parts" [270, 17] => |x| x.log_softmax(0);
    "batch_norm in parts" [270, 17] by [17] by [17] => |x, w, b| x.batch_norm(Some(w), Some(b), 1e-5);
    "layer_norm" [3, 600] by [600] by [600] => |x, w, b| x.layer_norm(w.dims(), Some(w), Some(b), 1e-5);
    "cross_entropy in parts" [1, 8200] => |x| x.cross_entropy(&indexes(x, &[1], 8200)?);
    "cross_entropy of many" [300, 10] => |x| x.cross_entropy(&indexes(x, &[300], 10)?);
    "mse_loss in parts" [8200] by [8200] => |x, t| x.mse_loss(t);
    "bce_with_logits in parts" [8200] by [8200] => |x, t| x.bce_with_logits(t);

    "batch of products" [2, 3, 4, 5] by [3, 5, 6] => |a, b| a.matmul(b);
    "many small products" [9, 10, 2, 3] by [10, 3, 2] => |a, b| a.matmul(b);
    "heads" [2, 5, 3, 4] by [2, 6, 3, 4] => |q, k| q.transpose(1, 2)?.matmul(&k.permute([0, 2, 3, 1])?);
    "products summed" [4, 6] by [3, 2, 4, 1, 5] by [2, 1, 6, 5] => |c, a, b| written(c, |c| c.unsqueeze(-1)?.add_product(a, b, 2, 3));
    "product times 0" [4, 1, 6] by [4, 5, 1] by [5, 6] => |c, a, b| written(c, |c| c.add_product(&a.log()?, b, 0, 1));
    "random products" [4096] => |x| random::joined(x, random::product);
    "random convolutions" [4096] => |x| random::joined(x, random::convolution);
    "vector by matrix" [7] by [7, 5] => |a, b| a.matmul(b);
    "pointwise conv" [2, 4, 3, 5] by [6, 2, 1, 1] by [6] => |x, w, b| x.conv2d(w, Some(b), ConvOptions::new().groups(2));
    "depthwise conv" [2, 3, 7, 6] by [3, 1, 3, 3] => |x, w| x.conv2d(w, None, ConvOptions::new().groups(3).padding(1));
    "unbatched conv" [3, 17] by [2, 3, 3] by [2] => |x, w, b| x.conv1d(w, Some(b), ConvOptions::new().stride(3).dilation(2).padding(5));
    "overlapping pools" [2, 9, 8] => |x| x.max_pool2d(3, [1, 2])?.avg_pool2d([2, 3], 1);
    "pools side by side" [2, 3, 13, 20] => |x| x.max_pool2d([2, 3], [2, 3])?.avg_pool2d([4, 2], [4, 2])?.add(&x.avg_pool2d([8, 6], [8, 6])?)?.add(&x.max_pool2d([7, 6], [7, 6])?);
    "pools with gaps" [2, 2, 14] => |x| x.max_pool1d(2, 3)?.avg_pool1d(1, 2);
    "large windows" [1, 2, 13, 12] by [2, 2, 6, 6] => |x, w| x.conv2d(w, None, ConvOptions::new().padding(3))?.max_pool2d(6, 1)?.avg_pool2d(6, 2);
    "padded pools" [2, 9, 8] => |x| x.max_pool2d_with(PoolOptions::new(3).stride(2).padding(1).ceil_mode(true))?.avg_pool2d_with(PoolOptions::new(2).pad(Padding::Same).count_include_pad(false));
    "large dilated pools" [1, 13, 12] => |x| x.max_pool2d_with(PoolOptions::new(6).stride(1).dilation([2, 1]).padding(3))?.avg_pool2d_with(PoolOptions::new(6).stride(2).dilation([1, 2]).pad(Padding::Same));
    "pointwise conv with padding after" [2, 3, 4] by [2, 3, 1] => |x, w| x.conv1d(w, None, ConvOptions::new().pad(Padding::sides(0, 2)));
    "pool twice" [1, 7, 7] => |x| pool_twice(x);
    "embedding" [11, 6] => |table| table.index_select(0, &indexes(table, &[600], 11)?);
    "histogram" [5] by [1100] => |x, a| x.scatter_add(0, &indexes(x, &[1100], 5)?, a);
    "scatter with repeats" [3, 40] by [3, 300] => |x, a| x.scatter(1, &indexes(x, &[2, 300], 37)?, a);
    "sort" [2, 3, 301] => |x| x.sort(2, false).map(|sorted| sorted.0);
    "sort down columns" [70, 5] => |x| x.argsort(0, true);
    "top of long rows" [3, 1100] => |x| x.topk(37, 1, true).map(|top| top.1);
    "top of rows of one" [5, 1] => |x| x.topk(1, 1, false).map(|top| top.1);
    "remainder" [3, 48] by [48] => |a, b| a.remainder(b);
    "floor_divide" [3, 48] by [48] => |a, b| a.floor_divide(b);
    "atan2" [3, 48] by [48] => |y, x| y.atan2(x);
    "sparse scatter" [3, 200] by [3, 7] => |x, a| x.scatter_add(1, &indexes(x, &[3, 7], 200)?, a);
}
