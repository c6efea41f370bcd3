//! Writes a strip of tiles, however long its sums are.
//!
//! A micro-kernel adds each block of a long sum to a tile in memory, and every [`BLOCK`] of those join
//! a second tile. So rounding errors grow in three short stages, and a narrow output is rounded once.

use super::operands::Operands;
use super::panel::{Panel, Strip, TILE};
use super::terms::{BLOCK, for_each_block};
use super::tile::{self, Addresses};
use crate::float::element::{Element, Widen};
use crate::float::loops::Offsets;

const AREA: usize = TILE * TILE;

/// # Safety
///
/// As for [`convolve`](super::convolve). The panel is one of its own, and the strip one of the panel's.
#[inline(always)]
pub(super) unsafe fn multiply<T: Element, W: Widen<T::Sum>>(
    operands: &Operands<T, W>,
    panel: &Panel,
    strip: &Strip<'_>,
) {
    let (Some(output), Some(block)) = (T::as_sums(operands.output.first), &panel.only_block) else {
        // SAFETY: the caller's promise.
        return unsafe { multiply_by_blocks(operands, panel, strip) };
    };
    let addresses = Addresses {
        a: operands.a.first,
        b: operands.b.first,
        addend: operands.addend.as_ref().map(|addend| addend.first.cast()),
        output,
    };
    // SAFETY: the caller's promise. The output and the addend have the type of the sums.
    unsafe { tile::multiply(&addresses, strip, block) }
}

/// # Safety
///
/// As for [`multiply`].
#[inline(never)]
unsafe fn multiply_by_blocks<T: Element, W: Widen<T::Sum>>(
    operands: &Operands<T, W>,
    panel: &Panel,
    strip: &Strip<'_>,
) {
    let row = |i: usize| Offsets {
        output: (i * TILE) as isize,
        addend: (i * TILE) as isize,
        ..strip.rows[i]
    };
    // A lone column borrows the three others, each for every fourth term. Blocks then hold more.
    let (mut terms, mut across, mut width) = (&panel.terms, strip.across, strip.width);
    let quarters = panel
        .quarter_terms
        .as_ref()
        .filter(|_| T::TILED && width == 1);
    if let Some(quarters) = quarters {
        (terms, across, width) = (quarters, &panel.terms[0].step, TILE);
    }
    let one_tile = Strip {
        rows: [row(0), row(1), row(2), row(3)],
        height: strip.height,
        width,
        count: 1,
        across: &Offsets::of([across.a, across.b, 1, 1]),
    };
    // With no terms there is no block, and the sums stay zero.
    let (mut first, mut recent) = (Offsets::ZERO, [T::ZERO; AREA]);
    repeat!(strip.count => {
        let (mut count, mut oldest) = (0, None);
        for_each_block(terms, &mut |a, b, block| {
            if count == BLOCK {
                add(oldest.get_or_insert([T::ZERO; AREA]), &recent, T::add);
                count = 0;
            }
            let output = recent.as_mut_ptr();
            let addresses = Addresses {
                a: operands.a.first.wrapping_offset(first.a + a),
                b: operands.b.first.wrapping_offset(first.b + b),
                addend: (count > 0).then_some(output.cast_const()),
                output,
            };
            // SAFETY: the caller's promise, for some of the panel's terms. The tile fits `recent`.
            unsafe { tile::multiply::<T, W>(&addresses, &one_tile, block) };
            count += 1;
        });
        if let Some(oldest) = &oldest {
            add(&mut recent, oldest, T::add);
        }
        if quarters.is_some() {
            for [sum, b, c, d] in recent.as_chunks_mut().0 {
                *sum = T::add(T::add(*sum, *b), T::add(*c, *d));
            }
        }
        // SAFETY: the caller's promise.
        unsafe { write(&recent, operands, strip, &first) };
        first = first.advanced(strip.width, *strip.across);
    });
}

#[inline(never)]
fn add<S: Copy>(sums: &mut [S; AREA], terms: &[S; AREA], add: impl Fn(S, S) -> S) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum = add(*sum, *term);
    }
}

/// Adds the addend to the strip's tile that starts at `first`, and stores it.
///
/// # Safety
///
/// The tile lies in the output, and in any addend.
#[inline(never)]
unsafe fn write<T: Element, W>(
    sums: &[T::Sum; AREA],
    operands: &Operands<T, W>,
    strip: &Strip<'_>,
    first: &Offsets,
) {
    let (addend, output) = (
        operands.addend.as_ref().map(|addend| addend.first),
        operands.output.first,
    );
    let (across, mut i) = (*strip.across, 0);
    repeat!(strip.height => {
        let (mut at, mut place) = (first.advanced(1, strip.rows[i % TILE]), i * TILE);
        repeat!(strip.width => {
            let mut sum = sums[place % AREA];
            // SAFETY: the caller promises that the tile lies in both. An addend is read first.
            unsafe {
                if let Some(addend) = addend {
                    sum = T::add(sum, addend.offset(at.addend).read().widen());
                }
                output.offset(at.output).write(T::narrow(sum));
            }
            (at, place) = (at.advanced(1, across), place + 1);
        });
        i += 1;
    });
}
