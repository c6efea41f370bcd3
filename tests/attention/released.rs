//! `MultiheadAttention` fits where it did in version 0.1, which recorded each step on whole tensors.

use demitasse::alloc::{DryRun, Meter, Planned, Planner};
use demitasse::autograd::grad;
use demitasse::nn::{Blank, Mask, MultiheadAttention};
use demitasse::prelude::*;
use demitasse::{Arena, Portable, Storage, Tables};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Masks {
    None,
    Causal,
    CausalAndPadding,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Work {
    Infer,
    Train,
    Penalise,
}

#[derive(Clone, Copy, Debug)]
struct Program {
    dtype: DType,
    /// The batch, the length, the heads and the width of one.
    dims: [usize; 4],
    masks: Masks,
    work: Work,
}

/// The layer as it was, with each temporary alive as long as it was there.
fn released<'c>(
    layer: &MultiheadAttention<'c>,
    in_weight: &Tensor<'c>,
    (x, padding): (&Tensor<'c>, &Tensor<'c>),
    program: Program,
) -> Result<Tensor<'c>> {
    let [batch, len, heads, features] = program.dims;
    let split = |which: usize| {
        let third = |packed: &Tensor<'c>| packed.narrow(0, which * x.dim(2)?, x.dim(2)?);
        let (weight, bias) = (third(in_weight)?, layer.in_proj_bias.as_ref().map(third));
        (x.linear(&weight, bias.transpose()?.as_ref())?)
            .reshape([batch, len, heads, features])?
            .permute([0, 2, 1, 3])
    };
    let bias = |scores: &Tensor<'c>| {
        let ctx = x.context();
        let places = || ctx.with_defaults(DType::I32, || ctx.arange(0, len as i64, 1));
        let future = places()?.gt(&places()?.unsqueeze(1)?);
        let has_padding = program.masks == Masks::CausalAndPadding;
        let padding = has_padding.then(|| padding.reshape([batch, 1, 1, len]));
        let mut total = None;
        for mask in [Some(future), padding].into_iter().flatten() {
            let so_far = total.map_or_else(|| scores.new_zeros([]), Ok)?;
            total = Some(so_far.masked_fill(&mask?, f64::NEG_INFINITY)?);
        }
        Result::<_>::Ok(total.unwrap())
    };
    let softmax = |scores: &Tensor<'c>| match program.masks {
        Masks::None => scores.softmax(-1),
        Masks::Causal => scores.add(&bias(scores)?)?.softmax(-1),
        Masks::CausalAndPadding => {
            let bias = bias(scores)?;
            let is_blind = bias.eq(f64::NEG_INFINITY)?.all([-1], true)?;
            let weights = (scores.add(&bias.masked_fill(&is_blind, 0.0)?)?).softmax(-1)?;
            weights.masked_fill(&is_blind, 0.0)
        }
    };
    let (q, k, v) = (split(0)?, split(1)?, split(2)?);
    let weights = softmax(&q.mul(0.5)?.matmul(&k.t()?)?)?;
    let mixed = (weights.matmul(&v)?.permute([0, 2, 1, 3])?).reshape(x.dims())?;
    layer.out_proj.forward(&mixed)
}

impl Program {
    fn run<'c>(self, ctx: &'c Context<'c>, as_released: bool) -> Result {
        ctx.set_defaults(self.dtype);
        let [batch, len, heads, features] = self.dims;
        let layer = MultiheadAttention::new(ctx, heads * features, heads, &mut Blank::new())?;
        let (layer, mut in_weight) = (layer.batch_first(true), None);
        layer.visit(|_, tensor| Ok(_ = in_weight.get_or_insert(tensor.clone())))?;
        let x = ctx.ones([batch, len, heads * features])?.require_grad()?;
        let padding = ctx.with_defaults(DType::Bool, || ctx.zeros([batch, len]))?;
        let forward = || match (as_released, self.masks) {
            (true, _) => released(&layer, in_weight.as_ref().unwrap(), (&x, &padding), self),
            (_, Masks::None) => layer.forward(&x, &x, &x, Mask::NONE),
            (_, Masks::Causal) => layer.forward(&x, &x, &x, Mask::CAUSAL),
            _ => layer.forward(&x, &x, &x, Mask::CAUSAL.key_padding(&padding)),
        };
        if self.work == Work::Infer {
            return ctx.no_grad(forward).map(drop);
        }
        let mut loss = forward()?.sum_all()?;
        if self.work == Work::Penalise {
            loss = grad(&loss, [&x])?[0].square()?.sum_all()?;
        }
        loss.backward()
    }

    /// The peaks of the tables, in cells, and of the storage.
    fn needs(self, as_released: bool) -> Result<[usize; 2]> {
        let (mut tables, dry) = (Tables::<65536>::new(), DryRun::new());
        let meter = Meter::new(&dry);
        let ctx = Context::new(&mut tables, &dry, &meter)?;
        self.run(&ctx, as_released)?;
        Ok([ctx.usage().peak_cells(), meter.peak()])
    }

    fn runs_on(self, storage: &dyn Storage, as_released: bool) -> Result {
        let mut tables = Tables::<65536>::new();
        self.run(&Context::new(&mut tables, &Portable, storage)?, as_released)
    }
}

fn programs(dtype: DType, dims: &[[usize; 4]], works: &[Work]) -> Vec<Program> {
    let mut all = Vec::new();
    for (&dims, &work) in (dims.iter()).flat_map(|dims| works.iter().map(move |work| (dims, work)))
    {
        let each = [Masks::None, Masks::Causal, Masks::CausalAndPadding];
        all.extend(each.map(|masks| Program {
            dtype,
            dims,
            masks,
            work,
        }));
    }
    all
}

const FIRST_ORDER: &[Work] = &[Work::Infer, Work::Train];
const ALL_WORK: &[Work] = &[Work::Infer, Work::Train, Work::Penalise];
const SHORT: &[[usize; 4]] = &[[1, 2, 1, 4], [1, 16, 1, 8], [2, 9, 4, 2]];

#[test]
fn it_needs_no_more_cells_and_no_more_bytes() -> Result {
    let many_heads = [
        [8, 4, 4, 8],
        [8, 16, 4, 8],
        [4, 32, 8, 64],
        [2, 65, 4, 32],
        [2, 512, 4, 16],
    ];
    let few_heads = [[1, 65, 1, 2], [1, 65, 2, 32], [1, 129, 1, 64]];
    let mut all = programs(
        DType::F32,
        &[SHORT, &many_heads, &few_heads].concat(),
        ALL_WORK,
    );
    all.extend(programs(DType::F16, &many_heads, FIRST_ORDER));
    for program in all {
        let (was, is) = (program.needs(true)?, program.needs(false)?);
        assert!(
            is[0] <= was[0] && is[1] <= was[1],
            "{program:?}: {was:?} became {is:?}"
        );
    }
    Ok(())
}

#[test]
fn it_fits_the_least_arena_that_it_fitted() -> Result {
    let mut all = programs(DType::F32, SHORT, ALL_WORK);
    all.extend(programs(
        DType::F32,
        &[[1, 65, 1, 2], [1, 65, 1, 32]],
        FIRST_ORDER,
    ));
    for program in all {
        let run = |len, as_released| program.runs_on(&Arena::new(&mut vec![0; len]), as_released);
        // Gaps between the blocks take the rest.
        let sizes = Vec::from_iter((program.needs(true)?[1]..1 << 18).step_by(64));
        let least = sizes[sizes.partition_point(|&len| run(len, true).is_err())];
        assert_eq!(run(least, false), Ok(()), "{program:?}");
    }
    Ok(())
}

#[test]
fn the_memory_plan_of_a_short_sequence_still_serves() -> Result {
    for program in programs(DType::F32, SHORT, ALL_WORK) {
        let (mut tables, mut notes) = (Tables::<65536>::new(), vec![0; 1 << 20]);
        let dry = DryRun::new();
        let planner = Planner::new(&mut notes, &dry);
        let ctx = Context::new(&mut tables, &dry, &planner)?;
        let plan = planner.plan(&ctx, || program.run(&ctx, true))?;
        let mut bytes = vec![0; plan.arena_bytes()];
        let outcome = program.runs_on(&Planned::new(plan, &mut bytes)?, false);
        assert_eq!(outcome, Ok(()), "{program:?}");
    }
    Ok(())
}
