//! Writing a module's tensors.

use demitasse_core::Tensor;
use demitasse_nn::{Module, Name};

use super::read::repeated;
use super::{DTYPES, MAX_HEADER, METADATA};
use crate::modules::each;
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
fn each_by_size<'c>(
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

fn write_header(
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
    #[cfg(feature = "std")]
    if crate::modules::count(module)? > crate::FEW {
        let mut seen = std::collections::HashSet::new();
        return each(module, &mut |name, _| {
            let is_new = seen.insert(crate::text::joined(name));
            is_new.then_some(()).ok_or_else(repeated)
        });
    }
    each(module, &mut |name, _| {
        let (wanted, mut same) = (fingerprint(name), 0);
        each(module, &mut |other, _| {
            same += usize::from(fingerprint(other) == wanted);
            Ok(())
        })?;
        (same == 1).then_some(()).ok_or_else(repeated)
    })
}

/// FNV-1a. Two names in pieces cannot be compared directly without room for one of them.
fn fingerprint(name: &Name<'_>) -> u64 {
    let mut hash = 0xcbf2_9ce4_8422_2325u64;
    name.for_each_piece(&mut |piece| {
        for byte in piece.bytes() {
            hash = (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        }
    });
    hash
}
