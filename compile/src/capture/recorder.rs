//! Notes what a context does during one call of a step.
//!
//! A replay trusts these notes, so safe code must be unable to add one, to hide one, or to take them:
//!
//! ```compile_fail,E0624
//! demitasse::context().mention(|| demitasse::capture::Event::Made(0));
//! ```
//!
//! ```compile_fail,E0624
//! demitasse::context().notice(|| demitasse::capture::Event::Made(0)).unwrap();
//! ```
//!
//! ```compile_fail,E0624
//! demitasse::context().unobserved(|| ());
//! ```
//!
//! ```compile_fail,E0133
//! fn observe(observer: &dyn demitasse::capture::Observer<'static>) {
//!     demitasse::context().observed(observer, || ());
//! }
//! ```

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::mem::{Discriminant, discriminant};
use std::ops::Range;

use demitasse_core::capture::{Event, Formula, Kernel, Observer, Place, RegionHandle, Source};
use demitasse_core::device::{Kind, Map, Params};
use demitasse_core::pattern::Pattern;
use demitasse_core::{Context, DType, DeviceId, Error, Result, error};

use crate::code::{BufferId, Code, Op, Role, Task, Variable, View};
use crate::owners::bytes_of;

/// What is known of a region.
#[derive(Clone, Copy)]
enum Known {
    /// The step made it. It has a buffer from its first use on.
    Made {
        buffer: Option<BufferId>,
        has_bytes: bool,
    },
    /// It is older than the step, and the recording holds it.
    Outside(BufferId),
}

/// The host read from a buffer after this many tasks.
#[derive(Clone, Copy)]
pub(super) struct HostRead {
    pub after: usize,
    pub buffer: BufferId,
}

/// An outside region as it was before the step wrote it. `None` is for one that was unwritten.
pub(super) type Backup<'c> = (RegionHandle<'c>, Option<Vec<u8>>);

/// What one call did.
#[derive(Default)]
pub(super) struct Recording<'c> {
    pub code: Code,
    pub device: Option<DeviceId>,
    /// The regions that are older than the step, but for its inputs.
    pub outside: Vec<(BufferId, RegionHandle<'c>)>,
    pub backups: Vec<Backup<'c>>,
    pub host_reads: Vec<HostRead>,
    /// The bases whose gradients backward added to, and those about whose gradients the step asked.
    pub added_to: HashSet<usize>,
    pub asked_about: HashSet<usize>,
    /// Each slot of an optimiser that was stepped, with the variable of its count.
    pub stepped: Vec<(usize, usize)>,
    pub undoes_on_error: bool,
    pub has_asked_unknown: bool,

    /// Set beforehand: the addresses by which the optimisers are known.
    pub optimizers: Vec<usize>,
    /// Set beforehand: the stand-in for numbers that only a replay knows.
    pub unknown: f64,
    /// Set beforehand: the place of a host read that is to fail.
    pub refused_read: Option<usize>,

    regions: HashMap<usize, Known>,
    inputs: Vec<RegionHandle<'c>>,
    backed_up: HashSet<usize>,
    formulas: HashMap<(Discriminant<Formula>, [u64; 2]), usize>,
    /// By optimiser, and by what a parameter adds to the common count. A rate has no such number.
    variables: HashMap<(usize, Option<i32>), usize>,
    next_varying: [Option<usize>; 3],
    refusal: Option<Error>,
}

impl<'c> Recording<'c> {
    /// Runs `f` and notes what it does. The step may swallow an error that it is given, so the first
    /// is kept.
    pub fn record<T>(
        &mut self,
        ctx: &Context<'c>,
        f: impl FnOnce(&Recorder<'_, 'c>) -> Result<T>,
    ) -> Result<T> {
        check_unobserved(ctx)?;
        let recorder = Recorder(RefCell::new(self));
        // SAFETY: there is no other observer. This one only holds regions, and reads those that
        // `back_up` and `add_upload` are given.
        let result = unsafe { ctx.observed(&recorder, || f(&recorder))? };
        self.refusal.map_or(Ok(result), Err)
    }

    /// Has a region stand for a buffer that exists.
    pub fn bind(&mut self, region: RegionHandle<'c>, buffer: BufferId) {
        self.regions.insert(region.id(), Known::Outside(buffer));
        self.inputs.push(region);
    }

    /// The buffer of a live region that the step used.
    pub fn buffer_of(&self, region: usize) -> Option<BufferId> {
        match *self.regions.get(&region)? {
            Known::Made { buffer, .. } => buffer,
            Known::Outside(buffer) => Some(buffer),
        }
    }

    /// The buffers of the regions that the step made, and that are still there.
    pub fn survivors(&self) -> impl Iterator<Item = BufferId> {
        self.regions.values().filter_map(|known| match *known {
            Known::Made { buffer, has_bytes } => buffer.filter(|_| has_bytes),
            Known::Outside(_) => None,
        })
    }

    /// Takes a region that the step made to be gone.
    pub fn forget(&mut self, region: usize) {
        self.regions.remove(&region);
    }

    /// The place of a formula, which is added if it is new.
    pub fn formula(&mut self, formula: Formula) -> usize {
        use Formula::*;
        let operands = match formula {
            Constant(value) => [value.to_bits(), 0],
            Variable(a) | Neg(a) | Sqrt(a) => [a as u64, 0],
            Sub(a, b) | Mul(a, b) | Div(a, b) | Power(a, b) => [a as u64, b as u64],
            Key { variable, draw } => [variable as u64, draw],
        };
        let formulas = &mut self.code.formulas;
        let known = self.formulas.entry((discriminant(&formula), operands));
        *known.or_insert_with(|| {
            formulas.push(formula);
            formulas.len() - 1
        })
    }

    /// The buffer of a region that the step made, which has its bytes now.
    fn made(&mut self, region: usize, dtype: DType, len: usize) -> Option<BufferId> {
        let Known::Made { buffer, has_bytes } = self.regions.get_mut(&region)? else {
            return None;
        };
        *has_bytes = true;
        Some(*buffer.get_or_insert_with(|| self.code.add_buffer(dtype, len, Role::Work)))
    }

    fn buffer(&mut self, region: &RegionHandle<'c>) -> Result<BufferId> {
        if *self.device.get_or_insert(region.device()) != region.device() {
            return Err(error!(Device, "a captured step stays on one device"));
        }
        let (id, dtype, len) = (region.id(), region.dtype(), region.numel());
        let known = self.made(id, dtype, len).or_else(|| self.buffer_of(id));
        Ok(known.unwrap_or_else(|| {
            let buffer = self.code.add_buffer(dtype, len, Role::State(None));
            self.regions.insert(id, Known::Outside(buffer));
            self.outside.push((buffer, region.clone()));
            buffer
        }))
    }

    fn view(&mut self, (region, pattern): &Place<'_, 'c>) -> Result<View> {
        let (buffer, pattern) = (self.buffer(region)?, **pattern);
        Ok(View { buffer, pattern })
    }

    fn is_made(&self, region: &RegionHandle<'c>) -> bool {
        matches!(self.regions.get(&region.id()), Some(Known::Made { .. }))
    }

    fn note(&mut self, event: Event<'_, 'c>) -> Result {
        match event {
            Event::Made(region) => {
                let (buffer, has_bytes) = (None, false);
                self.regions
                    .insert(region, Known::Made { buffer, has_bytes });
            }
            Event::Released(region) => {
                if let Some(Known::Made { has_bytes, .. }) = self.regions.get_mut(&region) {
                    *has_bytes = false;
                }
            }
            // An outside region read as zeros before it had bytes, so nothing has happened to it.
            Event::Zeroed {
                region,
                dtype,
                len,
                pattern,
            } => {
                if let Some(buffer) = self.made(region, dtype, len) {
                    self.code.tasks.push(Task::zero(View { buffer, pattern }));
                }
            }
            Event::Writes(region) => self.back_up(region)?,
            Event::Ran {
                kernel,
                params,
                inputs,
                output,
                scratch,
            } => {
                let inputs = inputs
                    .iter()
                    .map(|it| self.view(it))
                    .collect::<Result<_>>()?;
                let task = Task::new(kernel, *params, inputs, self.view(&output)?);
                self.add_kernel(kernel, Task { scratch, ..task })?;
            }
            Event::Uploaded(region, elements) => self.add_upload(&region, elements)?,
            // Nothing has to be known of zeros that the step made itself.
            Event::Reads(region) if self.is_made(&region) && region.is_unwritten() => {}
            Event::Reads(region) => {
                if self.refused_read == Some(self.host_reads.len()) {
                    return Err(read_on_host());
                }
                let (after, buffer) = (self.code.tasks.len(), self.buffer(&region)?);
                self.host_reads.push(HostRead { after, buffer });
            }
            Event::Checked(flag, error) => {
                let flag = self.view(&flag)?;
                let op = Op::Check(error);
                self.code.tasks.push(Task {
                    op,
                    ..Task::copy(flag, flag)
                });
            }
            Event::UndoesOnError => self.undoes_on_error = true,
            Event::AddsGradient(base) => drop(self.added_to.insert(base)),
            Event::AsksGradient(base) => drop(self.asked_about.insert(base)),
            Event::Varies(formulas) => self.next_varying = formulas,
            Event::Refuses(error) => return Err(error),
        }
        Ok(())
    }

    fn back_up(&mut self, region: RegionHandle<'c>) -> Result {
        if self.is_made(&region) || !self.backed_up.insert(region.id()) {
            return Ok(());
        }
        let buffer = self.buffer_of(region.id());
        if buffer.is_some_and(|buffer| self.code[buffer].role == Role::Input) {
            return Err(error!(
                Unsupported,
                "a captured step cannot write to its input: write to a copy"
            ));
        }
        let bytes = (!region.is_unwritten()).then(|| bytes_of(&region));
        self.backups.push((region, bytes.transpose()?));
        Ok(())
    }

    fn add_kernel(&mut self, kernel: Kernel, mut task: Task) -> Result {
        // A replay gives such a kernel its zeros.
        let is_its_zeroing = |last: &mut Task| last.output.buffer == task.output.buffer;
        if kernel.wants_zeros() {
            self.code.tasks.pop_if(is_its_zeroing);
        }
        // An operation may first copy aside what it is about to overwrite.
        if kernel.kind() != Kind::Copy {
            // Other params may hold axes and sizes, which were checked as they are now.
            let factors = match kernel.kind() {
                Kind::AddTo => 2,
                Kind::Map(Map::AddOverSqrt) => 3,
                _ => 0,
            };
            for (place, formula) in std::mem::take(&mut self.next_varying).iter().enumerate() {
                match *formula {
                    Some(formula) if place < factors => vary(&mut task, place, formula),
                    Some(_) => {
                        return Err(error!(
                            Unsupported,
                            "a captured step cannot pass a learning rate to {}",
                            kernel.name()
                        ));
                    }
                    None => {}
                }
            }
        }
        self.code.tasks.push(task);
        Ok(())
    }

    fn add_upload(&mut self, region: &RegionHandle<'c>, elements: Range<usize>) -> Result {
        let (dtype, len) = (region.dtype(), elements.len());
        let mut bytes = vec![0; len * dtype.size()];
        region.read_bytes(elements.start * dtype.size(), &mut bytes)?;
        let constant = self
            .code
            .add_buffer(dtype, len, Role::Constant(bytes.into()));
        let to = self.view(&(region.clone(), &Pattern::new(&[len], &[1], elements.start)?))?;
        self.code
            .tasks
            .push(Task::copy(self.code.whole(constant), to));
        Ok(())
    }

    fn variable(&mut self, address: usize, own_steps: Option<i32>) -> Result<usize> {
        let Some(optimizer) = self.optimizers.iter().position(|&it| it == address) else {
            return Err(error!(
                Unsupported,
                "the step uses an optimiser that was not given with it, so its learning rate would be frozen"
            ));
        };
        let variables = &mut self.code.variables;
        Ok(*self
            .variables
            .entry((optimizer, own_steps))
            .or_insert_with(|| {
                variables.push(match own_steps {
                    Some(_) => Variable::Steps { optimizer },
                    None => Variable::Rate { optimizer },
                });
                variables.len() - 1
            }))
    }

    fn trace(&mut self, source: Source) -> Result<usize> {
        let formula = match source {
            Source::Formula(formula) => formula,
            Source::Rate { optimizer } => Formula::Variable(self.variable(optimizer, None)?),
            Source::Steps {
                optimizer,
                slot,
                own,
            } => {
                let variable = self.variable(optimizer, Some(own))?;
                self.stepped.push((slot, variable));
                Formula::Variable(variable)
            }
        };
        Ok(self.formula(formula))
    }

    fn keep_refusal<T>(&mut self, outcome: Result<T>) -> Result<T> {
        outcome.inspect_err(|&error| _ = self.refusal.get_or_insert(error))
    }
}

/// Has one of a task's scalars come from a formula.
pub(super) fn vary(task: &mut Task, place: usize, formula: usize) {
    task.varying[place] = Some(formula);
    task.params = Params::with_float(task.params, place, 0.0);
}

pub(super) fn check_unobserved(ctx: &Context<'_>) -> Result {
    match ctx.is_observed() {
        true => Err(error!(
            Unsupported,
            "a captured step cannot capture another"
        )),
        false => Ok(()),
    }
}

pub(super) fn read_on_host() -> Error {
    error!(
        Unsupported,
        "a captured step cannot read on the host a value that changes from call to call: \
         return it as an output, or choose with where_cond"
    )
}

/// A [`Recording`] while its step runs.
pub(super) struct Recorder<'a, 'c>(RefCell<&'a mut Recording<'c>>);

impl<'c> Recorder<'_, 'c> {
    /// Makes a copy of these elements, as they are now, the next output.
    pub fn add_output(&self, place: &Place<'_, 'c>) -> Result {
        let recording = &mut *self.0.borrow_mut();
        let (from, pattern) = (recording.view(place)?, place.1.to_contiguous());
        let buffer = (recording.code).add_buffer(place.0.dtype(), pattern.numel(), Role::Output);
        let to = View { buffer, pattern };
        recording.code.tasks.push(Task::copy(from, to));
        recording.code.outputs.push(to);
        Ok(())
    }
}

impl<'c> Observer<'c> for Recorder<'_, 'c> {
    fn notice(&self, event: Event<'_, 'c>) -> Result {
        let mut recording = self.0.borrow_mut();
        let outcome = recording.note(event);
        recording.keep_refusal(outcome)
    }

    fn formula(&self, source: Source) -> usize {
        let mut recording = self.0.borrow_mut();
        let outcome = recording.trace(source);
        recording.keep_refusal(outcome).unwrap_or(0)
    }

    fn unknown(&self) -> f64 {
        let mut recording = self.0.borrow_mut();
        recording.has_asked_unknown = true;
        recording.unknown
    }
}
