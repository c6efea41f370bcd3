//! Refuses samples that give a layer no range to go by.

use demitasse_core::device::{Kind, Window};
use demitasse_core::{DType, Result, Tensor, error};

use super::ranges::may_convert;
use crate::code::{Code, Task};

/// What a buffer's values depend on. Of several sources, the greatest counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    NoInput,
    /// The input at this place, which is one number throughout the samples.
    Flat(usize),
    Varied,
}

/// A flat input is harmless beside others, as a mask of ones is, unless it alone feeds a layer. The
/// samples have been replayed, so they fit the inputs.
pub(super) fn check_varied(code: &Code, samples: &[Vec<Tensor<'_>>]) -> Result {
    let mut sources = vec![Source::NoInput; code.buffers.len()];
    for (place, input) in code.inputs.iter().enumerate() {
        let (mut least, mut most) = (f32::INFINITY, f32::NEG_INFINITY);
        for sample in samples {
            let values = sample[place].cast(DType::F32)?;
            least = least.min(values.min_all()?.item()?);
            most = most.max(values.max_all()?.item()?);
        }
        sources[input.buffer.0] = match least == most {
            true => Source::Flat(place),
            false => Source::Varied,
        };
    }
    // State carries values from the end of one replay to the start of the next.
    let mut before = Vec::new();
    while before != sources {
        before.clone_from(&sources);
        for task in &code.tasks {
            let source = task.views().map(|it| sources[it.buffer.0]).max();
            sources[task.output.buffer.0] = source.expect("a task has an output");
        }
    }
    let layers = code.tasks.iter().filter(|task| is_layer(code, task));
    for task in layers {
        if let Source::Flat(place) = sources[task.output.buffer.0] {
            return Err(error!(
                Argument,
                "input {} is one number throughout the samples, which gives its layers no range: \
                 use samples of real data",
                place
            ));
        }
    }
    Ok(())
}

fn is_layer(code: &Code, task: &Task) -> bool {
    let is_product = matches!(
        task.kind(),
        Kind::MatMul | Kind::Window(Window::Conv) | Kind::PaddedWindow(Window::Conv)
    );
    is_product && may_convert(code, task)
}
