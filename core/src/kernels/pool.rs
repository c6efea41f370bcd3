//! Pooling and its gradients. The winner of a window is found again when it is needed, so nothing
//! is stored for backward but the input.

use core::ops::Range;

use super::number::{Arithmetic, Number};
use crate::Result;
use crate::device::{Geometry, Operand, Task};
use crate::meta::{Element, Scalar};

/// The most terms that are summed one after another.
const BLOCK: usize = 128;

/// The most sums that wait on the stack to be rounded.
const TILE: usize = if cfg!(target_os = "none") { 64 } else { 1024 };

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
}

/// The same plane of the output and of the first two inputs. With one input, `second` is `first`.
struct Planes<'a> {
    geometry: &'a Geometry,
    out: Plane,
    first: Plane,
    second: Plane,
}

impl Planes<'_> {
    /// The rows and the columns of `x` under the window of a position of `y`.
    #[inline(always)]
    fn window(&self, position: Position) -> [Range<usize>; 2] {
        let Geometry { stride, kernel, .. } = self.geometry;
        let along = |i: usize| position[i] * stride[i]..position[i] * stride[i] + kernel[i];
        [along(0), along(1)]
    }

    /// The rows and the columns of `y` whose windows cover a position of `x`.
    #[inline(always)]
    fn covering(&self, position: Position) -> [Range<usize>; 2] {
        let geometry = self.geometry;
        let along = |i: usize| {
            let stride = geometry.stride[i].max(1);
            let first = (position[i] + 1).saturating_sub(geometry.kernel[i]);
            first.div_ceil(stride)..geometry.output_size[i].min(position[i] / stride + 1)
        };
        [along(0), along(1)]
    }

    fn taps<W: Element>(&self) -> W {
        let [height, width] = self.geometry.kernel;
        W::from_scalar(Scalar::Int((height * width) as i64))
    }

    /// The place in `second` of the winner of a position's window.
    #[inline]
    unsafe fn winner<T: Number>(&self, position: Position) -> Position {
        let [rows, columns] = self.window(position);
        // SAFETY: the caller promises a position of `y`, whose window lies within `x`.
        let read = |at| unsafe { self.second.at::<T>(at).read().to_wide() };
        let mut winner = [rows.start, columns.start];
        let mut best = read(winner);
        for row in rows {
            for column in columns.clone() {
                let value = read([row, column]);
                if value > best || value.partial_cmp(&value).is_none() {
                    (winner, best) = ([row, column], value);
                }
            }
        }
        winner
    }

    /// Adds each element of `first` to the output at its window's winner, and rounds each sum once.
    unsafe fn add_at_winners_by_tiles<T: Number>(&self) {
        let [height, width] = self.geometry.input_size;
        let rows = height.clamp(1, TILE.isqrt());
        let columns = TILE / rows;
        let mut sums = [T::Wide::ZERO; TILE];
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

    /// The sum of a rectangle of `first`. It halves a large one, which keeps rounding errors small.
    unsafe fn sum<T: Number>(&self, mut area: [Range<usize>; 2]) -> T::Wide {
        if area[0].len() * area[1].len() > BLOCK {
            let (mut rest, axis) = (area.clone(), usize::from(area[0].len() == 1));
            area[axis].end -= area[axis].len() / 2;
            rest[axis].start = area[axis].end;
            // SAFETY: both halves lie within the rectangle.
            return unsafe { self.sum::<T>(area).plus(self.sum::<T>(rest)) };
        }
        let ([rows, columns], mut sum) = (area, T::Wide::ZERO);
        for row in rows {
            for column in columns.clone() {
                // SAFETY: the caller promises a rectangle within the plane.
                sum = sum.plus(unsafe { self.first.at::<T>([row, column]).read() }.to_wide());
            }
        }
        sum
    }
}

#[inline(never)]
fn for_each_plane(task: &Task<'_>, visit: &dyn Fn(&Planes<'_>)) -> Result {
    let (Some(geometry), [first, others @ ..]) = (&Geometry::of(task), task.inputs()) else {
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
pub(crate) unsafe fn max_pool(task: &Task<'_>) -> Result {
    with_number!(task.output().dtype(), T => for_each_plane(task, &|planes| {
        // SAFETY: the caller's promise, for each position of `y`.
        for_each_position(planes.geometry.output_size, |position| unsafe {
            let picked = planes.first.at::<T>(planes.winner::<T>(position)).read();
            planes.out.at::<T>(position).write(picked);
        });
    }))
}

/// The kernel of `Window::MaxPoolGrad`.
pub(crate) unsafe fn max_pool_gradient(task: &Task<'_>) -> Result {
    let has_addend = task.inputs().len() > 2;
    with_float!(task.output().dtype(), T => for_each_plane(task, &|planes| {
        if !has_addend {
            // SAFETY: the caller's promise, for each position of `x`.
            for_each_position(planes.geometry.input_size, |position| unsafe {
                planes.out.at::<T>(position).write(T::default());
            });
        }
        let Geometry { kernel, stride, .. } = planes.geometry;
        let windows_overlap = kernel[0] > stride[0] || kernel[1] > stride[1];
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
pub(crate) unsafe fn avg_pool(task: &Task<'_>) -> Result {
    with_number!(task.output().dtype(), T => for_each_plane(task, &|planes| {
        let taps = planes.taps();
        // SAFETY: the caller's promise, for each position of `y`.
        for_each_position(planes.geometry.output_size, |position| unsafe {
            let mean = planes.sum::<T>(planes.window(position)).over(taps);
            planes.out.at::<T>(position).write(T::from_wide(mean));
        });
    }))
}

/// The kernel of `Window::AvgPoolGrad`.
pub(crate) unsafe fn avg_pool_gradient(task: &Task<'_>) -> Result {
    let has_addend = task.inputs().len() > 1;
    with_float!(task.output().dtype(), T => for_each_plane(task, &|planes| {
        let taps = planes.taps();
        // SAFETY: the caller's promise, for each position of `x`.
        for_each_position(planes.geometry.input_size, |position| unsafe {
            let mut sum = planes.sum::<T>(planes.covering(position)).over(taps);
            if has_addend {
                sum = sum.plus(planes.second.at::<T>(position).read().to_wide());
            }
            planes.out.at::<T>(position).write(T::from_wide(sum));
        });
    }))
}
