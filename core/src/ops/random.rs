//! Random tensors, dropout and sampling.

use super::creation::initialised;
use super::elementwise::{NOTHING, rounded};
use crate::context::Accepts;
use crate::device::{Kind, Map, MapParams, Params, Task};
use crate::error::named;
use crate::kernels::generate;
use crate::meta::{DType, Element};
use crate::{Context, Operation, Result, Rng, Tensor, error};

static UNIFORM: Operation = random("fill_uniform", Map::Uniform, generate::uniform);
static NORMAL: Operation = random("fill_normal", Map::Normal, generate::normal);

// The key is on the tape, so the gradient meets the same mask without its being saved.
static DROPOUT: Operation = random("dropout", Map::Dropout, generate::dropout)
    .in_place(1)
    .with_gradient(NOTHING, |step| step.add_map(&DROPOUT, &[step.grad()]));

const fn random(
    name: &'static str,
    member: Map,
    kernel: unsafe fn(&Task<'_>) -> Result,
) -> Operation {
    Operation::builtin(name, Kind::Map(member), kernel).accepts(Accepts::Floats)
}

/// Runs `f` with a new key in `params`. The generator moves on only if `f` succeeds.
fn keyed<T>(rng: &mut Rng, params: MapParams, f: impl FnOnce(Params) -> Result<T>) -> Result<T> {
    let mut advanced = rng.clone();
    let result = f(params.with_key(advanced.next_u64()).params())?;
    *rng = advanced;
    Ok(result)
}

/// Whether `dtype` holds both limits, and `high - low` is a finite length in the type that it
/// computes in.
fn is_interval(dtype: DType, low: f64, high: f64) -> bool {
    let fits = |limit: f64| f64::from_scalar(rounded(dtype, limit.into())).is_finite();
    match dtype {
        DType::F16 | DType::BF16 if dtype.is_built() && !(fits(low) && fits(high)) => false,
        DType::F64 if dtype.is_built() => (0.0..f64::INFINITY).contains(&(high - low)),
        _ => (0.0..f32::INFINITY).contains(&(high as f32 - low as f32)),
    }
}

impl<'c> Context<'c> {
    /// Values drawn evenly from `[low, high)`, of the default dtype on the default device.
    /// [`Rng`] has an example.
    pub fn uniform(
        &'c self,
        dims: impl AsRef<[usize]>,
        low: f64,
        high: f64,
        rng: &mut Rng,
    ) -> Result<Tensor<'c>> {
        initialised(&"uniform", self.zeros(dims), |tensor| {
            tensor.fill_uniform(low, high, rng)
        })
    }

    /// Values drawn from a normal distribution, of the default dtype on the default device.
    pub fn normal(
        &'c self,
        dims: impl AsRef<[usize]>,
        mean: f64,
        std: f64,
        rng: &mut Rng,
    ) -> Result<Tensor<'c>> {
        initialised(&"normal", self.zeros(dims), |tensor| {
            tensor.fill_normal(mean, std, rng)
        })
    }

    /// [`uniform`](Self::uniform) values in `[0, 1)`.
    pub fn rand(&'c self, dims: impl AsRef<[usize]>, rng: &mut Rng) -> Result<Tensor<'c>> {
        initialised(&"rand", self.zeros(dims), |tensor| {
            tensor.fill_uniform(0.0, 1.0, rng)
        })
    }

    /// [`normal`](Self::normal) values of mean 0 and standard deviation 1.
    pub fn randn(&'c self, dims: impl AsRef<[usize]>, rng: &mut Rng) -> Result<Tensor<'c>> {
        initialised(&"randn", self.zeros(dims), |tensor| {
            tensor.fill_normal(0.0, 1.0, rng)
        })
    }
}

impl Tensor<'_> {
    /// Overwrites floats with values drawn evenly from `[low, high)`.
    #[doc(alias = "uniform_")]
    pub fn fill_uniform(&self, low: f64, high: f64, rng: &mut Rng) -> Result {
        if !is_interval(self.dtype(), low, high) {
            let error = error!(
                Argument,
                "needs limits that are finite as {}, with low <= high",
                self.dtype()
            );
            return Err(error.during(&"fill_uniform"));
        }
        self.draw(&UNIFORM, low, high, rng)
    }

    /// Overwrites floats with values drawn from a normal distribution.
    #[doc(alias = "normal_")]
    pub fn fill_normal(&self, mean: f64, std: f64, rng: &mut Rng) -> Result {
        let dtype = self.dtype();
        if !(is_interval(dtype, mean, mean) && is_interval(dtype, 0.0, std)) {
            let error = error!(
                Argument,
                "needs a mean and a std >= 0 that are finite as {}", dtype
            );
            return Err(error.during(&"fill_normal"));
        }
        self.draw(&NORMAL, mean, std, rng)
    }

    fn draw(
        &self,
        distribution: &'static Operation,
        first: f64,
        second: f64,
        rng: &mut Rng,
    ) -> Result {
        let params = MapParams::floats([first, second, 0.0]);
        keyed(rng, params, |params| {
            distribution.call(&[]).params(params).write(self)
        })
    }

    /// Draws one position along the last axis, with a chance in proportion to the float there. The
    /// result is i32, and that axis has dim 1 in it.
    ///
    /// The weights need not add up to 1. They must be finite, none may be negative, and each row
    /// needs one above 0.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let weights = ctx.from_slice(&[0.0f32, 0.0, 3.0, 0.5, 0.0, 0.0], [2, 3])?;
    /// let drawn = weights.multinomial(&mut demitasse::Rng::new(1))?;
    /// assert_eq!(drawn.to_array::<i32, 2>()?, [2, 0]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    #[doc(alias = "sample", alias = "Categorical")]
    pub fn multinomial(&self, rng: &mut Rng) -> Result<Self> {
        named(&"multinomial", || {
            if !self.dtype().is_float() {
                return Err(error!(
                    DType,
                    "not defined for {}: cast first",
                    self.dtype()
                ));
            }
            let logs = self.detach()?.cast(self.dtype().wide())?.log()?;
            let is_bad = logs.max([-1], false)?.isfinite()?.logical_not()?;
            is_bad.any([], false)?.fail_if(|| {
                error!(
                    Argument,
                    "weights must be finite and not negative, with one above 0 in each row"
                )
                .during(&"multinomial")
            })?;
            // Gumbel's noise picks the winner with no running sum, whose rounding could give a
            // weight of 0 a chance. It is finite because no draw is 0 or 1.
            let (noise, mut advanced) = (logs.zeros_like()?, rng.clone());
            noise.fill_uniform(0.0, 1.0, &mut advanced)?;
            let noise = noise.clamp_min(f32::MIN_POSITIVE)?.log()?.neg()?.log()?;
            let drawn = logs.sub(&noise)?.argmax(-1, true)?;
            *rng = advanced;
            Ok(drawn)
        })
    }

    /// Zeroes each float with probability `p`, and divides the rest by `1 - p`. Backward draws the
    /// same mask again, so nothing is saved.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let thinned = ctx.ones([8])?.dropout(0.5, &mut demitasse::Rng::new(1))?;
    /// assert!(thinned.to_array::<f32, 8>()?.iter().all(|&x| x == 0.0 || x == 2.0));
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn dropout(&self, p: f64, rng: &mut Rng) -> Result<Self> {
        if !(0.0..=1.0).contains(&p) {
            return Err(error!(Argument, "the probability must be from 0 to 1").during(&"dropout"));
        }
        let scale = if p < 1.0 { 1.0 / (1.0 - p) } else { 0.0 };
        let params = MapParams::dropout(scale, (p * (1u64 << 32) as f64) as u32);
        keyed(rng, params, |params| {
            DROPOUT.call(&[self]).params(params).broadcast()
        })
    }
}
