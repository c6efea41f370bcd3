//! burn, on its Flex back end, with autodiff for the training steps alone.

use std::time::Duration;

use burn::nn::loss::CrossEntropyLoss;
use burn::tensor::activation::{relu, softmax};
use burn::tensor::module::{conv1d, conv2d, linear, max_pool2d};
use burn::tensor::ops::{ConvOptions, MaxPoolOptions};
use burn::tensor::{Device, Int, Tensor, TensorData};

use super::{Library, Trial};
use crate::Result;
use crate::workload::{DILATIONS, Input, LEARNING_RATE, Problem, Work};

pub struct Burn;

impl Library for Burn {
    fn name(&self) -> &'static str {
        "burn"
    }

    fn prepare(&self, problem: &Problem) -> Result<Box<dyn Trial>> {
        Ok(match problem.work {
            work if work.is_step() => Box::new(Step::new(problem)),
            _ if problem.inputs[0].dims.len() == 1 => Box::new(Single::<1>::new(problem)),
            _ => Box::new(Single::<2>::new(problem)),
        })
    }
}

fn tensor<const D: usize>(input: &Input, device: &Device) -> Tensor<D> {
    Tensor::from_data(
        TensorData::new(input.values.clone(), input.dims.clone()),
        device,
    )
}

fn values<const D: usize>(tensor: Tensor<D>) -> Result<Vec<f32>> {
    Ok(tensor.into_data().try_into_vec()?)
}

/// One operation on tensors of rank `D`.
struct Single<const D: usize> {
    work: Work,
    a: Tensor<D>,
    b: Tensor<D>,
}

impl<const D: usize> Single<D> {
    fn new(Problem { work, inputs, .. }: &Problem) -> Self {
        let device = Device::flex();
        Self {
            work: *work,
            a: tensor(&inputs[0], &device),
            b: tensor(&inputs[inputs.len() - 1], &device),
        }
    }

    fn run(&self) -> Tensor<D> {
        let (a, b) = (self.a.clone(), || self.b.clone());
        match self.work {
            Work::AddTransposed => a + b().transpose(),
            // burn has no `contiguous`: a reshape is what makes it copy.
            Work::CopyTransposed => {
                let mut flat = [1; D];
                flat[0] = a.shape().num_elements();
                a.transpose().reshape(flat)
            }
            Work::Matmul => a.matmul(b()),
            Work::MatmulTransposed => a.matmul(b().transpose()),
            Work::Exp => a.exp(),
            Work::Tanh => a.tanh(),
            Work::Softmax => softmax(a, 1),
            Work::SumAxis0 => a.sum_dim(0),
            Work::SumAxis1 => a.sum_dim(1),
            Work::Other(other) => unreachable!("{other:?} is not written for burn"),
            _ => a + b(),
        }
    }
}

impl<const D: usize> Trial for Single<D> {
    fn results(&mut self) -> Result<Vec<Vec<f32>>> {
        Ok(vec![values(self.run())?])
    }

    fn time(&mut self, budget: Duration) -> Result<f64> {
        super::time(budget, || Ok(self.run()))
    }
}

struct Layer<const D: usize> {
    weight: Tensor<D>,
    bias: Tensor<1>,
}

impl<const D: usize> Layer<D> {
    /// The layers whose weights have rank `D`. burn keeps a linear one as `[inputs, outputs]`.
    fn all(problem: &Problem, device: &Device) -> Vec<Self> {
        let layer = |pair: &[Input]| {
            let mut weight = tensor::<D>(&pair[0], device);
            if D == 2 {
                weight = Tensor::from_data(weight.transpose().into_data(), device);
            }
            Self {
                weight: weight.require_grad(),
                bias: tensor(&pair[1], device).require_grad(),
            }
        };
        problem.inputs[1..]
            .chunks(2)
            .filter(|pair| pair[0].dims.len() == D)
            .map(layer)
            .collect()
    }

    fn parts(&self) -> (Tensor<D>, Option<Tensor<1>>) {
        (self.weight.clone(), Some(self.bias.clone()))
    }

    fn results(&self) -> [Result<Vec<f32>>; 2] {
        let weight = self.weight.clone();
        [
            values(if D == 2 { weight.transpose() } else { weight }),
            values(self.bias.clone()),
        ]
    }
}

/// Plain SGD on a vector of layers. The parameter is moved out, so that burn can reuse its buffer.
macro_rules! descend {
    ($layers:expr, $gradients:ident) => {
        $layers = std::mem::take(&mut $layers)
            .into_iter()
            .map(|layer| Layer { weight: descend!(@ layer.weight, $gradients), bias: descend!(@ layer.bias, $gradients) })
            .collect()
    };
    (@ $parameter:expr, $gradients:ident) => {{
        let gradient = $parameter.grad_remove(&mut $gradients).expect("the loss depends on every parameter");
        Tensor::from_inner($parameter.inner() - gradient * LEARNING_RATE).require_grad()
    }};
}

enum Batch {
    Rows(Tensor<2>),
    Signals(Tensor<3>),
    Images(Tensor<4>),
    Frames(Vec<Tensor<2>>),
}

struct Step {
    batch: Batch,
    labels: Tensor<1, Int>,
    loss: CrossEntropyLoss,
    linear: Vec<Layer<2>>,
    conv1d: Vec<Layer<3>>,
    conv2d: Vec<Layer<4>>,
}

impl Step {
    fn new(problem: &Problem) -> Self {
        let (device, x) = (&Device::flex().autodiff(), &problem.inputs[0]);
        let batch = match problem.work {
            Work::Tdnn => Batch::Signals(tensor(x, device)),
            Work::Cnn => Batch::Images(tensor(x, device)),
            Work::Rnn => {
                let frame = |values: &[f32]| {
                    tensor(
                        &Input {
                            dims: x.dims[1..].to_vec(),
                            values: values.to_vec(),
                        },
                        device,
                    )
                };
                Batch::Frames(x.values.chunks(x.dims[1] * x.dims[2]).map(frame).collect())
            }
            _ => Batch::Rows(tensor(x, device)),
        };
        Self {
            batch,
            labels: Tensor::from_data(
                TensorData::new(problem.labels.clone(), [problem.labels.len()]),
                device,
            ),
            loss: CrossEntropyLoss::new(None, device),
            linear: Layer::all(problem, device),
            conv1d: Layer::all(problem, device),
            conv2d: Layer::all(problem, device),
        }
    }

    fn logits(&self) -> Tensor<2> {
        let dense = |x, index: usize| {
            let (weight, bias) = self.linear[index].parts();
            linear(x, weight, bias)
        };
        let last = self.linear.len() - 1;
        let features = match &self.batch {
            Batch::Rows(x) => (0..last).fold(x.clone(), |x, index| relu(dense(x, index))),
            Batch::Signals(x) => {
                let layers = self.conv1d.iter().map(Layer::parts).zip(DILATIONS);
                let x = layers.fold(x.clone(), |x, ((weight, bias), dilation)| {
                    relu(conv1d(
                        x,
                        weight,
                        bias,
                        ConvOptions::new([1], [0], [dilation], 1),
                    ))
                });
                x.mean_dim(2).squeeze_dim(2)
            }
            Batch::Images(x) => {
                let x =
                    self.conv2d
                        .iter()
                        .map(Layer::parts)
                        .fold(x.clone(), |x, (weight, bias)| {
                            let options = ConvOptions::new(
                                [1, 1],
                                [1, 1],
                                [1, 1],
                                x.dims()[1] / weight.dims()[1],
                            );
                            max_pool2d(
                                relu(conv2d(x, weight, bias, options)),
                                MaxPoolOptions::new([2, 2]),
                            )
                        });
                x.flatten(1, 3)
            }
            Batch::Frames(frames) => {
                let zeros = Tensor::zeros(
                    [frames[0].dims()[0], self.linear[1].bias.dims()[0]],
                    &frames[0].device(),
                );
                frames.iter().fold(zeros, |h, frame| {
                    (dense(frame.clone(), 0) + dense(h, 1)).tanh()
                })
            }
        };
        dense(features, last)
    }

    fn run(&mut self) -> Tensor<1> {
        let loss = self.loss.forward(self.logits(), self.labels.clone());
        let mut gradients = loss.backward();
        descend!(self.linear, gradients);
        descend!(self.conv1d, gradients);
        descend!(self.conv2d, gradients);
        loss
    }
}

impl Trial for Step {
    fn results(&mut self) -> Result<Vec<Vec<f32>>> {
        let mut results = vec![values(self.run())];
        results.extend(self.conv1d.iter().flat_map(Layer::results));
        results.extend(self.conv2d.iter().flat_map(Layer::results));
        results.extend(self.linear.iter().flat_map(Layer::results));
        results.into_iter().collect()
    }

    fn time(&mut self, budget: Duration) -> Result<f64> {
        super::time(budget, || Ok(self.run()))
    }
}
