//! Turns a closure into [`Code`](crate::code::Code), by running it and noting what its context does.

mod calls;
mod host_reads;
mod recorder;
mod staging;
mod tracer;

pub(crate) use calls::{Captured, capture};
pub(crate) use staging::stage_early_writes;
pub(crate) use tracer::Tracer;
