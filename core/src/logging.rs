//! `defmt` logs things as `Display` shows them, with none of `core::fmt`'s code.

#![forbid(unsafe_code)]

use defmt::{Format, Formatter, write};

use crate::pattern::Pattern;
use crate::{DType, DeviceId, Error, Tensor, TensorMeta};

impl Format for Error {
    fn format(&self, f: Formatter<'_>) {
        self.write_with(&mut |text| {
            if !text.is_empty() {
                write!(f, "{=str}", text);
            }
        });
    }
}

impl Format for Pattern {
    fn format(&self, f: Formatter<'_>) {
        write!(f, "{}/{}", self.dims(), self.strides());
        if self.offset() != 0 {
            write!(f, " at {=usize}", self.offset());
        }
    }
}

impl Format for DType {
    fn format(&self, f: Formatter<'_>) {
        write!(f, "{=str}", self.name());
    }
}

impl Format for DeviceId {
    fn format(&self, f: Formatter<'_>) {
        write!(f, "device {=usize}", self.index());
    }
}

impl Format for TensorMeta {
    fn format(&self, f: Formatter<'_>) {
        write!(f, "{} {} on {}", self.dtype, self.pattern, self.device);
    }
}

/// Logs its meta, and not its values.
impl Format for Tensor<'_> {
    fn format(&self, f: Formatter<'_>) {
        self.meta().format(f);
    }
}
