//! Losses over classes, which are on axis 1.

use demitasse_core::{ClassLossOptions, Reduction, Tensor};

use crate::error::Result;
use crate::onnx::node::Node;
use crate::operator::{Call, Role};

/// `[scores, labels, weights?]`, to the loss and the log probabilities.
fn class_loss(
    node: &mut Node,
    to_log_probabilities: for<'c> fn(Tensor<'c>) -> demitasse_core::Result<Tensor<'c>>,
) -> Result {
    let reductions = [
        ("mean", Reduction::Mean),
        ("sum", Reduction::Sum),
        ("none", Reduction::None),
    ];
    let (reduction, ignored) = (
        node.choice("reduction", &reductions)?,
        node.optional_int("ignore_index")?,
    );
    node.compute(&[Role::Data, Role::Data, Role::Statistic], move |call| {
        let (log_probabilities, weights) = (
            to_log_probabilities(call.tensor(0)?)?,
            call.optional(2, Call::tensor)?,
        );
        let options = ClassLossOptions::new()
            .reduction(reduction)
            .weight(weights.as_ref());
        let options = ignored.map_or(options, |label| options.ignore_index(label));
        let loss = log_probabilities.nll_loss(&call.tensor(1)?, options)?;
        Ok([loss, log_probabilities].into_iter().collect())
    })
}

pub(crate) fn negative_log_likelihood(node: &mut Node) -> Result {
    node.only_output()?;
    class_loss(node, |log_probabilities| Ok(log_probabilities))
}

pub(crate) fn softmax_cross_entropy(node: &mut Node) -> Result {
    class_loss(node, |scores| scores.log_softmax(1))
}
