//! Programs that are emitted and built for the host, against the same steps run eagerly.

mod calibration;
mod fused;
mod host_passes;
mod interface;
mod learning;
mod levels;
mod pieces;
mod random;
mod released;
mod training;
mod trial;
