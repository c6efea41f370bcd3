//! A part of a module, chosen by a test.

/// The tensors of a module that pass a test. See [`Module::only`](crate::Module::only).
///
/// They keep their names, and cannot be replaced through it. Modes and generators belong to no
/// tensor, so those of the whole module are reached.
#[derive(Clone, Copy, Debug)]
pub struct Only<'a, M, F> {
    pub(crate) whole: &'a M,
    pub(crate) test: F,
}
