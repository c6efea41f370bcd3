//! Pooling and its gradients. The winner of a window is found again when it is needed, so nothing
//! is stored for backward but the input.
//!
//! `PADDED` says that the task is a `Kind::PaddedWindow`. Other pools so link no code for padding.

use core::ops::Range;

use super::number::{Arithmetic, Number};
use super::pool_spread::spread;
use crate::Result;
use crate::device::{Geometry, Operand, Task};
use crate::meta::{DType, Element, Scalar};
use crate::platform::POOL_SUMS;

/// The most terms that are summed one after another.
const MOST_TERMS: usize = 128;

/// A row and a column.
type Position = [usize; 2];

/// One channel of one sample of an operand.
#[derive(Clone, Copy)]
struct Plane {
    address: *mut u8,
    start: isize,
    strides: [isize; 2],
}

impl Plane {
    #[inline(always)]
    fn at<T>(&self, [row, column]: Position) -> *mut T {
        let index = self.start + row as isize * self.strides[0] + column as isize * self.strides[1];
        self.address.cast::<T>().wrapping_offset(index)
    }

    unsafe fn sum<T: Number>(&self, area: [Range<usize>; 2]) -> T::Wide {
        // SAFETY: the caller promises a rectangle within the plane.
        sum(area, &|at| unsafe { self.at::<T>(at).read() }.to_wide())
    }
}

/// The same plane of the output and of the first two inputs. With one input, `second` is `first`.
struct Planes<'a, const PADDED: bool> {
    geometry: &'a Geometry,
    out: Plane,
    first: Plane,
    second: Plane,
}

impl<const PADDED: bool> Planes<'_, PADDED> {
    #[inline(always)]
    fn padding(&self, axis: usize) -> usize {
        if PADDED {
            self.geometry.padding[axis]
        } else {
            0
        }
    }

    #[inline(always)]
    fn dilation(&self, axis: usize) -> usize {
        if PADDED {
            self.geometry.dilation[axis]
        } else {
            1
        }
    }

    /// The window of a position of `y`: where its first tap on `x` lies, and its taps on each axis.
    #[inline(always)]
    fn window(&self, position: Position) -> (Position, [usize; 2]) {
        let geometry = self.geometry;
        let along = |i: usize| {
            let taps = match PADDED {
                true => geometry.taps_on_input(i, position[i]),
                false => 0..geometry.kernel[i],
            };
            let first = position[i] * geometry.stride[i] + taps.start * self.dilation(i);
            (first - self.padding(i), taps.len())
        };
        let ((row, rows), (column, columns)) = (along(0), along(1));
        ([row, column], [rows, columns])
    }

    /// Where a tap lies, counted from the one at `corner`.
    #[inline(always)]
    fn tap(&self, corner: Position, [i, j]: Position) -> Position {
        [
            corner[0] + i * self.dilation(0),
            corner[1] + j * self.dilation(1),
        ]
    }

    /// The rows and the columns of `y` whose windows span a position of `x`. With dilation, not all
    /// have a tap on it.
    #[inline(always)]
    fn covering(&self, position: Position) -> [Range<usize>; 2] {
        let geometry = self.geometry;
        let along = |i: usize| {
            let (place, stride) = (position[i] + self.padding(i), geometry.stride[i].max(1));
            let first = place.saturating_sub((geometry.kernel[i] - 1) * self.dilation(i));
            first.div_ceil(stride)..geometry.output_size[i].min(place / stride + 1)
        };
        [along(0), along(1)]
    }

    /// What the mean at a position of `y` is divided by.
    fn divisor<W: Element>(&self, [row, column]: Position) -> W {
        let [height, width] = match PADDED {
            true => [(0, row), (1, column)].map(|(i, at)| self.geometry.counted_taps(i, at)),
            false => self.geometry.kernel,
        };
        W::from_scalar(Scalar::Int((height * width) as i64))
    }

    /// The place in `second` of the winner of a position's window.
    #[inline]
    unsafe fn winner<T: Number>(&self, position: Position) -> Position {
        let (corner, size) = self.window(position);
        // SAFETY: the caller promises a position of `y`, whose window has these taps on `x`.
        let read = |at| unsafe { self.second.at::<T>(at).read().to_wide() };
        let (mut winner, mut best) = (corner, read(corner));
        for_each_position(size, |tap| {
            let at = self.tap(corner, tap);
            let value = read(at);
            if value > best || value.is_nan() {
                (winner, best) = (at, value);
            }
        });
        winner
    }

    /// Adds each element of `first` to the output at its window's winner, and rounds each sum once.
    unsafe fn add_at_winners_by_tiles<T: Number>(&self) {
        let [height, width] = self.geometry.input_size;
        let rows = height.clamp(1, POOL_SUMS.isqrt());
        let columns = POOL_SUMS / rows;
        let mut sums = [T::Wide::ZERO; POOL_SUMS];
        for_each_position([height.div_ceil(rows), width.div_ceil(columns)], |tile| {
            let corner = [tile[0] * rows, tile[1] * columns];
            let size = [rows.min(height - corner[0]), columns.min(width - corner[1])];
            let in_plane = |[i, j]: Position| [corner[0] + i, corner[1] + j];
            let (first, last) = (
                self.covering(corner),
                self.covering(in_plane(size.map(|len| len - 1))),
            );
            // SAFETY: the caller promises an initialised output. The tile lies within `x`, and the
            // windows that cover it are positions of `y`.
            unsafe {
                let stored = |at| self.out.at::<T>(in_plane(at));
                for_each_position(size, |at| {
                    sums[at[0] * columns + at[1]] = stored(at).read().to_wide()
                });
                for row in first[0].start..last[0].end {
                    for column in first[1].start..last[1].end {
                        let winner = self.winner::<T>([row, column]);
                        let [i, j] = [0, 1].map(|side| winner[side].wrapping_sub(corner[side]));
                        if i < size[0] && j < size[1] {
                            let sum = &mut sums[i * columns + j];
                            *sum = sum.plus(self.first.at::<T>([row, column]).read().to_wide());
                        }
                    }
                }
                for_each_position(size, |at| {
                    stored(at).write(T::from_wide(sums[at[0] * columns + at[1]]))
                });
            }
        });
    }

    /// The mean of the window of `first` at a position of `y`.
    unsafe fn mean<T: Number>(&self, position: Position) -> T::Wide {
        let (corner, [rows, columns]) = self.window(position);
        let taps = Plane {
            address: self.first.at::<T>(corner).cast(),
            start: 0,
            strides: [0, 1].map(|i| self.first.strides[i].wrapping_mul(self.dilation(i) as isize)),
        };
        // SAFETY: the caller promises a position of `y`, whose window has these taps on `x`.
        unsafe { taps.sum::<T>([0..rows, 0..columns]) }.over(self.divisor(position))
    }

    /// What the means whose gradients are `first` pass to a position of `x`.
    unsafe fn shares<T: Number>(&self, position: Position) -> T::Wide {
        let windows = self.covering(position);
        if !PADDED {
            // SAFETY: these are positions of `y`.
            return unsafe { self.first.sum::<T>(windows) }.over(self.divisor([0; 2]));
        }
        let has_tap = |window: Position, i: usize| {
            let distance = position[i] + self.padding(i) - window[i] * self.geometry.stride[i];
            distance.is_multiple_of(self.dilation(i))
        };
        sum(windows, &|window| {
            if !(has_tap(window, 0) && has_tap(window, 1)) {
                return T::Wide::ZERO;
            }
            // SAFETY: this is a position of `y`.
            let gradient = unsafe { self.first.at::<T>(window).read() };
            gradient.to_wide().over(self.divisor(window))
        })
    }
}

/// The sum of a term for each position of a rectangle. It halves a large one, which keeps rounding
/// errors small.
fn sum<W: Arithmetic>(mut area: [Range<usize>; 2], term: &impl Fn(Position) -> W) -> W {
    if area[0].len() * area[1].len() > MOST_TERMS {
        let (mut rest, axis) = (area.clone(), usize::from(area[0].len() == 1));
        area[axis].end -= area[axis].len() / 2;
        rest[axis].start = area[axis].end;
        return sum(area, term).plus(sum(rest, term));
    }
    let ([rows, columns], mut sum) = (area, W::ZERO);
    for row in rows {
        for column in columns.clone() {
            sum = sum.plus(term([row, column]));
        }
    }
    sum
}

#[inline(never)]
fn for_each_plane<const PADDED: bool>(
    task: &Task<'_>,
    visit: &dyn Fn(&Planes<'_, PADDED>),
) -> Result {
    let geometry = if PADDED {
        Geometry::of_padded(task)
    } else {
        Geometry::of(task)
    };
    let (Some(geometry), [first, others @ ..]) = (&geometry, task.inputs()) else {
        return Ok(());
    };
    for sample in 0..geometry.batch as isize {
        for channel in 0..geometry.groups as isize {
            let plane = |operand: &Operand<'_>| {
                let [per_sample, per_channel, strides @ ..] = geometry.strides(operand);
                let offset = operand.pattern().offset() as isize;
                Plane {
                    address: operand.address(),
                    start: offset + sample * per_sample + channel * per_channel,
                    strides,
                }
            };
            visit(&Planes {
                geometry,
                out: plane(task.output()),
                first: plane(first),
                second: plane(others.first().unwrap_or(first)),
            });
        }
    }
    Ok(())
}

#[inline(always)]
fn for_each_position([height, width]: [usize; 2], mut visit: impl FnMut(Position)) {
    for row in 0..height {
        for column in 0..width {
            visit([row, column]);
        }
    }
}

/// The kernel of `Window::MaxPool`, which picks from `x` itself, and of `Window::MaxPoolPick`.
pub(crate) unsafe fn max_pool<const PADDED: bool>(task: &Task<'_>) -> Result {
    with_number!(task.output().dtype(), T => for_each_plane::<PADDED>(task, &|planes| {
        // SAFETY: the caller's promise, for each position of `y`.
        for_each_position(planes.geometry.output_size, |position| unsafe {
            let picked = planes.first.at::<T>(planes.winner::<T>(position)).read();
            planes.out.at::<T>(position).write(picked);
        });
    }))
}

/// The kernel of `Window::MaxPoolGrad`.
pub(crate) unsafe fn max_pool_gradient<const PADDED: bool>(task: &Task<'_>) -> Result {
    let has_addend = task.inputs().len() > 2;
    with_float!(task.output().dtype(), T => for_each_plane::<PADDED>(task, &|planes| {
        if !has_addend {
            // SAFETY: the caller's promise, for each position of `x`.
            for_each_position(planes.geometry.input_size, |position| unsafe {
                planes.out.at::<T>(position).write(T::default());
            });
        }
        let Geometry { kernel, stride, .. } = planes.geometry;
        let windows_overlap = (0..2).any(|i| (kernel[i] - 1) * planes.dilation(i) >= stride[i]);
        if const { size_of::<T>() < size_of::<<T as Number>::Wide>() } && windows_overlap {
            // SAFETY: the caller's promise. The output is initialised by now.
            return unsafe { planes.add_at_winners_by_tiles::<T>() };
        }
        // SAFETY: the caller's promise, for each position of `y`. The output is initialised by now.
        for_each_position(planes.geometry.output_size, |position| unsafe {
            let sum = planes.out.at::<T>(planes.winner::<T>(position));
            let term = planes.first.at::<T>(position).read().to_wide();
            sum.write(T::from_wide(sum.read().to_wide().plus(term)));
        });
    }))
}

/// The kernel of `Window::AvgPool`.
pub(crate) unsafe fn avg_pool<const PADDED: bool>(task: &Task<'_>) -> Result {
    with_number!(task.output().dtype(), T => for_each_plane::<PADDED>(task, &|planes| {
        // SAFETY: the caller's promise, for each position of `y`.
        for_each_position(planes.geometry.output_size, |position| unsafe {
            let mean = planes.mean::<T>(position);
            planes.out.at::<T>(position).write(T::from_wide(mean));
        });
    }))
}

/// The kernel of `Window::AvgPoolGrad`.
pub(crate) unsafe fn avg_pool_gradient<const PADDED: bool>(task: &Task<'_>) -> Result {
    // SAFETY: the caller's promise.
    if !PADDED && task.output().dtype() == DType::F32 && unsafe { spread(task) } {
        return Ok(());
    }
    let has_addend = task.inputs().len() > 1;
    with_float!(task.output().dtype(), T => for_each_plane::<PADDED>(task, &|planes| {
        // SAFETY: the caller's promise, for each position of `x`.
        for_each_position(planes.geometry.input_size, |position| unsafe {
            let mut sum = planes.shares::<T>(position);
            if has_addend {
                sum = sum.plus(planes.second.at::<T>(position).read().to_wide());
            }
            planes.out.at::<T>(position).write(T::from_wide(sum));
        });
    }))
}
