//! Other patterns on the same memory. Taking a view copies nothing and records nothing.

use core::ops::{Bound, RangeBounds};

use crate::context::tensors::rebase_to_gradient;
use crate::error::named;
use crate::pattern::{MAX_AXES, Pattern};
use crate::{ErrorKind, Result, Tensor, error};

impl<'c> Tensor<'c> {
    /// The view with `pattern`, which was derived from this tensor's own.
    #[inline(never)]
    pub(crate) fn view_with(
        &self,
        pattern: Result<Pattern>,
        name: &'static &'static str,
    ) -> Result<Self> {
        let make = || {
            let (pattern, base) = (pattern?, self.base());
            if !base.is_dense {
                rebase_to_gradient(&base.pattern, &pattern)?;
            }
            self.view_at(self.context().keep(&pattern)?.link())
        };
        make().map_err(|error| error.during(name))
    }

    /// A range of an axis, which may not be empty.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let x = ctx.from_slice(&[0, 1, 2, 3, 4], [5])?;
    /// assert_eq!(x.slice(0, 3..)?.to_array::<i32, 2>()?, [3, 4]);
    /// assert_eq!(x.slice_step(0, .., 2)?.to_array::<i32, 3>()?, [0, 2, 4]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn slice(&self, axis: isize, range: impl RangeBounds<usize>) -> Result<Self> {
        self.slice_step(axis, range, 1)
    }

    /// Every `step`th index of a range of an axis.
    pub fn slice_step(
        &self,
        axis: isize,
        range: impl RangeBounds<usize>,
        step: usize,
    ) -> Result<Self> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            // With a bad axis any end will do, since the slice reports the axis.
            Bound::Unbounded => self.dim(axis).unwrap_or(0),
        };
        self.view_with(self.pattern().slice(axis, start, end, step), &"slice")
    }

    /// `len` indexes of an axis, from `start`.
    pub fn narrow(&self, axis: isize, start: usize, len: usize) -> Result<Self> {
        self.view_with(
            self.pattern()
                .slice(axis, start, start.saturating_add(len), 1),
            &"narrow",
        )
    }

    /// One index of an axis, without that axis.
    pub fn select(&self, axis: isize, index: usize) -> Result<Self> {
        self.view_with(self.pattern().select(axis, index), &"select")
    }

    /// Two axes swapped.
    pub fn transpose(&self, a: isize, b: isize) -> Result<Self> {
        self.view_with(self.pattern().transpose(a, b), &"transpose")
    }

    /// The last two axes swapped: the transpose of a matrix, or of each in a batch. A scalar is
    /// its own transpose.
    #[doc(alias = "mT")]
    pub fn t(&self) -> Result<Self> {
        self.transpose(if self.rank() == 0 { -1 } else { -2 }, -1)
    }

    /// The axes in another order: axis `i` of the result is `axes[i]`.
    pub fn permute(&self, axes: impl AsRef<[isize]>) -> Result<Self> {
        self.view_with(self.pattern().permute(axes.as_ref()), &"permute")
    }

    /// An axis reversed. Unlike PyTorch's, this is a view.
    pub fn flip(&self, axis: isize) -> Result<Self> {
        self.view_with(self.pattern().flip(axis), &"flip")
    }

    /// Without an axis, whose dim must be 1.
    pub fn squeeze(&self, axis: isize) -> Result<Self> {
        self.view_with(self.pattern().squeeze(axis), &"squeeze")
    }

    /// With a new axis of dim 1, which is `axis` in the result.
    pub fn unsqueeze(&self, axis: isize) -> Result<Self> {
        self.view_with(self.pattern().unsqueeze(axis), &"unsqueeze")
    }

    /// The elements whose indexes on two axes are equal, as the last axis in place of those two.
    pub fn diagonal(&self, a: isize, b: isize) -> Result<Self> {
        self.view_with(self.pattern().diagonal(a, b), &"diagonal")
    }

    /// The same elements in C order under other dims. It fails with [`ErrorKind::NoView`] if that
    /// needs a copy, of the data or of the gradient.
    pub fn view(&self, dims: impl AsRef<[usize]>) -> Result<Self> {
        self.view_with(self.pattern().view(dims.as_ref()), &"view")
    }

    /// As [`view`](Self::view), but a copy where no view exists.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let x = ctx.from_slice(&[1, 2, 3, 4, 5, 6], [2, 3])?;
    /// assert!(x.reshape([3, 2])?.same_base(&x));
    /// assert!(x.t()?.view([6]).is_err());
    /// assert_eq!(x.t()?.reshape([6])?.to_array::<i32, 6>()?, [1, 4, 2, 5, 3, 6]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn reshape(&self, dims: impl AsRef<[usize]>) -> Result<Self> {
        self.reshaped(dims.as_ref())
            .map_err(|error| error.during(&"reshape"))
    }

    /// As [`reshape`](Self::reshape), where one dim may be -1, and is then whatever the others leave.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// assert_eq!(ctx.zeros([2, 3, 4])?.reshape_infer([-1, 4])?.dims(), [6, 4]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn reshape_infer(&self, dims: impl AsRef<[isize]>) -> Result<Self> {
        let dims = dims.as_ref();
        named(&"reshape_infer", || {
            let known = || dims.iter().filter_map(|&dim| usize::try_from(dim).ok());
            let inferred = dims.iter().filter(|&&dim| dim == -1).count();
            if inferred > 1 || inferred + known().count() < dims.len() {
                return Err(error!(
                    Shape,
                    "{} may have one -1, and no other negative dim", dims
                ));
            }
            let product = known().fold(1, usize::saturating_mul);
            let Some(rest) = self
                .numel()
                .checked_div(product)
                .filter(|rest| rest * product == self.numel())
            else {
                return Err(error!(
                    Shape,
                    "{} does not fit the {} elements of {}",
                    dims,
                    self.numel(),
                    self.dims()
                ));
            };
            let mut whole = heapless::Vec::<usize, MAX_AXES>::new();
            for &dim in dims {
                whole
                    .push(dim.try_into().unwrap_or(rest))
                    .map_err(|_| error!(TooManyAxes, "{} has more than {} axes", dims, MAX_AXES))?;
            }
            self.reshaped(&whole)
        })
    }

    fn reshaped(&self, dims: &[usize]) -> Result<Self> {
        match self.view(dims) {
            Err(error) if error.kind() == ErrorKind::NoView => self.copy()?.view(dims),
            result => result,
        }
    }

    /// The axes from `first` to `last`, both included, made into one: a view if there is one.
    pub fn flatten(&self, first: isize, last: isize) -> Result<Self> {
        let merge = || {
            // As in PyTorch, a scalar counts as having one axis.
            let old = if self.rank() == 0 {
                self.pattern().unsqueeze(0)?
            } else {
                *self.pattern()
            };
            let (from, to) = (old.axis(first)?, old.axis(last)?);
            if from > to {
                return Err(error!(
                    Axis,
                    "axis {} comes after axis {} of {}",
                    first,
                    last,
                    self.dims()
                ));
            }
            let mut dims = [1; MAX_AXES];
            for (axis, dim) in old.dims().iter().enumerate() {
                dims[if axis <= to {
                    axis.min(from)
                } else {
                    axis - (to - from)
                }] *= dim;
            }
            self.reshaped(&dims[..old.rank() - (to - from)])
        };
        merge().map_err(|error| error.during(&"flatten"))
    }

    /// Cuts an axis into `N` views of equal size.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let [query, key, value] = ctx.zeros([8, 96])?.chunk(-1)?;
    /// assert_eq!(value.dims(), [8, 32]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn chunk<const N: usize>(&self, axis: isize) -> Result<[Self; N]> {
        let cut = || {
            let dim = self.dim(axis)?;
            let Some(len) = dim.checked_div(N).filter(|len| len * N == dim) else {
                return Err(error!(
                    Shape,
                    "axis {} of {} does not divide into {} equal parts",
                    axis,
                    self.dims(),
                    N
                ));
            };
            let mut parts = core::array::from_fn(|_| self.clone());
            for (i, part) in parts.iter_mut().enumerate() {
                *part = self.narrow(axis, i * len, len)?;
            }
            Ok(parts)
        };
        cut().map_err(|error| error.during(&"chunk"))
    }

    /// Views of `len` indexes of an axis, one after another. The last may be shorter.
    pub fn split(&self, axis: isize, len: usize) -> impl Iterator<Item = Result<Self>> + use<'c> {
        // A bad axis or length gives one item, which is the error.
        let (whole, dim) = (
            self.clone(),
            self.dim(axis).ok().filter(|_| len > 0).unwrap_or(1),
        );
        (0..dim).step_by(len.max(1)).map(move |start| {
            whole.view_with(
                whole
                    .pattern()
                    .slice(axis, start, dim.min(start.saturating_add(len)), 1),
                &"split",
            )
        })
    }

    /// A new, untracked base on the same memory. Writes through either are seen by both.
    pub fn detach(&self) -> Result<Self> {
        self.context()
            .new_base(self.0.pattern.link(), self.0.region.link())
            .map_err(|error| error.during(&"detach"))
    }

    /// As [`detach`](Self::detach), with any pattern that the region covers, even beyond this
    /// tensor's own elements.
    #[doc(alias = "as_strided", alias = "IsValid")]
    pub fn detach_as(&self, pattern: &Pattern) -> Result<Self> {
        let ctx = self.context();
        let base = ctx
            .keep(pattern)
            .and_then(|pattern| ctx.new_base(pattern.link(), self.0.region.link()));
        base.map_err(|error| error.during(&"detach_as"))
    }
}
