//! Regions of RAM with a fence at both ends, and counts of instructions and of stack.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::cases::{REGION, Regions};
use crate::timer;

include!(concat!(env!("OUT_DIR"), "/board.rs"));

/// The linker has the first 128 KiB of RAM. A gap comes before and after each region.
const STARTS: [usize; 5] = [
    RAM + 17 * REGION,
    RAM + 19 * REGION,
    RAM + 21 * REGION,
    RAM + 23 * REGION,
    RAM + 25 * REGION,
];

static FAULTED: AtomicBool = AtomicBool::new(false);
static IS_PROBING: AtomicBool = AtomicBool::new(false);

/// Has the memory protection unit forbid all but the image's own memory and the regions.
pub fn raise_fences() {
    const CONTROL: usize = 0xe000_ed94;
    const NUMBER: usize = 0xe000_ed98;
    const BASE: usize = 0xe000_ed9c;
    const EXTENT: usize = 0xe000_eda0;
    const ATTRIBUTES: usize = 0xe000_edc0;
    // SAFETY: these are the unit's registers, and it leaves open all memory that the image uses.
    let write =
        |register: usize, value: usize| unsafe { (register as *mut usize).write_volatile(value) };
    let is_v8 = FLASH != 0;
    if is_v8 {
        // Normal memory, with no cache.
        write(ATTRIBUTES, 0x44);
    }
    let open = [(FLASH, 512 << 10), (RAM, 128 << 10)].into_iter();
    for (number, (start, len)) in open.chain(STARTS.map(|start| (start, REGION))).enumerate() {
        // Armv8-M takes a last address. Armv7-M takes full access, normal memory and a size.
        let v7_extent = 0x0308_0000 | (len.ilog2() as usize - 1) << 1;
        write(NUMBER, number);
        write(BASE, start);
        write(EXTENT, 1 | if is_v8 { start + len - 32 } else { v7_extent });
    }
    write(CONTROL, 1);
    cortex_m::asm::dsb();
    cortex_m::asm::isb();

    for start in STARTS {
        let end = start + REGION;
        assert_eq!(
            [start - 1, start, end - 1, end].map(faults),
            [true, false, false, true]
        );
    }
}

/// # Safety
///
/// Nothing else uses the regions meanwhile.
pub unsafe fn float_regions() -> [&'static mut [f32]; 5] {
    // SAFETY: the regions are apart and aligned, and any bits are an f32.
    STARTS.map(|start| unsafe { region(start) })
}

/// # Safety
///
/// Nothing else uses the regions meanwhile, and they have held no other type.
pub unsafe fn int8_regions() -> Regions<'static> {
    // SAFETY: the regions are apart and aligned. QEMU fills RAM with zeros, which are a value of each
    // type.
    unsafe {
        Regions {
            input: region(STARTS[0]),
            weights: region(STARTS[1]),
            words: region(STARTS[2]),
            multipliers: region(STARTS[3]),
            output: region(STARTS[4]),
        }
    }
}

unsafe fn region<T>(start: usize) -> &'static mut [T] {
    // SAFETY: the caller vouches for the region.
    unsafe { core::slice::from_raw_parts_mut(start as *mut T, REGION / size_of::<T>()) }
}

/// Whether reading the byte at `address` faults.
fn faults(address: usize) -> bool {
    FAULTED.store(false, Relaxed);
    IS_PROBING.store(true, Relaxed);
    // SAFETY: it reads a byte of RAM, and if that faults the handler skips the instruction.
    unsafe { core::arch::asm!("ldrb.w {0}, [{0}]", inout(reg) address => _) };
    IS_PROBING.store(false, Relaxed);
    FAULTED.load(Relaxed)
}

#[unsafe(naked)]
#[unsafe(export_name = "HardFault")]
extern "C" fn hard_fault() {
    core::arch::naked_asm!("mov r0, sp", "b {}", sym skip_probe)
}

/// `frame` is the registers that the fault saved, of which the seventh is the program counter.
extern "C" fn skip_probe(frame: &mut [usize; 8]) {
    assert!(IS_PROBING.load(Relaxed), "fault at {:#x}", frame[6]);
    FAULTED.store(true, Relaxed);
    frame[6] += 4;
}

/// The instructions of `f`, each of which takes 1 ns under QEMU's `-icount shift=0`.
pub fn instructions(f: impl FnOnce()) -> usize {
    let ((), ticks) = timer::ticks(f);
    (u64::from(ticks) * 1000 / MEGAHERTZ) as usize
}

/// How far below its caller `f` writes to the stack, from 256 bytes to 16 KiB.
#[inline(never)]
pub fn stack_bytes(f: impl FnOnce()) -> usize {
    const PAINT: u32 = 0x5a5a_a5a5;
    let top = cortex_m::register::msp::read() as usize;
    let words = (top - (16 << 10)..top - 256).step_by(4);
    for word in words.clone() {
        // SAFETY: this is free stack, below the frames of this loop and far above the statics.
        unsafe { (word as *mut u32).write_volatile(PAINT) };
    }
    #[inline(never)]
    fn in_own_frame(f: impl FnOnce()) {
        f();
    }
    in_own_frame(f);
    // SAFETY: these words were written above.
    let is_used = |&word: &usize| unsafe { (word as *const u32).read_volatile() } != PAINT;
    words.clone().find(is_used).map_or(256, |word| top - word)
}
