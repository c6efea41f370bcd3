//! The operators that both formats need. Each format's folder has those that only it does.

mod conversions;
mod elementwise;
mod gathers;
mod joins;
mod products;
mod reductions;
mod shapes;
mod slices;
mod weights;
mod windows;

pub(crate) use conversions::{Cast, Identity, Requantize};
pub(crate) use elementwise::{Binary, Compare, Select, Unary};
pub(crate) use gathers::{Gather, GatherNd, is_hot, wrapped};
pub(crate) use joins::{Concat, Pad, Split};
pub(crate) use products::{Dense, MatMul};
pub(crate) use reductions::{ArgExtreme, CumSum, Reduce, Reduction, Softmax};
pub(crate) use shapes::{
    Expand, Range, Reshape, Shape, Squeeze, Tile, Transpose, Unsqueeze, broadcast,
    data_then_options,
};
pub(crate) use slices::{Slice, Span, slice};
pub(crate) use windows::{Conv, ConvTranspose, Layout, Pads, Pool, Pooling, Window};
