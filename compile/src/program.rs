//! The [`Program`]: recording one, replaying it, and changing its code.

use std::cell::{OnceCell, RefCell};
use std::sync::Arc;

use demitasse_core::error::named;
use demitasse_core::{Context, Result, Tensor};
use demitasse_nn::Module;
use demitasse_nn::optim::Replayable;

use crate::capture::{Captured, Tracer, capture};
use crate::code::{BufferId, Code, Role};
use crate::layout::Layout;
use crate::owners::{Numbers, Owners, bytes_of};
use crate::replay::Ready;
use crate::{drawing, listing};

/// A step as a flat list of tasks on buffers, which can be run again and again.
///
/// `Display` lists the buffers and the tasks. The [crate's page](crate) has an example.
pub struct Program<'c> {
    tracer: Tracer<'c>,
    code: Code,
    owners: Owners<'c>,
    numbers: Numbers,
    layout: OnceCell<Layout>,
    /// Its memory, once it has taken that.
    ready: RefCell<Option<Ready<'c>>>,
}

impl<'c> Program<'c> {
    /// As [`capture`](Self::capture), with just the tasks that the step ran. It takes its memory at the
    /// first replay.
    pub fn record<O: Replayable<'c>, R: IntoIterator<Item = Tensor<'c>>>(
        ctx: &'c Context<'c>,
        model: &(impl Module<'c> + ?Sized),
        optimizers: &mut O,
        inputs: &[&Tensor<'c>],
        step: impl Fn(&mut O, &[Tensor<'c>]) -> Result<R>,
    ) -> Result<Self> {
        let step = |optimizers: &mut O, inputs: &[Tensor<'c>]| {
            Ok(step(optimizers, inputs)?.into_iter().collect())
        };
        let Captured {
            code,
            device,
            owners,
        } = capture(ctx, &model, optimizers, inputs, &step)?;
        let mut numbers = Numbers::new(&code);
        numbers.read(&code, &owners.stepped, &model, optimizers)?;
        Ok(Self {
            tracer: Tracer { ctx, device },
            code,
            owners,
            numbers,
            layout: OnceCell::new(),
            ready: RefCell::new(None),
        })
    }

    /// Does what calling the step would do, and gives its outputs. They are untracked, and the next
    /// replay overwrites them.
    ///
    /// `model` and `optimizers` are those of the capture, and `inputs` have the same dims and dtypes.
    /// If a tensor has been replaced since, or the step would now take another course, that is an error
    /// which changes nothing.
    pub fn replay(
        &mut self,
        model: &(impl Module<'c> + ?Sized),
        optimizers: &mut impl Replayable<'c>,
        inputs: &[&Tensor<'c>],
    ) -> Result<&[Tensor<'c>]> {
        self.replay_erased(&model, optimizers, inputs)
    }

    fn replay_erased(
        &mut self,
        model: &dyn Module<'c>,
        optimizers: &mut dyn Replayable<'c>,
        inputs: &[&Tensor<'c>],
    ) -> Result<&[Tensor<'c>]> {
        named(&"replay", || {
            crate::replay::check(
                self.tracer,
                &self.code,
                &mut self.owners,
                (model, optimizers),
                inputs,
            )?;
            self.numbers
                .read(&self.code, &self.owners.stepped, model, optimizers)?;
            self.prepare()
        })?;
        let (code, owners) = (&self.code, &self.owners);
        let ready = self.ready.get_mut().as_mut().expect("it has been prepared");
        self.numbers.evaluate(code);
        named(&"replay", || {
            ready.making_room(|it| it.bind(code, owners, inputs))
        })?;
        let outcome = ready.run(code, &self.numbers.formulas);
        owners.clear_gradients(outcome.is_ok());
        self.numbers
            .advance(code, model, optimizers, outcome.is_ok())?;
        ready.grow_scratch(self.layout.get_mut().expect("it has been prepared"));
        outcome.map(|()| ready.outputs())
    }

    /// The size of its one block of work memory. That holds every value but the inputs, the outputs,
    /// the constants, and what outlives the step.
    pub fn work_bytes(&self) -> usize {
        self.layout().bytes
    }

    /// How many tasks a replay runs.
    pub fn task_count(&self) -> usize {
        self.code.tasks.len()
    }

    /// A picture of the work memory over time, as an SVG document.
    pub fn memory_svg(&self) -> String {
        drawing::memory_svg(&self.code, self.layout())
    }

    /// Keeps in work memory the gradients that each replay makes afresh. Parameters then have none
    /// after a replay, as if the step ended with `zero_grad`.
    pub fn discard_gradients(&mut self) {
        for gradient in self.owners.gradients.iter_mut().filter(|it| it.is_replaced) {
            gradient.is_kept = false;
            if let Some(buffer) = gradient.buffer.take() {
                self.code[buffer].role = Role::Work;
            }
        }
        self.forget_memory();
    }

    fn layout(&self) -> &Layout {
        self.layout.get_or_init(|| Layout::of(&self.code))
    }

    /// Takes the memory if it has none, and brings the derived buffers up to date.
    pub(crate) fn prepare(&self) -> Result {
        let mut slot = self.ready.borrow_mut();
        let ready = match &mut *slot {
            Some(ready) => ready,
            None => slot.insert(Ready::new(
                self.tracer,
                &self.code,
                &self.owners,
                self.layout(),
            )?),
        };
        ready.making_room(|it| it.refresh(&self.code, &self.owners, self.layout()))
    }

    fn forget_memory(&mut self) {
        (self.layout, self.ready) = Default::default();
    }
}

impl<'c> Program<'c> {
    pub(crate) fn code(&self) -> &Code {
        &self.code
    }

    /// Changes the code. After an error it is as it was.
    pub(crate) fn rewrite(&mut self, f: impl FnOnce(&mut Code, &Tracer<'c>) -> Result) -> Result {
        let mut code = self.code.clone();
        f(&mut code, &self.tracer)?;
        self.code = code;
        self.forget_memory();
        Ok(())
    }

    /// The bytes that a constant, a derived buffer or a buffer of state now holds.
    pub(crate) fn contents(&self, buffer: BufferId) -> Result<Vec<u8>> {
        if let Role::Constant(bytes) = &self.code[buffer].role {
            return Ok(Arc::as_ref(bytes).to_vec());
        }
        // State was met in the order of its buffers.
        if let Ok(place) = self
            .owners
            .state
            .binary_search_by_key(&buffer, |it| it.buffer)
        {
            return bytes_of(&self.owners.state[place].region);
        }
        if self.code[buffer].role != Role::Derived {
            return Err(demitasse_core::error!(
                Argument,
                "buffer {} holds nothing between replays",
                buffer.0
            ));
        }
        self.prepare()?;
        self.ready
            .borrow()
            .as_ref()
            .expect("it has been prepared")
            .read(&self.code, buffer)
    }

    /// Each buffer of state, with a number that is the same in every program that uses its tensor.
    pub(crate) fn regions(&self) -> impl Iterator<Item = (BufferId, usize)> {
        (self.owners.state.iter()).map(|it| (it.buffer, it.region.id()))
    }

    /// The model's tensors, with their names.
    pub(crate) fn tensors(&self) -> &[(String, Tensor<'c>)] {
        &self.owners.tensors
    }

    /// The variables as they were at the capture, or before the last replay: the bits of an `f64`, or a
    /// generator's state.
    pub(crate) fn variable_values(&self) -> &[u64] {
        &self.numbers.variables
    }
}

impl std::fmt::Display for Program<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        listing::write(f, &self.code, self.layout())
    }
}

impl std::fmt::Debug for Program<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Program")
            .field("tasks", &self.task_count())
            .finish_non_exhaustive()
    }
}
