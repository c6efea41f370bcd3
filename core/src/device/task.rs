//! One call of an operation, as raw memory.

use super::{Kind, Params};
use crate::Result;
use crate::meta::DType;
use crate::pattern::Pattern;
use crate::platform::DEVICE_SHORTCUTS;
use crate::storage::{Block, Storage};

/// An input or the output of a [`Task`]. Memory index `i` of its pattern is element `i` from its
/// address, which is aligned to its dtype.
#[derive(Clone, Copy, Debug)]
pub struct Operand<'a> {
    address: *mut u8,
    pattern: &'a Pattern,
    dtype: DType,
}

impl<'a> Operand<'a> {
    pub(crate) const fn new(address: *mut u8, pattern: &'a Pattern, dtype: DType) -> Self {
        Self {
            address,
            pattern,
            dtype,
        }
    }

    /// The address of memory index 0, in the device's address space. The pattern's offset is not
    /// added to it.
    #[inline]
    pub const fn address<T>(&self) -> *mut T {
        self.address.cast()
    }

    /// The address of the element whose indexes are all 0. `T` has the dtype's size, or is a byte.
    #[doc(hidden)]
    #[inline(always)]
    pub const fn first<T>(&self) -> *mut T {
        debug_assert!(size_of::<T>() == 1 || size_of::<T>() == self.dtype.size());
        let size = match size_of::<T>() {
            1 => self.dtype.size(),
            known => known,
        };
        self.address
            .wrapping_add(self.pattern.offset() * size)
            .cast()
    }

    /// Where the elements lie.
    #[inline]
    pub const fn pattern(&self) -> &'a Pattern {
        self.pattern
    }

    /// The type of the elements.
    #[inline]
    pub const fn dtype(&self) -> DType {
        self.dtype
    }
}

type Kernel = unsafe fn(&Task<'_>) -> Result;

/// The built-in kernel that runs if a device declines a task. Where no device asks for it, it takes
/// no bytes.
#[derive(Clone, Copy)]
pub(crate) struct PortableKernel([Option<Kernel>; DEVICE_SHORTCUTS as usize]);

impl PortableKernel {
    pub const NONE: Self = Self([None; _]);

    #[inline(always)]
    pub const fn new(kernel: Kernel) -> Self {
        Self([Some(kernel); _])
    }

    pub fn get(self) -> Option<Kernel> {
        self.0.first().copied().flatten()
    }
}

/// A checked call of an operation, which a device may run. Only a context makes one.
///
/// - The operands' number, dims and dtypes are as the [`Kind`] describes.
/// - The inputs are initialised. The output may not be, so it is written and never read.
/// - No input shares an element with the output, except that an input which the `Kind` marks as
///   *in place* may be the very same elements, index for index.
pub struct Task<'a> {
    pub(crate) name: &'static str,
    pub(crate) kind: Kind,
    pub(crate) params: &'a Params,
    pub(crate) inputs: &'a [Operand<'a>],
    pub(crate) output: Operand<'a>,
    pub(crate) storage: &'a dyn Storage,
    pub(crate) portable: PortableKernel,
}

impl<'a> Task<'a> {
    /// The operation's name, by which a device can know one of [`Kind::Custom`].
    pub const fn name(&self) -> &'static str {
        self.name
    }

    /// What to compute.
    #[inline]
    pub const fn kind(&self) -> Kind {
        self.kind
    }

    /// The numbers that the [`Kind`] describes.
    #[inline]
    pub const fn params(&self) -> &'a Params {
        self.params
    }

    /// What to read.
    #[inline]
    pub const fn inputs(&self) -> &'a [Operand<'a>] {
        self.inputs
    }

    /// What to write.
    #[inline]
    pub const fn output(&self) -> &Operand<'a> {
        &self.output
    }

    /// Work memory from the context's storage. Ask before the first write, so that a failure
    /// changes nothing.
    pub fn scratch(&self, bytes: usize, align: usize) -> Result<Block<'a>> {
        Block::new(self.storage, bytes, align)
    }

    /// Whether the storage [follows a plan of the first release](Storage::follows_v1_plan), which
    /// holds only if the task takes the very scratch that it took then.
    #[doc(hidden)]
    pub fn follows_v1_plan(&self) -> bool {
        self.storage.follows_v1_plan()
    }
}
