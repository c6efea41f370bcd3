//! Plays the steps of a case in a context.

use std::collections::HashMap;
use std::fmt;

use demitasse::autograd::{Backward, Graph, grad};
use demitasse::prelude::*;
use demitasse::{Error, Scalar};

use super::case::{Case, Step};
use super::{methods, values};

/// Why a step did not pass.
#[derive(Debug)]
pub enum Fault {
    /// The library returned an error.
    Refused(Error),
    /// A result is wrong, or the step makes no sense.
    Wrong(String),
    /// The step is none of those that were asked to play it.
    Unknown,
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl From<String> for Fault {
    fn from(why: String) -> Self {
        Self::Wrong(why)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(error) => error.fmt(f),
            Self::Wrong(why) => why.fmt(f),
            Self::Unknown => f.write_str("no such op"),
        }
    }
}

fn ensure(holds: bool, why: impl FnOnce() -> String) -> Result<(), Fault> {
    if holds {
        Ok(())
    } else {
        Err(Fault::Wrong(why()))
    }
}

pub struct Player<'c> {
    ctx: &'c Context<'c>,
    float: DType,
    tensors: HashMap<String, Tensor<'c>>,
    graphs: Vec<Graph<'c>>,
}

impl<'c> Player<'c> {
    /// `float` is the dtype that the cases' `float` stands for.
    pub fn new(ctx: &'c Context<'c>, float: DType) -> Self {
        Self {
            ctx,
            float,
            tensors: HashMap::new(),
            graphs: vec![ctx.default_graph()],
        }
    }

    /// Plays a whole case, checking the tables after each step, and names the step that fails.
    pub fn play(mut self, case: &Case) -> Result<(), String> {
        case.steps.iter().enumerate().try_for_each(|(i, step)| {
            let outcome = self
                .step(step)
                .and_then(|()| Ok(self.ctx.check_consistency()?));
            outcome.map_err(|fault| format!("step {i} ({}): {fault}", step.op()))
        })
    }

    pub fn step(&mut self, step: &Step) -> Result<(), Fault> {
        let names: Vec<String> = step.get("in")?;
        let find = |name| {
            self.tensors
                .get(name)
                .cloned()
                .ok_or(format!("no tensor {name}"))
        };
        let inputs = names.iter().map(find).collect::<Result<Vec<_>, _>>()?;
        if step.fails() {
            self.refuse(step, &inputs)
        } else {
            self.accept(step, &inputs)
        }
    }

    fn accept(&mut self, step: &Step, inputs: &[Tensor<'c>]) -> Result<(), Fault> {
        match self.run(step, inputs)? {
            Some(output) => drop(self.tensors.insert(step.get("out")?, output)),
            None => ensure(!step.has("out"), || "it gives no tensor".into())?,
        }
        Ok(())
    }

    fn refuse(&mut self, step: &Step, inputs: &[Tensor<'c>]) -> Result<(), Fault> {
        let ctx = self.ctx;
        let state = || -> Result<_> {
            let values = inputs
                .iter()
                .map(values::read)
                .collect::<Result<Vec<_>>>()?;
            Ok(format!(
                "{values:?} {inputs:?}, {} bytes of tables",
                ctx.usage().used
            ))
        };
        let before = state()?;
        // A device that queues its work finds a bad index only when it gets there.
        let outcome = self.run(step, inputs).and_then(|_| Ok(ctx.synchronize()?));
        match outcome {
            Ok(()) => Err(Fault::Wrong("it should have failed".into())),
            Err(fault @ (Fault::Wrong(_) | Fault::Unknown)) => Err(fault),
            Err(Fault::Refused(_)) => {
                let after = state()?;
                ensure(after == before, || {
                    format!("the failure changed {before} to {after}")
                })
            }
        }
    }

    fn graph(&self, step: &Step) -> Result<&Graph<'c>, String> {
        let place: usize = step.get("graph")?;
        self.graphs
            .get(place)
            .ok_or(format!("graph {place} is not open"))
    }

    fn run(&mut self, step: &Step, inputs: &[Tensor<'c>]) -> Result<Option<Tensor<'c>>, Fault> {
        match (step.op(), inputs) {
            ("input", []) => {
                let (dims, data): (Vec<_>, Vec<_>) = (step.get("dims")?, step.get("data")?);
                return Ok(Some(values::tensor(
                    self.ctx,
                    step.dtype(self.float)?,
                    &dims,
                    &data,
                )?));
            }
            ("arange", []) => return Ok(Some(self.arange(&step.get::<Vec<_>>("dims")?)?)),
            ("grad_of", [x]) => return Ok(Some(self.graph(step)?.grad(x)?)),
            ("grad", [output, x]) => return Ok(grad(output, [x])?.into_iter().next()),
            ("new_graph", []) => self.graphs.push(self.ctx.new_graph("inner")?),
            ("require_grad", [x]) => self.graph(step)?.require_grad(x)?,
            ("backward", [loss]) => Backward::of(loss)
                .graph(self.graph(step)?)
                .retain_graph(step.get("retain")?)
                .run()?,
            ("clear_grad", [x]) => x.clear_grad(),
            ("untrack", [x]) => x.untrack(),
            ("expect", [x]) => self.expect(step, x)?,
            ("expect_pattern", [x]) => {
                let got = (
                    x.dims().to_vec(),
                    x.strides().to_vec(),
                    x.pattern().offset(),
                );
                let want = (step.get("dims")?, step.get("strides")?, step.get("offset")?);
                ensure(got == want, || format!("got {got:?}, want {want:?}"))?;
            }
            ("expect_overlap", [a, b]) => {
                let (got, want) = (a.overlaps(b), step.get::<bool>("overlap")?);
                ensure(got == want, || format!("got {got}, want {want}"))?;
            }
            _ => return methods::call(step, inputs, &self.tensors, self.float),
        }
        Ok(None)
    }

    fn arange(&self, dims: &[usize]) -> Result<Tensor<'c>> {
        // A lazy tensor refuses bad dims before the data is made.
        let count = self
            .ctx
            .with_defaults(self.float, || self.ctx.zeros(dims))?
            .numel();
        let data: Vec<_> = (0..count as i64).map(Scalar::Int).collect();
        values::tensor(self.ctx, self.float, dims, &data)
    }

    fn expect(&self, step: &Step, x: &Tensor<'c>) -> Result<(), Fault> {
        let (dims, data): (Vec<usize>, Vec<Scalar>) = (step.get("dims")?, step.get("data")?);
        ensure(x.dims() == dims, || {
            format!("got dims {:?}, want {dims:?}", x.dims())
        })?;
        ensure(x.numel() == data.len(), || {
            format!("{} numbers for {dims:?}", data.len())
        })?;
        let tolerance = if self.float == DType::F32 || x.dtype() == DType::F32 {
            1e-4
        } else {
            1e-9
        };
        let mut pairs = values::read(x)?.into_iter().zip(data).enumerate();
        pairs.try_for_each(|(i, (got, want))| {
            ensure(values::matches(got, want, tolerance), || {
                format!("element {i}: got {got:?}, want {want:?}")
            })
        })
    }
}
