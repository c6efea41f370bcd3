//! The parts of TFLite's schema that we read, with the places of their fields.

use std::ops::Range;

use super::flat::{Table, Tables};
use super::names;
use crate::error::Result;

const VERSION: i32 = 3;

pub(super) struct Model<'a> {
    pub root: Table<'a>,
    /// The operator of each code.
    pub operators: Vec<Code>,
    subgraphs: Tables<'a>,
    buffers: Tables<'a>,
}

pub(super) struct Code {
    pub name: String,
    pub is_custom: bool,
}

pub(super) struct Subgraph<'a> {
    pub tensors: Vec<Tensor>,
    pub inputs: Vec<i32>,
    pub outputs: Vec<i32>,
    operators: Tables<'a>,
}

pub(super) struct Tensor {
    pub name: String,
    /// As [`names::dtype`] gives it.
    pub dtype: &'static str,
    pub shape: Vec<i32>,
    /// The shape with -1 for each dim that may change, or nothing.
    pub signature: Vec<i32>,
    /// Where its contents lie in the file. It is empty unless this is a constant.
    pub data: Range<usize>,
    pub scales: Vec<f32>,
    pub zero_points: Vec<i64>,
    pub quantized_dimension: i32,
    pub is_variable: bool,
    /// A way of storing it that is not supported.
    pub unreadable: Option<&'static str>,
}

pub(super) struct Operator<'a> {
    pub code: &'a Code,
    /// Places among the tensors. An absent input is -1.
    pub inputs: Vec<i32>,
    pub outputs: Vec<i32>,
    /// Which table of the schema's union the options are, or 0.
    pub options_type: u8,
    pub options: Table<'a>,
}

impl<'a> Model<'a> {
    pub fn new(root: Table<'a>) -> Result<Self> {
        let version: i32 = root.get(0)?;
        ensure!(
            version == VERSION,
            Unsupported,
            "the schema's version is {version}, not {VERSION}"
        );
        Ok(Self {
            root,
            operators: root
                .tables(1)?
                .iter()
                .map(|it| Code::new(it?))
                .collect::<Result<_>>()?,
            subgraphs: root.tables(2)?,
            buffers: root.tables(4)?,
        })
    }

    pub fn subgraph(&self, index: i32) -> Result<Subgraph<'a>> {
        let table = self.subgraphs.get(index, "subgraph")?;
        let tensors = table.tables(0)?.iter().enumerate();
        Ok(Subgraph {
            tensors: tensors
                .map(|(place, it)| self.tensor(place, it?))
                .collect::<Result<_>>()?,
            inputs: table.list(1)?,
            outputs: table.list(2)?,
            operators: table.tables(3)?,
        })
    }

    fn tensor(&self, place: usize, table: Table<'a>) -> Result<Tensor> {
        let (name, quantization) = (table.text(3)?, table.table(4)?);
        let unreadable = [
            (table.has(6), "sparse weights"),
            (table.get::<i32>(10)? != 0, "weights in another file"),
            (
                quantization.get::<u8>(4)? != 0,
                "quantisation by blocks, or of a custom sort",
            ),
        ];
        Ok(Tensor {
            name: if name.is_empty() {
                format!("tensor_{place}")
            } else {
                name
            },
            dtype: names::dtype(table.get(1)?),
            shape: table.list(0)?,
            signature: table.list(7)?,
            data: self.buffer(table.get(2)?)?,
            scales: quantization.list(2)?,
            zero_points: quantization.list(3)?,
            quantized_dimension: quantization.get(6)?,
            is_variable: table.get(5)?,
            unreadable: unreadable.into_iter().find(|it| it.0).map(|it| it.1),
        })
    }

    fn buffer(&self, index: i32) -> Result<Range<usize>> {
        // A file with no constants may lack even the empty buffer that is always the first.
        if index == 0 {
            return Ok(0..0);
        }
        let buffer = self.buffers.get(index, "buffer")?;
        // Large files keep their weights after the FlatBuffer. An offset of 0 or 1 means they do not.
        let number = |field| {
            Ok::<_, crate::error::Error>(
                usize::try_from(buffer.get::<i64>(field)?).unwrap_or(usize::MAX),
            )
        };
        match (number(1)?, number(2)?) {
            (0 | 1, _) => buffer.range(0),
            (offset, size) => Ok(offset..offset.saturating_add(size)),
        }
    }

    /// Each mention of a tensor may copy its name and its lists, and so counts as that many bytes.
    pub fn count_mentions(&self, subgraph: &Subgraph<'a>, indexes: &[i32]) -> Result {
        for &index in indexes.iter().filter(|&&index| index != -1) {
            let tensor = subgraph.tensor(index)?;
            let lists = size_of_val(&tensor.shape[..]) + size_of_val(&tensor.scales[..]);
            self.root.count_copy(tensor.name.len() + lists)?;
        }
        Ok(())
    }

    pub fn operators(
        &'a self,
        subgraph: &Subgraph<'a>,
    ) -> impl Iterator<Item = Result<Operator<'a>>> {
        subgraph.operators.iter().map(|table| {
            let table = table?;
            let index: i32 = table.get(0)?;
            let code = usize::try_from(index)
                .ok()
                .and_then(|place| self.operators.get(place));
            let operator = Operator {
                code: code.ok_or_else(|| fault!(Format, "there is no operator code {index}"))?,
                inputs: table.list(1)?,
                outputs: table.list(2)?,
                options_type: table.get(3)?,
                options: table.table(4)?,
            };
            self.count_mentions(subgraph, &operator.inputs)?;
            self.count_mentions(subgraph, &operator.outputs)?;
            self.root.count_copy(operator.code.name.len())?;
            Ok(operator)
        })
    }
}

impl Code {
    fn new(table: Table<'_>) -> Result<Self> {
        // Codes outgrew their first field, and a file may fill in either or both.
        let name = names::operator(table.get::<i32>(3)?.max(table.get::<i8>(0)?.into()));
        let is_custom = name == "CUSTOM";
        Ok(Self {
            name: if is_custom { table.text(1)? } else { name },
            is_custom,
        })
    }
}

impl Subgraph<'_> {
    pub fn tensor(&self, index: i32) -> Result<&Tensor> {
        let tensor = usize::try_from(index)
            .ok()
            .and_then(|place| self.tensors.get(place));
        tensor.ok_or_else(|| {
            fault!(
                Format,
                "there is no tensor {index} among {}",
                self.tensors.len()
            )
        })
    }
}

impl<'a> Operator<'a> {
    /// Whether it sets an option that a later schema than LiteRT 2.4's has added, which may change
    /// what it computes.
    pub fn has_unknown_option(&self) -> bool {
        // By their places in the union `BuiltinOptions`, for the operators that are supported.
        let known_fields = match self.options_type {
            9 | 12 | 17 | 19 | 21 | 27 | 29 | 30 | 35 | 40 | 55 | 57 | 61 | 75 | 77 | 79 | 94
            | 103 | 116 => 1,
            10 | 11 | 23 | 28 | 37 | 59 | 64 | 74 | 102 | 111 => 2,
            101 => 3,
            15 => 4,
            49 => 5,
            5 | 8 | 32 | 71 => 6,
            1 | 2 => 7,
            _ => 0,
        };
        self.options.has_from(known_fields)
    }

    /// The options, which must be absent or of this type of the schema's union.
    pub fn options(&self, expected: u8) -> Result<Table<'a>> {
        ensure!(
            [0, expected].contains(&self.options_type),
            Format,
            "its options are another operator's"
        );
        Ok(self.options)
    }
}
