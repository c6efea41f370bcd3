//! What emitted code carries beside the kernels. It is compiled here too, so that it is checked and
//! tested, and so that memory is planned by the very bands that will run.

#![allow(unused, unsafe_code, reason = "emitted code calls it")]

use demitasse_kernels as kernels;

pub(super) mod bands;
mod math;
mod numbers;
mod products;
#[cfg(test)]
mod tests;

/// The name of each module, and its text.
pub(super) const MODULES: [(&str, &str); 4] = [
    ("bands", include_str!("bands.rs")),
    ("math", include_str!("math.rs")),
    ("numbers", include_str!("numbers.rs")),
    ("products", include_str!("products.rs")),
];
