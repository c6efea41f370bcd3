//! Plays bytes as a program, on the library and on a slow model, and panics where the two differ.
//!
//! A program takes views, writes through them, drops tensors, lends buffers, opens and ends graphs,
//! and runs backward, while allocations fail and the tables run full. After every step each tensor
//! and each stored gradient must equal the model's exactly. The fuzz target `programs` shares this.

mod gradients;
mod model;
mod scalars;
pub mod step;
mod tensors;

use demitasse::autograd::Graph;
use demitasse::prelude::*;
use demitasse::{ErrorKind, Portable};

use crate::rig::{Watched, watched_on};
use scalars::{GraphId, Tape};

const MOST_STEPS: usize = 120;
const MOST_TENSORS: usize = 10;
const TABLE_BYTES: usize = 1 << 20;
/// Small enough to fill with ballast many times in a run.
const TIGHT_TABLE_BYTES: usize = 24 << 10;

/// What a run did, so that a test can tell that its programs are worth playing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub writes: usize,
    pub passes: usize,
    pub nonzero_gradients: usize,
    /// Gradients that have a history themselves.
    pub recorded_gradients: usize,
    pub shortages: usize,
}

#[derive(Clone)]
struct Pair<'c> {
    real: Tensor<'c>,
    model: model::Tensor,
}

struct Open<'c> {
    real: Graph<'c>,
    id: GraphId,
    /// Which entries are gone, and which graphs are connected, is finer than the model knows.
    may_refuse: Vec<ErrorKind>,
}

impl<'c> Open<'c> {
    fn default_of(ctx: &'c Context<'c>) -> Self {
        Self {
            real: ctx.default_graph(),
            id: 0,
            may_refuse: Vec::new(),
        }
    }
}

struct Program<'a, 'c> {
    bytes: std::slice::Iter<'a, u8>,
    steps: usize,
    ctx: &'c Context<'c>,
    storage: &'c Watched,
    is_tight: bool,
    tape: Tape,
    pool: Vec<Pair<'c>>,
    graphs: Vec<Open<'c>>,
    graphs_opened: usize,
    /// Errors that any backward may give from now on.
    may_refuse: Vec<ErrorKind>,
    is_allocation_failing: bool,
    tally: &'a mut Tally,
}

pub fn play(bytes: &[u8], tally: &mut Tally) {
    let is_tight = bytes.first().is_some_and(|byte| byte % 2 == 1);
    let table_bytes = if is_tight {
        TIGHT_TABLE_BYTES
    } else {
        TABLE_BYTES
    };
    watched_on(&Portable, table_bytes, |ctx, storage| {
        ctx.set_defaults(DType::F64);
        let mut program = Program {
            bytes: bytes.get(1..).unwrap_or_default().iter(),
            steps: 0,
            ctx,
            storage,
            is_tight,
            tape: Tape::default(),
            pool: Vec::new(),
            graphs: vec![Open::default_of(ctx)],
            graphs_opened: 1,
            may_refuse: Vec::new(),
            is_allocation_failing: false,
            tally,
        };
        (0..2).for_each(|_| program.open_or_end_graph());
        program.run(MOST_STEPS);
    });
}

impl<'c> Program<'_, 'c> {
    fn below(&mut self, bound: usize) -> usize {
        usize::from(self.bytes.next().copied().unwrap_or(0)) % bound
    }

    fn chance(&mut self, one_in: usize) -> bool {
        self.below(one_in) == one_in - 1
    }

    fn small_number(&mut self) -> f64 {
        [1.0, 0.0, -1.0, 2.0, -2.0, 3.0][self.below(6)]
    }

    /// A tensor of the pool: mostly one that `suits`, and often the newest of those.
    /// Left to chance, few programs would get as far as a gradient.
    fn pick(&mut self, suits: impl Fn(&model::Tensor) -> bool) -> Pair<'c> {
        let mut places = Vec::from_iter(0..self.pool.len());
        places.retain(|&place| suits(&self.pool[place].model));
        let place = match (self.below(8), places.last()) {
            (0, _) | (_, None) => self.below(self.pool.len()),
            (1..4, Some(&newest)) => newest,
            _ => places[self.below(places.len())],
        };
        self.pool[place].clone()
    }

    /// Leaves stay longest, since they show the gradients.
    fn keep(&mut self, real: Tensor<'c>, model: model::Tensor) {
        if self.pool.len() == MOST_TENSORS {
            let oldest_result = self.pool.iter().position(|pair| !pair.model.is_leaf());
            let place = oldest_result.unwrap_or_else(|| self.below(MOST_TENSORS));
            self.pool.remove(place);
        }
        self.pool.push(Pair { real, model });
    }

    fn open_graphs(&self) -> Vec<GraphId> {
        self.graphs.iter().map(|graph| graph.id).collect()
    }

    fn run(&mut self, steps: usize) {
        for _ in 0..steps {
            if self.bytes.len() == 0 || self.steps == MOST_STEPS || !self.tape.is_exact() {
                return;
            }
            self.steps += 1;
            self.tape.recording = self.open_graphs();
            match self.below(20) {
                _ if self.pool.len() < 2 => self.create(),
                0 => self.lend(),
                1 => self.step_in_shortage(),
                2 | 3 => {
                    self.tape.recording.clear();
                    let ctx = self.ctx;
                    ctx.no_grad(|| self.step());
                }
                _ => self.step(),
            }
            self.ctx.check_consistency().unwrap();
            if self.tape.is_exact() {
                self.compare();
            }
        }
    }

    fn step(&mut self) {
        match self.below(24) {
            0 => self.create(),
            1 => self.view(),
            2 => self.detach(),
            3 => {
                let place = self.below(self.pool.len());
                self.pool.remove(place);
            }
            4..=7 => self.compute(),
            8..=12 => self.write(),
            13 => {
                let tensor = self.pick(|_| true);
                self.require_grad(&tensor);
            }
            14 => self.change_leaf(),
            15 => self.open_or_end_graph(),
            16 | 17 => self.take_stored_gradient(),
            18..=20 => self.functional_gradient(),
            _ => self.backward(),
        }
    }

    /// One step during which an allocation fails, or the tables have only a few cells left.
    fn step_in_shortage(&mut self) {
        let (mut ballast, count) = (Vec::new(), self.below(12));
        if self.is_tight {
            ballast.extend(std::iter::from_fn(|| self.ctx.zeros([]).ok()));
            ballast.truncate(ballast.len().saturating_sub(count));
        } else {
            self.storage.fail_nth(count / 2 + 1);
            self.is_allocation_failing = true;
        }
        self.step();
        self.storage.stop_failing();
        self.is_allocation_failing = false;
    }

    fn is_shortage(&self, kind: ErrorKind) -> bool {
        kind == ErrorKind::TablesFull
            || (kind == ErrorKind::OutOfMemory && self.is_allocation_failing)
    }

    /// The library must refuse what the model does, and may refuse the rest only in a shortage.
    #[track_caller]
    fn judge<T>(&mut self, result: Result<T>, is_valid: bool) -> Option<T> {
        match &result {
            Ok(_) => assert!(is_valid, "the library did what the model refuses"),
            Err(error) if self.is_shortage(error.kind()) => self.tally.shortages += 1,
            Err(error) => assert!(
                !is_valid,
                "the library refused what the model does: {error}"
            ),
        }
        result.ok()
    }

    fn compare(&mut self) {
        for Pair { real, model } in self.pool.clone() {
            assert_same(&real, &model);
            if model.base.is_gradient && !model.is_readable() {
                // Whether it is tracked depends on how far the failed pass came.
                continue;
            }
            for graph in &self.graphs {
                assert_eq!(graph.real.tracks(&real), model.is_tracked(graph.id));
                let stored = model.gradient(graph.id);
                assert_eq!(graph.real.is_leaf(&real), stored.is_some());
                let Some(stored) = stored else { continue };
                match graph.real.has_grad(&real) {
                    Ok(true) => graph
                        .real
                        .grad(&real)
                        .iter()
                        .for_each(|real| assert_same(real, &stored)),
                    Ok(false) => assert!(stored.numbers().iter().all(|number| number.value == 0.0)),
                    Err(error) => assert!(!stored.is_readable(), "{error}"),
                }
            }
        }
    }
}

#[track_caller]
fn assert_same(real: &Tensor, model: &model::Tensor) {
    assert_eq!(real.dims(), model.dims);
    let values = model
        .is_readable()
        .then(|| model.numbers().iter().map(|number| number.value).collect());
    let mut read = vec![f64::NAN; real.numel()];
    assert_eq!(real.read_into(&mut read).map(|()| read).ok(), values);
}
