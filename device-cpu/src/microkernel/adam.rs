//! The micro-kernel of Adam's step.

use super::formulas::add_over_sqrt;
use crate::vector::Vector;

/// The operands of a [`Kind::AdamStep`](demitasse_core::device::Kind::AdamStep), as runs.
pub(crate) struct AdamArgs<T> {
    /// The gradient, its two moments, and the parameter.
    pub(crate) runs: [*mut T; 4],
    pub(crate) len: usize,
    pub(crate) betas: [f64; 2],
    pub(crate) scalars: [T; 3],
}

/// It takes the steps of the three operations that it stands for, and so has their bits.
///
/// # Safety
///
/// The runs are valid, and do not overlap.
pub(super) unsafe fn step<V: Vector>(args: &AdamArgs<V::Scalar>) {
    let AdamArgs {
        runs: [gradient, mean, square, parameter],
        len,
        betas: [first, second],
        scalars: [alpha, beta, epsilon],
    } = *args;
    vectorized!(V, {
        let scalars = [V::splat(alpha), V::splat(beta), V::splat(epsilon)];
        let (into_mean, of_mean) = (V::constant(1.0 - first), V::constant(first));
        let (into_square, of_square) = (V::constant(1.0 - second), V::constant(second));
        each_vector!(V, len, |at, lanes| {
            let (g, p) = (
                V::load_some(gradient.add(at), lanes),
                V::load_some(parameter.add(at), lanes),
            );
            let m = into_mean * g + of_mean * V::load_some(mean.add(at), lanes);
            let v = into_square * (g * g) + of_square * V::load_some(square.add(at), lanes);
            m.store_some(mean.add(at), lanes);
            v.store_some(square.add(at), lanes);
            add_over_sqrt([m, v, p], scalars).store_some(parameter.add(at), lanes);
        });
    })
}
