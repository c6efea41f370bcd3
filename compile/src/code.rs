//! A program as plain data: a flat list of tasks on buffers. It holds no tensor and no address.

use std::sync::Arc;

use demitasse_core::capture::{Formula, Kernel};
use demitasse_core::device::{Kind, Lane, Params};
use demitasse_core::pattern::Pattern;
use demitasse_core::{DType, Error};

/// A place in [`Code::buffers`]. Buffers are never renumbered: one that no task uses takes no memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct BufferId(pub usize);

/// Elements of one dtype, side by side.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Buffer {
    pub dtype: DType,
    pub len: usize,
    pub role: Role,
}

/// Where a buffer's elements come from, and how long they last.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Role {
    /// The caller gives it with each replay, and no task writes it.
    Input,
    /// The caller reads it after a replay. Until a task writes it, it holds anything.
    Output,
    /// A tensor that outlives the step, such as a weight, with its name in the model if it has one.
    /// It is *frozen* if no task writes it, though its owner may do so between replays.
    State(Option<String>),
    /// The stored gradient of the parameter of this name. It outlives the step as state does.
    Gradient(String),
    /// Bytes that the step made on the host, in the machine's order.
    Constant(Arc<[u8]>),
    /// Written only by [`Code::setup`], and kept from replay to replay.
    Derived,
    /// A part of the work memory, from the first task that uses it to the last. Until a task writes
    /// it, it holds anything.
    Work,
}

/// Some elements of a buffer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct View {
    pub buffer: BufferId,
    pub pattern: Pattern,
}

/// What a task does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Op {
    /// Writes every element of the output, as its [`Kind`] says. It reads only its inputs: one that
    /// adds to its output has that among them.
    Kernel(Kernel),
    /// Ends the replay with this error if its one input, a single bool, is true. Its output is that
    /// same view, and stays as it is.
    Check(Error),
}

/// One operation on views.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Task {
    pub op: Op,
    /// Each scalar that [varies](Self::varying) is 0 here.
    pub params: Params,
    /// For each of the three scalars of `params`, its place in [`Code::formulas`] if it changes from
    /// replay to replay.
    pub varying: [Option<usize>; 3],
    pub inputs: Vec<View>,
    pub output: View,
    /// The bytes of scratch that the device took for it.
    pub scratch: usize,
}

/// A number that the host keeps, and reads before each replay.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Variable {
    /// The learning rate of the optimiser at this place.
    Rate { optimizer: usize },
    /// The number, from 1, of the next step of some of an optimiser's parameters. A replay that
    /// succeeds adds 1.
    Steps { optimizer: usize },
    /// The state of the model's generator at this place. A replay moves it on by `draws` numbers.
    Generator { place: usize, draws: u64 },
}

/// What a program computes.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Code {
    pub buffers: Vec<Buffer>,
    /// Each is the whole of a buffer of its own, in C order.
    pub inputs: Vec<View>,
    /// Each is the whole of a buffer of its own, in C order.
    pub outputs: Vec<View>,
    pub variables: Vec<Variable>,
    /// Each uses only the variables, and formulas before it.
    pub formulas: Vec<Formula>,
    /// Computes the derived buffers from constants and frozen state. It runs before the first replay,
    /// and again when state that it reads has been written. It shares no work buffer with `tasks`.
    pub setup: Vec<Task>,
    /// One replay.
    pub tasks: Vec<Task>,
    /// The state that another program of the same firmware writes, and so is not frozen.
    pub shared: Vec<BufferId>,
    /// For each buffer up to some place, whether it is frozen and the device may pack it.
    pub packable: Vec<bool>,
}

impl Buffer {
    pub fn bytes(&self) -> usize {
        self.len * self.dtype.size()
    }
}

impl Task {
    /// A task whose numbers never change.
    pub fn new(kernel: Kernel, params: Params, inputs: Vec<View>, output: View) -> Self {
        Self {
            op: Op::Kernel(kernel),
            params,
            varying: [None; 3],
            inputs,
            output,
            scratch: 0,
        }
    }

    pub fn copy(from: View, to: View) -> Self {
        Self::new(Kernel::COPY, Params::NONE, vec![from], to)
    }

    pub fn zero(output: View) -> Self {
        Self::new(Kernel::FILL, Params::NONE, Vec::new(), output)
    }

    pub fn name(&self) -> &'static str {
        match &self.op {
            Op::Kernel(kernel) => kernel.name(),
            Op::Check(_) => "check",
        }
    }

    /// `Custom` for a task that is known only by its name.
    pub fn kind(&self) -> Kind {
        match &self.op {
            Op::Kernel(kernel) => kernel.kind(),
            Op::Check(_) => Kind::Custom,
        }
    }

    /// Whether it checks a flag, indexes or labels, and so can end a replay with an error.
    pub fn is_check(&self) -> bool {
        matches!(self.op, Op::Check(_))
            || matches!(self.kind(), Kind::Index(_) | Kind::Lane(Lane::CrossEntropy))
    }

    /// Its params, in a form that can be hashed.
    pub fn words(&self) -> [u32; 6] {
        std::array::from_fn(|word| self.params.word(word))
    }

    /// The output, unless this is a check, which writes nothing.
    pub fn written(&self) -> Option<&View> {
        matches!(self.op, Op::Kernel(_)).then_some(&self.output)
    }

    /// The inputs, and then the output.
    pub fn views(&self) -> impl Iterator<Item = &View> {
        self.inputs.iter().chain([&self.output])
    }

    pub fn views_mut(&mut self) -> impl Iterator<Item = &mut View> {
        self.inputs.iter_mut().chain([&mut self.output])
    }
}

impl Code {
    pub fn add_buffer(&mut self, dtype: DType, len: usize, role: Role) -> BufferId {
        self.buffers.push(Buffer { dtype, len, role });
        BufferId(self.buffers.len() - 1)
    }

    /// All of a buffer, as a vector.
    pub fn whole(&self, buffer: BufferId) -> View {
        let pattern = Pattern::contiguous(&[self[buffer].len]).expect("a buffer has elements");
        View { buffer, pattern }
    }

    /// For each buffer, whether a replay writes it, or a program that [shares](Self::shared) it.
    pub fn written(&self) -> Vec<bool> {
        let mut written = vec![false; self.buffers.len()];
        self.shared.iter().for_each(|it| written[it.0] = true);
        for view in self.tasks.iter().filter_map(Task::written) {
            written[view.buffer.0] = true;
        }
        written
    }

    /// For each buffer, the places of the tasks that have it among their `views`, in order and once for
    /// each such view.
    pub fn tasks_by_buffer<'a, V: IntoIterator<Item = &'a View>>(
        &'a self,
        views: impl Fn(&'a Task) -> V,
    ) -> Vec<Vec<usize>> {
        let mut places = vec![Vec::new(); self.buffers.len()];
        for (place, task) in self.tasks.iter().enumerate() {
            for view in views(task) {
                places[view.buffer.0].push(place);
            }
        }
        places
    }
}

impl std::ops::Index<BufferId> for Code {
    type Output = Buffer;

    fn index(&self, id: BufferId) -> &Buffer {
        &self.buffers[id.0]
    }
}

impl std::ops::IndexMut<BufferId> for Code {
    fn index_mut(&mut self, id: BufferId) -> &mut Buffer {
        &mut self.buffers[id.0]
    }
}
