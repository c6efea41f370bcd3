//! Indexes out of range, which a kernel records and the next read reports.

use std::cell::Cell;

use demitasse_core::{Result, error};

use crate::kernel::Op;
use crate::seam::Driver;

/// `Fault` of `kernels/args.cuh`.
#[derive(Default)]
#[repr(C)]
struct Record {
    op_plus_one: u32,
    unused: u32,
    index: i64,
    dim: i64,
}

pub(crate) struct Faults {
    /// A block of the driver that holds a [`Record`].
    address: u64,
    /// Whether a kernel that checks indexes has been planned since the last look.
    is_due: Cell<bool>,
}

impl Faults {
    pub fn new(driver: &dyn Driver) -> Result<Self> {
        let faults = Self {
            address: driver.allocate(size_of::<Record>())?,
            is_due: Cell::new(false),
        };
        // SAFETY: the block is the driver's, and goes out of reach here.
        let release = |_: &_| unsafe { faults.release(driver) };
        faults.clear(driver).inspect_err(release).map(|()| faults)
    }

    /// # Safety
    ///
    /// The driver is the one that made the record, and no kernel is launched after this.
    pub unsafe fn release(&self, driver: &dyn Driver) {
        // SAFETY: the caller's promise.
        unsafe { driver.release(self.address, size_of::<Record>()) }
    }

    /// The address at which a kernel records its fault.
    pub fn watch(&self, op: Op) -> u64 {
        if matches!(
            op,
            Op::Gather | Op::ScatterAdd | Op::ScatterMax | Op::CrossEntropy
        ) {
            self.expect();
        }
        self.address
    }

    /// Has the next report look at the record.
    pub fn expect(&self) {
        self.is_due.set(true);
    }

    /// Fails, once, if a kernel has met a bad index.
    pub fn report(&self, driver: &dyn Driver) -> Result {
        let mut record = Record::default();
        if self.is_due.get() {
            // SAFETY: both sides hold a record, and any bits are one.
            unsafe {
                driver.download(self.address, (&raw mut record).cast(), size_of::<Record>())?
            };
            self.is_due.set(false);
        }
        let Some(op) = record.op_plus_one.checked_sub(1) else {
            return Ok(());
        };
        self.clear(driver)?;
        let (what, during) = match Op::ALL.get(op as usize) {
            Some(Op::CrossEntropy) => ("label", "cross_entropy"),
            Some(Op::Gather) => ("index", "lookup"),
            _ => ("index", "scatter"),
        };
        let (index, dim) = (record.index as isize, record.dim as usize);
        Err(error!(
            Index,
            "{} {} is outside 0..{} in an earlier {} on the GPU", what, index, dim, during
        ))
    }

    fn clear(&self, driver: &dyn Driver) -> Result {
        let record = Record::default();
        // SAFETY: both sides hold a record.
        unsafe {
            driver.upload(
                (&raw const record).cast(),
                self.address,
                size_of::<Record>(),
            )
        }
    }
}
