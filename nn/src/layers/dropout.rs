//! The dropout layer.

use core::cell::RefCell;

use demitasse_core::{Result, Rng, Tensor, error};

use crate::{Init, Mode, Module};

/// In training, zeroes each element with some probability and scales up the rest. In evaluation it
/// does nothing. It has a generator of its own, so a seeded run repeats exactly, and a checkpoint
/// can [hold it](crate::Generators).
///
/// ```
/// use demitasse::{nn::Dropout, prelude::*};
///
/// let x = demitasse::context().ones([64])?;
/// let dropout = Dropout::new(0.5, &mut Rng::new(0))?;
/// assert!(dropout.forward(&x)?.to_vec::<f32>()?.contains(&0.0));
/// dropout.eval();
/// assert_eq!(dropout.forward(&x)?.to_vec::<f32>()?, [1.0; 64]);
/// # Ok::<(), demitasse::Error>(())
/// ```
#[derive(Clone, Debug, Module)]
pub struct Dropout {
    p: f64,
    mode: Mode,
    #[module(flatten)]
    rng: RefCell<Rng>,
}

impl Dropout {
    /// A layer that drops with probability `p`, from 0 to 1.
    pub fn new(p: f64, init: &mut impl Init) -> Result<Self> {
        if !(0.0..=1.0).contains(&p) {
            let error = error!(Argument, "the probability must be from 0 to 1");
            return Err(error.during(&"Dropout::new"));
        }
        Ok(Self {
            p,
            mode: Mode::default(),
            rng: RefCell::new(init.fork()),
        })
    }

    pub(super) fn is_active(&self) -> bool {
        self.mode.is_training() && self.p != 0.0
    }

    /// Gives `x` itself where there is nothing to drop.
    pub fn forward<'c>(&self, x: &Tensor<'c>) -> Result<Tensor<'c>> {
        if !self.is_active() {
            return Ok(x.clone());
        }
        let mut rng = self.rng.borrow().clone();
        let thinned = x.dropout(self.p, &mut rng)?;
        self.rng.replace(rng);
        Ok(thinned)
    }
}
