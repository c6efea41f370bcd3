//! From a file of either format to a graph.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use bytes::Bytes;

use crate::error::Result;
use crate::graph::Graph;
use crate::limits::FILE_BYTES;
use crate::{onnx, tflite};

/// A format of model files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// `.tflite`, of TensorFlow Lite and LiteRT.
    Tflite,
    /// ONNX.
    Onnx,
}

impl Format {
    /// The format that a file seems to have, by its first 16 bytes.
    pub fn of(start: &[u8]) -> Option<Self> {
        match start {
            [_, _, _, _, b'T', b'F', b'L', b'3', ..] => Some(Self::Tflite),
            // ONNX has no signature, but its writers start with the version and then another field.
            // A safetensors file starts with a length, whose upper half is 0.
            [8, _, _, _, 0, 0, 0, 0, ..] => None,
            [8, 1..=127, 16..=255, ..] => Some(Self::Onnx),
            _ => None,
        }
    }

    /// The operators that are supported, by the format's names, in alphabetical order.
    pub fn operators(self) -> Vec<&'static str> {
        let mut names: Vec<_> = match self {
            Self::Tflite => tflite::operators().collect(),
            Self::Onnx => onnx::operators().collect(),
        };
        names.sort_unstable();
        names
    }

    fn require(start: &[u8]) -> Result<Self> {
        let advice = match start {
            [0x89, b'H', b'D', b'F', ..] | [b'P', b'K', 3, 4, ..] | [0x80, 2..=5, ..] => {
                ": if it is from Keras, convert it to .tflite; if from PyTorch, export it to ONNX"
            }
            [_, _, _, _, 0, 0, 0, 0, b'{', ..] => {
                ", but safetensors, which has weights and no graph"
            }
            [0x1f, 0x8b, ..] => ", but compressed with gzip: unpack it",
            [b'<', ..] => ", but a web page: download the file that it shows",
            _ if start.starts_with(b"version https://") => {
                ", but a Git LFS pointer: run git lfs pull"
            }
            _ => "",
        };
        Self::of(start).ok_or_else(|| {
            fault!(
                Format,
                "this is neither a .tflite nor an ONNX model{advice}"
            )
        })
    }
}

/// Outside data is sought beside `path`, and refused if there is none.
pub(crate) fn parse(bytes: Bytes, path: Option<&Path>) -> Result<(Format, Graph)> {
    check_size(bytes.len() as u64)?;
    let format = Format::require(&bytes)?;
    let mut graph = match format {
        Format::Tflite => tflite::read(bytes.clone())?,
        Format::Onnx => onnx::read(bytes.clone(), path)?,
    };
    // The reader has summed any outside data.
    let mut sum = crc32fast::Hasher::new_with_initial(graph.checksum);
    sum.update(&bytes);
    graph.checksum = sum.finalize();
    Ok((format, graph))
}

/// Whether a file is meant as a model, so that opening it as one works or says best what to do. It goes
/// by the first bytes and else by the name, for a damaged model or one that must be converted.
#[doc(hidden)]
pub fn is_model(path: &Path) -> bool {
    let mut start = Vec::new();
    // What is read from a pipe would be lost. A file that cannot be read is reported by its reader.
    if path.is_file() {
        let _ = File::open(path).and_then(|file| file.take(16).read_to_end(&mut start));
    }
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    let is_named_so = matches!(extension.to_str(), Some("tflite" | "onnx" | "keras" | "h5"));
    Format::of(&start).is_some() || is_named_so || is_saved_model(path)
}

/// Its graph starts as an ONNX file does, so only the name tells.
fn is_saved_model(path: &Path) -> bool {
    const GRAPH: &str = "saved_model.pb";
    path.ends_with(GRAPH) || path.join(GRAPH).is_file()
}

pub(crate) fn open(path: &Path) -> Result<(Format, Graph)> {
    ensure!(
        !is_saved_model(path),
        Format,
        "this is a SavedModel of TensorFlow: convert it to .tflite"
    );
    let file = File::open(path)?;
    let len = file.metadata()?.len();
    check_size(len)?;
    let mut bytes = Vec::new();
    (&file).take(16).read_to_end(&mut bytes)?;
    Format::require(&bytes)?;
    bytes
        .try_reserve_exact(len as usize)
        .map_err(std::io::Error::from)?;
    // A pipe has no length to check.
    (&file).take(FILE_BYTES as u64).read_to_end(&mut bytes)?;
    parse(bytes.into(), Some(path))
}

fn check_size(len: u64) -> Result {
    ensure!(
        len <= FILE_BYTES as u64,
        Format,
        "the file has {len} bytes, where the limit is {FILE_BYTES}"
    );
    Ok(())
}
