//! Faults on purpose, to show that the run then ends with a failure.

#![no_std]
#![no_main]

use demitasse_firmware::entry;

#[entry]
fn main() -> ! {
    // SAFETY: the instruction is undefined, so it traps to a handler that never returns.
    unsafe {
        #[cfg(target_arch = "arm")]
        core::arch::asm!("udf #0", options(noreturn));
        #[cfg(target_arch = "riscv32")]
        core::arch::asm!("unimp", options(noreturn));
    }
}
