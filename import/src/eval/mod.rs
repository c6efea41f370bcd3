//! Runs a graph: for real, or dry, to learn its dims and find what cannot run.

mod frame;
mod host;
mod plan;
mod trace;

pub(crate) use frame::{Frame, stand_in};
pub(crate) use plan::Plan;
pub(crate) use trace::Trace;
