use demitasse::autograd::Backward;
use demitasse::prelude::*;
use demitasse::{ConvOptions, ConvTransposeOptions, ErrorKind, PadMode, Padding, PoolOptions};

use crate::support::*;

type Operation = for<'c> fn(&[Tensor<'c>], &Tensor<'c>) -> Result<Tensor<'c>>;

/// Each operation with the dims of its float inputs. It also gets three indexes.
const OPERATIONS: &[(&[&[usize]], Operation)] = &[
    (&[&[2, 3, 9], &[4, 3, 2], &[4]], |x, _| {
        x[0].conv1d(&x[1], Some(&x[2]), ConvOptions::new().padding(1))
    }),
    (&[&[2, 3, 5, 5], &[4, 3, 2, 2]], |x, _| {
        x[0].conv2d(&x[1], None, ConvOptions::new().stride(2))
    }),
    (&[&[2, 6, 6]], |x, _| x[0].max_pool2d(3, 2)),
    (&[&[2, 6, 6]], |x, _| x[0].avg_pool2d(3, 2)),
    // None of these makes a padded copy.
    (&[&[2, 3, 6, 6], &[4, 3, 3, 3], &[4]], |x, _| {
        x[0].conv2d(
            &x[1],
            Some(&x[2]),
            ConvOptions::new().stride(2).pad(Padding::Same),
        )
    }),
    (&[&[2, 3, 4], &[3, 2, 3]], |x, _| {
        x[0].conv_transpose1d(
            &x[1],
            None,
            ConvTransposeOptions::new().pad(Padding::sides(0, 1)),
        )
    }),
    (&[&[2, 6, 6]], |x, _| {
        x[0].max_pool2d_with(PoolOptions::new(3).stride(2).padding(1))
    }),
    (&[&[2, 7]], |x, _| {
        x[0].avg_pool1d_with(PoolOptions::new(2).pad(Padding::Same))
    }),
    (&[&[50, 4]], |x, index| x[0].embedding(index)),
    (&[&[4, 50]], |x, index| x[0].index_select(1, index)),
    (&[&[50]], |x, index| x[0].gather(0, index)),
];

/// These allocate only their output, but their backward may have temporaries.
const WRITES: &[(&[&[usize]], Operation)] = &[
    (&[&[50], &[4]], |x, index| x[0].scatter_add(0, index, &x[1])),
    (&[&[50, 2], &[3, 2]], |x, index| {
        x[0].index_add(0, index, &x[1])
    }),
    (&[&[2, 3], &[2, 1]], |x, _| Tensor::concat(x, 1)),
    (&[&[2, 3], &[2, 3]], |x, _| Tensor::stack(x, 1)),
    (&[&[2, 3]], |x, _| x[0].pad(1, 1, 1)),
    (&[&[2, 3]], |x, _| x[0].pad_constant([[1, 0], [2, 1]], 7)),
    (&[&[2, 3]], |x, _| {
        x[0].pad_with([[1, 0], [2, 1]], PadMode::Reflect)
    }),
];

fn inputs<'c>(ctx: &'c Context<'c>, dims: &[&[usize]]) -> Result<(Vec<Tensor<'c>>, Tensor<'c>)> {
    let leaves = dims.iter().map(|dims| Random(1).leaf(ctx, dims));
    Ok((
        leaves.collect::<Result<_>>()?,
        ctx.from_slice(&[7, 0, 7], [3])?,
    ))
}

#[test]
fn the_output_is_the_only_allocation() {
    for (case, (dims, operation)) in OPERATIONS.iter().chain(WRITES).enumerate() {
        checked(|ctx, memory| {
            let (inputs, index) = inputs(ctx, dims)?;
            let before = memory.allocations();
            operation(&inputs, &index)?;
            assert_eq!(memory.allocations() - before, 1, "case {case}");
            Ok(())
        });
    }
}

#[test]
fn backward_allocates_only_the_gradients() {
    for (case, (dims, operation)) in OPERATIONS.iter().enumerate() {
        checked(|ctx, memory| {
            let (inputs, index) = inputs(ctx, dims)?;
            let output = operation(&inputs, &index)?;
            let seed = Random(2).tensor(ctx, output.dims())?;
            // The output's gradient each time, and those of the inputs the first time.
            for want in [1 + inputs.len(), 1] {
                let before = memory.allocations();
                Backward::of(&output).seed(&seed).retain_graph(true).run()?;
                assert_eq!(memory.allocations() - before, want, "case {case}");
            }
            Ok(())
        });
    }
}

/// Firmware runs from a plan that was made on the host, so every platform must give these counts.
#[test]
fn a_small_pool_asks_for_the_same_blocks_on_every_platform() {
    checked(|ctx, memory| {
        let x = ctx.ones([2, 7])?.require_grad()?;
        x.prepare_read()?;
        let before = memory.allocations();
        x.adaptive_avg_pool1d(3)?;
        assert_eq!(memory.allocations() - before, 5, "no taps are gathered");
        Ok(())
    });
}

#[test]
fn a_convolution_with_frozen_weights_does_not_keep_its_input() {
    checked(|ctx, memory| {
        let (w, bias) = (
            ctx.from_slice(&[1.0f32; 6], [2, 1, 3])?,
            ctx.zeros([2])?.require_grad()?,
        );
        bias.prepare_read()?;
        let before = memory.live_blocks();
        let x = ctx
            .from_slice(&[1.0f32; 20], [1, 20])?
            .require_grad()?
            .copy()?;
        let _y = x.conv1d(&w, Some(&bias), ConvOptions::new())?;
        drop(x);
        assert_eq!(memory.live_blocks() - before, 1);
        Ok(())
    });
}

#[test]
fn exhausted_memory_is_an_error_that_leaks_nothing() {
    for (dims, operation) in OPERATIONS.iter().chain(WRITES) {
        // Unwritten inputs are allocated on the way, so there are several places to fail.
        for nth in 1..=dims.len() + 1 {
            checked(|ctx, memory| {
                let inputs = dims.iter().map(|dims| ctx.zeros(dims)?.require_grad());
                let inputs = inputs.collect::<Result<Vec<_>>>()?;
                let index = ctx.from_slice(&[7, 0, 7], [3])?;
                memory.fail_from(nth);
                let error = operation(&inputs, &index).unwrap_err();
                assert_eq!(error.kind(), ErrorKind::OutOfMemory);
                assert_eq!(ctx.usage().operations, 0);
                Ok(())
            });
        }
    }
}
