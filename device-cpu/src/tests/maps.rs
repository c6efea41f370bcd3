//! Elementwise operations, and their gradients.

use demitasse_alloc::Heap;
use demitasse_core::autograd::Backward;
use demitasse_core::device::Kind;
use demitasse_core::{DType, Result, Tensor};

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
];

/// Those with elementary functions, or with a choice between zeros.
const CLOSE: &[Operation] = &[
    |x, _| x.exp(),
    |x, _| x.log(),
    |x, _| x.log1p(),
    |x, _| x.sin(),
    |x, _| x.cos(),
    |x, _| x.powf(-4.0),
    |a, b| a.pow(b),
    |x, _| x.tanh(),
    |x, _| x.sigmoid(),
    |x, _| x.erf(),
    |x, _| x.gelu(),
    |x, _| x.silu(),
    |x, _| x.softplus(),
    |a, b| a.maximum(b),
    |a, b| a.minimum(b),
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
fn comparisons_agree() {
    macro_rules! three_ways {
        ($($name:ident),*) => { &[$(|a, b| a.round()?.$name(&b.round()?), |a, b| a.$name(b), |x, _| x.$name(0.5)),*] };
    }
    const COMPARISONS: &[Operation] = three_ways!(eq, ne, lt, le, gt, ge);
    maps(FLOATS.len() * COMPARISONS.len(), 0.0).run(|scene| forward(scene, COMPARISONS));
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
