//! The interface of emitted code, as Rust.

use std::ops::Range;

use demitasse_core::{DType, Tensor};

use super::error::Result;
use super::interface::{Interface, Port, Signature, bytes_for};
use super::memory::{ALIGN, StateTensor, Weights};
use super::text::{filled, put, quoted, rust_type};

impl Signature {
    pub fn rust_parameters(&self) -> String {
        self.list(
            ["state: &mut State", "work: &mut Work"],
            |port| format!("{}: &{}", port.name, port.array_type()),
            |rate| format!("{}: f32", rate.name),
        )
    }

    /// The function of `steps.rs` that runs a piece. It knows inputs and rates by their places.
    pub fn dispatcher(&self, arms: &str) -> String {
        let place = |port: &Port| {
            self.inputs
                .iter()
                .take_while(|it| it.name != port.name)
                .count()
        };
        let parameters = self.list(
            ["state: *mut u8", "work: *mut u8"],
            |port| format!("input_{}: *const u8", place(port)),
            |rate| format!("rate_{}: f32", rate.optimizer),
        );
        let arms = String::from_iter(arms.lines().map(|arm| format!("        {arm}\n")));
        let values = [
            ("name", self.name),
            ("parameters", &parameters),
            ("arms", &arms),
        ];
        filled(include_str!("templates/dispatcher.rs.in"), &values)
    }

    fn rust(&self) -> String {
        let mut checks = String::new();
        // A gradient whose square is finite stays finite when it is multiplied by such a rate.
        for rate in &self.rates {
            put!(checks, "    if !(0.0..=1e9).contains(&{}) {{", rate.name);
            put!(checks, "        return Err(Failure::Argument);\n    }}");
        }
        let pointers = self.list(
            ["state.0.as_mut_ptr()", "work.0.as_mut_ptr()"],
            |port| format!("{}.as_ptr().cast()", port.name),
            |rate| rate.name.clone(),
        );
        let values = [
            ("name", self.name),
            ("purpose", self.purpose()),
            ("PIECES", self.pieces_name()),
            ("pieces", &self.pieces.to_string()),
            ("parameters", &self.rust_parameters()),
            ("arguments", &self.names()),
            ("checks", &checks),
            ("pointers", &pointers),
        ];
        filled(include_str!("templates/routine.rs.in"), &values)
    }
}

impl Interface {
    /// The text, and the bytes of `state.bin`.
    pub fn rust(&self) -> (String, Vec<u8>) {
        let (state, first) = self.rust_state();
        let (mut constants, mut accessors) = (String::new(), String::new());
        for (port, is_input) in self.ports() {
            let access = if is_input { "mut " } else { "" };
            let (name, prefix) = (&port.name, port.name.to_uppercase());
            put!(
                constants,
                "/// The dims of {name}, which is {} in C order.",
                port.description()
            );
            put!(
                constants,
                "pub const {prefix}_DIMS: [usize; {}] = {:?};",
                port.dims.len(),
                port.dims
            );
            put!(constants, "/// The number of its elements.");
            put!(constants, "pub const {prefix}_LEN: usize = {};", port.len());
            if let Some((scale, zero_point)) = port.label.quantization {
                put!(
                    constants,
                    "/// A level of {name} stands for `scale * (level - zero_point)`."
                );
                put!(constants, "pub const {prefix}_SCALE: f32 = {scale:?};");
                put!(constants, "/// The level of {name} that stands for 0.");
                put!(
                    constants,
                    "pub const {prefix}_ZERO_POINT: i32 = {zero_point};"
                );
            }
            if let Some(offset) = port.offset {
                let advice = if access.is_empty() {
                    "Read it before the next input is set."
                } else {
                    "Set it before each run."
                };
                accessors += &accessor(
                    name,
                    &format!("{}. {advice}", port.description()),
                    access,
                    &port.array_type(),
                    offset,
                );
            }
        }
        let values = [
            ("work_bytes", &*self.work_bytes.to_string()),
            ("constants", &constants),
            ("accessors", &accessors),
            ("state", &state),
            (
                "routines",
                &String::from_iter(self.signatures().map(Signature::rust)),
            ),
        ];
        let template = include_str!("templates/interface.rs.in").trim_end();
        (filled(template, &values), first)
    }

    fn rust_state(&self) -> (String, Vec<u8>) {
        if !self.run.has_state {
            return Default::default();
        }
        let accessors = self.state.tensors.iter().map(|tensor| {
            let about = tensor.name.as_deref().map_or(
                "A tensor with no name, such as an optimiser's".into(),
                quoted,
            );
            let array = format!("[{}; {}]", rust_type(tensor.dtype), tensor.len);
            accessor(
                &tensor.accessor,
                &format!("{about}."),
                "mut ",
                &array,
                tensor.offset,
            )
        });
        let (mut first, mut methods) = (Weights::default(), String::new());
        let tensors = self.state.tensors.iter().map(StateTensor::bytes);
        let mut all =
            Vec::from_iter(tensors.chain(self.state.variables.iter().map(|&at| at..at + 8)));
        all.sort_by_key(|it| it.start);
        all.iter_mut()
            .for_each(|it| it.end = it.end.next_multiple_of(ALIGN));
        let history =
            "Forgets the inputs so far, as before a new sequence, and keeps what was learned";
        for (name, about, parts) in [
            (
                "reset",
                "Puts back what it was when the program was compiled",
                &all,
            ),
            ("clear_history", history, &self.history),
        ] {
            let values = [
                ("name", name),
                ("about", about),
                ("body", &self.restoring(parts, &mut first)),
            ];
            methods.extend(
                (!parts.is_empty())
                    .then(|| filled(include_str!("templates/restore.rs.in"), &values)),
            );
        }
        let values = [
            ("nor", if self.has_nor_flash { "mod nor;\n" } else { "" }),
            ("methods", &methods),
            ("bytes", &self.state.initial.len().to_string()),
            ("accessors", &String::from_iter(accessors)),
        ];
        (
            filled(include_str!("templates/state.rs.in"), &values),
            first.bytes,
        )
    }

    /// Statements that give parts of the state their first bytes. Zeros, such as an optimiser's, take
    /// no flash, and the others join `first`.
    fn restoring(&self, parts: &[Range<usize>], first: &mut Weights) -> String {
        let bytes = |part: &Range<usize>| &self.state.initial[part.clone()];
        let is_zero = |part: &Range<usize>| bytes(part).iter().all(|&byte| byte == 0);
        let mut text = String::new();
        for run in parts.chunk_by(|a, b| a.end == b.start && is_zero(a) == is_zero(b)) {
            let run = run[0].start..run[run.len() - 1].end;
            let (to, len) = (format!("self.0.as_mut_ptr().add({})", run.start), run.len());
            if is_zero(&run) {
                put!(text, "            {to}.write_bytes(0, {len});");
            } else {
                let from = format!("FIRST_STATE.as_ptr().add({})", first.offset_of(bytes(&run)));
                put!(
                    text,
                    "            {to}.copy_from_nonoverlapping({from}, {len});"
                );
            }
        }
        text
    }

    /// The function `self_test`, and the bytes of its known answer.
    pub fn self_test(&self, [inputs, outputs]: &[Vec<Tensor<'_>>; 2]) -> Result<(String, Vec<u8>)> {
        let mut known = Weights::default();
        let mut arrays = |ports: &[Port], tensors: &[Tensor<'_>]| -> Result<Vec<String>> {
            let bytes = bytes_for(ports, &Vec::from_iter(tensors))?;
            let array = |(port, bytes): (&Port, Vec<u8>)| {
                format!(
                    "known::<{}, {}>()",
                    port.array_type(),
                    known.offset_of(&bytes)
                )
            };
            Ok(ports.iter().zip(bytes).map(array).collect())
        };
        let (given, wanted) = (
            arrays(&self.run.inputs, inputs)?,
            arrays(&self.run.outputs, outputs)?,
        );
        let mut body = String::from(if self.run.has_state {
            "    state.reset();\n"
        } else {
            ""
        });
        for (Port { name, offset, .. }, array) in self.run.inputs.iter().zip(given) {
            match offset {
                Some(_) => put!(body, "    work.{name}().copy_from_slice({array});"),
                None => put!(body, "    let {name} = {array};"),
            }
        }
        let arguments = self.run.captured_arguments();
        put!(body, "    let mut is_right = run({arguments}).is_ok();");
        for (Port { name, dtype, .. }, array) in self.run.outputs.iter().zip(wanted) {
            let test = match dtype {
                DType::F32 | DType::F64 => {
                    "a == b || (a - b).abs() / (1.0 + b.abs()) <= 1e-3 || (a.is_nan() && b.is_nan())"
                }
                _ => "a == b",
            };
            put!(
                body,
                "    is_right &= work.{name}().iter().zip({array}).all(|(a, b)| {test});"
            );
        }
        body += if self.run.has_state {
            "    state.reset();\n"
        } else {
            ""
        };
        let values = [
            (
                "parameters",
                &*self.run.memories(["state: &mut State", "work: &mut Work"]),
            ),
            ("bytes", &known.bytes.len().to_string()),
            ("body", &body),
        ];
        Ok((
            filled(include_str!("templates/self_test.rs.in"), &values),
            known.bytes,
        ))
    }
}

/// A method that lends an array within `self.0`. `access` is `mut ` or nothing.
fn accessor(name: &str, about: &str, access: &str, array: &str, offset: usize) -> String {
    let pointer = if access.is_empty() {
        "as_ptr"
    } else {
        "as_mut_ptr"
    };
    format!(
        "
    /// {about}
    pub fn {name}(&{access}self) -> &{access}{array} {{
        // SAFETY: the array lies within the bytes and is aligned, and any bits are a value of it.
        unsafe {{ &{access}*self.0.{pointer}().add({offset}).cast() }}
    }}
"
    )
}
