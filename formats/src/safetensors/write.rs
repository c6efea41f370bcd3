//! Writing a module's tensors.

use demitasse_core::Tensor;
use demitasse_nn::{Module, Name};

use super::index::repeated;
use super::{DTYPES, MAX_HEADER, METADATA};
use crate::modules::{count, each};
use crate::room::{MOST_PLACES, hash_name, probe, slots_for, with_room};
use crate::sink::Output;
use crate::text::Pieces;
use crate::{Result, Sink};

/// Saves a module's tensors under their names. The file is replaced in one step, or not at all.
#[cfg(feature = "std")]
#[doc(alias = "save_file")]
pub fn save<'c>(path: impl AsRef<std::path::Path>, module: &(impl Module<'c> + ?Sized)) -> Result {
    crate::files::replace(path.as_ref(), |file| write(file, module))
}

/// Writes a module's tensors under their names, and gives the number of bytes.
///
/// Views are written in C order, and tied tensors once for each name. If the file starts at a
/// multiple of 8, every tensor in it is aligned.
pub fn write<'c>(sink: impl Sink, module: &(impl Module<'c> + ?Sized)) -> Result<usize> {
    write_with_metadata(sink, module, &[])
}

/// As [`write()`], with keys and values of your own.
pub fn write_with_metadata<'c>(
    mut sink: impl Sink,
    module: &(impl Module<'c> + ?Sized),
    metadata: &[(&str, &str)],
) -> Result<usize> {
    write_file(Output::new(&mut sink), &module, metadata)
}

/// The number of bytes that [`write_with_metadata`] would write.
pub fn size<'c>(module: &(impl Module<'c> + ?Sized), metadata: &[(&str, &str)]) -> Result<usize> {
    write_file(Output::default(), &module, metadata)
}

fn write_file(
    mut out: Output<'_>,
    module: &dyn Module<'_>,
    metadata: &[(&str, &str)],
) -> Result<usize> {
    let mut write = || {
        check_names(module)?;
        let mut unpadded = Output::default();
        write_header(&mut unpadded, module, metadata)?;
        if unpadded.len > MAX_HEADER {
            return Err(fault!(Overflow, "the header is over {} bytes", MAX_HEADER));
        }
        let len = unpadded.len.next_multiple_of(8);
        out.announced(&|out| {
            out.bytes(&(len as u64).to_le_bytes())?;
            write_header(out, module, metadata)?;
            out.spaces(len - unpadded.len)?;
            each_by_size(module, &mut |_, tensor| {
                out.elements(tensor, tensor.pattern(), false)
            })
        })
    };
    write().map_err(|error| error.during(&"safetensors::write"))
}

/// The format allows no padding, so only this order keeps every tensor aligned.
pub(super) fn each_by_size<'c>(
    module: &dyn Module<'c>,
    f: &mut dyn FnMut(&Name<'_>, &Tensor<'c>) -> Result,
) -> Result {
    [8, 4, 2, 1].into_iter().try_for_each(|size| {
        each(
            module,
            &mut |name, tensor| match tensor.dtype().size() == size {
                true => f(name, tensor),
                false => Ok(()),
            },
        )
    })
}

pub(super) fn write_header(
    out: &mut Output<'_>,
    module: &dyn Module<'_>,
    metadata: &[(&str, &str)],
) -> Result {
    out.text("{")?;
    let mut separator = "";
    for (i, (key, value)) in metadata.iter().enumerate() {
        out.text(if i == 0 { "\"__metadata__\":{" } else { "," })?;
        write_string(out, key)?;
        out.text(":")?;
        write_string(out, value)?;
        out.text(if i + 1 == metadata.len() { "}" } else { "" })?;
        separator = ",";
    }
    let mut data = Output::default();
    each_by_size(module, &mut |name, tensor| {
        let (begin, dtype) = (data.len, tensor.dtype());
        data.count(tensor.numel() * dtype.size())?;
        let Some((spelling, _)) = DTYPES.iter().find(|known| known.1 == dtype) else {
            return Err(fault!(Unsupported, "the format has no {}", dtype));
        };
        out.text(core::mem::replace(&mut separator, ","))?;
        write_string(out, name)?;
        out.text(":{\"dtype\":")?;
        write_string(out, spelling)?;
        out.text(",\"shape\":[")?;
        out.numbers(tensor.dims(), ",")?;
        out.text("],\"data_offsets\":[")?;
        out.numbers(&[begin, data.len], ",")?;
        out.text("]}")
    })?;
    out.text("}")
}

fn write_string(out: &mut Output<'_>, text: &dyn Pieces) -> Result {
    let mut result = out.text("\"");
    text.each_piece(&mut |piece| {
        if result.is_ok() {
            result = piece.bytes().try_for_each(|byte| match byte {
                b'"' | b'\\' => out.bytes(&[b'\\', byte]),
                ..b' ' => {
                    let low = b"0123456789abcdef"[usize::from(byte & 15)];
                    out.bytes(&[b'\\', b'u', b'0', b'0', b'0' + (byte >> 4), low])
                }
                _ => out.bytes(&[byte]),
            });
        }
    });
    result.and_then(|()| out.text("\""))
}

/// Refuses names that no reader would take.
fn check_names(module: &dyn Module<'_>) -> Result {
    each(module, &mut |name, _| match *name == METADATA {
        true => Err(fault!(Argument, "the format reserves that name")),
        false => Ok(()),
    })?;
    // A table on the stack may be too small for all the names, so they are then taken in shares.
    let len = slots_for(count(module)?);
    let shares = len.div_ceil(MOST_PLACES) as u32;
    (0..shares).try_for_each(|share| {
        with_room(len.min(MOST_PLACES), &mut |slots| {
            each(module, &mut |name, _| {
                let hash = hash_name(name);
                let tag = (hash as u32).max(1);
                if tag % shares != share {
                    return Ok(());
                }
                match probe(slots, hash, &mut |slot| slot == tag) {
                    Some(at) if slots[at] == 0 => slots[at] = tag,
                    _ => check_is_unique(module, hash)?,
                }
                Ok(())
            })
        })
    })
}

/// Two names in pieces cannot be compared without room for one of them, so this compares hashes.
fn check_is_unique(module: &dyn Module<'_>, hash: u64) -> Result {
    let mut same = 0;
    each(module, &mut |other, _| {
        same += usize::from(hash_name(other) == hash);
        Ok(())
    })?;
    (same == 1).then_some(()).ok_or_else(repeated)
}
