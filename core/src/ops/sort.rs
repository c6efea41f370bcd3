//! Sorting along an axis. A kernel finds the positions, and `gather` gives the values and their
//! gradient.

use super::fallbacks::{self, unless_declined};
use crate::device::{Kind, Sorting};
use crate::error::named;
use crate::kernels::sort::argsort;
use crate::pattern::{MAX_AXES, Pattern};
use crate::{DType, Operation, Result, Tensor, error};

static ARGSORT: Operation = Operation::builtin("argsort", Kind::ArgSort, argsort);

impl Tensor<'_> {
    /// The elements in order along `axis`, and their positions there as i32. NaN is greater than
    /// any number. The sort is stable: equal elements, such as the two zeros, keep their order.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let (values, positions) = ctx.from_slice(&[3, 1, 3, 2], [4])?.sort(0, true)?;
    /// assert_eq!(values.to_array::<i32, 4>()?, [3, 3, 2, 1]);
    /// assert_eq!(positions.to_array::<i32, 4>()?, [0, 2, 3, 1]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn sort(&self, axis: isize, descending: bool) -> Result<(Self, Self)> {
        named(&"sort", || {
            let positions = self.first_positions(axis, None, descending)?;
            Ok((self.gather(axis, &positions)?, positions))
        })
    }

    /// Only the positions of [`sort`](Self::sort).
    pub fn argsort(&self, axis: isize, descending: bool) -> Result<Self> {
        named(&"argsort", || self.first_positions(axis, None, descending))
    }

    /// The first `k` results of [`sort`](Self::sort): the `largest` elements along `axis` or else
    /// the smallest, in order, and their positions. Of `n` elements it takes O(n log k) time.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let scores = ctx.from_slice(&[0.1f32, 0.7, 0.2, 0.5, 0.0, 0.4], [2, 3])?;
    /// let (best, classes) = scores.topk(2, -1, true)?;
    /// assert_eq!(best.to_array::<f32, 4>()?, [0.7, 0.2, 0.5, 0.4]);
    /// assert_eq!(classes.to_array::<i32, 4>()?, [1, 2, 0, 2]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn topk(&self, k: usize, axis: isize, largest: bool) -> Result<(Self, Self)> {
        named(&"topk", || {
            let positions = self.first_positions(axis, Some(k), largest)?;
            Ok((self.gather(axis, &positions)?, positions))
        })
    }

    /// The positions of the first `count` elements in sorted order, or of all.
    fn first_positions(&self, axis: isize, count: Option<usize>, descending: bool) -> Result<Self> {
        let rows = self.transpose(axis, -1)?;
        let mut dims = *rows.pattern().padded_dims();
        let len = dims[MAX_AXES - 1];
        let count = count.unwrap_or(len);
        if !(1..=len).contains(&count) {
            return Err(error!(
                Argument,
                "k is {}, and must be from 1 to the axis's dim, {}", count, len
            ));
        }
        self.check_positions_fit(axis)?;
        dims[MAX_AXES - 1] = count;
        let output = Pattern::contiguous_padded(&dims, self.rank())?;
        let inputs = [&rows];
        let call = ARGSORT.call(&inputs).params(Sorting::params(descending));
        let positions = unless_declined(call.dtype(DType::I32).run(&output), || {
            fallbacks::argsort(&rows.detach()?, &output, descending)
        });
        positions?.transpose(axis, -1)?.contiguous()
    }
}
