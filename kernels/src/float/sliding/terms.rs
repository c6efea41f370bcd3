//! The loops that a sum runs over, and how a long sum is cut into blocks.

use crate::float::loops::{Loop, Offsets};

/// The most terms that are added one after another.
pub(super) const BLOCK: usize = 128;

/// One loop of a [`Block`], with its steps in the two factors.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    pub len: usize,
    pub a: isize,
    pub b: isize,
}

/// Three nested loops of at most [`BLOCK`] terms in all, innermost first. Each outer step counts from
/// the end of the loop inside it, so that a micro-kernel only moves its pointers on.
pub(super) type Block = [Terms; 3];

/// The block of the first `lens` iterations of each loop.
#[inline(always)]
pub(super) fn block([inner, middle, outer]: &[Loop; 3], lens: [usize; 3]) -> Block {
    let terms = |len, each: &Loop, inside_len: usize, inside: &Loop| {
        let step = each.step.advanced(inside_len.wrapping_neg(), inside.step);
        let (a, b) = (step.a, step.b);
        Terms { len, a, b }
    };
    [
        terms(lens[0], inner, 0, inner),
        terms(lens[1], middle, lens[0], inner),
        terms(lens[2], outer, lens[1], middle),
    ]
}

/// Visits blocks that hold each term once, with their offsets in the two factors.
#[inline(never)]
pub(super) fn for_each_block(loops: &[Loop; 3], visit: &mut dyn FnMut(isize, isize, &Block)) {
    let [inner, middle, outer] = loops;
    let most_inner = inner.len.clamp(1, BLOCK);
    let most_middle = middle.len.clamp(1, BLOCK / most_inner);
    let most_outer = BLOCK / (most_inner * most_middle);
    let (mut i, mut j, mut k) = (0, 0, 0);
    while i < inner.len && k < outer.len {
        let at = Offsets::ZERO.advanced(i, inner.step);
        let at = at.advanced(j, middle.step).advanced(k, outer.step);
        let lens = [
            most_inner.min(inner.len - i),
            most_middle.min(middle.len - j),
            most_outer.min(outer.len - k),
        ];
        visit(at.a, at.b, &block(loops, lens));
        i += most_inner;
        if i >= inner.len {
            (i, j) = (0, j + most_middle);
        }
        if j >= middle.len {
            (j, k) = (0, k + most_outer);
        }
    }
}
