//! Group norm and instance norm, which are the operation of layer norm on a view.

use super::lanes::Axes;
use super::norms::check_eps;
use crate::error::named;
use crate::{Result, Tensor, error};

impl Tensor<'_> {
    /// Cuts the channels of `[batch, channels, ...]` into `groups` equal runs, and gives each run of
    /// each sample mean 0 and variance 1; then multiplies by `weight` and adds `bias`, which are
    /// `[channels]`. `eps` is added to the variance.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let x = ctx.from_slice(&[1.0f32, 3.0, 50.0, 10.0], [1, 4])?;
    /// assert_eq!(x.group_norm(2, None, None, 0.0)?.to_array::<f32, 4>()?, [-1.0, 1.0, 1.0, -1.0]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn group_norm(
        &self,
        groups: usize,
        weight: Option<&Self>,
        bias: Option<&Self>,
        eps: f64,
    ) -> Result<Self> {
        named(&"group_norm", || {
            check_eps(eps)?;
            let [batch, channels, positions] = self.batch_channels_positions()?;
            let Some(width) = channels
                .checked_div(groups)
                .filter(|width| width * groups == channels)
            else {
                return Err(error!(
                    Shape,
                    "{} channels do not divide into {} groups", channels, groups
                ));
            };
            let by_group = |values: &Self| self.per_channel(values)?.reshape([groups, width, 1]);
            let weight = by_group(&self.weight_or_ones(weight, &[channels])?)?;
            let bias = bias.map(by_group).transpose()?;
            self.reshape([batch, groups, width, positions])?
                .standardize(Axes(0b11), &weight, bias.as_ref(), eps)?
                .view(self.dims())
        })
    }

    /// [`group_norm`](Self::group_norm) with a group for each channel.
    pub fn instance_norm(
        &self,
        weight: Option<&Self>,
        bias: Option<&Self>,
        eps: f64,
    ) -> Result<Self> {
        named(&"instance_norm", || {
            match self.batch_channels_positions()? {
                [_, _, 1] => Err(error!(
                    Shape,
                    "{} has one value in each channel of a sample, and needs more",
                    self.dims()
                )),
                [_, channels, _] => self.group_norm(channels, weight, bias, eps),
            }
        })
    }

    fn batch_channels_positions(&self) -> Result<[usize; 3]> {
        match self.dims() {
            [batch, channels, rest @ ..] => Ok([*batch, *channels, rest.iter().product()]),
            dims => Err(error!(Shape, "{} is not [batch, channels, ...]", dims)),
        }
    }
}
