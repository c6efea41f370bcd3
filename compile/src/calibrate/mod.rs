//! Turns a program's float layers into int8 ones, by the ranges that samples give their values.
//!
//! Each task that can work on levels is replaced by one that does, and by one that writes the floats
//! which its result stands for. Where the next task takes the levels, the passes drop those floats.

mod convert;
mod followers;
mod layers;
mod ranges;
mod samples;

use demitasse_core::error::named;
use demitasse_core::{Result, Tensor, error};
use demitasse_nn::Module;

use crate::{Pass, Passes, Program};

impl<'c> Program<'c> {
    /// Makes the frozen f32 convolutions and dense layers int8, with the activations, pools, sums and
    /// means between them, and gives the number of those layers. Inputs and outputs stay as they are.
    ///
    /// Call it on a program from [`record`](Self::record) that has no optimiser, and
    /// [`optimize`](Self::optimize) that afterwards. Each sample is a list of inputs. They are replayed
    /// in turn, which moves any state on, and each value gets the range that it took. Samples that
    /// are all one number, such as zeros, give no range and are refused.
    ///
    /// ```
    /// use demitasse::compile::Program;
    /// use demitasse::prelude::*;
    ///
    /// let (ctx, rng) = (demitasse::context(), &mut Rng::new(0));
    /// let (weight, x) = (ctx.randn([4, 16], rng)?, ctx.randn([8, 16], rng)?);
    /// let mut program = Program::record(ctx, &weight, &mut (), &[&x], |_, x| {
    ///     Ok([x[0].linear(&weight, None)?])
    /// })?;
    /// assert_eq!(program.quantize(&weight, &[vec![x.clone()]])?, 1);
    /// let error = program.replay(&weight, &mut (), &[&x])?[0].mse_loss(&x.linear(&weight, None)?)?;
    /// assert!(error.item::<f32>()? < 0.01);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    #[doc(alias = "calibrate", alias = "ptq")]
    pub fn quantize(
        &mut self,
        model: &(impl Module<'c> + ?Sized),
        samples: &[Vec<Tensor<'c>>],
    ) -> Result<usize> {
        named(&"quantize", || {
            if samples.is_empty() {
                return Err(error!(Argument, "there are no samples"));
            }
            let passes = [Pass::DeadWork, Pass::Copies, Pass::Constants, Pass::Norms];
            self.optimize(passes.into_iter().fold(Passes::none(), Passes::with))?;
            let ranges = ranges::measure(self, model, samples)?;
            samples::check_varied(self.code(), samples)?;
            let constants = convert::constants(self)?;
            let mut layers = 0;
            self.rewrite(|code, tracer| {
                convert::convert(code, tracer, &ranges, &constants).map(|count| layers = count)
            })?;
            Ok(layers)
        })
    }
}
