//! Finds a layer norm, a GELU, a SiLU or a scaled product that is spelt as several small tasks, as in a model
//! file from before its format had the operator, and runs it as one.

use std::f64::consts::FRAC_1_SQRT_2;

use demitasse_core::DType;
use demitasse_core::capture::kernels::{GELU, NORMALIZE, SILU};
use demitasse_core::device::{Kind, Lane, LaneParams, Lanes, Map, Params};

use super::edit::{Edit, Place, sweep};
use crate::code::{Code, Role, Task, View};
use crate::facts::{ALPHA, Number};

pub(super) fn join_idioms(code: &mut Code) {
    sweep(code, |edit, place| {
        let tail = &edit[place];
        if !tail.is_elementwise() || edit.code[tail.output.buffer].dtype != DType::F32 {
            return None;
        }
        let rules = [gelu, silu, layer_norm, shifted_norm, scaled_product];
        let (parts, joined) = rules.into_iter().find_map(|rule| {
            let mut found = Match {
                edit,
                parts: vec![place],
            };
            let joined = rule(&mut found, tail)?;
            found.may_become(&joined).then_some((found.parts, joined))
        })?;
        parts.into_iter().for_each(|part| drop(edit.take(part)));
        edit.put(place, joined);
        Some(())
    });
}

/// `x·(erf(x / √2) + 1) / 2`, with its three factors in any order.
fn gelu<'a>(found: &mut Match<'a>, tail: &'a Task) -> Option<Task> {
    let (outer, product) = match found.scaling(tail) {
        Some((factor, view)) => (factor, found.source(view)?),
        None => (1.0, tail),
    };
    found.either_way(product, Map::Mul, |found, x, gate| {
        let (inner, gate) = found.unscaled(gate);
        let gate = found.source(gate)?;
        let (one, erf) = found.with_number(gate, Map::Add)?;
        let argument = found.argument(erf, Map::Erf)?;
        let argument = found.source(argument)?;
        let (slope, input) = found.scaling(argument)?;
        let (own, x) = match x.coincides(&input) {
            true => (1.0, x),
            false => found.unscaled(x),
        };
        let is_gelu = x.coincides(&input)
            && [one, outer * inner * own] == [1.0, 0.5]
            && (slope / FRAC_1_SQRT_2 - 1.0).abs() <= f64::from(f32::EPSILON);
        is_gelu.then(|| Task::new(GELU, Params::NONE, vec![x], tail.output))
    })
}

/// `x·sigmoid(x)`. As one task, it can be a stage of the layer that makes `x`.
fn silu<'a>(found: &mut Match<'a>, tail: &'a Task) -> Option<Task> {
    found.either_way(tail, Map::Mul, |found, x, gate| {
        let input = found.argument(gate, Map::Sigmoid)?;
        (x.coincides(&input)).then(|| Task::new(SILU, Params::NONE, vec![x], tail.output))
    })
}

/// `d / √(mean(d²) + eps) · weight`, where `d` is `x − mean(x)`.
fn layer_norm<'a>(found: &mut Match<'a>, tail: &'a Task) -> Option<Task> {
    found.either_way(tail, Map::Mul, |found, normal, weight| {
        let [centred, deviation] = operands(found.source(normal)?, Map::Div)?;
        let padded = found.argument(deviation, Map::Sqrt)?;
        let padded = found.source(padded)?;
        let (eps, variance) = found.with_number(padded, Map::Add)?;
        let (raxes, squares) = found.mean(variance)?;
        let squared = found.argument(squares, Map::Square)?;
        let [x, mean] = operands(found.source(centred)?, Map::Sub)?;
        let (mean_raxes, averaged) = found.mean(mean)?;
        let is_norm = squared.coincides(&centred)
            && averaged.coincides(&x)
            && mean_raxes == raxes
            && spans_lane(&weight, &x, raxes)
            && eps > 0.0;
        let params = (Params::NONE.with_float(0, eps)).with_word(Lanes::AXES_WORD, raxes);
        is_norm.then(|| Task::new(NORMALIZE, params, vec![x, weight], tail.output))
    })
}

/// A layer norm with no bias, plus one.
fn shifted_norm<'a>(found: &mut Match<'a>, tail: &'a Task) -> Option<Task> {
    found.either_way(tail, Map::Add, |found, normal, bias| {
        let norm = found.source(normal)?;
        let (Kind::Lane(Lane::Normalize), &[x, weight]) = (norm.kind(), &norm.inputs[..]) else {
            return None;
        };
        let raxes = LaneParams::of(&norm.params).raxes;
        (spans_lane(&weight, &x, raxes) && spans_lane(&bias, &x, raxes)).then(|| Task {
            inputs: vec![x, weight, bias],
            output: tail.output,
            ..*norm
        })
    })
}

/// A matrix product times a number, as attention's scores are.
fn scaled_product<'a>(found: &mut Match<'a>, tail: &'a Task) -> Option<Task> {
    let (factor, unscaled) = found.scaling(tail)?;
    let product = found.source(unscaled)?;
    let is_plain = product.kind() == Kind::MatMul
        && product.inputs.len() == 2
        && product.number(ALPHA) == Number::ONE
        && unscaled.pattern.same_padded_dims(&tail.output.pattern);
    let mut scaled = (is_plain.then(|| product.on(product.inputs.clone(), tail.output)))??;
    scaled.set_number(ALPHA, Number::Fixed(factor));
    Some(scaled)
}

/// The two tensors of a task, if it is this map of them.
fn operands(task: &Task, map: Map) -> Option<[View; 2]> {
    let pair = task.inputs[..].try_into().ok();
    pair.filter(|_| task.kind() == Kind::Map(map))
}

/// Whether a view has the dims of one lane of `x`.
fn spans_lane(view: &View, x: &View, raxes: u32) -> bool {
    let pairs = (view.pattern.padded_dims().iter()).zip(x.pattern.padded_dims());
    let mut pairs = pairs.rev().enumerate();
    pairs.all(|(raxis, (&dim, &of_x))| dim == if raxes >> raxis & 1 == 1 { of_x } else { 1 })
}

/// A search back from one task, through the tasks that make its inputs.
struct Match<'a> {
    edit: &'a Edit<'a>,
    /// The places of the tasks so far. The first is the last to run.
    parts: Vec<Place>,
}

impl<'a> Match<'a> {
    /// The one task that writes a temporary of f32, which becomes a part.
    fn source(&mut self, view: View) -> Option<&'a Task> {
        let edit = self.edit;
        let place = edit.last_write(view.buffer)?;
        let is_whole = edit.is_temporary(&view)
            && edit.code[view.buffer].dtype == DType::F32
            && edit.uses(view.buffer).first() == Some(&place)
            && edit[place].output.coincides(&view)
            && edit[place].varying == [None; 3];
        is_whole.then(|| {
            self.parts.push(place);
            &edit[place]
        })
    }

    /// What a view is this function of.
    fn argument(&mut self, view: View, map: Map) -> Option<View> {
        let task = self.source(view)?;
        (task.kind() == Kind::Map(map)).then(|| task.inputs[0])
    }

    /// What a view is the mean of, and a bit for each raxis that it is taken over.
    fn mean(&mut self, view: View) -> Option<(u32, View)> {
        let quotient = self.source(view)?;
        let (count, total) = self.with_number(quotient, Map::Div)?;
        let sum = self.source(total)?;
        let (Kind::AddTo, &[x]) = (sum.kind(), &sum.inputs[..]) else {
            return None;
        };
        let is_mean = sum.number(ALPHA) == Number::ONE
            && x.pattern.dims_geq(&total.pattern)
            && count > 1.0
            && count == (x.pattern.numel() / total.pattern.numel()) as f64;
        let pairs = (x.pattern.padded_dims().iter()).zip(total.pattern.padded_dims());
        let raxes = pairs.fold(0, |bits, (all, kept)| bits << 1 | u32::from(all != kept));
        is_mean.then_some((raxes, x))
    }

    /// Tries `rule` on the two tensors of a map that commutes, in both orders.
    fn either_way(
        &mut self,
        task: &Task,
        map: Map,
        rule: impl Fn(&mut Self, View, View) -> Option<Task>,
    ) -> Option<Task> {
        let ([a, b], before) = (operands(task, map)?, self.parts.len());
        rule(self, a, b).or_else(|| {
            self.parts.truncate(before);
            rule(self, b, a)
        })
    }

    /// The number and the tensor of a task, if it is this map of those. Only a quotient has an order.
    fn with_number(&self, task: &Task, map: Map) -> Option<(f64, View)> {
        if task.kind() != Kind::Map(map) || task.varying != [None; 3] {
            return None;
        }
        match task.inputs[..] {
            [x] => Some((task.params.float(0), x)),
            [a, b] => (self.number(&b).zip(Some(a)))
                .or_else(|| self.number(&a).zip(Some(b)).filter(|_| map != Map::Div)),
            _ => None,
        }
    }

    /// The one element of a constant. A tensor of the model is none, since it may be written.
    fn number(&self, view: &View) -> Option<f64> {
        let Role::Constant(bytes) = &self.edit.code[view.buffer].role else {
            return None;
        };
        Some(f32::from_ne_bytes(bytes[..].try_into().ok()?).into())
    }

    /// The factor and the tensor of a task that multiplies or divides by a number.
    fn scaling(&self, task: &Task) -> Option<(f64, View)> {
        let quotient = self.with_number(task, Map::Div);
        (self.with_number(task, Map::Mul))
            .or(quotient.map(|(divisor, x)| (1.0 / divisor, x)))
            .filter(|&(factor, _)| (factor as f32).is_normal())
    }

    /// A view as a number times another, or else as 1 times itself.
    fn unscaled(&mut self, view: View) -> (f64, View) {
        let before = self.parts.len();
        let scaled = self.source(view).and_then(|task| self.scaling(task));
        scaled.unwrap_or_else(|| {
            self.parts.truncate(before);
            (1.0, view)
        })
    }

    /// Whether a task in the place of the last part would do the work of them all.
    fn may_become(&self, joined: &Task) -> bool {
        let (edit, last) = (self.edit, self.parts[0]);
        let first = self.parts.iter().copied().fold(last, Place::min);
        let is_private = |&part: &Place| {
            let result = edit[part].output.buffer;
            edit.uses(result).iter().all(|it| self.parts.contains(it))
                && joined.inputs.iter().all(|input| input.buffer != result)
        };
        let is_lane = matches!(joined.kind(), Kind::Lane(_));
        let (x, output) = (&joined.inputs[0].pattern, &joined.output.pattern);
        self.parts[1..].iter().all(is_private)
            && (joined.inputs.iter()).all(|input| edit.writer(input, first..last).is_none())
            && (!is_lane || x.same_padded_dims(output) && output.is_contiguous())
            && joined.is_sound()
    }
}
