//! Dense layers and matrix products.

use demitasse_core::quantized::Layer;

use super::weights;
use crate::error::Result;
use crate::operator::{Call, NewLayer, Operator, Outputs, Role};

/// `[x, weight, bias?]`, with a weight of `[outputs, inputs]`.
#[derive(Debug)]
pub(crate) struct Dense {
    /// Whether `x` is first reshaped to `[-1, inputs]`. Otherwise its last dim is the inputs.
    pub flattens: bool,
}

impl Operator for Dense {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        let &[_, inputs] = call.dims(1)? else {
            return Err(fault!(
                Shape,
                "the weight {:?} must have two axes",
                call.dims(1)?
            ));
        };
        let rows = |x: &demitasse_core::Tensor<'c>| match self.flattens {
            true => x.reshape_infer([-1, inputs as isize]),
            false => Ok(x.clone()),
        };
        if let Some(levels) =
            weights::in_levels(call, || Ok(call.quantized(0)?.rearrange(rows)?))?
        {
            return Ok(levels.into());
        }
        let x = rows(&call.tensor(0)?)?;
        Ok(weights::in_float(call, (0, 0), |weight, bias| Ok(x.linear(weight, bias)?))?.into())
    }

    fn role(&self, input: usize) -> Role {
        weights::role(input)
    }

    fn multiply_adds(&self, call: &Call<'_, '_>, output: &[usize]) -> Result<u64> {
        Ok(weights::count(&[output, &call.dims(1)?[1..]]))
    }

    fn prepare<'c>(&self, call: &Call<'_, 'c>) -> Result<Option<Layer<'c>>> {
        weights::prepare(call, |weight, input, output| {
            Ok(Layer::dense(weight, None, input, output)?)
        })
    }

    fn with_outputs(&self, weight: &[usize], outputs: usize) -> Option<NewLayer> {
        Some(NewLayer {
            operator: Box::new(Self { ..*self }),
            weight: vec![outputs, *weight.get(1)?],
        })
    }
}

/// `[a, b]`, as NumPy's `matmul`.
#[derive(Debug)]
pub(crate) struct MatMul {
    /// For each input, whether its last two axes are swapped first.
    pub transposes: [bool; 2],
}

impl Operator for MatMul {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        let turned = |input: usize| {
            move |x: &demitasse_core::Tensor<'c>| {
                if self.transposes[input] {
                    x.t()
                } else {
                    Ok(x.clone())
                }
            }
        };
        if let Some(to) = call.quantization {
            let [a, b] = [
                call.quantized(0)?.rearrange(turned(0))?,
                call.quantized(1)?.rearrange(turned(1))?,
            ];
            return Ok(a.matmul(&b, to)?.into());
        }
        let a = turned(0)(&call.tensor(0)?)?;
        // A vector has no axis of outputs.
        let outputs = match call.dims(1)?.len() {
            rank @ 2.. => rank - 1 - usize::from(self.transposes[1]),
            _ => usize::MAX,
        };
        Ok(weights::in_float(call, (outputs, 0), |b, _| Ok(a.matmul(&turned(1)(b)?)?))?.into())
    }

    fn role(&self, input: usize) -> Role {
        weights::role(input)
    }

    fn multiply_adds(&self, call: &Call<'_, '_>, output: &[usize]) -> Result<u64> {
        let depth = call.dims(0)?.iter().rev().nth(self.transposes[0].into());
        Ok(weights::count(&[output, &[depth.copied().unwrap_or(1)]]))
    }

    fn with_outputs(&self, weight: &[usize], outputs: usize) -> Option<NewLayer> {
        let (&[rows, columns], [false, transposes]) = (weight, self.transposes) else {
            return None;
        };
        let weight = vec![outputs, if transposes { columns } else { rows }];
        Some(NewLayer {
            operator: Box::new(Dense { flattens: false }),
            weight,
        })
    }
}
