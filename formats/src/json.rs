//! JSON, parsed where it lies. Firmware opens a file in about the time that this takes, so its loops
//! are plain and its errors small.

use crate::{Error, Place, Text};

/// How deeply a value that is skipped may nest.
const MAX_DEPTH: usize = 16;

/// What was wrong at the parser's place.
#[derive(Clone, Copy)]
pub(crate) enum Fault {
    Expected(&'static str),
    Overflow,
    TooManyAxes,
}

pub(crate) type Parsed<T = ()> = Result<T, Fault>;

#[derive(Clone, Copy, Default)]
pub(crate) struct Json<'a> {
    text: &'a str,
    pub at: usize,
}

impl<'a> Json<'a> {
    pub fn new(text: &'a str, at: usize) -> Self {
        Self { text, at }
    }

    /// The error for a text that starts at `origin` in its file.
    #[cold]
    pub fn blame(&self, fault: Fault, origin: usize) -> Error {
        let error = match fault {
            Fault::Expected(what) => fault!(Format, "the JSON should have {} here", what),
            Fault::Overflow => fault!(Overflow, "a size overflows the address space"),
            Fault::TooManyAxes => crate::array::too_many_axes(),
        };
        error.at(Place::Byte(origin + self.at))
    }

    /// Passes any space, and gives the next byte, or 0 at the end.
    #[inline(always)]
    pub fn peek(&mut self) -> u8 {
        match self.text.as_bytes().get(self.at) {
            Some(&byte) if byte > b' ' => byte,
            _ => self.peek_after_space(),
        }
    }

    #[inline(never)]
    fn peek_after_space(&mut self) -> u8 {
        while let Some(&byte) = self.text.as_bytes().get(self.at) {
            if !byte.is_ascii_whitespace() {
                return byte;
            }
            self.at += 1;
        }
        0
    }

    #[inline(never)]
    fn eat(&mut self, mark: u8) -> bool {
        let found = self.peek() == mark;
        self.at += usize::from(found);
        found
    }

    pub fn eat_null(&mut self) -> bool {
        let found = self.peek() == b'n' && self.text.get(self.at..self.at + 4) == Some("null");
        self.at += if found { 4 } else { 0 };
        found
    }

    pub fn expect_end(&mut self) -> Parsed {
        self.peek();
        match self.at == self.text.len() {
            true => Ok(()),
            false => Err(Fault::Expected("its end")),
        }
    }

    /// Enters an object or a list, and tells whether it has an item.
    pub fn open(&mut self, brackets: &'static Brackets) -> Parsed<bool> {
        match self.eat(brackets.open.as_bytes()[0]) {
            true => Ok(!self.eat(brackets.close.as_bytes()[0])),
            false => Err(Fault::Expected(brackets.open)),
        }
    }

    /// After an item, tells whether another follows.
    pub fn more(&mut self, brackets: &'static Brackets) -> Parsed<bool> {
        let next = self.peek();
        if next != b',' && next != brackets.close.as_bytes()[0] {
            return Err(Fault::Expected(brackets.close));
        }
        self.at += 1;
        Ok(next == b',')
    }

    /// A string and its colon.
    pub fn key(&mut self) -> Parsed<Text<'a>> {
        let key = self.string()?;
        match self.eat(b':') {
            true => Ok(key),
            false => Err(Fault::Expected(":")),
        }
    }

    pub fn string(&mut self) -> Parsed<Text<'a>> {
        if !self.eat(b'"') {
            return Err(Fault::Expected("\""));
        }
        let (bytes, start) = (self.text.as_bytes(), self.at);
        let (mut end, mut has_escapes) = (start, false);
        while end < bytes.len() && bytes[end] != b'"' && bytes[end] >= b' ' {
            if bytes[end] == b'\\' {
                (end, has_escapes) = (end + 1, true);
            }
            end += 1;
        }
        if bytes.get(end) != Some(&b'"') {
            self.at = end.min(bytes.len());
            return Err(Fault::Expected("\""));
        }
        let spelling = self.text.get(start..end).unwrap_or_default();
        let text = match has_escapes {
            true => Text::escaped(spelling).ok_or(Fault::Expected("a valid string"))?,
            false => Text::plain(spelling),
        };
        self.at = end + 1;
        Ok(text)
    }

    pub fn whole_number(&mut self) -> Parsed<usize> {
        self.peek();
        let (bytes, mut end) = (self.text.as_bytes(), self.at);
        while end < bytes.len() && bytes[end].wrapping_sub(b'0') < 10 {
            end += 1;
        }
        let number = match self.text.get(self.at..end) {
            None | Some("") => return Err(Fault::Expected("a whole number")),
            Some(digits) => digits.parse().map_err(|_| Fault::Overflow)?,
        };
        self.at = end;
        Ok(number)
    }

    /// Checks a value of any sort, and passes it.
    pub fn skip_value(&mut self, depth: usize) -> Parsed {
        let brackets = match self.peek() {
            _ if depth > MAX_DEPTH => return Err(Fault::Expected("less nesting")),
            b'"' => return self.string().map(drop),
            b'[' => &LIST,
            b'{' => &OBJECT,
            _ => {
                let rest = self.text.as_bytes().get(self.at..).unwrap_or_default();
                let is_in_word = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
                let len = rest.iter().take_while(is_in_word).count();
                self.at += len;
                return (len > 0).then_some(()).ok_or(Fault::Expected("a value"));
            }
        };
        let mut more = self.open(brackets)?;
        while more {
            if core::ptr::eq(brackets, &OBJECT) {
                self.key()?;
            }
            self.skip_value(depth + 1)?;
            more = self.more(brackets)?;
        }
        Ok(())
    }

    /// Passes an object that has been checked, several times faster than `skip_value`.
    pub fn skip_checked_object(&mut self) {
        let (bytes, mut at) = (self.text.as_bytes(), self.at);
        let (mut depth, mut is_in_string) = (0usize, false);
        while at < bytes.len() {
            let byte = bytes[at];
            at += 1;
            if byte == b'"' {
                is_in_string = !is_in_string;
            } else if is_in_string {
                at += usize::from(byte == b'\\');
            } else if byte == b'{' {
                depth += 1;
            } else if byte == b'}' {
                depth = depth.saturating_sub(1);
                if depth == 0 {
                    break;
                }
            }
        }
        self.at = at;
    }
}

pub(crate) struct Brackets {
    open: &'static str,
    close: &'static str,
}

pub(crate) static OBJECT: Brackets = Brackets {
    open: "{",
    close: "}",
};

pub(crate) static LIST: Brackets = Brackets {
    open: "[",
    close: "]",
};
