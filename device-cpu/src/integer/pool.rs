//! Pools, and sums and means as pools of one window.

use demitasse_core::device::{Levels, LevelsParams};
use demitasse_kernels::Axis;
use demitasse_kernels::int8::{Pool, Reduce};

use super::Integers;
use super::microkernel::{Fold, Window};

/// Rough picoseconds for one tap of a channel.
const TAP_COST: usize = 30;

/// With fewer channels, a vector gains nothing.
const LEAST_CHANNELS: usize = 4;

/// The first position inside the input that a window reads, and how many it reads.
fn inside(axis: &Axis, window: usize) -> [usize; 2] {
    let start = window * axis.stride;
    let before = |end: usize| {
        end.saturating_sub(start)
            .div_ceil(axis.dilation)
            .min(axis.kernel)
    };
    let (skipped, end) = (before(axis.padding), before(axis.padding + axis.input));
    match end - skipped {
        0 => [0, 0],
        taps => [start + skipped * axis.dilation - axis.padding, taps],
    }
}

impl Integers<'_> {
    pub(super) fn pool(&self, member: Levels) -> Option<()> {
        let task = self.driver.task;
        let dims = [&task.inputs()[0], task.output()].map(|it| it.pattern().dims());
        let sizes = LevelsParams::pool(task.params(), dims)?;
        match member {
            Levels::MaxPool => self.fold(Fold::Max, sizes),
            _ if sizes.height.kernel * sizes.width.kernel > Fold::MOST_AVERAGED => None,
            _ => self.fold(Fold::Average, sizes),
        }
    }

    pub(super) fn reduce(&self) -> Option<()> {
        let (task, it) = (
            self.driver.task,
            LevelsParams::of(self.driver.task.params()),
        );
        let &[batch, len, channels] = task.inputs()[0].pattern().dims() else {
            return None;
        };
        let make = if it.extra == 1 {
            Reduce::mean
        } else {
            Reduce::sum
        };
        let fold = Fold::Sum {
            input_zero: it.input.zero_point,
            factor: make(it.input, it.output, len)?.factor,
            clip: it.output.into(),
        };
        let sizes = Pool {
            batch,
            height: Axis::pointwise(1),
            width: Axis {
                output: 1,
                kernel: len,
                ..Axis::pointwise(len)
            },
            channels,
        };
        self.fold(fold, sizes)
    }

    /// `sizes` are those of the task.
    fn fold(&self, fold: Fold, sizes: Pool) -> Option<()> {
        let (
            task,
            Pool {
                batch,
                height,
                width,
                channels,
            },
        ) = (self.driver.task, sizes);
        if channels < LEAST_CHANNELS {
            return None;
        }
        let cost = (height.kernel * width.kernel).saturating_mul(TAP_COST);
        let workers = self.driver.workers(task.output().pattern().numel(), cost);
        let (input, output) = (task.inputs()[0].first::<u8>(), task.output().first::<u8>());
        // SAFETY: only taps inside the input are read, and jobs write different lines.
        unsafe {
            workers.share(batch * height.output, &|_, lines| {
                for line in lines {
                    let [top, rows] = inside(&height, line % height.output);
                    let row = line / height.output * height.input + top;
                    for x in 0..width.output {
                        let [left, columns] = inside(&width, x);
                        (self.kernels.pool)(&Window {
                            fold,
                            first: input.add((row * width.input + left) * channels),
                            counts: [rows, columns],
                            strides: [height.dilation * width.input, width.dilation]
                                .map(|it| it * channels),
                            channels,
                            output: output.add((line * width.output + x) * channels),
                        });
                    }
                }
            });
        }
        Some(())
    }
}
