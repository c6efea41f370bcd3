//! The members of [`Kind::Lane`](super::Kind::Lane).

use crate::device::{Params, Task};
use crate::pattern::{Joint, MAX_AXES, Pattern};
use crate::{Error, Result, error};

members! {
    /// Which operation a [`Kind::Lane`](super::Kind::Lane) is. [`Lanes`] gives its loops.
    ///
    /// All operands broadcast together. [`LaneParams`] names the *lane axes*, and a *lane* is the `n`
    /// elements that differ only on those axes. `Σ` and `max` run over one lane.
    ///
    /// - Input 0, `x`, has the dims of the whole task unless a member says otherwise.
    /// - A *reduction* has one output element a lane: its output has dim 1 on the lane axes. Any other
    ///   output has the dims of `x`, unless a member says otherwise.
    /// - A *gradient* may have one more input than it lists, `c`, with the output's dims and dtype. It
    ///   is in place, and is added to the result. No other input is in place.
    /// - Operands are floats of one dtype unless a member says otherwise. Kernels compute in
    ///   the [wide](crate::DType::wide) dtype.
    /// - Sums are blocked, pairwise or compensated. `max` is NaN if any element is. Beyond that, NaN
    ///   and infinity go where IEEE arithmetic takes them in the formula as it is written.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    #[non_exhaustive]
    pub enum Lane {
        /// Reduction: `Σx` as i32, for bool, i8, i16 and u8. Other dtypes are summed by
        /// [`Kind::AddTo`](super::Kind::AddTo).
        Count,
        /// Reduction of any dtype: the greatest element, or NaN if there is one. +0 is greater than −0.
        Max,
        /// Reduction of any dtype: the least element, as [`Max`](Self::Max).
        Min,
        /// Reduction of any dtype, to bool: whether some element is not zero. NaN is not zero.
        Any,
        /// Reduction of any dtype, to bool: whether no element is zero.
        All,
        /// Reduction of any dtype over one axis, to i32: the position of the first NaN, or else of the
        /// first greatest element. Every position fits i32.
        ArgMax,
        /// As [`ArgMax`](Self::ArgMax), for the least element.
        ArgMin,
        /// Any dtype, one axis: each element plus all before it. Floats keep their dtype, and their
        /// rounding error must not grow with the position. Other outputs have the wide dtype.
        CumSum,
        /// Reduction: `m + ln Σ exp(x − m)`, where `m` is `max x`, or 0 if that is infinite.
        LogSumExp,
        /// Reduction: `Σ(x − μ)² / max(0, n − scalar 0)`, where `μ` is `Σx / n`. It must not cancel as
        /// `Σx² − n·μ²` does, and the sum is exactly 0 for a lane of one finite value. Squares that
        /// would overflow or underflow must not spoil a result that the dtype can hold.
        Var,
        /// Reduction: the square root of [`Var`](Self::Var), taken before rounding.
        Std,
        /// Reduction to the wide dtype: `μ = Σx / n`. It may be NaN if an element is infinite.
        Mean,
        /// Reduction to the wide dtype: `s = 1 / √(Σ(x − μ)² / n + scalar 0)`, with the sum of
        /// [`Var`](Self::Var).
        InverseStd,
        /// Inputs `x`, `w` and perhaps `b`: `x̂·w + b`, where `x̂ = (x − μ)·s` with the `μ` and `s` of
        /// [`Mean`](Self::Mean) and [`InverseStd`](Self::InverseStd). `w` and `b` vary along the lane in
        /// layer norm, and from lane to lane in batch norm.
        Normalize,
        /// Gradient, inputs `x`, `g` and `w`: `s·(h − Σh / n − x̂·Σ(h·x̂) / n)`, where `h = g·w`, and the
        /// rest is as in [`Normalize`](Self::Normalize).
        NormalizeGrad,
        /// Gradient and reduction, inputs `x`, `g`, `μ` and `s`: `Σ g·(x − μ)·s`. `μ` and `s` have the
        /// wide dtype, and may vary along the lane.
        NormalizeWeightGrad,
        /// One axis: `exp(x − m) / Σ exp(x − m)`, where `m = max x`. So a lane is all NaN if it holds
        /// NaN or +∞, or nothing but −∞.
        Softmax,
        /// Gradient over one axis, inputs `y` and `g`: `y·(g − Σ g·y)`.
        SoftmaxGrad,
        /// One axis: `(x − m) − ln Σ exp(x − m)`, where `m = max x`.
        LogSoftmax,
        /// Gradient over one axis, inputs `y` and `g`: `g − exp(y)·Σg`.
        LogSoftmaxGrad,
        /// One axis, inputs `x` and `labels`, which has any integer dtype and one element a lane. The
        /// output has one element: minus the mean, over all lanes, of
        /// [`LogSoftmax`](Self::LogSoftmax) at the lane's label.
        ///
        /// The labels have not been checked. If one is outside `0..n`, the task writes nothing and
        /// fails with [`Lane::bad_label`], or is declined. A device that queues its work may instead
        /// write NaN, and fail the next read or `synchronize`; its gradient then meets that label too.
        CrossEntropy,
        /// Gradient over one axis, inputs `x`, `labels` and `g`, which has one element:
        /// `(p − t)·g / lanes`, where `p` is the [`Softmax`](Self::Softmax) of `x`, and `t` is 1 at the
        /// lane's label and 0 elsewhere. The labels have passed [`CrossEntropy`](Self::CrossEntropy).
        CrossEntropyGrad,
        /// Reduction over every axis, inputs `x` and `t`: `Σ(x − t)² / n`. Either may be broadcast.
        MseLoss,
        /// Gradient over every axis, inputs `x`, `t` and `g`, which has one element: `(x − t)·2g / n`.
        MseLossGrad,
        /// Reduction over every axis, inputs `x` and `t`:
        /// `Σ(((1 − t)·x − min(x, 0)) + ln(1 + exp(−|x|))) / n`.
        BceWithLogits,
        /// Gradient over every axis, inputs `x`, `t` and `g`, which has one element:
        /// `(1 / (1 + exp(−x)) − t)·g / n`.
        BceWithLogitsGrad,
        /// [Fused](super::Kind::is_fused), over one axis: `x / max(√Σx², scalar 0)`. Squares that would
        /// overflow or underflow must not spoil the result.
        UnitLength,
    }
}

impl Lane {
    /// The error of [`CrossEntropy`](Self::CrossEntropy) for a label outside `0..classes`.
    #[cold]
    pub fn bad_label(label: isize, classes: usize) -> Error {
        error!(
            Index,
            "label {} is out of range for {} classes", label, classes
        )
    }
}

/// The numbers of a [`Lane`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct LaneParams {
    /// Bit `r` says that raxis `r` is a lane axis.
    pub raxes: u32,
    /// Scalar 0: a variance's correction, or the `eps` of a normalisation.
    pub scalar: f64,
}

impl LaneParams {
    /// Reads the params of a task of [`Kind::Lane`](super::Kind::Lane).
    #[inline(always)]
    pub const fn of(params: &Params) -> Self {
        Self {
            raxes: params.word(Lanes::AXES_WORD),
            scalar: params.float(0),
        }
    }

    /// For a member with one lane axis, its place among the six
    /// [padded dims](Pattern::padded_dims).
    #[inline(always)]
    pub const fn axis(&self) -> usize {
        (MAX_AXES - 1).saturating_sub(self.raxes.trailing_zeros() as usize)
    }

    #[inline]
    pub(crate) const fn params(self) -> Params {
        let params = Params::NONE.with_float(0, self.scalar);
        params.with_word(Lanes::AXES_WORD, self.raxes)
    }
}

/// A [`Lane`] task as two nests of loops: from lane to lane, and within one.
///
/// Pattern `i` of each nest is input `i`, and pattern [`OUTPUT`](Self::OUTPUT) is the output. An
/// element's memory index is the sum of its memory indexes in the two nests.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Lanes {
    /// One element for each lane, in the memory order of input 0.
    pub outer: Joint<{ Self::OPERANDS }>,
    /// The elements of a lane. With one lane axis they come in order of position; with more, in the
    /// memory order of input 0.
    pub inner: Joint<{ Self::OPERANDS }>,
}

impl Lanes {
    /// The number of patterns in each nest. Those that no operand has stay at index 0.
    pub const OPERANDS: usize = 6;
    /// The place of the output among them.
    pub const OUTPUT: usize = Self::OPERANDS - 1;
    /// The word of the task's params that names the lane axes. [`LaneParams`] reads it.
    pub const AXES_WORD: usize = 4;

    /// Splits a task of [`Kind::Lane`](super::Kind::Lane).
    #[inline]
    pub fn of(task: &Task<'_>) -> Result<Self> {
        Ok(Self {
            outer: Self::nest(task, false)?,
            inner: Self::nest(task, true)?,
        })
    }

    /// Whether input 0 has neighbouring lanes closer together than the elements of one lane, so
    /// that it is best read across several lanes at once.
    #[inline]
    pub fn are_interleaved(&self) -> bool {
        let [between, within] = [&self.outer, &self.inner].map(|it| it.row_strides()[0]);
        between != 0 && (within == 0 || between.unsigned_abs() < within.unsigned_abs())
    }

    #[inline(never)]
    fn nest(task: &Task<'_>, is_inner: bool) -> Result<Joint<{ Self::OPERANDS }>> {
        let axes = LaneParams::of(task.params()).raxes;
        let mut parts = [Pattern::SCALAR; Self::OPERANDS];
        for (place, part) in parts.iter_mut().enumerate() {
            let output = (place == Self::OUTPUT).then_some(task.output());
            if let Some(operand) = output.or(task.inputs().get(place)) {
                *part = operand.pattern().part(axes, is_inner);
            }
        }
        if is_inner && axes.is_power_of_two() {
            Joint::in_order(parts.each_ref())
        } else {
            Joint::new(parts.each_ref())
        }
    }
}
