//! Lists the sources of `demitasse-kernels`, which emitted crates carry.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let folder = |name| {
        env::var_os(name)
            .map(PathBuf::from)
            .ok_or(io::ErrorKind::NotFound)
    };
    let root = folder("DEP_DEMITASSE_KERNELS_ROOT")?;
    println!("cargo::rerun-if-changed={}", root.join("src").display());
    let mut names = vec!["build.rs".to_owned()];
    list(&root, "src", &mut names)?;
    names.sort();
    let entries = names
        .iter()
        .map(|name| format!("({name:?}, include_str!({:?})),", root.join(name)));
    fs::write(
        folder("OUT_DIR")?.join("kernels.rs"),
        format!("&[{}]", String::from_iter(entries)),
    )
}

fn list(root: &Path, folder: &str, names: &mut Vec<String>) -> io::Result<()> {
    for entry in fs::read_dir(root.join(folder))? {
        let name = format!("{folder}/{}", entry?.file_name().display());
        if root.join(&name).is_dir() {
            list(root, &name, names)?;
        } else if name.ends_with(".rs") {
            names.push(name);
        }
    }
    Ok(())
}
