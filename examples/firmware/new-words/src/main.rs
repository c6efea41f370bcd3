//! Teaches MLPerf Tiny's int8 keyword model ten new words in 64 KiB of RAM, with no heap. The crate
//! `words` is that model, as `demitasse compile` wrote it.
//!
//! On its first start the board hears the clips, learns from some, saves what it learned and resets
//! itself. On the second it loads that, and is tested on the other clips.

#![no_std]
#![no_main]

mod clips;
mod flash;

use core::f32::consts::PI;

use clips::Clip;
use cortex_m::peripheral::SCB;
use demitasse::{Error, Result, Rng, error};
use demitasse_firmware::console::{finish, report, report_fraction};
use demitasse_firmware::{entry, measure};
use flash::{SECTOR, Sectors};
use words::{Flash, State, Store, Work};

const EPOCHS: usize = 10;
/// The first learning rates of the new last layer and of the biases. They fall along a cosine.
const RATES: [f32; 2] = [3e-2, 3e-3];

/// What learning took. It stays in flash over the reset.
#[derive(Default)]
struct Costs {
    ram: usize,
    step: usize,
    piece: usize,
}

/// The partitions of the flash.
struct Partitions {
    costs: Sectors,
    learned: Sectors,
    train: Sectors,
    test: Sectors,
}

#[entry]
fn main() -> ! {
    static mut STATE: State = State::ZEROED;
    // The front end and the model take turns in it.
    static mut MEMORY: [u64; words::WORK_BYTES / 8] = [0; _];

    let mut end = flash::ADDRESSES.start;
    let [costs, learned, train, test] = [1, 16, 16, 128].map(|sectors| {
        let start = end;
        end += sectors * SECTOR;
        assert!(end <= flash::ADDRESSES.end);
        // SAFETY: this runs once, and each partition follows the one before it.
        unsafe { Sectors::new(start..end) }
    });
    let mut flash = Partitions {
        costs,
        learned,
        train,
        test,
    };
    finish(match Costs::read(&mut flash.costs) {
        Some(costs) => second_start(flash, costs, STATE, MEMORY),
        None => first_start(flash, STATE, MEMORY).map(|()| SCB::sys_reset()),
    })
}

fn first_start(mut flash: Partitions, state: &mut State, memory: &mut [u64]) -> Result {
    for part in [
        &mut flash.costs,
        &mut flash.learned,
        &mut flash.train,
        &mut flash.test,
    ] {
        for sector in part.addresses().step_by(SECTOR) {
            part.erase_sector(sector).map_err(flash_failed)?;
        }
    }
    clips::record(c"train.pcm", &mut flash.train, memory)?;
    clips::record(c"test.pcm", &mut flash.test, memory)?;

    state.reset();
    let mut costs = learn(state, work(memory)?, clips::kept(flash.train))?;
    with_store(flash.learned, |store| store.save(state))?;
    costs.ram = measure::ram_bytes();
    costs.write(&mut flash.costs)
}

fn second_start(flash: Partitions, costs: Costs, state: &mut State, memory: &mut [u64]) -> Result {
    if !with_store(flash.learned, |store| store.load(state))? {
        return Err(error!(NotFound, "nothing was saved"));
    }
    let accuracy = accuracy(state, work(memory)?, clips::kept(flash.test))?;
    report_fraction("accuracy after", accuracy);
    report("ram bytes", costs.ram.max(measure::ram_bytes()));
    report("instructions per step", costs.step);
    report("instructions per piece", costs.piece);
    report("flash bytes", measure::flash_bytes());
    Ok(())
}

/// Takes a step for each clip, in a new order each epoch, and gives the longest step and piece.
#[inline(never)]
fn learn(state: &mut State, work: &mut Work, clips: &[Clip]) -> Result<Costs> {
    let mut order = [0; u8::MAX as usize];
    let order = (order.get_mut(..clips.len())).ok_or(error!(Argument, "too many clips"))?;
    (order.iter_mut().zip(0_u8..)).for_each(|(slot, place)| *slot = place);
    let (mut rng, mut costs) = (Rng::new(0), Costs::default());
    for epoch in 0..EPOCHS {
        rng.shuffle(order);
        for (step, &place) in (epoch * clips.len()..).zip(&*order) {
            let [head_rate, rate] = rates(step, EPOCHS * clips.len());
            let Clip { word, features } = &clips[usize::from(place)];
            // The two ways give the same result. They take turns, so that both are measured.
            if step % 2 == 0 {
                let whole = || words::train(state, work, features, word, head_rate, rate);
                keep_longest(&mut costs.step, whole)?;
            } else {
                for piece in 0..words::TRAIN_PIECES {
                    keep_longest(&mut costs.piece, || {
                        words::train_piece(piece, state, work, features, word, head_rate, rate)
                    })?;
                }
            }
        }
    }
    Ok(costs)
}

/// Out of line, so that the stack of `cosf` is free again during the step.
#[inline(never)]
fn rates(step: usize, steps: usize) -> [f32; 2] {
    let progress = step as f32 / steps as f32;
    RATES.map(|rate| rate * (1.0 + libm::cosf(PI * progress)) / 2.0)
}

fn keep_longest(longest: &mut usize, run: impl FnOnce() -> Result<(), words::Failure>) -> Result {
    let (outcome, instructions) = measure::instructions(run);
    *longest = instructions.max(*longest);
    outcome.map_err(model_failed)
}

#[inline(never)]
fn accuracy(state: &mut State, work: &mut Work, clips: &[Clip]) -> Result<f32> {
    let mut right = 0;
    for clip in clips {
        work.input_0().copy_from_slice(&clip.features);
        words::run(state, work).map_err(model_failed)?;
        let best = (0..).zip(work.output_0()).max_by(|a, b| a.1.total_cmp(b.1));
        right += usize::from(best.is_some_and(|(word, _)| [word] == clip.word));
    }
    Ok(right as f32 / clips.len() as f32)
}

fn work(memory: &mut [u64]) -> Result<&mut Work> {
    Work::within(memory).ok_or(error!(OutOfMemory, "the work memory is too small"))
}

#[inline(never)]
fn with_store<T>(
    sectors: Sectors,
    f: impl FnOnce(&mut Store<Sectors>) -> Result<T, words::StoreError>,
) -> Result<T> {
    let partition = sectors.addresses();
    let outcome = Store::new(sectors, partition).and_then(|mut store| f(&mut store));
    outcome.map_err(|_| error!(Io, "the store failed"))
}

impl Costs {
    /// `None` before the first start has finished, when the sector holds QEMU's zeros.
    fn read(sectors: &mut Sectors) -> Option<Self> {
        let mut words = [[0; 4]; 3];
        (sectors.read_words(sectors.addresses().start, words.as_flattened_mut())).ok()?;
        let [ram, step, piece] = words.map(usize::from_le_bytes);
        (ram != 0).then_some(Self { ram, step, piece })
    }

    fn write(&self, sectors: &mut Sectors) -> Result {
        let words = [self.ram, self.step, self.piece].map(usize::to_le_bytes);
        (sectors.write_words(sectors.addresses().start, words.as_flattened())).map_err(flash_failed)
    }
}

fn flash_failed(_: words::FlashError) -> Error {
    error!(Io, "the flash failed")
}

fn model_failed(_: words::Failure) -> Error {
    error!(Argument, "a word is out of range, or a step was not finite")
}
