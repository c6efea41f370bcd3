//! For each operator, a function that reads a node's attributes and adds its work to the graph.

pub(super) mod branches;
mod byte_products;
mod cells;
mod dequantized;
pub(super) mod elementwise;
pub(super) mod indexing;
pub(super) mod integer_products;
mod levels;
pub(super) mod losses;
pub(super) mod norms;
pub(super) mod products;
pub(super) mod quantization;
pub(super) mod recurrent;
pub(super) mod reductions;
pub(super) mod resize;
pub(super) mod sequences;
pub(super) mod shapes;
mod volumes;
pub(super) mod windows;
