//! Loops on f32: convolutions and their gradients, with weights of f32, f16, bf16 or i8.

mod convolution;
mod element;
mod fpu;
mod loops;
mod sliding;

pub use convolution::{Layout, convolve, convolve_input_gradient, convolve_weight_gradient};
#[doc(hidden)]
pub use element::Element;
pub use element::{Bf16, F16, Widen};
#[doc(hidden)]
pub use fpu::{hardware_sqrt, opaque};

/// The same loops on pointers, for core and for emitted code. Operands have any strides, and their
/// elements may lie between one another's.
#[doc(hidden)]
pub mod strided {
    pub use super::sliding::{Operands, Pass, Strided, convolve};
}
