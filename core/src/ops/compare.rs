//! Comparisons, which give bools.

use super::elementwise::{map, rounded};
use super::operand::{Side, TensorOrScalar};
use crate::device::{Kind, Map};
use crate::error::named;
use crate::kernels::maps::integer_limits;
use crate::meta::{DType, Element, Scalar};
use crate::{Operation, Result, Tensor};

static EQ: Operation = map!("eq", Eq, eq, Any);
static NE: Operation = map!("ne", Ne, ne, Any);
static LT: Operation = map!("lt", Lt, lt, Any);
static LE: Operation = map!("le", Le, le, Any);
static GT: Operation = map!("gt", Gt, gt, Any);
static GE: Operation = map!("ge", Ge, ge, Any);
static IS_INF: Operation = map!("isinf", IsInf, is_inf, Any);
static IS_FINITE: Operation = map!("isfinite", IsFinite, is_finite, Any);

/// Where a number lies among the values of a dtype.
enum Place {
    At(Scalar),
    /// Above this value, and below the next if there is one.
    Above(Scalar),
    /// Below this value, and above the one before if there is one.
    Below(Scalar),
    /// NaN, among integers.
    Nowhere,
}

impl Place {
    fn of(number: Scalar, dtype: DType) -> Self {
        if dtype.is_float() {
            let nearest = rounded(dtype, number);
            let is_finite = f64::from_scalar(number).is_finite();
            return match nearest {
                Scalar::Float(f64::INFINITY) if is_finite => Self::Below(nearest),
                Scalar::Float(f64::NEG_INFINITY) if is_finite => Self::Above(nearest),
                _ => Self::At(nearest),
            };
        }
        let (floor, is_whole) = match number {
            Scalar::Int(int) => (i128::from(int), true),
            Scalar::Float(float) if float.is_nan() => return Self::Nowhere,
            Scalar::Float(float) => (libm::floor(float) as i128, libm::floor(float) == float),
        };
        match integer_limits(dtype) {
            [min, _] if floor < min.into() => Self::Below(Scalar::Int(min)),
            [_, max] if floor > max.into() => Self::Above(Scalar::Int(max)),
            _ if is_whole => Self::At(Scalar::Int(floor as i64)),
            _ => Self::Above(Scalar::Int(floor as i64)),
        }
    }
}

/// A comparison with a value of `dtype` that has the same answers as the one with `number`.
fn restate(
    comparison: &'static Operation,
    number: Scalar,
    dtype: DType,
) -> (&'static Operation, Scalar) {
    let (never, always, unordered) = match dtype.is_float() {
        true => (&EQ, &NE, Scalar::Float(f64::NAN)),
        false => (&LT, &GE, Scalar::Int(integer_limits(dtype)[0])),
    };
    match (Place::of(number, dtype), comparison.routine.kind) {
        (Place::At(value), _) => (comparison, value),
        (Place::Above(value), Kind::Map(Map::Lt | Map::Le)) => (&LE, value),
        (Place::Above(value), Kind::Map(Map::Gt | Map::Ge)) => (&GT, value),
        (Place::Below(value), Kind::Map(Map::Lt | Map::Le)) => (&LT, value),
        (Place::Below(value), Kind::Map(Map::Gt | Map::Ge)) => (&GE, value),
        (_, Kind::Map(Map::Ne)) => (always, unordered),
        _ => (never, unordered),
    }
}

macro_rules! comparisons {
    ($($(#[$doc:meta])* $name:ident => $operation:ident;)*) => {$(
        $(#[$doc])*
        pub fn $name(&self, other: impl TensorOrScalar<'c>) -> Result<Self> {
            match other.side() {
                Side::Tensor(other) => test(&$operation, &[self, other]),
                Side::Scalar(other) => self.compare_with_number(&$operation, other),
            }
        }
    )*};
}

fn test<'c>(operation: &'static Operation, inputs: &[&Tensor<'c>]) -> Result<Tensor<'c>> {
    operation.call(inputs).dtype(DType::Bool).broadcast()
}

impl<'c> Tensor<'c> {
    comparisons! {
        /// Where `self == other`, broadcast together, as bools. NaN equals nothing.
        ///
        /// In every comparison, integers meet a number exactly as it is. For floats it is first
        /// rounded to their dtype, though never to infinity.
        ///
        /// ```
        /// # let ctx = demitasse::context();
        /// let bytes = ctx.from_slice(&[0u8, 44], [2])?;
        /// assert_eq!(bytes.eq(44)?.to_array::<bool, 2>()?, [false, true]);
        /// assert_eq!(bytes.eq(256 + 44)?.to_array::<bool, 2>()?, [false, false]);
        /// # Ok::<(), demitasse::Error>(())
        /// ```
        eq => EQ;
        /// Where `self != other`; see [`eq`](Self::eq).
        ne => NE;
        /// Where `self < other`; see [`eq`](Self::eq).
        lt => LT;
        /// Where `self <= other`; see [`eq`](Self::eq).
        le => LE;
        /// Where `self > other`; see [`eq`](Self::eq).
        gt => GT;
        /// Where `self >= other`; see [`eq`](Self::eq).
        ge => GE;
    }

    fn compare_with_number(&self, comparison: &'static Operation, number: Scalar) -> Result<Self> {
        let (operation, value) = restate(comparison, number, self.dtype());
        let params = self.params_for(comparison, &[value])?;
        let inputs = [self];
        let call = operation.call(&inputs).params(params).dtype(DType::Bool);
        named(&comparison.routine.name, || call.broadcast())
    }

    /// Where the value is NaN, as bools.
    pub fn isnan(&self) -> Result<Self> {
        named(&"isnan", || self.ne(self))
    }

    /// Where the value is ±∞, as bools.
    pub fn isinf(&self) -> Result<Self> {
        test(&IS_INF, &[self])
    }

    /// Where the value is neither ±∞ nor NaN, as bools.
    pub fn isfinite(&self) -> Result<Self> {
        test(&IS_FINITE, &[self])
    }
}
