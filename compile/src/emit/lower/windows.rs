//! Convolutions and pools that are not quantised.

use demitasse_core::DType;
use demitasse_core::capture;
use demitasse_core::device::{Geometry, Window};
use demitasse_kernels::Convolution;

use super::nest::{Nest, axes, index, offset};
use super::step::{Lowered, Lowering, plus};
use crate::emit::text::put;

/// The geometry of a task, and the four strides of each operand.
type Shape = (Geometry, Vec<[isize; 4]>);

impl Lowering<'_> {
    pub fn window(&mut self, member: Window) -> Lowered {
        let shape = self
            .task
            .window(self.code, member)
            .ok_or(self.task.name())?;
        match member {
            Window::Conv => self.convolve("Forward", shape),
            Window::ConvInputGrad => self.convolve("InputGradient", shape),
            Window::ConvWeightGrad => self.convolve("WeightGradient", shape),
            _ => self.pool(member, shape),
        }
    }

    fn convolve(&mut self, pass: &str, (geometry, strides): Shape) -> Lowered {
        let sizes = capture::convolution(&geometry);
        let element = |dtype| match dtype {
            DType::F32 | DType::I8 => Ok(dtype.name()),
            DType::F16 => Ok("F16"),
            DType::BF16 => Ok("Bf16"),
            DType::I32 => Ok("numbers::Whole"),
            _ => self.lacks(dtype),
        };
        let (values, weights, output) = (
            element(self.dtype(0))?,
            element(self.dtype(1))?,
            self.output(),
        );
        if self.dtype(0) != DType::I32 {
            self.require(0, DType::F32)?;
        }
        let mut strided = |operand: usize| {
            let pointer = self.pointer(operand);
            let cast = if pointer == "y" && operand != output {
                ".cast_const()"
            } else {
                ""
            };
            format!(
                "Strided::new({pointer}{cast}.cast(), {:?})",
                strides[operand]
            )
        };
        let [a, b] = [0, 1].map(&mut strided);
        let addend = if output > 2 {
            format!("Some({})", strided(2))
        } else {
            "None".into()
        };
        Ok(format!(
            "{}let operands = Operands::<{values}, {weights}> {{
                a: {a},
                b: {b},
                addend: {addend},
                output: {},
            }};
            strided::convolve(Pass::{pass}, &SIZES, &operands);",
            sizes_constant(&sizes),
            strided(output),
        ))
    }

    /// Visits each window, whose image, channel, row and column are `n`, `ch`, `row` and `column`.
    fn pool(&mut self, member: Window, (geometry, strides): Shape) -> Lowered {
        let (output, wide) = (self.output(), self.dtype(0).wide());
        let at = |operand: usize, [v, u]: [&str; 2]| {
            offset(["n", "ch", v, u].into_iter().zip(strides[operand]))
        };
        let (here, tap, winner) = (["row", "column"], ["v", "u"], ["best_v", "best_u"]);
        let (mut text, mut body) = (String::new(), String::new());
        let taps = |axis: usize, places: std::ops::Range<isize>| {
            let Geometry {
                stride,
                padding,
                kernel,
                dilation,
                ..
            } = geometry;
            let corner = format!("{} * {} - {}", here[axis], stride[axis], padding[axis]);
            format!(
                "numbers::taps({corner}, {}, {}, {places:?})",
                kernel[axis], dilation[axis]
            )
        };
        let each_tap = |statement: &str| {
            let [rows, columns] =
                [0, 1].map(|axis| taps(axis, 0..geometry.input_size[axis] as isize));
            format!(
                "for v in {rows} {{\nfor u in {columns} {{\n{}\n}}\n}}\n",
                statement.trim_end()
            )
        };
        let [rows, columns] = [0, 1].map(|axis| taps(axis, geometry.counted_positions(axis)));
        let counted = format!("({rows}.count() * {columns}.count()).max(1) as {wide}");

        let is_gradient = matches!(member, Window::MaxPoolGrad | Window::AvgPoolGrad);
        if is_gradient && output == 1 + usize::from(member == Window::MaxPoolGrad) {
            let all = Nest::new('i', axes([self.pattern(output)]));
            text += &all.around(&self.store(&index(&[&all], 0), "0.0")?);
        }
        if let Window::MaxPool | Window::MaxPoolPick | Window::MaxPoolGrad = member {
            let judged = usize::from(member != Window::MaxPool);
            let or_nan = if wide.is_float() {
                " || x.is_nan()"
            } else {
                ""
            };
            put!(
                body,
                "let (mut best, mut best_v, mut best_u) = (0 as {wide}, -1, 0);"
            );
            body += &each_tap(&format!(
                "let x = {};\nif best_v < 0 || x > best{or_nan} {{\n(best, best_v, best_u) = (x, v, u);\n}}",
                self.load(judged, &at(judged, tap)),
            ));
        }
        body += &match member {
            Window::MaxPool => self.store(&at(output, here), "best")?,
            Window::MaxPoolPick => {
                let picked = self.load(0, &at(0, winner));
                self.store(&at(output, here), &picked)?
            }
            Window::MaxPoolGrad => {
                let (held, added) = (
                    self.load(output, &at(output, winner)),
                    self.load(0, &at(0, here)),
                );
                self.store(&at(output, winner), &format!("{held} + {added}"))?
            }
            Window::AvgPool => {
                let add = format!("sum = {};", plus("sum", &self.load(0, &at(0, tap)), wide));
                let store = self.store(&at(output, here), &format!("sum / ({counted})"))?;
                format!("let mut sum = 0 as {wide};\n{}{store}", each_tap(&add))
            }
            Window::AvgPoolGrad => {
                let held = self.load(output, &at(output, tap));
                let add = self.store(&at(output, tap), &format!("{held} + share"))?;
                format!(
                    "let share = {} / ({counted});\n{}",
                    self.load(0, &at(0, here)),
                    each_tap(&add)
                )
            }
            _ => return Err(self.task.name().into()),
        };
        let [height, width] = geometry.output_size;
        for (counter, len) in [
            ("n", geometry.batch),
            ("row", height),
            ("column", width),
            ("ch", geometry.groups),
        ] {
            put!(text, "for {counter} in 0..{len}_isize {{");
        }
        Ok(text + &body + &"}\n".repeat(4))
    }
}

/// Declares `SIZES`.
pub(super) fn sizes_constant(sizes: &Convolution) -> String {
    let Convolution {
        batch,
        height,
        width,
        in_channels,
        out_channels,
        groups,
    } = sizes;
    format!(
        "const SIZES: Convolution = Convolution {{
            batch: {batch}, in_channels: {in_channels}, out_channels: {out_channels}, groups: {groups},
            height: {height:?},
            width: {width:?},
        }};\n"
    )
}
