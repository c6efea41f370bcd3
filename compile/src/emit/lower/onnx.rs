//! ONNX's integer operators, where the device that a step was captured on has fused them.

use demitasse_core::DType;
use demitasse_core::device::LevelsParams;
use demitasse_kernels::Convolution;

use super::Setting;
use super::step::{Argument, Lowered, Lowering};
use crate::emit::text::put;

/// The multiply-adds of a piece, unless one pixel has more.
const PIECE_PRODUCTS: usize = 1 << 18;

/// The most outputs whose sums are kept in registers together, to share the work of reading a window.
const MOST_LANES: usize = 4;

impl Lowering<'_> {
    pub fn round_to_levels(&mut self) -> String {
        let (real, scale, zero) = (self.load(0, "at"), self.load(1, "0"), self.load(2, "0"));
        let store = self.store_rounded("at", &format!("{real} / scale"));
        format!(
            "let (scale, output_zero) = ({scale}, {zero});
            for at in 0..{}isize {{
                {store}
            }}",
            self.pattern(0).numel(),
        )
    }

    /// The cast saturates.
    fn store_rounded(&mut self, offset: &str, steps: &str) -> String {
        let (output, dtype) = (self.pointer(self.output()), self.dtype(self.output()));
        format!(
            "{output}.offset({offset}).write((math::round({steps}) + output_zero as f32) as {dtype});"
        )
    }

    pub fn integer_product(&mut self, setting: &Setting<'_>) -> Lowered {
        let dims = [0, 1].map(|operand| self.pattern(operand).dims());
        let sizes = LevelsParams::convolution(&self.task.params, dims).ok_or(self.task.name())?;
        let Convolution {
            height,
            width,
            in_channels,
            out_channels,
            groups,
            ..
        } = sizes;
        let (depth, group_outputs) = (in_channels / groups, out_channels / groups);
        let pixels = self.pattern(self.output()).numel() / out_channels;
        let piece = (PIECE_PRODUCTS / self.pattern(1).numel()).clamp(1, pixels);
        self.step.pieces = pixels.div_ceil(piece);
        self.parameter("piece", "usize", Argument::Piece);

        let lanes = lanes(out_channels, group_outputs);
        let is_symmetric =
            (setting.frozen(self.view(3))).is_some_and(|bytes| bytes.iter().all(|&it| it == 0));
        let terms = self.terms(&sizes, lanes, is_symmetric);
        let sums = Vec::from_iter((0..lanes).map(|lane| format!("sum{lane}")));
        let declared = String::from_iter(sums.iter().map(|it| format!("let mut {it} = 0i32;\n")));
        let [top, left] = [(height, "row"), (width, "column")].map(|(it, name)| {
            let tap = if name == "row" { '/' } else { '%' };
            format!(
                "{name} * {} + tap {tap} {} * {} - {}",
                it.stride, width.kernel, it.dilation, it.padding
            )
        });
        let input_zero = self.load(2, "0");
        let store = self.store_sum(&format!("pixel * {out_channels} + output"))?;
        let (rows, columns, taps) = (height.output, width.output, height.kernel * width.kernel);
        let (height, width) = (height.input, width.input);
        let (tiles, sums) = (out_channels / lanes, sums.join(", "));
        Ok(format!(
            "let (start, input_zero) = (piece as isize * {piece}, {input_zero});
            for pixel in start..(start + {piece}).min({pixels}) {{
                let (image, row, column) = (pixel / {columns} / {rows}, pixel / {columns} % {rows}, pixel % {columns});
                for tile in 0..{tiles}isize {{
                    let output = tile * {lanes};
                    {declared}for tap in 0..{taps}isize {{
                        let (row, column) = ({top}, {left});
                        if (0..{height}).contains(&row) && (0..{width}).contains(&column) {{
                            let first = ((image * {height} + row) * {width} + column) * {in_channels} + output / {group_outputs} * {depth};
                            for term in 0..{depth}isize {{
                                {terms}}}
                        }}
                    }}
                    for (output, &sum) in (output..).zip(&[{sums}]) {{
                        {store}
                    }}
                }}
            }}"
        ))
    }

    /// Adds one term to the sums of the `lanes` channels from `output` on. The text is unrolled, since
    /// firmware is built for size.
    fn terms(&mut self, sizes: &Convolution, lanes: usize, is_symmetric: bool) -> String {
        let outputs = sizes.out_channels;
        let (depth, group_outputs) = (sizes.in_channels / sizes.groups, outputs / sizes.groups);
        let (output_stride, term_stride) = match self.pattern(1).strides()[0] {
            1 => (1, outputs),
            stride => (stride, 1),
        };
        let mut text = String::new();
        for lane in 0..lanes {
            if lane % group_outputs == 0 {
                let skipped = lane / group_outputs * depth;
                let level = self.load(0, &format!("first + term + {skipped}"));
                put!(text, "let steps = {level} - input_zero;");
            }
            let channel = format!("output + {lane}");
            let offset =
                format!("(tap * {depth} + term) * {term_stride} + ({channel}) * {output_stride}");
            let mut weight = self.load(1, &offset);
            if !is_symmetric {
                weight = format!("({weight} - {})", self.of_output(3, &channel));
            }
            put!(
                text,
                "sum{lane} = sum{lane}.wrapping_add(steps * {weight});"
            );
        }
        text
    }

    /// The number for a channel, in an input that has one for each or one for all.
    fn of_output(&mut self, input: usize, channel: &str) -> String {
        let is_shared = self.pattern(input).numel() == 1;
        self.load(input, if is_shared { "0" } else { channel })
    }

    fn store_sum(&mut self, offset: &str) -> Lowered {
        let dtype = self.dtype(self.output());
        if dtype == DType::I32 {
            return self.store(offset, "sum");
        }
        let multiplier = self.of_output(4, "output");
        let real = match (self.output() > 5).then(|| (self.dtype(5), self.of_output(5, "output"))) {
            None => format!("sum as f32 * {multiplier}"),
            Some((DType::I32, bias)) => format!("sum.wrapping_add({bias}) as f32 * {multiplier}"),
            Some((_, bias)) => format!("sum as f32 * {multiplier} + {bias}"),
        };
        if dtype == DType::F32 {
            return self.store(offset, &real);
        }
        let zero = self.load(2, "1");
        Ok(format!(
            "let output_zero = {zero};\n{}",
            self.store_rounded(offset, &real)
        ))
    }
}

/// How many outputs go together: a part of one group, or some whole groups.
fn lanes(outputs: usize, group_outputs: usize) -> usize {
    let fits = |&lanes: &usize| {
        outputs.is_multiple_of(lanes)
            && (group_outputs.is_multiple_of(lanes) || lanes.is_multiple_of(group_outputs))
    };
    (2..=MOST_LANES).rfind(fits).unwrap_or(1)
}
