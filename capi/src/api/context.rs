//! Making and destroying a context, its messages and its memory report.

use core::ffi::{c_char, c_void};
use core::fmt::Display;
use core::slice;

use crate::boundary::arguments::Plain;
use crate::boundary::status::{DMT_ARGUMENT, DMT_BUSY, DMT_NULL_POINTER, DMT_OK, Status};
use crate::boundary::text::Text;
use crate::state::{Config, Entered, Refusal, State};

types! {
    /// What a context uses now, and the most that it has used.
    struct Report as dmt_report {
        handles: usize,
        handles_peak: usize,
        /// Bookkeeping in the context's buffer: 0 once every tensor is gone.
        table_bytes: usize,
        table_capacity: usize,
        /// Operations on the tape.
        recorded_operations: usize,
        /// Bytes and blocks taken from the memory or the callbacks.
        data_bytes: usize,
        data_bytes_peak: usize,
        data_blocks: usize,
        /// DLPack exports whose deleter has not run.
        exports: usize,
        /// The least `bytes` for dmt_context_new that would have served so far, with the same
        /// `handles` and a buffer aligned as this one is.
        least_buffer_bytes: usize,
        /// The least `memory_bytes` that would have served so far. With callbacks, 0.
        least_memory_bytes: usize,
        /// Room for later fields, which gets zeros.
        reserved: [usize; 9],
    };
}

impl Plain for Report {}

// Compiled programs rely on this size, so a new field takes its room from `reserved`.
const _: () = assert!(size_of::<Report>() == size_of::<[usize; 20]>());

functions! {
    /// The library's version, such as "0.1.0", to compare with DMT_VERSION.
    fn dmt_version() -> *const c_char {
        concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
    }

    /// Makes a context inside `buffer`, which may have any address. What the context and its handles
    /// do not take holds the tensors' bookkeeping and the tape. Until dmt_context_destroy, leave the
    /// buffer and the memory alone. On failure `*reason`, unless `reason` is null, gets a constant text.
    fn dmt_context_new(
        buffer: *mut c_void,
        bytes: usize,
        config: *const Config,
        out: *mut *mut State,
        reason: *mut *const c_char,
    ) -> Status {
        // SAFETY: the C caller keeps what the header asks of each pointer.
        unsafe { make_context(config, out, reason, |config| State::build((buffer, bytes), config)) }
    }

    /// Copies the message of the context's last failure, which names the call, the values and the
    /// cure. As snprintf does, it writes what fits with a final 0, and returns the whole length. For a
    /// context that is null, dead or busy, the message says that.
    fn dmt_error_message(ctx: *mut State, buffer: *mut c_char, capacity: usize) -> usize {
        let buffer = match buffer.is_null() {
            true => &mut [],
            // SAFETY: the C caller keeps what the header asks of each pointer.
            false => unsafe { slice::from_raw_parts_mut(buffer.cast(), capacity.min(isize::MAX as usize)) },
        };
        // SAFETY: as above.
        let entered = unsafe { Entered::new(ctx) };
        let message: &dyn Display = match entered {
            Ok(ref entered) => &entered.state().failures,
            Err(DMT_NULL_POINTER) => &"the context is null",
            Err(DMT_BUSY) => &"the context is in a call already, on another thread or around this callback",
            Err(_) => &"the context was destroyed, moved or never made",
        };
        Text::new(buffer).show(message)
    }
}

calls! {
    state;

    /// Releases every handle and block, runs the release callbacks that are left, and ends the
    /// context's own threads. While a DLPack export is in use it fails with DMT_BORROWED.
    fn dmt_context_destroy() {
        // SAFETY: this call holds nothing of the state, and ends here.
        unsafe { state.destroy() }
    }

    /// Reports the memory in use.
    fn dmt_memory_report() -> out: Report { Ok(report(state)) }
}

/// Ends a call that has no context to keep its error: writes what `f` gives to `out`, or else its reason.
///
/// # Safety
///
/// Each pointer is null, or can be written.
pub unsafe fn answer<T>(
    out: *mut T,
    reason: *mut *const c_char,
    f: impl FnOnce() -> Result<T, Refusal>,
) -> Status {
    let (status, text) = match check_pointer(out).and_then(|()| f()) {
        Ok(result) => {
            // SAFETY: the caller's promise.
            unsafe { out.write(result) };
            return DMT_OK;
        }
        Err(refusal) => refusal,
    };
    if !reason.is_null() {
        // SAFETY: the caller's promise.
        unsafe { reason.write_unaligned(text.as_ptr()) };
    }
    status
}

/// # Safety
///
/// As for [`answer`], and `config` is null or can be read.
pub unsafe fn make_context(
    config: *const Config,
    out: *mut *mut State,
    reason: *mut *const c_char,
    build: impl FnOnce(&Config) -> Result<*mut State, Refusal>,
) -> Status {
    // SAFETY: the caller's promise.
    unsafe {
        answer(out, reason, || {
            check_pointer(config).and_then(|()| build(&config.read()))
        })
    }
}

fn check_pointer<T>(pointer: *const T) -> Result<(), Refusal> {
    if pointer.is_null() {
        Err((DMT_NULL_POINTER, c"config or out is null"))
    } else if !pointer.is_aligned() {
        Err((DMT_ARGUMENT, c"config or out is misaligned"))
    } else {
        Ok(())
    }
}

fn report(state: &State) -> Report {
    state.exports.sweep_all();
    let (usage, storage) = (state.tensors.usage(), state.storage);
    Report {
        handles: state.handles.live(),
        handles_peak: state.handles.peak(),
        table_bytes: usage.used,
        table_capacity: usage.capacity,
        recorded_operations: usage.operations,
        data_bytes: storage.live_bytes(),
        data_bytes_peak: storage.peak(),
        data_blocks: storage.live_blocks(),
        exports: state.exports.len(),
        least_buffer_bytes: state.fixed_bytes + usage.peak,
        least_memory_bytes: storage.inner().least_bytes(),
        reserved: Default::default(),
    }
}
