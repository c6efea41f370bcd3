//! The arguments of one call of attention, and their sizes.

use crate::Tensor;
use crate::device::AttentionSettings;

/// The most queries in a tile of a long sequence, and so in a sequence that is never long.
pub(super) const MOST_QUERIES: usize = 64;

/// The arguments of one call. Once they are checked, their batch axes broadcast.
pub(super) struct Operands<'a, 'c> {
    pub query: &'a Tensor<'c>,
    pub key: &'a Tensor<'c>,
    /// Without one, the result is the weights.
    pub value: Option<&'a Tensor<'c>>,
    pub masks: [Option<&'a Tensor<'c>>; 2],
    pub settings: AttentionSettings,
}

fn rows_and_columns(tensor: &Tensor<'_>) -> (usize, usize) {
    let [.., rows, columns] = *tensor.pattern().padded_dims();
    (rows, columns)
}

impl Operands<'_, '_> {
    pub fn queries(&self) -> usize {
        rows_and_columns(self.query).0
    }

    pub fn keys(&self) -> usize {
        rows_and_columns(self.key).0
    }

    pub fn output_width(&self) -> usize {
        self.value
            .map_or(self.keys(), |value| rows_and_columns(value).1)
    }

    pub fn is_narrow(&self) -> bool {
        self.query.dtype().wide() != self.query.dtype()
    }

    /// Whether tiles save memory: there are more scores than elements of the operands and the result.
    pub fn is_long(&self) -> bool {
        let (queries, keys) = (self.queries(), self.keys());
        let width = rows_and_columns(self.key).1.max(self.output_width());
        queries > MOST_QUERIES
            && queries.saturating_mul(keys) > queries.saturating_add(keys).saturating_mul(width)
    }

    /// Under a causal mask, query `i` sees the keys up to `i + lead`.
    pub fn lead(&self) -> Option<isize> {
        self.settings.lead(self.queries(), self.keys())
    }
}
