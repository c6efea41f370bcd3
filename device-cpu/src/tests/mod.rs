//! Seeded comparisons of this device with the portable kernels.

mod accuracy;
mod allocations;
mod attention;
mod channels_last;
mod contractions;
mod fused;
mod indexing;
mod integers;
mod maps;
mod portable;
mod resources;
mod rowwise;
mod scene;
mod weights;
mod windows;

pub(crate) use scene::effort;
