//! The ways to ask for gradients.

use super::Graph;
use super::pass::{Goal, Pass};
use crate::context::records::GraphSet;
use crate::{Result, Tensor, error};

/// A backward pass with its options, for when [`Tensor::backward`] is not enough.
///
/// ```
/// # let ctx = demitasse::context();
/// use demitasse::autograd::Backward;
///
/// let x = ctx.from_slice(&[1.0f32, 2.0], [2])?.require_grad()?;
/// let (y, seed) = (x.flip(0)?.copy()?, ctx.from_slice(&[10.0f32, 20.0], [2])?);
/// let [slope] = Backward::of(&y).seed(&seed).retain_graph(true).grad([&x])?;
/// Backward::of(&y).seed(&seed).run()?;
/// assert_eq!(slope.to_array::<f32, 2>()?, [20.0, 10.0]);
/// assert_eq!(x.grad()?.to_array::<f32, 2>()?, [20.0, 10.0]);
/// # Ok::<(), demitasse::Error>(())
/// ```
#[must_use = "it does nothing until `run` or `grad`"]
#[derive(Clone, Copy, Debug)]
pub struct Backward<'a, 'c> {
    output: &'a Tensor<'c>,
    graph: Option<&'a Graph<'c>>,
    seed: Option<&'a Tensor<'c>>,
    retain_graph: bool,
    create_graph: bool,
}

impl<'a, 'c> Backward<'a, 'c> {
    /// A pass from `output` in the default graph, which frees the entries that it uses.
    pub fn of(output: &'a Tensor<'c>) -> Self {
        Self {
            output,
            graph: None,
            seed: None,
            retain_graph: false,
            create_graph: false,
        }
    }

    /// Works in another graph.
    pub fn graph(mut self, graph: &'a Graph<'c>) -> Self {
        self.graph = Some(graph);
        self
    }

    /// The gradient of the output, with its dims. Without one the output has one element, whose
    /// gradient is 1.
    pub fn seed(mut self, seed: &'a Tensor<'c>) -> Self {
        self.seed = Some(seed);
        self
    }

    /// Keeps the entries, so that another pass can use them.
    pub fn retain_graph(mut self, retain: bool) -> Self {
        self.retain_graph = retain;
        self
    }

    /// Keeps the entries and records the pass in its own graph, so that its results can be
    /// differentiated again.
    pub fn create_graph(mut self, create: bool) -> Self {
        self.create_graph = create;
        self
    }

    /// Adds to the stored gradient of every leaf that the output depends on.
    ///
    /// An untracked output, freed entries and ended loans are found before anything changes. If the
    /// pass fails later, say for want of memory, the gradients that it touched cannot be read until
    /// they are cleared.
    pub fn run(&self) -> Result {
        let run = || {
            let default = self.output.context().default_graph();
            let graph = self.graph.unwrap_or(&default);
            self.validate(graph)?;
            self.drive(&mut Pass::begin(graph, Goal::Leaves)?, graph)
        };
        run().map_err(|error: crate::Error| error.during_pass(&"backward"))
    }

    /// The gradients of some tracked tensors, leaves or not. It stores nothing, and gives zeros where
    /// the output does not depend on an input, even if the output is untracked.
    pub fn grad<const N: usize>(&self, inputs: [&Tensor<'c>; N]) -> Result<[Tensor<'c>; N]> {
        let mut gradients = inputs.map(Tensor::clone);
        self.grad_in_place(&mut gradients)?;
        Ok(gradients)
    }

    /// As [`grad`](Self::grad), for any number of inputs: each handle in the slice is replaced with
    /// one to its gradient. After an error some may have been.
    pub fn grad_in_place(&self, inputs: &mut [Tensor<'c>]) -> Result {
        let mut run = || {
            let default = self.output.context().default_graph();
            let graph = self.graph.unwrap_or(&default);
            self.validate(graph)?;
            let mut pass = Pass::begin(graph, Goal::Inputs)?;
            for input in &*inputs {
                pass.want(graph.track(input)?.node.link());
            }
            if graph.tracks(self.output) {
                self.drive(&mut pass, graph)?;
            }
            for input in &mut *inputs {
                let node = graph.track(input)?.node.link();
                let whole = node.pending.get().map_or_else(
                    || graph.ctx.new_gradient(&node),
                    |pending| Ok(Tensor(graph.ctx.hold(pending))),
                )?;
                *input = whole.view_at(input.gradient_pattern()?.link())?;
            }
            Ok(())
        };
        run().map_err(|error: crate::Error| error.during_pass(&"grad"))
    }

    fn validate(&self, graph: &Graph<'c>) -> Result {
        let output = self.output;
        output.check_in(graph.ctx)?;
        // Its values are not needed, but the history of a broken gradient is incomplete too.
        output.0.region.check_readable()?;
        let Some(seed) = self.seed else {
            if output.numel() > 1 {
                return Err(error!(
                    Shape,
                    "an output of {} needs a seed, or a sum",
                    output.dims()
                ));
            }
            return Ok(());
        };
        seed.check_on(graph.ctx, output.device())?;
        if seed.dtype() != output.dtype() {
            return Err(error!(
                DType,
                "a seed of {} for an output of {}",
                seed.dtype(),
                output.dtype()
            ));
        }
        if !seed.pattern().same_dims(output.pattern()) {
            return Err(error!(
                Shape,
                "a seed of {} for an output of {}",
                seed.dims(),
                output.dims()
            ));
        }
        seed.0.region.check_readable()
    }

    fn drive(&self, pass: &mut Pass<'c>, graph: &Graph<'c>) -> Result {
        let graphs = &graph.ctx.graphs;
        let (root, state) = (graph.track(self.output)?.node.link(), &graphs[graph.place]);
        pass.plan(root)?;

        let (own, older) = (GraphSet::only(graph.place), state.older.get());
        graphs
            .overtaken
            .update(|overtaken| overtaken | (state.connected.get() & !older & !own));
        let asked = if self.create_graph {
            own
        } else {
            GraphSet::NONE
        };
        let _recording = graphs.record_only((graphs.recording.get() & older) | asked);
        pass.seed(root, self.output, self.seed)?;
        pass.run(self.retain_graph || self.create_graph)
    }
}

/// The gradients of a one-element `output` with respect to tracked `inputs`, in the default graph.
///
/// It stores nothing and keeps the tape, and its results can be differentiated again. For other
/// choices see [`Backward::grad`].
///
/// ```
/// # let ctx = demitasse::context();
/// use demitasse::autograd::grad;
///
/// let (x, y) = (ctx.from_slice(&[3.0f32], [])?.require_grad()?, ctx.zeros([])?);
/// y.add_product(&x, &x, 1, 0)?;
/// let [slope] = grad(&y, [&x])?;
/// let [curvature] = grad(&slope, [&x])?;
/// assert_eq!((slope.item::<f32>()?, curvature.item::<f32>()?), (6.0, 2.0));
/// # Ok::<(), demitasse::Error>(())
/// ```
pub fn grad<'c, const N: usize>(
    output: &Tensor<'c>,
    inputs: [&Tensor<'c>; N],
) -> Result<[Tensor<'c>; N]> {
    Backward::of(output).create_graph(true).grad(inputs)
}

impl Tensor<'_> {
    /// Adds the gradient of this one-element tensor to the leaves of the default graph, and frees
    /// the entries that it used. [`Backward`] has the options and the details.
    pub fn backward(&self) -> Result {
        Backward::of(self).run()
    }
}

impl<'c> Graph<'c> {
    /// As [`Tensor::backward`], in this graph.
    pub fn backward(&self, output: &Tensor<'c>) -> Result {
        Backward::of(output).graph(self).run()
    }
}
