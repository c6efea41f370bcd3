//! The members of [`Map`](crate::device::Map) whose values depend on an element's place.

use core::f64::consts::TAU;

use super::number::{Arithmetic, Number};
use super::real::Real;
use super::rows::{Row, for_each_row};
use crate::device::{MapParams, Operand, Task};
use crate::meta::{DType, Element, Scalar};
use crate::rng::unit_f32;
use crate::{Result, Rng};

/// Sets each element of the output to `f` of its place in C order, and of the address of its
/// element in the input, if there is one.
///
/// # Safety
///
/// As for any kernel. The output holds `T`, and there is at most one input, of `T`.
#[inline]
unsafe fn generate<T: Element>(task: &Task<'_>, f: impl Fn(usize, *const T) -> T) -> Result {
    // In a tensor of bytes in C order at address 0, each element's address is its place.
    let in_order = task.output().pattern().to_contiguous();
    let places = Operand::new(core::ptr::null_mut(), &in_order, DType::Bool);
    for_each_row(task, Some(&places), &|&Row { starts, steps, len }| {
        for i in 0..len as isize {
            let place = starts[2].addr().wrapping_add_signed(i * steps[2]);
            let value = f(place, starts[1].cast::<T>().wrapping_offset(i * steps[1]));
            // SAFETY: `i` is within the row.
            unsafe { starts[0].cast::<T>().offset(i * steps[0]).write(value) }
        }
    })
}

/// The random bits of each place.
#[inline]
fn stream(task: &Task<'_>) -> impl Fn(usize) -> u64 {
    let key = MapParams::of(task.params()).key();
    move |place| Rng::bits_at(key, place as u64)
}

pub(crate) unsafe fn arange(task: &Task<'_>) -> Result {
    let params = MapParams::of(task.params());
    let ([start, step], [whole_start, whole_step]) =
        (params.scalars::<f64, 2>(), params.scalars::<i64, 2>());
    let value = |is_float, place: usize| match is_float {
        true => Scalar::Float(start + place as f64 * step),
        false => Scalar::Int(whole_start.plus(whole_step.times(place as i64))),
    };
    // SAFETY: the caller's promise, with the output's own type.
    with_number!(task.output().dtype(), T => unsafe {
        generate(task, |place, _| T::from_scalar(value(T::DTYPE.is_float(), place)))
    })
}

pub(crate) unsafe fn uniform(task: &Task<'_>) -> Result {
    // SAFETY: the caller's promise, with the output's own type.
    with_float!(task.output().dtype(), T => unsafe { uniform_as::<T>(task) })
}

unsafe fn uniform_as<T: Number<Wide: Real>>(task: &Task<'_>) -> Result {
    let [low, high]: [T::Wide; 2] = MapParams::of(task.params()).scalars();
    let bits = stream(task);
    let draw = |place, _| {
        let unit = T::Wide::of(match T::DTYPE {
            DType::F64 => (bits(place) >> 11) as f64 * (f64::EPSILON / 2.0),
            _ => unit_f32(bits(place)).into(),
        });
        let value = T::from_wide(low + unit * (high - low));
        // Rounding can reach the upper end, which is excluded.
        if value < T::from_wide(high) {
            value
        } else {
            T::from_wide(low)
        }
    };
    // SAFETY: the caller's promise.
    unsafe { generate(task, draw) }
}

pub(crate) unsafe fn normal(task: &Task<'_>) -> Result {
    // SAFETY: the caller's promise, with the output's own type.
    with_float!(task.output().dtype(), T => unsafe { normal_as::<T>(task) })
}

unsafe fn normal_as<T: Number<Wide: Real>>(task: &Task<'_>) -> Result {
    let [mean, std]: [T::Wide; 2] = MapParams::of(task.params()).scalars();
    let bits = stream(task);
    let unit = |half: u32| T::Wide::of(half.into()) * T::Wide::of(1.0 / (1u64 << 32) as f64);
    let draw = |place, _| {
        let bits = bits(place);
        let radius = (T::Wide::of(-2.0) * unit((bits >> 32) as u32 | 1).ln()).sqrt();
        T::from_wide(mean + std * radius * (T::Wide::of(TAU) * unit(bits as u32)).cos())
    };
    // SAFETY: the caller's promise.
    unsafe { generate(task, draw) }
}

pub(crate) unsafe fn dropout(task: &Task<'_>) -> Result {
    // SAFETY: the caller's promise, with the operands' own type.
    with_float!(task.output().dtype(), T => unsafe { dropout_as::<T>(task) })
}

unsafe fn dropout_as<T: Number<Wide: Real>>(task: &Task<'_>) -> Result {
    let params = MapParams::of(task.params());
    let ([scale], threshold) = (params.scalars::<T::Wide, 1>(), params.drop_threshold());
    let bits = stream(task);
    // SAFETY: the caller's promise, by which there is an input to read.
    unsafe {
        generate(task, |place, x: *const T| {
            let is_dropped = ((bits(place) >> 32) as u32) < threshold;
            T::from_wide(x.read().to_wide() * if is_dropped { T::Wide::ZERO } else { scale })
        })
    }
}
