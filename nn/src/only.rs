//! A part of a module, chosen by a test.

use demitasse_core::{Result, Tensor};

use crate::containers::not_replaceable;
use crate::{GeneratorVisitor, Module, Name, Visitor, VisitorMut};

/// The tensors of a module that pass a test. See [`Module::only`].
///
/// They keep their names, and cannot be replaced through it. Modes and generators belong to no
/// tensor, so those of the whole module are reached.
#[derive(Clone, Copy, Debug)]
pub struct Only<'a, M, F> {
    pub(crate) whole: &'a M,
    pub(crate) test: F,
}

impl<'c, M: Module<'c>, F: Fn(&Name<'_>, &Tensor<'c>) -> bool> Module<'c> for Only<'_, M, F> {
    fn walk(&self, name: &Name<'_>, visitor: &mut Visitor<'_, 'c>) -> Result {
        // The test sees the same names whatever this part is nested in.
        self.whole.walk(
            &Name::ROOT,
            &mut |own, tensor| match (self.test)(own, tensor) {
                true => own.under(name, &mut |full| visitor(full, tensor)),
                false => Ok(()),
            },
        )
    }

    fn walk_mut(&mut self, name: &Name<'_>, _: &mut VisitorMut<'_, 'c>) -> Result {
        self.walk(name, &mut |_, _| Err(not_replaceable()))
    }

    fn walk_generators(&self, name: &Name<'_>, visitor: &mut GeneratorVisitor<'_>) -> Result {
        self.whole.walk_generators(name, visitor)
    }

    fn set_training(&self, training: bool) {
        self.whole.set_training(training);
    }
}
