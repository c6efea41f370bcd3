//! candle, with its own layers and optimiser.

use std::time::Duration;

use candle_core::{Device, Module, Tensor, Var};
use candle_nn::{Conv1d, Conv1dConfig, Conv2d, Conv2dConfig, Linear, Optimizer, SGD};

use super::{Library, Trial};
use crate::Result;
use crate::workload::{DILATIONS, LEARNING_RATE, Problem, Work};

pub struct Candle;

struct Prepared {
    work: Work,
    inputs: Vec<Tensor>,
    /// The batch of each time step.
    frames: Vec<Tensor>,
    labels: Tensor,
    optimizer: SGD,
}

impl Library for Candle {
    fn name(&self) -> &'static str {
        "candle"
    }

    fn prepare(&self, problem: &Problem) -> Result<Box<dyn Trial>> {
        let (work, mut inputs, mut parameters) = (problem.work, Vec::new(), Vec::new());
        for input in &problem.inputs {
            let mut tensor = Tensor::from_slice(&input.values, &*input.dims, &Device::Cpu)?;
            if work.is_step() && !inputs.is_empty() {
                let parameter = Var::from_tensor(&tensor)?;
                tensor = parameter.as_tensor().clone();
                parameters.push(parameter);
            }
            inputs.push(tensor);
        }
        let steps = if work == Work::Rnn {
            inputs[0].dim(0)?
        } else {
            0
        };
        let frames = (0..steps)
            .map(|step| inputs[0].get(step))
            .collect::<Result<_, _>>()?;
        let labels = Tensor::from_iter(
            problem.labels.iter().map(|&label| label as u32),
            &Device::Cpu,
        )?;
        Ok(Box::new(Prepared {
            work,
            inputs,
            frames,
            labels,
            optimizer: SGD::new(parameters, LEARNING_RATE)?,
        }))
    }
}

impl Trial for Prepared {
    fn results(&mut self) -> Result<Vec<Vec<f32>>> {
        let output = self.run()?;
        let parameters = self.inputs[1..].iter().filter(|_| self.work.is_step());
        [&output]
            .into_iter()
            .chain(parameters)
            .map(|tensor| Ok(tensor.flatten_all()?.to_vec1()?))
            .collect()
    }

    fn time(&mut self, budget: Duration) -> Result<f64> {
        Ok(super::time(budget, || self.run())?)
    }
}

impl Prepared {
    fn run(&mut self) -> candle_core::Result<Tensor> {
        let (a, b) = (&self.inputs[0], &self.inputs[self.inputs.len() - 1]);
        match self.work {
            Work::Add => a + b,
            Work::AddTransposed => a + b.t()?,
            Work::CopyTransposed => a.t()?.contiguous(),
            Work::Matmul => a.matmul(b),
            Work::MatmulTransposed => a.matmul(&b.t()?),
            Work::Exp => a.exp(),
            Work::Tanh => a.tanh(),
            Work::Softmax => candle_nn::ops::softmax_last_dim(a),
            Work::SumAxis0 => a.sum(0),
            Work::SumAxis1 => a.sum(1),
            Work::Other(other) => candle_core::bail!("{other:?} is not written for candle"),
            Work::Mlp | Work::Tdnn | Work::Cnn | Work::Rnn => {
                let loss = candle_nn::loss::cross_entropy(&self.logits()?, &self.labels)?;
                self.optimizer.backward_step(&loss)?;
                Ok(loss)
            }
        }
    }

    fn logits(&self) -> candle_core::Result<Tensor> {
        let layer = |index: usize| {
            (
                self.inputs[1 + 2 * index].clone(),
                Some(self.inputs[2 + 2 * index].clone()),
            )
        };
        let linear = |index| {
            let (weight, bias) = layer(index);
            Linear::new(weight, bias)
        };
        let (mut x, hidden) = (self.inputs[0].clone(), self.inputs.len() / 2 - 1);
        match self.work {
            Work::Tdnn => {
                for (index, dilation) in DILATIONS.into_iter().enumerate() {
                    let (weight, bias) = layer(index);
                    x = Conv1d::new(
                        weight,
                        bias,
                        Conv1dConfig {
                            dilation,
                            ..Default::default()
                        },
                    )
                    .forward(&x)?
                    .relu()?;
                }
                x = x.mean(2)?;
            }
            Work::Cnn => {
                for (weight, bias) in (0..hidden).map(layer) {
                    let config = Conv2dConfig {
                        padding: 1,
                        groups: x.dim(1)? / weight.dim(1)?,
                        ..Default::default()
                    };
                    x = Conv2d::new(weight, bias, config)
                        .forward(&x)?
                        .relu()?
                        .max_pool2d(2)?;
                }
                x = x.flatten_from(1)?;
            }
            Work::Rnn => {
                let (input, recurrent) = (linear(0), linear(1));
                x = Tensor::zeros((x.dim(1)?, input.weight().dim(0)?), x.dtype(), x.device())?;
                for frame in &self.frames {
                    x = (input.forward(frame)? + recurrent.forward(&x)?)?.tanh()?;
                }
            }
            _ => {
                for index in 0..hidden {
                    x = linear(index).forward(&x)?.relu()?;
                }
            }
        }
        linear(hidden).forward(&x)
    }
}
