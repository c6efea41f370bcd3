//! Everything beyond the primitives: one file a family, each operation beside its gradient rule.

#![forbid(unsafe_code)]

mod activation;
mod binary;
mod compare;
mod conv;
mod creation;
mod digits;
mod display;
mod einsum;
mod elementwise;
mod extremes;
mod index;
mod join;
mod lanes;
mod logic;
mod losses;
mod matmul;
mod norms;
mod operand;
mod operators;
mod pool;
mod random;
mod softmax;
mod sums;
mod unary;
mod variance;
mod window;

pub use conv::ConvOptions;
pub use operand::TensorOrScalar;
pub use window::PerAxis;
