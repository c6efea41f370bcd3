//! Softmax, normalisation, losses and their relatives. Each is a few folds and maps over a strip of
//! lanes, so it takes any strides.

mod kernels;
mod strip;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use demitasse_core::DType;
use demitasse_core::device::{Lane, Lanes};
use kernels::*;
use strip::{Strip, Strips};

use crate::elementwise::loops;
use crate::engine::Engine;
use crate::leaf::{Fold, LIGHT, MapLeaf, Shape};
use crate::matrix::Matrix;
use crate::nest::Nest;
use crate::reduce::{C, Finish, OUTPUT, Reduction};
use crate::split::Split;
use crate::tree::FAN;
use crate::vector::Float;

/// The rough picoseconds of an element.
const COST: usize = 600;

impl<T: Float> Engine<'_, T> {
    #[inline(never)]
    pub(crate) fn lane(&self, lane: Lane) -> Option<()> {
        let kernel: unsafe fn(&Strip<'_, T>) = match lane {
            Lane::Max => return self.extreme(Fold::Max),
            Lane::Min => return self.extreme(Fold::Min),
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
            Lane::MseLoss => mean_loss::<T, false>,
            Lane::BceWithLogits => mean_loss::<T, true>,
            Lane::MseLossGrad => {
                return self.loss_gradient(self.leaves.lane.squared_loss_grad, LIGHT);
            }
            Lane::BceWithLogitsGrad => {
                return self.loss_gradient(self.leaves.lane.logistic_loss_grad, COST);
            }
            Lane::ArgMax if self.has_dense_lanes() => position::<T, true>,
            Lane::ArgMin if self.has_dense_lanes() => position::<T, false>,
            Lane::CumSum if self.task.output().dtype() == DType::F32 => running_sums,
            _ => return None,
        };
        self.each_strip(kernel)
    }

    /// Whether the lanes, which lie along one axis, are runs of `T`.
    fn has_dense_lanes(&self) -> bool {
        let (x, axes) = (
            &self.task.inputs()[0],
            self.task.params().word(Lanes::AXES_WORD),
        );
        let mut strides = x.pattern().padded_strides().iter();
        x.dtype() == T::DTYPE && strides.nth_back(axes.trailing_zeros() as usize) == Some(&1)
    }

    /// The gradient of a mean of elementwise losses, which is itself elementwise.
    #[inline(never)]
    fn loss_gradient(&self, leaf: MapLeaf<T>, cost: usize) -> Option<()> {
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
            self.leaves.stage(
                Matrix::of(g, g.pattern().offset()),
                Shape::new(1, 1),
                &raw mut weight,
            );
            let share = T::from_f64(weight.into_f64() / n as f64);
            self.map_nest(leaf, cost, [share; 3], nest, places, 3);
        }
        Some(())
    }

    #[inline(never)]
    fn each_strip(&self, kernel: unsafe fn(&Strip<'_, T>)) -> Option<()> {
        let lanes = Lanes::of(self.task);
        let (strips, crew) = (
            Strips::new(self, &lanes)?,
            self.crew(self.task.inputs()[0].pattern().numel(), COST),
        );
        // SAFETY: the kernel is the task's own, and strips share no element of the output.
        unsafe {
            crew.share(strips.count(), &|_, some| {
                some.for_each(|index| kernel(&strips.get(index)))
            })
        };
        Some(())
    }

    #[inline(never)]
    fn extreme(&self, fold: Fold) -> Option<()> {
        let (nest, places) = loops(self.task.output(), self.task.inputs())?;
        let mut reduction = Reduction {
            fold,
            places,
            kept: Nest::EMPTY,
            folded: Nest::EMPTY,
            finish: Finish::copying(self.leaves),
        };
        for &each in nest.loops() {
            if each.steps[OUTPUT] == 0 {
                &mut reduction.folded
            } else {
                &mut reduction.kept
            }
            .push(each);
        }
        // SAFETY: these are the task's own loops.
        unsafe { self.reduce(&mut reduction) };
        Some(())
    }

    #[inline(never)]
    fn cross_entropy(&self) -> Option<()> {
        let lanes = Lanes::of(self.task);
        let (strips, crew) = (
            Strips::new(self, &lanes)?,
            self.crew(self.task.inputs()[0].pattern().numel(), COST),
        );
        let parts = Split::into(strips.count(), FAN, 1);
        let (sums, has_bad_label) = ([const { AtomicU64::new(0) }; FAN], AtomicBool::new(false));
        // SAFETY: the task is of this kind, and its output has one element.
        unsafe {
            crew.run(parts.count(), &|_, part| match parts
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
            let mut mean = T::from_f64(total / strips.get(0).sizes().1);
            self.leaves.copy(
                strips.get(0).output().matrix,
                Matrix::dense(&raw mut mean, 1),
                Shape::new(1, 1),
            );
        }
        Some(())
    }
}
