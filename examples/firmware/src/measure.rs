//! Instructions, RAM and flash, as a Cortex-M image sees its own.

use crate::timer;

/// Under `-icount shift=0` an instruction takes 1 ns, and QEMU's mps2 runs its clock at 25 MHz.
const INSTRUCTIONS_PER_TICK: usize = 40;

// From the linker script of `cortex-m-rt`.
unsafe extern "C" {
    static __sdata: u32;
    static __edata: u32;
    static __sidata: u32;
    static _stack_end: u32;
    static _stack_start: u32;
}

/// Runs `f`, and counts its instructions, which must be fewer than 670 million.
pub fn instructions<R>(f: impl FnOnce() -> R) -> (R, usize) {
    let (result, ticks) = timer::ticks(f);
    (result, ticks as usize * INSTRUCTIONS_PER_TICK)
}

/// All statics, and the deepest that the stack has been. The start-up code painted the RAM between
/// the two, so this is whatever has lost its paint.
pub fn ram_bytes() -> usize {
    let (mut word, top) = (&raw const _stack_end, &raw const _stack_start);
    // SAFETY: the words from the end of the statics to the top of the stack are initialised RAM.
    while word < top && unsafe { word.read_volatile() } == cortex_m_rt::STACK_PAINT_VALUE {
        word = word.wrapping_add(1);
    }
    let statics = (&raw const _stack_end).addr() - (&raw const __sdata).addr();
    statics + (top.addr() - word.addr())
}

/// The whole image, which starts at address 0 and ends with the first values of the statics.
pub fn flash_bytes() -> usize {
    (&raw const __sidata).addr() + ((&raw const __edata).addr() - (&raw const __sdata).addr())
}
