//! Functions of one tensor, element by element.

use core::f64::consts::FRAC_2_SQRT_PI;

use super::binary::DIV;
use super::elementwise::{INPUT, NOTHING, OUTPUT, map, methods};
use crate::error::named;
use crate::meta::{DType, Scalar};
use crate::{Backprop, Operation, Result, Saves, Tensor};

static NEG: Operation = map!("neg", Neg, neg, Numbers)
    .with_gradient(NOTHING, |step| step.add_scaled(step.grad(), -1.0));

static SQUARE: Operation = map!("square", Square, square, Numbers).with_gradient(INPUT, |step| {
    step.add_product(step.grad(), &step.input(0)?, 2.0)
});

static AFFINE: Operation = map!("affine", Affine, affine, Numbers)
    .with_gradient(NOTHING, |step| step.add_scaled(step.grad(), step.scalar()));

static EXP: Operation = map!("exp", Exp, exp, Floats).with_gradient(OUTPUT, |step| {
    step.add_product(step.grad(), &step.output()?, 1.0)
});

static LOG: Operation = map!("log", Log, log, Floats).with_gradient(INPUT, |step| {
    step.add_map(&DIV, &[step.grad(), &step.input(0)?])
});

static LOG1P: Operation = map!("log1p", Log1p, log1p, Floats).with_gradient(INPUT, |step| {
    step.add_map(&DIV, &[step.grad(), &step.input(0)?.add(1.0)?])
});

static SQRT: Operation = map!("sqrt", Sqrt, sqrt, Floats).with_gradient(OUTPUT, |step| {
    step.add_map(&DIV, &[step.grad(), &step.output()?.mul(2.0)?])
});

static RSQRT: Operation = map!("rsqrt", Rsqrt, rsqrt, Floats).with_gradient(OUTPUT, |step| {
    let y = step.output()?;
    add_times_square(step, &step.grad().mul(&y)?, &y, -0.5)
});

static RECIP: Operation = map!("recip", Recip, recip, Floats).with_gradient(OUTPUT, |step| {
    add_times_square(step, step.grad(), &step.output()?, -1.0)
});

/// Adds `alpha·factor·y²`. In 16 bits the square alone can leave the range where the result does not.
fn add_times_square<'c>(
    step: &Backprop<'_, 'c>,
    factor: &Tensor<'c>,
    y: &Tensor<'c>,
    alpha: f64,
) -> Result {
    match y.is_half_and_may_widen() {
        true => step.add_product(&factor.mul(y)?, y, alpha),
        false => step.add_product(factor, &y.square()?, alpha),
    }
}

static SIN: Operation = map!("sin", Sin, sin, Floats).with_gradient(INPUT, |step| {
    step.add_product(step.grad(), &step.input(0)?.cos()?, 1.0)
});

static COS: Operation = map!("cos", Cos, cos, Floats).with_gradient(INPUT, |step| {
    step.add_product(step.grad(), &step.input(0)?.sin()?, -1.0)
});

static ERF: Operation = map!("erf", Erf, erf, Floats).with_gradient(INPUT, |step| {
    let bell = step.input(0)?.square()?.neg()?.exp()?;
    step.add_product(step.grad(), &bell, FRAC_2_SQRT_PI)
});

static SIGN: Operation = flat(map!("sign", Sign, sign, Any));
static FLOOR: Operation = flat(map!("floor", Floor, floor, Floats));
static CEIL: Operation = flat(map!("ceil", Ceil, ceil, Floats));
static ROUND: Operation = flat(map!("round", Round, round, Floats));

static CAST: Operation = map!("cast", Cast, cast, Any).with_gradient(NOTHING, |step| {
    CAST.call(&[step.grad()])
        .dtype(step.dest().dtype())
        .add_into(step.dest(), step.grad().pattern())
});

/// The result stays tracked, and its gradient is zero.
const fn flat(operation: Operation) -> Operation {
    operation.with_gradient(&[Saves::NO_GRADIENT], |_| Ok(()))
}

impl Tensor<'_> {
    methods! {
        /// `-x`. Integers wrap.
        neg => NEG;
        /// `x·x`. Integers wrap.
        square => SQUARE;
        /// `eˣ`, for floats.
        exp => EXP;
        /// The natural logarithm, for floats.
        #[doc(alias = "ln")]
        log => LOG;
        /// `log(1 + x)`, for floats. It stays accurate for tiny `x`.
        log1p => LOG1P;
        /// The square root, for floats.
        sqrt => SQRT;
        /// `1 / sqrt(x)`, for floats.
        rsqrt => RSQRT;
        /// `1 / x`, for floats.
        #[doc(alias = "reciprocal")]
        recip => RECIP;
        /// The sine of radians, for floats.
        sin => SIN;
        /// The cosine of radians, for floats.
        cos => COS;
        /// The error function, for floats.
        erf => ERF;
        /// -1, 0 or 1, with 0 for NaN. The gradient is zero.
        sign => SIGN;
    }

    /// Rounds down. The gradient is zero.
    pub fn floor(&self) -> Result<Self> {
        self.whole(&FLOOR)
    }

    /// Rounds up. The gradient is zero.
    pub fn ceil(&self) -> Result<Self> {
        self.whole(&CEIL)
    }

    /// Rounds to the nearest whole number, and a half to the even one. The gradient is zero.
    pub fn round(&self) -> Result<Self> {
        self.whole(&ROUND)
    }

    fn whole(&self, rounding: &'static Operation) -> Result<Self> {
        if self.dtype().is_integer() {
            named(&rounding.routine.name, || self.copy())
        } else {
            self.map(rounding)
        }
    }

    /// `x·scale + shift`, in one pass.
    pub fn affine(&self, scale: impl Into<Scalar>, shift: impl Into<Scalar>) -> Result<Self> {
        self.map_with(&AFFINE, &[scale.into(), shift.into()])
    }

    /// The values in another dtype, converted as by Rust's `as`; a bool is true unless the value
    /// is zero. Gradients flow between floats. For its own dtype the result is this very tensor.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let x = ctx.from_slice(&[-2.75f32, 300.0, f32::NAN], [3])?;
    /// assert_eq!(x.cast(demitasse::DType::I8)?.to_array::<i8, 3>()?, [-2, 127, 0]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    #[doc(alias = "to", alias = "to_dtype", alias = "astype")]
    pub fn cast(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype() {
            return Ok(self.clone());
        }
        CAST.call(&[self]).dtype(dtype).broadcast()
    }

    /// As [`assign`](Self::assign) of `source` [`cast`](Self::cast) to this tensor's dtype, with no
    /// temporary.
    pub fn assign_cast(&self, source: &Self) -> Result {
        if source.dtype() == self.dtype() {
            return self.assign(source);
        }
        self.check_fits(source)
            .and_then(|()| CAST.call(&[source]).dtype(self.dtype()).write(self))
            .map_err(|error| error.during(&"assign_cast"))
    }
}
