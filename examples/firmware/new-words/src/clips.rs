//! Streams clips through the audio front end, and keeps their features in flash.
//!
//! The debugger's files stand in for a microphone.

use core::ffi::CStr;

use demitasse::{Error, Result, error};
use demitasse_audio::{FrontEnd, Options};
use demitasse_kernels::int8::Quantization;
use semihosting::fs::File;
use semihosting::io::Read;
use words::Flash;

use crate::flash::Sectors;

const SAMPLES: usize = 16000;
const CHUNK: usize = 160;
const OPTIONS: Options = {
    let mut options = Options::tensorflow_mfcc(SAMPLES as u32);
    options.scale = 1.0 / 16384.0;
    options
};
const FEATURES: usize = OPTIONS.num_frames(SAMPLES) * OPTIONS.frame_width();
const LEVELS: Quantization =
    Quantization::new(words::INPUT_0_SCALE, words::INPUT_0_ZERO_POINT as i8);

/// As it lies in flash. Any bytes are a valid clip.
#[repr(C)]
pub struct Clip {
    pub word: [i32; 1],
    pub features: [i8; FEATURES],
}

/// The clips in these sectors, which end at the first that is erased.
pub fn kept(sectors: Sectors) -> &'static [Clip] {
    // SAFETY: any bytes are a clip.
    let (_, all, _) = unsafe { sectors.into_bytes().align_to::<Clip>() };
    let count = all.iter().take_while(|clip| clip.word != [-1]).count();
    &all[..count]
}

/// Writes each clip of a file into erased sectors. The front end borrows `memory`.
#[inline(never)]
pub fn record(name: &CStr, sectors: &mut Sectors, memory: &mut [u64]) -> Result {
    // SAFETY: any bits are a value of both types.
    let (_, memory, _) = unsafe { memory.align_to_mut() };
    let mut front_end = FrontEnd::new(&OPTIONS, memory).map_err(misheard)?;
    let mut file = File::open(name).map_err(unreadable)?;
    let (mut address, mut word) = (sectors.addresses().start, [0; 2]);
    while file.read(&mut word).map_err(unreadable)? == word.len() {
        let mut clip = [0; size_of::<Clip>()];
        let (head, features) = clip.split_at_mut(size_of::<i32>());
        head.copy_from_slice(&i32::from(i16::from_le_bytes(word)).to_le_bytes());
        listen(&mut file, &mut front_end, features)?;
        (sectors.write_words(address, &clip)).map_err(|_| error!(Io, "the flash is full"))?;
        address += clip.len() as u32;
    }
    Ok(())
}

/// Takes a second of sound, a chunk at a time, and writes the levels of its features.
fn listen(file: &mut File, front_end: &mut FrontEnd<'_>, levels: &mut [u8]) -> Result {
    let mut levels = levels.iter_mut();
    front_end.reset();
    for _ in 0..SAMPLES / CHUNK {
        let mut bytes = [[0; 2]; CHUNK];
        (file.read_exact(bytes.as_flattened_mut())).map_err(unreadable)?;
        let mut samples = &bytes.map(i16::from_le_bytes)[..];
        while let Some(frame) = front_end.next_frame(&mut samples).map_err(misheard)? {
            for (&feature, level) in frame.iter().zip(&mut levels) {
                *level = LEVELS.level(feature).cast_unsigned();
            }
        }
    }
    Ok(())
}

fn unreadable(_: semihosting::io::Error) -> Error {
    error!(Io, "cannot read the clips")
}

fn misheard(_: demitasse_audio::Error) -> Error {
    error!(Argument, "the front end refused its memory or a sample")
}
