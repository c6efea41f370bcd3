//! The parts of ONNX's messages that the importer reads, by their field numbers.
//!
//! Decoding takes no memory: a message borrows the file's bytes, and a repeated field is decoded as
//! it is iterated. So a count can be checked before anything is kept.

use femtopb::error::DecodeError;
use femtopb::item_encoding as item;
use femtopb::{Message, Packed, Repeated, UnknownFields};

use crate::error::{Error, Result};

#[doc(hidden)]
impl From<DecodeError> for Error {
    fn from(error: DecodeError) -> Self {
        match error {
            DecodeError::BufferUnderflow => fault!(Truncated, "the file is cut short, or damaged"),
            _ => fault!(Format, "the file is damaged: {error:?}"),
        }
    }
}

/// The items of a repeated field, if there are at most `most`.
pub(super) fn at_most<T>(
    most: usize,
    what: &str,
    field: impl IntoIterator<Item = Result<T, DecodeError>> + Copy,
) -> Result<impl Iterator<Item = Result<T>>> {
    let is_within = field.into_iter().nth(most).is_none();
    ensure!(is_within, Format, "there are over {most} {what}");
    Ok(field.into_iter().map(|item| Ok(item?)))
}

type Messages<'a, M> = Repeated<'a, M, item::Message<'a, M>>;
type Strings<'a> = Repeated<'a, &'a str, item::String>;

#[derive(Clone, Message)]
pub(super) struct ModelProto<'a> {
    #[femtopb(message, optional, tag = 7)]
    pub graph: Option<GraphProto<'a>>,
    #[femtopb(message, repeated, tag = 8)]
    pub opsets: Messages<'a, Opset<'a>>,
    #[femtopb(unknown_fields)]
    unknown_fields: UnknownFields<'a>,
}

#[derive(Clone, Message)]
pub(super) struct Opset<'a> {
    #[femtopb(string, tag = 1)]
    pub domain: &'a str,
    #[femtopb(int64, tag = 2)]
    pub version: i64,
    #[femtopb(unknown_fields)]
    unknown_fields: UnknownFields<'a>,
}

#[derive(Clone, Message)]
pub(super) struct GraphProto<'a> {
    #[femtopb(message, repeated, tag = 1)]
    pub nodes: Messages<'a, NodeProto<'a>>,
    #[femtopb(message, repeated, tag = 5)]
    pub initializers: Messages<'a, TensorProto<'a>>,
    #[femtopb(message, repeated, tag = 11)]
    pub inputs: Messages<'a, ValueInfo<'a>>,
    #[femtopb(message, repeated, tag = 12)]
    pub outputs: Messages<'a, ValueInfo<'a>>,
    /// The dtypes and dims of any other values.
    #[femtopb(message, repeated, tag = 13)]
    pub values: Messages<'a, ValueInfo<'a>>,
    #[femtopb(message, repeated, tag = 15)]
    pub sparse_initializers: Messages<'a, SparseTensor<'a>>,
    #[femtopb(unknown_fields)]
    unknown_fields: UnknownFields<'a>,
}

#[derive(Clone, Message)]
pub(super) struct NodeProto<'a> {
    #[femtopb(string, repeated, tag = 1)]
    pub inputs: Strings<'a>,
    #[femtopb(string, repeated, tag = 2)]
    pub outputs: Strings<'a>,
    #[femtopb(string, tag = 3)]
    pub name: &'a str,
    #[femtopb(string, tag = 4)]
    pub operator: &'a str,
    #[femtopb(message, repeated, tag = 5)]
    pub attributes: Messages<'a, Attribute<'a>>,
    #[femtopb(string, tag = 7)]
    pub domain: &'a str,
    #[femtopb(unknown_fields)]
    unknown_fields: UnknownFields<'a>,
}

impl<'a> NodeProto<'a> {
    /// Its name, or else that of its first output.
    pub fn label(&self) -> &'a str {
        let mut names = [self.name].into_iter().chain(self.outputs.iter().flatten());
        names.find(|name| !name.is_empty()).unwrap_or_default()
    }
}

#[derive(Clone, Message)]
pub(super) struct Attribute<'a> {
    #[femtopb(string, tag = 1)]
    pub name: &'a str,
    #[femtopb(float, tag = 2)]
    pub float: f32,
    #[femtopb(int64, tag = 3)]
    pub int: i64,
    #[femtopb(bytes, tag = 4)]
    pub string: &'a [u8],
    /// A [`TensorProto`].
    #[femtopb(bytes, tag = 5)]
    pub tensor: &'a [u8],
    /// A [`GraphProto`].
    #[femtopb(bytes, tag = 6)]
    pub graph: &'a [u8],
    #[femtopb(float, packed, tag = 7)]
    pub floats: Packed<'a, f32, item::Float>,
    #[femtopb(int64, packed, tag = 8)]
    pub ints: Packed<'a, i64, item::Int64>,
    #[femtopb(string, repeated, tag = 9)]
    pub strings: Strings<'a>,
    /// Which of the fields holds the value.
    #[femtopb(int32, tag = 20)]
    pub kind: i32,
    #[femtopb(unknown_fields)]
    unknown_fields: UnknownFields<'a>,
}

#[derive(Clone, Message)]
pub(super) struct TensorProto<'a> {
    #[femtopb(int64, packed, tag = 1)]
    pub dims: Packed<'a, i64, item::Int64>,
    #[femtopb(int32, tag = 2)]
    pub data_type: i32,
    #[femtopb(bytes, optional, tag = 3)]
    pub segment: Option<&'a [u8]>,
    #[femtopb(float, packed, tag = 4)]
    pub floats: Packed<'a, f32, item::Float>,
    /// One for each element of any dtype of up to 32 bits but f32. 16-bit floats are their bits.
    #[femtopb(int32, packed, tag = 5)]
    pub words: Packed<'a, i32, item::Int32>,
    #[femtopb(int64, packed, tag = 7)]
    pub ints: Packed<'a, i64, item::Int64>,
    #[femtopb(string, tag = 8)]
    pub name: &'a str,
    #[femtopb(bytes, optional, tag = 9)]
    pub raw: Option<&'a [u8]>,
    #[femtopb(double, packed, tag = 10)]
    pub doubles: Packed<'a, f64, item::Double>,
    #[femtopb(message, repeated, tag = 13)]
    pub outside: Messages<'a, Entry<'a>>,
    #[femtopb(bool, tag = 14)]
    pub is_outside: bool,
    #[femtopb(unknown_fields)]
    unknown_fields: UnknownFields<'a>,
}

#[derive(Clone, Message)]
pub(super) struct SparseTensor<'a> {
    #[femtopb(message, optional, tag = 1)]
    pub values: Option<TensorProto<'a>>,
    #[femtopb(unknown_fields)]
    unknown_fields: UnknownFields<'a>,
}

#[derive(Clone, Message)]
pub(super) struct Entry<'a> {
    #[femtopb(string, tag = 1)]
    pub key: &'a str,
    #[femtopb(string, tag = 2)]
    pub value: &'a str,
    #[femtopb(unknown_fields)]
    unknown_fields: UnknownFields<'a>,
}

#[derive(Clone, Message)]
pub(super) struct ValueInfo<'a> {
    #[femtopb(string, tag = 1)]
    pub name: &'a str,
    #[femtopb(message, optional, tag = 2)]
    pub kind: Option<TypeProto<'a>>,
    #[femtopb(unknown_fields)]
    unknown_fields: UnknownFields<'a>,
}

#[derive(Clone, Message)]
pub(super) struct TypeProto<'a> {
    /// Absent for sequences, maps and optional values.
    #[femtopb(message, optional, tag = 1)]
    pub tensor: Option<TensorType<'a>>,
    #[femtopb(unknown_fields)]
    unknown_fields: UnknownFields<'a>,
}

#[derive(Clone, Message)]
pub(super) struct TensorType<'a> {
    #[femtopb(int32, tag = 1)]
    pub data_type: i32,
    /// Absent if even the rank is open.
    #[femtopb(message, optional, tag = 2)]
    pub shape: Option<Shape<'a>>,
    #[femtopb(unknown_fields)]
    unknown_fields: UnknownFields<'a>,
}

#[derive(Clone, Message)]
pub(super) struct Shape<'a> {
    #[femtopb(message, repeated, tag = 1)]
    pub dims: Messages<'a, Dimension<'a>>,
    #[femtopb(unknown_fields)]
    unknown_fields: UnknownFields<'a>,
}

#[derive(Clone, Message)]
pub(super) struct Dimension<'a> {
    #[femtopb(int64, optional, tag = 1)]
    pub value: Option<i64>,
    #[femtopb(string, tag = 2)]
    pub symbol: &'a str,
    #[femtopb(unknown_fields)]
    unknown_fields: UnknownFields<'a>,
}
