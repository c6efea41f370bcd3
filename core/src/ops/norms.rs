//! Layer norm and batch norm: one operation, on different axes.

use super::lanes::{Axes, add_fused, gradient, is_recorded, on_floats, reciprocal, scalar_of};
use super::variance::VAR;
use crate::device::{Lane, SumParams};
use crate::error::named;
use crate::kernels::rowwise::moments;
use crate::pattern::MAX_AXES;
use crate::primitives::ADD_PRODUCT;
use crate::{Backprop, Operation, Result, Saves, Tensor, error};

static NORMALIZE: Operation = on_floats("normalize", Lane::Normalize, moments::normalize)
    .with_gradient(
        &[
            Saves::input(0).and(Saves::input(1)),
            Saves::input(0),
            Saves::NOTHING,
        ],
        |step| match step.wanted() {
            0 => input_rule(step),
            1 => weight_rule(step),
            _ => step.add(step.grad()),
        },
    );

static INPUT_GRAD: Operation =
    gradient("normalize", Lane::NormalizeGrad, moments::normalize_grad, 3);
static WEIGHT_GRAD: Operation = gradient(
    "normalize",
    Lane::NormalizeWeightGrad,
    moments::normalize_weight_grad,
    4,
)
.own_dtype(0b1100);
static MEAN: Operation = on_floats("normalize", Lane::Mean, moments::mean);
static INVERSE_STD: Operation = on_floats("normalize", Lane::InverseStd, moments::inverse_std);

/// Checks that `0 ≤ value ≤ most`, on bits so that firmware links no arithmetic on doubles.
fn is_within(value: f64, most: f64) -> bool {
    value.to_bits() <= most.to_bits() || value.to_bits() << 1 == 0
}

pub(super) fn check_eps(eps: f64) -> Result {
    if !is_within(eps, f64::MAX) {
        return Err(error!(Argument, "eps must be finite and not negative"));
    }
    Ok(())
}

/// One number for each lane of `x`, in the wide dtype.
fn statistic<'c>(
    operation: &'static Operation,
    x: &Tensor<'c>,
    axes: Axes,
    eps: f64,
) -> Result<Tensor<'c>> {
    operation
        .call(&[x])
        .params(axes.params(eps))
        .dtype(x.dtype().wide())
        .run(&axes.reduced(x))
}

/// What a running variance takes from `x`: an unrecorded tensor, and a factor for it.
fn variance_share<'c>(x: &Tensor<'c>, axes: Axes, momentum: f64) -> Result<(Tensor<'c>, f64)> {
    // A variance can overflow 16 bits where its share does not, so there the momentum goes into the
    // divisor, `count − correction`, and is applied before rounding.
    let (correction, factor) = if x.dtype().is_half() {
        let count = axes.lane_len(x) as f64;
        (count - (count - 1.0) / momentum, 1.0)
    } else {
        (1.0, momentum)
    };
    let share = VAR
        .call(&[x])
        .params(axes.params(correction))
        .run(&axes.reduced(x))?;
    Ok((share, factor))
}

fn check_statistics_writable(running: &Tensor<'_>) -> Result {
    match running.is_read_only() {
        true => Err(error!(
            ReadOnly,
            "the running statistics are read-only: call eval(), or replace them with copies to train"
        )),
        false => Ok(()),
    }
}

/// The inverse standard deviation of 16-bit floats, in f32 and with a gradient.
static HALF_SCALE: Operation = on_floats("normalize", Lane::InverseStd, moments::inverse_std)
    .with_gradient(&[Saves::input(0).and(Saves::OUTPUT)], |step| {
        let (x, scale) = (step.input(0)?, step.output()?);
        let per_element = -reciprocal(Axes::of_step(step).lane_len(&x));
        let slope = step.grad().mul(&scale.square()?)?.cast(x.dtype())?;
        step.add_product(&normal_in_one_pass(step, &x)?, &slope, per_element)
    });

/// `x̂`, rounded only once.
fn normal_in_one_pass<'c>(step: &Backprop<'_, 'c>, x: &Tensor<'c>) -> Result<Tensor<'c>> {
    let one = x.weight_or_ones(None, &[])?;
    x.standardize(Axes::of_step(step), &one, None, scalar_of(step))
}

/// `x̂` and the inverse standard deviation, by differentiable operations.
fn normal_and_scale<'c>(
    step: &Backprop<'_, 'c>,
    x: &Tensor<'c>,
) -> Result<(Tensor<'c>, Tensor<'c>)> {
    let axes = Axes::of_step(step);
    // Both fit 16 bits where the variance does not.
    if x.is_half_and_may_widen() {
        let scale = statistic(&HALF_SCALE, x, axes, scalar_of(step))?.cast(x.dtype())?;
        return Ok((normal_in_one_pass(step, x)?, scale));
    }
    let variance = VAR
        .call(&[x])
        .params(axes.params(0.0))
        .run(&axes.reduced(x))?;
    let scale = variance.add(scalar_of(step))?.rsqrt()?;
    Ok((axes.centred(x)?.mul(&scale)?, scale))
}

fn input_rule(step: &Backprop<'_, '_>) -> Result {
    let (x, weight, axes) = (step.input(0)?, step.input(1)?, Axes::of_step(step));
    let inputs = [&x, step.grad(), &weight, step.dest()];
    if !is_recorded(&inputs) {
        return add_fused(step, &INPUT_GRAD, &inputs);
    }
    let (normal, scale) = normal_and_scale(step, &x)?;
    let h = step.grad().mul(&weight)?;
    let along_normal = normal.mul(&axes.mean(&h.mul(&normal)?, true)?)?;
    step.add_product(
        &h.sub(&axes.mean(&h, true)?)?.sub(&along_normal)?,
        &scale,
        1.0,
    )
}

fn weight_rule(step: &Backprop<'_, '_>) -> Result {
    let (x, dest, axes) = (step.input(0)?, step.dest(), Axes::of_step(step));
    if is_recorded(&[&x, step.grad(), dest]) {
        return step.add_product(step.grad(), &normal_and_scale(step, &x)?.0, 1.0);
    }
    let eps = scalar_of(step);
    let (mean, scale) = (
        statistic(&MEAN, &x, axes, eps)?,
        statistic(&INVERSE_STD, &x, axes, eps)?,
    );
    let shared_by = dest
        .pattern()
        .padded_dims()
        .iter()
        .fold(0, |raxes, &dim| raxes << 1 | u32::from(dim == 1));
    WEIGHT_GRAD
        .call(&[&x, step.grad(), &mean, &scale, dest])
        .params(Axes(shared_by).params(0.0))
        .add_in_place()
}

impl Tensor<'_> {
    /// Gives the last axes, which have `dims`, mean 0 and variance 1; then multiplies by `weight`
    /// and adds `bias`, which have those dims too. `eps` is added to the variance.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let x = ctx.from_slice(&[1.0f32, 3.0, 50.0, 10.0], [2, 2])?;
    /// let weight = ctx.from_slice(&[1.0f32, 2.0], [2])?;
    /// let y = x.layer_norm([2], Some(&weight), None, 0.0)?;
    /// assert_eq!(y.to_array::<f32, 4>()?, [-1.0, 2.0, 1.0, -2.0]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn layer_norm(
        &self,
        dims: impl AsRef<[usize]>,
        weight: Option<&Self>,
        bias: Option<&Self>,
        eps: f64,
    ) -> Result<Self> {
        let dims = dims.as_ref();
        named(&"layer_norm", || {
            check_eps(eps)?;
            let axes = self.last_axes(dims, weight, bias)?;
            let weight = self.weight_or_ones(weight, dims)?;
            self.standardize(axes, &weight, bias, eps)
        })
    }

    /// Gives each channel of `[batch, channels, ...]` mean 0 and variance 1; then multiplies by
    /// `weight` and adds `bias`, which are `[channels]`. `eps` is added to the variance.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let x = ctx.from_slice(&[1.0f32, 50.0, 3.0, 10.0], [2, 2])?;
    /// assert_eq!(x.batch_norm(None, None, 0.0)?.to_array::<f32, 4>()?, [-1.0, 1.0, 1.0, -1.0]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn batch_norm(&self, weight: Option<&Self>, bias: Option<&Self>, eps: f64) -> Result<Self> {
        named(&"batch_norm", || {
            check_eps(eps)?;
            let channels = self.dims().get(1..2).unwrap_or_default();
            let weight = self.per_channel(&self.weight_or_ones(weight, channels)?)?;
            let bias = bias.map(|bias| self.per_channel(bias)).transpose()?;
            let axes = self.all_but_channels();
            if axes.lane_len(self) == 1 {
                return Err(error!(
                    Shape,
                    "{} has one value a channel: use a larger batch, or running statistics",
                    self.dims()
                ));
            }
            self.standardize(axes, &weight, bias.as_ref(), eps)
        })
    }

    /// As [`batch_norm`](Self::batch_norm), and also moves the running statistics by the fraction
    /// `momentum` towards this batch's mean and unbiased variance. That write is not recorded.
    pub fn batch_norm_train(
        &self,
        running_mean: &Self,
        running_var: &Self,
        weight: Option<&Self>,
        bias: Option<&Self>,
        momentum: f64,
        eps: f64,
    ) -> Result<Self> {
        named(&"batch_norm_train", || {
            if !is_within(momentum, 1.0) {
                return Err(error!(Argument, "momentum must be from 0 to 1"));
            }
            check_statistics_writable(running_mean)?;
            check_statistics_writable(running_var)?;
            let (mean, var) = (
                self.per_channel(running_mean)?,
                self.per_channel(running_var)?,
            );
            let output = self.batch_norm(weight, bias, eps)?;
            let axes = self.all_but_channels();
            self.context().no_grad(|| {
                let new_mean = statistic(&MEAN, self, axes, 0.0)?.cast(self.dtype())?;
                let (new_var, factor) = variance_share(self, axes, momentum)?;
                // Whatever can fail comes first, so that both change or neither does.
                for (new, factor, old) in [(&new_mean, momentum, &mean), (&new_var, factor, &var)] {
                    new.add_to(old, 1.0 - momentum, factor)?;
                    old.prepare_write()?;
                }
                mean.assign(&new_mean)?;
                var.assign(&new_var)
            })?;
            Ok(output)
        })
    }

    /// As [`batch_norm`](Self::batch_norm), with the running statistics in place of this batch's.
    pub fn batch_norm_eval(
        &self,
        running_mean: &Self,
        running_var: &Self,
        weight: Option<&Self>,
        bias: Option<&Self>,
        eps: f64,
    ) -> Result<Self> {
        named(&"batch_norm_eval", || {
            check_eps(eps)?;
            // The two terms below can cancel, which half precision could not afford.
            let dtype = self.dtype().wide();
            let widened = |values| self.per_channel(values)?.cast(dtype);
            let mut scale = widened(running_var)?.add(eps)?.rsqrt()?;
            if let Some(weight) = weight {
                scale = scale.mul(&widened(weight)?)?;
            }
            let centre = widened(running_mean)?.mul(&scale)?;
            let shift = match bias {
                Some(bias) => widened(bias)?.sub(&centre)?,
                None => centre.neg()?,
            };
            ADD_PRODUCT
                .call(&[&self.cast(dtype)?, &scale, &shift])
                .params(SumParams::adding(1.0).params())
                .run(&self.pattern().to_contiguous())?
                .cast(self.dtype())
        })
    }

    pub(super) fn standardize(
        &self,
        axes: Axes,
        weight: &Self,
        bias: Option<&Self>,
        eps: f64,
    ) -> Result<Self> {
        match bias {
            Some(bias) => axes.map(&NORMALIZE, &[self, weight, bias], eps),
            None => axes.map(&NORMALIZE, &[self, weight], eps),
        }
    }

    /// The last axes, after a check that they, the weight and the bias all have `dims`.
    pub(super) fn last_axes(
        &self,
        dims: &[usize],
        weight: Option<&Self>,
        bias: Option<&Self>,
    ) -> Result<Axes> {
        if dims.is_empty() || !self.dims().ends_with(dims) {
            return Err(error!(
                Shape,
                "dims {} are not the last of {}",
                dims,
                self.dims()
            ));
        }
        for (name, given) in [("weight", weight), ("bias", bias)] {
            if let Some(given) = given.filter(|given| given.dims() != dims) {
                return Err(error!(
                    Shape,
                    "the {} {} must be {}",
                    name,
                    given.dims(),
                    dims
                ));
            }
        }
        Ok(Axes((1 << dims.len()) - 1))
    }

    /// The weight if there is one, or else ones of `dims` that go with this tensor.
    pub(super) fn weight_or_ones(&self, weight: Option<&Self>, dims: &[usize]) -> Result<Self> {
        if let Some(weight) = weight {
            return Ok(weight.clone());
        }
        let ones = self.new_zeros(dims)?;
        ones.fill(1).map(|()| ones)
    }

    /// `values`, one for each channel, as a view that broadcasts to this tensor.
    pub(super) fn per_channel(&self, values: &Self) -> Result<Self> {
        self.check_floats()?;
        values.check_dtype_of(self)?;
        if self.dims().get(1..2) != Some(values.dims()) {
            return Err(error!(
                Shape,
                "{} and {} are not [batch, channels, ...] and [channels]",
                self.dims(),
                values.dims()
            ));
        }
        let mut dims = [1; MAX_AXES];
        dims[0] = values.numel();
        values.view(dims.get(..self.rank() - 1).unwrap_or_default())
    }

    fn all_but_channels(&self) -> Axes {
        Axes(Axes::ALL.0 & !(1 << self.rank().saturating_sub(2)))
    }
}
