//! Output and exit, through the debugger or the emulator.

use demitasse::Result;
use semihosting::io::{Write, stdout};
use semihosting::process::exit;

#[inline(never)]
fn print(text: &str) {
    // A failed write loses only output, which nobody could be told about.
    let _ = stdout().and_then(|mut out| out.write(text.as_bytes()));
}

/// Prints `name: value`.
pub fn report(name: &str, value: usize) {
    report_scaled(name, value, 0);
}

/// Prints `name: value` to three decimal places. Formatting a float would cost 20 KiB of flash.
pub fn report_fraction(name: &str, value: f32) {
    report_scaled(name, (value * 1000.0 + 0.5) as usize, 3);
}

#[inline(never)]
fn report_scaled(name: &str, value: usize, decimals: usize) {
    print(name);
    print(": ");
    print_digits(value, decimals as isize);
    print("\n");
}

fn print_digits(value: usize, decimals: isize) {
    if value >= 10 || decimals > 0 {
        print_digits(value / 10, decimals - 1);
    }
    print(if decimals == 1 { "." } else { "" });
    let digit = value % 10;
    print("0123456789".get(digit..digit + 1).unwrap_or_default());
}

/// Ends the program with status 0, or prints the error and ends it with status 1.
pub fn finish(result: Result) -> ! {
    if let Err(error) = &result {
        error.write_with(&mut print);
        print("\n");
    }
    exit(result.is_err().into())
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    abort("panic\n")
}

// The run-time crates would spin for ever.
#[cfg(target_arch = "arm")]
#[cortex_m_rt::exception(trampoline = false)]
unsafe fn HardFault() -> ! {
    abort("fault\n")
}

#[cfg(target_arch = "riscv32")]
#[unsafe(export_name = "ExceptionHandler")]
extern "C" fn exception(_: &riscv_rt::TrapFrame) -> ! {
    abort("fault\n")
}

fn abort(why: &str) -> ! {
    print(why);
    exit(101)
}
