//! Builds an emitted program into an image, and runs that in QEMU.

mod board;
mod tools;

use std::fs;
use std::path::Path;

use demitasse_core::{Context, Tensor};

pub(super) use self::board::{Board, MEMORY};
use super::Emitted;
use super::error::{Error, Result};
use super::interface::{Port, bytes_for};
use super::package::{PROFILE, claim, write};
use super::text::{filled, put};

/// The RAM that is kept free for the stack, of which the kernels take under half.
const STACK: usize = 8 << 10;
/// The first line of an image's `Cargo.toml`.
const IMAGE_MARK: &str = "# An image for QEMU, written by demitasse.\n";

/// One run in the emulator.
#[derive(Debug)]
#[non_exhaustive]
pub struct Emulation<'c> {
    /// The program's outputs.
    pub outputs: Vec<Tensor<'c>>,
    /// Those of the run alone, to within a tick of the board's timer, which is at most 50.
    pub instructions: u64,
    /// The work memory with the inputs and the outputs, all other statics, and the deepest stack.
    pub ram_bytes: usize,
    /// The whole image, with its weights.
    pub flash_bytes: usize,
}

impl Emitted {
    /// Builds an image in `folder`, and runs the program once in QEMU, from its first state. Portable
    /// code runs on a Cortex-M4F. Each board has 4 MiB of flash and of RAM.
    ///
    /// It needs `cargo`, QEMU, and Rust's libraries for the target or their sources.
    pub fn emulate<'c>(
        &self,
        ctx: &'c Context<'c>,
        inputs: &[&Tensor<'c>],
        folder: impl AsRef<Path>,
    ) -> Result<Emulation<'c>> {
        let (folder, board) = (folder.as_ref(), Board::of(self.target));
        let inputs = bytes_for(&self.interface.run.inputs, inputs)?.concat();
        let borrowed: usize = self
            .interface
            .run
            .borrowed()
            .map(|port| port.len() * port.dtype.size())
            .sum();
        let statics = self.work_bytes() + self.state_bytes() + borrowed;
        fit("RAM", statics + STACK)?;
        fit("flash", self.weight_bytes)?;
        let others = ["src", "model", "inputs", "outputs"];
        claim(folder, ("Cargo.toml", IMAGE_MARK), &others)?;
        tools::require_qemu(&board)?;

        self.write_image(folder, &board)?;
        let image = tools::build(folder, self.target)?;
        let elf = fs::read(&image).map_err(Error::in_file(&image))?;
        let damaged =
            |what: &str| Error::System(format!("the {what} in {} is damaged", folder.display()));
        let flash_bytes = fit("flash", loaded_bytes(&elf).ok_or_else(|| damaged("image"))?)?;
        write(folder, "inputs", inputs)?;
        write(folder, "outputs", [])?;
        tools::run(folder, &board, &image)?;

        let path = folder.join("outputs");
        let bytes = fs::read(&path).map_err(Error::in_file(&path))?;
        let mut rest = &bytes[..];
        let mut take = |len: usize| rest.split_off(..len).ok_or_else(|| damaged("output"));
        let mut number = || take(8).map(|bytes| u64::from_le_bytes(bytes.as_chunks().0[0]));
        let (status, ticks, ram_bytes) = (number()?, number()?, number()?);
        match status {
            0 => {}
            1 => return Err(Error::Failed("an index or a label is out of range")),
            2 => return Err(Error::Failed("a check failed")),
            _ => return Err(Error::Failed("a kernel refused its sizes")),
        }
        let output = |port: &Port| port.tensor_of(ctx, take(port.len() * port.dtype.size())?);
        Ok(Emulation {
            outputs: self
                .interface
                .run
                .outputs
                .iter()
                .map(output)
                .collect::<Result<_>>()?,
            instructions: ticks * board.instructions_per_four_ticks / 4,
            ram_bytes: ram_bytes as usize,
            flash_bytes,
        })
    }

    fn write_image(&self, folder: &Path, board: &Board) -> Result {
        let manifest = format!(
            "{IMAGE_MARK}[package]\nname = \"emulated-image\"\nedition = \"2024\"\n\n[workspace]\n
[dependencies]\nmodel = {{ package = {:?}, path = \"model\" }}\n{PROFILE}",
            self.name
        );
        write(folder, "Cargo.toml", manifest)?;
        write(folder, &format!("{}.x", self.target), board.linker_script())?;
        write(folder, "src/processor.rs", board.processor)?;
        write(folder, "src/main.rs", self.harness(board))?;
        self.write_package(&folder.join("model"), "")
    }

    fn harness(&self, board: &Board) -> String {
        let (interface, mut before, mut after) =
            (&self.interface.run, String::new(), String::new());
        if interface.has_state {
            put!(
                before,
                "    let state = zeroed!(model::State);\n    state.reset();"
            );
        }
        for port @ Port { name, .. } in &interface.inputs {
            match port.offset {
                Some(_) => put!(before, "    inputs.read(work.{name}());"),
                None => put!(
                    before,
                    "    let {name} = zeroed!({});\n    inputs.read({name});",
                    port.array_type()
                ),
            }
        }
        for port in &interface.outputs {
            put!(after, "    outputs.write(work.{}());", port.name);
        }
        let arguments = interface.captured_arguments();
        let values = [
            ("before", &*before),
            ("after", &after),
            ("arguments", &arguments),
            ("ram", &format!("{:#x}", board.ram)),
        ];
        filled(include_str!("../templates/harness.rs.in"), &values)
    }
}

fn fit(memory: &'static str, needed: usize) -> Result<usize> {
    match needed <= MEMORY {
        true => Ok(needed),
        false => Err(Error::TooLarge {
            memory,
            needed,
            available: MEMORY,
        }),
    }
}

/// The size of the sections of a 32-bit ELF file that are loaded and have contents.
fn loaded_bytes(elf: &[u8]) -> Option<usize> {
    const HEADER: usize = 40;
    const NO_BITS: usize = 8;
    const ALLOCATED: usize = 2;
    let word = |at: usize| Some(u32::from_le_bytes(*elf.get(at..)?.first_chunk()?) as usize);
    let (first, count) = (word(32)?, word(48)? & 0xffff);
    let size =
        |header: usize| match word(header + 4)? != NO_BITS && word(header + 8)? & ALLOCATED != 0 {
            true => word(header + 20),
            false => Some(0),
        };
    (0..count)
        .map(|section| size(first + section * HEADER))
        .sum()
}
