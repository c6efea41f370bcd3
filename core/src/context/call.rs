//! The one path that runs every operation: validate, reserve, protect saved values, execute, record.

#![allow(unsafe_code)]

use core::mem::MaybeUninit;

use super::Context;
use super::graphs::GraphSet;
use super::operation::{Kernel, MAX_INPUTS, Operation, Routine};
use super::records::Region;
use super::tensor::Tensor;
use crate::device::Params;
use crate::meta::{DType, DeviceId};
use crate::pattern::Pattern;
use crate::{Result, error};

/// A call of an [`Operation`] that has yet to run.
#[must_use = "a call does nothing until it is given an output"]
#[derive(Clone, Copy, Debug)]
pub struct Call<'a, 'c> {
    pub(crate) operation: &'static Operation,
    pub(crate) inputs: &'a [&'a Tensor<'c>],
    pub(crate) params: Params,
    pub(crate) dtype: Option<DType>,
}

impl<'c> Call<'_, 'c> {
    /// Gives the kernel and the gradient rule some numbers.
    #[inline]
    pub fn params(mut self, params: Params) -> Self {
        self.params = params;
        self
    }

    /// Sets the output's dtype, which is otherwise that of the first input.
    #[inline]
    pub fn dtype(mut self, dtype: DType) -> Self {
        self.dtype = Some(dtype);
        self
    }

    /// Runs the call, into a new tensor of these dims.
    pub fn output(&self, dims: impl AsRef<[usize]>) -> Result<Tensor<'c>> {
        self.run(&self.named(Pattern::contiguous(dims.as_ref()))?)
    }

    /// Runs the call, into a new tensor with a contiguous `pattern` that starts at index 0.
    #[inline(never)]
    pub(crate) fn run(&self, pattern: &Pattern) -> Result<Tensor<'c>> {
        self.named(self.run_unnamed(pattern))
    }

    /// Runs a built-in operation, into an existing tensor.
    #[inline(never)]
    pub(crate) fn write(&self, dest: &Tensor<'c>) -> Result {
        self.named(self.write_unnamed(dest))
    }

    #[inline(always)]
    fn named<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| error.during(&self.operation.routine.name))
    }

    #[inline(always)]
    fn run_unnamed(&self, pattern: &Pattern) -> Result<Tensor<'c>> {
        let Some(first) = self.inputs.first() else {
            return Err(wrong_count(self.inputs.len()));
        };
        let (ctx, device) = (first.context(), first.device());
        let (dtype, graphs) = self.validate(ctx, device, first.dtype())?;
        let is_twin = |other: &Pattern| {
            core::ptr::eq(other, pattern)
                || (other.rank() == pattern.rank() && other.coincides(pattern))
        };
        let pattern = match self.inputs.iter().find(|input| is_twin(input.pattern())) {
            Some(twin) => ctx.hold(twin.0.pattern),
            None => ctx.keep(pattern)?,
        };
        let output = ctx.new_dense(pattern, dtype, device)?;
        self.perform(&output, graphs, Self::execute)?;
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
        if !graphs.is_empty() {
            dest.check_recorded_write(graphs)?;
        }
        self.perform(dest, graphs, Self::overwrite)
    }

    /// Checks what all operations require of their inputs. Gives the output's dtype, and the graphs
    /// that the call is recorded in.
    #[cfg_attr(not(any(target_os = "none", debug_assertions)), inline(always))]
    fn validate(
        &self,
        ctx: &'c Context<'c>,
        device: DeviceId,
        fallback: DType,
    ) -> Result<(DType, GraphSet)> {
        if self.inputs.len() > MAX_INPUTS {
            return Err(wrong_count(self.inputs.len()));
        }
        let (mut shared, mut graphs) = (None, GraphSet::NONE);
        for (place, input) in self.inputs.iter().enumerate() {
            input.check_on(ctx, device)?;
            input.0.region.check_readable()?;
            if self.operation.own_dtype >> place & 1 == 0 {
                let dtype = *shared.get_or_insert(input.dtype());
                if dtype != input.dtype() {
                    return Err(dtypes_differ(dtype, input.dtype()));
                }
            }
            graphs = graphs | input.recording_graphs();
        }
        let shared = shared.unwrap_or(fallback);
        if !self.operation.accepts.allows(shared) {
            return Err(error!(DType, "not defined for {}: cast first", shared));
        }
        let dtype = self.dtype.unwrap_or(shared);
        Ok((
            dtype,
            if dtype.is_float() {
                graphs
            } else {
                GraphSet::NONE
            },
        ))
    }

    #[inline(always)]
    fn perform(
        &self,
        dest: &Tensor<'c>,
        graphs: GraphSet,
        execute: impl Fn(&Self, &Tensor<'c>) -> Result,
    ) -> Result {
        if graphs.is_empty() {
            execute(self, dest)
        } else {
            self.record(dest, graphs, &|| execute(self, dest))
        }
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
        self.execute(dest)
    }

    /// Everything that can fail comes before the kernel, which is the first to change a value.
    fn execute(&self, dest: &Tensor<'c>) -> Result {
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

        let is_users = matches!(self.operation.routine.kernel, Kernel::User(_));
        let writing = ctx.begin_write(region, if is_users { 0 } else { dest.numel() })?;
        let backend = ctx.backend(region.device)?;
        // SAFETY: `validate` and the operation's own method checked the operands, all of which now
        // have their bytes, and no input is clobbered. A user's operation only ever gets a new
        // output, zeroed just above, and its inputs are locked below.
        unsafe {
            let (routine, output) = (&self.operation.routine, region.operand(dest.pattern()));
            match is_users {
                true => with_locked(self.inputs, &move || {
                    backend.launch(routine, &self.params, operands, output)
                })?,
                false => backend.launch(routine, &self.params, operands, output)?,
            }
        }
        writing.finish();
        Ok(())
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
            copy = Some(dest.context().snapshot(&input.0.region, input.pattern())?);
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

/// A user's kernel could reach its own inputs through a `static`, and must not change them.
fn with_locked(inputs: &[&Tensor<'_>], f: &dyn Fn() -> Result) -> Result {
    let Some((first, rest)) = inputs.split_first() else {
        return f();
    };
    let _lock = first.0.region.lock_shared()?;
    with_locked(rest, f)
}

#[cold]
fn wrong_count(inputs: usize) -> crate::Error {
    error!(Argument, "an operation takes 1 to 6 inputs, not {}", inputs)
}

#[cold]
fn dtypes_differ(a: DType, b: DType) -> crate::Error {
    error!(DType, "dtypes {} and {} differ: cast one", a, b)
}

impl<'c> Context<'c> {
    /// An untracked, contiguous copy of some elements of a readable region.
    pub(crate) fn snapshot(&'c self, region: &Region, pattern: &Pattern) -> Result<Tensor<'c>> {
        self.materialize(region)?;
        let copy = self.new_dense(
            self.keep(&pattern.to_contiguous())?,
            region.dtype,
            region.device,
        )?;
        let writing = self.begin_write(&copy.0.region, copy.numel())?;
        let (from, to) = (
            region.operand(pattern),
            copy.0.region.operand(copy.pattern()),
        );
        // SAFETY: the two have the same dims, dtype and device, and the copy's region is new.
        unsafe {
            self.backend(region.device)?
                .launch(&Routine::COPY, &Params::NONE, &[from], to)?
        };
        writing.finish();
        Ok(copy)
    }
}
