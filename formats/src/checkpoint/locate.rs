//! From a folder or an index to the shards, and their tensors.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs;
use std::path::{Component, Path, PathBuf};
use std::string::String;
use std::vec::Vec;

use super::shard::Shard;
use super::stored::Stored;
use crate::files::in_file;
use crate::json::{Fault, Json, OBJECT, Parsed};
use crate::kind::explain_by_signature;
use crate::safetensors::MAX_HEADER;
use crate::text::{BYTE_ORDER_MARK, joined};
use crate::unpack::Allowance;
use crate::{FileKind, Result};

pub(super) fn tensors_at(path: &Path) -> Result<Vec<Stored>> {
    let path = match path.is_dir() {
        true => &file_in(path)?,
        false => path,
    };
    let shard = Shard::open(path, &mut Allowance::default())?;
    let start = shard.first(64)?;
    // An index may have any amount of metadata before it can be told from other JSON.
    let looks_like_json = without_mark(&start).trim_ascii_start().starts_with(b"{")
        || path.extension().is_some_and(|it| it == "json");
    let is_json = looks_like_json && !matches!(shard.kind(), Ok(FileKind::Safetensors));
    match is_json {
        true => in_file(path, || by_index(&shard.first(MAX_HEADER + 1)?, path)),
        false => Stored::all_in(shard),
    }
}

fn without_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix(BYTE_ORDER_MARK.as_bytes())
        .unwrap_or(text)
}

/// The file that `transformers` would take, or else the only one that it could be.
fn file_in(folder: &Path) -> Result<PathBuf> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder)? {
        // A copy from macOS has a hidden side file for each file.
        names.extend(
            entry?
                .file_name()
                .into_string()
                .ok()
                .filter(|it| !it.starts_with('.')),
        );
    }
    for usual in ["model.safetensors", "model.safetensors.index.json"] {
        if names.iter().any(|name| name == usual) {
            return Ok(folder.join(usual));
        }
    }
    for ending in [".safetensors.index.json", ".safetensors"] {
        match Vec::from_iter(names.iter().filter(|name| name.ends_with(ending)))[..] {
            [] => {}
            [only] => return Ok(folder.join(only)),
            ref several => {
                let count = several.len();
                return Err(fault!(
                    Argument,
                    "the folder has {} files *{}: name one",
                    count,
                    ending
                ));
            }
        }
    }
    Err(
        match names.iter().any(|it| it.starts_with("pytorch_model")) {
            true => fault!(
                NotFound,
                "the folder has only pickles from torch.save: save the model again with save_pretrained"
            ),
            false => fault!(NotFound, "the folder has no safetensors file"),
        },
    )
}

fn by_index(index: &[u8], path: &Path) -> Result<Vec<Stored>> {
    if index.len() > MAX_HEADER {
        return Err(fault!(Overflow, "the index is over {} bytes", MAX_HEADER));
    }
    let read = || {
        let text = str::from_utf8(without_mark(index));
        let text = text.map_err(|_| fault!(Format, "the index is not UTF-8"))?;
        let mut json = Json::new(text, 0);
        (weight_map(&mut json).map_err(|fault| json.blame(fault, index.len() - text.len())))?
            .ok_or_else(|| {
                fault!(
                    Format,
                    "this JSON has no weight_map: name the file of the weights"
                )
            })
    };
    let mut unseen = read().map_err(|error| explain_by_signature(error, index))?;
    let (map, mut tensors) = (unseen.clone(), Vec::new());
    let (mut opened, mut allowance) = (HashSet::new(), Allowance::default());
    for file in BTreeSet::from_iter(map.values()) {
        let is_inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if !Path::new(file).components().all(is_inside) {
            let error = fault!(Format, "that shard lies outside the folder of the index");
            return Err(error.about(&file.as_str()));
        }
        let shard = path.with_file_name("").join(file);
        in_file(&shard, || {
            // A pipe could block for ever, and a link to a device never end.
            if !fs::metadata(&shard)?.is_file() {
                return Err(fault!(Io, "a shard must be a regular file"));
            }
            // Each further name would have it read, or unpacked, again.
            match opened.insert(fs::canonicalize(&shard)?) {
                true => Ok(()),
                false => Err(fault!(Format, "the index has that shard under two names")),
            }
        })?;
        for stored in Stored::all_in(Shard::open(&shard, &mut allowance)?)? {
            // Where two shards have a name, the index says which counts.
            if map.get(&stored.name).is_none_or(|listed| listed == file) {
                unseen.remove(&stored.name);
                tensors.push(stored);
            }
        }
    }
    match unseen.iter().min() {
        None => Ok(tensors),
        Some((name, file)) => {
            let error = fault!(
                Format,
                "the index lists that tensor in this shard, which lacks it"
            );
            Err(error
                .about(&name.as_str())
                .in_file(path.with_file_name("").join(file)))
        }
    }
}

/// Each tensor's name, and the file that has it.
fn weight_map(json: &mut Json<'_>) -> Parsed<Option<HashMap<String, String>>> {
    let (mut map, mut more) = (None, json.open(&OBJECT)?);
    while more {
        if json.key()? == "weight_map" {
            let (map, mut more) = (map.get_or_insert_with(HashMap::new), json.open(&OBJECT)?);
            while more {
                if map
                    .insert(joined(&json.key()?), joined(&json.string()?))
                    .is_some()
                {
                    return Err(Fault::Expected("each name once"));
                }
                more = json.more(&OBJECT)?;
            }
        } else {
            json.skip_value(0)?;
        }
        more = json.more(&OBJECT)?;
    }
    json.expect_end().map(|()| map)
}
