//! Making a model, and showing its tensors as a `Module`.

use std::collections::HashSet;
use std::fmt;
use std::path::Path;

use bytes::Bytes;
use demitasse_core::quantized::Layer;
use demitasse_core::{Context, DType, Rng, Tensor};
use demitasse_nn::{Module, Name, Visitor, VisitorMut};

use crate::description::{Description, Port};
use crate::error::{Error, Result};
use crate::eval::{Frame, Plan, Trace, stand_in};
use crate::file::{self, Format};
use crate::graph::{Graph, Id, Purpose, Slot};
use crate::value::Encoding;

/// A model from a `.tflite` or an ONNX file.
///
/// As a [`Module`] it has the file's weights under the file's names, and its state. All start frozen.
/// Float weights are parameters. Quantised and 16-bit weights that stand for f32 stay as the file has
/// them, and are buffers until they are [unfrozen](Self::unfreeze_weight).
///
/// [`to`](Module::to) another dtype changes how its floats are held. Its inputs, its outputs and its
/// arithmetic keep the file's dtypes.
///
/// ```
/// # let path = "cases/models/keywords_int8/model.tflite";
/// let ctx = demitasse::context();
/// let model = demitasse_import::Model::open(ctx, path)?;
/// let scores = model.forward(&[&ctx.zeros([1, 20, 8, 1])?])?;
/// assert_eq!(scores[0].dims(), [1, 4]);
/// # Ok::<(), demitasse_import::Error>(())
/// ```
pub struct Model<'c> {
    pub(super) ctx: &'c Context<'c>,
    pub(super) format: Format,
    pub(super) graph: Graph,
    /// For the graph's outputs.
    pub(super) plan: Plan,
    /// By their values' places.
    pub(super) held: Vec<Option<Tensor<'c>>>,
    /// The weights that have been made trainable, and so may differ from the file.
    pub(super) learned: HashSet<Id>,
    /// The int8 layers, by their nodes' places.
    pub(super) prepared: Vec<Option<Layer<'c>>>,
}

impl<'c> Model<'c> {
    /// Loads a file of either format onto the context's default device.
    pub fn open(ctx: &'c Context<'c>, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let model = file::open(path).and_then(|(format, graph)| Self::new(ctx, format, graph));
        model.map_err(|error| error.in_file(path))
    }

    /// As [`open`](Self::open), for a file that is in memory and has no outside data.
    pub fn from_bytes(ctx: &'c Context<'c>, bytes: impl Into<Vec<u8>>) -> Result<Self> {
        let (format, graph) = file::parse(Bytes::from(bytes.into()), None)?;
        Self::new(ctx, format, graph)
    }

    fn new(ctx: &'c Context<'c>, format: Format, mut graph: Graph) -> Result<Self> {
        let failures = Trace::new(&graph, &[])?.failures;
        graph.unsupported.extend(failures);
        if !graph.unsupported.is_empty() {
            return Err(Error::listing(graph.unsupported));
        }
        let mut held = vec![None; graph.slots.len()];
        for (id, array) in std::mem::take(&mut graph.contents) {
            let tensor = array.to_tensor(ctx);
            held[id.0] = Some(tensor.map_err(|error| error.within("weight", &graph[id].name))?);
        }
        for state in &graph.states {
            held[state.held.0] = Some(stand_in(ctx, &graph[state.held])?.stored(ctx)?);
        }
        let frame = Frame::new(ctx, &graph, &held);
        let prepare = |node| {
            frame
                .prepare(node)
                .map_err(|it| graph.layers[node.layer].blame(it))
        };
        let prepared = graph.nodes.iter().map(prepare).collect::<Result<_>>()?;
        let plan = Plan::new(&graph, &graph.outputs);
        let model = Self {
            ctx,
            format,
            graph,
            plan,
            held,
            learned: HashSet::new(),
            prepared,
        };
        model.reset().map(|()| model)
    }

    /// In the order that a call takes them.
    pub fn inputs(&self) -> Vec<Port> {
        self.graph
            .inputs
            .iter()
            .map(|&id| Port::declared(&self.graph, id))
            .collect()
    }

    /// In the order that a call gives them.
    pub fn outputs(&self) -> Vec<Port> {
        self.graph
            .outputs
            .iter()
            .map(|&id| Port::declared(&self.graph, id))
            .collect()
    }

    /// The CRC-32 of any outside data and then of the file. It tells models apart by all that they say, in
    /// a way that no change to the readers affects. Saves in flash depend on it, so it never changes.
    #[doc(hidden)]
    pub fn checksum(&self) -> u32 {
        self.graph.checksum
    }

    /// Inputs to capture the model on, with 1 for each dim that is left open. Floats and levels are
    /// random. Other integers may be indexes, and are 0.
    pub fn random_inputs(&self, rng: &mut Rng) -> Result<Vec<Tensor<'c>>> {
        let random = |&id: &Id| {
            let slot = &self.graph[id];
            let unknown = || {
                fault!(
                    Shape,
                    "the file gives no dims for the input \"{}\": pass a sample",
                    slot.name
                )
            };
            let (dims, dtype) = slot.sizes().zip(slot.dtype).ok_or_else(unknown)?;
            let has_levels = slot.encoding.quantization().is_some();
            let (low, high) = match dtype {
                DType::I8 if has_levels => (-128.0, 128.0),
                DType::U8 if has_levels => (0.0, 256.0),
                _ if dtype.is_float() => (-1.0, 1.0),
                _ => return Ok(self.ctx.zeros(dims)?.cast(dtype)?),
            };
            Ok(self.ctx.uniform(dims, low, high, rng)?.cast(dtype)?)
        };
        self.graph.inputs.iter().map(random).collect()
    }

    /// The layers and the weights as they are now.
    pub fn describe(&self) -> Result<Description> {
        Description::new(self.format, &self.graph, &[])
    }

    /// As [`describe`](Self::describe), with the dims and multiply-adds of a call on `inputs`.
    pub fn describe_for(&self, inputs: &[&Tensor<'c>]) -> Result<Description> {
        self.check_inputs(inputs)?;
        let dims: Vec<_> = inputs.iter().map(|input| input.dims()).collect();
        Description::new(self.format, &self.graph, &dims)
    }
}

fn name_of<'a>(parent: &'a Name<'_>, slot: &'a Slot, tensor: &Tensor<'_>) -> Name<'a> {
    let is_weight = matches!(slot.purpose(), Some(Purpose::Weight | Purpose::Bias));
    let is_as_stored = slot.encoding != Encoding::Plain && Some(tensor.dtype()) == slot.dtype;
    match is_weight && (!is_as_stored || tensor.requires_grad()) {
        true => parent.child(&slot.name),
        false => parent.child(&slot.name).buffer(),
    }
}

impl<'c> Module<'c> for Model<'c> {
    fn walk(&self, name: &Name<'_>, visitor: &mut Visitor<'_, 'c>) -> demitasse_core::Result {
        for (slot, tensor) in self.graph.slots.iter().zip(&self.held) {
            if let Some(tensor) = tensor {
                visitor(&name_of(name, slot, tensor), tensor)?;
            }
        }
        Ok(())
    }

    fn walk_mut(
        &mut self,
        name: &Name<'_>,
        visitor: &mut VisitorMut<'_, 'c>,
    ) -> demitasse_core::Result {
        for (slot, tensor) in self.graph.slots.iter().zip(&mut self.held) {
            if let Some(tensor) = tensor {
                visitor(&name_of(name, slot, tensor), tensor)?;
            }
        }
        // The multipliers follow the weights to another device. It is too late to fail, so if there is
        // no room they stay, and each call copies them.
        if let Some(device) = self.held.iter().flatten().next().map(Tensor::device) {
            for layer in self.prepared.iter_mut().flatten() {
                for tensor in [&mut layer.scales, &mut layer.multipliers] {
                    if let Ok(moved) = tensor.to_device(device) {
                        *tensor = moved;
                    }
                }
            }
        }
        Ok(())
    }

    /// A file holds a model as it runs in evaluation, so there is no mode to set.
    fn set_training(&self, _: bool) {}
}

impl fmt::Debug for Model<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Model");
        fields
            .field("inputs", &self.inputs())
            .field("outputs", &self.outputs());
        fields.finish_non_exhaustive()
    }
}
