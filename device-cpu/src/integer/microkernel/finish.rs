//! From sums to a layer's outputs, and the roundings that other kernels share.

use demitasse_kernels::int8::Quantization;

use super::Channels;
use crate::vector::Vector;
use crate::vector::words::Words;

/// The zero point of a result's levels, and their limits. The greatest wins if they cross.
#[derive(Clone, Copy)]
pub(crate) struct Clip {
    pub zero: i32,
    pub limits: [i32; 2],
}

impl From<Quantization> for Clip {
    fn from(it: Quantization) -> Self {
        Self {
            zero: it.zero_point.into(),
            limits: it.clip.map(i32::from),
        }
    }
}

impl Clip {
    /// The levels that are `steps` above the zero point. Clipping comes first, so that nothing wraps.
    #[cfg_attr(optimized, inline(always))]
    pub(super) fn levels_at<W: Words>(self, steps: W) -> W {
        let [min, max] = self.limits;
        let clipped = steps.max(W::splat(min.wrapping_sub(self.zero)));
        (clipped.min(W::splat(max.wrapping_sub(self.zero)))).add(W::splat(self.zero))
    }

    /// As ONNX rounds: ties go to even, and NaN is cast to the level 0.
    #[cfg_attr(optimized, inline(always))]
    pub(super) fn even_levels_at<W: Words>(self, steps: W::Floats) -> W {
        let [min, max] = self.limits;
        let levels = steps.round() + W::Floats::splat(self.zero as f32);
        W::truncate(within(levels, min as f32, max as f32))
    }
}

/// Clamps, and takes NaN to 0.
#[cfg_attr(optimized, inline(always))]
pub(super) fn within<V: Vector<Scalar = f32>>(x: V, min: f32, max: f32) -> V {
    let (x, min) = (V::select(x.equal(x), x, V::zero()), V::splat(min));
    V::select(x.less(min), min, x).at_most(V::splat(max))
}

/// What is known of some multipliers and their clip. Most layers take the last route.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Route {
    Any,
    /// Every shift is to the right.
    Shrinking,
    /// And negative results are clipped, whichever way their ties go.
    Rectified,
}

/// Runs a copy of `$body` in which `$route` is a constant.
macro_rules! by_route {
    ($are_shrinking:expr, $clip:expr, |$route:ident| $body:expr) => {
        by_route!(@ ($are_shrinking, $clip.limits[0] >= $clip.zero), $route, $body,
            (false, _) => Any, (true, false) => Shrinking, (true, true) => Rectified)
    };
    (@ $facts:expr, $route:ident, $body:expr, $($case:pat => $name:ident),*) => {
        match $facts {
            $($case => {
                let $route = Route::$name;
                $body
            })*
        }
    };
}
pub(super) use by_route;

/// TFLite Micro's fixed-point multiplier, with its two roundings, in each lane.
#[derive(Clone, Copy)]
pub(super) struct FixedPoint<W> {
    mantissa: W,
    left: W,
    /// −1 where the shift is to the right, and otherwise 0.
    rounds: W,
    /// All but the last bit of that shift, and the last.
    right: [W; 2],
}

impl<W: Words> FixedPoint<W> {
    #[cfg_attr(optimized, inline(always))]
    fn new(mantissa: W, shift: W) -> Self {
        let rounds = shift.shr(W::splat(31));
        Self {
            mantissa,
            left: shift.max(W::splat(0)),
            rounds,
            right: [shift.xor(rounds).and(rounds), rounds.and(W::splat(1))],
        }
    }

    #[cfg_attr(optimized, inline(always))]
    pub(super) fn splat([mantissa, shift]: [i32; 2]) -> Self {
        Self::new(W::splat(mantissa), W::splat(shift))
    }

    #[cfg_attr(optimized, inline(always))]
    fn apply(self, value: W) -> W {
        let scaled = value.shl(self.left).high_mul(self.mantissa);
        // Ties go up, so a negative number first loses 1 in order that they go away from 0.
        let nudged = scaled.add(scaled.shr(W::splat(31)).and(self.rounds));
        nudged
            .shr(self.right[0])
            .sub(self.rounds)
            .shr(self.right[1])
    }

    /// The levels of [`apply`](Self::apply), in fewer steps if the route allows.
    #[cfg_attr(optimized, inline(always))]
    pub(super) fn levels(self, value: W, clip: Clip, route: Route) -> W {
        if route == Route::Any {
            return clip.levels_at(self.apply(value));
        }
        let mut scaled = value.high_mul(self.mantissa);
        if route == Route::Shrinking {
            scaled = scaled.add(scaled.shr(W::splat(31)));
        }
        let ([min, max], zero) = (clip.limits, clip.zero);
        let halves = scaled.shr(self.right[0]).max(W::splat(2 * (min - zero)));
        let halves = halves.min(W::splat(2 * (max - zero)));
        halves.add(W::splat(2 * zero + 1)).shr(W::splat(1))
    }
}

/// What becomes of a layer's sums.
#[derive(Clone, Copy)]
pub(crate) enum Scaling {
    /// They are the output.
    None,
    /// Levels, by the channels' mantissas and shifts.
    FixedPoint(Clip),
    /// Floats, by the channels' factors and addends.
    Floats,
    /// Those floats, rounded to levels as in ONNX.
    Rounded(Clip),
}

/// The sums of some windows by one panel, and where their outputs go.
pub(crate) struct Finishing<'a> {
    /// A row of whole vectors for each window.
    pub sums: *mut i32,
    pub windows: usize,
    pub columns: usize,
    pub channels: &'a Channels,
    /// The sum of each window's levels, if the weights' zero points are still to be accounted for.
    pub window_sums: Option<*const i32>,
    pub scaling: Scaling,
    pub output: *mut u8,
    /// The bytes from one window's outputs to the next's.
    pub stride: usize,
}

#[cfg_attr(optimized, inline(always))]
pub(super) unsafe fn finish<W: Words>(it: &Finishing<'_>) {
    let &Finishing {
        sums,
        windows,
        columns,
        channels,
        output,
        stride,
        ..
    } = it;
    let width = columns.next_multiple_of(W::LANES);
    for column in (0..columns).step_by(W::LANES) {
        let lanes = (columns - column).min(W::LANES);
        // SAFETY: the caller's promise. The channels have a number for each lane of a panel.
        unsafe {
            let sums = sums.add(column);
            macro_rules! each_window {
                ($size:literal, |$sum:ident, $to:ident| $store:expr) => {
                    for window in 0..windows {
                        let $sum = W::load(sums.add(window * width));
                        let $to = output.add(window * stride + column * $size);
                        $store;
                    }
                };
            }
            if let Some(window_sums) = it.window_sums {
                let zeros = W::load(channels.weight_zeros.as_ptr().add(column));
                for window in 0..windows {
                    let (sum, levels) = (sums.add(window * width), window_sums.add(window).read());
                    W::load(sum).sub(zeros.mul(W::splat(levels))).store(sum);
                }
            }
            let factor = W::Floats::load(channels.factors.as_ptr().add(column));
            let addend = W::Floats::load(channels.addends.as_ptr().add(column));
            match it.scaling {
                Scaling::None => each_window!(4, |sum, to| sum.store_part(to, 4 * lanes)),
                Scaling::FixedPoint(clip) => {
                    let multiplier = FixedPoint::new(
                        W::load(channels.mantissas.as_ptr().add(column)),
                        W::load(channels.shifts.as_ptr().add(column)),
                    );
                    by_route!(channels.are_shrinking, clip, |route| {
                        each_window!(1, |sum, to| multiplier
                            .levels(sum, clip, route)
                            .store_first_bytes(to, lanes))
                    })
                }
                Scaling::Floats => each_window!(4, |sum, to| {
                    let reals = sum.to_floats() * factor + addend;
                    reals.store_some(to.cast(), (lanes < W::LANES).then_some(lanes))
                }),
                Scaling::Rounded(clip) => each_window!(1, |sum, to| {
                    let levels: W = clip.even_levels_at(sum.to_floats() * factor + addend);
                    levels.store_first_bytes(to, lanes)
                }),
            }
        }
    }
}
