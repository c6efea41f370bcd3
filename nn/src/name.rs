//! Dotted names, kept as a chain of pieces on the stack.

use core::fmt;

use demitasse_core::Result;

/// A tensor's name within a model, such as `blocks.0.norm.weight`, and whether it is a buffer.
///
/// It borrows its parent, so making one copies no text and needs no heap.
///
/// ```
/// use demitasse::nn::Name;
///
/// let blocks = Name::ROOT.child("blocks");
/// let block = blocks.index(12);
/// let name = block.child("bias");
/// assert!(name == "blocks.12.bias");
/// assert!(name.starts_with("blocks.12") && !name.starts_with("blocks.1"));
/// assert!(name.ends_with("bias"));
/// assert_eq!(name.write_to(&mut [0; 32]), Some("blocks.12.bias"));
/// ```
#[derive(Clone, Copy)]
pub struct Name<'a> {
    parent: Option<&'a Name<'a>>,
    text: &'a str,
    /// Follows the text.
    number: Option<usize>,
    /// Whether a dot parts it from its parent.
    is_dotted: bool,
    is_buffer: bool,
}

impl<'a> Name<'a> {
    /// The empty name of a whole model.
    pub const ROOT: Self = Self {
        parent: None,
        text: "",
        number: None,
        is_dotted: false,
        is_buffer: false,
    };

    /// The name of a field.
    #[must_use]
    #[inline]
    pub const fn child(&'a self, field: &'a str) -> Self {
        Self {
            is_dotted: true,
            ..self.suffix(field, None)
        }
    }

    /// The name of an item in a list.
    #[must_use]
    #[inline]
    pub const fn index(&'a self, index: usize) -> Self {
        Self {
            is_dotted: true,
            ..self.suffix("", Some(index))
        }
    }

    /// The same name, for a buffer or a module whose tensors are all buffers.
    #[must_use]
    #[inline]
    pub const fn buffer(self) -> Self {
        Self {
            is_buffer: true,
            ..self
        }
    }

    /// Lengthens the last part, as in `weight_ih_l0`.
    #[inline]
    pub(crate) const fn suffix(&'a self, text: &'a str, number: Option<usize>) -> Self {
        Self {
            parent: Some(self),
            text,
            number,
            is_dotted: false,
            is_buffer: self.is_buffer,
        }
    }

    /// Calls `f` with `prefix` followed by this name.
    pub(crate) fn under(
        &self,
        prefix: &Name<'_>,
        f: &mut dyn FnMut(&Name<'_>) -> Result,
    ) -> Result {
        let is_buffer = self.is_buffer || prefix.is_buffer;
        let Some(parent) = self.parent else {
            return f(&Name {
                is_buffer,
                ..*prefix
            });
        };
        parent.under(prefix, &mut |parent| {
            f(&Name {
                parent: Some(parent),
                is_buffer,
                ..*self
            })
        })
    }

    /// Whether the tensor is saved with the model but never trained, like a running mean.
    #[inline]
    pub const fn is_buffer(&self) -> bool {
        self.is_buffer
    }

    /// The length in bytes.
    pub fn len(&self) -> usize {
        let mut len = 0;
        self.for_each_piece(&mut |piece| len += piece.len());
        len
    }

    /// Whether it is the name of a whole model.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether its first parts are `parts`. Only whole parts match: `head` is no start of `header`.
    pub fn starts_with(&self, parts: &str) -> bool {
        self.has_at(0, parts) && (parts.len() == self.len() || self.has_at(parts.len(), "."))
    }

    /// Whether its last parts are `parts`. Only whole parts match.
    pub fn ends_with(&self, parts: &str) -> bool {
        self.len().checked_sub(parts.len()).is_some_and(|start| {
            self.has_at(start, parts) && (start == 0 || self.has_at(start - 1, "."))
        })
    }

    /// The name as a string in `buffer`, if it fits.
    pub fn write_to<'b>(&self, buffer: &'b mut [u8]) -> Option<&'b str> {
        let text = buffer.get_mut(..self.len())?;
        let mut places = text.iter_mut();
        self.for_each_piece(&mut |piece| {
            for (byte, place) in piece.bytes().zip(&mut places) {
                *place = byte;
            }
        });
        core::str::from_utf8(text).ok()
    }

    /// Gives `sink` the text piece by piece. Unlike `Display`, it links no formatting code.
    pub fn for_each_piece(&self, sink: &mut dyn FnMut(&str)) {
        self.emit(sink);
    }

    /// Gives `error` the name as two values, since one is too short for most. A name that is too
    /// long for an error loses its start.
    #[cfg(feature = "autograd")]
    #[cold]
    pub(crate) fn quoted(
        &self,
        error: impl FnOnce(&str, &str) -> demitasse_core::Error,
    ) -> demitasse_core::Error {
        const LONGEST_VALUE: usize = 30;
        // What an error holds, less a header byte for each of the two.
        const ROOM: usize = 6 * size_of::<usize>() - 3;
        let (mut text, mut left) = (heapless::String::<ROOM>::new(), self.len());
        // These pushes fit, since only as many bytes are kept as there is room for.
        if left > ROOM {
            text.push_str("...").ok();
        }
        self.for_each_piece(&mut |piece| {
            let start = piece.ceil_char_boundary(left.saturating_sub(ROOM - text.len()));
            text.push_str(piece.get(start..).unwrap_or_default()).ok();
            left -= piece.len();
        });
        if ROOM <= LONGEST_VALUE {
            return error(&text, "");
        }
        let parts = text.split_at_checked(text.floor_char_boundary(LONGEST_VALUE));
        let (start, end) = parts.unwrap_or_default();
        error(start, end)
    }

    /// Tells whether there was any text.
    fn emit(&self, sink: &mut dyn FnMut(&str)) -> bool {
        let follows_text = self.parent.is_some_and(|parent| parent.emit(sink));
        if follows_text && self.is_dotted {
            sink(".");
        }
        sink(self.text);
        if let Some(number) = self.number {
            emit_digits(number, sink);
        }
        follows_text || !self.text.is_empty() || self.number.is_some()
    }

    /// Whether `text` is what the name has from byte `start` on.
    fn has_at(&self, start: usize, text: &str) -> bool {
        let (mut place, mut matched) = (0usize, 0);
        self.for_each_piece(&mut |piece| {
            for byte in piece.bytes() {
                let wanted = text.as_bytes().get(place.wrapping_sub(start));
                matched += usize::from(wanted == Some(&byte));
                place += 1;
            }
        });
        matched == text.len()
    }
}

fn emit_digits(number: usize, sink: &mut dyn FnMut(&str)) {
    if number >= 10 {
        emit_digits(number / 10, sink);
    }
    sink(char::from(b'0' + (number % 10) as u8).encode_utf8(&mut [0]));
}

impl PartialEq<str> for Name<'_> {
    fn eq(&self, text: &str) -> bool {
        self.len() == text.len() && self.has_at(0, text)
    }
}

impl PartialEq<&str> for Name<'_> {
    fn eq(&self, text: &&str) -> bool {
        self == *text
    }
}

impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Padding needs the text in one piece.
        if let Some(text) = self.write_to(&mut [0; 128]) {
            return f.pad(text);
        }
        let mut result = Ok(());
        self.for_each_piece(&mut |piece| result = result.and_then(|()| f.write_str(piece)));
        result
    }
}

impl fmt::Debug for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
