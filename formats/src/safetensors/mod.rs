//! The safetensors format: named tensors, as PyTorch's `safetensors.torch.save_file` writes them.
//!
//! Any [`Module`](demitasse_nn::Module) saves and loads: a model, an optimiser's state, or a
//! [`Named`](crate::Named) list of tensors.
//!
//! ```no_run
//! use demitasse::formats::safetensors;
//! use demitasse::nn::{Blank, Linear};
//!
//! let model = Linear::new(demitasse::context(), 64, 10, &mut Blank::new())?;
//! safetensors::load("from_pytorch.safetensors", &model)?;
//! safetensors::save("adapted.safetensors", &model)?;
//! # Ok::<(), demitasse::formats::Error>(())
//! ```

pub(crate) mod header;
mod index;
mod load;
mod read;
mod read_back;
mod write;

use demitasse_core::DType;

#[cfg(feature = "std")]
pub(crate) use index::repeated;
pub use read::Safetensors;
pub use read_back::read_back;
pub use write::{size, write, write_with_metadata};
#[cfg(feature = "std")]
pub use {load::load, write::save};

/// The limit of the format's own library.
pub(crate) const MAX_HEADER: usize = 100_000_000;

const METADATA: &str = "__metadata__";

const DTYPES: [(&str, DType); 10] = [
    ("F32", DType::F32),
    ("F64", DType::F64),
    ("F16", DType::F16),
    ("BF16", DType::BF16),
    ("I8", DType::I8),
    ("I16", DType::I16),
    ("I32", DType::I32),
    ("I64", DType::I64),
    ("U8", DType::U8),
    ("BOOL", DType::Bool),
];
