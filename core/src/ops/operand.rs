//! Operands that may be tensors or numbers.

use crate::{Scalar, Tensor};

pub(crate) use sealed::Side;

mod sealed {
    use crate::{Scalar, Tensor};

    #[derive(Clone, Copy, Debug)]
    pub enum Side<'a, 'c> {
        Tensor(&'a Tensor<'c>),
        Scalar(Scalar),
    }

    pub trait Sealed<'c> {
        fn side(&self) -> Side<'_, 'c>;
    }
}

/// The other operand of an elementwise operation: a tensor, a reference to one, or a number.
///
/// A tensor broadcasts, and has the same dtype and device. A number takes no memory, and does not
/// change the result's dtype; so for an integer tensor, only a comparison accepts a fraction.
///
/// ```
/// # let ctx = demitasse::context();
/// let x = ctx.from_slice(&[1, 2, 3], [3])?;
/// assert_eq!(x.mul(&x)?.add(10)?.to_array::<i32, 3>()?, [11, 14, 19]);
/// assert_eq!(x.gt(1.5)?.to_array::<bool, 3>()?, [false, true, true]);
/// assert!(x.mul(1.5).is_err());
/// # Ok::<(), demitasse::Error>(())
/// ```
///
/// # Operators
///
/// `+ - * / & | ^`, `-x` and `!x` give a `Result<Tensor>`. One side may itself be such a result if
/// the other is a tensor, so a formula needs few `?`. A number on the left is an `f64` or an `i32`.
///
/// ```
/// # let ctx = demitasse::context();
/// let (x, bias) = (ctx.arange(1, 3, 1)?, ctx.ones([2])?);
/// let y = (0.5 * &x - &bias + &x)?;
/// assert_eq!(y.to_array::<f32, 2>()?, [0.5, 2.0]);
/// # Ok::<(), demitasse::Error>(())
/// ```
///
/// Where `core::ops::Add` is imported, `x.add(&y)` on an owned `x` is the operator: it gives the
/// same, but consumes the handle. `&x + &y` never does.
#[diagnostic::on_unimplemented(message = "`{Self}` is neither a tensor nor a number of a dtype")]
pub trait TensorOrScalar<'c>: sealed::Sealed<'c> {}

impl<'c, T: sealed::Sealed<'c>> TensorOrScalar<'c> for T {}

impl<'c, T: Into<Scalar> + Copy> sealed::Sealed<'c> for T {
    #[inline(always)]
    fn side(&self) -> Side<'_, 'c> {
        Side::Scalar((*self).into())
    }
}

macro_rules! tensor_operands {
    ($($type:ty),*) => {$(
        impl<'c> sealed::Sealed<'c> for $type {
            #[inline(always)]
            fn side(&self) -> Side<'_, 'c> {
                Side::Tensor(self)
            }
        }
    )*};
}
tensor_operands!(Tensor<'c>, &Tensor<'c>, &&Tensor<'c>);
