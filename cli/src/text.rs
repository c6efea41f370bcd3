//! Names, numbers and dims as people read them.

use demitasse::import::{Port, Printable};

/// Text from a file, made safe for a terminal.
pub fn printable(text: &str) -> String {
    Printable(text).to_string()
}

/// As in `f32 [batch, 10]`.
pub fn dtype_and_dims(port: &Port) -> String {
    let dtype = port.dtype.map_or("?", |dtype| dtype.name());
    match &port.dims {
        Some(dims) => {
            let dims: Vec<_> = dims.iter().map(ToString::to_string).collect();
            format!("{dtype} [{}]", dims.join(", "))
        }
        None => format!("{dtype} ?"),
    }
}

/// A count, which may not be known.
pub fn count(number: Option<u64>) -> String {
    number.map_or("?".into(), |number| number.to_string())
}
