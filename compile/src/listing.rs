//! A program as text: its buffers, its numbers and its tasks.

use std::fmt::{self, Formatter};

use demitasse_core::capture::Formula;
use demitasse_core::device::{Kind, Map, Params};

use crate::code::{BufferId, Code, Op, Role, Task, Variable, View};
use crate::layout::{Layout, lifetimes};

pub(crate) fn write(f: &mut Formatter<'_>, code: &Code, layout: &Layout) -> fmt::Result {
    let (tasks, bytes, scratch) = (code.tasks.len(), layout.bytes, layout.scratch_bytes());
    writeln!(
        f,
        "{tasks} tasks, in {bytes} bytes of work memory ({scratch} of them scratch)"
    )?;
    write_buffers(f, code, layout)?;
    if !code.formulas.is_empty() {
        writeln!(f, "numbers")?;
    }
    for (place, &formula) in code.formulas.iter().enumerate() {
        writeln!(f, "  n{place} = {}", formula_text(code, formula))?;
    }
    for (title, tasks) in [("setup", &code.setup), ("tasks", &code.tasks)] {
        if !tasks.is_empty() {
            writeln!(f, "{title}")?;
        }
        for (place, task) in tasks.iter().enumerate() {
            writeln!(f, "  {place:>3}  {}", task_text(code, task))?;
        }
    }
    Ok(())
}

fn write_buffers(f: &mut Formatter<'_>, code: &Code, layout: &Layout) -> fmt::Result {
    let uses = [&code.setup, &code.tasks].map(|tasks| lifetimes(tasks, &code.buffers));
    let mut notes = vec![None; code.buffers.len()];
    for &(buffer, block, offset) in &layout.placed {
        notes[buffer.0] = Some(format!(
            "work at {offset}, tasks {} to {}",
            block.first, block.last
        ));
    }
    for (word, views) in [("input", &code.inputs), ("output", &code.outputs)] {
        for (place, view) in views.iter().enumerate() {
            notes[view.buffer.0] = Some(format!("{word} {place}"));
        }
    }
    writeln!(f, "buffers")?;
    for (place, (buffer, note)) in code.buffers.iter().zip(notes).enumerate() {
        if note.is_none() && uses.iter().all(|lifetimes| lifetimes[place].is_none()) {
            continue;
        }
        // Names may come from a file, and `{:?}` escapes their control characters.
        let note = note.unwrap_or_else(|| match &buffer.role {
            Role::State(Some(name)) => format!("state {name:?}"),
            Role::State(None) => "state".into(),
            Role::Gradient(name) => format!("gradient of {name:?}"),
            Role::Constant(_) => "constant".into(),
            Role::Derived => "derived by the setup".into(),
            Role::Input | Role::Output | Role::Work => "work of the setup".into(),
        });
        let elements = format!("{} x {}", buffer.len, buffer.dtype);
        writeln!(
            f,
            "  {:<6} {elements:>16}  {note}",
            BufferId(place).to_string()
        )?;
    }
    Ok(())
}

impl fmt::Display for BufferId {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "b{}", self.0)
    }
}

/// The buffer and the dims, then the strides unless they are C's, and the offset unless it is 0.
impl fmt::Display for View {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.buffer, self.pattern.dims())?;
        if !self.pattern.is_contiguous() {
            write!(f, " by {:?}", self.pattern.strides())?;
        }
        match self.pattern.offset() {
            0 => Ok(()),
            offset => write!(f, " from {offset}"),
        }
    }
}

fn formula_text(code: &Code, formula: Formula) -> String {
    let variable = |place: usize| match code.variables[place] {
        Variable::Rate { optimizer } => format!("the learning rate of optimiser {optimizer}"),
        Variable::Steps { optimizer } => format!("the step's number in optimiser {optimizer}"),
        Variable::Generator { place, .. } => format!("generator {place}"),
    };
    match formula {
        Formula::Constant(value) => format!("{value:?}"),
        Formula::Variable(place) => variable(place),
        Formula::Neg(a) => format!("-n{a}"),
        Formula::Sqrt(a) => format!("sqrt(n{a})"),
        Formula::Sub(a, b) => format!("n{a} - n{b}"),
        Formula::Mul(a, b) => format!("n{a} * n{b}"),
        Formula::Div(a, b) => format!("n{a} / n{b}"),
        Formula::Power(a, b) => format!("n{a} ^ n{b}"),
        Formula::Key {
            variable: place,
            draw,
        } => format!("draw {draw} of {}", variable(place)),
    }
}

pub(crate) fn task_text(code: &Code, task: &Task) -> String {
    if let Op::Check(error) = &task.op {
        return format!("if {}: fail with {:?}", task.output, error.to_string());
    }
    let arguments = task
        .inputs
        .iter()
        .map(View::to_string)
        .chain(params_text(code, task));
    format!(
        "{} = {}({})",
        task.output,
        task.name(),
        arguments.collect::<Vec<_>>().join(", ")
    )
}

/// The scalars of the kinds that have some, and the raw words of the others, without zeros at the end.
fn params_text(code: &Code, task: &Task) -> Vec<String> {
    let params = &task.params;
    let scalars = match task.kind() {
        Kind::Map(Map::Dropout) => 1,
        Kind::AddTo | Kind::AddProduct | Kind::MatMul | Kind::Map(Map::Uniform | Map::Normal) => 2,
        Kind::Fill | Kind::Map(_) => 3,
        _ => 0,
    };
    let is_float = task.views().any(|view| code[view.buffer].dtype.is_float());
    let is_set = |place: &usize| task.varying[*place].is_some() || params.int(*place) != 0;
    let text = |place: usize| match task.varying[place] {
        Some(formula) => format!("n{formula}"),
        None if place >= scalars => words_text(params, place),
        None if is_float => format!("{:?}", params.float(place)),
        None => params.int(place).to_string(),
    };
    let shown = (0..3)
        .rfind(is_set)
        .map_or(usize::from(task.kind() == Kind::Fill), |last| last + 1);
    (0..shown).map(text).collect()
}

fn words_text(params: &Params, place: usize) -> String {
    format!(
        "{:#x} {:#x}",
        params.word(2 * place),
        params.word(2 * place + 1)
    )
}
