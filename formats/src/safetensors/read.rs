//! Opening a file, and finding its tensors.

use core::fmt;
#[cfg(feature = "std")]
use std::{collections::HashMap, string::String};

use super::MAX_HEADER;
use super::header::{Entries, Metadata};
use crate::scanner::Scanner;
use crate::text::Pieces;
use crate::{Array, Error, Place, Result, Text};

/// A safetensors file whose header has been checked.
///
/// ```
/// use demitasse::formats::Named;
/// use demitasse::formats::safetensors::{self, Safetensors};
///
/// let ctx = demitasse::context();
/// let mut bytes = Vec::new();
/// safetensors::write(&mut bytes, &Named([("mean", ctx.ones([24])?)]))?;
///
/// let file = Safetensors::new(&bytes)?;
/// assert!(file.iter().all(|array| array.name() == "mean"));
/// assert_eq!(file.get("mean")?.to_tensor(ctx)?.dims(), [24]);
/// # Ok::<(), demitasse::formats::Error>(())
/// ```
#[derive(Clone)]
pub struct Safetensors<'a> {
    entries: Entries<'a>,
    metadata: Metadata<'a>,
    len: usize,
    /// Where each name's entry starts, if there are more than a few.
    #[cfg(feature = "std")]
    index: Option<HashMap<String, usize>>,
}

impl<'a> Safetensors<'a> {
    /// Checks the header: that every tensor lies in the file, has the bytes that its dims need and
    /// a name of its own, and that together they fill the file.
    pub fn new(bytes: &'a [u8]) -> Result<Self> {
        let (file, rest) = Self::from_prefix(bytes)?;
        if !rest.is_empty() {
            let error = fault!(Format, "{} bytes follow the last tensor", rest.len());
            let place = Place::Byte(bytes.len() - rest.len());
            return Err(error.at(place).during(&"safetensors"));
        }
        Ok(file)
    }

    /// As [`new`](Self::new), for a file at the start of something longer, such as a partition of
    /// flash. It also gives the bytes after the file.
    pub fn from_prefix(bytes: &'a [u8]) -> Result<(Self, &'a [u8])> {
        Self::parse(bytes).map_err(|error| error.during(&"safetensors"))
    }

    fn parse(bytes: &'a [u8]) -> Result<(Self, &'a [u8])> {
        let json = find_header(bytes)?;
        let entries = Entries::new(bytes, json)?;
        let (mut rest, mut len, mut tiling) = (entries, 0, Tiling::new(json.bytes.len()));
        while let Some(array) = rest.next()? {
            tiling.add(array.data.at, array.data.bytes.len());
            len += 1;
        }
        rest.json.skip_space();
        if !rest.json.rest().is_empty() {
            return Err(rest.json.expected("its end"));
        }
        let mut file = Self {
            entries,
            metadata: rest.metadata,
            len,
            #[cfg(feature = "std")]
            index: None,
        };
        file.check_names()?;
        if !tiling.is_exact() {
            let error = fault!(Format, "the tensors' data_offsets overlap or leave a gap");
            return Err(json.blame(error));
        }
        Ok((file, bytes.get(tiling.end..).unwrap_or_default()))
    }

    fn check_names(&mut self) -> Result {
        #[cfg(feature = "std")]
        if self.len > crate::FEW {
            let (mut rest, index) = (self.entries, self.index.insert(HashMap::new()));
            while let (at, Some(array)) = (rest.json.at, rest.next()?) {
                if index.insert(crate::text::joined(&array.name), at).is_some() {
                    return Err(rest.json.blame(repeated().about(&array.name)));
                }
            }
            return Ok(());
        }
        #[cfg(not(feature = "std"))]
        if self.len > super::MAX_TENSORS {
            return Err(fault!(
                Unsupported,
                "{} tensors, and more than {} need the feature std",
                self.len,
                super::MAX_TENSORS
            ));
        }
        let mut rest = self.entries;
        while let Some(array) = rest.next()? {
            let mut later = rest;
            while let Some(other) = later.next()? {
                if array.name.matches(&other.name) {
                    return Err(later.json.blame(repeated().about(&array.name)));
                }
            }
        }
        Ok(())
    }

    /// How many tensors it lists.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it lists none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Its tensors, in the order of the header.
    pub fn iter(&self) -> impl Iterator<Item = Array<'a>> + use<'a> {
        let mut rest = self.entries;
        (0..self.len).map_while(move |_| rest.next().ok()?)
    }

    /// The keys and values of its metadata.
    pub fn metadata(&self) -> impl Iterator<Item = (Text<'a>, Text<'a>)> + use<'a> {
        let mut rest = self.metadata;
        core::iter::from_fn(move || rest.next().ok()?)
    }

    /// The tensor of that name.
    pub fn get(&self, name: &str) -> Result<Array<'a>> {
        self.find(&name).map_err(|error| error.during(&"get"))
    }

    pub(super) fn find(&self, name: &dyn Pieces) -> Result<Array<'a>> {
        let missing = || fault!(NotFound, "the file has no tensor of that name").about(name);
        #[cfg(feature = "std")]
        if let Some(index) = &self.index {
            let at = index.get(&crate::text::joined(name)).ok_or_else(missing)?;
            return self.entries.resumed(*at).next()?.ok_or_else(missing);
        }
        let found = self.iter().find(|array| array.name.matches(name));
        found.ok_or_else(missing)
    }
}

impl fmt::Debug for Safetensors<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

pub(super) fn repeated() -> Error {
    fault!(Format, "two tensors have that name")
}

fn find_header(bytes: &[u8]) -> Result<Scanner<'_>> {
    let mut file = Scanner::new(bytes, 0);
    let len = u64::from_le_bytes(file.take_array("the length")?);
    if len > MAX_HEADER as u64 {
        let error = match bytes {
            [b'P', b'K', 3, 4, ..] | [0x80, 2..=5, ..] => fault!(
                Format,
                "this is a zip or a pickle, as from torch.save: use safetensors.torch.save_file"
            ),
            _ if bytes.starts_with(b"version https://git-lfs") => {
                fault!(Format, "this is a Git LFS pointer: run git lfs pull")
            }
            _ => fault!(
                Format,
                "not a safetensors file: its header would be over {} bytes long",
                MAX_HEADER
            ),
        };
        return Err(error.at(Place::Byte(0)));
    }
    let start = file.at;
    file.take(len as usize, "the header")?;
    Ok(Scanner::new(
        bytes.get(..file.at).unwrap_or_default(),
        start,
    ))
}

/// Tells whether ranges fill a span, in one pass and without sorting them. They do if each starts
/// where one other ends, and then the hashes of the starts and ends cancel out. Ranges that are
/// made to collide gain nothing, since all are in bounds and only ever read.
struct Tiling {
    end: usize,
    balance: u64,
}

impl Tiling {
    fn new(start: usize) -> Self {
        Self {
            end: start,
            balance: hash(start),
        }
    }

    fn add(&mut self, start: usize, end: usize) {
        self.end = self.end.max(end);
        let step = hash(end).wrapping_sub(hash(start));
        self.balance = self.balance.wrapping_add(step);
    }

    fn is_exact(&self) -> bool {
        self.balance == hash(self.end)
    }
}

/// Sums of these tell sets of offsets apart.
pub(super) fn hash(offset: usize) -> u64 {
    (0..3).fold(offset as u64, |hash, _| {
        let mixed = hash.wrapping_mul(0x9E37_79B9_7F4A_7C15);
        mixed ^ mixed >> 32
    })
}
