//! What a walk over a module calls.

use demitasse_core::{Result, Rng, Tensor};

use crate::Name;

/// Is shown each tensor of a [`Module`](crate::Module). An error ends the walk.
pub type Visitor<'v, 'c> = dyn FnMut(&Name<'_>, &Tensor<'c>) -> Result + 'v;

/// As [`Visitor`], and may put another tensor in the place of the one that it is shown.
pub type VisitorMut<'v, 'c> = dyn FnMut(&Name<'_>, &mut Tensor<'c>) -> Result + 'v;

/// Is shown each random generator of a [`Module`](crate::Module), and may change it.
pub type GeneratorVisitor<'v> = dyn FnMut(&Name<'_>, &mut Rng) -> Result + 'v;
