//! The safe view of a task that a user's kernel gets.

#![allow(unsafe_code)]

use core::marker::PhantomData;

use crate::device::{Operand, Params, Task};
use crate::meta::{DType, Element};
use crate::pattern::Joint;
use crate::{Result, error};

/// Computes the output of a user's [`Operation`](crate::Operation) on host memory.
pub type UserKernel = fn(&Inputs<'_>, Output<'_>) -> Result;

/// # Safety
///
/// The operands are in host memory. Nothing writes the inputs during the call. The output is zeroed,
/// contiguous from index 0, and reachable in no other way.
pub(super) unsafe fn run(kernel: UserKernel, task: &Task<'_>) -> Result {
    kernel(
        &Inputs {
            operands: task.inputs,
            params: task.params,
        },
        Output(task.output),
    )
}

pub(crate) fn check_dtype<T: Element>(dtype: DType) -> Result {
    if dtype == T::DTYPE {
        Ok(())
    } else {
        Err(wrong_dtype(dtype, T::DTYPE))
    }
}

#[cold]
pub(crate) fn wrong_dtype(held: DType, asked: DType) -> crate::Error {
    error!(DType, "the tensor holds {}, not {}", held, asked)
}

/// What the kernel of a user's [`Operation`](crate::Operation) reads.
pub struct Inputs<'a> {
    operands: &'a [Operand<'a>],
    params: &'a Params,
}

impl Inputs<'_> {
    /// How many inputs the call has.
    pub fn count(&self) -> usize {
        self.operands.len()
    }

    /// The numbers that the operation was called with.
    pub fn params(&self) -> Params {
        *self.params
    }

    /// The input at a place, if there is one and it holds `T`.
    pub fn get<T: Element>(&self, place: usize) -> Result<Elements<'_, T>> {
        let Some(&operand) = self.operands.get(place) else {
            return Err(error!(
                Argument,
                "there is no input {} among {}",
                place,
                self.count()
            ));
        };
        check_dtype::<T>(operand.dtype())?;
        Ok(Elements {
            operand,
            order: Joint::in_order([operand.pattern()])?,
            element: PhantomData,
        })
    }
}

/// One input of a user's kernel, on whatever strides it has.
pub struct Elements<'a, T> {
    operand: Operand<'a>,
    order: Joint<1>,
    element: PhantomData<&'a [T]>,
}

impl<'a, T: Element> Elements<'a, T> {
    /// The input's dims.
    pub fn dims(&self) -> &'a [usize] {
        self.operand.pattern().dims()
    }

    /// The elements in C order.
    pub fn iter(&self) -> impl Iterator<Item = T> {
        // SAFETY: the indexes are the pattern's own.
        self.order
            .indexes()
            .map(|[index]| unsafe { self.read(index) })
    }

    /// The element at an index of each axis.
    pub fn at(&self, index: &[usize]) -> Result<T> {
        // SAFETY: the memory index is one of the pattern's.
        Ok(unsafe { self.read(self.operand.pattern().memory_index(index)?) })
    }

    /// All the elements, if they lie in C order without gaps.
    pub fn as_slice(&self) -> Option<&'a [T]> {
        let pattern = self.operand.pattern();
        // SAFETY: a contiguous pattern is exactly this range, which stays unwritten for `'a`.
        pattern
            .is_contiguous()
            .then(|| unsafe { core::slice::from_raw_parts(self.operand.first(), pattern.numel()) })
    }

    unsafe fn read(&self, memory_index: usize) -> T {
        // SAFETY: the caller passes an index of the pattern, and `get` checked the dtype.
        unsafe { self.operand.address::<T>().add(memory_index).read() }
    }
}

/// What the kernel of a user's [`Operation`](crate::Operation) writes: zeros, in C order.
pub struct Output<'a>(Operand<'a>);

impl<'a> Output<'a> {
    /// The dims that the call asked for.
    pub fn dims(&self) -> &'a [usize] {
        self.0.pattern().dims()
    }

    /// The output's dtype.
    pub fn dtype(&self) -> DType {
        self.0.dtype()
    }

    /// The elements, if the output holds `T`.
    pub fn into_slice<T: Element>(self) -> Result<&'a mut [T]> {
        check_dtype::<T>(self.dtype())?;
        // SAFETY: `run`'s caller promised zeroed, contiguous memory that only this value reaches.
        Ok(unsafe { core::slice::from_raw_parts_mut(self.0.address(), self.0.pattern().numel()) })
    }
}
