//! The one list of kinds of file, with what to do about each when a reader is given it by mistake.

use demitasse_core::error::Message;
use demitasse_core::{Error as Cause, ErrorKind};

use crate::{Error, Result};

/// A kind of file that this crate reads.
///
/// ```
/// use demitasse::formats::FileKind;
///
/// assert_eq!(FileKind::of(b"utt1 feats.ark:5\n")?, FileKind::KaldiScript);
/// let error = FileKind::of(b"version https://git-lfs.github.com/spec/v1").unwrap_err();
/// assert!(error.to_string().contains("git lfs pull"));
/// # Ok::<(), demitasse::formats::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FileKind {
    /// Named tensors.
    Safetensors,
    /// The JSON that lists a checkpoint's shards.
    ShardIndex,
    /// One NumPy array.
    Npy,
    /// A zip of NumPy arrays.
    Npz,
    /// Any of the others, compressed.
    Gzip,
    /// Keys, each with an object.
    KaldiArchive,
    /// Keys, each with the place of an object.
    KaldiScript,
    /// One object with no key, such as `lda.mat`.
    KaldiObject,
}

impl FileKind {
    /// Tells from a file's first bytes, of which 512 are enough. For a file that this crate does not
    /// read, the error says what it is and how to convert it, if that is known.
    pub fn of(start: &[u8]) -> Result<Self> {
        match by_signature(start).or_else(|| by_first_line(start)) {
            Some(known) => known.kind.ok_or_else(|| known.advice().into()),
            None => Err(fault!(Format, "this is no kind of file that holds tensors")),
        }
    }

    /// A reader of this kind has failed on `bytes`. If they are of another kind, the error says so.
    #[cold]
    pub(crate) fn explain(self, error: Error, bytes: &[u8]) -> Error {
        // Firmware does without the code that looks at text.
        let by_text = || match cfg!(feature = "std") {
            true => by_first_line(bytes),
            false => None,
        };
        match by_signature(bytes).or_else(by_text) {
            Some(known) if known.kind != Some(self) => error.because(known.advice()),
            _ => error,
        }
    }
}

/// As [`FileKind::explain`], for bytes from the middle of a file, which only a signature can identify.
#[cold]
pub(crate) fn explain_by_signature(error: Error, bytes: &[u8]) -> Error {
    match by_signature(bytes) {
        Some(known) if known.kind != Some(FileKind::KaldiObject) => error.because(known.advice()),
        _ => error,
    }
}

struct Known {
    /// `None` if this crate does not read it.
    kind: Option<FileKind>,
    advice: Message,
}

impl Known {
    const fn ours(kind: FileKind, advice: &'static str) -> Self {
        Self {
            kind: Some(kind),
            ..Self::foreign(advice)
        }
    }

    const fn foreign(advice: &'static str) -> Self {
        let advice = Message::new(ErrorKind::Format, advice);
        Self { kind: None, advice }
    }

    fn advice(&'static self) -> Cause {
        Cause::new(&self.advice, &[])
    }
}

static SAFETENSORS: Known = Known::ours(
    FileKind::Safetensors,
    "this is a safetensors file: use Safetensors",
);
static SHARD_INDEX: Known = Known::ours(
    FileKind::ShardIndex,
    "this is the index of a checkpoint's shards: use Checkpoint::open",
);
static NPY: Known = Known::ours(FileKind::Npy, "this is an .npy file: use npy::read");
static NPZ: Known = Known::ours(FileKind::Npz, "this is an .npz file: use Npz");
static GZIP: Known = Known::ours(
    FileKind::Gzip,
    "this is compressed with gzip: use Bytes::read_unpacked",
);
static KALDI_ARCHIVE: Known = Known::ours(
    FileKind::KaldiArchive,
    "this is a whole Kaldi archive: use Archive, or give an object's offset, as in feats.ark:5",
);
static KALDI_SCRIPT: Known =
    Known::ours(FileKind::KaldiScript, "this is a Kaldi script: use Script");
static KALDI_OBJECT: Known = Known::ours(
    FileKind::KaldiObject,
    "this is a Kaldi object with no key: read a lone one with Entry::new",
);

static TORCH: Known = Known::foreign(
    "this is a pickle, as from torch.save: save the state_dict with safetensors.torch.save_file",
);
static ZIP: Known =
    Known::foreign("this is a zip, as from torch.save or an .npz: save it as safetensors");
static GIT_LFS: Known = Known::foreign("this is a Git LFS pointer: run git lfs pull");
static UTF_16: Known = Known::foreign("this is UTF-16: save it as UTF-8");
static WAV: Known = Known::foreign("this is WAV audio: decode it, or compute its features first");
static AUDIO: Known =
    Known::foreign("this is FLAC, Ogg, MP3 or SPHERE audio: decode it, or compute its features");
static PACKED: Known = Known::foreign("this is compressed with bzip2, xz or zstd: unpack it");
static WEB_PAGE: Known = Known::foreign("this is a web page: download the file that it shows");
static HDF5: Known =
    Known::foreign("this is HDF5, as from Keras: save its arrays with numpy.savez");
static GGUF: Known = Known::foreign("this is GGUF: use the model's safetensors files");
static TAR: Known = Known::foreign("this is a tar archive: unpack it");
static KALDIIO: Known = Known::foreign(
    "this is an .npy, a pickle or audio as kaldiio wraps them: save it with no write_function",
);
static JSON: Known =
    Known::foreign("this is JSON, and no index of shards: name the file of the weights");

/// Where a zip has the name of its first member.
const ZIP_NAME: usize = 30;

const TAR_SIGNATURE: usize = 257;

fn by_signature(bytes: &[u8]) -> Option<&'static Known> {
    Some(match bytes {
        // It comes first, since the header's length can look like any signature.
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => &SAFETENSORS,
        [0x93, b'N', b'U', b'M', ..] => &NPY,
        [0x1f, 0x8b, ..] => &GZIP,
        [0, b'B', ..] => &KALDI_OBJECT,
        [0x80, 2..=5, ..] => &TORCH,
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => &UTF_16,
        [b'P', b'K', 3, 4, ..] if cfg!(feature = "std") => by_first_member(bytes).unwrap_or(&ZIP),
        [b'P', b'K', 3, 4, ..] => &ZIP,
        _ if bytes.starts_with(b"version https://git-lfs") => &GIT_LFS,
        // Firmware has no room for the rest of the advice.
        _ if cfg!(not(feature = "std")) => return None,
        [b'P', b'K', 5, 6, ..] => &NPZ,
        [b'R', _, _, _, _, _, _, _, b'W', b'A', b'V', b'E', ..] => &WAV,
        [b'f', b'L', b'a', b'C', 0 | 0x80, ..]
        | [b'O', b'g', b'g', b'S', 0, ..]
        | [b'I', b'D', b'3', 2..=4, ..]
        | [b'N', b'I', b'S', b'T', b'_', b'1', b'A', b'\n', ..] => &AUDIO,
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..]
        | [0xfd, b'7', b'z', b'X', b'Z', ..]
        | [0x28, 0xb5, 0x2f, 0xfd, ..] => &PACKED,
        [0x89, b'H', b'D', b'F', ..] => &HDF5,
        [b'G', b'G', b'U', b'F', 1..=8, ..] => &GGUF,
        [b'N', b'P', b'Y', 1..=8, ..]
        | [b'P', b'K', b'L', 0x80, ..]
        | [b'A', b'U', b'D', b'I', b'O', 1..=8, ..] => &KALDIIO,
        _ if bytes
            .get(TAR_SIGNATURE..)
            .is_some_and(|it| it.starts_with(b"ustar\0") || it.starts_with(b"ustar  \0")) =>
        {
            &TAR
        }
        _ => return None,
    })
}

fn by_first_member(zip: &[u8]) -> Option<&'static Known> {
    let len = u16::from_le_bytes(*zip.get(ZIP_NAME - 4..)?.first_chunk()?);
    match zip.get(ZIP_NAME..)?.get(..len.into())? {
        name if name.ends_with(b".npy") => Some(&NPZ),
        name if name.ends_with(b".pkl") => Some(&TORCH),
        _ => None,
    }
}

fn by_first_line(bytes: &[u8]) -> Option<&'static Known> {
    let text = bytes.strip_prefix(crate::text::BYTE_ORDER_MARK.as_bytes());
    let text = text.unwrap_or(bytes).trim_ascii_start();
    let start = text.get(..512).unwrap_or(text);
    let has = |part: &[u8]| (start.windows(part.len())).any(|it| it.eq_ignore_ascii_case(part));
    let mut words = start
        .split(u8::is_ascii_whitespace)
        .filter(|it| !it.is_empty());
    let is_number = |word| str::from_utf8(word).is_ok_and(|it| it.parse::<f32>().is_ok());
    Some(match (words.next()?, words.next()) {
        ([b'{', ..], _) if has(b"\"weight_map\"") || has(b"\"total_size\"") => &SHARD_INDEX,
        ([b'{'] | [b'{', b'"', ..], _) => &JSON,
        ([b'<', ..], _) if has(b"<html") || has(b"<!doctype html") => &WEB_PAGE,
        ([b'['], _) => &KALDI_OBJECT,
        (key, _) if key.iter().any(u8::is_ascii_control) => return None,
        (_, Some([0, b'B', ..] | [b'[', ..])) => &KALDI_ARCHIVE,
        (_, Some(word)) if is_number(word) => &KALDI_ARCHIVE,
        (_, Some(word)) if is_path(word) => &KALDI_SCRIPT,
        _ => return None,
    })
}

/// Whether it has a folder, an extension or an offset, and is no mistyped number.
fn is_path(word: &[u8]) -> bool {
    let marks_path = |pair: &[u8; 2]| match pair {
        [b'/', _] | [b':', b'0'..=b'9'] => true,
        [before, after] => *before == b'.' && after.is_ascii_alphabetic(),
    };
    word.array_windows().any(marks_path) && !word.iter().any(u8::is_ascii_control)
}
