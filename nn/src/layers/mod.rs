//! The layers, one family a file.

mod attention;
mod cell;
mod conv;
mod dropout;
mod embedding;
mod linear;
mod mask;
mod norm;
mod recurrent;

pub use attention::MultiheadAttention;
pub use cell::{GruCell, LstmCell, RecurrentCell};
pub use conv::{Conv, Conv1d, Conv2d};
pub use dropout::Dropout;
pub use embedding::Embedding;
pub use linear::Linear;
pub use mask::Mask;
pub use norm::{BatchNorm, LayerNorm};
pub use recurrent::{Gru, Lstm, Recurrent};
