//! The one path that every call takes: check the context, read the arguments, run, report.

#[macro_use]
mod define;

pub mod arguments;
pub mod results;
#[forbid(unsafe_code)]
pub mod status;
pub mod text;
#[forbid(unsafe_code)]
pub mod types;

use demitasse::Result;

use crate::state::{Entered, State};
use status::{DMT_OK, Status};

/// How many exports each call looks at, to free those whose deleter has run.
const EXPORTS_A_CALL: usize = 16;

/// Runs the body of the call `name`, and keeps its error for `dmt_error_message`.
///
/// # Safety
///
/// `ctx` is null or readable.
#[inline(never)]
pub unsafe fn enter(
    ctx: *mut State,
    name: &'static &'static str,
    body: &mut dyn FnMut(&'static State) -> Result,
) -> Status {
    // SAFETY: the caller's promise.
    let entered = match unsafe { Entered::new(ctx) } {
        Ok(entered) => entered,
        Err(status) => return status,
    };
    let state = entered.state();
    let result = without_unwinding(state, || {
        state.exports.sweep(EXPORTS_A_CALL, &mut |_| ());
        match state.no_grad_depth.get() {
            0 => body(state),
            _ => state.tensors.no_grad(|| body(state)),
        }
    });
    match result {
        Ok(()) => DMT_OK,
        Err(error) => state.failures.record(error.during(name)),
    }
}

#[cfg(not(target_os = "none"))]
fn without_unwinding(state: &State, f: impl FnOnce() -> Result) -> Result {
    std::panic::catch_unwind(core::panic::AssertUnwindSafe(f)).unwrap_or_else(|_| {
        let error = demitasse::error!(Inconsistent, "demitasse panicked: please report this bug");
        Err(state.failures.as_status(status::DMT_INTERNAL, error))
    })
}

#[cfg(target_os = "none")]
fn without_unwinding(_: &State, f: impl FnOnce() -> Result) -> Result {
    f()
}
