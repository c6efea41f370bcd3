//! Micro-kernels that pool one plane, a vector of neighbouring windows at a time.

use std::ops::Range;

use demitasse_core::device::Geometry;

use super::{PAGE, prefetch};
use crate::vector::{Float, MOST_LANES, Vector};

/// One dense plane of each operand.
pub(crate) struct PoolArgs<'a, T> {
    pub(crate) geometry: &'a Geometry,
    pub(crate) x: *const T,
    /// The elements from `x` to the end of its tensor.
    pub(crate) readable: usize,
    /// The output, or for a gradient `dy`.
    pub(crate) y: *mut T,
    /// What a gradient adds to.
    pub(crate) dx: *mut T,
}

pub(crate) type PoolKernel<T> = unsafe fn(&PoolArgs<'_, T>);

pub(crate) struct PoolKernels<T> {
    pub(crate) max: PoolKernel<T>,
    pub(crate) max_gradient: PoolKernel<T>,
    pub(crate) mean: PoolKernel<T>,
    pub(crate) mean_gradient: PoolKernel<T>,
}

#[derive(Clone, Copy, PartialEq)]
enum Pool {
    Max,
    MaxGradient,
    Mean,
    MeanGradient,
}

pub(super) const fn kernels<V: Vector>() -> PoolKernels<V::Scalar> {
    PoolKernels {
        max: |args| vectorized!(V, max: run::<V>(Pool::Max, args)),
        max_gradient: |args| vectorized!(V, max_gradient: run::<V>(Pool::MaxGradient, args)),
        mean: |args| vectorized!(V, mean: run::<V>(Pool::Mean, args)),
        mean_gradient: |args| vectorized!(V, mean_gradient: run::<V>(Pool::MeanGradient, args)),
    }
}

/// Loads `count` elements that lie `step` apart. Other lanes may hold any of the `readable` ones.
#[cfg_attr(optimized, inline(always))]
unsafe fn load_apart<V: Vector>(
    from: *const V::Scalar,
    step: usize,
    count: usize,
    readable: usize,
) -> V {
    // SAFETY: the caller promises the `count` elements, and the readable ones.
    unsafe {
        match step {
            2 if readable >= 2 * V::LANES => V::load(from).evens(V::load(from.add(V::LANES))),
            1 => V::load_first(from, count),
            _ => {
                let mut lanes = [V::Scalar::ZERO; MOST_LANES];
                for (lane, value) in lanes.iter_mut().enumerate().take(count) {
                    *value = *from.add(lane * step);
                }
                V::load(lanes.as_ptr())
            }
        }
    }
}

/// Neighbouring windows of one row, whose taps on `x` are alike.
struct Run {
    /// The place in `y` of the first, and how many there are.
    position: usize,
    windows: usize,
    /// The place in `x` of its first tap there.
    corner: usize,
    /// The rows and the columns of taps on `x`.
    taps: [usize; 2],
    dilation: [usize; 2],
    /// The distance between windows.
    step: usize,
    /// What a mean is divided by.
    divisor: usize,
}

/// The columns of `y` whose windows have no tap beside `x`.
#[inline]
pub(super) fn whole_columns(geometry: &Geometry) -> Range<usize> {
    let (padding, stride) = (geometry.padding[1], geometry.stride[1]);
    let reach = (geometry.kernel[1] - 1) * geometry.dilation[1];
    let room = (padding + geometry.input_size[1]).saturating_sub(reach);
    padding.div_ceil(stride)..room.div_ceil(stride).min(geometry.output_size[1])
}

#[cfg_attr(optimized, inline(always))]
unsafe fn run<V: Vector>(pool: Pool, args: &PoolArgs<'_, V::Scalar>) {
    let g = args.geometry;
    let ([_, width], [rows, columns], whole) = (g.input_size, g.output_size, whole_columns(g));
    let place = |axis: usize, position: usize, tap: usize| {
        position * g.stride[axis] + tap * g.dilation[axis] - g.padding[axis]
    };
    let is_common = [g.kernel, g.stride, g.dilation, g.padding] == [[2; 2], [2; 2], [1; 2], [0; 2]];
    if is_common && 2 * rows <= g.input_size[0] && 2 * columns <= width {
        // The commonest pooling gets a copy with constant sizes, whose loops unroll.
        for row in 0..rows {
            let run = Run {
                position: row * columns,
                windows: columns,
                corner: 2 * row * width,
                taps: [2; 2],
                dilation: [1; 2],
                step: 2,
                divisor: 4,
            };
            // SAFETY: the caller's promise, and these windows lie within `x`.
            unsafe { pool_run::<V>(pool, args, &run) };
        }
        return;
    }
    for row in 0..rows {
        let (down, mut column) = (g.taps_on_input(0, row), 0);
        while column < columns {
            let across = g.taps_on_input(1, column);
            let run = Run {
                position: row * columns + column,
                windows: if whole.contains(&column) {
                    whole.end - column
                } else {
                    1
                },
                corner: place(0, row, down.start) * width + place(1, column, across.start),
                taps: [down.len(), across.len()],
                dilation: g.dilation,
                step: g.stride[1],
                divisor: g.counted_taps(0, row) * g.counted_taps(1, column),
            };
            // SAFETY: the caller's promise. Every window has a tap on `x`, and the run has only those.
            unsafe { pool_run::<V>(pool, args, &run) };
            column += run.windows;
        }
    }
}

#[cfg_attr(optimized, inline(always))]
unsafe fn pool_run<V: Vector>(pool: Pool, args: &PoolArgs<'_, V::Scalar>, run: &Run) {
    let &PoolArgs {
        geometry,
        x,
        readable,
        y,
        dx,
    } = args;
    let [row_gap, gap] = [run.dilation[0] * geometry.input_size[1], run.dilation[1]];
    let divisor = V::constant(run.divisor as f64);
    if pool == Pool::MeanGradient {
        let divisor = divisor.first();
        for tap_row in 0..run.taps[0] {
            for window in 0..run.windows {
                let first = run.corner + tap_row * row_gap + window * run.step;
                // SAFETY: there is an element of `y` for each window, and these are its taps.
                unsafe {
                    let share = *y.add(run.position + window) / divisor;
                    for at in (0..run.taps[1]).map(|tap| first + tap * gap) {
                        *dx.add(at) = *dx.add(at) + share;
                    }
                }
            }
        }
        return;
    }
    let mut done = 0;
    while done < run.windows {
        let count = V::LANES.min(run.windows - done);
        let corner = run.corner + done * run.step;
        prefetch(x.wrapping_add(corner), 4 * size_of::<V>(), PAGE as isize);
        let mut result = V::constant(if pool == Pool::Mean {
            0.0
        } else {
            f64::NEG_INFINITY
        });
        // Each winner's distance from the corner of its window.
        let (mut winner, mut row_distance) = (V::zero(), V::zero());
        for tap_row in 0..run.taps[0] {
            let mut distance = row_distance;
            for at in (0..run.taps[1]).map(|tap| corner + tap_row * row_gap + tap * gap) {
                // SAFETY: these are taps of the plane's windows.
                let value = unsafe { load_apart::<V>(x.add(at), run.step, count, readable - at) };
                winner = V::select(
                    value.equal(value),
                    V::select(result.less(value), distance, winner),
                    distance,
                );
                result = if pool == Pool::Mean {
                    result + value
                } else {
                    result.greater(value)
                };
                distance = distance + V::constant(gap as f64);
            }
            row_distance = row_distance + V::constant(row_gap as f64);
        }
        // SAFETY: there is an element of `y` for each window, and a winner is one of its taps.
        unsafe {
            let y = y.add(run.position + done);
            match pool {
                Pool::Max => result.store_first(y, count),
                Pool::Mean | Pool::MeanGradient => (result / divisor).store_first(y, count),
                Pool::MaxGradient => {
                    let mut winners = [V::Scalar::ZERO; MOST_LANES];
                    (winner + V::constant((1u64 << V::Scalar::MANTISSA_BITS) as f64))
                        .store(winners.as_mut_ptr());
                    for (lane, winner) in winners.into_iter().enumerate().take(count) {
                        let place = dx.add(corner + lane * run.step + winner.mantissa());
                        *place = *place + *y.add(lane);
                    }
                }
            }
        }
        done += count;
    }
}
