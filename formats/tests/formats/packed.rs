//! gzip and `.npz`.

use std::fs;

use demitasse::formats::kaldi::Archive;
use demitasse::formats::npz::{self, Npz};
use demitasse::formats::{Bytes, Named, npy, safetensors};

use crate::*;

#[test]
fn gzipped_files_are_read_even_when_joined() -> Result {
    let (folder, x) = (empty_folder("formats-gzip"), sample(DType::F32, DIMS));
    let packed = fixture("iv_binary.ark.gz");
    for (bytes, count) in [
        (packed.clone(), 3),
        (packed.repeat(2), 6),
        (fixture("iv_binary.ark"), 3),
    ] {
        fs::write(folder.join("ali.1.gz"), bytes)?;
        let bytes = Bytes::read_unpacked(folder.join("ali.1.gz"))?;
        let arrays = Archive::new(&bytes).collect::<Result<Vec<_>>>()?;
        assert_eq!(arrays.len(), count);
        assert_holds(&arrays[count - 3], &sample(DType::I32, &[5]));
    }
    fs::write(folder.join("x.gz"), gzip(&fixture("f32.npy")))?;
    assert_same(&npy::load(folder.join("x.gz"), context())?, &x);
    fs::write(folder.join("x.gz"), gzip(&fixture("all.safetensors")))?;
    let loaded = x.zeros_like()?;
    safetensors::load(folder.join("x.gz"), &Named([("f32", &loaded)]))?;
    assert_same(&loaded, &x);
    Ok(())
}

#[test]
fn a_packed_file_that_is_cut_or_changed_is_an_error() -> Result {
    let mut packed = fixture("iv_binary.ark.gz");
    for len in 1..packed.len() {
        assert_fails(
            Bytes::gunzip(&packed[..len], 1000),
            ErrorKind::Truncated,
            "cut short",
        );
    }
    *packed.iter_mut().nth_back(5).unwrap() ^= 1;
    assert_fails(Bytes::gunzip(&packed, 1000), ErrorKind::Format, "damaged");

    let mut zip = fixture("plain.npz");
    assert_fails(Npz::new(&zip[..300]), ErrorKind::Truncated, "cut short");
    // An element of the first array.
    zip[200] ^= 1;
    let file = Npz::new(&zip)?;
    assert_fails(
        file.get("x"),
        ErrorKind::Format,
        "\"x\": npz: the file is damaged",
    );
    assert!(file.get("layer/é").is_ok());
    Ok(())
}

#[test]
fn unpacking_stops_at_the_limit() -> Result {
    let packed = gzip(&[0; 100_000]);
    assert_eq!(Bytes::gunzip(&packed, 100_000)?.len(), 100_000);
    // The damage at its end is never reached.
    let bomb = [packed.repeat(50), vec![0xff; 20]].concat();
    assert_fails(
        Bytes::gunzip(&bomb, 99_999),
        ErrorKind::Overflow,
        "over 99999 bytes",
    );

    let (zeros, mut zip) = (context().zeros([10_000])?, Vec::new());
    npz::write_compressed(&mut zip, &Named([("a", &zeros), ("b", &zeros)]))?;
    assert_eq!(Npz::with_limit(&zip, 80_256)?.names().len(), 2);
    assert_fails(
        Npz::with_limit(&zip, 80_255),
        ErrorKind::Overflow,
        "with_limit",
    );

    // The list of members may claim any size.
    let size = zip
        .array_windows()
        .position(|it| it == b"PK\x01\x02")
        .unwrap()
        + 24;
    zip[size..][..4].copy_from_slice(&(1u32 << 30).to_le_bytes());
    assert_fails(Npz::new(&zip), ErrorKind::Overflow, "over 268435456 bytes");
    zip[size..][..4].copy_from_slice(&200u32.to_le_bytes());
    assert_fails(Npz::new(&zip)?.get("a"), ErrorKind::Format, "damaged");
    Ok(())
}

#[test]
fn numpys_npz_files_are_read() -> Result {
    for name in ["plain.npz", "compressed.npz"] {
        let bytes = fixture(name);
        let file = Npz::new(&bytes)?;
        assert!(file.names().take(2).eq(["x", "layer/é"]));
        assert!(file.get("x")?.is_borrowable());
        assert_holds(&file.get("x")?, &sample(DType::F32, DIMS));
        assert_holds(&file.get("layer/é")?, &sample(DType::I64, &[5]));
        assert_fails(file.get("y"), ErrorKind::NotFound, "\"y\"");

        let wider = sample(DType::F64, DIMS).zeros_like()?;
        npz::load(fixtures().join(name), &Named([("x", &wider)]))?;
        assert_same(&wider, &sample(DType::F64, DIMS));
    }
    let bytes = fixture("plain.npz");
    let file = Npz::new(&bytes)?;
    assert_eq!(file.get("words")?.dims(), [2]);
    assert_fails(
        file.get("words")?.to_tensor(context()),
        ErrorKind::Unsupported,
        "<U5",
    );
    Ok(())
}

#[test]
fn written_npz_files_read_back() -> Result {
    let scalar = sample(DType::F32, &[]);
    let mut tensors = vec![("dense/kernel:0", scalar.clone()), ("é", scalar.clone())];
    tensors.extend(
        DType::ALL
            .iter()
            .map(|&dtype| (dtype.name(), view(dtype, DIMS))),
    );
    let (module, folder) = (Named(tensors.clone()), scratch("formats-written"));
    npz::save(folder.join("plain.npz"), &module)?;
    npz::save_compressed(folder.join("compressed.npz"), &module)?;
    for name in ["plain.npz", "compressed.npz"] {
        let bytes = Bytes::read(folder.join(name))?;
        let file = Npz::new(&bytes)?;
        for (name, tensor) in &tensors {
            assert_holds(&file.get(name)?, tensor);
        }
    }

    let mut bytes = Vec::new();
    for name in ["../x", "/x", "a\\b", "a\0b", "é:0"] {
        let refused = npz::write(&mut bytes, &Named([("ok", &scalar), (name, &scalar)]));
        assert_fails(refused, ErrorKind::Argument, "in a zip");
    }
    let twice = npz::write(&mut bytes, &Named([("x", &scalar), ("x", &scalar)]));
    assert_fails(twice, ErrorKind::Format, "two tensors");
    assert!(bytes.is_empty());
    assert_eq!(npz::write(&mut bytes, &module)?, bytes.len());
    assert_fails(
        npz::write(&mut [0; 99][..], &module),
        ErrorKind::OutOfMemory,
        "enlarge",
    );
    Ok(())
}
