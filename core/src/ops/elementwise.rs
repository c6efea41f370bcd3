//! What all elementwise operations share: their definition, their scalars and their broadcasting.

use super::operand::Side;
use crate::device::{MapParams, Params};
use crate::error::named;
use crate::kernels::maps::integer_limits;
use crate::meta::{DType, Element, Scalar};
use crate::pattern::Pattern;
use crate::{Backprop, Call, Operation, Result, Saves, Tensor, error};

// What the rule of a function of one tensor reads.
pub(super) const INPUT: &[Saves] = &[Saves::input(0)];
pub(super) const OUTPUT: &[Saves] = &[Saves::OUTPUT];
pub(super) const NOTHING: &[Saves] = &[Saves::NOTHING];

/// The start of an elementwise operation's definition: its name, member of `Map`, kernel and dtypes.
macro_rules! map {
    ($name:literal, $member:ident, $kernel:ident, $accepts:ident) => {
        $crate::Operation::builtin(
            $name,
            $crate::device::Kind::Map($crate::device::Map::$member),
            $crate::kernels::maps::$kernel,
        )
        .accepts($crate::context::Accepts::$accepts)
        .in_place(u8::MAX)
    };
}
pub(super) use map;

/// Defines methods that run one operation on `self`.
macro_rules! methods {
    ($($(#[$doc:meta])* $name:ident => $operation:ident;)*) => {$(
        $(#[$doc])*
        pub fn $name(&self) -> Result<Self> {
            self.map(&$operation)
        }
    )*};
}
pub(super) use methods;

impl<'c> Call<'_, 'c> {
    /// Runs the call, into a new tensor of the dims that the inputs broadcast to.
    #[inline(never)]
    pub(super) fn broadcast(&self) -> Result<Tensor<'c>> {
        let mut patterns = self.inputs.iter().map(|input| input.pattern());
        let mut pattern = patterns
            .next()
            .map_or(Pattern::SCALAR, Pattern::to_contiguous);
        for other in patterns {
            if !pattern.same_dims(other) {
                pattern = named(&self.operation.routine.name, || pattern.broadcast(other))?;
            }
        }
        self.run(&pattern)
    }
}

impl<'c> Tensor<'c> {
    /// Whether its pattern is the one that a new tensor of its dims would get.
    #[inline]
    fn is_laid_out_as_new(&self) -> bool {
        self.pattern().offset() == 0 && self.pattern().is_contiguous()
    }

    /// Runs an elementwise operation on this tensor alone.
    #[inline(never)]
    pub(super) fn map(&self, operation: &'static Operation) -> Result<Self> {
        self.map_by(&operation.call(&[self]))
    }

    #[cfg_attr(not(any(small_code, debug_assertions)), inline(always))]
    fn map_by(&self, call: &Call<'_, 'c>) -> Result<Self> {
        match self.is_laid_out_as_new() {
            true => call.run_like(self),
            false => call.run(&self.pattern().to_contiguous()),
        }
    }

    /// As `map`, with scalars.
    #[inline(never)]
    pub(super) fn map_with(
        &self,
        operation: &'static Operation,
        scalars: &[Scalar],
    ) -> Result<Self> {
        let params = self.params_for(operation, scalars)?;
        self.map_by(&operation.call(&[self]).params(params))
    }

    /// Runs an elementwise operation on this tensor and another.
    #[inline(never)]
    pub(super) fn zip(&self, operation: &'static Operation, other: &Self) -> Result<Self> {
        let inputs = [self, other];
        let is_alike =
            self.0.pattern == other.0.pattern || self.pattern().same_dims(other.pattern());
        match is_alike && self.is_laid_out_as_new() {
            true => operation.call(&inputs).run_like(self),
            false => operation.call(&inputs).broadcast(),
        }
    }

    /// Runs an operation that takes a tensor or a scalar alike.
    #[inline(always)]
    pub(super) fn combine(
        &self,
        operation: &'static Operation,
        other: Side<'_, 'c>,
    ) -> Result<Self> {
        match other {
            Side::Tensor(other) => self.zip(operation, other),
            Side::Scalar(other) => self.map_with(operation, &[other]),
        }
    }

    pub(super) fn params_for(
        &self,
        operation: &'static Operation,
        scalars: &[Scalar],
    ) -> Result<Params> {
        named(&operation.routine.name, || {
            Params::scalars(self.dtype(), scalars)
        })
    }

    /// Checks a scalar for an operation where it must not wrap, as it would change the answer.
    pub(super) fn in_range(&self, operation: &'static Operation, scalar: Scalar) -> Result<Scalar> {
        let dtype = self.dtype();
        if !dtype.is_float() {
            let [min, max] = integer_limits(dtype);
            let [whole] =
                MapParams::of(&self.params_for(operation, &[scalar])?).scalars::<i64, 1>();
            if !(min..=max).contains(&whole) {
                let error = error!(
                    Argument,
                    "the scalar is outside the range of {}: cast first", dtype
                );
                return Err(error.during(&operation.routine.name));
            }
        }
        Ok(scalar)
    }

    /// As `in_range`, and rounds a float to this dtype, so that elements can tie with it.
    pub(super) fn as_element(
        &self,
        operation: &'static Operation,
        scalar: Scalar,
    ) -> Result<Scalar> {
        Ok(rounded(self.dtype(), self.in_range(operation, scalar)?))
    }
}

/// The nearest value of a float dtype. For any other dtype the scalar stays as it is.
pub(crate) fn rounded(dtype: DType, scalar: Scalar) -> Scalar {
    with_float!(dtype, T => T::from_scalar(scalar).into(), _ => scalar)
}

impl<'c> Backprop<'_, 'c> {
    /// The first scalar of the recorded elementwise operation.
    #[inline]
    pub(super) fn scalar(&self) -> f64 {
        let [scalar] = MapParams::of(&self.params()).scalars();
        scalar
    }

    /// Adds the result of an elementwise operation, given the recorded one's scalars, to the wanted
    /// gradient. The inputs broadcast to the dims of the output's gradient, which is one of them.
    #[inline(never)]
    pub(super) fn add_map(&self, operation: &'static Operation, inputs: &[&Tensor<'c>]) -> Result {
        operation
            .call(inputs)
            .params(self.params())
            .add_into(self.dest(), self.grad().pattern())
    }
}
