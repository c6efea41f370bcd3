//! Products of f32 gradients and int8 weights. They are Rust on every processor.

/// With more sums than this many pixels of [`CHANNELS`] channels have, the compiler runs out of the
/// registers of a Cortex-M's FPU.
pub const PIXELS: usize = 5;
pub const CHANNELS: usize = 4;
/// The channels that a depthwise layer takes at a time.
pub const LANES: usize = 8;

/// Where a pixel starts in the output, and where the one under a tap of its window does in the input.
#[derive(Clone, Copy, Default)]
pub struct Link {
    pub output: usize,
    pub input: usize,
}

/// Sums the first `P` factors of each row of `tile` times `C` levels, which are `step` further for each row.
#[inline(always)]
pub fn sum_products<const P: usize, const C: usize>(
    tile: &[[f32; PIXELS]],
    levels: &[i8],
    step: usize,
) -> [[f32; C]; P] {
    let mut sums = const { [[0.0; C]; P] };
    let last = tile
        .len()
        .checked_sub(1)
        .and_then(|rows| rows.checked_mul(step));
    if last.is_none_or(|last| levels.len() < C || last > levels.len() - C) {
        return sums;
    }
    let (mut row, mut level) = (tile.as_ptr().cast::<f32>(), levels.as_ptr());
    repeat!(tile.len() => {
        let mut weights = const { [0.0; C] };
        // SAFETY: the last row's levels lie in the slice, as was checked, and so do those before.
        unrolled!(c < C => weights[c] = unsafe { *level.add(c) } as f32);
        unrolled!(p < P, up to 5 => {
            // SAFETY: this is a row of the tile.
            let factor = unsafe { *row.add(p) };
            unrolled!(c < C => sums[p][c] += factor * weights[c]);
        });
        (row, level) = (row.wrapping_add(PIXELS), level.wrapping_add(step));
    });
    sums
}

/// For each link, adds the first channels of the output's pixel, times their weights, to those of the
/// input's. `scales` has one for all, or one for each level.
#[inline(never)]
pub fn add_lanes(
    mut levels: &[[i8; LANES]],
    scales: &[f32],
    links: &[Link],
    output: &[f32],
    input: &mut [f32],
) {
    let channels = levels.len() * LANES;
    let holds = |len: usize, start: usize| channels <= len && start <= len - channels;
    let is_within =
        |link: &Link| holds(output.len(), link.output) && holds(input.len(), link.input);
    let Some(&scale) = scales.first() else { return };
    if links.is_empty() || !links.iter().all(is_within) {
        return;
    }
    let (mut output, mut input) = (output.as_ptr(), input.as_mut_ptr());
    let (mut scales, shared) = (scales.as_chunks::<LANES>().0, [scale; LANES]);
    while let Some((lanes, later)) = levels.split_first() {
        let own;
        (own, scales) = scales.split_first().unwrap_or((&shared, &[]));
        let (mut weights, mut link) = (const { [0.0; LANES] }, links.as_ptr());
        unrolled!(c < LANES, up to 8 => weights[c] = lanes[c] as f32 * own[c]);
        // SAFETY: `link` goes through the links, whose pixels were checked to have these channels.
        repeat!(links.len() => unsafe {
            let (from, to) = (output.add((*link).output), input.add((*link).input));
            unrolled!(c < LANES, up to 8 => *to.add(c) += *from.add(c) * weights[c]);
            link = link.add(1);
        });
        (levels, output, input) = (later, output.wrapping_add(LANES), input.wrapping_add(LANES));
    }
}
