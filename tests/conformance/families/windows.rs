use demitasse::{
    ConvOptions, ConvTransposeOptions, Coordinates, InterpolateOptions, Interpolation, PadMode,
    Padding, PoolOptions, Scalar,
};

use super::{Fault, Step, Tensor};

type Outcome<T> = Result<T, Fault>;

pub fn call<'c>(step: &Step<'_, 'c>, inputs: &[Tensor<'c>]) -> Outcome<Tensor<'c>> {
    let bias = || step.tensor("bias");
    Ok(match (step.op(), inputs) {
        ("padded_conv1d", [x, w]) => x.conv1d(w, bias()?, conv(step)?)?,
        ("padded_conv2d", [x, w]) => x.conv2d(w, bias()?, conv(step)?)?,
        ("conv_transpose1d", [x, w]) => x.conv_transpose1d(w, bias()?, transposed(step)?)?,
        ("conv_transpose2d", [x, w]) => x.conv_transpose2d(w, bias()?, transposed(step)?)?,
        ("max_pool1d_with", [x]) => x.max_pool1d_with(pool(step)?)?,
        ("max_pool2d_with", [x]) => x.max_pool2d_with(pool(step)?)?,
        ("avg_pool1d_with", [x]) => x.avg_pool1d_with(pool(step)?)?,
        ("avg_pool2d_with", [x]) => x.avg_pool2d_with(pool(step)?)?,
        ("adaptive_avg_pool1d", [x]) => x.adaptive_avg_pool1d(step.get("size")?)?,
        ("adaptive_avg_pool2d", [x]) => x.adaptive_avg_pool2d(step.get::<[_; 2]>("size")?)?,
        ("interpolate", [x]) if x.rank() == 3 => x.interpolate(resizing::<1>(step)?)?,
        ("interpolate", [x]) if x.rank() == 4 => x.interpolate(resizing::<2>(step)?)?,
        ("interpolate", [x]) => x.interpolate(resizing::<3>(step)?)?,
        ("pad_constant", [x]) => x.pad_constant(amounts(step)?, step.get::<Scalar>("value")?)?,
        ("pad_with", [x]) => x.pad_with(amounts(step)?, pad_mode(step)?)?,
        _ => return Err(Fault::Unknown),
    })
}

fn amounts(step: &Step) -> Result<Vec<[isize; 2]>, String> {
    step.get("amounts")
}

fn pad_mode(step: &Step) -> Outcome<PadMode> {
    Ok(match step.get::<Option<String>>("mode")?.as_deref() {
        None | Some("constant") => PadMode::Zeros,
        Some("reflect") => PadMode::Reflect,
        Some("symmetric") => PadMode::Symmetric,
        Some("replicate") => PadMode::Replicate,
        Some("circular") => PadMode::Circular,
        Some(other) => return Err(format!("no mode {other}").into()),
    })
}

fn padding<const N: usize>(step: &Step) -> Outcome<Padding<N>> {
    Ok(match step.get::<String>("padding").as_deref() {
        Ok("same") => Padding::Same,
        Ok("same_lower") => Padding::SameLower,
        _ => {
            let [before, after] = step.get("padding")?;
            Padding::Sides { before, after }
        }
    })
}

fn conv<const N: usize>(step: &Step) -> Outcome<ConvOptions<N>> {
    let mut options = ConvOptions::new().groups(step.get("groups")?);
    (options.stride, options.dilation) = (step.get("stride")?, step.get("dilation")?);
    Ok(options.pad(padding(step)?).padding_mode(pad_mode(step)?))
}

fn transposed<const N: usize>(step: &Step) -> Outcome<ConvTransposeOptions<N>> {
    let mut options = ConvTransposeOptions::new().groups(step.get("groups")?);
    (options.stride, options.dilation) = (step.get("stride")?, step.get("dilation")?);
    options.output_padding = step.get("output_padding")?;
    Ok(options.pad(padding(step)?))
}

fn pool<const N: usize>(step: &Step) -> Outcome<PoolOptions<N>> {
    let mut options = PoolOptions::new(step.get::<[_; N]>("kernel")?).pad(padding(step)?);
    (options.stride, options.dilation) = (step.get("stride")?, step.get("dilation")?);
    let counts_padding = step.get::<Option<bool>>("count_include_pad")?;
    let options = options.count_include_pad(counts_padding.unwrap_or(true));
    Ok(options.ceil_mode(step.get("ceil_mode")?))
}

fn resizing<const N: usize>(step: &Step) -> Outcome<InterpolateOptions<N>> {
    let options = match step.get("size")? {
        Some(size) => InterpolateOptions::size(size),
        None => InterpolateOptions::scale_factor(step.get("scale_factor")?),
    };
    let options = options.mode(match step.get::<String>("mode")?.as_str() {
        "nearest" => Interpolation::Nearest,
        "nearest-exact" => Interpolation::NearestExact,
        "linear" => Interpolation::Linear,
        other => return Err(format!("no mode {other}").into()),
    });
    Ok(match step.get("align_corners")? {
        Some(true) => options.coordinates(Coordinates::AlignCorners),
        _ => options,
    })
}
