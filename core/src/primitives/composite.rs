//! Runs composite operations, whose work other operations do.
//!
//! An entry on the tape has one output. So where a composite with a rule has several float results,
//! they are packed into one vector, which is that output, and the caller gets views of it.

use crate::context::operation::MAX_RESULTS;
use crate::context::records::GraphSet;
use crate::context::records::{FIRST_RESULT, Origin};
use crate::error::{in_place, named};
use crate::pattern::Pattern;
use crate::{Backprop, Call, Error, ErrorKind, Forward, Result, Tensor, error};

/// The results of one call, from place 0 on.
type Results<'c> = heapless::Vec<Tensor<'c>, MAX_RESULTS>;

impl<'c> Call<'_, 'c> {
    /// Runs a [composite](crate::Operation::composite), and gives its first result. That shares no
    /// memory with the inputs.
    pub fn compose(&self) -> Result<Tensor<'c>> {
        self.compose_all().map(|[first]| first)
    }

    /// As [`compose`](Self::compose), and gives the first `N` results.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// use demitasse::{Operation, Saves};
    ///
    /// static SIN_COS: Operation = Operation::composite("sin_cos", |forward| {
    ///     let angle = forward.input(0)?;
    ///     forward.also(angle.cos()?)?;
    ///     angle.sin()
    /// })
    /// .with_gradient(&[Saves::OUTPUT], |step| {
    ///     step.add_product(&step.result_grad(0)?, &step.result(1)?, 1.0)?;
    ///     step.add_product(&step.result_grad(1)?, &step.result(0)?, -1.0)
    /// });
    ///
    /// let angle = ctx.zeros([])?.require_grad()?;
    /// let [sin, cos] = SIN_COS.call(&[&angle]).compose_all()?;
    /// sin.mul(3)?.add(&cos)?.backward()?;
    /// assert_eq!(angle.grad()?.item::<f32>()?, 3.0);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn compose_all<const N: usize>(&self) -> Result<[Tensor<'c>; N]> {
        named(&self.operation.routine.name, || {
            let mut results = self.results()?;
            results.truncate(N);
            results
                .into_array()
                .map_err(|fewer| no_result(N - 1, fewer.len()))
        })
    }

    /// As [`compose`](Self::compose), for a composite with one result, of these dims and of the
    /// call's [`dtype`](Self::dtype). A device that [fuses](crate::Device::fuses) the operation is
    /// first offered the whole as one task, unless the call is recorded and has no rule.
    pub fn fuse(&self, dims: impl AsRef<[usize]>) -> Result<Tensor<'c>> {
        named(&self.operation.routine.name, || {
            self.fuse_or_compose(in_place(&Pattern::contiguous(dims.as_ref()))?)
        })
    }

    fn fuse_or_compose(&self, pattern: &Pattern) -> Result<Tensor<'c>> {
        let (first, routine) = (self.check_inputs()?, &self.operation.routine);
        let device = first.context().backend_of(&first.0.region).device;
        let is_composite = self.operation.forward.is_some();
        if is_composite && device.fuses(routine.name) && !self.records_its_parts() {
            match self.run(pattern) {
                Err(declined) if declined.kind() == ErrorKind::Unsupported => {}
                outcome => return outcome,
            }
        }
        // A wrong promise would otherwise show only on a device that fuses.
        let (results, dtype) = (self.results()?, self.dtype.unwrap_or(first.dtype()));
        let Ok([result]) = results.into_array() else {
            return Err(error!(
                Argument,
                "a fused kernel gives one result: use compose"
            ));
        };
        if result.dims() != pattern.dims() || result.dtype() != dtype {
            return Err(error!(
                Argument,
                "the result is {} of {}, but the call says {} of {}",
                result.dims(),
                result.dtype(),
                pattern.dims(),
                dtype
            ));
        }
        Ok(result)
    }

    fn recording_graphs(&self) -> GraphSet {
        let each = self.inputs.iter().map(|input| input.recording_graphs());
        each.fold(GraphSet::NONE, |all, graphs| all | graphs)
    }

    /// Whether gradients are to flow through the operations of the forward function.
    fn records_its_parts(&self) -> bool {
        self.operation.rule.is_none() && !self.recording_graphs().is_empty()
    }

    fn results(&self) -> Result<Results<'c>> {
        let ctx = self.check_inputs()?.context();
        if self.records_its_parts() {
            let mut results = self.run_forward()?;
            for result in &mut results {
                if self.inputs.iter().any(|input| input.overlaps(result)) {
                    *result = result.copy()?;
                }
            }
            return Ok(results);
        }
        let mut results = ctx.no_grad(|| self.run_forward_unshared())?;
        let graphs = self.recording_graphs();
        if !graphs.is_empty()
            && let Some(output) = ctx.no_grad(|| pack_floats(&mut results))?
        {
            self.record(&output, graphs, &|| Ok(()))?;
            if results.len() > 1 {
                list_results(&output, &results)?;
            }
        }
        Ok(results)
    }

    fn run_forward(&self) -> Result<Results<'c>> {
        let Some(compose) = self.operation.forward else {
            return Err(error!(Argument, "it is no composite: use output"));
        };
        let mut forward = Forward {
            inputs: self.inputs,
            params: self.params,
            further: Default::default(),
        };
        let first = self.with_inputs_locked(|| compose(&mut forward))?;
        let mut results = Results::new();
        for result in [first]
            .into_iter()
            .chain(forward.further.into_iter().flatten())
        {
            // There is room for the first and all the further ones.
            results.push(result).ok();
        }
        Ok(results)
    }

    /// Makes each result a new base, as a kernel's output is, so that it can be given a history.
    fn run_forward_unshared(&self) -> Result<Results<'c>> {
        let mut results = self.run_forward()?;
        for result in &mut results {
            result.check_in(self.check_inputs()?.context())?;
            *result = result.detach()?;
            let region = result.0.region.link();
            let is_alone = region.count() == 1 && region.origin == Origin::Storage;
            if !(is_alone && result.is_contiguous() && result.numel() == region.len) {
                *result = result.copy()?;
            }
        }
        Ok(results)
    }
}

/// Gives one base that holds all the float results, and makes those results views of it.
fn pack_floats<'c>(results: &mut [Tensor<'c>]) -> Result<Option<Tensor<'c>>> {
    let is_float = |result: &Tensor<'_>| result.dtype().is_float();
    let mut floats = results.iter().filter(|result| is_float(result));
    let Some(first) = floats.next() else {
        return Ok(None);
    };
    let len = floats.fold(first.numel(), |len, next| len.saturating_add(next.numel()));
    if len == first.numel() {
        return Ok(Some(first.clone()));
    }
    let ctx = first.context();
    let vector = ctx.keep(in_place(&Pattern::contiguous(&[len]))?)?;
    let (packed, mut start) = (ctx.new_dense(vector, first.dtype(), first.device())?, 0);
    for result in results.iter_mut().filter(|result| is_float(result)) {
        let part = packed
            .narrow(0, start, result.numel())?
            .view(result.dims())?;
        part.assign(result)?;
        start += part.numel();
        *result = part;
    }
    Ok(Some(packed))
}

/// Tells the new entries of `output` about each result. One that is no float is kept. Of a float
/// only its place in `output` is, on a region that never gets bytes.
fn list_results<'c>(output: &Tensor<'c>, results: &[Tensor<'c>]) -> Result {
    let ctx = output.context();
    let (dtype, device) = (output.dtype(), output.device());
    let empty = ctx.new_region(output.numel(), dtype, device, Origin::Storage)?;
    for track in output.base().tracks() {
        for (slot, result) in (FIRST_RESULT..).zip(results) {
            let region = match result.dtype().is_float() {
                true => empty.link(),
                false => result.0.region.link(),
            };
            ctx.save(&track.node, slot, region, result.0.pattern.link())?;
        }
    }
    Ok(())
}

#[cold]
fn no_result(place: usize, count: usize) -> Error {
    error!(Argument, "there is no result {} among {}", place, count)
}

impl<'c> Backprop<'_, 'c> {
    /// One of a composite's [several results](Forward::also), to be read only. For a float, the
    /// operation's [`Saves`](crate::Saves) must name the output. Any other is always kept.
    pub fn result(&self, place: usize) -> Result<Tensor<'c>> {
        let listed = self.listed_result(place)?;
        match listed.dtype().is_float() {
            true => self.output()?.view_at(listed.0.pattern.link()),
            false => Ok(listed),
        }
    }

    /// The gradient of one of a composite's float [results](Forward::also), to be read only. It is
    /// zero where nothing used that result.
    pub fn result_grad(&self, place: usize) -> Result<Tensor<'c>> {
        let listed = self.listed_result(place)?;
        if !listed.dtype().is_float() {
            return Err(error!(
                DType,
                "only floats have gradients, not {}",
                listed.dtype()
            ));
        }
        self.grad().view_at(listed.0.pattern.link())
    }

    /// What [`list_results`] saved. For a lone result, the gradient has the same pattern and dtype.
    fn listed_result(&self, place: usize) -> Result<Tensor<'c>> {
        let listed = self.node.saved().filter(|saved| saved.slot >= FIRST_RESULT);
        match listed.count() {
            0 if place == 0 => Ok(self.grad().clone()),
            count if place < count => self.unpack(FIRST_RESULT + place as u8),
            count => Err(no_result(place, count.max(1))),
        }
    }
}
