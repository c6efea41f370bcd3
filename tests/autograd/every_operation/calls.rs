//! A call of every operation.

use demitasse::prelude::*;
use demitasse::{ConvOptions, Rng, Scalar};

/// Three operands, an index and a mask.
pub type Tensors<'c> = [Tensor<'c>; 5];
pub const OPERANDS: usize = 3;

/// All that an operation may take beside tensors.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub axes: [isize; 2],
    pub counts: [usize; 4],
    pub number: f64,
    pub scalar: Scalar,
    pub keep: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    /// The result may share memory with the first operand.
    View,
    New,
    /// The first operand is changed, and is the result.
    Write,
}

pub struct Call {
    pub text: &'static str,
    pub effect: Effect,
    pub run: for<'c> fn(&Tensors<'c>, Settings) -> Result<Tensor<'c>>,
}

macro_rules! calls {
    (|$a:ident, $b:ident, $c:ident, $index:ident, $mask:ident, $x:ident|
        $($effect:ident { $($call:expr;)* })*
    ) => {
        &[$($(Call {
            text: stringify!($call),
            effect: Effect::$effect,
            run: |#[allow(unused)] [$a, $b, $c, $index, $mask], #[allow(unused)] $x| {
                calls!($effect $a $call)
            },
        },)*)*]
    };
    (Write $a:ident $call:expr) => { $call.map(|()| $a.clone()) };
    ($effect:ident $a:ident $call:expr) => { $call };
}

fn options<const N: usize>([stride, padding, dilation, groups]: [usize; 4]) -> ConvOptions<N> {
    let options = ConvOptions::new().stride(stride).dilation(dilation);
    options.padding(padding.wrapping_sub(1)).groups(groups)
}

pub const CALLS: &[Call] = calls! { |a, b, c, index, mask, x|
    View {
        a.slice_step(x.axes[0], x.counts[0].wrapping_sub(1).., x.counts[1]);
        a.narrow(x.axes[0], x.counts[0].wrapping_sub(1), x.counts[1]);
        a.select(x.axes[0], x.counts[0]);
        a.diagonal(x.axes[0], x.axes[1]);
        a.permute(x.axes);
        a.unsqueeze(x.axes[0])?.squeeze(x.axes[1]);
        a.flatten(x.axes[0], x.axes[1]);
        a.reshape(b.dims());
        a.chunk(x.axes[0]).map(|[_, second]| second);
        a.split(x.axes[0], x.counts[0]).next().unwrap();
        a.contiguous();
        a.cast(b.dtype());
    }
    New {
        a.copy();
        a.pad(x.axes[0], x.counts[0].wrapping_sub(1), x.counts[1]);
        Tensor::concat(&[a, b, a], x.axes[0]);
        Tensor::stack(&[a, b], x.axes[0]);
        a.add(b)?.sub(x.scalar);
        a.sub(b)?.add(x.scalar);
        a.mul(b)?.mul(x.scalar);
        a.div(b)?.div(x.scalar);
        a.pow(b);
        a.pow(x.scalar);
        a.maximum(b)?.minimum(x.scalar);
        a.clamp(x.scalar, x.number);
        a.affine(x.scalar, x.number);
        a.leaky_relu(x.number)?.gelu();
        a.abs()?.sign()?.round();
        a.neg()?.exp()?.log1p()?.recip()?.erf();
        a.sqrt()?.cos()?.tanh()?.silu();
        a.log()?.sigmoid()?.rsqrt()?.softplus()?.relu();
        a.ge(x.scalar)?.logical_xor(b);
        a.lt(b);
        a.bitwise_xor(b)?.bitwise_and(x.scalar);
        a.masked_fill(mask, x.scalar);
        mask.where_cond(a, b);
        mask.where_cond(x.scalar, b);
        a.dropout(x.number, &mut Rng::new(1));
        a.matmul(b);
        a.linear(b, x.keep.then_some(c));
        a.einsum("...i,...i->...", b);
        a.einsum("i...j,j...->...i", b);
        a.einsum("ii...,...k", b);
        a.einsum("abc...,...def->fb", b);
        a.sum(x.axes, x.keep);
        a.mean([x.axes[0]], x.keep);
        a.cumsum(x.axes[0]);
        a.max([x.axes[0]], x.keep);
        a.min_all();
        a.argmax(x.axes[0], x.keep);
        a.any(x.axes, x.keep);
        a.var([x.axes[0]], x.keep, x.counts[0].wrapping_sub(1));
        a.std(x.axes, x.keep, 0);
        a.softmax(x.axes[0]);
        a.log_softmax(x.axes[0]);
        a.logsumexp([x.axes[0]], x.keep);
        a.layer_norm(b.dims(), Some(b), x.keep.then_some(c), x.number);
        a.layer_norm(b.dims(), None, x.keep.then_some(b), x.number);
        a.batch_norm(x.keep.then_some(b), Some(c), x.number);
        a.batch_norm_train(&b.zeros_like()?, &c.zeros_like()?, Some(b), Some(c), x.number, 0.5);
        a.batch_norm_eval(c, b, Some(b), Some(c), x.number);
        a.cross_entropy(index);
        a.mse_loss(b);
        a.bce_with_logits(b);
        a.index_select(x.axes[0], index);
        a.embedding(index);
        a.gather(x.axes[0], index);
        a.scatter_add(x.axes[0], index, b);
        a.index_add(x.axes[0], index, b);
        a.conv1d(b, x.keep.then_some(c), options(x.counts));
        a.conv2d(b, x.keep.then_some(c), options(x.counts));
        a.max_pool1d(x.counts[0], x.counts[1]);
        a.max_pool2d([x.counts[0], x.counts[1]], x.counts[2]);
        a.avg_pool2d(x.counts[0], [x.counts[1], x.counts[2]]);
    }
    Write {
        a.assign(b);
        a.sub_assign(b);
        a.flip(x.axes[0])?.mul_assign(a);
        a.select(x.axes[0], 0)?.div_assign(b);
        a.div_assign(x.scalar);
        a.clamp_assign(x.scalar, x.number);
        a.select(x.axes[0], 0)?.fill(x.scalar);
        a.add_to(b, x.scalar, x.number);
        a.add_product(b, c, x.number, x.scalar);
        a.add_product(b, c, x.scalar, 0);
        a.select(x.axes[0], 0)?.add_product(a, b, 1, x.scalar);
        a.add_over_sqrt(b, c, x.number, 0.5, 0.5);
        a.add_over_sqrt(b, c, x.number, 0.0, 0.5);
        a.fill_uniform(0.0, x.number, &mut Rng::new(1));
    }
};
