//! Lets a composite of 16-bit floats compute in f32, so that only its result is rounded.

use crate::error::named;
use crate::{Backprop, Result, Tensor, error};

impl<'c> Tensor<'c> {
    pub(super) fn check_floats(&self) -> Result {
        match self.dtype().is_float() {
            true => Ok(()),
            false => Err(error!(
                DType,
                "not defined for {}: cast first",
                self.dtype()
            )),
        }
    }

    /// Whether these are 16-bit floats whose intermediate results may take other blocks than they did
    /// in version 0.1, to stay in f32.
    pub(super) fn is_half_and_may_widen(&self) -> bool {
        self.dtype().is_half() && !self.context().follows_v1_plan(self.device())
    }

    /// These floats in the dtype that they are computed in. For f32 and f64 that is this very tensor.
    pub(super) fn widened(&self) -> Result<Self> {
        self.check_floats()?;
        self.cast(self.dtype().wide())
    }

    pub(super) fn check_dtype_of(&self, first: &Self) -> Result {
        if self.dtype() != first.dtype() {
            return Err(error!(
                DType,
                "dtypes {} and {} differ: cast one",
                first.dtype(),
                self.dtype()
            ));
        }
        Ok(())
    }

    /// As `widened`, for an operand that must have the dtype of `first`.
    pub(super) fn widened_beside(&self, first: &Self) -> Result<Self> {
        self.check_dtype_of(first)?;
        self.widened()
    }

    /// The operation `name`: runs `f` on the widened values, and rounds its result to this dtype.
    pub(super) fn in_wide(
        &self,
        name: &'static &'static str,
        f: impl FnOnce(&Self) -> Result<Self>,
    ) -> Result<Self> {
        named(name, || f(&self.widened()?)?.cast(self.dtype()))
    }
}

impl<'c> Backprop<'_, 'c> {
    /// Adds a widened value to the wanted gradient.
    pub(super) fn add_narrowed(&self, value: &Tensor<'c>) -> Result {
        self.add(&value.cast(self.dest().dtype())?)
    }
}
