//! Every choice that depends on the kind of machine.
//!
//! | platform | the default for | [`SMALL_STACK`] | [`SMALL_CODE`] | [`FEW_DEVICES`] |
//! |---|---|---|---|---|
//! | `host` | Linux, macOS, Windows and their like | | | |
//! | `small-stack` | wasm, and 64 bits on bare metal or an RTOS | yes | | |
//! | `rtos` | 32 bits on ESP-IDF, NuttX, RTEMS and their like | yes | yes | |
//! | `mcu` | 32 bits on bare metal | yes | yes | yes |
//!
//! To choose another, set the environment variable `DEMITASSE_PLATFORM` to its name when you build.
//! Platforms may add floats in different orders, so their results can differ by rounding.

// `build.rs` sets the three `cfg`s. Elsewhere only `inline` attributes name one: `small_code`.
//
// Firmware runs from a plan that was made on the host, so a choice here must not change the blocks that
// an operation asks for. `docs/memory.md` tells of the one that does, `DEQUANTIZED_WEIGHTS`.

/// Whether buffers on the stack are kept to a few hundred bytes each, and not up to 16 KiB.
pub const SMALL_STACK: bool = cfg!(small_stack);

/// Whether the code suits a processor with little flash, no cache and no vector instructions.
/// Shortcuts that only save time are left out, and shared paths are called, not inlined.
pub const SMALL_CODE: bool = cfg!(small_code);

/// Whether a context holds two devices, and not 16. One of them must then read host memory for
/// `borrow` to work.
pub const FEW_DEVICES: bool = cfg!(few_devices);

/// The devices that a context holds.
pub(crate) const MAX_DEVICES: usize = if FEW_DEVICES { 2 } else { 16 };

/// Whether borrowed read-only memory is copied to the default device when none can read the host's.
pub(crate) const MIRRORS: bool = !FEW_DEVICES;

/// Whether a region keeps an index of its saved values, so that a write need not be compared with
/// each. Small tables hold too few values to repay that code.
pub(crate) const SAVED_INDEX: bool = !SMALL_CODE;

/// Whether a first write to part of a region, if that part has no gaps, zeroes only the rest. The
/// regions of a small machine take less time to zero whole than that code is worth.
pub(crate) const PARTIAL_ZEROING: bool = !SMALL_CODE;

/// Whether the algebra of patterns has shortcuts for common layouts. They change no result.
pub(crate) const PATTERN_SHORTCUTS: bool = !SMALL_CODE;

/// Whether kernels have a second copy of their loops for dense operands, which the compiler can
/// vectorise. Without them, matrix products use micro-kernels made for a scalar FPU.
pub(crate) const VECTOR_LOOPS: bool = !SMALL_CODE;

/// Whether sorting uses the standard library's algorithm, and not a slower but tiny heapsort.
pub(crate) const QUICKSORT: bool = !SMALL_CODE;

/// Whether sorting, `scatter`, `atan2`, floored division and the quantised operations link a second
/// way, for a device with memory of its own that declines their kernels.
pub(crate) const FALLBACKS: bool = !SMALL_CODE;

/// Whether a device is offered the [fused kinds](crate::device::Kind::is_fused), and may run a
/// portable kernel in parts.
pub(crate) const DEVICE_SHORTCUTS: bool = !SMALL_CODE;

/// The columns of a tile of a matrix product, whose four rows of sums should fill the registers.
pub(crate) const TILE_COLUMNS: usize = if VECTOR_LOOPS { 8 } else { 4 };

const fn buffer_len(on_small_stack: usize, otherwise: usize) -> usize {
    if SMALL_STACK {
        on_small_stack
    } else {
        otherwise
    }
}

/// The elements of a narrow dtype that an elementwise kernel converts at a time.
pub(crate) const CONVERTED_ELEMENTS: usize = buffer_len(8, 256);

/// The elements that a reduction, a softmax or a norm loads at a time, for each operand.
pub(crate) const REDUCTION_WIDTH: usize = buffer_len(16, 64);

/// The exponentials of one sample that cross-entropy's gradient keeps, and need not compute twice.
pub(crate) const KEPT_EXPONENTIALS: usize = buffer_len(16, 128);

/// The sums of f16 or bf16 that a scatter keeps in f32 until they are complete.
pub(crate) const SCATTER_SUMS: usize = buffer_len(32, 1024);

/// The sums that a pooling's gradient keeps in its wide type until they are complete.
pub(crate) const POOL_SUMS: usize = buffer_len(64, 1024);

/// The indexes or weights of a resizing that the host computes before it writes them to their tensor.
pub(crate) const TABLE_ELEMENTS: usize = buffer_len(16, 512);

/// The frozen int8 weights that a quantised layer's gradient turns into floats at a time.
#[cfg(feature = "quantized")]
pub(crate) const DEQUANTIZED_WEIGHTS: usize = if SMALL_CODE { 1024 } else { 1 << 16 };

/// The bytes that pass through the host at a time, in a copy between two other devices.
pub(crate) const BOUNCE_BYTES: usize = buffer_len(64, 16 << 10);

/// The cells in the first chunk of tables that grow, a power of two. Its cells are the quickest to find.
#[cfg(feature = "growing-tables")]
pub(crate) const FIRST_TABLE_CELLS: usize = buffer_len(256, 1 << 14);
