//! The memory that loading takes, from a file whose tensors are not aligned, as most published ones
//! are not. It is one test in a program of its own, since it counts the whole heap.

use std::alloc::{GlobalAlloc, Layout, System};
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use demitasse::alloc::Heap;
use demitasse::formats::safetensors::{self, Safetensors};
use demitasse::formats::{Bytes, Checkpoint, Result};
use demitasse::{Context, Portable, Tables, Tensor};

static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: it passes each call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PEAK.fetch_max(
            LIVE.fetch_add(layout.size(), Relaxed) + layout.size(),
            Relaxed,
        );
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// One tensor has most of the weights, as a language model's embedding does.
const LENS: [usize; 2] = [1 << 19, 5 << 19];
const WEIGHT_BYTES: usize = 4 * (LENS[0] + LENS[1]);

fn write_unaligned(path: &Path) -> Result {
    let ([a, b], middle) = (LENS, 4 * LENS[0]);
    let mut header = format!(
        r#"{{"0":{{"dtype":"F32","shape":[{a}],"data_offsets":[0,{middle}]}},
            "1":{{"dtype":"F32","shape":[{b}],"data_offsets":[{middle},{WEIGHT_BYTES}]}}}}"#
    );
    while header.len() % 8 != 5 {
        header.push(' ');
    }
    let (len, data) = (
        (header.len() as u64).to_le_bytes(),
        1.5f32.to_le_bytes().repeat(a + b),
    );
    Ok(std::fs::write(
        path,
        [&len, header.as_bytes(), &data].concat(),
    )?)
}

#[track_caller]
fn assert_peaks_near_the_weights(load: impl for<'c> FnOnce(&mut [Tensor<'c>; 2]) -> Result) {
    let mut tables = Tables::<16384>::new();
    let ctx = Context::new(&mut tables, &Portable, &Heap).unwrap();
    let mut model = LENS.map(|len| ctx.zeros([len]).unwrap());
    let before = LIVE.load(Relaxed);
    PEAK.store(before, Relaxed);
    load(&mut model).unwrap();
    let peak = PEAK.load(Relaxed) - before;
    assert!(
        (WEIGHT_BYTES..WEIGHT_BYTES * 11 / 10).contains(&peak),
        "{peak}"
    );
    assert_eq!(model[1].get::<f32>([LENS[1] - 1]).unwrap(), 1.5);
}

/// How much of the map that starts at `bytes` is in this process's memory.
#[cfg(target_os = "linux")]
fn resident_bytes(bytes: &[u8]) -> usize {
    let maps = std::fs::read_to_string("/proc/self/smaps").unwrap();
    let (_, rest) = maps
        .split_once(&format!("{:x}-", bytes.as_ptr().addr()))
        .unwrap();
    let kib = rest.split_once("Rss:").unwrap().1.split_whitespace().next();
    kib.unwrap().parse::<usize>().unwrap() << 10
}

#[test]
fn a_load_peaks_within_a_tenth_of_the_weights() -> Result {
    let path = &Path::new(env!("CARGO_TARGET_TMPDIR")).join("unaligned.safetensors");
    write_unaligned(path)?;
    assert_peaks_near_the_weights(|model| safetensors::load(path, model));
    assert_peaks_near_the_weights(|model| Checkpoint::open(path)?.leak().attach(model));
    assert_peaks_near_the_weights(|model| {
        Safetensors::new(Bytes::read(path)?.leak())?.attach(model)
    });
    for attaches in [false, true] {
        // SAFETY: nothing else uses the file.
        let map = unsafe { Bytes::map(path) }?.leak();
        assert_peaks_near_the_weights(|model| match attaches {
            true => Safetensors::new(map)?.attach(model),
            false => Safetensors::new(map)?.load(model),
        });
        #[cfg(target_os = "linux")]
        assert!(resident_bytes(map) < WEIGHT_BYTES / 50);
    }
    Ok(())
}
