//! Runs tasks on a device, in memory that was taken beforehand.
//!
//! All its launches rest on one argument. A context has checked each task's operands against its kind,
//! and a pass makes only such tasks; each view lies within its buffer; and each buffer has been given
//! memory of its own for as long as tasks use it.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ptr::null_mut;

use demitasse_core::capture::{self, Launcher};
use demitasse_core::device::{self, Graphs, Operand, Outcome, Packer, Packing, Params, StageOffer};
use demitasse_core::storage::Block;
use demitasse_core::{Error, Result};

use crate::code::{BufferId, Code, Op, Role, Task};
use crate::graphs::Stretches;
use crate::layout::{BLOCK_ALIGN, Layout, alignment, lifetimes};
use crate::operands::Operands;
use crate::packs::Packs;
use crate::scratch::Scratch;

/// A program's memory on its device.
pub(crate) struct Machine<'c> {
    launcher: Launcher<'c>,
    /// For each buffer, the address of its first element.
    addresses: Vec<*mut u8>,
    operands: Operands,
    /// On a device that has graphs, those for the present addresses.
    graphs: Option<Stretches<'c>>,
    scratch: Scratch<'c>,
    work: Option<Block<'c>>,
    /// The constants and the derived buffers.
    _kept: Block<'c>,
    packer: Option<&'c dyn Packer>,
    packed: Option<Packed<'c>>,
}

/// The frozen weights that the device has packed.
struct Packed<'c> {
    packs: Packs,
    block: Block<'c>,
}

impl<'c> Machine<'c> {
    pub fn new(launcher: Launcher<'c>, code: &Code, layout: &Layout) -> Result<Self> {
        let uses = [&code.setup, &code.tasks].map(|tasks| lifetimes(tasks, &code.buffers));
        let (mut kept, mut end) = (Vec::new(), 0usize);
        for (place, buffer) in code.buffers.iter().enumerate() {
            let is_used = uses.iter().any(|lifetimes| lifetimes[place].is_some());
            if is_used && matches!(buffer.role, Role::Constant(_) | Role::Derived) {
                let offset = end.next_multiple_of(alignment(buffer));
                kept.push((place, offset));
                end = offset + buffer.bytes();
            }
        }
        let block = Block::new(launcher.storage(), end, BLOCK_ALIGN)?;
        let mut addresses = vec![null_mut(); code.buffers.len()];
        for (place, offset) in kept {
            addresses[place] = block.address().wrapping_add(offset);
            if let Role::Constant(bytes) = &code.buffers[place].role {
                assert_eq!(bytes.len(), code.buffers[place].bytes());
                // SAFETY: the block has that many bytes there.
                unsafe { launcher.upload(bytes, addresses[place])? };
            }
        }
        let mut machine = Self {
            launcher,
            addresses,
            operands: Operands::of(code, &code.tasks),
            scratch: Scratch::new(launcher.storage(), null_mut(), 0),
            graphs: None,
            work: None,
            _kept: block,
            packer: launcher.device().packer(),
            packed: None,
        };
        machine.take_work_memory(layout).map(|()| machine)
    }

    /// Takes the memory for the device's packs, which the setup then writes. They only save time, so
    /// where there is no room it goes without.
    pub fn take_packs(&mut self, code: &Code) {
        self.packed = self.packer.and_then(|packer| {
            let packs = Some(Packs::plan(packer, code)).filter(|it| !it.packs.is_empty())?;
            let block = Block::new(self.launcher.storage(), packs.bytes, Packing::ALIGN).ok()?;
            Some(Packed { packs, block })
        });
    }

    /// Gives the memory of the packs back, and says whether there were any.
    pub fn drop_packs(&mut self) -> bool {
        self.packed.take().is_some()
    }

    /// The buffers that the packs are made from.
    pub fn packed_buffers<'a>(&'a self, code: &'a Code) -> impl Iterator<Item = BufferId> + 'a {
        self.packed.iter().flat_map(|it| it.packs.sources(code))
    }

    /// Gives up the work memory, and takes a block for `layout`. After an error it has none.
    pub fn take_work_memory(&mut self, layout: &Layout) -> Result {
        (self.graphs, self.work) = (None, None);
        let (block, scratch) = self.place(layout)?;
        (self.work, self.scratch) = (Some(block), scratch);
        Ok(())
    }

    fn place(&mut self, layout: &Layout) -> Result<(Block<'c>, Scratch<'c>)> {
        let storage = self.launcher.storage();
        let block = Block::new(storage, layout.bytes, BLOCK_ALIGN)?;
        let at = |offset| block.address().wrapping_add(offset);
        for &(buffer, _, offset) in &layout.placed {
            self.addresses[buffer.0] = at(offset);
        }
        let scratch = Scratch::new(storage, at(layout.scratch_offset), layout.scratch_bytes());
        Ok((block, scratch))
    }

    /// How much scratch there should be, if a task has asked for more than there is.
    pub fn wanted_scratch(&self) -> Option<usize> {
        self.scratch.wanted()
    }

    /// Says where an input, an output, a gradient or a buffer of state lies.
    #[inline]
    pub fn bind(&mut self, buffer: BufferId, address: *mut u8) {
        if std::mem::replace(&mut self.addresses[buffer.0], address) != address {
            self.graphs = None;
        }
    }

    /// Whether it is costly to [`bind`](Self::bind) a buffer elsewhere than the last time.
    pub fn has_graphs(&self) -> bool {
        self.launcher.device().graphs().is_some()
    }

    /// Runs `code.setup`, in work memory that goes back afterwards, and then writes the packs.
    ///
    /// # Safety
    ///
    /// It was made for `code`. The state that those read is bound to memory that can be read.
    pub unsafe fn run_setup(&mut self, code: &Code) -> Result {
        if !code.setup.is_empty() {
            let (_block, scratch) = self.place(&Layout::for_tasks(&code.setup, &code.buffers))?;
            let operands = Operands::of(code, &code.setup);
            // SAFETY: the caller's promise.
            unsafe { self.launch(&code.setup, &operands, &[], &scratch, None)? };
        }
        let Some((packer, packed)) = self.packer.zip(self.packed.as_ref()) else {
            return Ok(());
        };
        for pack in &packed.packs.packs {
            let (task, to) = (
                &code.tasks[pack.task],
                packed.block.address().wrapping_add(pack.offset),
            );
            // SAFETY: the caller's promise, for the inputs that are packed. It follows no other address.
            self.show(task, (&self.operands, pack.task), &[], |task| unsafe {
                packer.pack(task, pack.packing, to)
            });
        }
        Ok(())
    }

    /// Runs `code.tasks`, with these values of the formulas.
    ///
    /// # Safety
    ///
    /// It was made for `code`, whose setup has run. All that [`bind`](Self::bind) is for is bound, to
    /// memory that can be read. Where tasks write, it can be written and is no other buffer's.
    pub unsafe fn run(&mut self, code: &Code, formulas: &[u64]) -> Result {
        assert!(self.work.is_some());
        if let Some(device) = self.launcher.device().graphs() {
            self.update_graphs(device, &code.tasks, formulas)?;
        }
        if let Some(graphs) = &self.graphs {
            let check = |place: usize| match &code.tasks[place].op {
                Op::Check(error) => {
                    // SAFETY: see the top of this file.
                    (self.operands).with(place, &self.addresses, |_, flag| unsafe {
                        self.check(flag, error)
                    })
                }
                Op::Kernel(_) => unreachable!("only a check ends a graph"),
            };
            // SAFETY: the caller's promise. No buffer has moved, and the scratch is in the work memory.
            return unsafe { graphs.launch(check) };
        }
        let packed = self.packed.as_ref();
        // SAFETY: the caller's promise.
        unsafe { self.launch(&code.tasks, &self.operands, formulas, &self.scratch, packed) }
    }

    /// A copy of a derived buffer that tasks use.
    ///
    /// # Safety
    ///
    /// It was made for `code`, whose setup has run.
    pub unsafe fn read(&self, code: &Code, buffer: BufferId) -> Result<Vec<u8>> {
        let (address, mut bytes) = (self.addresses[buffer.0], vec![0; code[buffer].bytes()]);
        assert!(code[buffer].role == Role::Derived && !address.is_null());
        // SAFETY: the setup has written the buffer.
        unsafe { self.launcher.download(address, &mut bytes) }.map(|()| bytes)
    }

    unsafe fn launch(
        &self,
        tasks: &[Task],
        operands: &Operands,
        formulas: &[u64],
        scratch: &Scratch<'_>,
        packed: Option<&Packed<'_>>,
    ) -> Result {
        let mut place = 0;
        while let Some(task) = tasks.get(place) {
            // SAFETY: see the top of this file. The setup has written the packs.
            place += operands.with(place, &self.addresses, |inputs, output| unsafe {
                let kernel = match &task.op {
                    Op::Kernel(kernel) => kernel,
                    Op::Check(error) => return self.check(output, error).map(|()| 1),
                };
                let params = params_now(task, formulas);
                let pack = packed.and_then(|it| {
                    Some(it.block.address().add(it.packs.offset(place)?).cast_const())
                });
                let (stages, taken) = (place + 1..place + 1 + operands.stages[place], Cell::new(0));
                if let Some(packer) = self.packer
                    && (pack.is_some() || !stages.is_empty())
                {
                    let offer: StageOffer<'_> = &|take| {
                        let is_taken = |&stage: &usize| {
                            self.show(&tasks[stage], (operands, stage), formulas, &mut *take)
                        };
                        taken.set(stages.clone().take_while(is_taken).count());
                    };
                    let task = capture::task(kernel, &params, inputs, output, scratch);
                    if packer.run(&task, pack, Some(offer))? == Outcome::Done {
                        return Ok(1 + taken.get());
                    }
                }
                let launched = self
                    .launcher
                    .launch(kernel, &params, inputs, output, scratch);
                launched.map(|()| 1)
            })?;
        }
        Ok(())
    }

    /// Hands `f` a kernel's task as the device sees it. Its operands are at that place.
    fn show<R>(
        &self,
        task: &Task,
        (operands, place): (&Operands, usize),
        formulas: &[u64],
        f: impl FnOnce(&device::Task<'_>) -> R,
    ) -> R {
        let Op::Kernel(kernel) = &task.op else {
            unreachable!("only a kernel has a device's task")
        };
        let params = params_now(task, formulas);
        operands.with(place, &self.addresses, |inputs, output| {
            // SAFETY: see the top of this file.
            f(&unsafe { capture::task(kernel, &params, inputs, output, &self.scratch) })
        })
    }

    /// # Safety
    ///
    /// `flag` is one bool, which a task has written.
    unsafe fn check(&self, flag: Operand<'_>, error: &Error) -> Result {
        let (address, mut value) = (flag.first::<u8>(), [0]);
        // SAFETY: the caller's promise.
        unsafe { self.launcher.download(address, &mut value)? };
        if value == [0] { Ok(()) } else { Err(*error) }
    }

    /// Makes the graphs, or gives them these values of the formulas. After an error there are none.
    fn update_graphs(
        &mut self,
        device: &'c dyn Graphs,
        tasks: &[Task],
        formulas: &[u64],
    ) -> Result {
        let graphs = self.graphs.take();
        let offer = |graph, place_in_graph, place: usize| {
            let set = |task: &device::Task<'_>| device.set(graph, place_in_graph, task);
            match &tasks[place].op {
                Op::Kernel(_) => self.show(&tasks[place], (&self.operands, place), formulas, set),
                Op::Check(_) => Ok(Outcome::Declined),
            }
        };
        let graphs = match graphs {
            Some(mut graphs) => graphs.update(tasks, formulas, &offer).map(|()| graphs)?,
            None => Stretches::new(device, tasks, formulas, &offer)?,
        };
        // Scratch that came from the storage has gone back, so no graph may use it.
        self.graphs = self.wanted_scratch().is_none().then_some(graphs);
        Ok(())
    }
}

#[inline]
fn params_now(task: &Task, formulas: &[u64]) -> Params {
    let mut params = task.params;
    for (place, formula) in task.varying.iter().enumerate() {
        if let &Some(formula) = formula {
            let bits = formulas[formula];
            params = (params.with_word(2 * place, bits as u32))
                .with_word(2 * place + 1, (bits >> 32) as u32);
        }
    }
    params
}
