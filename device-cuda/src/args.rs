//! Loops over strided operands, and the argument in which a kernel gets them.

use demitasse_core::device::{Nest, Operand, StridedLoop};
use demitasse_core::pattern::MAX_AXES;
use demitasse_core::{DType, Result, error};

/// The places for operands. Inputs come first, in their order.
pub(crate) const OPERANDS: usize = 6;
/// The place of the output.
pub(crate) const OUTPUT: usize = OPERANDS - 1;
/// A matrix product has three loops for its two axes.
pub(crate) const MAX_LOOPS: usize = MAX_AXES + 1;

/// The element of an operand from which its loops start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Start {
    /// Its address on the GPU.
    pub address: u64,
    /// Its type.
    pub dtype: DType,
}

impl Start {
    /// The element at a memory index.
    pub(crate) fn at(operand: &Operand<'_>, index: usize) -> Self {
        let (address, dtype) = (operand.address::<u8>().addr() as u64, operand.dtype());
        Self { address, dtype }.advanced(index as isize)
    }

    pub(crate) fn of(operand: &Operand<'_>) -> Self {
        Self::at(operand, operand.pattern().offset())
    }

    /// An operand with no memory, which counts places from `first`.
    pub(crate) fn counter(first: isize) -> Self {
        let (address, dtype) = (first as u64, DType::U8);
        Self { address, dtype }
    }

    pub(crate) fn advanced(mut self, elements: isize) -> Self {
        let bytes = (elements as i64).wrapping_mul(self.dtype.size() as i64);
        self.address = self.address.wrapping_add_signed(bytes);
        self
    }
}

pub(crate) type Operands = [Option<Start>; OPERANDS];

/// One loop, with each operand's stride in elements.
pub(crate) type Axis = StridedLoop<OPERANDS>;

/// Whether the output is summed over this loop.
pub(crate) fn is_summed(axis: &Axis) -> bool {
    axis.strides[OUTPUT] == 0
}

/// Some of core's loops, with their operand `i` moved to `places[i]`.
pub(crate) fn placed<const N: usize>(nest: &Nest<N>, places: [usize; N]) -> Vec<Axis> {
    let place = |each: &StridedLoop<N>| {
        let strides = places.into_iter().zip(each.strides);
        strides.fold(Axis::new(each.len), |axis, (at, stride)| {
            axis.with(at, stride)
        })
    };
    nest.iter().map(place).collect()
}

pub(crate) fn count(axes: &[Axis]) -> usize {
    axes.iter().fold(1, |all, it| all.saturating_mul(it.len))
}

/// Moves the operands on by some iterations of a loop.
pub(crate) fn advance(operands: &mut Operands, axis: &Axis, iterations: usize) {
    for (start, stride) in operands.iter_mut().zip(axis.strides) {
        *start = start.map(|start| start.advanced(stride * iterations as isize));
    }
}

/// Gives an operand the strides of a dense block, the first axis fastest, and tells its length.
pub(crate) fn make_dense<'a>(
    axes: impl IntoIterator<Item = &'a mut Axis>,
    operand: usize,
) -> usize {
    axes.into_iter().fold(1, |stride: usize, axis| {
        axis.strides[operand] = stride as isize;
        stride.saturating_mul(axis.len)
    })
}

/// Operands, and the loops over them, innermost first.
#[derive(Clone, Debug, Default)]
pub(crate) struct Loops {
    pub operands: Operands,
    pub axes: Vec<Axis>,
}

impl Loops {
    /// One loop for each of the six axes of operands that broadcast together, the last one first.
    pub fn over(inputs: &[Operand<'_>], output: &Operand<'_>) -> Self {
        let (mut operands, mut axes) = (Operands::default(), vec![Axis::ONCE; MAX_AXES]);
        for (place, operand) in inputs.iter().enumerate().chain([(OUTPUT, output)]) {
            operands[place] = Some(Start::of(operand));
            let pattern = operand.pattern();
            let own = pattern.padded_dims().iter().zip(pattern.padded_strides());
            for (axis, (&dim, &stride)) in axes.iter_mut().rev().zip(own) {
                (axis.len, axis.strides[place]) = (axis.len.max(dim), stride);
            }
        }
        Self { operands, axes }
    }

    /// Adds an operand, with its stride in each loop.
    pub fn set<const N: usize>(&mut self, place: usize, start: Start, strides: [isize; N]) {
        self.operands[place] = Some(start);
        for (axis, stride) in self.axes.iter_mut().zip(strides) {
            axis.strides[place] = stride;
        }
    }

    /// The same loops over some of the operands, each moved from the first place to the second.
    pub fn select(&self, moves: &[(usize, usize)]) -> Self {
        let axes = self.axes.iter().map(|axis| Axis::new(axis.len)).collect();
        let operands = Operands::default();
        let mut selected = Self { operands, axes };
        for &(from, to) in moves {
            selected.operands[to] = self.operands[from];
            for (new, old) in selected.axes.iter_mut().zip(&self.axes) {
                new.strides[to] = old.strides[from];
            }
        }
        selected
    }

    /// Leaves the fewest loops: the summed ones, and then the others by the output's rising stride.
    pub fn simplify(&mut self) -> Result {
        let (nest, moves) = Nest::simplified(&self.axes, OUTPUT)?;
        for (start, elements) in self.operands.iter_mut().zip(moves) {
            *start = start.map(|start| start.advanced(elements));
        }
        self.axes.clear();
        self.axes.extend_from_slice(&nest);
        Ok(())
    }

    /// How many of an operand's elements the loops reach.
    pub fn elements(&self, operand: usize) -> usize {
        let varying = self.axes.iter().filter(|axis| axis.strides[operand] != 0);
        varying.fold(1, |all, axis| all.saturating_mul(axis.len))
    }

    pub fn dtype(&self, operand: usize) -> DType {
        self.operands[operand].map_or(DType::Bool, |start| start.dtype)
    }
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct PackedAxis {
    len: u64,
    magic: u32,
    shift: u32,
    strides: [i64; OPERANDS],
}

impl PackedAxis {
    fn of(axis: &Axis) -> Self {
        // Granlund and Montgomery's division. A longer loop makes the launch large, and goes without.
        let divisor = (axis.len as u64).min(1 << 31);
        let shift = divisor.next_power_of_two().trailing_zeros();
        Self {
            len: axis.len as u64,
            magic: ((((1 << shift) - divisor) << 32) / divisor + 1) as u32,
            shift,
            strides: axis.strides.map(|stride| stride as i64),
        }
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct PackedNest {
    count: u64,
    rank: u64,
    axes: [PackedAxis; MAX_LOOPS],
}

impl PackedNest {
    pub fn of(axes: &[Axis]) -> Result<Self> {
        if axes.len() > MAX_LOOPS {
            return Err(error!(Inconsistent, "no kernel has {} loops", axes.len()));
        }
        let axes = if axes.is_empty() { &[Axis::ONCE] } else { axes };
        Ok(Self {
            count: count(axes) as u64,
            rank: axes.len() as u64,
            axes: std::array::from_fn(|i| axes.get(i).map(PackedAxis::of).unwrap_or_default()),
        })
    }
}

/// The greatest count or distance in these nests.
pub(crate) fn extent(nests: [&[Axis]; 2]) -> usize {
    let reach = |operand: usize| {
        let axes = nests.iter().copied().flatten();
        let spans = axes.map(|it| it.strides[operand].unsigned_abs().saturating_mul(it.len));
        spans.fold(0, usize::saturating_add)
    };
    let sizes = (0..OPERANDS).map(reach).chain(nests.map(count));
    sizes.fold(0, usize::max)
}

/// The one argument of every kernel, as `kernels/args.cuh` declares it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Args {
    pub(crate) addresses: [u64; OPERANDS],
    pub(crate) scalars: [i64; 3],
    pub(crate) fault: u64,
    pub(crate) outer: PackedNest,
    pub(crate) inner: PackedNest,
    /// The family's own numbers.
    pub(crate) own: [i64; 16],
}

const _: () = assert!(size_of::<Args>() <= 4096, "CUDA's limit for parameters");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn multiplying_divides_up_to_31_bits() {
        let (mut rng, most) = (fastrand::Rng::with_seed(1), i32::MAX as u32);
        let edges = (0..31).flat_map(|bits| [1 << bits, (1 << bits) + 1, most >> bits]);
        for len in edges.chain(1..300) {
            let axis = PackedAxis::of(&Axis::new(len as usize));
            let last = most / len * len;
            for index in [0, len - 1, len, last - 1, last, most, rng.u32(..most)] {
                let high = ((u64::from(index) * u64::from(axis.magic)) >> 32) as u32;
                assert_eq!((high + index) >> axis.shift, index / len, "{index} / {len}");
            }
        }
    }

    #[test]
    fn the_extent_is_a_count_or_a_distance() {
        let (side, far) = (Axis::new(1 << 16), Axis::new(2).with(1, -(1 << 29)));
        assert_eq!(extent([&[side], &[side, far]]), 1 << 30);
        assert_eq!(extent([&[side, side], &[]]), 1 << 32);
        assert_eq!(extent([&[far], &[far]]), 1 << 31);
    }
}
