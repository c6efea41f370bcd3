//! Captured steps, against the same steps run eagerly.

#[path = "../../../device-cpu/src/tests/allocations.rs"]
mod allocations;
mod gradients;
mod imported;
mod memory;
mod refusals;
mod support;
mod tensors;
mod training;
