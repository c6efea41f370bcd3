//! Autograd on single numbers, on a tape that only grows: the model that programs are judged by.

use std::collections::BTreeMap;

/// Graphs are numbered by age, and a number is never used twice.
pub type GraphId = usize;
/// An element's node in each graph that it has one in.
pub type History = BTreeMap<GraphId, usize>;

#[derive(Clone, Default)]
pub struct Number {
    pub value: f64,
    pub history: History,
}

impl Number {
    pub fn constant(value: f64) -> Self {
        Self {
            value,
            history: History::new(),
        }
    }
}

#[derive(Default)]
pub struct Tape {
    /// For each node, its arguments' nodes with the derivative along each.
    nodes: Vec<Vec<(usize, Number)>>,
    pub recording: Vec<GraphId>,
    largest: f64,
}

impl Tape {
    /// All values are whole numbers, so that results are exact in any order while they stay small.
    pub fn is_exact(&self) -> bool {
        self.largest < 1e7 && self.nodes.len() < 20_000
    }

    pub fn give_up(&mut self) {
        self.largest = f64::INFINITY;
    }

    pub fn new_node(&mut self, same_as: Option<usize>) -> usize {
        self.nodes.push(
            same_as
                .map(|node| (node, Number::constant(1.0)))
                .into_iter()
                .collect(),
        );
        self.nodes.len() - 1
    }

    fn record(&mut self, value: f64, slopes: &[(&Number, &Number)]) -> Number {
        self.largest = self.largest.max(value.abs());
        let mut result = Number::constant(value);
        for &graph in &self.recording {
            let along = |&(argument, slope): &(&Number, &Number)| {
                Some((*argument.history.get(&graph)?, slope.clone()))
            };
            let arguments: Vec<_> = slopes.iter().filter_map(along).collect();
            if !arguments.is_empty() {
                result.history.insert(graph, self.nodes.len());
                self.nodes.push(arguments);
            }
        }
        result
    }

    pub fn add(&mut self, a: &Number, b: &Number) -> Number {
        let one = Number::constant(1.0);
        self.record(a.value + b.value, &[(a, &one), (b, &one)])
    }

    pub fn mul(&mut self, a: &Number, b: &Number) -> Number {
        self.record(a.value * b.value, &[(a, b), (b, a)])
    }

    /// `2 - x`, whose derivative has yet to be declared.
    pub fn pseudo_exp(&mut self, x: &Number) -> Number {
        self.record(2.0 - x.value, &[(x, &Number::default())])
    }

    pub fn declare_derivative(&mut self, result: &Number, slope: &Number) {
        for &node in result.history.values() {
            self.nodes[node][0].1 = slope.clone();
        }
    }

    /// The gradient of every node that the seeded ones depend on.
    pub fn backward(&mut self, seeds: Vec<(usize, Number)>) -> BTreeMap<usize, Number> {
        let (mut pending, mut done): (BTreeMap<_, _>, _) =
            (seeds.into_iter().collect(), BTreeMap::new());
        while let Some((node, gradient)) = pending.pop_last().filter(|_| self.is_exact()) {
            for (argument, slope) in self.nodes[node].clone() {
                let term = self.mul(&gradient, &slope);
                let sum = self.add(&pending.remove(&argument).unwrap_or_default(), &term);
                pending.insert(argument, sum);
            }
            done.insert(node, gradient);
        }
        done
    }
}
