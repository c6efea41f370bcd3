//! Prints the tensors in a `.safetensors`, `.npy`, `.ark` or `.scp` file.
//!
//! ```sh
//! cargo run -p demitasse-formats --example show -- FILE
//! ```

use std::io::{ErrorKind, Write, stdout};
use std::path::{Path, PathBuf};

use demitasse::formats::kaldi::{Archive, Fetcher, Script};
use demitasse::formats::safetensors::Safetensors;
use demitasse::formats::{Array, Bytes, Result, npy};

fn show(array: Array<'_>) -> Result {
    let written = match array.to_tensor(demitasse::context()) {
        Ok(tensor) => writeln!(stdout(), "{array:?}\n{tensor}"),
        Err(error) => writeln!(stdout(), "{array:?}\n{error}"),
    };
    match written {
        // A reader such as `head` has seen enough.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => std::process::exit(0),
        written => Ok(written?),
    }
}

fn show_file(path: &Path) -> Result {
    let (bytes, mut fetcher) = (Bytes::read(path)?, Fetcher::new());
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    match extension.to_str() {
        Some("safetensors") => Safetensors::new(&bytes)?.iter().try_for_each(show),
        Some("npy") => show(npy::read(&bytes)?),
        Some("scp") => Script::new(&bytes).try_for_each(|entry| show(fetcher.fetch(&entry?)?)),
        _ => Archive::new(&bytes).try_for_each(|array| show(array?)),
    }
}

fn main() -> Result {
    let mut paths = std::env::args_os().skip(1).map(PathBuf::from);
    paths.try_for_each(|path| show_file(&path).map_err(|error| error.in_file(&path)))
}
