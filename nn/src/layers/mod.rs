//! The layers, one family a file.

mod attention;
mod cell;
mod conv;
mod conv_transpose;
mod dropout;
mod embedding;
mod linear;
mod mask;
mod norm;
mod prelu;
#[cfg(feature = "quantized")]
mod quantized;
mod recurrent;
mod sample_norm;

pub use attention::MultiheadAttention;
pub use cell::{GruCell, LstmCell, RecurrentCell};
pub use conv::{Conv, Conv1d, Conv2d};
pub use conv_transpose::{ConvTranspose, ConvTranspose1d, ConvTranspose2d};
pub use dropout::Dropout;
pub use embedding::Embedding;
pub use linear::Linear;
pub use mask::Mask;
pub use norm::{BatchNorm, LayerNorm};
pub use prelu::PRelu;
#[cfg(feature = "quantized")]
pub use quantized::{FakeQuantize, QuantizedLayer};
pub use recurrent::{Gru, Lstm, Recurrent};
pub use sample_norm::{GroupNorm, InstanceNorm, RmsNorm};
