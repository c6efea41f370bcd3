//! Trades memory for time: backward computes a closure's values again.

use crate::{Context, MAX_INPUTS, Result, Tensor};

impl<'c> Context<'c> {
    /// Gives `f(state, inputs)`, and keeps only the 1 to 5 `inputs` and the result for backward, which
    /// runs `f` again for the other values. Gradients are as without it, those of weights in `state` too.
    ///
    /// The second run has clones of `state` and `f` from before the first, which lie in the tables. So
    /// a `Dropout` in `state`, or an [`Rng`](crate::Rng) that `f` owns, draws the same numbers again.
    /// It has the [defaults](Self::with_defaults) of the first too. If the result differs all the same,
    /// backward fails.
    ///
    /// ```
    /// use demitasse::nn::{Dropout, Linear};
    /// use demitasse::prelude::*;
    ///
    /// let (ctx, rng) = (demitasse::context(), &mut Rng::new(0));
    /// let block = (Linear::new(ctx, 4, 4, rng)?, Dropout::new(0.1, rng)?);
    /// let y = ctx.checkpoint(&block, [&ctx.ones([2, 4])?], |(linear, dropout), [x]| {
    ///     dropout.forward(&linear.forward(x)?.tanh()?)
    /// })?;
    /// y.sum_all()?.backward()?;
    /// assert!(block.0.weight.has_grad()?);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    #[doc(alias = "remat", alias = "recompute")]
    pub fn checkpoint<State: Clone + 'c, const N: usize>(
        &'c self,
        state: &State,
        inputs: [&Tensor<'c>; N],
        f: impl FnOnce(&State, [&Tensor<'c>; N]) -> Result<Tensor<'c>> + Clone + 'c,
    ) -> Result<Tensor<'c>> {
        const { assert!(0 < N && N < MAX_INPUTS, "a checkpoint takes 1 to 5 inputs") };
        #[cfg(feature = "autograd")]
        if !self.graphs.recording.get().is_empty() {
            // Each later run takes its own clones, since one that fails may be tried again.
            let (old_state, old_f) = (state.clone(), f.clone());
            let defaults = (self.default_dtype(), self.default_device());
            return crate::autograd::recompute::run_twice(
                self,
                inputs,
                |inputs| f(state, inputs),
                move |inputs| {
                    let again = || old_f.clone()(&old_state.clone(), inputs);
                    inputs[0].context().with_defaults(defaults, again)
                },
                are_equal,
            );
        }
        f(state, inputs)
    }
}

/// NaN equals NaN here.
fn are_equal<'c>(a: &Tensor<'c>, b: &Tensor<'c>) -> Result<bool> {
    let differs = a.ne(b)?;
    if !differs.any([], false)?.item::<bool>()? {
        return Ok(true);
    }
    let are_nan = a.isnan()?.logical_and(&b.isnan()?)?;
    differs.eq(&are_nan)?.all([], false)?.item()
}
