//! Files on disk.

use std::fs;

use demitasse::formats::kaldi::{Entry, Fetcher, Form, Script, Writer};
use demitasse::formats::safetensors::{self, Safetensors};
use demitasse::formats::{Bytes, IoSink, Named, NewFile, Place, Sink, npy};

use crate::*;

fn empty_folder(name: &str) -> PathBuf {
    fs::remove_dir_all(scratch(name)).unwrap();
    scratch(name)
}

#[test]
fn a_failed_save_keeps_the_old_file_and_leaves_no_other() -> Result {
    let (folder, x) = (empty_folder("formats-failed"), sample(DType::F32, DIMS));
    let path = folder.join("x.safetensors");
    safetensors::save(&path, &Named([("x", &x)]))?;
    let old = fs::read(&path)?;

    let refused = safetensors::save(&path, &Named([("y", &x), ("y", &x)]));
    assert_fails(refused, ErrorKind::Format, "x.safetensors, \"y\"");
    NewFile::create(&path)?.write(&[0; 100_000])?;
    assert_eq!((fs::read(&path)?, fs::read_dir(&folder)?.count()), (old, 1));

    assert_fails(npy::save(&folder, &x), ErrorKind::Io, "regular file");
    assert_fails(
        npy::save(folder.join("no/x.npy"), &x),
        ErrorKind::Io,
        "x.npy",
    );
    assert_fails(
        npy::load(folder.join("x.npy"), context()),
        ErrorKind::Io,
        "x.npy",
    );
    assert_fails(
        npy::write(IoSink(&mut [0; 9][..]), &x),
        ErrorKind::Io,
        "npy::write",
    );
    Ok(())
}

#[test]
#[cfg(unix)]
fn saving_follows_links_keeps_permissions_and_spares_maps() -> Result {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let (folder, x) = (empty_folder("formats-links"), sample(DType::F32, DIMS));
    let (path, link) = (folder.join("x"), folder.join("latest"));
    safetensors::save(&path, &Named([("x", &x)]))?;
    fs::set_permissions(&path, PermissionsExt::from_mode(0o600))?;
    symlink(&path, &link)?;

    // SAFETY: the file is only ever replaced.
    let bytes = unsafe { Bytes::map(&link) }?.leak();
    let mapped = Safetensors::new(bytes)?.get("x")?.borrow(context())?;
    let address = mapped.with_slice(|values: &[f32]| values.as_ptr().cast())?;
    assert!(bytes.as_ptr_range().contains(&address));

    safetensors::save(&link, &Named([("x", mapped.flip(0)?)]))?;
    assert_same(&mapped, &x);
    safetensors::load(&path, &Named([("x", &x)]))?;
    assert_same(&mapped.flip(0)?, &x);
    assert_eq!(fs::metadata(&path)?.permissions().mode() & 0o777, 0o600);
    Ok(())
}

#[test]
#[cfg(unix)]
fn saving_follows_links_to_a_file_that_is_not_there_yet() -> Result {
    let (folder, x) = (empty_folder("formats-dangling"), sample(DType::F32, DIMS));
    std::os::unix::fs::symlink("best", folder.join("latest"))?;
    std::os::unix::fs::symlink("x.npy", folder.join("best"))?;
    npy::save(folder.join("latest"), &x)?;
    assert!(folder.join("latest").is_symlink());
    assert_same(&npy::load(folder.join("x.npy"), context())?, &x);
    Ok(())
}

#[test]
fn the_fetcher_reads_objects_of_any_size_in_any_order() -> Result {
    let (folder, mut script) = (empty_folder("formats-fetch"), Vec::new());
    let dims: [&[usize]; 3] = [&[300, 20], &[1, 1], &[41, 3]];
    let mut tensors = Vec::from(dims.map(|dims| sample(DType::F32, dims)));
    tensors.push(sample(DType::I32, &[3000]));
    for (form, name) in [(Form::Binary, "binary.ark"), (Form::Text, "text.ark")] {
        let path = folder.join(name);
        let mut file = NewFile::create(&path)?;
        let writer = Writer::new(&mut file, form);
        let mut writer = writer.with_script(&mut script, path.to_str().unwrap())?;
        for (i, tensor) in tensors.iter().enumerate() {
            writer.write(&i.to_string(), tensor)?;
        }
        file.commit()?;
    }
    let mut entries = Script::new(&script).collect::<Result<Vec<_>>>()?;
    assert_eq!(entries.len(), 8);
    demitasse::Rng::new(0).shuffle(&mut entries);
    let mut fetcher = Fetcher::new();
    for mut entry in entries {
        let tensor = &tensors[entry.key.parse::<usize>().unwrap()];
        assert_holds(&fetcher.fetch(&entry)?, tensor);
        entry.rows = Some(0..=0);
        assert_holds(&fetcher.fetch(&entry)?, &tensor.slice(0, ..1)?);
    }

    let cut = folder.join("cut.ark");
    fs::write(&cut, &fs::read(folder.join("binary.ark"))?[..5000])?;
    let location = format!("{}:2", cut.display());
    let error = assert_fails(
        fetcher.fetch(&Entry::new("k", &location)?),
        ErrorKind::Truncated,
        "cut.ark",
    );
    assert_eq!(error.place(), Some(Place::Byte(17)));
    assert_fails(
        fetcher.fetch(&Entry::new("k", "absent.ark:2")?),
        ErrorKind::Io,
        "absent.ark",
    );
    Ok(())
}
