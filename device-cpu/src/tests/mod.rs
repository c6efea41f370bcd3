//! Seeded comparisons of this device with the portable kernels.

mod accuracy;
mod contractions;
mod indexing;
mod lanes;
mod maps;
mod resources;
mod scene;
mod windows;
