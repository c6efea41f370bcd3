//! Layers whose weight is streamed, widened or taken in pairs.

use std::alloc::Layout;
use std::ptr::NonNull;

use demitasse_alloc::{Heap, Meter};
use demitasse_core::device::Kind;
use demitasse_core::{ConvOptions, DType, Result, Storage, Tensor};

use super::scene::{Comparison, Scene, devices, values, with_context};

const NARROW: [DType; 3] = [DType::F16, DType::BF16, DType::I8];

fn layers(cases: u64, dtypes: &'static [DType]) -> Comparison {
    Comparison {
        cases,
        dtypes,
        kinds: |kind| matches!(kind, Kind::MatMul | Kind::NarrowWeight(_)),
        roundings: 64.0,
        sums: true,
    }
}

/// A weight of any dtype, in a random layout.
fn weight<'c>(scene: &mut Scene<'c>, dtype: DType, dims: &[usize]) -> Result<Tensor<'c>> {
    let own = std::mem::replace(&mut scene.dtype, dtype);
    let weight = scene.tensor(dims);
    scene.dtype = own;
    weight
}

/// A linear layer, whose weight mostly has dense rows or dense columns.
fn layer(scene: &mut Scene<'_>, dtype: DType, [rows, columns, depth]: [usize; 3]) -> Result {
    let weight = match scene.rng.bool() {
        true => weight(scene, dtype, &[columns, depth])?,
        false => weight(scene, dtype, &[depth, columns])?.t()?,
    };
    let (x, bias) = (scene.tensor(&[rows, depth])?, scene.tensor(&[columns])?);
    let bias = scene.rng.bool().then_some(&bias);
    scene.check(x.linear(&weight, bias)?);
    Ok(())
}

/// Each size of a group of rows, past the ends of vectors, blocks and bands, and two chunks.
const THIN: &[[usize; 3]] = &[
    [1, 17, 70],
    [1, 275, 19],
    [2, 257, 65],
    [3, 9, 131],
    [5, 15, 135],
    [6, 260, 9],
    [1, 3, 4200],
    [2, 258, 259],
];

#[test]
fn a_few_rows_of_16_bits() {
    layers(24, &[DType::F16, DType::BF16]).run(|scene| {
        scene.special = scene.pick(&[0.0, 0.0, 0.002]);
        let sizes = scene.each(&THIN[..7]);
        layer(scene, scene.dtype, sizes)
    });
}

#[test]
fn a_few_rows_through_a_large_matrix() {
    layers(6, &[DType::F32]).run(|scene| {
        let sizes = scene.each(&[[1, 259, 131], [2, 259, 131], THIN[7]]);
        layer(scene, DType::F32, sizes)
    });
}

#[test]
fn a_batch_of_thin_products() {
    layers(4, &[DType::BF16]).run(|scene| {
        let (x, keys) = (scene.tensor(&[3, 2, 67])?, scene.tensor(&[3, 18, 67])?);
        scene.check(x.matmul(&keys.t()?)?);
        Ok(())
    });
}

#[test]
fn many_rows_of_16_bits_at_odd_and_even_depths() {
    layers(16, &[DType::BF16, DType::BF16, DType::BF16, DType::F16]).run(|scene| {
        scene.special = scene.pick(&[0.0, 0.0, 0.002]);
        let sizes = scene.each(&[[25, 66, 18], [27, 33, 17], [25, 25, 34], [390, 26, 16]]);
        layer(scene, scene.dtype, sizes)
    });
    layers(2, &[DType::BF16]).run(|scene| layer(scene, DType::BF16, [25, 25, 515]));
}

#[test]
fn narrow_weights_with_f32_inputs() {
    layers(33, &[DType::F32]).run(|scene| {
        let sizes = [
            &THIN[..7],
            &[[1, 1, 5], [4, 1, 1], [26, 67, 20], [1, 40, 7]],
        ]
        .concat();
        let (dtype, sizes) = (scene.each(&NARROW), scene.each(&sizes));
        layer(scene, dtype, sizes)
    });
}

#[test]
fn gradients_through_narrow_weights() {
    layers(12, &[DType::F32]).run(|scene| {
        let (dtype, rows) = (scene.each(&NARROW), scene.each(&[1, 27]));
        if scene.rng.bool() {
            let (x, weight) = (scene.tensor(&[rows, 17])?, weight(scene, dtype, &[70, 17])?);
            return scene.differentiate([x], |[x]| x.linear(&weight, None));
        }
        let (x, weight) = (
            scene.tensor(&[2, 4, 5, 6])?,
            weight(scene, dtype, &[6, 2, 3, 2])?,
        );
        let options = ConvOptions::new().groups(2).padding(1);
        scene.differentiate([x], |[x]| x.conv2d(&weight, None, options))
    });
}

/// With enough filters to be packed: direct, depthwise, and by Winograd's method.
#[test]
fn convolutions_with_narrow_weights() {
    layers(3, &[DType::F32]).run(|scene| {
        let dtype = scene.each(&NARROW);
        for (x, w) in [
            ([2, 3, 3, 4], [17, 3, 2, 3]),
            ([1, 16, 3, 4], [16, 1, 3, 3]),
            ([1, 16, 6, 8], [16, 16, 3, 3]),
        ] {
            let options = ConvOptions::new().groups(x[1] / w[1]).padding(1);
            let (x, weight) = (scene.tensor(&x)?, weight(scene, dtype, &w)?);
            scene.check(x.conv2d(&weight, None, options)?);
        }
        Ok(())
    });
}

/// Stands for a memory plan of the first release, which has room only for the scratch of that release.
struct Released<'a>(&'a Meter<Heap>);

// SAFETY: every block is the meter's.
unsafe impl Storage for Released<'_> {
    fn allocate(&self, layout: Layout) -> Result<NonNull<u8>> {
        self.0.allocate(layout)
    }

    unsafe fn release(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { self.0.release(block, layout) }
    }

    fn follows_v1_plan(&self) -> bool {
        true
    }
}

#[test]
fn a_thin_product_does_without_scratch_where_there_is_none() {
    for cpu in devices() {
        let meter = Meter::new(Heap);
        // The blocks that the product takes, if the second of them fails or not.
        let blocks = |storage: &dyn Storage, is_starved: bool| {
            let run = with_context(&cpu, storage, |ctx| -> Result<_> {
                let weight = ctx.with_defaults(DType::BF16, || ctx.ones([20, 64]))?;
                let before = meter.allocations();
                if is_starved {
                    meter.fail_nth(2);
                }
                assert_eq!(
                    values(&weight.select(0, 0)?.linear(&weight, None)?),
                    [64.0; 20]
                );
                Ok(meter.allocations() - before)
            });
            run.unwrap()
        };
        assert_eq!(blocks(&meter, false), 2);
        assert_eq!(blocks(&meter, true), 1);
        assert_eq!(blocks(&Released(&meter), false), 1);
    }
}

#[test]
fn a_thin_product_takes_no_room_for_rows_that_it_reads_in_place() -> Result {
    for cpu in devices() {
        let meter = Meter::new(Heap);
        with_context(&cpu, &meter, |ctx| -> Result {
            let weight = ctx.with_defaults(DType::F16, || ctx.ones([4, 1024]))?;
            let x = ctx.ones([2, 1024])?;
            let before = meter.peak();
            assert_eq!(values(&x.linear(&weight, None)?), [1024.0; 8]);
            assert!(meter.peak() - before < 1024, "on {cpu:?}");
            Ok(())
        })?;
    }
    Ok(())
}
