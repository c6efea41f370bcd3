/* QEMU's mps2-an386, with a part of its flash standing in for an external chip. */
MEMORY {
    FLASH : ORIGIN = 0, LENGTH = 1M
    EXTERNAL : ORIGIN = 1M, LENGTH = 1M
    RAM : ORIGIN = 0x20000000, LENGTH = 256K
}
ENTRY(reset)
SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text .text.* .rodata .rodata.*) } > FLASH
    .external : { *(.external) } > EXTERNAL
    .bss (NOLOAD) : { *(.bss .bss.*) } > RAM
    /DISCARD/ : { *(.ARM.exidx .ARM.exidx.*) }
}
stack_top = ORIGIN(RAM) + LENGTH(RAM);
ASSERT(SIZEOF(.external) > 0, "no weights are in their section")
