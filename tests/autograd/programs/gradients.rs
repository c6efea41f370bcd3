//! The steps that work on graphs and gradients.

use std::collections::BTreeMap;
use std::rc::Rc;

use demitasse::ErrorKind;
use demitasse::autograd::Backward;
use demitasse::prelude::*;

use super::model::{self, Access};
use super::scalars::Number;
use super::{Open, Pair, Program};

const MOST_GRAPHS: usize = 3;

/// The arguments of a backward pass.
struct Request<'c> {
    graph: usize,
    output: Pair<'c>,
    seed: Option<Pair<'c>>,
    retain: bool,
    create: bool,
}

impl<'c> Request<'c> {
    fn real<'a>(&'a self, graphs: &'a [Open<'c>]) -> Backward<'a, 'c> {
        let pass = Backward::of(&self.output.real).graph(&graphs[self.graph].real);
        let pass = pass.retain_graph(self.retain).create_graph(self.create);
        self.seed
            .as_ref()
            .map_or(pass, |seed| pass.seed(&seed.real))
    }

    fn is_valid(&self) -> bool {
        let output = &self.output.model;
        output.is_readable()
            && self.seed.as_ref().map_or(output.places.len() == 1, |seed| {
                seed.model.dims == output.dims && seed.model.is_readable()
            })
    }
}

impl<'c> Program<'_, 'c> {
    pub(super) fn open_or_end_graph(&mut self) {
        let place = self.below(MOST_GRAPHS);
        if (1..self.graphs.len()).contains(&place) {
            let ended = self.graphs.remove(place).id;
            self.pool
                .iter()
                .for_each(|pair| pair.model.base.untrack(ended));
        } else if self.graphs.len() < MOST_GRAPHS {
            let real = self.ctx.new_graph("inner").unwrap();
            self.graphs.push(Open {
                real,
                id: self.graphs_opened,
                may_refuse: Vec::new(),
            });
            self.graphs_opened += 1;
        }
    }

    pub(super) fn require_grad(&mut self, Pair { real, model }: &Pair<'c>) {
        let graph = self.below(self.graphs.len());
        let id = self.graphs[graph].id;
        if !model.base.is_gradient
            && self
                .judge(self.graphs[graph].real.require_grad(real), true)
                .is_some()
            && !model.is_tracked(id)
        {
            model.base.new_version(&mut self.tape, id);
            model.base.reset_gradient(id);
        }
    }

    pub(super) fn change_leaf(&mut self) {
        let Pair { real, model } = self.operand(model::Tensor::is_leaf);
        let source = self.pick(|source| source.dims == model.dims);
        let (place, kind) = (self.below(self.graphs.len()), self.below(3));
        let (graph, stored) = (&self.graphs[place], model.gradient(self.graphs[place].id));
        match kind {
            0 => {
                graph.real.clear_grad(&real);
                stored.inspect(|_| model.base.reset_gradient(graph.id));
            }
            1 if !model.base.is_gradient => {
                graph.real.untrack(&real);
                model.base.untrack(graph.id);
            }
            _ => {
                let fits = source.model.dims == model.dims && source.model.is_readable();
                let stored = stored.filter(|stored| {
                    fits && stored.can_be_written(&self.tape, &[], &self.open_graphs())
                });
                if let (Some(()), Some(stored)) = (
                    self.judge(graph.real.set_grad(&real, &source.real), stored.is_some()),
                    stored,
                ) {
                    let values: Vec<_> = source
                        .model
                        .numbers()
                        .iter()
                        .map(|number| Number::constant(number.value))
                        .collect();
                    stored.write(&mut self.tape, &[], &values);
                }
            }
        }
    }

    pub(super) fn take_stored_gradient(&mut self) {
        let graph = self.below(self.graphs.len());
        let id = self.graphs[graph].id;
        let Pair { real, model } = self.operand(|model| model.gradient(id).is_some());
        let stored = model.gradient(id).filter(model::Tensor::is_readable);
        if let (Some(real), Some(stored)) = (
            self.judge(self.graphs[graph].real.grad(&real), stored.is_some()),
            stored,
        ) {
            self.keep(real, stored);
        }
    }

    fn some_request(&mut self) -> Option<Request<'c>> {
        // A pass in an older graph closes the younger ones, so those mostly go first.
        let youngest = self
            .graphs
            .iter()
            .rposition(|graph| !graph.may_refuse.contains(&ErrorKind::GraphOrder));
        let graph = youngest
            .filter(|_| !self.chance(3))
            .unwrap_or_else(|| self.below(self.graphs.len()));
        let id = self.graphs[graph].id;
        let output = self.operand(|model| model.is_tracked(id) && model.gradient(id).is_none());
        let seed = match self.below(8) {
            0 => None,
            1 | 2 => Some(self.pick(|seed| seed.dims == output.model.dims)),
            _ => {
                let values: Vec<_> = (0..output.real.numel())
                    .map(|i| (i % 3) as f64 + 1.0)
                    .collect();
                let real = self.judge(self.ctx.from_slice(&values, output.real.dims()), true)?;
                Some(Pair {
                    real,
                    model: model::Tensor::new(&output.model.dims, &values),
                })
            }
        };
        Some(Request {
            graph,
            output,
            seed,
            retain: !self.chance(3),
            create: self.chance(2),
        })
    }

    /// Judges a pass, and if it ran gives the model's gradient of every node.
    fn judge_pass<T>(
        &mut self,
        request: &Request<'c>,
        result: Result<T>,
        is_valid: bool,
    ) -> Option<(T, BTreeMap<usize, Number>)> {
        let graph = &self.graphs[request.graph];
        let (id, allowed) = (graph.id, [&graph.may_refuse[..], &self.may_refuse].concat());
        let is_excused = result
            .as_ref()
            .is_err_and(|error| allowed.contains(&error.kind()));
        if !request.retain && !request.create {
            self.graphs[request.graph]
                .may_refuse
                .push(ErrorKind::GraphFreed);
        }
        self.graphs[request.graph + 1..]
            .iter_mut()
            .for_each(|younger| younger.may_refuse.push(ErrorKind::GraphOrder));
        let result = self.judge(result, is_valid && !is_excused)?;

        self.tape.recording.retain(|&graph| graph < id);
        self.tape.recording.extend(request.create.then_some(id));
        let seeds = request
            .seed
            .as_ref()
            .map_or(vec![Number::constant(1.0)], |seed| seed.model.numbers());
        let nodes = request
            .output
            .model
            .numbers()
            .into_iter()
            .map(|number| number.history.get(&id).copied());
        let seeds = nodes
            .zip(seeds)
            .filter_map(|(node, seed)| Some((node?, self.tape.add(&seed, &Number::default()))))
            .collect();
        self.tally.passes += 1;
        Some((result, self.tape.backward(seeds)))
    }

    /// Whether a gradient is tracked is the library's choice, unless it has a history.
    fn adopt_tracking(&mut self, real: &Tensor<'c>, model: &model::Base) {
        for graph in &self.graphs {
            if graph.real.tracks(real) {
                self.tally.recorded_gradients += usize::from(model.has_history_in(graph.id));
                model.new_version(&mut self.tape, graph.id);
            } else if self.tape.is_exact() {
                assert!(
                    !model.has_history_in(graph.id),
                    "a gradient lost its history"
                );
            }
        }
    }

    pub(super) fn backward(&mut self) {
        let Some(request) = self.some_request() else {
            return;
        };
        let id = self.graphs[request.graph].id;
        let mut leaves: Vec<Pair> = Vec::new();
        for pair in self
            .pool
            .iter()
            .filter(|pair| pair.model.gradient(id).is_some())
        {
            if !leaves
                .iter()
                .any(|leaf| Rc::ptr_eq(&leaf.model.base, &pair.model.base))
            {
                leaves.push(pair.clone());
            }
        }
        let result = request.real(&self.graphs).run();
        let outcome = self.judge_pass(
            &request,
            result,
            request.is_valid() && request.output.model.is_tracked(id),
        );

        for Pair { real, model } in leaves {
            let (graph, stored) = (
                &self.graphs[request.graph].real,
                model.gradient(id).unwrap().base,
            );
            let Some(((), gradients)) = &outcome else {
                if graph.has_grad(&real).is_err() {
                    stored.region.access.set(Access::None);
                }
                continue;
            };
            for place in model.base.places() {
                if let Some(gradient) = gradients.get(&model.base.number(place).history[&id]) {
                    let sum = self.tape.add(&stored.number(place), gradient);
                    stored.set(&self.tape, place, &sum);
                    self.tally.nonzero_gradients += usize::from(gradient.value != 0.0);
                }
            }
            match graph.grad(&real) {
                Ok(real) => self.adopt_tracking(&real, &stored),
                // With no room for the handle the model cannot follow, so the program ends.
                Err(error) if self.is_shortage(error.kind()) => self.tape.give_up(),
                Err(_) => assert!(stored.region.access.get() == Access::None),
            }
        }
        if outcome.is_none() {
            self.may_refuse.push(ErrorKind::BrokenGradient);
        }
    }

    pub(super) fn functional_gradient(&mut self) {
        let Some(request) = self.some_request() else {
            return;
        };
        let id = self.graphs[request.graph].id;
        let inputs = [
            self.operand(|model| model.gradient(id).is_some()),
            self.operand(|model| model.is_tracked(id) && !model.base.is_gradient),
        ];
        if inputs.iter().any(|input| input.model.base.is_gradient) {
            return;
        }
        let result = request
            .real(&self.graphs)
            .grad([&inputs[0].real, &inputs[1].real]);
        let is_valid = request.is_valid() && inputs.iter().all(|input| input.model.is_tracked(id));
        let is_paused = self.tape.recording.is_empty();
        let Some((results, gradients)) = self.judge_pass(&request, result, is_valid) else {
            return;
        };
        if is_paused {
            self.tape.recording.clear();
        }
        for (real, Pair { model: input, .. }) in results.iter().zip(&inputs) {
            // A copy has a base of its own, whose layout the model knows.
            let Some(real) = self.judge(real.copy(), true) else {
                return;
            };
            let result = model::Tensor::new(&input.dims, &[]);
            for (place, number) in input.numbers().iter().enumerate() {
                result.base.set(
                    &self.tape,
                    place,
                    &gradients
                        .get(&number.history[&id])
                        .cloned()
                        .unwrap_or_default(),
                );
            }
            self.adopt_tracking(&real, &result.base);
            self.keep(real, result);
        }
    }
}
