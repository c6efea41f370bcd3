//! Power cuts at every word that is written and every sector that is erased.

use demitasse::Rng;
use demitasse::store::Error;

use crate::chip::{TEARS, Tear};
use crate::{Chip, load, open, state};

/// A device that saves states of one length, and knows which of them may load.
#[derive(Clone)]
struct Device<const WORD: usize, const SECTOR: usize, const READ: usize = 1> {
    chip: Chip<WORD, SECTOR, READ>,
    len: usize,
    attempts: usize,
    /// The last save that succeeded, and those that were cut since. `None` is no save at all.
    allowed: Vec<Option<Vec<u8>>>,
}

impl<const WORD: usize, const SECTOR: usize, const READ: usize> Device<WORD, SECTOR, READ> {
    fn new(sectors: usize, len: usize) -> Self {
        Self {
            chip: Chip::new(sectors),
            len,
            attempts: 0,
            allowed: vec![None],
        }
    }

    /// Starts, and makes some saves until the power goes. Tells whether it did.
    fn run(&mut self, saves: usize, cut: Option<(usize, Tear)>) -> bool {
        if let Some((steps, tear)) = cut {
            self.chip.cut_after(steps, tear);
        }
        let mut store = open(&mut self.chip);
        let outcome = (0..saves).try_for_each(|_| {
            self.attempts += 1;
            let state = state(self.attempts, self.len);
            let outcome = store.save_bytes(&[&state]);
            if outcome.is_ok() {
                self.allowed.clear();
            }
            self.allowed.push(Some(state));
            outcome
        });
        let was_cut = self.chip.restart();
        match outcome {
            Ok(()) => assert!(!was_cut),
            Err(error) => assert!(was_cut && matches!(error, Error::Write(_) | Error::Erase(_))),
        }
        let loaded = load(&mut self.chip, self.len).unwrap();
        assert!(self.allowed.contains(&loaded), "{cut:?}: {loaded:?}");
        was_cut
    }

    /// Gives `f` the device as each possible cut of some saves leaves it, and counts those.
    fn each_cut(&self, saves: usize, tears: &[Tear], mut f: impl FnMut(Self)) -> usize {
        let mut whole = self.clone();
        whole.run(saves, None);
        let steps = whole.chip.steps - self.chip.steps;
        for step in 0..steps {
            for &tear in tears {
                let mut device = self.clone();
                assert!(device.run(saves, Some((step, tear))));
                f(device);
            }
        }
        steps * tears.len()
    }

    /// The saves go round the partition, so they meet what older ones have left.
    fn survives_a_cut(&self, saves: usize) {
        let cuts = self.each_cut(saves, &TEARS, |mut device| {
            device.run(1, None);
        });
        assert!(cuts > saves * self.len / WORD * TEARS.len());
    }

    fn survives_two_cuts(&self, saves: usize) {
        self.each_cut(saves, &TEARS, |once| {
            once.each_cut(1, &TEARS, |mut twice| {
                twice.run(1, None);
            });
        });
    }
}

#[test]
fn saves_that_share_sectors_survive_a_cut() {
    Device::<1, 128>::new(2, 7).survives_a_cut(5);
    Device::<4, 256, 4>::new(3, 21).survives_a_cut(10);
    Device::<2, 256, 8>::new(2, 21).survives_a_cut(7);
}

#[test]
fn saves_that_span_sectors_survive_a_cut() {
    Device::<8, 64>::new(7, 100).survives_a_cut(6);
    Device::<32, 384>::new(5, 600).survives_a_cut(4);
    Device::<512, 512, 16>::new(7, 700).survives_a_cut(4);
    // The checksum ends a sector, and the seal is alone in the next.
    Device::<4, 64>::new(4, 12).survives_a_cut(4);
}

#[test]
fn saves_that_share_sectors_survive_a_second_cut() {
    Device::<32, 256>::new(2, 12).survives_two_cuts(7);
}

#[test]
fn saves_that_span_sectors_survive_a_second_cut() {
    Device::<32, 64>::new(5, 40).survives_two_cuts(4);
}

#[test]
fn a_device_with_a_failing_supply_keeps_its_last_save() {
    fn live<const WORD: usize, const SECTOR: usize>(sectors: usize, len: usize) {
        let (mut device, mut rng) = (Device::<WORD, SECTOR>::new(sectors, len), Rng::new(1));
        device.chip.has_weak_cells = false;
        let steps = 2 * (len + 100) / WORD;
        for _ in 0..1000 {
            let cut = (rng.below(steps), TEARS[rng.below(TEARS.len())]);
            device.run(3, Some(cut));
        }
    }
    live::<16, 256>(2, 10);
    live::<16, 256>(5, 10);
    live::<32, 64>(4, 40);
    live::<32, 64>(9, 70);
}

#[test]
fn what_a_cut_save_left_never_completes_a_later_one() {
    // The first attempt gets as far as its seal. The next takes its header away, so the third has
    // the same number, and the same bytes in the first sector.
    let mut device = Device::<32, 64>::new(4, 40);
    device.run(1, None);
    device.run(1, Some((5, Tear::Unchanged)));
    device.run(1, Some((0, Tear::Finished)));
    let has_old_state = |chip: &Chip<32, 64>| chip.bytes[192..216] == state(2, 40)[16..];
    assert!(has_old_state(&device.chip));
    device.each_cut(1, &TEARS, |third| {
        let has_header = third.chip.bytes[128..].starts_with(b"DMTS");
        assert!(!(has_header && has_old_state(&third.chip)));
    });
}

#[test]
fn a_store_goes_on_after_a_write_that_failed() {
    use std::cell::RefCell;

    use demitasse::store::{Flash, FlashError, Store};

    /// A driver that recovers by itself, so that one store sees the failure and what follows.
    struct Recovering<'a>(&'a RefCell<Chip<4, 256>>);

    impl Flash for Recovering<'_> {
        fn word_size(&self) -> usize {
            4
        }
        fn sector_size(&self) -> usize {
            256
        }
        fn end(&self) -> usize {
            512
        }
        fn read_words(&mut self, address: u32, bytes: &mut [u8]) -> Result<(), FlashError> {
            self.0.borrow_mut().read_words(address, bytes)
        }
        fn write_words(&mut self, address: u32, bytes: &[u8]) -> Result<(), FlashError> {
            self.0.borrow_mut().write_words(address, bytes)
        }
        fn erase_sector(&mut self, address: u32) -> Result<(), FlashError> {
            self.0.borrow_mut().erase_sector(address)
        }
    }

    for (step, tear) in (0..16).flat_map(|step| TEARS.map(|tear| (step, tear))) {
        let chip = RefCell::new(Chip::new(2));
        let mut store = Store::new(Recovering(&chip), 0..512, crate::MODEL).unwrap();
        store.save_bytes(&[&state(1, 8)]).unwrap();
        chip.borrow_mut().cut_after(step, tear);
        assert!(matches!(
            store.save_bytes(&[&state(2, 8)]),
            Err(Error::Write(_))
        ));
        chip.borrow_mut().restart();
        store.save_bytes(&[&state(3, 8)]).unwrap();
        assert_eq!(load(&mut *chip.borrow_mut(), 8), Ok(Some(state(3, 8))));
    }
}
