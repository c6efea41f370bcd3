//! The text of `steps.rs`: a function for each distinct task, and for each routine a `match` that calls them in turn.

use std::collections::{BTreeSet, HashMap};

use demitasse_core::DType;
use demitasse_core::capture::Formula;

use super::lower::{Argument, Step};
use super::memory::{Places, Weights};
use super::text::{float, put};
use super::work::{Direction, Work};
use crate::code::{Code, Variable, View};

/// What the routines share: each distinct function, and the weights.
#[derive(Default)]
pub(super) struct Library {
    /// The name of each function, by its parameters and its body.
    names: HashMap<String, String>,
    pub functions: String,
    pub weights: Weights,
}

/// Writes one routine.
pub(super) struct Writer<'a> {
    code: &'a Code,
    work: &'a Work,
    places: &'a Places,
    /// Where each constant buffer has been put among the weights.
    placed: Vec<Option<usize>>,
    library: &'a mut Library,
    pub arms: String,
    pub pieces: usize,
}

impl<'a> Writer<'a> {
    pub fn new(
        code: &'a Code,
        work: &'a Work,
        places: &'a Places,
        library: &'a mut Library,
    ) -> Self {
        Self {
            code,
            work,
            places,
            placed: vec![None; code.buffers.len()],
            library,
            arms: String::new(),
            pieces: 0,
        }
    }

    pub fn add_task(&mut self, place: usize, step: &Step) {
        let (first, last) = (self.pieces, self.pieces + step.pieces - 1);
        let arguments = Vec::from_iter(step.arguments.iter().map(|(_, argument)| match argument {
            Argument::View(view) => self.address(view),
            Argument::Bytes(bytes) => {
                format!(
                    "weights.add({}).cast()",
                    self.library.weights.offset_of(bytes)
                )
            }
            Argument::Formula(formula, of_type) => self.value(*formula, of_type),
            Argument::Piece if self.work.directions[place] == Some(Direction::Backwards) => {
                format!("{last} - piece")
            }
            Argument::Piece => format!("piece - {first}"),
        }));
        let name = self.function(place, step);
        let pieces = if last > first {
            format!("{first}..={last}")
        } else {
            first.to_string()
        };
        put!(self.arms, "{pieces} => {name}({}),", arguments.join(", "));
        self.pieces = last + 1;
    }

    /// Adds the last piece, which moves on the counts of steps and the generators, if there are any.
    pub fn add_advance(&mut self, routine: &str) {
        let mut body = String::new();
        for (variable, offset) in self.code.variables.iter().zip(&self.places.variables) {
            let Some(offset) = offset else { continue };
            match variable {
                Variable::Generator { draws, .. } => {
                    put!(body, "let generator = state.add({offset}).cast::<u64>();");
                    put!(
                        body,
                        "*generator = (*generator).wrapping_add(numbers::RANDOM_STEP.wrapping_mul({draws}));"
                    );
                }
                _ => put!(body, "*state.add({offset}).cast::<f64>() += 1.0;"),
            }
        }
        if !body.is_empty() {
            put!(
                self.library.functions,
                "\n/// Moves on the counts of steps and the generators of random numbers."
            );
            put!(
                self.library.functions,
                "unsafe fn advance_{routine}(state: *mut u8) -> Outcome {{\n{body}Ok(())\n}}"
            );
            put!(self.arms, "{} => advance_{routine}(state),", self.pieces);
            self.pieces += 1;
        }
    }

    fn function(&mut self, place: usize, step: &Step) -> String {
        let parameters = Vec::from_iter(step.arguments.iter().map(|it| it.0.as_str())).join(", ");
        let text = format!(
            "({parameters}) -> Outcome {{\n{}\nOk(())\n}}",
            step.body.trim_end()
        );
        let (task, number) = (&self.code.tasks[place], self.library.names.len());
        let name = self.library.names.entry(text).or_insert_with_key(|text| {
            let name = task
                .name()
                .replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            let operand =
                |view: &View| format!("{} {:?}", self.code[view.buffer].dtype, view.pattern.dims());
            let inputs = Vec::from_iter(task.inputs.iter().map(operand)).join(", ");
            put!(
                self.library.functions,
                "\n// ({inputs}) to {}",
                operand(&task.output)
            );
            put!(
                self.library.functions,
                "#[inline(never)]\nunsafe fn {name}_{number}{text}"
            );
            format!("{name}_{number}")
        });
        name.clone()
    }

    fn address(&mut self, view: &View) -> String {
        let place = view.buffer.0;
        let (base, start) = if let Some(offset) = self.work.offsets[place] {
            ("work".into(), offset)
        } else if let Some(offset) = self.places.offsets[place] {
            ("state".into(), offset)
        } else if let Some(bytes) = &self.places.constants[place] {
            (
                "weights".into(),
                *self.placed[place].get_or_insert_with(|| self.library.weights.offset_of(bytes)),
            )
        } else {
            let input = self
                .code
                .inputs
                .iter()
                .position(|input| input.buffer == view.buffer);
            (
                format!(
                    "input_{}",
                    input.expect("any other buffer is a borrowed input")
                ),
                0,
            )
        };
        format!(
            "{base}.add({}).cast()",
            start + view.pattern.offset() * self.code[view.buffer].dtype.size()
        )
    }

    /// A formula as a block that declares each formula which it needs.
    fn value(&self, formula: usize, of_type: &str) -> String {
        let (mut wanted, mut statements) = (BTreeSet::from([formula]), Vec::new());
        let kept = |variable: usize, of_type| {
            self.places.variables[variable]
                .map(|offset| format!("*state.add({offset}).cast::<{of_type}>()"))
        };
        while let Some(place) = wanted.pop_last() {
            let mut name = |operand: usize| {
                wanted.insert(operand);
                format!("n{operand}")
            };
            let value = match self.code.formulas[place] {
                Formula::Constant(value) => float(value, DType::F64),
                Formula::Variable(variable) => match self.code.variables[variable] {
                    Variable::Rate { optimizer } => format!("f64::from(rate_{optimizer})"),
                    _ => kept(variable, "f64").unwrap_or_default(),
                },
                Formula::Neg(a) => format!("-{}", name(a)),
                Formula::Sqrt(a) => format!("math::sqrt_f64({})", name(a)),
                Formula::Sub(a, b) => format!("{} - {}", name(a), name(b)),
                Formula::Mul(a, b) => format!("{} * {}", name(a), name(b)),
                Formula::Div(a, b) => format!("{} / {}", name(a), name(b)),
                Formula::Power(a, b) => format!("numbers::power({}, {})", name(a), name(b)),
                Formula::Key { variable, draw } => {
                    format!(
                        "numbers::random_bits({}, {draw})",
                        kept(variable, "u64").unwrap_or_default()
                    )
                }
            };
            statements.push(format!("let n{place} = {value}; "));
        }
        format!(
            "{{ {}n{formula} as {of_type} }}",
            String::from_iter(statements.into_iter().rev())
        )
    }
}
