//! Operations along axes: reductions, indexing and joining.

use crate::Tensor;
use crate::state::TensorList;

calls! {
    state;

    /// The sum over `axes`, or over all if `count` is 0. With `keep` they stay, with dim 1.
    fn dmt_sum(x: &Tensor, axes[count]: &[isize], keep: bool) -> out: Tensor { x.sum(axes, keep) }

    /// The mean, likewise.
    fn dmt_mean(x: &Tensor, axes[count]: &[isize], keep: bool) -> out: Tensor { x.mean(axes, keep) }

    /// The greatest element, likewise.
    fn dmt_max(x: &Tensor, axes[count]: &[isize], keep: bool) -> out: Tensor { x.max(axes, keep) }

    /// The least element, likewise.
    fn dmt_min(x: &Tensor, axes[count]: &[isize], keep: bool) -> out: Tensor { x.min(axes, keep) }

    /// log(sum(exp(x))), likewise.
    fn dmt_logsumexp(x: &Tensor, axes[count]: &[isize], keep: bool) -> out: Tensor {
        x.logsumexp(axes, keep)
    }

    /// Whether some element is not zero, likewise.
    fn dmt_any(x: &Tensor, axes[count]: &[isize], keep: bool) -> out: Tensor { x.any(axes, keep) }

    /// Whether no element is zero, likewise.
    fn dmt_all(x: &Tensor, axes[count]: &[isize], keep: bool) -> out: Tensor { x.all(axes, keep) }

    /// The variance, likewise, divided by the number of elements less `correction`.
    fn dmt_var(x: &Tensor, axes[count]: &[isize], keep: bool, correction: usize) -> out: Tensor {
        x.var(axes, keep, correction)
    }

    /// The square root of dmt_var.
    fn dmt_std(x: &Tensor, axes[count]: &[isize], keep: bool, correction: usize) -> out: Tensor {
        x.std(axes, keep, correction)
    }

    /// The place of the first greatest element along an axis, as DMT_I32.
    fn dmt_argmax(x: &Tensor, axis: isize, keep: bool) -> out: Tensor { x.argmax(axis, keep) }

    /// The same for the least.
    fn dmt_argmin(x: &Tensor, axis: isize, keep: bool) -> out: Tensor { x.argmin(axis, keep) }

    /// The running sum along an axis.
    fn dmt_cumsum(x: &Tensor, axis: isize) -> out: Tensor { x.cumsum(axis) }

    /// exp(x) over its sum along an axis.
    fn dmt_softmax(x: &Tensor, axis: isize) -> out: Tensor { x.softmax(axis) }

    /// The logarithm of dmt_softmax.
    fn dmt_log_softmax(x: &Tensor, axis: isize) -> out: Tensor { x.log_softmax(axis) }

    /// The slices of an axis that a list of integers names.
    fn dmt_index_select(x: &Tensor, axis: isize, index: &Tensor) -> out: Tensor {
        x.index_select(axis, index)
    }

    /// A copy, with each slice of `source` added where dmt_index_select would read it.
    fn dmt_index_add(x: &Tensor, axis: isize, index: &Tensor, source: &Tensor) -> out: Tensor {
        x.index_add(axis, index, source)
    }

    /// For each place in `index`, the element that it names along an axis.
    fn dmt_gather(x: &Tensor, axis: isize, index: &Tensor) -> out: Tensor { x.gather(axis, index) }

    /// A copy, with each element of `source` added where dmt_gather would read it.
    fn dmt_scatter_add(x: &Tensor, axis: isize, index: &Tensor, source: &Tensor) -> out: Tensor {
        x.scatter_add(axis, index, source)
    }

    /// Tensors joined along an axis.
    fn dmt_concat(tensors[count]: TensorList, axis: isize) -> out: Tensor {
        Tensor::concat(&tensors, axis)
    }

    /// Tensors of the same dims joined along a new axis.
    fn dmt_stack(tensors[count]: TensorList, axis: isize) -> out: Tensor {
        Tensor::stack(&tensors, axis)
    }

    /// A copy with zeros before and after the elements of an axis.
    fn dmt_pad(x: &Tensor, axis: isize, before: usize, after: usize) -> out: Tensor {
        x.pad(axis, before, after)
    }
}
