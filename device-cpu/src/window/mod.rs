//! Convolution and pooling. Their kernels take contiguous operands of the type that they compute
//! in, and any other operand goes through a copy in scratch.

mod channels_last;
mod conv;
mod pool;

use demitasse_core::device::{Geometry, Operand, Window};
use demitasse_core::pattern::{Joint, Pattern};

use crate::driver::{Driver, Scratch};
use crate::matrix::Matrix;
use crate::nest::{Nest, Places};
use crate::stages::Stages;
use crate::vector::Float;
use crate::workers::Workers;
pub(crate) use channels_last::Layer;

/// An operand's elements, in C order and as `T`.
struct Dense<'a, T> {
    start: *mut T,
    copy: Option<Scratch<'a, T>>,
}

/// The dense operands of a task: its first two inputs, or one twice, and its output.
struct Windows<'a, T> {
    driver: Driver<'a, T>,
    geometry: Geometry,
    inputs: [*mut T; 2],
    output: *mut T,
    /// What the results are added to.
    addend: Option<&'a Operand<'a>>,
    stages: Stages<'a, T>,
}

impl<'a, T: Float> Driver<'a, T> {
    #[inline(never)]
    pub(crate) fn window(&self, window: Window) -> Option<()> {
        type Kernel<'a, T> = unsafe fn(&Windows<'a, T>) -> Option<()>;
        let task = self.task;
        // A plan of the first release expects the scratch of the kernels below.
        match Layer::of(self).filter(|_| !task.follows_v1_plan()) {
            Some(layer) if layer.gains_by_pack() => return layer.convolve(),
            Some(layer) if layer.pool().is_some() => return Some(()),
            _ => {}
        }
        let geometry = Geometry::of(task).or_else(|| Geometry::of_padded(task))?;
        let (kernel, inputs): (Kernel<'a, T>, _) = match window {
            Window::Conv => (Windows::conv, 2),
            Window::ConvInputGrad => (Windows::conv_input_gradient, 2),
            Window::ConvWeightGrad => (Windows::conv_weight_gradient, 2),
            _ if !pool::suits(&geometry) => return None,
            Window::MaxPool => (Windows::max_pool, 1),
            Window::MaxPoolGrad => (Windows::max_pool_gradient, 2),
            Window::AvgPool => (Windows::avg_pool, 1),
            Window::AvgPoolGrad => (Windows::avg_pool_gradient, 1),
            _ => return None,
        };
        let first = self.read_dense(&task.inputs()[0])?;
        let second = if inputs == 2 {
            Some(self.read_dense(&task.inputs()[1])?)
        } else {
            None
        };
        let output = self.dense(task.output())?;
        let windows = Windows {
            driver: *self,
            geometry,
            inputs: [first.start, second.as_ref().unwrap_or(&first).start],
            output: output.start,
            addend: task.inputs().get(inputs),
            stages: match (window, &output.copy) {
                (Window::Conv, None) => self.take_stages(),
                _ => Stages::none(self.kernels),
            },
        };
        // SAFETY: the operands are those of the kernel, and a copy has its operand's dims.
        unsafe {
            kernel(&windows)?;
            if output.copy.is_some() {
                self.copy_dense(task.output(), task.output(), output.start, false);
            }
        }
        Some(())
    }

    fn dense(&self, operand: &Operand<'_>) -> Option<Dense<'a, T>> {
        let pattern = operand.pattern();
        if operand.dtype() == T::DTYPE && pattern.is_contiguous() {
            return Some(Dense {
                start: operand.first(),
                copy: None,
            });
        }
        let copy = self.scratch(Workers::ALONE, pattern.numel())?;
        Some(Dense {
            start: copy.of(0),
            copy: Some(copy),
        })
    }

    fn read_dense(&self, input: &Operand<'_>) -> Option<Dense<'a, T>> {
        let dense = self.dense(input)?;
        if dense.copy.is_some() {
            // SAFETY: the copy has room for the input.
            unsafe { self.copy_dense(input, input, dense.start, true) };
        }
        Some(dense)
    }

    /// Copies `operand` to or from dense elements with the dims of `like`, to which it broadcasts.
    unsafe fn copy_dense(
        &self,
        operand: &Operand<'_>,
        like: &Operand<'_>,
        dense: *mut T,
        into_dense: bool,
    ) {
        let dense = (like.pattern().to_contiguous(), Matrix::dense(dense, 0));
        let operand = (*operand.pattern(), Matrix::of(operand, 0));
        // SAFETY: the caller promises the dense elements.
        unsafe {
            match into_dense {
                true => self.copy_between(dense, operand),
                false => self.copy_between(operand, dense),
            }
        }
    }

    /// Each side is a pattern, and where its memory index 0 lies. `from` broadcasts to `to`.
    unsafe fn copy_between(&self, to: (Pattern, Matrix), from: (Pattern, Matrix)) {
        let joint = Joint::new([&to.0, &from.0]).expect("the one broadcasts to the other");
        let [to, from] = [(to.1, 0), (from.1, 1)]
            .map(|(start, side)| start.offset(joint.offsets()[side] as isize));
        // SAFETY: the caller promises both sides.
        unsafe { self.copy_nest(Nest::of(&joint), Places([to, from, from, from])) }
    }
}

impl<T: Float> Windows<'_, T> {
    /// Makes the output hold the addend, and tells whether there is one. It is a first write.
    unsafe fn start_from_addend(&self) -> bool {
        let Some(addend) = self.addend else {
            return false;
        };
        let output = self.driver.task.output();
        let in_place = Matrix::first(addend).start == self.output.cast();
        if !in_place {
            // SAFETY: the addend broadcasts to the output, and shares no element with this one.
            unsafe { self.driver.copy_dense(addend, output, self.output, true) };
        }
        true
    }

    /// The positions of one channel of `x` and of `y`.
    fn planes(&self) -> [usize; 2] {
        [self.geometry.input_size, self.geometry.output_size].map(|[height, width]| height * width)
    }

    fn taps(&self) -> usize {
        self.geometry.kernel[0] * self.geometry.kernel[1]
    }
}
