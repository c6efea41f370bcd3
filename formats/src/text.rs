//! Names, as files and modules hold them.

use core::fmt;

use demitasse_nn::Name;

/// A name that is not in one piece.
pub(crate) trait Pieces {
    fn each_piece(&self, sink: &mut dyn FnMut(&str));
}

impl Pieces for &str {
    fn each_piece(&self, sink: &mut dyn FnMut(&str)) {
        sink(self);
    }
}

impl Pieces for Name<'_> {
    fn each_piece(&self, sink: &mut dyn FnMut(&str)) {
        self.for_each_piece(sink);
    }
}

impl Pieces for Text<'_> {
    fn each_piece(&self, sink: &mut dyn FnMut(&str)) {
        match self.as_str() {
            Some(whole) => sink(whole),
            None => self.chars().for_each(|c| sink(c.encode_utf8(&mut [0; 4]))),
        }
    }
}

#[cfg(feature = "std")]
pub(crate) fn joined(name: &dyn Pieces) -> std::string::String {
    let mut whole = std::string::String::new();
    name.each_piece(&mut |piece| whole.push_str(piece));
    whole
}

/// A string in a file, where it may be spelled with JSON's escapes. It compares with `str`, and
/// displays, as the string that it stands for.
#[derive(Clone, Copy, Default)]
pub struct Text<'a> {
    spelling: &'a str,
    has_escapes: bool,
}

impl<'a> Text<'a> {
    pub(crate) fn plain(spelling: &'a str) -> Self {
        Self {
            spelling,
            has_escapes: false,
        }
    }

    /// The inside of a JSON string, if its escapes are valid.
    pub(crate) fn from_json(spelling: &'a str) -> Option<Self> {
        let has_escapes = spelling.bytes().any(|byte| byte == b'\\');
        let mut rest = spelling.chars();
        while has_escapes && let Some(c) = rest.next() {
            if c == '\\' {
                unescape(&mut rest)?;
            }
        }
        Some(Self {
            spelling,
            has_escapes,
        })
    }

    /// The string itself, unless it is spelled with escapes. A Kaldi key never is.
    pub fn as_str(&self) -> Option<&'a str> {
        (!self.has_escapes).then_some(self.spelling)
    }

    /// Its characters.
    pub fn chars(&self) -> impl Iterator<Item = char> + use<'a> {
        let (mut rest, has_escapes) = (self.spelling.chars(), self.has_escapes);
        core::iter::from_fn(move || match rest.next()? {
            '\\' if has_escapes => unescape(&mut rest),
            c => Some(c),
        })
    }

    pub(crate) fn matches(&self, name: &dyn Pieces) -> bool {
        let (mut own, mut same) = (self.chars(), true);
        name.each_piece(&mut |piece| same = same && piece.chars().all(|c| own.next() == Some(c)));
        same && own.next().is_none()
    }
}

/// Reads what follows a backslash.
fn unescape(rest: &mut core::str::Chars<'_>) -> Option<char> {
    fn unit(rest: &mut core::str::Chars<'_>) -> Option<u32> {
        (0..4).try_fold(0, |unit, _| Some(unit << 4 | rest.next()?.to_digit(16)?))
    }
    Some(match rest.next()? {
        c @ ('"' | '\\' | '/') => c,
        'b' => '\x08',
        'f' => '\x0c',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'u' => match unit(rest)? {
            high @ 0xd800..0xdc00 => match (rest.next()?, rest.next()?, unit(rest)?) {
                ('\\', 'u', low @ 0xdc00..0xe000) => {
                    char::from_u32(0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00))?
                }
                _ => return None,
            },
            code => char::from_u32(code)?,
        },
        _ => return None,
    })
}

impl PartialEq<str> for Text<'_> {
    fn eq(&self, other: &str) -> bool {
        self.matches(&other)
    }
}

impl PartialEq<&str> for Text<'_> {
    fn eq(&self, other: &&str) -> bool {
        self.matches(other)
    }
}

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.as_str() {
            Some(whole) => f.pad(whole),
            None => self.chars().try_for_each(|c| fmt::Write::write_char(f, c)),
        }
    }
}

impl fmt::Debug for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{self}\"")
    }
}
