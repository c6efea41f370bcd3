//! The header: its length, and JSON that gives each tensor's dtype, dims and place.

use core::ops::Range;

use demitasse_core::DType;

use super::{DTYPES, MAX_HEADER, METADATA};
use crate::array::Dims;
use crate::convert::Encoding;
use crate::json::{Fault, Json, LIST, OBJECT, Parsed};
use crate::room::mix;
use crate::scanner::{Scanner, cut_short};
use crate::{Error, FileKind, Place, Result, Text};

/// The JSON starts after its length.
pub(crate) const JSON_START: usize = 8;

/// What the header says of one tensor.
#[derive(Clone)]
pub(crate) struct Listing<'a> {
    pub name: Text<'a>,
    pub dims: Dims,
    pub dtype: Result<DType, &'a str>,
    /// In the file.
    pub bytes: Range<usize>,
}

impl Listing<'_> {
    pub fn blank() -> Self {
        Self {
            name: Text::default(),
            dims: Dims::default(),
            dtype: Err(""),
            bytes: 0..0,
        }
    }
}

/// What checking a header finds.
#[derive(Default)]
pub(crate) struct Summary {
    pub len: usize,
    /// Where the metadata's object starts in the JSON.
    pub metadata: Option<usize>,
    tiling: Tiling,
}

/// A tensor's id is the place of its name in the JSON.
#[derive(Clone, Copy)]
pub(crate) struct Header<'a> {
    json: &'a str,
    file_len: usize,
}

impl<'a> Header<'a> {
    /// The length of the JSON, from the start of a file.
    pub fn json_len(start: &[u8]) -> Result<usize> {
        let len = u64::from_le_bytes(Scanner::new(start, 0).take_array("the length")?);
        let starts_json = |&byte: &u8| byte == b'{' || byte.is_ascii_whitespace();
        let error = if len > MAX_HEADER as u64 {
            fault!(
                Format,
                "not a safetensors file: its header would be over {} bytes long",
                MAX_HEADER
            )
        } else if start.get(JSON_START).is_none_or(starts_json) {
            return Ok(len as usize);
        } else {
            fault!(
                Format,
                "not a safetensors file: its header is no JSON object"
            )
        };
        Err(FileKind::Safetensors.explain(error.at(Place::Byte(0)), start))
    }

    /// From the first bytes of a file of that length. The JSON is not checked yet.
    pub fn new(start: &'a [u8], file_len: usize) -> Result<Self> {
        let json = Scanner::new(start, JSON_START).take(Self::json_len(start)?, "the header")?;
        let json = str::from_utf8(json).map_err(|error| {
            Json::new("", error.valid_up_to()).blame(Fault::Expected("a valid string"), JSON_START)
        })?;
        Ok(Self { json, file_len })
    }

    /// An upper bound on the number of tensors.
    pub fn most_tensors(&self) -> usize {
        self.json.len() / r#""":{"dtype":"","shape":[],"data_offsets":[0,0]}"#.len()
    }

    fn data_start(&self) -> usize {
        JSON_START + self.json.len()
    }

    /// Checks the JSON and each tensor by itself, and shows `f` each id and listing.
    pub fn check(&self, f: &mut dyn FnMut(u32, &Listing<'a>) -> Result) -> Result<Summary> {
        let mut summary = Summary {
            len: 0,
            metadata: None,
            tiling: Tiling::new(self.data_start()),
        };
        let (mut json, mut listing) = (Json::new(self.json, 0), Listing::blank());
        let blame = |json: &Json<'_>, fault| json.blame(fault, JSON_START);
        let mut more = json.open(&OBJECT).map_err(|fault| blame(&json, fault))?;
        while more {
            let id = json.at as u32;
            listing.name = json.key().map_err(|fault| blame(&json, fault))?;
            if listing.name != METADATA {
                self.read_fields(&mut json, &mut listing)?;
                f(id, &listing)?;
                summary.tiling.add(&listing.bytes);
                summary.len += 1;
            } else if !json.eat_null() {
                summary.metadata = Some(json.at);
                check_metadata(&mut json).map_err(|fault| blame(&json, fault))?;
            }
            more = json.more(&OBJECT).map_err(|fault| blame(&json, fault))?;
        }
        json.expect_end().map_err(|fault| blame(&json, fault))?;
        Ok(summary)
    }

    /// The ids and names of a header that has been checked.
    pub fn names(&self) -> impl Iterator<Item = (u32, Text<'a>)> + use<'a> {
        let mut json = Json::new(self.json, 0);
        let mut more = json.open(&OBJECT).unwrap_or(false);
        core::iter::from_fn(move || {
            while more {
                let (id, name) = (json.at as u32, json.key().ok()?);
                if !json.eat_null() {
                    json.skip_checked_object();
                }
                more = json.more(&OBJECT).unwrap_or(false);
                if name != METADATA {
                    return Some((id, name));
                }
            }
            None
        })
    }

    pub fn name(&self, id: u32) -> Text<'a> {
        let mut json = Json::new(self.json, id as usize);
        json.string().unwrap_or_default()
    }

    pub fn listing(&self, id: u32) -> Result<Listing<'a>> {
        let (mut json, mut listing) = (Json::new(self.json, id as usize), Listing::blank());
        listing.name = json.key().unwrap_or_default();
        self.read_fields(&mut json, &mut listing)?;
        Ok(listing)
    }

    /// The pairs of the object that starts at `at`.
    pub fn metadata(
        &self,
        at: Option<usize>,
    ) -> impl Iterator<Item = (Text<'a>, Text<'a>)> + use<'a> {
        let mut json = Json::new(self.json, at.unwrap_or_default());
        let mut more = at.is_some() && json.open(&OBJECT).unwrap_or(false);
        core::iter::from_fn(move || {
            let pair = (more.then(|| json.key())?.ok()?, json.string().ok()?);
            more = json.more(&OBJECT).ok()?;
            Some(pair)
        })
    }

    /// Reads the object that follows a tensor's name.
    fn read_fields(&self, json: &mut Json<'a>, listing: &mut Listing<'a>) -> Result {
        let place = Place::Byte(JSON_START + json.at);
        let read = match parse_fields(json, listing) {
            Ok(true) => self.locate(listing, place),
            Ok(false) => {
                Err(fault!(Format, "it needs a dtype, a shape and two data_offsets").at(place))
            }
            Err(fault) => Err(json.blame(fault, JSON_START)),
        };
        if let Err(error) = read {
            return Err(error.about(&listing.name));
        }
        Ok(())
    }

    /// Checks the offsets, and turns them into places in the file.
    fn locate(&self, listing: &mut Listing<'a>, place: Place) -> Result {
        let Range { start: begin, end } = listing.bytes;
        let size = match listing.dtype {
            Ok(dtype) => Some(dtype.size()),
            other => Encoding::stored(other).map(Encoding::size),
        };
        let len = match size {
            Some(size) => listing.dims.bytes(size).map_err(|error| error.at(place))?,
            None => end.saturating_sub(begin),
        };
        if end.checked_sub(begin) != Some(len) {
            let error = fault!(
                Format,
                "data_offsets {} to {} do not fit its dtype and dims {}",
                begin,
                end,
                listing.dims.as_slice()
            );
            return Err(error.at(place));
        }
        let first = self.data_start().saturating_add(begin);
        let left = self.file_len.saturating_sub(first);
        if len > left {
            return Err(cut_short("its data", len, left).at(Place::Byte(first)));
        }
        if first > self.file_len {
            return Err(fault!(Truncated, "it starts past the end of the file").at(place));
        }
        listing.bytes = first..first + len;
        Ok(())
    }
}

/// Tells whether all three fields were there.
fn parse_fields<'a>(json: &mut Json<'a>, listing: &mut Listing<'a>) -> Parsed<bool> {
    let (mut has_dtype, mut has_shape, mut offsets) = (false, false, None);
    let mut more = json.open(&OBJECT)?;
    while more {
        let field = json.key()?;
        let is_repeated = if field == "dtype" {
            listing.dtype = dtype_called(json.string()?);
            core::mem::replace(&mut has_dtype, true)
        } else if field == "shape" {
            listing.dims.clear();
            each_number(json, &mut |dim| listing.dims.try_push(dim))?;
            core::mem::replace(&mut has_shape, true)
        } else if field == "data_offsets" {
            let mut count = 0usize;
            each_number(json, &mut |offset| {
                (listing.bytes, count) = (listing.bytes.end..offset, count + 1);
                true
            })?;
            offsets.replace(count).is_some()
        } else {
            json.skip_value(0).map(|()| false)?
        };
        if is_repeated {
            return Err(Fault::Expected("each field once"));
        }
        more = json.more(&OBJECT)?;
    }
    Ok(has_dtype && has_shape && offsets == Some(2))
}

fn dtype_called(name: Text<'_>) -> Result<DType, &str> {
    let known = DTYPES.iter().find(|known| name == known.0);
    known.map_or(Err(name.as_str().unwrap_or("of that name")), |it| Ok(it.1))
}

/// Reads a list. `take` tells whether it had room for the number.
fn each_number(json: &mut Json<'_>, take: &mut dyn FnMut(usize) -> bool) -> Parsed {
    let mut more = json.open(&LIST)?;
    while more {
        if !take(json.whole_number()?) {
            return Err(Fault::TooManyAxes);
        }
        more = json.more(&LIST)?;
    }
    Ok(())
}

fn check_metadata(json: &mut Json<'_>) -> Parsed {
    let mut more = json.open(&OBJECT)?;
    while more {
        json.key()?;
        json.string()?;
        more = json.more(&OBJECT)?;
    }
    Ok(())
}

impl Summary {
    /// Checks that the tensors follow one another, and gives the place where the last ends.
    pub fn data_end(&self) -> Result<usize> {
        if self.tiling.balance != mix(self.tiling.end as u64) {
            let error = fault!(Format, "the tensors' data_offsets overlap or leave a gap");
            return Err(error.at(Place::Byte(JSON_START)));
        }
        Ok(self.tiling.end)
    }
}

pub(crate) fn trailing_bytes(data_end: usize, file_len: usize) -> Error {
    fault!(
        Format,
        "{} bytes follow the last tensor",
        file_len - data_end
    )
    .at(Place::Byte(data_end))
}

/// Tells whether ranges fill a span, in one pass and without sorting them. They do if each starts
/// where one other ends, and then the hashes of the starts and ends cancel out. Ranges that are
/// made to collide gain nothing, since all are in bounds and only ever read.
#[derive(Default)]
struct Tiling {
    end: usize,
    balance: u64,
}

impl Tiling {
    fn new(start: usize) -> Self {
        Self {
            end: start,
            balance: mix(start as u64),
        }
    }

    fn add(&mut self, bytes: &Range<usize>) {
        self.end = self.end.max(bytes.end);
        let step = mix(bytes.end as u64).wrapping_sub(mix(bytes.start as u64));
        self.balance = self.balance.wrapping_add(step);
    }
}
