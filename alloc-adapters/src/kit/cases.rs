//! The operations that [`check_device`](super::check_device) tries.

use demitasse_core::{ConvOptions, DType, Padding, PoolOptions, Result, Tensor};

pub(super) const MOST_INPUTS: usize = 3;

#[derive(Clone, Copy)]
pub(super) enum Input {
    /// These dims, in the dtype under test.
    Values(&'static [usize]),
    /// These dims, in i32 from 0 up to the bound.
    Indexes(&'static [usize], usize),
}

use Input::{Indexes, Values};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sort {
    /// Has one right answer at NaN and infinity.
    Elementwise,
    /// Writes to its first input, and gives that.
    Write,
    Other,
}

pub(super) struct Case {
    pub(super) name: &'static str,
    pub(super) sort: Sort,
    pub(super) inputs: &'static [Input],
    pub(super) run: for<'c> fn(&[Tensor<'c>; MOST_INPUTS]) -> Result<Tensor<'c>>,
}

// Rows are longer than the widest vector, and no multiple of any.
const MATRIX: Input = Values(&[5, 37]);
const ROW: Input = Values(&[37]);
const COLUMN: Input = Values(&[5, 1]);
const CUBE: Input = Values(&[3, 5, 19]);
const IMAGES: Input = Values(&[2, 4, 6, 9]);

macro_rules! cases {
    ($($sort:ident $name:literal [$($input:expr),*] |$($x:ident),*| $body:expr;)*) => {
        pub(super) static CASES: &[Case] = &[$(Case {
            name: $name,
            sort: Sort::$sort,
            inputs: &[$($input),*],
            run: |[$($x,)* ..]| cases!(@result $sort, $body, $($x)*),
        }),*];
    };
    (@result Write, $body:expr, $dest:ident $($rest:ident)*) => { $body.map(|()| $dest.clone()) };
    (@result $sort:ident, $body:expr, $($x:ident)*) => { $body };
}

cases! {
    Write "fill" [MATRIX] |x| x.fill(3);
    Write "assign" [MATRIX, MATRIX] |x, a| x.assign(a);
    Write "assign, broadcast" [MATRIX, COLUMN] |x, a| x.assign(a);
    Write "add_to" [MATRIX, MATRIX] |x, a| x.add_to(a, 2, 3);
    Write "add_to, beta 0" [MATRIX, ROW] |x, a| x.add_to(a, 2, 0);
    Write "add_to, summing rows" [ROW, MATRIX] |x, a| x.add_to(a, 1, 1);
    Write "add_to, summing columns" [COLUMN, MATRIX] |x, a| x.add_to(a, 1, 2);
    Write "add_product" [MATRIX, MATRIX, ROW] |x, a, b| x.add_product(a, b, 2, 3);
    Write "add_product, dot" [COLUMN, MATRIX, ROW] |x, a, b| x.add_product(a, b, 1, 0);
    Write "add_product, outer" [MATRIX, COLUMN, ROW] |x, a, b| x.add_product(a, b, 1, 1);
    Write "add_product, matrices" [Values(&[9, 1, 19]), Values(&[9, 13, 1]), Values(&[13, 19])]
        |x, a, b| x.add_product(a, b, 2, 3);
    Write "mul_assign" [MATRIX, ROW] |x, a| x.mul_assign(a);
    Write "div_assign" [MATRIX, MATRIX] |x, a| x.div_assign(a);
    Write "add_over_sqrt" [MATRIX, MATRIX, MATRIX] |x, a, b| x.add_over_sqrt(a, b, 2.0, 1.0, 0.25);

    // Early, because the strided results of later cases are read through it.
    Elementwise "copy" [MATRIX] |x| x.copy();

    Other "matmul" [Values(&[17, 21]), Values(&[21, 35])] |a, b| a.matmul(b);
    Other "matmul, by a vector" [MATRIX, ROW] |a, b| a.matmul(b);
    Other "matmul, batched" [CUBE, Values(&[3, 19, 7])] |a, b| a.matmul(b);
    Other "linear" [CUBE, Values(&[9, 19]), Values(&[9])] |x, w, b| x.linear(w, Some(b));

    Elementwise "cast to f32" [MATRIX] |x| x.cast(DType::F32);
    Elementwise "cast to i32" [MATRIX] |x| x.cast(DType::I32);
    Elementwise "neg" [MATRIX] |x| x.neg();
    Elementwise "abs" [MATRIX] |x| x.abs();
    Elementwise "sign" [MATRIX] |x| x.sign();
    Elementwise "square" [MATRIX] |x| x.square();
    Elementwise "sqrt" [MATRIX] |x| x.sqrt();
    Elementwise "rsqrt" [MATRIX] |x| x.rsqrt();
    Elementwise "recip" [MATRIX] |x| x.recip();
    Elementwise "exp" [MATRIX] |x| x.exp();
    Elementwise "log" [MATRIX] |x| x.log();
    Elementwise "log1p" [MATRIX] |x| x.log1p();
    Elementwise "sin" [MATRIX] |x| x.sin();
    Elementwise "cos" [MATRIX] |x| x.cos();
    Elementwise "erf" [MATRIX] |x| x.erf();
    Elementwise "floor" [MATRIX] |x| x.floor();
    Elementwise "ceil" [MATRIX] |x| x.ceil();
    Elementwise "round" [MATRIX] |x| x.round();
    Elementwise "relu" [MATRIX] |x| x.relu();
    Elementwise "leaky_relu" [MATRIX] |x| x.leaky_relu(0.25);
    Elementwise "tanh" [MATRIX] |x| x.tanh();
    Elementwise "sigmoid" [MATRIX] |x| x.sigmoid();
    Elementwise "gelu" [MATRIX] |x| x.gelu();
    Elementwise "silu" [MATRIX] |x| x.silu();
    Elementwise "softplus" [MATRIX] |x| x.softplus();
    Elementwise "affine" [MATRIX] |x| x.affine(2, 1);
    Elementwise "clamp" [MATRIX] |x| x.clamp(0, 1);
    Elementwise "powf" [MATRIX] |x| x.powf(1.5);
    Elementwise "add" [MATRIX, ROW] |a, b| a.add(b);
    Elementwise "sub" [COLUMN, MATRIX] |a, b| a.sub(b);
    Elementwise "mul" [MATRIX, MATRIX] |a, b| a.mul(b);
    Elementwise "div" [MATRIX, MATRIX] |a, b| a.div(b);
    Elementwise "pow" [MATRIX, MATRIX] |a, b| a.pow(b);
    Elementwise "maximum" [MATRIX, MATRIX] |a, b| a.maximum(b);
    Elementwise "minimum" [MATRIX, ROW] |a, b| a.minimum(b);
    Elementwise "eq" [MATRIX, MATRIX] |a, b| a.eq(b);
    Elementwise "ne" [MATRIX, MATRIX] |a, b| a.ne(b);
    Elementwise "le" [MATRIX, MATRIX] |a, b| a.le(b);
    Elementwise "where_cond" [MATRIX, MATRIX, ROW] |a, b, c| a.lt(b)?.where_cond(b, c);

    Other "sum" [CUBE] |x| x.sum([0, 2], false);
    Other "sum_all" [CUBE] |x| x.sum_all();
    Other "mean" [CUBE] |x| x.mean([1], true);
    Other "max" [CUBE] |x| x.max([2], false);
    Other "min" [CUBE] |x| x.min([0, 1], false);
    Other "argmax" [MATRIX] |x| x.argmax(1, false);
    Other "argmin" [MATRIX] |x| x.argmin(0, false);
    Other "var" [CUBE] |x| x.var([2], false, 1);
    Other "logsumexp" [CUBE] |x| x.logsumexp([2], false);
    Other "cumsum" [MATRIX] |x| x.cumsum(1);
    Other "softmax" [MATRIX] |x| x.softmax(1);
    Other "log_softmax" [MATRIX] |x| x.log_softmax(0);
    Other "layer_norm" [MATRIX, ROW, ROW] |x, w, b| x.layer_norm(w.dims(), Some(w), Some(b), 1e-5);
    Other "batch_norm" [CUBE, Values(&[5]), Values(&[5])] |x, w, b| x.batch_norm(Some(w), Some(b), 1e-5);
    Other "cross_entropy" [MATRIX, Indexes(&[5], 37)] |x, labels| x.cross_entropy(labels);
    Other "mse_loss" [MATRIX, MATRIX] |x, target| x.mse_loss(target);
    Other "bce_with_logits" [MATRIX, MATRIX] |x, target| x.bce_with_logits(target);

    Other "conv1d" [CUBE, Values(&[4, 5, 3]), Values(&[4])]
        |x, w, b| x.conv1d(w, Some(b), ConvOptions::new().dilation(2));
    Other "conv2d" [IMAGES, Values(&[3, 4, 3, 3]), Values(&[3])]
        |x, w, b| x.conv2d(w, Some(b), ConvOptions::new().padding(1));
    Other "conv2d, strided groups" [IMAGES, Values(&[4, 2, 2, 3])]
        |x, w| x.conv2d(w, None, ConvOptions::new().stride(2).groups(2));
    Other "max_pool2d" [IMAGES] |x| x.max_pool2d(2, 2);
    Other "avg_pool2d" [IMAGES] |x| x.avg_pool2d(3, 2);
    Other "conv2d, uneven padding" [IMAGES, Values(&[3, 4, 2, 3])]
        |x, w| x.conv2d(w, None, ConvOptions::new().stride(2).pad(Padding::sides([0, 2], 1)));
    Other "max_pool2d, padded" [IMAGES]
        |x| x.max_pool2d_with(PoolOptions::new(3).stride(2).dilation([1, 2]).padding(1));
    Other "avg_pool2d, padded" [IMAGES]
        |x| x.avg_pool2d_with(PoolOptions::new(3).padding(1).ceil_mode(true));

    Other "index_select" [MATRIX, Indexes(&[7], 5)] |x, index| x.index_select(0, index);
    Other "gather" [MATRIX, Indexes(&[5, 9], 37)] |x, index| x.gather(1, index);
    Other "scatter_add" [MATRIX, Indexes(&[3, 37], 5), Values(&[3, 37])] |x, index, a| x.scatter_add(0, index, a);
}
