//! Everything beyond the primitives: one file a family, each operation beside its gradient rule.

#![forbid(unsafe_code)]

mod activation;
mod angles;
mod attention;
mod binary;
mod checkpoint;
mod class_losses;
mod compare;
mod creation;
mod ctc;
mod division;
mod einsum;
mod element_losses;
mod elementwise;
mod extremes;
mod fallbacks;
mod fused;
mod gates;
mod group_norms;
mod index;
mod join;
mod lanes;
mod lengths;
mod logarithms;
mod logic;
mod losses;
mod matmul;
mod norms;
mod operand;
mod operators;
#[cfg(feature = "quantized")]
pub mod quantized;
mod random;
mod reduction;
mod repeat;
mod sequence_lengths;
mod softmax;
mod sort;
mod sums;
mod triangles;
mod unary;
mod variance;
mod wide;
mod window;

pub use attention::AttentionOptions;
pub use class_losses::ClassLossOptions;
pub use ctc::CtcOptions;
pub use element_losses::BceOptions;
pub(crate) use elementwise::rounded;
pub use operand::TensorOrScalar;
pub use reduction::Reduction;
pub use window::{ConvOptions, ConvTransposeOptions, PadMode, Padding, PerAxis, PoolOptions};
pub use window::{Coordinates, InterpolateOptions, Interpolation};
