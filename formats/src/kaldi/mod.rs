//! Kaldi's archives (`.ark`) and the scripts (`.scp`) that point into them.
//!
//! They hold matrices and vectors of `f32` and `f64`, vectors of `i32` and single numbers, in binary or
//! as text. Compressed matrices are read as `f32`. Say which [`Object`] you expect, if you know.
//!
//! ```
//! use demitasse::formats::kaldi::{Form, Script, Writer};
//!
//! let ctx = demitasse::context();
//! let (mut ark, mut scp) = (Vec::new(), Vec::new());
//! let mut writer = Writer::new(&mut ark, Form::Binary).with_script(&mut scp, "feats.ark")?;
//! writer.write("utt1", &ctx.ones([100, 40])?)?;
//! assert_eq!(scp, b"utt1 feats.ark:5\n");
//!
//! for entry in Script::new(b"start feats.ark:5[0:9]") {
//!     assert_eq!(entry?.read(&ark)?.to_tensor(ctx)?.dims(), [10, 40]);
//! }
//! # Ok::<(), demitasse::formats::Error>(())
//! ```

mod archive;
mod binary;
#[cfg(feature = "std")]
mod fetch;
mod object;
mod offset;
mod posteriors;
mod read;
mod script;
mod syntax;
mod text;
mod write;

pub use archive::Archive;
#[cfg(feature = "std")]
pub use fetch::Fetcher;
pub use object::Object;
pub use script::{Entry, Script};
pub use write::{Form, Writer};
