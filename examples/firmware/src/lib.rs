//! What the images share: the board, the model and its data. There is no global allocator.

#![no_std]

pub mod console;
pub mod data;
#[cfg(target_arch = "arm")]
pub mod measure;
pub mod model;
#[cfg(target_arch = "arm")]
mod timer;
#[cfg(feature = "autograd")]
mod training;

#[cfg(target_arch = "arm")]
pub use cortex_m_rt::entry;
#[cfg(target_arch = "riscv32")]
pub use riscv_rt::entry;

/// Both ARM boards have 32 interrupts. A chip's own support crate would list them.
#[cfg(target_arch = "arm")]
#[unsafe(no_mangle)]
#[unsafe(link_section = ".vector_table.interrupts")]
static __INTERRUPTS: [unsafe extern "C" fn(); 32] = {
    unsafe extern "C" {
        fn DefaultHandler();
    }
    [DefaultHandler; 32]
};
