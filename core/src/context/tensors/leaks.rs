//! Finds the tensors that a piece of code left alive.

use core::fmt;
use core::ops::Range;

use super::context::Context;
use crate::context::cells::Link;
use crate::context::records::TensorRecord;
use crate::meta::TensorMeta;

/// A tensor that [`Context::track_leaks`] found alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Leak {
    /// Its dims, strides, dtype and device.
    pub meta: TensorMeta,
    /// The bytes of storage that it keeps, which its views report too.
    pub bytes: usize,
}

/// The tensors made in a scope that are alive when you ask. It prints one a line.
pub struct Leaks<'c> {
    ctx: &'c Context<'c>,
    stamps: Range<u64>,
}

impl Leaks<'_> {
    /// The tensors, in no set order. Stored gradients are among them.
    pub fn iter(&self) -> impl Iterator<Item = Leak> {
        let tensors = self
            .ctx
            .cells
            .records()
            .filter_map(Link::downcast::<TensorRecord>);
        tensors
            .filter(|tensor| self.stamps.contains(&tensor.stamp))
            .map(|tensor| {
                let region = &tensor.region;
                let has_bytes = region.origin.is_allocated() && region.address.get().is_some();
                Leak {
                    meta: TensorMeta::new(*tensor.pattern, region.dtype, region.device),
                    bytes: if has_bytes { region.bytes() } else { 0 },
                }
            })
    }

    /// Whether they are all gone.
    pub fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }
}

impl fmt::Display for Leaks<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iter().try_for_each(|Leak { meta, bytes }| {
            writeln!(f, "{} {:?}: {bytes} bytes", meta.dtype, meta.pattern.dims())
        })
    }
}

impl<'c> Context<'c> {
    /// Runs `f`, and reports the tensors made inside it that are still alive.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let (kept, leaks) = ctx.track_leaks(|| ctx.from_slice(&[1, 2, 3], [3])?.copy());
    /// assert_eq!(leaks.to_string(), "i32 [3]: 12 bytes\n");
    /// drop(kept);
    /// assert!(leaks.is_empty());
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    #[doc(alias = "ArrayBodyLeakTracker")]
    pub fn track_leaks<R>(&'c self, f: impl FnOnce() -> R) -> (R, Leaks<'c>) {
        let start = self.stamp.get();
        let result = f();
        (
            result,
            Leaks {
                ctx: self,
                stamps: start..self.stamp.get(),
            },
        )
    }
}
