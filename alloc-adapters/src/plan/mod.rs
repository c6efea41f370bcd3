//! Memory that is laid out before the program runs: record a step, pack its blocks, serve them.

mod check;
mod dry_run;
mod encode;
mod first_fit;
mod format;
mod index;
#[cfg(feature = "std")]
mod lifetimes;
mod packing;
mod planned;
mod planner;
mod record;
#[cfg(test)]
mod tests;

pub use dry_run::DryRun;
pub use format::Plan;
#[cfg(feature = "std")]
pub use lifetimes::{Lifetime, pack_lifetimes};
pub use planned::Planned;
pub use planner::Planner;

/// Tells the tests of costs about some steps of a search.
#[inline(always)]
fn count_work(_steps: usize) {
    #[cfg(test)]
    tests::WORK.set(tests::WORK.get() + _steps);
}
