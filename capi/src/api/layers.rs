//! Products, and the operations of layers.

use demitasse::{ConvOptions, PerAxis};

use super::creation::drawing;
use crate::Tensor;
use crate::boundary::arguments::Pointed;

types! {
    /// The settings of a convolution, for height and width. One of a single axis reads the first.
    /// The plainest is {{1, 1}, {0, 0}, {1, 1}, 1}.
    struct Convolution as dmt_convolution {
        stride: [usize; 2],
        padding: [usize; 2],
        dilation: [usize; 2],
        groups: usize,
    };
}

impl Convolution {
    fn options<const N: usize>(&self) -> ConvOptions<N> {
        let first = |pair: [usize; 2]| PerAxis(core::array::from_fn(|axis| pair[axis]));
        ConvOptions::new()
            .stride(first(self.stride))
            .padding(first(self.padding))
            .dilation(first(self.dilation))
            .groups(self.groups)
    }
}

calls! {
    state;

    /// The matrix product, with vectors and batches as in NumPy.
    fn dmt_matmul(a: &Tensor, b: &Tensor) -> out: Tensor { a.matmul(b) }

    /// A product of two tensors in Einstein's notation, such as "bij,bjk->bik".
    fn dmt_einsum(equation: &str, a: &Tensor, b: &Tensor) -> out: Tensor { a.einsum(equation, b) }

    /// x times the transpose of `weight`, which is [out, in], plus `bias`, which may be DMT_NONE.
    fn dmt_linear(x: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> out: Tensor {
        x.linear(weight, bias)
    }

    /// The rows of `table` that integers name.
    fn dmt_embedding(table: &Tensor, indexes: &Tensor) -> out: Tensor { table.embedding(indexes) }

    /// Convolves [batch, in, length] with [out, in / groups, taps]. `bias` may be DMT_NONE.
    fn dmt_conv1d(
        x: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
        settings: Pointed<Convolution>,
    ) -> out: Tensor {
        x.conv1d(weight, bias, settings.0.options())
    }

    /// The same over height and width.
    fn dmt_conv2d(
        x: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
        settings: Pointed<Convolution>,
    ) -> out: Tensor {
        x.conv2d(weight, bias, settings.0.options())
    }

    /// The greatest element of each window along the last axis of [batch, channels, length].
    fn dmt_max_pool1d(x: &Tensor, width: usize, stride: usize) -> out: Tensor {
        x.max_pool1d(width, stride)
    }

    /// The mean of each such window.
    fn dmt_avg_pool1d(x: &Tensor, width: usize, stride: usize) -> out: Tensor {
        x.avg_pool1d(width, stride)
    }

    /// The greatest element of each window over the last two axes.
    fn dmt_max_pool2d(
        x: &Tensor,
        height: usize,
        width: usize,
        row_stride: usize,
        column_stride: usize,
    ) -> out: Tensor {
        x.max_pool2d(PerAxis([height, width]), PerAxis([row_stride, column_stride]))
    }

    /// The mean of each such window.
    fn dmt_avg_pool2d(
        x: &Tensor,
        height: usize,
        width: usize,
        row_stride: usize,
        column_stride: usize,
    ) -> out: Tensor {
        x.avg_pool2d(PerAxis([height, width]), PerAxis([row_stride, column_stride]))
    }

    /// Normalises the last axes, which have `dims`. Here and in the other norms, `weight` and `bias` may
    /// be DMT_NONE.
    fn dmt_layer_norm(
        x: &Tensor,
        dims[rank]: &[usize],
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        eps: f64,
    ) -> out: Tensor {
        x.layer_norm(dims, weight, bias, eps)
    }

    /// Normalises each channel of [batch, channels, ...], and moves the running statistics by the
    /// fraction `momentum` towards this batch's.
    fn dmt_batch_norm_train(
        x: &Tensor,
        running_mean: &Tensor,
        running_var: &Tensor,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        momentum: f64,
        eps: f64,
    ) -> out: Tensor {
        x.batch_norm_train(running_mean, running_var, weight, bias, momentum, eps)
    }

    /// Normalises each channel with the running statistics.
    fn dmt_batch_norm_eval(
        x: &Tensor,
        running_mean: &Tensor,
        running_var: &Tensor,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        eps: f64,
    ) -> out: Tensor {
        x.batch_norm_eval(running_mean, running_var, weight, bias, eps)
    }

    /// Normalises each of `groups` equal runs of the channels of each sample of [batch, channels, ...].
    fn dmt_group_norm(
        x: &Tensor,
        groups: usize,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        eps: f64,
    ) -> out: Tensor {
        x.group_norm(groups, weight, bias, eps)
    }

    /// The same with a group for each channel.
    fn dmt_instance_norm(x: &Tensor, weight: Option<&Tensor>, bias: Option<&Tensor>, eps: f64) -> out: Tensor {
        x.instance_norm(weight, bias, eps)
    }

    /// Divides by the root of the mean square over the last axes, which have `dims`.
    fn dmt_rms_norm(x: &Tensor, dims[rank]: &[usize], weight: Option<&Tensor>, eps: f64) -> out: Tensor {
        x.rms_norm(dims, weight, eps)
    }

    /// Divides each vector along an axis by its p-norm, or by `eps` if that is greater.
    fn dmt_normalize(x: &Tensor, p: f64, axis: isize, eps: f64) -> out: Tensor { x.normalize(p, axis, eps) }

    /// The cosine of the angle between the vectors along an axis. A length below `eps` counts as `eps`.
    fn dmt_cosine_similarity(a: &Tensor, b: &Tensor, axis: isize, eps: f64) -> out: Tensor {
        a.cosine_similarity(b, axis, eps)
    }

    /// Zeroes each element with probability `p`, and divides the others by 1 - p.
    fn dmt_dropout(x: &Tensor, p: f64, rng: &mut u64) -> out: Tensor {
        drawing(rng, |rng| x.dropout(p, rng))
    }

}
