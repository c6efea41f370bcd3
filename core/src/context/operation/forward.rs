//! What the forward function of a composite operation works with.

use crate::context::tensors::Tensor;
use crate::device::Params;
use crate::{Result, error};

/// The most results that a composite gives.
pub(crate) const MAX_RESULTS: usize = 4;

/// Computes the result of a [composite](crate::Operation::composite) with other operations.
pub type Compose = for<'c> fn(&mut Forward<'_, 'c>) -> Result<Tensor<'c>>;

/// One call of a [composite](crate::Operation::composite), as its forward function sees it.
#[derive(Debug)]
pub struct Forward<'a, 'c> {
    pub(crate) inputs: &'a [&'a Tensor<'c>],
    pub(crate) params: Params,
    /// The results after the one that the function returns.
    pub(crate) further: [Option<Tensor<'c>>; MAX_RESULTS - 1],
}

impl<'a, 'c> Forward<'a, 'c> {
    /// The input at a place, counted from 0. It cannot be written.
    pub fn input(&self, place: usize) -> Result<&'a Tensor<'c>> {
        let input = self.inputs.get(place).copied();
        input.ok_or_else(|| {
            error!(
                Argument,
                "there is no input {} among {}",
                place,
                self.inputs.len()
            )
        })
    }

    /// All the inputs.
    pub fn inputs(&self) -> &'a [&'a Tensor<'c>] {
        self.inputs
    }

    /// The numbers that the operation was called with.
    pub fn params(&self) -> Params {
        self.params
    }

    /// Gives one more result, up to four in all. The one that the function returns is result 0, and
    /// these are 1, 2 and 3. With a gradient rule, those that are floats have one dtype and device.
    ///
    /// [`Call::compose_all`](crate::Call::compose_all) hands them to the caller, and
    /// [`Backprop::result`](crate::Backprop::result) to the rule. So this is also how to keep
    /// something for the rule, such as a mask.
    #[doc(alias = "save_for_backward")]
    pub fn also(&mut self, result: Tensor<'c>) -> Result {
        let Some(free) = self.further.iter_mut().find(|place| place.is_none()) else {
            return Err(error!(
                Argument,
                "a composite gives at most {} results", MAX_RESULTS
            ));
        };
        *free = Some(result);
        Ok(())
    }
}
