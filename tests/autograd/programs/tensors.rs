//! The steps that make, view and write tensors.

use demitasse::pattern::Pattern;
use demitasse::prelude::*;
use demitasse::{ErrorKind, Inputs, Operation, Output, Saves};

use super::model::{self, Access, broadcast};
use super::scalars::Number;
use super::{Pair, Program};

/// Stands in for `exp`, whose rule reads its output, while keeping to whole numbers.
static PSEUDO_EXP: Operation = Operation::new("pseudo_exp", two_minus)
    .with_gradient(&[Saves::OUTPUT], |step| {
        step.add_product(step.grad(), &step.output()?, 1.0)
    });

fn two_minus(inputs: &Inputs, output: Output) -> Result {
    let x = inputs.get::<f64>(0)?;
    output
        .into_slice::<f64>()?
        .iter_mut()
        .zip(x.iter())
        .for_each(|(y, x)| *y += 2.0 - x);
    Ok(())
}

fn joint_dims(dest: &model::Tensor, factors: &[&model::Tensor]) -> Option<Vec<usize>> {
    let all = factors.iter().chain([&dest]);
    broadcast(&all.map(|tensor| &tensor.dims[..]).collect::<Vec<_>>())
}

impl<'c> Program<'_, 'c> {
    fn some_data(&mut self) -> (&'static [usize], Vec<f64>) {
        let shapes: [&[usize]; 8] = [
            &[3, 3],
            &[3],
            &[3, 3],
            &[],
            &[2, 3],
            &[3, 1],
            &[2, 3, 3],
            &[3, 10],
        ];
        let (dims, seed) = (shapes[self.below(shapes.len())], self.below(256));
        (
            dims,
            (0..dims.iter().product::<usize>())
                .map(|i| ((i * i + i * seed + seed / 7) % 5) as f64 - 2.0)
                .collect(),
        )
    }

    pub(super) fn create(&mut self) {
        let ((dims, values), is_lazy) = (self.some_data(), self.chance(4));
        let real = if is_lazy {
            self.ctx.zeros(dims)
        } else {
            self.ctx.from_slice(&values, dims)
        };
        if let Some(real) = self.judge(real, true) {
            let model = model::Tensor::new(dims, if is_lazy { &[] } else { &values });
            self.keep(real.clone(), model.clone());
            let pair = Pair { real, model };
            (0..self.below(4)).for_each(|_| self.require_grad(&pair));
        }
    }

    /// Plays the next few steps with a buffer on loan, which is then freed.
    pub(super) fn lend(&mut self) {
        let ((dims, mut values), is_writable, steps) =
            (self.some_data(), self.chance(2), self.below(8));
        let (ctx, model) = (self.ctx, model::Tensor::new(dims, &values));
        let inside = |real: &Tensor<'c>| {
            model.base.region.access.set(if is_writable {
                Access::Free
            } else {
                Access::ReadOnly
            });
            self.keep(real.clone(), model.clone());
            self.run(steps);
            Ok(())
        };
        let lent = if is_writable {
            ctx.lend_mut(&mut values, dims, inside)
        } else {
            ctx.lend(&values, dims, inside)
        };
        if self.judge(lent, true).is_some() && self.tape.is_exact() {
            assert!(model.numbers().iter().map(|number| number.value).eq(values));
        }
        model.base.region.access.set(Access::None);
        self.may_refuse.push(ErrorKind::LoanEnded);
    }

    fn some_view(&mut self, Pair { real, model }: &Pair<'c>) -> Option<Pair<'c>> {
        let (dense, rank) = (
            Pattern::contiguous(&model.dims).unwrap(),
            model.dims.len().max(1),
        );
        let (axis, other) = (self.below(rank) as isize, self.below(rank) as isize);
        let dim = dense.dim(axis).unwrap_or(1);
        let (start, step) = (self.below(dim), 1 + self.below(2));
        let (real, view) = match self.below(8) {
            0 | 1 => (real.select(axis, start), dense.select(axis, start)),
            2 => (
                real.slice_step(axis, start.., step),
                dense.slice(axis, start, dim, step),
            ),
            3 => (
                real.narrow(axis, start, step + 1),
                dense.slice(axis, start, start + step + 1, 1),
            ),
            4 => (real.transpose(axis, other), dense.transpose(axis, other)),
            5 => (real.flip(axis), dense.flip(axis)),
            6 => (real.unsqueeze(axis), dense.unsqueeze(axis)),
            _ => match real.view([dense.numel()]) {
                Err(error) if error.kind() == ErrorKind::NoView => return None,
                real => (real, dense.view(&[dense.numel()])),
            },
        };
        Some(Pair {
            real: self.judge(real, view.is_ok())?,
            model: model.view(&view.unwrap()),
        })
    }

    /// A tensor of the pool, or a passing view of one.
    pub(super) fn operand(&mut self, suits: impl Fn(&model::Tensor) -> bool) -> Pair<'c> {
        let whole = self.pick(suits);
        if self.chance(2) {
            self.some_view(&whole).unwrap_or(whole)
        } else {
            whole
        }
    }

    /// An operand that mostly can be read, and broadcasts with `dims`.
    fn source(&mut self, dims: &[usize]) -> Pair<'c> {
        let first = self.operand(model::Tensor::is_readable);
        match broadcast(&[dims, &first.model.dims]) {
            Some(_) => first,
            None => self.pick(|model| broadcast(&[dims, &model.dims]).is_some()),
        }
    }

    pub(super) fn view(&mut self) {
        let whole = self.pick(|_| true);
        if let Some(Pair { real, model }) = self.some_view(&whole) {
            self.keep(real, model);
        }
    }

    pub(super) fn detach(&mut self) {
        let Pair { real, model } = self.operand(|_| true);
        if model.base.is_gradient {
            self.may_refuse.push(ErrorKind::ForbiddenWrite);
        }
        if let Some(real) = self.judge(real.detach(), true) {
            self.keep(real, model.detach());
        }
    }

    pub(super) fn compute(&mut self) {
        let a = self.source(&[]);
        let b = self.source(&a.model.dims);
        let (real, sources) = match self.below(3) {
            0 => (
                PSEUDO_EXP.call(&[&a.real]).output(a.real.dims()),
                vec![&a.model],
            ),
            _ => (a.real.mul(&b.real), vec![&a.model, &b.model]),
        };
        let dims = broadcast(
            &sources
                .iter()
                .map(|source| &source.dims[..])
                .collect::<Vec<_>>(),
        );
        let is_valid = dims.is_some() && sources.iter().all(|source| source.is_readable());
        let (Some(real), Some(dims)) = (self.judge(real, is_valid), dims) else {
            return;
        };
        let result = model::Tensor::new(&dims, &[]);
        let mut numbers = self.sum_of_products(&result, &sources);
        if sources.len() == 1 {
            numbers = numbers
                .iter()
                .map(|number| self.tape.pseudo_exp(number))
                .collect();
        }
        result.write(&mut self.tape, &sources, &numbers);
        if sources.len() == 1 {
            // As for `exp`, the derivative is the result's own element, which gradients pass through.
            for (number, element) in numbers.iter().zip(result.numbers()) {
                self.tape.declare_derivative(number, &element);
            }
        }
        if result.places.len() <= 30 {
            self.keep(real, result);
        }
    }

    fn sum_of_products(&mut self, dest: &model::Tensor, factors: &[&model::Tensor]) -> Vec<Number> {
        let joint = joint_dims(dest, factors).unwrap();
        let numbers: Vec<_> = factors.iter().map(|factor| factor.numbers()).collect();
        let mut sums = vec![Number::default(); dest.places.len()];
        for i in 0..joint.iter().product() {
            let terms = factors
                .iter()
                .zip(&numbers)
                .map(|(factor, numbers)| &numbers[factor.broadcast_index(&joint, i)]);
            let product = terms.fold(Number::constant(1.0), |product, term| {
                self.tape.mul(&product, term)
            });
            let sum = &mut sums[dest.broadcast_index(&joint, i)];
            *sum = self.tape.add(sum, &product);
        }
        sums
    }

    /// Every write is some `dest = alpha·Σ product + beta·dest`.
    pub(super) fn write(&mut self) {
        let dest = self.operand(|model| !model.is_leaf() && !model.base.is_gradient);
        let (a, b) = (self.source(&dest.model.dims), self.source(&dest.model.dims));
        let (alpha, beta, kind) = (self.small_number(), self.small_number(), self.below(5));
        if dest.model.base.is_gradient {
            return;
        }
        let (real, factors, alpha, beta) = match kind {
            0 => (dest.real.fill(alpha), vec![], alpha, 0.0),
            1 => (dest.real.assign(&a.real), vec![&a.model], 1.0, 0.0),
            2 => (
                dest.real.mul_assign(&a.real),
                vec![&dest.model, &a.model],
                1.0,
                0.0,
            ),
            3 => (
                dest.real.add_to(&a.real, alpha, beta),
                vec![&a.model],
                alpha,
                beta,
            ),
            _ => (
                dest.real.add_product(&a.real, &b.real, alpha, beta),
                vec![&a.model, &b.model],
                alpha,
                beta,
            ),
        };
        let dest = &dest.model;
        let joint = joint_dims(dest, &factors);
        let fits = joint
            .is_some_and(|joint| kind > 2 || joint.iter().product::<usize>() == dest.places.len());
        let is_valid = fits
            && factors.iter().all(|factor| factor.is_readable())
            && dest.can_be_written(&self.tape, &factors, &self.open_graphs());
        if self.judge(real, is_valid).is_none() {
            return;
        }
        let mut numbers = self.sum_of_products(dest, &factors);
        for (number, old) in numbers.iter_mut().zip(dest.numbers()) {
            *number = self.tape.mul(number, &Number::constant(alpha));
            if beta != 0.0 {
                let kept = self.tape.mul(&old, &Number::constant(beta));
                *number = self.tape.add(number, &kept);
            }
        }
        dest.write(&mut self.tape, &factors, &numbers);
        self.tally.writes += 1;
    }
}
