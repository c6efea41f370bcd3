//! A call of every operation.

use demitasse::AttentionOptions;
use demitasse::autograd::jvp;
use demitasse::error::named;
use demitasse::nn::Lstm;
use demitasse::prelude::*;
use demitasse::{BceOptions, ClassLossOptions, ConvOptions, CtcOptions, Reduction, Rng, Scalar};
use demitasse::{ConvTransposeOptions, PadMode, Padding, PoolOptions};
use demitasse::{InterpolateOptions, Interpolation};

use crate::composites::{EXP_ABOVE_ONE, HYPOT, PLAIN_HYPOT};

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

fn reduction(settings: Settings) -> Reduction {
    match settings.axes[1] {
        0 => Reduction::None,
        1 => Reduction::Sum,
        -1 => Reduction::BatchMean,
        _ => Reduction::Mean,
    }
}

fn class_loss<'a, 'c>(settings: Settings) -> ClassLossOptions<'a, 'c> {
    let options = ClassLossOptions::new().reduction(reduction(settings));
    options.label_smoothing(settings.number / 2.0)
}

/// Attention, perhaps with zeros before the queries and the keys, which make it long enough for tiles.
fn attend<'c>(
    query: &Tensor<'c>,
    key: &Tensor<'c>,
    value: &Tensor<'c>,
    zeros: Option<usize>,
    options: AttentionOptions<'_, 'c>,
) -> Result<Tensor<'c>> {
    // Even a dry run takes time for each tile.
    let queries = query.dim(-2)?.min(100);
    let query = query.slice(-2, ..queries)?;
    let Some(zeros) = zeros else {
        return query.scaled_dot_product_attention(key, value, options);
    };
    let (key, value) = (key.pad(-2, 4, 0)?, value.pad(-2, 4, 0)?);
    let mixed = (query.pad(-2, zeros, 0)?).scaled_dot_product_attention(&key, &value, options)?;
    mixed.slice(-2, zeros..)?.copy()
}

/// Random labels and lengths would almost never fit. The frames are few even in a dry run.
fn ctc_loss<'c>(log_probs: &Tensor<'c>, x: Settings) -> Result<Tensor<'c>> {
    named(&"ctc_loss", || {
        let (ctx, time) = (log_probs.context(), log_probs.dim(0)?.min(3));
        let batch = log_probs
            .dims()
            .get(1..log_probs.rank() - 1)
            .unwrap_or_default();
        let full = |dims: &[usize], value: usize| {
            ctx.with_defaults((DType::I32, log_probs.device()), || {
                ctx.full(dims, value as i64)
            })
        };
        let (targets, frames) = (full(&[batch, &[2]].concat(), 1)?, full(batch, time)?);
        let lengths = full(batch, x.counts[0])?;
        let options = CtcOptions::new()
            .blank(x.counts[1].wrapping_sub(1))
            .zero_infinity(x.keep);
        log_probs
            .narrow(0, 0, time)?
            .ctc_loss(&targets, &frames, &lengths, options)
    })
}

/// A bidirectional, projected layer on one frame or two.
fn padded_lstm<'c>(input: &Tensor<'c>, x: Settings) -> Result<Tensor<'c>> {
    let (ctx, device) = (input.context(), input.device());
    named(&"lstm", || {
        let input = input.narrow(0, 0, input.dim(0)?.min(2))?;
        let lstm = ctx.with_defaults((input.dtype(), device), || {
            Lstm::<1>::bidirectional_projected(ctx, input.dim(-1)?, 2, 1, &mut Rng::new(1))
        })?;
        lstm.freeze();
        let batch = input.dims().get(1..input.rank() - 1).unwrap_or_default();
        let lengths =
            ctx.with_defaults((DType::I32, device), || ctx.full(batch, x.counts[0] as i64))?;
        Ok(lstm.forward_with_lengths(&input, &lengths, None)?.0)
    })
}

fn padding<const N: usize>(x: Settings) -> Padding<N> {
    match x.axes[0] {
        0 => Padding::Same,
        1 => Padding::SameLower,
        _ => Padding::sides(x.counts[1].wrapping_sub(1), x.counts[0]),
    }
}

fn transposed<const N: usize>(x: Settings) -> ConvTransposeOptions<N> {
    let options = ConvTransposeOptions::new()
        .stride(x.counts[2])
        .dilation(x.counts[3]);
    options
        .pad(padding(x))
        .output_padding(x.counts[1].wrapping_sub(1))
}

fn pool<const N: usize>(x: Settings) -> PoolOptions<N> {
    let options = PoolOptions::new(x.counts[1].wrapping_add(1))
        .stride(x.counts[2])
        .dilation(x.counts[3]);
    options
        .pad(padding(x))
        .ceil_mode(x.keep)
        .count_include_pad(x.axes[1] < 0)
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
        a.reshape_infer([x.axes[0], x.counts[0] as isize]);
        a.diagonal_offset(x.axes[0], x.axes[1], -1);
        a.chunk(x.axes[0]).map(|[_, second]| second);
        a.split(x.axes[0], x.counts[0]).next().unwrap();
        a.contiguous();
        a.cast(b.dtype());
    }
    New {
        a.copy();
        a.zeros_as(b.dtype());
        a.pad(x.axes[0], x.counts[0].wrapping_sub(1), x.counts[1]);
        Tensor::concat(&[a, b, a], x.axes[0]);
        Tensor::stack(&[a, b], x.axes[0]);
        a.add(b)?.sub(x.scalar);
        a.sub(b)?.add(x.scalar);
        a.mul(b)?.mul(x.scalar);
        a.div(b)?.div(x.scalar);
        a.remainder(b)?.remainder(x.scalar);
        a.floor_divide(b)?.add(a.floor_divide(x.scalar)?);
        a.atan2(b);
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
        a.sub(b)?.gelu_tanh();
        a.affine(7, -5)?.relu6();
        a.affine(7, -9)?.hardsigmoid();
        a.affine(7, -9)?.hardswish();
        a.sub(1.2)?.elu(x.number);
        a.sub(1.2)?.prelu(b);
        a.glu(x.axes[0]);
        a.logaddexp(b)?.log10();
        a.broadcast_to(b.dims());
        a.repeat(&x.counts[..a.rank().min(4)]);
        a.repeat_interleave(x.scalar, x.axes[0]);
        if x.keep { a.repeat_interleave(index.add(1)?, x.axes[0]) } else { a.repeat(x.counts) };
        a.roll(x.axes[0], x.axes[1]);
        a.tril(x.axes[0])?.triu(x.axes[1]);
        index.one_hot(x.counts[0]);
        a.ge(x.scalar)?.logical_xor(b);
        a.lt(b);
        a.bitwise_xor(b)?.bitwise_and(x.scalar);
        a.masked_fill(mask, x.scalar);
        mask.where_cond(a, b);
        mask.where_cond(x.scalar, b);
        a.dropout(x.number, &mut Rng::new(1));
        HYPOT.call(&[a, b]).compose();
        PLAIN_HYPOT.call(&[a, b]).compose();
        EXP_ABOVE_ONE.call(&[a]).compose_all().and_then(|[powers, _, sum]| powers.div(sum.add(1)?));
        a.context().checkpoint(&(), [a, b, mask], |_, [a, b, mask]| mask.where_cond(a.mul(b)?.sin()?, b));
        jvp(|[a]| a.mul(b)?.sin(), [a], [c]).and_then(|(y, slope)| y.add(slope));
        a.matmul(b);
        attend(a, b, c, None, AttentionOptions::new().second_mask(mask).causal());
        attend(a, b, c, Some(70), AttentionOptions::new().causal_to_last_key().scale(x.number));
        a.attention_weights(a, AttentionOptions::new().mask(b));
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
        a.group_norm(x.counts[0], x.keep.then_some(b), Some(c), x.number);
        a.instance_norm(Some(b), x.keep.then_some(c), x.number);
        a.rms_norm(b.dims(), x.keep.then_some(b), x.number);
        a.normalize(x.counts[0] as f64 + x.number, x.axes[0], 0.01);
        a.normalize(2.0, x.axes[0], x.number);
        a.cosine_similarity(b, x.axes[0], x.number / 8.0);
        a.cross_entropy(index);
        a.cross_entropy_with(index, class_loss(x).weight(b));
        a.cross_entropy_with(b, class_loss(x).weight(x.keep.then_some(c)));
        a.nll_loss(index, class_loss(x).ignore_index(1));
        a.kl_div(b, x.keep, reduction(x));
        a.l1_loss(b, reduction(x));
        a.smooth_l1_loss(b, x.number, reduction(x));
        a.mse_loss_with(b, reduction(x));
        a.bce_with_logits_with(b, BceOptions::new().reduction(reduction(x)).weight(c).pos_weight(c));
        ctc_loss(a, x);
        padded_lstm(a, x);
        a.mse_loss(b);
        a.bce_with_logits(b);
        a.index_select(x.axes[0], index);
        a.embedding(index);
        a.gather(x.axes[0], index);
        a.sort(x.axes[0], x.keep).map(|(values, _)| values);
        a.argsort(x.axes[0], x.keep);
        a.topk(x.counts[0], x.axes[0], x.keep).map(|(values, _)| values);
        a.scatter(x.axes[0], index, b);
        a.scatter(x.axes[0], index, x.scalar);
        a.scatter_add(x.axes[0], index, b);
        a.index_add(x.axes[0], index, b);
        a.conv1d(b, x.keep.then_some(c), options(x.counts));
        a.conv2d(b, x.keep.then_some(c), options(x.counts));
        a.max_pool1d(x.counts[0], x.counts[1]);
        a.max_pool2d([x.counts[0], x.counts[1]], x.counts[2]);
        a.avg_pool2d(x.counts[0], [x.counts[1], x.counts[2]]);
        a.conv1d(b, None, options(x.counts).pad(padding(x)).padding_mode(PadMode::Replicate));
        a.conv2d(b, x.keep.then_some(c), options(x.counts).pad(padding(x)));
        a.conv_transpose1d(b, x.keep.then_some(c), transposed(x));
        a.conv_transpose2d(b, x.keep.then_some(c), transposed(x).groups(x.counts[0]));
        a.max_pool1d_with(pool(x));
        a.max_pool2d_with(pool(x));
        a.avg_pool1d_with(pool(x));
        a.avg_pool2d_with(pool(x));
        a.adaptive_avg_pool1d(x.counts[0].wrapping_add(1));
        a.adaptive_avg_pool2d([x.counts[0], x.counts[1]]);
        a.interpolate(InterpolateOptions::scale_factor([x.number * 2.5]));
        a.interpolate(InterpolateOptions::size([x.counts[0], x.counts[1].wrapping_add(2)]).mode(Interpolation::Linear).align_corners(x.keep));
        a.pad_constant([x.axes], x.scalar);
        a.pad_with([[x.axes[0], x.counts[0] as isize], [1, 0]], PadMode::Reflect);
        a.pad_with([[x.counts[0] as isize, x.axes[0]]], PadMode::Circular);
    }
    Write {
        a.assign(b);
        a.assign_cast(b);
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
