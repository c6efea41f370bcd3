//! Fused kernels, against the parts of their composites.

use demitasse_alloc::Heap;
use demitasse_core::autograd::Backward;
use demitasse_core::device::{Kind, Outcome, Task};
use demitasse_core::{DType, Device, Reduction, Result, Tensor};

use super::scene::{
    Comparison, FLOATS, Scene, devices, from_values, identical, values, with_context,
};
use crate::Cpu;

type Operation = for<'c> fn(&Tensor<'c>, &Tensor<'c>) -> Result<Tensor<'c>>;

const COMPOSITES: &[Operation] = &[
    |x, _| x.gelu_tanh(),
    |x, _| x.hardsigmoid(),
    |x, _| x.hardswish(),
    |x, _| x.relu6(),
    |x, _| x.elu(1.5),
    |a, b| a.logaddexp(b),
    |a, b| a.smooth_l1_loss(b, 0.5, Reduction::None),
];

fn fused(cases: usize, dtypes: &'static [DType], roundings: f64) -> Comparison {
    Comparison {
        cases: cases as u64,
        dtypes,
        kinds: Kind::is_fused,
        roundings,
        sums: true,
    }
}

#[test]
fn composites_and_their_gradients_agree() {
    fused(FLOATS.len() * COMPOSITES.len(), FLOATS, 16.0).run(composite_with_gradient);
}

#[test]
fn composites_and_their_gradients_agree_with_no_vectors() {
    fused(3 * COMPOSITES.len(), &[DType::F32], 16.0)
        .run_on(&[Cpu::portable()], composite_with_gradient);
}

fn composite_with_gradient(scene: &mut Scene<'_>) -> Result {
    scene.special = 0.15;
    let (dims, composite) = (scene.dims(600, &[130, 1025]), scene.each(COMPOSITES));
    let (a, b) = (scene.tensor(&dims)?, scene.tensor(&dims)?.require_grad()?);
    a.mul_assign(4)?;
    scene.differentiate([a], |[a]| composite(a, &b))
}

#[test]
fn unit_lengths_agree_over_any_axis() {
    fused(48, FLOATS, 32.0).run(|scene| {
        scene.special = scene.pick(&[0.0, 0.01, 0.3]);
        let dims = scene.dims(2500, &[130, 1025, 4100]);
        let (x, axis) = (scene.tensor(&dims)?, scene.rng.usize(..dims.len()));
        let eps = scene.pick(&[0.0, 1e-12, 2.0]);
        scene.check(x.normalize(2.0, axis as isize, eps)?);
        Ok(())
    });
}

#[test]
fn unit_lengths_agree_where_squares_leave_the_range() {
    fused(8, &[DType::F32, DType::F64], 8.0).run(|scene| {
        let sizes = match scene.dtype {
            DType::F32 => [0.0, 1e-44, 1e-30, 1e-20, 1e-14, 1.0, 1e19, 8e37],
            _ => [0.0, 1e-322, 1e-200, 1e-160, 1e-90, 1.0, 1e154, 4e307],
        };
        let rows = sizes.map(|size| [3.0 * size, -4.0 * size, size]);
        let x = scene.laid_out(scene.dtype, &[sizes.len(), 3], rows.as_flattened())?;
        let eps = scene.each(&[0.0, sizes[2], sizes[4], 1e30]);
        scene.check(x.normalize(2.0, 1, eps)?);
        Ok(())
    });
}

/// Has the kernels of the parts, and fuses nothing.
struct Unfused<'a>(&'a Cpu);

// SAFETY: it passes everything on.
unsafe impl Device for Unfused<'_> {
    fn run(&self, task: &Task<'_>) -> Result<Outcome> {
        self.0.run(task)
    }
}

#[test]
fn a_fused_kernel_has_the_bits_of_the_parts() {
    let corners = (-14..=14).map(|halves| f64::from(halves) / 2.0);
    let specials = [
        -0.0,
        1e30,
        -1e30,
        f64::INFINITY,
        f64::NEG_INFINITY,
        f64::NAN,
    ];
    let waves = (0..60).map(|i| 7.0 * f64::from(i).sin());
    let points: Vec<_> = corners.chain(specials).chain(waves).collect();
    let cases =
        || (FLOATS[1..].iter()).flat_map(|&dtype| (0..COMPOSITES.len()).map(move |it| (dtype, it)));
    for cpu in devices() {
        for (dtype, place) in cases() {
            let results = |device: &dyn Device| {
                with_context(device, &Heap, |ctx| -> Result<_> {
                    let a = from_values(ctx, dtype, &points)?.require_grad()?;
                    let y = COMPOSITES[place](&a, &ctx.scalar(0.5)?.cast(dtype)?)?;
                    let seed = ctx.arange(1, points.len() as i64 + 1, 1)?.sqrt()?;
                    let [slopes] = Backward::of(&y).seed(&seed.cast(dtype)?).grad([&a])?;
                    Ok([values(&y), values(&slopes)].concat())
                })
                .unwrap()
            };
            let pairs = results(&cpu).into_iter().zip(results(&Unfused(&cpu)));
            for (at, (fused, parts)) in pairs.enumerate() {
                assert!(
                    identical(fused, parts),
                    "{place} in {dtype} at {at}: {fused}, not {parts}"
                );
            }
        }
    }
}

#[test]
fn adam_in_one_pass_has_the_bits_of_three() {
    fused(20, &FLOATS[1..3], 0.0).run(|scene| {
        scene.special = 0.02;
        let (dims, betas, scalars) = (
            scene.dims(1200, &[130, 4100]),
            [0.9, 0.99],
            [-0.1, 0.95, 1e-3],
        );
        let is_any_layout = scene.each(&[false, false, false, true]);
        let mut operand = || match scene.tensor(&dims)? {
            tensor if is_any_layout => Ok(tensor),
            tensor => tensor.contiguous(),
        };
        let (p, g, m, v) = (operand()?, operand()?, operand()?, operand()?.abs()?);
        if !p.fused_adam_step(&g, [&m, &v], betas, scalars)? {
            m.add_to(&g, 1.0 - betas[0], betas[0])?;
            v.add_product(&g, &g, 1.0 - betas[1], betas[1])?;
            p.add_over_sqrt(&m, &v, scalars[0], scalars[1], scalars[2])?;
        }
        assert!(!p.fused_adam_step(&g, [&m, &m], betas, scalars)?);
        [p, g, m, v].into_iter().for_each(|it| scene.check(it));
        Ok(())
    });
}
