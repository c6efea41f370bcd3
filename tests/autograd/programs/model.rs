//! Tensors as plain lists of the scalar model's numbers.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::{Rc, Weak};

use demitasse::pattern::Pattern;

use super::scalars::{GraphId, History, Number, Tape};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Access {
    #[default]
    Free,
    ReadOnly,
    /// Lent and returned, or a broken gradient.
    None,
}

#[derive(Default)]
pub struct Region {
    values: RefCell<BTreeMap<usize, f64>>,
    bases: RefCell<Vec<Weak<Base>>>,
    pub access: Cell<Access>,
}

#[derive(Default)]
pub struct Base {
    pub region: Rc<Region>,
    /// By place in the region.
    histories: RefCell<BTreeMap<usize, History>>,
    pub tracked: RefCell<BTreeSet<GraphId>>,
    /// For each graph that it is a leaf of, the stored gradient, which uses the same places.
    pub leaves: RefCell<BTreeMap<GraphId, Rc<Base>>>,
    /// How a stored gradient's history is cut into versions is the library's own affair.
    pub is_gradient: bool,
}

impl Base {
    fn new(region: Rc<Region>, places: impl Iterator<Item = usize>, is_gradient: bool) -> Rc<Self> {
        let histories = RefCell::new(places.map(|place| (place, History::new())).collect());
        let base = Rc::new(Self {
            region,
            histories,
            is_gradient,
            ..Self::default()
        });
        base.region.bases.borrow_mut().push(Rc::downgrade(&base));
        base
    }

    pub fn places(&self) -> Vec<usize> {
        self.histories.borrow().keys().copied().collect()
    }

    pub fn number(&self, place: usize) -> Number {
        let value = self
            .region
            .values
            .borrow()
            .get(&place)
            .copied()
            .unwrap_or(0.0);
        Number {
            value,
            history: self.histories.borrow()[&place].clone(),
        }
    }

    /// Changes the history only in the graphs that are recording.
    pub fn set(&self, tape: &Tape, place: usize, number: &Number) {
        self.region.values.borrow_mut().insert(place, number.value);
        let mut histories = self.histories.borrow_mut();
        let history = histories.get_mut(&place).unwrap();
        history.retain(|graph, _| !tape.recording.contains(graph));
        history.extend(
            number
                .history
                .iter()
                .filter(|(graph, _)| tape.recording.contains(graph)),
        );
    }

    /// Gives every element a node of its own in `graph`.
    pub fn new_version(&self, tape: &mut Tape, graph: GraphId) {
        self.tracked.borrow_mut().insert(graph);
        for history in self.histories.borrow_mut().values_mut() {
            history.insert(graph, tape.new_node(history.get(&graph).copied()));
        }
    }

    pub fn has_history_in(&self, graph: GraphId) -> bool {
        self.histories
            .borrow()
            .values()
            .any(|history| history.contains_key(&graph))
    }

    pub fn reset_gradient(&self, graph: GraphId) {
        self.leaves.borrow_mut().insert(
            graph,
            Self::new(Rc::default(), self.places().into_iter(), true),
        );
    }

    pub fn untrack(&self, graph: GraphId) {
        self.tracked.borrow_mut().remove(&graph);
        self.leaves.borrow_mut().remove(&graph);
        for history in self.histories.borrow_mut().values_mut() {
            history.remove(&graph);
        }
    }
}

#[derive(Clone)]
pub struct Tensor {
    pub base: Rc<Base>,
    pub dims: Vec<usize>,
    /// In C order.
    pub places: Vec<usize>,
}

/// The dims that all of `shapes` broadcast to.
pub fn broadcast(shapes: &[&[usize]]) -> Option<Vec<usize>> {
    let rank = shapes.iter().map(|dims| dims.len()).max()?;
    let joint = |raxis: usize| {
        let dims = || {
            shapes
                .iter()
                .filter_map(|dims| dims.iter().rev().nth(raxis).copied())
        };
        dims()
            .max()
            .filter(|&largest| dims().all(|dim| dim == 1 || dim == largest))
    };
    (0..rank).rev().map(joint).collect()
}

impl Tensor {
    pub fn new(dims: &[usize], values: &[f64]) -> Self {
        let places = 0..dims.iter().product();
        let base = Base::new(Rc::default(), places.clone(), false);
        base.region
            .values
            .borrow_mut()
            .extend(values.iter().copied().enumerate());
        Self {
            base,
            dims: dims.to_vec(),
            places: places.collect(),
        }
    }

    /// `view` is a view of the C-order pattern of this tensor's dims.
    pub fn view(&self, view: &Pattern) -> Self {
        let place = |mut rest: usize| {
            let mut at = view.offset() as isize;
            for (dim, stride) in view.dims().iter().zip(view.strides()).rev() {
                at += (rest % dim) as isize * stride;
                rest /= dim;
            }
            self.places[at as usize]
        };
        Self {
            base: self.base.clone(),
            dims: view.dims().to_vec(),
            places: (0..view.numel()).map(place).collect(),
        }
    }

    pub fn detach(&self) -> Self {
        Self {
            base: Base::new(self.base.region.clone(), self.places.iter().copied(), false),
            ..self.clone()
        }
    }

    pub fn gradient(&self, graph: GraphId) -> Option<Self> {
        Some(Self {
            base: self.base.leaves.borrow().get(&graph)?.clone(),
            ..self.clone()
        })
    }

    pub fn numbers(&self) -> Vec<Number> {
        self.places
            .iter()
            .map(|&place| self.base.number(place))
            .collect()
    }

    /// The element that element `i` of a tensor of `joint` dims corresponds to.
    pub fn broadcast_index(&self, joint: &[usize], mut i: usize) -> usize {
        let (mut index, mut step) = (0, 1);
        for (dim, joint) in self.dims.iter().rev().zip(joint.iter().rev()) {
            index += i % joint % dim * step;
            (i, step) = (i / joint, step * dim);
        }
        index
    }

    pub fn is_readable(&self) -> bool {
        self.base.region.access.get() != Access::None
    }

    pub fn is_leaf(&self) -> bool {
        !self.base.leaves.borrow().is_empty()
    }

    pub fn is_tracked(&self, graph: GraphId) -> bool {
        self.base.tracked.borrow().contains(&graph)
    }

    fn recorded_in(&self, tape: &Tape, sources: &[&Self]) -> Vec<GraphId> {
        let is_recorded = |graph: &GraphId| {
            sources
                .iter()
                .chain([&self])
                .any(|tensor| tensor.is_tracked(*graph))
        };
        tape.recording.iter().copied().filter(is_recorded).collect()
    }

    pub fn can_be_written(&self, tape: &Tape, sources: &[&Self], open: &[GraphId]) -> bool {
        let recorded = self.recorded_in(tape, sources);
        let is_leaf = recorded
            .iter()
            .any(|graph| self.base.leaves.borrow().contains_key(graph));
        let is_tracked_sharer = |other: Rc<Base>| {
            !Rc::ptr_eq(&other, &self.base)
                && open
                    .iter()
                    .any(|graph| other.tracked.borrow().contains(graph))
        };
        let is_shared = self
            .base
            .region
            .bases
            .borrow()
            .iter()
            .filter_map(Weak::upgrade)
            .any(is_tracked_sharer);
        self.base.region.access.get() == Access::Free
            && (recorded.is_empty() || !(is_leaf || is_shared))
    }

    pub fn write(&self, tape: &mut Tape, sources: &[&Self], numbers: &[Number]) {
        let recorded = self.recorded_in(tape, sources);
        self.places
            .iter()
            .zip(numbers)
            .for_each(|(&place, number)| self.base.set(tape, place, number));
        recorded
            .into_iter()
            .for_each(|graph| self.base.new_version(tape, graph));
    }
}
