//! Gradients through views, writes in place and nested graphs, and the memory behind them.

mod backward;
mod callbacks;
mod checkpoint;
mod composites;
mod contexts;
mod custom;
mod devices;
mod every_operation;
mod faults;
mod graphs;
mod hosted;
mod jvp;
mod messages;
mod outside;
mod programs;
mod recurrences;
mod rig;
mod tape;
mod tensors;
mod tracking;
mod writes;

#[path = "../conformance/case.rs"]
mod case;
#[path = "../conformance/methods.rs"]
mod methods;
#[path = "../conformance/player.rs"]
#[allow(dead_code, reason = "faults are injected step by step")]
mod player;
#[path = "../conformance/values.rs"]
mod values;

#[test]
fn random_programs_agree_with_the_model() {
    let mut rng = demitasse::Rng::new(3 + rig::times() as u64);
    let mut tally = programs::Tally::default();
    for _ in 0..200 * rig::times() {
        let bytes: Vec<u8> = (0..900).map(|_| rng.next_u32() as u8).collect();
        programs::play(&bytes, &mut tally);
    }
    let least = [
        tally.writes,
        tally.passes,
        tally.nonzero_gradients,
        tally.recorded_gradients,
        tally.shortages,
    ]
    .into_iter()
    .min();
    assert!(least > Some(100), "the programs do too little: {tally:?}");
}
