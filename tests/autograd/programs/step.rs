//! Plays bytes as a step that can be captured: it reads no value, lends nothing and meets no shortage.

use demitasse::prelude::*;

use super::scalars::Tape;
use super::{MOST_STEPS, Open, Program, Tally, model};
use crate::rig::Watched;

/// Starts from some f64 tensors, which it may write, and gives some of the tensors that it ends with.
/// The model only chooses the operations here, and judges the refusals.
#[allow(dead_code, reason = "for the tests of captured programs")]
pub fn step<'c>(
    bytes: &[u8],
    storage: &'c Watched,
    tensors: &[Tensor<'c>],
) -> Result<Vec<Tensor<'c>>> {
    let ctx = tensors[0].context();
    let mut program = Program {
        bytes: bytes.iter(),
        steps: 0,
        ctx,
        storage,
        is_tight: false,
        tape: Tape::default(),
        pool: Vec::new(),
        graphs: vec![Open::default_of(ctx)],
        graphs_opened: 1,
        may_refuse: Vec::new(),
        is_allocation_failing: false,
        tally: &mut Tally::default(),
    };
    program.open_or_end_graph();
    for tensor in tensors {
        let values = vec![2.0; tensor.numel()];
        program.keep(tensor.detach()?, model::Tensor::new(tensor.dims(), &values));
    }
    for _ in 0..MOST_STEPS {
        if program.bytes.len() == 0 || !program.tape.is_exact() {
            break;
        }
        program.tape.recording = program.open_graphs();
        match program.below(8) {
            _ if program.pool.len() < 2 => program.create(),
            0 | 1 => {
                program.tape.recording.clear();
                ctx.no_grad(|| program.step());
            }
            _ => program.step(),
        }
    }
    let mut results = Vec::new();
    for (place, pair) in program.pool.iter().enumerate() {
        let graphs = program.graphs.iter().map(|graph| &graph.real);
        let with_gradient = graphs.filter(|graph| graph.has_grad(&pair.real) == Ok(true));
        for gradient in with_gradient.map(|graph| graph.grad(&pair.real)) {
            results.push(gradient?.detach()?);
        }
        if place % 3 != 1 && pair.model.is_readable() {
            results.push(pair.real.detach()?);
        }
    }
    Ok(results)
}
