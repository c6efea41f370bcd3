//! The address of a tensor's elements, for other runtimes.

use core::ptr::NonNull;

use crate::context::tensors::Event;
use crate::{Result, Tensor, error};

impl Tensor<'_> {
    /// The address of the element whose indexes are all 0, in its device's address space. The others
    /// lie at [`strides`](Self::strides) from it.
    ///
    /// It allocates a lazy tensor, which from then on counts as written. The address holds while the
    /// tensor lives and, on outside memory, while the loan lasts. The tape does not see a write
    /// through it, so make none between a forward pass and its backward.
    pub fn data_ptr(&self) -> Result<NonNull<u8>> {
        let region = &*self.0.region;
        self.prepare_read()
            .map_err(|error| error.during(&"data_ptr"))?;
        let refusal = || error!(Unsupported, "a captured step cannot give out an address");
        (self.context()).notice(|| Event::Refuses(refusal().during(&"data_ptr")))?;
        region.mark_written();
        region.version.forget();
        NonNull::new(region.operand(self.pattern()).first())
            .ok_or_else(|| error!(Device, "the tensor has no address").during(&"data_ptr"))
    }

    /// Whether it is on outside memory that may not be written.
    pub fn is_read_only(&self) -> bool {
        self.0.region.origin.is_read_only()
    }
}
