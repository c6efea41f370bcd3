//! Writes `.tflite` files by hand, sound or not.

use flatbuffers::{
    FlatBufferBuilder, TableFinishedWIPOffset, WIPOffset, field_index_to_field_offset as field,
};

// The schema's codes for dtypes and operators.
pub const F32: i8 = 0;
pub const F16: i8 = 1;
pub const I32: i8 = 2;
pub const U8: i8 = 3;
pub const I16: i8 = 7;
pub const I8: i8 = 9;
pub const RESOURCE: i8 = 13;
pub const I4: i8 = 17;

pub const ADD: i32 = 0;
pub const CONCATENATION: i32 = 2;
pub const CONV_2D: i32 = 3;
pub const DEPTHWISE_CONV_2D: i32 = 4;
pub const DEQUANTIZE: i32 = 6;
pub const EMBEDDING_LOOKUP: i32 = 7;
pub const FULLY_CONNECTED: i32 = 9;
pub const L2_NORMALIZATION: i32 = 11;
pub const RESHAPE: i32 = 22;
pub const SPACE_TO_DEPTH: i32 = 26;
pub const SVDF: i32 = 27;
pub const TANH: i32 = 28;
pub const CUSTOM: i32 = 32;
pub const GATHER: i32 = 36;
pub const UNIDIRECTIONAL_SEQUENCE_LSTM: i32 = 44;
pub const NEG: i32 = 59;
pub const SLICE: i32 = 65;
pub const TRANSPOSE_CONV: i32 = 67;
pub const SHAPE: i32 = 77;
pub const FILL: i32 = 94;
pub const QUANTIZE: i32 = 114;
pub const WHILE: i32 = 119;
pub const CALL_ONCE: i32 = 129;
pub const VAR_HANDLE: i32 = 142;
pub const READ_VARIABLE: i32 = 143;
pub const ASSIGN_VARIABLE: i32 = 144;

#[derive(Clone, Default)]
pub struct Value {
    pub name: String,
    pub dtype: i8,
    pub shape: Vec<i32>,
    pub signature: Vec<i32>,
    pub data: Vec<u8>,
    pub scales: Vec<f32>,
    pub zero_point: i64,
    pub axis: i32,
    pub is_variable: bool,
}

pub fn value(name: &str, dtype: i8, shape: &[i32]) -> Value {
    Value {
        name: name.into(),
        dtype,
        shape: shape.into(),
        ..Value::default()
    }
}

pub fn floats(name: &str, shape: &[i32], numbers: &[f32]) -> Value {
    value(name, F32, shape).holding(numbers.iter().flat_map(|it| it.to_le_bytes()))
}

pub fn ints(name: &str, numbers: &[i32]) -> Value {
    value(name, I32, &[numbers.len() as i32])
        .holding(numbers.iter().flat_map(|it| it.to_le_bytes()))
}

pub fn levels(name: &str, shape: &[i32], numbers: &[i8]) -> Value {
    value(name, I8, shape).holding(numbers.iter().map(|it| it.cast_unsigned()))
}

impl Value {
    pub fn holding(self, bytes: impl IntoIterator<Item = u8>) -> Self {
        Self {
            data: bytes.into_iter().collect(),
            ..self
        }
    }

    pub fn scaled(self, scales: &[f32], zero_point: i64) -> Self {
        Self {
            scales: scales.into(),
            zero_point,
            ..self
        }
    }

    pub fn with_free_batch(mut self) -> Self {
        self.signature = [&[-1], &self.shape[1..]].concat();
        self
    }
}

#[derive(Clone, Copy)]
pub enum Field {
    Byte(i8),
    Int(i32),
    Text(&'static str),
}

#[derive(Clone, Default)]
pub struct Operator {
    pub code: i32,
    pub inputs: Vec<i32>,
    pub outputs: Vec<i32>,
    pub options_type: u8,
    pub options: Vec<Field>,
}

#[derive(Clone, Default)]
pub struct Graph {
    pub values: Vec<Value>,
    pub operators: Vec<Operator>,
    pub inputs: Vec<i32>,
    pub outputs: Vec<i32>,
}

type Table = WIPOffset<TableFinishedWIPOffset>;

impl Graph {
    pub fn add(&mut self, value: Value) -> i32 {
        self.values.push(value);
        self.values.len() as i32 - 1
    }

    pub fn input(&mut self, value: Value) -> i32 {
        let index = self.add(value);
        self.inputs.push(index);
        index
    }

    /// Adds an operator, whose result is the graph's output until there is another.
    pub fn then(&mut self, code: i32, inputs: &[i32], result: Value) -> i32 {
        let result = self.add(result);
        self.effect(code, inputs).outputs = vec![result];
        self.outputs = vec![result];
        result
    }

    /// Adds an operator with no result.
    pub fn effect(&mut self, code: i32, inputs: &[i32]) -> &mut Operator {
        self.operators.push(Operator {
            code,
            inputs: inputs.into(),
            ..Operator::default()
        });
        self.operators.last_mut().unwrap()
    }

    /// Sets those of the last operator.
    pub fn options(&mut self, options_type: u8, fields: &[Field]) {
        let last = self.operators.last_mut().unwrap();
        (last.options_type, last.options) = (options_type, fields.into());
    }

    pub fn bytes(&self) -> Vec<u8> {
        file(&[self])
    }
}

/// Operators' codes are their own places among the file's codes. Equal contents share a buffer.
pub fn file(subgraphs: &[&Graph]) -> Vec<u8> {
    let (b, mut contents) = (&mut FlatBufferBuilder::new(), vec![&[][..]]);
    let subgraphs: Vec<_> = subgraphs
        .iter()
        .map(|graph| subgraph(b, graph, &mut contents))
        .collect();
    let buffer = |data: &&[u8]| {
        let (data, start) = (b.create_vector(data), b.start_table());
        b.push_slot_always(field(0), data);
        b.end_table(start)
    };
    let buffers: Vec<_> = contents.iter().map(buffer).collect();
    let code = |code: i32| {
        let (name, start) = (b.create_shared_string("Mine"), b.start_table());
        b.push_slot_always(field(1), name);
        b.push_slot_always(field(3), code);
        b.end_table(start)
    };
    let codes: Vec<_> = (0..=ASSIGN_VARIABLE).map(code).collect();
    let [codes, subgraphs, buffers] = [codes, subgraphs, buffers].map(|it| b.create_vector(&it));
    let start = b.start_table();
    b.push_slot_always(field(0), 3);
    b.push_slot_always(field(1), codes);
    b.push_slot_always(field(2), subgraphs);
    b.push_slot_always(field(4), buffers);
    let root = b.end_table(start);
    b.finish(root, Some("TFL3"));
    b.finished_data().into()
}

fn subgraph<'g>(
    b: &mut FlatBufferBuilder<'_>,
    graph: &'g Graph,
    contents: &mut Vec<&'g [u8]>,
) -> Table {
    let mut buffer = |data: &'g [u8]| {
        contents
            .iter()
            .position(|&it| it == data)
            .unwrap_or_else(|| {
                contents.push(data);
                contents.len() - 1
            })
    };
    let tensors: Vec<_> = graph
        .values
        .iter()
        .map(|it| tensor(b, it, buffer(&it.data)))
        .collect();
    let operators: Vec<_> = graph.operators.iter().map(|it| operator(b, it)).collect();
    let [tensors, operators] = [tensors, operators].map(|it| b.create_vector(&it));
    let [inputs, outputs] = [&graph.inputs, &graph.outputs].map(|it| b.create_vector(it));
    let start = b.start_table();
    b.push_slot_always(field(0), tensors);
    b.push_slot_always(field(1), inputs);
    b.push_slot_always(field(2), outputs);
    b.push_slot_always(field(3), operators);
    b.end_table(start)
}

fn tensor(b: &mut FlatBufferBuilder<'_>, value: &Value, buffer: usize) -> Table {
    let (scales, zero_points) = (
        b.create_vector(&value.scales),
        b.create_vector(&[value.zero_point]),
    );
    let start = b.start_table();
    b.push_slot_always(field(2), scales);
    b.push_slot_always(field(3), zero_points);
    b.push_slot_always(field(6), value.axis);
    let (quantization, name) = (b.end_table(start), b.create_shared_string(&value.name));
    let [shape, signature] = [&value.shape, &value.signature].map(|it| b.create_vector(it));
    let start = b.start_table();
    b.push_slot_always(field(0), shape);
    b.push_slot_always(field(1), value.dtype);
    b.push_slot_always(field(2), buffer as u32);
    b.push_slot_always(field(3), name);
    b.push_slot_always(field(4), quantization);
    b.push_slot_always(field(5), value.is_variable);
    b.push_slot_always(field(7), signature);
    b.end_table(start)
}

fn operator(b: &mut FlatBufferBuilder<'_>, operator: &Operator) -> Table {
    let text =
        |it: &Field| b.create_shared_string(if let Field::Text(text) = it { text } else { "" });
    let texts: Vec<_> = operator.options.iter().map(text).collect();
    let start = b.start_table();
    for ((place, option), text) in (0..).zip(&operator.options).zip(texts) {
        match *option {
            Field::Byte(byte) => b.push_slot_always(field(place), byte),
            Field::Int(int) => b.push_slot_always(field(place), int),
            Field::Text(_) => b.push_slot_always(field(place), text),
        }
    }
    let options = b.end_table(start);
    let [inputs, outputs] = [&operator.inputs, &operator.outputs].map(|it| b.create_vector(it));
    let start = b.start_table();
    b.push_slot_always(field(0), operator.code);
    b.push_slot_always(field(1), inputs);
    b.push_slot_always(field(2), outputs);
    b.push_slot_always(field(3), operator.options_type);
    b.push_slot_always(field(4), options);
    b.end_table(start)
}

/// Two int8 dense layers and a tanh, from `x` of `[batch, 2]` by way of `hidden` and `scores` to `y`.
/// `hidden` is the input with its places swapped, plus 0.5. `scores` is their sum and their difference.
pub fn classifier() -> Graph {
    let mut graph = Graph::default();
    let row = |name, scale| {
        value(name, I8, &[1, 2])
            .scaled(&[scale], 0)
            .with_free_batch()
    };
    let x = graph.input(row("x", 0.125));
    let weight =
        graph.add(levels("first/weight", &[2, 2], &[0, 64, 64, 0]).scaled(&[1.0 / 64.0; 2], 0));
    let bias = graph.add(ints("first/bias", &[256, 256]).scaled(&[1.0 / 512.0; 2], 0));
    let hidden = graph.then(FULLY_CONNECTED, &[x, weight, bias], row("hidden", 0.125));
    let weight =
        graph.add(levels("last/weight", &[2, 2], &[32, 32, 32, -32]).scaled(&[1.0 / 32.0], 0));
    let scores = graph.then(FULLY_CONNECTED, &[hidden, weight, -1], row("scores", 0.125));
    graph.then(TANH, &[scores], row("y", 1.0 / 128.0));
    graph
}
