// A device around the Rust of docs/learning.md. It takes the files of its clips and of its flash, learns,
// and prints the first clip's scores.

use std::{env, fs};

use embedded_storage::nor_flash::{ErrorType, NorFlash, NorFlashErrorKind, ReadNorFlash};

include!("manual.rs");

struct Chip {
    bytes: Vec<u8>,
    /// How many more words and erases are finished. The power goes during the next.
    power: usize,
}

type Outcome = Result<(), NorFlashErrorKind>;

impl Chip {
    fn change(&mut self, at: usize, goal: &[u8]) -> Outcome {
        let done = goal.len() / if self.power == 0 { 2 } else { 1 };
        self.bytes[at..][..done].copy_from_slice(&goal[..done]);
        self.power = self.power.checked_sub(1).ok_or(NorFlashErrorKind::Other)?;
        Ok(())
    }
}

impl ErrorType for Chip {
    type Error = NorFlashErrorKind;
}

impl ReadNorFlash for Chip {
    const READ_SIZE: usize = 1;

    fn read(&mut self, at: u32, bytes: &mut [u8]) -> Outcome {
        bytes.copy_from_slice(&self.bytes[at as usize..][..bytes.len()]);
        Ok(())
    }

    fn capacity(&self) -> usize {
        self.bytes.len()
    }
}

impl NorFlash for Chip {
    const WRITE_SIZE: usize = 16;
    const ERASE_SIZE: usize = 1024;

    fn erase(&mut self, from: u32, _: u32) -> Outcome {
        self.change(from as usize, &[0xFF; 1024])
    }

    fn write(&mut self, at: u32, bytes: &[u8]) -> Outcome {
        assert!(self.bytes[at as usize..][..bytes.len()].iter().all(|&it| it == 0xFF));
        let mut words = (at as usize..).step_by(16).zip(bytes.chunks(16));
        words.try_for_each(|(at, word)| self.change(at, word))
    }
}

fn main() {
    let [clips, flash] = [1, 2].map(|place| env::args().nth(place).unwrap());
    let levels = Vec::from_iter(fs::read(clips).unwrap().into_iter().map(u8::cast_signed));
    let examples = Vec::from_iter(levels.as_chunks().0.iter().copied().zip([2, 0, 1]));
    let (state, work) = (&mut { State::ZEROED }, &mut { Work::ZEROED });
    let mut chip = Chip {
        bytes: fs::read(&flash).unwrap(),
        power: usize::MAX,
    };
    let mut store = start(&mut chip, state).unwrap();
    println!("{:?}", store.load(state));
    assert!(learn(&mut store, state, work, &examples));
    fs::write(flash, &chip.bytes).unwrap();

    let old = *state.bytes();
    start(&mut chip, state).unwrap();
    let [a, b, c] = hear(state, work, &examples[0].0).unwrap();
    println!("{a} {b} {c}");

    kws::train(state, work, &examples[0].0, &[1], 0.5, 0.25).unwrap();
    let new = *state.bytes();
    for power in 0.. {
        let (bytes, loaded) = (chip.bytes.clone(), &mut { State::ZEROED });
        let mut chip = Chip { bytes, power };
        let outcome = start(&mut chip, loaded).unwrap().save(state);
        start(&mut chip, loaded).unwrap();
        if outcome.is_ok() {
            return assert!(*loaded.bytes() == new && power > kws::SAVE_BYTES / 16);
        }
        assert!([old, new].contains(loaded.bytes()));
    }
}
