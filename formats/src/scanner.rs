//! A position in a file, for the parsers.

use crate::{Error, Place, Result};

/// Some of a file, and how far it has been read.
#[derive(Clone, Copy, Default)]
pub(crate) struct Scanner<'a> {
    pub bytes: &'a [u8],
    pub at: usize,
    /// Where `bytes` start in the file.
    pub origin: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(bytes: &'a [u8], at: usize) -> Self {
        Self {
            bytes,
            at,
            origin: 0,
        }
    }

    pub fn rest(&self) -> &'a [u8] {
        self.bytes.get(self.at..).unwrap_or_default()
    }

    pub fn peek(&self) -> Option<u8> {
        self.bytes.get(self.at).copied()
    }

    /// Passes `prefix` if it comes next.
    pub fn eat(&mut self, prefix: &[u8]) -> bool {
        let found = self.rest().starts_with(prefix);
        self.at += if found { prefix.len() } else { 0 };
        found
    }

    pub fn take_while(&mut self, test: impl Fn(u8) -> bool) -> &'a [u8] {
        let rest = self.rest();
        let len = rest.iter().take_while(|&&byte| test(byte)).count();
        self.at += len;
        rest.get(..len).unwrap_or_default()
    }

    pub fn skip_space(&mut self) {
        self.take_while(|byte| byte.is_ascii_whitespace());
    }

    /// The next `len` bytes.
    pub fn take(&mut self, len: usize, what: &'static str) -> Result<&'a [u8]> {
        let rest = self.rest();
        let Some(taken) = rest.get(..len) else {
            return Err(self.blame(cut_short(what, len, rest.len())));
        };
        self.at += len;
        Ok(taken)
    }

    pub fn take_array<const N: usize>(&mut self, what: &'static str) -> Result<[u8; N]> {
        let taken = self.take(N, what)?;
        Ok(taken.first_chunk().copied().unwrap_or([0; N]))
    }

    /// Passes any space, and then `mark` if it comes next.
    #[inline(never)]
    pub fn eat_mark(&mut self, mark: &str) -> bool {
        self.skip_space();
        self.eat(mark.as_bytes())
    }

    pub fn expect(&mut self, mark: &'static str) -> Result {
        match self.eat_mark(mark) {
            true => Ok(()),
            false => Err(self.expected(mark)),
        }
    }

    /// A whole number in decimal, after any space.
    pub fn number(&mut self) -> Result<usize> {
        self.skip_space();
        let start = *self;
        let digits = self.take_while(|byte| byte.is_ascii_digit());
        if digits.is_empty() {
            return Err(start.expected("a whole number"));
        }
        let number = parse(digits);
        number.ok_or_else(|| start.blame(fault!(Overflow, "a size overflows the address space")))
    }

    #[cold]
    pub fn expected(&self, what: &'static str) -> Error {
        self.blame(fault!(Format, "the header should have {} here", what))
    }

    /// Places an error at this byte.
    #[cold]
    pub fn blame(&self, error: Error) -> Error {
        error.at(Place::Byte(self.origin.saturating_add(self.at)))
    }

    /// Places an error on this line, if the lines before it can be counted.
    #[cold]
    pub fn blame_line(&self, error: Error) -> Error {
        if self.origin > 0 {
            return self.blame(error);
        }
        let ends_line = |&at: &usize| match self.bytes.get(at..) {
            Some([b'\r', b'\n', ..]) => false,
            rest => matches!(rest, Some([b'\r' | b'\n', ..])),
        };
        error.at(Place::Line(1 + (0..self.at).filter(ends_line).count()))
    }
}

#[cold]
pub(crate) fn cut_short(what: &'static str, len: usize, left: usize) -> Error {
    fault!(
        Truncated,
        "the file is cut short: {} needs {} bytes, and {} are left",
        what,
        len,
        left
    )
}

pub(crate) fn parse<T: core::str::FromStr>(word: &[u8]) -> Option<T> {
    str::from_utf8(word).ok()?.parse().ok()
}

/// As much of some bytes as is text, to quote in an error.
pub(crate) fn quote(bytes: &[u8]) -> &str {
    let printable = bytes.split(u8::is_ascii_control).next().unwrap_or_default();
    let first = printable.utf8_chunks().next();
    first.map_or("", |chunk| chunk.valid())
}
