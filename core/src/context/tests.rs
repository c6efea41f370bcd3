//! States of the tables that the public interface cannot reach, or not in a test's time.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::ptr::NonNull;
use std::string::ToString;

use super::records::Contents;
use super::{Context, Tables, Tensor};
use crate::{Error, Portable, Result, Storage};

/// Lazy tensors need no other.
struct NoMemory;

// SAFETY: it gives out no block.
unsafe impl Storage for NoMemory {
    fn allocate(&self, layout: Layout) -> Result<NonNull<u8>> {
        Err(Error::out_of_memory(layout.size(), Some(0)))
    }

    unsafe fn release(&self, _: NonNull<u8>, _: Layout) {}
}

#[test]
fn a_count_that_reaches_its_limit_keeps_the_tensor_for_good() -> Result {
    let mut tables = Tables::<1024>::new();
    let ctx = Context::new(&mut tables, &Portable, &NoMemory)?;
    let x = ctx.zeros([3])?;
    let record = x.0.link();
    // As if that many handles had been forgotten.
    record.count().set(u32::MAX - 1);
    drop([x.clone(), x.clone(), x.clone(), x]);
    assert_eq!(record.count().get(), u32::MAX);
    Ok(())
}

#[test]
fn the_consistency_check_names_each_sort_of_damage() -> Result {
    type Damage = fn(&Tensor<'_>);
    let damages: [(Damage, &str); 4] = [
        (
            |x| x.0.region.count().update(|count| count + 1),
            "a count differs from the references to its record",
        ),
        (
            |x| x.0.region.tracked_bases.set(1),
            "a region miscounts its tracked bases",
        ),
        (
            |x| x.context().entries.set(1),
            "the tape miscounts its entries",
        ),
        (
            |x| x.0.region.contents.set(Contents::Written),
            "a written region has no bytes",
        ),
    ];
    for (damage, fault) in damages {
        let mut tables = Tables::<1024>::new();
        let ctx = Context::new(&mut tables, &Portable, &NoMemory)?;
        let x = ctx.zeros([3])?;
        ctx.check_consistency()?;
        damage(&x);
        let text = ctx.check_consistency().unwrap_err().to_string();
        assert_eq!(text.strip_prefix("check_consistency: "), Some(fault));
    }
    Ok(())
}
