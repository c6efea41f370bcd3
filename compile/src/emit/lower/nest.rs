//! Loops over strided operands, as text.

use demitasse_core::MAX_INPUTS;
use demitasse_core::device::StridedLoop;
use demitasse_core::pattern::{MAX_AXES, Pattern};

use crate::emit::text::put;

/// An axis that some operands share: its dim, and the stride of each.
pub(super) type Loop = StridedLoop<{ MAX_INPUTS + 1 }>;

/// Loops within each other, the outermost first. Their counters are a letter and their depth.
pub(super) struct Nest {
    letter: char,
    pub loops: Vec<Loop>,
}

/// The padded axes of patterns that broadcast together.
pub(super) fn axes<'a>(patterns: impl IntoIterator<Item = &'a Pattern>) -> Vec<Loop> {
    let mut axes = vec![Loop::ONCE; MAX_AXES];
    for (operand, pattern) in patterns.into_iter().enumerate() {
        for (place, axis) in axes.iter_mut().enumerate() {
            axis.len = axis.len.max(pattern.padded_dims()[place]);
            axis.strides[operand] = pattern.padded_strides()[place];
        }
    }
    axes
}

impl Nest {
    /// Drops the axes of one element, and merges each that continues the one inside it. Unlike core's
    /// nests it keeps their order and their direction, on which the rounding of a sum depends.
    pub fn new(letter: char, axes: impl IntoIterator<Item = Loop>) -> Self {
        let mut loops: Vec<Loop> = Vec::new();
        for mut inner in axes.into_iter().filter(|axis| axis.len > 1) {
            match loops.last_mut() {
                Some(outer) if inner.absorb(outer) => *outer = inner,
                _ => loops.push(inner),
            }
        }
        Self { letter, loops }
    }

    pub fn iterations(&self) -> usize {
        self.loops.iter().map(|each| each.len).product()
    }

    pub fn around(&self, body: &str) -> String {
        let mut text = String::new();
        for (depth, each) in self.loops.iter().enumerate() {
            put!(
                text,
                "for {}{depth} in 0..{}_isize {{",
                self.letter,
                each.len
            );
        }
        // A body may declare names, which must end with it.
        match self.loops.len() {
            0 if body.contains("let ") => format!("{{\n{}\n}}\n", body.trim_end()),
            depth => format!("{text}{}\n{}", body.trim_end(), "}\n".repeat(depth)),
        }
    }
}

/// The offset of an operand's element, within all of these nests.
pub(super) fn index(nests: &[&Nest], operand: usize) -> String {
    let terms = nests.iter().flat_map(|nest| {
        let loops = nest.loops.iter().enumerate();
        loops.map(|(depth, each)| (format!("{}{depth}", nest.letter), each.strides[operand]))
    });
    offset(terms)
}

/// The sum of some counters, each times its stride.
pub(super) fn offset<S: AsRef<str>>(terms: impl IntoIterator<Item = (S, isize)>) -> String {
    let terms = Vec::from_iter(
        terms
            .into_iter()
            .filter_map(|(counter, stride)| match stride {
                0 => None,
                1 => Some(counter.as_ref().to_owned()),
                _ => Some(format!("{} * {stride}", counter.as_ref())),
            }),
    );
    if terms.is_empty() {
        "0".into()
    } else {
        terms.join(" + ")
    }
}
