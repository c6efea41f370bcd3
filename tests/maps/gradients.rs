//! Derivatives beyond the second, and what the rules cost.

use demitasse::autograd::{Backward, gradcheck};
use demitasse::{Result, Rng, Tensor, context};

use crate::special::{all_cases, apply, unary};
use crate::{T, metered, slope, values, vector};

/// Checks the first three derivatives of `f`, mixed ones included, by finite differences.
fn check_three_orders<const N: usize>(name: &str, inputs: [&T; N], f: impl Fn(&[T]) -> Result<T>) {
    for order in 0..3 {
        let derivative = |inputs: &[T; N]| {
            // The sine keeps every order from vanishing, and makes each incoming gradient tracked.
            (0..order).try_fold(f(inputs)?, |y, turn| slope(&y.sin()?, &inputs[turn % N]))
        };
        if let Err(fault) = gradcheck(derivative, inputs) {
            panic!("{name}, derivative {}: {fault}", order + 1);
        }
    }
}

#[test]
fn every_operation_has_three_derivatives() -> Result {
    let (row, column) = (vector(&[0.7, 1.3]), vector(&[0.9, 1.6]).unsqueeze(1)?);
    let signed = vector(&[-0.8, 0.7, 1.2]);
    for case in all_cases() {
        let name = format!("{} {}", case["op"], case["number"]);
        if case["inputs"].as_array().unwrap().len() == 2 {
            check_three_orders(&name, [&row, &column], |inputs| apply(&case, inputs));
        }
        let is_smooth_at = |x: &&T| {
            apply(&case, &[T::clone(x)]).is_ok_and(|y| values(&y).iter().all(|y| y.is_finite()))
        };
        if case["inputs"].as_array().unwrap().len() == 1
            && let Some(x) = [&signed, &row].into_iter().find(is_smooth_at)
        {
            check_three_orders(&name, [x], |inputs| apply(&case, inputs));
        }
    }
    let mask = vector(&[true, false]);
    check_three_orders("where_cond", [&row, &column], |x| {
        mask.where_cond(&x[0], &x[1])
    });
    check_three_orders("where_cond with a number", [&column], |x| {
        mask.where_cond(&x[0], 3)
    });
    check_three_orders("masked_fill", [&column], |x| x[0].masked_fill(&mask, 3));
    check_three_orders("dropout", [&signed], |x| {
        x[0].dropout(0.4, &mut Rng::new(2))
    });
    check_three_orders("writes with numbers", [&signed], |x| {
        let y = x[0].exp()?;
        let part = y.slice(0, 1..)?;
        part.mul_assign(3)?;
        y.sub_assign(1)?;
        part.div_assign(4)?;
        Ok(y)
    });
    for beta in [0.0, 0.9] {
        check_three_orders("add_over_sqrt", [&column, &row, &row], |x| {
            let y = x[0].mul(&x[1])?;
            y.add_over_sqrt(&x[1], &x[2], -0.5, beta, 0.1).map(|()| y)
        });
    }
    Ok(())
}

fn activation<'c>(name: &str, x: &Tensor<'c>) -> Result<Tensor<'c>> {
    match name {
        "leaky_relu" => x.leaky_relu(0.1),
        "clamp" => x.clamp(-1, 1),
        "maximum" => x.maximum(0),
        "dropout" => x.dropout(0.5, &mut Rng::new(0)),
        _ => unary(name, x),
    }
}

#[test]
fn the_backward_of_an_activation_makes_no_temporary() -> Result {
    let names =
        "relu leaky_relu tanh sigmoid gelu silu softplus abs clamp maximum dropout exp log square";
    metered(|ctx, meter| {
        let seed = ctx.ones([5])?;
        for name in names.split(' ') {
            let x = seed.copy()?.require_grad()?;
            let y = activation(name, &x)?;
            let before = meter.allocations();
            Backward::of(&y).seed(&seed).run()?;
            assert_eq!(
                meter.allocations() - before,
                2,
                "{name}: one gradient each for y and x"
            );
        }
        Ok(())
    })
}

#[test]
fn the_input_is_not_kept_where_the_output_serves() -> Result {
    metered(|ctx, meter| {
        let x = ctx.ones([5])?.require_grad()?;
        for name in "relu leaky_relu tanh sigmoid exp sqrt rsqrt recip neg floor dropout".split(' ')
        {
            let y = activation(name, &x.add(1)?)?;
            assert!(y.requires_grad(), "{name}");
            assert_eq!(meter.live_blocks(), 2, "{name}: x and y");
        }
        Ok(())
    })
}

#[test]
fn a_prepared_update_needs_neither_memory_nor_tables() -> Result {
    metered(|ctx, meter| {
        let (weight, mean, square) = (
            ctx.full([2, 2], 8)?.require_grad()?,
            ctx.full([2], 3)?,
            ctx.zeros([])?,
        );
        weight.prepare_write()?;
        square.prepare_read()?;
        let filling: Vec<_> = std::iter::from_fn(|| ctx.zeros([1]).ok()).collect();
        meter.fail_from(1);
        ctx.no_grad(|| weight.add_over_sqrt(&mean, &square, -1.0, 0.5, 0.5))?;
        meter.stop_failing();
        drop(filling);
        assert_eq!(values(&weight), [-2.0; 4]);
        Ok(())
    })
}

#[test]
fn an_update_with_beta_zero_ignores_stale_values() -> Result {
    let (stale, four) = (vector(&[f32::NAN]), context().scalar(4)?);
    stale.add_over_sqrt(&four, &four, 1.0, 0.0, 0.0)?;
    assert_eq!(values(&stale), [2.0]);
    Ok(())
}

#[test]
fn clamping_in_place_passes_the_gradient_where_the_old_value_was_within() -> Result {
    let x = crate::vector(&[-3.0f32, 0.5, 4.0]).require_grad()?;
    let y = x.mul(2)?;
    y.clamp_assign(-1, 2)?;
    assert_eq!(values(&y), [-1.0, 1.0, 2.0]);
    assert_eq!(values(&slope(&y, &x)?), [0.0, 2.0, 0.0]);
    Ok(())
}
