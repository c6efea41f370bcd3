//! Tensors of int8 levels, and operations whose results equal TFLite Micro's bit for bit.
//!
//! ```
//! # let ctx = demitasse::context();
//! use demitasse::quantized::{Layer, Quantization, QuantizedTensor};
//!
//! let (input, output) = (Quantization::new(0.5, -100), Quantization::new(0.25, -128).relu());
//! let levels = ctx.from_slice(&[4i8, 2, -4, 0], [2, 2])?;
//! let weight = QuantizedTensor::new(levels, Quantization::new(0.25, 0))?;
//! let layer = Layer::dense(&weight, None, input, output)?;
//!
//! let x = ctx.from_slice(&[3.0f32, 1.0], [1, 2])?.quantize(input)?;
//! assert_eq!(layer.forward(&x)?.dequantize()?.to_array::<f32, 2>()?, [3.5, 0.0]);
//! # Ok::<(), demitasse::Error>(())
//! ```
//!
//! Images are `[batch, height, width, channels]`. Gradients are floats: they pass straight through
//! rounding, and are zero where a result's level is at a limit of its [`Quantization::clip`].

mod activation;
mod arithmetic;
mod composed;
mod convert;
mod history;
mod kernel;
mod layer;
mod layer_form;
mod layer_gradient;
mod layer_levels;
mod lstm;
mod lstm_levels;
mod nonlinear;
#[doc(hidden)]
pub mod onnx;
mod pool;
mod product;
mod rearrange;
mod resize;
mod rows;
mod tensor;

pub use demitasse_kernels::int8::Quantization;
pub use layer::Layer;
pub use lstm::{Gate, Lstm, LstmState};
pub use tensor::QuantizedTensor;
