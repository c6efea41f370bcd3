//! Operations on bits and truths, and choosing by a mask.

use super::elementwise::map;
use super::operand::{Side, TensorOrScalar};
use crate::error::named;
use crate::meta::{DType, Scalar};
use crate::{Operation, Result, Saves, Tensor, error};

static BIT_AND: Operation = map!("bitwise_and", BitAnd, bit_and, Bits);
static BIT_OR: Operation = map!("bitwise_or", BitOr, bit_or, Bits);
static BIT_XOR: Operation = map!("bitwise_xor", BitXor, bit_xor, Bits);
static BIT_NOT: Operation = map!("bitwise_not", BitNot, bit_not, Bits);

const MASK: &[Saves] = &[Saves::input(0)];

static WHERE: Operation = map!("where_cond", Where, choose, Any)
    .own_dtype(1)
    .with_gradient(MASK, |step| {
        let keeping = if step.wanted() == 1 {
            &WHERE
        } else {
            &MASKED_FILL
        };
        // Without the recorded scalar, the rest become zeros.
        keeping
            .call(&[&step.input(0)?, step.grad()])
            .add_into(step.dest(), step.grad().pattern())
    });

static MASKED_FILL: Operation = map!("masked_fill", MaskedFill, masked_fill, Any)
    .own_dtype(1)
    .with_gradient(MASK, |step| {
        MASKED_FILL
            .call(&[&step.input(0)?, step.grad()])
            .add_into(step.dest(), step.grad().pattern())
    });

impl<'c> Tensor<'c> {
    /// `self & other`, broadcast together, for integers and bools.
    pub fn bitwise_and(&self, other: impl TensorOrScalar<'c>) -> Result<Self> {
        self.combine(&BIT_AND, other.side())
    }

    /// `self | other`, broadcast together, for integers and bools.
    pub fn bitwise_or(&self, other: impl TensorOrScalar<'c>) -> Result<Self> {
        self.combine(&BIT_OR, other.side())
    }

    /// `self ^ other`, broadcast together, for integers and bools.
    pub fn bitwise_xor(&self, other: impl TensorOrScalar<'c>) -> Result<Self> {
        self.combine(&BIT_XOR, other.side())
    }

    /// `!self`, for integers and bools.
    pub fn bitwise_not(&self) -> Result<Self> {
        self.map(&BIT_NOT)
    }

    /// Where both are true, as bools. In any dtype, all but zero is true.
    pub fn logical_and(&self, other: &Self) -> Result<Self> {
        self.on_truths(&"logical_and", &BIT_AND, other)
    }

    /// Where either is true, as bools. In any dtype, all but zero is true.
    pub fn logical_or(&self, other: &Self) -> Result<Self> {
        self.on_truths(&"logical_or", &BIT_OR, other)
    }

    /// Where just one is true, as bools. In any dtype, all but zero is true.
    pub fn logical_xor(&self, other: &Self) -> Result<Self> {
        self.on_truths(&"logical_xor", &BIT_XOR, other)
    }

    /// Where the value is zero or false, as bools.
    pub fn logical_not(&self) -> Result<Self> {
        named(&"logical_not", || self.eq(0))
    }

    fn on_truths(
        &self,
        name: &'static &'static str,
        operation: &'static Operation,
        other: &Self,
    ) -> Result<Self> {
        named(name, || {
            self.cast(DType::Bool)?
                .zip(operation, &other.cast(DType::Bool)?)
        })
    }

    /// `a` where this bool tensor is true and `b` elsewhere, all broadcast together. Two numbers
    /// give the context's default dtype.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let x = ctx.from_slice(&[-1, 2, -3], [3])?;
    /// assert_eq!(x.gt(0)?.where_cond(&x, 9)?.to_array::<i32, 3>()?, [9, 2, 9]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    #[doc(alias = "where")]
    pub fn where_cond(
        &self,
        a: impl TensorOrScalar<'c>,
        b: impl TensorOrScalar<'c>,
    ) -> Result<Self> {
        named(&"where_cond", || self.choose(a.side(), b.side()))
    }

    fn choose(&self, a: Side<'_, 'c>, b: Side<'_, 'c>) -> Result<Self> {
        match (a, b) {
            (Side::Tensor(a), Side::Tensor(b)) => WHERE.call(&[self.as_mask()?, a, b]).broadcast(),
            (Side::Tensor(a), Side::Scalar(b)) => a.mix(&WHERE, self, b),
            (Side::Scalar(a), Side::Tensor(b)) => b.mix(&MASKED_FILL, self, a),
            (Side::Scalar(a), Side::Scalar(b)) => {
                let ctx = self.context();
                ctx.with_defaults(self.device(), || ctx.scalar(a))?
                    .mix(&WHERE, self, b)
            }
        }
    }

    /// A copy with `value` wherever the bool tensor `mask` is true, the two broadcast together.
    pub fn masked_fill(&self, mask: &Self, value: impl Into<Scalar>) -> Result<Self> {
        named(&"masked_fill", || {
            self.mix(&MASKED_FILL, mask, value.into())
        })
    }

    fn mix(&self, operation: &'static Operation, mask: &Self, value: Scalar) -> Result<Self> {
        let params = self.params_for(operation, &[value])?;
        operation
            .call(&[mask.as_mask()?, self])
            .params(params)
            .broadcast()
    }

    fn as_mask(&self) -> Result<&Self> {
        match self.dtype() {
            DType::Bool => Ok(self),
            other => Err(error!(
                DType,
                "the mask is {}, not bool: compare or cast it", other
            )),
        }
    }
}
