//! Micro-kernels that draw random values, with the bits of the portable kernels. They are scalar code
//! without branches, which the compiler vectorises.

use std::f64::consts::{FRAC_PI_2, TAU};

use demitasse_core::device::{Map, MapParams};
use demitasse_core::{DType, Element, Rng};

use crate::vector::{Float, Vector};

/// Writes the values at `len` places, from `first` on. For dropout they are the factors.
pub(crate) type RandomKernel<T> = unsafe fn(to: *mut T, MapParams, first: usize, len: usize);

pub(super) fn kernel<V: Vector>(map: Map) -> Option<RandomKernel<V::Scalar>> {
    macro_rules! draw {
        ($name:ident: |$bits:ident, $params:pat_param, $scalars:pat_param| $value:expr) => {
            Some(|to, params, first, len| {
                let ($params, $scalars) = (params, params.scalars::<V::Scalar, 2>());
                vectorized!(V, $name: for i in 0..len {
                    let $bits = Rng::bits_at(params.key(), (first + i) as u64);
                    to.add(i).write($value);
                })
            })
        };
    }
    match map {
        Map::Uniform => draw!(Uniform: |bits, _, [low, high]| uniform(bits, low, high)),
        Map::Normal if V::Scalar::DTYPE == DType::F32 => draw!(Normal: |bits, _, [mean, std]| {
            let [radius, cosine] = polar(bits);
            mean + std * V::Scalar::from_f64(radius.into()) * V::Scalar::from_f64(cosine.into())
        }),
        Map::Dropout => draw!(Dropout: |bits, params, [scale, _]| {
            if ((bits >> 32) as u32) < params.drop_threshold() { V::Scalar::ZERO } else { scale }
        }),
        _ => None,
    }
}

#[inline(always)]
fn uniform<T: Float>(bits: u64, low: T, high: T) -> T {
    let unit = T::from_f64(match T::DTYPE {
        DType::F64 => (bits >> 11) as f64 * (f64::EPSILON / 2.0),
        _ => ((bits >> 40) as i32 as f32 * (f32::EPSILON / 2.0)).into(),
    });
    let value = low + unit * (high - low);
    if value < high { value } else { low }
}

/// The two factors of Box and Muller's normal value.
#[inline(always)]
fn polar(bits: u64) -> [f32; 2] {
    const UNIT: f32 = 1.0 / (1u64 << 32) as f32;
    let (u, v) = (
        ((bits >> 32) as u32 | 1) as f32 * UNIT,
        bits as u32 as f32 * UNIT,
    );
    [(-2.0 * ln(u)).sqrt(), cos(TAU as f32 * v)]
}

// The portable kernel calls the crate `libm`. To round as that does, the next two have the
// coefficients and the order of operations that it takes from FreeBSD's maths library.

/// For a positive, normal `x`.
#[inline(always)]
fn ln(x: f32) -> f32 {
    const ROOT_OF_HALF: i32 = 0x3F35_04F3;
    const LN_2: [f32; 2] = [f32::from_bits(0x3F31_7180), f32::from_bits(0x3717_F7D1)];
    const TERMS: [f32; 4] = [0.666_666_6, 0.400_009_72, 0.284_987_87, 0.242_790_79];
    // `x` is `2^exponent·(1 + f)`, with `1 + f` between √½ and √2.
    let excess = x.to_bits() as i32 - ROOT_OF_HALF;
    let exponent = (excess >> 23) as f32;
    let f = f32::from_bits(((excess & 0x7F_FFFF) + ROOT_OF_HALF) as u32) - 1.0;
    let (s, half_square) = (f / (2.0 + f), 0.5 * f * f);
    let (s2, s4) = (s * s, (s * s) * (s * s));
    let series = s2 * (TERMS[0] + s4 * TERMS[2]) + s4 * (TERMS[1] + s4 * TERMS[3]);
    s * (half_square + series) + exponent * LN_2[1] - half_square + f + exponent * LN_2[0]
}

/// For an angle from 0 to 2π.
#[inline(always)]
fn cos(x: f32) -> f32 {
    /// The bits of the greatest angles that are nearest to 0, 1, 2 and 3 right angles.
    const ENDS: [i32; 4] = [0x3F49_0FDA, 0x4016_CBE3, 0x407B_53D1, 0x40AF_EDDF];
    const COS: [f64; 4] = [
        -0.499999997251031,
        0.04166662332373906,
        -0.001388676377460993,
        2.439044879627741e-5,
    ];
    const SIN: [f64; 4] = [
        -0.16666666641626524,
        0.008333329385889463,
        -0.00019839334836096632,
        2.718311493989822e-6,
    ];
    let is_past = |end: usize| i32::from(x.to_bits() as i32 > ENDS[end]);
    let quarters = is_past(0) + is_past(1) + is_past(2) + is_past(3);
    let r = f64::from(x) - f64::from(quarters) * FRAC_PI_2;
    let (r2, r3, r4) = (r * r, r * r * r, (r * r) * (r * r));
    let cosine = (1.0 + r2 * COS[0] + r4 * COS[1] + r4 * r2 * (COS[2] + r2 * COS[3])) as f32;
    let sine = (r + r3 * (SIN[0] + r2 * SIN[1]) + r3 * r4 * (SIN[2] + r2 * SIN[3])) as f32;
    let value = if quarters & 1 == 0 { cosine } else { sine };
    if (quarters + 1) & 2 == 0 {
        value
    } else {
        -value
    }
}

#[cfg(test)]
mod tests {
    use std::f32::consts::{FRAC_PI_4, TAU};

    use crate::tests::effort;

    /// Floats all over a range. With enough effort, every one.
    fn sweep(least: f32, most: f32) -> impl Iterator<Item = u32> {
        let step = (2003 / effort()).max(1);
        (least.to_bits()..=most.to_bits()).rev().step_by(step)
    }

    #[test]
    fn logarithms_and_cosines_have_the_bits_of_libm() {
        let least = 0.5f32.powi(32);
        for x in sweep(least, 1.0).map(f32::from_bits) {
            assert_eq!(super::ln(x).to_bits(), libm::logf(x).to_bits(), "{x:e}");
        }
        let eighths = (1..8).map(|eighths| (eighths as f32 * FRAC_PI_4).to_bits());
        let edges = eighths.flat_map(|edge| edge - 4..edge + 4).chain([0]);
        for x in sweep(least, TAU).chain(edges).map(f32::from_bits) {
            assert_eq!(super::cos(x).to_bits(), libm::cosf(x).to_bits(), "{x:e}");
        }
    }
}
