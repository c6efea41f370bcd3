//! The interface of an emitted crate to C: its header, and the functions behind that.

use super::Emitted;
use super::interface::{Port, Rate};
use super::text::{c_type, filled, put, quoted};

impl Emitted {
    pub(super) fn header(&self) -> String {
        let (name, upper, interface) = (&self.name, self.name.to_uppercase(), &self.interface);
        let mut text = String::new();
        for (port, is_input) in interface.ports() {
            let access = if is_input { "" } else { "const " };
            let prefix = format!("{upper}_{}", port.name.to_uppercase());
            put!(text, "\n/* {} */", port.description());
            put!(text, "#define {prefix}_LEN {}", port.len());
            put!(text, "#define {prefix}_RANK {}", port.dims.len());
            for (axis, dim) in port.dims.iter().enumerate() {
                put!(text, "#define {prefix}_DIM_{axis} {dim}");
            }
            if let Some((scale, zero_point)) = port.label.quantization {
                put!(text, "#define {prefix}_SCALE {scale:?}f");
                put!(text, "#define {prefix}_ZERO_POINT ({zero_point})");
            }
            if let Some(offset) = port.offset {
                text += &accessor(
                    name,
                    "work",
                    &port.name,
                    access,
                    &c_type(port.dtype),
                    offset,
                );
            }
        }
        let (state, work) = (format!("{name}_state *state"), format!("{name}_work *work"));
        if interface.run.has_state {
            put!(
                text,
                "\n#define {upper}_STATE_BYTES {}\n",
                self.state_bytes()
            );
            put!(
                text,
                "/* What lasts from one run to the next, aligned to 8 bytes. Reset it before the first. */"
            );
            put!(
                text,
                "typedef struct {{ uint64_t words[{}]; }} {name}_state;\n",
                self.state_bytes() / 8
            );
            put!(text, "int32_t {name}_reset({state});");
            if !interface.history.is_empty() {
                put!(
                    text,
                    "\n/* Forgets the inputs so far, as before a new sequence, and keeps what was learned. */"
                );
                put!(text, "int32_t {name}_clear_history({state});");
            }
            for tensor in &interface.state.tensors {
                let about = tensor.name.as_deref().map_or("with no name".into(), quoted);
                put!(text, "\n/* {} elements, {about} */", tensor.len);
                text += &accessor(
                    name,
                    "state",
                    &tensor.accessor,
                    "",
                    &c_type(tensor.dtype),
                    tensor.offset,
                );
            }
        }
        if interface.has_self_test {
            put!(
                text,
                "\n/* Whether a known input gives its known output. It resets any state. */"
            );
            put!(
                text,
                "bool {name}_self_test({});",
                interface.run.memories([&state, &work])
            );
        }
        let names = [("name", name.as_str()), ("NAME", &upper)];
        for signature in interface.signatures() {
            let input = |port: &Port| format!("const {} *{}", c_type(port.dtype), port.name);
            let parameters =
                signature.list([&state, &work], input, |it| format!("float {}", it.name));
            let values = [
                ("routine", signature.name),
                ("purpose", signature.purpose()),
                ("PIECES", signature.pieces_name()),
                ("pieces", &signature.pieces.to_string()),
                ("parameters", &parameters),
            ];
            text += &filled(
                include_str!("templates/routine.h.in"),
                &[&names, &values[..]].concat(),
            );
        }
        if interface.run.has_state {
            let values = [("bytes", &*self.save_bytes.to_string())];
            text += &filled(
                include_str!("templates/store.h.in"),
                &[&names, &values[..]].concat(),
            );
        }
        let values = [
            ("work_bytes", &*self.work_bytes().to_string()),
            ("work_words", &(self.work_bytes() / 8).max(1).to_string()),
            ("declarations", &text),
        ];
        filled(
            include_str!("templates/header.h.in"),
            &[&names, &values[..]].concat(),
        )
    }

    pub(super) fn c_functions(&self) -> String {
        let (name, interface, run) = (self.name.as_str(), &self.interface, &self.interface.run);
        let (memories, lent) = (
            ["state: *mut State", "work: *mut Work"],
            ["&mut *state", "&mut *work"],
        );
        let written = &["state", "work"][usize::from(!run.has_state)..];
        let mut text = String::new();
        for signature in interface.signatures() {
            let inputs = Vec::from_iter(signature.borrowed().map(|port| port.name.as_str()));
            let input = |port: &Port| format!("{}: *const {}", port.name, port.array_type());
            let rate = |rate: &Rate| format!("{}: f32", rate.name);
            let arguments = signature.list(
                lent,
                |port| format!("&*{}", port.name),
                |it| it.name.clone(),
            );
            let values = [
                ("name", name),
                ("routine", signature.name),
                ("PIECES", signature.pieces_name()),
                ("parameters", &signature.list(memories, input, rate)),
                ("names", &signature.names()),
                ("arguments", &arguments),
                ("usable", &usable(written, &inputs)),
            ];
            text += &filled(include_str!("templates/c_routine.rs.in"), &values);
        }
        let methods = [
            ("reset", run.has_state),
            ("clear_history", !interface.history.is_empty()),
        ];
        for (method, _) in methods.into_iter().filter(|it| it.1) {
            put!(
                text,
                "\n#[unsafe(no_mangle)]\nunsafe extern \"C\" fn {name}_{method}(state: *mut State) -> i32 {{"
            );
            put!(
                text,
                "    if !is_usable(state) {{\n        return Failure::Argument as i32;\n    }}"
            );
            put!(text, "    (*state).{method}();\n    0\n}}");
        }
        if interface.has_self_test {
            let parameters = run.memories(memories);
            put!(
                text,
                "\n#[unsafe(no_mangle)]\nunsafe extern \"C\" fn {name}_self_test({parameters}) -> bool {{"
            );
            put!(
                text,
                "    {} && self_test({})\n}}",
                usable(written, &[]),
                run.memories(lent)
            );
        }
        if run.has_state {
            text += &filled(include_str!("templates/c_store.rs.in"), &[("name", name)]);
        }
        let values = [("name", name), ("functions", text.trim_end())];
        filled(include_str!("templates/c.rs.in"), &values)
    }
}

/// The test of a function's pointers. Those that are only read may overlap one another.
fn usable(written: &[&str], read: &[&str]) -> String {
    let mut tests = Vec::new();
    for (place, pointer) in written.iter().chain(read).enumerate() {
        tests.push(format!("is_usable({pointer})"));
        let earlier = written.iter().take(place);
        tests.extend(earlier.map(|memory| format!("are_apart({pointer}, {memory})")));
    }
    tests.join(" && ")
}

/// A function that gives the address of an array within `memory`.
fn accessor(
    model: &str,
    memory: &str,
    name: &str,
    access: &str,
    element: &str,
    offset: usize,
) -> String {
    format!(
        "static inline {access}{element} *{model}_{name}({access}{model}_{memory} *{memory}) {{
    return ({access}{element} *)({access}void *)(({access}unsigned char *){memory} + {offset});
}}
"
    )
}
