//! Prints the tensors in safetensors files, shards, `.npy`, `.npz`, and Kaldi's archives, scripts and
//! lone objects, gzipped or not. It tells them apart by their contents.
//!
//! ```sh
//! cargo run -p demitasse-formats --example show -- [--expect OBJECT] FILE...
//! ```
//!
//! For Kaldi's files, OBJECT is `matrix`, `vector`, `integers`, `integer` or `float`.

use std::io::{ErrorKind, Write, stdout};

use demitasse::formats::kaldi::Object;
use demitasse::formats::{Array, Result, for_each_array};
use demitasse::{DType, error};

fn show(array: Array<'_>) -> Result {
    // Unsigned integers need a wider dtype. For anything else that demitasse lacks, this is no help.
    let loadable = match array.dtype() {
        Some(_) => array,
        None => array.cast(DType::I64),
    };
    let written = match loadable.to_tensor(demitasse::context()) {
        Ok(tensor) => writeln!(stdout(), "{array:?}\n{tensor}"),
        Err(error) => writeln!(stdout(), "{array:?}\n{error}"),
    };
    match written {
        // A reader such as `head` has seen enough.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => std::process::exit(0),
        written => Ok(written?),
    }
}

fn object_called(name: Option<&str>) -> Result<Object> {
    Ok(match name {
        Some("matrix") => Object::Matrix,
        Some("vector") => Object::Vector,
        Some("integers") => Object::IntegerVector,
        Some("integer") => Object::Integer,
        Some("float") => Object::Float,
        _ => Err(error!(
            Argument,
            "--expect takes matrix, vector, integers, integer or float"
        ))?,
    })
}

fn main() -> Result {
    let (mut arguments, mut expected) = (std::env::args_os().skip(1), None);
    while let Some(argument) = arguments.next() {
        if argument == "--expect" {
            expected = Some(object_called(
                arguments.next().unwrap_or_default().to_str(),
            )?);
        } else {
            for_each_array(argument, expected, show)?;
        }
    }
    Ok(())
}
