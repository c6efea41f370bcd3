//! An operation with its inputs and its numbers, ready to run.

use super::definition::Operation;
use crate::context::tensors::Tensor;
use crate::device::Params;
use crate::meta::DType;

/// A call of an [`Operation`] that has yet to run.
#[must_use = "a call does nothing until it is given an output"]
#[derive(Clone, Copy, Debug)]
pub struct Call<'a, 'c> {
    pub(crate) operation: &'static Operation,
    pub(crate) inputs: &'a [&'a Tensor<'c>],
    pub(crate) params: Params,
    pub(crate) dtype: Option<DType>,
}

impl Call<'_, '_> {
    /// Gives the kernel and the gradient rule some numbers.
    #[inline]
    pub fn params(mut self, params: Params) -> Self {
        self.params = params;
        self
    }

    /// Sets the output's dtype, which is otherwise that of the first input.
    #[inline]
    pub fn dtype(mut self, dtype: DType) -> Self {
        self.dtype = Some(dtype);
        self
    }
}

impl Operation {
    /// Starts a call on 1 to [`MAX_INPUTS`](crate::MAX_INPUTS) tensors.
    #[inline]
    pub fn call<'a, 'c>(&'static self, inputs: &'a [&'a Tensor<'c>]) -> Call<'a, 'c> {
        Call {
            operation: self,
            inputs,
            params: Params::NONE,
            dtype: None,
        }
    }
}
