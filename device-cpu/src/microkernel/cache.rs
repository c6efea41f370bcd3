//! Cache lines, and asking for them ahead of their use.

/// The bytes of a cache line.
pub(crate) const CACHE_LINE: usize = 64;

/// The bytes of a page. A processor's own prefetching starts anew at each, so long loops ask for
/// the next one themselves.
pub(super) const PAGE: usize = 4096;

/// How far ahead a loop that waits for memory prefetches its output, or a sum its first input. Other
/// inputs come faster if they are left to the processor.
pub(super) const PREFETCH_NEAR: usize = PAGE / 4;

/// How far ahead a loop prefetches if it computes long enough to fetch the next strip of rows
/// meanwhile.
pub(super) const PREFETCH_FAR: usize = 4 * PAGE;

/// Asks for the lines that lie `ahead` bytes after `bytes` bytes. The addresses need not be valid.
#[inline(always)]
pub(crate) fn prefetch<T>(start: *const T, bytes: usize, ahead: isize) {
    for line in 0..bytes.div_ceil(CACHE_LINE) {
        let address = start
            .cast::<i8>()
            .wrapping_offset(ahead)
            .wrapping_add(line * CACHE_LINE);
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 has the instruction, and it never faults.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address)
        };
        let _ = address;
    }
}

/// Asks for one line in the second-level cache. The address need not be valid.
#[inline(always)]
pub(super) fn prefetch_far(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction, and it never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast())
    };
    let _ = address;
}
