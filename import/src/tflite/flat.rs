//! Tables of a FlatBuffer, read field by field through the crate's verifier, with no generated code.

use std::cell::RefCell;
use std::ops::Range;

use flatbuffers::{InvalidFlatbuffer, Verifier, VerifierOptions, field_index_to_field_offset};

use crate::array::{Stored, check_list};
use crate::error::{Error, Result};
use crate::limits;

/// No table that we read has more.
const FIELDS: usize = 12;

#[doc(hidden)]
impl From<InvalidFlatbuffer> for Error {
    fn from(error: InvalidFlatbuffer) -> Self {
        match error {
            InvalidFlatbuffer::ApparentSizeTooLarge => {
                fault!(
                    Format,
                    "the file's tables and names describe far more than it holds"
                )
            }
            InvalidFlatbuffer::RangeOutOfBounds { range, .. } => {
                fault!(
                    Truncated,
                    "the file is cut short or damaged: it ends before byte {}",
                    range.end
                )
            }
            other => fault!(Format, "the file is damaged: {}", other.to_string().trim()),
        }
    }
}

/// The most bytes that a file of `len` bytes may describe.
pub(super) fn allowance(len: usize) -> usize {
    len.saturating_mul(limits::EXPANSION)
        .saturating_add(1 << 20)
}

/// Tables are read one at a time and to a fixed depth, so only their total size needs a limit.
pub(super) fn options(len: usize) -> VerifierOptions {
    VerifierOptions {
        max_tables: usize::MAX,
        max_apparent_size: allowance(len).min(limits::STRUCTURE_BYTES),
        ..VerifierOptions::default()
    }
}

pub(super) struct File<'a> {
    bytes: &'a [u8],
    verifier: RefCell<Verifier<'a, 'a>>,
}

impl<'a> File<'a> {
    pub fn new(options: &'a VerifierOptions, bytes: &'a [u8]) -> Self {
        let verifier = RefCell::new(Verifier::new(options, bytes));
        Self { bytes, verifier }
    }

    pub fn root(&'a self) -> Result<Table<'a>> {
        self.table_from(0)
    }

    fn read(&self, start: usize, len: usize) -> Result<&'a [u8]> {
        self.verifier.borrow_mut().range_in_buffer(start, len)?;
        Ok(&self.bytes[start..][..len])
    }

    fn word(&self, at: usize) -> Result<usize> {
        Ok(self.verifier.borrow_mut().get_uoffset(at)? as usize)
    }

    fn follow(&self, at: usize) -> Result<usize> {
        Ok(at.saturating_add(self.word(at)?))
    }

    /// The table that the offset `at` some place points to.
    fn table_from(&'a self, at: usize) -> Result<Table<'a>> {
        let (start, mut fields) = (self.follow(at)?, [None; FIELDS]);
        let mut verifier = self.verifier.borrow_mut();
        let mut table = verifier.visit_table(start)?;
        for (index, field) in (0..).zip(&mut fields) {
            *field = table.deref(field_index_to_field_offset(index))?;
        }
        table.finish();
        Ok(Table { file: self, fields })
    }
}

/// Fields are named by their places in the schema. One that is absent is 0, false or empty.
#[derive(Clone, Copy)]
pub(super) struct Table<'a> {
    file: &'a File<'a>,
    fields: [Option<usize>; FIELDS],
}

impl<'a> Table<'a> {
    /// Counts a copy of some of the file's bytes towards its [`allowance`].
    pub fn count_copy(&self, len: usize) -> Result {
        self.file.read(0, len.min(self.file.bytes.len())).map(drop)
    }

    pub fn has(&self, field: usize) -> bool {
        self.fields[field].is_some()
    }

    /// Whether it has this field or a later one.
    pub fn has_from(&self, field: usize) -> bool {
        self.fields[field..].iter().any(Option::is_some)
    }

    pub fn get<T: Stored>(&self, field: usize) -> Result<T> {
        self.get_or(field, T::default())
    }

    pub fn get_or<T: Stored>(&self, field: usize, default: T) -> Result<T> {
        self.fields[field].map_or(Ok(default), |at| {
            self.file.read(at, size_of::<T>()).map(T::read)
        })
    }

    pub fn table(&self, field: usize) -> Result<Self> {
        let absent = Self {
            fields: [None; FIELDS],
            ..*self
        };
        self.fields[field].map_or(Ok(absent), |at| self.file.table_from(at))
    }

    pub fn tables(&self, field: usize) -> Result<Tables<'a>> {
        let (start, len) = self.vector(field)?;
        check_list(len)?;
        Ok(Tables {
            file: self.file,
            start,
            len,
        })
    }

    pub fn list<T: Stored>(&self, field: usize) -> Result<Vec<T>> {
        let (start, len) = self.vector(field)?;
        check_list(len)?;
        let bytes = self.file.read(start, len * size_of::<T>())?;
        Ok(bytes.chunks_exact(size_of::<T>()).map(T::read).collect())
    }

    pub fn text(&self, field: usize) -> Result<String> {
        let (start, len) = self.vector(field)?;
        Ok(String::from_utf8_lossy(self.file.read(start, len)?).into())
    }

    /// Where a vector of bytes claims to lie. They are not read.
    pub fn range(&self, field: usize) -> Result<Range<usize>> {
        self.vector(field)
            .map(|(start, len)| start..start.saturating_add(len))
    }

    /// The place of a vector's first item, and their number.
    fn vector(&self, field: usize) -> Result<(usize, usize)> {
        let Some(at) = self.fields[field] else {
            return Ok((0, 0));
        };
        let header = self.file.follow(at)?;
        let len = self.file.word(header)?;
        Ok((header + 4, len))
    }
}

/// A vector of tables.
#[derive(Clone, Copy)]
pub(super) struct Tables<'a> {
    file: &'a File<'a>,
    start: usize,
    len: usize,
}

impl<'a> Tables<'a> {
    /// `what` names the items, for an error.
    pub fn get(&self, index: i32, what: &str) -> Result<Table<'a>> {
        let place = usize::try_from(index)
            .ok()
            .filter(|&place| place < self.len);
        let place =
            place.ok_or_else(|| fault!(Format, "there is no {what} {index} among {}", self.len))?;
        self.file.table_from(self.start + 4 * place)
    }

    pub fn iter(self) -> impl Iterator<Item = Result<Table<'a>>> {
        (0..self.len).map(move |place| self.file.table_from(self.start + 4 * place))
    }
}
