//! How a loss makes one number of many.

use crate::{Result, Tensor};

/// What a loss does with the losses of its elements.
///
/// ```
/// # let ctx = demitasse::context();
/// use demitasse::Reduction;
///
/// let (x, target) = (ctx.from_slice(&[1.0f32, -3.0], [2])?, ctx.zeros([2])?);
/// assert_eq!(x.l1_loss(&target, Reduction::None)?.to_array::<f32, 2>()?, [1.0, 3.0]);
/// assert_eq!(x.l1_loss(&target, Reduction::Sum)?.item::<f32>()?, 4.0);
/// # Ok::<(), demitasse::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// Gives them all.
    None,
    /// Gives their mean.
    #[default]
    Mean,
    /// Gives their sum.
    Sum,
    /// Divides their sum by the size of the batch, which is their first dim.
    #[doc(alias = "batchmean")]
    BatchMean,
}

impl Reduction {
    pub(super) fn of<'c>(self, losses: Tensor<'c>) -> Result<Tensor<'c>> {
        match self {
            Self::None => Ok(losses),
            Self::Mean => losses.mean_all(),
            Self::Sum => losses.sum_all(),
            Self::BatchMean => {
                let batch = losses.dims().first().map_or(1, |&dim| dim);
                losses.sum_all()?.div(batch as i64)
            }
        }
    }
}
