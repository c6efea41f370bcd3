//! NumPy's `.npz`: a zip of `.npy` files, as `numpy.savez` and `numpy.savez_compressed` write it.
//!
//! ```
//! use demitasse::formats::Named;
//! use demitasse::formats::npz::{self, Npz};
//!
//! let (ctx, mut bytes) = (demitasse::context(), Vec::new());
//! npz::write_compressed(&mut bytes, &Named([("x", ctx.ones([2, 3])?)]))?;
//! assert_eq!(Npz::new(&bytes)?.get("x")?.to_tensor(ctx)?.dims(), [2, 3]);
//! # Ok::<(), demitasse::formats::Error>(())
//! ```

mod read;
mod write;

pub use read::{Npz, load};
pub use write::{save, save_compressed, write, write_compressed};

/// NumPy adds it to each array's name.
const EXTENSION: &str = ".npy";
