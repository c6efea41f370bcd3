//! Tests of every storage, through the public API.

mod arena;
mod bump;
mod cached;
mod combined;
mod device_kit;
mod plan_format;
mod planner;
mod released;
mod storage_kit;
mod wrappers;

use demitasse_core::Storage;
use demitasse_core::storage::Block;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    }
}

#[derive(Clone, Copy, Debug)]
enum Call {
    Allocate {
        size: usize,
        align: usize,
    },
    /// Releases the live block of this number, modulo their count.
    Release(usize),
}

fn calls() -> impl Strategy<Value = Vec<Call>> {
    let size = prop_oneof![3 => 1..100usize, 1 => 1..3000usize];
    let align_bits = prop_oneof![4 => 0..5u32, 1 => 5..10u32];
    let allocate = (size, align_bits).prop_map(|(size, bits)| Call::Allocate {
        size,
        align: 1 << bits,
    });
    prop::collection::vec(
        prop_oneof![5 => allocate, 4 => any::<usize>().prop_map(Call::Release)],
        1..400,
    )
}

/// A block filled with one byte, which must still be there when it is dropped.
struct Marked<'a> {
    block: Block<'a>,
    size: usize,
    mark: u8,
}

impl<'a> Marked<'a> {
    fn new(storage: &'a dyn Storage, size: usize, align: usize, mark: u8) -> Option<Self> {
        let block = Block::new(storage, size, align).ok()?;
        assert_eq!(block.address().addr() % align, 0);
        // SAFETY: the block has `size` bytes.
        unsafe { block.address().write_bytes(mark, size) };
        Some(Self { block, size, mark })
    }
}

impl Drop for Marked<'_> {
    fn drop(&mut self) {
        // SAFETY: `new` wrote these bytes.
        let bytes = unsafe { std::slice::from_raw_parts(self.block.address(), self.size) };
        assert!(
            std::thread::panicking() || bytes == vec![self.mark; self.size],
            "a live block changed"
        );
    }
}

/// Plays the calls, releases what is left, and says whether every allocation succeeded.
fn play(storage: &dyn Storage, calls: &[Call]) -> bool {
    let mut live = Vec::new();
    for (i, &call) in calls.iter().enumerate() {
        match call {
            Call::Allocate { size, align } => match Marked::new(storage, size, align, i as u8) {
                Some(block) => live.push(block),
                None => return false,
            },
            Call::Release(n) if !live.is_empty() => drop(live.swap_remove(n % live.len())),
            Call::Release(_) => {}
        }
    }
    true
}

fn refusal(storage: &dyn Storage, size: usize, align: usize) -> String {
    Block::new(storage, size, align)
        .expect_err("the allocation should fail")
        .to_string()
}
