//! Nodes that run only on a condition.

use std::cell::Cell;

use demitasse_core::DType;

use crate::array::Array;
use crate::error::Result;
use crate::graph::Id;
use crate::operator::{Call, Operator, Outputs, Role};

/// A node runs if `condition` is `value`. In a branch that is not taken a condition is empty, and so
/// is neither.
#[derive(Clone, Copy)]
pub(super) struct Guard {
    pub condition: Id,
    pub value: bool,
}

impl Guard {
    pub fn around(
        self,
        operator: Box<dyn Operator>,
        inputs: Vec<Option<Id>>,
    ) -> (Box<dyn Operator>, Vec<Option<Id>>) {
        let inputs = [Some(self.condition)].into_iter().chain(inputs);
        (
            Box::new(Guarded {
                operator,
                value: self.value,
            }),
            inputs.collect(),
        )
    }
}

/// `[condition, inputs...]`.
#[derive(Debug)]
struct Guarded {
    operator: Box<dyn Operator>,
    value: bool,
}

impl Operator for Guarded {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        if call.is_empty(0)? || (call.int(0)? != 0) != self.value {
            return (0..call.outputs)
                .map(|_| Array::empty(DType::Bool, vec![0]))
                .collect();
        }
        let inner = Call {
            inputs: call.inputs[1..].to_vec(),
            has_read_tensor: Cell::new(false),
            ..*call
        };
        let outputs = self.operator.run(&inner);
        call.has_read_tensor
            .update(|has_read| has_read || inner.has_read_tensor.get());
        outputs
    }

    fn role(&self, input: usize) -> Role {
        input
            .checked_sub(1)
            .map_or(Role::Host, |input| self.operator.role(input))
    }
}
