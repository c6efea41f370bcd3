//! ELU on int8 levels, which `demitasse-kernels` lacks.

use demitasse_kernels::int8::Unary;

use crate::device::LevelsParams;

/// TFLite Micro computes this one in float, so it needs a library's exponential.
#[derive(Debug)]
pub struct Elu(pub LevelsParams);

impl Unary for Elu {
    fn level(&self, level: i8) -> i8 {
        let LevelsParams { input, output, .. } = self.0;
        let real = match input.real(level) {
            // Not `expm1f`: the exponential is rounded to f32 first, as there.
            below if below < 0.0 => libm::exp(below.into()) as f32 - 1.0,
            real => real,
        };
        output.level_at(libm::roundf(real * (1.0 / output.scale)) as i32)
    }
}
