//! Printing a tensor's values as NumPy does, with no heap.

#![forbid(unsafe_code)]

mod digits;

use core::fmt::{self, Write};

use crate::meta::{DType, Scalar};
use crate::pattern::MAX_AXES;
use crate::{Result, Tensor};
use digits::{Column, formatted, lone_float};

const LINE_WIDTH: usize = 75;
/// A tensor of more elements shows only both ends of its long axes.
const MOST_SHOWN: usize = 1000;
const SHOWN_AT_EACH_END: usize = 3;

/// Prints what NumPy's `str` prints for an array. `{:.3}` gives floats exactly three decimals. A
/// tensor that cannot be read prints the error, in angle brackets.
///
/// ```
/// # let ctx = demitasse::context();
/// let x = ctx.from_slice(&[0.5f32, -1.0, 20.0, 0.25], [2, 2])?;
/// assert_eq!(x.to_string(), "[[ 0.5  -1.  ]\n [20.    0.25]]");
/// assert_eq!(format!("{:.1}", x.select(0, 0)?), "[ 0.5 -1.0]");
/// # Ok::<(), demitasse::Error>(())
/// ```
impl fmt::Display for Tensor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let printed = match self.rank() {
            0 => self
                .get_scalar([])
                .map(|value| lone(value, self.dtype(), f)),
            _ => Column::fitting(self.dtype(), f.precision(), |visit| {
                self.for_each_shown(0, &mut [0; MAX_AXES], visit)
            })
            .map(|column| {
                Page {
                    tensor: self,
                    column,
                    out: f,
                }
                .block(0, &mut [0; MAX_AXES])
            }),
        };
        printed.unwrap_or_else(|error| write!(f, "<{}>", error.during(&"print")))
    }
}

/// A tensor with no axes prints as a number, which honours the formatter's width.
fn lone(value: Scalar, dtype: DType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    match value {
        Scalar::Int(truth) if dtype == DType::Bool => {
            f.pad_integral(true, "", if truth == 0 { "False" } else { "True" })
        }
        Scalar::Int(int) => fmt::Display::fmt(&int, f),
        Scalar::Float(float) if float.is_nan() => f.pad_integral(true, "", "nan"),
        Scalar::Float(float) if f.precision().is_some() => fmt::Display::fmt(&float, f),
        Scalar::Float(float) => f.pad_integral(
            float.is_sign_positive(),
            "",
            &lone_float(float.abs(), dtype),
        ),
    }
}

impl Tensor<'_> {
    /// The indexes of an axis that are printed, with `None` for an ellipsis.
    fn shown(&self, axis: usize) -> impl Iterator<Item = Option<usize>> + use<> {
        let dim = self.dims()[axis];
        let is_elided = self.numel() > MOST_SHOWN && dim > 2 * SHOWN_AT_EACH_END;
        let (head, tail) = if is_elided {
            (SHOWN_AT_EACH_END, dim - SHOWN_AT_EACH_END)
        } else {
            (dim, dim)
        };
        (0..head)
            .map(Some)
            .chain(is_elided.then_some(None))
            .chain((tail..dim).map(Some))
    }

    fn for_each_shown(
        &self,
        axis: usize,
        index: &mut [usize; MAX_AXES],
        visit: &mut dyn FnMut(Scalar),
    ) -> Result {
        if axis == self.rank() {
            return self.get_scalar(&index[..axis]).map(visit);
        }
        self.shown(axis).flatten().try_for_each(|place| {
            index[axis] = place;
            self.for_each_shown(axis + 1, index, visit)
        })
    }
}

struct Page<'a, 'c> {
    tensor: &'a Tensor<'c>,
    column: Column,
    out: &'a mut dyn Write,
}

impl Page<'_, '_> {
    /// Prints the axes from `axis` on, at `index` of those before.
    fn block(&mut self, axis: usize, index: &mut [usize; MAX_AXES]) -> fmt::Result {
        let inner_axes = self.tensor.rank() - axis - 1;
        self.out.write_char('[')?;
        if inner_axes == 0 {
            self.row(axis, index)?;
        } else {
            for (count, place) in self.tensor.shown(axis).enumerate() {
                if count > 0 {
                    write!(
                        self.out,
                        "{:\n<inner_axes$}{:indent$}",
                        "",
                        "",
                        indent = axis + 1
                    )?;
                }
                match place {
                    Some(place) => {
                        index[axis] = place;
                        self.block(axis + 1, index)?;
                    }
                    None => self.out.write_str("...")?,
                }
            }
        }
        self.out.write_char(']')
    }

    fn row(&mut self, axis: usize, index: &mut [usize; MAX_AXES]) -> fmt::Result {
        // Each axis has a bracket at both ends of the line.
        let brackets = axis + 1;
        // Spaces after a word are held back, because a line does not end with any.
        let (mut used, mut spaces) = (brackets, 0);
        for place in self.tensor.shown(axis) {
            let word = match place {
                Some(place) => {
                    index[axis] = place;
                    match self.tensor.get_scalar(&index[..=axis]) {
                        Ok(value) => self.column.format(value),
                        // Only the writer itself could have spoilt the tensor since it was measured.
                        Err(_) => formatted(format_args!("?")),
                    }
                }
                None => formatted(format_args!("...")),
            };
            if used > brackets {
                (used, spaces) = (used + 1, spaces + 1);
                if used + word.len() > LINE_WIDTH - brackets {
                    self.out.write_char('\n')?;
                    (used, spaces) = (brackets, brackets);
                }
            }
            let ink = word.trim_ascii_end();
            write!(self.out, "{:spaces$}{ink}", "")?;
            (used, spaces) = (used + word.len(), word.len() - ink.len());
        }
        write!(self.out, "{:spaces$}", "")
    }
}
