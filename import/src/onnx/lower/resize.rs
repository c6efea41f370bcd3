//! `Resize`, an axis at a time: each result is a weighted sum of a few elements, from tables that
//! depend only on dims and options.

use demitasse_core::{DType, Tensor};

use crate::error::Result;
use crate::limits;
use crate::onnx::node::Node;
use crate::operator::{Call, Operator, Outputs, Role, axis_of};

/// The most entries in the table of one axis.
const TAPS: usize = 1 << 22;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Filter {
    /// With its way to round a position.
    Nearest(Rounding),
    Linear,
    /// With its slope at 1.
    Cubic(f64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Rounding {
    HalfDown,
    HalfUp,
    Down,
    Up,
}

/// Where a result lies in the input.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Coordinates {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    TensorflowHalfPixel,
    AlignCorners,
    Asymmetric,
    Crop,
}

type Pick = fn(f32, f32) -> f32;

/// `[x, region?, scales?, sizes?]`.
#[derive(Debug)]
struct Resize {
    filter: Filter,
    coordinates: Coordinates,
    axes: Option<Vec<i64>>,
    /// If the aspect ratio is kept, picks one of two axes' scales.
    common_scale: Option<Pick>,
    /// Whether the filter widens as far as an axis shrinks.
    antialiases: bool,
    /// Whether taps outside the input count for nothing, and do not read its edge.
    excludes_outside: bool,
    /// What a crop gives outside the input.
    extrapolation: f64,
}

pub(crate) fn lower(node: &mut Node) -> Result {
    let roundings = [
        ("round_prefer_floor", Rounding::HalfDown),
        ("round_prefer_ceil", Rounding::HalfUp),
        ("floor", Rounding::Down),
        ("ceil", Rounding::Up),
    ];
    let filters = [
        (
            "nearest",
            Filter::Nearest(node.choice("nearest_mode", &roundings)?),
        ),
        ("linear", Filter::Linear),
        ("cubic", Filter::Cubic(node.float("cubic_coeff_a", -0.75)?)),
    ];
    let coordinates = [
        ("half_pixel", Coordinates::HalfPixel),
        ("half_pixel_symmetric", Coordinates::HalfPixelSymmetric),
        ("pytorch_half_pixel", Coordinates::PytorchHalfPixel),
        ("tf_half_pixel_for_nn", Coordinates::TensorflowHalfPixel),
        ("align_corners", Coordinates::AlignCorners),
        ("asymmetric", Coordinates::Asymmetric),
        ("tf_crop_and_resize", Coordinates::Crop),
    ];
    let policies: [(_, Option<Pick>); 3] = [
        ("stretch", None),
        ("not_larger", Some(f32::min)),
        ("not_smaller", Some(f32::max)),
    ];
    let resize = Resize {
        filter: node.choice("mode", &filters)?,
        coordinates: node.choice("coordinate_transformation_mode", &coordinates)?,
        axes: node.ints("axes")?,
        common_scale: node.choice("keep_aspect_ratio_policy", &policies)?,
        antialiases: node.flag("antialias", false)?,
        excludes_outside: node.flag("exclude_outside", false)?,
        extrapolation: node.float("extrapolation_value", 0.0)?,
    };
    node.apply(resize)
}

/// What becomes of one axis. Its arithmetic is in f32, as in ONNX Runtime, since that decides which
/// element is nearest where a position should be whole.
#[derive(Clone, Copy)]
struct Axis {
    place: usize,
    input: usize,
    output: usize,
    scale: f32,
    /// Where a crop starts and ends, as fractions.
    region: [f32; 2],
}

impl Axis {
    fn position(&self, coordinates: Coordinates, at: usize) -> f32 {
        let (at, input, output) = (at as f32, self.input as f32, self.output as f32);
        let (half_pixel, [start, end]) = ((at + 0.5) / self.scale - 0.5, self.region);
        match coordinates {
            Coordinates::PytorchHalfPixel | Coordinates::AlignCorners if self.output == 1 => 0.0,
            Coordinates::Crop if self.output == 1 => 0.5 * (start + end) * (input - 1.0),
            Coordinates::HalfPixel | Coordinates::PytorchHalfPixel => half_pixel,
            Coordinates::HalfPixelSymmetric => {
                half_pixel + input / 2.0 * (1.0 - output / (self.scale * input))
            }
            Coordinates::TensorflowHalfPixel => (at + 0.5) / self.scale,
            Coordinates::AlignCorners => at * (input - 1.0) / (output - 1.0),
            Coordinates::Asymmetric => at / self.scale,
            Coordinates::Crop => {
                start * (input - 1.0) + at * (end - start) * (input - 1.0) / (output - 1.0)
            }
        }
    }

    fn clamped(&self, place: f64) -> i32 {
        place.clamp(0.0, (self.input - 1) as f64) as i32
    }
}

impl Rounding {
    fn of(self, position: f64) -> f64 {
        match self {
            Self::HalfDown => (position - 0.5).ceil(),
            Self::HalfUp => (position + 0.5).floor(),
            Self::Down => position.floor(),
            Self::Up => position.ceil(),
        }
    }
}

impl Filter {
    /// The weight of an element at a distance.
    fn weight(self, d: f64) -> f64 {
        match self {
            Self::Cubic(a) if d <= 1.0 => ((a + 2.0) * d - (a + 3.0)) * d * d + 1.0,
            Self::Cubic(a) if d < 2.0 => a * (((d - 5.0) * d + 8.0) * d - 4.0),
            _ => (1.0 - d).max(0.0),
        }
    }
}

impl Resize {
    /// The axes that change.
    fn axes(&self, call: &Call<'_, '_>) -> Result<Vec<Axis>> {
        let dims = call.dims(0)?;
        let named = self
            .axes
            .clone()
            .unwrap_or_else(|| (0..dims.len() as i64).collect());
        let list = |input| {
            call.optional(input, Call::floats)
                .map(Option::unwrap_or_default)
        };
        let (scales, sizes, count) = (list(2)?, list(3)?, named.len());
        let counts = [scales.len(), sizes.len()];
        ensure!(
            counts == [count, 0] || counts == [0, count],
            Shape,
            "it needs either {count} scales or {count} sizes"
        );
        let region = match self.coordinates {
            Coordinates::Crop => list(1)?,
            _ => [vec![0.0; count], vec![1.0; count]].concat(),
        };
        ensure!(
            region.len() == 2 * count,
            Shape,
            "its region needs {} numbers",
            2 * count
        );
        ensure!(
            self.coordinates != Coordinates::Crop || scales.is_empty(),
            Unsupported,
            "a crop by scales"
        );

        let mut axes: Vec<Axis> = Vec::new();
        for (at, &axis) in named.iter().enumerate() {
            let place = axis_of(axis, dims.len())?;
            ensure!(
                axes.iter().all(|it| it.place != place),
                Axis,
                "axis {axis} is named twice"
            );
            let input = dims[place];
            let (scale, output) = match scales.get(at) {
                Some(&scale) => (scale as f32, (scale as f32 * input as f32) as usize),
                None => (sizes[at] as f32 / input as f32, sizes[at] as usize),
            };
            axes.push(Axis {
                place,
                input,
                output,
                scale,
                region: [region[at] as f32, region[count + at] as f32],
            });
        }
        let pick = self.common_scale.filter(|_| scales.is_empty());
        if let Some(scale) = pick.and_then(|pick| axes.iter().map(|it| it.scale).reduce(pick)) {
            for axis in &mut axes {
                (axis.scale, axis.output) = (scale, (scale * axis.input as f32).round() as usize);
            }
        }
        // As in ONNX Runtime, scales that are too near 1 to change any dim change nothing.
        if self.coordinates != Coordinates::Crop && axes.iter().all(|it| it.output == it.input) {
            axes.clear();
        }
        axes.retain(|axis| axis.scale != 1.0 || axis.region != [0.0, 1.0]);
        // So no temporary is larger than both the input and the result.
        axes.sort_by(|a, b| a.scale.total_cmp(&b.scale));
        Ok(axes)
    }

    /// What distances are multiplied by.
    fn narrowing(&self, axis: &Axis) -> f64 {
        if self.antialiases {
            f64::from(axis.scale).min(1.0)
        } else {
            1.0
        }
    }

    /// How many elements one result takes.
    fn taps_each(&self, axis: &Axis) -> usize {
        let radius = match self.filter {
            Filter::Nearest(_) => return 1,
            Filter::Linear => 1.0,
            Filter::Cubic(_) => 2.0,
        };
        (2.0 * (radius / self.narrowing(axis)).ceil()) as usize
    }

    fn check(&self, call: &Call<'_, '_>, axis: &Axis) -> Result {
        let Axis {
            input,
            output,
            scale,
            ..
        } = *axis;
        ensure!(output > 0, Unsupported, "a result with no elements");
        let entries = self.taps_each(axis).saturating_mul(output);
        ensure!(
            entries <= TAPS,
            Unsupported,
            "{entries} taps on one axis, where the limit is {TAPS}"
        );
        // The tests of ONNX 1.17 align the corners of the length before it is rounded. ONNX Runtime and
        // PyTorch align those after, so that is the meaning of the scales that an exporter stores.
        let is_whole = (f64::from(scale) * input as f64 / output as f64 - 1.0).abs() < 1e-6;
        let has_stored_scales = call.host(2).is_some_and(|scales| !scales.is_empty());
        let aligns_corners = matches!(
            self.coordinates,
            Coordinates::AlignCorners | Coordinates::Crop
        );
        ensure!(
            !aligns_corners || is_whole || has_stored_scales,
            Unsupported,
            "aligned corners where {input} times {scale} is not whole, on which runtimes differ: give constant scales, or exact sizes"
        );
        Ok(())
    }

    /// The places and the weights of the elements that each result sums, as `[taps, output]`.
    fn taps(&self, axis: &Axis, positions: &[f64]) -> Result<(Vec<i32>, Vec<f64>)> {
        let (narrowing, taps, len) = (self.narrowing(axis), self.taps_each(axis), positions.len());
        let reach = (taps / 2) as f64;
        let (mut places, mut weights) = (vec![0; taps * len], vec![0.0; taps * len]);
        for (at, &position) in positions.iter().enumerate() {
            let place = |tap: usize| position.floor() - reach + 1.0 + tap as f64;
            let weight = |tap| match self.excludes_outside
                && f64::from(axis.clamped(place(tap))) != place(tap)
            {
                true => 0.0,
                false => self
                    .filter
                    .weight((place(tap) - position).abs() * narrowing),
            };
            let total: f64 = (0..taps).map(weight).sum();
            for tap in 0..taps {
                (places[tap * len + at], weights[tap * len + at]) =
                    (axis.clamped(place(tap)), weight(tap) / total);
            }
        }
        Ok((places, weights))
    }

    fn resized<'c>(&self, x: &Tensor<'c>, axis: &Axis, positions: &[f64]) -> Result<Tensor<'c>> {
        let (ctx, len) = (x.context(), positions.len());
        if let Filter::Nearest(rounding) = self.filter {
            let places: Vec<_> = positions
                .iter()
                .map(|&it| axis.clamped(rounding.of(it)))
                .collect();
            return Ok(x.index_select(axis.place as isize, &ctx.from_slice(&places, [len])?)?);
        }
        let (places, weights) = self.taps(axis, positions)?;
        let mut dims = x.dims().to_vec();
        dims[axis.place] = len;
        let [outer, inner] =
            [&dims[..axis.place], &dims[axis.place + 1..]].map(|it| it.iter().product());
        let taps = places.len() / len;
        let elements = x.index_select(
            axis.place as isize,
            &ctx.from_slice(&places, [places.len()])?,
        )?;
        let weights = ctx.from_slice(&weights, [taps, len, 1])?.cast(x.dtype())?;
        Ok(elements
            .reshape([outer, taps, len, inner])?
            .mul(weights)?
            .sum([1], false)?
            .reshape(dims)?)
    }
}

impl Operator for Resize {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        let (mut x, dtype, axes) = (call.tensor(0)?, call.dtype(0)?, self.axes(call)?);
        let mut dims = x.dims().to_vec();
        axes.iter().for_each(|axis| dims[axis.place] = axis.output);
        limits::numel(&dims)?;
        axes.iter().try_for_each(|axis| self.check(call, axis))?;
        // The tables can be long. Loading a model must not fill them, for a dry run or for a constant
        // that has no room on the host.
        if call.is_dry {
            return Ok(x.new_zeros(dims)?.into());
        } else if call.host(0).is_some() {
            x.new_zeros(dims)?.prepare_write()?;
        }
        if !matches!(self.filter, Filter::Nearest(_)) && dtype != DType::F64 {
            x = x.cast(DType::F32)?;
        }
        for axis in &axes {
            let positions: Vec<f64> = (0..axis.output)
                .map(|at| axis.position(self.coordinates, at).into())
                .collect();
            x = self.resized(&x, axis, &positions)?;
            if self.coordinates == Coordinates::Crop {
                let is_outside: Vec<_> = positions
                    .iter()
                    .map(|it| !(0.0..=(axis.input - 1) as f64).contains(it))
                    .collect();
                let mask_dims = [vec![axis.output], vec![1; x.rank() - 1 - axis.place]].concat();
                x = x.masked_fill(
                    &call.ctx.from_slice(&is_outside, mask_dims)?,
                    self.extrapolation,
                )?;
            }
        }
        Ok(x.cast(dtype)?.into())
    }

    fn role(&self, input: usize) -> Role {
        if input == 0 { Role::Data } else { Role::Host }
    }
}
