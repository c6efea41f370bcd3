//! NaN, infinity and ties, against what `special.py` recorded from PyTorch.

use demitasse::autograd::Backward;
use demitasse::prelude::*;
use serde_json::Value;

use crate::support::{assert_close, function, portable, values};

fn numbers(list: &Value) -> Vec<f64> {
    let number = |x: &Value| {
        x.as_f64()
            .unwrap_or_else(|| x.as_str().unwrap().parse().unwrap())
    };
    list.as_array().unwrap().iter().map(number).collect()
}

fn play<'c>(
    ctx: &'c Context<'c>,
    case: &Value,
    dtype: DType,
    tolerance: f64,
    is_recorded: bool,
) -> Result {
    let dims: Vec<_> = numbers(&case["dims"])
        .iter()
        .map(|&dim| dim as usize)
        .collect();
    let input = |key: &str, dims: &[usize]| ctx.from_vec(numbers(&case[key]), dims)?.cast(dtype);
    let (x, t) = (
        input("x", &dims)?.require_grad()?,
        input("t", &dims)?.require_grad()?,
    );
    let y = function(case["name"].as_str().unwrap())(&x, &t)?;
    let seed = input("seed", y.dims())?;
    let [dx, dt] = Backward::of(&y)
        .seed(&seed)
        .create_graph(is_recorded)
        .grad([&x, &t])?;
    for (key, got) in [("y", y), ("dx", dx), ("dt", dt)] {
        let what = format!(
            "{key} of {} at {} in {dtype}, recorded: {is_recorded}",
            case["name"], case["x"]
        );
        assert_close(&values(&got)?, &numbers(&case[key]), tolerance, &what);
    }
    Ok(())
}

#[test]
fn values_and_gradients_are_pytorchs() -> Result {
    for line in include_str!("special.jsonl").lines() {
        let case = serde_json::from_str(line).unwrap();
        for is_recorded in [false, true] {
            portable(|ctx, _| play(ctx, &case, DType::F64, 1e-9, is_recorded))?;
            portable(|ctx, _| play(ctx, &case, DType::F32, 1e-4, is_recorded))?;
        }
    }
    Ok(())
}

#[test]
fn the_first_nan_or_the_first_tie_is_the_position() -> Result {
    portable(|ctx, _| {
        // Lanes that span several blocks, walked both along and across.
        let mut rows = vec![0.0f32; 20 * 200];
        for (at, value) in [
            (70, 1.0),
            (134, 1.0),
            (199, -1.0),
            (205, f32::INFINITY),
            (330, f32::NAN),
            (331, f32::NAN),
        ] {
            rows[at] = value;
        }
        let x = ctx.from_vec(rows, [20, 200])?;
        for x in [x.clone(), x.t()?.copy()?.t()?] {
            assert_eq!(x.argmax(1, false)?.to_vec::<i32>()?[..3], [70, 130, 0]);
            assert_eq!(x.argmin(1, false)?.to_vec::<i32>()?[..3], [199, 130, 0]);
            assert_eq!(
                x.flip(1)?.argmax(1, false)?.to_vec::<i32>()?[..3],
                [65, 68, 0]
            );
        }
        Ok(())
    })
}

#[test]
fn a_correction_as_large_as_the_lane_leaves_no_freedom() -> Result {
    portable(|ctx, _| {
        let x = ctx.from_slice(&[1.0f32, 2.0, 3.0], [3])?.require_grad()?;
        let variance = x.var([0], false, 4)?;
        assert_eq!(variance.item::<f32>()?, f32::INFINITY);
        variance.backward()?;
        assert_close(
            &values(&x.grad()?)?,
            &[f64::INFINITY, f64::NAN, f64::INFINITY],
            0.0,
            "slopes",
        );
        Ok(())
    })
}

#[test]
fn a_norm_without_weight_or_bias_is_one_with_ones_and_zeros() -> Result {
    type Norm = for<'c> fn(&Tensor<'c>, [Option<&Tensor<'c>>; 2]) -> Result<Tensor<'c>>;
    let norms: [Norm; 3] = [
        |x, [weight, bias]| x.layer_norm([3], weight, bias, 0.1),
        |x, [weight, bias]| x.batch_norm(weight, bias, 0.1),
        |x, [weight, bias]| {
            let row = x.select(0, 0)?;
            x.batch_norm_eval(&row, &row.square()?, weight, bias, 0.1)
        },
    ];
    portable(|ctx, _| {
        let rng = &mut Rng::new(0);
        let (x, given) = (ctx.randn([4, 3], rng)?, ctx.randn([3], rng)?);
        let (ones, zeros) = (ctx.ones([3])?, ctx.zeros([3])?);
        for norm in norms {
            for [weight, bias] in [[None, None], [Some(&given), None], [None, Some(&given)]] {
                let whole = norm(&x, [weight.or(Some(&ones)), bias.or(Some(&zeros))])?;
                assert_eq!(
                    norm(&x, [weight, bias])?.to_vec::<f32>()?,
                    whole.to_vec::<f32>()?
                );
            }
        }
        Ok(())
    })
}
