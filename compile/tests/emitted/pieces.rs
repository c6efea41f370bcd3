//! Long tasks on floats, which are cut into pieces.

use demitasse::compile::emit::Options;
use demitasse::compile::{Passes, Program};
use demitasse::prelude::*;
use demitasse::{ConvOptions, Padding};

use crate::trial::{Outcome, T, Trial};

type Product = fn(&T, &T) -> Result<T>;

fn convolved(x: &T, weight: &T, bias: Option<&T>, groups: usize) -> Result<T> {
    let options = ConvOptions::new().pad(Padding::Same).groups(groups);
    x.conv2d(weight, bias, options)
}

#[test]
fn long_products_give_the_same_results_in_pieces() -> Outcome {
    let (ctx, rng, mut trial) = (demitasse::context(), &mut Rng::new(1), Trial::new("pieces"));
    // Each has a little over 2¹⁸ multiply-adds, and ends with a part that is shorter than the others.
    let cases: [(&[usize], &[usize], Product); 7] = [
        (&[2, 13, 9, 9], &[11, 13, 4, 3], |x, w| {
            convolved(x, w, Some(&w.mean([1, 2, 3], false)?), 1)
        }),
        (&[1, 18, 24, 24], &[27, 2, 3, 3], |x, w| {
            convolved(x, w, None, 9)
        }),
        (&[2, 13, 25, 19], &[11, 13, 4, 3], |x, w| {
            let options = ConvOptions::new().stride([3, 2]).dilation([1, 2]);
            x.conv2d(w, None, options.pad(Padding::sides([1, 0], [2, 3])))
        }),
        (&[1, 7, 1800], &[21, 1, 7], |x, w| {
            x.conv1d(w, None, ConvOptions::new().pad(Padding::Same).groups(7))
        }),
        (&[70, 61], &[63, 61], |x, w| {
            x.linear(w, Some(&w.mean([1], false)?))
        }),
        (&[2, 41, 50], &[50, 67], |x, w| x.matmul(w)),
        (&[530, 1], &[1, 501], |x, w| {
            w.broadcast_to([530, 501])?.mul(x)?.mean([0], false)
        }),
    ];
    for (case, (x, weight, product)) in cases.into_iter().enumerate() {
        let inputs = [ctx.randn(x, rng)?, ctx.randn(weight, rng)?.mul(0.1)?];
        let step = |it: &[T]| {
            let [x, weight] = [it[0].copy()?.require_grad()?, it[1].copy()?.require_grad()?];
            let y = product(&x, &weight)?;
            y.square()?.sum_all()?.mul(0.1)?.backward()?;
            Ok(vec![y.detach()?, x.grad()?, weight.grad()?])
        };
        let mut program = Program::record(ctx, &(), &mut (), &inputs.each_ref(), |_, it| step(it))?;
        program.optimize(Passes::for_firmware())?;
        let emitted = trial.add(&program, &Options::new(&format!("long_{case}")))?;
        trial.run(&inputs, "", &step(&inputs)?);
        // The product and both of its gradients are cut in two.
        let tasks: usize = program.to_string().split(' ').next().unwrap().parse()?;
        assert_eq!(emitted.pieces(), tasks + 3, "{program}");
    }
    trial.finish()
}
