//! Arithmetic on int8 levels, with the results of TFLite Micro's reference kernels, bit for bit.
//!
//! Images are `[batch, height, width, channels]`, and weights lie as in a `.tflite` file. Sums have
//! 32 bits, and wrap.

mod binary;
mod convolution;
mod dense;
mod depthwise;
mod fixed_point;
mod gradient;
mod layer;
mod loops;
mod lstm;
mod multiplier;
mod packed;
mod pool;
mod quantization;
mod rows;
mod slices;
mod unary;
mod window;

pub use binary::{Arithmetic, Binary};
pub use convolution::{convolve, convolve_transposed};
pub use dense::{Dense, dense, dense_sums};
pub use depthwise::convolve_depthwise;
#[doc(hidden)]
pub use fixed_point::{LOG_CONSTANTS, RECIPROCAL_START, SQRT_HALF};
pub use gradient::{ScaledWeights, add_depthwise_input_gradient, add_input_gradient};
pub use layer::Layer;
#[doc(hidden)]
pub use lstm::LOGISTIC_TABLE;
pub use lstm::{LstmCell, add_to_gate};
pub use multiplier::Multiplier;
#[doc(hidden)]
pub use multiplier::{rounding_doubling_high_mul, rounding_shift_right};
pub use packed::{PackedDense, pack_dense};
pub use pool::{Pool, Reduce, average_pool, max_pool};
pub use quantization::{Quantization, dequantize, keep_unclipped, mark_unclipped, quantize};
pub use rows::{Softmax, l2_normalize};
pub use unary::{HardSwish, InverseSqrt, Ramp, Sigmoid, Unary};
