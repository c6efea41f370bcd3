//! Reading a copy of the flash on the host.

use demitasse::ErrorKind;
use demitasse::store::{Dump, Store};

use crate::chip::Tear;
use crate::{Chip, MODEL, load, open, state};

#[test]
fn the_last_save_is_found_in_a_partition_or_in_the_whole_chip() {
    let (mut chip, mut wrapped) = (Chip::<8, 128>::new(12), 0);
    for number in 1..10 {
        let mut store = Store::new(&mut chip, 384..1280, MODEL).unwrap();
        store.save_bytes(&[&state(number, 300)]).unwrap();
        for flash in [&chip.bytes[..], &chip.bytes[384..1280], &chip.bytes[3..]] {
            let dump = Dump::new(flash).unwrap();
            assert_eq!(dump.state().concat(), state(number, 300));
            assert!(dump.is_of(MODEL) && !dump.is_of(b"other"));
            wrapped += dump.state()[1].len();
        }
    }
    assert!(wrapped > 0);
}

#[test]
fn after_a_cut_it_is_the_save_that_the_device_loads() {
    for step in 0..110 {
        let mut chip = Chip::<4, 256>::new(2);
        chip.cut_after(step, Tear::Bits);
        let mut store = open(&mut chip);
        let outcome = (1..9).try_for_each(|number| store.save_bytes(&[&state(number, 8)]));
        assert!(outcome.is_err() && chip.restart());
        let dumped = Dump::new(&chip.bytes)
            .ok()
            .map(|dump| dump.state().concat());
        assert_eq!(Ok(dumped), load(&mut chip, 8));
    }
}

#[test]
fn a_dump_that_is_empty_short_or_ambiguous_is_refused() {
    let kind = |flash: &[u8]| Dump::new(flash).unwrap_err().kind();
    let mut chip = Chip::<4, 256>::new(4);
    assert_eq!([kind(&[]), kind(&chip.bytes)], [ErrorKind::NotFound; 2]);

    for partition in [0..512, 0..512, 512..1024] {
        let mut store = Store::new(&mut chip, partition, MODEL).unwrap();
        store.save_bytes(&[b"state"]).unwrap();
    }
    assert_eq!(kind(&chip.bytes[..511]), ErrorKind::Truncated);
    assert_eq!(kind(&chip.bytes[1..512]), ErrorKind::Truncated);
    assert_eq!(kind(&chip.bytes), ErrorKind::Format);
}
