//! Statuses, and a context's last failure.

use core::cell::Cell;
use core::ffi::c_int;
use core::fmt;

use demitasse::{Error, ErrorKind, formats};

types! {
    /// DMT_OK, or why a call failed. Later versions may add codes.
    type Status as dmt_status (c_int);
}

constants! {
    Status, Status;
    /// The call succeeded.
    DMT_OK = 0,
    /// A pointer that must not be null is.
    DMT_NULL_POINTER = 1,
    /// The context was destroyed, moved or never made.
    DMT_BAD_CONTEXT = 2,
    /// A handle was released, is of another kind, or was never issued.
    DMT_BAD_HANDLE = 3,
    /// A handle belongs to another context.
    DMT_FOREIGN_HANDLE = 4,
    /// The context is in a call already: on another thread, or around this callback.
    DMT_BUSY = 5,
    /// Every handle is in use.
    DMT_HANDLES_FULL = 6,
    /// A bug in demitasse.
    DMT_INTERNAL = 7,
    /// The context's buffer has no room for a tensor or a recorded operation.
    DMT_TABLES_FULL = 8,
    /// The memory has no room for a block.
    DMT_OUT_OF_MEMORY = 9,
    /// An argument is out of its range.
    DMT_ARGUMENT = 10,
    /// Dims do not fit the operation or each other.
    DMT_SHAPE = 11,
    /// A dtype does not fit the operation or the other operands.
    DMT_DTYPE = 12,
    /// An axis is out of range or named twice.
    DMT_AXIS = 13,
    /// An index or a range lies outside its axis or its memory.
    DMT_INDEX = 14,
    /// A tensor would have more than six axes.
    DMT_TOO_MANY_AXES = 15,
    /// A tensor would have a dim of 0.
    DMT_EMPTY_AXIS = 16,
    /// Two indexes of a layout could share an element.
    DMT_AXES_DO_NOT_NEST = 17,
    /// A size or a memory index is out of range.
    DMT_OVERFLOW = 18,
    /// The layout that was asked for needs a copy.
    DMT_NO_VIEW = 19,
    /// The memory is read-only.
    DMT_READ_ONLY = 20,
    /// The memory is in use elsewhere.
    DMT_BORROWED = 21,
    /// The memory was lent, and the loan is over.
    DMT_LOAN_ENDED = 22,
    /// A device is missing, failed, or cannot reach the memory.
    DMT_DEVICE = 23,
    /// This build does not have what was asked for.
    DMT_UNSUPPORTED = 24,
    /// The tensor is not in the graph, or is no leaf of it.
    DMT_NOT_TRACKED = 25,
    /// A recorded write to a leaf, or to memory that another tracked tensor shares.
    DMT_FORBIDDEN_WRITE = 26,
    /// Backward reached operations that an earlier backward freed.
    DMT_GRAPH_FREED = 27,
    /// Graphs were used out of their order, or there are too many.
    DMT_GRAPH_ORDER = 28,
    /// A failed backward left this gradient incomplete.
    DMT_BROKEN_GRADIENT = 29,
    /// A file breaks the rules of its format.
    DMT_FORMAT = 30,
    /// A file ends too early.
    DMT_TRUNCATED = 31,
    /// A file has no tensor of that name, or flash no state of this model.
    DMT_NOT_FOUND = 32,
    /// A gradient is NaN or infinite.
    DMT_NOT_FINITE = 33,
    /// Flash could not be read, written or erased.
    DMT_IO = 34,
}

impl Status {
    pub fn of(kind: ErrorKind) -> Self {
        match kind {
            ErrorKind::TablesFull => DMT_TABLES_FULL,
            ErrorKind::OutOfMemory => DMT_OUT_OF_MEMORY,
            ErrorKind::Argument => DMT_ARGUMENT,
            ErrorKind::Shape => DMT_SHAPE,
            ErrorKind::DType => DMT_DTYPE,
            ErrorKind::Axis => DMT_AXIS,
            ErrorKind::Index => DMT_INDEX,
            ErrorKind::TooManyAxes => DMT_TOO_MANY_AXES,
            ErrorKind::EmptyAxis => DMT_EMPTY_AXIS,
            ErrorKind::AxesDoNotNest => DMT_AXES_DO_NOT_NEST,
            ErrorKind::Overflow => DMT_OVERFLOW,
            ErrorKind::NoView => DMT_NO_VIEW,
            ErrorKind::ReadOnly => DMT_READ_ONLY,
            ErrorKind::Borrowed => DMT_BORROWED,
            ErrorKind::LoanEnded => DMT_LOAN_ENDED,
            ErrorKind::Device => DMT_DEVICE,
            ErrorKind::Unsupported => DMT_UNSUPPORTED,
            ErrorKind::NotTracked => DMT_NOT_TRACKED,
            ErrorKind::ForbiddenWrite => DMT_FORBIDDEN_WRITE,
            ErrorKind::GraphFreed => DMT_GRAPH_FREED,
            ErrorKind::GraphOrder => DMT_GRAPH_ORDER,
            ErrorKind::BrokenGradient => DMT_BROKEN_GRADIENT,
            ErrorKind::Format => DMT_FORMAT,
            ErrorKind::Truncated => DMT_TRUNCATED,
            ErrorKind::NotFound => DMT_NOT_FOUND,
            ErrorKind::NotFinite => DMT_NOT_FINITE,
            ErrorKind::Io if cfg!(feature = "store") => DMT_IO,
            _ => DMT_INTERNAL,
        }
    }
}

/// A context's last failure, which it displays. Errors are kept as they are, so firmware that asks
/// for no message links no formatting.
#[derive(Default)]
pub struct Failures {
    last: Cell<Option<Error>>,
    /// For the call under way: a status that no `ErrorKind` stands for.
    status: Cell<Option<Status>>,
    /// The same error as `last` with a tensor's name and a place in a file, if it has those.
    details: Cell<Option<formats::Error>>,
    details_are_new: Cell<bool>,
}

impl Failures {
    /// Has the call that returns `error` give this status.
    pub fn as_status(&self, status: Status, error: Error) -> Error {
        self.status.set(Some(status));
        error
    }

    /// The error for a call to return, whose message will be that of `error`.
    pub fn with_details(&self, error: formats::Error) -> Error {
        let cause = error.cause();
        self.details.set(Some(error));
        self.details_are_new.set(true);
        cause
    }

    pub fn record(&self, error: Error) -> Status {
        if !self.details_are_new.take() {
            self.forget_details();
        }
        self.last.set(Some(error));
        self.status.take().unwrap_or(Status::of(error.kind()))
    }

    /// On a host they are on the heap.
    pub fn forget_details(&self) {
        self.details.set(None);
    }
}

impl fmt::Display for Failures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let details = self.details.take();
        let written = match (self.last.get(), &details) {
            (None, _) => Ok(()),
            (Some(error), None) => error.fmt(f),
            (Some(error), Some(details)) => {
                write!(f, "{}: {details}", error.operation().unwrap_or_default())
            }
        };
        self.details.set(details);
        written
    }
}
