//! The arrays of a file whose kind is not known beforehand.

use std::path::Path;

use crate::files::in_file;
use crate::kaldi::{Archive, Entry, Fetcher, Object, Script};
use crate::npz::Npz;
use crate::safetensors::Safetensors;
use crate::unpack::ALWAYS_ALLOWED;
use crate::{Array, Bytes, Checkpoint, FileKind, Result, npy};

/// Shows `visit` each array in a file of any [kind](FileKind), gzipped or not, or in a folder of
/// shards. In Kaldi's files, objects must be the `expected` sort, or else their sort is guessed.
///
/// ```no_run
/// demitasse::formats::for_each_array("feats.ark", None, |array| {
///     println!("{}: {:?}", array.name(), array.dims());
///     Ok(())
/// })?;
/// # Ok::<(), demitasse::formats::Error>(())
/// ```
pub fn for_each_array(
    path: impl AsRef<Path>,
    expected: Option<Object>,
    mut visit: impl FnMut(Array<'_>) -> Result,
) -> Result {
    let path = path.as_ref();
    in_file(path, || match path.is_dir() {
        true => visit_shards(path, &mut visit),
        false => visit_file(path, expected, &mut visit),
    })
}

type Visit<'a> = dyn FnMut(Array<'_>) -> Result + 'a;

fn visit_shards(path: &Path, visit: &mut Visit<'_>) -> Result {
    let checkpoint = Checkpoint::open(path)?;
    (checkpoint.names()).try_for_each(|name| visit(checkpoint.get(name)?))
}

fn visit_file(path: &Path, expected: Option<Object>, visit: &mut Visit<'_>) -> Result {
    let bytes = Bytes::read_unpacked(path)?;
    let expecting = |entry| expected.into_iter().fold(entry, Entry::expecting);
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    // A file that is empty, damaged or full of commands goes to the reader that can say most.
    let kind = FileKind::of(&bytes).or_else(|error| match extension.to_str() {
        Some("scp") => Ok(FileKind::KaldiScript),
        Some("ark" | "txt" | "gz") => Ok(FileKind::KaldiArchive),
        Some("safetensors") => Ok(FileKind::Safetensors),
        Some("json") => Ok(FileKind::ShardIndex),
        _ => Err(error),
    });
    match kind? {
        FileKind::Safetensors => Safetensors::new(&bytes)?.iter().try_for_each(visit),
        FileKind::ShardIndex => visit_shards(path, visit),
        FileKind::Npy => visit(npy::read(&bytes)?),
        FileKind::Npz => {
            // The default limit grows with the zip, which gzip around it may have grown already.
            let file = match std::fs::metadata(path)?.len() < bytes.len() as u64 {
                true => Npz::with_limit(&bytes, bytes.len().max(ALWAYS_ALLOWED))?,
                false => Npz::new(&bytes)?,
            };
            file.names().try_for_each(|name| visit(file.get(name)?))
        }
        FileKind::KaldiObject => visit(expecting(Entry::new("", "lone")?).read(&bytes)?),
        FileKind::KaldiScript => {
            let mut fetcher = Fetcher::new();
            Script::new(&bytes).try_for_each(|entry| visit(fetcher.fetch(&expecting(entry?))?))
        }
        FileKind::KaldiArchive | FileKind::Gzip => (expected.into_iter())
            .fold(Archive::new(&bytes), Archive::expecting)
            .try_for_each(|array| visit(array?)),
    }
}
