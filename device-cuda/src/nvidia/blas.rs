//! cuBLAS, on one stream.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;
use std::rc::Rc;
use std::sync::OnceLock;

use demitasse_core::{DType, Result, error};

use super::driver::{Handle, SUCCESS, Status};
use super::library::{Wanted, functions, suits_driver};
use super::stream::Stream;
use crate::seam::{Gemm, Matrices};

const CUBLAS: Wanted = Wanted {
    title: "cuBLAS",
    linux: &[
        "libcublas.so.13",
        "libcublas.so.12",
        "libcublas.so.11",
        "libcublas.so",
    ],
    windows: &["cublas64_13.dll", "cublas64_12.dll", "cublas64_11.dll"],
};

const ALLOC_FAILED: Status = 3;
const MAJOR_VERSION: u32 = 0;
const DISALLOW_REDUCED_PRECISION_REDUCTION: u32 = 16;
const DEFAULT_ALGORITHM: i32 = -1;

/// Members of `cublasComputeType_t`.
#[repr(u32)]
pub(super) enum Compute {
    F32 = 68,
    F64 = 70,
    Tf32 = 77,
}

/// Members of `cudaDataType_t`.
#[repr(u32)]
pub(super) enum DataType {
    F32 = 0,
    F64 = 1,
    F16 = 2,
    BF16 = 14,
}

functions! {
    /// From `cublas_api.h`. An address on the GPU is a `u64`.
    struct Api {
        fn cublasGetProperty(u32, *mut i32) -> Status;
        fn cublasGetStatusName(Status) -> *const c_char;
        fn cublasCreate_v2(*mut Handle) -> Status;
        fn cublasDestroy_v2(Handle) -> Status;
        fn cublasSetStream_v2(Handle, Handle) -> Status;
        fn cublasSetMathMode(Handle, u32) -> Status;
        fn cublasGemmEx(
            Handle, u32, u32, i32, i32, i32, *const c_void,
            u64, DataType, i32,
            u64, DataType, i32, *const c_void,
            u64, DataType, i32, Compute, i32,
        ) -> Status;
        fn cublasGemmStridedBatchedEx(
            Handle, u32, u32, i32, i32, i32, *const c_void,
            u64, DataType, i32, i64,
            u64, DataType, i32, i64, *const c_void,
            u64, DataType, i32, i64, i32, Compute, i32,
        ) -> Status;
    }
}

impl Api {
    fn get(driver_major: i32) -> Result<&'static Self> {
        static API: OnceLock<Result<Api>> = OnceLock::new();
        let accept = |api: &Self| {
            let mut major = 0;
            // SAFETY: cuBLAS writes one integer.
            unsafe { (api.cublasGetProperty)(MAJOR_VERSION, &mut major) };
            suits_driver(major, driver_major)
        };
        let api = API.get_or_init(|| CUBLAS.load(accept).map(|loaded| loaded.functions));
        api.as_ref().map_err(|&error| error)
    }

    fn check(&self, status: Status) -> Result {
        match status {
            SUCCESS => Ok(()),
            ALLOC_FAILED => Err(error!(OutOfMemory, "the GPU has no memory left for cuBLAS")),
            _ => {
                // SAFETY: cuBLAS has a static string for any status.
                let name = unsafe { CStr::from_ptr((self.cublasGetStatusName)(status)) };
                let name = name.to_str().unwrap_or_default();
                Err(error!(Device, "cuBLAS failed: {}", name))
            }
        }
    }
}

pub(super) struct Blas {
    api: &'static Api,
    handle: Handle,
    stream: Rc<Stream>,
}

impl Blas {
    pub fn new(stream: &Rc<Stream>) -> Result<Self> {
        let api = Api::get(stream.driver_major()?)?;
        let (_current, mut handle) = (stream.enter()?, null_mut());
        // SAFETY: the context is current, and the stream outlasts the handle.
        unsafe {
            api.check((api.cublasCreate_v2)(&mut handle))?;
            let blas = Self {
                api,
                handle,
                stream: stream.clone(),
            };
            api.check((api.cublasSetStream_v2)(handle, stream.raw))?;
            // Without this, parts of a long sum of f16 or bf16 may be rounded to that dtype.
            let mode = DISALLOW_REDUCED_PRECISION_REDUCTION;
            api.check((api.cublasSetMathMode)(handle, mode))?;
            Ok(blas)
        }
    }

    /// # Safety
    ///
    /// The matrices lie within live blocks.
    #[rustfmt::skip]
    pub unsafe fn gemm(&self, gemm: &Gemm) -> Result {
        let ([m, n, k], [a, b, c]) = (gemm.sizes, &gemm.matrices);
        let singles = gemm.scales.map(|scale| scale as f32);
        let as_singles = singles.each_ref().map(|it| (&raw const *it).cast::<c_void>());
        let as_doubles = gemm.scales.each_ref().map(|it| (&raw const *it).cast::<c_void>());
        let (compute, [alpha, beta]) = match a.start.dtype {
            DType::F64 => (Compute::F64, as_doubles),
            DType::F32 if gemm.allows_tf32 => (Compute::Tf32, as_singles),
            _ => (Compute::F32, as_singles),
        };
        // `CUBLAS_OP_N` is 0, and `CUBLAS_OP_T` 1.
        let [op_a, op_b] = [a, b].map(|it| u32::from(it.is_transposed));
        let _current = self.stream.enter()?;
        // SAFETY: the caller's promise. The scales have the compute type, and are read at once.
        self.api.check(unsafe {
            match gemm.count {
                1 => (self.api.cublasGemmEx)(
                    self.handle, op_a, op_b, m, n, k, alpha,
                    a.start.address, data_type(a), a.leading,
                    b.start.address, data_type(b), b.leading, beta,
                    c.start.address, data_type(c), c.leading, compute, DEFAULT_ALGORITHM,
                ),
                count => (self.api.cublasGemmStridedBatchedEx)(
                    self.handle, op_a, op_b, m, n, k, alpha,
                    a.start.address, data_type(a), a.leading, a.stride,
                    b.start.address, data_type(b), b.leading, b.stride, beta,
                    c.start.address, data_type(c), c.leading, c.stride, count, compute, DEFAULT_ALGORITHM,
                ),
            }
        })
    }
}

fn data_type(matrices: &Matrices) -> DataType {
    match matrices.start.dtype {
        DType::F64 => DataType::F64,
        DType::F16 => DataType::F16,
        DType::BF16 => DataType::BF16,
        _ => DataType::F32,
    }
}

impl Drop for Blas {
    fn drop(&mut self) {
        let _current = self.stream.enter();
        // SAFETY: the handle is ours, and is not used again.
        unsafe { (self.api.cublasDestroy_v2)(self.handle) };
    }
}
