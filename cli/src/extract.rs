//! `demitasse extract`.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use demitasse::formats::safetensors::Safetensors;
use demitasse::store::Dump;

use crate::text::printable;

/// Writes what a device has learned as safetensors, from a dump of its flash
#[derive(clap::Args)]
pub struct Extract {
    /// A raw copy of the store's partition, or of the whole flash
    dump: PathBuf,
    /// The file to write
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
}

impl Extract {
    pub fn execute(self, out: &mut dyn Write) -> Result<()> {
        let (dump, target) = (self.dump.display(), self.out.display());
        let flash = fs::read(&self.dump).map_err(|error| anyhow!("{dump}: {error}"))?;
        let state = Dump::new(&flash)
            .map_err(|error| anyhow!("{dump}: {error}"))?
            .state()
            .concat();
        let (tensors, rest) = Safetensors::from_prefix(&state)
            .map_err(|_| anyhow!("{dump}: the last save is plain bytes, with no tensors"))?;
        // A pipe has no path, and a new file none yet.
        let [from, to] = [&self.dump, &self.out].map(|it| fs::canonicalize(it).ok());
        let is_dump = from.is_some() && from == to;
        ensure!(!is_dump, "{target} is the dump itself: choose another file");
        fs::write(&self.out, &state[..state.len() - rest.len()])
            .map_err(|error| anyhow!("{target}: {error}"))?;
        for tensor in tensors.iter() {
            writeln!(
                out,
                "{:?} {}",
                tensor.dims(),
                printable(&tensor.name().to_string())
            )?;
        }
        Ok(())
    }
}
