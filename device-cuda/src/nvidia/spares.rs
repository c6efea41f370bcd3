//! Freed blocks, kept by size. One stream orders all work, so the next operation may have them at
//! once, which saves it two calls of the driver.

use std::collections::HashMap;

/// The work on a larger block hides the driver's time.
const LARGEST_BLOCK: usize = 16 << 20;
/// Sizes that never come back must not pile up.
const MOST_BYTES: usize = 256 << 20;
/// The driver gives no block less.
const SMALLEST_BLOCK: usize = 512;

#[derive(Default)]
pub(super) struct Spares {
    by_size: HashMap<usize, Vec<u64>>,
    bytes: usize,
}

impl Spares {
    pub fn take(&mut self, bytes: usize) -> Option<u64> {
        let block = self.by_size.get_mut(&bytes)?.pop()?;
        self.bytes -= bytes.max(SMALLEST_BLOCK);
        Some(block)
    }

    /// Keeps a block or frees it, and may free those that it kept before.
    pub fn put(&mut self, block: u64, bytes: usize, mut free: impl FnMut(u64)) {
        if bytes > LARGEST_BLOCK {
            return free(block);
        }
        if self.bytes + bytes > MOST_BYTES {
            self.clear(free);
        }
        self.by_size.entry(bytes).or_default().push(block);
        self.bytes += bytes.max(SMALLEST_BLOCK);
    }

    pub fn clear(&mut self, free: impl FnMut(u64)) {
        let blocks = std::mem::take(self).by_size.into_values();
        blocks.flatten().for_each(free);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_comes_back_once_and_only_for_its_size() {
        let (mut spares, mut freed) = (Spares::default(), Vec::new());
        spares.put(1, 64, |block| freed.push(block));
        spares.put(2, LARGEST_BLOCK + 1, |block| freed.push(block));
        let taken = [60, 64, 64, LARGEST_BLOCK + 1].map(|bytes| spares.take(bytes));
        assert_eq!((taken, freed), ([None, Some(1), None, None], vec![2]));
    }

    #[test]
    fn ever_new_sizes_stay_within_the_bound() {
        let (mut spares, mut freed) = (Spares::default(), Vec::new());
        for block in 0..100 {
            spares.put(block, LARGEST_BLOCK - block as usize, |it| freed.push(it));
            assert!(block as usize + 1 - freed.len() <= MOST_BYTES / LARGEST_BLOCK);
        }
        spares.clear(|block| freed.push(block));
        freed.sort_unstable();
        assert!(freed.into_iter().eq(0..100));
    }
}
