//! Arithmetic that takes more than an expression.

use core::ops::Range;

use super::kernels::float::{Element, Widen};

macro_rules! floats {
    ($($module:ident $float:ident),*) => {$(
        pub mod $module {
            /// NaN if either is, and +0 is greater than −0.
            #[inline(always)]
            pub fn maximum(a: $float, b: $float) -> $float {
                if a > b || a.is_nan() || (a == b && b.is_sign_negative()) { a } else { b }
            }

            #[inline(always)]
            pub fn minimum(a: $float, b: $float) -> $float {
                -maximum(-a, -b)
            }

            /// Adds terms in blocks, so that the error of a long sum stays small.
            #[derive(Default)]
            pub struct LongSum {
                total: $float,
                block: $float,
                terms: u8,
            }

            impl LongSum {
                #[inline(always)]
                pub fn add(&mut self, term: $float) {
                    self.block += term;
                    self.terms = self.terms.wrapping_add(1);
                    if self.terms == 0 {
                        (self.total, self.block) = (self.total(), 0.0);
                    }
                }

                #[inline(always)]
                pub fn total(&self) -> $float {
                    self.total + self.block
                }
            }
        }
    )*};
}

macro_rules! integers {
    ($($module:ident $integer:ident),*) => {$(
        pub mod $module {
            pub use core::cmp::{max as maximum, min as minimum};

            #[inline(always)]
            pub fn divide(a: $integer, b: $integer) -> $integer {
                if b == 0 { 0 } else { a.wrapping_div(b) }
            }

            /// It has the sign of `b`.
            pub fn remainder(a: $integer, b: $integer) -> $integer {
                let rest = a.checked_rem(b).unwrap_or(0);
                if rest != 0 && (rest < 0) != (b < 0) { rest + b } else { rest }
            }

            pub fn floor_divide(a: $integer, b: $integer) -> $integer {
                let was_raised = remainder(a, b) != 0 && (a < 0) != (b < 0);
                divide(a, b) - $integer::from(was_raised)
            }

            pub fn power(mut base: $integer, exponent: $integer) -> $integer {
                let mut result = $integer::from(exponent >= 0 || base.unsigned_abs() == 1);
                let mut left = exponent.unsigned_abs();
                while left != 0 {
                    result = result.wrapping_mul(if left & 1 == 1 { base } else { 1 });
                    (base, left) = (base.wrapping_mul(base), left >> 1);
                }
                result
            }
        }
    )*};
}

floats!(of_f32 f32, of_f64 f64);
integers!(of_i32 i32, of_i64 i64);

/// `base` to a whole power, by squaring.
pub fn power(mut base: f64, exponent: f64) -> f64 {
    let (mut result, mut left) = (1.0, exponent as u64);
    while left != 0 {
        result *= if left & 1 == 1 { base } else { 1.0 };
        (base, left) = (base * base, left >> 1);
    }
    result
}

/// What each random number adds to the state of its generator.
pub const RANDOM_STEP: u64 = 0x9e37_79b9_7f4a_7c15;

/// The number at `place` in the stream of `key`, by SplitMix64.
pub fn random_bits(key: u64, place: u64) -> u64 {
    let mut z = key.wrapping_add(place.wrapping_add(1).wrapping_mul(RANDOM_STEP));
    z = (z ^ z >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ z >> 31
}

pub fn uniform(bits: u64, low: f32, high: f32) -> f32 {
    let value = low + (bits >> 40) as u32 as f32 / 16_777_216.0 * (high - low);
    if value < high { value } else { low }
}

pub fn normal(bits: u64) -> f32 {
    use super::math::{cos, ln, sqrt};
    let unit = |half: u32| half as f32 / 4_294_967_296.0;
    sqrt(-2.0 * ln(unit((bits >> 32) as u32 | 1))) * cos(core::f32::consts::TAU * unit(bits as u32))
}

/// Sets `places` to the first of `0..len` in the order of their keys. NaN is greater than any number,
/// and equal keys keep their order. It is a heap of the first so far, whose root comes last of them.
pub fn sort<K: PartialOrd>(
    places: &mut [i32],
    len: i32,
    is_descending: bool,
    key: impl Fn(i32) -> K,
) {
    let precedes = |a: i32, b: i32| {
        let (x, y, is_nan) = (key(a), key(b), |key: &K| key.partial_cmp(key).is_none());
        let order = x.partial_cmp(&y).unwrap_or(is_nan(&x).cmp(&is_nan(&y)));
        let order = if is_descending {
            order.reverse()
        } else {
            order
        };
        order.then(a.cmp(&b)).is_lt()
    };
    let sink = |heap: &mut [i32], mut at: usize, place: i32| loop {
        let (mut child, mut last) = (at, place);
        for other in [2 * at + 1, 2 * at + 2] {
            if let Some(&later) = heap.get(other).filter(|&&it| precedes(last, it)) {
                (child, last) = (other, later);
            }
        }
        if let Some(slot) = heap.get_mut(at) {
            *slot = last;
        }
        if core::mem::replace(&mut at, child) == child {
            return;
        }
    };
    for at in (0..places.len()).rev() {
        sink(places, at, at as i32);
    }
    for place in places.len() as i32..len {
        if places.first().is_some_and(|&root| precedes(place, root)) {
            sink(places, 0, place);
        }
    }
    let mut heap = places;
    while let Some((end, rest)) = heap.split_last_mut() {
        if let Some(&root) = rest.first() {
            sink(rest, 0, core::mem::replace(end, root));
        }
        heap = rest;
    }
}

/// Copies the values whose bits are set, and zeroes the others. Bit `i % 8` of byte `i / 8` is for value `i`.
///
/// # Safety
///
/// `from` and `to` have `len` values, and `bits` has theirs. `to` is `from` itself, or apart from both.
#[inline(never)]
pub unsafe fn keep_marked(mut from: *const f32, mut bits: *const i8, mut to: *mut f32, len: usize) {
    // As integers they need no FPU, and a bit that is spread over a word selects with no branch.
    macro_rules! keep {
        ($($i:expr),*) => {
            // SAFETY: the caller's promise.
            unsafe {
                let byte = i32::from(*bits);
                $(*to.cast::<i32>().add($i) = *from.cast::<i32>().add($i) & (byte << (31 - $i) >> 31);)*
            }
        };
    }
    for _ in 0..len / 8 {
        keep!(0, 1, 2, 3, 4, 5, 6, 7);
        (from, bits, to) = (
            from.wrapping_add(8),
            bits.wrapping_add(1),
            to.wrapping_add(8),
        );
    }
    for i in 0..len % 8 {
        keep!(i);
    }
}

/// The positions of a window's taps that lie on `places`, where the first is at `corner`.
#[inline(always)]
pub fn taps(
    corner: isize,
    kernel: isize,
    dilation: isize,
    places: Range<isize>,
) -> impl Iterator<Item = isize> {
    (0..kernel)
        .map(move |tap| corner + tap * dilation)
        .filter(move |place| places.contains(place))
}

/// An `i32` that convolutions can sum, wrapping.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Whole(i32);

impl Widen<i32> for Whole {
    fn widen(self) -> i32 {
        self.0
    }
}

impl Element for Whole {
    type Sum = i32;
    const ZERO: i32 = 0;
    const TILED: bool = false;

    fn add(a: i32, b: i32) -> i32 {
        a.wrapping_add(b)
    }

    fn multiply(a: i32, b: i32) -> i32 {
        a.wrapping_mul(b)
    }

    fn narrow(sum: i32) -> Self {
        Self(sum)
    }
}
