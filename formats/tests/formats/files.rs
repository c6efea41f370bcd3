//! Files on disk.

use std::fs;

use demitasse::formats::kaldi::{Entry, Fetcher, Form, Script, Writer};
use demitasse::formats::safetensors::{self, Safetensors};
use demitasse::formats::{Bytes, IoSink, Named, NewFile, Place, Sink, npy};

use crate::*;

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

#[test]
fn the_fetcher_notices_an_archive_that_was_replaced() -> Result {
    let path = empty_folder("formats-replaced").join("x.ark");
    let archive = |key, value: i32| -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        Writer::new(&mut bytes, Form::Binary).write(key, &context().from_slice(&[value], [1])?)?;
        Ok(bytes)
    };
    let mut fetcher = Fetcher::new();
    let mut fetch = |key, range| -> Result<i32> {
        let location = format!("{}:2{range}", path.display());
        let array = fetcher.fetch(&Entry::new(key, &location)?)?;
        Ok(array.to_tensor(context())?.item()?)
    };
    for (key, value, range) in [
        ("a", 1, ""),
        ("c", 3, ""),
        ("d", 4, "[0:0]"),
        ("e", 5, "[0:0]"),
    ] {
        let mut file = NewFile::create(&path)?;
        file.write(&archive(key, value)?)?;
        file.commit()?;
        assert_eq!(fetch(key, range)?, value);
    }
    // Written over where it lies, and then removed.
    fs::write(&path, archive("f", 6)?)?;
    assert_eq!(fetch("f", "")?, 6);
    fs::remove_file(&path)?;
    assert_fails(fetch("f", "[0:0]"), ErrorKind::Io, "x.ark");
    Ok(())
}

#[test]
fn a_save_removes_the_draft_of_a_killed_one_and_no_other() -> Result {
    const FOLDER: &str = "DEMITASSE_TEST_DRAFT_FOLDER";
    if let Some(folder) = std::env::var_os(FOLDER) {
        let mut file = NewFile::create(Path::new(&folder).join("killed.npy"))?;
        file.write(&[0; 100_000])?;
        // As in a kill, no destructor runs.
        std::process::exit(9);
    }
    let (folder, x) = (empty_folder("formats-drafts"), sample(DType::F32, DIMS));
    let count = || fs::read_dir(&folder).unwrap().count();
    let mut under_way = NewFile::create(folder.join("slow.npy"))?;
    fs::write(folder.join(".demitasse-my-notes.tmp"), "mine")?;
    let child = std::process::Command::new(std::env::current_exe()?)
        .arg("a_save_removes_the_draft_of_a_killed_one")
        .env(FOLDER, &folder)
        .output()?;
    assert_eq!((child.status.code(), count()), (Some(9), 3));

    npy::save(folder.join("next.npy"), &x)?;
    npy::write(&mut under_way, &x)?;
    under_way.commit()?;
    let mut names = Vec::from_iter(fs::read_dir(&folder)?.map(|it| it.unwrap().file_name()));
    names.sort();
    assert_eq!(names, [".demitasse-my-notes.tmp", "next.npy", "slow.npy"]);
    Ok(())
}

#[test]
fn processes_do_not_count_their_drafts_alike() -> Result {
    const FOLDER: &str = "DEMITASSE_TEST_DRAFT_NAME_FOLDER";
    if let Some(folder) = std::env::var_os(FOLDER) {
        let _draft = NewFile::create(Path::new(&folder).join("killed.npy"))?;
        std::process::exit(9);
    }
    // Containers can have the same process id, so the rest of the name has to differ.
    let after_process_id = || -> Result<String> {
        let folder = empty_folder("formats-draft-names");
        std::process::Command::new(std::env::current_exe()?)
            .arg("processes_do_not_count_their_drafts_alike")
            .env(FOLDER, &folder)
            .output()?;
        let name = fs::read_dir(&folder)?.next().unwrap()?.file_name();
        Ok(name.to_str().unwrap().rsplit('-').next().unwrap().into())
    };
    assert_ne!(after_process_id()?, after_process_id()?);
    Ok(())
}
