//! Operations that divide vectors by their length.

use super::fallbacks::unless_declined;
use super::fused::is_offered;
use super::lanes::{Axes, is_recorded, reciprocal};
use super::norms::check_eps;
use crate::context::launch::Routine;
use crate::device::{Kind, Lane, SumParams};
use crate::primitives::ADD_PRODUCT;
use crate::{DType, Operation, Result, Tensor, error};

static UNIT_LENGTH: Operation =
    Operation::of(Routine::fused("normalize", Kind::Lane(Lane::UnitLength)));

impl Axes {
    /// `scale·Σ a·b` over each lane of `whole`, to whose dims the two broadcast, with no temporary.
    fn dot<'c>(
        self,
        factors: [&Tensor<'c>; 2],
        scale: f64,
        whole: &Tensor<'c>,
        keep: bool,
    ) -> Result<Tensor<'c>> {
        let params = SumParams::adding(scale).params();
        self.reduce(&ADD_PRODUCT.call(&factors).params(params), whole, keep)
    }

    /// Divides each lane of `x`, and `floor` with it, by the greatest magnitude among them. Powers
    /// then stay in range. A ratio to the lane's length is unchanged, so the divisor is a constant.
    fn rescale<'c>(self, x: &Tensor<'c>, floor: f64) -> Result<(Tensor<'c>, Tensor<'c>)> {
        let (least, most) = match x.dtype() {
            DType::F64 => (f64::MIN_POSITIVE, f64::MAX),
            _ => (f32::MIN_POSITIVE.into(), f32::MAX.into()),
        };
        let peaks = x.context().no_grad(|| self.peak(x))?;
        let peaks = peaks.clamp(floor.max(least), most)?;
        Ok((x.div(&peaks)?, peaks.divided_into(floor)?))
    }

    /// The `p`-norm of each lane of `x`.
    fn norm<'c>(self, x: &Tensor<'c>, p: f64) -> Result<Tensor<'c>> {
        let total = match p {
            2.0 => self.dot([x, x], 1.0, x, true)?,
            _ => self.sum(&power(&x.abs()?, p)?, true)?,
        };
        power(&total, 1.0 / p)
    }
}

/// `own·factor`, in the memory of `own` unless that is recorded. Nothing else holds `own`.
fn scaled<'c>(own: Tensor<'c>, factor: &Tensor<'c>) -> Result<Tensor<'c>> {
    match is_recorded(&[&own, factor]) {
        true => own.mul(factor),
        false => own.mul_assign(factor).map(|()| own),
    }
}

/// `own / divisor`, as [`scaled`].
fn divided<'c>(own: Tensor<'c>, divisor: &Tensor<'c>) -> Result<Tensor<'c>> {
    match is_recorded(&[&own, divisor]) {
        true => own.div(divisor),
        false => own.div_assign(divisor).map(|()| own),
    }
}

/// `x` to a positive power, with no gradient at 0, where the true one may be infinite.
fn power<'c>(x: &Tensor<'c>, exponent: f64) -> Result<Tensor<'c>> {
    if exponent == 1.0 {
        return Ok(x.clone());
    }
    let is_zero = x.eq(0)?;
    let powers = x.masked_fill(&is_zero, 1)?.powf(exponent)?;
    powers.masked_fill(&is_zero, 0)
}

impl Tensor<'_> {
    /// Divides by the root of the mean square over the last axes, which have `dims`; then multiplies
    /// by `weight`, which has those dims too. `eps` is added to the mean square.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let x = ctx.from_slice(&[2.0f32, -2.0, 0.5, 0.5], [2, 2])?;
    /// assert_eq!(x.rms_norm([2], None, 0.0)?.to_array::<f32, 4>()?, [1.0, -1.0, 1.0, 1.0]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn rms_norm(
        &self,
        dims: impl AsRef<[usize]>,
        weight: Option<&Self>,
        eps: f64,
    ) -> Result<Self> {
        self.in_wide(&"rms_norm", |x| {
            check_eps(eps)?;
            let axes = x.last_axes(dims.as_ref(), weight, None)?;
            let (x, root_eps) = axes.rescale(x, libm::sqrt(eps))?;
            let mean_square = axes.dot([&x, &x], reciprocal(axes.lane_len(&x)), &x, true)?;
            let normal = scaled(x, &mean_square.add(root_eps.square()?)?.rsqrt()?)?;
            match weight {
                Some(weight) => scaled(normal, &weight.widened_beside(self)?),
                None => Ok(normal),
            }
        })
    }

    /// Divides each vector along an axis by its `p`-norm, or by `eps` if that is greater. `p` is
    /// positive, and may be infinite. PyTorch's defaults are 2, axis 1 and 1e-12.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let x = ctx.from_slice(&[3.0f32, 4.0, 0.0, 0.0], [2, 2])?;
    /// assert_eq!(x.normalize(2.0, -1, 1e-12)?.to_array::<f32, 4>()?, [0.6, 0.8, 0.0, 0.0]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn normalize(&self, p: f64, axis: isize, eps: f64) -> Result<Self> {
        self.in_wide(&"normalize", |x| {
            check_eps(eps)?;
            let axes = Axes::one(x, axis)?;
            let parts = || {
                let (x, eps) = axes.rescale(x, eps)?;
                let norm = match p {
                    f64::INFINITY => axes.max(&x.abs()?)?,
                    _ if p > 0.0 => axes.norm(&x, p)?,
                    _ => return Err(error!(Argument, "p must be positive")),
                };
                divided(x, &norm.lt(&eps)?.where_cond(&eps, &norm)?)
            };
            let is_fused = is_offered(&UNIT_LENGTH, &[x]) && p == 2.0 && x.numel() > 0;
            // A program may be emitted, and has the parts for that.
            match is_fused && !x.context().is_observed() {
                true => unless_declined(axes.map(&UNIT_LENGTH, &[x], eps), parts),
                false => parts(),
            }
        })
    }

    /// The cosine of the angle between the vectors along an axis of this tensor and of `other`,
    /// broadcast together. That axis goes. A length below `eps` counts as `eps`; PyTorch's is 1e-8.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let known = ctx.from_slice(&[2.0f32, 0.0, 0.0, -5.0], [2, 2])?;
    /// let query = ctx.from_slice(&[0.0f32, 1.0], [2])?;
    /// assert_eq!(known.cosine_similarity(&query, -1, 1e-8)?.to_array::<f32, 2>()?, [0.0, -1.0]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn cosine_similarity(&self, other: &Self, axis: isize, eps: f64) -> Result<Self> {
        self.in_wide(&"cosine_similarity", |first| {
            check_eps(eps)?;
            let second = &other.widened_beside(self)?;
            // Only its dims are used, so it never gets bytes.
            let whole = first.new_zeros(first.pattern().broadcast(second.pattern())?.dims())?;
            let axes = Axes::one(&whole, axis)?;
            let unit = |x: &Self| {
                let (x, eps) = &axes.rescale(x, eps)?;
                let repeats = axes.lane_len(&whole) / axes.lane_len(x);
                let length = power(&axes.dot([x, x], repeats as f64, x, true)?, 0.5)?;
                // As in PyTorch, gradients flow through a length that was raised to `eps`.
                let shortfall = eps.sub(length.detach()?)?.relu()?;
                x.div(length.add(shortfall)?)
            };
            axes.dot([&unit(first)?, &unit(second)?], 1.0, &whole, false)
        })
    }
}
