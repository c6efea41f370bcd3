//! Writes small ONNX files, field by field.

use demitasse::ToVec;
use demitasse_import::{Error, Model};

use crate::heap::frugally;

pub const F32: i64 = 1;
pub const U8: i64 = 2;
pub const I8: i64 = 3;
pub const I64: i64 = 7;
pub const BOOL: i64 = 9;

/// A message of Protocol Buffers.
#[derive(Clone, Default)]
pub struct Message(pub Vec<u8>);

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Message {
    fn varint(mut self, mut number: u64) -> Self {
        while number >= 0x80 {
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.0.push(number as u8);
        self
    }

    pub fn int(self, field: u64, number: i64) -> Self {
        self.varint(field << 3).varint(number as u64)
    }

    pub fn ints(self, field: u64, numbers: &[i64]) -> Self {
        numbers
            .iter()
            .fold(self, |message, &number| message.int(field, number))
    }

    pub fn bytes(self, field: u64, bytes: impl AsRef<[u8]>) -> Self {
        let mut message = self
            .varint(field << 3 | 2)
            .varint(bytes.as_ref().len() as u64);
        message.0.extend(bytes.as_ref());
        message
    }

    /// A field for each word.
    fn names(self, field: u64, words: &str) -> Self {
        words
            .split_whitespace()
            .fold(self, |message, word| message.bytes(field, word))
    }
}

/// A node is named for its first output. A `domain:` may come before the operator.
pub fn node(operator: &str, inputs: &str, outputs: &str) -> Message {
    let (domain, operator) = operator.split_once(':').unwrap_or(("", operator));
    Message::default()
        .names(1, inputs)
        .names(2, outputs)
        .bytes(4, operator)
        .bytes(7, domain)
}

/// The attributes of a node.
impl Message {
    fn with(self, name: &str, kind: i64, value: Self) -> Self {
        self.bytes(5, value.bytes(1, name).int(20, kind))
    }

    pub fn with_int(self, name: &str, number: i64) -> Self {
        self.with(name, 2, Self::default().int(3, number))
    }

    pub fn with_float(self, name: &str, number: f32) -> Self {
        let mut value = Self::default().varint(2 << 3 | 5);
        value.0.extend(number.to_le_bytes());
        self.with(name, 1, value)
    }

    pub fn with_text(self, name: &str, text: &str) -> Self {
        self.with(name, 3, Self::default().bytes(4, text))
    }

    pub fn with_graph(self, name: &str, graph: &Graph) -> Self {
        self.with(name, 5, Self::default().bytes(6, &graph.0))
    }

    pub fn with_ints(self, name: &str, numbers: &[i64]) -> Self {
        self.with(name, 7, Self::default().ints(8, numbers))
    }
}

/// A tensor that has no data yet.
pub fn tensor(name: &str, dtype: i64, dims: &[i64]) -> Message {
    Message::default()
        .ints(1, dims)
        .int(2, dtype)
        .bytes(8, name)
}

pub fn raw(values: &[f32]) -> Vec<u8> {
    values
        .iter()
        .flat_map(|value| value.to_le_bytes())
        .collect()
}

#[derive(Clone, Default)]
pub struct Graph(pub Message);

impl Graph {
    /// A dim is a number or a symbol.
    fn port(self, field: u64, name: &str, dtype: i64, dims: &str) -> Self {
        let new = Message::default;
        let dim = |dim: &str| {
            dim.parse()
                .map_or(new().bytes(2, dim), |size| new().int(1, size))
        };
        let shape = dims
            .split_whitespace()
            .fold(new(), |shape, it| shape.bytes(1, dim(it)));
        let kind = new().bytes(1, new().int(1, dtype).bytes(2, shape));
        Self(self.0.bytes(field, new().bytes(1, name).bytes(2, kind)))
    }

    pub fn input(self, name: &str, dtype: i64, dims: &str) -> Self {
        self.port(11, name, dtype, dims)
    }

    pub fn declared_output(self, name: &str, dtype: i64, dims: &str) -> Self {
        self.port(12, name, dtype, dims)
    }

    pub fn output(self, name: &str) -> Self {
        Self(self.0.bytes(12, Message::default().bytes(1, name)))
    }

    pub fn node(self, node: Message) -> Self {
        Self(self.0.bytes(1, node))
    }

    pub fn weight(self, tensor: Message) -> Self {
        Self(self.0.bytes(5, tensor))
    }

    pub fn floats(self, name: &str, dims: &[i64], values: &[f32]) -> Self {
        self.weight(tensor(name, F32, dims).bytes(9, raw(values)))
    }

    /// Integers of any dtype, in the field that ONNX has for it.
    pub fn ints(self, name: &str, dtype: i64, dims: &[i64], values: &[i64]) -> Self {
        self.weight(tensor(name, dtype, dims).ints(if dtype == I64 { 7 } else { 5 }, values))
    }

    pub fn file(&self, opset: i64) -> Vec<u8> {
        let opset = Message::default().int(2, opset);
        Message::default()
            .int(1, 10)
            .bytes(7, &self.0)
            .bytes(8, opset)
            .0
    }

    pub fn load(&self) -> Model<'static> {
        Model::from_bytes(demitasse::context(), self.file(17)).unwrap()
    }

    pub fn refusal(&self) -> Error {
        refusal(self.file(17))
    }
}

pub fn refusal(file: Vec<u8>) -> Error {
    frugally(|| Model::from_bytes(demitasse::context(), file)).unwrap_err()
}

/// A graph with one f32 input, `x`.
pub fn of_x(dims: &str) -> Graph {
    Graph::default().input("x", F32, dims)
}

/// The first output for one f32 input.
pub fn run(model: &Model<'static>, values: &[f32], dims: &[usize]) -> (Vec<f32>, Vec<usize>) {
    let x = demitasse::context().from_slice(values, dims).unwrap();
    let y = model.run(&[&x]).unwrap().remove(0);
    (y.to_vec().unwrap(), y.dims().to_vec())
}

#[track_caller]
pub fn assert_says(error: &Error, words: &str) {
    assert!(
        error.to_string().contains(words),
        "\"{words}\" is not in: {error}"
    );
}
