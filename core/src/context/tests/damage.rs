//! States of the tables that the public interface cannot reach, or not in a test's time.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::ptr::NonNull;
use std::string::ToString;

use crate::context::records::Contents;
use crate::context::{Context, Tables, Tensor};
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
    record.shift_count(u32::MAX - 2);
    drop([x.clone(), x.clone(), x.clone(), x]);
    assert_eq!(record.count(), u32::MAX);
    Ok(())
}

/// Follows a link to a dropped tensor, after a new one has taken its cell.
#[test]
#[cfg(debug_assertions)]
#[should_panic = "a link outlived its record"]
fn a_stale_link_is_caught_though_its_cell_holds_a_record_of_the_same_type() {
    let mut tables = Tables::<1024>::new();
    let ctx = Context::new(&mut tables, &Portable, &NoMemory).unwrap();
    let base = ctx.zeros([3]).unwrap();
    let old = base.detach().unwrap();
    let (stale, address) = (old.0.link(), &raw const *old.0);
    drop(old);
    let new = base.detach().unwrap();
    assert_eq!(&raw const *new.0, address);
    core::hint::black_box(stale.is_dense);
}

#[test]
#[cfg(debug_assertions)]
#[should_panic = "a count was dropped without being released"]
fn a_count_that_is_lost_is_caught() {
    let mut tables = Tables::<1024>::new();
    let ctx = Context::new(&mut tables, &Portable, &NoMemory).unwrap();
    drop(ctx.zeros([3]).unwrap().0.into_counted());
}

#[test]
fn the_consistency_check_names_each_sort_of_damage() -> Result {
    type Damage = fn(&Tensor<'_>);
    let damages: [(Damage, &str); 4] = [
        (
            |x| x.0.region.link().shift_count(1),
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
