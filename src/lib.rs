//! Strided tensors with automatic differentiation, for programs that own their memory.
//!
//! ```
//! let ctx = demitasse::context();
//! let x = ctx.from_slice(&[1.0f32, 2.0, 3.0, 4.0], [2, 2])?;
//! assert_eq!(x.t()?.to_array::<f32, 4>()?, [1.0, 3.0, 2.0, 4.0]);
//! # Ok::<(), demitasse::Error>(())
//! ```
//!
//! On a host, [`context`] and [`scope`] give a ready [`Context`]. Firmware turns off the default
//! features and makes one from its own [`Tables`], [`Device`] and [`Storage`].
//!
//! | feature | default | adds |
//! |---|---|---|
//! | `std` | yes | the hosted contexts, the CPU device and the heap |
//! | `autograd` | yes | the tape, graphs and gradient rules |
//! | `all-dtypes` | yes | `f64`, `f16`, `bf16`, `i8`, `i16`, `i64` and `u8`, each a feature too |
//! | `quantized` | yes | the module `quantized`: int8 tensors and layers |
//! | `defmt` | no | `defmt::Format` for errors, patterns and tensor meta |
//! | `cuda` | no | the module `cuda`: a device and a ready context on an NVIDIA GPU |
//! | `import` | no | the module `import`: `.tflite` and ONNX models, to run and to train |
//! | `compile` | no | the module `compile`: capture a step once, and replay it or emit it as firmware |
//! | `audio` | no | the module `audio`: streaming log-mel filter banks and MFCC |
//! | `store` | no | the module `store`: learned state in flash, safe from power cuts |
//! | `allocator-api2` | no | a storage over any allocator of that crate |

#![no_std]
#![deny(unsafe_code)]

#[cfg(feature = "std")]
extern crate std;

#[cfg(feature = "cuda")]
pub mod cuda;
pub mod dlpack;
#[cfg(all(feature = "compile", feature = "import"))]
pub mod learning;

#[cfg(feature = "std")]
mod hosted;
#[cfg(feature = "std")]
mod vectors;

#[doc(inline)]
pub use demitasse_alloc as alloc;
pub use demitasse_alloc::Arena;
#[cfg(feature = "audio")]
#[doc(inline)]
pub use demitasse_audio as audio;
#[cfg(feature = "compile")]
#[doc(inline)]
pub use demitasse_compile as compile;
pub use demitasse_core::*;
#[cfg(feature = "std")]
#[doc(inline)]
pub use demitasse_cpu as cpu;
#[cfg(feature = "std")]
pub use demitasse_cpu::Cpu;
#[doc(inline)]
pub use demitasse_formats as formats;
#[cfg(feature = "import")]
#[doc(inline)]
pub use demitasse_import as import;
#[cfg(feature = "store")]
#[doc(inline)]
pub use demitasse_store as store;
#[cfg(feature = "std")]
pub use hosted::{Hosted, Scope, context, scope};
#[cfg(feature = "std")]
pub use vectors::{FromVec, ToVec};

/// Layers and optimisers. A model is a plain struct that derives [`Module`](trait@nn::Module).
pub mod nn {
    #[doc(inline)]
    pub use demitasse_nn::derive::DemitasseModule as Module;
    #[doc(inline)]
    pub use demitasse_nn::*;
}

/// The types and traits that most programs use.
pub mod prelude {
    pub use crate::nn::Module;
    #[cfg(feature = "autograd")]
    pub use crate::nn::optim::{Optimizer, Schedule};
    pub use crate::{Context, DType, Result, Rng, Tensor};
    #[cfg(feature = "std")]
    pub use crate::{FromVec, ToVec};
}

/// Runs the programs in the manual as tests.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/autograd.md")]
#[doc = include_str!("../docs/embedding.md")]
#[doc = include_str!("../docs/nn.md")]
#[doc = include_str!("../docs/operations.md")]
#[doc = include_str!("../docs/patterns.md")]
mod manual {}

// Each by itself, so that the paths in its programs start at its own folder.
#[cfg(doctest)]
#[doc = include_str!("../docs/memory.md")]
mod manual_memory {}
#[cfg(doctest)]
#[doc = include_str!("../docs/formats.md")]
mod manual_formats {}
#[cfg(all(doctest, feature = "audio"))]
#[doc = include_str!("../docs/audio.md")]
mod manual_audio {}
#[cfg(all(doctest, feature = "import"))]
#[doc = include_str!("../docs/models.md")]
mod manual_models {}
#[cfg(all(doctest, feature = "quantized"))]
#[doc = include_str!("../docs/quantization.md")]
mod manual_quantization {}
#[cfg(all(doctest, feature = "store"))]
#[doc = include_str!("../docs/store.md")]
mod manual_store {}
#[cfg(all(doctest, feature = "compile"))]
#[doc = include_str!("../docs/programs.md")]
#[doc = include_str!("../docs/passes.md")]
mod manual_programs {}
#[cfg(all(doctest, feature = "compile", feature = "import"))]
#[doc = include_str!("../docs/compiling.md")]
mod manual_compiling {}
#[cfg(all(doctest, feature = "compile", feature = "import"))]
#[doc = include_str!("../docs/learning.md")]
mod manual_learning {}
