//! What can be known of one view or one task, without the rest of the program.

use demitasse_core::device::{Kind, Map, Window};
use demitasse_core::pattern::{Pattern, Rebaser};

use crate::code::{Op, Task, View};

impl View {
    /// Whether the two may share an element.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.buffer == other.buffer && self.pattern.may_overlap(&other.pattern)
    }

    /// Whether they are the same elements, index for index.
    pub fn coincides(&self, other: &Self) -> bool {
        self.buffer == other.buffer
            && self.pattern.offset() == other.pattern.offset()
            && is_laid_out_alike(&self.pattern, &other.pattern)
    }

    /// Whether this surely has every element of `other`.
    pub fn covers(&self, other: &Self) -> bool {
        let (outer, inner) = (&self.pattern, &other.pattern);
        self.buffer == other.buffer
            && outer.min_index() <= inner.min_index()
            && inner.max_index() <= outer.max_index()
            && (outer.is_compact() || other.carried(self, self).is_some())
    }

    /// The view that picks from `to` what this one picks from `from`, if there is one.
    pub fn carried(&self, from: &Self, to: &Self) -> Option<Self> {
        let rebaser = Rebaser::new(&from.pattern, &to.pattern).ok()?;
        Some(to.with(rebaser.rebase(&self.pattern).ok()?))
    }

    /// Other elements of the same buffer.
    pub fn with(&self, pattern: Pattern) -> Self {
        Self { pattern, ..*self }
    }
}

/// Whether the patterns differ at most in their offsets, and in leading dims of 1.
pub(crate) fn is_laid_out_alike(a: &Pattern, b: &Pattern) -> bool {
    a.same_padded_dims(b) && a.padded_strides() == b.padded_strides()
}

/// One of a task's scalars, on floats: a fixed number, or the place of its formula.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Number {
    Fixed(f64),
    Varying(usize),
}

impl Number {
    pub const ONE: Self = Self::Fixed(1.0);
}

/// The places of a sum's scalars, in `α·Σa·b + β·c`.
pub(crate) const ALPHA: usize = 0;
pub(crate) const BETA: usize = 1;

impl Task {
    pub fn number(&self, place: usize) -> Number {
        self.varying[place].map_or(Number::Fixed(self.params.float(place)), Number::Varying)
    }

    pub fn set_number(&mut self, place: usize, number: Number) {
        let (value, formula) = match number {
            Number::Fixed(value) => (value, None),
            Number::Varying(formula) => (0.0, Some(formula)),
        };
        self.params = self.params.with_float(place, value);
        self.varying[place] = formula;
    }

    pub fn reads(&self, view: &View) -> bool {
        self.inputs.iter().any(|input| input.overlaps(view))
    }

    pub fn writes(&self, view: &View) -> bool {
        self.written().is_some_and(|output| output.overlaps(view))
    }

    /// Whether its output is a function of its operands, and all that it does. Nothing is known of
    /// a user's kernel, which may for instance draw numbers from a generator of its own.
    pub fn is_pure(&self) -> bool {
        matches!(self.op, Op::Kernel(kernel) if !kernel.is_users())
    }

    /// Whether it can end a replay with an error.
    pub fn can_fail(&self) -> bool {
        !self.is_pure() || self.is_check()
    }

    /// The number of factors of a sum of products. One more input is its addend.
    pub fn factors(&self) -> Option<usize> {
        match self.kind() {
            Kind::AddTo => Some(1),
            Kind::AddProduct | Kind::MatMul => Some(2),
            _ => None,
        }
    }

    /// For a convolution, the raxis of its output's channels.
    pub fn channel_raxis(&self) -> Option<usize> {
        let is_conv = matches!(
            self.kind(),
            Kind::Window(Window::Conv)
                | Kind::PaddedWindow(Window::Conv)
                | Kind::NarrowWeight(Window::Conv)
        );
        is_conv.then(|| self.inputs[1].pattern.rank() - 2)
    }

    /// Whether it is the forward pass of a pooling.
    pub fn is_pool(&self) -> bool {
        let (Kind::Window(window) | Kind::PaddedWindow(window)) = self.kind() else {
            return false;
        };
        matches!(window, Window::MaxPool | Window::AvgPool)
    }

    /// Whether each element of the output depends only on the same element of each input.
    pub fn is_elementwise(&self) -> bool {
        let fits = |input: &View| self.output.pattern.dims_geq(&input.pattern);
        match self.kind() {
            // These depend on the element's place too.
            Kind::Map(Map::Arange | Map::Uniform | Map::Normal | Map::Dropout) => false,
            Kind::Fill | Kind::Copy | Kind::Map(_) => true,
            Kind::AddTo | Kind::AddProduct => self.inputs.iter().all(fits),
            _ => false,
        }
    }

    /// Whether an input may be the very elements of the output.
    pub fn may_overwrite(&self, input: usize) -> bool {
        match self.op {
            Op::Kernel(kernel) => kernel.in_place(input),
            Op::Check(_) => true,
        }
    }

    /// Whether its kernel takes the output as a slice from index 0, in a buffer of its own.
    pub fn wants_own_buffer(&self) -> bool {
        matches!(self.op, Op::Kernel(kernel) if kernel.wants_zeros())
    }

    /// Whether no input is overwritten before it is read, as every kernel requires.
    pub fn is_sound(&self) -> bool {
        let is_safe = |(place, input): (usize, &View)| match input.buffer == self.output.buffer {
            false => true,
            true if self.wants_own_buffer() => false,
            true if input.coincides(&self.output) => self.may_overwrite(place),
            true => !input.overlaps(&self.output),
        };
        self.inputs.iter().enumerate().all(is_safe)
    }

    /// This task on other views of the same dims, if its kernel takes them and is no slower there.
    pub fn on(&self, inputs: Vec<View>, output: View) -> Option<Self> {
        let moved = Self {
            inputs,
            output,
            ..*self
        };
        let pairs = || self.views().zip(moved.views());
        // The addend of other kinds can only be the output itself.
        let may_part = self.is_elementwise() || self.factors().is_some();
        let is_parted =
            pairs().any(|(old, new)| old.coincides(&self.output) && !new.coincides(&output));
        let is_taken = pairs().all(|(old, new)| self.takes(&old.pattern, &new.pattern))
            && (!self.wants_own_buffer() || output.pattern == self.output.pattern);
        (is_taken && (may_part || !is_parted) && moved.is_sound()).then_some(moved)
    }

    /// Whether a pattern is a convolution's results with a row of channels for each position. Those
    /// rows may lie apart, as in one part of a concatenation.
    fn has_channels_last(&self, pattern: &Pattern) -> bool {
        let is_last = |raxis| pattern.padded_strides().iter().rev().nth(raxis) == Some(&1);
        self.channel_raxis().is_some_and(is_last)
            && !pattern.is_contiguous()
            && pattern.canonical().rank() <= 2
    }

    fn takes(&self, old: &Pattern, new: &Pattern) -> bool {
        let has_dense_rows = new.reduced_in_order().strides().last() == Some(&1);
        is_laid_out_alike(old, new)
            || self.is_elementwise()
            || (*old == self.output.pattern
                && self.has_channels_last(old)
                && self.has_channels_last(new))
            || match self.kind() {
                Kind::AddTo | Kind::AddProduct | Kind::MatMul => has_dense_rows,
                Kind::Custom | Kind::Quantized(_) | Kind::Levels(_) | Kind::ArgSort => false,
                _ => new.is_contiguous(),
            }
    }
}

/// Whether a pattern has dim 1 on every raxis but this one.
pub(crate) fn varies_only_along(pattern: &Pattern, raxis: usize) -> bool {
    pattern.padded_dims().iter().rev().nth(raxis) == Some(&pattern.numel())
}
