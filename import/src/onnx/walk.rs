//! From a file's bytes to a graph, node by node.

use std::path::Path;

use bytes::Bytes;
use femtopb::Message;

use super::node::Node;
use super::proto::{ModelProto, NodeProto, at_most};
use super::reader::{Reader, domain};
use super::table;
use super::tensors::Files;
use crate::error::Result;
use crate::graph::{Builder, Graph};
use crate::limits;

pub(crate) fn read(bytes: Bytes, path: Option<&Path>) -> Result<Graph> {
    let model = ModelProto::decode(&bytes)?;
    let opsets = at_most(limits::HOST_ELEMENTS, "opsets", model.opsets)?;
    let opsets = opsets.map(|opset| opset.map(|it| (domain(it.domain), it.version)));
    let mut reader = Reader::new(Files::new(&bytes, path), opsets.collect::<Result<_>>()?);
    let Some(graph) = model.graph.filter(|_| !reader.opsets.is_empty()) else {
        return Err(fault!(
            Truncated,
            "the file has no graph or no opset, so it may be cut short"
        ));
    };
    let mut builder = Builder::default();
    reader.read_weights(&mut builder, &graph)?;
    reader.read_inputs(&mut builder, &graph)?;
    for node in at_most(limits::VALUES, "nodes", graph.nodes)? {
        read_layer(&mut reader, &mut builder, &node?)?;
    }
    reader.read_outputs(&mut builder, &graph)?;
    let mut graph = builder.finish()?;
    graph.checksum = reader.files.checksum();
    Ok(graph)
}

fn read_layer<'a>(reader: &mut Reader<'a>, builder: &mut Builder, proto: &NodeProto<'a>) -> Result {
    let name = proto.label();
    let ends = reader.connect(builder, proto);
    let (inputs, outputs) = ends.map_err(|error| error.within(proto.operator, name))?;
    builder.layer(name, proto.operator, &outputs.clone(), |builder| {
        table::lower(Node::new(reader, builder, inputs, outputs), proto)
    })
}
