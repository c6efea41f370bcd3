//! Collections of nodes that are threaded through the nodes, and so need no memory.
//!
//! A collection owns a count on each of its nodes, so it must be emptied before it is dropped. A
//! node is in at most one.

use crate::context::cells::{Counted, Link, Optional};
use crate::context::records::Node;

/// Gives the youngest node first. It is a skew heap: logarithmic time a node, amortised.
#[derive(Default)]
pub(super) struct Heap(Option<Counted<Node>>);

impl Heap {
    pub fn push(&mut self, node: Counted<Node>) {
        self.0 = merge(self.0.take(), Some(node));
    }

    pub fn pop(&mut self) -> Option<Counted<Node>> {
        let top = self.0.take()?;
        self.0 = merge(top.left.take(), top.right.take());
        Some(top)
    }
}

/// Walks down the right sides of both heaps, and hangs what it passes on the left.
#[inline(never)]
fn merge(mut a: Option<Counted<Node>>, mut b: Option<Counted<Node>>) -> Option<Counted<Node>> {
    let (root, mut last) = (Optional::none(), None::<Link<Node>>);
    loop {
        if let Some(other) = &b
            && a.as_ref().is_none_or(|a| other.stamp > a.stamp)
        {
            (a, b) = (b, a);
        }
        let younger = a.as_ref().map(Counted::link);
        last.as_ref().map_or(&root, |parent| &parent.left).put(a);
        let (Some(younger), Some(_)) = (younger, &b) else {
            return root.into_inner();
        };
        a = younger.right.take();
        younger.right.put(younger.left.take());
        last = Some(younger);
    }
}

/// Last in, first out.
#[derive(Default)]
pub(super) struct Stack(Option<Counted<Node>>);

impl Stack {
    pub fn push(&mut self, node: Counted<Node>) {
        node.left.put(self.0.take());
        self.0 = Some(node);
    }

    pub fn top(&self) -> Option<Link<Node>> {
        self.0.as_ref().map(Counted::link)
    }

    pub fn pop(&mut self) -> Option<Counted<Node>> {
        let top = self.0.take()?;
        self.0 = top.left.take();
        Some(top)
    }
}
