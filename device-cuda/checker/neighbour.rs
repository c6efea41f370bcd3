//! Plays another library on the same thread, which has a CUDA context of its own.

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ptr::null_mut;

use libloading::Library;

use crate::{Result, ensure};

type Context = *mut c_void;

/// Fails if `work` leaves another context current than it found, whether or not it succeeds.
pub fn keeps_its_context(work: impl FnOnce() -> Result<String>) -> Result<String> {
    let (mut before, mut after) = (null_mut(), null_mut());
    // SAFETY: the types are those of `cuda.h`, each call writes at most one handle, and the
    // driver stays loaded.
    let outcome = unsafe {
        let driver = ManuallyDrop::new(Library::new("libcuda.so.1")?);
        let init = driver.get::<unsafe extern "C" fn(u32) -> u32>("cuInit")?;
        let create =
            driver.get::<unsafe extern "C" fn(*mut Context, u32, i32) -> u32>("cuCtxCreate_v2")?;
        let current = driver.get::<unsafe extern "C" fn(*mut Context) -> u32>("cuCtxGetCurrent")?;
        init(0);
        ensure!(create(&mut before, 0, 0) == 0, "no second context");
        let outcome = work();
        current(&mut after);
        outcome
    };
    ensure!(before == after, "the current context has changed");
    outcome
}
