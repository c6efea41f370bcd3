//! Finds the lowest offset at which a block fits among those that have been placed.
//!
//! The search climbs through the placed blocks in order of offset, and steps over each one that is in
//! the way. A recurrence keeps a tall stack of blocks alive, which every new block would climb afresh.
//! So the blocks form a search tree, a treap, in which each subtree remembers the last climb through it
//! and which other blocks would have to make that climb too. Most searches then take a few long steps.

use core::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::count_work;

const NONE: u32 = u32::MAX;

/// A block to place. Times are numbers of notes. Offsets and sizes stop at `u32::MAX`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Item {
    pub(super) born: u32,
    /// The cycle's end for a block of the set-up that stays. Beyond that end for a block of the cycle
    /// that lingers into the next pass.
    pub(super) dies: u32,
    pub(super) size: u32,
    pub(super) align: u32,
    pub(super) offset: u32,
    /// The offset in the best layout so far.
    pub(super) best_offset: u32,
    /// The place in the order of the next layout.
    pub(super) rank: u32,
}

impl Item {
    pub(super) const fn end(&self) -> u32 {
        self.offset.saturating_add(self.size)
    }

    fn rise_to(&mut self, offset: u32) {
        self.offset = offset
            .checked_next_multiple_of(self.align)
            .unwrap_or(u32::MAX);
    }
}

/// Describes the blocks that the same placed blocks are in the way of.
#[derive(Clone, Copy)]
#[repr(C)]
struct Hindered {
    born_from: u32,
    born_before: u32,
    dies_after: u32,
    /// The widest gap below those placed blocks.
    larger_than: u32,
}

impl Hindered {
    const ALL: Self = Self {
        born_from: 0,
        born_before: u32::MAX,
        dies_after: 0,
        larger_than: 0,
    };

    fn and(self, other: Self) -> Self {
        Self {
            born_from: self.born_from.max(other.born_from),
            born_before: self.born_before.min(other.born_before),
            dies_after: self.dies_after.max(other.dies_after),
            larger_than: self.larger_than.max(other.larger_than),
        }
    }

    fn includes(&self, item: &Item) -> bool {
        (self.born_from..self.born_before).contains(&item.born)
            && item.dies > self.dies_after
            && item.size > self.larger_than
    }
}

/// A past climb: no `hindered` block with at least this alignment fits at an offset in `from..to`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Shortcut {
    from: u32,
    to: u32,
    align: u32,
    hindered: Hindered,
}

/// The subtree under the item with the same index.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Node {
    /// Before and after this item, by offset and then by birth.
    children: [u32; 2],
    first_birth: u32,
    last_death: u32,
    highest_end: u32,
    shortcut: Shortcut,
}

// SAFETY: it is `repr(C)`, and made of nothing but `u32`.
unsafe impl Zeroable for Item {}
// SAFETY: for the same reason it has no padding, and any bytes are valid.
unsafe impl Pod for Item {}
// SAFETY: as for `Item`.
unsafe impl Zeroable for Node {}
// SAFETY: as for `Item`.
unsafe impl Pod for Node {}

/// Gives each item in turn the lowest offset where it overlaps none before it that is ever live
/// together with it. There is a node for each item.
pub(super) fn place_in_order(items: &mut [Item], nodes: &mut [Node], cycle: &Range<u32>) {
    let mut tree = Tree {
        items,
        nodes,
        cycle_start: cycle.start,
        period: cycle.end - cycle.start,
    };
    let mut root = NONE;
    for index in 0..tree.items.len() {
        let mut item = Item {
            offset: 0,
            ..tree.items[index]
        };
        tree.climb(root, &mut item);
        tree.items[index] = item;
        root = tree.insert(root, index as u32);
    }
}

struct Tree<'a> {
    items: &'a mut [Item],
    nodes: &'a mut [Node],
    cycle_start: u32,
    period: u32,
}

impl Tree<'_> {
    /// If `item` is ever live together with a block that lives from `born` to `dies`, gives the blocks
    /// that are so for the same reason.
    fn meeting(&self, item: &Item, born: u32, dies: u32) -> Option<Hindered> {
        let within_a_pass = Hindered {
            born_before: dies,
            dies_after: born,
            ..Hindered::ALL
        };
        let while_the_other_lingers = Hindered {
            born_from: self.cycle_start,
            born_before: dies.saturating_sub(self.period),
            ..Hindered::ALL
        };
        let while_the_item_lingers = Hindered {
            dies_after: born.saturating_add(self.period),
            ..Hindered::ALL
        };
        let recurs = born >= self.cycle_start;
        if within_a_pass.includes(item) {
            Some(within_a_pass)
        } else if while_the_other_lingers.includes(item) {
            Some(while_the_other_lingers)
        } else {
            Some(while_the_item_lingers).filter(|those| recurs && those.includes(item))
        }
    }

    /// False only if no block of the subtree can be in the item's way.
    fn may_hinder(&self, node: &Node, item: &Item) -> bool {
        let meets_from = |born| self.meeting(item, born, node.last_death).is_some();
        let spans_cycle_start = (node.first_birth..node.last_death).contains(&self.cycle_start);
        node.highest_end > item.offset
            && (meets_from(node.first_birth) || spans_cycle_start && meets_from(self.cycle_start))
    }

    /// Raises the item over the subtree's blocks that are in its way, and says which other items they
    /// would raise as far.
    fn climb(&mut self, at: u32, item: &mut Item) -> Hindered {
        count_work(1);
        let (from, mut hindered) = (item.offset, Hindered::ALL);
        let node = self.nodes.get(at as usize).copied();
        let Some(node) = node.filter(|node| self.may_hinder(node, item)) else {
            return hindered;
        };
        let known = node.shortcut;
        if (known.from..known.to).contains(&from)
            && item.align >= known.align
            && known.hindered.includes(item)
        {
            item.rise_to(known.to);
            hindered = known.hindered;
        }
        hindered = hindered.and(self.climb(node.children[0], item));
        let other = self.items[at as usize];
        // Otherwise the item has found its gap, as all later blocks start higher still.
        if other.offset < item.end() {
            if other.end() > item.offset
                && let Some(meeting) = self.meeting(item, other.born, other.dies)
            {
                hindered = hindered.and(Hindered {
                    larger_than: other.offset.saturating_sub(item.offset),
                    ..meeting
                });
                item.rise_to(other.end());
            }
            hindered = hindered.and(self.climb(node.children[1], item));
        }
        if item.offset > from {
            self.nodes[at as usize].shortcut = Shortcut {
                from,
                to: item.offset,
                align: item.align,
                hindered,
            };
        }
        hindered
    }

    /// Adds the item `new` to a subtree, and gives that subtree's new root.
    fn insert(&mut self, at: u32, new: u32) -> u32 {
        count_work(1);
        if at == NONE {
            self.nodes[new as usize] = Node {
                children: [NONE; 2],
                ..Node::zeroed()
            };
            return self.summarize(new);
        }
        let key = |index: u32| {
            let item = &self.items[index as usize];
            (item.offset, item.born)
        };
        let side = usize::from(key(new) > key(at));
        let child = self.insert(self.nodes[at as usize].children[side], new);
        if priority(child) < priority(at) {
            self.nodes[at as usize].children[side] = child;
            return self.summarize(at);
        }
        self.nodes[at as usize].children[side] = self.nodes[child as usize].children[1 - side];
        self.nodes[child as usize].children[1 - side] = self.summarize(at);
        self.summarize(child)
    }

    /// Brings a node up to date with its children, and gives its index back.
    fn summarize(&mut self, at: u32) -> u32 {
        let (item, mut node) = (self.items[at as usize], self.nodes[at as usize]);
        (node.first_birth, node.last_death, node.highest_end) = (item.born, item.dies, item.end());
        for child in node.children {
            if let Some(child) = self.nodes.get(child as usize) {
                node.first_birth = node.first_birth.min(child.first_birth);
                node.last_death = node.last_death.max(child.last_death);
                node.highest_end = node.highest_end.max(child.highest_end);
            }
        }
        self.nodes[at as usize] = node;
        at
    }
}

/// A hash of the index. Keeping the greater ones nearer the root balances the tree.
const fn priority(index: u32) -> u32 {
    let mixed = index.wrapping_mul(0x9e37_79b9);
    (mixed ^ mixed >> 15).wrapping_mul(0x85eb_ca6b)
}
