//! Operators that change the size of images, whose channels are last.

use demitasse_core::{Coordinates, InterpolateOptions, Interpolation};

use super::lowering::Lowering;
use crate::error::Result;
use crate::limits;
use crate::operator::{Call, Operator, Outputs, Role};
use crate::ops::{Layout, data_then_options};

/// Reads the options `align_corners` and, in the field after it, `half_pixel_centers`.
fn resize(op: &mut Lowering<'_, '_>, (options, field): (u8, usize), is_linear: bool) -> Result {
    let options = op.options(options)?;
    let coordinates = match (options.get(field)?, options.get(field + 1)?) {
        (false, false) => Coordinates::Asymmetric,
        (false, true) => Coordinates::HalfPixel,
        (true, false) => Coordinates::AlignCorners,
        (true, true) => return Err(fault!(Unsupported, "align_corners with half_pixel_centers")),
    };
    op.direct(
        Resize {
            is_linear,
            coordinates,
        },
        2,
    )
}

pub(super) fn resize_bilinear(op: &mut Lowering<'_, '_>) -> Result {
    resize(op, (15, 2), true)
}

pub(super) fn resize_nearest_neighbor(op: &mut Lowering<'_, '_>) -> Result {
    resize(op, (74, 0), false)
}

/// `[x, size]`.
#[derive(Debug)]
struct Resize {
    is_linear: bool,
    coordinates: Coordinates,
}

impl Operator for Resize {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        let (dims, size) = (call.dims(0)?, limits::dims(&call.ints(1)?)?);
        let (&[batch, _, _, channels], &[height, width]) = (dims, &size[..]) else {
            return Err(fault!(Shape, "{dims:?} cannot be resized to {size:?}"));
        };
        limits::numel(&[batch, height, width, channels])?;
        let (size, coordinates) = ([height, width], self.coordinates);
        if call.quantization.is_some() {
            let x = call.quantized(0)?;
            let resize = if self.is_linear {
                x.resize_bilinear(size, coordinates)
            } else {
                x.resize_nearest(size, coordinates)
            };
            return Ok(resize?.into());
        }
        let mode = match (self.is_linear, coordinates) {
            (true, _) => Interpolation::Linear,
            (false, Coordinates::Asymmetric) => Interpolation::Nearest,
            (false, _) => Interpolation::NearestExact,
        };
        let options = InterpolateOptions::size(size)
            .mode(mode)
            .coordinates(coordinates);
        Ok(Layout::ChannelsLast
            .apply(&call.tensor(0)?, |x| Ok(x.interpolate(options)?))?
            .into())
    }

    fn role(&self, input: usize) -> Role {
        data_then_options(input)
    }
}

/// `options` is the type of those of `SPACE_TO_DEPTH` or of `DEPTH_TO_SPACE`.
pub(super) fn depth(op: &mut Lowering<'_, '_>, options: u8, to_space: bool) -> Result {
    match op.options(options)?.get::<i32>(0)? {
        block @ 1.. => op.direct(
            Depth {
                block: block as usize,
                to_space,
            },
            1,
        ),
        block => Err(fault!(Unsupported, "a block size of {block}")),
    }
}

/// `[x]`. It moves square blocks of pixels into the channels, or back.
#[derive(Debug)]
struct Depth {
    block: usize,
    to_space: bool,
}

impl Operator for Depth {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        let (dims, side) = (call.dims(0)?, self.block);
        let area = side.saturating_mul(side);
        let (split, result) = match (dims, self.to_space) {
            (&[n, h, w, c], true) if c.is_multiple_of(area) => (
                [n, h, w, side, side, c / area],
                [n, h * side, w * side, c / area],
            ),
            (&[n, h, w, c], false) if h.is_multiple_of(side) && w.is_multiple_of(side) => (
                [n, h / side, side, w / side, side, c],
                [n, h / side, w / side, c.saturating_mul(area)],
            ),
            _ => {
                return Err(fault!(
                    Shape,
                    "{dims:?} does not divide into blocks of {side}"
                ));
            }
        };
        Ok(call
            .rearrange(|x| x.reshape(split)?.transpose(2, 3)?.reshape(result))?
            .into())
    }
}

/// The inputs `[x, block, margins]` of the two operators below. A sequence counts as an image of
/// width 1.
struct Blocks {
    image: [usize; 4],
    block: [usize; 2],
    /// `[before, after]` for the height and the width.
    margins: [[usize; 2]; 2],
    is_sequence: bool,
}

impl Blocks {
    fn of(call: &Call<'_, '_>) -> Result<Self> {
        let (dims, block, margins) = (
            call.dims(0)?,
            limits::dims(&call.ints(1)?)?,
            limits::dims(&call.ints(2)?)?,
        );
        let (image, block, margins) = match (dims, &block[..], &margins[..]) {
            (&[n, h, c], &[rows @ 1..=usize::MAX], &[a, b]) => {
                ([n, h, 1, c], [rows, 1], [[a, b], [0; 2]])
            }
            (&[n, h, w, c], &[rows, columns], &[a, b, l, r]) if rows * columns > 0 => {
                ([n, h, w, c], [rows, columns], [[a, b], [l, r]])
            }
            _ => {
                return Err(fault!(
                    Shape,
                    "blocks of {block:?} with the margins {margins:?} do not fit {dims:?}"
                ));
            }
        };
        Ok(Self {
            image,
            block,
            margins,
            is_sequence: dims.len() == 3,
        })
    }

    fn result(&self, [n, h, w, c]: [usize; 4]) -> Result<Vec<usize>> {
        let dims = if self.is_sequence {
            vec![n, h, c]
        } else {
            vec![n, h, w, c]
        };
        limits::numel(&dims).map(|_| dims)
    }
}

/// `[x, block, padding]`. Each place in a block becomes an image of the batch, so that a plain
/// convolution does the work of a dilated one.
#[derive(Debug)]
pub(super) struct SpaceToBatch;

impl Operator for SpaceToBatch {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        let blocks = Blocks::of(call)?;
        let ([n, h, w, c], [rows, columns], [vertical, horizontal]) =
            (blocks.image, blocks.block, blocks.margins);
        let (h, w) = (
            h + vertical[0] + vertical[1],
            w + horizontal[0] + horizontal[1],
        );
        ensure!(
            h.is_multiple_of(rows) && w.is_multiple_of(columns),
            Shape,
            "an image of {h} by {w} does not divide into blocks of {rows} by {columns}"
        );
        let result = blocks.result([n * rows * columns, h / rows, w / columns, c])?;
        let amounts = [vertical, horizontal, [0; 2]].map(|sides| sides.map(|it| it as isize));
        let zero = call.quantization.map_or(0, |it| i32::from(it.zero_point));
        let moved = call.rearrange(|x| {
            let padded = x.reshape(blocks.image)?.pad_constant(amounts, zero)?;
            let split = padded.reshape([n, h / rows, rows, w / columns, columns, c])?;
            split.permute([2, 4, 0, 1, 3, 5])?.reshape(&result)
        });
        Ok(moved?.into())
    }

    fn role(&self, input: usize) -> Role {
        data_then_options(input)
    }
}

/// `[x, block, crops]`. It undoes [`SpaceToBatch`].
#[derive(Debug)]
pub(super) struct BatchToSpace;

impl Operator for BatchToSpace {
    fn run<'c>(&self, call: &Call<'_, 'c>) -> Result<Outputs<'c>> {
        let blocks = Blocks::of(call)?;
        let ([all, h, w, c], [rows, columns], [vertical, horizontal]) =
            (blocks.image, blocks.block, blocks.margins);
        ensure!(
            all.is_multiple_of(rows * columns),
            Shape,
            "a batch of {all} does not divide into blocks of {rows} by {columns}"
        );
        let n = all / (rows * columns);
        let height = (h * rows).saturating_sub(vertical[0] + vertical[1]);
        let width = (w * columns).saturating_sub(horizontal[0] + horizontal[1]);
        let result = blocks.result([n, height, width, c])?;
        let moved = call.rearrange(|x| {
            let interleaved = x
                .reshape([rows, columns, n, h, w, c])?
                .permute([2, 3, 0, 4, 1, 5])?;
            let whole = interleaved.reshape([n, h * rows, w * columns, c])?;
            whole
                .narrow(1, vertical[0], height)?
                .narrow(2, horizontal[0], width)?
                .reshape(&result)
        });
        Ok(moved?.into())
    }

    fn role(&self, input: usize) -> Role {
        data_then_options(input)
    }
}
