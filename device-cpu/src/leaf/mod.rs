//! The innermost loops. They alone are compiled for each set of vector instructions, and the rest
//! of the crate reaches them through a table, which keeps the build short.
//!
//! A leaf is an `unsafe fn` whose caller promises that every operand is valid for the shape given.

/// Runs the body of a leaf with the instructions of `$V`. It takes its variables by value, or each
/// would be loaded again after every store.
macro_rules! vectorized {
    ($V:ident, $body:expr) => {
        // SAFETY: the instructions were detected before the leaf's table was handed out. The body
        // stays within the operands, which the leaf's caller promises to be valid.
        unsafe {
            $V::vectorize(
                #[inline(always)]
                move || $body,
            )
        }
    };
}

/// Runs `$body` for each vector of a run of `$len` elements. `$at` is its first element, and
/// `$lanes` the lanes in use if they are not all.
macro_rules! each_vector {
    ($V:ident, $len:expr, |$at:ident, $lanes:ident| $body:expr) => {{
        let (len, mut $at) = ($len, 0);
        while $at + $V::LANES <= len {
            let $lanes: Option<usize> = None;
            $body;
            $at += $V::LANES;
        }
        if $at < len {
            let $lanes = Some(len - $at);
            $body;
        }
    }};
}

mod fold;
mod formulas;
mod map;
mod moves;
mod pool;
pub(crate) mod tile;

use demitasse_core::DType;
use demitasse_core::device::Map;

pub(crate) use fold::{Fold, FoldLeaf, Folding};
pub(crate) use formulas::{Blend, LIGHT, LaneMaps, Maps, TaskLeaf};
pub(crate) use map::{MOST_INPUTS, MapLeaf, Mapping, SumLeaf, Summing};
pub(crate) use pool::{PoolLeaf, Pooling, Pools};
use tile::TileLeaf;

use crate::vector::{HalfVector, Vector};

/// The bytes of a cache line.
pub(crate) const LINE: usize = 64;

/// The bytes of a page. A processor's own prefetching starts anew at each, so long loops ask for the
/// next one themselves.
const PAGE: usize = 4096;

/// How far ahead a loop that waits for memory prefetches its output. Its inputs come faster if they
/// are left to the processor.
const NEAR: usize = PAGE / 4;

/// How far ahead a loop prefetches if it computes long enough to fetch the next strip of lanes
/// meanwhile.
const FAR: usize = 4 * PAGE;

/// Asks for the lines that lie `ahead` bytes after `bytes` bytes. The addresses need not be valid.
#[inline(always)]
pub(crate) fn prefetch<T>(start: *const T, bytes: usize, ahead: isize) {
    for line in 0..bytes.div_ceil(LINE) {
        let address = start
            .cast::<i8>()
            .wrapping_offset(ahead)
            .wrapping_add(line * LINE);
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 has the instruction, and it never faults.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address)
        };
        let _ = address;
    }
}

/// The size of a matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shape {
    pub(crate) rows: usize,
    pub(crate) columns: usize,
}

impl Shape {
    #[inline]
    pub(crate) fn new(rows: usize, columns: usize) -> Self {
        Self { rows, columns }
    }

    #[inline]
    pub(crate) fn transposed(self) -> Self {
        Self::new(self.columns, self.rows)
    }
}

/// A matrix as leaves take it. Each row is dense, or for an input may be one repeated element.
#[derive(Clone, Copy)]
pub(crate) struct Rows<T> {
    pub(crate) start: *mut T,
    pub(crate) stride: isize,
    /// 1 along a dense row, and 0 along a repeated element.
    pub(crate) step: usize,
}

impl<T> Rows<T> {
    /// In the place of an operand that a leaf does not have.
    pub(crate) const NONE: Self = Self {
        start: std::ptr::null_mut(),
        stride: 0,
        step: 0,
    };

    #[cfg_attr(optimized, inline(always))]
    pub(crate) fn dense(start: *mut T, stride: usize) -> Self {
        Self {
            start,
            stride: stride as isize,
            step: 1,
        }
    }

    /// The part from an element on.
    #[cfg_attr(optimized, inline(always))]
    pub(crate) fn at(self, row: usize, column: usize) -> Self {
        let start = self
            .start
            .wrapping_offset(row as isize * self.stride)
            .wrapping_add(column * self.step);
        Self { start, ..self }
    }

    /// The start of a row of an operand that is known to be dense.
    #[cfg_attr(optimized, inline(always))]
    pub(crate) fn row(self, row: usize) -> *mut T {
        self.start.wrapping_offset(row as isize * self.stride)
    }

    #[cfg_attr(optimized, inline(always))]
    unsafe fn load<V: Vector<Scalar = T>>(
        self,
        row: usize,
        column: usize,
        lanes: Option<usize>,
    ) -> V
    where
        T: Copy,
    {
        // SAFETY: the caller promises that these elements exist.
        unsafe {
            if self.step == 0 {
                V::splat(*self.row(row))
            } else {
                V::load_some(self.row(row).add(column), lanes)
            }
        }
    }
}

/// The leaves for one float type and one set of instructions.
pub(crate) struct Leaves<T> {
    pub(crate) lanes: usize,
    /// The columns of a full tile of the matrix product.
    pub(crate) tile_width: usize,
    /// The fewest rows and columns that `transpose` takes.
    pub(crate) square: usize,
    pub(crate) maps: Maps<T>,
    /// Leaves that give 1 or 0.
    pub(crate) comparison: fn(Map) -> Option<MapLeaf<T>>,
    pub(crate) lane: LaneMaps<T>,
    pub(crate) pool: Pools<T>,
    pub(crate) blend: Blend<T>,
    /// Fold each row to one element, and each column.
    pub(crate) fold_rows: fn(Fold) -> FoldLeaf<T>,
    pub(crate) fold_columns: fn(Fold) -> FoldLeaf<T>,
    pub(crate) position: unsafe fn(*const T, usize, T) -> usize,
    pub(crate) tall_tiles: [TileLeaf<T>; 5],
    pub(crate) short_tiles: [TileLeaf<T>; 5],
    pub(crate) pack: unsafe fn(*mut T, Rows<T>, Shape),
    pub(crate) transpose: unsafe fn(Rows<T>, Rows<T>, Shape),
    pub(crate) cast: unsafe fn(DType, *mut T, *const u8, usize),
    pub(crate) to_bool: unsafe fn(*mut bool, *const T, usize),
    pub(crate) widen: unsafe fn(DType, *mut f32, *const u16, usize),
    pub(crate) narrow: unsafe fn(DType, *mut u16, *const f32, usize),
}

/// All the leaves of one set of instructions.
pub(crate) struct Tables {
    pub(crate) single: Leaves<f32>,
    pub(crate) double: Leaves<f64>,
}

impl Tables {
    pub(crate) const fn new<Single: HalfVector, Double: Vector<Scalar = f64>>() -> Self {
        Self {
            single: leaves::<Single, Single>(),
            double: leaves::<Double, Single>(),
        }
    }
}

const fn leaves<V: Vector, Single: HalfVector>() -> Leaves<V::Scalar> {
    Leaves {
        lanes: V::LANES,
        tile_width: V::TILE_VECTORS * V::LANES,
        square: V::SQUARE,
        maps: formulas::maps::<V>(),
        comparison: formulas::comparison::<V>,
        lane: formulas::lane_maps::<V>(),
        pool: pool::leaves::<V>(),
        blend: formulas::blend::<V>(),
        fold_rows: fold::of_rows::<V>,
        fold_columns: fold::of_columns::<V>,
        position: fold::position::<V>,
        tall_tiles: tile::leaves::<V, { tile::TALL }>(),
        short_tiles: tile::leaves::<V, { tile::SHORT }>(),
        pack: moves::pack::<V>,
        transpose: moves::transpose::<V>,
        cast: moves::cast::<V>,
        to_bool: moves::to_bool::<V>,
        widen: moves::widen::<Single>,
        narrow: moves::narrow::<Single>,
    }
}
