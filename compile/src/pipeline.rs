//! The usual road from a step to a program: record it, run the passes, and take the memory.

use demitasse_core::error::named;
use demitasse_core::{Context, Result, Tensor};
use demitasse_nn::Module;
use demitasse_nn::optim::Replayable;

use crate::passes::Passes;
use crate::program::Program;

impl<'c> Program<'c> {
    /// Turns `step` into a program, and takes the memory for it.
    ///
    /// `step` is given the optimisers, and tensors like `inputs`; it gives its outputs. It really runs,
    /// a few times, but what it does to tensors, optimisers and generators is taken back. `model` is
    /// everything that holds its parameters and generators, or `&()`. `optimizers` is one, a pair, or
    /// `&mut ()`.
    ///
    /// A step that no replay could repeat, such as one that branches on a tensor's value, is an
    /// [`Unsupported`](demitasse_core::ErrorKind::Unsupported) error that says why.
    #[doc(alias = "jit", alias = "trace", alias = "make_graphed_callables")]
    pub fn capture<O: Replayable<'c>, R: IntoIterator<Item = Tensor<'c>>>(
        ctx: &'c Context<'c>,
        model: &(impl Module<'c> + ?Sized),
        optimizers: &mut O,
        inputs: &[&Tensor<'c>],
        step: impl Fn(&mut O, &[Tensor<'c>]) -> Result<R>,
    ) -> Result<Self> {
        let mut program = Self::record(ctx, model, optimizers, inputs, step)?;
        program.optimize(Passes::new())?;
        named(&"capture", || program.prepare()).map(|()| program)
    }
}
