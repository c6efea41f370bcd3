//! Elementwise operations, and their gradients.

use demitasse_alloc::Heap;
use demitasse_core::autograd::Backward;
use demitasse_core::device::Kind;
use demitasse_core::{DType, Result, Rng, Tensor};

use super::scene::{
    Comparison, FLOATS, Scene, devices, from_values, identical, values, with_context,
};

type Operation = for<'c> fn(&Tensor<'c>, &Tensor<'c>) -> Result<Tensor<'c>>;

/// Those that both sides round alike.
const EXACT: &[Operation] = &[
    |x, _| x.neg(),
    |x, _| x.abs(),
    |x, _| x.sign(),
    |x, _| x.square(),
    |x, _| x.pow(3),
    |x, _| x.affine(1.5, -0.25),
    |x, _| x.clamp(-0.5, 1.0),
    |x, _| x.clamp(0.0, 1.0),
    |x, _| x.relu(),
    |x, _| x.leaky_relu(0.1),
    |x, _| x.sqrt(),
    |x, _| x.rsqrt(),
    |x, _| x.recip(),
    |x, _| x.floor(),
    |x, _| x.ceil(),
    |x, _| x.round(),
    |x, _| x.add(0.3),
    |x, _| x.sub(0.3),
    |x, _| x.mul(0.3),
    |x, _| x.div(0.3),
    |x, _| 0.3 / x,
    |x, _| x.maximum(0.5),
    |x, _| x.minimum(0.5),
    |a, b| a.add(b),
    |a, b| a.sub(b),
    |a, b| a.mul(b),
    |a, b| a.div(b),
    |a, b| a.maximum(b),
    |a, b| a.minimum(b),
    |a, b| a.remainder(b),
    |a, b| a.floor_divide(b),
    |a, b| a.mul(1e4)?.remainder(b.mul(1e-2)?),
    |x, _| x.remainder(0.5),
    |a, b| a.gt(0)?.where_cond(a, b),
    |a, b| b.lt(0)?.where_cond(a, -0.0),
    |a, b| a.masked_fill(&b.gt(0)?, 2.5),
];

/// Those with elementary functions.
const CLOSE: &[Operation] = &[
    |x, _| x.exp(),
    |x, _| x.log(),
    |x, _| x.log1p(),
    |x, _| x.sin(),
    |x, _| x.cos(),
    |x, _| x.powf(-4.0),
    |x, _| x.pow(2),
    |a, b| a.pow(b),
    |a, b| a.atan2(b),
    |x, _| x.tanh(),
    |x, _| x.sigmoid(),
    |x, _| x.erf(),
    |x, _| x.gelu(),
    |x, _| x.silu(),
    |x, _| x.softplus(),
];

const LONG: &[usize] = &[130, 1025, 8200];

fn maps(cases: usize, roundings: f64) -> Comparison {
    let kinds = |kind| matches!(kind, Kind::Map(_) | Kind::Fill);
    Comparison {
        cases: cases as u64,
        dtypes: FLOATS,
        kinds,
        roundings,
        sums: roundings > 0.0,
    }
}

/// Takes each operation in turn, in each dtype.
fn forward(scene: &mut Scene<'_>, operations: &[Operation]) -> Result {
    scene.special = 0.15;
    let dims = scene.dims(1200, LONG);
    let (a, b) = (scene.broadcast(&dims), scene.broadcast(&dims));
    let result = scene.each(operations)(&scene.tensor(&a)?, &scene.tensor(&b)?)?;
    scene.check(result);
    Ok(())
}

#[test]
fn arithmetic_has_the_same_bits() {
    maps(FLOATS.len() * EXACT.len(), 0.0).run(|scene| forward(scene, EXACT));
}

#[test]
fn dense_rows_of_16_bit_floats_have_the_same_bits() {
    Comparison {
        dtypes: &FLOATS[3..],
        ..maps(12, 0.0)
    }
    .run(|scene| {
        scene.special = 0.15;
        let dims = [3, scene.pick(&[32, 47, 130])];
        let other = &dims[scene.rng.usize(..2)..];
        let (a, b) = (scene.tensor(&dims)?.copy()?, scene.tensor(other)?.copy()?);
        scene.check(a.add(&b)?);
        scene.check(b.sub(&a)?);
        a.mul_assign(&b).map(|()| scene.check(a))
    });
}

#[test]
fn comparisons_agree() {
    macro_rules! three_ways {
        ($($name:ident),*) => { &[$(|a, b| a.round()?.$name(&b.round()?), |a, b| a.$name(b), |x, _| x.$name(0.5)),*] };
    }
    const COMPARISONS: &[Operation] = three_ways!(eq, ne, lt, le, gt, ge);
    maps(FLOATS.len() * COMPARISONS.len(), 0.0).run(|scene| forward(scene, COMPARISONS));
}

#[test]
fn integers_wrap_alike() {
    const ON_INTEGERS: &[Operation] = &[
        |x, _| x.neg(),
        |x, _| x.mul(1 << 25)?.abs(),
        |x, _| x.affine(0x7654_3210, -7),
        |x, _| x.clamp(-50, 9),
        |x, _| x.clamp(9, -50),
        |x, _| x.sub(i32::MIN),
        |a, b| a.add(b),
        |a, b| a.sub(b),
        |a, b| a.mul(i32::MAX)?.square()?.mul(b),
        |a, b| a.maximum(b),
        |a, b| a.minimum(b),
        |a, b| a.bitwise_and(b)?.bitwise_xor(a.bitwise_or(-6)?),
        |a, b| a.eq(b)?.where_cond(a.ne(3)?, b.le(-1)?),
        |a, b| a.lt(b)?.where_cond(a, b.masked_fill(&b.ge(a)?, -1)?),
        |a, _| a.gt(5)?.where_cond(a, i32::MIN),
    ];
    Comparison {
        dtypes: &[DType::I32, DType::I64],
        ..maps(4 * ON_INTEGERS.len(), 0.0)
    }
    .run(|scene| {
        let dims = [scene.pick(&[17, 33, 65]), scene.pick(&[16, 31, 70])];
        let other = scene.broadcast(&dims);
        let result = scene.each(ON_INTEGERS)(&scene.tensor(&dims)?, &scene.tensor(&other)?)?;
        // An f64 could not show the lowest bits.
        scene.check(result.cast(DType::I16)?);
        scene.check(result);
        Ok(())
    });
}

#[test]
fn floats_saturate_at_the_limits_of_each_integer() {
    maps(10, 0.0).run(|scene| {
        let edges = [
            0.0,
            128.0,
            256.0,
            32768.0,
            2147483648.0,
            1e30,
            f64::INFINITY,
            f64::NAN,
        ];
        let near = |edge: f64| {
            [-128.0, -1.5, -1.0, -0.5, 0.0, 0.5, 1.0, 256.0].map(|by| [edge + by, by - edge])
        };
        let values = edges.map(near).concat().concat().repeat(3);
        let x = scene.laid_out(scene.dtype, &[8, 48], &values)?;
        for dtype in [
            DType::I8,
            DType::I16,
            DType::I32,
            DType::I64,
            DType::U8,
            DType::Bool,
        ] {
            scene.check(x.cast(dtype)?);
        }
        scene.check(x.neg()?);
        Ok(())
    });
}

#[test]
fn random_values_have_the_same_bits() {
    maps(60, 0.0).run(|scene| {
        let (dims, rng) = (scene.dims(3000, LONG), &mut Rng::new(scene.rng.u64(..)));
        let x = scene.tensor(&dims)?;
        // Those that are not in C order run the portable kernels, in parts.
        for x in [x.copy()?, x] {
            scene.check(x.dropout(0.3, rng)?);
            match scene.each(&[0, 1, 2]) {
                0 => x.fill_normal(0.25, 3.0, rng)?,
                1 => x.fill_uniform(-1.5, 0.7, rng)?,
                _ => x.fill_uniform(
                    1.0,
                    1.0 + 1e-6 * if x.dtype().size() > 2 { 1.0 } else { 2e4 },
                    rng,
                )?,
            }
            scene.check(x);
        }
        Ok(())
    });
}

#[test]
fn elementary_functions_agree() {
    Comparison {
        sums: false,
        ..maps(FLOATS.len() * CLOSE.len(), 64.0)
    }
    .run(|scene| forward(scene, CLOSE));
}

#[test]
fn gradients_agree() {
    let all = [EXACT, CLOSE].concat();
    Comparison {
        dtypes: &[DType::F32, DType::F64],
        ..maps(2 * all.len(), 16.0)
    }
    .run(|scene| {
        scene.special = 0.15;
        let dims = scene.dims(100, &[130]);
        let (a, b) = (
            scene.tensor(&dims)?.require_grad()?,
            scene.tensor(&dims)?.require_grad()?,
        );
        let result = scene.each(&all)(&a, &b)?;
        for gradient in Backward::of(&result)
            .seed(&scene.tensor(&dims)?)
            .grad([&a, &b])?
        {
            scene.check(gradient);
        }
        Ok(())
    });
}

#[test]
fn writes_in_place_leave_the_gaps_alone() {
    maps(100, 0.0).run(|scene| {
        scene.special = 0.1;
        let dims = scene.dims(1200, LONG);
        let other = scene.broadcast(&dims);
        let (x, other) = (scene.tensor(&dims)?, scene.tensor(&other)?);
        match scene.rng.u8(..5) {
            0 => x.fill(scene.value()),
            1 => x.mul_assign(&other),
            2 => x.mul_assign(&x),
            3 => x.div_assign(1.7),
            _ => x.add_over_sqrt(
                &other,
                &scene.tensor(&dims)?,
                -0.1,
                scene.pick(&[0.0, 0.9]),
                1e-3,
            ),
        }
    });
}

#[test]
fn contiguous_operands_of_every_short_length() {
    let all = [EXACT, CLOSE].concat();
    for cpu in devices() {
        with_context(&cpu, &Heap, |ctx| -> Result {
            let waves: Vec<_> = (0..80).map(|i| 3.0 * f64::from(i).sin()).collect();
            for (place, operation) in all.iter().enumerate() {
                let x = from_values(ctx, FLOATS[1 + place % 2], &waves)?;
                // Operands that lie backwards take the general way.
                let (a, b) = (x.slice(0, ..40)?, x.slice(0, 40..)?);
                let expected = values(&operation(&a.flip(0)?, &b.flip(0)?)?.flip(0)?);
                for len in 1..=40 {
                    let short = operation(&a.slice(0, ..len)?, &b.slice(0, ..len)?)?;
                    let mut pairs = values(&short).into_iter().zip(&expected);
                    assert!(pairs.all(|(x, &y)| identical(x, y)), "{place} on {len}");
                }
            }
            Ok(())
        })
        .unwrap();
    }
}

#[test]
fn casts_between_all_dtypes_agree() {
    Comparison {
        dtypes: DType::ALL,
        kinds: |kind| matches!(kind, Kind::Map(_) | Kind::Copy),
        ..maps(100, 0.0)
    }
    .run(|scene| {
        scene.special = 0.1;
        let dims = scene.dims(1200, LONG);
        let x = scene.tensor(&dims)?;
        scene.check(x.cast(scene.each(DType::ALL))?);
        scene.check(x.copy()?);
        Ok(())
    });
}
