//! New tensors of constants and ranges.

use crate::context::Accepts;
use crate::device::{Kind, Map, MapParams, Params};
use crate::error::named;
use crate::kernels::generate;
use crate::kernels::maps::integer_limits;
use crate::meta::{DType, Element, Scalar};
use crate::{Context, Operation, Result, Tensor, error};

static ARANGE: Operation = Operation::builtin("arange", Kind::Map(Map::Arange), generate::arange)
    .accepts(Accepts::Numbers);

/// Gives a new tensor its values, and names any error of either step.
pub(super) fn initialised<'c>(
    name: &'static &'static str,
    tensor: Result<Tensor<'c>>,
    initialise: impl FnOnce(&Tensor<'c>) -> Result,
) -> Result<Tensor<'c>> {
    named(name, || {
        tensor.and_then(|tensor| initialise(&tensor).map(|()| tensor))
    })
}

impl<'c> Context<'c> {
    /// A tensor with `value` everywhere, of the default dtype on the default device.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// assert_eq!(ctx.full([2], 0.5)?.to_array::<f32, 2>()?, [0.5, 0.5]);
    /// let sevens = ctx.with_defaults(demitasse::DType::I32, || ctx.full([2], 7))?;
    /// assert_eq!(sevens.to_array::<i32, 2>()?, [7, 7]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn full(
        &'c self,
        dims: impl AsRef<[usize]>,
        value: impl Into<Scalar>,
    ) -> Result<Tensor<'c>> {
        initialised(&"full", self.zeros(dims), |tensor| tensor.fill(value))
    }

    /// Ones, of the default dtype on the default device.
    pub fn ones(&'c self, dims: impl AsRef<[usize]>) -> Result<Tensor<'c>> {
        initialised(&"ones", self.zeros(dims), |tensor| tensor.fill(1))
    }

    /// A tensor with no axes, of the default dtype on the default device.
    pub fn scalar(&'c self, value: impl Into<Scalar>) -> Result<Tensor<'c>> {
        initialised(&"scalar", self.zeros([]), |tensor| tensor.fill(value))
    }

    /// The `n` by `n` identity matrix, of the default dtype on the default device.
    pub fn eye(&'c self, n: usize) -> Result<Tensor<'c>> {
        initialised(&"eye", self.zeros([n, n]), |matrix| {
            matrix.diagonal(0, 1)?.fill(1)
        })
    }

    /// `start`, `start + step` and so on, short of `end`, of the default dtype on the default
    /// device. There must be at least one, and an integer dtype must hold them all.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// assert_eq!(ctx.arange(1, 0, -0.25)?.to_array::<f32, 4>()?, [1.0, 0.75, 0.5, 0.25]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn arange(
        &'c self,
        start: impl Into<Scalar>,
        end: impl Into<Scalar>,
        step: impl Into<Scalar>,
    ) -> Result<Tensor<'c>> {
        named(&"arange", || {
            self.range(start.into(), end.into(), step.into())
        })
    }

    fn range(&'c self, start: Scalar, end: Scalar, step: Scalar) -> Result<Tensor<'c>> {
        let dtype = self.default_dtype();
        let params = Params::scalars(dtype, &[start, step])?;
        let len = steps_between(start, end, step);
        if len == 0 {
            return Err(error!(
                EmptyAxis,
                "no step leads from the start towards the end, and no tensor is empty"
            ));
        }
        let tensor = self.zeros([len])?;
        if dtype.is_integer() {
            let [first, step] = MapParams::of(&params).scalars::<i64, 2>().map(i128::from);
            check_holds(dtype, first)?;
            check_holds(dtype, first + (len as i128 - 1) * step)?;
        }
        ARANGE.call(&[]).params(params).write(&tensor)?;
        Ok(tensor)
    }
}

/// How many values a range has. One too long to count gives `usize::MAX`.
fn steps_between(start: Scalar, end: Scalar, step: Scalar) -> usize {
    match (start, end, step) {
        (_, _, Scalar::Int(0) | Scalar::Float(0.0)) => 0,
        (Scalar::Int(start), Scalar::Int(end), Scalar::Int(step))
            if (start < end) == (step > 0) =>
        {
            usize::try_from(start.abs_diff(end).div_ceil(step.unsigned_abs())).unwrap_or(usize::MAX)
        }
        _ => {
            let [start, end, step] = [start, end, step].map(f64::from_scalar);
            libm::ceil((end - start) / step) as usize
        }
    }
}

fn check_holds(dtype: DType, value: i128) -> Result {
    let [min, max] = integer_limits(dtype).map(i128::from);
    if (min..=max).contains(&value) {
        Ok(())
    } else {
        Err(error!(
            Overflow,
            "the values leave the range of {}: use a wider dtype", dtype
        ))
    }
}

impl Tensor<'_> {
    /// Lazy [zeros](Context::zeros) with this tensor's dtype and device, whatever the defaults are.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let counts = ctx.from_slice(&[7], [1])?.new_zeros([2])?;
    /// assert_eq!(counts.to_array::<i32, 2>()?, [0, 0]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    pub fn new_zeros(&self, dims: impl AsRef<[usize]>) -> Result<Self> {
        let ctx = self.context();
        named(&"new_zeros", || {
            ctx.with_defaults((self.dtype(), self.device()), || ctx.zeros(dims))
        })
    }

    /// As [`zeros_like`](Self::zeros_like), with `value` everywhere.
    pub fn full_like(&self, value: impl Into<Scalar>) -> Result<Self> {
        initialised(&"full_like", self.zeros_like(), |tensor| tensor.fill(value))
    }

    /// As [`zeros_like`](Self::zeros_like), with ones.
    pub fn ones_like(&self) -> Result<Self> {
        initialised(&"ones_like", self.zeros_like(), |tensor| tensor.fill(1))
    }
}
