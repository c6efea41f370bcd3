//! The checks that every device of the project passes.

use std::path::Path;

use demitasse::alloc::kit;
use demitasse::{DType, Device, Tables, bf16, f16};
use demitasse_cuda::Cuda;

use crate::player::Player;
use crate::released_device::Released;
use crate::{Result, case, ensure, quantized_player, within};

/// Plays one in `every` of the conformance cases.
pub fn conformance(gpu: &Cuda, float: DType, every: usize) -> Result<String> {
    let cases = case::load(&case::folder())?;
    let (played, mut failures) = (cases.len().div_ceil(every), 0);
    for case in cases.iter().step_by(every) {
        if let Err(why) = within(gpu, gpu, |ctx| Ok(Player::new(ctx, float).play(case)?)) {
            eprintln!("{} as {float}: {why}", case.name);
            failures += 1;
        }
    }
    ensure!(failures == 0, "{failures} of {played} cases");
    Ok(format!("{played} cases"))
}

/// Plays the cases of windows as if the GPU had no kernels for padded ones, so other kinds do that work.
pub fn windows_on_a_released_device(gpu: &Cuda) -> Result<String> {
    let mut cases = case::load(&case::folder())?;
    cases.retain(|case| case.name.starts_with("windows/"));
    for case in &cases {
        within(&Released(gpu), gpu, |ctx| {
            Ok(Player::new(ctx, DType::F32).play(case)?)
        })
        .map_err(|why| format!("{}: {why}", case.name))?;
    }
    Ok(format!("{} cases", cases.len()))
}

/// The GPU has no quantised kernels, so this shows that its other kernels give the same levels.
pub fn quantized(device: &dyn Device, gpu: &Cuda) -> Result<String> {
    let folder = Path::new("tests/quantized/cases");
    let cases =
        ["levels.jsonl", "gradients.jsonl"].map(|file| quantized_player::load(folder, file));
    for case in cases.iter().flatten() {
        let difference = within(device, gpu, |ctx| Ok(quantized_player::check(ctx, case)?))
            .map_err(|why| format!("{}: {why}", case["name"]))?;
        ensure!(difference.is_none(), "{}: {difference:?}", case["name"]);
    }
    Ok(format!("{} cases", cases.iter().flatten().count()))
}

pub fn kit(gpu: &Cuda, dtype: DType) -> Result<String> {
    let check = match dtype {
        DType::F32 => kit::check_device::<f32>,
        DType::F64 => kit::check_device::<f64>,
        DType::F16 => kit::check_device::<f16>,
        DType::BF16 => kit::check_device::<bf16>,
        DType::I8 => kit::check_device::<i8>,
        DType::I16 => kit::check_device::<i16>,
        DType::I32 => kit::check_device::<i32>,
        DType::I64 => kit::check_device::<i64>,
        DType::U8 => kit::check_device::<u8>,
        DType::Bool => kit::check_device::<bool>,
        _ => return Err("this dtype has no check".into()),
    };
    let coverage = check(gpu, gpu, &mut Tables::<{ kit::WORK_BYTES }>::new())?;
    ensure!(coverage.declined == 0, "{coverage:?}");
    Ok(format!("{} tasks, none declined", coverage.done))
}
