//! Copies, sums and products.

use demitasse_core::device::Kind;
use demitasse_core::{DType, Result};

use super::scene::{Comparison, FLOATS, LENGTHS, Scene};

fn sums(cases: u64) -> Comparison {
    let kinds = |kind| matches!(kind, Kind::AddTo | Kind::AddProduct | Kind::MatMul);
    Comparison {
        cases,
        dtypes: FLOATS,
        kinds,
        roundings: 64.0,
        sums: true,
    }
}

/// Adds `a·b`, or `a` alone, to a tensor of the dims `c`, with random weights.
fn accumulate(scene: &mut Scene<'_>, a: &[usize], b: Option<&[usize]>, c: &[usize]) -> Result {
    let (alpha, beta) = (scene.pick(&[1.0, -0.75]), scene.pick(&[0.0, 0.0, 1.0, 0.5]));
    // With a `β` of 0 the old values must not be read.
    let c = match beta == 0.0 {
        true => scene.laid_out(scene.dtype, c, &[])?,
        false => scene.tensor(c)?,
    };
    match b {
        Some(b) => c.add_product(&scene.tensor(a)?, &scene.tensor(b)?, alpha, beta),
        None => c.add_to(&scene.tensor(a)?, alpha, beta),
    }
}

#[test]
fn copies_of_every_dtype_keep_their_bits() {
    Comparison {
        cases: 150,
        dtypes: DType::ALL,
        kinds: |kind| kind == Kind::Copy,
        roundings: 0.0,
        sums: false,
    }
    .run(|scene| {
        scene.special = 0.1;
        let dims = scene.dims(3000, &[130, 1025, 8200]);
        let from = scene.broadcast(&dims);
        scene.tensor(&dims)?.assign(&scene.tensor(&from)?)
    });
}

#[test]
fn sums_and_dot_products_over_any_axes() {
    sums(200).run(|scene| {
        scene.special = scene.pick(&[0.0, 0.0, 0.002]);
        let dims = scene.dims(3000, &[130, 1023, 1025, 4100]);
        let kept: Vec<_> = dims.iter().map(|&dim| scene.pick(&[1, dim])).collect();
        let (a, b) = (scene.broadcast(&dims), scene.broadcast(&dims));
        let b = scene.rng.bool().then_some(&b[..]);
        accumulate(scene, &a, b, &kept)
    });
}

#[test]
fn sums_long_enough_for_a_tree() {
    sums(15).run(|scene| {
        let (dims, kept) = scene.pick(&[
            ([140_000, 1], [1, 1]),
            ([2, 67_000], [2, 1]),
            ([1100, 17], [1, 17]),
            ([40, 1100], [1, 1100]),
            ([35_000, 2], [1, 2]),
        ]);
        let b = scene.rng.bool().then_some(&dims[..]);
        accumulate(scene, &dims, b, &kept)
    });
}

#[test]
fn matrix_products_of_every_tile() {
    sums(100).run(|scene| {
        scene.special = scene.pick(&[0.0, 0.0, 0.002]);
        let (rows, columns, depth) = (
            scene.pick(&LENGTHS[..15]),
            scene.pick(LENGTHS),
            scene.pick(&LENGTHS[..9]),
        );
        let batch = scene.pick(&[1, 1, 2, 3]);
        let [a, b, c] = [(); 3].map(|()| scene.pick(&[1, batch]));
        accumulate(
            scene,
            &[a, rows, 1, depth],
            Some(&[b, 1, columns, depth]),
            &[c, rows, columns, 1],
        )
    });
}

#[test]
fn a_few_rows_through_a_wide_layer() {
    sums(5).run(|scene| {
        let rows = scene.pick(&[2, 9]);
        let (x, weight, bias) = (
            scene.tensor(&[rows, 260])?,
            scene.tensor(&[131, 260])?.contiguous()?,
            scene.tensor(&[131])?,
        );
        scene.check(x.linear(&weight, Some(&bias))?);
        Ok(())
    });
}

#[test]
fn matrix_products_that_pack_and_cross_blocks() {
    sums(20).run(|scene| {
        // Past the depth of a `Gemm`, a job's columns, its rows in scratch and in place, the stack's
        // room, and the terms that are summed in place.
        let [sums, rows, columns, depth] = scene.pick(&[
            [1, 7, 35, 257],
            [1, 2, 270, 70],
            [1, 100, 18, 90],
            [1, 1540, 3, 2],
            [1, 2, 90, 250],
            [70, 3, 5, 2],
            [1, 2, 2, 17_000],
        ]);
        accumulate(
            scene,
            &[sums, rows, 1, depth],
            Some(&[sums, 1, columns, depth]),
            &[1, rows, columns, 1],
        )
    });
}

#[test]
fn layers_of_every_layout() {
    sums(40).run(|scene| {
        let [batch, rows, columns, depth] = scene.pick(&[
            [1, 2, 17, 5],
            [2, 7, 65, 33],
            [3, 5, 130, 9],
            [1, 19, 33, 261],
            [1, 4, 270, 6],
        ]);
        let (x, weight, bias) = (
            scene.tensor(&[batch, rows, depth])?,
            scene.tensor(&[columns, depth])?,
            scene.tensor(&[columns])?,
        );
        let bias = scene.rng.bool().then_some(&bias);
        scene.check(x.linear(&weight, bias)?);
        Ok(())
    });
}
