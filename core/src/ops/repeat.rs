//! Copies in which elements recur, or change places.

use super::operand::{Side, TensorOrScalar};
use crate::error::named;
use crate::meta::{DType, Element, Scalar};
use crate::pattern::{MAX_AXES, Pattern};
use crate::primitives::COPY;
use crate::{Error, Result, Tensor, error};

impl<'c> Tensor<'c> {
    /// A copy with `dims`, to which this tensor broadcasts. Operations broadcast by themselves, so
    /// it is needed only to join or to return the larger tensor.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let column = ctx.from_slice(&[1, 2], [2, 1])?;
    /// assert_eq!(column.broadcast_to([2, 2])?.to_array::<i32, 4>()?, [1, 1, 2, 2]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    #[doc(alias = "expand", alias = "expand_as", alias = "expand_copy")]
    pub fn broadcast_to(&self, dims: impl AsRef<[usize]>) -> Result<Self> {
        named(&"broadcast_to", || {
            let pattern = Pattern::contiguous(dims.as_ref())?;
            if pattern.rank() < self.rank() || !pattern.dims_geq(self.pattern()) {
                return Err(error!(
                    Shape,
                    "{} does not broadcast to {}",
                    self.dims(),
                    pattern.dims()
                ));
            }
            COPY.call(&[self]).run(&pattern)
        })
    }

    /// A copy in which the whole of each axis recurs `counts[axis]` times. With more counts than axes,
    /// the first counts make new axes.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let x = ctx.from_slice(&[1, 2], [2])?;
    /// assert_eq!(x.repeat([2])?.to_array::<i32, 4>()?, [1, 2, 1, 2]);
    /// assert_eq!(x.repeat([3, 2])?.dims(), [3, 4]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    #[doc(alias = "tile")]
    pub fn repeat(&self, counts: impl AsRef<[usize]>) -> Result<Self> {
        let counts = counts.as_ref();
        named(&"repeat", || {
            if counts.len() < self.rank() {
                return Err(error!(
                    Shape,
                    "the counts {} are fewer than the axes of {}",
                    counts,
                    self.dims()
                ));
            }
            let mut repeated = self.clone();
            while repeated.rank() < counts.len() {
                repeated = repeated.unsqueeze(0)?;
            }
            for (axis, &count) in counts.iter().enumerate().filter(|&(_, &count)| count != 1) {
                repeated = repeated.repeat_blocks(axis, count, axis)?;
            }
            match repeated.same_base(self) {
                true => repeated.copy(),
                false => Ok(repeated),
            }
        })
    }

    /// A copy in which each slice of an axis recurs, next to itself. `counts` is one number for all
    /// slices, or a tensor of integers with one for all or one for each. The result's size depends on
    /// such a tensor's values, so they are read.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let (x, counts) = (ctx.from_slice(&[7, 8, 9], [3])?, ctx.from_slice(&[2, 0, 1], [3])?);
    /// assert_eq!(x.repeat_interleave(2, 0)?.to_array::<i32, 6>()?, [7, 7, 8, 8, 9, 9]);
    /// assert_eq!(x.repeat_interleave(&counts, 0)?.to_array::<i32, 3>()?, [7, 7, 9]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn repeat_interleave(&self, counts: impl TensorOrScalar<'c>, axis: isize) -> Result<Self> {
        named(&"repeat_interleave", || {
            let place = self.pattern().axis(axis)?;
            match counts.side() {
                Side::Scalar(Scalar::Int(count)) if count >= 0 => {
                    let count = usize::try_from(count).unwrap_or(usize::MAX);
                    self.repeat_blocks(place, count, place + 1)
                }
                Side::Tensor(counts) if counts.dtype().is_integer() => {
                    self.index_select(axis, &repeated_indexes(counts, self.dim(axis)?)?)
                }
                _ => Err(bad_count()),
            }
        })
    }

    /// Makes `axis` longer by `count` times, by repeating each block that the axes from `first` on span.
    fn repeat_blocks(&self, axis: usize, count: usize, first: usize) -> Result<Self> {
        let block: usize = self.dims().iter().skip(first).product();
        let blocks = self.numel() / block;
        // This refuses a size that overflows, so the product below cannot.
        let repeated = self
            .reshape([blocks, 1, block])?
            .broadcast_to([blocks, count, block])?;
        let mut dims = *self.pattern().padded_dims();
        if let Some(dim) = dims.get_mut(MAX_AXES - self.rank() + axis) {
            *dim *= count;
        }
        repeated.view(Pattern::contiguous_padded(&dims, self.rank())?.dims())
    }

    /// A copy with each element moved `shift` places along an axis. Those that pass an end come back
    /// at the other.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let x = ctx.from_slice(&[1, 2, 3], [3])?;
    /// assert_eq!(x.roll(1, 0)?.to_array::<i32, 3>()?, [3, 1, 2]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn roll(&self, shift: isize, axis: isize) -> Result<Self> {
        named(&"roll", || {
            let dim = self.dim(axis)?;
            // No dim overflows an `isize`.
            match dim - shift.rem_euclid(dim as isize) as usize {
                cut if cut == dim => self.copy(),
                cut => Self::concat(&[self.slice(axis, cut..)?, self.slice(axis, ..cut)?], axis),
            }
        })
    }
}

#[cold]
fn bad_count() -> Error {
    error!(Argument, "counts must be integers, and not negative")
}

/// The vector that holds each index below `len` as often as `counts` says.
fn repeated_indexes<'c>(counts: &Tensor<'c>, len: usize) -> Result<Tensor<'c>> {
    let read = |scalar: Tensor<'c>| scalar.get_scalar([]).map(i64::from_scalar);
    let counts = counts.broadcast_to([len])?;
    if read(counts.min_all()?)? < 0 {
        return Err(bad_count());
    }
    let ends = counts.cast(DType::I32)?.cumsum(0)?;
    // If each count fits an i32, the first sum that wraps is negative.
    if read(counts.max_all()?)? > i32::MAX.into() || read(ends.min_all()?)? < 0 {
        return Err(error!(Overflow, "the sum of the counts overflows i32"));
    }
    let total = read(ends.max_all()?)? as usize;
    if total == 0 {
        return Err(error!(
            EmptyAxis,
            "all counts are 0, and no tensor is empty"
        ));
    }
    // The index at a place is the number of runs that have ended by then.
    let endings = ends.new_zeros([total + 1])?;
    let endings = endings.index_add(0, &ends, &ends.ones_like()?)?;
    endings.narrow(0, 0, total)?.cumsum(0)
}
