//! Reads and sums at the places that an integer tensor names.

use core::cell::Cell;

use super::number::{Arithmetic, Number};
use crate::device::{Index, Lookup, Operand, Params, Task};
use crate::pattern::Joint;
use crate::platform::{SCATTER_SUMS, VECTOR_LOOPS};
use crate::{Result, error};

/// The places of the operands in a [`Row`].
const VALUES: usize = 0;
const INDEX: usize = 1;
const TABLE: usize = 2;

/// A run of values: the memory index where each operand's starts, as if every index was 0, and its
/// steps.
struct Row {
    starts: [isize; 3],
    steps: [isize; 3],
    len: usize,
}

fn visit_rows(loops: &Joint<3>, from: [usize; 3], visit: &dyn Fn(&Row)) {
    for row in loops.rows() {
        visit(&Row {
            starts: core::array::from_fn(|of| (from[of] + row[of]) as isize),
            steps: loops.row_strides(),
            len: loops.row_len(),
        });
    }
}

/// The element at a memory index of an operand of any integer dtype.
#[inline]
unsafe fn read_integer(operand: &Operand<'_>, at: isize) -> i64 {
    // SAFETY: the caller promises an element.
    with_integer!(operand.dtype(), I => unsafe { operand.address::<I>().offset(at).read() as _ }, _ => 0)
}

/// The lookup of a task, if its indexes are all in range.
unsafe fn checked<'a>(task: &'a Task<'a>) -> Result<Lookup<'a>> {
    let lookup =
        Lookup::of(task).ok_or_else(|| error!(Unsupported, "not a gather or a scatter"))?;
    // SAFETY: the caller's promise, as for any kernel.
    unsafe { lookup.check_indexes() }.map(|()| lookup)
}

impl Lookup<'_> {
    /// Fails with [`Index::out_of_range`] unless every index is below [`dim`](Self::dim).
    ///
    /// # Safety
    ///
    /// The operands are those of a task on host memory.
    #[inline(never)]
    pub unsafe fn check_indexes(&self) -> Result {
        let joint = Joint::of_checked([self.index.pattern()])?;
        let ([step], len) = (joint.row_strides(), joint.row_len() as isize);
        with_integer!(self.index.dtype(), I => joint.rows().try_for_each(|[first]| {
            let row = self.index.address::<I>().wrapping_add(first);
            // SAFETY: the caller's promise, for an element of the row.
            let mut places = (0..len).map(|at| -> i64 { unsafe { row.offset(at * step).read() as _ } });
            // A search that never stops early can use vectors.
            if VECTOR_LOOPS && step == 1 {
                let valid = 0..=I::try_from(self.dim - 1).unwrap_or(I::MAX);
                // SAFETY: as above, for the whole row.
                let row = unsafe { core::slice::from_raw_parts(row, len as usize) };
                if row.iter().fold(true, |all, place| all & (valid.start() <= place) & (place <= valid.end())) {
                    return Ok(());
                }
            }
            match places.find(|&place| place as u64 >= self.dim as u64) {
                Some(place) => Err(Index::out_of_range(place, self.dim)),
                None => Ok(()),
            }
        }))
    }

    /// Visits every value once, in the order that suits memory.
    #[inline(never)]
    fn for_each_row(&self, visit: &dyn Fn(&Row)) -> Result {
        visit_rows(&self.loops()?, [0; 3], visit);
        Ok(())
    }

    /// As `for_each_row`, with the values that could share a partner one after another.
    fn for_each_row_by_groups(&self, visit: &dyn Fn(&Row)) -> Result {
        let [groups, within] = &self.groups(self.table.pattern())?;
        (groups.indexes()).for_each(|group| visit_rows(within, group, visit));
        Ok(())
    }

    /// Visits the address of each value of a row, the address of its partner, and its index.
    #[inline(always)]
    unsafe fn for_each_pair<T>(&self, row: &Row, visit: impl Fn(*mut T, *mut T, usize)) {
        let &Row { starts, steps, len } = row;
        let values = self.values.address::<T>().wrapping_offset(starts[VALUES]);
        let table = self.table.address::<T>().wrapping_offset(starts[TABLE]);
        let pair = |i: isize, place: i64| {
            let partner = i * steps[TABLE] + place as isize * self.stride;
            let value = values.wrapping_offset(i * steps[VALUES]);
            visit(value, table.wrapping_offset(partner), place as usize);
        };
        // SAFETY: the caller promises a row of this lookup.
        let place =
            |i: isize| unsafe { read_integer(self.index, starts[INDEX] + i * steps[INDEX]) };
        if steps[INDEX] == 0 && VECTOR_LOOPS {
            let place = place(0);
            (0..len as isize).for_each(|i| pair(i, place));
        } else {
            (0..len as isize).for_each(|i| pair(i, place(i)));
        }
    }
}

/// The kernel of `Index::Gather`.
pub(crate) unsafe fn gather(task: &Task<'_>) -> Result {
    // SAFETY: the caller's promise.
    let lookup = unsafe { checked(task)? };
    // SAFETY: the indexes are in range, and `T` has the size of an element.
    with_bits!(lookup.table.dtype(), T => lookup.for_each_row(&|row| unsafe {
        lookup.for_each_pair::<T>(row, |value, partner, _| value.write(partner.read()));
    }))
}

/// As [`checked`], for a scatter, whose table then holds what it starts from.
#[inline(always)]
unsafe fn begin_scatter<'a>(task: &'a Task<'a>) -> Result<Lookup<'a>> {
    // SAFETY: the caller's promise, as for any kernel.
    unsafe {
        let lookup = checked(task)?;
        if !lookup.has_addend {
            super::copy::fill(&Task {
                inputs: &[],
                params: &Params::NONE,
                ..*task
            })?;
        }
        Ok(lookup)
    }
}

/// The kernel of `Index::ScatterAdd`.
pub(crate) unsafe fn scatter_add(task: &Task<'_>) -> Result {
    // SAFETY: the caller's promise. The output is initialised before anything is added to it.
    unsafe {
        let lookup = begin_scatter(task)?;
        with_any!(lookup.table.dtype(), T => add_values::<T>(&lookup))
    }
}

/// The kernel of `Index::ScatterMax`.
pub(crate) unsafe fn scatter_max(task: &Task<'_>) -> Result {
    // SAFETY: the caller's promise.
    let lookup = unsafe { begin_scatter(task)? };
    // SAFETY: the operands are initialised i32s, and the indexes are in range.
    lookup.for_each_row(&|row| unsafe {
        lookup.for_each_pair::<i32>(row, |value, most, _| most.write(most.read().max(*value)));
    })
}

unsafe fn add_values<T: Number>(lookup: &Lookup<'_>) -> Result {
    if const { T::DTYPE.is_float() && size_of::<T>() < size_of::<T::Wide>() } {
        // SAFETY: the caller's promise.
        return unsafe { add_narrow_values::<T>(lookup) };
    }
    // SAFETY: the caller promises initialised operands of `T`, and the indexes are in range.
    lookup.for_each_row(&|row| unsafe {
        lookup.for_each_pair::<T>(row, |value, sum, _| {
            sum.write(T::from_wide(
                sum.read().to_wide().plus(value.read().to_wide()),
            ));
        });
    })
}

/// Remembers the latest sums as they were before rounding. A sum so loses precision only when an
/// index that differs from its own by a multiple of [`SCATTER_SUMS`] takes its place.
#[inline(never)]
unsafe fn add_narrow_values<T: Number>(lookup: &Lookup<'_>) -> Result {
    let mut latest = [(core::ptr::null_mut::<T>(), T::Wide::ZERO); SCATTER_SUMS];
    let latest = Cell::from_mut(&mut latest).as_array_of_cells();
    // SAFETY: as in `add_values`.
    lookup.for_each_row_by_groups(&|row| unsafe {
        lookup.for_each_pair::<T>(row, |value, sum, place| {
            let memory = &latest[place % SCATTER_SUMS];
            let old = match memory.get() {
                (address, unrounded) if address == sum => unrounded,
                _ => sum.read().to_wide(),
            };
            let new = old.plus(value.read().to_wide());
            memory.set((sum, new));
            sum.write(T::from_wide(new));
        });
    })
}
