//! A layer's zero points, bias and multipliers, from a task of TFLite's sort or of ONNX's.

use std::ops::Range;

use demitasse_core::DType;
use demitasse_core::device::{QuantizedParams, Task};

use super::elements;
use super::microkernel::{Channels, Clip, MOST_COLUMNS, Scaling};

/// A list has one number for each output channel, or one for all, or none.
pub(super) struct Numbers<'a> {
    pub input_zero: i32,
    pub scaling: Scaling,
    weight_zeros: &'a [i32],
    /// What is added to those, or stands for them, to give the zero points of the packed weights.
    weight_offset: i32,
    bias: &'a [i32],
    multipliers: &'a [[i32; 2]],
    factors: &'a [f32],
    addends: &'a [f32],
}

/// ONNX's levels take the whole of their dtype.
pub(super) fn whole_range(dtype: DType, zero: i32) -> Clip {
    let limits = if dtype == DType::U8 {
        [0, 255]
    } else {
        [-128, 127]
    };
    Clip { zero, limits }
}

impl<'a> Numbers<'a> {
    /// # Safety
    ///
    /// The task is being run, and is a layer or a `Levels::Product`.
    pub unsafe fn of(task: &Task<'a>) -> Self {
        let inputs = task.inputs();
        // SAFETY: the task's kind states these dtypes.
        let (words, floats) = unsafe {
            let input = |place: usize, dtype| inputs.get(place).filter(|it| it.dtype() == dtype);
            (
                move |place| input(place, DType::I32).map_or(&[][..], |it| elements(it)),
                move |place| input(place, DType::F32).map_or(&[][..], |it| elements(it)),
            )
        };
        if let Some(it) = QuantizedParams::of(task) {
            return Self {
                input_zero: it.input_zero.into(),
                scaling: Scaling::FixedPoint(Clip {
                    zero: it.output_zero.into(),
                    limits: it.clip.map(i32::from),
                }),
                weight_zeros: &[],
                weight_offset: it.weight_zero.into(),
                bias: words(3),
                multipliers: words(2).as_chunks().0,
                factors: &[],
                addends: &[],
            };
        }
        Self {
            input_zero: words(2)[0],
            scaling: match task.output().dtype() {
                DType::I32 => Scaling::None,
                DType::F32 => Scaling::Floats,
                levels => Scaling::Rounded(whole_range(levels, words(2)[1])),
            },
            weight_zeros: words(3),
            weight_offset: if inputs[1].dtype() == DType::U8 {
                -128
            } else {
                0
            },
            bias: words(5),
            multipliers: &[],
            factors: floats(4),
            addends: floats(5),
        }
    }

    pub fn has_weight_zeros(&self) -> bool {
        match self.weight_zeros {
            [] => self.weight_offset != 0,
            zeros => {
                zeros
                    .iter()
                    .fold(0, |bits, zero| bits | (zero + self.weight_offset))
                    != 0
            }
        }
    }

    /// What [`read`](Self::read) leaves as it is where a list is empty.
    pub fn blank(&self) -> Channels {
        Channels {
            weight_zeros: [self.weight_offset; MOST_COLUMNS],
            ..Channels::NONE
        }
    }

    /// Puts the numbers of some output channels into the first lanes.
    pub fn read(&self, outputs: &Range<usize>, to: &mut Channels) {
        fn spread<T: Copy, U: Copy>(
            list: &[T],
            outputs: &Range<usize>,
            to: &mut [U],
            f: impl Fn(T) -> U,
        ) {
            match *list {
                [] => {}
                [one] => to.fill(f(one)),
                _ => (to.iter_mut().zip(&list[outputs.clone()])).for_each(|(to, &it)| *to = f(it)),
            }
        }
        let offset = self.weight_offset;
        spread(self.weight_zeros, outputs, &mut to.weight_zeros, |it| {
            it + offset
        });
        spread(self.bias, outputs, &mut to.bias, |it| it);
        spread(self.multipliers, outputs, &mut to.mantissas, |it| it[0]);
        spread(self.multipliers, outputs, &mut to.shifts, |it| it[1]);
        to.are_shrinking = to.shifts[..outputs.len()]
            .iter()
            .fold(-1, |all, shift| all & shift)
            < 0;
        spread(self.factors, outputs, &mut to.factors, |it| it);
        spread(self.addends, outputs, &mut to.addends, |it| it);
    }
}
