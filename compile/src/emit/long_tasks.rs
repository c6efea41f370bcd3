//! Cuts long convolutions, products and sums into tasks that each give a part of the result, so that no
//! piece of a run takes long. Layers on levels are cut into bands as they are lowered.

use demitasse_core::device::{Kind, SumParams, Window};
use demitasse_core::pattern::MAX_AXES;

use crate::code::{Code, Task, View};

/// The multiply-adds of a part, unless [`TILE`] shares have more.
const PRODUCTS: usize = 1 << 18;
/// The loops compute this many rows, columns or channels at once.
const TILE: usize = 4;

/// A task's work as equal shares, such as rows, channels or groups.
struct Shares {
    count: usize,
    /// The multiply-adds of all.
    products: usize,
    /// For each operand, the raxis along which each share has its own elements. All shares have the
    /// same elements of an operand that has none, or whose dim is 1 there.
    raxes: Vec<Option<usize>>,
}

pub(super) fn cut_long_tasks(code: &mut Code) {
    for task in std::mem::take(&mut code.tasks) {
        let parts = shares(code, &task).and_then(|shares| parts(&task, &shares));
        code.tasks.extend(parts.unwrap_or_else(|| vec![task]));
    }
}

fn dim(view: &View, raxis: usize) -> usize {
    view.pattern.dim(-1 - raxis as isize).unwrap_or(1)
}

fn parts(task: &Task, shares: &Shares) -> Option<Vec<Task>> {
    let wanted = shares.products.div_ceil(PRODUCTS);
    let step = shares.count.div_ceil(wanted).next_multiple_of(TILE);
    let part = |start: usize| {
        let (mut part, end) = (task.clone(), shares.count.min(start + step));
        for (view, &raxis) in part.views_mut().zip(&shares.raxes) {
            if let Some(raxis) = raxis.filter(|&raxis| dim(view, raxis) > 1) {
                let (axis, each) = (-1 - raxis as isize, dim(view, raxis) / shares.count);
                view.pattern = view.pattern.slice(axis, start * each, end * each, 1).ok()?;
            }
        }
        Some(part)
    };
    (step < shares.count).then(|| (0..shares.count).step_by(step).map(part).collect())?
}

fn shares(code: &Code, task: &Task) -> Option<Shares> {
    match task.kind() {
        Kind::Window(member) | Kind::PaddedWindow(member) | Kind::NarrowWeight(member) => {
            of_convolution(code, task, member)
        }
        Kind::MatMul => Some(of_product(task)),
        Kind::AddTo | Kind::AddProduct => of_sum(task),
        _ => None,
    }
}

/// By groups, or with only one by the channels of the result.
fn of_convolution(code: &Code, task: &Task, member: Window) -> Option<Shares> {
    let (first, second, result) = (task.inputs.first()?, task.inputs.get(1)?, &task.output);
    let (weights, output) = match member {
        Window::Conv => (second, result),
        Window::ConvInputGrad => (second, first),
        Window::ConvWeightGrad => (result, second),
        _ => return None,
    };
    let groups = task.window(code, member)?.0.groups;
    let (channels, filters) = (weights.pattern.rank() - 2, weights.pattern.rank() - 1);
    let (of_second, of_result) = match member {
        Window::ConvWeightGrad => (channels, filters),
        Window::ConvInputGrad if groups == 1 => (channels, channels),
        _ => (filters, channels),
    };
    let mut raxes = vec![(groups > 1).then_some(channels), Some(of_second)];
    raxes.resize(task.inputs.len() + 1, Some(of_result));
    let pixels = output.pattern.numel() / dim(output, channels);
    Some(Shares {
        count: if groups > 1 {
            groups
        } else {
            dim(result, of_result)
        },
        products: pixels.saturating_mul(weights.pattern.numel()),
        raxes,
    })
}

/// By the rows or the columns of the result, whichever are more.
fn of_product(task: &Task) -> Shares {
    let [a, b] = SumParams::of(&task.params).transposes().map(usize::from);
    let (mut raxes, raxis) = match dim(&task.output, 1) > dim(&task.output, 0) {
        true => (vec![Some(1 - a), None], 1),
        false => (vec![None, Some(b)], 0),
    };
    raxes.resize(task.inputs.len() + 1, Some(raxis));
    // An axis of the batch that the result lacks is summed.
    let batch = (2..MAX_AXES).filter_map(|raxis| task.views().map(|view| dim(view, raxis)).max());
    let matrix = [
        dim(&task.output, 1),
        dim(&task.output, 0),
        dim(&task.inputs[0], a),
    ];
    Shares {
        count: dim(&task.output, raxis),
        products: batch.chain(matrix).fold(1, usize::saturating_mul),
        raxes,
    }
}

/// Along the longest axis of the result. One that sums over no axis stays whole, to overwrite its input.
fn of_sum(task: &Task) -> Option<Shares> {
    let raxis = (0..task.output.pattern.rank()).max_by_key(|&raxis| dim(&task.output, raxis))?;
    let mut patterns = task.inputs.iter().map(|view| &view.pattern);
    let all = patterns.try_fold(task.output.pattern, |all, it| all.broadcast(it).ok())?;
    (all.numel() > task.output.pattern.numel()).then(|| Shares {
        count: dim(&task.output, raxis),
        products: all.numel(),
        raxes: vec![Some(raxis); task.inputs.len() + 1],
    })
}
