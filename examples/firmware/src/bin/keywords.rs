//! Adapts a speech model to a new speaker in 64 KiB of RAM, with the model in flash.
//!
//! The debugger's files stand in for a microphone and for storage: the clips come from `enrol.ark`
//! and `test.ark`, and the result goes to `adapted.safetensors`.

#![no_std]
#![no_main]

#[path = "../../../keywords/adaptation.rs"]
mod adaptation;
#[path = "../../../keywords/model.rs"]
mod model;

use core::alloc::Layout;
use core::ffi::CStr;
use core::mem::MaybeUninit;

use adaptation::{Clips, RECORD_BYTES};
use demitasse::formats::safetensors::{self, Safetensors};
use demitasse::formats::{Error, Result, Sink};
use demitasse::{Arena, Context, Portable, Storage, Tables, error};
use demitasse_firmware::console::{finish, report, report_fraction};
use demitasse_firmware::{entry, measure};
use model::Tdnn;
use semihosting::fs::{self, File};
use semihosting::io::{Read, Seek, SeekFrom, Write};

/// The top 88 KiB of flash, where `run` puts the model. A new model needs no new image.
const PARTITION: core::ops::Range<usize> = 0x2_A000..0x4_0000;

/// `keywords adapt` on the host prints what the arena and the tables need.
const ARENA_BYTES: usize = 48 * 1024;
const TABLE_BYTES: usize = 6656;

#[entry]
fn main() -> ! {
    finish(run().map_err(|error| error.cause()))
}

fn run() -> Result {
    let mut tables = Tables::<TABLE_BYTES>::new();
    let mut bytes = [MaybeUninit::uninit(); ARENA_BYTES];
    let arena = Arena::from_uninit(&mut bytes);
    let ctx = Context::new(&mut tables, &Portable, &arena)?;

    let (file, _) = Safetensors::from_prefix(partition()?)?;
    let mut model = adaptation::attach(&ctx, &file)?;
    let mut enrol = Archive::open(c"enrol.ark", &arena)?;
    let mut test = Archive::open(c"test.ark", &arena)?;

    let before = adaptation::accuracy(&ctx, &model, &mut test)?;
    report_fraction("accuracy before", before);
    adaptation::adapt(&ctx, &mut model, &mut enrol)?;
    let after = adaptation::accuracy(&ctx, &model, &mut test)?;
    report_fraction("accuracy after", after);

    report("saved bytes", save(&model, &file)?);
    report("table peak", ctx.usage().peak);
    report("arena peak", arena.peak());
    report("ram bytes", measure::ram_bytes());
    report("flash bytes", measure::flash_bytes());
    Ok(())
}

fn partition() -> Result<&'static [u8]> {
    if measure::flash_bytes() > PARTITION.start {
        return Err(error!(Inconsistent, "the image runs into the model's partition").into());
    }
    let start = core::ptr::with_exposed_provenance(PARTITION.start);
    // SAFETY: this is flash, which is always readable and which this program never writes.
    Ok(unsafe { core::slice::from_raw_parts(start, PARTITION.len()) })
}

/// Writes under another name first, so that losing power leaves the last result whole.
#[inline(never)]
fn save(model: &Tdnn<'_>, original: &Safetensors<'_>) -> Result<usize> {
    let (draft, name) = (c"adapted.draft", c"adapted.safetensors");
    let words = original.metadata().find(|(key, _)| *key == "words");
    let metadata = words.and_then(|(_, words)| Some(("words", words.as_str()?)));
    let file = Output(File::create(draft).map_err(failed(draft))?);
    let len = safetensors::write_with_metadata(file, model, metadata.as_slice())?;
    fs::rename(draft, name).map_err(failed(name))?;
    Ok(len)
}

fn failed(name: &CStr) -> impl Fn(semihosting::io::Error) -> Error {
    move |_| error!(Io, "cannot use {}", name.to_str().unwrap_or_default()).into()
}

struct Output(File);

impl Sink for Output {
    fn write(&mut self, bytes: &[u8]) -> Result {
        self.0.write_all(bytes).map_err(failed(c"the disk"))
    }
}

struct Archive<'a> {
    name: &'static CStr,
    file: File,
    count: usize,
    /// It is all but empty between steps, so it lends the room for a record.
    storage: &'a dyn Storage,
}

impl<'a> Archive<'a> {
    fn open(name: &'static CStr, storage: &'a dyn Storage) -> Result<Self> {
        let file = File::open(name).map_err(failed(name))?;
        let count = file.metadata().map_err(failed(name))?.len() as usize / RECORD_BYTES;
        Ok(Self {
            name,
            file,
            count,
            storage,
        })
    }

    fn fill(&mut self, index: usize, record: &mut [u8]) -> Result {
        let start = SeekFrom::Start((index * RECORD_BYTES) as u64);
        let sought = self.file.seek(start);
        sought
            .and_then(|_| self.file.read_exact(record))
            .map_err(failed(self.name))
    }
}

impl Clips for Archive<'_> {
    fn count(&self) -> usize {
        self.count
    }

    fn read(&mut self, index: usize, f: &mut dyn FnMut(&[u8]) -> Result<i32>) -> Result<i32> {
        let layout = Layout::new::<[u32; RECORD_BYTES.div_ceil(4)]>();
        let block = self.storage.allocate(layout)?;
        // SAFETY: the block is this long, is ours until its release, and is initialised here.
        let record = unsafe {
            block.write_bytes(0, RECORD_BYTES);
            core::slice::from_raw_parts_mut(block.as_ptr(), RECORD_BYTES)
        };
        let word = self.fill(index, record).and_then(|()| f(record));
        // SAFETY: the block came from this storage with this layout, and `f` cannot have kept it.
        unsafe { self.storage.release(block, layout) };
        word
    }
}
