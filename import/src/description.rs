//! What a model is made of, for people to read.

use std::collections::HashSet;
use std::path::Path;

use bytes::Bytes;
use demitasse_core::DType;

use crate::error::{Result, Unsupported};
use crate::eval::Trace;
use crate::file::{self, Format};
use crate::graph::{Dim, Graph, Id, Purpose};

/// A model's inputs, outputs, layers and weights. It can be had even if the model cannot be run.
///
/// The layers' dims and multiply-adds count each symbolic dim as 1.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Description {
    /// That of the file.
    pub format: Format,
    /// In the order that a call takes them.
    pub inputs: Vec<Port>,
    /// In the order that a call gives them.
    pub outputs: Vec<Port>,
    /// What is kept between calls.
    pub states: Vec<Port>,
    /// In the order that they run.
    pub layers: Vec<Layer>,
    /// The parameters, each once however many layers share it.
    pub weights: Vec<Weight>,
    /// Why the model cannot be loaded, or nothing.
    pub unsupported: Vec<Unsupported>,
}

/// An input, an output, or the result of a layer.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Port {
    /// The file's name for it. A name that the file repeats gets `#2`, `#3` and so on.
    pub name: String,
    /// `None` if it is not known or not supported.
    pub dtype: Option<DType>,
    /// `None` if they are not known.
    pub dims: Option<Vec<Dim>>,
    /// If its elements are levels, their scale and their zero point in its own dtype.
    pub quantization: Option<(f32, i32)>,
}

/// One operator of the file.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Layer {
    /// The file's name for it, or else for its result.
    pub name: String,
    /// The format's word for it, such as `CONV_2D`.
    pub operator: String,
    /// Its results, whose names [`Model::read`](crate::Model::read) takes.
    pub outputs: Vec<Port>,
    /// The names of the weights that it reads.
    pub weights: Vec<String>,
    /// How many numbers those hold.
    pub parameters: u64,
    /// Those of its products and convolutions, or `None` if its dims are not known.
    pub multiply_adds: Option<u64>,
}

/// A constant that can be trained.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Weight {
    /// Its name in the [`Module`](demitasse_nn::Module).
    pub name: String,
    /// As the file has it.
    pub dtype: DType,
    /// As the file has them.
    pub dims: Vec<usize>,
    /// Whether it is a vector that some layer adds to its results.
    pub is_bias: bool,
}

impl Description {
    /// Describes a file of either format.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let describe = |(format, graph)| Self::new(format, &graph, &[]);
        let path = path.as_ref();
        file::open(path)
            .and_then(describe)
            .map_err(|error| error.in_file(path))
    }

    /// As [`open`](Self::open), for a file that is in memory and has no outside data.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Self> {
        let (format, graph) = file::parse(Bytes::from(bytes.into()), None)?;
        Self::new(format, &graph, &[])
    }

    /// How many numbers the weights hold.
    pub fn parameters(&self) -> u64 {
        self.weights.iter().map(Weight::numel).sum()
    }

    /// The multiply-adds of all the layers whose dims are known.
    pub fn multiply_adds(&self) -> u64 {
        let known = self.layers.iter().filter_map(|layer| layer.multiply_adds);
        known.fold(0, u64::saturating_add)
    }

    pub(crate) fn new(format: Format, graph: &Graph, inputs: &[&[usize]]) -> Result<Self> {
        let trace = Trace::new(graph, inputs)?;
        let traced = |&id: &Id| Port::traced(graph, &trace, id);
        let declared = |&id: &Id| {
            let (declared, traced) = (Port::declared(graph, id), traced(&id));
            Port {
                dims: declared.dims.or(traced.dims),
                ..traced
            }
        };
        let layers = graph.layers.iter().map(|layer| Layer {
            name: layer.name.clone(),
            operator: layer.operator.clone(),
            outputs: layer.outputs.iter().map(traced).collect(),
            weights: Vec::new(),
            parameters: 0,
            multiply_adds: layer
                .outputs
                .iter()
                .all(|id| trace.shapes[id.0].is_some())
                .then_some(0),
        });
        let (mut layers, mut seen): (Vec<_>, _) = (layers.collect(), HashSet::new());
        for (node, &own) in graph.nodes.iter().zip(&trace.multiply_adds) {
            let layer = &mut layers[node.layer];
            layer.multiply_adds = layer
                .multiply_adds
                .zip(own)
                .map(|(a, b)| a.saturating_add(b));
            let unseen = node
                .present_inputs()
                .filter(|&id| seen.insert((node.layer, id)));
            for weight in unseen.filter_map(|id| Weight::of(graph, id)) {
                layer.parameters += weight.numel();
                layer.weights.push(weight.name);
            }
        }
        Ok(Self {
            format,
            inputs: graph.inputs.iter().map(declared).collect(),
            outputs: graph.outputs.iter().map(declared).collect(),
            states: graph
                .states
                .iter()
                .map(|state| declared(&state.held))
                .collect(),
            layers,
            weights: graph.ids().filter_map(|id| Weight::of(graph, id)).collect(),
            unsupported: [&graph.unsupported[..], &trace.failures].concat(),
        })
    }
}

impl Port {
    pub(crate) fn declared(graph: &Graph, id: Id) -> Self {
        let slot = &graph[id];
        let shift = if slot.dtype == Some(DType::U8) {
            128
        } else {
            0
        };
        let quantization = slot.encoding.quantization();
        Self {
            name: slot.name.clone(),
            dtype: slot.dtype,
            dims: slot.dims.clone(),
            quantization: quantization.map(|it| (it.scale, i32::from(it.zero_point) + shift)),
        }
    }

    fn traced(graph: &Graph, trace: &Trace, id: Id) -> Self {
        let mut port = Self::declared(graph, id);
        if let Some((dtype, dims)) = &trace.shapes[id.0] {
            port.dtype.get_or_insert(*dtype);
            port.dims = Some(dims.iter().copied().map(Dim::Fixed).collect());
        }
        port
    }
}

impl Weight {
    pub(crate) fn of(graph: &Graph, id: Id) -> Option<Self> {
        let slot = &graph[id];
        let is_bias = match slot.purpose()? {
            Purpose::Weight => false,
            Purpose::Bias => true,
            Purpose::Buffer | Purpose::State => return None,
        };
        let (name, dtype, dims) = (slot.name.clone(), slot.dtype?, slot.sizes()?);
        Some(Self {
            name,
            dtype,
            dims,
            is_bias,
        })
    }

    fn numel(&self) -> u64 {
        self.dims.iter().product::<usize>() as u64
    }
}
