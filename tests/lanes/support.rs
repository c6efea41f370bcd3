//! Every differentiable operation under one signature, and the data to run them on.

use demitasse::alloc::{Guarded, Heap, Meter};
use demitasse::prelude::*;
use demitasse::{Portable, Tables};

/// Works along axis 1 of the three of `x`, or the last for layer norm. Weights and targets come
/// from `t`, which has the same dims. `special.py` has the same table for PyTorch.
pub type Function = for<'c> fn(&Tensor<'c>, &Tensor<'c>) -> Result<Tensor<'c>>;

pub const FUNCTIONS: &[(&str, Function)] = &[
    ("sum", |x, _| x.sum([1], false)),
    ("mean", |x, _| x.mean([1], false)),
    ("cumsum", |x, _| x.cumsum(1)),
    ("max", |x, _| x.max([1], false)),
    ("min", |x, _| x.min([1], true)),
    ("max_all", |x, _| x.max_all()),
    ("min_all", |x, _| x.min_all()),
    ("logsumexp", |x, _| x.logsumexp([1], false)),
    ("var", |x, _| x.var([1], false, 1)),
    ("std", |x, _| x.std([1], false, 0)),
    ("softmax", |x, _| x.softmax(1)),
    ("log_softmax", |x, _| x.log_softmax(1)),
    ("layer_norm", |x, t| {
        let [weight, bias] = edges(t, 2)?;
        x.layer_norm(weight.dims(), Some(&weight), Some(&bias), 0.01)
    }),
    ("batch_norm", |x, t| {
        let [weight, bias] = edges(t, 1)?;
        x.batch_norm(Some(&weight), Some(&bias), 0.01)
    }),
    ("batch_norm_eval", |x, t| {
        let [weight, bias] = edges(t, 1)?;
        let (mean, var) = (bias.zeros_like()?.add(0.5)?, bias.zeros_like()?.add(2.0)?);
        x.batch_norm_eval(&mean, &var, Some(&weight), Some(&bias), 0.01)
    }),
    ("cross_entropy", |x, _| {
        let (classes, dims) = (x.dim(1)?, [x.dim(0)?, x.dim(2)?]);
        let labels = (0..dims[0] * dims[1]).map(|i| ((7 * i + 1) % classes) as i64);
        x.cross_entropy(&x.context().from_vec(labels.collect(), dims)?)
    }),
    ("mse_loss", |x, t| x.mse_loss(t)),
    ("bce_with_logits", |x, t| x.bce_with_logits(t)),
];

pub fn function(name: &str) -> Function {
    FUNCTIONS
        .iter()
        .find(|entry| entry.0 == name)
        .expect(name)
        .1
}

/// The first and the last lane along `axis`.
fn edges<'c>(t: &Tensor<'c>, axis: isize) -> Result<[Tensor<'c>; 2]> {
    let t = t.transpose(axis, 2)?;
    let last = t.select(0, t.dim(0)? - 1)?.select(0, t.dim(1)? - 1)?;
    Ok([t.select(0, 0)?.select(0, 0)?, last])
}

pub type Counted = Meter<Guarded<Heap>>;

/// Runs `test` on the portable kernels, and checks that it leaves nothing behind.
pub fn portable(test: impl for<'c> FnOnce(&'c Context<'c>, &Counted) -> Result) -> Result {
    let (mut tables, storage) = (Tables::<{ 1 << 18 }>::new(), Meter::new(Guarded::new(Heap)));
    let ctx = Context::new(&mut tables, &Portable, &storage)?;
    test(&ctx, &storage)?;
    assert_eq!(ctx.usage().used, 0);
    storage.check_leaks()
}

/// Distinct f64 values between −2 and 2, in no order.
pub fn sample<'c>(ctx: &'c Context<'c>, dims: &[usize], seed: usize) -> Result<Tensor<'c>> {
    let value = |i: usize| (((i + 1) as f64).powi(2) * 0.618 + seed as f64).sin() * 2.0;
    ctx.from_vec((0..dims.iter().product()).map(value).collect(), dims)
}

/// A number that depends on every element of `y`, each with another weight.
pub fn weighted<'c>(y: &Tensor<'c>, seed: usize) -> Result<Tensor<'c>> {
    y.mul(&sample(y.context(), y.dims(), seed)?.cast(y.dtype())?)?
        .sum_all()
}

pub fn values(x: &Tensor<'_>) -> Result<Vec<f64>> {
    x.cast(DType::F64)?.to_vec()
}

#[track_caller]
pub fn assert_close(got: &[f64], want: &[f64], tolerance: f64, what: &str) {
    assert_eq!(got.len(), want.len(), "{what}");
    for (i, (&got, &want)) in got.iter().zip(want).enumerate() {
        let is_close = match want.is_finite() {
            true => (got - want).abs() <= tolerance * (1.0 + want.abs()),
            false => got == want || (got.is_nan() && want.is_nan()),
        };
        assert!(is_close, "{what}: element {i} is {got}, not {want}");
    }
}
