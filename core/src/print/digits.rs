//! The text of single elements, by NumPy's choice of digits, notation and padding.

use core::fmt::{self, Write};

use crate::Result;
use crate::meta::{DType, Element, Scalar};
use crate::ops::rounded;

/// Decimals that are printed at most, unless a precision is given.
const DEFAULT_DECIMALS: usize = 8;
/// A greater precision counts as this, so that an element fits a [`Text`].
const MOST_DECIMALS: usize = 48;
/// Any smaller magnitude but zero is printed with an exponent.
const LEAST_PLAIN: f64 = 1e-4;
/// So are all values, if their magnitudes differ by a greater factor.
const WIDEST_PLAIN_RATIO: f64 = 1000.0;

/// The text of one element, on the stack.
type Text = heapless::String<64>;

/// Formats into a [`Text`], which any element fits.
pub(super) fn formatted(arguments: fmt::Arguments<'_>) -> Text {
    let mut text = Text::new();
    let written = text.write_fmt(arguments);
    debug_assert!(written.is_ok(), "an element's text is bounded");
    text
}

/// The digits before and after the point, and the exponent, which is 0 if there is none.
fn parts(number: &str) -> (&str, &str, i32) {
    let (digits, exponent) = number.split_once('e').unwrap_or((number, ""));
    let (whole, decimals) = digits.split_once('.').unwrap_or((digits, ""));
    (whole, decimals, exponent.parse().unwrap_or(0))
}

/// Shows its argument every element that is to be printed.
pub(super) trait Elements: Fn(&mut dyn FnMut(Scalar)) -> Result {}
impl<F: Fn(&mut dyn FnMut(Scalar)) -> Result> Elements for F {}

/// The format that all the elements of a tensor share, so that they line up.
pub(super) struct Column {
    dtype: DType,
    precision: Option<usize>,
    is_scientific: bool,
    /// The widths of what comes before the point, after it, and after the exponent's sign.
    whole: usize,
    decimals: usize,
    exponent: usize,
}

impl Column {
    pub fn fitting(
        dtype: DType,
        precision: Option<usize>,
        elements: impl Elements,
    ) -> Result<Self> {
        let mut column = Self {
            dtype,
            precision: precision.map(|precision| precision.min(MOST_DECIMALS)),
            is_scientific: dtype.is_float() && needs_exponents(dtype, &elements)?,
            whole: 0,
            decimals: 0,
            exponent: 2,
        };
        let mut widest_word = 0;
        elements(&mut |value| match value {
            Scalar::Float(float) if float.is_finite() => column.make_room_for(float),
            other => widest_word = widest_word.max(column.word(other).len()),
        })?;
        column.whole += widest_word.saturating_sub(column.width());
        Ok(column)
    }

    fn make_room_for(&mut self, value: f64) {
        let text = self.digits(value, 0);
        let (whole, decimals, exponent) = parts(&text);
        let needed = self
            .precision
            .unwrap_or(decimals.trim_end_matches('0').len());
        self.whole = self.whole.max(whole.len());
        self.decimals = self.decimals.max(needed);
        self.exponent = self.exponent.max(if exponent.abs() < 100 { 2 } else { 3 });
    }

    fn width(&self) -> usize {
        match (self.dtype.is_float(), self.is_scientific) {
            (false, _) => self.whole,
            (true, false) => self.whole + ".".len() + self.decimals,
            (true, true) => self.whole + ".".len() + self.decimals + "e+".len() + self.exponent,
        }
    }

    /// An element, padded to the common width.
    pub fn format(&self, value: Scalar) -> Text {
        let float = match value {
            Scalar::Float(float) if float.is_finite() => float,
            other => return formatted(format_args!("{:>1$}", &*self.word(other), self.width())),
        };
        let (left, right) = (self.whole, self.decimals);
        let text = self.digits(float, if self.is_scientific { right } else { 0 });
        let (whole, mut decimals, exponent) = parts(&text);
        if self.precision.is_none() {
            decimals = decimals.trim_end_matches('0');
        }
        if self.is_scientific {
            let signed = self.exponent + 1;
            formatted(format_args!(
                "{whole:>left$}.{decimals:0<right$}e{exponent:+0signed$}"
            ))
        } else {
            formatted(format_args!("{whole:>left$}.{decimals:<right$}"))
        }
    }

    /// The text of anything but a finite float.
    fn word(&self, value: Scalar) -> Text {
        match value {
            Scalar::Int(0) if self.dtype == DType::Bool => formatted(format_args!("False")),
            Scalar::Int(_) if self.dtype == DType::Bool => formatted(format_args!(" True")),
            Scalar::Int(int) => formatted(format_args!("{int}")),
            Scalar::Float(float) if float.is_nan() => formatted(format_args!("nan")),
            Scalar::Float(infinity) => formatted(format_args!("{infinity}")),
        }
    }

    /// The fewest digits that name the value, unless its decimals must be cut or made `at_least`.
    fn digits(&self, value: f64, at_least: usize) -> Text {
        let exactly = |decimals| with_decimals(value, decimals, self.is_scientific);
        if let Some(precision) = self.precision {
            return exactly(precision);
        }
        let text = shortest(value, self.dtype, self.is_scientific);
        match parts(&text).1.len() {
            decimals if decimals > DEFAULT_DECIMALS => exactly(DEFAULT_DECIMALS),
            decimals if decimals < at_least => exactly(at_least),
            _ => text,
        }
    }
}

fn needs_exponents(dtype: DType, elements: &impl Elements) -> Result<bool> {
    let (mut least, mut greatest) = (f64::INFINITY, 0.0f64);
    elements(&mut |value| {
        let magnitude = f64::from_scalar(value).abs();
        if magnitude.is_finite() && magnitude != 0.0 {
            (least, greatest) = (least.min(magnitude), greatest.max(magnitude));
        }
    })?;
    Ok(greatest >= plain_limit(dtype).min(1e8)
        || least < nearest(dtype, LEAST_PLAIN)
        || nearest(dtype, greatest / least) > WIDEST_PLAIN_RATIO)
}

/// From here on a whole number has more digits than the dtype keeps.
fn plain_limit(dtype: DType) -> f64 {
    match dtype {
        DType::F64 => 1e16,
        DType::F32 => 1e6,
        _ => 1e3,
    }
}

fn nearest(dtype: DType, value: f64) -> f64 {
    f64::from_scalar(rounded(dtype, value.into()))
}

/// A magnitude that stands alone, with all the digits that name it.
pub(super) fn lone_float(value: f64, dtype: DType) -> Text {
    if value.is_infinite() {
        return formatted(format_args!("inf"));
    }
    let is_scientific = value != 0.0 && !(LEAST_PLAIN..plain_limit(dtype)).contains(&value);
    match parts(&shortest(value, dtype, is_scientific)) {
        (whole, "", exponent) if is_scientific => formatted(format_args!("{whole}e{exponent:+03}")),
        (whole, decimals, exponent) if is_scientific => {
            formatted(format_args!("{whole}.{decimals}e{exponent:+03}"))
        }
        (whole, decimals, _) => formatted(format_args!("{whole}.{decimals:0<1}")),
    }
}

fn with_decimals(value: f64, decimals: usize, is_scientific: bool) -> Text {
    match is_scientific {
        true => formatted(format_args!("{value:.decimals$e}")),
        false => formatted(format_args!("{value:.decimals$}")),
    }
}

/// The fewest digits that tell a finite value from its neighbours in `dtype`. Rust's own choice
/// is only a bound: it knows no 16-bit floats, and rounds a tie up where NumPy rounds it to even.
fn shortest(value: f64, dtype: DType, is_scientific: bool) -> Text {
    let bound = match is_scientific {
        true => formatted(format_args!("{value:e}")),
        false => formatted(format_args!("{value}")),
    };
    // A power of two is nearer to its neighbour below, so digits a little above may be fewer.
    let above = value + value * epsilon(dtype) / 8.0;
    (0..=parts(&bound).1.len())
        .flat_map(|decimals| [value, above].map(|aim| with_decimals(aim, decimals, is_scientific)))
        .find(|text| text.parse().is_ok_and(|read| nearest(dtype, read) == value))
        .unwrap_or(bound)
}

/// The gap between 1 and the next value.
fn epsilon(dtype: DType) -> f64 {
    match dtype {
        DType::BF16 => 1.0 / 128.0,
        DType::F16 => 1.0 / 1024.0,
        DType::F32 => f32::EPSILON.into(),
        _ => f64::EPSILON,
    }
}
