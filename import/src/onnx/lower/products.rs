//! Products of floats.

use super::dequantized::apply_layer;
use crate::error::Result;
use crate::graph::Id;
use crate::onnx::formula::Formula;
use crate::onnx::node::{Node, missing};
use crate::ops::{Binary, Dense, MatMul};

pub(super) fn transposes(node: &mut Node) -> Result<[bool; 2]> {
    Ok([node.flag("transA", false)?, node.flag("transB", false)?])
}

pub(crate) fn matmul(node: &mut Node) -> Result {
    apply_layer(
        node,
        Box::new(MatMul {
            transposes: [false; 2],
        }),
    )
}

pub(crate) fn gemm(node: &mut Node) -> Result {
    let (alpha, beta, transposes) = (
        node.float("alpha", 1.0)?,
        node.float("beta", 1.0)?,
        transposes(node)?,
    );
    let (factors, addend) = (
        [node.input(0)?, node.input(1)?],
        node.optional(2).filter(|_| beta != 0.0),
    );
    let dims = |input| node.contents(input).map(|array| array.dims());
    let has_bias =
        matches!((dims(1), dims(2)), (Some([outputs, _]), Some([len])) if outputs == len);
    if (alpha, beta, transposes) == (1.0, 1.0, [false, true]) && has_bias {
        return apply_layer(node, Box::new(Dense { flattens: false }));
    }
    let product = node.step(MatMul { transposes }, factors)?;
    let Some(addend) = addend else {
        return node.finish(scaling(alpha), [product]);
    };
    let mut scaled = |id: Id, factor| {
        if factor == 1.0 {
            Ok(id)
        } else {
            node.step(scaling(factor), [id])
        }
    };
    let terms = [scaled(product, alpha)?, scaled(addend, beta)?];
    node.finish(Binary::Add, terms)
}

fn scaling(factor: f64) -> Formula {
    Formula::of_one(move |x| {
        if factor == 1.0 {
            Ok(x.clone())
        } else {
            x.mul(factor)
        }
    })
}

pub(crate) fn einsum(node: &mut Node) -> Result {
    let equation = node
        .string("equation")?
        .ok_or_else(|| missing("equation"))?
        .replace(' ', "");
    let (terms, output) = equation.split_at(equation.find("->").unwrap_or(equation.len()));
    let (terms, count): (Vec<_>, _) = (terms.split(',').collect(), node.inputs.len());
    ensure!(
        terms.len() == count,
        Format,
        "the equation has {} terms for {count} inputs",
        terms.len()
    );
    if let [term] = terms[..] {
        let equation = format!("{term},{output}");
        return node.map(move |x| x.einsum(&equation, &x.new_zeros([])?.add(1)?));
    }
    // Two operands at a time, from the left.
    let (mut term, mut product) = (terms[0].to_owned(), node.input(0)?);
    for place in 1..count - 1 {
        let pair = format!("{term},{}", terms[place]);
        let later = [&terms[place + 1..].concat(), output].concat();
        let is_in_implied_output =
            |label| output.is_empty() && equation.matches(label).count() == 1;
        let is_kept = |&label: &char| {
            pair.contains(label) && (later.contains(label) || is_in_implied_output(label))
        };
        term = if pair.contains("...") { "..." } else { "" }.to_owned();
        term.extend(('A'..='Z').chain('a'..='z').filter(is_kept));
        product = node.step(
            contraction(format!("{pair}->{term}")),
            [product, node.input(place)?],
        )?;
    }
    let last = contraction(format!("{term},{}{output}", terms[count - 1]));
    node.finish(last, [product, node.input(count - 1)?])
}

fn contraction(equation: String) -> Formula {
    Formula::of_two(move |a, b| a.einsum(&equation, b))
}
