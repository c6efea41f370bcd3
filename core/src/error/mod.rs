//! The one error type, which carries its values inline and formats them only when shown.

mod values;

use core::fmt;

pub use values::Value;
use values::Values;

/// The result of anything in demitasse that can fail.
pub type Result<T = (), E = Error> = core::result::Result<T, E>;

/// The cause of an [`Error`], to `match` on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum ErrorKind {
    /// A pattern would have more than six axes.
    TooManyAxes,
    /// A pattern would have a dim of 0.
    EmptyAxis,
    /// Two indexes of a pattern could share an element: its axes do not nest.
    AxesDoNotNest,
    /// A memory index would be negative, or a size or count would overflow.
    Overflow,
    /// An axis is out of range or named twice.
    Axis,
    /// An index or a range lies outside its axis or region.
    Index,
    /// Dims do not fit the operation or each other.
    Shape,
    /// The layout that was asked for needs a copy.
    NoView,
    /// A dtype does not fit the operation or the other operands.
    DType,
    /// Some other argument is out of its range.
    Argument,
    /// The storage has no room for a block.
    OutOfMemory,
    /// The context's tables have no room for a tensor or a recorded operation.
    TablesFull,
    /// A write to read-only memory.
    ReadOnly,
    /// The memory is in use in a way that conflicts with this access.
    Borrowed,
    /// The memory was lent, and the loan is over.
    LoanEnded,
    /// An operand belongs to another context.
    ForeignContext,
    /// Devices differ, or a device is missing or failed.
    Device,
    /// The device, or this build, does not have the operation.
    Unsupported,
    /// The tensor is not in the graph.
    NotTracked,
    /// A recorded write to a leaf, or to memory that another tracked tensor shares.
    ForbiddenWrite,
    /// Backward reached operations that an earlier backward freed.
    GraphFreed,
    /// Graphs were used out of their order, or there are too many.
    GraphOrder,
    /// A failed backward left this gradient incomplete.
    BrokenGradient,
    /// A self-check found a fault.
    Inconsistent,
    /// A file breaks the rules of its format.
    Format,
    /// A file ends too early.
    Truncated,
    /// A file has no tensor of that name.
    NotFound,
    /// A file or a sink could not be read or written.
    Io,
    /// A value that was to be checked is NaN or infinite.
    NotFinite,
}

/// The constant part of an error: its kind, and a text with one `{}` for each value.
///
/// [`error!`](crate::error!) makes one for you.
#[derive(Debug, PartialEq, Eq)]
pub struct Message {
    kind: ErrorKind,
    text: &'static str,
}

impl Message {
    /// A message of the given kind.
    pub const fn new(kind: ErrorKind, text: &'static str) -> Self {
        Self { kind, text }
    }
}

/// What went wrong, in which operation, with which values.
///
/// It is `Copy` and eight words long: 32 bytes on a microcontroller. Values that do not fit in it
/// show as `...`.
///
/// ```
/// use demitasse_core::{ErrorKind, error};
///
/// let dims: &[usize] = &[2, 3];
/// let error = error!(Shape, "{} is not square", dims).during(&"trace");
/// assert_eq!(error.kind(), ErrorKind::Shape);
/// assert_eq!(error.to_string(), "trace: [2, 3] is not square");
/// ```
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Error {
    message: &'static Message,
    // A reference to a `&str` takes one word, where the `&str` would take two.
    operation: Option<&'static &'static str>,
    values: Values,
}

impl Error {
    /// An error whose `values` fill the `{}` of `message`. [`error!`](crate::error!) is shorter.
    #[cold]
    #[inline(never)]
    pub const fn new(message: &'static Message, values: &[Value<'_>]) -> Self {
        Self {
            message,
            operation: None,
            values: Values::pack(values),
        }
    }

    /// Names the operation that failed, replacing any name that it had.
    #[must_use]
    pub const fn during(mut self, operation: &'static &'static str) -> Self {
        self.operation = Some(operation);
        self
    }

    /// Names the recorded operation whose gradient failed, and says that it was in backward.
    pub(crate) const fn during_gradient_of(mut self, operation: &'static &'static str) -> Self {
        self.values.set_flag();
        self.during(operation)
    }

    /// As [`during`](Self::during), unless an operation's gradient failed, whose name says more.
    pub(crate) const fn during_pass(mut self, pass: &'static &'static str) -> Self {
        if !self.values.has_flag() {
            self.operation = Some(pass);
        }
        self
    }

    /// The cause.
    pub const fn kind(&self) -> ErrorKind {
        self.message.kind
    }

    /// The name of the operation that failed, if one is known. If its gradient rule failed, the
    /// sentence adds "in backward" to the name.
    pub fn operation(&self) -> Option<&'static str> {
        self.operation.copied()
    }
}

/// Runs `f`, and reports any error from it as one [during](Error::during) `operation`.
///
/// ```
/// use demitasse::{Result, Tensor, error::named};
///
/// fn trace<'c>(x: &Tensor<'c>) -> Result<Tensor<'c>> {
///     named(&"trace", || x.diagonal(0, 1)?.sum_all())
/// }
///
/// let vector = demitasse::context().ones([3])?;
/// assert_eq!(trace(&vector).unwrap_err().operation(), Some("trace"));
/// # Ok::<(), demitasse::Error>(())
/// ```
#[inline]
pub fn named<T>(operation: &'static &'static str, f: impl FnOnce() -> Result<T>) -> Result<T> {
    f().map_err(|error| error.during(operation))
}

/// Lends a large value to `?` where it lies. Moving it out would cost firmware a few copies.
#[inline(always)]
pub(crate) const fn in_place<T>(result: &Result<T>) -> Result<&T> {
    match result {
        Ok(value) => Ok(value),
        Err(error) => Err(*error),
    }
}

/// Makes an [`Error`](crate::Error) from the name of an [`ErrorKind`](crate::ErrorKind), a text,
/// and one [`Value`](crate::error::Value) for each `{}` in the text.
#[macro_export]
macro_rules! error {
    ($kind:ident, $text:expr $(, $value:expr)* $(,)?) => {
        $crate::Error::new(
            &const { $crate::error::Message::new($crate::ErrorKind::$kind, $text) },
            &[$($crate::error::Value::from($value)),*],
        )
    };
}

impl Error {
    /// Hands `out` the sentence that `Display` shows, piece by piece, and links none of `core::fmt`.
    ///
    /// ```
    /// let mut uart = String::new();
    /// demitasse_core::error!(Index, "no slot {}", 7usize).write_with(&mut |text| uart += text);
    /// assert_eq!(uart, "no slot 7");
    /// ```
    pub fn write_with(&self, out: &mut dyn FnMut(&str)) {
        if let Some(operation) = self.operation {
            out(operation);
            let is_gradient = cfg!(feature = "autograd") && self.values.has_flag();
            out(if is_gradient { ", in backward: " } else { ": " });
        }
        let (mut text, mut values) = (self.message.text, self.values.reader());
        // Searching the bytes links far less code than splitting the string.
        while let Some(place) = text.as_bytes().array_windows().position(|it| it == b"{}") {
            out(text.get(..place).unwrap_or_default());
            values.write_next(out);
            text = text.get(place + 2..).unwrap_or_default();
        }
        out(text)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut result = Ok(());
        self.write_with(&mut |text| result = result.and_then(|()| f.write_str(text)));
        result
    }
}

// `main` and `unwrap` show `Debug`, and their reader wants the sentence too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl core::error::Error for Error {}

#[cfg(test)]
mod tests {
    use super::*;
    use std::string::ToString;

    #[test]
    fn every_sort_of_value_is_shown() {
        let (dims, strides): (&[usize], &[isize]) = (&[2, 300], &[-300, 1]);
        let error = error!(
            Shape,
            "{} / {} of {} at {}, {} {x}", dims, strides, "f32", -7isize, 0usize
        );
        assert_eq!(
            error.to_string(),
            "[2, 300] / [-300, 1] of f32 at -7, 0 {x}"
        );
        assert_eq!(error.operation(), None);
    }

    #[test]
    fn extreme_numbers_survive() {
        let error = error!(Overflow, "{} {}", usize::MAX, isize::MIN);
        assert_eq!(
            error.to_string(),
            std::format!("{} {}", usize::MAX, isize::MIN)
        );
    }

    #[test]
    fn values_that_do_not_fit_are_elided() {
        let huge: &[usize] = &[usize::MAX; 6];
        let text = error!(Overflow, "{} and {}", huge, 5usize).to_string();
        assert!(
            text.starts_with(&std::format!("[{}, ", usize::MAX)),
            "{text}"
        );
        assert!(text.ends_with(", ...] and ..."), "{text}");
        let long = "é".repeat(100);
        assert!(
            error!(Argument, "{}", long.as_str())
                .to_string()
                .ends_with("éé...")
        );
    }

    #[test]
    fn an_error_is_eight_words() {
        assert_eq!(size_of::<Result<()>>(), size_of::<[usize; 8]>());
    }
}
