//! Seeded random numbers.

#![forbid(unsafe_code)]

/// A small generator of random numbers, SplitMix64. It is no source of secrets.
///
/// A random tensor takes one number from it, as a key, and each element comes from that key and the
/// element's place in C order. So a seed gives the same values on every device, whatever the strides
/// and the number of threads.
///
/// ```
/// # let ctx = demitasse::context();
/// use demitasse::Rng;
///
/// let mut rng = Rng::new(7);
/// let weights = ctx.uniform([2, 3], -0.5, 0.5, &mut rng)?;
/// let mut order = [0, 1, 2, 3];
/// rng.shuffle(&mut order);
///
/// let again = ctx.uniform([2, 3], -0.5, 0.5, &mut Rng::new(7))?;
/// assert_eq!(weights.to_array::<f32, 6>()?, again.to_array()?);
/// # Ok::<(), demitasse::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(alias = "Generator")]
pub struct Rng {
    state: u64,
}

const INCREMENT: u64 = 0x9e37_79b9_7f4a_7c15;

impl Rng {
    /// The generator of a seed.
    #[doc(alias = "manual_seed")]
    pub const fn new(seed: u64) -> Self {
        Self { state: seed }
    }

    /// The seed of a generator that goes on from here, for a checkpoint.
    pub const fn state(&self) -> u64 {
        self.state
    }

    /// The number at `place`, counted from 0, in the stream of `Rng::new(key)`. Devices make random
    /// tensors from it.
    #[inline]
    pub const fn bits_at(key: u64, place: u64) -> u64 {
        let mut z = key.wrapping_add(place.wrapping_add(1).wrapping_mul(INCREMENT));
        z = (z ^ z >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ z >> 31
    }

    /// The key whose stream is that of `key` without its first `count` numbers.
    pub(crate) const fn key_after(key: u64, count: u64) -> u64 {
        key.wrapping_add(count.wrapping_mul(INCREMENT))
    }

    /// 64 random bits.
    pub const fn next_u64(&mut self) -> u64 {
        let bits = Self::bits_at(self.state, 0);
        self.state = self.state.wrapping_add(INCREMENT);
        bits
    }

    /// 32 random bits.
    pub const fn next_u32(&mut self) -> u32 {
        (self.next_u64() >> 32) as u32
    }

    /// A uniform value in `[0, 1)`.
    pub const fn next_f32(&mut self) -> f32 {
        unit_f32(self.next_u64())
    }

    /// One of `0..n`, or 0 if `n` is 0. The chances differ by at most 2⁻⁶⁴.
    pub const fn below(&mut self, n: usize) -> usize {
        ((self.next_u64() as u128 * n as u128) >> 64) as usize
    }

    /// Puts the items in a random order.
    #[doc(alias = "randperm")]
    pub fn shuffle<T>(&mut self, mut items: &mut [T]) {
        while let [rest @ .., last] = items {
            let choice = self.below(rest.len() + 1);
            if let Some(other) = rest.get_mut(choice) {
                core::mem::swap(other, last);
            }
            items = rest;
        }
    }

    /// A new generator with a stream of its own, say for one layer or one thread.
    #[must_use]
    #[doc(alias = "split")]
    pub const fn fork(&mut self) -> Self {
        Self::new(self.next_u64())
    }
}

/// A value in `[0, 1)` from the top 24 bits.
#[inline]
pub(crate) const fn unit_f32(bits: u64) -> f32 {
    (bits >> 40) as u32 as f32 * (f32::EPSILON / 2.0)
}
