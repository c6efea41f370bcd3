//! What one task becomes: a function of the addresses of its operands.

use demitasse_core::DType;
use demitasse_core::pattern::Pattern;

use super::nest::Nest;
use crate::code::{Code, Task, View};
use crate::emit::text::{self, put, rust_type};

/// What a function is called with.
pub(in crate::emit) enum Argument {
    /// The address of a view's first element.
    View(View),
    /// The address of bytes that were made for this task.
    Bytes(Vec<u8>),
    /// The value of one of the program's formulas, as this type.
    Formula(usize, &'static str),
    /// The number of the piece, among those of this task.
    Piece,
}

/// How a task's output may share memory with an input that is not needed afterwards.
#[derive(Clone, Copy)]
pub(in crate::emit) struct Overwrite {
    pub input: usize,
    /// By how many bytes the output must start before the input if the pieces run forwards, and end
    /// after it if they run backwards.
    pub leads: [usize; 2],
}

pub(in crate::emit) struct Step {
    /// Each parameter as it is declared, and what it is given.
    pub arguments: Vec<(String, Argument)>,
    pub body: String,
    /// How many calls the task takes. They may come in any order.
    pub pieces: usize,
    pub overwrites: Vec<Overwrite>,
}

/// A task that is being lowered. Its operands are numbered with the output last.
pub(super) struct Lowering<'a> {
    pub code: &'a Code,
    pub task: &'a Task,
    pub step: Step,
}

/// The body of a step's function, or the name of what emitted code lacks.
pub(super) type Lowered<T = String> = Result<T, String>;

/// Above this many terms, a sum of floats is added in blocks.
const LONG_SUM: usize = 1024;

impl<'a> Lowering<'a> {
    pub fn new(code: &'a Code, task: &'a Task) -> Self {
        let (arguments, body, overwrites) = Default::default();
        let step = Step {
            arguments,
            body,
            pieces: 1,
            overwrites,
        };
        Self { code, task, step }
    }

    pub fn output(&self) -> usize {
        self.task.inputs.len()
    }

    pub fn view(&self, operand: usize) -> &'a View {
        self.task.inputs.get(operand).unwrap_or(&self.task.output)
    }

    pub fn pattern(&self, operand: usize) -> &'a Pattern {
        &self.view(operand).pattern
    }

    pub fn patterns(&self) -> impl Iterator<Item = &'a Pattern> + use<'a> {
        self.task.views().map(|view| &view.pattern)
    }

    pub fn dtype(&self, operand: usize) -> DType {
        self.code[self.view(operand).buffer].dtype
    }

    pub fn lacks<T>(&self, dtype: DType) -> Lowered<T> {
        Err(format!("{} on {dtype}", self.task.name()))
    }

    pub fn require(&self, operand: usize, dtype: DType) -> Lowered<()> {
        if self.dtype(operand) == dtype {
            Ok(())
        } else {
            self.lacks(self.dtype(operand))
        }
    }

    /// Adds a parameter unless it is there already, and gives its name.
    pub fn parameter(&mut self, name: &str, of_type: &str, argument: Argument) -> String {
        let declared = format!("{name}: {of_type}");
        if !self
            .step
            .arguments
            .iter()
            .any(|(other, _)| *other == declared)
        {
            self.step.arguments.push((declared, argument));
        }
        name.into()
    }

    /// The name of the pointer to an operand: `a`, `b` and so on, and `y` for the output.
    pub fn pointer(&mut self, operand: usize) -> String {
        let (element, view) = (rust_type(self.dtype(operand)), *self.view(operand));
        let (name, access) = match view == self.task.output {
            true => ('y', "mut"),
            false => (char::from(b'a' + operand as u8), "const"),
        };
        let of_type = format!("*{access} {element}");
        self.parameter(&name.to_string(), &of_type, Argument::View(view))
    }

    /// A contiguous operand as a slice.
    pub fn slice(&mut self, operand: usize) -> String {
        let make = if operand == self.output() {
            "slice_mut"
        } else {
            "slice"
        };
        format!(
            "{make}({}, {})",
            self.pointer(operand),
            self.pattern(operand).numel()
        )
    }

    /// An element in its [wide](DType::wide) dtype.
    pub fn load(&mut self, operand: usize, offset: &str) -> String {
        let stored = format!("{}.offset({offset}).read()", self.pointer(operand));
        match self.dtype(operand) {
            DType::F16 => format!("Widen::<f32>::widen(F16({stored}))"),
            DType::BF16 => format!("Widen::<f32>::widen(Bf16({stored}))"),
            DType::Bool => format!("i32::from({stored} != 0)"),
            dtype if dtype.wide() == dtype => stored,
            _ => format!("i32::from({stored})"),
        }
    }

    /// Writes an element of the output from a value of a wide dtype.
    pub fn store(&mut self, offset: &str, value: &str) -> Lowered {
        let stored = match self.dtype(self.output()) {
            dtype if dtype.is_half() => return self.lacks(dtype),
            DType::Bool => format!("u8::from(({value}) != 0)"),
            dtype if dtype.wide() == dtype => value.into(),
            dtype => format!("({value}) as {dtype}"),
        };
        Ok(format!(
            "{}.offset({offset}).write({stored});\n",
            self.pointer(self.output())
        ))
    }

    /// A scalar of the task's params, for operands of `dtype`.
    pub fn scalar(&mut self, place: usize, dtype: DType) -> String {
        let (params, wide) = (self.task.params, dtype.wide());
        match self.task.varying[place] {
            Some(formula) => {
                let argument = Argument::Formula(formula, wide.name());
                self.parameter(&format!("s{place}"), wide.name(), argument)
            }
            None if dtype.is_float() => text::float(params.float(place), wide),
            None if dtype == DType::Bool => text::integer((params.int(place) != 0).into(), wide),
            None => text::integer(params.int(place), wide),
        }
    }

    /// Says that each element of the output is written after the same element of `input` was read.
    pub fn may_overwrite(&mut self, input: usize) {
        let output = self.output();
        if self.dtype(input).size() == self.dtype(output).size()
            && self.pattern(input).padded_dims() == self.pattern(output).padded_dims()
            && self.pattern(input).padded_strides() == self.pattern(output).padded_strides()
        {
            self.step.overwrites.push(Overwrite {
                input,
                leads: [0; 2],
            });
        }
    }
}

/// Declares `name` as the sum of `term` over a nest.
pub(super) fn sum(name: &str, wide: DType, nest: &Nest, term: &str) -> String {
    let mut text = String::new();
    if nest.loops.is_empty() {
        put!(text, "let {name} = {term};");
    } else if wide.is_float() && nest.iterations() > LONG_SUM {
        put!(
            text,
            "let mut {name} = numbers::of_{wide}::LongSum::default();"
        );
        text += &nest.around(&format!("{name}.add({term});"));
        put!(text, "let {name} = {name}.total();");
    } else {
        put!(text, "let mut {name} = 0 as {wide};");
        text += &nest.around(&format!("{name} = {};", plus(name, term, wide)));
    }
    text
}

pub(super) fn plus(a: &str, b: &str, wide: DType) -> String {
    if wide.is_float() {
        format!("{a} + {b}")
    } else {
        format!("{wide}::wrapping_add({a}, {b})")
    }
}

/// Both are single terms.
pub(super) fn times(a: &str, b: &str, wide: DType) -> String {
    match () {
        _ if a == text::float(1.0, wide) || a == text::integer(1, wide) => b.into(),
        _ if wide.is_float() => format!("{a} * {b}"),
        _ => format!("{wide}::wrapping_mul({a}, {b})"),
    }
}
