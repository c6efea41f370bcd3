//! Filling and copying.

use crate::context::launch::Routine;
use crate::device::Params;
use crate::meta::Scalar;
use crate::{Operation, Result, Saves, Tensor, error};

// The rule never runs, as there is no input, but the entry cuts the filled elements' gradient.
static FILL: Operation = Operation::of(Routine::FILL);

pub(crate) static COPY: Operation = Operation::of(Routine::COPY)
    .in_place(1)
    .with_gradient(&[Saves::NOTHING], |step| step.add(step.grad()));

impl Tensor<'_> {
    /// Sets every element. A value that an integer dtype cannot hold wraps, and a fraction for one
    /// is an error.
    #[doc(alias = "fill_")]
    pub fn fill(&self, value: impl Into<Scalar>) -> Result {
        let params = Params::scalars(self.dtype(), &[value.into()])
            .map_err(|error| error.during(&"fill"))?;
        FILL.call(&[]).params(params).write(self)
    }

    /// Copies `source`, broadcast to this tensor's dims, into it. The two may overlap.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let x = ctx.from_slice(&[1, 2, 3, 4], [4])?;
    /// x.assign(&x.flip(0)?)?;
    /// assert_eq!(x.to_array::<i32, 4>()?, [4, 3, 2, 1]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    #[doc(alias = "copy_")]
    pub fn assign(&self, source: &Self) -> Result {
        self.check_fits(source)
            .and_then(|()| COPY.call(&[source]).write(self))
            .map_err(|error| error.during(&"assign"))
    }

    /// Checks that `source` broadcasts to this tensor's dims.
    pub(crate) fn check_fits(&self, source: &Self) -> Result {
        if !self.pattern().dims_geq(source.pattern()) {
            return Err(error!(
                Shape,
                "{} does not broadcast to {}",
                source.dims(),
                self.dims()
            ));
        }
        Ok(())
    }

    /// The same values in new memory, in C order. Gradients flow back through it.
    #[doc(alias = "clone")]
    pub fn copy(&self) -> Result<Self> {
        COPY.call(&[self]).run(&self.pattern().to_contiguous())
    }

    /// This tensor if it is in C order without gaps, or else a [`copy`](Self::copy).
    pub fn contiguous(&self) -> Result<Self> {
        if self.is_contiguous() {
            Ok(self.clone())
        } else {
            self.copy().map_err(|error| error.during(&"contiguous"))
        }
    }

    /// Does now whatever could make an unrecorded write to this tensor fail: it checks that the
    /// memory is writable, allocates it, and copies aside the values saved from it. An optimiser
    /// prepares every parameter first, so that it updates all or none.
    pub fn prepare_write(&self) -> Result {
        let (ctx, region) = (self.context(), &*self.0.region);
        let prepare = || {
            region.check_writable()?;
            ctx.materialize(region)?;
            ctx.protect_saved(region, self.pattern())
        };
        prepare().map_err(|error| error.during(&"prepare_write"))
    }

    /// Does now whatever could make reading this tensor fail: it checks that the memory is
    /// readable, and allocates it.
    pub fn prepare_read(&self) -> Result {
        let region = &*self.0.region;
        region
            .check_readable()
            .and_then(|()| self.context().materialize(region))
            .map_err(|error| error.during(&"prepare_read"))
    }
}
