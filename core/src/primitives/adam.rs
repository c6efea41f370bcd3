//! Adam's step as one task, which unlike an operation writes three tensors.

#![allow(unsafe_code)]

use crate::context::launch::Routine;
use crate::device::{Kind, MapParams, Operand};
use crate::pattern::Pattern;
use crate::platform::DEVICE_SHORTCUTS;
use crate::storage::AddressSpace;
use crate::{DType, ErrorKind, Result, Tensor};

const ADAM_STEP: Routine = Routine::fused("adam", Kind::AdamStep);

impl Tensor<'_> {
    /// Offers the device a [`Kind::AdamStep`] of this parameter, and tells whether it ran. If not,
    /// nothing has changed, and the caller does the same by three operations. Those are also what a
    /// capture gets, since a program's task has one output. This is for demitasse's own crates.
    ///
    /// Like [`add_over_sqrt`](Self::add_over_sqrt), whose `scalars` it takes, it needs no room in the
    /// tables and cannot fail once its operands are prepared.
    #[doc(hidden)]
    pub fn fused_adam_step(
        &self,
        gradient: &Self,
        [mean, square]: [&Self; 2],
        mut betas: [f64; 2],
        scalars: [f64; 3],
    ) -> Result<bool> {
        let (ctx, all) = (self.context(), [gradient, mean, square, self]);
        let backend = ctx.backend_of(&self.0.region);
        let fits = |(place, tensor): (usize, &&Self)| {
            tensor.check_on(ctx, self.device()).is_ok()
                && tensor.dtype() == self.dtype()
                && tensor.dims() == self.dims()
                && tensor.recording_graphs().is_empty()
                && !all[..place].iter().any(|other| other.overlaps(tensor))
        };
        let is_offered = DEVICE_SHORTCUTS
            && !ctx.is_observed()
            && backend.space == AddressSpace::Host
            && backend.device.fuses(ADAM_STEP.name)
            && self.dtype().is_float()
            // With a β of 0 an operation does not read the old value, which may be NaN.
            && !betas.contains(&0.0)
            && all.iter().enumerate().all(fits);
        if !is_offered {
            return Ok(false);
        }
        let written = [mean, square, self];
        gradient.prepare_read()?;
        written.into_iter().try_for_each(Self::prepare_write)?;
        let [g, m, v, p] = all.map(|tensor| tensor.0.region.operand(tensor.pattern()));
        let pair = Pattern::range(0, betas.len());
        let inputs = [
            g,
            m,
            v,
            Operand::new(betas.as_mut_ptr().cast(), &pair, DType::F64),
        ];
        // SAFETY: the operands are as the kind describes, on the host, and the three can be written.
        match unsafe {
            backend.launch(&ADAM_STEP, &MapParams::floats(scalars).params(), &inputs, p)
        } {
            Ok(()) => written.iter().for_each(|it| it.0.region.mark_written()),
            Err(declined) if declined.kind() == ErrorKind::Unsupported => return Ok(false),
            Err(error) => return Err(error),
        }
        Ok(true)
    }
}
