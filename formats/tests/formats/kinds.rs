//! Whichever reader gets a file of another kind says what the file is.

use std::fs;

use demitasse::formats::kaldi::{Archive, Entry, Fetcher};
use demitasse::formats::npz::Npz;
use demitasse::formats::{Checkpoint, FileKind, npy};

use crate::*;

/// The start of a zip whose first member has that name.
fn zip_start(name: &str) -> Vec<u8> {
    let len = [name.len() as u8, 0, 0, 0];
    [
        b"PK\x03\x04\0\0\x08\x08",
        &[0; 18][..],
        &len,
        name.as_bytes(),
    ]
    .concat()
}

#[test]
fn every_reader_names_a_file_of_another_kind() -> Result {
    use FileKind::*;
    let folder = empty_folder("formats-kinds");
    let index = br#"{ "metadata": {"total_size": 4}, "weight_map": {} }"#;
    for (bytes, kind, text) in [
        (
            fixture("all.safetensors"),
            Some(Safetensors),
            "a safetensors file",
        ),
        (index.to_vec(), Some(ShardIndex), "Checkpoint::open"),
        (fixture("f32.npy"), Some(Npy), "an .npy file"),
        (b"PKL\x80\x04\x95\0\0\0\0".to_vec(), None, "kaldiio"),
        (
            [&b"feats.ark"[..], &[0; 248], b"ustar\0"].concat(),
            None,
            "a tar archive",
        ),
        (fixture("plain.npz"), Some(Npz), "an .npz file"),
        (
            fixture("iv_binary.ark.gz"),
            Some(Gzip),
            "Bytes::read_unpacked",
        ),
        (
            fixture("fm_binary.ark"),
            Some(KaldiArchive),
            "a whole Kaldi archive",
        ),
        (
            fixture("fm_text.ark"),
            Some(KaldiArchive),
            "a whole Kaldi archive",
        ),
        (
            fixture("iv_text.ark"),
            Some(KaldiArchive),
            "a whole Kaldi archive",
        ),
        (fixture("fm_text.scp"), Some(KaldiScript), "a Kaldi script"),
        (
            fixture("fm_binary.ark")[2..].to_vec(),
            Some(KaldiObject),
            "Entry::new",
        ),
        (
            b"RIFF\x24\x0c\0\0WAVEfmt \x10\0\0\0".to_vec(),
            None,
            "WAV audio",
        ),
        (b"fLaC\0\0\0\x22\x10\0".to_vec(), None, "FLAC"),
        (
            zip_start("model/data.pkl"),
            None,
            "safetensors.torch.save_file",
        ),
        (
            b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.".to_vec(),
            None,
            "torch.save",
        ),
        (b"\x89HDF\r\n\x1a\n\0\0".to_vec(), None, "HDF5"),
        (b"\xfd7zXZ\0\0\x04\xe6\xd6".to_vec(), None, "xz"),
        (
            b"version https://git-lfs.github.com/spec/v1\n".to_vec(),
            None,
            "git lfs pull",
        ),
        (b"<!doctype html>\n<html>".to_vec(), None, "a web page"),
        (b"{\n  \"n_embd\": 768\n}".to_vec(), None, "JSON"),
    ] {
        match FileKind::of(&bytes) {
            Ok(found) => assert_eq!(Some(found), kind),
            error => assert!(
                kind.is_none()
                    && assert_fails(error, ErrorKind::Format, text)
                        .name()
                        .is_none()
            ),
        }
        let path = folder.join("file");
        fs::write(&path, &bytes)?;
        let entry = Entry::new("u1", path.to_str().unwrap())?;
        let readers: [(&[FileKind], Result); 7] = [
            (&[Safetensors], crate::Safetensors::new(&bytes).map(drop)),
            (
                &[Safetensors, ShardIndex, Gzip],
                Checkpoint::open(&path).map(drop),
            ),
            (&[Npy], npy::read(&bytes).map(drop)),
            (&[Npz], self::Npz::new(&bytes).map(drop)),
            (
                &[KaldiArchive],
                Archive::new(&bytes).next().unwrap().map(drop),
            ),
            (&[KaldiObject], entry.read(&bytes).map(drop)),
            (&[KaldiObject], Fetcher::new().fetch(&entry).map(drop)),
        ];
        for (own, result) in readers {
            if kind.is_none_or(|kind| !own.contains(&kind)) {
                assert_fails(result, ErrorKind::Format, text);
            }
        }
    }
    Ok(())
}

#[test]
fn an_offset_into_audio_or_gzip_says_so() -> Result {
    let wavs = b"u1 RIFF\x24\x0c\0\0WAVEfmt \x10\0\0\0";
    assert_fails(
        Entry::new("u1", "f:3")?.read(wavs),
        ErrorKind::Format,
        "WAV",
    );
    assert_fails(Archive::new(wavs).next().unwrap(), ErrorKind::Format, "WAV");
    let location = format!("{}:2", fixtures().join("iv_binary.ark.gz").display());
    assert_fails(
        Fetcher::new().fetch(&Entry::new("a", &location)?),
        ErrorKind::Format,
        "gzip",
    );
    Ok(())
}

#[test]
fn a_pickled_npy_says_how_to_save_it() {
    assert_fails(
        npy::read(&fixture("dict.npy")),
        ErrorKind::Unsupported,
        "numpy.savez(path, **arrays)",
    );
}
