//! The files that the firmware works from, and a rehearsal of its run on the host.

use std::path::Path;

use demitasse::formats::kaldi::{Form, Writer};
use demitasse::formats::safetensors::Safetensors;
use demitasse::formats::{self, Bytes, NewFile};
use demitasse::{Arena, Context, Portable, Tables};

use crate::adaptation::{self, Clips, RECORD_BYTES};
use crate::corpus::{Clip, Corpus};
use crate::model::{BINS, FRAMES};
use crate::{Result, stored, training};

/// Trains on the other speakers, and writes that model and this speaker's clips into `folder`.
pub fn prepare(corpus: &Corpus, speaker: &str, folder: &Path, seed: u64) -> Result {
    let [others, enrol, test] = corpus.leave_out(speaker)?;
    say!(
        "{} clips of other speakers to train on; of {speaker}, {} to adapt on and {} to test",
        others.len(),
        enrol.len(),
        test.len()
    );
    // With no heap, the firmware can copy the words to its result only as the file spells them.
    if corpus
        .words
        .concat()
        .contains(|c| matches!(c, '"' | '\\' | ..' '))
    {
        return Err("the firmware takes no word with a quote or a backslash".into());
    }
    std::fs::create_dir_all(folder)?;
    save_clips(&folder.join("enrol.ark"), &enrol)?;
    save_clips(&folder.join("test.ark"), &test)?;
    let model = training::train(&others, corpus.words.len(), seed)?;
    stored::save(&folder.join("model.safetensors"), &model, &corpus.words)
}

fn save_clips(path: &Path, clips: &[&Clip]) -> Result {
    let mut file = NewFile::create(path)?;
    let mut writer = Writer::new(&mut file, Form::Binary);
    for (index, clip) in clips.iter().enumerate() {
        if clip.word > 999 || index > 9999 {
            return Err("the firmware takes at most 1,000 words and 10,000 clips".into());
        }
        let frames =
            demitasse::context().from_slice(clip.features.as_flattened(), [FRAMES, BINS])?;
        writer.write(&format!("{:03}-{index:04}", clip.word), &frames)?;
    }
    Ok(file.commit()?)
}

impl Clips for Bytes {
    fn count(&self) -> usize {
        self.len() / RECORD_BYTES
    }

    fn read(
        &mut self,
        index: usize,
        f: &mut dyn FnMut(&[u8]) -> formats::Result<i32>,
    ) -> formats::Result<i32> {
        f(&self.as_chunks::<RECORD_BYTES>().0[index])
    }
}

/// Does what the firmware does, with the same kernels, and tells how much memory that takes.
pub fn adapt(folder: &Path) -> Result {
    let flash = Bytes::read(folder.join("model.safetensors"))?;
    let mut enrol = Bytes::read(folder.join("enrol.ark"))?;
    let mut test = Bytes::read(folder.join("test.ark"))?;

    let (mut tables, mut bytes) = (Tables::<16384>::new(), vec![0; 1 << 20]);
    let arena = Arena::new(&mut bytes);
    let ctx = Context::new(&mut tables, &Portable, &arena)?;
    let file = Safetensors::new(&flash)?;
    let mut model = adaptation::attach(&ctx, &file)?;

    let before = adaptation::accuracy(&ctx, &model, &mut test)?;
    say!("accuracy before: {before:.3}");
    adaptation::adapt(&ctx, &mut model, &mut enrol)?;
    let after = adaptation::accuracy(&ctx, &model, &mut test)?;
    say!("accuracy after: {after:.3}");
    say!("table peak: {}", ctx.usage().peak_on_32_bits());
    say!("arena peak: {}", arena.peak());

    let adapted = folder.join("adapted.safetensors");
    stored::save(&adapted, &model, &stored::words(&file)?)
}
