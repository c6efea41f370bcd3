//! The greatest and least elements and their positions, and `any` and `all`.

use super::lanes::{Axes, on_any};
use crate::device::Lane;
use crate::error::named;
use crate::kernels::rowwise::reduce;
use crate::{Backprop, DType, Operation, Result, Saves, Tensor, error};

const BOTH: &[Saves] = &[Saves::input(0).and(Saves::OUTPUT)];

static MAX: Operation = on_any("max", Lane::Max, reduce::max).with_gradient(BOTH, share_in_lane);
static MIN: Operation = on_any("min", Lane::Min, reduce::min).with_gradient(BOTH, share_in_lane);
static MAX_ALL: Operation =
    on_any("max_all", Lane::Max, reduce::max).with_gradient(BOTH, share_among_all);
static MIN_ALL: Operation =
    on_any("min_all", Lane::Min, reduce::min).with_gradient(BOTH, share_among_all);
static ARGMAX: Operation = on_any("argmax", Lane::ArgMax, reduce::argmax);
static ARGMIN: Operation = on_any("argmin", Lane::ArgMin, reduce::argmin);
static ANY: Operation = on_any("any", Lane::Any, reduce::any);
static ALL: Operation = on_any("all", Lane::All, reduce::all);

/// What each of a lane's `winners` gets. Their number may not fit a half-precision float.
fn share<'c>(step: &Backprop<'_, 'c>, winners: &Tensor<'c>) -> Result<Tensor<'c>> {
    let dtype = step.grad().dtype();
    let count = Axes::of_step(step).sum(winners, true)?.cast(dtype.wide())?;
    step.grad().cast(dtype.wide())?.div(&count)?.cast(dtype)
}

/// As for PyTorch's `amax`, a lane with NaN has no winner, and its gradients are all NaN.
fn share_in_lane(step: &Backprop<'_, '_>) -> Result {
    let winners = step.input(0)?.eq(&step.output()?)?;
    step.add_product(
        &winners.cast(step.grad().dtype())?,
        &share(step, &winners)?,
        1.0,
    )
}

/// As for PyTorch's `max`, NaNs are the winners if there are any.
fn share_among_all(step: &Backprop<'_, '_>) -> Result {
    let x = step.input(0)?;
    let winners = x.eq(&step.output()?)?.logical_or(&x.isnan()?)?;
    step.add(&winners.where_cond(share(step, &winners)?, 0)?)
}

impl Axes {
    /// The greatest element of each lane, whose axes stay.
    pub(super) fn max<'c>(self, x: &Tensor<'c>) -> Result<Tensor<'c>> {
        self.reduce(&MAX.call(&[x]).params(self.params(0.0)), x, true)
    }

    /// The greatest magnitude in each lane, with no temporary of the size of `x`.
    pub(super) fn peak<'c>(self, x: &Tensor<'c>) -> Result<Tensor<'c>> {
        let least = self.reduce(&MIN.call(&[x]).params(self.params(0.0)), x, true)?;
        self.max(x)?.maximum(least.neg()?)
    }
}

impl Tensor<'_> {
    /// The greatest element over `axes`, which stay with dim 1 if `keep` is set. NaN beats
    /// everything, and tied elements share the gradient.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let x = ctx.from_slice(&[1, 9, 3, 7, 5, 7], [2, 3])?;
    /// assert_eq!(x.max([1], false)?.to_array::<i32, 2>()?, [9, 7]);
    /// assert_eq!(x.argmax(1, false)?.to_array::<i32, 2>()?, [1, 0]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    #[doc(alias = "amax")]
    pub fn max(&self, axes: impl AsRef<[isize]>, keep: bool) -> Result<Self> {
        self.reduce_over(&MAX, axes.as_ref(), keep, 0.0, self.dtype())
    }

    /// As [`max`](Self::max), for the least element.
    #[doc(alias = "amin")]
    pub fn min(&self, axes: impl AsRef<[isize]>, keep: bool) -> Result<Self> {
        self.reduce_over(&MIN, axes.as_ref(), keep, 0.0, self.dtype())
    }

    /// The greatest of all elements, with no axes.
    pub fn max_all(&self) -> Result<Self> {
        self.reduce_over(&MAX_ALL, &[], false, 0.0, self.dtype())
    }

    /// The least of all elements, with no axes.
    pub fn min_all(&self) -> Result<Self> {
        self.reduce_over(&MIN_ALL, &[], false, 0.0, self.dtype())
    }

    /// The position along `axis` of the first NaN, or else of the first greatest element. The
    /// result is i32, and that axis stays with dim 1 if `keep` is set.
    pub fn argmax(&self, axis: isize, keep: bool) -> Result<Self> {
        self.position_along(&ARGMAX, axis, keep)
    }

    /// As [`argmax`](Self::argmax), for the least element.
    pub fn argmin(&self, axis: isize, keep: bool) -> Result<Self> {
        self.position_along(&ARGMIN, axis, keep)
    }

    /// Whether some element over `axes` is not zero. They stay with dim 1 if `keep` is set.
    pub fn any(&self, axes: impl AsRef<[isize]>, keep: bool) -> Result<Self> {
        self.reduce_over(&ANY, axes.as_ref(), keep, 0.0, DType::Bool)
    }

    /// Whether no element over `axes` is zero. They stay with dim 1 if `keep` is set.
    pub fn all(&self, axes: impl AsRef<[isize]>, keep: bool) -> Result<Self> {
        self.reduce_over(&ALL, axes.as_ref(), keep, 0.0, DType::Bool)
    }

    fn position_along(
        &self,
        operation: &'static Operation,
        axis: isize,
        keep: bool,
    ) -> Result<Self> {
        named(&operation.routine.name, || self.check_positions_fit(axis))?;
        self.reduce_over(operation, &[axis], keep, 0.0, DType::I32)
    }

    /// Checks that the positions along `axis`, if there is such an axis, are all i32s.
    #[inline]
    pub(super) fn check_positions_fit(&self, axis: isize) -> Result {
        match self.dim(axis) {
            Ok(dim) if i32::try_from(dim - 1).is_err() => Err(error!(
                Overflow,
                "positions along axis {} of {} do not fit i32: split the axis",
                axis,
                self.dims()
            )),
            _ => Ok(()),
        }
    }
}
