//! Results at the ends of the floats' range, and the signs of zeros, which every device must give
//! alike. The CUDA checker runs these too.

use demitasse::prelude::*;

pub type Check = for<'c> fn(&'c Context<'c>) -> Result;

pub const CHECKS: [Check; 5] = [
    spreads_whose_squares_leave_the_range,
    norms_whose_squares_leave_the_range,
    lengths_whose_squares_leave_the_range,
    plus_zero_is_greater_than_minus_zero,
    limits_and_pools_keep_the_first_zero,
];

/// Sizes whose squares overflow or underflow, and 1 between them, for lanes that share a kernel.
const SIZES: [(DType, [f64; 5]); 3] = [
    (DType::F32, [1e20, 1e-25, 1.0, 1e37, 1e-37]),
    (DType::BF16, [1e20, 1e-25, 1.0, 1e37, 1e-37]),
    (DType::F64, [1e160, 1e-170, 1.0, 1e307, 1e-307]),
];

fn tensor<'c>(ctx: &'c Context<'c>, dtype: DType, values: &[f64]) -> Result<Tensor<'c>> {
    ctx.from_slice(values, [values.len()])?.cast(dtype)
}

fn values(x: &Tensor) -> Result<Vec<f64>> {
    x.cast(DType::F64)?.to_vec()
}

#[track_caller]
fn assert_near(got: &Tensor, want: &[f64]) -> Result {
    let tolerance = match got.dtype() {
        DType::F64 => 1e-13,
        DType::F32 => 2e-6,
        _ => 1e-2,
    };
    let all = values(got)?;
    assert_eq!(all.len(), want.len());
    for (&value, &want) in all.iter().zip(want) {
        let is_near = value == want || (value / want - 1.0).abs() < tolerance;
        assert!(is_near, "{value:e} is not {want:e} in {}", got.dtype());
    }
    Ok(())
}

/// `len` signs, of which the first half are 1.
fn signs(len: usize) -> Vec<f64> {
    [vec![1.0; len / 2], vec![-1.0; len / 2]].concat()
}

/// A row of [`signs`] for each size, with the rows and then the columns contiguous.
fn rows<'c>(
    ctx: &'c Context<'c>,
    dtype: DType,
    sizes: &[f64],
    len: usize,
) -> Result<[Tensor<'c>; 2]> {
    let x = tensor(ctx, dtype, sizes)?
        .unsqueeze(1)?
        .mul(&tensor(ctx, dtype, &signs(len))?)?;
    let turned = x.t()?.copy()?.t()?;
    Ok([x, turned])
}

fn spreads_whose_squares_leave_the_range<'c>(ctx: &'c Context<'c>) -> Result {
    for size in [1e20, 1e-25] {
        let x = tensor(ctx, DType::F32, &[size, -size])?.require_grad()?;
        let std = x.std([0], false, 1)?;
        assert_near(&std, &[size * 2f64.sqrt()])?;
        std.backward()?;
        assert_near(&x.grad()?, &[0.5f64.sqrt(), -(0.5f64.sqrt())])?;
    }
    for (dtype, sizes) in SIZES {
        for len in [2, 70, 1200] {
            for x in rows(ctx, dtype, &sizes, len)? {
                assert_near(&x.std([1], false, 0)?, &sizes)?;
            }
        }
    }
    // A GPU cuts a lane this long into parts.
    let [long, _] = rows(ctx, DType::F32, &[1e20], 8200)?;
    assert_near(&long.std([1], false, 0)?, &[1e20])?;

    // The sum of the squares overflows, and their mean does not.
    let x = tensor(ctx, DType::F32, &[1.5e19, -1.5e19].repeat(4))?;
    assert_near(&x.var([0], false, 0)?, &[2.25e38])?;
    // So does a deviation itself.
    let x = tensor(ctx, DType::F32, &[3e38, -3e38, -3e38])?;
    assert_near(&x.std([0], false, 0)?, &[8f64.sqrt() * 1e38])?;
    // These variances are truly out of range, or 0.
    for (pair, want) in [
        ([1e20, -1e20], f64::INFINITY),
        ([1e-25, -1e-25], 0.0),
        ([1e30; 2], 0.0),
        ([0.5; 2], 0.0),
    ] {
        assert_near(
            &tensor(ctx, DType::F32, &pair)?.var([0], false, 1)?,
            &[want],
        )?;
    }
    Ok(())
}

fn norms_whose_squares_leave_the_range<'c>(ctx: &'c Context<'c>) -> Result {
    for (dtype, sizes) in SIZES {
        for x in rows(ctx, dtype, &sizes, 70)? {
            let want = signs(70).repeat(sizes.len());
            assert_near(&x.layer_norm([70], None, None, 0.0)?, &want)?;
            assert_near(&x.t()?.batch_norm(None, None, 0.0)?.t()?, &want)?;
        }
    }
    // Beside `eps`, a tiny variance counts for nothing.
    let tiny = tensor(ctx, DType::F32, &[1e-25, -1e-25])?;
    assert_near(&tiny.layer_norm([2], None, None, 0.25)?, &[2e-25, -2e-25])?;

    let x = tensor(ctx, DType::F32, &[1e20, 1e20, -1e20, -1e20])?.require_grad()?;
    let weight = tensor(ctx, DType::F32, &[1.0; 4])?.require_grad()?;
    let y = x.layer_norm([4], Some(&weight), None, 1e-5)?;
    y.mul(&tensor(ctx, DType::F32, &[2.0, 4.0, 1.0, 7.0])?)?
        .sum_all()?
        .backward()?;
    assert_near(&x.grad()?, &[-1e-20, 1e-20, -3e-20, 3e-20])?;
    assert_near(&weight.grad()?, &[2.0, 4.0, -1.0, -7.0])
}

#[track_caller]
fn assert_zeros(got: &Tensor, want: f64) -> Result {
    let all = values(got)?;
    assert!(
        all.iter().all(|zero| zero.to_bits() == want.to_bits()),
        "{all:?} of {}",
        got.dtype()
    );
    Ok(())
}

fn lengths_whose_squares_leave_the_range<'c>(ctx: &'c Context<'c>) -> Result {
    for (dtype, sizes) in SIZES {
        let times =
            |size: f64| Vec::from_iter(signs(4).repeat(sizes.len()).iter().map(|it| it * size));
        for x in rows(ctx, dtype, &sizes, 4)? {
            assert_near(&x.rms_norm([4], None, 0.0)?, &times(1.0))?;
            assert_near(&x.normalize(2.0, -1, 0.0)?, &times(0.5))?;
            assert_near(
                &x.normalize(400.0, -1, 0.0)?,
                &times(0.25f64.powf(1.0 / 400.0)),
            )?;
            assert_near(&x.cosine_similarity(&x.flip(-1)?, -1, 0.0)?, &[-1.0; 5])?;
        }
    }
    Ok(())
}

const FLOATS: [DType; 3] = [DType::F32, DType::F64, DType::F16];

fn plus_zero_is_greater_than_minus_zero<'c>(ctx: &'c Context<'c>) -> Result {
    for dtype in FLOATS {
        for len in [1, 70] {
            let (plus, minus) = (
                tensor(ctx, dtype, &vec![0.0; len])?,
                tensor(ctx, dtype, &vec![-0.0; len])?,
            );
            for (a, b, number) in [(&plus, &minus, -0.0), (&minus, &plus, 0.0)] {
                assert_zeros(&a.maximum(b)?, 0.0)?;
                assert_zeros(&a.minimum(b)?, -0.0)?;
                assert_zeros(&a.maximum(number)?, 0.0)?;
                assert_zeros(&a.minimum(number)?, -0.0)?;
            }
            assert_zeros(&minus.maximum(&minus)?, -0.0)?;
            assert_zeros(&plus.minimum(&plus)?, 0.0)?;
            assert_zeros(&minus.max_all()?, -0.0)?;
            assert_zeros(&plus.min_all()?, 0.0)?;
        }
        // Each row and each column has its one odd zero in another place.
        let diagonal: Vec<_> = (0..37 * 37)
            .map(|at| if at % 38 == 0 { 0.0 } else { -0.0 })
            .collect();
        let x = tensor(ctx, dtype, &diagonal)?.view([37, 37])?;
        for axis in [0, 1] {
            assert_zeros(&x.max([axis], false)?, 0.0)?;
            assert_zeros(&x.neg()?.min([axis], false)?, -0.0)?;
        }
    }
    Ok(())
}

/// As in PyTorch.
fn limits_and_pools_keep_the_first_zero<'c>(ctx: &'c Context<'c>) -> Result {
    for dtype in FLOATS {
        for zero in [0.0, -0.0] {
            let x = tensor(ctx, dtype, &[zero; 70])?;
            assert_zeros(&x.relu()?, zero)?;
            assert_zeros(&x.clamp(-zero, 1.0)?, zero)?;
            assert_zeros(&x.clamp(-1.0, -zero)?, zero)?;
            let pairs = tensor(ctx, dtype, &[zero, -zero].repeat(35))?.view([1, 70])?;
            assert_zeros(&pairs.max_pool1d(2, 2)?, zero)?;
        }
    }
    Ok(())
}
