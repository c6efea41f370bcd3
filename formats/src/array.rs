//! An array that lies in a file, and how it becomes a tensor.

use core::fmt;

use demitasse_core::pattern::{MAX_AXES, Pattern};
use demitasse_core::storage::AddressSpace;
use demitasse_core::{Context, DType, DeviceId, Element, Tensor, TensorMeta};

use crate::elements::{BLOCK, Block, are_elements, each_block, from_bytes, reversed};
use crate::scanner::Scanner;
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
        let Some(place) = self.dims.get_mut(self.rank) else {
            return Err(fault!(TooManyAxes, "more than {} axes", LISTED_AXES));
        };
        (*place, self.rank) = (dim, self.rank + 1);
        Ok(())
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

/// Reads elements that do not simply follow one another. Firmware links only the codecs of the
/// formats that it calls.
pub(crate) struct Codec {
    /// Finds whatever would make `decode` go wrong.
    pub check: fn(&Array<'_>) -> Result,
    /// Writes one element, in the machine's byte order.
    pub decode: fn(&Array<'_>, &mut Cursor, &mut [u8]),
}

/// The element to decode, in the whole stored matrix.
#[derive(Default)]
pub(crate) struct Cursor {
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
    /// Or what the file calls a dtype that demitasse lacks.
    pub(crate) dtype: Result<DType, &'a str>,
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
        self.dtype.ok()
    }

    /// Whether [`borrow`](Self::borrow) can use the bytes where they are: they are aligned, in the
    /// machine's byte order, and neither text nor compressed.
    pub fn is_borrowable(&self) -> bool {
        let (Layout::Dense { big_endian, .. }, Ok(dtype)) = (self.layout, self.dtype) else {
            return false;
        };
        (big_endian == cfg!(target_endian = "big") || dtype.size() == 1)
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

    /// Overwrites a tensor of the same dims and dtype, without recording. An error changes nothing.
    pub fn copy_into(&self, tensor: &Tensor<'_>) -> Result {
        let copy = || {
            self.check_fits(tensor)?;
            tensor.prepare_write()?;
            self.transfer(tensor, Pass::Rehearse)?;
            self.transfer(tensor, Pass::Write)
        };
        copy().map_err(|error| self.blame(error, &"copy_into"))
    }

    fn blame(&self, error: Error, operation: &'static &'static str) -> Error {
        error.about(&self.name).during(operation)
    }

    /// The dtype and C-order pattern of a tensor for it, or the reason that there is none.
    fn check(&self) -> Result<(DType, Pattern)> {
        let dtype = self.dtype.map_err(|name| {
            fault!(
                Unsupported,
                "demitasse has no dtype {}: convert it before saving",
                name
            )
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
        with_element!(dtype, _T => Ok(()))?;
        if let Layout::Coded { codec, .. } = self.layout {
            (codec.check)(self)?;
        }
        Ok((dtype, Pattern::contiguous(self.dims())?))
    }

    pub(crate) fn check_fits(&self, tensor: &Tensor<'_>) -> Result {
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
                "the file has {}, but the tensor is {}: use to_tensor and cast",
                dtype,
                tensor.dtype()
            ));
        }
        Ok(())
    }

    fn is_fortran(&self) -> bool {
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

    fn copy_on<'c>(&self, ctx: &'c Context<'c>, device: DeviceId) -> Result<Tensor<'c>> {
        let (dtype, pattern) = self.check()?;
        let tensor = ctx.zeros_from_meta(&TensorMeta::new(pattern, dtype, device))?;
        self.transfer(&tensor, Pass::Write)?;
        Ok(tensor)
    }

    /// Copies into a tensor that it fits.
    pub(crate) fn transfer(&self, tensor: &Tensor<'_>, pass: Pass) -> Result {
        let pattern = match self.is_fortran() {
            true => reversed(tensor.pattern())?,
            false => *tensor.pattern(),
        };
        // A new base is untracked, so the write is not recorded.
        if self.is_borrowable() {
            return pass.store(&tensor.detach_as(&pattern)?, self.data.rest());
        }
        let (mut block, mut cursor, mut done) = (Block([0; 8 * BLOCK]), Cursor::default(), 0);
        let dtype = tensor.dtype();
        each_block(&pattern.reduced_in_order(), &mut |piece| {
            let len = piece.numel() * dtype.size();
            let bytes = block.0.get_mut(..len).unwrap_or_default();
            if pass == Pass::Write {
                self.decode(dtype, done, &mut cursor, bytes);
            }
            done += piece.numel();
            pass.store(&tensor.detach_as(piece)?, bytes)
        })
    }

    /// Fills `out` with the elements from number `first` on, in the order of the file.
    fn decode(&self, dtype: DType, first: usize, cursor: &mut Cursor, out: &mut [u8]) {
        let size = dtype.size();
        match self.layout {
            Layout::Dense { big_endian, .. } => {
                let stored = self.data.rest().get(first * size..).unwrap_or_default();
                out.iter_mut()
                    .zip(stored)
                    .for_each(|(to, from)| *to = *from);
                if dtype == DType::Bool {
                    out.iter_mut().for_each(|byte| *byte = (*byte != 0).into());
                } else if big_endian != cfg!(target_endian = "big") {
                    out.chunks_mut(size).for_each(<[u8]>::reverse);
                }
            }
            Layout::Coded { codec, corner, .. } => {
                let columns = self.dims().last().map_or(1, |&dim| dim.max(1));
                for (index, element) in (first..).zip(out.chunks_mut(size)) {
                    cursor.row = corner[0] + index / columns;
                    cursor.column = corner[1] + index % columns;
                    (codec.decode)(self, cursor, element);
                }
            }
        }
    }
}

/// A load that must be all or none first takes, and gives back, whatever its writes will need.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Pass {
    Rehearse,
    Write,
}

impl Pass {
    fn store(self, tensor: &Tensor<'_>, bytes: &[u8]) -> Result {
        fn write<T: Element>(tensor: &Tensor<'_>, bytes: &[u8]) -> Result {
            Ok(tensor.copy_from_slice(from_bytes::<T>(bytes)?)?)
        }
        if self == Self::Write {
            return with_element!(tensor.dtype(), T => write::<T>(tensor, bytes));
        }
        // The source will be a tensor too, with bytes of its own if the host cannot reach them.
        let source = tensor.zeros_like()?;
        if let AddressSpace::Device(_) = tensor.context().address_space(tensor.device())? {
            source.prepare_write()?;
        }
        Ok(())
    }
}

impl fmt::Debug for Array<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dtype = self.dtype.map_or_else(|name| name, |dtype| dtype.name());
        write!(f, "{:?}: {dtype} {:?}", self.name, self.dims())
    }
}
