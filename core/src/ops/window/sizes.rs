//! What convolution and pooling share: their numbers for each axis, and the dims of their output.

use crate::pattern::{MAX_AXES, Pattern};
use crate::{Result, error};

/// A number for each of `N` spatial axes: an array, or one `usize` for all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PerAxis<const N: usize>(pub [usize; N]);

impl<const N: usize> From<usize> for PerAxis<N> {
    fn from(number: usize) -> Self {
        Self([number; N])
    }
}

impl<const N: usize> From<[usize; N]> for PerAxis<N> {
    fn from(numbers: [usize; N]) -> Self {
        Self(numbers)
    }
}

/// Windows on the last one or two axes of a tensor, with one number for each in every field.
pub(super) struct Windows<'a> {
    pub kernel: &'a [usize],
    pub stride: &'a [usize],
    pub padding: &'a [usize],
    pub dilation: &'a [usize],
}

/// An option as the `[height, width]` that the tape keeps. `least` is also the height's value where
/// there is no such axis.
pub(super) fn pair(name: &str, numbers: &[usize], least: u32) -> Result<[u32; 2]> {
    let mut pair = [least; 2];
    for (word, &number) in pair.iter_mut().rev().zip(numbers.iter().rev()) {
        let Some(number) = u32::try_from(number).ok().filter(|&number| number >= least) else {
            return Err(error!(
                Argument,
                "{} {} must be at least {} and below 2^32", name, numbers, least as usize
            ));
        };
        *word = number;
    }
    Ok(pair)
}

#[inline(always)]
fn check_rank(input: &Pattern, axes: usize) -> Result {
    if input.rank() != axes + 1 && input.rank() != axes + 2 {
        return Err(error!(
            Shape,
            "the input {} must have {} axes, or {} with no batch",
            input.dims(),
            axes + 2,
            axes + 1
        ));
    }
    Ok(())
}

/// The last `N` dims of an input that has channels, and perhaps a batch, before them.
pub(super) fn spatial_dims<const N: usize>(input: &Pattern) -> Result<[usize; N]> {
    check_rank(input, N)?;
    Ok(core::array::from_fn(|axis| {
        input.padded_dims()[MAX_AXES - N + axis]
    }))
}

/// A contiguous pattern like such an input, with this size and perhaps these channels.
pub(super) fn with_spatial_dims<const N: usize>(
    input: &Pattern,
    channels: Option<usize>,
    size: &[usize; N],
) -> Result<Pattern> {
    let mut dims = *input.padded_dims();
    dims[MAX_AXES - N..].copy_from_slice(size);
    if let Some(channels) = channels {
        dims[MAX_AXES - N - 1] = channels;
    }
    Pattern::contiguous(&dims[MAX_AXES - input.rank()..])
}

impl Windows<'_> {
    /// The pattern of the output, which has as many channels as the input unless they are given.
    /// The numbers have passed [`pair`].
    pub fn output(&self, input: &Pattern, channels: Option<usize>) -> Result<Pattern> {
        check_rank(input, self.kernel.len())?;
        let mut dims = *input.padded_dims();
        let mut from_right = dims.iter_mut().rev();
        let windows = self.kernel.iter().zip(self.dilation).zip(self.stride);
        for ((((&kernel, &dilation), &stride), &padding), dim) in
            windows.zip(self.padding).rev().zip(&mut from_right)
        {
            let padded = padding.saturating_mul(2).saturating_add(*dim);
            if padded > isize::MAX as usize {
                return Err(error!(
                    Overflow,
                    "{} with padding {} overflows",
                    input.dims(),
                    self.padding
                ));
            }
            let Some(room) = (padded - 1).checked_sub((kernel - 1).saturating_mul(dilation)) else {
                return Err(self.too_large(input));
            };
            *dim = room / stride.max(1) + 1;
        }
        if let (Some(dim), Some(channels)) = (from_right.next(), channels) {
            *dim = channels;
        }
        Pattern::contiguous_padded(&dims, input.rank())
    }

    #[cold]
    fn too_large(&self, input: &Pattern) -> crate::Error {
        let is_plain = self.padding.iter().all(|&padding| padding == 0)
            && self.dilation.iter().all(|&dilation| dilation == 1);
        if is_plain {
            return error!(
                Shape,
                "kernel {} is larger than the input {}",
                self.kernel,
                input.dims()
            );
        }
        error!(
            Shape,
            "kernel {} at dilation {} is larger than the input {} with padding {}",
            self.kernel,
            self.dilation,
            input.dims(),
            self.padding
        )
    }
}
