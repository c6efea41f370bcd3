//! What must hold for any bytes at all. The fuzz targets share this file.

use demitasse::formats::kaldi::{Archive, Entry, Form, Object, Script, Writer};
use demitasse::formats::npz::{self, Npz};
use demitasse::formats::safetensors::{self, Safetensors};
use demitasse::formats::{Array, Bytes, Checkpoint, Error, FileKind, Named, npy};
use demitasse::{Arena, Context, DType, ErrorKind, Portable, Tables, Tensor};

fn with_context(input: &[u8], f: impl for<'c> FnOnce(&'c Context<'c>, &'c [u8])) {
    // Text takes two bytes a number, so this holds a few copies of whatever the input can describe.
    let (mut tables, mut bytes) = (Tables::<16384>::new(), vec![0; 32 * input.len() + 1024]);
    let arena = Arena::new(&mut bytes);
    f(
        &Context::new(&mut tables, &Portable, &arena).unwrap(),
        input,
    );
}

fn as_npy(tensor: &Tensor<'_>) -> Vec<u8> {
    let mut bytes = vec![0; 8 * tensor.numel() + 256];
    let len = npy::write(&mut bytes[..], tensor).unwrap();
    bytes.truncate(len);
    bytes
}

fn check_placed(error: &Error) {
    assert!(error.place().is_some(), "no place in: {error}");
    assert!(!error.to_string().is_empty());
}

/// An array loads the same in place and as a copy, or gives one of the known reasons.
fn load<'c>(ctx: &'c Context<'c>, array: &Array<'c>) -> Option<Tensor<'c>> {
    use ErrorKind::{EmptyAxis, TooManyAxes, Unsupported};
    match array.to_tensor(ctx) {
        Ok(copy) => {
            assert_eq!(copy.dims(), array.dims());
            assert_eq!(as_npy(&copy), as_npy(&array.borrow(ctx).unwrap()));
            Some(copy)
        }
        Err(error) => {
            let is_known = matches!(
                error.kind(),
                ErrorKind::DType | EmptyAxis | TooManyAxes | Unsupported
            );
            assert!(is_known, "{error}");
            None
        }
    }
}

pub fn npy(input: &[u8]) {
    with_context(input, |ctx, input| match npy::read(input) {
        Ok(array) => {
            for dtype in [DType::I32, DType::F32] {
                load(ctx, &array.cast(dtype));
            }
            if let Some(tensor) = load(ctx, &array) {
                let written = as_npy(&tensor);
                let again = npy::read(&written).unwrap().to_tensor(ctx).unwrap();
                assert_eq!(as_npy(&again), written);
            }
        }
        Err(error) => check_placed(&error),
    });
}

pub fn safetensors(input: &[u8]) {
    with_context(input, |ctx, input| {
        let file = match Safetensors::new(input) {
            Ok(file) => file,
            Err(error) => return check_placed(&error),
        };
        assert_eq!(file.iter().count(), file.len());
        assert!(file.metadata().count() < input.len());
        for array in file.iter() {
            let name = array.name().to_string();
            assert_eq!(file.get(&name).unwrap().dims(), array.dims());
            let Some(tensor) = load(ctx, &array) else {
                continue;
            };
            let mut bytes = vec![0; 6 * input.len() + 256];
            let len = safetensors::write(&mut bytes[..], &Named([(&name, &tensor)])).unwrap();
            let again = Safetensors::new(&bytes[..len]).unwrap().get(&name).unwrap();
            assert_eq!(as_npy(&again.to_tensor(ctx).unwrap()), as_npy(&tensor));
        }
    });
}

pub fn ark(input: &[u8]) {
    with_context(input, |ctx, input| {
        for array in Archive::new(input) {
            match array {
                Ok(array) => load(ctx, &array).iter().for_each(check_kaldi_round_trip),
                Err(error) => check_placed(&error),
            }
        }
        for (object, rank) in OBJECTS {
            for array in Archive::new(input).expecting(object) {
                match array {
                    Ok(array) => {
                        assert_eq!(array.dims().len(), rank);
                        load(ctx, &array);
                    }
                    Err(error) => check_placed(&error),
                }
            }
        }
    });
}

const OBJECTS: [(Object, usize); 5] = [
    (Object::Matrix, 2),
    (Object::Vector, 1),
    (Object::IntegerVector, 1),
    (Object::Integer, 0),
    (Object::Float, 0),
];

fn check_kaldi_round_trip(tensor: &Tensor<'_>) {
    // Single numbers are only read.
    if tensor.rank() == 0 {
        return;
    }
    let write = |tensor: &Tensor<'_>, form| {
        let mut bytes = vec![0; 32 * tensor.numel() + 64];
        let mut rest = &mut bytes[..];
        Writer::new(&mut rest, form).write("key", tensor).unwrap();
        let left = rest.len();
        bytes.truncate(bytes.len() - left);
        bytes
    };
    for form in [Form::Binary, Form::Text] {
        let written = write(tensor, form);
        let array = Archive::new(&written).next().unwrap().unwrap();
        let again = array.text_as(tensor.dtype()).to_tensor(tensor.context());
        assert_eq!(write(&again.unwrap(), form), written);
    }
}

/// The input is a script, a byte 0xff, and the one file that all its lines point into.
pub fn scp(input: &[u8]) {
    with_context(input, |ctx, input| {
        let mut parts = input.splitn(2, |&byte| byte == 0xff);
        let (script, file) = (parts.next().unwrap(), parts.next().unwrap_or_default());
        for entry in Script::new(script) {
            match entry {
                Ok(entry) => drop(check_range(ctx, entry, file)),
                Err(error) => check_placed(&error),
            }
        }
    });
}

/// A range gives what slicing the whole array gives.
fn check_range<'c>(ctx: &'c Context<'c>, mut entry: Entry<'c>, file: &'c [u8]) -> Option<()> {
    let part = load(ctx, &entry.read(file).ok()?)?;
    let ranges = [entry.rows.take(), entry.columns.take()];
    let mut whole = load(ctx, &entry.read(file).unwrap()).unwrap();
    for (axis, range) in (0..).zip(ranges) {
        if let Some(range) = range {
            let last = (whole.dim(axis).unwrap() - 1).min(*range.end());
            whole = whole.slice(axis, *range.start()..=last).unwrap();
        }
    }
    assert_eq!(as_npy(&part), as_npy(&whole));
    Some(())
}

/// What the packed readers may unpack here.
const LIMIT: usize = 1 << 16;

pub fn gzip(input: &[u8]) {
    let kind = FileKind::of(input);
    match Bytes::gunzip(input, LIMIT) {
        Ok(bytes) => {
            assert!(
                bytes.len() <= LIMIT && matches!(kind, Ok(FileKind::Gzip | FileKind::Safetensors))
            );
            if let Some(less) = bytes.len().checked_sub(1) {
                assert_eq!(
                    Bytes::gunzip(input, less).unwrap_err().kind(),
                    ErrorKind::Overflow
                );
            }
        }
        Err(error) => {
            use ErrorKind::{Format, Overflow, Truncated};
            assert!(
                matches!(error.kind(), Format | Overflow | Truncated),
                "{error}"
            );
        }
    }
}

pub fn npz(input: &[u8]) {
    let Ok(file) = Npz::with_limit(input, LIMIT) else {
        return;
    };
    let (mut tables, mut bytes) = (Tables::<16384>::new(), vec![0; 4 * LIMIT]);
    let arena = Arena::new(&mut bytes);
    let ctx = Context::new(&mut tables, &Portable, &arena).unwrap();
    for name in file.names() {
        let Some(tensor) = file.get(name).ok().and_then(|array| load(&ctx, &array)) else {
            continue;
        };
        let mut written = Vec::new();
        match npz::write(&mut written, &Named([(name, &tensor)])) {
            Ok(_) => {
                let again = Npz::new(&written).unwrap();
                let again = again.get(name).unwrap().to_tensor(&ctx).unwrap();
                assert_eq!(as_npy(&again), as_npy(&tensor));
            }
            Err(error) => assert_eq!(error.kind(), ErrorKind::Argument, "{error}"),
        }
    }
}

/// The input is an index, a byte 0xff, and the file `shard` beside it, which are put in `folder`.
pub fn checkpoint(input: &[u8], folder: &std::path::Path) {
    let mut parts = input.splitn(2, |&byte| byte == 0xff);
    let (index, shard) = (parts.next().unwrap(), parts.next().unwrap_or_default());
    std::fs::write(folder.join("index"), index).unwrap();
    std::fs::write(folder.join("shard"), shard).unwrap();
    let (from_disk, in_memory) = (
        Checkpoint::open(folder.join("shard")),
        Safetensors::new(shard),
    );
    if let Ok(by_index) = Checkpoint::open(folder.join("index")) {
        assert!(by_index.names().all(|name| by_index.get(name).is_ok()));
    }
    // Reading from the disk gives what reading from memory gives.
    let Ok(in_memory) = in_memory else {
        let is_other_kind =
            shard.starts_with(b"\x1f\x8b") || shard.contains(&b'{') && !shard.contains(&0);
        return assert!(from_disk.is_err() || is_other_kind);
    };
    let from_disk = from_disk.unwrap();
    assert_eq!(from_disk.names().count(), in_memory.len());
    with_context(shard, |ctx, _| {
        for (name, array) in from_disk.names().zip(in_memory.iter()) {
            let [a, b] = [from_disk.get(name).unwrap(), array].map(|it| it.to_tensor(ctx).ok());
            assert_eq!(a.as_ref().map(as_npy), b.as_ref().map(as_npy));
        }
    });
}
