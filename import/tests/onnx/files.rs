//! Weights in files beside the model.

use std::fs;
use std::path::{Path, PathBuf};

use demitasse_import::{Model, Result, limits};

use crate::writer::*;

/// A model's folder, with the numbers 1 to 4 in `data/weights` and again beside the folder.
fn folder(test: &str) -> PathBuf {
    let outer = Path::new(env!("CARGO_TARGET_TMPDIR"))
        .join("onnx")
        .join(test);
    fs::remove_dir_all(&outer).ok();
    fs::create_dir_all(outer.join("model/data")).unwrap();
    for path in ["model/data/weights", "beside"] {
        fs::write(outer.join(path), raw(&[1.0, 2.0, 3.0, 4.0])).unwrap();
    }
    outer.join("model")
}

fn outside(name: &str, len: i64, entries: &[(&str, &str)]) -> Message {
    let entry = |&(key, value): &(&str, &str)| Message::default().bytes(1, key).bytes(2, value);
    entries
        .iter()
        .fold(tensor(name, F32, &[len]).int(14, 1), |tensor, it| {
            tensor.bytes(13, entry(it))
        })
}

fn adding(entries: &[(&str, &str)]) -> Graph {
    of_x("1")
        .weight(outside("w", 2, entries))
        .node(node("Add", "x w", "y"))
        .output("y")
}

fn open(folder: &Path, graph: &Graph) -> Result<Model<'static>> {
    fs::write(folder.join("model.onnx"), graph.file(17)).unwrap();
    Model::open(demitasse::context(), folder.join("model.onnx"))
}

#[test]
fn outside_data_is_read_from_its_offset() {
    let folder = folder("offset");
    let whole = adding(&[("location", "./data/weights")]);
    assert_eq!(
        run(&open(&folder, &whole).unwrap(), &[10.0], &[1]).0,
        [11.0, 12.0]
    );
    let part = adding(&[
        ("location", "data/weights"),
        ("offset", "8"),
        ("length", "8"),
    ]);
    assert_eq!(
        run(&open(&folder, &part).unwrap(), &[10.0], &[1]).0,
        [13.0, 14.0]
    );
    assert_says(&whole.refusal(), "open the model by its path");
}

#[test]
fn the_checksum_covers_outside_data() {
    let (folder, graph) = (folder("checksum"), adding(&[("location", "data/weights")]));
    let checksum = open(&folder, &graph).unwrap().checksum();
    let read = |name| fs::read(folder.join(name)).unwrap();
    let mut sum = flate2::Crc::new();
    sum.update(&read("data/weights")[..8]);
    sum.update(&read("model.onnx"));
    assert_eq!(checksum, sum.sum());
}

#[test]
fn outside_data_that_does_not_fit_is_refused() {
    let (folder, there) = (folder("misfit"), ("location", "data/weights"));
    for (entry, words) in [
        (
            ("offset", "12"),
            "it has 16 bytes, but the tensor ends at 20",
        ),
        (("offset", "18446744073709551615"), "it has 16 bytes"),
        (("offset", "-1"), "its offset is no number"),
        (("length", "16"), "it takes 8 bytes, but has 16"),
        (
            ("location", "absent"),
            "weight \"w\": outside data \"absent\"",
        ),
        (("location", "data"), "it is not a file"),
        (
            ("compression", "zstd"),
            "outside data with a \"compression\"",
        ),
    ] {
        assert_says(&open(&folder, &adding(&[there, entry])).unwrap_err(), words);
    }
}

#[test]
fn outside_data_lies_within_the_folder() {
    let folder = folder("within");
    let beside = folder.with_file_name("beside");
    for location in ["../beside", "data/../../beside", beside.to_str().unwrap()] {
        let error = open(&folder, &adding(&[("location", location)])).unwrap_err();
        assert_says(&error, "must lie within the model's folder");
    }
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(&beside, folder.join("out")).unwrap();
        std::os::unix::fs::symlink("data/weights", folder.join("in")).unwrap();
        assert_says(
            &open(&folder, &adding(&[("location", "out")])).unwrap_err(),
            "leads out of the model's folder",
        );
        open(&folder, &adding(&[("location", "in")])).unwrap();
    }
}

/// As in Hugging Face's cache.
#[cfg(unix)]
#[test]
fn a_model_that_is_a_link_may_have_its_data_beside_its_true_file() {
    use std::os::unix::fs::symlink;

    let folder = folder("cache");
    let (blobs, snapshot) = (folder.join("data"), folder.join("snapshot"));
    for made in [&snapshot, &blobs.join("inner")] {
        fs::create_dir(made).unwrap();
    }
    fs::copy(blobs.join("weights"), blobs.join("inner/weights")).unwrap();
    symlink("../data/graph", snapshot.join("model.onnx")).unwrap();
    let linked_to = |target, name| {
        symlink(target, snapshot.join(name)).unwrap();
        open(&snapshot, &adding(&[("location", name)]))
    };
    let model = linked_to("../data/weights", "model.onnx_data").unwrap();
    assert_eq!(run(&model, &[10.0], &[1]).0, [11.0, 12.0]);
    for (target, name) in [
        ("../../beside", "above"),
        ("../data/inner/weights", "below"),
    ] {
        let error = linked_to(target, name).unwrap_err();
        assert_says(&error, "leads out of the model's folder");
    }
}

#[test]
fn one_file_cannot_fill_any_number_of_weights() {
    let folder = folder("expansion");
    fs::write(folder.join("large"), vec![0; 1 << 16]).unwrap();
    let weight = |place: usize| outside(&format!("w{place}"), 1 << 14, &[("location", "large")]);
    let graph =
        (0..2 * limits::EXPANSION).fold(of_x("1"), |graph, place| graph.weight(weight(place)));
    assert_says(
        &open(&folder, &graph.output("x")).unwrap_err(),
        "over 16 times the size of their files",
    );
}
