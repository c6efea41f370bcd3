//! Padded copies. They are recorded writes into slices of a new tensor, so they need no kernel and
//! no gradient rule.

use crate::error::named;
use crate::meta::Scalar;
use crate::pattern::MAX_AXES;
use crate::{Result, Tensor, error};

/// What padding holds. Each example pads `1 2 3` by two on both sides.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PadMode {
    /// `0 0 1 2 3 0 0`.
    #[default]
    Zeros,
    /// `3 2 1 2 3 2 1`. An amount must be less than the dim.
    Reflect,
    /// `2 1 1 2 3 3 2`. An amount is at most the dim.
    Symmetric,
    /// `1 1 1 2 3 3 3`.
    #[doc(alias = "edge")]
    Replicate,
    /// `2 3 1 2 3 1 2`. An amount is at most the dim.
    #[doc(alias = "wrap")]
    Circular,
}

impl PadMode {
    /// The most that can be added on one side of an axis of `len`.
    fn limit(self, len: usize) -> usize {
        match self {
            Self::Zeros | Self::Replicate => usize::MAX,
            Self::Reflect => len - 1,
            Self::Symmetric | Self::Circular => len,
        }
    }

    /// A view of what follows the end of `inner`, which broadcasts to `amount` slices.
    fn continuation<'c>(
        self,
        inner: &Tensor<'c>,
        axis: isize,
        amount: usize,
    ) -> Result<Tensor<'c>> {
        match self {
            Self::Zeros => inner.new_zeros([]),
            Self::Reflect => inner.flip(axis)?.narrow(axis, 1, amount),
            Self::Symmetric => inner.flip(axis)?.narrow(axis, 0, amount),
            Self::Replicate => inner.flip(axis)?.narrow(axis, 0, 1),
            Self::Circular => inner.narrow(axis, 0, amount),
        }
    }
}

impl<'c> Tensor<'c> {
    /// A copy with `value` around its last axes. `amounts` has `[before, after]` for each of those,
    /// in the order of the axes, where PyTorch starts from the last. A negative amount crops.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let x = ctx.from_slice(&[1, 2, 3], [1, 3])?;
    /// assert_eq!(x.pad_constant([[1, 0], [-1, 0]], 9)?.to_array::<i32, 4>()?, [9, 9, 2, 3]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn pad_constant(
        &self,
        amounts: impl AsRef<[[isize; 2]]>,
        value: impl Into<Scalar>,
    ) -> Result<Self> {
        named(&"pad_constant", || {
            self.pad_by_value(amounts.as_ref(), value.into())
        })
    }

    /// As [`pad_constant`](Self::pad_constant), with padding that continues the elements. Cropping
    /// comes first.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// use demitasse::PadMode;
    ///
    /// let x = ctx.from_slice(&[1, 2, 3], [3])?;
    /// assert_eq!(x.pad_with([[2, 1]], PadMode::Reflect)?.to_array::<i32, 6>()?, [3, 2, 1, 2, 3, 2]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn pad_with(&self, amounts: impl AsRef<[[isize; 2]]>, mode: PadMode) -> Result<Self> {
        named(&"pad_with", || self.pad_by_mode(amounts.as_ref(), mode))
    }

    fn pad_by_value(&self, amounts: &[[isize; 2]], value: Scalar) -> Result<Self> {
        let (kept, whole) = self.cropped_and_room(amounts, PadMode::Zeros)?;
        whole.fill(value)?;
        whole.without_padding(amounts)?.assign(&kept)?;
        Ok(whole)
    }

    fn pad_by_mode(&self, amounts: &[[isize; 2]], mode: PadMode) -> Result<Self> {
        let (kept, whole) = self.cropped_and_room(amounts, mode)?;
        whole.without_padding(amounts)?.assign(&kept)?;
        if mode == PadMode::Zeros {
            return Ok(whole);
        }
        // Each axis continues the padding of those before it too, which fills the corners.
        for (place, (axis, sides)) in with_axes(amounts).enumerate() {
            let [before, after] = sides.map(added);
            let band = whole.without_padding(&amounts[place + 1..])?;
            let len = kept.dim(axis)?;
            // The padding before is that after the flipped axis.
            for (band, start, amount) in [(band.flip(axis)?, after, before), (band, before, after)]
            {
                if amount > 0 {
                    let source =
                        mode.continuation(&band.narrow(axis, start, len)?, axis, amount)?;
                    band.narrow(axis, start + len, amount)?.assign(&source)?;
                }
            }
        }
        Ok(whole)
    }

    /// The view that negative amounts leave, and lazy zeros with the dims of the result.
    fn cropped_and_room(&self, amounts: &[[isize; 2]], mode: PadMode) -> Result<(Self, Self)> {
        if amounts.len() > self.rank() {
            return Err(error!(
                Shape,
                "{} has fewer than {} axes",
                self.dims(),
                amounts.len()
            ));
        }
        let (mut kept, mut dims) = (self.clone(), *self.pattern().padded_dims());
        for ((axis, sides), dim) in with_axes(amounts).zip(&mut dims[MAX_AXES - amounts.len()..]) {
            let [start, end] = sides.map(|amount| amount.min(0).unsigned_abs());
            let len = dim.saturating_sub(start).saturating_sub(end);
            if len == 0 {
                return Err(error!(
                    EmptyAxis,
                    "cropping {} and {} leaves nothing of dim {}", start, end, *dim
                ));
            }
            let [before, after] = sides.map(added);
            if before.max(after) > mode.limit(len) {
                return Err(error!(
                    Argument,
                    "this mode adds at most {} to a side of dim {}, not {}",
                    mode.limit(len),
                    len,
                    before.max(after)
                ));
            }
            kept = kept.narrow(axis, start, len)?;
            *dim = len.saturating_add(before).saturating_add(after);
        }
        Ok((kept, self.new_zeros(&dims[MAX_AXES - self.rank()..])?))
    }

    /// The view of a padded tensor that leaves out the padding of its last axes.
    fn without_padding(&self, amounts: &[[isize; 2]]) -> Result<Self> {
        with_axes(amounts).try_fold(self.clone(), |view, (axis, sides)| {
            let [before, after] = sides.map(added);
            view.narrow(axis, before, view.dim(axis)? - before - after)
        })
    }
}

fn added(amount: isize) -> usize {
    amount.max(0).unsigned_abs()
}

/// Each pair of amounts with its axis, counted from the end.
fn with_axes(amounts: &[[isize; 2]]) -> impl Iterator<Item = (isize, [isize; 2])> {
    (-(amounts.len() as isize)..0).zip(amounts.iter().copied())
}
