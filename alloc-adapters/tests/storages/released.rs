//! Plans that a released version wrote, as users have them. Never write one again: if a test here
//! fails, mend the reader. A new format gets a new file beside the old.

use demitasse_alloc::{Plan, Planned};

use super::*;

/// The program that was planned: a set-up, and a step that hands a block on to the next.
fn program(storage: &dyn Storage) -> impl FnMut() {
    let block = move |size, align| Marked::new(storage, size, align, size as u8).unwrap();
    let mut kept = [block(100, 4), block(24, 8)];
    move || {
        let (input, hidden) = (block(64, 16), block(33, 1));
        drop(input);
        let output = block(40, 4);
        drop(std::mem::replace(&mut kept[1], block(24, 8)));
        drop((hidden, output));
    }
}

#[test]
fn a_plan_of_version_0_1_serves_its_program() {
    let plan = Plan::new(include_bytes!("../released/step-0.1.plan")).unwrap();
    assert_eq!(
        (plan.arena_bytes(), plan.table_bytes_on_32_bits()),
        (250, 160)
    );
    let mut bytes = vec![0; plan.arena_bytes()];
    let planned = Planned::new(plan, &mut bytes).unwrap();
    let mut step = program(&planned);
    (0..100).for_each(|_| step());
}

#[test]
fn a_plan_of_version_0_2_serves_its_program() {
    let plan = Plan::new(include_bytes!("../released/step-0.2.plan")).unwrap();
    assert_eq!(plan.as_bytes()[..8], *b"DMPL\x02\0\0\0");
    let mut bytes = vec![0; plan.arena_bytes()];
    let planned = Planned::new(plan, &mut bytes).unwrap();
    let mut step = program(&planned);
    (0..100).for_each(|_| step());
}
