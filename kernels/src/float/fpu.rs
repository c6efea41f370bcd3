//! What a Cortex-M's FPU needs that plain Rust cannot say.

#![allow(unsafe_code)]

/// The same pointer, with its origin hidden from the compiler.
///
/// The FPU's loads cannot add two registers. Knowing how several pointers are related, the compiler
/// keeps their distances instead, and runs out of registers.
#[inline(always)]
pub fn opaque<T>(pointer: *const T) -> *const T {
    #[cfg(target_arch = "arm")]
    let pointer = {
        let mut pointer = pointer;
        #[allow(clippy::pointers_in_nomem_asm_block, reason = "it is not read")]
        // SAFETY: there is no instruction.
        unsafe {
            core::arch::asm!("/* {} */", inout(reg) pointer, options(nomem, nostack, preserves_flags));
        }
        pointer
    };
    pointer
}

/// [`opaque`] only where the FPU is sure to be used. Without one it slows a convolution.
#[inline(always)]
pub(super) fn in_register<T>(pointer: *const T) -> *const T {
    if cfg!(arm_fpu) {
        opaque(pointer)
    } else {
        pointer
    }
}

/// `Some` result of one instruction of the FPU on these bits, or `None` if there is no such FPU.
///
/// Stable Rust refuses operands in the FPU's registers on these targets, so the bits pass through a
/// general one.
macro_rules! on_fpu {
    ($instruction:literal, $bits:expr) => {{
        let bits: u32 = $bits;
        #[cfg(arm_fpu)]
        let bits = {
            let mut bits = bits;
            // SAFETY: the instructions only read and write the registers that are named.
            unsafe {
                core::arch::asm!(
                    "vmov s0, {0}",
                    concat!($instruction, " s0, s0"),
                    "vmov {0}, s0",
                    inout(reg) bits,
                    out("s0") _,
                    options(pure, nomem, nostack),
                );
            }
            bits
        };
        cfg!(arm_fpu).then_some(f32::from_bits(bits))
    }};
}

/// The square root by the FPU's instruction, on a Cortex-M that has one. Elsewhere it is `None`.
#[inline(always)]
pub fn hardware_sqrt(x: f32) -> Option<f32> {
    on_fpu!("vsqrt.f32", x.to_bits())
}

/// The same for the value of a half-precision float.
#[inline(always)]
pub(super) fn hardware_widen(half: u16) -> Option<f32> {
    on_fpu!("vcvtb.f32.f16", half.into())
}
