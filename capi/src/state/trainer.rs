//! An optimiser with its parameters, and with its type erased.

use core::any::Any;
use core::cell::{Cell, RefCell};
use core::ptr::NonNull;

use demitasse::nn::Module;
use demitasse::nn::optim::{Adam, AdamW, Optimizer, Sgd};
use demitasse::{Error, Result, Storage, error};

use super::{Stored, TensorList};
use crate::Tensor;

/// A trait, not an enum, so that firmware links only the optimisers that it makes.
pub trait Trainer: Any {
    fn parameters(&self) -> &[Tensor];
    fn step(&self) -> Result;
    fn set_lr(&self, lr: f64) -> Result;
}

struct Training<O> {
    /// `None` only while a setting is being changed.
    optimizer: RefCell<Option<O>>,
    parameters: TensorList,
    /// The state that `with_state` is showing. A file's writer walks it again from within a walk.
    shown: Shown,
}

type Shown = Cell<Option<NonNull<dyn Module<'static>>>>;

struct Showing<'a>(&'a Shown);

impl Drop for Showing<'_> {
    fn drop(&mut self) {
        self.0.set(None);
    }
}

impl<O> Training<O> {
    fn with(&self, f: impl FnOnce(&mut O) -> Result) -> Result {
        match self.optimizer.try_borrow_mut().as_deref_mut() {
            Ok(Some(optimizer)) => f(optimizer),
            _ => Err(in_use()),
        }
    }

    fn change(&self, setting: impl FnOnce(O) -> O) -> Result {
        let mut optimizer = self.optimizer.try_borrow_mut().map_err(|_| in_use())?;
        *optimizer = optimizer.take().map(setting);
        Ok(())
    }
}

fn in_use() -> Error {
    error!(Borrowed, "the optimiser is in use")
}

impl<O: Optimizer<'static> + 'static> Trainer for Training<O> {
    fn parameters(&self) -> &[Tensor] {
        &self.parameters
    }

    fn step(&self) -> Result {
        self.with(|optimizer| optimizer.step(self.parameters()))
    }

    fn set_lr(&self, lr: f64) -> Result {
        self.with(|optimizer| {
            optimizer.set_lr(lr);
            Ok(())
        })
    }
}

type Show<'a> = dyn FnMut(&dyn Module<'static>) -> Result + 'a;

impl<O: Optimizer<'static> + 'static> Training<O> {
    fn with_state(&self, f: &mut Show<'_>) -> Result {
        if let Some(shown) = self.shown.get() {
            // SAFETY: it is set only while the call below, further up the stack, keeps it alive.
            return f(unsafe { shown.as_ref() });
        }
        self.with(|optimizer| {
            let state: &dyn Module<'static> = &optimizer.state(self.parameters())?;
            // SAFETY: only the lifetime changes, and `Showing` clears the pointer before it ends.
            self.shown.set(unsafe {
                core::mem::transmute::<&dyn Module<'static>, Option<NonNull<dyn Module<'static>>>>(
                    state,
                )
            });
            let _showing = Showing(&self.shown);
            f(state)
        })
    }
}

impl dyn Trainer {
    /// Shows `f` the optimiser's state, in which the parameters are named by their places. As a
    /// method of the trait it would be linked even into firmware that saves nothing.
    pub fn with_state(&self, f: &mut Show<'_>) -> Result {
        let any: &dyn Any = self;
        if let Some(sgd) = any.downcast_ref::<Training<Sgd<'static>>>() {
            sgd.with_state(f)
        } else if let Some(adam) = any.downcast_ref::<Training<Adam<'static>>>() {
            adam.with_state(f)
        } else if let Some(adam) = any.downcast_ref::<Training<AdamW<'static>>>() {
            adam.with_state(f)
        } else {
            Err(error!(Unsupported, "this optimiser cannot be saved"))
        }
    }

    /// No method of the trait either, so that only firmware which calls it links the check.
    pub fn set_error_if_nonfinite(&self, is_error: bool) -> Result {
        let any: &dyn Any = self;
        if let Some(sgd) = any.downcast_ref::<Training<Sgd<'static>>>() {
            sgd.change(|it| it.error_if_nonfinite(is_error))
        } else if let Some(adam) = any.downcast_ref::<Training<Adam<'static>>>() {
            adam.change(|it| it.error_if_nonfinite(is_error))
        } else if let Some(adam) = any.downcast_ref::<Training<AdamW<'static>>>() {
            adam.change(|it| it.error_if_nonfinite(is_error))
        } else {
            Err(error!(Unsupported, "this optimiser has no such setting"))
        }
    }
}

pub fn new_trainer(
    storage: &'static dyn Storage,
    optimizer: impl Optimizer<'static> + 'static,
    parameters: TensorList,
) -> Result<Stored<dyn Trainer>> {
    let training = Training {
        optimizer: RefCell::new(Some(optimizer)),
        parameters,
        shown: Cell::new(None),
    };
    let node = Stored::new(storage, training)?.into_raw();
    // SAFETY: the same node, unsized.
    Ok(unsafe { Stored::<dyn Trainer>::from_raw(node) })
}
