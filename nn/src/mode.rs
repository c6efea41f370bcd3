//! Whether a layer is training.

use core::cell::Cell;

use demitasse_core::Result;

use crate::{Module, Name, Visitor, VisitorMut};

/// Training or evaluation. Give a module a field of this type, and [`Module::train`] and
/// [`Module::eval`] set it. It starts as training.
#[derive(Clone, Debug)]
pub struct Mode(Cell<bool>);

impl Mode {
    /// Whether the mode is training.
    #[inline]
    pub fn is_training(&self) -> bool {
        self.0.get()
    }
}

impl Default for Mode {
    fn default() -> Self {
        Self(Cell::new(true))
    }
}

impl<'c> Module<'c> for Mode {
    #[inline]
    fn walk(&self, _: &Name<'_>, _: &mut Visitor<'_, 'c>) -> Result {
        Ok(())
    }

    #[inline]
    fn walk_mut(&mut self, _: &Name<'_>, _: &mut VisitorMut<'_, 'c>) -> Result {
        Ok(())
    }

    #[inline]
    fn set_training(&self, training: bool) {
        self.0.set(training);
    }
}
