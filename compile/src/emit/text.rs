//! Values, types and names as source text.

use demitasse_core::DType;

/// Appends a formatted line to a `String`.
macro_rules! put {
    ($text:expr, $($format:tt)*) => {{
        let line = format!($($format)*);
        $text.push_str(&line);
        $text.push('\n');
    }};
}
pub(super) use put;

/// The Rust type of a stored element. Any bits are a value of it, so memory can hold anything.
pub(super) fn rust_type(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool => "u8",
        DType::F16 | DType::BF16 => "u16",
        other => other.name(),
    }
}

pub(super) fn c_type(dtype: DType) -> String {
    match dtype {
        DType::F32 => "float".into(),
        DType::F64 => "double".into(),
        _ => format!(
            "{}_t",
            rust_type(dtype).replace('i', "int").replace('u', "uint")
        ),
    }
}

/// An expression of type `f32` or `f64`.
pub(super) fn float(value: f64, dtype: DType) -> String {
    let (name, narrow) = (dtype.name(), value as f32);
    let value = if dtype == DType::F32 {
        narrow.into()
    } else {
        value
    };
    match value {
        _ if value.is_nan() => format!("{name}::NAN"),
        f64::INFINITY => format!("{name}::INFINITY"),
        f64::NEG_INFINITY => format!("{name}::NEG_INFINITY"),
        _ if dtype == DType::F32 => signed(format!("{narrow:?}_f32")),
        _ => signed(format!("{value:?}_f64")),
    }
}

/// An expression of type `i32` or `i64`.
pub(super) fn integer(value: i64, dtype: DType) -> String {
    signed(match dtype {
        DType::I64 => format!("{value}_i64"),
        _ => format!("{}_i32", value as i32),
    })
}

/// A method call binds more tightly than a minus.
fn signed(literal: String) -> String {
    if literal.starts_with('-') {
        format!("({literal})")
    } else {
        literal
    }
}

/// A name from a file, as text that can neither end a comment of Rust or C nor format one.
pub(super) fn quoted(name: &str) -> String {
    let escape = |c: char| match c {
        '*' | '`' | '\\' | '?' => c.escape_unicode().to_string(),
        ' '..='~' => c.into(),
        _ => c.escape_unicode().to_string(),
    };
    format!("`{}`", String::from_iter(name.chars().map(escape)))
}

/// Indents lines of code by the braces that end and start them.
pub(super) fn indented(code: &str) -> String {
    let (mut text, mut depth) = (String::new(), 0_usize);
    for line in code.lines().map(str::trim) {
        depth = depth.saturating_sub(line.starts_with('}').into());
        put!(
            text,
            "{}{line}",
            "    ".repeat(if line.is_empty() { 0 } else { depth })
        );
        depth += usize::from(line.ends_with('{') && !line.starts_with("//"));
    }
    text
}

/// Replaces each `@key@` of a template, and leaves what it inserts alone.
pub(super) fn filled(template: &str, values: &[(&str, &str)]) -> String {
    let part = |(place, part): (usize, _)| match place % 2 {
        0 => part,
        _ => {
            values
                .iter()
                .find(|(key, _)| *key == part)
                .expect("each key has a value")
                .1
        }
    };
    template.split('@').enumerate().map(part).collect()
}
