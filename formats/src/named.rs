//! Lists of named tensors as modules.

use demitasse_core::Result;
use demitasse_nn::{GeneratorVisitor, Module, Name, Visitor, VisitorMut};

/// Pairs of a name and a tensor or a module, as one module to save or load.
///
/// It takes whatever can be iterated again: an array, a reference to a map, an iterator. An empty
/// name adds no part to the names below it.
///
/// ```
/// use demitasse::formats::Named;
/// use demitasse::formats::safetensors::{self, Safetensors};
/// use demitasse::nn::{Linear, optim::Adam};
/// use demitasse::prelude::*;
///
/// let model = Linear::new(demitasse::context(), 3, 2, &mut demitasse::Rng::new(0))?;
/// let mut optimizer = Adam::new(&model, 1e-3)?;
///
/// let state = optimizer.state(&model)?;
/// let checkpoint = Named([("model", &model as &dyn Module), ("optimizer", &state)]);
/// let mut bytes = Vec::new();
/// safetensors::write(&mut bytes, &checkpoint)?;
///
/// let file = Safetensors::new(&bytes)?;
/// assert_eq!(file.get("optimizer.weight.exp_avg")?.dims(), [2, 3]);
/// file.load(&checkpoint)?;
/// # Ok::<(), demitasse::formats::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Named<I>(pub I);

impl<'c, I, S, M> Module<'c> for Named<I>
where
    I: IntoIterator<Item = (S, M)> + Clone,
    S: AsRef<str>,
    M: Module<'c>,
{
    fn walk(&self, root: &Name<'_>, visitor: &mut Visitor<'_, 'c>) -> Result {
        let mut pairs = self.0.clone().into_iter();
        pairs.try_for_each(|(name, item)| match name.as_ref() {
            "" => item.walk(root, visitor),
            name => item.walk(&root.child(name), visitor),
        })
    }

    /// It walks a copy of the list, so like a shared reference it refuses replacements.
    fn walk_mut(&mut self, root: &Name<'_>, visitor: &mut VisitorMut<'_, 'c>) -> Result {
        <&Self as Module<'c>>::walk_mut(&mut &*self, root, visitor)
    }

    fn walk_generators(&self, root: &Name<'_>, visitor: &mut GeneratorVisitor<'_>) -> Result {
        let mut pairs = self.0.clone().into_iter();
        pairs.try_for_each(|(name, item)| match name.as_ref() {
            "" => item.walk_generators(root, visitor),
            name => item.walk_generators(&root.child(name), visitor),
        })
    }

    fn set_training(&self, training: bool) {
        for (_, item) in self.0.clone() {
            item.set_training(training);
        }
    }
}
