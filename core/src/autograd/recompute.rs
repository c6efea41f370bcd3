//! Drops the values that a function's entries saved, and gets them back by running it again.
//!
//! The function is recorded as usual, so its gradients need no pass of their own, and reach whatever
//! it used. One more entry follows its result. That one lists the entries that lost their values, and
//! keeps the function and its inputs. Backward reaches it first. Its rule records the function a second
//! time, and moves the saved values from the new entries to the old.

use core::mem::ManuallyDrop;

use super::Graph;
use super::order::Heap;
use super::pass::{COLLECTED, RECOMPUTED, gradient_edges};
use crate::context::cells::Link;
use crate::context::records::{GraphSet, Node, OUTPUT};
use crate::error::named;
use crate::{Backprop, Context, Operation, Result, Saves, Tensor, error};

/// Input 0 is the function's result, and the others are the function's inputs.
const ALL_INPUTS: Saves = (Saves::input(0).and(Saves::input(1)).and(Saves::input(2)))
    .and(Saves::input(3).and(Saves::input(4)).and(Saves::input(5)));

static CHECKPOINT: Operation = Operation::composite("checkpoint", |call| call.input(0).cloned())
    .with_gradient(&[ALL_INPUTS, Saves::NO_GRADIENT], |step| {
        step.run_kept_closure()?;
        // The closure's tensors may store gradients that lead back to this entry, which would be a cycle.
        if is_for_good(step) {
            step.grad().context().clear(&step.node.saved);
        }
        step.add(step.grad())
    });

/// Whether the entries keep the values that they get back. They must if the pass is recorded, since a
/// later one can then reach them without passing the checkpoint.
fn is_for_good(step: &Backprop) -> bool {
    !step.grad().context().graphs.recording.get().is_empty()
}

const NAME: &&str = &CHECKPOINT.routine.name;

/// Tells whether two tensors of the same dims and dtype hold the same values.
pub(crate) type Compare<'c> = fn(&Tensor<'c>, &Tensor<'c>) -> Result<bool>;

/// Runs `first` now, and has backward run `again`, which must do the same. `N` is from 1 to 5.
pub(crate) fn run_twice<'c, const N: usize>(
    ctx: &'c Context<'c>,
    inputs: [&Tensor<'c>; N],
    first: impl FnOnce([&Tensor<'c>; N]) -> Result<Tensor<'c>>,
    again: impl Fn([&Tensor<'c>; N]) -> Result<Tensor<'c>> + 'c,
    are_equal: Compare<'c>,
) -> Result<Tensor<'c>> {
    // Whether an operation copies depends on strides, and a saved value that is moved aside loses its own.
    let inputs = named(NAME, || {
        try_each(|place| {
            inputs[place]
                .check_in(ctx)
                .and_then(|()| inputs[place].contiguous())
        })
    })?;
    let input_graphs = inputs.each_ref().map(Tensor::recording_graphs);
    let (output, recording) = (record(ctx, &inputs, first)?, ctx.graphs.recording.get());
    if output.recording_graphs().is_empty() {
        return Ok(output);
    }

    named(NAME, || {
        // The closures of nested checkpoints are dropped here, and their `Drop` could end a graph.
        let _busy = ctx.busy();
        let closure = ctx
            .keep_closure(move |step| restore(step, recording, input_graphs, &again, are_equal))?;
        let entries = || output.base().tracks().map(|track| track.node.link());
        entries().try_for_each(|entry| closure.attach_to(&entry))?;
        let listed = entries().flat_map(|entry| listed(&entry));
        listed.for_each(|entry| ctx.clear(&entry.saved));
        Ok(())
    })?;
    Ok(output)
}

fn try_each<'c, const N: usize>(
    make: impl FnMut(usize) -> Result<Tensor<'c>>,
) -> Result<[Tensor<'c>; N]> {
    let made = (0..N).map(make).collect::<Result<heapless::Vec<_, N>>>()?;
    made.into_array().map_err(|_| differs())
}

/// Runs `f`, and gives its result as a new base. If that is tracked, its entries list those of `f`.
fn record<'c, const N: usize>(
    ctx: &'c Context<'c>,
    inputs: &[Tensor<'c>; N],
    f: impl FnOnce([&Tensor<'c>; N]) -> Result<Tensor<'c>>,
) -> Result<Tensor<'c>> {
    let (inputs, start) = (inputs.each_ref(), ctx.next_stamp());
    let result = (CHECKPOINT.call(&inputs)).with_inputs_locked(|| Ok(f(inputs)));
    let mut result = named(NAME, || result)??;
    named(NAME, || {
        result.check_in(ctx)?;
        // Two tracked bases on one region could not be written.
        if result.base().stamp < start {
            result = result.copy()?;
        }
        let (output, graphs) = (result.detach()?, result.recording_graphs());
        let mut operands = heapless::Vec::<_, { crate::MAX_INPUTS }>::from_array([&result]);
        operands.extend(inputs);
        CHECKPOINT
            .call(&operands)
            .record(&output, graphs, &|| Ok(()))?;
        let mut tracks = output.base().tracks();
        tracks.try_for_each(|track| list_entries(ctx, &track.node, start))?;
        Ok(output)
    })
}

/// Gives `checkpoint` an edge to each entry from `start` on that it reaches and that has saved values.
/// They are in its own graph or in older ones, where a backward pass of this graph is recorded.
fn list_entries<'c>(ctx: &'c Context<'c>, checkpoint: &Node, start: u64) -> Result {
    let discover = |heap: &mut Heap, from: &Node| {
        for node in from.edges().map(|edge| edge.node.link()) {
            if node.stamp >= start && !node.has(COLLECTED) {
                node.mark(COLLECTED);
                heap.push(node.counted());
            }
        }
    };
    let (mut heap, mut outcome) = (Heap::default(), Ok(()));
    discover(&mut heap, checkpoint);
    // The youngest comes first, so nothing leads to it again. The heap is emptied even after an error.
    while let Some(entry) = heap.pop().map(|entry| ctx.adopt(entry)) {
        entry.marks.update(|marks| marks & !COLLECTED);
        discover(&mut heap, &entry);
        if outcome.is_ok() && entry.saved.get().is_some() {
            // An edge in the output's slot carries no gradient.
            outcome = ctx.add_edge(checkpoint, OUTPUT, entry.link(), entry.whole.link());
        }
    }
    outcome
}

fn listed(checkpoint: &Node) -> impl Iterator<Item = Link<Node>> + use<> {
    let edges = checkpoint.edges().filter(|edge| edge.slot == OUTPUT);
    edges.map(|edge| edge.node.link())
}

/// Gives the listed entries their saved values again. After an error they are as they were.
fn restore<'c, const N: usize>(
    step: &Backprop<'_, 'c>,
    recording: GraphSet,
    input_graphs: [GraphSet; N],
    f: impl FnOnce([&Tensor<'c>; N]) -> Result<Tensor<'c>>,
    are_equal: Compare<'c>,
) -> Result {
    let (ctx, place) = (step.grad().context(), step.node.graph);
    let old_entries = || listed(&step.node).filter(|entry| ctx.graphs.is_current(entry));
    // Backward in a younger graph may have restored them, or freed them.
    let is_for_good = is_for_good(step);
    let lacks_values = |entry: &Node| {
        let is_wanted = is_for_good || entry.has(COLLECTED);
        is_wanted && entry.operation().is_some() && entry.saved.get().is_none()
    };
    if !old_entries().any(|entry| lacks_values(&entry)) {
        return Ok(());
    }

    let graphs = recording & (ctx.graphs[place].older.get() | GraphSet::only(place));
    let inputs = try_each::<N>(|i| {
        let input = ctx.no_grad(|| step.input(1 + i))?;
        for place in (input_graphs[i] & graphs).iter() {
            // Dropping a handle would end its graph.
            ManuallyDrop::new(Graph { ctx, place }).require_grad(&input)?;
        }
        Ok(input)
    })?;
    let output = {
        let _recording = ctx.graphs.record_only(graphs);
        record(ctx, &inputs, f)?
    };

    let checkpoint = output.base().track(place).ok_or_else(differs)?.node.link();
    let pairs = || old_entries().zip(listed(&checkpoint));
    if ctx.is_observed() {
        // Comparing would give zeros their bytes where the capture cannot see it.
        ctx.no_grad(|| step.input(0))?.prepare_read()?;
        output.prepare_read()?;
    }
    let is_repeat = old_entries().count() == listed(&checkpoint).count()
        && pairs().all(|(old, new)| old.operation().is_none() || is_same_call(&old, &new))
        && is_same_call(&step.node, &checkpoint)
        && ctx.unobserved(|| ctx.no_grad(|| are_equal(&step.input(0)?, &output)))?;
    if !is_repeat {
        return Err(differs());
    }
    for (old, new) in pairs().filter(|(old, _)| lacks_values(old)) {
        old.saved.put(new.saved.take());
        if !is_for_good {
            old.mark(RECOMPUTED);
        }
    }
    Ok(())
}

/// Whether the values that `new` saved suit the rule of `old`. Gradient kernels trust their dims.
fn is_same_call(old: &Node, new: &Node) -> bool {
    let call = |node: &Node| {
        let operation = node.operation().map(core::ptr::from_ref);
        (operation, node.params, node.graph, node.dtype, node.device)
    };
    let operands = gradient_edges;
    call(old) == call(new)
        && old.written.same_dims(&new.written)
        && operands(old).count() == operands(new).count()
        && operands(old).zip(operands(new)).all(|(old, new)| {
            (old.slot, old.node.dtype) == (new.slot, new.node.dtype)
                && old.view.same_dims(&new.view)
        })
}

#[cold]
fn differs() -> crate::Error {
    error!(
        Argument,
        "the closure gave another result this time: keep its generators in the state, and change its weights only after backward"
    )
}
