//! Leaves that pool one plane, a vector of neighbouring windows at a time.

use demitasse_core::device::Geometry;

use super::{PAGE, prefetch};
use crate::vector::{Float, MOST_LANES, Vector};

/// One dense plane of each operand.
pub(crate) struct Pooling<'a, T> {
    pub(crate) geometry: &'a Geometry,
    pub(crate) x: *const T,
    /// The elements from `x` to the end of its tensor.
    pub(crate) readable: usize,
    /// The output, or for a gradient `dy`.
    pub(crate) y: *mut T,
    /// What a gradient adds to.
    pub(crate) dx: *mut T,
}

pub(crate) type PoolLeaf<T> = unsafe fn(&Pooling<'_, T>);

pub(crate) struct Pools<T> {
    pub(crate) max: PoolLeaf<T>,
    pub(crate) max_gradient: PoolLeaf<T>,
    pub(crate) mean: PoolLeaf<T>,
    pub(crate) mean_gradient: PoolLeaf<T>,
}

#[derive(Clone, Copy, PartialEq)]
enum Pool {
    Max,
    MaxGradient,
    Mean,
    MeanGradient,
}

pub(super) const fn leaves<V: Vector>() -> Pools<V::Scalar> {
    Pools {
        max: |pooling| vectorized!(V, run::<V>(Pool::Max, pooling)),
        max_gradient: |pooling| vectorized!(V, run::<V>(Pool::MaxGradient, pooling)),
        mean: |pooling| vectorized!(V, run::<V>(Pool::Mean, pooling)),
        mean_gradient: |pooling| vectorized!(V, run::<V>(Pool::MeanGradient, pooling)),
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

#[cfg_attr(optimized, inline(always))]
unsafe fn run<V: Vector>(pool: Pool, pooling: &Pooling<'_, V::Scalar>) {
    // SAFETY: the caller's promise.
    unsafe {
        match (pooling.geometry.kernel, pooling.geometry.stride) {
            // Nearly every pooling halves, and with those numbers known its loops unroll.
            ([2, 2], [2, 2]) => run_with::<V>(pool, pooling, [2, 2], [2, 2]),
            (kernel, stride) => run_with::<V>(pool, pooling, kernel, stride),
        }
    }
}

#[cfg_attr(optimized, inline(always))]
unsafe fn run_with<V: Vector>(
    pool: Pool,
    pooling: &Pooling<'_, V::Scalar>,
    kernel: [usize; 2],
    stride: [usize; 2],
) {
    let &Pooling {
        geometry,
        x,
        readable,
        y,
        dx,
    } = pooling;
    let &Geometry {
        input_size: [_, width],
        output_size,
        ..
    } = geometry;
    let (taps, row_step) = (
        V::constant((kernel[0] * kernel[1]) as f64),
        V::constant(width as f64),
    );
    if pool == Pool::MeanGradient {
        let taps = taps.first();
        for (row, tap_row) in
            (0..output_size[0]).flat_map(|row| (0..kernel[0]).map(move |tap| (row, tap)))
        {
            for column in 0..output_size[1] {
                let first = (row * stride[0] + tap_row) * width + column * stride[1];
                // SAFETY: there is an element of `y` for each window, and these are its taps.
                unsafe {
                    let share = *y.add(row * output_size[1] + column) / taps;
                    for at in first..first + kernel[1] {
                        *dx.add(at) = *dx.add(at) + share;
                    }
                }
            }
        }
        return;
    }
    for row in 0..output_size[0] {
        let mut column = 0;
        while column < output_size[1] {
            let count = V::LANES.min(output_size[1] - column);
            let corner = row * stride[0] * width + column * stride[1];
            prefetch(x.wrapping_add(corner), 4 * size_of::<V>(), PAGE as isize);
            let mut result = V::constant(if pool == Pool::Mean {
                0.0
            } else {
                f64::NEG_INFINITY
            });
            // Each winner's distance from the corner of its window.
            let (mut winner, mut row_distance) = (V::zero(), V::zero());
            for tap_row in 0..kernel[0] {
                let mut distance = row_distance;
                for at in (0..kernel[1]).map(|tap| corner + tap_row * width + tap) {
                    // SAFETY: these are taps of the plane's windows.
                    let value =
                        unsafe { load_apart::<V>(x.add(at), stride[1], count, readable - at) };
                    winner = V::select(
                        value.equal(value),
                        V::select(result.less(value), distance, winner),
                        distance,
                    );
                    result = if pool == Pool::Mean {
                        result + value
                    } else {
                        result.maximum(value)
                    };
                    distance = distance + V::one();
                }
                row_distance = row_distance + row_step;
            }
            // SAFETY: there is an element of `y` for each window, and a winner is one of its taps.
            unsafe {
                let y = y.add(row * output_size[1] + column);
                match pool {
                    Pool::Max => result.store_first(y, count),
                    Pool::Mean | Pool::MeanGradient => (result / taps).store_first(y, count),
                    Pool::MaxGradient => {
                        let mut winners = [V::Scalar::ZERO; MOST_LANES];
                        (winner + V::constant((1u64 << V::Scalar::MANTISSA_BITS) as f64))
                            .store(winners.as_mut_ptr());
                        for (lane, winner) in winners.into_iter().enumerate().take(count) {
                            let place = dx.add(corner + lane * stride[1] + winner.mantissa());
                            *place = *place + *y.add(lane);
                        }
                    }
                }
            }
            column += count;
        }
    }
}
