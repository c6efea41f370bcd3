//! Operations on the last axes of signals and images: convolution, pooling, resizing and padding.

#[macro_use]
mod conv;
#[cfg(feature = "quantized")]
pub(super) mod channels_last;
mod conv_options;
mod conv_padded;
mod conv_transpose;
mod interpolate;
pub(super) mod narrow_products;
pub(super) mod narrow_weights;
mod pad;
#[macro_use]
mod pool;
mod pool_gathered;
mod pool_padded;
mod sizes;
mod slide;
mod table;

pub use conv_options::ConvOptions;
pub use conv_transpose::ConvTransposeOptions;
pub use interpolate::{Coordinates, InterpolateOptions, Interpolation};
pub use pad::PadMode;
pub use pool_padded::PoolOptions;
pub use sizes::PerAxis;
pub use slide::Padding;
