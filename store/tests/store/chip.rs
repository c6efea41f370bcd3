//! Emulated NOR flash that enforces the chip's rules, and whose power can be cut.

use demitasse::Rng;
use embedded_storage::nor_flash::{self, ErrorType, NorFlash, NorFlashErrorKind, ReadNorFlash};

/// What a cut leaves of the word that is being written, or of each word of a sector being erased.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tear {
    /// It reads as before, and must not be written.
    Unchanged,
    /// It reads as if the work were done, and must not be written.
    Finished,
    /// Some of its bits have moved.
    Bits,
    /// Reading it fails, as with ECC.
    Unreadable,
    /// Its cells are on the edge. After each start it reads as finished, or as before.
    Weak,
    /// For an erase, each word has one of the others, or is untouched.
    Mixed,
}

pub const TEARS: [Tear; 6] = [
    Tear::Unchanged,
    Tear::Finished,
    Tear::Bits,
    Tear::Unreadable,
    Tear::Weak,
    Tear::Mixed,
];

#[derive(Clone, Copy, PartialEq)]
enum Word {
    Erased,
    Used,
    Unreadable,
}

#[derive(Clone)]
pub struct Chip<const WORD: usize, const SECTOR: usize, const READ: usize = 1> {
    pub bytes: Vec<u8>,
    words: Vec<Word>,
    /// The offset of each weak word, and its other reading.
    weak: Vec<(usize, [u8; WORD])>,
    /// Without them, a weak word keeps its first reading.
    pub has_weak_cells: bool,
    pub erases: Vec<usize>,
    /// Counts the words written and the sectors erased.
    pub steps: usize,
    cut: Option<(usize, Tear)>,
    is_off: bool,
    rng: Rng,
    pub reads: usize,
    /// The reads with these numbers fail.
    pub failing_reads: std::ops::Range<usize>,
    /// From the read with this number on, every byte is wrong.
    pub noisy_from: usize,
    /// Writes to this byte report success, and leave it erased.
    pub worn: Option<usize>,
}

type Outcome = Result<(), NorFlashErrorKind>;

impl<const WORD: usize, const SECTOR: usize, const READ: usize> Chip<WORD, SECTOR, READ> {
    /// It holds what an earlier program left, so nothing can be written before an erase.
    pub fn new(sectors: usize) -> Self {
        let len = sectors * SECTOR;
        Self {
            bytes: (0..len).map(|at| (at * at / 7) as u8).collect(),
            words: vec![Word::Used; len / WORD],
            weak: Vec::new(),
            has_weak_cells: true,
            erases: vec![0; sectors],
            steps: 0,
            cut: None,
            is_off: false,
            rng: Rng::new(0),
            reads: 0,
            failing_reads: 0..0,
            noisy_from: usize::MAX,
            worn: None,
        }
    }

    /// Cuts the power during the step after `steps` more.
    pub fn cut_after(&mut self, steps: usize, tear: Tear) {
        self.cut = Some((self.steps + steps, tear));
        self.rng = Rng::new((self.steps * 1000 + steps) as u64);
    }

    /// Brings the power back, and tells whether it had gone.
    pub fn restart(&mut self) -> bool {
        self.cut = None;
        for (at, other) in &mut self.weak {
            if self.rng.below(2) == 0 {
                self.bytes[*at..*at + WORD].swap_with_slice(other);
            }
        }
        if !self.has_weak_cells {
            self.weak.clear();
        }
        std::mem::take(&mut self.is_off)
    }

    fn step(&mut self) -> Option<Tear> {
        let tear = self.cut.filter(|cut| cut.0 == self.steps).map(|cut| cut.1);
        self.steps += 1;
        self.is_off = tear.is_some();
        tear
    }

    fn tear(&mut self, at: usize, goal: &[u8], tear: Tear) {
        let word = &mut self.bytes[at..at + WORD];
        self.words[at / WORD] = Word::Used;
        match tear {
            Tear::Unchanged => {}
            Tear::Finished => word.copy_from_slice(goal),
            Tear::Bits => {
                for (byte, goal) in word.iter_mut().zip(goal) {
                    *byte ^= (*byte ^ goal) & self.rng.below(256) as u8;
                }
            }
            Tear::Unreadable => self.words[at / WORD] = Word::Unreadable,
            Tear::Weak => self.weak.push((at, goal.try_into().unwrap())),
            // Rarely, so that parts of records survive.
            Tear::Mixed => {
                if let choice @ 0..4 = self.rng.below(4 * SECTOR / WORD / 3 + 4) {
                    self.tear(at, goal, TEARS[choice]);
                }
            }
        }
    }

    fn check_power(&self) -> Outcome {
        match self.is_off {
            true => Err(NorFlashErrorKind::Other),
            false => Ok(()),
        }
    }
}

impl<const WORD: usize, const SECTOR: usize, const READ: usize> ErrorType
    for Chip<WORD, SECTOR, READ>
{
    type Error = NorFlashErrorKind;
}

impl<const WORD: usize, const SECTOR: usize, const READ: usize> ReadNorFlash
    for Chip<WORD, SECTOR, READ>
{
    const READ_SIZE: usize = READ;

    fn read(&mut self, offset: u32, bytes: &mut [u8]) -> Outcome {
        nor_flash::check_read(self, offset, bytes.len()).unwrap();
        self.check_power()?;
        let (start, end) = (offset as usize, offset as usize + bytes.len());
        assert_eq!(start / SECTOR, (end - 1) / SECTOR);
        self.reads += 1;
        bytes.copy_from_slice(&self.bytes[start..end]);
        let is_torn = self.words[start / WORD..end.div_ceil(WORD)].contains(&Word::Unreadable);
        if is_torn || self.failing_reads.contains(&(self.reads - 1)) {
            bytes.fill(0xA5);
            return Err(NorFlashErrorKind::Other);
        }
        if self.reads > self.noisy_from {
            bytes.iter_mut().for_each(|byte| *byte ^= 4);
        }
        Ok(())
    }

    fn capacity(&self) -> usize {
        self.bytes.len()
    }
}

impl<const WORD: usize, const SECTOR: usize, const READ: usize> NorFlash
    for Chip<WORD, SECTOR, READ>
{
    const WRITE_SIZE: usize = WORD;
    const ERASE_SIZE: usize = SECTOR;

    fn erase(&mut self, from: u32, to: u32) -> Outcome {
        nor_flash::check_erase(self, from, to).unwrap();
        self.check_power()?;
        let sector = from as usize..to as usize;
        assert_eq!(sector.len(), SECTOR);
        self.erases[sector.start / SECTOR] += 1;
        self.weak.retain(|(at, _)| !sector.contains(at));
        match self.step() {
            Some(tear) => (sector.step_by(WORD)).for_each(|at| self.tear(at, &[0xFF; WORD], tear)),
            None => {
                self.words[sector.start / WORD..sector.end / WORD].fill(Word::Erased);
                self.bytes[sector].fill(0xFF);
            }
        }
        self.check_power()
    }

    fn write(&mut self, offset: u32, bytes: &[u8]) -> Outcome {
        nor_flash::check_write(self, offset, bytes.len()).unwrap();
        self.check_power()?;
        let (start, last) = (offset as usize, offset as usize + bytes.len() - 1);
        for unit in [SECTOR, WORD.max(READ).max(256)] {
            assert_eq!(start / unit, last / unit, "a write crosses {unit} bytes");
        }
        let mut words = (start..).step_by(WORD).zip(bytes.chunks(WORD));
        for (at, _) in words.clone() {
            let is_erased = self.words[at / WORD] == Word::Erased;
            assert!(is_erased, "the word at {at} is not erased");
        }
        while let Some((at, word)) = words.next() {
            match self.step() {
                // A chip may program the words of one write together, so all of them can tear.
                Some(Tear::Mixed) => {
                    for (at, word) in [(at, word)].into_iter().chain(words.by_ref()) {
                        let tear = TEARS[self.rng.below(5)];
                        self.tear(at, word, tear);
                    }
                }
                Some(tear) => self.tear(at, word, tear),
                None => self.tear(at, word, Tear::Finished),
            }
            self.check_power()?;
        }
        if let Some(at) = self.worn.filter(|at| (start..=last).contains(at)) {
            self.bytes[at] = 0xFF;
        }
        Ok(())
    }
}
