//! The record of a program's allocations, and the part of it that repeats.

use core::alloc::Layout;
use core::ops::Range;
use core::ptr::NonNull;

use bytemuck::{Pod, Zeroable};
use demitasse_core::{Error, error};

/// In `Note::partner`: the block has not been released.
pub(super) const NEVER: u32 = u32::MAX;

/// An allocation or a release.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Note {
    /// The block's address while the program runs, and its offset once it has been packed.
    pub(super) address: usize,
    pub(super) size: usize,
    pub(super) align: usize,
    /// This note's place in the record.
    pub(super) number: u32,
    /// The number of the block's other note.
    pub(super) partner: u32,
}

// SAFETY: it is `repr(C)`, and all its fields are integers.
unsafe impl Zeroable for Note {}
// SAFETY: for the same reason any bytes are valid. Words and a pair of `u32` leave no padding.
unsafe impl Pod for Note {}

impl Note {
    pub(super) const fn allocates(&self) -> bool {
        self.partner > self.number
    }
}

/// Takes `count` values from the front of `bytes`, if they fit and are aligned.
pub(super) fn take<'a, T: Pod>(bytes: &mut &'a mut [u8], count: usize) -> Option<&'a mut [T]> {
    let front = bytes.split_off_mut(..count.checked_mul(size_of::<T>())?)?;
    if front.is_empty() {
        Some(&mut [])
    } else {
        bytemuck::try_cast_slice_mut(front).ok()
    }
}

/// Notes, in the planner's work memory.
pub(super) struct Record<'a> {
    /// Aligned for the notes, which lie at its start.
    work: &'a mut [u8],
    len: usize,
    is_full: bool,
}

impl<'a> Record<'a> {
    pub(super) fn new(work: &'a mut [u8]) -> Self {
        let padding = work.as_ptr().addr().wrapping_neg() % align_of::<Note>();
        Self {
            work: work.get_mut(padding..).unwrap_or_default(),
            len: 0,
            is_full: false,
        }
    }

    /// Notes that a block was allocated or released. Which it was follows from the order.
    pub(super) fn push(&mut self, block: NonNull<u8>, layout: Layout) {
        // Half the range of a `u32` leaves room to add two numbers.
        match take::<Note>(&mut &mut *self.work, self.len + 1) {
            Some([.., last]) if self.len < i32::MAX as usize => {
                *last = Note {
                    address: block.addr().get(),
                    size: layout.size().max(1),
                    align: layout.align(),
                    number: self.len as u32,
                    partner: NEVER,
                };
                self.len += 1;
            }
            _ => self.is_full = true,
        }
    }

    /// The notes so far, each with its partner.
    pub(super) fn paired_notes(&mut self) -> Result<&[Note], Error> {
        if self.is_full {
            return Err(self.too_small());
        }
        let notes: &mut [Note] = take(&mut &mut *self.work, self.len).unwrap_or_default();
        let block = |note: &Note| (note.address, note.size, note.align);
        notes.sort_unstable_by_key(|note| (block(note), note.number));
        // Allocations and releases of one address and layout alternate.
        for uses in notes.chunk_by_mut(|a, b| block(a) == block(b)) {
            for [allocation, release] in uses.as_chunks_mut().0 {
                (allocation.partner, release.partner) = (release.number, allocation.number);
            }
        }
        notes.sort_unstable_by_key(|note| note.number);
        Ok(notes)
    }

    /// The notes, and the work memory after them.
    pub(super) fn into_parts(mut self) -> (&'a mut [Note], &'a mut [u8]) {
        let notes = take(&mut self.work, self.len).unwrap_or_default();
        (notes, self.work)
    }

    pub(super) fn too_small(&self) -> Error {
        error!(
            OutOfMemory,
            "the planner's {} bytes of work memory are full: enlarge them",
            self.work.len()
        )
    }
}

/// Whether the notes of `cycle` could be played again and again in place of what follows them, to
/// judge by the next pass, which must end the record.
///
/// A block may outlive its pass, but not until its own turn comes again. Where the first pass
/// releases a block of the set-up, later passes release one of the pass before.
pub(super) fn repeats(notes: &[Note], cycle: &Range<u32>) -> bool {
    let period = cycle.end - cycle.start;
    let request = |note: &Note| (note.allocates(), note.size, note.align);
    let mut passes = notes[cycle.start as usize..]
        .iter()
        .zip(&notes[cycle.end as usize..]);
    notes.len() == (cycle.end + period) as usize
        && passes.all(|(first, second)| {
            if request(first) != request(second) {
                false
            } else if first.allocates() {
                first.partner < first.number + period
            } else if first.partner < cycle.start {
                cycle.contains(&second.partner)
            } else {
                second.partner == first.partner + period
            }
        })
}
