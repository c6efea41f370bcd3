//! New tensors that hold zeros and take no bytes yet.

use crate::context::records::Origin;
use crate::error::{in_place, named};
use crate::meta::{StridePolicy, TensorMeta, TensorOptions};
use crate::pattern::Pattern;
use crate::{Context, Result, Tensor};

impl<'c> Context<'c> {
    /// Zeros of the default dtype on the default device. They take no bytes until an operation needs
    /// them, and a first write that covers them all skips the zeroing. On a host, one to a part without
    /// gaps zeroes only the rest.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let huge = ctx.zeros([1 << 14, 1 << 14])?;
    /// assert_eq!(huge.get::<f32>([7, 7])?, 0.0);
    /// assert!(!huge.is_allocated());
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    #[doc(alias = "empty", alias = "AllowUndefined")]
    pub fn zeros(&'c self, dims: impl AsRef<[usize]>) -> Result<Tensor<'c>> {
        self.zeros_of(dims.as_ref())
            .map_err(|error| error.during(&"zeros"))
    }

    fn zeros_of(&'c self, dims: &[usize]) -> Result<Tensor<'c>> {
        self.new_dense(
            self.keep(in_place(&Pattern::contiguous(dims))?)?,
            self.default_dtype(),
            self.default_device(),
        )
    }

    /// Zeros with exactly this meta, on a new region that is just long enough for the pattern.
    pub fn zeros_from_meta(&'c self, meta: &TensorMeta) -> Result<Tensor<'c>> {
        let make = || {
            let region = self.new_region(
                meta.pattern.max_index() + 1,
                meta.dtype,
                meta.device,
                Origin::Storage,
            )?;
            self.new_base(self.keep(&meta.pattern)?.link(), region.link())
        };
        make().map_err(|error| error.during(&"zeros"))
    }
}

impl Tensor<'_> {
    /// Zeros with this tensor's dims, dtype and device, and its axes in the same order in memory.
    /// For another [`StridePolicy`], give [`TensorMeta::like`] to [`Context::zeros_from_meta`].
    pub fn zeros_like(&self) -> Result<Self> {
        self.context()
            .zeros_from_meta(&self.meta().like(StridePolicy::KeepOrder))
    }

    /// Zeros in C order with this tensor's dims, and its dtype and device unless `options` has others.
    pub fn zeros_as(&self, options: impl Into<TensorOptions>) -> Result<Self> {
        let (ctx, TensorOptions { dtype, device }) = (self.context(), options.into());
        named(&"zeros_as", || {
            let pattern = match self.pattern().to_contiguous() {
                same if same == *self.pattern() => ctx.hold(self.0.pattern.link()),
                other => ctx.keep(&other)?,
            };
            let device = device.unwrap_or(self.device());
            ctx.new_dense(pattern, dtype.unwrap_or(self.dtype()), device)
        })
    }
}
