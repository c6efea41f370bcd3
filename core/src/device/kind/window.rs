//! The members of [`Kind::Window`], and the [`Geometry`] that they share.

use core::ops::Range;

use crate::device::{Kind, Operand, Params, Task};

members! {
    /// Which operation a [`Kind::Window`] is. [`Geometry::of`] gives the sizes of any of them.
    ///
    /// `x` is the input of the forward pass, `w` its weight and `y` its output. `dx`, `dw` and `dy`
    /// have the same dims, but strides of their own. All operands have one dtype, which is not bool,
    /// and the gradients are only run on floats. Long sums are blocked.
    ///
    /// On each spatial axis, *tap* `t` of the window of output position `p` lies on input position
    /// `p·stride + t·dilation − padding`. A pool's window has only the taps that
    /// [lie on `x`](Geometry::taps_on_input).
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    #[non_exhaustive]
    pub enum Window {
        /// Inputs `x`, `w` and perhaps `c`; the output is `y`. Element `[n, o, p]` is `c` plus the sum
        /// of `x[n, i, under tap t of p]·w[o, i, t]`, over all taps and the channels `i` of `o`'s group.
        ///
        /// `c` is in place and broadcasts to the output: it is a bias, or the output itself. The
        /// padding holds zeros, which give NaN with a weight that is infinite or NaN.
        Conv,
        /// Inputs `dy`, `w` and perhaps `c`; the output is `dx`. Element `[n, i, q]` is `c` plus the sum
        /// of `dy[n, o, p]·w[o, i, t]`, over the channels `o` of `i`'s group and every tap `t` of a
        /// position `p` that lies on `q`. There may be none.
        ///
        /// `c` is the output itself, in place.
        ConvInputGrad,
        /// Inputs `x`, `dy` and perhaps `c`; the output is `dw`. Element `[o, i, t]` is `c` plus the sum
        /// of `x[n, i, under tap t of p]·dy[n, o, p]`, over all `n` and `p`.
        ///
        /// `c` is the output itself, in place. The padding holds zeros, as for [`Conv`](Self::Conv).
        ConvWeightGrad,
        /// Input `x`; the output is `y`, which holds the *winner* of each window: its last NaN in C
        /// order, or if it has none, the first of its greatest elements.
        MaxPool,
        /// Inputs `v` and `x`, of the same dims; the output is `y`, which holds the element of `v` at
        /// the place of each winner of `x`. Only second derivatives need it.
        MaxPoolPick,
        /// Inputs `dy`, `x` and perhaps `c`; the output is `dx`. It starts as `c` or as zeros, and each
        /// element of `dy` is added at the place of its window's winner. Each addition may round.
        ///
        /// `c` is the output itself, in place.
        MaxPoolGrad,
        /// Input `x`; the output is `y`, the sum of each window divided by its number of
        /// [counted taps](Geometry::counted_taps). Integers narrower than 32 bits are summed in i32,
        /// and the division truncates.
        AvgPool,
        /// Input `dy` and perhaps `c`; the output is `dx`. An element is `c` plus the sum of `dy` over
        /// the windows that have a tap on it, each divided as in [`AvgPool`](Self::AvgPool).
        ///
        /// `c` is the output itself, in place.
        AvgPoolGrad,
    }
}

/// The sizes of a convolution or a pooling, which are the same for the forward pass and for its
/// gradients. Pairs are `[height, width]`.
///
/// It presents every operand as having four axes, with a batch of 1 for an unbatched call and a
/// height of 1 for a call with one spatial axis:
///
/// | operand | dims |
/// |---|---|
/// | `x`, `dx` | `[batch, groups·input_channels, input_size]` |
/// | `w`, `dw` | `[groups·output_channels, input_channels, kernel]` |
/// | `y`, `dy` | `[batch, groups·output_channels, output_size]` |
///
/// A pooling has one group a channel, and no number here but the padding is 0.
///
/// - For a [`Kind::Window`], `input_size + 2·padding` fits an `isize`, and the windows are all those
///   that lie within it. A pooling has no padding, and a dilation of 1.
/// - For a [`Kind::PaddedWindow`], `padding` lies before `x`, and the padding after it reaches as far
///   as the windows do, which may also stop short of its end. The padded size fits an `isize`. Every
///   window of a pooling has a tap on `x`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Geometry {
    /// The number of samples.
    pub batch: usize,
    /// The number of runs of channels, each of which is convolved on its own.
    pub groups: usize,
    /// The channels of `x` in one group.
    pub input_channels: usize,
    /// The channels of `y` in one group.
    pub output_channels: usize,
    /// The positions of `x`, without the padding.
    pub input_size: [usize; 2],
    /// The positions of `y`, one for each window.
    pub output_size: [usize; 2],
    /// The taps of a window.
    pub kernel: [usize; 2],
    /// The distance between windows.
    pub stride: [usize; 2],
    /// The padding before `x`.
    pub padding: [usize; 2],
    /// The distance between taps.
    pub dilation: [usize; 2],
    has_height: bool,
    /// What a mean counts of the padding before and after each axis.
    counted_padding: [[u16; 2]; 2],
}

impl Geometry {
    /// The geometry of a task, or `None` unless it is a [`Kind::Window`].
    pub fn of(task: &Task<'_>) -> Option<Self> {
        let Kind::Window(window) = task.kind() else {
            return None;
        };
        Self::read(task, window, task.params())
    }

    /// The geometry of a task, or `None` unless it is a [`Kind::PaddedWindow`] or a
    /// [`Kind::NarrowWeight`].
    pub fn of_padded(task: &Task<'_>) -> Option<Self> {
        let (Kind::PaddedWindow(window) | Kind::NarrowWeight(window)) = task.kind() else {
            return None;
        };
        if let Window::Conv | Window::ConvInputGrad | Window::ConvWeightGrad = window {
            return Self::read(task, window, task.params());
        }
        let pool = PaddedPool::of(task.params());
        let (stride, kernel) = (pool.stride.map(u32::from), pool.kernel.map(u32::from));
        let plain = Self::pool_params(stride, kernel, pool.spatial_axes.into());
        Some(Self {
            padding: pool.before.map(usize::from),
            dilation: pool.dilation.map(usize::from),
            counted_padding: [0, 1].map(|axis| match pool.counts_padding {
                true => [pool.before[axis], pool.after[axis]],
                false => [0; 2],
            }),
            ..Self::read(task, window, &plain)?
        })
    }

    pub(crate) fn read(task: &Task<'_>, window: Window, params: &Params) -> Option<Self> {
        let (first, second, out) = (task.inputs().first()?, task.inputs().get(1), task.output());
        let (x, w, y) = match window {
            Window::Conv => (first, second, out),
            Window::ConvInputGrad => (out, second, first),
            Window::ConvWeightGrad => (first, Some(out), second?),
            Window::MaxPool | Window::MaxPoolPick | Window::AvgPool => (first, None, out),
            Window::MaxPoolGrad | Window::AvgPoolGrad => (out, None, first),
        };
        let pair = |place: usize| {
            let word = |half| params.word(2 * place + half) as usize;
            [word(0), word(1)]
        };
        let has_height = w.map_or(pair(2)[0], |w| w.pattern().rank() - 2) == 2;
        let dims = |of: &Operand<'_>| four_axes(of.pattern().padded_dims(), has_height, 1);
        let ([batch, channels, input_size @ ..], [_, filters, output_size @ ..]) =
            (dims(x), dims(y));
        let (input_channels, kernel, padding, dilation) = match w.map(dims) {
            Some([_, input_channels, kernel @ ..]) => (input_channels, kernel, pair(1), pair(2)),
            None => (1, pair(1), [0; 2], [1; 2]),
        };
        let groups = channels.checked_div(input_channels)?;
        Some(Self {
            batch,
            groups,
            input_channels,
            output_channels: filters.checked_div(groups)?,
            input_size,
            output_size,
            kernel,
            stride: pair(0),
            padding,
            dilation,
            has_height,
            counted_padding: [[0; 2]; 2],
        })
    }

    /// How many of the operands' axes are spatial: 1 or 2. Their channels come just before those.
    pub fn spatial_axes(&self) -> usize {
        1 + usize::from(self.has_height)
    }

    /// The taps that lie on `x`, of the window at a position of `y`. `axis` is 0 for the height and
    /// 1 for the width.
    #[inline]
    pub fn taps_on_input(&self, axis: usize, position: usize) -> Range<usize> {
        self.taps_on(0..self.input_size[axis & 1] as isize, axis & 1, position)
    }

    /// The positions of `x` and of its padding, along an axis, on which a mean counts taps.
    #[inline]
    pub fn counted_positions(&self, axis: usize) -> Range<isize> {
        let [before, after] = self.counted_padding[axis & 1];
        -(before as isize)..(self.input_size[axis & 1] + usize::from(after)) as isize
    }

    /// How many taps of a window lie on those. A mean divides by the product for both axes.
    #[inline]
    pub fn counted_taps(&self, axis: usize, position: usize) -> usize {
        self.taps_on(self.counted_positions(axis), axis & 1, position)
            .len()
    }

    #[inline]
    fn taps_on(&self, places: Range<isize>, axis: usize, position: usize) -> Range<usize> {
        let corner = position
            .wrapping_mul(self.stride[axis])
            .wrapping_sub(self.padding[axis]);
        taps_within(
            places,
            corner as isize,
            self.kernel[axis],
            self.dilation[axis],
        )
    }

    /// The strides of the four axes of one of the task's operands, which are 0 where it has dim 1.
    /// Its first element is at its pattern's offset.
    pub fn strides(&self, operand: &Operand<'_>) -> [isize; 4] {
        four_axes(operand.pattern().padded_strides(), self.has_height, 0)
    }

    /// The numbers of a convolution. The rest of its geometry follows from its operands' dims.
    pub(crate) fn conv_params(stride: [u32; 2], padding: [u32; 2], dilation: [u32; 2]) -> Params {
        let words = [stride, padding, dilation];
        (0..)
            .zip(words.as_flattened())
            .fold(Params::NONE, |params, (place, &word)| {
                params.with_word(place, word)
            })
    }

    /// The numbers of a pooling over one or two spatial axes.
    pub(crate) fn pool_params(stride: [u32; 2], kernel: [u32; 2], spatial_axes: usize) -> Params {
        Self::conv_params(stride, kernel, [spatial_axes as u32, 0])
    }
}

/// The taps that lie on `places`, of a window whose first tap is at `corner`.
#[inline]
pub(crate) fn taps_within(
    places: Range<isize>,
    corner: isize,
    kernel: usize,
    dilation: usize,
) -> Range<usize> {
    let taps_before = |place: isize| {
        let distance = place.saturating_sub(corner).max(0) as usize;
        // Most windows have no dilation, and a division is slow.
        let taps = if dilation > 1 {
            distance.div_ceil(dilation)
        } else {
            distance
        };
        taps.min(kernel)
    };
    taps_before(places.start)..taps_before(places.end)
}

/// The numbers of a padded pooling, at 16 bits each so that [`Params`] holds them all.
pub(crate) struct PaddedPool {
    pub kernel: [u16; 2],
    pub stride: [u16; 2],
    pub dilation: [u16; 2],
    pub before: [u16; 2],
    pub after: [u16; 2],
    pub counts_padding: bool,
    pub spatial_axes: u16,
}

impl PaddedPool {
    pub fn params(&self) -> Params {
        let rest = [self.counts_padding.into(), self.spatial_axes];
        let pairs = [
            self.kernel,
            self.stride,
            self.dilation,
            self.before,
            self.after,
            rest,
        ];
        (0..)
            .zip(pairs)
            .fold(Params::NONE, |params, (place, [low, high])| {
                params.with_word(place, u32::from(low) | u32::from(high) << 16)
            })
    }

    fn of(params: &Params) -> Self {
        let pair = |place| [params.word(place) as u16, (params.word(place) >> 16) as u16];
        let [
            kernel,
            stride,
            dilation,
            before,
            after,
            [counts_padding, spatial_axes],
        ] = core::array::from_fn(pair);
        Self {
            kernel,
            stride,
            dilation,
            before,
            after,
            counts_padding: counts_padding != 0,
            spatial_axes,
        }
    }
}

fn four_axes<T: Copy>(&[_, _, a, b, c, d]: &[T; 6], has_height: bool, trivial: T) -> [T; 4] {
    if has_height {
        [a, b, c, d]
    } else {
        [b, c, trivial, d]
    }
}
