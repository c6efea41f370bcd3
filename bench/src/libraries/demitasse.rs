//! demitasse in a hosted context, eager and captured, and the reference that all are compared with.

use std::time::Duration;

use demitasse::alloc::Heap;
use demitasse::compile::Program;
use demitasse::nn::optim::Sgd;
use demitasse::prelude::*;
use demitasse::{ConvOptions, Cpu, Element, Hosted, Portable};

use super::{Library, Trial};
use crate::operations::Run;
use crate::workload::{DILATIONS, Input, LEARNING_RATE, Problem, Work};

pub struct Demitasse(&'static Context<'static>);

impl Demitasse {
    pub fn new(threads: usize) -> Result<Self> {
        Hosted::new()
            .cpu(Cpu::with_threads(threads)?)
            .install()
            .map(Self)
    }

    pub fn context(&self) -> &'static Context<'static> {
        self.0
    }

    /// The same context, with each training step captured and replayed.
    pub fn captured(&self) -> Captured {
        Captured(self.0)
    }

    pub fn on_gpu() -> crate::Result<Self> {
        #[cfg(feature = "cuda")]
        return Ok(Self(demitasse::cuda::context()?));
        #[cfg(not(feature = "cuda"))]
        Err("--cuda needs a build with `--features cuda`".into())
    }
}

impl Library for Demitasse {
    fn name(&self) -> &'static str {
        "demitasse"
    }

    fn prepare(&self, problem: &Problem) -> crate::Result<Box<dyn Trial>> {
        Ok(Box::new(Prepared::new::<f32>(self.0, problem)?))
    }
}

impl Trial for Prepared<'_> {
    fn results(&mut self) -> crate::Result<Vec<Vec<f32>>> {
        Ok(self.run_and_read()?)
    }

    fn time(&mut self, budget: Duration) -> crate::Result<f64> {
        let ctx = self.labels.context();
        Ok(super::time_queued(
            budget,
            || self.run(),
            || ctx.synchronize(),
        )?)
    }
}

pub struct Captured(&'static Context<'static>);

impl Library for Captured {
    fn name(&self) -> &'static str {
        "demitasse-captured"
    }

    fn takes(&self, work: Work) -> bool {
        work.is_step()
    }

    fn prepare(&self, problem: &Problem) -> crate::Result<Box<dyn Trial>> {
        let mut prepared = Prepared::new::<f32>(self.0, problem)?;
        let (work, model) = (prepared.work, &prepared.inputs[1..]);
        let batch = [&prepared.inputs[0], &prepared.labels];
        let program = Program::capture(
            self.0,
            model,
            &mut prepared.optimizer,
            &batch,
            |sgd, batch| {
                let logits = logits(work, &batch[0], &frames(work, &batch[0])?, model)?;
                Ok([learn(logits, &batch[1], model, sgd)?])
            },
        )?;
        prepared.program = Some(program);
        Ok(Box::new(prepared))
    }
}

/// The results of the portable kernels in f64, which the conformance cases hold to PyTorch's.
/// For a GPU the CPU device gives them, since its sizes would take the portable kernels minutes.
pub fn reference(problem: &Problem, is_for_gpu: bool) -> Result<Vec<Vec<f64>>> {
    let mut tables = Box::new_uninit_slice(64 << 20);
    let cpu = is_for_gpu.then(Cpu::new);
    let ctx = match &cpu {
        Some(cpu) => Context::new(&mut tables, cpu, &Heap)?,
        None => Context::new(&mut tables, &Portable, &Heap)?,
    };
    Prepared::new::<f64>(&ctx, problem)?.run_and_read()
}

struct Prepared<'c> {
    work: Work,
    inputs: Vec<Tensor<'c>>,
    frames: Vec<Tensor<'c>>,
    labels: Tensor<'c>,
    optimizer: Sgd<'c>,
    other: Option<Run<'c>>,
    /// The step, if it is captured.
    program: Option<Program<'c>>,
}

impl<'c> Prepared<'c> {
    fn new<T: Element + From<f32>>(ctx: &'c Context<'c>, problem: &Problem) -> Result<Self> {
        let work = problem.work;
        let tensor = |(place, input): (usize, &Input)| {
            let values: Vec<T> = input.values.iter().map(|&value| value.into()).collect();
            let tensor = ctx.from_slice(&values, &input.dims)?;
            if work.is_step() && place > 0 {
                tensor.require_grad()
            } else {
                Ok(tensor)
            }
        };
        let inputs = problem
            .inputs
            .iter()
            .enumerate()
            .map(tensor)
            .collect::<Result<Vec<_>>>()?;
        let frames = frames(work, &inputs[0])?;
        let labels = ctx.from_slice(&problem.labels, [problem.labels.len()])?;
        let other = match work {
            Work::Other(operation) => Some((operation.prepare)(&inputs)?),
            _ => None,
        };
        Ok(Self {
            other,
            program: None,
            work,
            inputs,
            frames,
            labels,
            optimizer: Sgd::new(LEARNING_RATE),
        })
    }

    fn run_and_read<T: Element>(&mut self) -> Result<Vec<Vec<T>>> {
        let output = self.run()?.cast(T::DTYPE)?;
        let parameters = self.inputs[1..].iter().filter(|_| self.work.is_step());
        [&output]
            .into_iter()
            .chain(parameters)
            .map(Tensor::to_vec)
            .collect()
    }

    fn run(&mut self) -> Result<Tensor<'c>> {
        let (a, b) = (&self.inputs[0], &self.inputs[self.inputs.len() - 1]);
        match self.work {
            Work::Add => a.add(b),
            Work::AddTransposed => a.add(&b.t()?),
            Work::CopyTransposed => a.t()?.contiguous(),
            Work::Matmul => a.matmul(b),
            Work::MatmulTransposed => a.matmul(&b.t()?),
            Work::Exp => a.exp(),
            Work::Tanh => a.tanh(),
            Work::Softmax => a.softmax(-1),
            Work::SumAxis0 => a.sum([0], false),
            Work::SumAxis1 => a.sum([1], false),
            Work::Other(_) => self.other.as_mut().expect("it was prepared")(),
            Work::Mlp | Work::Tdnn | Work::Cnn | Work::Rnn => {
                let model = &self.inputs[1..];
                if let Some(program) = &mut self.program {
                    let outputs = program.replay(model, &mut self.optimizer, &[a, &self.labels])?;
                    return Ok(outputs[0].clone());
                }
                let logits = logits(self.work, a, &self.frames, model)?;
                learn(logits, &self.labels, model, &mut self.optimizer)
            }
        }
    }
}

/// The batch of each time step, for a recurrent network.
fn frames<'c>(work: Work, x: &Tensor<'c>) -> Result<Vec<Tensor<'c>>> {
    let steps = if work == Work::Rnn { x.dim(0)? } else { 0 };
    (0..steps).map(|step| x.select(0, step)).collect()
}

/// The rest of a step, which gives the loss.
fn learn<'c>(
    logits: Tensor<'c>,
    labels: &Tensor<'c>,
    model: &[Tensor<'c>],
    optimizer: &mut Sgd<'c>,
) -> Result<Tensor<'c>> {
    let loss = logits.cross_entropy(labels)?;
    drop(logits);
    loss.backward()?;
    optimizer.step(model)?;
    model.zero_grad();
    Ok(loss)
}

fn logits<'c>(
    work: Work,
    x: &Tensor<'c>,
    frames: &[Tensor<'c>],
    model: &[Tensor<'c>],
) -> Result<Tensor<'c>> {
    let layer = |index: usize| (&model[2 * index], Some(&model[2 * index + 1]));
    let linear = |x: &Tensor<'c>, index| {
        let (weight, bias) = layer(index);
        x.linear(weight, bias)
    };
    let (mut x, hidden) = (x.clone(), model.len() / 2 - 1);
    match work {
        Work::Tdnn => {
            for (index, dilation) in DILATIONS.into_iter().enumerate() {
                let (weight, bias) = layer(index);
                x = x
                    .conv1d(weight, bias, ConvOptions::new().dilation(dilation))?
                    .relu()?;
            }
            x = x.mean([2], false)?;
        }
        Work::Cnn => {
            for (weight, bias) in (0..hidden).map(layer) {
                let options = ConvOptions::new()
                    .padding(1)
                    .groups(x.dim(1)? / weight.dim(1)?);
                x = x.conv2d(weight, bias, options)?.relu()?.max_pool2d(2, 2)?;
            }
            x = x.flatten(1, -1)?;
        }
        Work::Rnn => {
            x = x.context().with_defaults(x.dtype(), || {
                x.context().zeros([x.dim(1)?, layer(1).0.dim(0)?])
            })?;
            for frame in frames {
                x = linear(frame, 0)?.add(&linear(&x, 1)?)?.tanh()?;
            }
        }
        _ => {
            for index in 0..hidden {
                x = linear(&x, index)?.relu()?;
            }
        }
    }
    linear(&x, hidden)
}
