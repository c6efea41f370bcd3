//! Arithmetic on levels, and conversions from and to floats.

use demitasse_core::DType;
use demitasse_core::device::{Levels, LevelsParams};
use demitasse_core::pattern::Joint;
use demitasse_kernels::int8::{Arithmetic, Binary};

use super::Integers;
use super::microkernel::{Conversion, Pairs};
use super::numbers::whole_range;
use crate::microkernel::CACHE_LINE;
use crate::split::Split;

/// Rough picoseconds for a level.
const ARITHMETIC_COST: usize = 250;
const CONVERSION_COST: usize = 100;

/// The most levels of a row that one job takes.
const PIECE: usize = 64 * CACHE_LINE;

impl Integers<'_> {
    pub(super) fn arithmetic(&self, member: Levels) -> Option<()> {
        let (task, it) = (
            self.driver.task,
            LevelsParams::of(self.driver.task.params()),
        );
        let arithmetic = match member {
            Levels::Add => Arithmetic::Add,
            Levels::Sub => Arithmetic::Sub,
            _ => Arithmetic::Mul,
        };
        let binary = &Binary::new(arithmetic, [it.input, it.other, it.output])?;
        let operands = [task.output(), &task.inputs()[0], &task.inputs()[1]];
        let joint = Joint::in_order(operands.map(|it| it.pattern())).ok()?;
        let (strides, pieces) = (joint.row_strides(), Split::by(joint.row_len(), PIECE));
        let (count, rows) = (pieces.count(), joint.numel() / joint.row_len());
        // SAFETY: along a row, a contiguous operand steps by 1 or is broadcast. Jobs write different levels.
        unsafe {
            (self.driver.workers(joint.numel(), ARITHMETIC_COST)).share(
                rows * count,
                &|_, jobs| {
                    let rows = joint.rows().skip(jobs.start / count);
                    let all = rows.flat_map(|row| pieces.parts().map(move |piece| (row, piece)));
                    for (row, piece) in all.skip(jobs.start % count).take(jobs.len()) {
                        let [output, a, b] = [0, 1, 2].map(|place| {
                            let index = row[place] + piece.start * strides[place] as usize;
                            operands[place].address::<u8>().add(index)
                        });
                        (self.kernels.combine)(&Pairs {
                            binary,
                            operands: [a, b],
                            is_single: [strides[1] == 0, strides[2] == 0],
                            output,
                            len: piece.len(),
                        });
                    }
                },
            );
        }
        Some(())
    }

    pub(super) fn convert(&self, member: Levels) -> Option<()> {
        let (task, it) = (
            self.driver.task,
            LevelsParams::of(self.driver.task.params()),
        );
        let (input, output) = (&task.inputs()[0], task.output());
        let how = match (member, task.inputs()) {
            (Levels::Quantize, _) => Conversion::Quantize(it.output),
            (Levels::Dequantize, _) => Conversion::Dequantize(it.input),
            // SAFETY: the kind states their dtypes.
            (_, [_, scale, zero]) => unsafe {
                let level = match zero.dtype() {
                    DType::U8 => zero.first::<u8>().read().into(),
                    _ => zero.first::<i8>().read().into(),
                };
                Conversion::Round(
                    scale.first::<f32>().read(),
                    whole_range(zero.dtype(), level),
                )
            },
            _ => return None,
        };
        let len = output.pattern().numel();
        // SAFETY: both are contiguous, and jobs write different elements.
        unsafe {
            (self.driver.workers(len, CONVERSION_COST)).share(
                len.div_ceil(CACHE_LINE),
                &|_, lines| {
                    let (start, end) = (lines.start * CACHE_LINE, len.min(lines.end * CACHE_LINE));
                    let [from, to] =
                        [input, output].map(|it| it.first::<u8>().add(start * it.dtype().size()));
                    (self.kernels.convert)(how, from, to, end - start);
                },
            );
        }
        Some(())
    }
}
