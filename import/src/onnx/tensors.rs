//! The tensors that a model stores, in its file or beside it.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;
use demitasse_core::DType;
use femtopb::error::DecodeError;

use super::proto::{TensorProto, at_most};
use crate::array::Array;
use crate::error::{Error, Result};
use crate::limits;

/// The dtype that ONNX numbers so.
pub(super) fn dtype(number: i64) -> Result<DType> {
    let name = match number {
        1 => return Ok(DType::F32),
        2 => return Ok(DType::U8),
        3 => return Ok(DType::I8),
        5 => return Ok(DType::I16),
        6 => return Ok(DType::I32),
        7 => return Ok(DType::I64),
        9 => return Ok(DType::Bool),
        10 => return Ok(DType::F16),
        11 => return Ok(DType::F64),
        16 => return Ok(DType::BF16),
        4 => "uint16",
        8 => "string",
        12 => "uint32",
        13 => "uint64",
        14 | 15 => "complex",
        17..=20 => "float8",
        21 => "uint4",
        22 => "int4",
        _ => &format!("number {number}"),
    };
    Err(fault!(Unsupported, "the dtype {name}"))
}

/// A model's bytes, and the files of its outside data.
pub(super) struct Files<'a> {
    pub model: &'a Bytes,
    /// That of the model's own file.
    path: Option<&'a Path>,
    outside: HashSet<PathBuf>,
    /// The sum of each part of those that was read, by its location, its offset and its length.
    sums: BTreeMap<(&'a str, u64, usize), crc32fast::Hasher>,
    /// How many more bytes of tensors may be made of bytes that other tensors use too.
    allowance: u64,
}

impl<'a> Files<'a> {
    pub fn new(model: &'a Bytes, path: Option<&'a Path>) -> Self {
        let allowance = model.len() as u64 * limits::EXPANSION as u64;
        Self {
            model,
            path,
            outside: HashSet::new(),
            sums: BTreeMap::new(),
            allowance,
        }
    }

    /// Whether the files' size allows one more tensor of `bytes`, which is then counted.
    pub fn allows(&mut self, bytes: usize) -> bool {
        let rest = self.allowance.checked_sub(bytes as u64);
        self.allowance = rest.unwrap_or(self.allowance);
        rest.is_some()
    }

    /// The CRC-32 of the outside data, whatever the order in which it was read.
    pub fn checksum(&self) -> u32 {
        let mut whole = crc32fast::Hasher::new();
        self.sums.values().for_each(|part| whole.combine(part));
        whole.finalize()
    }

    /// Raw data stays where it lies in the model's bytes.
    pub fn array(&mut self, tensor: &TensorProto<'a>) -> Result<Array> {
        let dtype = dtype(tensor.data_type.into())?;
        ensure!(
            tensor.segment.is_none(),
            Unsupported,
            "a tensor in segments"
        );
        let dims = at_most(limits::HOST_ELEMENTS, "dims", tensor.dims)?;
        let dims = limits::dims(&dims.collect::<Result<Vec<_>>>()?)?;
        let numel = limits::numel(&dims)?;
        let size = dtype.size();
        let bytes = match (tensor.raw, dtype) {
            _ if tensor.is_outside => self.read_outside(tensor, numel.saturating_mul(size))?,
            (Some(raw), _) => self.model.slice_ref(raw),
            (_, DType::F32) => packed(tensor.floats, numel, size, f32::to_le_bytes)?,
            (_, DType::F64) => packed(tensor.doubles, numel, size, f64::to_le_bytes)?,
            (_, DType::I64) => packed(tensor.ints, numel, size, i64::to_le_bytes)?,
            _ => packed(tensor.words, numel, size, i32::to_le_bytes)?,
        };
        Array::new(dtype, dims, bytes)
    }

    fn read_outside(&mut self, tensor: &TensorProto<'a>, len: usize) -> Result<Bytes> {
        let (mut location, mut offset) = ("", 0);
        for entry in &tensor.outside {
            let entry = entry?;
            let (key, value) = (entry.key, entry.value);
            let number = || {
                value
                    .parse::<u64>()
                    .map_err(|_| fault!(Format, "its {key} is no number"))
            };
            match key {
                "location" => location = value,
                "offset" => offset = number()?,
                "length" => {
                    ensure!(
                        number()? == len as u64,
                        Format,
                        "it takes {len} bytes, but has {value}"
                    );
                }
                // Neither says anything about the values.
                "checksum" | "basepath" => {}
                _ => return Err(fault!(Unsupported, "outside data with a \"{key}\"")),
            }
        }
        let bytes = self.read_part(location, offset, len);
        bytes.map_err(|error| error.within("outside data", location))
    }

    fn read_part(&mut self, location: &'a str, offset: u64, len: usize) -> Result<Bytes> {
        let path = self.locate(Path::new(location))?;
        // Before it is opened, which for a pipe would wait.
        let facts = path.metadata()?;
        ensure!(facts.is_file(), Format, "it is not a file");
        let (size, end) = (facts.len(), offset.saturating_add(len as u64));
        ensure!(
            end <= size,
            Truncated,
            "it has {size} bytes, but the tensor ends at {end}"
        );
        let mut file = File::open(&path)?;
        if self.outside.insert(path) {
            self.allowance = self
                .allowance
                .saturating_add(size.saturating_mul(limits::EXPANSION as u64));
        }
        let most = limits::EXPANSION;
        ensure!(
            self.allows(len),
            Format,
            "the tensors take over {most} times the size of their files"
        );
        let mut bytes = reserved(len)?;
        file.seek(SeekFrom::Start(offset))?;
        file.take(len as u64).read_to_end(&mut bytes)?;
        let mut sum = crc32fast::Hasher::new();
        sum.update(&bytes);
        self.sums.insert((location, offset, len), sum);
        Ok(bytes.into())
    }

    /// The true path of a file within the model's folder.
    fn locate(&self, location: &Path) -> Result<PathBuf> {
        let model = self
            .path
            .ok_or_else(|| fault!(NotFound, "open the model by its path to read this"))?;
        let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        ensure!(
            location.components().all(descends),
            Format,
            "it must lie within the model's folder"
        );
        let folder = model.parent().filter(|it| !it.as_os_str().is_empty());
        let folder = folder.unwrap_or(Path::new(".")).canonicalize()?;
        let path = folder.join(location).canonicalize()?;
        // In Hugging Face's cache the model is a link too, and the true files lie side by side.
        ensure!(
            path.starts_with(folder) || path.parent() == model.canonicalize()?.parent(),
            Format,
            "it is a link that leads out of the model's folder: put a copy in its place"
        );
        Ok(path)
    }
}

/// The lowest `size` bytes of each of a field's `numel` numbers.
fn packed<T, const N: usize>(
    field: impl IntoIterator<Item = Result<T, DecodeError>> + Copy,
    numel: usize,
    size: usize,
    to_bytes: fn(T) -> [u8; N],
) -> Result<Bytes> {
    let count = field
        .into_iter()
        .try_fold(0, |count, number| number.map(|_| count + 1))?;
    ensure!(
        count == numel,
        Format,
        "it has {count} values, but its dims take {numel}"
    );
    let mut bytes = reserved(numel.saturating_mul(size))?;
    field
        .into_iter()
        .flatten()
        .for_each(|number| bytes.extend(&to_bytes(number)[..size]));
    Ok(bytes.into())
}

fn reserved(len: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes
        .try_reserve_exact(len)
        .map_err(|error| Error::from(std::io::Error::from(error)))?;
    Ok(bytes)
}
