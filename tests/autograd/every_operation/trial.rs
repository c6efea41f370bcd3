//! One call with one set of arguments, and what can be seen of it.

use demitasse::alloc::Meter;
use demitasse::autograd::Backward;
use demitasse::prelude::*;
use demitasse::{DeviceId, Rng, Storage};

use super::calls::{Call, Effect, OPERANDS, Settings, Tensors};

pub struct Trial<'c> {
    pub ctx: &'c Context<'c>,
    pub storage: &'c Meter<&'c dyn Storage>,
    pub other_context: &'c Context<'c>,
    pub other_device: DeviceId,
    pub rng: Rng,
    pub call: &'static Call,
    /// Other calls get these too, so they are never written or tracked.
    pub tensors: Tensors<'c>,
    pub settings: Settings,
}

impl<'c> Trial<'c> {
    pub fn run_in_place(&self, tensors: &Tensors<'c>) -> Result<Tensor<'c>> {
        (self.call.run)(tensors, self.settings)
    }

    /// A write goes to a copy of its destination.
    pub fn run(&self, tensors: &Tensors<'c>) -> Result<Tensor<'c>> {
        match self.call.effect {
            Effect::Write => self.run_in_place(&with(tensors, 0, tensors[0].copy()?)),
            _ => self.run_in_place(tensors),
        }
    }

    /// Whether the call takes these arguments, and they are small but not trivial.
    pub fn is_worthwhile(&self) -> bool {
        let sizes = || self.tensors[..OPERANDS].iter().map(Tensor::numel);
        let is_plain = |output: Tensor| {
            output.numel() <= 24 && numbers(&output).iter().all(|number| number.is_finite())
        };
        sizes().next() > Some(1)
            && sizes().all(|size| size <= 12)
            && self.run(&self.tensors).is_ok_and(is_plain)
    }

    /// Contiguous copies of the arguments, of which the floats are leaves.
    pub fn leaves(&self) -> Result<Tensors<'c>> {
        each(&self.tensors, |tensor| tracked(tensor.copy()?))
    }

    /// The output that `f` makes of new leaves, and its derivatives.
    pub fn observe(&self, f: impl FnOnce(&Tensors<'c>) -> Result<Tensor<'c>>) -> Result<Seen> {
        let leaves = self.leaves()?;
        Seen::of(&f(&leaves)?, &leaves)
    }

    /// Equal up to the order of additions in the operands' dtype.
    #[track_caller]
    pub fn assert_close(&self, got: &[f64], want: &[f64]) {
        let tolerance = match self.tensors[0].dtype() {
            DType::F64 => 1e-9,
            DType::F32 => 1e-4,
            DType::F16 | DType::BF16 => 3e-2,
            _ => 0.0,
        };
        let finite = want.iter().filter(|number| number.is_finite());
        let limit = tolerance * finite.fold(1.0, |most: f64, number| most.max(number.abs()));
        let is_close = |(got, want): (&f64, &f64)| {
            got == want || (got - want).abs() <= limit || (got.is_nan() && want.is_nan())
        };
        assert!(
            got.len() == want.len() && got.iter().zip(want).all(is_close),
            "{}: got {got:?}, want {want:?}",
            self.call.text
        );
    }

    #[track_caller]
    pub fn assert_alike(&self, got: &Seen, want: &Seen) {
        self.assert_close(&got.output, &want.output);
        self.assert_close(&got.slopes, &want.slopes);
        self.assert_close(&got.curvatures, &want.curvatures);
    }
}

pub struct Seen {
    pub output: Vec<f64>,
    /// From a plain backward pass, which takes other kernels than a recorded one.
    pub slopes: Vec<f64>,
    pub curvatures: Vec<f64>,
}

impl Seen {
    pub fn of<'c>(output: &Tensor<'c>, leaves: &[Tensor<'c>]) -> Result<Self> {
        Self::through(numbers(output), &loss(output)?, leaves)
    }

    pub fn through<'c>(
        output: Vec<f64>,
        total: &Tensor<'c>,
        leaves: &[Tensor<'c>],
    ) -> Result<Self> {
        let recorded = gradients(Backward::of(total).create_graph(true), leaves)?;
        let mut second = loss(total)?;
        for slope in &recorded {
            second = second.add(loss(slope)?)?;
        }
        let flat = |total| {
            gradients(Backward::of(total).retain_graph(true), leaves)
                .map(|gradients| gradients.iter().flat_map(numbers).collect())
        };
        Ok(Self {
            output,
            slopes: flat(total)?,
            curvatures: flat(&second)?,
        })
    }
}

/// The gradients of those tensors that are tracked.
pub fn gradients<'c>(pass: Backward<'_, 'c>, tensors: &[Tensor<'c>]) -> Result<Vec<Tensor<'c>>> {
    let mut tracked = tensors.to_vec();
    tracked.retain(Tensor::requires_grad);
    pass.grad_in_place(&mut tracked).map(|()| tracked)
}

/// A number that depends on each element in another way.
pub fn loss<'c>(tensor: &Tensor<'c>) -> Result<Tensor<'c>> {
    let ctx = tensor.context();
    let shifts: Vec<_> = (1..=tensor.numel()).map(|i| (i as f64).sin()).collect();
    let shifts = ctx.with_defaults(tensor.device(), || ctx.from_slice(&shifts, tensor.dims()))?;
    tensor.cast(DType::F64)?.mse_loss(&shifts)
}

pub fn numbers(tensor: &Tensor) -> Vec<f64> {
    let doubles = tensor.context().no_grad(|| tensor.cast(DType::F64));
    doubles.unwrap().to_vec().unwrap()
}

pub fn tracked(tensor: Tensor) -> Result<Tensor> {
    match tensor.dtype().is_float() {
        true => tensor.require_grad(),
        false => Ok(tensor),
    }
}

pub fn each<'c>(
    tensors: &Tensors<'c>,
    mut f: impl FnMut(&Tensor<'c>) -> Result<Tensor<'c>>,
) -> Result<Tensors<'c>> {
    let [a, b, c, index, mask] = tensors;
    Ok([f(a)?, f(b)?, f(c)?, f(index)?, f(mask)?])
}

pub fn with<'c>(tensors: &Tensors<'c>, place: usize, tensor: Tensor<'c>) -> Tensors<'c> {
    let mut tensors = tensors.clone();
    tensors[place] = tensor;
    tensors
}
