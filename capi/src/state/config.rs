//! What the caller says of a new context.

use core::convert::identity;
use core::ffi::{c_int, c_void};

use super::{Allocate, Release};

constants! {
    c_int, identity;
    /// Plain loops on the calling thread.
    DMT_DEVICE_PORTABLE = 0,
    /// Vector instructions and threads. Not on bare metal.
    DMT_DEVICE_CPU = 1,
}

types! {
    /// How to make a context. Zero it, then set `handles`, and either `memory` or both callbacks.
    struct Config as dmt_config {
        /// The most handles that can be live at once.
        handles: usize,
        /// A second buffer, at any address, for the tensors' data.
        memory: *mut c_void,
        memory_bytes: usize,
        /// Gives a block with that alignment, a power of two, or null if there is no room.
        allocate: Option<Allocate>,
        /// Takes a block back, with the numbers that it was asked for with.
        release: Option<Release>,
        /// Is passed to both callbacks.
        user: *mut c_void,
        /// A DMT_DEVICE_ constant.
        device: c_int,
        /// For DMT_DEVICE_CPU: this many threads, the caller's included, which end with the context.
        /// With 0 it shares one for each core with other such contexts, and those never end.
        threads: usize,
        /// Room for later fields. Leave it zero.
        reserved: [usize; 8],
    };
}

// Compiled programs rely on this size, so a new field takes its room from `reserved`.
const _: () = assert!(size_of::<Config>() == size_of::<[usize; 16]>());
