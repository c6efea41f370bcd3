//! A run on a device that computes nothing.
//!
//! It gives every value's dims, so no operator needs a second rule for shapes. It also meets each
//! error that does not depend on the inputs' values, so that loading can list them all.

use demitasse_alloc::DryRun;
use demitasse_core::{Context, DType, ErrorKind};

use super::frame::{Frame, stand_in};
use crate::error::{Error, Result, Unsupported};
use crate::graph::{Dim, Graph, Id, Node, Slot};
use crate::operator::Call;

/// Room for the records of one value, and for those of an operator's temporaries.
const TABLE_BYTES: [usize; 2] = [384, 1 << 20];

pub(crate) struct Trace {
    /// For each value, its dtype and dims if they could be found.
    pub shapes: Vec<Option<(DType, Vec<usize>)>>,
    /// For each node, if it ran.
    pub multiply_adds: Vec<Option<u64>>,
    /// The layers that would fail on any input.
    pub failures: Vec<Unsupported>,
}

impl Trace {
    /// `inputs` has the dims of each input, or is empty for those that the file declares.
    pub fn new(graph: &Graph, inputs: &[&[usize]]) -> Result<Self> {
        let (mut tables, dry) = (Vec::<u8>::new(), DryRun::new());
        let bytes = graph.slots.len() * TABLE_BYTES[0] + TABLE_BYTES[1];
        tables.try_reserve(bytes).map_err(std::io::Error::from)?;
        let ctx = &Context::new(tables.spare_capacity_mut(), &dry, &dry)?;

        let mut frame = Frame::new(ctx, graph, &[]);
        for id in graph.ids().filter(|&id| graph[id].purpose().is_some()) {
            frame.values[id.0] = stand_in(ctx, &graph[id]).ok();
        }
        for (place, &id) in graph.inputs.iter().enumerate() {
            let given = inputs
                .get(place)
                .map(|dims| dims.iter().copied().map(Dim::Fixed).collect());
            let dims = given.or_else(|| graph[id].dims.clone());
            frame.values[id.0] = stand_in(
                ctx,
                &Slot {
                    dims,
                    ..graph[id].clone()
                },
            )
            .ok();
        }
        // A size of 1 for a symbolic dim is only a guess, and may be too small for some window.
        let has_guess = graph.inputs.iter().any(|&id| graph[id].is_symbolic());
        let is_conclusive = |error: &&Error| !has_guess || error.kind() == ErrorKind::DType;
        let (mut multiply_adds, mut failures) = (Vec::new(), Vec::new());
        for node in &graph.nodes {
            // What a layer that could not run would have given, if the file says so.
            for id in node.present_inputs() {
                if frame.value(id).is_err() && !graph[id].is_symbolic() {
                    frame.values[id.0] = stand_in(ctx, &graph[id]).ok();
                }
            }
            let outcome = try_node(&mut frame, node);
            if let Some(error) = outcome.as_ref().err().filter(is_conclusive) {
                failures.push(graph.layers[node.layer].lacks(error.message()));
            }
            multiply_adds.push(outcome.ok().flatten());
        }
        let shape = |id: Id| {
            frame
                .value(id)
                .ok()
                .map(|it| (it.dtype(), it.dims().to_vec()))
        };
        let shapes = graph.ids().map(shape).collect();
        Ok(Self {
            shapes,
            multiply_adds,
            failures,
        })
    }
}

/// Gives the multiply-adds, or `None` if the node needs something that is not known.
fn try_node(frame: &mut Frame<'_, '_>, node: &Node) -> Result<Option<u64>> {
    let Ok(call) = frame.call(node, None) else {
        return Ok(None);
    };
    let layer = frame.prepare(node)?;
    let call = Call {
        is_dry: true,
        layer: layer.as_ref(),
        ..call
    };
    let outcome = frame.run(node, &call);
    if call.has_read_tensor.get() {
        node.outputs.iter().for_each(|id| frame.values[id.0] = None);
        return Ok(None);
    }
    outcome?;
    let output = frame.value(node.outputs[0])?;
    node.operator.multiply_adds(&call, output.dims()).map(Some)
}
