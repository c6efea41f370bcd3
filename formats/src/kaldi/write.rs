//! Writing an archive, and its script.

use core::fmt;

use demitasse_core::{DType, Element, Tensor};

use super::Entry;
use super::syntax::{BINARY, INT_SIZE, is_key_byte};
use crate::elements::each_run;
use crate::sink::{Output, check_readable};
use crate::{Result, Sink};

/// How an archive holds its numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Form {
    /// Kaldi's `ark:`.
    Binary,
    /// Kaldi's `ark,t:`, with the fewest digits that read back exactly.
    Text,
}

/// Writes tensors to an archive, one by one.
///
/// ```no_run
/// use demitasse::formats::NewFile;
/// use demitasse::formats::kaldi::{Form, Writer};
///
/// let (mut ark, mut scp) = (NewFile::create("feats.ark")?, NewFile::create("feats.scp")?);
/// let mut writer = Writer::new(&mut ark, Form::Binary).with_script(&mut scp, "feats.ark")?;
/// writer.write("utt1", &demitasse::context().zeros([100, 40])?)?;
/// ark.commit()?;
/// scp.commit()?;
/// # Ok::<(), demitasse::formats::Error>(())
/// ```
pub struct Writer<'a> {
    archive: Output<'a>,
    script: Option<(Output<'a>, &'a str)>,
    form: Form,
}

impl<'a> Writer<'a> {
    /// A writer of a new archive.
    pub fn new(archive: &'a mut dyn Sink, form: Form) -> Self {
        Self {
            archive: Output::new(archive),
            script: None,
            form,
        }
    }

    /// Also writes a script, whose lines call the archive `path`.
    pub fn with_script(mut self, script: &'a mut dyn Sink, path: &'a str) -> Result<Self> {
        let reads_back = Entry::parse("", path).is_ok_and(|entry| entry.path == path);
        if !reads_back || path.bytes().any(|byte| byte.is_ascii_control()) {
            let error = fault!(Argument, "a script cannot name the file '{}'", path);
            return Err(error.during(&"with_script"));
        }
        self.script = Some((Output::new(script), path));
        Ok(self)
    }

    /// Adds a matrix or vector of `f32` or `f64`, or a vector of `i32`, and gives its offset. A bad
    /// key or tensor writes nothing. After a sink has failed, the archive may end in part of an object.
    pub fn write(&mut self, key: &str, tensor: &Tensor<'_>) -> Result<usize> {
        self.append(key, tensor)
            .map_err(|error| error.about(&key).during(&"kaldi::Writer"))
    }

    fn append(&mut self, key: &str, tensor: &Tensor<'_>) -> Result<usize> {
        if key.is_empty()
            || key == "["
            || key.starts_with('\u{feff}')
            || !key.bytes().all(is_key_byte)
        {
            return Err(fault!(Argument, "a key is one word, with no spaces"));
        }
        let token = token(tensor)?;
        check_readable(tensor)?;
        let offset = self.archive.len.saturating_add(key.len() + 1);
        let write_key = |out: &mut Output<'_>| out.text(key).and_then(|()| out.text(" "));
        match self.form {
            Form::Binary => {
                self.archive.announced(&|out| {
                    write_key(out).and_then(|()| write_binary(out, token, tensor))
                })?;
            }
            Form::Text => {
                write_key(&mut self.archive)?;
                write_text(&mut self.archive, tensor)?;
            }
        }
        if let Some((script, path)) = &mut self.script {
            script.announced(&|out| {
                [key, " ", path, ":"].iter().try_for_each(|s| out.text(s))?;
                out.number(offset)?;
                out.text("\n")
            })?;
        }
        Ok(offset)
    }
}

impl fmt::Debug for Writer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} archive of {} bytes", self.form, self.archive.len)
    }
}

/// What announces a tensor's type in binary, if Kaldi has the type.
fn token(tensor: &Tensor<'_>) -> Result<&'static str> {
    if tensor.dims().iter().any(|&dim| i32::try_from(dim).is_err()) {
        return Err(fault!(Overflow, "dims {} overflow 32 bits", tensor.dims()));
    }
    match (tensor.dtype(), tensor.rank()) {
        (DType::F32, 2) => Ok("FM "),
        (DType::F64, 2) => Ok("DM "),
        (DType::F32, 1) => Ok("FV "),
        (DType::F64, 1) => Ok("DV "),
        (DType::I32, 1) => Ok(""),
        (DType::F32 | DType::F64 | DType::I32, _) => Err(fault!(
            Shape,
            "{} of {} is no matrix of floats and no vector: reshape it",
            tensor.dims(),
            tensor.dtype()
        )),
        (dtype, _) => Err(fault!(
            DType,
            "Kaldi has no {}: cast to f32, f64 or i32",
            dtype
        )),
    }
}

fn write_binary(out: &mut Output<'_>, token: &str, tensor: &Tensor<'_>) -> Result {
    fn integer(out: &mut Output<'_>, value: i32) -> Result {
        let [a, b, c, d] = value.to_le_bytes();
        out.bytes(&[INT_SIZE, a, b, c, d])
    }
    out.bytes(BINARY)?;
    out.text(token)?;
    for &dim in tensor.dims() {
        integer(out, dim as i32)?;
    }
    match tensor.dtype() {
        DType::I32 => each_run(tensor, tensor.pattern(), &mut |run| {
            run.iter().try_for_each(|&value| integer(out, value))
        }),
        _ => out.elements(tensor, tensor.pattern(), false),
    }
}

fn write_text(out: &mut Output<'_>, tensor: &Tensor<'_>) -> Result {
    if tensor.dtype() == DType::I32 {
        write_numbers::<i32>(out, tensor)?;
        return out.text("\n");
    }
    out.text(if tensor.rank() == 2 { " [" } else { " [ " })?;
    match tensor.dtype() {
        DType::F64 if DType::F64.is_built() => write_numbers::<f64>(out, tensor)?,
        _ => write_numbers::<f32>(out, tensor)?,
    }
    out.text("]\n")
}

fn write_numbers<T: Element>(out: &mut Output<'_>, tensor: &Tensor<'_>) -> Result {
    let (mut done, mut text) = (0usize, Formatted(out, Ok(())));
    each_run::<T>(tensor, tensor.pattern(), &mut |run| {
        for value in run {
            let starts_row = matches!(*tensor.dims(), [_, columns] if done.is_multiple_of(columns));
            let indent = if starts_row { "\n  " } else { "" };
            done += 1;
            // `Debug` keeps the point of a whole float, by which kaldiio tells it from an integer.
            if fmt::write(&mut text, format_args!("{indent}{value:?} ")).is_err() {
                break;
            }
        }
        core::mem::replace(&mut text.1, Ok(()))
    })
}

/// Formats into an output, and keeps the error that `fmt` cannot carry.
struct Formatted<'o, 'a>(&'o mut Output<'a>, Result);

impl fmt::Write for Formatted<'_, '_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.1 = self.0.text(text);
        self.1.as_ref().map_or(Err(fmt::Error), |()| Ok(()))
    }
}
