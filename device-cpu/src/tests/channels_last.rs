//! Convolutions with enough channels to be packed, and pools whose channels are last.

use demitasse_alloc::Heap;
use demitasse_core::device::Kind;
use demitasse_core::{ConvOptions, DType, Padding, PoolOptions, Result, Tensor};

use super::scene::{Comparison, Packed, Scene, devices, values, with_context};

fn layers(cases: u64) -> Comparison {
    Comparison {
        cases,
        dtypes: &[DType::F32],
        kinds: |kind| matches!(kind, Kind::Window(_) | Kind::PaddedWindow(_)),
        roundings: 64.0,
        sums: true,
    }
}

/// A batch of maps in any layout, and mostly with its channels last.
fn image<'c>(
    scene: &mut Scene<'c>,
    [batch, channels, height, width]: [usize; 4],
) -> Result<Tensor<'c>> {
    match scene.rng.u8(..4) {
        0 => scene.tensor(&[batch, channels, height, width]),
        _ => scene
            .tensor(&[batch, height, width, channels])?
            .permute([0, 3, 1, 2]),
    }
}

fn convolve(
    scene: &mut Scene<'_>,
    x: [usize; 4],
    w: [usize; 4],
    options: ConvOptions<2>,
) -> Result {
    let options = options.groups(x[1] / w[1]);
    let (w, bias) = (scene.tensor(&w)?, scene.tensor(&w[..1])?);
    scene.special = scene.pick(&[0.0, 0.0, 0.0, 0.002]);
    let y = image(scene, x)?.conv2d(&w, scene.rng.bool().then_some(&bias), options)?;
    scene.check(y);
    Ok(())
}

/// A kernel, options for it, and a size that it fits.
fn any_window(scene: &mut Scene<'_>) -> ([usize; 2], ConvOptions<2>, [usize; 2]) {
    let mut pair = |choices: &[usize]| [scene.pick(choices), scene.pick(choices)];
    let (kernel, stride, dilation) = (pair(&[1, 2, 3]), pair(&[1, 1, 2, 3]), pair(&[1, 1, 2]));
    let sides = Padding::sides(pair(&[0, 0, 1, 4]), pair(&[0, 0, 1, 3]));
    let extra = [scene.pick(&[1, 2]), scene.pick(&[1, 2, 6, 13])];
    let size = [0, 1].map(|axis| (kernel[axis] - 1) * dilation[axis] + extra[axis]);
    let options = ConvOptions::new().stride(stride).dilation(dilation);
    (kernel, options.pad(sides), size)
}

#[test]
fn direct_convolutions_of_any_geometry() {
    layers(24).run(|scene| {
        let ([down, across], options, [height, width]) = any_window(scene);
        let (batch, groups) = (scene.pick(&[1, 2]), scene.pick(&[1, 1, 2]));
        let (inputs, outputs) = (scene.pick(&[1, 2, 3]), scene.each(&[8, 16, 17, 40, 64, 70]));
        let x = [batch, groups * inputs, height, width];
        convolve(scene, x, [groups * outputs, inputs, down, across], options)
    });
}

#[test]
fn depthwise_convolutions_of_any_geometry() {
    layers(24).run(|scene| {
        // An infinite weight makes NaN of the padding.
        scene.special = scene.pick(&[0.0, 0.0, 0.05]);
        let ([down, across], options, [height, width]) = any_window(scene);
        let (batch, channels) = (scene.pick(&[1, 2]), scene.each(&[8, 16, 21]));
        convolve(
            scene,
            [batch, channels, height, width],
            [channels, 1, down, across],
            options,
        )
    });
}

#[test]
fn packed_convolutions_that_cross_every_block() {
    const CASES: &[([usize; 4], [usize; 4], usize)] = &[
        // Several blocks of channels, and several spans of positions with few weights and with many.
        ([1, 70, 3, 4], [9, 70, 3, 3], 0),
        ([2, 2, 7, 9], [20, 2, 1, 1], 0),
        ([1, 1, 10, 10], [130, 1, 1, 1], 0),
        // Depthwise, in several runs of columns.
        ([1, 250, 1, 22], [250, 1, 1, 3], 0),
        // By Winograd: odd sizes, several panels, several patches each way, and much padding.
        ([2, 17, 5, 7], [18, 17, 3, 3], 1),
        ([1, 16, 8, 10], [66, 16, 3, 3], 0),
        ([1, 16, 3, 67], [16, 16, 3, 3], 1),
        ([1, 16, 1, 3], [16, 16, 3, 3], 4),
    ];
    layers(CASES.len() as u64).run(|scene| {
        let (x, w, padding) = scene.each(CASES);
        convolve(scene, x, w, ConvOptions::new().padding(padding))
    });
}

#[test]
fn a_wild_value_harms_only_the_windows_that_it_is_in() {
    const SIDE: usize = 8;
    for wild in [f32::NAN, f32::INFINITY, f32::MAX / 2.0, 1e12] {
        with_context(&Packed(&devices()[0]), &Heap, |ctx| -> Result {
            let (x, w) = (ctx.ones([1, 16, SIDE, SIDE])?, ctx.ones([16, 16, 3, 3])?);
            x.select(0, 0)?
                .select(0, 5)?
                .select(0, 3)?
                .select(0, 4)?
                .fill(wild)?;
            let y = values(&x.conv2d(&w, None, ConvOptions::new().padding(1))?);
            for (place, got) in y.into_iter().enumerate() {
                let (row, column) = (place / SIDE % SIDE, place % SIDE);
                let taps = |at| if at == 0 || at == SIDE - 1 { 2.0 } else { 3.0 };
                let want = match row.abs_diff(3) <= 1 && column.abs_diff(4) <= 1 {
                    true => wild.into(),
                    false => 16.0 * taps(row) * taps(column),
                };
                let is_right = got == want || (got / want - 1.0).abs() < 1e-5;
                assert!(
                    is_right || got.is_nan() && want.is_nan(),
                    "{got} is not {want}"
                );
            }
            Ok(())
        })
        .unwrap();
    }
}

/// Only a result of one position has its channels last here. The tests of the passes have the others.
#[test]
fn pools_over_a_whole_map_with_ties_and_nan() {
    layers(12).run(|scene| {
        scene.special = scene.pick(&[0.0, 0.1, 1.0]);
        let (size, channels) = ([scene.pick(&[2, 3]), 4], scene.each(&[8, 16, 37]));
        let x = image(scene, [2, channels, size[0], size[1]])?;
        let options = PoolOptions::new([4, 5])
            .stride(9)
            .pad(Padding::sides([1, 0], [1, 1]))
            .count_include_pad(scene.rng.bool());
        scene.check(x.max_pool2d_with(options)?);
        scene.check(x.avg_pool2d_with(options)?);
        Ok(())
    });
}
