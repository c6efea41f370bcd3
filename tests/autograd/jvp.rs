//! Products of a Jacobian with a direction.

use demitasse::ErrorKind;
use demitasse::alloc::Heap;
use demitasse::autograd::jvp;
use demitasse::prelude::*;

use crate::rig::{grad, kind, leaf, values, vector, watched};

#[test]
fn each_input_moves_alone_even_if_they_are_one_tensor() {
    watched(|ctx, _| {
        let (x, one) = (vector(ctx, &[3.0])?, vector(ctx, &[1.0])?);
        let still = one.zeros_like()?;
        let f = |[a, b]: &[_; 2]| x.mul(Tensor::square(a)?)?.add(b);
        for (tangents, want) in [([&one, &still], 18.0), ([&still, &one], 1.0)] {
            let (y, slope) = ctx.no_grad(|| jvp(f, [&x, &x], tangents))?;
            assert_eq!((values(&y), values(&slope)), (vec![30.0], vec![want]));
            assert_eq!(ctx.usage().operations, 0);
        }
        Ok(())
    });
}

#[test]
fn both_results_can_be_differentiated_and_calls_nest() {
    watched(|ctx, _| {
        let (x, v, w) = (leaf(ctx, &[2.0])?, leaf(ctx, &[0.5])?, leaf(ctx, &[3.0])?);
        let f = |[x]: &[_; 1]| w.mul(Tensor::pow(x, 3)?);
        let (y, slope) = jvp(f, [&x], [&v])?;
        // w·x³ + 3·w·x²·v
        y.add(&slope)?.backward()?;
        assert_eq!([grad(&x), grad(&v), grad(&w)], [[54.0], [36.0], [14.0]]);

        let (_, curvature) = jvp(|[x]| Ok(jvp(f, [x], [&v])?.1), [&x], [&v])?;
        assert_eq!(values(&curvature), [9.0]);
        Ok(())
    });
}

#[test]
fn inputs_may_differ_in_dtype_and_device_or_be_unused() {
    watched(|ctx, _| {
        let other = ctx.add_device(&demitasse::Portable, &Heap)?;
        let a = vector(ctx, &[2.0, 3.0])?;
        let (b, c) = (a.cast(DType::F64)?, a.to_device(other)?);
        let inputs = [&a, &b, &c, &a];
        let (_, slope) = jvp(
            |[a, b, c, _]| a.mul(b.cast(DType::F32)?)?.add(c.to_device(a.device())?),
            inputs,
            inputs,
        )?;
        assert_eq!(values(&slope), [10.0, 21.0]);
        assert_eq!(values(&jvp(|_| ctx.ones([3]), [&a], [&a])?.1), [0.0; 3]);
        Ok(())
    });
}

#[test]
fn wrong_tangents_and_results_are_refused() {
    watched(|ctx, _| {
        let x = vector(ctx, &[1.0, 2.0])?;
        let refusal = |tangent| {
            jvp(|[x]| x.exp(), [&x], [&tangent])
                .unwrap_err()
                .to_string()
        };
        assert_eq!(
            refusal(ctx.ones([1])?),
            "jvp: a tangent of [1] for an input of [2]"
        );
        assert_eq!(
            refusal(x.cast(DType::F64)?),
            "jvp: a tangent of f64 for an input of f32"
        );
        assert_eq!(kind(jvp(|[x]| x.gt(0), [&x], [&x])), ErrorKind::DType);
        Ok(())
    });
}
