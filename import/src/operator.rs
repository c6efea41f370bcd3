//! What an operator is, and what it is given.

use std::any::Any;
use std::cell::Cell;
use std::fmt::Debug;

use demitasse_core::quantized::{Layer, Quantization, QuantizedTensor};
use demitasse_core::{Context, DType, Scalar, Tensor};

use crate::array::{Array, check_list};
use crate::error::Result;
use crate::value::{Encoding, Value, relabel};

/// One step of a graph, with its options. It is written with ordinary tensor operations, and reads
/// values on the host only from inputs whose role is [`Role::Host`].
pub(crate) trait Operator: Any + Debug {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>>;

    fn role(&self, _input: usize) -> Role {
        Role::Data
    }

    /// The multiply-adds of a call whose first result had the dims `output`.
    fn multiply_adds(&self, _call: &Call<'_, '_>, _output: &[usize]) -> Result<u64> {
        Ok(0)
    }

    /// Works out an int8 layer's multipliers, once. Only the encodings of `call` are there to read.
    fn prepare<'c>(&self, _call: &Call<'_, 'c>) -> Result<Option<Layer<'c>>> {
        Ok(None)
    }

    /// If this layer takes ONNX's levels: what makes real numbers of them, and the
    /// places of the levels, any scale and any zero point among the layer's inputs.
    fn dequantizer(&self) -> Option<(Box<dyn Operator>, [usize; 3])> {
        None
    }

    /// The layer on plain numbers that this one stands for, if it is a form of one on levels.
    fn plain_layer(&self) -> Option<&dyn Operator> {
        None
    }

    /// What would take the place of this layer, whose input 1 is a weight of the dims `weight`, in
    /// order to give another number of outputs.
    fn with_outputs(&self, _weight: &[usize], _outputs: usize) -> Option<NewLayer> {
        None
    }
}

/// An operator whose inputs are `[x, weight, bias]`.
pub(crate) struct NewLayer {
    pub operator: Box<dyn Operator>,
    /// The weight's dims.
    pub weight: Vec<usize>,
}

/// What an input is to its operator. That decides what becomes of a constant which is given there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Data,
    /// A shape, axes, or another option that is best known on the host.
    Host,
    /// Only its dims are read.
    Dims,
    /// The weight of a product or a convolution.
    Weight,
    Bias,
    /// Saved with the model but not trained with its parameters, such as a running mean.
    Statistic,
}

/// An operator's results. One value converts into this, and several collect into it.
pub(crate) struct Outputs<'c>(pub Vec<Value<'c>>);

impl<'c, T: Into<Value<'c>>> From<T> for Outputs<'c> {
    fn from(value: T) -> Self {
        Self(vec![value.into()])
    }
}

impl<'c, T: Into<Value<'c>>> FromIterator<T> for Outputs<'c> {
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Self {
        Self(values.into_iter().map(T::into).collect())
    }
}

#[derive(Clone)]
pub(crate) struct Input<'a, 'c> {
    pub value: Value<'c>,
    pub encoding: &'a Encoding,
}

/// The inputs of one call of an operator. The context's default device is the one to compute on.
pub(crate) struct Call<'a, 'c> {
    pub ctx: &'c Context<'c>,
    /// An optional input may be `None`, or missing from the end.
    pub inputs: Vec<Option<Input<'a, 'c>>>,
    /// How many results are wanted. An operator may give more.
    pub outputs: usize,
    /// That of the first result, if the operator is to compute in integers.
    pub quantization: Option<Quantization>,
    /// What [`Operator::prepare`] gave.
    pub layer: Option<&'a Layer<'c>>,
    /// Whether only the results' dims matter, so that one step of a loop may stand for all.
    pub is_dry: bool,
    /// Whether a tensor's values were read, which in a dry run are not the true ones.
    pub has_read_tensor: Cell<bool>,
}

impl<'a, 'c> Call<'a, 'c> {
    /// A call that really runs, on real numbers and with nothing prepared.
    pub fn new(ctx: &'c Context<'c>, inputs: Vec<Option<Input<'a, 'c>>>, outputs: usize) -> Self {
        Self {
            ctx,
            inputs,
            outputs,
            quantization: None,
            layer: None,
            is_dry: false,
            has_read_tensor: Cell::new(false),
        }
    }

    pub fn has(&self, input: usize) -> bool {
        matches!(self.inputs.get(input), Some(Some(_)))
    }

    /// Reads an input that may be absent, as in `call.optional(2, Call::tensor)`.
    pub fn optional<T>(
        &self,
        input: usize,
        read: fn(&Self, usize) -> Result<T>,
    ) -> Result<Option<T>> {
        self.has(input).then(|| read(self, input)).transpose()
    }

    pub fn input(&self, input: usize) -> Result<&Input<'a, 'c>> {
        let found = self.inputs.get(input).and_then(Option::as_ref);
        found.ok_or_else(|| fault!(Format, "input {input} is missing"))
    }

    pub fn dims(&self, input: usize) -> Result<&[usize]> {
        Ok(self.input(input)?.value.dims())
    }

    /// The dtype of [`tensor`](Self::tensor).
    pub fn dtype(&self, input: usize) -> Result<DType> {
        let Input { value, encoding } = self.input(input)?;
        Ok(if **encoding == Encoding::Plain {
            value.dtype()
        } else {
            DType::F32
        })
    }

    pub fn is_empty(&self, input: usize) -> Result<bool> {
        Ok(self.dims(input)?.contains(&0))
    }

    /// The numbers that an input stands for, on the device.
    pub fn tensor(&self, input: usize) -> Result<Tensor<'c>> {
        let Input { value, encoding } = self.input(input)?;
        value.real(self.ctx, encoding)
    }

    /// As [`tensor`](Self::tensor), but an input that is on the host stays there.
    pub fn plain(&self, input: usize) -> Result<Value<'c>> {
        match self.host(input) {
            Some(array) => Ok(array.clone().into()),
            None => self.tensor(input).map(Value::from),
        }
    }

    /// An input's elements as they are held, which may be levels.
    pub fn stored(&self, input: usize) -> Result<Tensor<'c>> {
        self.input(input)?.value.stored(self.ctx)
    }

    pub fn quantized(&self, input: usize) -> Result<QuantizedTensor<'c>> {
        let Input { value, encoding } = self.input(input)?;
        Ok(match (value, encoding.quantization()) {
            (Value::Quantized(x), _) => x.clone(),
            (Value::Tensor(x), Some(it)) if x.dtype() == DType::F32 => x.quantize_weight(it)?,
            (Value::Tensor(x), Some(it)) => QuantizedTensor::new(x.clone(), it)?,
            _ => {
                return Err(fault!(DType, "input {input} is not int8 with one scale"));
            }
        })
    }

    /// An input's levels, taken to be in the quantisation `of_result`.
    pub fn levels(&self, input: usize, of_result: Quantization) -> Result<QuantizedTensor<'c>> {
        relabel(self.quantized(input)?, of_result)
    }

    /// An input's levels if it has one scale, and otherwise its [`tensor`](Self::tensor).
    pub fn levels_or_numbers(&self, input: usize) -> Result<Tensor<'c>> {
        match self.input(input)?.encoding.quantization() {
            Some(_) => Ok(self.quantized(input)?.levels().clone()),
            None => self.tensor(input),
        }
    }

    /// An input, if it is known without asking a device.
    pub fn host(&self, input: usize) -> Option<&Array> {
        match &self.inputs.get(input)?.as_ref()?.value {
            Value::Host(array) => Some(array),
            _ => None,
        }
    }

    /// A short input on the host, which is read back if it is not there.
    pub fn array(&self, input: usize) -> Result<Array> {
        if let Some(array) = self.host(input) {
            return Ok(array.clone());
        }
        check_list(self.dims(input)?.iter().product())?;
        self.has_read_tensor.set(true);
        // A dry run has no values. Stopping here keeps loading quick where many nodes share a long list.
        ensure!(!self.is_dry, NotFound, "input {input} is not known yet");
        Array::from_tensor(&self.tensor(input)?)
    }

    pub fn ints(&self, input: usize) -> Result<Vec<i64>> {
        self.array(input)?.ints()
    }

    pub fn floats(&self, input: usize) -> Result<Vec<f64>> {
        self.array(input)?.floats()
    }

    pub fn scalar(&self, input: usize) -> Result<Scalar> {
        only(input, self.array(input)?.scalars()?)
    }

    pub fn int(&self, input: usize) -> Result<i64> {
        only(input, self.ints(input)?)
    }

    /// Applies to the first input a function that only moves or chooses elements, and so serves
    /// levels too.
    pub fn rearrange(
        &self,
        f: impl Fn(&Tensor<'c>) -> demitasse_core::Result<Tensor<'c>>,
    ) -> Result<Value<'c>> {
        Ok(match self.quantization {
            Some(_) => self.quantized(0)?.rearrange(f)?.into(),
            None => f(&self.tensor(0)?)?.into(),
        })
    }

    /// As [`rearrange`](Self::rearrange), for a function that chooses places on one axis. A narrow
    /// weight is widened afterwards, so a look-up costs nothing for the rest of its table.
    pub fn take(
        &self,
        axis: usize,
        f: impl Fn(&Tensor<'c>) -> demitasse_core::Result<Tensor<'c>>,
    ) -> Result<Value<'c>> {
        let Input { value, encoding } = self.input(0)?;
        match (value, self.quantization) {
            (Value::Tensor(table), None) => Ok(encoding.decode_part(table, axis, f)?.into()),
            _ => self.rearrange(f),
        }
    }

    /// The first input with other dims, which may have a 0.
    pub fn reshape(&self, dims: &[usize]) -> Result<Value<'c>> {
        let (before, numel) = (self.dims(0)?, crate::limits::numel(dims)?);
        ensure!(
            before.iter().product::<usize>() == numel,
            Shape,
            "{before:?} cannot be reshaped to {dims:?}"
        );
        match self.host(0) {
            Some(array) => Ok(array.reshape(dims.to_vec())?.into()),
            None => self.rearrange(|x| x.reshape(dims)),
        }
    }

    /// A result with no elements, of the first input's dtype.
    pub fn empty(&self, dims: Vec<usize>) -> Result<Value<'c>> {
        Ok(Array::empty(self.dtype(0)?, dims)?.into())
    }
}

fn only<T: Copy>(input: usize, numbers: Vec<T>) -> Result<T> {
    match numbers[..] {
        [number] => Ok(number),
        _ => Err(fault!(
            Shape,
            "input {input} must be one number, not {}",
            numbers.len()
        )),
    }
}

/// The place from the left of an axis that counts from the right if it is negative.
pub(crate) fn axis_of(axis: i64, rank: usize) -> Result<usize> {
    let place = if axis < 0 { axis + rank as i64 } else { axis };
    ensure!(
        (0..rank as i64).contains(&place),
        Axis,
        "there is no axis {axis} among {rank}"
    );
    Ok(place as usize)
}
