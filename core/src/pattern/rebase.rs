//! Carrying a view of one pattern over to another of the same dims.
//!
//! One step along each axis of the view gives the only strides that the answer can have. The rest
//! of the work is to prove them right for every element, without visiting each.

use super::arithmetic::{advance, div, div_rem, gcd};
use super::refusal::refuse;
use super::{Joint, MAX_AXES, Pattern, first_slot};
use crate::Result;
use crate::platform::PATTERN_SHORTCUTS;

/// Maps views of one pattern to the same views of another, as from a tensor to its gradient.
///
/// ```
/// use demitasse_core::{ErrorKind, pattern::{Pattern, Rebaser}};
///
/// let data = Pattern::new(&[2, 5], &[6, 1], 0)?;
/// let rebaser = Rebaser::new(&data, &data.compacted())?;
/// let even_columns = data.slice(1, 0, 5, 2)?;
/// assert_eq!(rebaser.rebase(&even_columns)?.to_string(), "[2, 3]/[5, 2]");
///
/// // These six elements are evenly spaced only while the rows have their gap.
/// let flat = even_columns.view(&[6])?;
/// assert_eq!(rebaser.rebase(&flat).unwrap_err().kind(), ErrorKind::NoView);
/// # Ok::<(), demitasse_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "PatternRebaser")]
pub struct Rebaser {
    joint: Joint<2>,
}

/// An index in each loop of the rebaser's joint.
type Index = [usize; MAX_AXES];

/// Some of a view's elements: all that `dims` reach from the one at `corner`, by its strides.
#[derive(Clone, Copy)]
struct Subview {
    dims: [usize; MAX_AXES],
    corner: usize,
    /// Where the answer puts the corner.
    image: usize,
}

impl Rebaser {
    /// A map from the elements of `from` to those of `to` that have the same indexes.
    ///
    /// The error is `Shape` unless their dims are equal, but for leading 1s.
    #[inline]
    pub fn new(from: &Pattern, to: &Pattern) -> Result<Self> {
        if !from.same_padded_dims(to) {
            refuse!(
                "rebase",
                Shape,
                "dims {} and {} differ",
                from.dims(),
                to.dims()
            );
        }
        Joint::of_checked([from, to]).map(|joint| Self { joint })
    }

    /// The pattern, of the same dims as `view`, that picks from `to` what `view` picks from `from`.
    ///
    /// It succeeds whenever such a pattern exists, and otherwise the error is `NoView`. The time
    /// does not depend on the dims unless an axis of `view` runs on from one row of `from` into the
    /// next, where `from` and `to` cannot both merge those rows. Then it is usually logarithmic,
    /// and at worst proportional to the number of elements in `view`.
    pub fn rebase(&self, view: &Pattern) -> Result<Pattern> {
        let mut claim = Claim {
            base: &self.joint,
            view,
            rebased: *view,
            is_stated: false,
        };
        let whole = Subview {
            dims: view.dims,
            corner: view.offset,
            image: 0,
        };
        // Elements of `to` are in range, but they can interleave so that the axes do not nest.
        if claim.prove(whole).is_none() || !claim.rebased.axes_nest() {
            let (dims, strides) = (view.dims(), view.strides());
            refuse!(
                "rebase",
                NoView,
                "{}/{} at {} has no view in the other layout: copy it first",
                dims,
                strides,
                view.offset
            );
        }
        Ok(claim.rebased)
    }
}

/// That each element of `view` is in `from`, and `rebased` has its image at the same index.
///
/// Every method gives `None` on finding that the claim is false.
struct Claim<'a> {
    base: &'a Joint<2>,
    view: &'a Pattern,
    rebased: Pattern,
    /// Whether the first subview, which is the whole view, has set the strides and offset yet.
    is_stated: bool,
}

impl Claim<'_> {
    /// Halves `subview` until no part wraps. Each level of recursion halves one dim.
    fn prove(&mut self, mut subview: Subview) -> Option<()> {
        while let slot @ 0..MAX_AXES = self.wrapping_slot(&mut subview)? {
            if PATTERN_SHORTCUTS && self.drop_repeats(&mut subview)? {
                continue;
            }
            let mut first_half = subview;
            let half = subview.dims[slot] / 2;
            first_half.dims[slot] = half;
            self.prove(first_half)?;
            subview.dims[slot] -= half;
            subview.corner = advance(subview.corner, half, self.view.strides[slot]);
            subview.image = advance(subview.image, half, self.rebased.strides[slot]);
        }
        Some(())
    }

    /// Checks the corner of `subview` and its neighbours. If repeating those steps keeps every index
    /// of the base within its dim, the whole subview follows them, and this gives `MAX_AXES`.
    /// Otherwise it gives the axis that does most to wrap round the end of a row.
    // Not inlined, to keep its arrays out of the recursion's frames.
    #[inline(never)]
    fn wrapping_slot(&mut self, subview: &mut Subview) -> Option<usize> {
        let (mut corner, mut neighbours) = ([0; MAX_AXES], [[0; MAX_AXES]; MAX_AXES]);
        let is_stated = core::mem::replace(&mut self.is_stated, true);
        let image = self.locate(subview.corner, &mut corner)?;
        if !is_stated {
            (subview.image, self.rebased.offset) = (image, image);
        }
        let mut agrees = image == subview.image;
        for (slot, neighbour) in neighbours.iter_mut().enumerate() {
            if subview.dims[slot] > 1 {
                let next = advance(subview.corner, 1, self.view.strides[slot]);
                let stride = self.locate(next, neighbour)?.wrapping_sub(image) as isize;
                if !is_stated {
                    self.rebased.strides[slot] = stride;
                }
                agrees &= stride == self.rebased.strides[slot];
            }
        }
        if !agrees {
            return None;
        }
        for base_slot in (first_slot(self.base.rank())..MAX_AXES).rev() {
            let start = corner[base_slot];
            let (mut down, mut up) = (0usize, start);
            let (mut farthest, mut culprit) = (0, 0);
            for (slot, neighbour) in neighbours.iter().enumerate() {
                let next = neighbour[base_slot];
                let travel = next.abs_diff(start).saturating_mul(subview.dims[slot] - 1);
                let side = if next < start { &mut down } else { &mut up };
                *side = side.saturating_add(travel);
                if travel > farthest {
                    (farthest, culprit) = (travel, slot);
                }
            }
            if down > start || up >= self.base.loops.dims[base_slot] {
                return Some(culprit);
            }
        }
        Some(MAX_AXES)
    }

    /// Shortens the axes of `subview` that only repeat themselves, and says whether there were any.
    ///
    /// Take the outermost loop of the base that the subview moves along. Once an axis of the subview
    /// has come round to the same place within that loop's rows, the rest of it is a shifted copy.
    #[inline(never)]
    fn drop_repeats(&self, subview: &mut Subview) -> Option<bool> {
        let extent = Pattern {
            dims: subview.dims,
            offset: subview.corner,
            ..*self.view
        };
        let (mut least, mut greatest) = ([0; MAX_AXES], [0; MAX_AXES]);
        self.locate(extent.min_index(), &mut least)?;
        self.locate(extent.max_index(), &mut greatest)?;
        let mut row_stride = 0;
        for slot in (0..MAX_AXES).rev() {
            if least[slot] != greatest[slot] {
                row_stride = self.base.walks[0].strides[slot] as usize;
            }
        }
        let mut shortened = false;
        for slot in 0..MAX_AXES {
            let common = gcd(row_stride, self.view.strides[slot].unsigned_abs(), &mut 0);
            let period = div(row_stride, common);
            if subview.dims[slot] - 1 > period {
                subview.dims[slot] = period + 1;
                shortened = true;
            }
        }
        Some(shortened)
    }

    /// Finds the `index` of the element of `from` at `memory_index`, and gives its image in `to`.
    fn locate(&self, memory_index: usize, index: &mut Index) -> Option<usize> {
        let [from, to] = &self.base.walks;
        let (mut rest, mut image) = (memory_index.checked_sub(from.offset)?, to.offset);
        for (slot, steps) in index.iter_mut().enumerate() {
            (*steps, rest) = div_rem(rest, from.strides[slot] as usize);
            if *steps >= self.base.loops.dims[slot] {
                return None;
            }
            image = advance(image, *steps, to.strides[slot]);
        }
        (rest == 0).then_some(image)
    }
}
