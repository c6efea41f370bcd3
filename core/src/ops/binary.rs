//! Arithmetic on two operands, into a new tensor or in place.

use super::elementwise::{INPUT, NOTHING, map};
use super::operand::{Side, TensorOrScalar};
use crate::device::MapParams;
use crate::error::named;
use crate::meta::Scalar;
use crate::{Backprop, Operation, Result, Saves, Tensor};

const BOTH: Saves = Saves::input(0).and(Saves::input(1));

static ADD: Operation =
    map!("add", Add, add, Any).with_gradient(NOTHING, |step| step.add(step.grad()));

static SUB: Operation = map!("sub", Sub, sub, Numbers).with_gradient(NOTHING, |step| {
    step.add_scaled(step.grad(), if step.wanted() == 0 { 1.0 } else { -1.0 })
});

static MUL: Operation = map!("mul", Mul, mul, Any)
    .with_gradient(&[Saves::input(1), Saves::input(0)], |step| {
        step.add_product(step.grad(), &step.input(1 - step.wanted())?, 1.0)
    });
static MUL_SCALAR: Operation = map!("mul", Mul, mul, Any)
    .with_gradient(NOTHING, |step| step.add_scaled(step.grad(), step.scalar()));

pub(super) static DIV: Operation = map!("div", Div, div, Numbers).with_gradient(
    &[Saves::input(1), Saves::input(1).and(Saves::OUTPUT)],
    |step| match step.wanted() {
        0 => step.add_map(&DIV, &[step.grad(), &step.input(1)?]),
        divisor => to_divisor(step, divisor),
    },
);
static DIV_SCALAR: Operation = map!("div", Div, div, Numbers)
    .with_gradient(NOTHING, |step| step.add_map(&DIV_SCALAR, &[step.grad()]));
static SCALAR_OVER: Operation = map!("div", ScalarOver, scalar_over, Numbers)
    .with_gradient(&[Saves::input(0).and(Saves::OUTPUT)], |step| {
        to_divisor(step, 0)
    });

fn to_divisor(step: &Backprop<'_, '_>, divisor: usize) -> Result {
    step.add_product(
        step.grad(),
        &step.output()?.div(step.input(divisor)?)?,
        -1.0,
    )
}

static POW: Operation =
    map!("pow", Pow, pow, Numbers).with_gradient(&[BOTH, BOTH.and(Saves::OUTPUT)], |step| {
        let (base, exponent) = (step.input(0)?, step.input(1)?);
        if step.wanted() == 0 {
            let slope = base.pow(exponent.sub(1.0)?)?.mul(&exponent)?;
            step.add(
                &step
                    .grad()
                    .mul(slope)?
                    .masked_fill(&exponent.eq(0.0)?, 0.0)?,
            )
        } else {
            let is_flat = base.eq(0.0)?.bitwise_and(exponent.ge(0.0)?)?;
            let slope = step
                .output()?
                .mul(base.log()?)?
                .masked_fill(&is_flat, 0.0)?;
            step.add_product(step.grad(), &slope, 1.0)
        }
    });
static POW_SCALAR: Operation = map!("pow", Pow, pow, Numbers).with_gradient(INPUT, to_base);
// As in PyTorch, these differ from C's `pow` at -0 and -∞, but keep its rule.
static POW_HALF: Operation = map!("pow", Sqrt, sqrt, Floats).with_gradient(INPUT, to_base);
static POW_MINUS_HALF: Operation = map!("pow", Rsqrt, rsqrt, Floats).with_gradient(INPUT, to_base);

fn to_base(step: &Backprop<'_, '_>) -> Result {
    match step.scalar() {
        0.0 => Ok(()),
        exponent => step.add_product(step.grad(), &step.input(0)?.powf(exponent - 1.0)?, exponent),
    }
}

/// Defines `maximum` or `minimum` and its gradient kernel, for two tensors and for a scalar.
macro_rules! extremum {
    ($pair:ident, $scalar:ident, $forward:expr, $gradient:expr) => {
        static $pair: Operation = $forward.with_gradient(&[BOTH], |step| {
            static SHARE: Operation = $gradient.with_gradient(
                &[Saves::input(1).and(Saves::input(2)), Saves::NO_GRADIENT],
                |step| step.add_map(&SHARE, &[step.grad(), &step.input(1)?, &step.input(2)?]),
            );
            let (own, other) = (step.input(step.wanted())?, step.input(1 - step.wanted())?);
            step.add_map(&SHARE, &[step.grad(), &own, &other])
        });
        static $scalar: Operation = $forward.with_gradient(INPUT, |step| {
            static SHARE: Operation = $gradient
                .with_gradient(&[Saves::input(1), Saves::NO_GRADIENT], |step| {
                    step.add_map(&SHARE, &[step.grad(), &step.input(1)?])
                });
            step.add_map(&SHARE, &[step.grad(), &step.input(0)?])
        });
    };
}
extremum!(
    MAXIMUM,
    MAXIMUM_SCALAR,
    map!("maximum", Maximum, maximum, Any),
    map!("maximum_grad", MaximumGrad, maximum_grad, Floats)
);
extremum!(
    MINIMUM,
    MINIMUM_SCALAR,
    map!("minimum", Minimum, minimum, Any),
    map!("minimum_grad", MinimumGrad, minimum_grad, Floats)
);

static ADD_OVER_SQRT: Operation = map!("add_over_sqrt", AddOverSqrt, add_over_sqrt, Floats)
    .with_gradient(&[Saves::input(1), BOTH, Saves::NOTHING], |step| {
        let [alpha, beta, eps]: [f64; 3] = MapParams::of(&step.params()).scalars();
        if step.wanted() == 2 {
            return if beta == 0.0 {
                Ok(())
            } else {
                step.add_scaled(step.grad(), beta)
            };
        }
        let root = step.input(1)?.sqrt()?;
        let divisor = root.add(eps)?;
        let to_numerator = step.grad().div(&divisor)?;
        match step.wanted() {
            0 => step.add_scaled(&to_numerator, alpha),
            _ => step.add_product(
                &to_numerator,
                &step.input(0)?.div(divisor)?.div(root)?,
                -0.5 * alpha,
            ),
        }
    });

impl<'c> Tensor<'c> {
    /// `self + other`, broadcast together. Integers wrap, and for bools it is *or*.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let (column, row) = (ctx.from_slice(&[10, 20], [2, 1])?, ctx.from_slice(&[1, 2], [2])?);
    /// assert_eq!(column.add(&row)?.to_array::<i32, 4>()?, [11, 12, 21, 22]);
    /// assert_eq!(row.add(5)?.to_array::<i32, 2>()?, [6, 7]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn add(&self, other: impl TensorOrScalar<'c>) -> Result<Self> {
        self.combine(&ADD, other.side())
    }

    /// `self - other`, broadcast together. Integers wrap.
    pub fn sub(&self, other: impl TensorOrScalar<'c>) -> Result<Self> {
        self.combine(&SUB, other.side())
    }

    /// `self·other`, broadcast together. Integers wrap, and for bools it is *and*.
    pub fn mul(&self, other: impl TensorOrScalar<'c>) -> Result<Self> {
        match other.side() {
            Side::Tensor(other) => self.zip(&MUL, other),
            Side::Scalar(other) => self.map_with(&MUL_SCALAR, &[other]),
        }
    }

    /// `self / other`, broadcast together. Integers truncate, and give 0 when divided by 0.
    pub fn div(&self, other: impl TensorOrScalar<'c>) -> Result<Self> {
        match other.side() {
            Side::Tensor(other) => self.zip(&DIV, other),
            Side::Scalar(other) => {
                self.map_with(&DIV_SCALAR, &[self.in_range(&DIV_SCALAR, other)?])
            }
        }
    }

    /// `number - self`.
    pub(super) fn subtracted_from(&self, number: impl Into<Scalar>) -> Result<Self> {
        named(&"sub", || self.affine(-1, number))
    }

    /// `number / self`.
    pub(super) fn divided_into(&self, number: impl Into<Scalar>) -> Result<Self> {
        self.map_with(&SCALAR_OVER, &[self.in_range(&SCALAR_OVER, number.into())?])
    }

    /// `self` to the power of `exponent`, broadcast together. Integers wrap, and their negative
    /// powers truncate.
    pub fn pow(&self, exponent: impl TensorOrScalar<'c>) -> Result<Self> {
        match exponent.side() {
            Side::Tensor(exponent) => self.zip(&POW, exponent),
            Side::Scalar(exponent) => self.pow_scalar(exponent),
        }
    }

    /// [`pow`](Self::pow) with a number for the exponent.
    pub fn powf(&self, exponent: f64) -> Result<Self> {
        named(&"powf", || self.pow(exponent))
    }

    fn pow_scalar(&self, exponent: Scalar) -> Result<Self> {
        let operation = match exponent {
            Scalar::Int(2) | Scalar::Float(2.0) => return named(&"pow", || self.square()),
            Scalar::Float(0.5) => &POW_HALF,
            Scalar::Float(-0.5) => &POW_MINUS_HALF,
            _ => &POW_SCALAR,
        };
        self.map_with(operation, &[self.in_range(operation, exponent)?])
    }

    /// The greater of each pair, or NaN if either is. A tie shares the gradient equally.
    pub fn maximum(&self, other: impl TensorOrScalar<'c>) -> Result<Self> {
        match other.side() {
            Side::Tensor(other) => self.zip(&MAXIMUM, other),
            Side::Scalar(other) => self.against(&MAXIMUM_SCALAR, other),
        }
    }

    /// The lesser of each pair, or NaN if either is. A tie shares the gradient equally.
    pub fn minimum(&self, other: impl TensorOrScalar<'c>) -> Result<Self> {
        match other.side() {
            Side::Tensor(other) => self.zip(&MINIMUM, other),
            Side::Scalar(other) => self.against(&MINIMUM_SCALAR, other),
        }
    }

    fn against(&self, extremum: &'static Operation, limit: Scalar) -> Result<Self> {
        self.map_with(extremum, &[self.as_element(extremum, limit)?])
    }

    /// Adds `other`, broadcast to this tensor's dims, in place. The two may overlap.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let x = ctx.from_slice(&[1, 2, 3, 4], [2, 2])?;
    /// x.add_assign(&x.t()?)?;
    /// x.add_assign(10)?;
    /// assert_eq!(x.to_array::<i32, 4>()?, [12, 15, 15, 18]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    #[doc(alias = "add_")]
    pub fn add_assign(&self, other: impl TensorOrScalar<'c>) -> Result {
        self.update(&"add_assign", &ADD, other.side())
    }

    /// Subtracts in place, as [`add_assign`](Self::add_assign) adds.
    #[doc(alias = "sub_")]
    pub fn sub_assign(&self, other: impl TensorOrScalar<'c>) -> Result {
        self.update(&"sub_assign", &SUB, other.side())
    }

    /// Multiplies in place, as [`add_assign`](Self::add_assign) adds.
    #[doc(alias = "mul_")]
    pub fn mul_assign(&self, other: impl TensorOrScalar<'c>) -> Result {
        match other.side() {
            tensor @ Side::Tensor(_) => self.update(&"mul_assign", &MUL, tensor),
            scalar => self.update(&"mul_assign", &MUL_SCALAR, scalar),
        }
    }

    /// Divides in place, as [`add_assign`](Self::add_assign) adds.
    #[doc(alias = "div_")]
    pub fn div_assign(&self, other: impl TensorOrScalar<'c>) -> Result {
        let name = &"div_assign";
        match other.side() {
            Side::Scalar(divisor) => {
                let divisor = named(name, || self.in_range(&DIV_SCALAR, divisor))?;
                self.update(name, &DIV_SCALAR, Side::Scalar(divisor))
            }
            tensor => self.update(name, &DIV, tensor),
        }
    }

    #[inline(never)]
    fn update(
        &self,
        name: &'static &'static str,
        operation: &'static Operation,
        other: Side<'_, 'c>,
    ) -> Result {
        named(name, || match other {
            Side::Tensor(other) => {
                self.check_fits(other)?;
                operation.call(&[self, other]).write(self)
            }
            Side::Scalar(other) => {
                let params = self.params_for(operation, &[other])?;
                operation.call(&[self]).params(params).write(self)
            }
        })
    }

    /// `self = alpha·a / (sqrt(b) + eps) + beta·self` in one pass, for floats: the step of Adam,
    /// RMSprop and Adagrad. `a` and `b` broadcast to this tensor. With `beta` 0 its old values
    /// count for nothing.
    ///
    /// Unrecorded, with operands that fit and share no memory with `self`, it needs no room in the
    /// tables and cannot fail after [`prepare_write`](Self::prepare_write) and
    /// [`prepare_read`](Self::prepare_read).
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let (weight, mean, square) = (ctx.ones([2])?, ctx.full([2], 3)?, ctx.full([2], 4)?);
    /// weight.add_over_sqrt(&mean, &square, -0.25, 1.0, 1.0)?;
    /// assert_eq!(weight.to_array::<f32, 2>()?, [0.75; 2]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    #[doc(alias = "addcdiv_", alias = "add_quotient")]
    pub fn add_over_sqrt(&self, a: &Self, b: &Self, alpha: f64, beta: f64, eps: f64) -> Result {
        let params = MapParams::floats([alpha, beta, eps]).params();
        named(&"add_over_sqrt", || {
            self.check_fits(a).and(self.check_fits(b))
        })?;
        // Old values that are not read must not keep their history, so `a` stands in for them.
        let old = if beta == 0.0 { a } else { self };
        ADD_OVER_SQRT.call(&[a, b, old]).params(params).write(self)
    }
}
