//! Division that rounds down, and its remainder.

use super::elementwise::map;
use super::fallbacks::{self, unless_declined};
use super::operand::{Side, TensorOrScalar};
use crate::error::named;
use crate::{Operation, Result, Saves, Tensor};

const fn with_remainders_rule(operation: Operation) -> Operation {
    const SAVES: &[Saves] = &[Saves::NOTHING, Saves::input(0).and(Saves::input(1))];
    operation.with_gradient(SAVES, |step| match step.wanted() {
        0 => step.add(step.grad()),
        _ => {
            let quotient = step.input(0)?.floor_divide(step.input(1)?)?;
            step.add_product(step.grad(), &quotient, -1.0)
        }
    })
}

const fn with_zero_gradient(operation: Operation) -> Operation {
    operation.with_gradient(&[Saves::NO_GRADIENT], |_| Ok(()))
}

static REMAINDER: Operation =
    with_remainders_rule(map!("remainder", Remainder, remainder, Numbers));
static REMAINDER_FALLBACK: Operation =
    with_remainders_rule(Operation::composite("remainder", fallbacks::remainder));

static FLOOR_DIVIDE: Operation =
    with_zero_gradient(map!("floor_divide", FloorDivide, floor_divide, Numbers));
static FLOOR_DIVIDE_FALLBACK: Operation = with_zero_gradient(Operation::composite(
    "floor_divide",
    fallbacks::floor_divide,
));

impl<'c> Tensor<'c> {
    /// What [`floor_divide`](Self::floor_divide) leaves over, as Python's `%`: it has the sign of
    /// the divisor. A divisor of 0 gives NaN for floats, and 0 for integers.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let x = ctx.from_slice(&[7, -7], [2])?;
    /// assert_eq!(x.remainder(3)?.to_array::<i32, 2>()?, [1, 2]);
    /// assert_eq!(x.floor_divide(3)?.to_array::<i32, 2>()?, [2, -3]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    #[doc(alias = "mod", alias = "%")]
    pub fn remainder(&self, divisor: impl TensorOrScalar<'c>) -> Result<Self> {
        let divisor = match divisor.side() {
            Side::Scalar(number) => Side::Scalar(self.as_element(&REMAINDER, number)?),
            tensor => tensor,
        };
        unless_declined(self.combine(&REMAINDER, divisor), || {
            self.composed_division(&REMAINDER_FALLBACK, divisor)
        })
    }

    /// The exact quotient rounded down, as Python's `//`, broadcast together. So `1.0` by `0.1`
    /// is 9, since the float `0.1` is a little over a tenth. Integers give 0 when divided by 0.
    /// The gradient is zero.
    pub fn floor_divide(&self, divisor: impl TensorOrScalar<'c>) -> Result<Self> {
        let divisor = match divisor.side() {
            Side::Scalar(number) => Side::Scalar(self.in_range(&FLOOR_DIVIDE, number)?),
            tensor => tensor,
        };
        unless_declined(self.combine(&FLOOR_DIVIDE, divisor), || {
            self.composed_division(&FLOOR_DIVIDE_FALLBACK, divisor)
        })
    }

    fn composed_division(
        &self,
        composite: &'static Operation,
        divisor: Side<'_, 'c>,
    ) -> Result<Self> {
        named(&composite.routine.name, || match divisor {
            Side::Tensor(divisor) => composite.call(&[self, divisor]).compose(),
            Side::Scalar(number) => {
                let (ctx, wide) = (self.context(), (self.dtype().wide(), self.device()));
                let divisor = ctx.with_defaults(wide, || ctx.scalar(number))?;
                composite.call(&[self, &divisor]).compose()
            }
        })
    }
}
