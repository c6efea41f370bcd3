//! Micro-kernels on f16 and bf16, which work a cache line at a time.

use demitasse_core::DType;
use demitasse_core::device::Map;

use super::{CACHE_LINE, PAGE, PREFETCH_NEAR, Rows, Shape, prefetch};
use crate::vector::HalfVector;

/// The 16-bit floats of a cache line.
pub(crate) const LINE: usize = CACHE_LINE / 2;

/// The bytes by which their conversions prefetch, since a run is mostly a piece of a longer one.
const AHEAD: isize = PAGE as isize;

/// Takes the output and two inputs, whose rows are dense and whole lines. An input may be the output.
pub(crate) type HalfKernel = unsafe fn(DType, [Rows<u16>; 3], Shape);

/// The kernel of an operation that is so cheap that staging would take most of its time.
pub(super) fn arithmetic<V: HalfVector>(map: Map) -> Option<HalfKernel> {
    macro_rules! kernel {
        ($name:ident: $operator:tt) => {
            Some(|dtype, operands, shape| vectorized!(V, $name: zip_lines::<V>(
                dtype,
                operands,
                shape,
                #[inline(always)]
                |a, b| a $operator b,
            )))
        };
    }
    match map {
        Map::Add => kernel!(Add: +),
        Map::Sub => kernel!(Sub: -),
        Map::Mul => kernel!(Mul: *),
        _ => None,
    }
}

#[cfg_attr(optimized, inline(always))]
unsafe fn zip_lines<V: HalfVector>(
    dtype: DType,
    [to, a, b]: [Rows<u16>; 3],
    shape: Shape,
    f: impl Fn(V, V) -> V,
) {
    for row in 0..shape.rows {
        let (to, a, b) = (to.row(row), a.row(row), b.row(row));
        for at in (0..shape.columns).step_by(LINE) {
            let (mut first, mut second) = ([0.0; LINE], [0.0; LINE]);
            let (first, second) = (first.as_mut_ptr(), second.as_mut_ptr());
            // SAFETY: the caller promises this line of each row.
            unsafe {
                prefetch(to.add(at), CACHE_LINE, PREFETCH_NEAR as isize);
                widen_line::<V>(dtype, first, a.add(at));
                widen_line::<V>(dtype, second, b.add(at));
                for lane in (0..LINE).step_by(V::LANES) {
                    f(V::load(first.add(lane)), V::load(second.add(lane))).store(first.add(lane));
                }
                narrow_line::<V>(dtype, to.add(at), first);
            }
        }
    }
}

/// Converts a run of f16 or bf16 to f32.
///
/// # Safety
///
/// Both runs are valid, and they do not overlap.
pub(super) unsafe fn widen<V: HalfVector>(
    dtype: DType,
    to: *mut f32,
    from: *const u16,
    len: usize,
) {
    vectorized!(V, {
        let whole = len - len % LINE;
        for at in (0..whole).step_by(LINE) {
            prefetch(from.add(at), CACHE_LINE, AHEAD);
            widen_line::<V>(dtype, to.add(at), from.add(at));
        }
        if whole < len {
            let (mut halves, mut singles) = ([0; LINE], [0.0; LINE]);
            from.add(whole)
                .copy_to_nonoverlapping(halves.as_mut_ptr(), len - whole);
            widen_line::<V>(dtype, singles.as_mut_ptr(), halves.as_ptr());
            singles
                .as_ptr()
                .copy_to_nonoverlapping(to.add(whole), len - whole);
        }
    })
}

#[cfg_attr(optimized, inline(always))]
unsafe fn widen_line<V: HalfVector>(dtype: DType, to: *mut f32, from: *const u16) {
    // SAFETY: the caller promises a line of each.
    unsafe {
        for at in (0..LINE).step_by(V::LANES) {
            let singles = match dtype {
                DType::F16 => V::load_f16(from.add(at)),
                _ => V::load_bf16(from.add(at)),
            };
            singles.store(to.add(at));
        }
    }
}

/// Rounds a run of f32 to the nearest f16 or bf16, and ties to even.
///
/// # Safety
///
/// As for [`widen`].
pub(super) unsafe fn narrow<V: HalfVector>(
    dtype: DType,
    to: *mut u16,
    from: *const f32,
    len: usize,
) {
    vectorized!(V, {
        let whole = len - len % LINE;
        for at in (0..whole).step_by(LINE) {
            prefetch(to.add(at), CACHE_LINE, AHEAD);
            narrow_line::<V>(dtype, to.add(at), from.add(at));
        }
        if whole < len {
            let (mut halves, mut singles) = ([0; LINE], [0.0; LINE]);
            from.add(whole)
                .copy_to_nonoverlapping(singles.as_mut_ptr(), len - whole);
            narrow_line::<V>(dtype, halves.as_mut_ptr(), singles.as_ptr());
            halves
                .as_ptr()
                .copy_to_nonoverlapping(to.add(whole), len - whole);
        }
    })
}

#[cfg_attr(optimized, inline(always))]
unsafe fn narrow_line<V: HalfVector>(dtype: DType, to: *mut u16, from: *const f32) {
    // SAFETY: the caller promises a line of each.
    unsafe {
        if dtype == DType::F16 {
            for at in (0..LINE).step_by(V::LANES) {
                V::load(from.add(at)).store_f16(to.add(at));
            }
            return;
        }
        // The compiler vectorises this.
        let (singles, mut halves) = (from.cast::<[f32; LINE]>().read(), [0; LINE]);
        for (half, value) in halves.iter_mut().zip(singles) {
            let (bits, quiet) = (value.to_bits(), 1 << 22);
            let rounded = if value.is_nan() {
                bits | quiet
            } else {
                bits + 0x7FFF + (bits >> 16 & 1)
            };
            *half = (rounded >> 16) as u16;
        }
        to.cast::<[u16; LINE]>().write(halves);
    }
}
