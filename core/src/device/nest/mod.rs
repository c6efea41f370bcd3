//! Loop nests as values, from which a device takes the loops that its inner kernels run.

mod list;

use core::ops::Deref;

pub(super) use list::LoopList;

use crate::pattern::Joint;
use crate::{Result, error};

/// A convolution, as a sum of products, has this many loops.
const MAX_LOOPS: usize = 8;

/// One loop over `N` operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StridedLoop<const N: usize> {
    /// How many times it runs, which is at least once.
    pub len: usize,
    /// How many elements each operand moves in an iteration.
    pub strides: [isize; N],
}

impl<const N: usize> StridedLoop<N> {
    /// The loop that runs once.
    pub const ONCE: Self = Self::new(1);

    /// A loop in which no operand moves.
    #[inline]
    pub const fn new(len: usize) -> Self {
        let strides = [0; N];
        Self { len, strides }
    }

    /// The same loop with another stride for one operand, if it has that operand.
    #[inline]
    #[must_use]
    pub const fn with(mut self, operand: usize, stride: isize) -> Self {
        if operand < N {
            self.strides[operand] = stride;
        }
        self
    }

    /// The loop of `len` iterations that each take `step` iterations of this one.
    #[inline]
    #[must_use]
    pub fn in_steps(&self, step: usize, len: usize) -> Self {
        let strides = self.strides.map(|it| it.wrapping_mul(step as isize));
        Self { len, strides }
    }

    #[inline]
    fn advance(&self, offsets: &mut [isize; N], iterations: usize) {
        for (offset, stride) in offsets.iter_mut().zip(self.strides) {
            *offset = offset.wrapping_add(stride.wrapping_mul(iterations as isize));
        }
    }

    /// Takes in the loop around this one, if every operand runs on from the one into the other.
    #[doc(hidden)]
    pub fn absorb(&mut self, outer: &Self) -> bool {
        let continues = *outer == self.in_steps(self.len, outer.len);
        let merged = self.len.checked_mul(outer.len).filter(|_| continues);
        self.len = merged.unwrap_or(self.len);
        merged.is_some()
    }
}

/// Up to eight nested loops over `N` operands. As a slice it lists them innermost first, and none
/// of them runs only once.
///
/// A device gets one from the [`Joint`] or the [`Contraction`](super::Contraction) of a task,
/// [takes](Self::take) out the loops that its kernel runs, and shares the iterations of the rest
/// among its threads.
///
/// ```
/// use demitasse::device::Nest;
/// use demitasse::pattern::{Joint, Pattern};
///
/// // A copy of four transposed matrices.
/// let to = Pattern::contiguous(&[4, 2, 3])?;
/// let from = Pattern::contiguous(&[4, 3, 2])?.transpose(1, 2)?;
/// let mut nest = Nest::<2>::of(&Joint::new([&to, &from])?);
/// let writing = nest.take(|each| each.strides[0].unsigned_abs());
/// let reading = nest.take(|each| each.strides[1].unsigned_abs());
/// assert_eq!((writing.strides, reading.strides), ([1, 2], [3, 1]));
/// assert_eq!((nest.iterations(), nest.offsets_at(3)), (4, [18, 18]));
/// # Ok::<(), demitasse::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Nest<const N: usize>(LoopList<StridedLoop<N>, MAX_LOOPS>);

impl<const N: usize> Nest<N> {
    /// No loops, and so one iteration.
    pub const EMPTY: Self = Self(LoopList::new());

    /// The loops of a joint, from its [`offsets`](Joint::offsets) on. Operand `i` is its pattern
    /// `i`, and does not move if there is no such pattern.
    #[inline]
    pub fn of<const M: usize>(joint: &Joint<M>) -> Self {
        let mut nest = Self::EMPTY;
        for (place, &len) in joint.dims().iter().enumerate().rev() {
            let stride = |operand| joint.strides(operand).get(place).copied().unwrap_or(0);
            let strides = core::array::from_fn(stride);
            nest.push(StridedLoop { len, strides });
        }
        nest
    }

    /// The fewest loops that do the work of `loops`, given in any order, and how far the start of
    /// each operand moves for that. Loops in which operand `output` does not move come first, and
    /// then the others by its stride, which is made positive.
    ///
    /// It is an error if more than eight of the loops run more than once.
    pub fn simplified(loops: &[StridedLoop<N>], output: usize) -> Result<(Self, [isize; N])> {
        let order = |each: &StridedLoop<N>| (each.strides.get(output).copied(), each.strides);
        let (mut nest, mut starts) = (Self::EMPTY, [0; N]);
        for mut each in loops.iter().copied().filter(|each| each.len > 1) {
            if nest.len() == MAX_LOOPS {
                return Err(error!(Argument, "a nest has at most {} loops", MAX_LOOPS));
            }
            if order(&each) < order(&StridedLoop::ONCE) {
                each.advance(&mut starts, each.len - 1);
                each.strides = each.strides.map(isize::wrapping_neg);
            }
            nest.0.insert(each, order);
        }
        nest.0.merge(StridedLoop::absorb);
        Ok((nest, starts))
    }

    /// The loops in which operand `output` moves, and those that it is reduced over.
    #[inline]
    pub fn partition(&self, output: usize) -> [Self; 2] {
        let [mut kept, mut reduced] = [Self::EMPTY; 2];
        for &each in self.iter() {
            match each.strides.get(output) {
                Some(0) | None => reduced.push(each),
                Some(_) => kept.push(each),
            }
        }
        [kept, reduced]
    }

    /// Removes the loop of the least cost, and of equal ones the innermost. With no loop left it
    /// gives [`StridedLoop::ONCE`].
    #[inline]
    pub fn take(&mut self, cost: impl Fn(&StridedLoop<N>) -> usize) -> StridedLoop<N> {
        let cheapest = self.iter().enumerate().min_by_key(|(_, each)| cost(each));
        let Some((place, &taken)) = cheapest else {
            return StridedLoop::ONCE;
        };
        self.0.remove(place);
        taken
    }

    /// How often the innermost body runs, or `usize::MAX` if that is more.
    #[inline]
    pub fn iterations(&self) -> usize {
        (self.iter()).fold(1, |all: usize, each| all.saturating_mul(each.len))
    }

    /// How far each operand has moved at one of the [`iterations`](Self::iterations).
    #[inline]
    pub fn offsets_at(&self, mut iteration: usize) -> [isize; N] {
        let mut offsets = [0; N];
        for each in self.iter() {
            // Most nests have one loop left, and then need no division.
            if iteration < each.len {
                each.advance(&mut offsets, iteration);
                break;
            }
            let len = each.len.max(1);
            each.advance(&mut offsets, iteration % len);
            iteration /= len;
        }
        offsets
    }

    /// Adds an outermost loop, unless it runs once. The caller has made sure of the room.
    #[inline]
    pub(super) fn push(&mut self, outer: StridedLoop<N>) {
        if outer.len > 1 {
            self.0.push(outer);
        }
    }
}

impl<const N: usize> From<StridedLoop<N>> for Nest<N> {
    #[inline]
    fn from(only: StridedLoop<N>) -> Self {
        let mut nest = Self::EMPTY;
        nest.push(only);
        nest
    }
}

impl<const N: usize> Deref for Nest<N> {
    type Target = [StridedLoop<N>];

    #[inline]
    fn deref(&self) -> &Self::Target {
        self.0.as_slice()
    }
}

#[cfg(test)]
mod tests {
    use std::vec::Vec;

    use super::{Nest, StridedLoop};
    use crate::Rng;

    /// The offsets that the loops reach from `start`, in rising order.
    fn visits(loops: &[StridedLoop<3>], start: [isize; 3]) -> Vec<[isize; 3]> {
        let mut all = Vec::from([start]);
        for each in loops {
            let along = |from: [isize; 3]| {
                let at = move |i| [0, 1, 2].map(|of| from[of] + i * each.strides[of]);
                (0..each.len as isize).map(at)
            };
            all = all.into_iter().flat_map(along).collect();
        }
        all.sort_unstable();
        all
    }

    #[test]
    fn simplifying_keeps_the_visits_and_sorts_by_the_output() {
        let (mut rng, mut merges) = (Rng::new(1), 0);
        for _ in 0..2000 {
            let loops: Vec<_> = (0..rng.below(6))
                .map(|_| StridedLoop {
                    len: 1 + rng.below(3),
                    strides: [(); 3].map(|()| [0, 0, 0, 1, 2, -1, -2][rng.below(7)]),
                })
                .collect();
            let (nest, start) = Nest::simplified(&loops, 1).unwrap();
            assert_eq!(visits(&nest, start), visits(&loops, [0; 3]), "{loops:?}");
            assert!(nest.is_sorted_by_key(|each| each.strides[1]));
            assert!(nest.iter().all(|each| each.len > 1 && each.strides[1] >= 0));
            merges += loops.iter().filter(|each| each.len > 1).count() - nest.len();

            let mut offsets: Vec<_> = (0..nest.iterations()).map(|i| nest.offsets_at(i)).collect();
            offsets.sort_unstable();
            assert_eq!(offsets, visits(&nest, [0; 3]));

            let [kept, reduced] = nest.partition(1);
            assert_eq!([&*reduced, &*kept].concat(), *nest);
            assert!(kept.iter().all(|each| each.strides[1] != 0));
        }
        assert!(merges > 0);
    }

    #[test]
    fn a_reversed_and_transposed_block_is_one_loop() {
        let loops = [(3, -2), (4, 6), (2, 1)].map(|(len, it)| StridedLoop::new(len).with(0, it));
        let (nest, start) = Nest::<1>::simplified(&loops, 0).unwrap();
        assert_eq!(
            (&*nest, start),
            (&[StridedLoop::new(24).with(0, 1)][..], [-4])
        );
    }

    #[test]
    fn a_ninth_loop_is_refused() {
        let loops = [StridedLoop::<1>::new(2).with(0, 1); 9];
        assert_eq!(Nest::simplified(&loops[..8], 0).unwrap().0.len(), 8);
        assert!(Nest::simplified(&loops, 0).is_err());
    }
}
