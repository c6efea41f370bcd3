//! Layouts, and tensors on the caller's own memory.

use core::ffi::c_void;
use core::ptr::NonNull;

use demitasse::pattern::{MAX_AXES, Pattern};
use demitasse::{DType, Memory, Result, error};

use super::values::{count, count_valid};
use crate::Tensor;
use crate::boundary::arguments::{Given, Plain, Pointed};
use crate::boundary::types::DTypeCode;
use crate::state::{State, Stored};

pub type Notify = unsafe extern "C" fn(*mut c_void);

types! {
    /// Where a tensor's elements lie: at `offset` plus the sum of each index times its stride, all in
    /// elements. Every dim is at least 1. Sorted by size, each stride exceeds the span of the axes
    /// before it, so no two indexes share an element. An axis of dim 1 gets the stride 0.
    struct Layout as dmt_layout {
        dtype: DTypeCode,
        rank: usize,
        dims: [usize; MAX_AXES],
        strides: [isize; MAX_AXES],
        offset: usize,
    };
    /// Memory of yours, aligned for its dtype. While the context uses it or has saved it for backward,
    /// nothing else may write it, not even a second tensor made from it: take views instead.
    struct Outside as dmt_memory {
        data: *mut c_void,
        bytes: usize,
        /// Makes a write through any tensor on it an error.
        read_only: bool,
        /// Unless null, runs once when nothing uses the memory any more, or its loan ends.
        release: Option<Notify>,
        user: *mut c_void,
        /// Room for later fields. Leave it zero.
        reserved: [usize; 3],
    };
}

impl Plain for Layout {}

// Compiled programs rely on these sizes, so a new field takes its room from `reserved`.
const _: () = assert!(size_of::<Layout>() == size_of::<[usize; 15]>());
const _: () = assert!(size_of::<Outside>() == size_of::<[usize; 8]>());

calls! {
    state;

    /// A tensor's dtype, dims, strides and offset.
    fn dmt_describe(x: &Tensor) -> out: Layout {
        Ok(Layout {
            dtype: DTypeCode::of(x.dtype())?,
            rank: x.rank(),
            dims: padded(x.dims()),
            strides: padded(x.strides()),
            offset: x.pattern().offset(),
        })
    }

    /// A read-only tensor on `data`, which holds exactly its elements in C order, with no copy. The
    /// tape may read it even after the handle is released: keep it unchanged until dmt_end_loan.
    fn dmt_borrow(dtype: DType, dims[rank]: &[usize], data[bytes]: &[u8]) -> out: Tensor {
        let len = count_valid(dtype, data)?;
        let pattern = Pattern::for_slice(dims, len)?;
        // SAFETY: the header asks for such elements, for as long as the context uses them.
        let memory = unsafe { Memory::from_raw(NonNull::from(data).cast(), len, dtype) };
        state.tensors.wrap(memory.read_only(), &pattern)
    }

    /// A tensor on your memory, with any layout that stays inside it, and no copy. On failure the
    /// release callback does not run.
    fn dmt_wrap(memory: Pointed<Outside>, layout: Pointed<Layout>) -> out: Tensor {
        // SAFETY: the header asks the same.
        unsafe { wrap(state, &memory.0, &layout.0) }
    }

    /// Takes back the outside memory under a tensor, and runs its release callback or deleter. Any
    /// later use of it, backward included, fails with DMT_LOAN_ENDED. Its handles still need releasing.
    fn dmt_end_loan(x: &Tensor) {
        let mut is_exported = false;
        state.exports.sweep(usize::MAX, &mut |export| is_exported |= start(export) == start(x));
        if is_exported {
            return Err(error!(Borrowed, "a DLPack export uses the memory: have its deleter called first"));
        }
        x.end_loan()
    }
}

fn padded<T: Copy + Default>(values: &[T]) -> [T; MAX_AXES] {
    core::array::from_fn(|axis| values.get(axis).copied().unwrap_or_default())
}

/// The address of memory index 0, which all tensors on one block share.
fn start(x: &Tensor) -> Option<usize> {
    let first = x.is_allocated().then(|| x.data_ptr().ok())??;
    Some(first.addr().get() - x.pattern().offset() * x.dtype().size())
}

/// # Safety
///
/// `outside` is as the header asks of a `dmt_memory`.
unsafe fn wrap(state: &'static State, outside: &Outside, layout: &Layout) -> Result<Tensor> {
    type Owner = (Notify, *mut c_void);

    unsafe fn notify(owner: *mut ()) {
        // SAFETY: `wrap` stored the owner, which comes here once, and C vouched for the callback.
        unsafe {
            let (release, user) = *Stored::<Owner>::from_raw(NonNull::new_unchecked(owner.cast()));
            release(user);
        }
    }

    if outside.reserved.iter().any(|&word| word != 0) {
        return Err(error!(
            Unsupported,
            "memory has a field that this version lacks: zero it, or link a later one"
        ));
    }
    let (dtype, rank) = (layout.dtype.dtype()?, layout.rank);
    let Some((dims, strides)) = layout.dims.get(..rank).zip(layout.strides.get(..rank)) else {
        return Err(error!(TooManyAxes, "{} axes are more than 6", rank));
    };
    let pattern = Pattern::new(dims, strides, layout.offset)?;
    let given = Given {
        state,
        name: "data",
    };
    let data = given.list::<u8>(outside.data.cast(), outside.bytes)?.cast();
    let len = count(dtype, data.as_ptr(), outside.bytes)?;
    // SAFETY: the caller's promise.
    let mut memory = unsafe { Memory::from_raw(data, len, dtype) };
    if outside.read_only {
        memory = memory.read_only();
    }
    let Some(release) = outside.release else {
        return state.tensors.wrap(memory, &pattern);
    };
    let owner = Stored::<Owner>::new(state.storage, (release, outside.user))?.into_raw();
    // SAFETY: the owner is freed by `notify`, or here if the context did not take it.
    unsafe {
        let memory = memory.on_release(notify, owner.as_ptr().cast());
        let tensor = state.tensors.wrap(memory, &pattern);
        tensor.inspect_err(|_| drop(Stored::from_raw(owner)))
    }
}
