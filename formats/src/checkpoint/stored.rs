//! One tensor of a checkpoint, read from its shard a chunk at a time.

use core::ops::Range;
use std::string::String;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::vec::Vec;

use demitasse_core::pattern::Pattern;
use demitasse_core::storage::AddressSpace;
use demitasse_core::{DType, Tensor, TensorMeta};

use super::shard::{START, Shard};
use crate::array::{Cursor, Dims, Layout};
use crate::bytes::Aligned;
use crate::convert::Encoding;
use crate::elements::{BLOCK, each_block};
use crate::files::in_file;
use crate::safetensors::header::{Header, JSON_START, Listing, trailing_bytes};
use crate::scanner::Scanner;
use crate::transfer::{CHUNK, Pass};
use crate::{Array, Result, Text};

/// Its methods take an [`Array`] with no bytes, which says how the elements are to be converted.
pub(super) struct Stored {
    pub name: String,
    dims: Dims,
    dtype: Result<DType, String>,
    shard: Arc<Shard>,
    bytes: Range<usize>,
    /// The elements in memory, if they have been wanted there: in each dtype, and last as stored.
    copies: [OnceLock<Aligned>; DType::ALL.len() + 1],
    /// Held while a copy is made, so that two threads do not both make it.
    copying: Mutex<()>,
}

impl Stored {
    /// Every tensor of a shard. Its header is checked as by `Safetensors::new`, but names may repeat.
    pub fn all_in(shard: Shard) -> Result<Vec<Self>> {
        let shard = Arc::new(shard);
        in_file(&shard.path, || {
            let start = shard.first(JSON_START + Header::json_len(&shard.first(START)?)?)?;
            let mut tensors = Vec::new();
            let summary = Header::new(&start, shard.len)?.check(&mut |_, listing| {
                tensors.push(Self::new(listing, Arc::clone(&shard)));
                Ok(())
            })?;
            match summary.data_end()? {
                end if end < shard.len => Err(trailing_bytes(end, shard.len)),
                _ => Ok(tensors),
            }
        })
    }

    fn new(listing: &Listing<'_>, shard: Arc<Shard>) -> Self {
        Self {
            name: crate::text::joined(&listing.name),
            dims: listing.dims,
            dtype: listing.dtype.map_err(String::from),
            shard,
            bytes: listing.bytes.clone(),
            copies: Default::default(),
            copying: Mutex::new(()),
        }
    }

    /// With no conversion.
    pub fn array(&self) -> Array<'_> {
        Array {
            name: Text::plain(&self.name),
            dims: self.dims,
            dtype: self.dtype.as_ref().copied().map_err(String::as_str),
            conversion: None,
            layout: Layout::PLAIN,
            data: Scanner::default(),
        }
    }

    /// With the conversion that `tensor` needs, if it fits.
    pub fn array_for(&self, tensor: &Tensor<'_>, narrows: bool) -> Result<Array<'_>> {
        let mut array = self.array();
        if narrows
            && Encoding::stored(array.dtype).is_some_and(|it| it.is_same_class(tensor.dtype()))
        {
            array = array.cast(tensor.dtype());
        }
        array.fit_to(tensor)?;
        Ok(array)
    }

    /// Shows `f` each chunk with the piece of `pattern` that it fills.
    fn each_chunk(
        &self,
        array: Array<'_>,
        pattern: &Pattern,
        f: &mut dyn FnMut(&Array<'_>, &Pattern) -> Result,
    ) -> Result {
        let size = array.stored_size();
        let mut buffer = Aligned::zeroed(pattern.numel().min(CHUNK) * size)?;
        let mut offset = self.bytes.start;
        each_block(&pattern.reduced_in_order(), CHUNK, &mut |piece| {
            let bytes = &mut buffer.as_mut_slice()[..piece.numel() * size];
            self.shard.read(offset, bytes)?;
            offset += bytes.len();
            f(&array.over(bytes, piece.dims())?, piece)
        })
    }

    /// Finds a value that the conversion refuses.
    pub fn check_values(&self, array: Array<'_>) -> Result {
        if array.conversion.is_none_or(|it| it.check.is_none()) {
            return Ok(());
        }
        let mut done = 0;
        self.each_chunk(array, &array.check()?.1, &mut |chunk, piece| {
            done += piece.numel();
            chunk.check_conversion(done - piece.numel())
        })
    }

    /// A rehearsal reads the bytes too, so that a bad disk or a file that has been cut short is found
    /// before any tensor changes.
    pub fn transfer(&self, array: Array<'_>, tensor: &Tensor<'_>, pass: Pass) -> Result {
        self.each_chunk(array, tensor.pattern(), &mut |chunk, piece| {
            chunk.transfer_part(tensor, piece, pass)
        })
    }

    /// A tensor over the shared copy or, on a device that cannot read it, one with its own memory.
    pub fn replacement<'c>(&'c self, array: Array<'c>, old: &Tensor<'c>) -> Result<Tensor<'c>> {
        let (ctx, device) = (old.context(), old.device());
        if !matches!(ctx.address_space(device)?, AddressSpace::Device(_)) {
            return self.in_memory(array)?.borrow_on(ctx, device);
        }
        let (dtype, pattern) = array.check()?;
        let new = ctx.zeros_from_meta(&TensorMeta::new(pattern, dtype, device))?;
        self.transfer(array, &new, Pass::Write)?;
        Ok(new)
    }

    /// The array over a copy in memory, which is made on first use.
    pub fn in_memory<'a>(&'a self, mut array: Array<'a>) -> Result<Array<'a>> {
        let converted_to = array.conversion.map(|it| it.to);
        let place = DType::ALL.iter().position(|&it| Some(it) == converted_to);
        let copy = &self.copies[place.unwrap_or(DType::ALL.len())];
        let _copying = self.copying.lock().unwrap_or_else(PoisonError::into_inner);
        let bytes = match copy.get() {
            Some(bytes) => bytes,
            None => {
                let bytes = self.read_whole(array)?;
                copy.get_or_init(|| bytes)
            }
        };
        if let Some(conversion) = array.conversion.take() {
            array.dtype = Ok(conversion.to);
            array.layout = Layout::Dense {
                big_endian: cfg!(target_endian = "big"),
                fortran: false,
            };
        }
        array.over(bytes, self.dims.as_slice())
    }

    fn read_whole(&self, array: Array<'_>) -> Result<Aligned> {
        let Some(conversion) = array.conversion else {
            let mut whole = Aligned::zeroed(self.bytes.len())?;
            self.shard.read(self.bytes.start, whole.as_mut_slice())?;
            return Ok(whole);
        };
        let size = conversion.to.size();
        let (mut whole, mut done) = (Aligned::zeroed(self.dims.bytes(size)?)?, 0);
        self.each_chunk(array, &array.check()?.1, &mut |chunk, piece| {
            let out = &mut whole.as_mut_slice()[done * size..][..piece.numel() * size];
            let mut cursor = Cursor::default();
            (cursor.skipped, done) = (done, done + piece.numel());
            (out.chunks_mut(BLOCK * size)).try_for_each(|block| chunk.decode(&mut cursor, block))
        })?;
        Ok(whole)
    }
}
