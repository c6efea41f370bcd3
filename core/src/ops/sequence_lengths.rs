//! The lengths of a padded batch's sequences, for CTC and for recurrent layers.

use crate::{DType, Element, Error, Result, Tensor, error};

impl Tensor<'_> {
    /// These integers as i32 of `[batch, 1]`, if each is from 0 to `most`. `outside` is given one that
    /// is not, or `None` for the error of a captured step, which cannot quote it.
    #[doc(hidden)]
    pub fn checked_lengths(
        &self,
        name: &str,
        batch: usize,
        most: usize,
        outside: &dyn Fn(Option<isize>) -> Error,
    ) -> Result<Self> {
        if self.rank() > 1 || self.numel() != batch {
            return Err(error!(
                Shape,
                "the {} {} must be [{}]",
                name,
                self.dims(),
                batch
            ));
        }
        let (ctx, lengths) = (self.context(), integers(name, self)?);
        for extreme in [lengths.min_all()?, lengths.max_all()?] {
            let length = i64::from_scalar(extreme.peek_scalar()?);
            if !(0..=most as i64).contains(&length) {
                return Err(outside(Some(length as isize)));
            }
            if ctx.is_observed() {
                let is_outside = extreme.lt(0)?.logical_or(&extreme.gt(most as i64)?)?;
                is_outside.fail_if(|| outside(None))?;
            }
        }
        lengths.cast(DType::I32)?.view([batch, 1])
    }
}

/// In a dtype that can be compared with any i32.
pub(super) fn integers<'c>(name: &str, values: &Tensor<'c>) -> Result<Tensor<'c>> {
    if !values.dtype().is_integer() {
        return Err(error!(
            DType,
            "{} are {}, not integers: cast them",
            name,
            values.dtype()
        ));
    }
    values.cast(values.dtype().wide())
}
