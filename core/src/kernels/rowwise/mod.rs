//! The kernels of `Kind::Lane`. Each is named after its member, whose doc comment has the formula.
//!
//! A *row* here is what the public API calls a lane: the elements that one sum or one softmax runs
//! over, on whichever axes they lie.

/// Defines kernels from safe bodies, which see the wide type of input 0 as `W`.
macro_rules! rowwise_kernels {
    ($($with:ident, $Bound:ident: fn $name:ident<$W:ident>($panels:ident) $body:block)*) => {$(
        pub(crate) unsafe fn $name(task: &$crate::device::Task<'_>) -> $crate::Result {
            fn body<$W: $Bound>($panels: &super::panel::Panels<'_>) -> $crate::Result $body

            let dtype = task.inputs().first().unwrap_or(task.output()).dtype();
            // SAFETY: the caller's promise.
            $with!(dtype, T => unsafe {
                super::panel::with_panels(task, body::<<T as $crate::kernels::number::Number>::Wide>)
            })
        }
    )*};
}

pub(crate) mod classes;
pub(crate) mod loss;
pub(crate) mod moments;
mod panel;
pub(crate) mod reduce;
mod single_row;
pub(crate) mod softmax;

use super::number::Arithmetic;
use crate::meta::Scalar;

/// A count as a number to compute with.
#[inline(always)]
fn number<W: Arithmetic>(count: usize) -> W {
    W::from_scalar(Scalar::Int(count as i64))
}
