//! Random layers, compared with the reference. They need no `std`, so that firmware runs them too.

use demitasse_kernels::int8::{self, Arithmetic, Binary, Dense, Layer, Multiplier, Quantization};
use demitasse_kernels::{Axis, Convolution};

use super::reference::{self, Kind};

/// Where each operand goes. A case puts it at the start, at the end or at an odd place between.
pub struct Regions<'a> {
    pub input: &'a mut [i8],
    pub weights: &'a mut [i8],
    pub words: &'a mut [i32],
    pub multipliers: &'a mut [Multiplier],
    pub output: &'a mut [i8],
}

/// The bytes of each region.
pub const REGION: usize = 8192;
const UNWRITTEN: i8 = 0x55;

pub struct Rng(pub u32);

impl Rng {
    pub fn word(&mut self) -> u32 {
        self.0 = self.0.wrapping_add(0x9e37_79b9);
        let mixed = (self.0 ^ self.0 >> 16).wrapping_mul(0x21f0_aaad);
        let mixed = (mixed ^ mixed >> 15).wrapping_mul(0x735a_2d97);
        mixed ^ mixed >> 15
    }

    pub fn below(&mut self, end: usize) -> usize {
        self.word() as usize % end
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// A size from 1 up to one of `limits`.
    pub fn size(&mut self, limits: &[usize]) -> usize {
        let limit = self.pick(limits);
        1 + self.below(limit)
    }

    fn zero_point(&mut self) -> i8 {
        let any = self.word() as i8;
        self.pick(&[-128, 127, 0, -1, any, any])
    }

    fn start(&mut self, room: usize) -> usize {
        let odd = self.below(8).min(room);
        self.pick(&[0, odd, room, room])
    }

    fn place<'a, T>(
        &mut self,
        region: &'a mut [T],
        len: usize,
        mut draw: impl FnMut(&mut Self) -> T,
    ) -> &'a [T] {
        let start = self.start(region.len() - len);
        let operand = &mut region[start..start + len];
        operand.fill_with(|| draw(self));
        operand
    }

    pub fn axis(&mut self) -> Axis {
        if self.below(4) == 0 {
            return Axis::pointwise(self.size(&[5]));
        }
        Axis {
            input: self.size(&[3, 8, 14]) - usize::from(self.below(20) == 0),
            output: self.size(&[2, 6]),
            kernel: self.size(&[3, 3, 6, 12]),
            stride: self.size(&[1, 2, 3]),
            dilation: self.size(&[1, 1, 3]),
            padding: self.size(&[1, 3, 8]) - 1,
        }
    }
}

/// The kind of numbers that a case draws.
#[derive(Clone, Copy)]
enum Numbers {
    /// Any level, scaled so that most outputs do not saturate.
    Usual,
    /// Small sums and powers of two, which meet ties in both roundings.
    Ties,
    /// The largest levels and biases, and any scale.
    Extreme,
}

impl Numbers {
    fn level(self, rng: &mut Rng) -> i8 {
        match self {
            Self::Usual => rng.word() as i8,
            Self::Ties => rng.below(5) as i8 - 2,
            Self::Extreme => rng.pick(&[-128, -128, -128, 127]),
        }
    }

    fn bias(self, rng: &mut Rng) -> i32 {
        let any = rng.word() as i32;
        match self {
            Self::Usual => any >> 17,
            Self::Ties => any >> 26,
            Self::Extreme => rng.pick(&[i32::MIN, i32::MAX, any, any >> 8]),
        }
    }

    fn multiplier(self, rng: &mut Rng) -> Multiplier {
        let any = (rng.word() >> 2 | 1 << 30) as i32;
        Multiplier::from_words(match self {
            Self::Usual => [any, -8 - rng.below(5) as i32],
            Self::Ties => [1 << 30, 2 - rng.below(7) as i32],
            Self::Extreme => {
                let shift = rng.below(64) as i32 - 32;
                [
                    rng.pick(&[1 << 30, i32::MAX, any]),
                    rng.pick(&[shift, shift, -32, -24, -1, 0]),
                ]
            }
        })
    }
}

/// Draws the operands, of these lengths, and checks each level that `run` writes with `expected`.
fn compare(
    rng: &mut Rng,
    regions: &mut Regions,
    [input, weights, channels, output]: [usize; 4],
    run: impl FnOnce(&Layer, &[i8], &mut [i8]),
    expected: impl Fn(&Layer, &[i8], usize) -> i8,
) -> bool {
    let numbers = rng.pick(&[
        Numbers::Usual,
        Numbers::Usual,
        Numbers::Ties,
        Numbers::Extreme,
    ]);
    let input = rng.place(regions.input, input, |rng| numbers.level(rng));
    let (scales, clip) = (
        rng.pick(&[1, channels]),
        [rng.zero_point(), rng.zero_point()],
    );
    let layer = Layer {
        weights: rng.place(regions.weights, weights, |rng| numbers.level(rng)),
        bias: Some(rng.place(regions.words, channels, |rng| numbers.bias(rng)))
            .filter(|_| rng.below(4) > 0),
        multipliers: rng.place(regions.multipliers, scales, |rng| numbers.multiplier(rng)),
        input_zero: match numbers {
            Numbers::Ties => numbers.level(rng),
            _ => rng.zero_point(),
        },
        output_zero: rng.zero_point(),
        clip: rng.pick(&[[-128, 127], [-128, 127], [-128, 127], [-100, 90], clip]),
    };
    let start = rng.start(REGION - output);
    regions.output.fill(UNWRITTEN);
    let (before, rest) = regions.output.split_at_mut(start);
    let (output, after) = rest.split_at_mut(output);
    run(&layer, input, output);
    let is_untouched = |levels: &[i8]| levels.iter().all(|&level| level == UNWRITTEN);
    is_untouched(before)
        && is_untouched(after)
        && (0..output.len()).all(|at| output[at] == expected(&layer, input, at))
}

/// Whether the convolution that `seed` draws is right.
pub fn convolution(kind: Kind, seed: u32, regions: &mut Regions) -> bool {
    let rng = &mut Rng(seed.wrapping_mul(0x0101_0193));
    loop {
        let (groups, inputs, outputs) = match kind {
            Kind::Depthwise => (
                rng.size(&[3, 20, 20, 150]),
                1,
                rng.size(&[1, 1, 1, 3, 12, 80]),
            ),
            _ => (
                rng.size(&[1, 1, 3]),
                rng.size(&[3, 20, 70, 620]),
                rng.size(&[4, 12, 70]),
            ),
        };
        let (batch, height, width) = (rng.size(&[1, 3]), rng.axis(), rng.axis());
        let (in_channels, out_channels) = (groups * inputs, groups * outputs);
        let sizes = Convolution {
            batch,
            height,
            width,
            in_channels,
            out_channels,
            groups,
        };
        let input = batch * height.input * width.input * in_channels;
        let weights = out_channels * height.kernel * width.kernel * inputs;
        let pixels = batch * height.output * width.output;
        let lens = [input, weights, out_channels, pixels * out_channels];
        if lens.iter().any(|&len| len > REGION) || out_channels > 300 || pixels * weights > 60_000 {
            continue;
        }
        let convolve = match kind {
            Kind::Ordinary => int8::convolve,
            Kind::Depthwise => int8::convolve_depthwise,
            Kind::Transposed => int8::convolve_transposed,
        };
        return compare(
            rng,
            regions,
            lens,
            |layer, input, output| convolve(&sizes, layer, input, output).unwrap(),
            |layer, input, at| reference::convolve(kind, &sizes, layer, input, at),
        );
    }
}

/// Whether the dense layer that `seed` draws is right, and its bare sums too.
pub fn dense(seed: u32, regions: &mut Regions) -> bool {
    let rng = &mut Rng(seed.wrapping_mul(0x0101_0193));
    let (rows, depth) = (rng.size(&[1, 1, 9]), rng.size(&[6, 40, 700]) - 1);
    let channels = rng.size(&[5, 20, 140]).min(REGION / depth.max(1));
    let sizes = Dense {
        rows,
        depth,
        channels,
    };
    let (input_zero, any) = (rng.zero_point(), rng.zero_point());
    let weight_zero = rng.pick(&[0, 0, any]);
    let sum = |input: &[i8], input_zero, weights: &[i8], at: usize| {
        let row = &input[at / channels * depth..][..depth];
        reference::dot(
            row,
            input_zero,
            &weights[at % channels * depth..],
            weight_zero,
        )
    };

    let input = rng.place(regions.input, rows * depth, |rng| rng.word() as i8);
    let weights = rng.place(regions.weights, channels * depth, |rng| rng.word() as i8);
    let start = rng.start(regions.words.len() - rows * channels);
    let sums = &mut regions.words[start..][..rows * channels];
    int8::dense_sums(&sizes, weights, weight_zero, input, input_zero, sums).unwrap();

    (0..sums.len()).all(|at| sums[at] == sum(input, input_zero, weights, at))
        && compare(
            rng,
            regions,
            [rows * depth, channels * depth, channels, rows * channels],
            |layer, input, output| int8::dense(&sizes, layer, weight_zero, input, output).unwrap(),
            |layer, input, at| {
                reference::level(
                    layer,
                    at % channels,
                    sum(input, layer.input_zero, layer.weights, at),
                )
            },
        )
}

/// Whether the packed layer that `seed` draws matches the reference, with both lengths of lane.
pub fn packed(seed: u32, regions: &mut Regions) -> bool {
    packed_in::<4>(seed, regions) && packed_in::<16>(seed, regions)
}

fn packed_in<const LANE: usize>(seed: u32, regions: &mut Regions) -> bool {
    let rng = &mut Rng(seed.wrapping_mul(0x0101_0193));
    let depth = rng.size(&[6, 40, 300]);
    let channels = rng.size(&[5, 20, 140]).min(3000 / depth);
    let run = |layer: &Layer, input: &[i8], output: &mut [i8]| {
        let (mut words, mut len) = ([0; 1600], 0);
        for word in int8::pack_dense::<LANE>(layer, depth) {
            words[len] = word;
            len += 1;
        }
        let packed = int8::PackedDense::<LANE> {
            words: &words[..len],
            multipliers: layer.multipliers,
            output_zero: layer.output_zero,
            clip: layer.clip,
        };
        packed.apply(input, output).unwrap();
    };
    let lens = [depth, channels * depth, channels, channels];
    compare(rng, regions, lens, run, |layer, input, at| {
        let sum = reference::dot(input, layer.input_zero, &layer.weights[at * depth..], 0);
        reference::level(layer, at, sum)
    })
}

/// Whether the sum or difference that `seed` draws gives what each pair of levels does alone.
pub fn sum(seed: u32, regions: &mut Regions) -> bool {
    let rng = &mut Rng(seed.wrapping_mul(0x0101_0193));
    let mut quantizations = [(); 3].map(|()| {
        // Powers of two meet ties.
        let mantissa = rng.below(1000) as f32 + 1000.0;
        let scale = rng.pick(&[1024.0, mantissa]) / (1 << rng.size(&[3, 3, 20])) as f32;
        Quantization::new(scale, rng.zero_point())
    });
    let clip = [rng.zero_point(), rng.zero_point()];
    quantizations[2].clip = rng.pick(&[[-128, 127], [-128, 127], [-100, 90], clip]);
    let arithmetic = rng.pick(&[Arithmetic::Add, Arithmetic::Sub]);
    let (binary, len) = (
        Binary::new(arithmetic, quantizations).unwrap(),
        250 + rng.below(100),
    );
    let a = rng.place(regions.input, len, |rng| rng.word() as i8);
    let b = rng.place(regions.weights, len, |rng| rng.word() as i8);
    let output = &mut regions.output[rng.start(REGION - len)..][..len];
    binary.apply(a, b, output).unwrap();
    (0..len).all(|at| output[at] == binary.level(a[at], b[at]))
}
