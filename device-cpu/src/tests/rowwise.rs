//! Extremes, softmax, the normalisations and the losses, with their gradients.

use demitasse_core::device::Kind;
use demitasse_core::{DType, ErrorKind, Result};

use super::scene::{Comparison, FLOATS, Scene, devices, with_context};

const LONG: &[usize] = &[130, 1025, 4100];

fn rowwise(cases: u64) -> Comparison {
    Comparison {
        cases,
        dtypes: FLOATS,
        kinds: |kind| matches!(kind, Kind::Lane(_)),
        roundings: 64.0,
        sums: true,
    }
}

fn some_axes(scene: &mut Scene<'_>, rank: usize) -> Vec<isize> {
    let first = scene.rng.isize(0..rank as isize);
    (0..rank as isize)
        .filter(|&axis| axis == first || scene.rng.u8(..3) == 0)
        .collect()
}

#[test]
fn reductions_over_any_axes() {
    rowwise(125).run(|scene| {
        scene.special = scene.pick(&[0.0, 0.01, 0.3]);
        let dims = scene.dims(2500, LONG);
        let (x, axes) = (scene.tensor(&dims)?, some_axes(scene, dims.len()));
        let result = match scene.each(&[0, 1, 2, 3, 4]) {
            0 => x.max(axes, false),
            1 => x.min(axes, true),
            2 => x.logsumexp(axes, false),
            3 => x.var(axes, false, 1),
            _ => x.std(axes, true, 0),
        };
        scene.check(result?);
        Ok(())
    });
}

#[test]
fn positions_of_extremes_with_ties_and_nan() {
    Comparison {
        dtypes: &FLOATS[1..3],
        ..rowwise(80)
    }
    .run(|scene| {
        scene.special = scene.pick(&[0.0, 0.01, 0.1, 1.0]);
        let dims = scene.dims(2500, LONG);
        let (x, axis) = (
            scene.tensor(&dims)?,
            scene.rng.isize(0..dims.len() as isize),
        );
        for (x, axis) in [(x.round()?.contiguous()?, -1), (x, axis)] {
            scene.check(x.argmax(axis, false)?);
            scene.check(x.argmin(axis, false)?);
        }
        Ok(())
    });
}

#[test]
fn running_sums_over_any_axis() {
    Comparison {
        dtypes: &FLOATS[..1],
        ..rowwise(40)
    }
    .run(|scene| {
        scene.special = scene.pick(&[0.0, 0.01]);
        let dims = scene.dims(2500, LONG);
        let sums = scene
            .tensor(&dims)?
            .cumsum(scene.rng.isize(0..dims.len() as isize))?;
        scene.check(sums);
        Ok(())
    });
}

#[test]
fn elementwise_losses() {
    rowwise(40).run(|scene| {
        scene.special = scene.pick(&[0.0, 0.0, 0.01]);
        let (dims, squared) = (scene.dims(2500, LONG), scene.each(&[true, false]));
        let mut operand = || {
            let dims = if squared {
                scene.broadcast(&dims)
            } else {
                dims.clone()
            };
            scene.tensor(&dims)
        };
        let inputs = [operand()?, operand()?];
        scene.differentiate(inputs, |[x, t]| {
            if squared {
                x.mse_loss(t)
            } else {
                x.bce_with_logits(t)
            }
        })
    });
}

#[test]
fn softmax_over_any_axis() {
    rowwise(80).run(|scene| {
        scene.special = scene.pick(&[0.0, 0.01, 0.3]);
        let dims = scene.dims(2500, LONG);
        let (x, axis, plain) = (
            scene.tensor(&dims)?,
            scene.rng.isize(0..dims.len() as isize),
            scene.each(&[true, false]),
        );
        scene.differentiate([x], |[x]| {
            if plain {
                x.softmax(axis)
            } else {
                x.log_softmax(axis)
            }
        })
    });
}

#[test]
fn cross_entropy_with_labels_of_any_dtype() {
    rowwise(50).run(|scene| {
        scene.special = scene.pick(&[0.0, 0.0, 0.01]);
        let (batch, classes) = scene.pick(&[
            (1, 1),
            (1, 7),
            (16, 10),
            (65, 17),
            (3, 1025),
            (2100, 2),
            (130, 33),
        ]);
        let labels: Vec<_> = (0..batch)
            .map(|_| scene.rng.usize(..classes.min(127)) as f64)
            .collect();
        let dtype = scene.pick(&[DType::I8, DType::I16, DType::I32, DType::I64, DType::U8]);
        let (x, labels) = (
            scene.tensor(&[batch, classes])?,
            scene.laid_out(dtype, &[batch], &labels)?,
        );
        scene.differentiate([x], |[x]| x.cross_entropy(&labels))
    });
}

#[test]
fn a_bad_label_is_an_error() -> Result {
    for (cpu, label) in devices().iter().flat_map(|cpu| [(cpu, -1), (cpu, 3)]) {
        let loss = with_context(cpu, &demitasse_alloc::Heap, |ctx| {
            ctx.zeros([2, 3])?
                .cross_entropy(&ctx.from_slice(&[0, label], [2])?)
                .map(drop)
        });
        assert_eq!(loss.unwrap_err().kind(), ErrorKind::Index);
    }
    Ok(())
}

#[test]
fn layer_norm_and_batch_norm() {
    rowwise(60).run(|scene| {
        let (batch, channels, len) = (
            scene.pick(&[4, 7, 70]),
            scene.pick(&[1, 3, 17]),
            scene.pick(&[5, 8, 33]),
        );
        let dims = if scene.rng.u8(..8) == 0 {
            [2, 2, 1030]
        } else {
            [batch, channels, len]
        };
        let by_layer = scene.each(&[true, false]);
        let weights = if by_layer {
            &dims[scene.rng.usize(1..3)..]
        } else {
            &dims[1..2]
        };
        let inputs = [
            scene.tensor(&dims)?,
            scene.tensor(weights)?,
            scene.tensor(weights)?,
        ];
        scene.differentiate(inputs, |[x, w, b]| {
            if by_layer {
                x.layer_norm(w.dims(), Some(w), Some(b), 1e-3)
            } else {
                x.batch_norm(Some(w), Some(b), 1e-3)
            }
        })
    });
}

#[test]
fn norms_large_enough_for_tall_strips() {
    Comparison {
        dtypes: &FLOATS[1..2],
        ..rowwise(1)
    }
    .run_on(&devices()[..1], |scene| {
        let x = scene.tensor(&[301, 300])?.contiguous()?;
        let w = scene.tensor(&[300])?;
        scene.check(x.var([1], false, 1)?);
        scene.differentiate([x, w], |[x, w]| x.layer_norm([300], Some(w), None, 1e-3))
    });
}

#[test]
fn columns_of_many_short_rows() {
    Comparison {
        kinds: |kind| matches!(kind, Kind::Lane(_) | Kind::AddTo),
        ..rowwise(30)
    }
    .run(|scene| {
        let dims = [scene.pick(&[512, 513, 767]), scene.pick(&[2, 3, 10, 64])];
        let (x, sums) = (
            scene.tensor(&dims)?.contiguous()?,
            scene.tensor(&dims[1..])?,
        );
        let x = if scene.rng.bool() {
            x.flip(0)?.flip(1)?
        } else {
            x
        };
        scene.check(x.max([0], false)?);
        sums.add_to(&x, 0.5, 2.0)
    });
}

#[test]
fn short_rows_of_every_length() {
    Comparison {
        dtypes: &FLOATS[1..4],
        ..rowwise(66)
    }
    .run(|scene| {
        scene.special = scene.pick(&[0.0, 0.01]);
        let lengths: Vec<_> = (0..22).map(|i| 2 + 3 * i + scene.rng.usize(..3)).collect();
        let (rows, len) = (scene.pick(&[12, 19, 37]), scene.each(&lengths));
        let (x, w) = (
            scene.tensor(&[rows, len])?.contiguous()?,
            scene.tensor(&[len])?,
        );
        for result in [
            x.sum([1], false),
            x.max([1], false),
            x.softmax(1),
            x.log_softmax(1),
            x.add(&w),
        ] {
            scene.check(result?);
        }
        scene.differentiate([x], |[x]| x.layer_norm([len], Some(&w), None, 0.1))
    });
}

#[test]
fn the_weights_of_a_wide_norm_get_their_gradients() {
    Comparison {
        dtypes: &FLOATS[1..3],
        ..rowwise(4)
    }
    .run(|scene| {
        let dims = scene.each(&[[33, 1100], [3, 2100]]);
        let (x, w) = (
            scene.tensor(&dims)?.contiguous()?,
            scene.tensor(&dims[1..])?,
        );
        scene.differentiate([w], |[w]| x.layer_norm(w.dims(), Some(w), None, 1e-3))
    });
}
