//! Pooling. Each is linear once the winners are fixed, so it and its gradient are each other's.

use super::sizes::{PerAxis, Windows, pair};
use crate::device::{Geometry, Kind};
use crate::error::named;
use crate::{Operation, Result, Tensor};

/// Defines a module of the operations, with a kind and whether that is the padded one.
macro_rules! pool_operations {
    (mod $name:ident: $kind:path, $is_padded:literal) => {
        pub(super) mod $name {
            use super::*;
            use crate::context::Accepts;
            use crate::device::Window;
            use crate::kernels::pool::{avg_pool, avg_pool_gradient, max_pool, max_pool_gradient};
            use crate::{Backprop, Saves};

            pub static MAX_POOL: Operation =
                Operation::builtin("max_pool", $kind(Window::MaxPool), max_pool::<$is_padded>)
                    .accepts(Accepts::Numbers)
                    .with_gradient(&[Saves::input(0)], |step| add_at_winners(step, 0));

            static MAX_POOL_PICK: Operation = Operation::builtin(
                "max_pool_pick",
                $kind(Window::MaxPoolPick),
                max_pool::<$is_padded>,
            )
            .with_gradient(&[Saves::input(1), Saves::NO_GRADIENT], |step| {
                add_at_winners(step, 1)
            });

            static MAX_POOL_GRADIENT: Operation = Operation::builtin(
                "max_pool_gradient",
                $kind(Window::MaxPoolGrad),
                max_pool_gradient::<$is_padded>,
            )
            .in_place(0b100)
            .with_gradient(
                &[Saves::input(1), Saves::NO_GRADIENT, Saves::NOTHING],
                |step| match step.wanted() {
                    0 => MAX_POOL_PICK
                        .call(&[step.grad(), &step.input(1)?])
                        .params(step.params())
                        .add_into(step.dest(), step.dest().pattern()),
                    _ => step.add(step.grad()),
                },
            );

            /// Adds the gradient at the winners of the input at `place`.
            fn add_at_winners(step: &Backprop<'_, '_>, place: usize) -> Result {
                MAX_POOL_GRADIENT
                    .call(&[step.grad(), &step.input(place)?, step.dest()])
                    .params(step.params())
                    .add_in_place()
            }

            pub static AVG_POOL: Operation =
                Operation::builtin("avg_pool", $kind(Window::AvgPool), avg_pool::<$is_padded>)
                    .accepts(Accepts::Numbers)
                    .with_gradient(&[Saves::NOTHING], |step| {
                        AVG_POOL_GRADIENT
                            .call(&[step.grad(), step.dest()])
                            .params(step.params())
                            .add_in_place()
                    });

            static AVG_POOL_GRADIENT: Operation = Operation::builtin(
                "avg_pool_gradient",
                $kind(Window::AvgPoolGrad),
                avg_pool_gradient::<$is_padded>,
            )
            .in_place(0b10)
            .with_gradient(&[Saves::NOTHING], |step| match step.wanted() {
                0 => AVG_POOL
                    .call(&[step.grad()])
                    .params(step.params())
                    .add_into(step.dest(), step.dest().pattern()),
                _ => step.add(step.grad()),
            });
        }
    };
}

pool_operations!(mod plain: Kind::Window, false);

impl Tensor<'_> {
    /// The greatest element of each window of `[batch, channels, height, width]`, or of
    /// `[channels, height, width]`. Windows that do not fit are left out;
    /// [`max_pool2d_with`](Self::max_pool2d_with) has padding.
    ///
    /// NaN is greater than any number. Of equal elements the first gets the whole gradient.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let image = ctx.from_slice(&[1.0f32, 2.0, 8.0, 7.0, 3.0, 4.0, 6.0, 5.0], [1, 2, 4])?;
    /// assert_eq!(image.max_pool2d(2, 2)?.to_array::<f32, 2>()?, [4.0, 8.0]);
    /// assert_eq!(image.avg_pool2d([1, 4], 1)?.to_array::<f32, 2>()?, [4.5, 4.5]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn max_pool2d(
        &self,
        kernel: impl Into<PerAxis<2>>,
        stride: impl Into<PerAxis<2>>,
    ) -> Result<Self> {
        named(&"max_pool2d", || {
            self.pool(&plain::MAX_POOL, &kernel.into().0, &stride.into().0)
        })
    }

    /// The mean of each window, for the same windows as [`max_pool2d`](Self::max_pool2d). A mean of
    /// integers is truncated.
    pub fn avg_pool2d(
        &self,
        kernel: impl Into<PerAxis<2>>,
        stride: impl Into<PerAxis<2>>,
    ) -> Result<Self> {
        named(&"avg_pool2d", || {
            self.pool(&plain::AVG_POOL, &kernel.into().0, &stride.into().0)
        })
    }

    /// As [`max_pool2d`](Self::max_pool2d), on `[batch, channels, length]` or `[channels, length]`.
    pub fn max_pool1d(&self, kernel: usize, stride: usize) -> Result<Self> {
        named(&"max_pool1d", || {
            self.pool(&plain::MAX_POOL, &[kernel], &[stride])
        })
    }

    /// As [`avg_pool2d`](Self::avg_pool2d), on `[batch, channels, length]` or `[channels, length]`.
    pub fn avg_pool1d(&self, kernel: usize, stride: usize) -> Result<Self> {
        named(&"avg_pool1d", || {
            self.pool(&plain::AVG_POOL, &[kernel], &[stride])
        })
    }

    pub(super) fn pool(
        &self,
        operation: &'static Operation,
        kernel: &[usize],
        stride: &[usize],
    ) -> Result<Self> {
        let axes = kernel.len();
        let params =
            Geometry::pool_params(pair("stride", stride, 1)?, pair("kernel", kernel, 1)?, axes);
        let windows = Windows {
            kernel,
            stride,
            padding: [0; 2].get(..axes).unwrap_or_default(),
            dilation: [1; 2].get(..axes).unwrap_or_default(),
        };
        let output = windows.output(self.pattern(), None)?;
        operation.call(&[self]).params(params).run(&output)
    }
}
