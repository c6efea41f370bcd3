//! Each refusal names its operation and the values.

use demitasse::ErrorKind::{self, Argument, Axis, Index, Overflow, Shape};
use demitasse::prelude::*;

use crate::support::portable;

#[track_caller]
fn refuses(result: Result<Tensor<'_>>, kind: ErrorKind, text: &str) {
    let error = result.unwrap_err();
    assert_eq!((error.kind(), error.to_string().as_str()), (kind, text));
}

#[test]
fn bad_axes() -> Result {
    portable(|ctx, _| {
        let x = ctx.zeros([2, 3])?;
        for (result, name) in [
            (x.sum([0, -3], false), "sum"),
            (x.mean([-3], true), "mean"),
            (x.min([-3], true), "min"),
            (x.any([-3], true), "any"),
            (x.logsumexp([-3], false), "logsumexp"),
            (x.std([-3], false, 1), "std"),
            (x.argmax(-3, false), "argmax"),
            (x.cumsum(-3), "cumsum"),
            (x.log_softmax(-3), "log_softmax"),
        ] {
            refuses(
                result,
                Axis,
                &format!("{name}: axis -3 is out of range for rank 2"),
            );
        }
        refuses(
            x.max([1, -1], false),
            Axis,
            "max: [1, -1] names an axis of [2, 3] twice",
        );
        refuses(
            ctx.with_defaults(DType::U8, || ctx.zeros([(1 << 31) + 1]))?
                .argmin(0, false),
            Overflow,
            "argmin: positions along axis 0 of [2147483649] do not fit i32: split the axis",
        );
        Ok(())
    })
}

#[test]
fn bad_dtypes() -> Result {
    portable(|ctx, _| {
        let (x, row) = (
            ctx.from_slice(&[1; 6], [2, 3])?,
            ctx.from_slice(&[1; 3], [3])?,
        );
        for (result, name) in [
            (x.mean_all(), "mean_all"),
            (x.var([0], false, 1), "var"),
            (x.softmax(0), "softmax"),
            (
                x.layer_norm(row.dims(), Some(&row), Some(&row), 0.1),
                "layer_norm",
            ),
            (x.batch_norm(Some(&row), Some(&row), 0.1), "batch_norm"),
            (
                x.batch_norm_eval(&row, &row, Some(&row), Some(&row), 0.1),
                "batch_norm_eval",
            ),
            (x.t()?.cross_entropy(&row), "cross_entropy"),
            (x.mse_loss(&x), "mse_loss"),
        ] {
            refuses(
                result,
                ErrorKind::DType,
                &format!("{name}: not defined for i32: cast first"),
            );
        }
        let (floats, weight) = (ctx.zeros([2, 3])?, ctx.zeros([3])?);
        for (result, name) in [
            (floats.bce_with_logits(&x), "bce_with_logits"),
            (
                floats.layer_norm(weight.dims(), Some(&weight), Some(&row), 0.1),
                "layer_norm",
            ),
            (
                floats.batch_norm_eval(&row, &weight, Some(&weight), Some(&weight), 0.1),
                "batch_norm_eval",
            ),
        ] {
            refuses(
                result,
                ErrorKind::DType,
                &format!("{name}: dtypes f32 and i32 differ: cast one"),
            );
        }
        refuses(
            floats.cross_entropy(&floats),
            ErrorKind::DType,
            "cross_entropy: labels are f32, not integers: cast them",
        );
        Ok(())
    })
}

#[test]
fn bad_dims() -> Result {
    portable(|ctx, _| {
        let (x, two, three) = (ctx.zeros([2, 3])?, ctx.zeros([2])?, ctx.zeros([3])?);
        for (result, text) in [
            (
                x.layer_norm(two.dims(), Some(&two), None, 0.1),
                "layer_norm: dims [2] are not the last of [2, 3]",
            ),
            (
                x.layer_norm(three.dims(), Some(&three), Some(&two), 0.1),
                "layer_norm: the bias [2] must be [3]",
            ),
            (
                x.batch_norm(Some(&three), Some(&two), 0.1),
                "batch_norm: [2, 3] and [2] are not [batch, channels, ...] and [channels]",
            ),
            (
                three.batch_norm(Some(&three), Some(&three), 0.1),
                "batch_norm: [3] and [3] are not [batch, channels, ...] and [channels]",
            ),
            (
                x.slice(0, ..1)?.batch_norm(Some(&three), Some(&three), 0.1),
                "batch_norm: [1, 3] has one value a channel: use a larger batch, or running statistics",
            ),
            (
                x.bce_with_logits(&three),
                "bce_with_logits: logits [2, 3] and targets [3] differ",
            ),
            (
                x.cross_entropy(&ctx.from_slice(&[0, 0], [2, 1])?),
                "cross_entropy: logits [2, 3] and labels [2, 1] are not [batch, classes, ...] and [batch, ...]",
            ),
        ] {
            refuses(result, Shape, text);
        }
        let error = x.mse_loss(&two).unwrap_err().to_string();
        assert!(
            error.starts_with("mse_loss: ") && error.contains("[2, 3]") && error.contains("[2]"),
            "{error}"
        );
        Ok(())
    })
}

#[test]
fn a_bad_label_is_quoted_and_leaves_no_trace() -> Result {
    portable(|ctx, meter| {
        let logits = ctx.from_vec(vec![0f32; 300], [100, 3])?.require_grad()?;
        for bad in [3, -1, -100, 1 << 32, i64::MIN] {
            let mut labels = vec![2; 100];
            labels[99] = bad;
            let labels = ctx.from_vec(labels, [100])?;
            let before = (ctx.usage().used, meter.live_bytes());
            let text = format!("cross_entropy: label {bad} is out of range for 3 classes");
            refuses(logits.cross_entropy(&labels), Index, &text);
            assert_eq!((ctx.usage().used, meter.live_bytes()), before);
        }
        Ok(())
    })
}

#[test]
fn bad_settings_of_a_norm_leave_the_running_statistics() -> Result {
    portable(|ctx, _| {
        let (x, ones) = (ctx.eye(2)?, ctx.ones([2])?);
        let (mean, var) = (ones.copy()?, ones.copy()?);
        let train = |momentum, eps| {
            x.batch_norm_train(&mean, &var, Some(&ones), Some(&ones), momentum, eps)
        };
        for bad in [-1e-5, f64::INFINITY, f64::NAN] {
            for (result, name) in [
                (
                    x.layer_norm(ones.dims(), Some(&ones), None, bad),
                    "layer_norm",
                ),
                (x.batch_norm(Some(&ones), Some(&ones), bad), "batch_norm"),
                (train(0.5, bad), "batch_norm_train"),
                (
                    x.batch_norm_eval(&mean, &var, Some(&ones), Some(&ones), bad),
                    "batch_norm_eval",
                ),
            ] {
                let text = format!("{name}: eps must be finite and not negative");
                refuses(result, Argument, &text);
            }
        }
        for bad in [-0.5, 1.5, f64::NAN] {
            let text = "batch_norm_train: momentum must be from 0 to 1";
            refuses(train(bad, 0.0), Argument, text);
        }
        assert_eq!(mean.to_vec::<f32>()?, [1.0; 2]);
        train(1.0, -0.0)?;
        assert_eq!(mean.to_vec::<f32>()?, [0.5; 2]);
        Ok(())
    })
}
