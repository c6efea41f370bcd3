//! The fixtures, cut short and with bytes changed.

use demitasse::formats::kaldi::Archive;
use demitasse::formats::safetensors::Safetensors;
use demitasse::formats::{Result, npy};
use demitasse::{ErrorKind, Rng};

use crate::{exercise, fixture};

#[test]
fn a_file_cut_anywhere_is_an_error_with_a_place() {
    let check = |name, read: fn(&[u8]) -> Result| {
        let bytes = fixture(name);
        read(&bytes).unwrap();
        for len in 0..bytes.len() {
            let error = read(&bytes[..len]).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Truncated, "{name}, {len}: {error}");
            assert!(error.place().is_some());
        }
    };
    check("f32_v3.npy", |bytes| npy::read(bytes).map(drop));
    check("all.safetensors", |bytes| Safetensors::new(bytes).map(drop));
}

#[test]
fn an_archive_cut_within_an_object_is_an_error() {
    for name in ["kaldiio_binary.ark", "compressed.ark", "kaldiio_text.ark"] {
        let bytes = fixture(name);
        let mut counts = Vec::new();
        for len in 1..=bytes.len() {
            match Archive::new(&bytes[..len]).collect::<Result<Vec<_>>>() {
                Ok(arrays) => counts.push(arrays.len()),
                Err(error) => assert_eq!(error.kind(), ErrorKind::Truncated, "{len}: {error}"),
            }
        }
        // Text is whole with and without its last line end.
        let expected: &[_] = if name.contains("text") {
            &[1, 1, 2, 2, 3, 3]
        } else {
            &[1, 2, 3]
        };
        assert_eq!(counts, expected, "{name}");
    }
}

#[test]
fn changed_bytes_load_or_fail_cleanly() {
    let script = b"a f:2[1:2]\nb f:2[0:3,1:1]\n\xff".to_vec();
    let mut rng = Rng::new(0);
    let mut check = |bytes: Vec<u8>, exercise: fn(&[u8])| {
        exercise(&bytes);
        for _ in 0..200 {
            let mut changed = bytes.clone();
            let other = bytes[rng.below(bytes.len())];
            changed[rng.below(bytes.len())] = [other, rng.next_u32() as u8][rng.below(2)];
            exercise(&changed);
        }
    };
    check(fixture("f64_big_fortran.npy"), exercise::npy);
    check(fixture("bool.npy"), exercise::npy);
    check(fixture("all.safetensors"), exercise::safetensors);
    check(fixture("u32.npy"), exercise::npy);
    check(fixture("plain.npz"), exercise::npz);
    check(fixture("compressed.npz"), exercise::npz);
    check(fixture("iv_binary.ark.gz"), exercise::gzip);
    let index = br#"{"metadata": {}, "weight_map": {"f32": "shard"}}"#;
    check(
        [index, &b"\xff"[..], &fixture("all.safetensors")].concat(),
        |bytes| {
            exercise::checkpoint(bytes, &crate::scratch("formats-damaged"));
        },
    );
    for name in [
        "kaldiio_binary.ark",
        "kaldiio_text.ark",
        "compressed.ark",
        "int_binary.ark",
        "post_binary.ark",
    ] {
        check(fixture(name), exercise::ark);
    }
    for name in [
        "fm_binary.ark",
        "fm_text.ark",
        "iv_binary.ark",
        "dv_binary.ark",
    ] {
        check([script.clone(), fixture(name)].concat(), exercise::scp);
    }
}
