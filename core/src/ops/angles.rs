//! The angle of a point.

use super::elementwise::map;
use super::fallbacks::{self, unless_declined};
use crate::{Operation, Result, Saves, Tensor};

const fn with_rule(operation: Operation) -> Operation {
    const BOTH: &[Saves] = &[Saves::input(0).and(Saves::input(1))];
    operation.with_gradient(BOTH, |step| {
        let (y, x) = (step.input(0)?.widened()?, step.input(1)?.widened()?);
        let squares = y.square()?.add(x.square()?)?;
        let scale = squares.recip()?.masked_fill(&squares.eq(0)?, 0)?;
        let other = if step.wanted() == 0 { x } else { y.neg()? };
        step.add_narrowed(&step.grad().widened()?.mul(other)?.mul(scale)?)
    })
}

static ATAN2: Operation = with_rule(map!("atan2", Atan2, atan2, Floats));
static ATAN2_FALLBACK: Operation = with_rule(Operation::composite("atan2", fallbacks::atan2));

impl Tensor<'_> {
    /// The angle of each point `(x, self)` from the positive x-axis, from -π to π, for floats
    /// broadcast together. Zeros and infinities give what C's `atan2` does. At the origin the
    /// gradient is zero.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// use std::f32::consts::PI;
    ///
    /// let (y, x) = (ctx.from_slice(&[1.0f32, -0.0], [2])?, ctx.from_slice(&[0.0f32, -1.0], [2])?);
    /// assert_eq!(y.atan2(&x)?.to_array::<f32, 2>()?, [PI / 2.0, -PI]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    #[doc(alias = "arctan2")]
    pub fn atan2(&self, x: &Self) -> Result<Self> {
        unless_declined(self.zip(&ATAN2, x), || {
            ATAN2_FALLBACK.call(&[self, x]).compose()
        })
    }
}
