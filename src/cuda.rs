//! The CUDA device, and a ready context on it.

use core::cell::Cell;
use std::boxed::Box;

use demitasse_core::{Context, Result};
#[doc(inline)]
pub use demitasse_cuda::Cuda;

use crate::hosted::{DEFAULT_TABLE_BYTES, tables_on_heap};

std::thread_local! {
    static CURRENT: Cell<Option<&'static Context<'static>>> = const { Cell::new(None) };
}

/// This thread's context on GPU 0, in the place of [`demitasse::context`](crate::context).
///
/// ```no_run
/// let ctx = demitasse::cuda::context()?;
/// assert_eq!(ctx.ones([1024, 1024])?.sum_all()?.item::<f32>()?, 1048576.0);
/// # Ok::<(), demitasse::Error>(())
/// ```
///
/// It lasts, with its pool of memory, until the process ends. For another GPU, for TF32, or to give
/// the memory back, pass a [`Cuda`] of your own to [`Context::new`].
pub fn context() -> Result<&'static Context<'static>> {
    if let Some(ctx) = CURRENT.get() {
        return Ok(ctx);
    }
    let (gpu, tables) = Box::leak(Box::new((
        Cuda::new(0)?,
        tables_on_heap(DEFAULT_TABLE_BYTES),
    )));
    let ctx = Box::leak(Box::new(Context::growing(tables, gpu, gpu)?));
    CURRENT.set(Some(ctx));
    Ok(ctx)
}
