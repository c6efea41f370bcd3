//! What the fused gradients allocate, running statistics, and failures midway.

use demitasse::ErrorKind;
use demitasse::autograd::Backward;
use demitasse::prelude::*;

use crate::support::{assert_close, function, portable, sample, values};

#[test]
fn fused_gradients_need_no_temporary() -> Result {
    const DIMS: &[usize] = &[8, 16, 32];
    // A weight's gradient needs two numbers for each lane.
    for (name, statistics) in [
        ("softmax", 0),
        ("log_softmax", 0),
        ("cross_entropy", 0),
        ("mse_loss", 0),
        ("bce_with_logits", 0),
        ("layer_norm", 8 * 16),
        ("batch_norm", 16),
    ] {
        portable(|ctx, meter| {
            let (x, t) = (
                sample(ctx, DIMS, 0)?.require_grad()?,
                sample(ctx, DIMS, 1)?.require_grad()?,
            );
            let y = function(name)(&x, &t)?;
            let seed = sample(ctx, y.dims(), 2)?;
            // The first pass writes the stored gradients, and the second adds to them.
            for is_first in [true, false] {
                let (blocks, before) = (meter.allocations(), meter.live_blocks());
                meter.reset_peak();
                Backward::of(&y).seed(&seed).retain_graph(true).run()?;
                let stored = meter.live_blocks() - before;
                assert_eq!(stored > 0, is_first, "{name}");
                // The one other block is the output's gradient.
                let temporaries = meter.allocations() - blocks - stored - 1;
                assert_eq!(temporaries, if statistics == 0 { 0 } else { 2 }, "{name}");
                assert!(
                    meter.peak() - meter.live_bytes() <= 8 * (y.numel() + 2 * statistics),
                    "{name}"
                );
            }
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn the_tape_keeps_only_what_a_rule_reads() -> Result {
    portable(|ctx, meter| {
        let leaf = sample(ctx, &[4, 5, 6], 0)?.require_grad()?;
        for (name, keeps_input) in [
            ("sum", false),
            ("cumsum", false),
            ("softmax", false),
            ("log_softmax", false),
            ("layer_norm", true),
        ] {
            let x = leaf.copy()?;
            let _y = function(name)(&x, &leaf)?;
            let before = meter.live_blocks();
            drop(x);
            assert_eq!(meter.live_blocks() == before, keeps_input, "{name}");
        }
        Ok(())
    })
}

#[test]
fn running_statistics_change_together_or_not_at_all() -> Result {
    portable(|ctx, meter| {
        let x = ctx
            .from_slice(&[1.0f32, 10.0, 3.0, 30.0], [2, 2])?
            .require_grad()?;
        let pair = |value: f32| ctx.from_slice(&[value; 2], [2]);
        let (weight, bias, mean, var) = (pair(2.0)?, pair(1.0)?, pair(0.0)?, pair(1.0)?);
        let mut failures = 0;
        let y = loop {
            meter.fail_nth(failures + 1);
            let result = x.batch_norm_train(&mean, &var, Some(&weight), Some(&bias), 0.25, 0.0);
            meter.stop_failing();
            match result {
                Ok(y) => break y,
                Err(error) => assert_eq!(error.kind(), ErrorKind::OutOfMemory),
            }
            assert_eq!((mean.to_array()?, var.to_array()?), ([0f32; 2], [1f32; 2]));
            failures += 1;
        };
        assert!(failures >= 3);
        assert_close(&values(&y)?, &[-1.0, -1.0, 3.0, 3.0], 1e-6, "output");
        assert_eq!(
            (mean.to_array()?, var.to_array()?),
            ([0.5f32, 5.0], [1.25f32, 50.75])
        );
        assert!(y.requires_grad() && !mean.requires_grad() && !var.requires_grad());

        let fixed = ctx.borrow(&[1f32; 2], [2])?;
        let error = x
            .batch_norm_train(&mean, &fixed, Some(&weight), Some(&bias), 0.25, 0.0)
            .unwrap_err();
        assert_eq!(
            (error.kind(), mean.to_array()?),
            (ErrorKind::ReadOnly, [0.5f32, 5.0])
        );
        Ok(())
    })
}
