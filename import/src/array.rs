//! Numbers in the host's memory, outside any context.

use bytes::Bytes;
use demitasse_core::{Context, DType, Element, Scalar, Tensor, bf16, f16, with_element};

use crate::error::Result;
use crate::limits;

/// A file's constant, or a result of arithmetic on shapes. Unlike a tensor, it may be empty.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Array {
    dtype: DType,
    dims: Vec<usize>,
    /// Little-endian, in C order, and perhaps not aligned.
    bytes: Bytes,
}

/// An element as files hold it.
pub(crate) trait Stored: Element {
    fn read(bytes: &[u8]) -> Self;
    fn write(self, bytes: &mut Vec<u8>);
}

macro_rules! stored {
    ($($type:ty)*) => {$(
        impl Stored for $type {
            fn read(bytes: &[u8]) -> Self {
                Self::from_le_bytes(std::array::from_fn(|at| bytes[at]))
            }

            fn write(self, bytes: &mut Vec<u8>) {
                bytes.extend(self.to_le_bytes());
            }
        }
    )*};
}
stored!(f32 f64 f16 bf16 i8 i16 i32 i64 u8);

impl Stored for bool {
    fn read(bytes: &[u8]) -> Self {
        bytes[0] != 0
    }

    fn write(self, bytes: &mut Vec<u8>) {
        bytes.push(self.into());
    }
}

impl Array {
    pub fn new(dtype: DType, dims: Vec<usize>, bytes: Bytes) -> Result<Self> {
        let (wanted, held) = (
            limits::numel(&dims)? as u64 * dtype.size() as u64,
            bytes.len(),
        );
        ensure!(
            wanted == held as u64,
            Format,
            "{dtype} {dims:?} takes {wanted} bytes, but the file has {held}"
        );
        Ok(Self { dtype, dims, bytes })
    }

    pub fn vector<T: Stored>(values: impl IntoIterator<Item = T>) -> Self {
        let mut bytes = Vec::new();
        values.into_iter().for_each(|value| value.write(&mut bytes));
        Self {
            dtype: T::DTYPE,
            dims: vec![bytes.len() / size_of::<T>()],
            bytes: bytes.into(),
        }
    }

    pub fn scalar<T: Stored>(value: T) -> Self {
        let dims = Vec::new();
        Self {
            dims,
            ..Self::vector([value])
        }
    }

    /// `dims` has a 0.
    pub fn empty(dtype: DType, dims: Vec<usize>) -> Result<Self> {
        Self::new(dtype, dims, Bytes::new())
    }

    /// Reads a tensor's values back from its device.
    pub fn from_tensor(tensor: &Tensor<'_>) -> Result<Self> {
        fn download<T: Stored>(tensor: &Tensor<'_>) -> Result<Array> {
            let mut values = vec![T::default(); tensor.numel()];
            tensor.read_into(&mut values)?;
            let dims = tensor.dims().to_vec();
            Ok(Array {
                dims,
                ..Array::vector(values)
            })
        }
        with_element!(tensor.dtype(), T => download::<T>(tensor))
    }

    /// A copy on the context's default device.
    pub fn to_tensor<'c>(&self, ctx: &'c Context<'c>) -> Result<Tensor<'c>> {
        fn upload<T: Stored>(bytes: &[u8], tensor: &Tensor<'_>) -> Result {
            // In pieces, so that a large weight is never held a third time.
            const PIECE: usize = 1 << 16;
            let flat = tensor.view([tensor.numel()])?;
            for (piece, bytes) in bytes.chunks(PIECE * size_of::<T>()).enumerate() {
                let values: Vec<_> = bytes.chunks_exact(size_of::<T>()).map(T::read).collect();
                flat.narrow(0, piece * PIECE, values.len())?
                    .copy_from_slice(&values)?;
            }
            Ok(())
        }
        ensure!(
            !self.is_empty(),
            Unsupported,
            "a tensor with no elements, {:?}, outside arithmetic on shapes",
            self.dims
        );
        let tensor = ctx.with_defaults(self.dtype, || ctx.zeros(&self.dims))?;
        with_element!(self.dtype, T => upload::<T>(&self.bytes, &tensor))?;
        Ok(tensor)
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    pub fn numel(&self) -> usize {
        self.dims.iter().product()
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn reshape(&self, dims: Vec<usize>) -> Result<Self> {
        Self::new(self.dtype, dims, self.bytes.clone())
    }

    /// A copy that does not keep the whole file in memory.
    pub fn detached(&self) -> Self {
        let bytes = Bytes::copy_from_slice(&self.bytes);
        Self {
            bytes,
            ..self.clone()
        }
    }

    /// The elements of a short list, such as a shape or one number.
    pub fn scalars(&self) -> Result<Vec<Scalar>> {
        fn each<T: Stored>(bytes: &[u8]) -> Result<Vec<Scalar>> {
            let elements = bytes.chunks_exact(size_of::<T>());
            Ok(elements.map(|it| T::read(it).into()).collect())
        }
        check_list(self.numel())?;
        with_element!(self.dtype, T => each::<T>(&self.bytes))
    }

    pub fn ints(&self) -> Result<Vec<i64>> {
        let int = |scalar| match scalar {
            Scalar::Int(int) => Ok(int),
            _ => Err(fault!(DType, "expected integers, not {}", self.dtype)),
        };
        self.scalars()?.into_iter().map(int).collect()
    }

    pub fn floats(&self) -> Result<Vec<f64>> {
        Ok(self.scalars()?.into_iter().map(float).collect())
    }
}

pub(crate) fn float(scalar: Scalar) -> f64 {
    match scalar {
        Scalar::Float(float) => float,
        Scalar::Int(int) => int as f64,
        _ => f64::NAN,
    }
}

/// Lists of numbers, such as sizes or scales, are read into the host's heap. This bounds them.
pub(crate) fn check_list(len: usize) -> Result {
    let most = limits::VALUES;
    ensure!(
        len <= most,
        Unsupported,
        "a list of {len} numbers, where the limit is {most}"
    );
    Ok(())
}
