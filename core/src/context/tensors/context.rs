//! The state of a context, with its devices and its defaults.

use core::cell::{Cell, OnceCell};
use core::marker::PhantomData;
use core::mem::MaybeUninit;

use crate::context::cells::{CELL, Cells, Optional, cell_bytes};
use crate::context::launch::Backend;
use crate::context::records::{GraphSet, Graphs, ObserverSlot, Owner};
use crate::context::restore::Restore;
use crate::device::Device;
use crate::meta::{DType, DeviceId, TensorOptions};
use crate::platform::MAX_DEVICES;
use crate::storage::{AddressSpace, Storage};
use crate::{Result, error};

/// The home of some tensors: their tables, their devices and their tape.
///
/// ```
/// use demitasse::{Context, Portable, Tables};
/// # let storage = demitasse::alloc::Heap;
///
/// let mut tables = Tables::<4096>::new();
/// let ctx = Context::new(&mut tables, &Portable, &storage)?;
/// let x = ctx.from_slice(&[1.0f32, 2.0], [2])?;
/// assert_eq!(x.dims(), [2]);
/// # Ok::<(), demitasse::Error>(())
/// ```
///
/// A context stays on one thread or task. Several can share read-only weights and, through a lock,
/// an allocator. `'c` is how long everything lent to it lasts, so neither a tensor nor the tape can
/// outlive borrowed memory.
pub struct Context<'c> {
    pub(super) cells: Cells,
    // Holding `'c` in a `Cell` also makes the context invariant in it.
    backends: [OnceCell<Backend<'c>>; MAX_DEVICES],
    defaults: Cell<(DType, DeviceId)>,
    pub(crate) graphs: Graphs,
    /// Orders nodes and tensors by creation.
    pub(super) stamp: Cell<u64>,
    /// The recorded operations on the tape.
    pub(in crate::context) entries: Cell<usize>,
    /// How many `Busy` guards live.
    pub(super) busy: Cell<usize>,
    /// The release callbacks that are due.
    pub(super) callbacks: Optional<Owner>,
    pub(super) in_callback: Cell<bool>,
    pub(super) has_list: Cell<bool>,
    pub(super) observer: ObserverSlot,
    tables: PhantomData<&'c mut [MaybeUninit<u8>]>,
}

/// How much of its tables a context uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The bytes that it can use.
    pub capacity: usize,
    /// The bytes in use now: 0 once every tensor is gone.
    pub used: usize,
    /// The least size of [`Tables`](crate::Tables) in which everything so far would have fitted.
    pub peak: usize,
    /// The recorded operations on the tape.
    pub operations: usize,
}

impl Usage {
    /// The peak in cells, a count that is the same on every target.
    pub const fn peak_cells(&self) -> usize {
        self.peak / CELL
    }

    /// What [`peak`](Self::peak) would be on a 32-bit target.
    pub const fn peak_on_32_bits(&self) -> usize {
        self.peak_cells() * cell_bytes(4)
    }
}

impl<'c> Context<'c> {
    /// Makes a context that keeps its books in `tables` (a [`Tables`](crate::Tables), or any bytes), and its data
    /// in `storage`. It fails if the device cannot read the storage's memory.
    pub fn new(
        tables: &'c mut [MaybeUninit<u8>],
        device: &'c dyn Device,
        storage: &'c dyn Storage,
    ) -> Result<Self> {
        let first = Backend::new(device, storage).map_err(|error| error.during(&"Context::new"))?;
        Ok(Self {
            cells: Cells::new(tables),
            backends: core::array::from_fn(|place| {
                if place == 0 {
                    first.into()
                } else {
                    OnceCell::new()
                }
            }),
            defaults: Cell::new((DType::F32, DeviceId::FIRST)),
            graphs: Graphs::new(),
            stamp: Cell::new(0),
            entries: Cell::new(0),
            busy: Cell::new(0),
            callbacks: Optional::none(),
            in_callback: Cell::new(false),
            has_list: Cell::new(false),
            observer: ObserverSlot::default(),
            tables: PhantomData,
        })
    }

    /// As [`new`](Self::new), with tables that grow. This is for the crate `demitasse` alone.
    #[cfg(feature = "growing-tables")]
    #[doc(hidden)]
    pub fn growing(
        tables: &'c mut crate::context::cells::GrowingTables,
        device: &'c dyn Device,
        storage: &'c dyn Storage,
    ) -> Result<Self> {
        Self::new(&mut [], device, storage).inspect(|ctx| ctx.cells.grow_in(tables))
    }

    /// From now on, tables that grow give their memory back whenever no tensor is left. This is for
    /// the crate `demitasse` alone.
    #[cfg(feature = "growing-tables")]
    #[doc(hidden)]
    pub fn shrink_when_empty(&self) {
        self.cells.shrink_when_empty();
    }

    /// Adds another device with its storage. A context holds 16, or two on the
    /// [platform](crate::platform) `mcu`.
    pub fn add_device(&self, device: &'c dyn Device, storage: &'c dyn Storage) -> Result<DeviceId> {
        let backend = Backend::new(device, storage).map_err(|error| error.during(&"add_device"))?;
        let Some((id, place)) = (0..)
            .zip(&self.backends)
            .find(|(_, place)| place.get().is_none())
        else {
            return Err(
                error!(Device, "a context holds at most {} devices", MAX_DEVICES)
                    .during(&"add_device"),
            );
        };
        place.get_or_init(|| backend);
        Ok(DeviceId(id))
    }

    /// Where a device's tensors live.
    pub fn address_space(&self, device: DeviceId) -> Result<AddressSpace> {
        let backend = self.backend(device);
        Ok(backend
            .map_err(|error| error.during(&"address_space"))?
            .space)
    }

    /// See [`Storage::follows_v1_plan`]. This is for demitasse's own crates.
    #[doc(hidden)]
    pub fn follows_v1_plan(&self, device: DeviceId) -> bool {
        (self.find_backend(device)).is_some_and(|backend| backend.storage.follows_v1_plan())
    }

    /// Waits until every device has finished its queued work.
    pub fn synchronize(&self) -> Result {
        self.backends
            .iter()
            .filter_map(OnceCell::get)
            .try_for_each(|backend| backend.device.synchronize())
    }

    /// The dtype of new tensors that are given no data: f32 unless set otherwise.
    pub fn default_dtype(&self) -> DType {
        self.defaults.get().0
    }

    /// The device of new tensors: the first unless set otherwise.
    pub fn default_device(&self) -> DeviceId {
        self.defaults.get().1
    }

    /// Changes the dtype, the device or both of the tensors made from now on.
    pub fn set_defaults(&self, options: impl Into<TensorOptions>) {
        let TensorOptions { dtype, device } = options.into();
        self.defaults
            .update(|old| (dtype.unwrap_or(old.0), device.unwrap_or(old.1)));
    }

    /// Runs `f` with other defaults.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// use demitasse::DType;
    ///
    /// let counts = ctx.with_defaults(DType::I32, || ctx.zeros([10]))?;
    /// assert_eq!((counts.dtype(), ctx.default_dtype()), (DType::I32, DType::F32));
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn with_defaults<R>(&self, options: impl Into<TensorOptions>, f: impl FnOnce() -> R) -> R {
        let _restore = Restore::set(&self.defaults, self.defaults.get());
        self.set_defaults(options);
        f()
    }

    /// Runs `f` without recording in any graph: its results are untracked, and its writes change
    /// values but not history. This is how parameters are updated.
    pub fn no_grad<R>(&self, f: impl FnOnce() -> R) -> R {
        let _paused = self.graphs.record_only(GraphSet::NONE);
        f()
    }

    /// How full the tables are, and have been.
    pub fn usage(&self) -> Usage {
        Usage {
            capacity: self.cells.capacity() * CELL,
            used: self.cells.used() * CELL,
            peak: self.cells.peak() * CELL,
            operations: self.entries.get(),
        }
    }

    #[inline(always)]
    pub(super) fn find_backend(&self, device: DeviceId) -> Option<&Backend<'c>> {
        self.backends.get(device.index()).and_then(OnceCell::get)
    }

    #[inline]
    pub(crate) fn backend(&self, device: DeviceId) -> Result<&Backend<'c>> {
        self.find_backend(device).ok_or_else(|| {
            error!(
                Device,
                "the context has no device {}: use add_device",
                device.index()
            )
        })
    }

    /// Steps by 2, which leaves room to date a node just after another.
    #[inline]
    pub(crate) fn next_stamp(&self) -> u64 {
        self.stamp.replace(self.stamp.get() + 2)
    }
}

impl core::fmt::Debug for Context<'_> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("Context")
            .field("usage", &self.usage())
            .finish_non_exhaustive()
    }
}
