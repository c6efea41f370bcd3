//! Moving a tensor to another device of its context.

#![allow(unsafe_code)]

use crate::context::launch::Routine;
use crate::context::tensors::Event;
use crate::device::Direction;
use crate::meta::DeviceId;
use crate::platform::BOUNCE_BYTES;
use crate::storage::AddressSpace;
use crate::{Operation, Result, Saves, Tensor, error};

/// Only recorded, never run: no one device can reach both sides, so `copy_across` does the work.
static TO_DEVICE: Operation = Operation::of(Routine {
    name: "to_device",
    ..Routine::COPY
})
.with_gradient(&[Saves::NOTHING], |step| {
    step.add(&step.grad().to_device(step.dest().device())?)
});

impl Tensor<'_> {
    /// This tensor if it is on `device`, or else a contiguous copy there. Gradients flow back.
    #[doc(alias = "to")]
    pub fn to_device(&self, device: DeviceId) -> Result<Self> {
        if device == self.device() {
            return Ok(self.clone());
        }
        let transfer = || {
            let ctx = self.context();
            let refusal = || {
                error!(
                    Device,
                    "a captured step stays on one device: move this before"
                )
            };
            ctx.notice(|| Event::Refuses(refusal()))?;
            let moved = ctx.new_dense(
                ctx.insert(|| self.pattern().to_contiguous())?,
                self.dtype(),
                device,
            )?;
            let source = ctx.no_grad(|| self.contiguous())?;
            source.prepare_read()?;
            TO_DEVICE
                .call(&[self])
                .record(&moved, self.recording_graphs(), &|| {
                    source.copy_across(&moved)
                })?;
            Ok(moved)
        };
        transfer().map_err(|error: crate::Error| error.during(&"to_device"))
    }

    /// `self` is contiguous and has its bytes. `dest` is new, with the same dims and dtype.
    fn copy_across(&self, dest: &Self) -> Result {
        let (ctx, region) = (self.context(), &*dest.0.region);
        let (source, target) = (ctx.backend_of(&self.0.region), ctx.backend_of(region));
        let writing = ctx.begin_write(region, 0..region.len)?;
        let from = self.0.region.operand(self.pattern()).first::<u8>();
        let (to, bytes) = (
            region.operand(dest.pattern()).address::<u8>(),
            region.bytes(),
        );
        // SAFETY: both sides have `bytes` bytes in distinct regions, and each call has the host's
        // address on the host's side.
        unsafe {
            if source.space == AddressSpace::Host {
                target.transfer(Direction::ToDevice, from, to, bytes)?;
            } else if target.space == AddressSpace::Host {
                source.transfer(Direction::ToHost, from, to, bytes)?;
            } else {
                let mut bounce = [0u8; BOUNCE_BYTES];
                for done in (0..bytes).step_by(BOUNCE_BYTES) {
                    let len = BOUNCE_BYTES.min(bytes - done);
                    source.transfer(
                        Direction::ToHost,
                        from.wrapping_add(done),
                        bounce.as_mut_ptr(),
                        len,
                    )?;
                    target.transfer(
                        Direction::ToDevice,
                        bounce.as_ptr(),
                        to.wrapping_add(done),
                        len,
                    )?;
                }
            }
        }
        writing.finish();
        Ok(())
    }
}
