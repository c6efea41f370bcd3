//! Convolution, pooling, indexing and joining on the portable kernels.

mod conv;
mod errors;
mod index;
mod join;
mod memory;
mod narrow_weights;
mod padding;
mod pool;
mod resizing;
mod support;
