//! Operations on 8-bit levels. Every set of instructions gives the portable kernels' very results.

mod microkernel;

#[forbid(unsafe_code)]
mod bands;
mod numbers;
mod panels;

mod layer;
mod maps;
mod pool;

use demitasse_core::device::{Kind, Levels, Operand, Task};

pub(crate) use microkernel::IntegerKernels;

use crate::Cpu;
use crate::driver::Driver;

/// The composites that are fused here.
pub(crate) const FUSED: [&str; 2] = ["integer_product", "round_to_levels"];

/// The driver of a task on levels. It counts scratch in units of four bytes.
#[derive(Clone, Copy)]
pub(crate) struct Integers<'a> {
    driver: Driver<'a, f32>,
    kernels: &'static IntegerKernels,
}

impl<'a> Integers<'a> {
    /// `None` for a task of another kind.
    pub(crate) fn of(cpu: &'a Cpu, task: &'a Task<'a>, packed: Option<*const u8>) -> Option<Self> {
        let driver = Driver {
            packed,
            ..Driver::new(cpu, &cpu.kernel_set?.single, task)
        };
        let kernels = cpu.integer_kernels?;
        matches!(task.kind(), Kind::Quantized(_) | Kind::Levels(_))
            .then_some(Self { driver, kernels })
    }

    #[inline(never)]
    pub(crate) fn run(&self) -> Option<()> {
        let Kind::Levels(member) = self.driver.task.kind() else {
            return self.layer();
        };
        match member {
            Levels::Product => self.layer(),
            Levels::Add | Levels::Sub | Levels::Mul => self.arithmetic(member),
            Levels::Quantize | Levels::Dequantize | Levels::Round => self.convert(member),
            Levels::MaxPool | Levels::AveragePool => self.pool(member),
            Levels::Reduce => self.reduce(),
            _ => None,
        }
    }
}

/// # Safety
///
/// The operand is a contiguous input of a task that is being run, and holds `T`.
unsafe fn elements<'a, T>(operand: &Operand<'a>) -> &'a [T] {
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(operand.first(), operand.pattern().numel()) }
}
