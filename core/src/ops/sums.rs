//! Sums, means and running sums.

use super::lanes::{Axes, on_any, reciprocal};
use crate::device::{Lane, SumParams};
use crate::error::named;
use crate::kernels::rowwise::reduce;
use crate::primitives::ADD_TO;
use crate::{Backprop, DType, Operation, Result, Saves, Tensor, error};

static COUNT: Operation = on_any("sum", Lane::Count, reduce::count);

static CUMSUM: Operation =
    on_any("cumsum", Lane::CumSum, reduce::cumsum).with_gradient(&[Saves::NOTHING], cumsum_rule);

/// The running sum from the other end.
fn cumsum_rule(step: &Backprop<'_, '_>) -> Result {
    if step.grad().rank() == 0 {
        return step.add(step.grad());
    }
    let axis = -1 - Axes::of_step(step).0.trailing_zeros() as isize;
    let (grad, dest) = (step.grad().flip(axis)?, step.dest().flip(axis)?);
    CUMSUM
        .call(&[&grad])
        .params(step.params())
        .add_into(&dest, dest.pattern())
}

/// The dtype of a sum.
fn total_dtype(dtype: DType) -> DType {
    if dtype.is_float() {
        dtype
    } else {
        dtype.wide()
    }
}

impl Axes {
    pub(super) fn sum<'c>(self, x: &Tensor<'c>, keep: bool) -> Result<Tensor<'c>> {
        let (inputs, dtype) = ([x], total_dtype(x.dtype()));
        let call = if dtype == x.dtype() {
            ADD_TO.call(&inputs).params(SumParams::ones(dtype).params())
        } else {
            COUNT.call(&inputs).params(self.params(0.0)).dtype(dtype)
        };
        self.reduce(&call, x, keep)
    }

    pub(super) fn mean<'c>(self, x: &Tensor<'c>, keep: bool) -> Result<Tensor<'c>> {
        let count = self.lane_len(x);
        match x.dtype() {
            // The sum may not fit these, so it is scaled while it is still an f32.
            DType::F16 | DType::BF16 => {
                let params = SumParams::adding(reciprocal(count)).params();
                self.reduce(&ADD_TO.call(&[x]).params(params), x, keep)
            }
            // Times its reciprocal, a count of 41 would not give 1.
            DType::F32 | DType::F64 => self.sum(x, keep)?.div(count as i64),
            other => Err(error!(DType, "not defined for {}: cast first", other)),
        }
    }
}

impl Tensor<'_> {
    /// The sum over `axes`, which stay with dim 1 if `keep` is set. Here and in every reduction, an
    /// empty list means all axes.
    ///
    /// Bool and the integers below 32 bits give i32, so the sum of a mask counts it.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let x = ctx.from_slice(&[1, 2, 3, 4, 5, 6], [2, 3])?;
    /// assert_eq!(x.sum([-1], false)?.to_array::<i32, 2>()?, [6, 15]);
    /// assert_eq!(x.sum([-1], true)?.dims(), [2, 1]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn sum(&self, axes: impl AsRef<[isize]>, keep: bool) -> Result<Self> {
        named(&"sum", || Axes::of(self, axes.as_ref())?.sum(self, keep))
    }

    /// The [`sum`](Self::sum) of all elements, with no axes.
    pub fn sum_all(&self) -> Result<Self> {
        named(&"sum_all", || Axes::ALL.sum(self, false))
    }

    /// The mean of floats over `axes`, which stay with dim 1 if `keep` is set.
    pub fn mean(&self, axes: impl AsRef<[isize]>, keep: bool) -> Result<Self> {
        named(&"mean", || Axes::of(self, axes.as_ref())?.mean(self, keep))
    }

    /// The [`mean`](Self::mean) of all elements, with no axes.
    pub fn mean_all(&self) -> Result<Self> {
        named(&"mean_all", || Axes::ALL.mean(self, false))
    }

    /// The running sum along an axis, with the dtype that [`sum`](Self::sum) gives.
    pub fn cumsum(&self, axis: isize) -> Result<Self> {
        named(&"cumsum", || {
            CUMSUM
                .call(&[self])
                .params(Axes::one(self, axis)?.params(0.0))
                .dtype(total_dtype(self.dtype()))
                .run(&self.pattern().to_contiguous())
        })
    }
}
