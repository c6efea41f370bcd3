//! Operators that are written in place, as closures.

use std::fmt;

use demitasse_core::Tensor;

use crate::error::Result;
use crate::operator::{Call, Input, Operator, Outputs, Role};
use crate::ops::Cast;
use crate::value::Encoding;

type Run = dyn for<'c> Fn(&Call<'_, 'c>) -> Result<Outputs<'c>>;

pub(super) struct Formula {
    /// Those of the first inputs. The rest are data.
    roles: &'static [Role],
    run: Box<Run>,
}

impl Formula {
    pub fn new(
        roles: &'static [Role],
        run: impl for<'c> Fn(&Call<'_, 'c>) -> Result<Outputs<'c>> + 'static,
    ) -> Self {
        Self {
            roles,
            run: Box::new(run),
        }
    }

    /// A function of one tensor.
    pub fn of_one(
        f: impl for<'c> Fn(&Tensor<'c>) -> demitasse_core::Result<Tensor<'c>> + 'static,
    ) -> Self {
        Self::new(&[], move |call| Ok(f(&call.tensor(0)?)?.into()))
    }

    /// A function of two tensors.
    pub fn of_two(
        f: impl for<'c> Fn(&Tensor<'c>, &Tensor<'c>) -> demitasse_core::Result<Tensor<'c>> + 'static,
    ) -> Self {
        Self::new(&[], move |call| {
            Ok(f(&call.tensor(0)?, &call.tensor(1)?)?.into())
        })
    }

    /// The first input in the dtype of the second.
    pub fn cast_like() -> Self {
        Self::new(&[Role::Data, Role::Dims], |call| {
            Cast(call.dtype(1)?).run(call)
        })
    }
}

impl Operator for Formula {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        (self.run)(call)
    }

    fn role(&self, input: usize) -> Role {
        self.roles.get(input).copied().unwrap_or(Role::Data)
    }
}

impl fmt::Debug for Formula {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Formula")
    }
}

/// Runs an operator that has one result on tensors that are no values of the graph.
pub(super) fn run_on<'c>(operator: &dyn Operator, inputs: &[&Tensor<'c>]) -> Result<Tensor<'c>> {
    static PLAIN: Encoding = Encoding::Plain;
    let input = |&tensor: &&Tensor<'c>| {
        Some(Input {
            value: tensor.clone().into(),
            encoding: &PLAIN,
        })
    };
    let call = Call::new(inputs[0].context(), inputs.iter().map(input).collect(), 1);
    operator.run(&call)?.0[0].stored(call.ctx)
}
