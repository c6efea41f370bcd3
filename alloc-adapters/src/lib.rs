//! Ready implementations of [`Storage`](demitasse_core::Storage), and the memory planner. It needs
//! no `std` and no heap unless the feature `std` is on.
//!
//! | for | use |
//! |---|---|
//! | a buffer of your own | [`Arena`], or [`Bump`] |
//! | a size that is known before flashing | [`DryRun`] and [`Planner`], then [`Planned`] |
//! | the heap | `CachedHeap` or `Heap`, with the feature `std` |
//! | another allocator | [`FromGlobalAlloc`], or `FromAllocator` with the feature `allocator-api2` |
//! | fast and slow memory | [`Banks`] |
//! | several threads, tasks or interrupts | [`Shared`] |
//! | tests | [`Meter`], [`Guarded`], and the [`kit`] for your own storage or device |
//!
//! A wrapper owns the storage that it is given. Give it `&storage` to keep yours.

#![no_std]

#[cfg(any(feature = "std", test))]
extern crate std;

mod arena;
mod banks;
mod buffer;
mod bump;
#[cfg(feature = "std")]
mod cached;
mod guarded;
mod heap;
pub mod kit;
mod meter;
mod plan;
mod shared;

pub use arena::Arena;
pub use banks::{Bank, Banks};
pub use bump::Bump;
#[cfg(feature = "std")]
pub use cached::CachedHeap;
pub use guarded::Guarded;
#[cfg(feature = "allocator-api2")]
pub use heap::FromAllocator;
pub use heap::FromGlobalAlloc;
#[cfg(feature = "std")]
pub use heap::Heap;
pub use meter::Meter;
pub use plan::{DryRun, Plan, Planned, Planner};
#[cfg(feature = "std")]
#[doc(hidden)]
pub use plan::{Lifetime, pack_lifetimes};
#[cfg(target_has_atomic = "8")]
pub use shared::Spin;
pub use shared::{CriticalSection, Lock, Shared};
