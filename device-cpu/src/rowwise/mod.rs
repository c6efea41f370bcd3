//! Row-wise operations: softmax, normalisation, losses and their relatives.
//!
//! A *row* here is what core calls a lane: the elements that one sum or one softmax runs over, on
//! whichever axes they lie. Each operation is a few reductions and maps over a strip of rows, so it
//! takes any strides.

mod kernels;
mod strip;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use demitasse_core::DType;
use demitasse_core::device::{Lane, LaneParams, Lanes};
use kernels::*;
use strip::{Strip, Strips};

use crate::driver::Driver;
use crate::elementwise::loops;
use crate::matrix::Matrix;
use crate::microkernel::{MEMORY_BOUND_COST, MapKernel, ReduceOp, Shape};
use crate::reduce::{C, Finish, OUTPUT, Reduction};
use crate::split::Split;
use crate::tree::FAN_IN;
use crate::vector::Float;

/// The rough picoseconds of an element.
const COST: usize = 600;

impl<T: Float> Driver<'_, T> {
    #[inline(never)]
    pub(crate) fn rowwise(&self, lane: Lane) -> Option<()> {
        let kernel: unsafe fn(&Strip<'_, T>) = match lane {
            Lane::Max => return self.extreme(ReduceOp::Max),
            Lane::Min => return self.extreme(ReduceOp::Min),
            Lane::CrossEntropy => return self.cross_entropy(),
            // It corrects the output at each label, which would round a 16-bit float twice.
            Lane::CrossEntropyGrad if self.task.output().dtype() == T::DTYPE => cross_entropy_grad,
            Lane::Softmax => softmax,
            Lane::SoftmaxGrad => softmax_grad,
            Lane::LogSoftmax => log_softmax,
            Lane::LogSoftmaxGrad => log_softmax_grad,
            Lane::LogSumExp => log_sum_exp,
            Lane::Mean => mean,
            Lane::Var => variance::<T, false>,
            Lane::Std => variance::<T, true>,
            Lane::InverseStd => inverse_std,
            Lane::Normalize => normalize,
            Lane::NormalizeGrad => normalize_grad,
            Lane::NormalizeWeightGrad => normalize_weight_grad,
            // It may keep rescaled rows in the output, which would round a 16-bit float twice.
            Lane::UnitLength if self.task.output().dtype() == T::DTYPE => unit_length,
            Lane::MseLoss => mean_loss::<T, false>,
            Lane::BceWithLogits => mean_loss::<T, true>,
            Lane::MseLossGrad => {
                return self.loss_gradient(self.kernels.row.squared_loss_grad, MEMORY_BOUND_COST);
            }
            Lane::BceWithLogitsGrad => {
                return self.loss_gradient(self.kernels.row.logistic_loss_grad, COST);
            }
            Lane::ArgMax if self.has_dense_rows() => position::<T, true>,
            Lane::ArgMin if self.has_dense_rows() => position::<T, false>,
            Lane::CumSum if self.task.output().dtype() == DType::F32 => running_sums,
            _ => return None,
        };
        self.each_strip(lane, kernel)
    }

    /// Whether the rows, which lie along one axis, are runs of `T`.
    fn has_dense_rows(&self) -> bool {
        let (x, axis) = (
            &self.task.inputs()[0],
            LaneParams::of(self.task.params()).axis(),
        );
        x.dtype() == T::DTYPE && x.pattern().padded_strides()[axis] == 1
    }

    /// The gradient of a mean of elementwise losses, which is itself elementwise.
    #[inline(never)]
    fn loss_gradient(&self, kernel: MapKernel<T>, cost: usize) -> Option<()> {
        let (output, [x, t, g, c @ ..]) = (self.task.output(), self.task.inputs()) else {
            return None;
        };
        let (nest, mut places) = loops(output, &[*x, *t, *c.first().unwrap_or(t)][..2 + c.len()])?;
        if c.is_empty() {
            places.0[C] = Matrix::new(std::ptr::from_ref(T::MINUS_ZERO).cast_mut(), [0, 0]);
        }
        let (mut weight, n) = (T::ZERO, output.pattern().numel());
        // SAFETY: `g` has one element. These are the task's own loops, and the zero does not move.
        unsafe {
            self.kernels
                .stage(Matrix::first(g), Shape::new(1, 1), &raw mut weight);
            let share = T::from_f64(weight.into_f64() / n as f64);
            self.map_nest(kernel, cost, [share; 3], nest, places, 3);
        }
        Some(())
    }

    #[inline(never)]
    fn each_strip(&self, lane: Lane, kernel: unsafe fn(&Strip<'_, T>)) -> Option<()> {
        let loops = Lanes::of(self.task);
        let (mut strips, workers) = (
            Strips::new(self, &loops)?,
            self.workers(self.task.inputs()[0].pattern().numel(), COST),
        );
        match lane {
            Lane::NormalizeWeightGrad => strips.widen(workers.count()),
            Lane::Mean | Lane::Var | Lane::Std | Lane::InverseStd => strips.heighten(),
            Lane::Normalize | Lane::NormalizeGrad | Lane::UnitLength => strips.heighten(),
            _ => {}
        }
        // SAFETY: the kernel is the task's own, and strips share no element of the output.
        unsafe {
            workers.share(strips.count(), &|_, some| {
                some.for_each(|index| strips.get(index).convert_then(kernel))
            })
        };
        Some(())
    }

    #[inline(never)]
    fn extreme(&self, op: ReduceOp) -> Option<()> {
        let (nest, places) = loops(self.task.output(), self.task.inputs())?;
        let [kept, reduced] = nest.partition(OUTPUT);
        let mut reduction = Reduction {
            op,
            places,
            kept,
            reduced,
            finish: Finish::copying(self.kernels),
        };
        // SAFETY: these are the task's own loops.
        unsafe { self.reduce(&mut reduction) };
        Some(())
    }

    #[inline(never)]
    fn cross_entropy(&self) -> Option<()> {
        let loops = Lanes::of(self.task);
        let (strips, workers) = (
            Strips::new(self, &loops)?,
            self.workers(self.task.inputs()[0].pattern().numel(), COST),
        );
        let parts = Split::into(strips.count(), FAN_IN, 1);
        let (sums, has_bad_label) = (
            [const { AtomicU64::new(0) }; FAN_IN],
            AtomicBool::new(false),
        );
        // SAFETY: the task is of this kind, and its output has one element.
        unsafe {
            workers.run(parts.count(), &|_, part| match parts
                .part(part)
                .map(|index| losses(&strips.get(index)))
                .sum::<Option<f64>>()
            {
                Some(sum) => sums[part].store(sum.to_bits(), Relaxed),
                None => has_bad_label.store(true, Relaxed),
            });
            if has_bad_label.into_inner() {
                // The portable kernel names it.
                return None;
            }
            let total: f64 = sums
                .into_iter()
                .map(|sum| f64::from_bits(sum.into_inner()))
                .sum();
            let mut mean = T::from_f64(total / strips.get(0).total_rows() as f64);
            self.kernels.copy(
                strips.get(0).output().matrix,
                Matrix::dense(&raw mut mean, 1),
                Shape::new(1, 1),
            );
        }
        Some(())
    }
}
