//! Copying an array's elements into a tensor.

use demitasse_core::pattern::Pattern;
use demitasse_core::storage::AddressSpace;
use demitasse_core::{DType, Element, Tensor, with_element};

use crate::array::{Cursor, Layout};
use crate::convert::{Conversion, Encoding};
use crate::elements::{BLOCK, Block, each_block, from_bytes, reversed};
use crate::{Array, Result};

/// The elements that pass at a time from a file on disk or in a map.
#[cfg(feature = "std")]
pub(crate) const CHUNK: usize = 1 << 18;

impl Array<'_> {
    /// Copies into a tensor of the same dims and dtype.
    pub(crate) fn transfer(&self, tensor: &Tensor<'_>, pass: Pass) -> Result {
        let pattern = match self.is_fortran() {
            true => reversed(tensor.pattern())?,
            false => *tensor.pattern(),
        };
        #[cfg(all(feature = "std", unix))]
        if let Layout::Dense { .. } = self.layout
            && let Some(map) = crate::bytes::Map::containing(self.data.rest())
        {
            // Pages that stayed after they were copied would double the memory of a load.
            let mut rest = self.data;
            return each_block(&pattern.reduced_in_order(), CHUNK, &mut |piece| {
                let bytes = rest.take(piece.numel() * self.stored_size(), "its data")?;
                self.over(bytes, piece.dims())?
                    .transfer_part(tensor, piece, pass)?;
                if pass == Pass::Write {
                    map.release(bytes);
                }
                Ok(())
            });
        }
        self.transfer_part(tensor, &pattern, pass)
    }

    /// Copies into the elements that `pattern` picks from a tensor's memory.
    pub(crate) fn transfer_part(
        &self,
        tensor: &Tensor<'_>,
        pattern: &Pattern,
        pass: Pass,
    ) -> Result {
        // A new base is untracked, so the write is not recorded.
        if self.is_borrowable() {
            return pass.store(&tensor.detach_as(pattern)?, self.data.rest());
        }
        let (mut block, mut cursor) = (Block([0; 8 * BLOCK]), Cursor::default());
        each_block(&pattern.reduced_in_order(), BLOCK, &mut |piece| {
            let len = piece.numel() * tensor.dtype().size();
            let bytes = block.0.get_mut(..len).unwrap_or_default();
            if pass == Pass::Write {
                self.decode(&mut cursor, bytes)?;
            }
            pass.store(&tensor.detach_as(piece)?, bytes)
        })
    }

    /// Finds an element that the conversion refuses.
    pub(crate) fn check_conversion(&self, first: usize) -> Result {
        match &self.conversion {
            Some(
                conversion @ Conversion {
                    check: Some(check), ..
                },
            ) => check(conversion, self, first),
            _ => Ok(()),
        }
    }

    /// The bytes of an element in the file.
    pub(crate) fn stored_size(&self) -> usize {
        let unsigned = |name| Encoding::stored(Err(name)).map_or(1, Encoding::size);
        self.dtype.map_or_else(unsigned, DType::size)
    }

    /// Fills `out` with the next elements in the order of the file, at most a block of them.
    pub(crate) fn decode(&self, cursor: &mut Cursor, out: &mut [u8]) -> Result {
        let Some(conversion) = &self.conversion else {
            self.decode_stored(cursor, out);
            return Ok(());
        };
        (conversion.decode)(conversion, self, cursor, out)
    }

    pub(crate) fn decode_stored(&self, cursor: &mut Cursor, out: &mut [u8]) {
        let (size, first) = (self.stored_size(), cursor.done);
        cursor.done += out.len() / size;
        match self.layout {
            Layout::Dense { big_endian, .. } => {
                let stored = self.data.rest().get(first * size..).unwrap_or_default();
                out.iter_mut()
                    .zip(stored)
                    .for_each(|(to, from)| *to = *from);
                if self.dtype == Ok(DType::Bool) {
                    out.iter_mut().for_each(|byte| *byte = (*byte != 0).into());
                } else if big_endian != cfg!(target_endian = "big") {
                    out.chunks_mut(size).for_each(<[u8]>::reverse);
                }
            }
            Layout::Coded { codec, corner, .. } => {
                let columns = self.dims().last().map_or(1, |&dim| dim.max(1));
                for (index, element) in (first..).zip(out.chunks_mut(size)) {
                    cursor.row = corner[0] + index / columns;
                    cursor.column = corner[1] + index % columns;
                    (codec.decode)(self, cursor, element);
                }
            }
        }
    }
}

/// A load that must be all or none first takes, and gives back, whatever its writes will need.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Pass {
    Rehearse,
    Write,
}

impl Pass {
    pub(crate) fn store(self, tensor: &Tensor<'_>, bytes: &[u8]) -> Result {
        fn write<T: Element>(tensor: &Tensor<'_>, bytes: &[u8]) -> Result {
            Ok(tensor.copy_from_slice(from_bytes::<T>(bytes)?)?)
        }
        if self == Self::Write {
            return with_element!(tensor.dtype(), T => write::<T>(tensor, bytes));
        }
        // The source will be a tensor too, with bytes of its own if the host cannot reach them.
        let source = tensor.zeros_like()?;
        if let AddressSpace::Device(_) = tensor.context().address_space(tensor.device())? {
            source.prepare_write()?;
        }
        Ok(())
    }
}
