//! The one path that runs every operation: validate, reserve, protect saved values, execute, record.

#![allow(unsafe_code)]

use core::mem::MaybeUninit;

use super::Context;
use super::graphs::GraphSet;
use super::operation::{Kernel, MAX_INPUTS, Operation};
use super::release::Held;
use super::tensor::Tensor;
use crate::device::Params;
use crate::error::in_place;
use crate::meta::{DType, DeviceId};
use crate::pattern::Pattern;
use crate::{Error, Result, error};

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
        self.named(self.output_unnamed(dims.as_ref()))
    }

    /// The only way in for a user's operation. Its kernel could reach its own inputs through a
    /// `static`, so they are locked.
    fn output_unnamed(&self, dims: &[usize]) -> Result<Tensor<'c>> {
        let pattern = Pattern::contiguous(dims);
        let pattern = in_place(&pattern)?;
        if self.inputs.len() > MAX_INPUTS {
            return Err(wrong_count(self.inputs.len()));
        }
        // Release callbacks wait until the inputs are free again.
        let _busy = self.inputs.first().map(|first| first.context().busy());
        self.run_locking(self.inputs, pattern)
    }

    fn run_locking(&self, unlocked: &[&Tensor<'c>], pattern: &Pattern) -> Result<Tensor<'c>> {
        let Some((next, rest)) = unlocked.split_first() else {
            return self.run(pattern);
        };
        let _lock = next.0.region.lock_shared()?;
        self.run_locking(rest, pattern)
    }

    /// Runs a built-in operation, into a new tensor with a contiguous `pattern` from index 0.
    #[inline(never)]
    pub(crate) fn run(&self, pattern: &Pattern) -> Result<Tensor<'c>> {
        let Some(first) = self.inputs.first() else {
            return self.failed(&wrong_count(0));
        };
        // Sharing an input's record also tells kernels at a glance that the two are alike.
        let (ctx, mut twin) = (first.context(), None);
        for input in self.inputs {
            if input.rank() == pattern.rank()
                && input.pattern().coincides(pattern)
                && input.is_in(ctx)
            {
                twin = Some(input.0.pattern);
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
        self.named(self.run_on(like, like.context().hold(like.0.pattern)))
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

    /// Apart from `named`, since firmware pays for every place that moves an error.
    #[cold]
    #[inline(never)]
    fn failed<T>(&self, error: &Error) -> Result<T> {
        Err(error.during(&self.operation.routine.name))
    }

    /// `pattern` is in the context of `first`, an input which the others must match.
    ///
    /// On a host each caller gets a copy, in which the loops over its inputs unroll.
    #[cfg_attr(target_os = "none", inline(never))]
    #[cfg_attr(not(any(target_os = "none", debug_assertions)), inline(always))]
    fn run_on(&self, first: &Tensor<'c>, pattern: Held<'c, Pattern>) -> Result<Tensor<'c>> {
        let ctx = first.context();
        let (device, fallback) = (first.device(), first.dtype());
        let (dtype, graphs) = self.validate(ctx, device, fallback)?;
        let output = ctx.new_dense(pattern, dtype, device)?;
        match graphs.is_empty() {
            true => self.execute(&output)?,
            false => self.record(&output, graphs, &|| self.execute(&output))?,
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
    #[cfg_attr(not(any(target_os = "none", debug_assertions)), inline(always))]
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
        self.execute(dest)
    }

    /// Everything that can fail comes before the kernel, which is the first to change a value.
    #[cfg_attr(not(any(target_os = "none", debug_assertions)), inline(always))]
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
        let (backend, output) = (ctx.backend_of(region), region.operand(dest.pattern()));
        // SAFETY: `validate` and the operation's own method checked the operands, all of which now
        // have their bytes, and no input is clobbered. A user's operation comes through `output`,
        // so its inputs are locked and its output is new, and zeroed just above.
        unsafe { backend.launch(&self.operation.routine, &self.params, operands, output)? };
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

#[cold]
fn wrong_count(inputs: usize) -> Error {
    error!(Argument, "an operation takes 1 to 6 inputs, not {}", inputs)
}

#[cold]
fn dtypes_differ(a: DType, b: DType) -> Error {
    error!(DType, "dtypes {} and {} differ: cast one", a, b)
}
