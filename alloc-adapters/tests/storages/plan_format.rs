//! Plans written out word by word, as the manual describes them.

use demitasse_alloc::{Plan, Planned};
use demitasse_core::Rng;

use super::*;

const fn release(block: u32) -> [u32; 2] {
    [block, 0]
}

/// In version 1.
fn encode(cycle_start: u32, extent: u32, events: &[[u32; 2]]) -> Vec<u8> {
    let header = [
        u32::from_le_bytes(*b"DMPL"),
        1,
        events.len() as u32,
        cycle_start,
        4,
        extent,
        400,
        640,
    ];
    header
        .iter()
        .chain(events.as_flattened())
        .flat_map(|word| word.to_le_bytes())
        .collect()
}

/// The same plan in version 2. Of several releases of one block, the index names the last.
fn encode_indexed(cycle_start: u32, extent: u32, events: &[[u32; 2]]) -> Vec<u8> {
    let position = |number: u32| {
        let before = events.iter().take(number as usize);
        before
            .map(|&[_, size]| 1 + u32::from(size > 0))
            .sum::<u32>()
    };
    let mut words = vec![u32::from_le_bytes(*b"DMPL"), 2, position(u32::MAX)];
    words.extend([position(cycle_start), 4, extent, 400, 640]);
    let mut index = Vec::new();
    for (number, &[first, size]) in (0..).zip(events) {
        if size == 0 {
            words.push(!position(first));
            continue;
        }
        words.extend([first, size]);
        let end = events.iter().rposition(|&event| event == release(number));
        index.push((
            first,
            number,
            position(end.map_or(number, |end| end as u32)),
        ));
    }
    index.sort();
    let entries = index.iter().map(|&(.., entry)| entry as u8);
    words
        .iter()
        .flat_map(|word| word.to_le_bytes())
        .chain(entries)
        .collect()
}

/// A block that stays, then a step in which 16 and 8 bytes are live together.
fn small() -> Vec<u8> {
    encode(1, 28, &[[0, 4], [4, 16], [20, 8], release(1), release(2)])
}

#[test]
fn a_bad_plan_is_refused_with_its_reason() {
    let with_word = |place: usize, word: u32| {
        let mut bytes = small();
        bytes[4 * place..][..4].copy_from_slice(&word.to_le_bytes());
        bytes
    };
    for (bytes, reason) in [
        (vec![], "0 bytes are too few"),
        (with_word(0, 7), "not a plan"),
        (with_word(1, 3), "version 3, not 1 or 2"),
        (with_word(2, 4), "exactly 4 events"),
        ([small(), vec![0]].concat(), "exactly 5 events"),
        (with_word(3, 6), "header is damaged"),
        (with_word(4, 0), "header is damaged"),
        (with_word(5, 27), "block 2 lies outside"),
        (with_word(12, u32::MAX), "block 2 lies outside"),
        (with_word(12, 19), "blocks 1 and 2 overlap"),
        (with_word(10, 3), "blocks 0 and 1 overlap"),
        (encode(0, 8, &[[0, 8]]), "blocks 0 and 0 overlap"),
        (
            encode(0, 8, &[[0, 8], release(0), release(3), [0, 4]]),
            "blocks 3 and 0 overlap",
        ),
        (
            encode(0, 8, &[[0, 8], release(0), release(1)]),
            "releases 1, which is not a block",
        ),
        (
            encode(0, 8, &[[0, 8], release(0), release(9)]),
            "releases 9, which is not a block",
        ),
        (encode(1, 8, &[[0, 8], release(0)]), "allocates nothing"),
    ] {
        let error = Plan::new(&bytes).unwrap_err().to_string();
        assert!(
            error.starts_with("Plan::new: ") && error.contains(reason),
            "{reason}: {error}"
        );
    }
}

#[test]
fn a_plan_reports_its_sizes_and_needs_them() {
    let (stored, mut bytes) = (small(), [0; 32]);
    let plan = Plan::new(&stored).unwrap();
    assert_eq!(
        (
            plan.arena_bytes(),
            plan.table_bytes_on_32_bits(),
            plan.as_bytes()
        ),
        (32, 400, &stored[..])
    );
    assert_eq!(plan.table_bytes(), if usize::BITS > 32 { 640 } else { 400 });
    assert_eq!(
        Planned::new(plan, &mut bytes[1..]).unwrap_err().to_string(),
        "the plan needs 32 bytes, not 31: enlarge the arena"
    );
}

#[test]
fn a_straying_step_gets_an_error_and_can_restart() {
    let (stored, mut bytes) = (small(), [0xff; 32]);
    let planned = Planned::new(Plan::new(&stored).unwrap(), &mut bytes).unwrap();
    let block = |size| Marked::new(&planned, size, 4, size as u8).unwrap();
    let _stays = block(4);
    assert_eq!(
        refusal(&planned, 12, 4),
        "off the plan: asked for 12 bytes aligned to 4, where it has 16: plan again"
    );
    assert!(refusal(&planned, 16, 8).starts_with("off the plan: asked for 16 bytes aligned to 8"));

    let (first, kept) = (block(16), block(8));
    drop(first);
    assert_eq!(
        refusal(&planned, 16, 4),
        "off the plan: a block of 8 bytes is still live: drop it, or plan again"
    );
    assert!(planned.restart().is_err());
    drop(kept);

    // A step that is cut short, then one that releases in the other order.
    drop(block(16));
    assert!(refusal(&planned, 16, 4).contains("where it has 8"));
    planned.restart().unwrap();
    let (first, second) = (block(16), block(8));
    drop((second, first));
    drop((block(16), block(8)));
}

#[test]
fn a_plan_with_no_repeating_part_ends() {
    let (stored, mut bytes) = (encode(2, 8, &[[0, 8], release(0)]), [0; 16]);
    let planned = Planned::new(Plan::new(&stored).unwrap(), &mut bytes).unwrap();
    drop(Block::new(&planned, 8, 4).unwrap());
    assert!(refusal(&planned, 8, 4).contains("where it has 0"));
}

#[test]
fn a_damaged_index_is_refused() {
    let stored = encode_indexed(1, 28, &[[0, 4], [4, 16], [20, 8], release(1), release(2)]);
    let (events, index) = stored.split_at(stored.len() - 3);
    assert_eq!(index, [0, 6, 7]);
    assert_eq!(Plan::new(&stored).unwrap().arena_bytes(), 32);
    for index in [
        &[0, 7, 6][..],
        &[0, 6],
        &[0, 6, 6],
        &[0, 6, 7, 7],
        &[1, 6, 7],
        &[0, 6, 8],
    ] {
        let error = Plan::new(&[events, index].concat()).unwrap_err();
        assert_eq!(
            error.to_string(),
            "Plan::new: the index of blocks is damaged"
        );
    }
    for len in 0..stored.len() {
        assert!(Plan::new(&stored[..len]).is_err());
    }
}

fn below(rng: &mut Rng, bound: u32) -> u32 {
    rng.below(bound as usize) as u32
}

/// The cycle's start and the events of a plan in which each block has at most one release that can
/// follow it. Its blocks, within 48 bytes, may well overlap.
fn random_plan(rng: &mut Rng) -> (u32, Vec<[u32; 2]>) {
    let count = 2 + below(rng, 16);
    let (start, mut events) = (below(rng, count + 1), vec![[0; 2]; count as usize]);
    let mut free = Vec::from_iter(0..count);
    // Mostly short lives, or hardly any plan would be valid.
    for _ in 0..below(rng, 4) {
        free.swap(rng.below(count as usize), rng.below(count as usize));
    }
    while let Some(late) = free.pop() {
        let block = [4 * below(rng, 9), 4 + 4 * below(rng, 4)];
        events[late as usize] = block;
        if below(rng, 8) > 0
            && let Some(early) = free.pop()
        {
            let (early, late) = (early.min(late), early.max(late));
            let lingers = early >= start && below(rng, 4) == 0;
            let (born, dies) = if lingers {
                (late, early)
            } else {
                (early, late)
            };
            (events[born as usize], events[dies as usize]) = (block, release(born));
        }
    }
    (start, events)
}

#[test]
fn the_index_finds_just_the_overlaps_that_a_full_search_does() {
    let (mut rng, mut valid) = (Rng::new(1), 0);
    for _ in 0..30_000 {
        let (start, events) = random_plan(&mut rng);
        let is_valid = Plan::new(&encode(start, 48, &events)).is_ok();
        let indexed = Plan::new(&encode_indexed(start, 48, &events)).map(drop);
        assert_eq!(
            indexed.is_ok(),
            is_valid,
            "{start}, {events:?}: {indexed:?}"
        );
        valid += usize::from(is_valid);
    }
    assert!((5000..25_000).contains(&valid), "{valid}");
}

/// Allocates, releases and restarts at random, and gives what came of each call. Live blocks must be
/// apart and inside the buffer.
fn stray(plan: Plan, mut rng: Rng) -> Vec<bool> {
    let mut bytes = vec![0; plan.arena_bytes()];
    let inside = bytes.as_ptr_range().start.addr()..=bytes.as_ptr_range().end.addr();
    let planned = Planned::new(plan, &mut bytes).unwrap();
    let (mut live, mut outcomes) = (Vec::new(), Vec::new());
    for mark in 1..100 {
        match rng.below(12) {
            0 => outcomes.push(planned.restart().is_ok()),
            1..3 if !live.is_empty() => drop(live.swap_remove(rng.below(live.len()))),
            _ => {
                let marked = Marked::new(&planned, 4 + 4 * rng.below(4), 4, mark);
                outcomes.push(marked.is_some());
                if let Some(marked) = marked {
                    let start = marked.block.address().addr();
                    assert!(inside.contains(&start) && inside.contains(&(start + marked.size)));
                    live.push(marked);
                }
            }
        }
    }
    outcomes
}

#[test]
fn both_versions_serve_and_restart_alike() {
    let mut rng = Rng::new(2);
    for seed in 0..5000 {
        let (start, events) = random_plan(&mut rng);
        let [plain, indexed] = [encode, encode_indexed].map(|encode| {
            Plan::new(&encode(start, 48, &events))
                .ok()
                .map(|plan| stray(plan, Rng::new(seed)))
        });
        assert_eq!(plain, indexed, "{start}, {events:?}");
    }
}

#[test]
fn no_plan_and_no_program_can_alias() {
    let mut rng = Rng::new(3);
    for encode in [encode, encode_indexed] {
        let (mut loaded, mut successes) = (0, 0);
        for seed in 0..40_000 {
            let count = 1 + below(&mut rng, 8);
            let events = Vec::from_iter((0..count).map(|_| match rng.below(2) {
                0 => release(below(&mut rng, count)),
                _ => [4 * below(&mut rng, 6), 4 + 4 * below(&mut rng, 2)],
            }));
            let mut stored = encode(below(&mut rng, count + 1), 24, &events);
            if rng.below(4) == 0 {
                let place = 32 + rng.below(stored.len() - 32);
                stored[place] ^= 1 << rng.below(4);
            }
            if let Ok(plan) = Plan::new(&stored) {
                loaded += 1;
                successes += stray(plan, Rng::new(seed)).iter().filter(|&&it| it).count();
            }
        }
        assert!(
            loaded > 1000 && successes > 10_000,
            "{loaded} plans, {successes} successes"
        );
    }
}
