//! Joins a program's buffers to the tensors of one replay.

#![allow(unsafe_code)]

use demitasse_core::capture::{Launcher, RegionHandle};
use demitasse_core::{ErrorKind, Result, Tensor, error};
use demitasse_nn::Module;
use demitasse_nn::optim::Replayable;

use crate::capture::Tracer;
use crate::code::{BufferId, Code, Op, View};
use crate::layout::{Layout, lifetimes};
use crate::machine::Machine;
use crate::owners::{Owners, Since, Stored};

/// Checks that a replay with these arguments would do what the step would.
pub(crate) fn check<'c>(
    Tracer { ctx, device }: Tracer<'c>,
    code: &Code,
    owners: &mut Owners<'c>,
    (model, optimizers): (&dyn Module<'c>, &mut dyn Replayable<'c>),
    inputs: &[&Tensor<'c>],
) -> Result {
    if ctx.is_observed() {
        return Err(error!(Unsupported, "a captured step cannot replay another"));
    }
    if inputs.len() != code.inputs.len() {
        let (wanted, given) = (code.inputs.len(), inputs.len());
        return Err(error!(
            Argument,
            "the step takes {} inputs, not {}", wanted, given
        ));
    }
    for (place, (input, view)) in inputs.iter().zip(&code.inputs).enumerate() {
        let (dims, dtype) = (view.pattern.dims(), code[view.buffer].dtype);
        if !std::ptr::eq(input.context(), ctx) {
            return Err(error!(
                ForeignContext,
                "input {} belongs to another context", place
            ));
        } else if input.device() != device {
            return Err(error!(
                Device,
                "input {} is not on device {}: use to_device",
                place,
                device.index()
            ));
        } else if input.dtype() != dtype {
            return Err(error!(
                DType,
                "input {} was captured as {}, not {}: cast it",
                place,
                dtype,
                input.dtype()
            ));
        } else if input.dims() != dims {
            return Err(error!(
                Shape,
                "input {} was captured as {}, not {}: capture a program for each size",
                place,
                dims,
                input.dims()
            ));
        }
    }
    owners.check_untracked(inputs)?;
    owners.check_same(model, optimizers, Since::Capture)?;
    owners.check_state(code)
}

/// A program's memory, with the tensors that it keeps. It is used only with the code that it was made for.
pub(crate) struct Ready<'c> {
    machine: Machine<'c>,
    has_work_memory: bool,
    outputs: Vec<Tensor<'c>>,
    /// For each input, where it is copied if it cannot be read in place. These start with no bytes.
    staged: Vec<Tensor<'c>>,
    /// For each buffer, whether a replay writes it.
    written: Vec<bool>,
    /// The state that the setup reads or packs, by its place in [`Owners::state`], with its version at the time.
    sources: Vec<(usize, Option<u32>)>,
    has_run_setup: bool,
    /// From [`bind`](Self::bind) to the end of [`run`](Self::run): each region in use, and whether tasks
    /// write it. It is `None` unless a task is a user's kernel, which could reach them through a `static`.
    exposed: Option<Vec<(RegionHandle<'c>, bool)>>,
}

impl<'c> Ready<'c> {
    pub fn new(
        Tracer { ctx, device }: Tracer<'c>,
        code: &Code,
        owners: &Owners<'c>,
        layout: &Layout,
    ) -> Result<Self> {
        let zeros = |view: &View| {
            ctx.with_defaults((code[view.buffer].dtype, device), || {
                ctx.zeros(view.pattern.dims())
            })
        };
        let outputs: Vec<_> = code.outputs.iter().map(zeros).collect::<Result<_>>()?;
        outputs.iter().try_for_each(Tensor::prepare_write)?;
        let mut machine = Machine::new(Launcher::of(ctx, device)?, code, layout)?;
        machine.take_packs(code);
        let in_setup = lifetimes(&code.setup, &code.buffers);
        let mut is_source: Vec<_> = in_setup.iter().map(Option::is_some).collect();
        for buffer in machine.packed_buffers(code) {
            is_source[buffer.0] = true;
        }
        let sources = owners
            .state
            .iter()
            .enumerate()
            .filter(|(_, it)| is_source[it.buffer.0]);
        let is_users = |op: &Op| matches!(op, Op::Kernel(kernel) if kernel.is_users());
        Ok(Self {
            machine,
            has_work_memory: true,
            outputs,
            staged: code.inputs.iter().map(zeros).collect::<Result<_>>()?,
            written: code.written(),
            sources: sources.map(|(place, _)| (place, None)).collect(),
            has_run_setup: false,
            exposed: code.tasks.iter().any(|it| is_users(&it.op)).then(Vec::new),
        })
    }

    /// Tries `f`, and again without the packs if they may have taken the room that it needs.
    pub fn making_room(&mut self, f: impl Fn(&mut Self) -> Result) -> Result {
        match f(self) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory && self.machine.drop_packs() => {
                f(self)
            }
            outcome => outcome,
        }
    }

    /// Runs the setup, unless it has run since its state was last written.
    pub fn refresh(&mut self, code: &Code, owners: &Owners<'c>, layout: &Layout) -> Result {
        if !self.has_work_memory {
            self.machine.take_work_memory(layout)?;
            self.has_work_memory = true;
        }
        let is_current = |&(place, version): &(usize, Option<u32>)| {
            version.is_some() && version == owners.state[place].region.version()
        };
        if self.has_run_setup && self.sources.iter().all(is_current) {
            return Ok(());
        }
        self.has_run_setup = false;
        for (place, version) in &mut self.sources {
            let Stored { buffer, region } = &owners.state[*place];
            self.machine.bind(*buffer, region.prepare_read()?);
            *version = region.version();
        }
        // SAFETY: the loop has bound the state that it reads.
        unsafe { self.machine.run_setup(code)? };
        self.has_run_setup = true;
        Ok(())
    }

    /// Finds every tensor's memory. It changes no value, but makes the gradients that the step adds to.
    pub fn bind(&mut self, code: &Code, owners: &Owners<'c>, inputs: &[&Tensor<'c>]) -> Result {
        self.bind_each(code, owners, inputs)
            .inspect_err(|_| self.exposed.iter_mut().for_each(Vec::clear))
    }

    fn bind_each(&mut self, code: &Code, owners: &Owners<'c>, inputs: &[&Tensor<'c>]) -> Result {
        for (place, (&given, view)) in inputs.iter().zip(&code.inputs).enumerate() {
            let (region, mut input) = (RegionHandle::of(given), given);
            let is_overwritten =
                |it: &Stored<'c>| it.region.id() == region.id() && self.written[it.buffer.0];
            if owners.state.iter().any(is_overwritten) {
                return Err(overwritten_input(place));
            }
            // An output of the last replay may well be an input of this one.
            let is_output = |output: &Tensor<'c>| RegionHandle::of(output).id() == region.id();
            if self.machine.has_graphs()
                || !given.is_contiguous()
                || self.outputs.iter().any(is_output)
            {
                input = &self.staged[place];
                given.context().no_grad(|| input.assign(given))?;
            }
            let skipped = input.pattern().offset() * input.dtype().size();
            self.bind_region(view.buffer, &RegionHandle::of(input), skipped)?;
        }
        for (place, view) in code.outputs.iter().enumerate() {
            self.bind_region(view.buffer, &RegionHandle::of(&self.outputs[place]), 0)?;
        }
        for Stored { buffer, region } in &owners.state {
            self.bind_region(*buffer, region, 0)?;
        }
        for gradient in &owners.gradients {
            let Some(buffer) = gradient.buffer else {
                continue;
            };
            let parameter = &owners.parameters[gradient.parameter];
            if gradient.is_renewed {
                parameter.unshare_gradient()?;
            }
            let region = RegionHandle::of(&parameter.tensor.grad()?);
            assert_eq!(
                (region.numel(), region.dtype()),
                (code[buffer].len, code[buffer].dtype)
            );
            let is_input = |input: &&Tensor<'c>| RegionHandle::of(input).id() == region.id();
            if let Some(place) = inputs
                .iter()
                .position(is_input)
                .filter(|_| self.written[buffer.0])
            {
                return Err(overwritten_input(place));
            }
            self.bind_region(buffer, &region, 0)?;
        }
        Ok(())
    }

    /// The buffer starts after `skipped` bytes of the region.
    fn bind_region(
        &mut self,
        buffer: BufferId,
        region: &RegionHandle<'c>,
        skipped: usize,
    ) -> Result {
        let is_written = self.written[buffer.0];
        let address = match is_written {
            true => region.prepare_write()?,
            false => region.prepare_read()?,
        };
        self.machine.bind(buffer, address.wrapping_add(skipped));
        if let Some(exposed) = &mut self.exposed {
            exposed.push((region.clone(), is_written));
        }
        Ok(())
    }

    /// One replay, straight after [`refresh`](Self::refresh) and [`bind`](Self::bind).
    pub fn run(&mut self, code: &Code, formulas: &[u64]) -> Result {
        let none = &mut Vec::new();
        let exposed = self.exposed.as_mut().unwrap_or(none);
        // A region may have been bound twice, but one that is written can be locked only once.
        exposed.sort_unstable_by_key(|(region, is_written)| (region.id(), !is_written));
        exposed.dedup_by_key(|(region, _)| region.id());
        // SAFETY: `bind` has readied each region for what the tasks do to it, and kept the inputs apart
        // from what they write. No code of the user's has run since, and any kernel of the user's
        // finds the regions held and locked.
        let run = || unsafe { self.machine.run(code, formulas) };
        let outcome = RegionHandle::while_locked(exposed, run);
        exposed.clear();
        outcome
    }

    /// Enlarges the work memory if the last replay was short of scratch. If there is no room now, the
    /// next replay asks again.
    pub fn grow_scratch(&mut self, layout: &mut Layout) {
        if let Some(bytes) = self.machine.wanted_scratch() {
            layout.reserve_scratch(bytes);
            self.has_work_memory = self.machine.take_work_memory(layout).is_ok();
        }
    }

    pub fn outputs(&self) -> &[Tensor<'c>] {
        &self.outputs
    }

    /// A copy of a derived buffer.
    pub fn read(&self, code: &Code, buffer: BufferId) -> Result<Vec<u8>> {
        assert!(self.has_run_setup);
        // SAFETY: the setup has run.
        unsafe { self.machine.read(code, buffer) }
    }
}

#[cold]
fn overwritten_input(place: usize) -> demitasse_core::Error {
    error!(
        Argument,
        "input {} is a tensor that the step writes: pass a copy", place
    )
}
