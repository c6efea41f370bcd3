//! Running cargo and QEMU.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::board::Board;
use crate::emit::Target;
use crate::emit::error::{Error, Result};

const INSTALL_RUST: &str = "install Rust from https://rustup.rs";
const INSTALL_QEMU: &str =
    "install QEMU: apt-get install qemu-system-arm qemu-system-misc, or brew install qemu";
/// The later Cortex-Ms run its code too, so its libraries serve them where their own are missing.
const CORTEX_M4F: &str = "thumbv7em-none-eabihf";

/// What a command prints, if it succeeds.
fn output(command: &mut Command, if_missing: &str) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).output();
    let output =
        output.map_err(|error| Error::System(format!("{program}: {error}; {if_missing}")))?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        return Err(Error::System(format!(
            "{program} failed with {}\n{}",
            output.status,
            complaint.trim_end()
        )));
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim_end().into())
}

pub(super) fn require_qemu(board: &Board) -> Result {
    output(Command::new(board.qemu).arg("--version"), INSTALL_QEMU).map(drop)
}

/// Builds the package in `folder`, and gives the path of its image.
pub(super) fn build(folder: &Path, target: Target) -> Result<PathBuf> {
    let folder = &std::path::absolute(folder).map_err(Error::in_file(folder))?;
    let sysroot = output(
        Command::new("rustc")
            .args(["--print", "sysroot"])
            .current_dir(folder),
        INSTALL_RUST,
    )?;
    let has = |path: &str| Path::new(&sysroot).join("lib/rustlib").join(path).is_dir();
    let is_prebuilt = |triple: &&str| has(&format!("{triple}/lib"));
    let own = target.triples().map_or(CORTEX_M4F, |[_, hard]| hard);
    let stand_in = target.flag().map(|_| CORTEX_M4F);
    let prebuilt = [own].into_iter().chain(stand_in).find(is_prebuilt);
    let triple = prebuilt.unwrap_or(own);

    let mut cargo = Command::new("cargo");
    cargo.args([
        "rustc",
        "--quiet",
        "--release",
        "--target-dir",
        "target",
        "--target",
        triple,
    ]);
    if prebuilt.is_some() {
        cargo.arg("--offline");
    } else if has("src/rust/library/core") {
        cargo.arg("-Zbuild-std=core").env("RUSTC_BOOTSTRAP", "1");
    } else {
        return Err(Error::System(format!(
            "Rust has no libraries for {own}; install them: rustup target add {own}"
        )));
    }
    cargo.args(["--", &format!("-Clink-arg=-T{target}.x")]);
    // This variable overrides any flags that the user has set for other builds.
    cargo.env("CARGO_ENCODED_RUSTFLAGS", target.flag().unwrap_or_default());
    output(cargo.current_dir(folder), INSTALL_RUST)?;
    Ok(folder
        .join("target")
        .join(triple)
        .join("release/emulated-image"))
}

/// The image reads and writes files in `folder`.
pub(super) fn run(folder: &Path, board: &Board, image: &Path) -> Result {
    let mut qemu = Command::new(board.qemu);
    qemu.args([
        "-M",
        board.machine,
        "-display",
        "none",
        "-serial",
        "none",
        "-monitor",
        "none",
    ]);
    // Time is then a count of instructions, so every run is the same.
    qemu.args([
        "-icount",
        "shift=0,sleep=off",
        "-semihosting-config",
        "enable=on,target=native",
    ]);
    output(
        qemu.arg("-kernel").arg(image).current_dir(folder),
        INSTALL_QEMU,
    )
    .map(drop)
}
