//! Attention as one entry on the tape, which keeps the operands and never holds all the weights.

use super::operands::Operands;
use super::tiles::{Tile, Tiling};
use crate::device::AttentionParams;
use crate::ops::lanes::is_recorded;
use crate::ops::matmul::add_matmul;
use crate::ops::softmax::add_last_softmax_gradient;
use crate::pattern::MAX_AXES;
use crate::platform::SMALL_CODE;
use crate::{Backprop, Forward, Operation, Result, Saves, Tensor};

/// The query, the key, the value and two masks.
const MOST_INPUTS: usize = 5;
const INPUTS: Saves = (Saves::input(0).and(Saves::input(1)).and(Saves::input(2)))
    .and(Saves::input(3).and(Saves::input(4)));

pub(super) static ATTENTION: Operation =
    Operation::composite("scaled_dot_product_attention", forward)
        .with_joint_gradient(&[INPUTS], add_gradients);

/// Stands on the tape for the scores of 16-bit operands, which 16 bits may not hold. Its result is
/// lazy zeros that nothing reads. With this entry apart from that of the weights, backward frees the
/// weights and their gradient before it makes those of the query and the key.
static SCORES: Operation = Operation::composite("attention_weights", |call| {
    let operands = operands(call.inputs(), AttentionParams::of(&call.params()));
    new_matrices(call.inputs(), [operands.queries(), operands.keys()])
})
.with_joint_gradient(&[Saves::input(0).and(Saves::input(1))], |step| {
    let scale = AttentionParams::of(&step.params()).settings.scale;
    let (query, key) = (step.input(0)?, step.input(1)?);
    add_through_scores(step.grad(), scale, [&query, &key], step.dests()?)
});

/// The weights of 16-bit operands. If it is recorded, its last input is the result of [`SCORES`],
/// through which the whole gradient goes.
static WEIGHTS: Operation =
    Operation::composite("attention_weights", forward).with_gradient(&[Saves::OUTPUT], |step| {
        match step.wanted() == AttentionParams::of(&step.params()).inputs {
            true => add_last_softmax_gradient(step.dest(), &step.output()?, step.grad()),
            false => Ok(()),
        }
    });

type Inputs<T> = heapless::Vec<T, MOST_INPUTS>;

pub(super) fn run<'c>(operands: &Operands<'_, 'c>) -> Result<Tensor<'c>> {
    let mut inputs = Inputs::from_array([operands.query, operands.key]);
    inputs.extend(operands.value);
    inputs.extend(operands.masks.into_iter().flatten());
    let params = AttentionParams {
        settings: operands.settings,
        has_value: operands.value.is_some(),
        inputs: inputs.len(),
    };
    let compose = |operation: &'static Operation, inputs: &[&Tensor<'c>]| {
        operation.call(inputs).params(params.params()).compose()
    };
    if params.has_value {
        // A captured step keeps the parts, since it may be emitted.
        if !SMALL_CODE && !operands.query.context().is_observed() {
            let (dims, rank) = batch_of(&inputs, [operands.queries(), operands.output_width()]);
            let call = ATTENTION.call(&inputs).params(params.params());
            return call.fuse(&dims[MAX_AXES - rank..]);
        }
        return compose(&ATTENTION, &inputs);
    }
    let scores = is_recorded(&inputs)
        .then(|| compose(&SCORES, &inputs))
        .transpose()?;
    compose(
        &WEIGHTS,
        &Inputs::from_iter(inputs.into_iter().chain(&scores)),
    )
}

/// The operands that [`run`] made these inputs of.
fn operands<'a, 'c>(inputs: &[&'a Tensor<'c>], params: AttentionParams) -> Operands<'a, 'c> {
    let mut rest = inputs[2..params.inputs].iter().copied();
    Operands {
        query: inputs[0],
        key: inputs[1],
        value: params.has_value.then(|| rest.next()).flatten(),
        masks: [rest.next(), rest.next()],
        settings: params.settings,
    }
}

fn forward<'c>(call: &mut Forward<'_, 'c>) -> Result<Tensor<'c>> {
    let operands = operands(call.inputs(), AttentionParams::of(&call.params()));
    let output = new_matrices(call.inputs(), [operands.queries(), operands.output_width()])?;
    let tiling = Tiling::new(&operands);
    for part in tiling.parts() {
        for tile in tiling.tiles(&part) {
            let weights = weights(&operands, &tile)?;
            match operands.value {
                Some(value) => {
                    let values = tile.key_rows(value)?.widened()?;
                    add_to_query_rows(&tile, &output, 1.0, [weights, values])?;
                }
                None => tile.of_scores(&output)?.assign_cast(&weights)?,
            }
        }
    }
    Ok(output)
}

/// The tile's weights, in the wide dtype.
fn weights<'c>(operands: &Operands<'_, 'c>, tile: &Tile) -> Result<Tensor<'c>> {
    let queries = tile.query_rows(operands.query)?.widened()?;
    let keys = tile.key_rows(operands.key)?.widened()?;
    let scores = new_matrices(&[&queries, &keys], [tile.queries.len(), tile.keys.len()])?;
    add_matmul(
        &scores,
        operands.settings.scale,
        [&queries, &keys],
        [false, true],
    )?;
    drop((queries, keys));
    operands.masked_softmax(tile, scores)
}

/// The padded dims and the rank of matrices with the batch axes that all the factors broadcast to.
#[inline(always)]
fn batch_of(factors: &[&Tensor<'_>], matrix: [usize; 2]) -> ([usize; MAX_AXES], usize) {
    let (mut dims, mut rank) = ([1; MAX_AXES], 0);
    for factor in factors {
        for (dim, &other) in dims.iter_mut().zip(factor.pattern().padded_dims()) {
            *dim = other.max(*dim);
        }
        rank = factor.rank().max(rank);
    }
    dims[MAX_AXES - 2..].copy_from_slice(&matrix);
    (dims, rank)
}

/// Lazy zeros like the first factor, with the dims that [`batch_of`] gives.
fn new_matrices<'c>(factors: &[&Tensor<'c>], matrix: [usize; 2]) -> Result<Tensor<'c>> {
    let (dims, rank) = batch_of(factors, matrix);
    match (factors[0], &dims[MAX_AXES - rank..]) {
        // That shares the record of the pattern.
        (first, dims) if first.dims() == dims => first.zeros_as(first.dtype()),
        (first, dims) => first.new_zeros(dims),
    }
}

/// From the gradient of all the scores, adds those of the query, the key and the two masks.
fn add_through_scores<'c>(
    grad: &Tensor<'c>,
    scale: f64,
    [query, key]: [&Tensor<'c>; 2],
    [query_dest, key_dest, mask_dests @ ..]: [Option<Tensor<'c>>; MOST_INPUTS - 1],
) -> Result {
    for dest in mask_dests.into_iter().flatten() {
        dest.add_floats(&grad.cast(dest.dtype())?, 1.0)?;
    }
    if let Some(dest) = query_dest {
        add_matmul(&dest, scale, [grad, key], [false, false])?;
    }
    if let Some(dest) = key_dest {
        add_matmul(&dest, scale, [grad, query], [true, false])?;
    }
    Ok(())
}

/// For a recorded pass in 16 bits, whose tape would be twice as large with f32 weights.
fn add_gradients_from_rounded_weights<'c>(
    step: &Backprop<'_, 'c>,
    operands: &Operands<'_, 'c>,
    value: &Tensor<'c>,
) -> Result {
    let [query_dest, key_dest, value_dest, first, second] = step.dests()?;
    let weights = run(&Operands {
        value: None,
        ..*operands
    })?;
    if let Some(dest) = value_dest {
        add_matmul(&dest, 1.0, [&weights, step.grad()], [true, false])?;
    }
    let weights_grad = weights.zeros_as(weights.dtype())?;
    add_matmul(&weights_grad, 1.0, [step.grad(), value], [false, true])?;
    let scores_grad = weights.zeros_as(weights.dtype())?;
    add_last_softmax_gradient(&scores_grad, &weights, &weights_grad)?;
    let (factors, dests) = (
        [operands.query, operands.key],
        [query_dest, key_dest, first, second],
    );
    add_through_scores(&scores_grad, operands.settings.scale, factors, dests)
}

fn add_gradients(step: &Backprop) -> Result {
    let params = AttentionParams::of(&step.params());
    let saved = (0..params.inputs).map(|place| step.input(place));
    let saved = saved.collect::<Result<Inputs<_>>>()?;
    let inputs = Inputs::from_iter(&saved);
    let (operands, value) = (&operands(&inputs, params), inputs[2]);
    let tiling = match is_recorded(&inputs) || is_recorded(&[step.grad()]) {
        true if operands.is_narrow() => {
            return add_gradients_from_rounded_weights(step, operands, value);
        }
        // The tape of a recorded pass would keep the weights of every tile, and entries for each.
        true => Tiling::one_tile(operands),
        false => Tiling::new(operands),
    };

    let [query_dest, dests @ ..] = step.dests::<MOST_INPUTS>()?;
    for part in tiling.parts() {
        let mut sums = [const { None }; MOST_INPUTS - 1];
        for (sum, dest) in sums.iter_mut().zip(&dests) {
            if let Some(dest) = dest {
                *sum = Some(begin_sum(part.part(dest)?)?);
            }
        }
        for tile in tiling.tiles(&part) {
            add_tile_gradients(
                operands,
                value,
                &tile,
                step.grad(),
                query_dest.as_ref(),
                &sums,
            )?;
        }
        for (sum, dest) in sums.into_iter().zip(&dests) {
            if let (Some(sum), Some(dest)) = (sum, dest) {
                end_sum(sum, &part.part(dest)?)?;
            }
        }
    }
    Ok(())
}

/// Where to add terms for `dest`: itself, or for 16 bits zeros in f32, so that the sum is rounded once.
fn begin_sum(dest: Tensor<'_>) -> Result<Tensor<'_>> {
    match dest.dtype().wide() {
        wide if wide == dest.dtype() => Ok(dest),
        wide => dest.zeros_as(wide),
    }
}

fn end_sum<'c>(mut sum: Tensor<'c>, dest: &Tensor<'c>) -> Result {
    if sum.dtype() == dest.dtype() {
        return Ok(());
    }
    sum = sum.cast(dest.dtype())?;
    dest.add_floats(&sum, 1.0)
}

/// `sums` are the gradients of the inputs after the query, for the tile's part of the batch.
fn add_tile_gradients<'c>(
    operands: &Operands<'_, 'c>,
    value: &Tensor<'c>,
    tile: &Tile,
    grad: &Tensor<'c>,
    query_dest: Option<&Tensor<'c>>,
    [key_sum, value_sum, mask_sums @ ..]: &[Option<Tensor<'c>>; MOST_INPUTS - 1],
) -> Result {
    let in_part = tile.within_part();
    let weights = weights(operands, tile)?;
    let mut grad = tile.query_rows(grad)?.widened()?;
    if let Some(sum) = value_sum {
        add_matmul(
            &in_part.key_rows(sum)?,
            1.0,
            [&weights, &grad],
            [true, false],
        )?;
    }
    let values = tile.key_rows(value)?.t()?.widened()?;
    grad = grad.matmul(&values)?;
    drop(values);

    // Through the softmax to the scores: `weights·grad − weights·Σ weights·grad`.
    grad = grad.mul(&weights)?;
    grad.add_product(&weights, &grad.sum([-1], true)?, -1, 1)?;
    drop(weights);

    let scale = operands.settings.scale;
    for sum in mask_sums.iter().flatten() {
        in_part.of_scores(sum)?.add_floats(&grad, 1.0)?;
    }
    if let Some(sum) = key_sum {
        let queries = tile.query_rows(operands.query)?.widened()?;
        add_matmul(
            &in_part.key_rows(sum)?,
            scale,
            [&grad, &queries],
            [true, false],
        )?;
    }
    if let Some(dest) = query_dest {
        let keys = tile.key_rows(operands.key)?.widened()?;
        add_to_query_rows(tile, dest, scale, [grad, keys])?;
    }
    Ok(())
}

/// Adds `alpha·a·b`, of the wide dtype, to the tile's rows of `dest`.
fn add_to_query_rows<'c>(
    tile: &Tile,
    dest: &Tensor<'c>,
    alpha: f64,
    [a, b]: [Tensor<'c>; 2],
) -> Result {
    if a.dtype() == dest.dtype() {
        return add_matmul(&tile.query_rows(dest)?, alpha, [&a, &b], [false, false]);
    }
    let product = new_matrices(&[&a, &b], [tile.queries.len(), b.dim(-1)?])?;
    add_matmul(&product, alpha, [&a, &b], [false, false])?;
    drop((a, b));
    end_sum(product, &tile.query_rows(dest)?)
}
