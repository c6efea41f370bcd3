//! Timing by a Cortex-M's SysTick.

use cortex_m::peripheral::SYST;
use cortex_m::peripheral::syst::SystClkSource;

const PERIOD: u32 = 1 << 24;

/// Runs `f`, and counts the ticks of the processor's clock, which must be fewer than 2²⁴.
pub fn ticks<R>(f: impl FnOnce() -> R) -> (R, u32) {
    // SAFETY: images that count ticks use the timer for nothing else.
    let mut timer = unsafe { cortex_m::Peripherals::steal() }.SYST;
    timer.set_clock_source(SystClkSource::Core);
    timer.set_reload(PERIOD - 1);
    timer.clear_current();
    timer.enable_counter();
    let start = SYST::get_current();
    let result = f();
    (result, start.wrapping_sub(SYST::get_current()) % PERIOD)
}
