//! Names, as files and modules hold them.

use core::fmt;

use demitasse_nn::Name;

pub(crate) const BYTE_ORDER_MARK: &str = "\u{feff}";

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

    /// The inside of a JSON string that has escapes, if they are valid.
    pub(crate) fn escaped(spelling: &'a str) -> Option<Self> {
        let mut rest = spelling.chars();
        while let Some(c) = rest.next() {
            if c == '\\' {
                unescape(&mut rest)?;
            }
        }
        Some(Self {
            spelling,
            has_escapes: true,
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
        if let Some(whole) = self.as_str() {
            let mut rest = Some(whole.as_bytes());
            name.each_piece(&mut |piece| {
                rest = rest.and_then(|it| it.strip_prefix(piece.as_bytes()))
            });
            return rest.is_some_and(<[u8]>::is_empty);
        }
        let (mut own, mut same) = (self.chars(), true);
        name.each_piece(&mut |piece| same = same && piece.chars().all(|c| own.next() == Some(c)));
        same && own.next().is_none()
    }
}

/// Reads what follows a backslash.
fn unescape(rest: &mut core::str::Chars<'_>) -> Option<char> {
    fn unit(rest: &mut core::str::Chars<'_>) -> Option<u16> {
        let (digits, after) = rest.as_str().split_at_checked(4)?;
        *rest = after.chars();
        // The parser would take a sign too.
        u16::from_str_radix(digits, 16)
            .ok()
            .filter(|_| !digits.starts_with('+'))
    }
    Some(match rest.next()? {
        c @ ('"' | '\\' | '/') => c,
        'b' => '\x08',
        'f' => '\x0c',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'u' => {
            // The decoder asks for a second escape only after the first half of a surrogate pair.
            let first = unit(rest)?;
            let second = core::iter::from_fn(|| {
                *rest = rest.as_str().strip_prefix("\\u")?.chars();
                unit(rest)
            });
            char::decode_utf16(core::iter::once(first).chain(second))
                .next()?
                .ok()?
        }
        _ => return None,
    })
}

impl PartialEq<str> for Text<'_> {
    fn eq(&self, other: &str) -> bool {
        match self.as_str() {
            Some(whole) => whole == other,
            None => self.matches(&other),
        }
    }
}

impl PartialEq<&str> for Text<'_> {
    fn eq(&self, other: &&str) -> bool {
        self == *other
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
