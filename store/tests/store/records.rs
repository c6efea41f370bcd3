//! What is refused, how wear spreads, and the format itself.

use demitasse::ErrorKind;
use demitasse::store::{Error, Store};

use crate::{Chip, MODEL, load, open, state};

/// Four sectors, with these saves of 100 bytes.
fn saved(saves: usize) -> Chip<4, 256> {
    let mut chip = Chip::new(4);
    for number in 1..=saves {
        open(&mut chip).save_bytes(&[&state(number, 100)]).unwrap();
    }
    chip
}

/// zlib's, a bit at a time.
fn crc32(bytes: &[u8]) -> [u8; 4] {
    let bits = bytes
        .iter()
        .flat_map(|byte| (0..8).map(move |bit| byte >> bit & 1));
    let crc = bits.fold(!0u32, |crc, bit| match crc & 1 == bit.into() {
        true => crc >> 1,
        false => crc >> 1 ^ 0xEDB8_8320,
    });
    (!crc).to_le_bytes()
}

/// Changes four bytes of the header that starts `record`, and mends its checksum.
fn set_field(record: &mut [u8], offset: usize, value: u32) {
    record[offset..][..4].copy_from_slice(&value.to_le_bytes());
    let checksum = crc32(&record[..44]);
    record[44..48].copy_from_slice(&checksum);
}

#[test]
fn a_record_is_as_the_manual_says() {
    assert_eq!(crc32(b"123456789"), 0xCBF4_3926u32.to_le_bytes());
    let mut chip = Chip::<8, 256>::new(3);
    let mut store = Store::new(&mut chip, 256..768, b"a").unwrap();
    store.save_bytes(&[b"first"]).unwrap();
    store.save_bytes(&[b"sec", b"", b"ond"]).unwrap();

    let mut record = b"DMTS".to_vec();
    record.extend(
        [1, 8, 256, 512, 72, 2, 1, 6]
            .map(u32::to_le_bytes)
            .as_flattened(),
    );
    record.extend(0xAF63_DC4C_8601_EC8Cu64.to_le_bytes());
    record.extend(crc32(&record));
    record.extend(b"second");
    record.extend(crc32(b"\x02\0\0\0second"));
    record.extend([0xFF; 6]);
    record.extend([2, 0, 0, 0, 0xFF, 0xFF, 0xFF, 0xFF]);
    assert_eq!(chip.bytes[256 + 72..][..72], record);
    assert_eq!(chip.erases, [0, 1, 0]);
}

#[test]
fn parts_of_any_lengths_come_back() {
    for len in [0, 1, 459, 460, 461, 464, 1500] {
        let (mut chip, state) = (Chip::<4, 1024, 4>::new(4), state(1, len));
        let (start, end) = state.split_at(len / 3);
        open(&mut chip).save_bytes(&[start, end]).unwrap();
        let mut loaded = vec![0; len];
        let (start, end) = loaded.split_at_mut(len / 2);
        assert_eq!(open(&mut chip).load_bytes(&mut [start, end]), Ok(true));
        assert_eq!(loaded, state);
    }
}

#[test]
fn flash_with_no_save_is_no_error() {
    let mut chip = saved(0);
    assert_eq!(load(&mut chip, 100), Ok(None));
    for byte in [0, 0xFF] {
        chip.bytes.fill(byte);
        assert_eq!(load(&mut chip, 100), Ok(None));
    }
}

#[test]
fn wear_is_even_and_small_saves_share_an_erase() {
    for (len, saves_a_start, erases) in [(8, 700, 175), (8, 1, 700), (600, 700, 2100)] {
        let mut chip = Chip::<4, 256>::new(7);
        for _ in 0..700 / saves_a_start {
            let mut store = open(&mut chip);
            (0..saves_a_start).for_each(|it| store.save_bytes(&[&state(it, len)]).unwrap());
        }
        assert_eq!(chip.erases, [erases / 7; 7]);
    }
}

#[test]
fn state_of_another_model_or_length_is_refused_and_can_be_replaced() {
    let mut chip = saved(2);
    assert_eq!(load(&mut chip, 99), Err(Error::OtherLength(100)));
    assert_eq!(load(&mut chip, 101), Err(Error::OtherLength(100)));

    let mut other = Store::new(&mut chip, 0..1024, b"keywordz").unwrap();
    let mut bytes = [0; 100];
    assert_eq!(other.load_bytes(&mut [&mut bytes]), Err(Error::OtherModel));
    assert_eq!(bytes, [0; 100]);
    other.save_bytes(&[&[1; 300]]).unwrap();
    // The first model's older saves are still there, and must not come back.
    assert_eq!(load(&mut chip, 100), Err(Error::OtherModel));
}

#[test]
fn a_later_version_is_refused_and_can_be_replaced() {
    let mut chip = saved(2);
    set_field(&mut chip.bytes[256..], 4, 2);
    assert_eq!(load(&mut chip, 100), Err(Error::OtherVersion(2)));
    open(&mut chip).save_bytes(&[&state(3, 100)]).unwrap();
    assert_eq!(load(&mut chip, 100), Ok(Some(state(3, 100))));
}

#[test]
fn a_partition_that_shrank_gives_no_stale_save() {
    let mut chip = saved(4);
    let mut smaller = Store::new(&mut chip, 0..768, MODEL).unwrap();
    let mut bytes = [0; 100];
    assert_eq!(
        smaller.load_bytes(&mut [&mut bytes]),
        Err(Error::OtherGeometry)
    );
    smaller.save_bytes(&[&[5; 100]]).unwrap();
    assert_eq!(
        (smaller.load_bytes(&mut [&mut bytes]), bytes),
        (Ok(true), [5; 100])
    );
}

#[test]
fn a_partition_that_shrank_replaces_a_save_too_long_to_spare() {
    for sectors in [4, 5] {
        let mut chip = Chip::<4, 256>::new(8);
        open(&mut chip).save_bytes(&[&state(1, 900)]).unwrap();
        let mut smaller = Store::new(&mut chip, 0..sectors * 256, MODEL).unwrap();
        for byte in 1..4 {
            let mut bytes = [0; 300];
            smaller.save_bytes(&[&[byte; 300]]).unwrap();
            assert_eq!(smaller.load_bytes(&mut [&mut bytes]), Ok(true));
            assert_eq!(bytes, [byte; 300]);
        }
    }
}

#[test]
fn the_last_number_is_used_and_then_saves_are_refused() {
    let mut chip = saved(2);
    set_field(&mut chip.bytes[256..], 24, u32::MAX - 2);
    open(&mut chip).save_bytes(&[&state(3, 100)]).unwrap();
    let steps = chip.steps;
    let outcome = open(&mut chip).save_bytes(&[&state(4, 100)]);
    assert_eq!((outcome, chip.steps), (Err(Error::Exhausted), steps));
    assert_eq!(load(&mut chip, 100), Ok(Some(state(3, 100))));
}

#[test]
fn sizes_that_cannot_work_are_refused_before_any_write() {
    let mut chip = saved(1);
    for (start, end) in [(0, 256), (4, 516), (0, 600), (512, 1280), (512, 0), (0, 0)] {
        let error = Store::new(&mut chip, start..end, MODEL).err();
        assert_eq!(error, Some(Error::Partition));
    }
    let error = Store::new(Chip::<1024, 1024>::new(2), 0..2048, MODEL).err();
    assert_eq!(error, Some(Error::Flash));
    let error = Store::new(Chip::<12, 48>::new(2), 0..96, MODEL).err();
    assert_eq!(error, Some(Error::Flash));

    let steps = chip.steps;
    let error = open(&mut chip).save_bytes(&[&[0; 457]]).unwrap_err();
    assert_eq!((error, chip.steps), (Error::TooLarge(1536), steps));
    assert!(
        error
            .to_string()
            .ends_with("enlarge the partition to 1536 bytes")
    );
    (0..3).for_each(|_| open(&mut chip).save_bytes(&[&[0; 456]]).unwrap());
}

#[test]
fn any_flipped_bit_of_the_last_save_gives_the_one_before() {
    let chip = saved(2);
    for bit in 8 * 256..8 * (256 + 156) {
        let mut chip = chip.clone();
        chip.bytes[bit / 8] ^= 1 << (bit % 8);
        assert_eq!(load(&mut chip, 100), Ok(Some(state(1, 100))), "{bit}");
    }
}

#[test]
fn a_weak_seal_leads_back_one_save_and_never_two() {
    let mut chip = Chip::<4, 256>::new(2);
    let mut store = open(&mut chip);
    (1..3).for_each(|number| store.save_bytes(&[&state(number, 8)]).unwrap());
    open(&mut chip).save_bytes(&[&state(3, 8)]).unwrap();
    let (second_state, second_seal, third_seal) = (64 + 48, 64 + 60, 256 + 60);
    // The last is what a fourth save leaves if it saw the third's seal, and is cut in its erase.
    for (erased, expected) in [(third_seal, 2), (second_seal, 2), (second_state, 3)] {
        chip.bytes[erased] = 0xFF;
        assert_eq!(load(&mut chip, 8), Ok(Some(state(expected, 8))));
    }
}

#[test]
fn a_store_whose_saves_have_all_decayed_says_so_and_goes_on() {
    let mut chip = saved(2);
    chip.bytes[60] ^= 1;
    chip.bytes[256 + 60] ^= 1;
    assert_eq!(load(&mut chip, 100), Err(Error::Damaged));
    open(&mut chip).save_bytes(&[&state(3, 100)]).unwrap();
    assert_eq!(load(&mut chip, 100), Ok(Some(state(3, 100))));
}

#[test]
fn a_save_to_worn_flash_fails_and_spares_the_last() {
    for worn in [256, 256 + 50, 256 + 148, 256 + 152] {
        let mut chip = saved(1);
        chip.worn = Some(worn);
        let outcome = open(&mut chip).save_bytes(&[&state(2, 100)]);
        assert_eq!(outcome, Err(Error::NotKept));
        assert_eq!(load(&mut chip, 100), Ok(Some(state(1, 100))));
    }
}

#[test]
fn reads_that_fail_never_give_wrong_state() {
    let mut chip = saved(2);
    chip.reads = 0;
    load(&mut chip, 100).unwrap();
    let reads = std::mem::take(&mut chip.reads);
    for read in 0..reads {
        let mut glitching = chip.clone();
        glitching.failing_reads = read..read + 2;
        assert_eq!(load(&mut glitching, 100), Ok(Some(state(2, 100))));
    }

    // The last read is the one that copies.
    let (mut failing, mut noisy) = (chip.clone(), chip.clone());
    (failing.failing_reads, noisy.noisy_from) = (reads - 1..usize::MAX, reads - 1);
    assert_eq!(load(&mut failing, 100), Err(Error::Interrupted));
    assert_eq!(load(&mut noisy, 100), Err(Error::Interrupted));
    assert_eq!(Error::Interrupted.cause().kind(), ErrorKind::Io);

    let steps = chip.steps;
    chip.failing_reads = 0..usize::MAX;
    assert_eq!(load(&mut chip, 100), Err(Error::Read));
    assert_eq!(open(&mut chip).save_bytes(&[&[0; 100]]), Err(Error::Read));
    assert_eq!(chip.steps, steps);
}
