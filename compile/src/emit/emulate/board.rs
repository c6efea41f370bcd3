//! The boards that QEMU emulates.

use crate::emit::Target;

/// The flash of each board, and its RAM.
pub(in crate::emit) const MEMORY: usize = 4 << 20;

pub(in crate::emit) struct Board {
    pub qemu: &'static str,
    pub machine: &'static str,
    /// The text of the start-up code.
    pub processor: &'static str,
    /// Where the processor starts.
    pub boot: u32,
    pub flash: u32,
    pub ram: u32,
    /// The instructions of four ticks of the counter. Under `-icount shift=0`, each takes 1 ns.
    pub instructions_per_four_ticks: u64,
}

impl Board {
    pub fn of(target: Target) -> Self {
        let arm = |machine, megahertz: u64, boot, flash, ram| Self {
            qemu: "qemu-system-arm",
            machine,
            processor: include_str!("../templates/cortex_m.rs.in"),
            boot,
            flash,
            ram,
            instructions_per_four_ticks: 4000 / megahertz,
        };
        match target {
            // QEMU's only Cortex-M0 has 16 KiB of RAM, and a Cortex-M3 runs the same instructions.
            Target::CortexM0 => arm("mps2-an385", 25, 0, 0, 0x2000_0000),
            Target::Portable | Target::CortexM4F => arm("mps2-an386", 25, 0, 0, 0x2000_0000),
            Target::CortexM7 => arm("mps2-an500", 25, 0, 0, 0x2000_0000),
            // These two start in the secure state, whose addresses have bit 28 set.
            Target::CortexM33 => arm("mps2-an505", 20, 0x1000_0000, 0x1000_0000, 0x3800_0000),
            Target::CortexM55 => arm("mps3-an547", 32, 0x1000_0000, 0x6000_0000, 0x3100_0000),
            Target::Riscv32 => Self {
                qemu: "qemu-system-riscv32",
                machine: "virt,firmware=none",
                processor: include_str!("../templates/riscv.rs.in"),
                boot: 0x8000_0000,
                flash: 0x8000_0000,
                ram: 0x8400_0000,
                instructions_per_four_ticks: 4,
            },
        }
    }

    /// The size of the memory that the processor starts in, which is small where it is not the flash.
    pub fn boot_bytes(&self) -> usize {
        if self.boot == self.flash {
            MEMORY
        } else {
            512 << 10
        }
    }

    /// It sets no limit to the flash, so that an image which is too large can be measured.
    pub fn linker_script(&self) -> String {
        let Self {
            boot, flash, ram, ..
        } = *self;
        let after_boot = if flash == boot {
            String::new()
        } else {
            format!("{flash:#x} ")
        };
        format!(
            "ENTRY(reset)
SECTIONS {{
  .boot {boot:#x} : {{ KEEP(*(.boot)) }}
  .text {after_boot}: {{ *(.text .text.*) }}
  .rodata : {{ *(.rodata .rodata.* .srodata .srodata.*) }}
  .bss {ram:#x} (NOLOAD) : {{ *(.bss .bss.* .sbss .sbss.*) . = ALIGN(8); statics_end = .; }}
  /DISCARD/ : {{ *(.ARM.exidx .ARM.exidx.* .ARM.extab .ARM.extab.* .eh_frame) }}
}}
stack_top = {:#x};
",
            ram as usize + MEMORY,
        )
    }
}
