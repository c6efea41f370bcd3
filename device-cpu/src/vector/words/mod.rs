//! Registers of 32-bit integers: the primitives that the kernels on 8-bit levels are written over, once.
//!
//! The types that implement [`Words`] are named only in the tables of those kernels, which are handed
//! out after their instructions have been detected. That is why their methods are safe to call.

#[cfg(target_arch = "x86_64")]
pub(crate) mod avx2;
#[cfg(target_arch = "x86_64")]
pub(crate) mod avx512;
#[cfg(all(target_arch = "aarch64", target_endian = "little"))]
pub(crate) mod neon;
#[cfg(test)]
pub(crate) mod plain;

use super::{MOST_LANES, Vector};

/// A register of `i32`. Arithmetic wraps. A *quad* is the four bytes of one lane.
pub(crate) trait Words: Copy {
    /// A register of as many floats.
    type Floats: Vector<Scalar = f32>;

    const LANES: usize = Self::Floats::LANES;
    /// The vectors across a tile of a product, from 2 to 4.
    const TILE_VECTORS: usize;
    /// How many registers a tile may fill with sums.
    const TILE_SUMS: usize;
    /// Whether [`dot`](Self::dot) reads its levels as unsigned.
    const HAS_UNSIGNED_LEVELS: bool;

    fn splat(value: i32) -> Self;

    /// # Safety
    ///
    /// For every load and store: the address, which need not be aligned, is valid for what is moved.
    unsafe fn load(from: *const i32) -> Self;
    unsafe fn store(self, to: *mut i32);
    /// One unsigned byte into each lane.
    unsafe fn load_bytes(from: *const u8) -> Self;
    /// The low byte of each lane.
    unsafe fn store_bytes(self, to: *mut u8);

    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    fn and(self, other: Self) -> Self;
    fn xor(self, other: Self) -> Self;
    fn min(self, other: Self) -> Self;
    fn max(self, other: Self) -> Self;
    /// Each lane has its own count, from 0 to 31.
    fn shl(self, bits: Self) -> Self;
    /// As [`shl`](Self::shl). It keeps the sign.
    fn shr(self, bits: Self) -> Self;
    /// `self · mantissa / 2³¹` with ties rounded up, for a mantissa that is not negative.
    fn high_mul(self, mantissa: Self) -> Self;

    /// Adds to each lane the four products of its quads in `levels` and in `weights`, which are signed.
    /// Nothing saturates.
    fn dot(self, levels: Self, weights: Self) -> Self;
    /// Adds `level · weight`, for levels from 0 to 255 and weights that fit 16 bits.
    fn mul_add_narrow(self, level: Self, weight: Self) -> Self;

    /// The lanes of the two in turn: those of their first halves, and then those of their second.
    fn zip(self, other: Self) -> [Self; 2];

    /// Rounds to the nearest, as a cast does.
    fn to_floats(self) -> Self::Floats;
    /// Rounds towards zero, for floats within the range of `i32`.
    fn truncate(floats: Self::Floats) -> Self;

    /// The first `bytes` bytes of a register, with zeros after them.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn load_part(from: *const u8, bytes: usize) -> Self {
        let mut buffer = [0; MOST_LANES];
        // SAFETY: the caller's promise. The buffer holds a register.
        unsafe {
            if bytes == 4 * Self::LANES {
                return Self::load(from.cast());
            }
            from.copy_to_nonoverlapping(buffer.as_mut_ptr().cast(), bytes);
            Self::load(buffer.as_ptr())
        }
    }

    /// Stores the first `bytes` bytes of the register.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn store_part(self, to: *mut u8, bytes: usize) {
        let mut buffer = [0; MOST_LANES];
        // SAFETY: as in `load_part`.
        unsafe {
            if bytes == 4 * Self::LANES {
                return self.store(to.cast());
            }
            self.store(buffer.as_mut_ptr());
            to.copy_from_nonoverlapping(buffer.as_ptr().cast(), bytes);
        }
    }

    /// As [`load_bytes`](Self::load_bytes), into the first `lanes`, with zeros after them.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn load_first_bytes(from: *const u8, lanes: usize) -> Self {
        let mut buffer = [0; MOST_LANES];
        // SAFETY: as in `load_part`.
        unsafe {
            if lanes == Self::LANES {
                return Self::load_bytes(from);
            }
            from.copy_to_nonoverlapping(buffer.as_mut_ptr(), lanes);
            Self::load_bytes(buffer.as_ptr())
        }
    }

    /// As [`store_bytes`](Self::store_bytes), from the first `lanes`.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn store_first_bytes(self, to: *mut u8, lanes: usize) {
        let mut buffer = [0; MOST_LANES];
        // SAFETY: as in `load_part`.
        unsafe {
            if lanes == Self::LANES {
                return self.store_bytes(to);
            }
            self.store_bytes(buffer.as_mut_ptr());
            to.copy_from_nonoverlapping(buffer.as_ptr(), lanes);
        }
    }

    /// The signed numbers that the bytes from [`load_bytes`](Self::load_bytes) stand for.
    #[cfg_attr(optimized, inline(always))]
    fn signed(self) -> Self {
        self.xor(Self::splat(0x80)).sub(Self::splat(0x80))
    }
}
