//! Changing all of a module's tensors or none, where each change must hold something until the end.

use demitasse_core::{Context, Result, Tensor, TensorList};

use crate::{Name, Visitor};

/// Makes what a tensor needs, and keeps it in the list of the tensor's context.
type Prepare<'a, 'c> = dyn Fn(&Name<'_>, &Tensor<'c>, &mut TensorList<'c>) -> Result + 'a;

/// Commits or undoes the changes in one list, given whether all tensors were prepared.
type Finish<'c, M> = fn(&mut M, &mut TensorList<'c>, Result) -> Result;

/// Prepares each tensor that `walk` shows until one fails, and then finishes each context's list.
pub(crate) fn stage<'c, M>(
    module: &mut M,
    walk: impl Fn(&M, &Name<'_>, &mut Visitor<'_, 'c>) -> Result + Copy,
    prepare: &Prepare<'_, 'c>,
    finish: Finish<'c, M>,
) -> Result {
    stage_contexts(module, walk, prepare, finish, &|_| false)
}

/// Takes a frame of the stack for each context, of which a module seldom has two.
fn stage_contexts<'c, M>(
    module: &mut M,
    walk: impl Fn(&M, &Name<'_>, &mut Visitor<'_, 'c>) -> Result + Copy,
    prepare: &Prepare<'_, 'c>,
    finish: Finish<'c, M>,
    is_staged: &dyn Fn(&Context<'c>) -> bool,
) -> Result {
    let (mut list, mut has_other_context) = (None, false);
    let mut outcome = walk(module, &Name::ROOT, &mut |name, tensor| {
        let ctx = tensor.context();
        match &mut list {
            _ if is_staged(ctx) => Ok(()),
            None => prepare(name, tensor, list.insert(TensorList::new(ctx)?)),
            Some(list) if core::ptr::eq(list.context(), ctx) => prepare(name, tensor, list),
            Some(_) => {
                has_other_context = true;
                Ok(())
            }
        }
    });
    let Some(mut list) = list else {
        return outcome;
    };
    if outcome.is_ok() && has_other_context {
        let is_staged = |ctx: &Context<'c>| core::ptr::eq(list.context(), ctx) || is_staged(ctx);
        outcome = stage_contexts(module, walk, prepare, finish, &is_staged);
    }
    finish(module, &mut list, outcome)
}
