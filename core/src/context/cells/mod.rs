//! The caller's bookkeeping bytes, cut into cells that hold reference-counted records. Nothing here
//! knows what the records mean.

mod allocator;
mod chain;
mod counted;
#[cfg(feature = "growing-tables")]
mod growing;
mod link;
mod tables;

pub(crate) use allocator::{Cells, DeadStack};
pub(crate) use chain::{Chain, Chained, Neighbours};
pub(crate) use counted::{Counted, Dead, Optional, Replaceable, Vacant};
#[cfg(feature = "growing-tables")]
pub use growing::GrowingTables;
#[cfg(test)]
pub(crate) use link::FOLLOWED;
pub(crate) use link::{CELL, Link, Record, Tag, cell_bytes};
pub use tables::Tables;
