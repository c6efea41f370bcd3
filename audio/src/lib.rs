//! Streaming log-mel filter banks and MFCC, as Kaldi and TensorFlow compute them. They need no
//! `std` and no heap.
//!
//! ```
//! use demitasse_audio::{FrontEnd, Options};
//!
//! const OPTIONS: Options = Options::kaldi_fbank(16000);
//! let mut memory = [0.0; OPTIONS.memory_len()];
//! let mut front_end = FrontEnd::new(&OPTIONS, &mut memory)?;
//!
//! let mut frames = 0;
//! for mut chunk in [0i16; 16000].chunks(256) {
//!     while let Some(frame) = front_end.next_frame(&mut chunk)? {
//!         assert_eq!(frame.len(), 23);
//!         frames += 1;
//!     }
//! }
//! assert_eq!(frames, 98);
//! # Ok::<(), demitasse_audio::Error>(())
//! ```

#![no_std]
#![forbid(unsafe_code)]

mod cepstra;
mod error;
mod framing;
mod front_end;
mod mel;
mod options;
mod shaping;
mod sine;
mod spectrum;

pub use error::Error;
pub use front_end::FrontEnd;
pub use options::{Options, Window};
