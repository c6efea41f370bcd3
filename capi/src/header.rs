//! Prints `include/demitasse.h` from the definitions, and checks that the file is current.

use core::ffi::c_void;
use std::format;
use std::string::String;

use demitasse::dlpack::{DLManagedTensor, DLManagedTensorVersioned};

use crate::api::audio::Audio;
use crate::api::outside::Notify;
use crate::api::safetensors::NamePointer;
use crate::api::store::{EraseFlash, ReadFlash, WriteFlash};
use crate::state::{Allocate, Release, State};

const WIDTH: usize = 104;

/// A type that C can name.
pub trait CType {
    /// The C declaration of `name` with this type.
    fn declare(name: &str) -> String;
}

macro_rules! c_types {
    ($($type:ty => $declaration:literal,)*) => {$(
        impl CType for $type {
            fn declare(name: &str) -> String {
                format!($declaration, name)
            }
        }
    )*};
}

// `c_char` is `i8` or `u8`, and `c_int` is `i32`.
c_types! {
    bool => "bool {}",
    f32 => "float {}",
    f64 => "double {}",
    core::ffi::c_char => "char {}",
    core::ffi::c_int => "int {}",
    i16 => "int16_t {}",
    u32 => "uint32_t {}",
    u64 => "uint64_t {}",
    isize => "ptrdiff_t {}",
    usize => "size_t {}",
    c_void => "void {}",
    NamePointer => "char *const {}",
    State => "dmt_context {}",
    Audio => "dmt_audio {}",
    DLManagedTensor => "struct DLManagedTensor {}",
    DLManagedTensorVersioned => "struct DLManagedTensorVersioned {}",
    Option<Allocate> => "void *(*{})(void *user, size_t bytes, size_t alignment)",
    Option<Release> => "void (*{})(void *user, void *block, size_t bytes, size_t alignment)",
    Option<Notify> => "void (*{})(void *user)",
    Option<ReadFlash> => "int (*{})(void *user, uint32_t address, void *data, size_t bytes)",
    Option<WriteFlash> => "int (*{})(void *user, uint32_t address, const void *data, size_t bytes)",
    Option<EraseFlash> => "int (*{})(void *user, uint32_t address)",
}

impl<T: CType> CType for *mut T {
    fn declare(name: &str) -> String {
        T::declare(&format!("*{name}"))
    }
}

impl<T: CType> CType for *const T {
    fn declare(name: &str) -> String {
        format!("const {}", <*mut T>::declare(name))
    }
}

impl<T: CType, const N: usize> CType for [T; N] {
    fn declare(name: &str) -> String {
        T::declare(&format!("{name}[{N}]"))
    }
}

/// The text so far.
pub struct Header(String);

impl Header {
    pub fn comment(&mut self, indent: &str, lines: &[&str]) {
        if !lines.is_empty() {
            self.0 += &format!("{indent}/*{} */\n", lines.join(&format!("\n{indent} *")));
        }
    }

    pub fn typedef<T: CType>(&mut self, name: &str) {
        self.0 += &format!("typedef {};\n\n", T::declare(name));
    }

    pub fn structure(&mut self, name: &str, fields: &[(&[&str], String)]) {
        self.0 += &format!("typedef struct {name} {{\n");
        for (doc, field) in fields {
            self.comment("    ", doc);
            self.0 += &format!("    {field};\n");
        }
        self.0 += &format!("}} {name};\n\n");
    }

    pub fn constants(&mut self, constants: &[(&[&str], &str, u32)]) {
        for (doc, name, value) in constants {
            self.comment("", doc);
            self.0 += &format!("#define {name} {value}\n");
        }
        self.0 += "\n";
    }

    pub fn function<R: CType>(&mut self, doc: &[&str], name: &str, arguments: &[String]) {
        self.comment("", doc);
        let mut line = R::declare(&format!("{name}("));
        line += arguments.first().map_or("void", String::as_str);
        for argument in arguments.iter().skip(1) {
            if line.len() + argument.len() + ", );".len() > WIDTH {
                self.0 += &format!("{line},\n");
                line = format!("    {argument}");
            } else {
                line += &format!(", {argument}");
            }
        }
        self.0 += &format!("{line});\n\n");
    }
}

#[cfg(feature = "autograd")]
#[test]
fn the_header_is_current() {
    use crate::api::*;
    use crate::boundary::{status, types};
    use crate::state::config;

    type Part = fn(&mut Header);
    #[rustfmt::skip]
    let sections: &[(&str, &[Part])] = &[
        ("Statuses", &[status::types, status::constants]),
        ("Handles and dtypes", &[types::types, types::constants]),
        ("Contexts", &[config::constants, config::types, context::types, context::functions, context::calls]),
        ("Planned memory", &[plans::types, plans::functions, plans::calls]),
        ("Releasing handles", &[handles::calls]),
        ("New tensors", &[creation::calls]),
        ("Values", &[values::calls]),
        ("Layouts and outside memory", &[outside::types, outside::calls]),
        ("Views, which share memory and gradients with their base", &[views::calls]),
        ("Elementwise operations and writes in place", &[elementwise::calls]),
        ("Reductions, indexing and joining", &[reductions::calls]),
        ("Products and layers", &[layers::types, layers::calls]),
        ("Windows with any padding, resizing and padded copies", &[windows::constants, windows::types, windows::calls]),
        ("Losses", &[losses::types, losses::constants, losses::calls]),
        ("Gradients and graphs, with the feature `autograd`", &[autograd::constants, autograd::calls]),
        ("Optimisers, with the feature `autograd`", &[optimizers::calls]),
        ("Safetensors", &[safetensors::types, safetensors::calls]),
        ("Learned state in flash, with the feature `store`", &[store::types, store::calls]),
        ("DLPack", &[dlpack::calls]),
        ("Audio features, with the feature `audio`", &[audio::constants, audio::types, audio::functions]),
    ];
    let mut body = Header(String::new());
    for (title, parts) in sections {
        body.0 += &format!("/* {:=<1$} */\n\n", format!("==== {title} "), WIDTH - 6);
        parts.iter().for_each(|print| print(&mut body));
    }
    let text = include_str!("header.h.in")
        .replace("@VERSION@", env!("CARGO_PKG_VERSION"))
        .replace("@MAJOR@", env!("CARGO_PKG_VERSION_MAJOR"))
        .replace("@MINOR@", env!("CARGO_PKG_VERSION_MINOR"))
        .replace("@PATCH@", env!("CARGO_PKG_VERSION_PATCH"))
        .replace("@BODY@\n", &body.0);

    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/include/demitasse.h");
    if std::env::var_os("DEMITASSE_UPDATE_HEADER").is_some() {
        std::fs::write(path, &text).unwrap();
    }
    let file = std::fs::read_to_string(path).unwrap();
    assert!(
        file.lines().eq(text.lines()),
        "demitasse.h is stale: run `capi/check header --update`"
    );
}
