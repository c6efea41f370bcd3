//! What defines an operation, and the path that runs and records one.

mod backprop;
mod call;
mod closure;
mod definition;
mod forward;
mod record;
mod run;
mod tape;

pub use backprop::{Backprop, Rule};
pub use call::Call;
pub(crate) use definition::Accepts;
pub use definition::{MAX_INPUTS, Operation, Saves};
pub(crate) use forward::MAX_RESULTS;
pub use forward::{Compose, Forward};
