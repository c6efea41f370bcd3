//! A layer's weights as panels, and those of a captured program packed once.

use std::ops::Range;

use demitasse_core::DType;
use demitasse_core::device::{
    Kind, Levels, LevelsParams, Packing, Quantized, QuantizedParams, Task,
};

use super::Integers;
use super::bands::Bands;
use super::microkernel::{Channels, IntegerKernels, Order, Weights};
use crate::split::Split;

/// The place of the weights among a task's inputs, as a bit.
const WEIGHTS: u8 = 0b10;

/// How a layer's weights are cut into panels. It does not depend on the values of any operand.
pub(super) struct Panels {
    /// All but `first` and `columns` are every panel's.
    pub weights: Weights,
    /// The rows of a panel after its first.
    pub steps: usize,
    pub groups: usize,
    /// The output channels of one group.
    columns: Split,
    /// The most words in one panel.
    pub words: usize,
}

impl Panels {
    pub fn of(task: &Task<'_>, kernels: &IntegerKernels) -> Option<(Bands, Self)> {
        let [input, weights] = task.inputs().first_chunk()?;
        let (sizes, is_by_channel) = match task.kind() {
            Kind::Quantized(Quantized::Dense | Quantized::Conv) => {
                (QuantizedParams::of(task)?.sizes, true)
            }
            Kind::Quantized(Quantized::DepthwiseConv) => (QuantizedParams::of(task)?.sizes, false),
            Kind::Levels(Levels::Product) => {
                let dims = [input, weights].map(|it| it.pattern().dims());
                let is_by_term = weights.pattern().strides()[0] == 1;
                (LevelsParams::convolution(task.params(), dims)?, !is_by_term)
            }
            _ => return None,
        };
        let (bands, outputs) = (Bands::new(sizes)?, sizes.out_channels);
        let [runs, run_len] = bands.runs();
        let is_depthwise = sizes.groups > 1 && [sizes.in_channels, outputs] == [sizes.groups; 2];
        let (order, stride, groups) = match is_by_channel {
            true => (Order::ByChannel, runs * run_len, sizes.groups),
            false if is_depthwise => (Order::Depthwise, outputs, 1),
            false => (Order::ByTerm, outputs, sizes.groups),
        };
        // Runs of whole quads need no zeros between them, and so are packed as one.
        let merges = run_len.is_multiple_of(4);
        let columns = Split::by(outputs / groups, kernels.tile_vectors * kernels.lanes);
        let steps = runs * run_len.div_ceil(4);
        let panels = Self {
            weights: Weights {
                first: weights.first(),
                order,
                stride,
                is_unsigned: weights.dtype() == DType::U8,
                columns: outputs / groups,
                runs: if merges { 1 } else { runs },
                run_len: if merges { runs * run_len } else { run_len },
            },
            steps,
            groups,
            columns,
            words: (1 + steps) * columns.size().next_multiple_of(kernels.lanes),
        };
        Some((bands, panels))
    }

    pub fn is_depthwise(&self) -> bool {
        self.weights.order == Order::Depthwise
    }

    pub fn count(&self) -> usize {
        self.groups * self.columns.count()
    }

    /// A panel's group, and its output channels.
    pub fn outputs(&self, panel: usize) -> (usize, Range<usize>) {
        let count = self.columns.count();
        let (group, columns) = (panel / count, self.columns.part(panel % count));
        let start = group * self.weights.columns + columns.start;
        (group, start..start + columns.len())
    }

    pub fn weights(&self, outputs: &Range<usize>) -> Weights {
        let step = match self.weights.order {
            Order::ByChannel => self.weights.stride,
            _ => 1,
        };
        Weights {
            first: self.weights.first.wrapping_add(outputs.start * step),
            columns: outputs.len(),
            ..self.weights
        }
    }
}

impl Integers<'_> {
    /// The pack of a layer whose weights are frozen. Narrow panels would multiply their size.
    pub(crate) fn plan(&self, frozen: u8) -> Option<Packing> {
        let (bands, panels) = Panels::of(self.driver.task, self.kernels)?;
        let is_worth_it =
            bands.sizes.groups == 1 && 2 * bands.sizes.out_channels >= self.kernels.lanes;
        (frozen & WEIGHTS != 0 && is_worth_it).then(|| Packing {
            inputs: WEIGHTS,
            bytes: panels.count() * panels.words * size_of::<i32>(),
            layout: panels.weights.run_len,
        })
    }

    /// # Safety
    ///
    /// The weights can be read, and `to` has room for the [plan](Self::plan).
    pub(crate) unsafe fn pack(&self, to: *mut u8) {
        let (_, panels) = Panels::of(self.driver.task, self.kernels).expect("it has a plan");
        for panel in 0..panels.count() {
            let weights = panels.weights(&panels.outputs(panel).1);
            // SAFETY: the caller's promise. Only a depthwise panel depends on the channels.
            unsafe {
                (self.kernels.pack)(
                    &weights,
                    &Channels::NONE,
                    to.cast::<i32>().add(panel * panels.words),
                );
            }
        }
    }
}
