//! Where each work buffer lies in a program's one block of work memory.

pub(crate) use demitasse_alloc::Lifetime as Block;
use demitasse_alloc::pack_lifetimes;

use crate::code::{Buffer, BufferId, Code, Role, Task};

/// The alignment of the block, and of the scratch within it. No device likes a greater one.
pub(crate) const BLOCK_ALIGN: usize = 256;
const CACHE_LINE: usize = 64;

/// The work memory of some tasks: their buffers, and after those the scratch that they share.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    /// The work buffers that the tasks use, each with its lifetime and its offset.
    pub placed: Vec<(BufferId, Block, usize)>,
    pub scratch_offset: usize,
    /// The size of the whole.
    pub bytes: usize,
}

impl Layout {
    /// That of a replay.
    pub fn of(code: &Code) -> Self {
        Self::for_tasks(&code.tasks, &code.buffers)
    }

    pub fn for_tasks(tasks: &[Task], buffers: &[Buffer]) -> Self {
        let lives = lifetimes(tasks, buffers)
            .into_iter()
            .zip(buffers)
            .enumerate();
        let (ids, blocks): (Vec<_>, Vec<_>) = lives
            .filter(|(_, (_, buffer))| buffer.role == Role::Work)
            .filter_map(|(place, (life, buffer))| {
                let ((first, last), bytes, align) = (life?, buffer.bytes(), alignment(buffer));
                Some((
                    BufferId(place),
                    Block {
                        first,
                        last,
                        bytes,
                        align,
                    },
                ))
            })
            .unzip();
        let (offsets, bytes) = pack(&blocks);
        let placed = ids.into_iter().zip(blocks).zip(offsets);
        let mut layout = Self {
            placed: placed
                .map(|((id, block), offset)| (id, block, offset))
                .collect(),
            scratch_offset: bytes.next_multiple_of(BLOCK_ALIGN),
            bytes,
        };
        layout.reserve_scratch(tasks.iter().map(|task| task.scratch).max().unwrap_or(0));
        layout
    }

    /// Makes room for at least this much scratch.
    pub fn reserve_scratch(&mut self, bytes: usize) {
        if bytes > 0 {
            self.bytes = self.bytes.max(self.scratch_offset + bytes);
        }
    }

    pub fn scratch_bytes(&self) -> usize {
        self.bytes.saturating_sub(self.scratch_offset)
    }
}

/// Vectors that straddle cache lines cost double, but padding a small buffer wastes more.
pub(crate) fn alignment(buffer: &Buffer) -> usize {
    match buffer.bytes() >= 4 * CACHE_LINE {
        true => CACHE_LINE,
        false => buffer.dtype.size(),
    }
}

/// For each buffer, the first and the last of the tasks that use it.
pub(crate) fn lifetimes(tasks: &[Task], buffers: &[Buffer]) -> Vec<Option<(usize, usize)>> {
    let mut lifetimes = vec![None; buffers.len()];
    for (place, task) in tasks.iter().enumerate() {
        for view in task.views() {
            lifetimes[view.buffer.0].get_or_insert((place, place)).1 = place;
        }
    }
    lifetimes
}

/// For each of some moments, the bytes of the buffers that are alive then. A life has its first and its
/// last moment.
pub(crate) fn loads<'a>(
    moments: usize,
    lives: impl Iterator<Item = (&'a Buffer, Option<(usize, usize)>)>,
) -> Vec<usize> {
    let mut changes = vec![0_isize; moments + 1];
    for (buffer, life) in lives {
        if let Some((first, last)) = life {
            changes[first] += buffer.bytes() as isize;
            changes[last + 1] -= buffer.bytes() as isize;
        }
    }
    let loads = changes[..moments].iter().scan(0, |load, change| {
        *load += change;
        Some(*load as usize)
    });
    loads.collect()
}

/// Each block's offset, and the end of the highest.
pub(crate) fn pack(blocks: &[Block]) -> (Vec<usize>, usize) {
    // The planner counts in 32 bits, so more than 4 GiB is packed in larger units.
    let in_units = |unit: usize| {
        let scaled = blocks.iter().map(|block| Block {
            bytes: block.bytes.div_ceil(unit),
            align: block.align.div_ceil(unit),
            ..*block
        });
        let (offsets, end) = pack_lifetimes(&scaled.collect::<Vec<_>>())?;
        let offsets = offsets.iter().map(|offset| offset.saturating_mul(unit));
        Some((offsets.collect(), end.saturating_mul(unit)))
    };
    let mut units = (0..usize::BITS).step_by(8).map(|bits| 1 << bits);
    units
        .find_map(in_units)
        .expect("few enough of the largest units make any size")
}
