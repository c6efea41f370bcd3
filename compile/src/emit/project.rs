//! A whole firmware project around an emitted crate, which runs in QEMU and is the user's to change.

use std::path::Path;

use demitasse_core::{DType, Tensor};

use super::emulate::{Board, MEMORY};
use super::error::{Error, Result};
use super::interface::{Port, Signature, bytes_for};
use super::package::{PROFILE, claim_crate, is_crate, refuse_any, write};
use super::text::{c_type, filled, put, rust_type};
use super::{Emitted, Target};

/// The sizes of the emulated flash.
const WORD: usize = 8;
const SECTOR: usize = 2048;
const LEAST_FLASH: usize = 64 << 10;
/// What a save takes besides the state, at most.
const RECORD: usize = 48 + 2 * WORD;

/// What a project is written in.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Rust,
    C,
}

/// Paths and their texts. The first is the file that the build starts from.
type Files = Vec<(&'static str, String)>;

macro_rules! template {
    ($name:literal) => {
        include_str!(concat!("templates/project/", $name))
    };
}

impl Emitted {
    /// Writes the crate into `folder/model`, and around it a project that runs it on `inputs`. If the
    /// project is there already, only the crate and the inputs are replaced, and this gives `false`.
    #[doc(hidden)]
    pub fn write_project(
        &self,
        folder: &Path,
        language: Language,
        inputs: &[&Tensor<'_>],
    ) -> Result<bool> {
        let (files, model) = (self.project_files(language)?, folder.join("model"));
        let sample = self.sample(language, bytes_for(&self.interface.run.inputs, inputs)?);
        // The inputs tell such a project from firmware of the user's that has a crate in `model`.
        let has_project = |it: Language| is_crate(&model) && model.join(it.sample_path()).exists();
        let is_new = !(has_project(language) && folder.join(files[0].0).exists());
        if is_new {
            refuse_any(folder, files.iter().map(|it| it.0))?;
        }
        if !is_crate(&model) {
            refuse_any(&model, [language.sample_path()].into_iter())?;
        }
        let is_renamed = !model.join(format!("include/{}.h", self.name)).exists();
        if is_renamed && (has_project(Language::Rust) || has_project(Language::C)) {
            return Err(Error::Argument(format!(
                "the project in {} has no model named {}: give --name with the name that it has, or choose a new folder",
                folder.display(),
                self.name
            )));
        }
        claim_crate(&model, &self.name)?;
        // As a workspace of its own, it builds wherever the project lies.
        self.write_package(&model, &format!("{PROFILE}\n[workspace]\n"))?;
        write(&model, language.sample_path(), sample)?;
        if is_new {
            (files.iter()).try_for_each(|(path, text)| write(folder, path, text))?;
        }
        Ok(is_new)
    }

    fn project_files(&self, language: Language) -> Result<Files> {
        let (cpu, [soft, hard]) = match (self.target, self.target.triples()) {
            (Target::Riscv32, _) | (_, None) => {
                let why = "a project has start-up code only for a Cortex-M: choose such a target";
                return Err(Error::Argument(why.into()));
            }
            (target, Some(triples)) => (target.name().trim_end_matches('f'), triples),
        };
        let (board, learns) = (Board::of(self.target), self.interface.train.is_some());
        let flags = ["-Clink-arg=-Tlink.x"]
            .into_iter()
            .chain(self.target.flag());
        let qemu = format!(
            "{} -M {} -display none -semihosting-config enable=on,target=native -kernel",
            board.qemu, board.machine
        );
        let flash_bytes = LEAST_FLASH.max(2 * (self.save_bytes + RECORD).next_multiple_of(SECTOR));
        let modules = language.pick(
            "mod file_flash;\n\nuse file_flash::FileFlash;\n",
            "#include \"file-flash.h\"\n",
        );
        let values = [
            ("name", &*self.name),
            ("NAME", &self.name.to_uppercase()),
            ("triple", hard),
            ("flags", &format!("{:?}", Vec::from_iter(flags))),
            ("cpu", cpu),
            ("abi", if soft == hard { "soft" } else { "hard" }),
            ("qemu", &qemu),
            ("machine", board.machine),
            ("flash", &format!("{:#010x}", board.boot)),
            ("flash_size", &(board.boot_bytes() >> 10).to_string()),
            ("ram", &format!("{:#010x}", board.ram)),
            ("ram_size", &(MEMORY >> 10).to_string()),
            ("word", &WORD.to_string()),
            ("sector", &SECTOR.to_string()),
            ("bytes", &flash_bytes.to_string()),
            ("modules", if learns { modules } else { "" }),
            ("body", &language.pick(self.rust_main(), self.c_main())),
        ];
        let text = |template| filled(template, &values);
        let memory = text(template!("memory.x.in"));
        let mut files = match language {
            Language::Rust => vec![
                ("Cargo.toml", text(template!("Cargo.toml.in")) + PROFILE),
                (".cargo/config.toml", text(template!("config.toml.in"))),
                ("memory.x", memory),
                ("src/main.rs", text(template!("main.rs.in"))),
            ],
            Language::C => vec![
                ("CMakeLists.txt", text(template!("CMakeLists.txt.in"))),
                ("board.ld", memory + template!("board.ld.in")),
                ("start.c", template!("start.c").into()),
                ("main.c", text(template!("main.c.in"))),
            ],
        };
        let (path, flash) = language.pick(
            ("src/file_flash.rs", template!("file_flash.rs.in")),
            ("file-flash.h", template!("file-flash.h.in")),
        );
        files.extend(learns.then(|| (path, text(flash))));
        Ok(files)
    }

    fn rust_main(&self) -> String {
        let (name, run, mut text) = (&*self.name, &self.interface.run, String::new());
        let arguments = |signature: &Signature| {
            let input = |port: &Port| format!("&{}", port.name.to_uppercase());
            signature.list(["state", "work"], input, |it| format!("{:?}", it.value))
        };
        if run.has_state {
            put!(
                text,
                "    static mut STATE: {name}::State = {name}::State::ZEROED;"
            );
            put!(
                text,
                "    let (state, work) = (STATE, WORK);\n    state.reset();"
            );
        } else {
            put!(text, "    let work = WORK;");
        }
        if let Some(train) = &self.interface.train {
            let values = [("name", name), ("arguments", &arguments(train))];
            text += &filled(template!("learn.rs.in"), &values);
        }
        text.push('\n');
        for Port { name, .. } in run.inputs.iter().filter(|it| it.offset.is_some()) {
            put!(text, "    *work.{name}() = {};", name.to_uppercase());
        }
        put!(text, "    {name}::run({}).unwrap();", arguments(run));
        for Port { name, .. } in &run.outputs {
            put!(text, "    println!(\"{name}: {{:?}}\", work.{name}());");
        }
        text
    }

    fn c_main(&self) -> String {
        let (name, run, mut text) = (&*self.name, &self.interface.run, String::new());
        let upper = name.to_uppercase();
        let arguments = |signature: &Signature| {
            let input = |port: &Port| port.name.to_uppercase();
            signature.list(["&state", "&work"], input, |it| format!("{:?}f", it.value))
        };
        if run.has_state {
            put!(
                text,
                "    static {name}_state state;\n    check({name}_reset(&state));"
            );
        }
        if let Some(train) = &self.interface.train {
            let values = [
                ("name", name),
                ("NAME", &upper),
                ("arguments", &arguments(train)),
            ];
            text += &filled(template!("learn.c.in"), &values);
        }
        if run.has_state {
            text.push('\n');
        }
        for port in run.inputs.iter().filter(|it| it.offset.is_some()) {
            let (port, array) = (&port.name, port.name.to_uppercase());
            put!(
                text,
                "    memcpy({name}_{port}(&work), {array}, sizeof {array});"
            );
        }
        put!(text, "    check({name}_run({}));", arguments(run));
        for Port { name: port, .. } in &run.outputs {
            let len = format!("{upper}_{}_LEN", port.to_uppercase());
            put!(text, "    PRINT(\"{port}\", {name}_{port}(&work), {len});");
        }
        text
    }

    /// An array for each input, from its bytes. Those that only a training step takes are zeros.
    fn sample(&self, language: Language, inputs: Vec<Vec<u8>>) -> String {
        let mut text = String::from(language.pick(
            "// The inputs that the model was compiled with.\n",
            "/* The inputs that the model was compiled with. */\n\n#include <math.h>\n",
        ));
        let (ports, mut inputs) = (self.interface.ports(), inputs.into_iter());
        for (port, _) in ports.iter().filter(|it| it.1) {
            let (name, dtype) = (port.name.to_uppercase(), port.dtype);
            let bytes = (inputs.next()).unwrap_or_else(|| vec![0; port.len() * dtype.size()]);
            let head = language.pick(
                format!("#[allow(unused)]\nstatic {name}: {} = [", port.array_type()),
                format!("static const {} {name}[] = {{", c_type(dtype)),
            );
            put!(text, "\n{head}");
            for line in bytes.chunks(8 * dtype.size()) {
                let elements = line
                    .chunks(dtype.size())
                    .map(|it| literal(language, dtype, it));
                put!(text, "    {},", Vec::from_iter(elements).join(", "));
            }
            put!(text, "{};", language.pick("]", "}"));
        }
        text
    }
}

impl Language {
    fn pick<T>(self, rust: T, c: T) -> T {
        match self {
            Self::Rust => rust,
            Self::C => c,
        }
    }

    /// The file of the inputs, within the crate.
    fn sample_path(self) -> &'static str {
        self.pick("sample.rs", "sample.inc")
    }
}

/// The element with these bytes, as source text.
fn literal(language: Language, dtype: DType, bytes: &[u8]) -> String {
    let bits = (bytes.iter().rev()).fold(0, |bits, &byte| bits << 8 | u64::from(byte));
    let (kind, unused) = (rust_type(dtype), 64 - 8 * bytes.len());
    let (value, digits) = match kind {
        "f32" => {
            let value = f32::from_bits(bits as u32);
            (value.into(), format!("{value:?}{}", language.pick("", "f")))
        }
        "f64" => (f64::from_bits(bits), format!("{:?}", f64::from_bits(bits))),
        "u8" | "u16" => return bits.to_string(),
        // C has no literal for it.
        "i64" if bits == 1 << 63 => return language.pick("i64::MIN", "INT64_MIN").into(),
        _ => return ((bits << unused).cast_signed() >> unused).to_string(),
    };
    let special = match value {
        f64::INFINITY | f64::NEG_INFINITY => "INFINITY",
        _ if value.is_nan() => "NAN",
        _ => return digits,
    };
    let sign = if value < 0.0 { "-" } else { "" };
    language.pick(
        format!("{sign}{kind}::{special}"),
        format!("{sign}{special}"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn elements_are_written_as_each_language_reads_them() {
        let check = |dtype, bytes: &[u8], want: [&str; 2]| {
            assert_eq!(
                [Language::Rust, Language::C].map(|it| literal(it, dtype, bytes)),
                want
            );
        };
        check(DType::F32, &0.1_f32.to_le_bytes(), ["0.1", "0.1f"]);
        check(DType::F32, &f32::NAN.to_le_bytes(), ["f32::NAN", "NAN"]);
        check(
            DType::F64,
            &f64::NEG_INFINITY.to_le_bytes(),
            ["-f64::INFINITY", "-INFINITY"],
        );
        check(DType::I8, &[0x80], ["-128"; 2]);
        check(DType::U8, &[0x80], ["128"; 2]);
        check(DType::F16, &[0x00, 0xbc], ["48128"; 2]);
        check(DType::I32, &(-70_000_i32).to_le_bytes(), ["-70000"; 2]);
        check(
            DType::I64,
            &i64::MIN.to_le_bytes(),
            ["i64::MIN", "INT64_MIN"],
        );
    }
}
