//! What `demitasse-compile` copies into the crates that it emits.

pub use crate::journal::fingerprint;

/// The name of each file of the journal, and its text.
pub const JOURNAL: [(&str, &str); 6] = [
    ("error.rs", include_str!("journal/error.rs")),
    ("flash.rs", include_str!("journal/flash.rs")),
    ("mod.rs", include_str!("journal/mod.rs")),
    ("record.rs", include_str!("journal/record.rs")),
    ("search.rs", include_str!("journal/search.rs")),
    ("stream.rs", include_str!("journal/stream.rs")),
];

/// The module that makes a `Flash` of each driver of `embedded-storage`.
pub const NOR: &str = include_str!("nor.rs");
