//! Chains of small tasks that are one operation, and some that only look like it.

use std::f32::consts::SQRT_2;

use demitasse::compile::{Pass, Passes};
use demitasse::prelude::*;

use crate::effects::{inference, random, tasks};

type Chain = for<'c> fn(&Tensor<'c>, &[Tensor<'c>]) -> Result<Tensor<'c>>;

/// The tasks of a function of a `[3, 4, 4]` input and of two vectors of 4, whose replay has been checked.
fn tasks_after(pass: Pass, chain: Chain) -> Vec<String> {
    let (weights, x) = (random(&[&[4], &[4]]), random(&[&[3, 4, 4]]));
    let passes = Passes::none().with(Pass::Copies).with(pass);
    tasks(&inference(&weights, &x[0], passes, |x| chain(x, &weights)).unwrap())
}

fn joined(chain: Chain) -> Vec<String> {
    tasks_after(Pass::Idioms, chain)
}

/// A number as a model file gives it.
fn constant<'c>(like: &Tensor<'c>, value: f32) -> Result<Tensor<'c>> {
    like.context().from_slice(&[value], [])
}

fn gate<'c>(x: &Tensor<'c>, divisor: f32) -> Result<Tensor<'c>> {
    x.div(constant(x, divisor)?)?.erf()?.add(constant(x, 1.0)?)
}

/// Centres over one axis, and scales by the deviation over another.
fn standardized<'c>(x: &Tensor<'c>, [centred, scaled]: [isize; 2]) -> Result<Tensor<'c>> {
    let d = x.sub(x.mean([centred], true)?)?;
    let variance = d.pow(2)?.mean([scaled], true)?;
    d.div(variance.add(constant(x, 0.01)?)?.sqrt()?)
}

#[test]
fn a_gelu_is_found_in_any_order_of_its_factors() {
    let chains: [Chain; 3] = [
        |x, _| x.mul(gate(x, SQRT_2)?)?.mul(constant(x, 0.5)?),
        |x, _| x.mul(0.5)?.mul(gate(x, SQRT_2)?),
        |x, _| gate(x, SQRT_2)?.div(2)?.mul(x),
    ];
    for chain in chains {
        assert_eq!(joined(chain), ["gelu"]);
    }
}

#[test]
fn a_silu_is_found_only_where_a_value_is_its_own_gate() {
    assert_eq!(joined(|x, _| x.sigmoid()?.mul(x)), ["silu"]);
    assert_eq!(joined(|x, _| x.t()?.mul(x.sigmoid()?)), ["sigmoid", "mul"]);
}

#[test]
fn a_layer_norm_is_found_with_and_without_a_bias() {
    let chains: [Chain; 3] = [
        |x, w| standardized(x, [2, 2])?.mul(&w[0])?.add(&w[1]),
        |x, w| w[0].mul(standardized(x, [2, 2])?),
        |x, w| standardized(x, [1, 1])?.mul(w[0].unsqueeze(1)?),
    ];
    for chain in chains {
        assert_eq!(joined(chain), ["normalize"]);
    }
}

#[test]
fn a_product_takes_its_scale() {
    assert_eq!(
        joined(|x, _| x.matmul(x)?.div(constant(x, 5.0)?)),
        ["matmul"]
    );
}

#[test]
fn chains_that_only_look_alike_stay() {
    let chains: [Chain; 9] = [
        |x, _| x.mul(gate(x, 1.414)?)?.mul(0.5),
        |x, _| x.mul(gate(x, SQRT_2)?)?.mul(0.25),
        |x, _| x.t()?.mul(gate(x, SQRT_2)?)?.mul(0.5),
        // The gate is needed again.
        |x, _| gate(x, SQRT_2).and_then(|it| x.mul(&it)?.mul(0.5)?.add(it)),
        // The input changes on the way.
        |x, _| {
            let x = x.sin()?;
            let gate = gate(&x, SQRT_2)?;
            x.mul_assign(3.0)?;
            x.mul(gate)?.mul(0.5)
        },
        |x, w| standardized(x, [1, 2])?.mul(&w[0]),
        |x, w| standardized(x, [1, 1])?.mul(&w[0]),
        |x, _| constant(x, 5.0)?.div(x.exp()?.matmul(&x.exp()?)?),
        |x, w| x.matmul(x)?.mul(w[0].select(0, 1)?),
    ];
    for (place, chain) in chains.into_iter().enumerate() {
        assert_eq!(
            joined(chain),
            tasks_after(Pass::Copies, chain),
            "chain {place}"
        );
    }
}
