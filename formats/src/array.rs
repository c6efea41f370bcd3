//! An array that lies in a file, and how it becomes a tensor.

use core::fmt;

use demitasse_core::pattern::{MAX_AXES, Pattern};
use demitasse_core::storage::AddressSpace;
use demitasse_core::{Context, DType, DeviceId, Tensor, TensorMeta, with_element};

use crate::convert::{Conversion, Encoding, WIDENS};
use crate::elements::{are_elements, from_bytes, reversed};
use crate::scanner::Scanner;
use crate::transfer::Pass;
use crate::{Error, Result, Text};

/// An array may be listed with more axes than a tensor can have.
const LISTED_AXES: usize = 16;

#[derive(Clone, Copy, Default)]
pub(crate) struct Dims {
    dims: [usize; LISTED_AXES],
    rank: usize,
}

impl Dims {
    pub fn of(dims: &[usize]) -> Result<Self> {
        let mut all = Self::default();
        dims.iter().try_for_each(|&dim| all.push(dim))?;
        Ok(all)
    }

    pub fn push(&mut self, dim: usize) -> Result {
        self.try_push(dim).then_some(()).ok_or_else(too_many_axes)
    }

    /// Tells whether there was room.
    pub fn try_push(&mut self, dim: usize) -> bool {
        let Some(place) = self.dims.get_mut(self.rank) else {
            return false;
        };
        (*place, self.rank) = (dim, self.rank + 1);
        true
    }

    pub fn clear(&mut self) {
        self.rank = 0;
    }

    pub fn as_slice(&self) -> &[usize] {
        self.dims.get(..self.rank).unwrap_or_default()
    }

    /// The bytes that the elements take, at `size` each.
    pub fn bytes(&self, size: usize) -> Result<usize> {
        let dims = self.as_slice();
        let start = if dims.contains(&0) { 0 } else { size };
        let product = dims.iter().try_fold(start, |n, &dim| n.checked_mul(dim));
        product.ok_or_else(|| fault!(Overflow, "dims {} overflow the address space", dims))
    }
}

pub(crate) fn too_many_axes() -> Error {
    fault!(TooManyAxes, "more than {} axes", LISTED_AXES)
}

/// Reads elements that do not simply follow one another. Firmware links only the codecs of the
/// formats that it calls.
pub(crate) struct Codec {
    /// Whether the numbers are text, which can be parsed as any dtype.
    pub is_text: bool,
    /// Finds whatever would make `decode` go wrong.
    pub check: fn(&Array<'_>) -> Result,
    /// Writes one element, in the machine's byte order.
    pub decode: fn(&Array<'_>, &mut Cursor, &mut [u8]),
}

/// How far an array has been decoded.
#[derive(Default)]
pub(crate) struct Cursor {
    pub done: usize,
    /// The elements before the array's first, if it is a chunk of a larger one.
    pub skipped: usize,
    /// The element to decode, in the whole stored matrix.
    pub row: usize,
    pub column: usize,
    /// The elements and bytes passed so far, for a codec that cannot jump.
    pub passed: (usize, usize),
}

#[derive(Clone, Copy)]
pub(crate) enum Layout {
    Dense {
        big_endian: bool,
        fortran: bool,
    },
    /// A part of a matrix, which starts at `corner`. A vector is one row.
    Coded {
        codec: &'static Codec,
        stored: [usize; 2],
        corner: [usize; 2],
    },
}

impl Layout {
    pub const PLAIN: Self = Self::Dense {
        big_endian: false,
        fortran: false,
    };
}

/// An array in a file's bytes, whose size has been checked against them.
///
/// It may be one that no tensor can hold: empty, of more than six axes, or of a dtype that
/// demitasse lacks. Loading it then says so.
///
/// ```
/// use demitasse::formats::kaldi::Archive;
///
/// for array in Archive::new(b"utt1 [\n 1 2 3\n 4 5 6 ]\n") {
///     let array = array?;
///     assert!(array.name() == "utt1" && array.dims() == [2, 3]);
///     assert_eq!(array.to_tensor(demitasse::context())?.get::<f32>([1, 0])?, 4.0);
/// }
/// # Ok::<(), demitasse::formats::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Array<'a> {
    pub(crate) name: Text<'a>,
    pub(crate) dims: Dims,
    /// As stored, or what the file calls a dtype that demitasse lacks.
    pub(crate) dtype: Result<DType, &'a str>,
    pub(crate) conversion: Option<Conversion>,
    pub(crate) layout: Layout,
    /// It stands at the array's first byte, and ends with its last.
    pub(crate) data: Scanner<'a>,
}

impl<'a> Array<'a> {
    /// Its name or key. That of a `.npy` file is empty.
    pub fn name(&self) -> Text<'a> {
        self.name
    }

    /// The size of each axis, which may be 0.
    #[doc(alias = "shape")]
    pub fn dims(&self) -> &[usize] {
        self.dims.as_slice()
    }

    /// The type of its elements, if demitasse has it.
    pub fn dtype(&self) -> Option<DType> {
        self.loaded_dtype().ok()
    }

    /// The name of its dtype, or what the file calls one that demitasse lacks.
    pub fn dtype_name(&self) -> &'a str {
        self.loaded_dtype().map_or_else(|name| name, |it| it.name())
    }

    fn loaded_dtype(&self) -> Result<DType, &'a str> {
        self.conversion.map_or(self.dtype, |it| Ok(it.to))
    }

    /// The same array, to be loaded as another dtype. It may be of unsigned integers of 16, 32 or 64
    /// bits, which no tensor has.
    ///
    /// Floats are rounded to the nearest. Loading fails on a value that the dtype cannot hold: one
    /// outside its range, or a fraction for an integer.
    ///
    /// ```
    /// use demitasse::{DType, formats::kaldi::Archive};
    ///
    /// let array = Archive::new(b"utt1 7 300\n").next().unwrap()?;
    /// let ctx = demitasse::context();
    /// assert_eq!(array.cast(DType::I16).to_tensor(ctx)?.to_array::<i16, 2>()?, [7, 300]);
    /// assert!(array.cast(DType::U8).to_tensor(ctx).is_err());
    /// # Ok::<(), demitasse::formats::Error>(())
    /// ```
    #[must_use]
    #[doc(alias = "astype")]
    pub fn cast(mut self, dtype: DType) -> Self {
        self.keep_digits_for(dtype);
        let from = Encoding::stored(self.dtype).filter(|_| self.dtype != Ok(dtype));
        self.conversion = from.map(|from| Conversion::any(from, dtype));
        self
    }

    /// Has it load as `dtype`, if that is wider and no other dtype was asked for.
    pub(crate) fn widen_to(&mut self, dtype: DType) {
        if WIDENS && self.conversion.is_none() && self.dtype != Ok(dtype) {
            let from = Encoding::stored(self.dtype);
            self.conversion = from.and_then(|from| Conversion::widening(from, dtype));
            if self.conversion.is_some() && self.keep_digits_for(dtype) {
                self.conversion = None;
            }
        }
    }

    /// Text on its way to another dtype is parsed as f64, since f32 would lose digits. Tells whether
    /// it now is.
    fn keep_digits_for(&mut self, dtype: DType) -> bool {
        let changes = DType::F64.is_built()
            && matches!(self.layout, Layout::Coded { codec, .. } if codec.is_text)
            && self.dtype == Ok(DType::F32)
            && dtype != DType::F32;
        if changes {
            self.dtype = Ok(DType::F64);
        }
        changes
    }

    /// The same sort of array, over other bytes.
    #[cfg(feature = "std")]
    pub(crate) fn over(&self, bytes: &'a [u8], dims: &[usize]) -> Result<Self> {
        Ok(Self {
            dims: Dims::of(dims)?,
            data: Scanner::new(bytes, 0),
            ..*self
        })
    }

    /// Whether [`borrow`](Self::borrow) can use the bytes where they are: they are aligned, in the
    /// machine's byte order, and neither text nor compressed nor [cast](Self::cast).
    pub fn is_borrowable(&self) -> bool {
        let (Layout::Dense { big_endian, .. }, Ok(dtype)) = (self.layout, self.dtype) else {
            return false;
        };
        self.conversion.is_none()
            && (big_endian == cfg!(target_endian = "big") || dtype.size() == 1)
            && are_elements(self.data.rest(), dtype)
    }

    /// A writable copy in C order, on the default device.
    pub fn to_tensor<'c>(&self, ctx: &'c Context<'c>) -> Result<Tensor<'c>> {
        self.copy_on(ctx, ctx.default_device())
            .map_err(|error| self.blame(error, &"to_tensor"))
    }

    /// A read-only tensor over the file's own bytes, in flash or in a map. If they are not
    /// [borrowable](Self::is_borrowable), or the default device cannot read them, it is a copy.
    pub fn borrow<'c>(&self, ctx: &'c Context<'c>) -> Result<Tensor<'c>>
    where
        'a: 'c,
    {
        self.borrow_on(ctx, ctx.default_device())
            .map_err(|error| self.blame(error, &"borrow"))
    }

    /// Overwrites a tensor of the same dims, without recording. Its dtype is the same, or a wider one
    /// that holds every value exactly. An error changes nothing.
    pub fn copy_into(&self, tensor: &Tensor<'_>) -> Result {
        let copy = || {
            let mut array = *self;
            array.fit_to(tensor)?;
            array.check_conversion(0)?;
            tensor.prepare_write()?;
            array.transfer(tensor, Pass::Rehearse)?;
            array.transfer(tensor, Pass::Write)
        };
        copy().map_err(|error| self.blame(error, &"copy_into"))
    }

    fn blame(&self, error: Error, operation: &'static &'static str) -> Error {
        error.about(&self.name).during(operation)
    }

    /// The dtype and C-order pattern of a tensor for it, or the reason that there is none.
    pub(crate) fn check(&self) -> Result<(DType, Pattern)> {
        let dtype = (self.loaded_dtype()).map_err(|name| match Encoding::stored(Err(name)) {
            Some(_) => fault!(
                Unsupported,
                "demitasse has no dtype {}: cast the array to another",
                name
            ),
            None => fault!(
                Unsupported,
                "demitasse has no dtype {}: convert it before saving",
                name
            ),
        })?;
        if self.dims().contains(&0) {
            return Err(fault!(
                EmptyAxis,
                "dims {} are empty, and every tensor has at least one element: skip it",
                self.dims()
            ));
        }
        if self.dims().len() > MAX_AXES {
            return Err(fault!(
                TooManyAxes,
                "it has {} axes, and a tensor at most {}: reshape it before saving",
                self.dims().len(),
                MAX_AXES
            ));
        }
        with_element!(dtype, _T => Ok::<_, crate::Error>(()))?;
        if let Layout::Coded { codec, .. } = self.layout {
            (codec.check)(self)?;
        }
        Ok((dtype, Pattern::contiguous(self.dims())?))
    }

    /// Widens the array if `tensor` needs that, and checks that it then fits.
    pub(crate) fn fit_to(&mut self, tensor: &Tensor<'_>) -> Result {
        self.widen_to(tensor.dtype());
        let (dtype, _) = self.check()?;
        if self.dims() != tensor.dims() {
            return Err(fault!(
                Shape,
                "the file has {}, but the tensor is {}",
                self.dims(),
                tensor.dims()
            ));
        }
        if dtype != tensor.dtype() {
            return Err(fault!(
                DType,
                "the file has {}, but the tensor is {}: ask for that with Array::cast, or Checkpoint::narrowing",
                dtype,
                tensor.dtype()
            ));
        }
        Ok(())
    }

    pub(crate) fn is_fortran(&self) -> bool {
        matches!(self.layout, Layout::Dense { fortran: true, .. })
    }

    pub(crate) fn borrow_on<'c>(&self, ctx: &'c Context<'c>, device: DeviceId) -> Result<Tensor<'c>>
    where
        'a: 'c,
    {
        if matches!(ctx.address_space(device), Ok(AddressSpace::Device(_))) || !self.is_borrowable()
        {
            return self.copy_on(ctx, device);
        }
        let (dtype, mut pattern) = self.check()?;
        if self.is_fortran() {
            pattern = reversed(&reversed(&pattern)?.to_contiguous())?;
        }
        with_element!(dtype, T => {
            let elements = from_bytes::<T>(self.data.rest())?;
            Ok(ctx.with_defaults(device, || ctx.wrap(elements, &pattern))?)
        })
    }

    pub(crate) fn copy_on<'c>(&self, ctx: &'c Context<'c>, device: DeviceId) -> Result<Tensor<'c>> {
        let (dtype, pattern) = self.check()?;
        let tensor = ctx.zeros_from_meta(&TensorMeta::new(pattern, dtype, device))?;
        self.transfer(&tensor, Pass::Write)?;
        Ok(tensor)
    }
}

impl fmt::Debug for Array<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:?}: {} {:?}",
            self.name,
            self.dtype_name(),
            self.dims()
        )
    }
}
