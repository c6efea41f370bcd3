//! Checkpoints on disk, as the hub has them.

use std::fs;

use demitasse::formats::{Checkpoint, Named, safetensors};
use demitasse::nn::Blank;

use crate::*;

const INDEX: &str = "model.safetensors.index.json";

fn blank() -> Linear<'static> {
    Linear::new(context(), 3, 2, &mut Blank::new()).unwrap()
}

/// A layer in two shards, of which the second also has a weight that the index does not name.
fn sharded(name: &str) -> Result<PathBuf> {
    let (folder, source) = (empty_folder(name), layer(1));
    safetensors::save(
        folder.join("1.safetensors"),
        &source.only(|name, _| *name == "weight"),
    )?;
    let second = [("bias", source.bias.unwrap()), ("weight", layer(2).weight)];
    safetensors::save(folder.join("2.safetensors"), &Named(second))?;
    fs::write(folder.join(INDEX), index("1.safetensors", "2.safetensors"))?;
    Ok(folder)
}

fn index(weight: &str, bias: &str) -> String {
    let map = format!("\"weight\": \"{weight}\",\n    \"bias\": \"{bias}\"");
    format!(
        "{{\n  \"metadata\": {{\n    \"total_size\": 32\n  }},\n  \"weight_map\": {{\n    {map}\n  }}\n}}"
    )
}

#[test]
fn shards_load_by_their_index_or_their_folder() -> Result {
    let folder = sharded("formats-shards")?;
    let edited =
        format!("\u{feff}{}\n", fs::read_to_string(folder.join(INDEX))?).replace('\n', "\r\n");
    fs::write(folder.join("edited.json"), edited)?;
    for path in [folder.join(INDEX), folder.join("edited.json"), folder] {
        let (loaded, mut attached) = (blank(), blank());
        safetensors::load(&path, &loaded)?;
        Checkpoint::open(&path)?
            .strict()
            .leak()
            .attach(&mut attached)?;
        assert_eq!(contents(&loaded), contents(&layer(1)));
        assert_eq!(contents(&attached), contents(&layer(1)));
    }
    Ok(())
}

#[test]
fn a_bad_index_or_shard_is_named_and_changes_nothing() -> Result {
    use ErrorKind::{Argument, Format, Io, NotFound, Truncated};
    let (folder, model) = (sharded("formats-bad-shards")?, layer(3));
    let whole = fs::read(folder.join("2.safetensors"))?;
    fs::write(folder.join("cut"), &whole[..whole.len() - 1])?;
    fs::write(
        folder.join("pointer"),
        "version https://git-lfs.github.com/spec/v1\n",
    )?;
    let absolute = folder
        .join("2.safetensors")
        .to_str()
        .unwrap()
        .replace('\\', "/");
    for (bias, kind, text) in [
        ("absent", Io, "absent"),
        ("cut", Truncated, "cut, byte"),
        ("pointer", Format, "git lfs pull"),
        ("1.safetensors", Format, "1.safetensors, \"bias\""),
        (
            "../formats-bad-shards/2.safetensors",
            Format,
            "outside the folder",
        ),
        ("./1.safetensors", Format, "under two names"),
        (".", Io, "regular file"),
        (&absolute, Format, "outside the folder"),
        ("2.safetensors\", \"bias\": \"cut", Format, "each name once"),
        ("2.safetensors\" \"", Format, "index.json, byte"),
    ] {
        fs::write(folder.join(INDEX), index("1.safetensors", bias))?;
        assert_fails(safetensors::load(&folder, &model), kind, text);
        assert_eq!(contents(&model), contents(&layer(3)));
    }
    for (index, text) in [
        (&b""[..], "the JSON should have {"),
        (b"// edited\n{}", "the JSON should have {"),
        (b"{\"n_embd\": 768}", "no weight_map"),
        (b"\xff\xfe{\0}\0", "UTF-16"),
    ] {
        fs::write(folder.join(INDEX), index)?;
        assert_fails(Checkpoint::open(&folder), Format, text);
    }
    fs::remove_file(folder.join(INDEX))?;
    assert_fails(
        Checkpoint::open(&folder),
        Argument,
        "2 files *.safetensors: name one",
    );
    fs::remove_file(folder.join("1.safetensors"))?;
    assert_eq!(Checkpoint::open(&folder)?.names().count(), 2);
    fs::rename(
        folder.join("2.safetensors"),
        folder.join("pytorch_model.bin"),
    )?;
    assert_fails(Checkpoint::open(&folder), NotFound, "save_pretrained");
    Ok(())
}

#[test]
fn names_can_be_mapped_and_ignored() -> Result {
    let path = empty_folder("formats-names").join("x.safetensors");
    let (source, mask) = (layer(1), sample(DType::Bool, &[2]));
    safetensors::save(
        &path,
        &Named([("module", &source as &dyn Module), ("module_mask", &mask)]),
    )?;
    let open = || Checkpoint::open(&path);
    assert_fails(
        open()?.load(&blank()),
        ErrorKind::NotFound,
        "but it has \"module.weight\"",
    );

    for prefix in ["module", "module."] {
        let (model, stripped) = (blank(), open()?.strip_prefix(prefix)?.strict());
        assert_eq!(
            stripped.load(&model).unwrap_err().unexpected(),
            ["module_mask"]
        );
        stripped
            .ignore(|name| name.ends_with("mask"))
            .load(&model)?;
        assert_eq!(contents(&model), contents(&source));
    }

    // What is ignored stays as it is, whether or not the file has it.
    let model = (layer(2), layer(3));
    let renamed = open()?.rename(|name| name.replace("module.", "0."))?;
    renamed
        .ignore(|name| name.starts_with("1.") || name == "0.bias")
        .load(&model)?;
    assert_same(&model.0.weight, &source.weight);
    assert_eq!(contents(&model.0.bias), contents(&layer(2).bias));
    assert_eq!(contents(&model.1), contents(&layer(3)));

    assert_fails(
        open()?.rename(|_| "x".into()),
        ErrorKind::Format,
        "\"x\": rename: two tensors",
    );
    Ok(())
}

#[test]
fn tensors_of_many_chunks_load_into_any_layout() -> Result {
    let path = empty_folder("formats-chunks").join("x.safetensors");
    let source = context().from_slice(&Vec::from_iter(0..600_000), [2, 300_000])?;
    safetensors::save(&path, &Named([("0", &source)]))?;
    let checkpoint = Checkpoint::open(&path)?.leak();
    for dtype in [DType::I32, DType::I64] {
        let zeros = context().with_defaults(dtype, || context().zeros([300_000, 2]))?;
        let (loaded, mut attached) = ([zeros.t()?], [zeros.t()?]);
        checkpoint.load(&loaded)?;
        checkpoint.attach(&mut attached)?;
        for found in [&loaded[0], &attached[0]] {
            assert!(
                found
                    .cast(DType::I32)?
                    .to_vec::<i32>()?
                    .into_iter()
                    .eq(0..600_000)
            );
        }
    }
    Ok(())
}

#[test]
fn threads_share_one_copy_of_widened_weights() -> Result {
    let (path, mut source) = (
        empty_folder("formats-shared").join("x.safetensors"),
        layer(1),
    );
    source.to(DType::BF16)?;
    safetensors::save(&path, &source)?;
    let checkpoint = Checkpoint::open(&path)?;
    // It keeps the file that it opened.
    safetensors::save(&path, &layer(2))?;
    let attach = || {
        demitasse::scope(|ctx| -> Result<_> {
            let mut model = Linear::new(ctx, 3, 2, &mut Blank::new())?;
            checkpoint.attach(&mut model)?;
            assert!(model.weight.is_read_only() && model.weight.dtype() == DType::F32);
            Ok((model.weight.data_ptr()?.addr(), contents(&model)))
        })
    };
    let [first, second] = std::thread::scope(|threads| {
        [threads.spawn(attach), threads.spawn(attach)].map(|it| it.join().unwrap().unwrap())
    });
    assert_eq!(first, second);
    assert_eq!(first.1, contents(&source));
    Ok(())
}

#[test]
fn a_file_that_cannot_be_read_to_its_end_changes_nothing() -> Result {
    let (folder, model) = (sharded("formats-failing")?, layer(3));
    let checkpoint = Checkpoint::open(&folder)?;
    // The bias is in this shard, and is loaded after the weight.
    fs::File::create(folder.join("2.safetensors"))?;
    assert_fails(checkpoint.load(&model), ErrorKind::Io, "2.safetensors");
    assert_eq!(contents(&model), contents(&layer(3)));
    Ok(())
}
