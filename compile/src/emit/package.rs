//! The files of an emitted program: a crate that stands alone, or a module of another crate.

use std::fs;
use std::path::Path;

use super::error::{Error, Result};
use super::text::{filled, put};
use super::{Emitted, support};

/// Each path within `demitasse-kernels`, and its text.
const KERNELS: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/kernels.rs"));

pub(super) const PROFILE: &str = include_str!("templates/profile.toml.in");
/// How a line of `templates/Cargo.toml.in` starts.
const CRATE_MARK: &str = "description = \"A model compiled by demitasse, for the target ";
const CRATE: (&str, &str) = ("Cargo.toml", CRATE_MARK);
const NOR_DEPENDENCY: &str = "[dependencies]\nembedded-storage = \"0.3.1\"\n\n";
const MODULE_HEAD: &str = "use ::demitasse_kernels as kernels;\n\n";

impl Emitted {
    /// Writes a crate that stands alone into `folder`, with a C header and a CMake file. It replaces
    /// an earlier one, and refuses a folder that holds any other project.
    pub fn write_crate(&self, folder: impl AsRef<Path>) -> Result {
        let folder = folder.as_ref();
        claim_crate(folder, &self.name)?;
        self.write_package(folder, PROFILE)
    }

    /// For a build script: writes `NAME/mod.rs` and its parts into `folder`, which is usually
    /// `OUT_DIR`. Include that file in a module of a crate that depends on `demitasse-kernels`.
    pub fn write_module(&self, folder: impl AsRef<Path>) -> Result {
        let folder = folder.as_ref().join(&self.name);
        claim(&folder, ("mod.rs", MODULE_HEAD), &[])?;
        write(&folder, "mod.rs", format!("{MODULE_HEAD}{}", self.rust))?;
        self.write_parts(&folder)
    }

    pub(super) fn write_package(&self, folder: &Path, profile: &str) -> Result {
        let (name, [soft, hard]) = (
            self.name.as_str(),
            self.target.triples().unwrap_or_default(),
        );
        let values = [
            ("name", name),
            ("NAME", &name.to_uppercase()),
            ("target", self.target.name()),
            ("rust_version", env!("CARGO_PKG_RUST_VERSION")),
            ("soft", soft),
            ("hard", hard),
            (
                "dependencies",
                if self.interface.has_nor_flash {
                    NOR_DEPENDENCY
                } else {
                    ""
                },
            ),
        ];
        write(
            folder,
            "Cargo.toml",
            filled(include_str!("templates/Cargo.toml.in"), &values) + profile,
        )?;
        write(
            folder,
            "CMakeLists.txt",
            filled(include_str!("templates/CMakeLists.txt.in"), &values),
        )?;
        write(folder, &format!("include/{name}.h"), self.header())?;
        let mut config = String::from(
            "# Firmware in Rust that depends on this crate needs any flags here in its own configuration.\n",
        );
        if let Some(flag) = self.target.flag() {
            for triple in [soft, hard] {
                // Cargo splits a triple at its dot, and does not find one that is quoted.
                put!(config, "\n[target.{triple}]\nrustflags = [{flag:?}]");
            }
        }
        write(folder, ".cargo/config.toml", config)?;
        for (path, text) in KERNELS {
            let path = path
                .replace("src/lib.rs", "src/mod.rs")
                .replace("src/", "src/kernels/");
            write(
                folder,
                &path,
                text.replace("crate::", "crate::kernels::")
                    .replace("#![no_std]\n", ""),
            )?;
        }
        let head = format!(
            "//! The model {name}, compiled by demitasse.\n\n#![no_std]\n\n#[cfg(feature = \"c\")]\nmod c;\n#[allow(unused)]\nmod kernels;\n"
        );
        write(folder, "src/lib.rs", head + &self.rust)?;
        write(folder, "src/c.rs", self.c_functions())?;
        self.write_parts(&folder.join("src"))
    }

    fn write_parts(&self, folder: &Path) -> Result {
        for (name, text) in support::MODULES {
            let text = text.replacen("\n\n", "\n\n#![allow(unused, unsafe_code)]\n\n", 1);
            write(folder, &format!("{name}.rs"), text)?;
        }
        self.parts
            .iter()
            .try_for_each(|(path, bytes)| write(folder, path, bytes))
    }
}

/// Refuses a folder that has the file `main` or any of the `others`, unless `mark` in that file shows
/// that they were written here.
pub(super) fn claim(folder: &Path, (main, mark): (&str, &str), others: &[&str]) -> Result {
    match has_mark(folder, (main, mark)) {
        true => Ok(()),
        false => refuse_any(folder, [main].into_iter().chain(others.iter().copied())),
    }
}

pub(super) fn claim_crate(folder: &Path, name: &str) -> Result {
    let header = format!("include/{name}.h");
    claim(
        folder,
        CRATE,
        &["CMakeLists.txt", "build.rs", "src", ".cargo", &header],
    )
}

/// Whether an emitted crate lies in `folder`.
pub(super) fn is_crate(folder: &Path) -> bool {
    has_mark(folder, CRATE)
}

fn has_mark(folder: &Path, (main, mark): (&str, &str)) -> bool {
    fs::read_to_string(folder.join(main)).is_ok_and(|text| text.contains(mark))
}

/// Refuses a folder that has any of these paths.
pub(super) fn refuse_any<'a>(folder: &Path, paths: impl Iterator<Item = &'a str>) -> Result {
    match paths.map(|it| folder.join(it)).find(|path| path.exists()) {
        Some(clash) => Err(Error::Argument(format!(
            "{} belongs to another project: choose a folder for the model alone",
            clash.display()
        ))),
        None => Ok(()),
    }
}

/// Leaves a file that would not change as it is, so that nothing is rebuilt for it.
pub(super) fn write(folder: &Path, path: &str, contents: impl AsRef<[u8]>) -> Result {
    let (path, contents) = (folder.join(path), contents.as_ref());
    if fs::read(&path).is_ok_and(|old| old == contents) {
        return Ok(());
    }
    let made = fs::create_dir_all(path.parent().unwrap_or(folder));
    made.and_then(|()| fs::write(&path, contents))
        .map_err(Error::in_file(&path))
}
