//! Convolutions with packed weights, and pools, in f32 and with the channels last.
//!
//! A captured program lays its values out that way where it can. A convolution's operand that lies
//! otherwise goes through a copy in scratch. A pack holds f32 even if the weight is narrower.

mod copies;
mod depthwise;
mod direct;
mod image;
mod panels;
mod winograd;

use demitasse_core::DType;
use demitasse_core::device::{Geometry, Kind, Operand, Packing, Window};

use crate::driver::{Driver, whole_cache_lines};
use crate::matrix::Matrix;
use crate::microkernel::Shape;
use crate::microkernel::channels_last::{ChannelsLastKernels, MOST_TAPS};
use crate::product::narrow::is_dense_layer;
use crate::stages::Stages;
use image::Image;

/// The most products of one sum. It is added up in blocks, one after another.
const MOST_DEPTH: usize = 16 << 10;

/// The bit of the weight among a convolution's inputs.
const WEIGHT: u8 = 0b10;

/// Up to this size, no product of an input and a weight is near overflow. The methods that reorder
/// the arithmetic or skip the padding take no others, and so never turn an infinity into NaN or back.
const MODERATE: f32 = 1e15;

#[derive(Clone, Copy, PartialEq)]
enum Method {
    Direct,
    Winograd,
    Depthwise,
}

/// A convolution or a pooling.
#[derive(Clone, Copy)]
pub(crate) struct Layer<'a> {
    driver: Driver<'a, f32>,
    kernels: &'a ChannelsLastKernels,
    window: Window,
    geometry: Geometry,
}

/// A pack begins with a cache line for this, and then with zeros for every channel of `x` or of `y`.
struct Header {
    /// Whether no weight is above [`MODERATE`], or NaN.
    is_moderate: bool,
}

/// What a method reads and writes.
struct Operands<'a> {
    x: Image,
    y: Image,
    weights: *const f32,
    bias: *const f32,
    zeros: *const f32,
    stages: Stages<'a, f32>,
}

impl<'a> Layer<'a> {
    pub(crate) fn of<T>(driver: &Driver<'a, T>) -> Option<Self> {
        let (task, kernel_set) = (driver.task, driver.cpu.kernel_set?);
        let (window, geometry) = match task.kind() {
            Kind::Window(window) => (window, Geometry::of(task)?),
            Kind::PaddedWindow(window) => (window, Geometry::of_padded(task)?),
            // A dense layer waits for its weight to come from memory, so that stays narrow.
            Kind::NarrowWeight(window) => (
                window,
                Geometry::of_padded(task).filter(|it| !is_dense_layer(it))?,
            ),
            _ => return None,
        };
        let layer = Self {
            driver: Driver {
                packed: driver.packed,
                stages: driver.stages,
                ..Driver::new(driver.cpu, &kernel_set.single, task)
            },
            kernels: &kernel_set.channels_last,
            window,
            geometry,
        };
        (task.output().dtype() == DType::F32 && layer.taps() <= MOST_TAPS).then_some(layer)
    }

    fn taps(&self) -> usize {
        self.geometry.kernel[0] * self.geometry.kernel[1]
    }

    /// The channels of `x` and of `y`.
    fn channels(&self) -> [usize; 2] {
        let g = &self.geometry;
        [g.input_channels, g.output_channels].map(|each| g.groups * each)
    }

    /// `None` where vectors across the filters would be mostly empty.
    fn method(&self) -> Option<Method> {
        let (g, least) = (&self.geometry, self.driver.kernels.lanes / 2);
        let is_bias = |addend: &Operand<'_>| g.strides(addend) == [0, 1, 0, 0];
        if self.window != Window::Conv || !self.driver.task.inputs().get(2).is_none_or(is_bias) {
            return None;
        }
        if [g.input_channels, g.output_channels] == [1, 1] {
            return (g.groups >= least).then_some(Method::Depthwise);
        }
        if g.output_channels < least || g.input_channels.saturating_mul(self.taps()) > MOST_DEPTH {
            return None;
        }
        match self.suits_winograd() {
            true => Some(Method::Winograd),
            false => self.padded_size().map(|_| Method::Direct),
        }
    }

    /// Where the zeros start in a pack, and where the weights do, in elements.
    fn pack_offsets(&self) -> [usize; 2] {
        let (header, [inputs, outputs]) = (whole_cache_lines::<f32>(1), self.channels());
        [
            header,
            header + whole_cache_lines::<f32>(inputs.max(outputs)),
        ]
    }

    pub(crate) fn plan(&self, frozen: u8) -> Option<Packing> {
        let method = self.method().filter(|_| frozen & WEIGHT != 0)?;
        let weights = match method {
            Method::Direct => self.direct_panels().len(),
            Method::Winograd => self.winograd_panels().len(),
            Method::Depthwise => self.taps() * self.geometry.groups,
        };
        Some(Packing {
            inputs: WEIGHT,
            bytes: (self.pack_offsets()[1] + weights) * size_of::<f32>(),
            // One weight may serve layers of other groups, which its dims do not tell.
            layout: 4 * self.geometry.groups + method as usize,
        })
    }

    /// # Safety
    ///
    /// The weight can be read, and `to` has the room of the plan.
    pub(crate) unsafe fn pack(&self, to: *mut u8) {
        let method = self.method().expect("it has a plan");
        let ([zeros, weights], to) = (self.pack_offsets(), to.cast::<f32>());
        let (w, is_moderate) = (&self.driver.task.inputs()[1], std::cell::Cell::new(true));
        let (first, strides) = (Matrix::first(w), self.geometry.strides(w));
        // SAFETY: the caller's promise. Each method asks for elements of the weight, and writes as
        // many as its plan has.
        unsafe {
            let weight = |index: [usize; 4]| {
                let steps = index.iter().zip(strides);
                let place = steps.map(|(&at, stride)| at as isize * stride).sum();
                let value = self.widened(first.offset(place));
                is_moderate.set(is_moderate.get() && value.abs() <= MODERATE);
                value
            };
            match method {
                Method::Direct => self.pack_direct(weight, to.add(weights)),
                Method::Winograd => self.pack_winograd(weight, to.add(weights)),
                Method::Depthwise => self.pack_depthwise(weight, to.add(weights)),
            }
            to.add(zeros).write_bytes(0, weights - zeros);
            let is_moderate = is_moderate.get();
            to.cast::<Header>().write(Header { is_moderate });
        }
    }

    /// # Safety
    ///
    /// It is an element of the weight, which can be read.
    unsafe fn widened(&self, element: Matrix) -> f32 {
        let (kernels, mut value, strides) = (self.driver.kernels, 0.0, [1, 1]);
        let from = Matrix { strides, ..element };
        // SAFETY: the caller's promise.
        unsafe {
            match from.dtype {
                DType::F32 => value = from.start.cast::<f32>().read(),
                _ => kernels.copy(Matrix::new(&raw mut value, strides), from, Shape::new(1, 1)),
            }
        }
        value
    }

    /// Whether it is a convolution with a pack, unless both operands would be transposed for what is
    /// a plain matrix product as they lie.
    pub(crate) fn gains_by_pack(&self) -> bool {
        let (task, [x, y]) = (self.driver.task, self.dims());
        let is_in_place = || {
            self.in_place(&task.inputs()[0], x)
                .or(self.in_place(task.output(), y))
                .is_some()
        };
        self.driver.packed.is_some() && (self.taps() > 1 || is_in_place())
    }

    /// Runs a convolution that has a pack, and its stages.
    pub(crate) fn convolve(&self) -> Option<()> {
        let (method, task, pack) = (self.method()?, self.driver.task, self.driver.packed?);
        // SAFETY: a driver's pack is that of its task.
        if method != Method::Direct && !unsafe { &*pack.cast::<Header>() }.is_moderate {
            return None;
        }
        let [zeros, weights] = self
            .pack_offsets()
            .map(|at| pack.cast::<f32>().wrapping_add(at));
        let (x, _x_copy) = self.input(method == Method::Direct)?;
        let (y, y_copy) = self.output()?;
        let operands = Operands {
            x,
            y,
            weights,
            bias: task.inputs().get(2).map_or(zeros, |bias| bias.first()),
            zeros,
            stages: match y_copy {
                None => self.driver.take_stages(),
                Some(_) => Stages::none(self.driver.kernels),
            },
        };
        // SAFETY: these are the task's operands or copies of them, and the method's pack.
        unsafe {
            match method {
                Method::Direct => self.direct(&operands),
                Method::Winograd => self.winograd(&operands)?,
                Method::Depthwise => self.depthwise(self.kernels.depthwise, &operands),
            }
            if y_copy.is_some() {
                self.copy_out(y);
            }
        }
        Some(())
    }
}
