//! Attention as one kernel, against the composite.

use demitasse_alloc::{Heap, Meter};
use demitasse_core::device::{Kind, Params};
use demitasse_core::{AttentionOptions, DType, Operation, Result, Tensor};

use super::scene::{Comparison, FLOATS, Scene, devices, from_values, values, with_context};
use crate::attention::NAME;
use crate::microkernel::{Rows, Shape};

fn fused(cases: u64) -> Comparison {
    Comparison {
        cases,
        dtypes: FLOATS,
        kinds: |kind| kind == Kind::Custom,
        roundings: 64.0,
        sums: true,
    }
}

/// A mask of bool or of floats, which often hides every key from a query.
fn mask<'c>(scene: &mut Scene<'c>, scores: [usize; 3]) -> Result<Tensor<'c>> {
    let (dims, dtype) = (scene.broadcast(&scores), scene.dtype);
    let dtype = scene.pick(&[DType::Bool, DType::Bool, DType::F32, dtype]);
    let choices = match dtype {
        DType::Bool => [0.0, 1.0, 1.0],
        _ => [f64::NEG_INFINITY, 0.0, 1.5],
    };
    let values = Vec::from_iter((0..dims.iter().product()).map(|_: usize| scene.pick(&choices)));
    scene.laid_out(dtype, &dims, &values)
}

#[test]
fn any_masks_heads_and_layouts() {
    fused(25).run(|scene| {
        // Long enough to be cut into blocks, with more keys than queries and with fewer.
        let [heads, key_heads, queries, keys, width, value_width] = scene.each(&[
            [2, 2, 65, 9, 3, 2],
            [4, 2, 66, 5, 2, 3],
            [1, 1, 65, 70, 1, 5],
            [2, 1, 67, 3, 2, 1],
            [1, 1, 65, 20, 5, 9],
        ]);
        let query = scene.tensor(&[heads, queries, width])?;
        let key = scene.tensor(&[key_heads, keys, width])?;
        let value = scene.tensor(&[key_heads, keys, value_width])?;
        let scores = [heads, queries, keys];
        let masks = [mask(scene, scores)?, mask(scene, scores)?];
        let plain = AttentionOptions::new();
        let options = scene.pick(&[
            plain,
            plain.true_hides(),
            plain.causal(),
            plain.causal_to_last_key(),
        ]);
        let options = scene.pick(&[
            options,
            options.mask(&masks[0]),
            options.mask(&masks[0]).second_mask(&masks[1]),
        ]);
        scene.check(query.scaled_dot_product_attention(&key, &value, options)?);
        Ok(())
    });
}

#[test]
fn sums_of_several_chunks_and_values_of_several_panels() {
    let comparison = Comparison {
        dtypes: &[DType::F16],
        ..fused(3)
    };
    comparison.run(|scene| {
        let [keys, width, value_width] = scene.each(&[[260, 2, 2], [3, 260, 2], [3, 2, 67]]);
        let (query, key) = (scene.tensor(&[12, width])?, scene.tensor(&[keys, width])?);
        let (value, options) = (scene.tensor(&[keys, value_width])?, AttentionOptions::new());
        scene.check(query.scaled_dot_product_attention(&key, &value, options)?);
        Ok(())
    });
}

#[test]
fn scores_that_are_not_finite() {
    fused(10).run(|scene| {
        let value = scene.tensor(&[7, 2])?;
        scene.special = 0.1;
        let query = scene.tensor(&[70, 1])?;
        scene.special = 0.0;
        let (key, mask) = (scene.tensor(&[7, 1])?, mask(scene, [1, 70, 7])?.squeeze(0)?);
        let options = AttentionOptions::new().mask(&mask);
        scene.check(query.scaled_dot_product_attention(&key, &value, options)?);
        Ok(())
    });
}

#[test]
fn huge_scores_and_batches_that_broadcast() {
    fused(5).run(|scene| {
        // Whole numbers make the scores exact, and leave some keys tied.
        let mut whole = |dims: &[usize]| {
            let numbers = (0..dims.iter().product()).map(|_: usize| scene.rng.i8(-2..3).into());
            let numbers = Vec::from_iter(numbers);
            scene.laid_out(scene.dtype, dims, &numbers)
        };
        let (query, key) = (whole(&[2, 1, 65, 2])?, whole(&[2, 6, 2])?);
        let value = scene.tensor(&[2, 1, 6, 1])?;
        let options = AttentionOptions::new().scale(scene.pick(&[65536.0, -65536.0]));
        scene.check(query.scaled_dot_product_attention(&key, &value, options)?);
        Ok(())
    });
}

#[test]
fn many_faint_keys_beside_a_strong_one_keep_their_share() {
    // Each of their powers is too small to change a sum that has reached 1.
    const KEYS: usize = 16_384;
    const FAINT: f32 = -16.7;
    let expected = 1.0 / (1.0 + (KEYS - 1) as f64 * f64::from(FAINT).exp());
    for cpu in devices() {
        let mut row = vec![FAINT; KEYS];
        row[0] = 0.0;
        let softmax = cpu.kernel_set.unwrap().single.softmax;
        // SAFETY: that is the row's shape.
        unsafe { softmax(Rows::dense(row.as_mut_ptr(), KEYS), Shape::new(1, KEYS)) };
        let error = (f64::from(row[0]) - expected).abs();
        assert!(
            error < 32.0 * f64::from(f32::EPSILON),
            "{error:e} on {cpu:?}"
        );
    }
}

#[test]
fn without_scratch_the_tiles_do_the_work() -> Result {
    let meter = Meter::new(Heap);
    with_context(&devices()[0], &meter, |ctx| {
        let (query, key) = (ctx.ones([65, 1])?, ctx.ones([4, 1])?);
        let value = from_values(ctx, DType::F32, &[1.0, 2.0, 3.0, 6.0])?.view([4, 1])?;
        // The first block is the result's.
        meter.fail_nth(2);
        let mixed = query.scaled_dot_product_attention(&key, &value, AttentionOptions::new())?;
        assert_eq!(values(&mixed), [3.0; 65]);
        assert_eq!(meter.injected_failures(), 1);
        Ok(())
    })
}

#[test]
fn a_users_operation_of_the_same_name_keeps_its_kernel() -> Result {
    static NAMESAKE: Operation = Operation::new(NAME, |_, output| {
        output.into_slice::<f32>()?.fill(7.0);
        Ok(())
    });
    with_context(&devices()[0], &Heap, |ctx| {
        let (x, params) = (ctx.ones([12, 2])?, Params::NONE.with_float(2, 0.1));
        let result = NAMESAKE
            .call(&[&x, &x, &x])
            .params(params)
            .output(x.dims())?;
        assert_eq!(values(&result), [7.0; 24]);
        Ok(())
    })
}
