//! What a gradient rule works with. Later layers add the methods that run operations.

use crate::Result;
use crate::context::cells::Link;
use crate::context::records::Node;
use crate::context::tensors::Tensor;
use crate::device::Params;

/// Adds an operation's gradient for one input to [`Backprop::dest`], using ordinary operations.
pub type Rule = fn(&Backprop<'_, '_>) -> Result;

/// What a gradient [`Rule`] works with, for one input of one recorded operation.
///
/// The rule adds to [`dest`](Self::dest) and never replaces it. A destination that nothing has
/// written yet is not read, nor zeroed first, so the first addition costs no more than a plain
/// write.
pub struct Backprop<'a, 'c> {
    pub(crate) node: Link<Node>,
    pub(crate) input: u8,
    pub(crate) grad: &'a Tensor<'c>,
    pub(crate) dest: &'a Tensor<'c>,
}

impl<'a, 'c> Backprop<'a, 'c> {
    /// The place of the input whose gradient is wanted. For a joint rule it is the first of them.
    pub fn wanted(&self) -> usize {
        self.input.into()
    }

    /// The gradient of the output, to be read only.
    pub fn grad(&self) -> &'a Tensor<'c> {
        self.grad
    }

    /// The gradient of the wanted input so far, with that input's dims.
    pub fn dest(&self) -> &'a Tensor<'c> {
        self.dest
    }

    /// The numbers that the operation was called with.
    pub fn params(&self) -> Params {
        self.node.params
    }
}
