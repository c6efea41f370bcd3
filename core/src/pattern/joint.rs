//! Reducing several patterns together to the fewest nested loops.

use super::arithmetic::{MOST_ELEMENTS, advance, times};
use super::compare::{do_not_broadcast, widen};
use super::construct::no_pattern_has;
use super::{MAX_AXES, Pattern, first_slot, unpadded};
use crate::platform::PATTERN_SHORTCUTS;
use crate::{Error, Result, error};

/// `N` broadcastable patterns, reduced to the fewest loops that visit corresponding elements.
///
/// A kernel loops over [`rows`](Self::rows), and within each over [`row_len`](Self::row_len)
/// elements that lie [`row_strides`](Self::row_strides) apart.
///
/// ```
/// use demitasse_core::pattern::{Joint, Pattern};
///
/// let (mut images, bias) = ([0; 12], [1, 2, 3]);
/// let joint = Joint::new([&Pattern::contiguous(&[2, 2, 3])?, &Pattern::contiguous(&[3])?])?;
/// assert_eq!((joint.dims(), joint.row_strides()), (&[4, 3][..], [1, 1]));
/// for [i, b] in joint.rows() {
///     for k in 0..joint.row_len() {
///         images[i + k] += bias[b + k];
///     }
/// }
/// assert_eq!(images[6..], [1, 2, 3, 1, 2, 3]);
/// # Ok::<(), demitasse_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Joint<const N: usize> {
    pub(super) loops: Loops,
    pub(super) walks: [Walk; N],
}

// The work is done on a `Loops` and a slice of `Walk`s, so that in small code one copy of it serves
// every `N`. Elsewhere it is inlined, and its loops over the walks unroll.

/// What the patterns of a [`Joint`] share, in slots like a pattern's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Loops {
    pub(super) dims: [usize; MAX_AXES],
    pub(super) rank: usize,
    pub(super) numel: usize,
}

/// How one pattern moves through the [`Loops`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Walk {
    pub(super) strides: [isize; MAX_AXES],
    pub(super) offset: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Order {
    Memory,
    C,
}

type Refuse = fn(&[&Pattern]) -> Error;

impl<const N: usize> Joint<N> {
    /// Reduces `patterns`, visiting the elements in the memory order of the first.
    ///
    /// Trivial axes go. The first pattern's strides become positive and falling. An axis where it
    /// is trivial takes its place and direction from the next pattern that has it. Then axes merge
    /// wherever every pattern allows.
    ///
    /// # Errors
    ///
    /// `Shape` if the patterns do not broadcast. `Overflow` if they give too many elements.
    #[doc(alias = "ReducePatterns", alias = "ReduceTwoPatterns")]
    #[inline]
    pub fn new(patterns: [&Pattern; N]) -> Result<Self> {
        Self::in_memory_order(patterns, why_no_joint)
    }

    /// As [`Self::new`], for patterns that are known to fit each other. It links no diagnosis.
    #[inline]
    pub(crate) fn of_checked(patterns: [&Pattern; N]) -> Result<Self> {
        Self::in_memory_order(patterns, unexpected)
    }

    #[inline]
    fn in_memory_order(patterns: [&Pattern; N], refuse: Refuse) -> Result<Self> {
        if PATTERN_SHORTCUTS && let Some(joint) = Self::flat(patterns) {
            return Ok(joint);
        }
        Self::reduce(patterns, Order::Memory, refuse)
    }

    /// Reduces `patterns`, visiting the elements in C order: only neighbouring axes merge.
    ///
    /// The errors are those of [`Self::new`].
    #[inline]
    pub fn in_order(patterns: [&Pattern; N]) -> Result<Self> {
        Self::reduce(patterns, Order::C, why_no_joint)
    }

    /// The commonest case: contiguous patterns of the same dims, with more than one element.
    #[inline(always)]
    fn flat(patterns: [&Pattern; N]) -> Option<Self> {
        let (first, others) = patterns.split_first()?;
        let mut differences = 0;
        let mut numel = 1;
        for slot in (0..MAX_AXES).rev() {
            let (dim, stride) = (first.dims[slot], first.strides[slot] as usize);
            differences |= if dim == 1 { 0 } else { stride ^ numel };
            numel *= dim;
            for other in others {
                differences |= (other.dims[slot] ^ dim) | (other.strides[slot] as usize ^ stride);
            }
        }
        (differences == 0 && numel > 1).then(|| Self {
            loops: Loops {
                dims: [1, 1, 1, 1, 1, numel],
                rank: 1,
                numel,
            },
            walks: patterns.map(|pattern| Walk {
                strides: [0, 0, 0, 0, 0, 1],
                offset: pattern.offset,
            }),
        })
    }

    #[inline]
    fn reduce(patterns: [&Pattern; N], order: Order, refuse: Refuse) -> Result<Self> {
        // All zeros and filled where it lies, which is the least code for each `N`.
        let mut result = Ok(Self {
            loops: Loops {
                dims: [0; MAX_AXES],
                rank: 0,
                numel: 0,
            },
            walks: [const {
                Walk {
                    strides: [0; MAX_AXES],
                    offset: 0,
                }
            }; N],
        });
        if let Ok(joint) = &mut result
            && !joint.loops.fill(&mut joint.walks, &patterns, order)
        {
            result = Err(refuse(&patterns));
        }
        result
    }

    /// The number of loops, which is 0 for a single element.
    #[inline]
    pub const fn rank(&self) -> usize {
        self.loops.rank
    }

    /// The length of each loop, outermost first. None is 1.
    #[inline]
    pub const fn dims(&self) -> &[usize] {
        unpadded(&self.loops.dims, self.loops.rank)
    }

    /// The stride of pattern `i` in each loop, 0 where it is broadcast. Empty unless `i < N`.
    #[inline]
    pub fn strides(&self, i: usize) -> &[isize] {
        let walk = self.walks.get(i);
        walk.map_or(&[], |walk| unpadded(&walk.strides, self.loops.rank))
    }

    /// Each pattern's memory index for the first element visited.
    #[inline]
    pub fn offsets(&self) -> [usize; N] {
        core::array::from_fn(|i| self.walks[i].offset)
    }

    /// The number of elements visited.
    #[inline]
    pub const fn numel(&self) -> usize {
        self.loops.numel
    }

    /// The length of the innermost loop, or 1 if there is none.
    #[inline]
    pub const fn row_len(&self) -> usize {
        self.loops.dims[MAX_AXES - 1]
    }

    /// Each pattern's stride in the innermost loop, or 0 if there is none.
    #[inline]
    pub fn row_strides(&self) -> [isize; N] {
        core::array::from_fn(|i| self.walks[i].strides[MAX_AXES - 1])
    }

    /// The reduced patterns. Each has one axis for each loop, of dim 1 where it is broadcast.
    pub fn patterns(&self) -> [Pattern; N] {
        self.walks.map(|Walk { strides, offset }| Pattern {
            dims: core::array::from_fn(|slot| match strides[slot] {
                0 => 1,
                _ => self.loops.dims[slot],
            }),
            strides,
            offset,
            rank: self.loops.rank,
        })
    }
}

impl Loops {
    /// Builds the nest from the innermost loop out, and says whether `patterns` allow one.
    #[cfg_attr(not(small_code), inline(always))]
    fn fill(&mut self, walks: &mut [Walk], patterns: &[&Pattern], order: Order) -> bool {
        (self.dims, self.numel) = ([1; MAX_AXES], 1);
        let mut dims = [1; MAX_AXES];
        for (walk, pattern) in walks.iter_mut().zip(patterns) {
            walk.offset = pattern.offset;
            if !widen(&mut dims, &pattern.dims) {
                return false;
            }
        }
        let mut axes = match order {
            Order::Memory if !(PATTERN_SHORTCUTS && leads_in_c_order(patterns, &dims)) => {
                AxisList::in_memory_order(patterns)
            }
            _ => AxisList::IN_C_ORDER,
        };
        while let Some((slot, backwards)) = axes.pop() {
            let dim = dims[slot];
            if dim == 1 {
                continue;
            }
            self.numel = self.numel.saturating_mul(dim);
            if self.numel > MOST_ELEMENTS {
                return false;
            }
            self.add(walks, patterns, slot, dim, backwards);
        }
        true
    }

    /// Wraps the nest in a loop over the axis in `slot`, or lengthens its outermost loop.
    #[inline(always)]
    fn add(
        &mut self,
        walks: &mut [Walk],
        patterns: &[&Pattern],
        slot: usize,
        dim: usize,
        backwards: bool,
    ) {
        let outermost = first_slot(self.rank).min(MAX_AXES - 1);
        let new = first_slot(self.rank + 1).min(MAX_AXES - 1);
        let mut merges = self.rank > 0;
        for (walk, pattern) in walks.iter_mut().zip(patterns) {
            let mut stride = pattern.strides[slot];
            if backwards {
                walk.offset = advance(walk.offset, dim - 1, stride);
                stride = -stride;
            }
            merges &= stride == times(walk.strides[outermost], self.dims[outermost]);
            walk.strides[new] = stride;
        }
        if merges {
            self.dims[outermost] *= dim;
            for walk in walks {
                walk.strides[new] = 0;
            }
        } else {
            self.dims[new] = dim;
            self.rank += 1;
        }
    }
}

/// Whether the first pattern has every axis of `dims`, with positive and falling strides.
#[inline(always)]
fn leads_in_c_order(patterns: &[&Pattern], dims: &[usize; MAX_AXES]) -> bool {
    patterns.first().is_some_and(|first| {
        let (mut inner_stride, mut ordered) = (0, true);
        for slot in (0..MAX_AXES).rev() {
            ordered &= (dims[slot] == 1) | (first.strides[slot] > inner_stride);
            inner_stride = inner_stride.max(first.strides[slot]);
        }
        ordered
    })
}

#[cold]
fn unexpected(_: &[&Pattern]) -> Error {
    error!(Inconsistent, "the patterns do not broadcast")
}

/// Names two patterns that do not broadcast, or else the dims that have too many elements.
#[cold]
#[inline(never)]
fn why_no_joint(patterns: &[&Pattern]) -> Error {
    let (mut dims, mut rank) = ([1; MAX_AXES], 0);
    for a in patterns {
        for b in patterns {
            if !widen(&mut { a.dims }, &b.dims) {
                return do_not_broadcast(a, b);
            }
        }
        widen(&mut dims, &a.dims);
        rank = a.rank.max(rank);
    }
    no_pattern_has(unpadded(&dims, rank))
}

/// Axes from the innermost out, four bits each, so that inserting one is a shift.
///
/// An entry holds one more than the axis's slot, and a flag to walk it backwards.
#[derive(Clone, Copy)]
struct AxisList(u32);

impl AxisList {
    const IN_C_ORDER: Self = Self(0x12_3456);
    const ENTRY_BITS: u32 = 4;
    const SLOT_MASK: u32 = 7;
    const BACKWARDS: u32 = 8;

    /// Lists each axis by the first pattern that has it, just inside every listed axis of greater
    /// `|stride|` in that pattern. Two axes that can merge always come out as neighbours.
    #[inline(always)]
    fn in_memory_order(patterns: &[&Pattern]) -> Self {
        let mut list = Self(0);
        let mut listed = 0u32;
        for pattern in patterns {
            for slot in 0..MAX_AXES {
                let stride = pattern.strides[slot];
                if stride == 0 || listed & (1 << slot) != 0 {
                    continue;
                }
                listed |= 1 << slot;
                let (mut outer, mut inner_bits) = (list, 0);
                while let Some((other, _)) = outer.pop()
                    && pattern.strides[other].unsigned_abs() < stride.unsigned_abs()
                {
                    inner_bits += Self::ENTRY_BITS;
                }
                list.insert(inner_bits, slot, stride < 0);
            }
        }
        list
    }

    #[inline(always)]
    fn insert(&mut self, inner_bits: u32, slot: usize, backwards: bool) {
        let entry = (slot as u32 + 1) | if backwards { Self::BACKWARDS } else { 0 };
        let inner = self.0 & ((1 << inner_bits) - 1);
        self.0 = ((self.0 - inner) << Self::ENTRY_BITS) | (entry << inner_bits) | inner;
    }

    /// Removes the innermost axis, giving its slot and whether to walk it backwards.
    #[inline(always)]
    fn pop(&mut self) -> Option<(usize, bool)> {
        let entry = self.0;
        self.0 >>= Self::ENTRY_BITS;
        let slot = ((entry & Self::SLOT_MASK) as usize).wrapping_sub(1);
        if slot < MAX_AXES {
            Some((slot, entry & Self::BACKWARDS != 0))
        } else {
            None
        }
    }
}
