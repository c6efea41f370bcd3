//! Plays bytes as a step of training or inference, made of what the passes look for.
//!
//! Every value is a cube, so any layer can follow any other.

use demitasse::nn::Dropout;
use demitasse::nn::optim::{Adam, Replayable, Sgd, check_loss_finite, clip_grad_norm};
use demitasse::prelude::*;
use demitasse::{ConvOptions, Device};

use crate::rig::watched_on;
use crate::trial::{Course, TABLE_BYTES, Trace, trace};

const SIDE: usize = 5;
const CUBE: [usize; 3] = [SIDE; 3];

struct Network<'c> {
    /// Four matrices, two filters and four vectors.
    weights: [Tensor<'c>; 10],
    /// The step may read and write this.
    memory: Tensor<'c>,
    dropout: Dropout,
}

/// One call of the step.
struct Forward<'a, 'c> {
    bytes: std::slice::Iter<'a, u8>,
    network: &'a Network<'c>,
    labels: &'a Tensor<'c>,
    values: Vec<Tensor<'c>>,
}

impl<'a, 'c> Forward<'a, 'c> {
    fn below(&mut self, bound: usize) -> usize {
        usize::from(self.bytes.next().copied().unwrap_or(0)) % bound
    }

    fn any_value(&mut self) -> Tensor<'c> {
        let place = self.below(self.values.len());
        self.values[place].clone()
    }

    fn matrix(&mut self) -> &'a Tensor<'c> {
        &self.network.weights[self.below(4)]
    }

    fn vector(&mut self) -> &'a Tensor<'c> {
        &self.network.weights[6 + self.below(4)]
    }

    fn bias(&mut self) -> Option<&'a Tensor<'c>> {
        (self.below(3) > 0).then(|| self.vector())
    }

    /// A vector along one of the axes.
    fn spread(&mut self) -> Result<Tensor<'c>> {
        let rank = 1 + self.below(3);
        self.vector().view(&[SIDE, 1, 1][..rank])
    }

    fn product(&mut self, x: &Tensor<'c>) -> Result<Tensor<'c>> {
        match self.below(7) {
            0 | 1 => x.linear(self.matrix(), self.bias()),
            2 => (x
                .reshape([SIDE * SIDE, SIDE])?
                .linear(self.matrix(), self.bias())?)
            .view(CUBE),
            3 => x.matmul(self.matrix()),
            4 => x.tanh()?.matmul(&self.any_value().tanh()?),
            _ => {
                let filter = &self.network.weights[4 + self.below(2)];
                x.conv1d(filter, self.bias(), ConvOptions::new().padding(1))
            }
        }
    }

    fn scale_or_shift(&mut self, x: Tensor<'c>) -> Result<Tensor<'c>> {
        match self.below(6) {
            0 => {
                let (mean, variance) = (self.vector().detach()?, self.vector().detach()?.exp()?);
                x.batch_norm_eval(&mean, &variance, self.bias(), self.bias(), 1e-3)
            }
            1 => x.mul(self.spread()?),
            2 => x.add(self.spread()?),
            3 => x.mul(self.spread()?)?.add(self.spread()?),
            4 => x.add(self.any_value()),
            _ => Ok(x),
        }
    }

    fn activation(&mut self, x: Tensor<'c>) -> Result<Tensor<'c>> {
        match self.below(7) {
            0..3 => x.relu(),
            3 => x.clamp(-0.3, 0.4),
            4 => x.tanh(),
            5 => x.mul(x.sigmoid()?),
            _ => Ok(x),
        }
    }

    fn recurrence(&mut self, x: &Tensor<'c>) -> Result<Tensor<'c>> {
        let (axis, is_reversed, carries) = (self.below(2) as isize, self.below(2), self.below(4));
        let (w, b, u) = (self.matrix(), self.bias(), self.matrix().copy()?);
        let (mut h, mut all) = (x.select(axis, 0)?.zeros_like()?, Vec::new());
        let frames = x.copy()?;
        for time in 0..SIDE {
            let frame = frames.select(axis, [time, SIDE - 1 - time][is_reversed])?;
            h = frame.linear(w, b)?.add(h.linear(&u, None)?)?.tanh()?;
            all.push(h.clone());
            match (carries, time) {
                // No product may be moved past these writes.
                (0, 2) => frames.mul_assign(0.5)?,
                (1, 2) => self.network.memory.select(0, 0)?.assign(&h.detach()?)?,
                (2, 2) => u.mul_assign(-0.5)?,
                _ => {}
            }
        }
        Tensor::stack(&all, axis)
    }

    /// Sums products into one matrix, while their factors perhaps change.
    fn accumulation(&mut self, x: &Tensor<'c>) -> Result<Tensor<'c>> {
        let (factors, changes) = (x.detach()?.tanh()?, self.below(2 * SIDE));
        let sum = self.matrix().detach()?.copy()?;
        for time in 0..SIDE {
            let (a, b) = (factors.select(0, time)?, factors.select(1, time)?);
            let beta = if changes == SIDE + time { 0.5 } else { 1.0 };
            sum.unsqueeze(1)?
                .add_product(&a.unsqueeze(2)?, &b, 0.25, beta)?;
            if changes == time {
                factors.mul_assign(-1.0)?;
            }
        }
        x.add(sum)
    }

    /// Writes to a copy of `x` or to the memory, from values that the write may overlap.
    fn write(&mut self, x: &Tensor<'c>) -> Result<Tensor<'c>> {
        let (memory, axis) = (&self.network.memory, self.below(3) as isize);
        let old = memory.tanh()?;
        match self.below(7) {
            0 => memory.assign(&x.detach()?)?,
            1 => memory.add_to(
                &x.detach()?.linear(&self.matrix().detach()?, None)?,
                -0.5,
                0.75,
            )?,
            2 => memory.assign(&memory.transpose(0, 2)?.add(x.detach()?)?.sin()?)?,
            3 => memory
                .select(axis, 1)?
                .assign(&memory.select(0, 2)?.neg()?)?,
            4 => {
                let before = memory.copy()?;
                memory.mul_assign(0.5)?;
                return x.add(before);
            }
            5 => {
                let y = self.product(x)?;
                y.add_to(&self.any_value(), 0.5, -0.25)?;
                return Ok(y);
            }
            _ => {
                let y = x.copy()?;
                y.narrow(axis, 1, 3)?
                    .add_to(&y.narrow(axis, 0, 3)?, 0.5, -1.0)?;
                return Ok(y);
            }
        }
        x.add(old)
    }

    /// Has a write come between two tasks that a pass would like to join.
    fn interruption(&mut self, x: &Tensor<'c>) -> Result<Tensor<'c>> {
        let (memory, first) = (&self.network.memory, x.detach()?.tanh()?);
        let second = match self.below(3) {
            0 => first.linear(&self.matrix().detach()?, None)?,
            1 => first.copy()?,
            _ => first.sin()?,
        };
        match self.below(4) {
            0 => first.mul_assign(-0.5)?,
            1 => memory.mul_assign(-0.5)?,
            2 => memory.narrow(1, 1, 2)?.fill(0.25)?,
            _ => second.narrow(2, 1, 2)?.fill(0.25)?,
        }
        match self.below(6) {
            0 => memory.add_to(&second, 0.25, 0.5)?,
            1 => memory.assign(&second)?,
            2 => {
                memory.assign(&second)?;
                memory.mul_assign(0.5)?;
                return x.add(second);
            }
            3 => return x.add(second.add(memory)?),
            4 => return x.add(second.mul(memory)?),
            _ => {
                let sum = memory.copy()?;
                sum.add_to(&second, 0.25, -0.5)?;
                return x.add(sum);
            }
        }
        x.add(first)
    }

    fn layer(&mut self) -> Result<Tensor<'c>> {
        let newest = self.values[self.values.len() - 1].clone();
        let x = if self.below(8) == 0 {
            self.any_value()
        } else {
            newest
        };
        let axis = self.below(3) as isize;
        match self.below(24) {
            0..9 => {
                let y = self.product(&x)?;
                let y = self.scale_or_shift(y)?;
                self.activation(y)
            }
            9 => self.recurrence(&x),
            10 => self.accumulation(&x),
            11..14 => self.write(&x),
            14 => x.transpose(axis, 2)?.contiguous(),
            15 => {
                let pieces = [
                    x.narrow(axis, 0, 2)?.relu()?,
                    self.any_value().narrow(axis, 1, 3)?,
                ];
                Tensor::concat(&pieces, axis)
            }
            16 => self.network.dropout.forward(&x),
            17 => x
                .index_select(axis, &self.labels.narrow(0, 0, SIDE)?)?
                .softmax(axis),
            18 => {
                // A constant that is read between two writes.
                let table = self.matrix().detach()?.cos()?;
                let y = x.mul(&table)?;
                table.select(0, 1)?.fill(0.25)?;
                y.add(table)
            }
            19..23 => self.interruption(&x),
            _ => {
                let other = self.any_value();
                self.scale_or_shift(x.sub(other.mean([axis], true)?)?)
            }
        }
    }
}

impl<'c> Network<'c> {
    fn step(
        &self,
        bytes: &[u8],
        optimizer: &mut impl Optimizer<'c>,
        inputs: &[Tensor<'c>],
    ) -> Result<Vec<Tensor<'c>>> {
        let mut forward = Forward {
            bytes: bytes.iter(),
            network: self,
            labels: &inputs[1],
            values: vec![inputs[0].clone()],
        };
        let ending = forward.below(4);
        for _ in 0..4 + forward.below(10) {
            let value = forward.layer()?;
            forward.values.push(value);
        }
        let logits = forward.values[forward.values.len() - 1].reshape([SIDE * SIDE, SIDE])?;
        let mut loss = logits.cross_entropy(&inputs[1])?;
        if loss.requires_grad() {
            if ending == 0 {
                // With this every weight has a gradient, as Adam expects.
                for weight in &self.weights {
                    loss = loss.add(weight.square()?.mean_all()?)?;
                }
            }
            loss.backward()?;
            match ending {
                1 => drop(clip_grad_norm(&self.weights, 0.05)?),
                2 => check_loss_finite(&loss)?,
                _ => {}
            }
            optimizer.step(&self.weights)?;
            self.weights.zero_grad();
        }
        Ok(vec![loss, forward.any_value()])
    }

    fn trace<O: Optimizer<'c> + Replayable<'c>>(
        &self,
        bytes: &[u8],
        mut optimizer: O,
        course: Course,
    ) -> Result<Trace> {
        let (ctx, mut rng) = (self.memory.context(), Rng::new(2));
        let labels = Vec::from_iter((0..SIDE * SIDE).map(|it| (it * it / 2 % SIDE) as i32));
        let inputs = [ctx.ones(CUBE)?, ctx.from_slice(&labels, [SIDE * SIDE])?];
        let change = |optimizer: &mut O, round: usize| {
            optimizer.set_lr([0.25, 0.1, 0.2][round]);
            inputs[0].fill_uniform(-1.0, 1.0, &mut rng)?;
            // Frozen weights too may be written between replays.
            (self.weights.iter().filter(|_| round == 2)).try_for_each(|it| it.mul_assign(0.9))
        };
        let model = (&self.weights, &self.memory, &self.dropout);
        let step = |optimizer: &mut O, inputs: &[Tensor<'c>]| self.step(bytes, optimizer, inputs);
        trace(course, (&model, &mut optimizer), &inputs, step, change)
    }
}

pub fn network(bytes: &[u8], dtype: DType, device: &dyn Device, course: Course) -> Trace {
    let (&[trained, sparsity], bytes) = bytes.split_first_chunk().unwrap_or((&[0; 2], &[]));
    let outcome = watched_on(device, TABLE_BYTES, |ctx, _| {
        ctx.set_defaults(dtype);
        let mut rng = Rng::new(1);
        let weights = std::array::from_fn(|place| {
            let rank = [2, 2, 2, 2, 3, 3, 1, 1, 1, 1][place];
            let weight = ctx
                .uniform(&[SIDE, SIDE, 3][..rank], -0.6, 0.6, &mut rng)
                .unwrap();
            let is_trained = match sparsity % 4 {
                0 => false,
                1 => usize::from(trained) % 10 == place,
                2 => trained >> (place % 8) & 1 == 1,
                _ => true,
            };
            if is_trained {
                weight.require_grad().unwrap()
            } else {
                weight
            }
        });
        let network = Network {
            weights,
            memory: ctx.uniform(CUBE, -1.0, 1.0, &mut rng)?,
            dropout: Dropout::new(0.25, &mut rng)?,
        };
        let weights = &network.weights;
        match (
            bytes.first().map_or(0, |ending| ending % 4),
            sparsity / 4 % 3,
        ) {
            _ if !weights.iter().any(Tensor::requires_grad) => {
                network.trace(bytes, Sgd::new(0.1), course)
            }
            // A large `eps` keeps Adam from magnifying the rounding of a gradient near 0.
            (0, 0 | 1) => network.trace(bytes, Adam::new(weights, 0.1)?.eps(0.1), course),
            (_, 2) => network.trace(bytes, Sgd::with_momentum(weights, 0.1, 0.5)?, course),
            (_, decays) => network.trace(
                bytes,
                Sgd::new(0.1).weight_decay(0.1 * f64::from(decays)),
                course,
            ),
        }
    });
    outcome.unwrap()
}
