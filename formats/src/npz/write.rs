//! Writing a module's tensors as an `.npz`.

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::Path;
use std::string::String;

use demitasse_core::Tensor;
use demitasse_nn::Module;
use flate2::write::DeflateEncoder;
use rawzip::path::{EntryPath, ZipFilePath};
use rawzip::{CompressionMethod, ZipArchiveWriter};

use super::EXTENSION;
use crate::modules::each;
use crate::safetensors::repeated;
use crate::sink::{Output, check_readable};
use crate::text::joined;
use crate::{Error, IoSink, Result, Sink, npy};

/// Saves a module's tensors under their names. The file is replaced in one step, or not at all.
#[doc(alias = "savez")]
pub fn save<'c>(path: impl AsRef<Path>, module: &(impl Module<'c> + ?Sized)) -> Result {
    crate::files::replace(path.as_ref(), |file| write(file, module))
}

/// As [`save`], with deflate.
#[doc(alias = "savez_compressed")]
pub fn save_compressed<'c>(path: impl AsRef<Path>, module: &(impl Module<'c> + ?Sized)) -> Result {
    crate::files::replace(path.as_ref(), |file| write_compressed(file, module))
}

/// Writes a module's tensors under their names, and gives the number of bytes. The sink is not told
/// that number beforehand.
pub fn write<'c>(mut sink: impl Sink, module: &(impl Module<'c> + ?Sized)) -> Result<usize> {
    write_zip(&mut sink, &module, CompressionMethod::STORE)
}

/// As [`write()`], with deflate.
pub fn write_compressed<'c>(
    mut sink: impl Sink,
    module: &(impl Module<'c> + ?Sized),
) -> Result<usize> {
    write_zip(&mut sink, &module, CompressionMethod::DEFLATE)
}

fn write_zip(
    sink: &mut dyn Sink,
    module: &dyn Module<'_>,
    method: CompressionMethod,
) -> Result<usize> {
    let mut out = SinkWriter {
        out: Output::new(sink),
        failure: None,
    };
    let written = check(module).and_then(|()| {
        let mut zip = ZipArchiveWriter::new(&mut out);
        each(module, &mut |name, tensor| {
            write_member(&mut zip, &(joined(name) + EXTENSION), tensor, method)
        })?;
        zip.finish().map(drop).map_err(zip_error)
    });
    match out.failure.or(written.err()) {
        Some(error) => Err(error.during(&"npz::write")),
        None => Ok(out.out.len),
    }
}

/// Finds what would stop the writing, while the sink is untouched.
fn check(module: &dyn Module<'_>) -> Result {
    let mut seen = HashSet::new();
    each(module, &mut |name, tensor| {
        let name = joined(name);
        if is_misread(&name) {
            return Err(fault!(
                Argument,
                "in a zip, that name would be cut or would lead out of its folder"
            ));
        }
        seen.insert(name).then_some(()).ok_or_else(repeated)?;
        check_readable(tensor)
    })
}

/// Whether a program that unzips the file would take the name for something else.
fn is_misread(name: &str) -> bool {
    // The zip crate marks a name as UTF-8 only in the form that it normalises.
    let path = String::from(name) + EXTENSION;
    !name.is_ascii() && ZipFilePath::from_str(&path).as_str() != path
        || path.len() > u16::MAX.into()
        || name.contains(['\0', '\\'])
        || name.starts_with('/')
        || name.split('/').rev().skip(1).any(|folder| folder == "..")
}

fn write_member(
    zip: &mut ZipArchiveWriter<impl Write>,
    name: &str,
    tensor: &Tensor<'_>,
    method: CompressionMethod,
) -> Result {
    let path = match name.is_ascii() {
        true => EntryPath::verbatim(name.as_bytes()),
        false => EntryPath::conformant(name),
    };
    let member = zip.new_file(path).compression_method(method);
    let (mut member, checksum) = member.start().map_err(zip_error)?;
    let summary = if method == CompressionMethod::DEFLATE {
        let encoder = DeflateEncoder::new(&mut member, flate2::Compression::default());
        let mut data = checksum.wrap(encoder);
        npy::write(IoSink(&mut data), tensor)?;
        let (encoder, summary) = data.finish().map_err(zip_error)?;
        encoder.finish()?;
        summary
    } else {
        let mut data = checksum.wrap(&mut member);
        npy::write(IoSink(&mut data), tensor)?;
        data.finish().map_err(zip_error)?.1
    };
    member.finish(summary).map(drop).map_err(zip_error)
}

fn zip_error(error: rawzip::Error) -> Error {
    io::Error::other(error).into()
}

/// A sink as a writer. It keeps the sink's own error, which says more than the zip's would.
struct SinkWriter<'a> {
    out: Output<'a>,
    failure: Option<Error>,
}

impl Write for SinkWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.failure.is_none() {
            self.failure = self.out.bytes(bytes).err();
        }
        match self.failure {
            Some(_) => Err(io::ErrorKind::Other.into()),
            None => Ok(bytes.len()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
