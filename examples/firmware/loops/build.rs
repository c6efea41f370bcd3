//! Lays out the memory of the board that `../run` names in `BOARD`.

use std::path::PathBuf;
use std::{env, fs};

fn main() {
    // The boards of Armv8-M start in the secure state, whose addresses have bit 28 set.
    let (flash, ram, megahertz) = match env::var("BOARD").as_deref() {
        Ok("mps2-an505") => (0x1000_0000, 0x3800_0000, 20),
        Ok("mps3-an547") => (0x1000_0000, 0x3000_0000, 32),
        _ => (0, 0x2000_0000, 25),
    };
    let out = PathBuf::from(env::var("OUT_DIR").unwrap());
    let memory = format!(
        "MEMORY {{
           FLASH : ORIGIN = {flash:#x}, LENGTH = 512K
           RAM : ORIGIN = {ram:#x}, LENGTH = 128K
         }}"
    );
    fs::write(out.join("memory.x"), memory).unwrap();
    let board = format!(
        "const FLASH: usize = {flash:#x};\nconst RAM: usize = {ram:#x};\nconst MEGAHERTZ: u64 = {megahertz};\n"
    );
    fs::write(out.join("board.rs"), board).unwrap();
    println!("cargo::rerun-if-env-changed=BOARD");
    println!("cargo::rustc-link-search={}", out.display());
    println!("cargo::rustc-link-arg=-Tlink.x");
}
