//! Windows with any padding, transposed convolution, resizing and padded copies.

use core::convert::identity;

use demitasse::{ConvOptions, ConvTransposeOptions, InterpolateOptions, Interpolation};
use demitasse::{Error, PadMode, Padding, PoolOptions, Result, error};

use crate::Tensor;
use crate::boundary::arguments::Pointed;

constants! {
    u32, identity;
    /// How much padding a window has: its `before` and `after`.
    DMT_PADDING_GIVEN = 0,
    /// Enough for length / stride windows, rounded up. An odd one goes after.
    DMT_PADDING_SAME = 1,
    /// The same, with an odd one before.
    DMT_PADDING_SAME_LOWER = 2,
    /// What padding holds. Two on each side of 1 2 3 give 0 0 1 2 3 0 0.
    DMT_PAD_ZEROS = 0,
    /// 3 2 1 2 3 2 1
    DMT_PAD_REFLECT = 1,
    /// 2 1 1 2 3 3 2
    DMT_PAD_SYMMETRIC = 2,
    /// 1 1 1 2 3 3 3
    DMT_PAD_REPLICATE = 3,
    /// 2 3 1 2 3 1 2
    DMT_PAD_CIRCULAR = 4,
    /// How to resize: PyTorch's "nearest", "nearest-exact", and "linear" or "bilinear".
    DMT_RESIZE_NEAREST = 0,
    DMT_RESIZE_NEAREST_EXACT = 1,
    DMT_RESIZE_LINEAR = 2,
}

types! {
    /// How windows slide, for height and width. A call with a single axis reads the first. The
    /// plainest is {.stride = {1, 1}, .dilation = {1, 1}}.
    struct Window as dmt_window {
        stride: [usize; 2],
        dilation: [usize; 2],
        before: [usize; 2],
        after: [usize; 2],
        /// A DMT_PADDING_ constant.
        padding: u32,
        /// Room for later fields. Leave it zero.
        reserved: [usize; 7],
    };
}

// Compiled programs rely on this size, so a new field takes its room from `reserved`.
const _: () = assert!(size_of::<Window>() == size_of::<[usize; 16]>());

fn first<const N: usize>(pair: [usize; 2]) -> [usize; N] {
    core::array::from_fn(|axis| pair[axis])
}

fn unknown(code: u32, family: &str) -> Error {
    error!(Argument, "{} is no {} constant", code as usize, family)
}

fn pad_mode(code: u32) -> Result<PadMode> {
    match code {
        DMT_PAD_ZEROS => Ok(PadMode::Zeros),
        DMT_PAD_REFLECT => Ok(PadMode::Reflect),
        DMT_PAD_SYMMETRIC => Ok(PadMode::Symmetric),
        DMT_PAD_REPLICATE => Ok(PadMode::Replicate),
        DMT_PAD_CIRCULAR => Ok(PadMode::Circular),
        _ => Err(unknown(code, "DMT_PAD_")),
    }
}

fn pairs(amounts: &[isize]) -> Result<&[[isize; 2]]> {
    match amounts.as_chunks() {
        (pairs, []) => Ok(pairs),
        _ => Err(error!(
            Argument,
            "there are {} amounts, and each axis takes two",
            amounts.len()
        )),
    }
}

impl Window {
    /// Every call that takes a window comes here.
    fn padding<const N: usize>(&self) -> Result<Padding<N>> {
        if self.reserved.iter().any(|&word| word != 0) {
            return Err(error!(
                Unsupported,
                "window has a field that this version lacks: zero it, or link a later one"
            ));
        }
        match self.padding {
            DMT_PADDING_GIVEN => Ok(Padding::sides(first(self.before), first(self.after))),
            DMT_PADDING_SAME => Ok(Padding::Same),
            DMT_PADDING_SAME_LOWER => Ok(Padding::SameLower),
            code => Err(unknown(code, "DMT_PADDING_")),
        }
    }

    fn conv<const N: usize>(&self, groups: usize, mode: u32) -> Result<ConvOptions<N>> {
        let options = ConvOptions::new()
            .stride(first(self.stride))
            .dilation(first(self.dilation));
        Ok(options
            .groups(groups)
            .pad(self.padding()?)
            .padding_mode(pad_mode(mode)?))
    }

    fn transposed<const N: usize>(
        &self,
        groups: usize,
        extra: [usize; N],
    ) -> Result<ConvTransposeOptions<N>> {
        let options = ConvTransposeOptions::new()
            .stride(first(self.stride))
            .dilation(first(self.dilation));
        Ok(options
            .groups(groups)
            .pad(self.padding()?)
            .output_padding(extra))
    }

    fn pool<const N: usize>(&self, kernel: [usize; N], ceil_mode: bool) -> Result<PoolOptions<N>> {
        let options = PoolOptions::new(kernel)
            .stride(first(self.stride))
            .dilation(first(self.dilation));
        Ok(options.pad(self.padding()?).ceil_mode(ceil_mode))
    }
}

fn resize<const N: usize>(
    x: &Tensor,
    options: InterpolateOptions<N>,
    mode: u32,
    align_corners: bool,
) -> Result<Tensor> {
    let mode = match mode {
        DMT_RESIZE_NEAREST => Interpolation::Nearest,
        DMT_RESIZE_NEAREST_EXACT => Interpolation::NearestExact,
        DMT_RESIZE_LINEAR => Interpolation::Linear,
        code => return Err(unknown(code, "DMT_RESIZE_")),
    };
    x.interpolate(options.mode(mode).align_corners(align_corners))
}

fn wrong_axes(count: usize) -> Result<Tensor> {
    Err(error!(Argument, "it resizes 1 to 3 axes, not {}", count))
}

calls! {
    state;

    /// As dmt_conv1d, with any padding. `pad_mode` is a DMT_PAD_ constant; any but DMT_PAD_ZEROS
    /// takes a padded copy of x.
    fn dmt_conv1d_with(
        x: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
        window: Pointed<Window>,
        groups: usize,
        pad_mode: u32,
    ) -> out: Tensor {
        x.conv1d(weight, bias, window.0.conv(groups, pad_mode)?)
    }

    /// The same over height and width.
    fn dmt_conv2d_with(
        x: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
        window: Pointed<Window>,
        groups: usize,
        pad_mode: u32,
    ) -> out: Tensor {
        x.conv2d(weight, bias, window.0.conv(groups, pad_mode)?)
    }

    /// Spreads [batch, in, length] by a weight of [in, out / groups, taps]. The padding is cut from the
    /// result, and `output_padding` is added at its end. "Same" makes it length * stride long.
    fn dmt_conv_transpose1d(
        x: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
        window: Pointed<Window>,
        groups: usize,
        output_padding: usize,
    ) -> out: Tensor {
        x.conv_transpose1d(weight, bias, window.0.transposed(groups, [output_padding])?)
    }

    /// The same over height and width.
    fn dmt_conv_transpose2d(
        x: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
        window: Pointed<Window>,
        groups: usize,
        extra_rows: usize,
        extra_columns: usize,
    ) -> out: Tensor {
        x.conv_transpose2d(weight, bias, window.0.transposed(groups, [extra_rows, extra_columns])?)
    }

    /// As dmt_max_pool1d, with padding and dilation. With `ceil_mode`, a last window may run past the
    /// padding.
    fn dmt_max_pool1d_with(x: &Tensor, width: usize, window: Pointed<Window>, ceil_mode: bool) -> out: Tensor {
        x.max_pool1d_with(window.0.pool([width], ceil_mode)?)
    }

    /// The mean of each such window, which counts the taps on the padding if `count_include_pad` is set.
    fn dmt_avg_pool1d_with(
        x: &Tensor,
        width: usize,
        window: Pointed<Window>,
        ceil_mode: bool,
        count_include_pad: bool,
    ) -> out: Tensor {
        x.avg_pool1d_with(window.0.pool([width], ceil_mode)?.count_include_pad(count_include_pad))
    }

    /// As dmt_max_pool1d_with, over height and width.
    fn dmt_max_pool2d_with(
        x: &Tensor,
        height: usize,
        width: usize,
        window: Pointed<Window>,
        ceil_mode: bool,
    ) -> out: Tensor {
        x.max_pool2d_with(window.0.pool([height, width], ceil_mode)?)
    }

    /// As dmt_avg_pool1d_with, over height and width.
    fn dmt_avg_pool2d_with(
        x: &Tensor,
        height: usize,
        width: usize,
        window: Pointed<Window>,
        ceil_mode: bool,
        count_include_pad: bool,
    ) -> out: Tensor {
        let options = window.0.pool([height, width], ceil_mode)?;
        x.avg_pool2d_with(options.count_include_pad(count_include_pad))
    }

    /// The means of `length` windows that cover the last axis of [batch, channels, length] evenly.
    fn dmt_adaptive_avg_pool1d(x: &Tensor, length: usize) -> out: Tensor {
        x.adaptive_avg_pool1d(length)
    }

    /// The same, to a height and a width.
    fn dmt_adaptive_avg_pool2d(x: &Tensor, height: usize, width: usize) -> out: Tensor {
        x.adaptive_avg_pool2d([height, width])
    }

    /// Resizes the last 1 to 3 axes to `size`. `mode` is a DMT_RESIZE_ constant.
    fn dmt_interpolate(x: &Tensor, size[axes]: &[usize], mode: u32, align_corners: bool) -> out: Tensor {
        match *size {
            [a] => resize(x, InterpolateOptions::size([a]), mode, align_corners),
            [a, b] => resize(x, InterpolateOptions::size([a, b]), mode, align_corners),
            [a, b, c] => resize(x, InterpolateOptions::size([a, b, c]), mode, align_corners),
            _ => wrong_axes(size.len()),
        }
    }

    /// The same, to each dim times its factor, rounded down.
    fn dmt_interpolate_by(x: &Tensor, factors[axes]: &[f64], mode: u32, align_corners: bool) -> out: Tensor {
        match *factors {
            [a] => resize(x, InterpolateOptions::scale_factor([a]), mode, align_corners),
            [a, b] => resize(x, InterpolateOptions::scale_factor([a, b]), mode, align_corners),
            [a, b, c] => resize(x, InterpolateOptions::scale_factor([a, b, c]), mode, align_corners),
            _ => wrong_axes(factors.len()),
        }
    }

    /// A copy with `value` around its last axes. `amounts` has a before and an after for each of those,
    /// in the order of the axes. A negative amount crops.
    fn dmt_pad_constant(x: &Tensor, amounts[count]: &[isize], value: f64) -> out: Tensor {
        x.pad_constant(pairs(amounts)?, value)
    }

    /// The same, with the padding that a DMT_PAD_ constant names.
    fn dmt_pad_with(x: &Tensor, amounts[count]: &[isize], mode: u32) -> out: Tensor {
        x.pad_with(pairs(amounts)?, pad_mode(mode)?)
    }
}
