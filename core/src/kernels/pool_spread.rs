//! The gradient of an f32 average pool with no padding, as a plain nest of loops: each element of `dy`
//! adds its share to each tap of its window. No position needs a search for the windows that cover it.

use crate::device::{Geometry, Loop, Offsets, Task};

/// The most shares that may be added to one element, one after another.
const MOST_SHARES: usize = 128;

/// Runs the task and gives true, unless windows overlap so much that sums need blocks.
///
/// # Safety
///
/// As for the kernel of `Window::AvgPoolGrad`, with a task of f32 that is not padded.
pub(super) unsafe fn spread(task: &Task<'_>) -> bool {
    let (Some(geometry), [dy, addend @ ..]) = (&Geometry::of(task), task.inputs()) else {
        return false;
    };
    let Geometry {
        kernel,
        stride,
        input_size,
        output_size,
        ..
    } = *geometry;
    let shares = |i: usize| kernel[i].div_ceil(stride[i].max(1)).min(output_size[i]);
    if shares(0) * shares(1) > MOST_SHARES {
        return false;
    }
    let dx = task.output();
    let (from, to) = (geometry.strides(dy), geometry.strides(dx));
    let first = Place {
        dy: dy.first::<f32>(),
        dx: dx.first::<f32>(),
    };
    let of = |len, a, output| Loop {
        len,
        step: Offsets {
            a,
            output,
            ..Offsets::default()
        },
    };
    let nest = |windows: [usize; 2], taps: [usize; 2]| {
        [
            of(taps[1], 0, to[3]),
            of(taps[0], 0, to[2]),
            of(windows[1], from[3], to[3].wrapping_mul(stride[1] as isize)),
            of(windows[0], from[2], to[2].wrapping_mul(stride[0] as isize)),
            of(geometry.groups, from[1], to[1]),
            of(geometry.batch, from[0], to[0]),
        ]
    };
    let divisor = (kernel[0] * kernel[1]) as f32;
    // Windows that lie side by side can overwrite what they cover. The rest starts from zero.
    let are_adjacent = |i: usize| kernel[i] == stride[i] || output_size[i] == 1;
    let overwrites = addend.is_empty() && are_adjacent(0) && are_adjacent(1);
    let [rows, columns] = match overwrites {
        true => [output_size[0] * kernel[0], output_size[1] * kernel[1]],
        false => [0; 2],
    };
    let zero = |axis: usize, skipped: usize, size: [usize; 2]| {
        let dx = first
            .dx
            .wrapping_offset(to[axis].wrapping_mul(skipped as isize));
        for_each(
            Place { dx, ..first },
            nest([1; 2], size),
            #[inline(always)]
            // SAFETY: the caller's promise, and both rectangles below lie on `dx`.
            |at| unsafe { at.dx.write(0.0) },
        );
    };
    let [height, width] = input_size;
    if addend.is_empty() && rows < height {
        zero(2, rows, [height - rows, width]);
    }
    if overwrites && columns < width {
        zero(3, columns, [rows, width - columns]);
    }
    let loops = nest(output_size, kernel);
    // SAFETY: the caller's promise. Each tap of each window lies on `dx`, which is initialised before
    // it is read: it is the addend, or has been zeroed.
    unsafe {
        match overwrites {
            true => for_each(
                first,
                loops,
                #[inline(always)]
                move |at| at.dx.write(*at.dy / divisor),
            ),
            false => for_each(
                first,
                loops,
                #[inline(always)]
                move |at| *at.dx += *at.dy / divisor,
            ),
        }
    }
    true
}

/// An element of `dy`, and one of `dx` that gets a share of it.
#[derive(Clone, Copy)]
struct Place {
    dy: *const f32,
    dx: *mut f32,
}

impl Place {
    #[inline(always)]
    fn advanced(self, step: Offsets) -> Self {
        Self {
            dy: self.dy.wrapping_offset(step.a),
            dx: self.dx.wrapping_offset(step.output),
        }
    }
}

/// Visits every iteration of the loops, of which none is empty.
#[inline(always)]
fn for_each(first: Place, loops: [Loop; 6], visit: impl Fn(Place) + Copy) {
    for_each_plane(first, loops, &move |mut line, [&inner, &outer]| {
        // A copy can stay in registers, whatever is written.
        let visit = visit;
        each!(_j < outer.len => {
            let mut at = line;
            each!(_i < inner.len => {
                visit(at);
                at = at.advanced(inner.step);
            });
            line = line.advanced(outer.step);
        });
    });
}

/// Visits the start of each run of the two longest loops, and those loops.
#[inline(never)]
fn for_each_plane(first: Place, mut loops: [Loop; 6], visit: &dyn Fn(Place, [&Loop; 2])) {
    for place in 0..2 {
        for other in place + 1..loops.len() {
            if loops[other].len > loops[place].len {
                loops.swap(place, other);
            }
        }
    }
    let [inner, middle, outer @ ..] = &loops;
    for index in 0..outer.iter().map(|each| each.len).product() {
        visit(
            first.advanced(Loop::offsets_at(outer, index)),
            [inner, middle],
        );
    }
}
