//! Random f32 convolutions, compared with their definition. They need no `std`, so that firmware runs
//! them too. The values are small integers, so every order of a sum gives the same result.

use core::ops::Range;

use demitasse_kernels::float::{self, Bf16, F16, Layout, Widen};
use demitasse_kernels::{Axis, Convolution};

/// The most elements of an operand. Firmware has 32 KiB of stack for them all.
const ROOM: usize = if cfg!(target_os = "none") { 320 } else { 1024 };

const UNWRITTEN: f32 = 0.5;

/// Where the input, the weights, the output's gradient, the bias and the result go. Each holds more
/// than [`ROOM`] elements, and firmware has fences around it.
pub type Regions<'a> = [&'a mut [f32]; 5];

struct Rng(u32);

impl Rng {
    fn below(&mut self, end: usize) -> usize {
        self.0 = self.0.wrapping_mul(747_796_405).wrapping_add(2_891_336_453);
        ((self.0 ^ self.0 >> 15).wrapping_mul(0x2c1b_3c6d) >> 12) as usize % end
    }

    /// A size from 1 up to one of `limits`.
    fn size(&mut self, limits: &[usize]) -> usize {
        let limit = limits[self.below(limits.len())];
        1 + self.below(limit)
    }

    fn axis(&mut self) -> Axis {
        if self.below(4) == 0 {
            return Axis::pointwise(self.size(&[1, 15]));
        }
        Axis {
            input: self.size(&[4, 15]),
            output: self.size(&[4, 15]),
            kernel: self.size(&[3, 5, 9]),
            stride: self.size(&[1, 3, 6]),
            dilation: self.size(&[1, 3, 4]),
            padding: self.size(&[4, 4, 20]) - 1,
        }
    }

    fn sizes(&mut self) -> Convolution {
        loop {
            let groups = self.size(&[1, 1, 11]);
            let sizes = Convolution {
                batch: self.size(&[1, 5]),
                height: self.axis(),
                width: self.axis(),
                in_channels: groups * self.size(&[1, 9, 150]),
                out_channels: groups * self.size(&[1, 9, 150]),
                groups,
            };
            if dims(&sizes).iter().all(|dims| len(dims) <= ROOM) {
                return sizes;
            }
        }
    }

    /// A place for `len` elements: at the start of a region, at its end, or at an odd address.
    fn place(&mut self, region_len: usize, len: usize) -> Range<usize> {
        let start = [0, 1, region_len - len][self.below(3)];
        start..start + len
    }

    /// Copies f32s, or weights of another type, into a region.
    fn copy<'a, T: Copy>(&mut self, region: &'a mut [f32], values: &[T]) -> &'a [T] {
        // SAFETY: any bits are an f32, and a value of each type of weights.
        let (_, region, _) = unsafe { region.align_to_mut() };
        let place = self.place(region.len(), values.len());
        region[place.clone()].copy_from_slice(values);
        &region[place]
    }

    fn levels(&mut self) -> [i8; ROOM] {
        core::array::from_fn(|_| self.below(15) as i8 - 7)
    }
}

/// Those of the input, the weights and the output, with channels first.
fn dims(sizes: &Convolution) -> [[usize; 4]; 3] {
    let (Convolution { height, width, .. }, inputs) = (sizes, sizes.in_channels / sizes.groups);
    [
        [sizes.batch, sizes.in_channels, height.input, width.input],
        [sizes.out_channels, inputs, height.kernel, width.kernel],
        [sizes.batch, sizes.out_channels, height.output, width.output],
    ]
}

fn len(dims: &[usize; 4]) -> usize {
    dims.iter().product()
}

/// Visits each product: its places in the input (`None` in the padding), weights and output.
fn for_each_product(
    sizes: &Convolution,
    layout: Layout,
    mut visit: impl FnMut(Option<usize>, usize, usize),
) {
    let [x, w, y] = dims(sizes);
    let place = |[_, c, h, w]: [usize; 4], [n, channel, row, column]: [usize; 4]| match layout {
        Layout::ChannelsFirst => ((n * c + channel) * h + row) * w + column,
        _ => ((n * h + row) * w + column) * c + channel,
    };
    let index =
        |[_, c, h, w]: [usize; 4], i: usize| [i / w / h / c, i / w / h % c, i / w % h, i % w];
    let source = |axis: &Axis, at: usize, tap: usize| {
        let source = (at * axis.stride + tap * axis.dilation).checked_sub(axis.padding);
        source.filter(|&source| source < axis.input)
    };
    for output @ [n, filter, row, column] in (0..len(&y)).map(|i| index(y, i)) {
        let first_channel = filter / (sizes.out_channels / sizes.groups) * w[1];
        for [_, channel, u, v] in (0..len(&w) / w[0]).map(|i| index(w, i)) {
            let input = source(&sizes.height, row, u).zip(source(&sizes.width, column, v));
            let input = input.map(|(i, j)| place(x, [n, first_channel + channel, i, j]));
            visit(input, place(w, [filter, channel, u, v]), place(y, output));
        }
    }
}

fn are_same(got: &[f32], want: &[f32]) -> bool {
    (got.iter().zip(want)).all(|(got, want)| got == want || (got.is_nan() && want.is_nan()))
}

/// Whether all three passes are right, with `store` making a weight from its value.
#[inline(never)]
fn passes<W: Widen<f32>>(
    seed: u32,
    has_infinity: bool,
    store: fn(f32) -> W,
    regions: &mut Regions,
) -> bool {
    let rng = &mut Rng(seed);
    let sizes = rng.sizes();
    let layout = [Layout::ChannelsFirst, Layout::ChannelsLast][rng.below(2)];
    let [x_len, w_len, y_len] = dims(&sizes).map(|dims| len(&dims));
    let [x, mut w, mut dy, bias] = [(); 4].map(|()| rng.levels().map(f32::from));
    if has_infinity {
        (w[rng.below(w_len)], dy[rng.below(y_len)]) = (f32::INFINITY, f32::NEG_INFINITY);
    }
    let bias = (rng.below(3) > 0).then_some(&bias[..sizes.out_channels]);
    let [mut y, mut dx, mut dw] = [[0.0; ROOM]; 3];
    for_each_product(&sizes, layout, |input, weight, output| {
        let value = input.map_or(0.0, |input| x[input]);
        y[output] += value * w[weight];
        dw[weight] += value * dy[output];
        if let Some(input) = input {
            dx[input] += dy[output] * w[weight];
        }
    });
    let area = match layout {
        Layout::ChannelsFirst => sizes.height.output * sizes.width.output,
        _ => 1,
    };
    for (place, y) in y.iter_mut().enumerate() {
        *y += bias.map_or(0.0, |bias| bias[place / area % bias.len()]);
    }

    let [x_region, w_region, dy_region, bias_region, results] = regions;
    let (x, dy) = (
        rng.copy(x_region, &x[..x_len]),
        rng.copy(dy_region, &dy[..y_len]),
    );
    let w = rng.copy(w_region, &w.map(store)[..w_len]);
    let bias = bias.map(|bias| rng.copy(bias_region, bias));
    let mut gives = |want: &[f32], run: &dyn Fn(&mut [f32]) -> bool| {
        let place = rng.place(results.len(), want.len());
        results.fill(UNWRITTEN);
        let is_right = run(&mut results[place.clone()]) && are_same(&results[place.clone()], want);
        let mut others = results[..place.start].iter().chain(&results[place.end..]);
        is_right && others.all(|&it| it == UNWRITTEN)
    };
    gives(&y[..y_len], &|y| {
        float::convolve(&sizes, layout, x, w, bias, y).is_ok()
    }) && gives(&dx[..x_len], &|dx| {
        float::convolve_input_gradient(&sizes, layout, dy, w, dx).is_ok()
    }) && gives(&dw[..w_len], &|dw| {
        float::convolve_weight_gradient(&sizes, layout, x, dy, dw).is_ok()
    })
}

/// Exact for integers up to 7, and for infinity.
fn half(value: f32) -> F16 {
    let (sign, magnitude) = (value.to_bits() >> 16 & 0x8000, value.abs().to_bits() >> 13);
    F16((sign | magnitude.saturating_sub(112 << 10).min(0x7c00)) as u16)
}

/// The seed chooses the sizes, the layout and the type of the weights.
pub fn convolution(seed: u32, regions: &mut Regions) -> bool {
    let has_infinity = seed.is_multiple_of(7);
    let bfloat = |value: f32| Bf16((value.to_bits() >> 16) as u16);
    match seed % 6 {
        0 => passes(seed, has_infinity, half, regions),
        1 => passes(seed, has_infinity, bfloat, regions),
        2 => passes(seed, false, |value| value as i8, regions),
        _ => passes(seed, has_infinity, |value| value, regions),
    }
}

/// Whether every f16 has the value that its fields define.
pub fn halves_widen_exactly() -> bool {
    (0..=u16::MAX).all(|bits| {
        let (exponent, fraction) = (bits >> 10 & 31, f32::from(bits & 1023));
        let magnitude = match exponent {
            0 => fraction / 16_777_216.0,
            31 if fraction == 0.0 => f32::INFINITY,
            31 => return F16(bits).widen().is_nan(),
            _ => (1024.0 + fraction) * (1_u32 << (exponent - 1)) as f32 / 16_777_216.0,
        };
        F16(bits).widen().to_bits() == magnitude.to_bits() | u32::from(bits >> 15) << 31
    })
}
