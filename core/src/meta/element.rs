//! The Rust types behind the dtypes, and a number of any of them.

use core::fmt::Debug;

use super::DType;

/// A number given to an operation, such as the value of `fill`. Any element type converts into it
/// without loss.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Scalar {
    /// Any float.
    Float(f64),
    /// Any integer, or a `bool` as 0 or 1.
    Int(i64),
}

/// A dim or a count serves as a number too, as in `total.div(x.numel())`.
impl From<usize> for Scalar {
    #[inline]
    fn from(count: usize) -> Self {
        i64::try_from(count).map_or(Self::Float(count as f64), Self::Int)
    }
}

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that a tensor can hold. All-zero bytes are its zero.
pub trait Element:
    Copy + Debug + Default + PartialOrd + Into<Scalar> + Send + Sync + 'static + sealed::Sealed
{
    /// The dtype of a tensor of these.
    const DTYPE: DType;

    /// Converts as Rust's `as` does. A `bool` is true for anything but zero.
    fn from_scalar(value: Scalar) -> Self;
}

macro_rules! element {
    ($type:ty, $dtype:ident, $variant:ident, |$float:ident| $from_float:expr, |$int:ident| $from_int:expr) => {
        impl sealed::Sealed for $type {}

        impl Element for $type {
            const DTYPE: DType = DType::$dtype;

            #[inline]
            fn from_scalar(value: Scalar) -> Self {
                match value {
                    Scalar::Float($float) => $from_float,
                    Scalar::Int($int) => $from_int,
                }
            }
        }

        impl From<$type> for Scalar {
            #[inline]
            fn from(value: $type) -> Self {
                Self::$variant(value.into())
            }
        }
    };
    ($($type:ty, $dtype:ident, $variant:ident;)*) => {
        $(element!($type, $dtype, $variant, |x| x as $type, |x| x as $type);)*
    };
}

element! {
    f32, F32, Float;
    f64, F64, Float;
    i8, I8, Int;
    i16, I16, Int;
    i32, I32, Int;
    i64, I64, Int;
    u8, U8, Int;
}
element!(bool, Bool, Int, |x| x != 0.0, |x| x != 0);
#[cfg(feature = "f16")]
element!(half::f16, F16, Float, |x| Self::from_f32(x as f32), |x| {
    Self::from_f32(x as f32)
});
#[cfg(feature = "bf16")]
element!(half::bf16, BF16, Float, |x| Self::from_f32(x as f32), |x| {
    Self::from_f32(x as f32)
});

/// The types that `with_element!` names. Its callers cannot see this crate's features, so a type
/// that is not built needs a stand-in, in an arm that is never taken.
#[doc(hidden)]
pub mod half_types {
    #[cfg(not(feature = "bf16"))]
    pub use core::primitive::f32 as Bf16;
    #[cfg(not(feature = "f16"))]
    pub use core::primitive::f32 as F16;
    #[cfg(feature = "bf16")]
    pub use half::bf16 as Bf16;
    #[cfg(feature = "f16")]
    pub use half::f16 as F16;
}

/// Evaluates `$body`, a `Result`, with `$T` as the Rust type of a dtype. A dtype that is not built
/// links nothing, and gives an error.
#[doc(hidden)]
#[macro_export]
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::with_element!($dtype, $T => $body;
            F32 f32, F64 f64, F16 $crate::half_types::F16, BF16 $crate::half_types::Bf16,
            I8 i8, I16 i16, I32 i32, I64 i64, U8 u8, Bool bool)
    };
    ($dtype:expr, $T:ident => $body:expr; $($name:ident $type:ty),*) => {
        match $dtype {
            $($crate::DType::$name if const { $crate::DType::$name.is_built() } => {
                type $T = $type;
                $body
            })*
            dtype => Err($crate::error!(Unsupported, "{} needs the Cargo feature of that name", dtype).into()),
        }
    };
}
