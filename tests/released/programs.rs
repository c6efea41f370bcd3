//! Programs that use only the API of version 0.1, so that it can record what they need.

use demitasse::autograd::Backward;
use demitasse::formats::safetensors::{self, Safetensors};
use demitasse::nn::optim::{Adam, AdamW, Sgd, clip_grad_norm, clip_grad_value};
use demitasse::nn::{
    BatchNorm, Blank, Conv1d, Conv2d, Dropout, Embedding, Gru, GruCell, LayerNorm, Linear, Lstm,
    LstmCell, Mask, MultiheadAttention,
};
use demitasse::prelude::*;
use demitasse::{DType, Portable, Rng, Storage};

pub const DTYPES: [DType; 2] = [DType::F32, DType::F16];
/// Bytes that are enough for any program's tables or data, or for planning it.
pub const ROOMY: usize = 1 << 22;

/// Takes a program's step, and runs or plans it.
pub type Driver<'a> = &'a mut dyn FnMut(&mut dyn FnMut() -> Result) -> Result;
/// Sets its tensors up, and hands its step to the driver.
pub type Program = Box<dyn for<'c> Fn(&'c Context<'c>, Driver) -> Result>;

/// A function of an input, which owns its layers.
type Model<'c> = Box<dyn Fn(&Tensor<'c>) -> Result<Tensor<'c>> + 'c>;
type Build = Box<dyn for<'c> Fn(&'c Context<'c>, &mut Rng) -> Result<Model<'c>>>;
type Formula = for<'c> fn(&Tensor<'c>, &Tensor<'c>) -> Result<Tensor<'c>>;

/// Every program, by name. The context's default dtype is the one that it computes in.
pub fn all() -> Vec<(String, Program)> {
    let mut programs = Vec::new();
    for order in 0..=2 {
        for (name, dims, build) in formulas().chain(layers()).chain(attention()) {
            programs.push((
                format!("{name}/order{order}"),
                derivative(order, dims, build),
            ));
        }
    }
    programs.extend(optimizers());
    programs.extend(housekeeping());
    programs
}

/// Gives the bytes of tables that `f` would need on a 32-bit target.
pub fn with_context(
    dtype: DType,
    storage: &dyn Storage,
    f: impl for<'c> FnOnce(&'c Context<'c>) -> Result,
) -> Result<usize> {
    let mut tables = Box::new_uninit_slice(ROOMY);
    let ctx = Context::new(&mut tables, &Portable, storage)?;
    ctx.set_defaults(dtype);
    f(&ctx)?;
    Ok(ctx.usage().peak_on_32_bits())
}

/// Runs three steps, and gives the bytes of tables as [`with_context`] does.
pub fn run(program: &Program, dtype: DType, storage: &dyn Storage) -> Result<usize> {
    with_context(dtype, storage, |ctx| {
        program(ctx, &mut |step| (0..3).try_for_each(|_| step()))
    })
}

type Case = (String, Vec<usize>, Build);

fn derivative(order: usize, dims: Vec<usize>, build: Build) -> Program {
    Box::new(move |ctx, drive| {
        let rng = &mut Rng::new(0);
        let model = build(ctx, rng)?;
        let x = ctx.uniform(&dims, 0.5, 1.5, rng)?.require_grad()?;
        drive(&mut || {
            if order == 0 {
                return ctx.no_grad(|| model(&x).map(drop));
            }
            let mut loss = model(&x)?.square()?.mean_all()?;
            if order == 2 {
                let [slope] = Backward::of(&loss).create_graph(true).grad([&x])?;
                loss = slope.square()?.sum_all()?;
            }
            loss.backward()
        })
    })
}

/// Zeros for indexes.
fn indexes<'c>(x: &Tensor<'c>, dims: &[usize]) -> Result<Tensor<'c>> {
    x.context()
        .from_slice(&vec![0i32; dims.iter().product()], dims)
}

/// Fills a buffer a row at a time, each from the one before.
fn recurrence<'c>(x: &Tensor<'c>, w: &Tensor<'c>, axis: isize) -> Result<Tensor<'c>> {
    let states = x.zeros_like()?;
    states.select(axis, 0)?.assign(&x.select(axis, 0)?)?;
    for time in 1..x.dim(axis)? {
        let next = states.select(axis, time - 1)?.mul(&w.select(axis, time)?)?;
        states.select(axis, time)?.assign(&next.tanh()?)?;
    }
    Ok(states)
}

/// As `recurrence`, writing the second half of each row and then the first.
fn recurrence_in_halves<'c>(x: &Tensor<'c>, w: &Tensor<'c>) -> Result<Tensor<'c>> {
    let states = x.copy()?;
    for time in 1..x.dim(1)? {
        let [old_h, old_c] = states.select(1, time - 1)?.chunk(-1)?;
        let [h, c] = states.select(1, time)?.chunk(-1)?;
        c.assign(&old_c.mul(&old_h)?)?;
        h.assign(&c.mul(&w.select(1, time)?.slice(-1, ..4)?)?)?;
    }
    Ok(states)
}

/// Operations on an input and a parameter, both of `[4, 6, 8]`.
fn formulas() -> impl Iterator<Item = Case> {
    let formulas: Vec<(&str, Formula)> = vec![
        ("arithmetic", |x, w| x.add(w)?.mul(w)?.sub(x)?.div(w)?.neg()),
        ("broadcast", |x, w| {
            x.mul(&w.select(0, 0)?)?.add(&w.narrow(2, 0, 1)?)
        }),
        ("pow", |x, w| x.pow(w)?.powf(1.5)),
        ("maximum", |x, w| {
            x.maximum(w)?.minimum(1.2)?.clamp(0.6, 1.1)?.abs()
        }),
        ("logarithms", |x, _| {
            x.exp()?.log()?.log1p()?.sqrt()?.rsqrt()?.recip()
        }),
        ("waves", |x, _| x.sin()?.cos()?.erf()?.affine(2.0, 1.0)),
        ("activations", |x, _| {
            x.tanh()?.sigmoid()?.relu()?.leaky_relu(0.1)
        }),
        ("smooth_activations", |x, _| x.silu()?.gelu()?.softplus()),
        ("where", |x, w| {
            x.gt(w)?.where_cond(x, w)?.masked_fill(&x.lt(0.7)?, 0.0)
        }),
        ("cast", |x, _| {
            x.cast(DType::F64)?.cast(DType::BF16)?.cast(x.dtype())
        }),
        ("sums", |x, _| x.cumsum(1)?.sum([0], false)?.mean([1], true)),
        ("max", |x, w| x.max([1], false)?.mul(&w.min([1], false)?)),
        ("var", |x, _| x.var([1], false, 1)),
        ("std", |x, _| x.std([0, 2], true, 0)),
        ("logsumexp", |x, _| x.logsumexp([1], false)),
        ("softmax", |x, _| x.softmax(-1)),
        ("log_softmax", |x, _| x.log_softmax(1)),
        ("matmul", |x, w| x.matmul(&w.t()?)?.matmul(&w.select(0, 0)?)),
        ("einsum", |x, w| x.einsum("abc,dbc->ad", w)),
        ("cross_entropy", |x, _| {
            x.cross_entropy(&indexes(x, &[4, 8])?)
        }),
        ("mse_loss", |x, w| x.mse_loss(w)),
        ("bce_with_logits", |x, w| x.bce_with_logits(w)),
        ("batch_norm", |x, _| x.batch_norm(None, None, 1e-5)),
        ("max_pool", |x, _| x.max_pool1d(3, 1)?.max_pool2d(2, 2)),
        ("avg_pool", |x, _| x.avg_pool1d(3, 1)?.avg_pool2d(2, 2)),
        ("index_select", |x, _| x.index_select(1, &indexes(x, &[3])?)),
        ("gather", |x, _| x.gather(1, &indexes(x, &[4, 2, 8])?)),
        ("scatter_add", |x, w| {
            x.scatter_add(1, &indexes(x, &[4, 6, 8])?, w)
        }),
        ("index_add", |x, w| x.index_add(0, &indexes(x, &[4])?, w)),
        ("join", |x, w| {
            Tensor::stack(&[&Tensor::concat(&[x, w], 1)?.slice(1, 3..9)?, x], 0)
        }),
        ("views", |x, _| {
            x.pad(1, 1, 1)?
                .flip(0)?
                .transpose(0, 2)?
                .flatten(1, 2)?
                .diagonal(0, 1)
        }),
        ("in_place", |x, w| {
            let y = x.copy()?;
            y.select(0, 1)?.add_assign(&w.select(0, 0)?)?;
            y.slice(1, 1..)?.assign(&y.slice(1, ..5)?)?;
            y.add_product(x, w, 0.5, 2.0)?;
            y.select(2, 0)?.fill(0.0)?;
            Ok(y)
        }),
        ("partial_first_write", |x, _| {
            let y = x.zeros_like()?;
            y.slice(0, 1..3)?.assign(&x.slice(0, ..2)?)?;
            Ok(y)
        }),
        ("recurrence_outer", |x, w| recurrence(x, w, 0)),
        ("recurrence_inner", |x, w| recurrence(x, w, 2)),
        ("recurrence_long", |x, w| {
            recurrence(&x.reshape([48, 4])?, &w.reshape([48, 4])?, 0)
        }),
        ("recurrence_halves", recurrence_in_halves),
    ];
    formulas.into_iter().map(|(name, formula)| {
        let build: Build = Box::new(move |ctx, rng| {
            let w = ctx.uniform([4, 6, 8], 0.5, 1.5, rng)?.require_grad()?;
            Ok(Box::new(move |x| formula(x, &w)))
        });
        (name.to_string(), vec![4, 6, 8], build)
    })
}

/// A case whose `$layer` is made once and then runs as `$forward`.
macro_rules! layer {
    ($name:expr, $dims:expr, |$ctx:pat_param, $rng:pat_param| $new:expr, |$layer:pat_param, $x:ident| $forward:expr) => {{
        let build: Build = Box::new(move |$ctx, $rng| {
            let $layer = $new;
            Ok(Box::new(move |$x| $forward))
        });
        ($name.to_string(), $dims.to_vec(), build)
    }};
}

fn evaluating<'c, M: Module<'c>>(module: M) -> M {
    module.eval();
    module
}

#[rustfmt::skip]
fn layers() -> impl Iterator<Item = Case> {
    [
        layer!("Linear", [3, 5, 8], |c, r| Linear::new(c, 8, 6, r)?, |l, x| l.forward(x)),
        layer!("Conv1d", [2, 4, 12], |c, r| Conv1d::new(c, 4, 6, 3, r)?.dilation(2).padding(1), |l, x| l.forward(x)),
        layer!("Conv2d", [2, 4, 6, 6], |c, r| Conv2d::grouped(c, 4, 6, 3, 2, r)?.stride(2).padding(1), |l, x| l.forward(x)),
        layer!("Embedding", [5, 8], |c, r| Embedding::new(c, 7, 8, r)?.padding_idx(1)?, |l, x| l.forward(&indexes(x, &[5])?)?.mul(x)),
        layer!("LayerNorm", [3, 5, 16], |c, _| LayerNorm::new(c, [16])?, |l, x| l.forward(x)),
        layer!("LayerNorm_plain", [3, 16], |c, _| LayerNorm::new(c, [16])?.without_affine(), |l, x| l.forward(x)),
        layer!("BatchNorm", [4, 6, 8], |c, _| BatchNorm::new(c, 6)?, |l, x| l.forward(x)),
        layer!("BatchNorm_wide", [2, 64], |c, _| BatchNorm::new(c, 64)?.without_affine(), |l, x| l.forward(x)),
        layer!("BatchNorm_eval", [4, 6, 8], |c, _| evaluating(BatchNorm::new(c, 6)?), |l, x| l.forward(x)),
        layer!("Dropout", [4, 16], |_, r| Dropout::new(0.25, r)?, |l, x| l.forward(x)),
        layer!("GruCell", [2, 4], |c, r| GruCell::new(c, 4, 4, r)?, |l, x| l.forward(x, Some(x))),
        layer!("LstmCell", [2, 4], |c, r| LstmCell::new(c, 4, 6, r)?, |l, x| Ok(l.forward(x, None)?.0)),
        layer!("Gru", [3, 2, 4], |c, r| Gru::new(c, 4, 6, r)?, |l, x| Ok(l.forward(x, None)?.0)),
        layer!("Gru_bidirectional", [2, 2, 4], |c, r| Gru::<1>::bidirectional(c, 4, 6, r)?.batch_first(true), |l, x| Ok(l.forward(x, None)?.1)),
        layer!("Lstm", [3, 2, 4], |c, r| Lstm::new(c, 4, 6, r)?, |l, x| Ok(l.forward(x, None)?.0)),
        layer!("Lstm_stacked", [2, 4], |c, r| Lstm::<2>::stacked(c, 4, 6, r)?.dropout(Dropout::new(0.25, r)?), |l, x| Ok(l.forward(x, None)?.0)),
    ]
    .into_iter()
}

#[rustfmt::skip]
fn attention() -> impl Iterator<Item = Case> {
    let sizes = [("short", [6, 2, 8], 2), ("one_head", [16, 1, 8], 1), ("long", [66, 1, 4], 2)];
    sizes.into_iter().flat_map(|(size, dims @ [time, batch, width], heads)| {
        let name = |form| format!("attention_{size}_{form}");
        let padding = vec![false; batch * time];
        [
            layer!(name("plain"), dims, |c, r| MultiheadAttention::new(c, width, heads, r)?, |l, x| l.forward(x, x, x, Mask::NONE)),
            layer!(name("causal"), dims, |c, r| MultiheadAttention::new(c, width, heads, r)?, |l, x| l.forward(x, x, x, Mask::CAUSAL)),
            layer!(
                name("masked"), dims,
                |c, r| (MultiheadAttention::new(c, width, heads, r)?, c.ones([time, time])?, c.from_slice(&padding, [batch, time])?),
                |(l, bias, padding), x| l.forward(x, x, x, Mask::CAUSAL.attention(&bias).key_padding(&padding))
            ),
            layer!(name("weights"), dims, |c, r| MultiheadAttention::new(c, width, heads, r)?, |l, x| Ok(l.forward_with_weights(x, x, x, Mask::NONE)?.1)),
            layer!(name("dropout"), dims, |c, r| MultiheadAttention::new(c, width, heads, r)?.dropout(Dropout::new(0.25, r)?), |l, x| l.forward(x, x, x, Mask::NONE)),
        ]
    })
}

type Net<'c> = (Linear<'c>, LayerNorm<'c>, Linear<'c>);

fn net<'c>(ctx: &'c Context<'c>, init: &mut impl demitasse::nn::Init) -> Result<Net<'c>> {
    let first = Linear::new(ctx, 8, 12, init)?;
    Ok((
        first,
        LayerNorm::new(ctx, [12])?,
        Linear::new(ctx, 12, 3, init)?,
    ))
}

fn find_gradients(net: &Net<'_>) -> Result {
    net.zero_grad();
    let x = net.0.weight.ones_like()?;
    let loss = net
        .2
        .forward(&net.1.forward(&net.0.forward(&x)?)?)?
        .square()?
        .mean_all()?;
    loss.backward()
}

/// A program that makes a network and its `$optimizer`, and trains.
macro_rules! training {
    ($name:literal, |$net:ident| $optimizer:expr $(, $clip:expr)?) => {{
        let program: Program = Box::new(|ctx, drive| {
            let $net = &net(ctx, &mut Rng::new(0))?;
            let mut optimizer = $optimizer;
            drive(&mut || {
                find_gradients($net)?;
                $($clip?;)?
                optimizer.step($net)
            })
        });
        ($name.to_string(), program)
    }};
}

#[rustfmt::skip]
fn optimizers() -> [(String, Program); 9] {
    [
        training!("Sgd", |net| Sgd::new(0.01)),
        training!("Sgd_decay", |net| Sgd::new(0.01).weight_decay(0.1)),
        training!("clip_grad_norm", |net| Sgd::new(0.01), clip_grad_norm(net, 0.01)),
        training!("clip_grad_value", |net| Sgd::new(0.01), clip_grad_value(net, 0.01)),
        training!("stateful/momentum", |net| Sgd::with_momentum(net, 0.01, 0.9)?),
        training!("stateful/nesterov", |net| Sgd::with_momentum(net, 0.01, 0.9)?.nesterov(true).weight_decay(0.1)),
        training!("stateful/Adam", |net| Adam::new(net, 0.01)?),
        training!("stateful/Adam_decay", |net| Adam::new(net, 0.01)?.weight_decay(0.1)),
        training!("stateful/AdamW", |net| AdamW::new(net, 0.01)?),
    ]
}

/// A file that outlives any context, with its bytes at a multiple of 8 plus `misalignment`.
fn saved<'c>(module: &impl Module<'c>, misalignment: usize) -> Safetensors<'static> {
    let bytes = vec![0; safetensors::size(module, &[]).unwrap() + 16].leak();
    let start = bytes.as_ptr().align_offset(8) + misalignment;
    let len = safetensors::write(&mut bytes[start..], module).unwrap();
    Safetensors::new(&bytes[start..start + len]).unwrap()
}

fn or_panic(outcome: demitasse::formats::Result) -> Result {
    outcome.unwrap_or_else(|error| panic!("{error}"));
    Ok(())
}

fn housekeeping() -> impl Iterator<Item = (String, Program)> {
    fn loading(misalignment: usize, attaches: bool) -> Program {
        Box::new(move |ctx, drive| {
            let file = saved(&net(ctx, &mut Rng::new(0))?, misalignment);
            let mut net = net(ctx, &mut Blank::new())?;
            drive(&mut || {
                or_panic(match attaches {
                    true => file.attach(&mut net),
                    false => file.load_strict(&net),
                })
            })
        })
    }
    fn converting(is_blank: bool) -> Program {
        Box::new(move |ctx, drive| {
            let file = saved(&net(ctx, &mut Rng::new(0))?, 0);
            let mut net = match is_blank {
                true => ctx.with_defaults(DType::F64, || net(ctx, &mut Blank::new()))?,
                false => ctx.with_defaults(DType::F64, || net(ctx, &mut Rng::new(0)))?,
            };
            net.to(ctx.default_dtype())?;
            or_panic(file.load(&net))?;
            drive(&mut || find_gradients(&net))
        })
    }
    let resuming: Program = Box::new(|ctx, drive| {
        let net = net(ctx, &mut Rng::new(0))?;
        let mut adam = Adam::new(&net, 0.01)?;
        drive(&mut || {
            find_gradients(&net)?;
            adam.step(&net)?;
            let state = adam.state(&net)?;
            or_panic(saved(&state, 0).load_strict(&state))
        })
    });
    let thawing: Program = Box::new(|ctx, drive| {
        let net = net(ctx, &mut Rng::new(0))?;
        drive(&mut || {
            net.freeze();
            net.unfreeze()
        })
    });
    let programs = [
        ("load", loading(0, false)),
        ("load_misaligned", loading(1, false)),
        ("attach", loading(0, true)),
        ("to", converting(false)),
        ("to_blank", converting(true)),
        ("stateful/resume", resuming),
        ("unfreeze", thawing),
    ];
    programs
        .into_iter()
        .map(|(name, program)| (name.to_string(), program))
}
