//! The names that a file and a module do not share, with near matches, for an error.

use core::fmt;
use std::collections::HashMap;
use std::string::String;
use std::vec::Vec;

use demitasse_nn::Module;

use super::Source;
use super::matching::{Origin, each_unused};
use crate::Result;
use crate::modules::each_numbered;
use crate::text::joined;

/// How many missing names are compared by spelling with every unused one. A limit keeps the error
/// linear in the size of the model.
const SPELLING_SEARCHES: usize = 16;

/// Longer names are not compared by spelling, which costs the product of their lengths.
const LONGEST_COMPARED: usize = 128;

/// The share of its characters that a misspelt name has right.
const LEAST_SIMILARITY: f64 = 0.6;

/// The most parts that a prefix can have.
const DEEPEST_PREFIX: usize = 8;

pub(crate) struct Mismatch {
    pub missing: Vec<String>,
    /// For each missing name, an unused one of the file that is like it.
    near: Vec<Option<String>>,
    /// Empty unless the load was strict.
    pub unexpected: Vec<String>,
}

impl Mismatch {
    pub(super) fn new(
        source: &impl Source,
        module: &dyn Module<'_>,
        origins: &[Origin],
    ) -> Result<Self> {
        let (mut missing, mut unused) = (Vec::new(), Vec::new());
        each_numbered(module, &mut |place, name, _| {
            if origins.get(place) == Some(&Origin::Missing) {
                missing.push(joined(name));
            }
            Ok(())
        })?;
        each_unused(source, origins, &mut |name| {
            unused.push(joined(name));
            Ok(())
        })?;
        Ok(Self {
            near: near_matches(&missing, &unused),
            missing,
            unexpected: if source.is_strict() {
                unused
            } else {
                Vec::new()
            },
        })
    }
}

/// A name, and then what is left as each of its first parts is taken away.
fn tails(name: &str) -> impl Iterator<Item = &str> {
    core::iter::successors(Some(name), |tail| Some(tail.split_once('.')?.1))
        .take(1 + DEEPEST_PREFIX)
}

/// Prefers a name that differs only by a prefix, and then the most similar spelling.
fn near_matches(missing: &[String], unused: &[String]) -> Vec<Option<String>> {
    // For each tail, the shortest name that has it.
    let mut by_tail = HashMap::<&str, &String>::new();
    for name in unused {
        for tail in tails(name) {
            let shortest = by_tail.entry(tail).or_insert(name);
            if name.len() < shortest.len() {
                *shortest = name;
            }
        }
    }
    let mut searches = 0..SPELLING_SEARCHES;
    let near = missing.iter().map(|name| {
        let by_prefix = tails(name).find_map(|tail| {
            let found = *by_tail.get(tail)?;
            (tail == name || found == tail).then_some(found)
        });
        by_prefix.or_else(|| searches.next().and_then(|_| by_spelling(name, unused)))
    });
    near.map(Option::<&String>::cloned).collect()
}

fn by_spelling<'a>(name: &str, unused: &'a [String]) -> Option<&'a String> {
    let compared = (unused.iter()).filter(|other| name.len().max(other.len()) <= LONGEST_COMPARED);
    compared
        .map(|other| (strsim::normalized_levenshtein(name, other), other))
        .filter(|(similarity, _)| *similarity >= LEAST_SIMILARITY)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, other)| other)
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, near) in self.missing.iter().zip(&self.near) {
            write!(f, "\n  not in the file: {name:?}")?;
            if let Some(near) = near {
                write!(f, ", but it has {near:?}")?;
            }
        }
        for name in &self.unexpected {
            write!(f, "\n  not in the module: {name:?}")?;
        }
        if self.near.iter().any(Option::is_some) {
            f.write_str(
                "\n  Checkpoint has strip_prefix, rename and ignore for names that differ",
            )?;
        }
        Ok(())
    }
}
