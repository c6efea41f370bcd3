//! The costs of layers in f32.

use demitasse::autograd::Backward;
use demitasse::{Context, ConvOptions, DType, Padding, Result, Rng, Tensor, error};
use demitasse_firmware::console::{report, report_fraction};
use demitasse_firmware::measure;

use crate::report_cost;

pub fn report_costs<'c>(ctx: &'c Context<'c>) -> Result {
    let rng = &mut Rng::new(0);
    let same = ConvOptions::new().pad(Padding::Same);
    let convolutions = [
        ("first", [1, 49, 10], [64, 1, 10, 4], same.stride(2)),
        ("3x3", [16, 16, 16], [16, 16, 3, 3], same),
        ("depthwise", [64, 25, 5], [64, 1, 3, 3], same.groups(64)),
        ("pointwise", [64, 25, 5], [64, 64, 1, 1], same),
        (
            "3x3 of 3 channels",
            [3, 48, 48],
            [8, 3, 3, 3],
            same.stride(2),
        ),
        ("pointwise of 8 channels", [8, 24, 24], [16, 8, 1, 1], same),
        (
            "depthwise of stride 2",
            [16, 24, 24],
            [16, 1, 3, 3],
            same.groups(16).stride(2),
        ),
    ];
    for (name, [channels, height, width], filters, options) in convolutions {
        let (weight, bias) = (ctx.rand(filters, rng)?, ctx.rand([filters[0]], rng)?);
        let x = ctx.rand([1, channels, height, width], rng)?;
        let convolve = |x: &_, weight: &_| Tensor::conv2d(x, weight, Some(&bias), options);
        let products = convolve(&x, &weight)?.numel() * weight.numel() / filters[0];
        let label = |pass| Label(["f32 ", name, pass]);
        label("").report(products, || convolve(&x, &weight))?;
        let last = ctx
            .rand([1, height, width, channels], rng)?
            .permute([0, 3, 1, 2])?;
        label(", channels last").report(products, || convolve(&last, &weight))?;
        label(", input gradient").report_gradient(products, &x, |x| convolve(x, &weight))?;
        label(", weight gradient")
            .report_gradient(products, &weight, |weight| convolve(&x, weight))?;
    }
    report_dense(ctx, rng)?;
    report_elements(ctx, rng)?;
    report_keyword_model(ctx, rng)
}

fn report_dense<'c>(ctx: &'c Context<'c>, rng: &mut Rng) -> Result {
    let (x, levels) = (
        ctx.rand([1, 640], rng)?,
        ctx.rand([128, 640], rng)?.mul(100)?,
    );
    let exact = levels.floor()?;
    let expected = report_cost("f32 dense", exact.numel(), || x.linear(&exact, None))?;
    for (name, dtype) in [
        ("f16", DType::F16),
        ("bf16", DType::BF16),
        ("i8", DType::I8),
    ] {
        let weight = exact.cast(dtype)?;
        let label = Label(["f32 dense, ", name, " weights"]);
        let y = label.report(weight.numel(), || x.linear(&weight, None))?;
        if y.div(&expected)?
            .sub(1)?
            .abs()?
            .gt(1e-5)?
            .any([0, 1], false)?
            .item()?
        {
            return Err(error!(
                Inconsistent,
                "weights of {} give another result", dtype
            ));
        }
    }
    Ok(())
}

/// Layers whose cost is counted for each element of their input.
fn report_elements<'c>(ctx: &'c Context<'c>, rng: &mut Rng) -> Result {
    let (images, rows) = (ctx.rand([4, 32, 16, 8], rng)?, ctx.rand([64, 64], rng)?);
    let (mean, var) = (ctx.zeros([32])?, ctx.ones([32])?);
    let (weight, bias) = (ctx.rand([32], rng)?, ctx.rand([32], rng)?);
    let batch_norm =
        |x: &Tensor<'c>| x.batch_norm_train(&mean, &var, Some(&weight), Some(&bias), 0.1, 1e-5);
    let label = |pass| Label(["f32 batch norm in training", pass, ""]);
    label("").report(images.numel(), || batch_norm(&images))?;
    label(", input gradient").report_gradient(images.numel(), &images, batch_norm)?;
    let (weight, bias) = (ctx.rand([64], rng)?, ctx.rand([64], rng)?);
    let layer_norm = |x: &Tensor<'c>| x.layer_norm([64], Some(&weight), Some(&bias), 1e-5);
    let label = |pass| Label(["f32 layer norm", pass, ""]);
    label("").report(rows.numel(), || layer_norm(&rows))?;
    label(", input gradient").report_gradient(rows.numel(), &rows, layer_norm)?;
    report_cost("f32 var", rows.numel(), || rows.var([1], false, 1))?;
    report_cost("f32 sqrt", rows.numel(), || rows.sqrt())?;
    let label = Label(["f32 average pool", ", input gradient", ""]);
    label.report_gradient(images.numel(), &images, |x| x.avg_pool2d(2, 2))
}

/// DS-CNN, with random weights.
fn report_keyword_model<'c>(ctx: &'c Context<'c>, rng: &mut Rng) -> Result {
    let same = ConvOptions::new().pad(Padding::Same);
    let mut layer = |filters: [usize; 4], options| -> Result<_> {
        let weight = ctx.rand(filters, rng)?.sub(0.5)?;
        Ok((weight, ctx.rand([64], rng)?, options))
    };
    let first = layer([64, 1, 10, 4], same.stride(2))?;
    let mut pair = || -> Result<_> {
        Ok([
            layer([64, 1, 3, 3], same.groups(64))?,
            layer([64, 64, 1, 1], same)?,
        ])
    };
    let pairs = [pair()?, pair()?, pair()?, pair()?];
    let (weight, bias) = (ctx.rand([12, 64], rng)?, ctx.rand([12], rng)?);
    let mut x = ctx.rand([1, 1, 49, 10], rng)?;
    let (logits, instructions) = measure::instructions(|| {
        for (weight, bias, options) in [&first].into_iter().chain(pairs.as_flattened()) {
            x = x.conv2d(weight, Some(bias), *options)?.relu()?;
        }
        x.mean([2, 3], false)?.linear(&weight, Some(&bias))
    });
    logits?;
    report("ds-cnn f32 instructions", instructions);
    Ok(())
}

/// The name of a figure, in parts.
struct Label([&'static str; 3]);

impl Label {
    /// Prints all parts but the last, and gives that.
    fn begin(&self) -> &'static str {
        let [first, second, last] = self.0;
        semihosting::print!("{first}{second}");
        last
    }

    fn report<T>(&self, units: usize, f: impl FnOnce() -> Result<T>) -> Result<T> {
        report_cost(self.begin(), units, f)
    }

    /// Measures the backward pass from `f(x)` to `x`, less that of a pass which only copies its seed.
    /// Within a network no layer pays for that.
    fn report_gradient<'c>(
        &self,
        units: usize,
        x: &Tensor<'c>,
        f: impl FnOnce(&Tensor<'c>) -> Result<Tensor<'c>>,
    ) -> Result {
        let leaf = x.detach()?.require_grad()?;
        let y = f(&leaf)?;
        let seed = y.detach()?.ones_like()?;
        let cost = |output: &Tensor<'c>| {
            let (result, cost) = measure::instructions(|| Backward::of(output).seed(&seed).run());
            result.map(|()| cost)
        };
        let instructions = cost(&y)? - cost(&seed.zeros_like()?.require_grad()?)?;
        report_fraction(self.begin(), instructions as f32 / units as f32);
        Ok(())
    }
}
