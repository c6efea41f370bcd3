//! What a captured program must know of the optimisers that its step uses.

use demitasse_core::{Result, Tensor};

/// The optimisers of a captured step: [`Sgd`](super::Sgd), [`Adam`](super::Adam),
/// [`AdamW`](super::AdamW), a pair of such, or `()` for none. Each replay reads their learning rates,
/// and moves their step counts on.
///
/// Only demitasse implements it.
pub trait Replayable<'c> {
    /// Shows `visitor` each optimiser, in a fixed order.
    #[doc(hidden)]
    fn visit_settings(&mut self, visitor: &mut dyn FnMut(Settings<'_, 'c>) -> Result) -> Result;
}

/// What one optimiser keeps on the host.
#[derive(Debug)]
pub struct Settings<'a, 'c> {
    /// The very field that its steps read.
    pub lr: &'a mut f64,
    /// The count that all parameters share, and what each adds to it.
    pub steps: Option<(&'a mut i32, &'a Tensor<'c>)>,
    /// A tensor of its state, which tells it from another optimiser.
    pub state: Option<&'a Tensor<'c>>,
    /// Its other settings, which a program takes as constants.
    pub fixed: [f64; 5],
}

impl<'c> Replayable<'c> for () {
    fn visit_settings(&mut self, _: &mut dyn FnMut(Settings<'_, 'c>) -> Result) -> Result {
        Ok(())
    }
}

impl<'c, A: Replayable<'c>, B: Replayable<'c>> Replayable<'c> for (A, B) {
    fn visit_settings(&mut self, visitor: &mut dyn FnMut(Settings<'_, 'c>) -> Result) -> Result {
        self.0.visit_settings(visitor)?;
        self.1.visit_settings(visitor)
    }
}
