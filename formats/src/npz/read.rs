//! Listing the members of an `.npz`, and unpacking each when it is first asked for.

use core::fmt;
use std::collections::HashMap;
use std::path::Path;
use std::string::String;
use std::sync::OnceLock;
use std::vec::Vec;

use demitasse_core::Tensor;
use demitasse_nn::{Module, Name};
use flate2::bufread::DeflateDecoder;
use rawzip::{CompressionMethod, ZipArchive, ZipArchiveEntryWayfinder, ZipSliceArchive};

use super::EXTENSION;
use crate::bytes::Aligned;
use crate::loading::{self, Source, missing};
use crate::safetensors::repeated;
use crate::text::{Pieces, joined};
use crate::transfer::Pass;
use crate::{Array, Bytes, Error, FileKind, Result, Text, npy, unpack};

/// Reads a file, and [loads](Npz::load) it into a module.
pub fn load<'c>(path: impl AsRef<Path>, module: &(impl Module<'c> + ?Sized)) -> Result {
    let path = path.as_ref();
    crate::files::in_file(path, || Npz::new(&Bytes::read(path)?)?.load(module))
}

/// An `.npz` file whose list of arrays has been checked. An array is unpacked when it is first asked
/// for, and kept until this is dropped.
pub struct Npz<'a> {
    zip: ZipSliceArchive<&'a [u8]>,
    members: Vec<Member>,
    ids: HashMap<String, u32>,
}

struct Member {
    name: String,
    method: CompressionMethod,
    is_encrypted: bool,
    len: usize,
    place: ZipArchiveEntryWayfinder,
    unpacked: OnceLock<Aligned>,
}

impl<'a> Npz<'a> {
    /// Lists the arrays. Together they may unpack to 256 MiB or to 32 times the size of the file,
    /// whichever is more.
    pub fn new(bytes: &'a [u8]) -> Result<Self> {
        Self::with_limit(bytes, unpack::default_limit(bytes.len()))
    }

    /// As [`new`](Self::new), with your own limit on the unpacked bytes.
    pub fn with_limit(bytes: &'a [u8], limit: usize) -> Result<Self> {
        Self::list(bytes, limit).map_err(|error| error.during(&"npz"))
    }

    fn list(bytes: &'a [u8], limit: usize) -> Result<Self> {
        let not_npz = || FileKind::Npz.explain(fault!(Format, "not an .npz file"), bytes);
        let zip = ZipArchive::from_slice(bytes).map_err(|error| match FileKind::of(bytes) {
            // The list of members is at the end.
            Ok(FileKind::Npz) => Error::damaged(&error, true),
            _ => not_npz(),
        })?;
        let (mut members, mut ids, mut left) = (Vec::new(), HashMap::new(), limit);
        let (mut entries, mut listed) = (zip.entries(), 0);
        while let Some(entry) = entries.next_entry().map_err(damaged)? {
            listed += 1;
            let path = entry.file_path();
            let path =
                str::from_utf8(path.as_ref()).map_err(|_| fault!(Format, "a name is not UTF-8"))?;
            // Zips that were made by hand have folders, notes and the side files of macOS too.
            let Some(name) = path.strip_suffix(EXTENSION) else {
                continue;
            };
            if name.starts_with("__MACOSX/") {
                continue;
            }
            let len = usize::try_from(entry.uncompressed_size_hint()).unwrap_or(usize::MAX);
            // Members can share their packed bytes, so those count as well.
            let packed_len = usize::try_from(entry.compressed_size_hint()).unwrap_or(usize::MAX);
            left =
                (left.checked_sub(len.max(packed_len))).ok_or_else(|| unpack::over_limit(limit))?;
            if ids.insert(name.into(), members.len() as u32).is_some() {
                return Err(repeated().about(&name));
            }
            members.push(Member {
                name: name.into(),
                method: entry.compression_method(),
                is_encrypted: entry.flags().is_encrypted(),
                len,
                place: entry.wayfinder(),
                unpacked: OnceLock::new(),
            });
        }
        if listed < zip.entries_hint() {
            return Err(Error::damaged(&"its list of members ends early", false));
        }
        if members.is_empty() && listed > 0 {
            return Err(not_npz());
        }
        Ok(Self { zip, members, ids })
    }

    /// The names of its arrays, in the order of the file.
    #[doc(alias = "files", alias = "keys")]
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.members.iter().map(|member| member.name.as_str())
    }

    /// The array of that name.
    pub fn get(&self, name: &str) -> Result<Array<'_>> {
        let id = self.ids.get(name).ok_or_else(missing);
        (id.and_then(|&id| self.array(id))).map_err(|error| error.about(&name).during(&"npz"))
    }

    /// As [`Safetensors::load`](crate::safetensors::Safetensors::load).
    pub fn load<'c>(&self, module: &(impl Module<'c> + ?Sized)) -> Result {
        loading::load(self, &module).map_err(|error| error.during(&"load"))
    }

    fn array(&self, id: u32) -> Result<Array<'_>> {
        let member = &self.members[id as usize];
        let bytes = match member.unpacked.get() {
            Some(bytes) => bytes,
            None => {
                let bytes = self.unpack(member)?;
                member.unpacked.get_or_init(|| bytes)
            }
        };
        let name = Text::plain(&member.name);
        npy::list(bytes).map(|array| Array { name, ..array })
    }

    /// Checks the length and the checksum too.
    fn unpack(&self, member: &Member) -> Result<Aligned> {
        if member.is_encrypted {
            return Err(fault!(Unsupported, "it is encrypted: unzip it"));
        }
        let (entry, len) = (
            self.zip.get_entry(member.place).map_err(damaged)?,
            member.len,
        );
        let unpacked = match member.method {
            CompressionMethod::STORE => {
                unpack::read(entry.verifying_reader(entry.data()), len, len)
            }
            CompressionMethod::DEFLATE => {
                let decoder = DeflateDecoder::new(entry.data());
                unpack::read(entry.verifying_reader(decoder), len, len)
            }
            _ => Err(fault!(
                Unsupported,
                "it is not compressed with deflate: unzip it"
            )),
        };
        unpacked.map_err(|error| match error.kind() {
            demitasse_core::ErrorKind::Overflow => {
                Error::damaged(&"it is longer than listed", false)
            }
            _ => error,
        })
    }
}

fn damaged(error: rawzip::Error) -> Error {
    Error::damaged(&error, false)
}

impl Source for Npz<'_> {
    fn find(&self, name: &Name<'_>) -> Option<u32> {
        self.ids.get(&joined(name)).copied()
    }

    fn each_name(&self, f: &mut dyn FnMut(u32, &dyn Pieces) -> Result) -> Result {
        (0..)
            .zip(self.names())
            .try_for_each(|(id, name)| f(id, &name))
    }

    fn is_strict(&self) -> bool {
        false
    }

    fn check(&self, id: u32, tensor: &Tensor<'_>) -> Result {
        self.array(id)?.fit_to(tensor)
    }

    fn transfer(&self, id: u32, tensor: &Tensor<'_>, pass: Pass) -> Result {
        let mut array = self.array(id)?;
        array.widen_to(tensor.dtype());
        array.transfer(tensor, pass)
    }
}

impl fmt::Debug for Npz<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.names()).finish()
    }
}
