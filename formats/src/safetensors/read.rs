//! Opening a file, and finding its tensors.

use core::fmt;

use super::header::{Header, Summary, trailing_bytes};
use super::index;
use crate::array::Layout;
use crate::loading::{FindTies, missing, ties};
use crate::room::{slots_for, with_room};
use crate::scanner::Scanner;
use crate::{Array, Result, Text};

/// The names of up to this many tensors are told apart in the pass that checks the header.
const FEW: usize = if cfg!(feature = "std") { 31 } else { 56 };

/// Without a heap, the tables that a load needs lie on the stack.
const MAX_TENSORS: usize = 1024;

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
    bytes: &'a [u8],
    pub(super) header: Header<'a>,
    metadata: Option<usize>,
    len: usize,
    pub(super) ties: Option<FindTies>,
    /// The slots of a table of the names, if there are more than a few.
    #[cfg(feature = "std")]
    index: std::vec::Vec<u32>,
}

impl<'a> Safetensors<'a> {
    /// Checks the header: that every tensor lies in the file, has the bytes that its dims need and
    /// a name of its own, and that together they fill the file.
    pub fn new(bytes: &'a [u8]) -> Result<Self> {
        let (file, rest) = Self::from_prefix(bytes)?;
        if !rest.is_empty() {
            let error = trailing_bytes(bytes.len() - rest.len(), bytes.len());
            return Err(error.during(&"safetensors"));
        }
        Ok(file)
    }

    /// As [`new`](Self::new), for a file at the start of something longer, such as a partition of
    /// flash that the device only reads. It also gives the bytes after the file.
    ///
    /// A file whose writing was cut short passes, with erased flash for its values. What a device
    /// saves belongs in a `demitasse::store::Store`.
    pub fn from_prefix(bytes: &'a [u8]) -> Result<(Self, &'a [u8])> {
        Self::parse(bytes).map_err(|error| error.during(&"safetensors"))
    }

    fn parse(bytes: &'a [u8]) -> Result<(Self, &'a [u8])> {
        let header = Header::new(bytes, bytes.len())?;
        let summary = check_with_first_names(&header)?;
        #[cfg_attr(not(feature = "std"), allow(unused_mut))]
        let mut file = Self {
            bytes,
            header,
            metadata: summary.metadata,
            len: summary.len,
            ties: ties(cfg!(feature = "std")),
            #[cfg(feature = "std")]
            index: std::vec::Vec::new(),
        };
        if cfg!(not(feature = "std")) && file.len > MAX_TENSORS {
            return Err(crate::room::too_many(file.len));
        }
        if file.len > FEW {
            #[cfg(feature = "std")]
            {
                file.index.resize(slots_for(file.len), 0);
                index::fill(&header, &mut file.index)?;
            }
            #[cfg(not(feature = "std"))]
            file.with_index(&mut |_| Ok(()))?;
        }
        Ok((file, bytes.get(summary.data_end()?..).unwrap_or_default()))
    }

    /// Lends `f` the slots of a table of the names.
    pub(super) fn with_index(&self, f: &mut dyn FnMut(&[u32]) -> Result) -> Result {
        #[cfg(feature = "std")]
        if !self.index.is_empty() {
            return f(&self.index);
        }
        with_room(slots_for(self.len), &mut |slots| {
            index::fill(&self.header, slots)?;
            f(slots)
        })
    }

    pub(super) fn array(&self, id: u32) -> Result<Array<'a>> {
        let listing = self.header.listing(id)?;
        let up_to_end = self.bytes.get(..listing.bytes.end).unwrap_or_default();
        Ok(Array {
            name: listing.name,
            dims: listing.dims,
            dtype: listing.dtype,
            conversion: None,
            layout: Layout::PLAIN,
            data: Scanner::new(up_to_end, listing.bytes.start),
        })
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
        let file = Self {
            #[cfg(feature = "std")]
            index: std::vec::Vec::new(),
            ..*self
        };
        (self.header.names()).map_while(move |(id, _)| file.array(id).ok())
    }

    /// The keys and values of its metadata.
    pub fn metadata(&self) -> impl Iterator<Item = (Text<'a>, Text<'a>)> + use<'a> {
        self.header.metadata(self.metadata)
    }

    /// The tensor of that name.
    pub fn get(&self, name: &str) -> Result<Array<'a>> {
        let found = self.id_of(name).ok_or_else(|| missing().about(&name));
        (found.and_then(|id| self.array(id))).map_err(|error| error.during(&"get"))
    }

    /// Calls `f` with the tensor of each name, until one is missing or `f` fails. Without `std` each
    /// [`get`](Self::get) searches the header, and this does so once for all the names.
    pub fn get_each<'n>(
        &self,
        names: impl IntoIterator<Item = &'n str>,
        mut f: impl FnMut(Array<'a>) -> Result,
    ) -> Result {
        let mut names = names.into_iter();
        self.with_index(&mut |slots| {
            names.try_for_each(|name| {
                let id = index::find(&self.header, slots, &name);
                f(self.array(id.ok_or_else(|| missing().about(&name).during(&"get"))?)?)
            })
        })
    }

    fn id_of(&self, name: &str) -> Option<u32> {
        #[cfg(feature = "std")]
        if !self.index.is_empty() {
            return index::find(&self.header, &self.index, &name);
        }
        Some(self.header.names().find(|listed| listed.1 == name)?.0)
    }
}

impl fmt::Debug for Safetensors<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

/// Checks a header, and that its first few names differ.
fn check_with_first_names(header: &Header<'_>) -> Result<Summary> {
    let (mut summary, mut first) = (Summary::default(), 0..FEW);
    with_room(slots_for(FEW.min(header.most_tensors())), &mut |slots| {
        summary = header.check(&mut |id, listing| match first.next() {
            Some(_) => index::insert(header, slots, id, &listing.name),
            None => Ok(()),
        })?;
        Ok(())
    })?;
    Ok(summary)
}
