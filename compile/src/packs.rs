//! Which of a program's frozen weights its device packs, and where the packs lie.

use std::collections::HashMap;

use demitasse_core::device::{Packer, Packing};

use crate::code::{BufferId, Code, Task};

/// The weights of one or more tasks, as the device's kernels read them.
pub(crate) struct Pack {
    /// The place of the first task that reads it.
    pub task: usize,
    pub packing: Packing,
    pub offset: usize,
}

/// The packs of a replay, in one block of memory.
#[derive(Default)]
pub(crate) struct Packs {
    pub packs: Vec<Pack>,
    /// For each task, the offset of its pack.
    offsets: Vec<Option<usize>>,
    pub bytes: usize,
}

impl Packs {
    pub fn plan(packer: &dyn Packer, code: &Code) -> Self {
        let (mut all, mut known) = (Self::default(), HashMap::new());
        for (place, task) in code.tasks.iter().enumerate() {
            let offset = packing_of(packer, code, task).map(|packing| {
                let inputs = task.inputs.iter().enumerate();
                let views: Vec<_> = (inputs.filter(|&(input, _)| packing.takes(input)))
                    .map(|(_, view)| (view.buffer, view.pattern))
                    .collect();
                let key = (task.name(), task.kind(), task.words(), views, packing);
                *known.entry(key).or_insert_with(|| all.add(place, packing))
            });
            all.offsets.push(offset);
        }
        all
    }

    fn add(&mut self, task: usize, packing: Packing) -> usize {
        let offset = self.bytes.next_multiple_of(Packing::ALIGN);
        self.bytes = offset + packing.bytes;
        self.packs.push(Pack {
            task,
            packing,
            offset,
        });
        offset
    }

    /// The offset of the pack of the task at `place`.
    #[inline]
    pub fn offset(&self, place: usize) -> Option<usize> {
        *self.offsets.get(place)?
    }

    /// The buffers that the packs are made from.
    pub fn sources<'a>(&'a self, code: &'a Code) -> impl Iterator<Item = BufferId> + 'a {
        self.packs.iter().flat_map(|pack| {
            let inputs = code.tasks[pack.task].inputs.iter().enumerate();
            inputs.filter_map(|(input, view)| pack.packing.takes(input).then_some(view.buffer))
        })
    }
}

/// What the device would pack for a task.
pub(crate) fn packing_of(packer: &dyn Packer, code: &Code, task: &Task) -> Option<Packing> {
    let is_frozen = |buffer: BufferId| code.packable.get(buffer.0) == Some(&true);
    let inputs = task.inputs.iter().enumerate();
    let frozen = inputs.fold(0, |bits, (input, view)| {
        bits | u8::from(is_frozen(view.buffer)) << input
    });
    if frozen == 0 || !task.is_pure() {
        return None;
    }
    let packing = task.inspect(code, |task| packer.plan(task, frozen))?;
    assert_eq!(packing.inputs & !frozen, 0, "only frozen inputs are packed");
    Some(packing)
}
