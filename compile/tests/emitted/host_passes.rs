//! Programs that were arranged for the host's CPU, and then emitted.

use demitasse::ConvOptions;
use demitasse::compile::Program;
use demitasse::compile::emit::Options;
use demitasse::prelude::*;

use crate::trial::{Outcome, T, Trial};

#[test]
fn idioms_and_maps_with_their_channels_last_are_emitted() -> Outcome {
    let (ctx, rng) = (demitasse::context(), &mut Rng::new(1));
    let dims: [&[usize]; 3] = [&[16, 16, 3, 3], &[16, 1, 3, 3], &[16]];
    let model = dims.map(|dims| ctx.uniform(dims, -0.3, 0.3, rng).unwrap());
    let [full, depthwise, vector] = &model;
    let step = |x: &T| {
        let same = ConvOptions::new().padding(1);
        let y = x.conv2d(full, Some(vector), same)?;
        let y = y.mul(y.sigmoid()?)?.max_pool2d(2, 2)?;
        let y = y.conv2d(&depthwise.cast(DType::F16)?, None, same.groups(16))?;
        let y = y.mul(y.div(2f64.sqrt())?.erf()?.add(1.0)?)?.mul(0.5)?;
        let centred = y.sub(y.mean([1], true)?)?;
        let deviation = centred.pow(2)?.mean([1], true)?.add(0.01)?.sqrt()?;
        Ok([centred.div(deviation)?.mul(vector.reshape([16, 1, 1])?)?])
    };
    let x = ctx.randn([1, 16, 6, 8], rng)?;
    let program = Program::capture(ctx, &model, &mut (), &[&x], |_, x| step(&x[0]))?;
    for task in ["silu", "gelu", "normalize"] {
        assert!(program.to_string().contains(task), "{program}");
    }
    let mut trial = Trial::new("host_passes");
    trial.add(&program, &Options::new("arranged"))?;
    trial.run(std::slice::from_ref(&x), "", &step(&x)?);
    trial.finish()
}
