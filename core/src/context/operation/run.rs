//! The path that runs an operation: validate, reserve, protect saved values, execute, record.

#![allow(unsafe_code)]

use core::mem::MaybeUninit;
use core::ops::Range;

use super::call::Call;
use super::definition::MAX_INPUTS;
use crate::context::launch::{Kernel, Launchable};
use crate::context::records::GraphSet;
use crate::context::tensors::{Context, Held, Tensor};
use crate::device::Operand;
use crate::error::in_place;
use crate::meta::{DType, DeviceId};
use crate::pattern::Pattern;
use crate::platform::PARTIAL_ZEROING;
use crate::{Error, Result, error};

impl<'c> Call<'_, 'c> {
    /// Runs the operation's kernel, into a new tensor of these dims.
    pub fn output(&self, dims: impl AsRef<[usize]>) -> Result<Tensor<'c>> {
        self.named(self.output_unnamed(dims.as_ref()))
    }

    /// Every user's kernel runs through here. It could write to its own inputs through a `static`,
    /// so they are locked.
    fn output_unnamed(&self, dims: &[usize]) -> Result<Tensor<'c>> {
        let pattern = Pattern::contiguous(dims);
        let pattern = in_place(&pattern)?;
        if let Kernel::Composite = self.operation.routine.kernel {
            return Err(error!(Argument, "a composite has no kernel: use compose"));
        }
        self.with_inputs_locked(|| self.run(pattern))
    }

    /// Runs a user's code, which must not write to the inputs.
    pub(crate) fn with_inputs_locked<T>(&self, f: impl FnOnce() -> Result<T>) -> Result<T> {
        fn lock<T>(inputs: &[&Tensor<'_>], f: impl FnOnce() -> Result<T>) -> Result<T> {
            let Some((next, rest)) = inputs.split_first() else {
                return f();
            };
            let _lock = next.0.region.lock_shared()?;
            lock(rest, f)
        }

        // Release callbacks wait until the inputs are free again.
        let _busy = self.first_input()?.context().busy();
        lock(self.inputs, f)
    }

    fn first_input(&self) -> Result<&Tensor<'c>> {
        match self.inputs {
            [first, others @ ..] if others.len() < MAX_INPUTS => Ok(first),
            _ => Err(wrong_count(self.inputs.len())),
        }
    }

    /// Checks the inputs of a call that has no kernel to run, and gives the first.
    pub(crate) fn check_inputs(&self) -> Result<&Tensor<'c>> {
        let first = self.first_input()?;
        self.validate(first.context(), first.device(), first.dtype())?;
        Ok(first)
    }

    /// Runs a built-in operation, into a new tensor with a contiguous `pattern` from index 0.
    #[inline(never)]
    pub(crate) fn run(&self, pattern: &Pattern) -> Result<Tensor<'c>> {
        let Some(first) = self.inputs.first() else {
            return self.failed(&wrong_count(0));
        };
        // Sharing an input's pattern saves cells, and lets a kernel compare the two by address.
        let (ctx, mut twin) = (first.context(), None);
        for input in self.inputs {
            if input.rank() == pattern.rank()
                && input.pattern().coincides(pattern)
                && input.is_in(ctx)
            {
                twin = Some(input.0.pattern.link());
                break;
            }
        }
        let kept = match twin {
            Some(twin) => ctx.hold(twin),
            None => match ctx.keep(pattern) {
                Ok(kept) => kept,
                Err(ref error) => return self.failed(error),
            },
        };
        self.named(self.run_on(first, kept))
    }

    /// As [`run`](Self::run), with the pattern of `like`, which is the first input.
    #[inline(always)]
    pub(crate) fn run_like(&self, like: &Tensor<'c>) -> Result<Tensor<'c>> {
        self.named(self.run_on(like, like.context().hold(like.0.pattern.link())))
    }

    /// Runs a built-in operation, into an existing tensor.
    #[inline(never)]
    pub(crate) fn write(&self, dest: &Tensor<'c>) -> Result {
        self.named(self.write_unnamed(dest))
    }

    #[inline(always)]
    fn named<T>(&self, result: Result<T>) -> Result<T> {
        match result {
            Ok(value) => Ok(value),
            Err(ref error) => self.failed(error),
        }
    }

    /// Not inlined into `named`, since each copy of the code that moves an error costs flash.
    #[cold]
    #[inline(never)]
    fn failed<T>(&self, error: &Error) -> Result<T> {
        Err(error.during(&self.operation.routine.name))
    }

    /// `pattern` is in the context of `first`, an input which the others must match.
    ///
    /// On a host each caller gets a copy, in which the loops over its inputs unroll.
    #[cfg_attr(small_code, inline(never))]
    #[cfg_attr(not(any(small_code, debug_assertions)), inline(always))]
    fn run_on(&self, first: &Tensor<'c>, pattern: Held<'c, Pattern>) -> Result<Tensor<'c>> {
        let ctx = first.context();
        let (device, fallback) = (first.device(), first.dtype());
        let (dtype, graphs) = self.validate(ctx, device, fallback)?;
        let output = ctx.new_dense(pattern, dtype, device)?;
        // A user's kernel is promised zeros.
        let wants_zeros = matches!(self.operation.routine.kernel, Kernel::User(_));
        let covered = if wants_zeros { 0 } else { output.0.region.len };
        match graphs.is_empty() {
            true => self.execute(&output, 0..covered)?,
            false => self.record(&output, graphs, &|| self.execute(&output, 0..covered))?,
        }
        Ok(output)
    }

    #[inline(always)]
    fn write_unnamed(&self, dest: &Tensor<'c>) -> Result {
        debug_assert!(matches!(self.operation.routine.kernel, Kernel::Builtin(_)));
        let (dtype, graphs) = self.validate(dest.context(), dest.device(), dest.dtype())?;
        if dtype != dest.dtype() {
            return Err(dtypes_differ(dest.dtype(), dtype));
        }
        dest.0.region.check_writable()?;
        let graphs = graphs | dest.recording_graphs();
        if graphs.is_empty() {
            return self.overwrite(dest);
        }
        dest.check_recorded_write(graphs)?;
        self.record(dest, graphs, &|| self.overwrite(dest))
    }

    /// Checks what all operations require of their inputs. Gives the output's dtype, and the graphs
    /// that the call is recorded in.
    #[cfg_attr(not(any(small_code, debug_assertions)), inline(always))]
    fn validate(
        &self,
        ctx: &'c Context<'c>,
        device: DeviceId,
        fallback: DType,
    ) -> Result<(DType, GraphSet)> {
        debug_assert!(self.inputs.len() <= MAX_INPUTS);
        let (mut shared, mut graphs) = (None, GraphSet::NONE);
        let mut own_dtype = self.operation.own_dtype;
        for input in self.inputs {
            let region = &*input.0.region;
            if !(input.is_on(ctx, device) && region.is_readable()) {
                return Err(input.refusal(ctx, device));
            }
            if own_dtype & 1 == 0 {
                let dtype = *shared.get_or_insert(region.dtype);
                if dtype != region.dtype {
                    return Err(dtypes_differ(dtype, region.dtype));
                }
            }
            own_dtype >>= 1;
            graphs = graphs | input.base().graphs.get();
        }
        let shared = shared.unwrap_or(fallback);
        if !self.operation.accepts.allows(shared) {
            return Err(error!(DType, "not defined for {}: cast first", shared));
        }
        let dtype = self.dtype.unwrap_or(shared);
        Ok((
            dtype,
            if dtype.is_float() {
                graphs & ctx.graphs.recording.get()
            } else {
                GraphSet::NONE
            },
        ))
    }

    /// Executes into a tensor that inputs and saved values may overlap. A new output skips this, so
    /// a program that never writes in place links no search for overlaps.
    fn overwrite(&self, dest: &Tensor<'c>) -> Result {
        for (place, input) in self.inputs.iter().enumerate() {
            if input.0.region == dest.0.region
                && self.is_clobbered(place, input.pattern(), dest.pattern())
            {
                return self.overwrite_from_copy_of(place, dest);
            }
        }
        dest.context()
            .protect_saved(&dest.0.region, dest.pattern())?;
        self.execute(dest, covered_by(dest))
    }

    /// Everything that can fail comes before the kernel, which is the first to change a value. If
    /// the output's region has no bytes yet, the kernel sets all its elements in `covered`.
    #[cfg_attr(not(any(small_code, debug_assertions)), inline(always))]
    fn execute(&self, dest: &Tensor<'c>, covered: Range<usize>) -> Result {
        let (ctx, region) = (dest.context(), &*dest.0.region);
        let mut operands = [const { MaybeUninit::uninit() }; MAX_INPUTS];
        let mut count = 0;
        for (input, operand) in self.inputs.iter().zip(&mut operands) {
            ctx.materialize(&input.0.region)?;
            operand.write(input.0.region.operand(input.pattern()));
            count += 1;
        }
        // SAFETY: the loop wrote that many.
        let operands = unsafe { operands.get_unchecked(..count).assume_init_ref() };

        let writing = ctx.begin_write(region, covered)?;
        let (backend, output) = (ctx.backend_of(region), region.operand(dest.pattern()));
        // SAFETY: `validate` and the operation's own method checked the operands, all of which now
        // have their bytes, and no input is clobbered. A user's operation comes through `output`,
        // so its inputs are locked and its output is new, and zeroed just above.
        unsafe {
            match ctx.is_observed() {
                true => self.launch_observed(operands, dest),
                false => backend.launch(&self.operation.routine, &self.params, operands, output),
            }?
        };
        writing.finish();
        Ok(())
    }

    /// # Safety
    ///
    /// The kernel may run on `operands`, which are the inputs, and into `dest`.
    #[cold]
    unsafe fn launch_observed(&self, operands: &[Operand<'_>], dest: &Tensor<'c>) -> Result {
        let kernel = Launchable {
            routine: self.operation.routine,
            in_place: self.operation.in_place,
            #[cfg(feature = "capture")]
            is_users: self.operation.is_users,
            #[cfg(not(feature = "capture"))]
            is_users: false,
        };
        let places = self.inputs.iter().map(|input| input.place());
        let places: heapless::Vec<_, MAX_INPUTS> = places.collect();
        // SAFETY: the caller's promise.
        unsafe {
            (dest.context()).launch_observed(
                kernel,
                &self.params,
                (&places, operands),
                dest.place(),
            )
        }
    }

    /// Whether the write could change an element of an input on the same region before it is read.
    fn is_clobbered(&self, place: usize, input: &Pattern, output: &Pattern) -> bool {
        if input.coincides(output) {
            self.operation.in_place >> place & 1 == 0
        } else {
            input.may_overlap(output)
        }
    }

    /// Recurses through `overwrite` at most once an input.
    #[cold]
    #[inline(never)]
    fn overwrite_from_copy_of(&self, place: usize, dest: &Tensor<'c>) -> Result {
        let mut copy = None;
        let mut inputs = [dest; MAX_INPUTS];
        if let Some(input) = self.inputs.get(place) {
            copy = Some(
                dest.context()
                    .snapshot(input.0.region.link(), input.pattern())?,
            );
        }
        for (i, (slot, &input)) in inputs.iter_mut().zip(self.inputs).enumerate() {
            *slot = copy.as_ref().filter(|_| i == place).unwrap_or(input);
        }
        Call {
            inputs: inputs.get(..self.inputs.len()).unwrap_or_default(),
            ..*self
        }
        .overwrite(dest)
    }
}

/// The memory indexes that need no zeroing before a write to `dest`.
#[inline(always)]
fn covered_by(dest: &Tensor<'_>) -> Range<usize> {
    let (pattern, len) = (dest.pattern(), dest.0.region.len);
    if dest.is_allocated() || pattern.numel() == len {
        0..len
    } else if PARTIAL_ZEROING && pattern.is_compact() {
        pattern.min_index()..pattern.max_index() + 1
    } else {
        0..0
    }
}

#[cold]
fn wrong_count(inputs: usize) -> Error {
    error!(Argument, "an operation takes 1 to 6 inputs, not {}", inputs)
}

#[cold]
fn dtypes_differ(a: DType, b: DType) -> Error {
    error!(DType, "dtypes {} and {} differ: cast one", a, b)
}
