//! Convolution and both of its gradients, as calls of `demitasse_kernels`.

use demitasse_kernels::float::strided::{self, Operands, Pass, Strided};
use demitasse_kernels::float::{Bf16, Element, F16, Widen};
use demitasse_kernels::{Axis, Convolution};

use super::number::{Arithmetic, Number, no_kernel};
use crate::device::{Geometry, Kind, Operand, Task, Window};
use crate::platform::VECTOR_LOOPS;
use crate::{DType, Result};

/// The kernel of `Window::Conv` and of its two gradients.
pub(crate) unsafe fn conv(task: &Task<'_>) -> Result {
    // SAFETY: the caller's promise.
    unsafe { convolve(task, Geometry::of(task)) }
}

/// The same for `Kind::PaddedWindow`.
pub(crate) unsafe fn padded_conv(task: &Task<'_>) -> Result {
    // SAFETY: the caller's promise.
    unsafe { convolve(task, Geometry::of_padded(task)) }
}

/// As `Window::Conv`, or as `Window::ConvInputGrad` if `IS_TRANSPOSED`, with any padding. The weight is
/// f16, bf16 or i8, and the other operands are f32.
pub(crate) unsafe fn conv_narrow_weight<const IS_TRANSPOSED: bool>(task: &Task<'_>) -> Result {
    let window = match IS_TRANSPOSED {
        true => Window::ConvInputGrad,
        false => Window::Conv,
    };
    let (Some(geometry), [_, weight, ..]) =
        (Geometry::read(task, window, task.params()), task.inputs())
    else {
        return Ok(());
    };
    let convolve = match weight.dtype() {
        DType::F16 if const { DType::F16.is_built() } => convolve_as::<f32, F16>,
        DType::BF16 if const { DType::BF16.is_built() } => convolve_as::<f32, Bf16>,
        DType::I8 if const { DType::I8.is_built() } => convolve_as::<f32, i8>,
        other => return Err(no_kernel(other)),
    };
    // SAFETY: the caller's promise, with the weight's own type.
    unsafe { convolve(task, window, &geometry) };
    Ok(())
}

unsafe fn convolve(task: &Task<'_>, geometry: Option<Geometry>) -> Result {
    let (Kind::Window(window) | Kind::PaddedWindow(window), Some(geometry)) =
        (task.kind(), &geometry)
    else {
        return Ok(());
    };
    with_number!(task.output().dtype(), T => {
        // SAFETY: the caller's promise, with the operands' own type.
        unsafe { convolve_as::<Stored<T>, Stored<T>>(task, window, geometry) };
        Ok(())
    })
}

/// # Safety
///
/// As for any kernel. Input 1 holds `W`, the other operands hold `T`, and the geometry is theirs.
unsafe fn convolve_as<T: Element, W: Widen<T::Sum>>(
    task: &Task<'_>,
    window: Window,
    geometry: &Geometry,
) {
    let [a, b, addend @ ..] = task.inputs() else {
        return;
    };
    let pass = match window {
        Window::ConvInputGrad => Pass::InputGradient,
        Window::ConvWeightGrad => Pass::WeightGradient,
        _ => Pass::Forward,
    };
    let output = task.output();
    let operands = Operands::<T, W> {
        a: input(a, geometry),
        b: input(b, geometry),
        addend: addend.first().map(|addend| input(addend, geometry)),
        output: Strided::new(output.first(), geometry.strides(output)),
    };
    // SAFETY: the caller's promise. A geometry's windows lie within a padded size that fits an
    // `isize`, and of the inputs only the addend can be in place.
    unsafe { strided::convolve(pass, &sizes(geometry), &operands) }
}

fn input<T>(operand: &Operand<'_>, geometry: &Geometry) -> Strided<*const T> {
    Strided::new(operand.first(), geometry.strides(operand))
}

/// The sizes of a convolution, as the inner loops take them.
pub fn sizes(geometry: &Geometry) -> Convolution {
    let axis = |i: usize| Axis {
        input: geometry.input_size[i],
        output: geometry.output_size[i],
        kernel: geometry.kernel[i],
        stride: geometry.stride[i],
        dilation: geometry.dilation[i],
        padding: geometry.padding[i],
    };
    Convolution {
        batch: geometry.batch,
        height: axis(0),
        width: axis(1),
        in_channels: geometry.groups * geometry.input_channels,
        out_channels: geometry.groups * geometry.output_channels,
        groups: geometry.groups,
    }
}

/// Gives the loops an element of any dtype.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Stored<T>(T);

impl<T: Number> Widen<T::Wide> for Stored<T> {
    #[inline(always)]
    fn widen(self) -> T::Wide {
        self.0.to_wide()
    }
}

impl<T: Number> Element for Stored<T> {
    type Sum = T::Wide;
    const ZERO: T::Wide = T::Wide::ZERO;
    const TILED: bool = VECTOR_LOOPS || T::DTYPE.is_float();

    #[inline(always)]
    fn add(a: T::Wide, b: T::Wide) -> T::Wide {
        a.plus(b)
    }

    #[inline(always)]
    fn multiply(a: T::Wide, b: T::Wide) -> T::Wide {
        a.times(b)
    }

    #[inline(always)]
    fn narrow(sum: T::Wide) -> Self {
        Self(T::from_wide(sum))
    }

    #[inline(always)]
    fn as_sums(values: *mut Self) -> Option<*mut T::Wide> {
        let is_wide = const { T::DTYPE as u8 == T::DTYPE.wide() as u8 };
        is_wide.then_some(values.cast())
    }
}
