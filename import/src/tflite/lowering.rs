//! What the function that turns one operator into nodes has to work with.

use std::collections::HashMap;

use demitasse_core::DType;

use super::flat::Table;
use super::schema::{Model, Operator, Subgraph, Tensor};
use super::tensors::Contents;
use crate::array::Array;
use crate::error::Result;
use crate::graph::{Builder, Dim, Id, Slot};
use crate::operator::Operator as Step;
use crate::ops::Unary;
use crate::value::{Encoding, Scales};

/// A variable of TensorFlow's, by its container and its name.
pub(super) type Resource = [String; 2];

/// What is known of the main subgraph's tensors so far. They are named by their places.
pub(super) struct Values<'a> {
    pub model: &'a Model<'a>,
    pub subgraph: &'a Subgraph<'a>,
    pub contents: &'a Contents,
    /// The value that each has now.
    pub ids: HashMap<i32, Id>,
    /// For each result of a `DEQUANTIZE` of a constant, that constant.
    pub dequantized: HashMap<i32, i32>,
    /// By the places of a bias and of its weight, and the bits of the input's scale.
    pub biases: HashMap<(i32, i32, u32), Id>,
    /// The places among the graph's states of those that are marked as variables.
    pub states: HashMap<i32, usize>,
    pub handles: HashMap<i32, Resource>,
    /// What the subgraph that runs once assigns.
    pub initial: HashMap<Resource, Array>,
    /// The state of each variable in use, and its present value.
    pub resources: HashMap<Resource, (usize, Id)>,
}

impl<'a> Values<'a> {
    pub fn new(model: &'a Model<'a>, subgraph: &'a Subgraph<'a>, contents: &'a Contents) -> Self {
        Self {
            model,
            subgraph,
            contents,
            ids: HashMap::new(),
            dequantized: HashMap::new(),
            biases: HashMap::new(),
            states: HashMap::new(),
            handles: HashMap::new(),
            initial: HashMap::new(),
            resources: HashMap::new(),
        }
    }

    /// The value of a tensor that an input or an operator is to give.
    pub fn declare(&mut self, b: &mut Builder, index: i32) -> Result<Id> {
        if let Some(&id) = self.ids.get(&index) {
            return Ok(id);
        }
        let id = b.declare(self.subgraph.tensor(index)?.outline())?;
        self.ids.insert(index, id);
        Ok(id)
    }

    /// The value of a tensor that is read. Constants are added as they are first needed.
    pub fn read(&mut self, b: &mut Builder, index: i32) -> Result<Id> {
        if self.ids.contains_key(&index) || !self.is_constant(index)? {
            return self.declare(b, index);
        }
        let id = self.new_constant(b, index)?;
        self.ids.insert(index, id);
        Ok(id)
    }

    pub fn is_constant(&self, index: i32) -> Result<bool> {
        Ok(self.dequantized.contains_key(&index) || self.subgraph.tensor(index)?.is_constant())
    }

    /// The tensor that holds a constant's contents.
    pub fn source(&self, index: i32) -> Result<&'a Tensor> {
        self.subgraph
            .tensor(*self.dequantized.get(&index).unwrap_or(&index))
    }

    fn new_constant(&self, b: &mut Builder, index: i32) -> Result<Id> {
        let tensor = self.source(index)?;
        let (mut slot, mut array) = (tensor.outline(), self.contents.of(tensor)?);
        if tensor.is_quantized() && self.dequantized.contains_key(&index) {
            slot.encoding = Encoding::Scaled(tensor.scaled()?);
        } else if slot.encoding == Encoding::Half && array.numel() == 1 {
            // One number may be an option, which must be readable on the host.
            array = Array::scalar(array.floats()?[0] as f32).reshape(array.dims().into())?;
            slot.encoding = Encoding::Plain;
        }
        let id = b.declare(slot)?;
        b.constant(id, array).map(|()| id)
    }
}

/// A state of the tensor's dtype and dims, which starts as `initial` or else as zeros.
pub(super) fn new_state(
    b: &mut Builder,
    mut slot: Slot,
    initial: Option<Array>,
) -> Result<(usize, Id)> {
    slot.dims = slot
        .sizes()
        .map(|sizes| sizes.into_iter().map(Dim::Fixed).collect());
    let zero = slot.encoding.quantization().map_or(0, |it| it.zero_point);
    let id = b.declare(slot)?;
    Ok((
        b.state(id, initial.unwrap_or_else(|| Array::scalar(zero)))?,
        id,
    ))
}

/// One operator, on its way into the graph.
pub(super) struct Lowering<'l, 'a> {
    pub b: &'l mut Builder,
    pub values: &'l mut Values<'a>,
    pub operator: &'l Operator<'a>,
    pub outputs: &'l [Id],
}

impl<'a> Lowering<'_, 'a> {
    pub fn options(&self, expected: u8) -> Result<Table<'a>> {
        self.operator.options(expected)
    }

    pub fn has(&self, input: usize) -> bool {
        self.operator
            .inputs
            .get(input)
            .is_some_and(|&index| index != -1)
    }

    /// The place of an input among the tensors.
    pub fn index(&self, input: usize) -> Result<i32> {
        ensure!(self.has(input), Format, "input {input} is missing");
        Ok(self.operator.inputs[input])
    }

    pub fn tensor(&self, input: usize) -> Result<&'a Tensor> {
        self.values.subgraph.tensor(self.index(input)?)
    }

    pub fn input(&mut self, input: usize) -> Result<Id> {
        self.values.read(self.b, self.index(input)?)
    }

    /// All the inputs, of which there must be `count`.
    pub fn inputs(&mut self, count: usize) -> Result<Vec<Id>> {
        let given = self.operator.inputs.len();
        ensure!(given == count, Format, "it has {given} inputs, not {count}");
        (0..count).map(|input| self.input(input)).collect()
    }

    /// An input that must be a constant of one integer.
    pub fn int(&mut self, input: usize) -> Result<i64> {
        let id = self.input(input)?;
        match self.b.contents(id).map(Array::ints).transpose()?.as_deref() {
            Some(&[int]) => Ok(int),
            _ => Err(fault!(Unsupported, "an axis that is not one constant")),
        }
    }

    /// The bias that goes with a weight and an input, if there is one.
    ///
    /// The converter merges equal constants, such as zeros, but each layer must learn a bias of its
    /// own. And in an int8 layer its scale is the input's times the weight's, whatever the file says.
    pub fn bias(&mut self, [x, weight, bias]: [usize; 3]) -> Result<Option<Id>> {
        if !self.has(bias) || !self.values.is_constant(self.index(bias)?)? {
            return self.has(bias).then(|| self.input(bias)).transpose();
        }
        let x_scale = self
            .tensor(x)?
            .scales
            .first()
            .filter(|_| self.is_quantized())
            .copied();
        let key = (
            self.index(bias)?,
            self.index(weight)?,
            x_scale.map_or(0, f32::to_bits),
        );
        if let Some(&id) = self.values.biases.get(&key) {
            return Ok(Some(id));
        }
        let id = self.values.new_constant(self.b, key.0)?;
        if let Some(x_scale) = x_scale {
            let (tensor, scales) = (self.tensor(bias)?, &self.tensor(weight)?.scales);
            ensure!(
                tensor.dtype == "int32",
                Unsupported,
                "a bias of {} in an int8 layer",
                tensor.dtype
            );
            let (count, shape) = (scales.len(), &tensor.shape);
            ensure!(
                count <= 1 || *shape == [count as i32],
                Shape,
                "the bias {shape:?} must be [{count}]"
            );
            let scales = scales.iter().map(|scale| scale * x_scale).collect();
            self.b.slot_mut(id).encoding = Encoding::Scaled(Scales {
                axis: 0,
                scales,
                zero_points: Vec::new(),
            });
        }
        self.values.biases.insert(key, id);
        Ok(Some(id))
    }

    /// The only output.
    pub fn output(&self) -> Result<Id> {
        match *self.outputs {
            [id] => Ok(id),
            _ => Err(fault!(
                Format,
                "it has {} outputs, not 1",
                self.outputs.len()
            )),
        }
    }

    pub fn output_tensor(&self) -> Result<&'a Tensor> {
        self.output()?;
        self.values.subgraph.tensor(self.operator.outputs[0])
    }

    pub fn output_dtype(&self) -> Result<DType> {
        self.output_tensor()?.held_as()
    }

    /// Whether the result is levels.
    pub fn is_quantized(&self) -> bool {
        self.outputs
            .first()
            .is_some_and(|&id| self.b.slot(id).encoding != Encoding::Plain)
    }

    /// Notes something that is not supported, if the file asks for it.
    pub fn refuse_if(&mut self, is_asked: bool, reason: &str) {
        if is_asked {
            self.b.refuse(reason);
        }
    }

    /// Makes the operator one node, with the same `count` inputs.
    pub fn direct(&mut self, step: impl Step, count: usize) -> Result {
        let inputs = self.inputs(count)?;
        self.last(step, inputs)
    }

    /// Adds the node that gives the operator's outputs.
    pub fn last(
        &mut self,
        step: impl Step,
        inputs: impl IntoIterator<Item = impl Into<Option<Id>>>,
    ) -> Result {
        self.b.node(step, inputs, self.outputs)
    }

    /// As [`last`](Self::last), with the fused activation of this code after it.
    pub fn activated(
        &mut self,
        step: impl Step,
        inputs: impl IntoIterator<Item = impl Into<Option<Id>>>,
        activation: i8,
    ) -> Result {
        let (min, max) = match activation {
            0 => return self.last(step, inputs),
            1 => (0.0, f32::INFINITY),
            2 => (-1.0, 1.0),
            3 => (0.0, 6.0),
            4 => return Err(fault!(Unsupported, "a fused TANH")),
            5 => return Err(fault!(Unsupported, "a fused SIGN_BIT")),
            _ => return Err(fault!(Unsupported, "the fused activation {activation}")),
        };
        self.clamped(step, inputs, (min, max))
    }

    /// As [`last`](Self::last), with the result kept within limits. Levels are clipped as they are made.
    pub fn clamped(
        &mut self,
        step: impl Step,
        inputs: impl IntoIterator<Item = impl Into<Option<Id>>>,
        (min, max): (f32, f32),
    ) -> Result {
        let output = self.output()?;
        if let Encoding::Levels(levels) = &mut self.b.slot_mut(output).encoding {
            *levels = levels.clamp(min, max);
            return self.last(step, inputs);
        }
        let unclamped = self.b.step(step, inputs)?;
        self.last(
            if max.is_finite() {
                Unary::Clamp(min, max)
            } else {
                Unary::Relu
            },
            [unclamped],
        )
    }
}
