//! The innermost loops on levels. As with [those on floats](crate::microkernel), each is compiled for every
//! set of instructions, and its caller promises that the operands are valid for the sizes given.

mod finish;
mod maps;
mod pack;
mod pool;
mod tile;

pub(super) use finish::{Clip, Finishing, Scaling};
pub(super) use maps::{Conversion, Pairs, Rows};
pub(super) use pack::{Order, Weights};
pub(super) use pool::{Fold, Window};
pub(super) use tile::Tiles;

use crate::Isa;
use crate::vector::MOST_LANES;
use crate::vector::words::{self, Words};

/// The most vectors across a panel of weights, and the most output channels in them.
pub(super) const MOST_VECTORS: usize = 4;
pub(super) const MOST_COLUMNS: usize = MOST_VECTORS * MOST_LANES;

/// The numbers of each output channel of one panel.
#[repr(align(64))]
pub(super) struct Channels {
    pub bias: [i32; MOST_COLUMNS],
    /// As the packed weights are, these are signed.
    pub weight_zeros: [i32; MOST_COLUMNS],
    pub mantissas: [i32; MOST_COLUMNS],
    pub shifts: [i32; MOST_COLUMNS],
    pub factors: [f32; MOST_COLUMNS],
    pub addends: [f32; MOST_COLUMNS],
    /// Whether every channel's shift is to the right.
    pub are_shrinking: bool,
}

impl Channels {
    /// Numbers that add nothing. Only an addend of −0 keeps the sign of every zero.
    pub const NONE: Self = Self {
        bias: [0; _],
        weight_zeros: [0; _],
        mantissas: [0; _],
        shifts: [0; _],
        factors: [0.0; _],
        addends: [-0.0; _],
        are_shrinking: false,
    };
}

/// The micro-kernels of one set of instructions.
pub(crate) struct IntegerKernels {
    pub(super) lanes: usize,
    pub(super) tile_vectors: usize,
    pub(super) has_unsigned_levels: bool,
    pub(super) copy_rows: unsafe fn(&Rows),
    pub(super) pack: unsafe fn(&Weights, &Channels, *mut i32),
    pub(super) multiply: unsafe fn(&Tiles<'_>),
    pub(super) multiply_depthwise: unsafe fn(&Tiles<'_>),
    pub(super) finish: unsafe fn(&Finishing<'_>),
    pub(super) pool: unsafe fn(&Window),
    pub(super) combine: unsafe fn(&Pairs<'_>),
    pub(super) convert: unsafe fn(Conversion, *const u8, *mut u8, usize),
}

/// Declares a module with the micro-kernels for `$W`, after which a profile names them.
macro_rules! compile {
    ($set:ident, $W:ty, $attribute:meta) => {
        compile!(@ $set, $W, $attribute,
            copy_rows(rows: &Rows) = maps::copy_rows::<$W>;
            pack(weights: &Weights, channels: &Channels, to: *mut i32) = pack::pack::<$W>;
            multiply(tiles: &Tiles<'_>) = tile::multiply::<$W, false>;
            multiply_depthwise(tiles: &Tiles<'_>) = tile::multiply::<$W, true>;
            finish(finishing: &Finishing<'_>) = finish::finish::<$W>;
            pool(window: &Window) = pool::pool::<$W>;
            combine(pairs: &Pairs<'_>) = maps::combine::<$W>;
            convert(how: Conversion, from: *const u8, to: *mut u8, len: usize) = maps::convert::<$W>;
        );
    };
    (@ $set:ident, $W:ty, $attribute:meta, $($name:ident($($argument:ident: $type:ty),*) = $body:expr;)*) => {
        mod $set {
            use super::*;

            $(
                #[$attribute]
                unsafe fn $name($($argument: $type),*) {
                    // SAFETY: the caller's promise.
                    unsafe { $body($($argument),*) }
                }
            )*

            pub(super) static KERNELS: IntegerKernels = IntegerKernels {
                lanes: <$W>::LANES,
                tile_vectors: <$W>::TILE_VECTORS,
                has_unsigned_levels: <$W>::HAS_UNSIGNED_LEVELS,
                $($name,)*
            };
        }
    };
}

#[cfg(target_arch = "x86_64")]
compile!(
    avx512_vnni,
    words::avx512::I32,
    target_feature(enable = "avx512f,avx512dq,avx512bw,avx512vl,avx512vnni,avx2,fma")
);
#[cfg(target_arch = "x86_64")]
compile!(
    avx_vnni,
    words::avx2::I32<true>,
    target_feature(enable = "avxvnni,avx2,fma")
);
#[cfg(target_arch = "x86_64")]
compile!(
    avx2,
    words::avx2::I32<false>,
    target_feature(enable = "avx2,fma")
);
#[cfg(all(target_arch = "aarch64", target_endian = "little"))]
compile!(
    neon_dot,
    words::neon::I32<true>,
    target_feature(enable = "neon,dotprod")
);
#[cfg(all(target_arch = "aarch64", target_endian = "little"))]
compile!(
    neon,
    words::neon::I32<false>,
    target_feature(enable = "neon")
);
#[cfg(test)]
compile!(plain, words::plain::I32, inline(never));

impl IntegerKernels {
    #[cfg(test)]
    pub(crate) const PLAIN: &Self = &plain::KERNELS;

    /// The kernels that this processor can run and whose vectors are no wider than those of `isa`, fastest
    /// first. All give the same results.
    pub(crate) fn available(isa: Isa) -> impl Iterator<Item = &'static Self> {
        #[cfg(target_arch = "x86_64")]
        let sets = [
            (isa == Isa::Avx512 && words::avx512::is_available()).then_some(&avx512_vnni::KERNELS),
            words::avx2::has_vnni().then_some(&avx_vnni::KERNELS),
            crate::vector::avx2::is_available().then_some(&avx2::KERNELS),
        ];
        #[cfg(all(target_arch = "aarch64", target_endian = "little"))]
        let sets = [
            words::neon::has_dot_product().then_some(&neon_dot::KERNELS),
            (isa == Isa::Neon && crate::vector::neon::is_available()).then_some(&neon::KERNELS),
        ];
        #[cfg(not(any(
            target_arch = "x86_64",
            all(target_arch = "aarch64", target_endian = "little")
        )))]
        let (sets, _) = ([None], isa);
        sets.into_iter().flatten()
    }
}
