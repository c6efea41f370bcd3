//! `add_to` and `add_product`, which sum and broadcast at once, and so serve nearly every gradient.

use crate::context::Accepts;
use crate::context::records::Contents;
use crate::device::{Kind, SumParams};
use crate::kernels::contract::contract;
use crate::meta::Scalar;
use crate::pattern::Pattern;
use crate::{Backprop, Call, Operation, Result, Saves, Tensor, error};

pub(crate) static ADD_TO: Operation = Operation::builtin("add_to", Kind::AddTo, contract)
    .accepts(Accepts::Numbers)
    .in_place(0b10)
    .with_gradient(&[Saves::NOTHING], |step| {
        let params = SumParams::of(&step.params());
        let factor = match step.wanted() {
            0 => params.alpha(),
            _ => params.beta(),
        };
        step.add_scaled(step.grad(), factor)
    });

pub(crate) static ADD_PRODUCT: Operation =
    Operation::builtin("add_product", Kind::AddProduct, contract)
        .accepts(Accepts::Numbers)
        .in_place(0b100)
        .with_gradient(
            &[Saves::input(1), Saves::input(0), Saves::NOTHING],
            |step| match step.wanted() {
                factor @ (0 | 1) => step.add_product(
                    step.grad(),
                    &step.input(1 - factor)?,
                    SumParams::of(&step.params()).alpha(),
                ),
                _ => step.add_scaled(step.grad(), SumParams::of(&step.params()).beta()),
            },
        );

impl<'c> Tensor<'c> {
    /// `self = alpha·a + beta·self`, summing `a` over the axes where `self` has dim 1, and
    /// broadcasting it over those where it has. With `beta` 0 the old values are not read.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let (a, column_sums) = (ctx.from_slice(&[1.0f32, 2.0, 3.0, 4.0], [2, 2])?, ctx.zeros([2])?);
    /// column_sums.add_to(&a, 1, 0)?;
    /// assert_eq!(column_sums.to_array::<f32, 2>()?, [4.0, 6.0]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn add_to(&self, a: &Self, alpha: impl Into<Scalar>, beta: impl Into<Scalar>) -> Result {
        let weights = SumParams::new(self.dtype(), alpha.into(), beta.into());
        self.accumulate(
            &ADD_TO,
            &[a, self],
            weights.map_err(|error| error.during(&"add_to"))?,
        )
    }

    /// `self = alpha·a·b + beta·self`, summing and broadcasting as [`add_to`](Self::add_to) does.
    /// Dot, outer and matrix products are all this, on suitable views, and all reach the fast kernel.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let (a, product) = (ctx.from_slice(&[1.0f32, 2.0, 3.0, 4.0], [2, 2])?, ctx.zeros([2, 2])?);
    /// product.unsqueeze(1)?.add_product(&a.unsqueeze(2)?, &a, 1, 0)?;
    /// assert_eq!(product.to_array::<f32, 4>()?, [7.0, 10.0, 15.0, 22.0]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn add_product(
        &self,
        a: &Self,
        b: &Self,
        alpha: impl Into<Scalar>,
        beta: impl Into<Scalar>,
    ) -> Result {
        let weights = SumParams::new(self.dtype(), alpha.into(), beta.into());
        self.accumulate(
            &ADD_PRODUCT,
            &[a, b, self],
            weights.map_err(|error| error.during(&"add_product"))?,
        )
    }

    /// `inputs` ends with `self`.
    #[inline(never)]
    fn accumulate(
        &self,
        operation: &'static Operation,
        inputs: &[&Self],
        weights: SumParams,
    ) -> Result {
        // Unlike a broadcast pattern, this has no element count to overflow.
        let mut joint = [1; crate::pattern::MAX_AXES];
        for input in inputs.iter().rev() {
            for (joint, &dim) in joint.iter_mut().zip(input.pattern().padded_dims()) {
                if dim != 1 && *joint != 1 && dim != *joint {
                    return Err(mismatch(inputs).during(&operation.routine.name));
                }
                *joint = dim.max(*joint);
            }
        }
        self.write_weighted(operation, inputs, weights)
    }

    /// Runs an operation of the form `α·f(..) + β·self`, whose `inputs` end with `self`. That last
    /// one is left out where it would add only zeros.
    pub(crate) fn write_weighted(
        &self,
        operation: &'static Operation,
        inputs: &[&Self],
        weights: SumParams,
    ) -> Result {
        let is_unwritten = self.0.region.contents.get() == Contents::Unwritten;
        let inputs = match inputs {
            [others @ .., _] if weights.ignores_addend(self.dtype(), is_unwritten) => others,
            all => all,
        };
        operation.call(inputs).params(weights.params()).write(self)
    }
}

#[cold]
fn mismatch(inputs: &[&Tensor<'_>]) -> crate::Error {
    let dims = |place: usize| inputs.get(place).map_or(&[][..], |input| input.dims());
    match inputs.len() {
        2 => error!(
            Shape,
            "{} into {}: the dims do not broadcast",
            dims(0),
            dims(1)
        ),
        _ => error!(
            Shape,
            "{} by {} into {}: the dims do not broadcast",
            dims(0),
            dims(1),
            dims(2)
        ),
    }
}

impl<'c> Backprop<'_, 'c> {
    /// Adds `value` to the wanted gradient, summed or broadcast to its dims.
    pub fn add(&self, value: &Tensor<'c>) -> Result {
        self.add_scaled(value, 1.0)
    }

    /// Adds `alpha·value` to the wanted gradient, summed or broadcast to its dims.
    pub fn add_scaled(&self, value: &Tensor<'c>, alpha: f64) -> Result {
        self.dest.add_floats(value, alpha)
    }

    /// Adds `alpha·a·b` to the wanted gradient, summed or broadcast to its dims, with no temporary.
    pub fn add_product(&self, a: &Tensor<'c>, b: &Tensor<'c>, alpha: f64) -> Result {
        self.dest
            .accumulate(&ADD_PRODUCT, &[a, b, self.dest], SumParams::adding(alpha))
    }
}

impl<'c> Tensor<'c> {
    pub(crate) fn add_floats(&self, value: &Self, alpha: f64) -> Result {
        self.accumulate(&ADD_TO, &[value, self], SumParams::adding(alpha))
    }
}

impl<'c> Call<'_, 'c> {
    /// Runs a built-in operation of the form `f(..) + dest`, whose last input is `dest`. That one is
    /// left out while it is unwritten.
    pub(crate) fn add_in_place(mut self) -> Result {
        let Some((dest, others)) = self.inputs.split_last() else {
            return Ok(());
        };
        if dest.0.region.contents.get() == Contents::Unwritten {
            self.inputs = others;
        }
        self.write(dest)
    }

    /// Adds a built-in operation's result, which has the dims of `like`, to a float tensor. If `dest` is still
    /// unwritten and has those dims, the kernel writes straight into it.
    pub(crate) fn add_into(&self, dest: &Tensor<'c>, like: &Pattern) -> Result {
        if dest.0.region.contents.get() == Contents::Unwritten && dest.pattern().same_dims(like) {
            return self.write(dest);
        }
        dest.add_floats(&self.run(&like.to_contiguous())?, 1.0)
    }
}
