//! Micro-kernels: the innermost loops. They alone are compiled for each set of vector instructions,
//! and the rest of the crate reaches them through a table, which keeps the build short.
//!
//! A micro-kernel is an `unsafe fn` whose caller promises that every operand is valid for the shape
//! given. In this module a *lane* is one element of a vector register.

/// Runs the body of a micro-kernel, compiled for the instructions of `$V`.
///
/// The body is inlined into a function that this macro declares, so a profile names it after the
/// enclosing function, `$name` and the instructions: `maps::{{closure}}::Exp::avx2`, or with no
/// `$name`, `moves::pack::on::avx2`. It captures its variables by value, or each would be loaded
/// again after every store.
macro_rules! vectorized {
    ($V:ident, $name:ident: $body:expr) => {{
        #[allow(non_snake_case, reason = "elementwise kernels are named after a `Map`")]
        mod $name {
            entry_points! {
                avx512 "x86_64" Avx512 "avx512f,avx512dq,avx2,fma,f16c",
                avx2 "x86_64" Avx2 "avx2,fma,f16c",
                neon "aarch64" Neon "neon",
            }
        }
        // SAFETY: the instructions were detected before the kernel's table was handed out. The body
        // stays within the operands, which the kernel's caller promises to be valid.
        unsafe {
            $name::enter::<$V, _>(
                #[inline(always)]
                move || $body,
            )
        }
    }};
    ($V:ident, $body:expr) => {
        vectorized!($V, on: $body)
    };
}

/// Declares a function for each set of instructions, and `enter`, which calls that of `V`.
macro_rules! entry_points {
    ($($entry:ident $arch:literal $isa:ident $features:literal,)*) => {
        $(
            #[cfg(target_arch = $arch)]
            #[target_feature(enable = $features)]
            #[inline(never)]
            unsafe fn $entry<R>(body: impl FnOnce() -> R) -> R {
                body()
            }
        )*

        /// # Safety
        ///
        /// The processor has the instructions of `V`.
        #[inline(always)]
        pub(super) unsafe fn enter<V: $crate::vector::Vector, R>(body: impl FnOnce() -> R) -> R {
            $(
                #[cfg(target_arch = $arch)]
                if const { matches!(V::ISA, Some($crate::Isa::$isa)) } {
                    // SAFETY: the caller's promise.
                    return unsafe { $entry(body) };
                }
            )*
            body()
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

mod adam;
mod cache;
pub(crate) mod channels_last;
mod formulas;
pub(crate) mod halves;
mod map;
mod moves;
mod operands;
#[cfg(target_arch = "x86_64")]
pub(crate) mod pairs;
mod pool;
mod random;
mod reduce;
mod softmax;
pub(crate) mod thin;
pub(crate) mod tile;

use demitasse_core::DType;
use demitasse_core::device::{Kind, Map, Task};

pub(crate) use adam::AdamArgs;
pub(crate) use cache::{CACHE_LINE, prefetch};
use cache::{PAGE, PREFETCH_FAR, PREFETCH_NEAR, prefetch_far};
pub(crate) use formulas::{
    BasicKernels, ElementwiseKernel, GELU_CUBIC, GELU_LINEAR, MEMORY_BOUND_COST, MapKernels,
    RowKernels,
};
pub(crate) use map::{MOST_INPUTS, MapArgs, MapKernel, SumArgs, SumKernel};
pub(crate) use operands::{Rows, Shape};
pub(crate) use pool::{PoolArgs, PoolKernel, PoolKernels};
pub(crate) use reduce::{ReduceArgs, ReduceKernel, ReduceOp};
use thin::ThinKernels;
use tile::TileKernel;

use crate::vector::{HalfVector, Vector};

/// The micro-kernels for one float type and one set of instructions.
pub(crate) struct MicroKernels<T> {
    /// The elements of a vector.
    pub(crate) lanes: usize,
    /// The columns of a full tile of the matrix product.
    pub(crate) tile_width: usize,
    /// The fewest rows and columns that `transpose` takes.
    pub(crate) square: usize,
    pub(crate) maps: MapKernels<T>,
    pub(crate) with_bools: fn(Map) -> Option<MapKernel<T>>,
    pub(crate) on_integers: fn(Map) -> Option<MapKernel<T>>,
    pub(crate) random: fn(Map) -> Option<random::RandomKernel<T>>,
    pub(crate) adam_step: unsafe fn(&AdamArgs<T>),
    pub(crate) row: RowKernels<T>,
    pub(crate) pool: PoolKernels<T>,
    pub(crate) basic: BasicKernels<T>,
    /// The kernels that reduce each row to one element, and those that reduce each column.
    pub(crate) reduce_rows: fn(ReduceOp) -> ReduceKernel<T>,
    pub(crate) reduce_columns: fn(ReduceOp) -> ReduceKernel<T>,
    pub(crate) position: unsafe fn(*const T, usize, T) -> usize,
    pub(crate) tall_tiles: [TileKernel<T>; 5],
    pub(crate) short_tiles: [TileKernel<T>; 5],
    /// The kernels for a few rows by a matrix of some dtype, if it has any.
    pub(crate) thin: fn(DType) -> Option<ThinKernels<T>>,
    pub(crate) softmax: unsafe fn(Rows<T>, Shape),
    pub(crate) pack: unsafe fn(*mut T, Rows<T>, Shape),
    pub(crate) join_rows: unsafe fn(*mut T, Rows<T>, Shape),
    pub(crate) transpose: unsafe fn(Rows<T>, Rows<T>, Shape),
    pub(crate) cast: unsafe fn(DType, *mut T, *const u8, usize),
    pub(crate) saturate: unsafe fn(DType, *mut u8, *const T, usize),
    pub(crate) on_halves: fn(Map) -> Option<halves::HalfKernel>,
    pub(crate) widen: unsafe fn(DType, *mut f32, *const u16, usize),
    pub(crate) narrow: unsafe fn(DType, *mut u16, *const f32, usize),
}

impl<T> MicroKernels<T> {
    /// The micro-kernel that computes a task on floats, if its inputs broadcast to its output.
    #[inline]
    pub(crate) fn elementwise(&self, task: &Task<'_>) -> Option<&ElementwiseKernel<T>> {
        let scaled = |factors| self.basic.scaled(factors, task.inputs().len() > factors);
        match task.kind() {
            Kind::Map(Map::Pow) if task.inputs().len() == 1 => match task.params().float(0) {
                2.0 => self.maps.get(Map::Square),
                3.0 => Some(&self.basic.cube),
                _ => self.maps.get(Map::Pow),
            },
            Kind::Map(map) => self.maps.get(map),
            Kind::Fill | Kind::Copy => Some(&self.basic.copy),
            Kind::AddTo => Some(scaled(1)),
            Kind::AddProduct => Some(scaled(2)),
            _ => None,
        }
    }
}

/// All the micro-kernels of one set of instructions.
pub(crate) struct KernelSet {
    pub(crate) single: MicroKernels<f32>,
    pub(crate) double: MicroKernels<f64>,
    pub(crate) channels_last: channels_last::ChannelsLastKernels,
}

impl KernelSet {
    pub(crate) const fn new<Single: HalfVector, Double: Vector<Scalar = f64>>() -> Self {
        Self {
            single: MicroKernels {
                thin: thin::kernels::<Single>,
                ..kernels::<Single, Single>()
            },
            double: kernels::<Double, Single>(),
            channels_last: channels_last::kernels::<Single>(),
        }
    }
}

const fn kernels<V: Vector, Single: HalfVector>() -> MicroKernels<V::Scalar> {
    MicroKernels {
        lanes: V::LANES,
        tile_width: V::TILE_VECTORS * V::LANES,
        square: V::SQUARE,
        maps: formulas::maps::<V>(),
        with_bools: formulas::with_bools::<V>,
        on_integers: formulas::on_integers::<V>,
        random: random::kernel::<V>,
        adam_step: adam::step::<V>,
        row: formulas::row_kernels::<V>(),
        pool: pool::kernels::<V>(),
        basic: formulas::basic::<V>(),
        reduce_rows: reduce::of_rows::<V>,
        reduce_columns: reduce::of_columns::<V>,
        position: reduce::position::<V>,
        tall_tiles: tile::kernels::<V, { tile::TALL }>(),
        short_tiles: tile::kernels::<V, { tile::SHORT }>(),
        thin: |_| None,
        softmax: softmax::in_place::<V>,
        pack: moves::pack::<V>,
        join_rows: moves::join_rows::<V>,
        transpose: moves::transpose::<V>,
        cast: moves::cast::<V>,
        saturate: moves::saturate::<V>,
        on_halves: halves::arithmetic::<Single>,
        widen: halves::widen::<Single>,
        narrow: halves::narrow::<Single>,
    }
}
