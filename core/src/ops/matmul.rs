//! Matrix products. Their gradients are matrix products too, with other factors transposed.

use super::window::narrow_products;
use super::window::narrow_weights::is_narrow;
use crate::context::Accepts;
use crate::device::{Kind, SumParams};
use crate::error::{in_place, named};
use crate::kernels::contract::contract;
use crate::pattern::{MAX_AXES, Pattern};
use crate::{Backprop, DType, Operation, Result, Saves, Tensor, error};

static MATMUL: Operation = Operation::builtin("matmul", Kind::MatMul, contract)
    .accepts(Accepts::Numbers)
    .in_place(0b100)
    .with_gradient(
        &[Saves::input(1), Saves::input(0), Saves::NOTHING],
        add_gradient,
    );

/// The slots of a matrix's axes among padded dims.
const ROWS: usize = MAX_AXES - 2;
const COLUMNS: usize = MAX_AXES - 1;

/// `α = β = 1`, and whether to transpose each factor.
fn params(dtype: DType, transposes: [bool; 2]) -> SumParams {
    SumParams::ones(dtype).transposing(transposes)
}

fn add_gradient(step: &Backprop) -> Result {
    let (grad, dest, wanted) = (step.grad(), step.dest(), step.wanted());
    if wanted > 1 {
        return step.add(grad);
    }
    let params = SumParams::of(&step.params());
    let is_transposed = params.transposes();
    let other = step.input(1 - wanted)?;
    // For `a·b` the gradients are `grad·bᵀ` and `aᵀ·grad`. That of a factor which came transposed is
    // transposed too, so its own factors change places.
    let flips = is_transposed[wanted];
    let other_transposed = is_transposed[1 - wanted] == flips;
    let (inputs, transposes) = if (wanted == 0) != flips {
        ([grad, &other, dest], [flips, other_transposed])
    } else {
        ([&other, grad, dest], [other_transposed, flips])
    };
    dest.write_weighted(&MATMUL, &inputs, params.transposing(transposes))
}

/// Adds `alpha·a·b` to floats, with each factor perhaps transposed, and sums it over the batch axes
/// where `dest` has dim 1. The caller has checked the dims.
pub(super) fn add_matmul<'c>(
    dest: &Tensor<'c>,
    alpha: f64,
    [a, b]: [&Tensor<'c>; 2],
    transposes: [bool; 2],
) -> Result {
    let params = SumParams::adding(alpha).transposing(transposes);
    dest.write_weighted(&MATMUL, &[a, b, dest], params)
}

impl Tensor<'_> {
    /// The matrix product over the last two axes. The axes before them broadcast.
    ///
    /// As in NumPy, a vector counts as one row on the left and as one column on the right, and the
    /// result lacks that axis. So two vectors give their dot product. With an f32 `self`, `other` may
    /// be f16, bf16 or i8, as the weight of [`linear`](Self::linear) may.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let a = ctx.from_slice(&[1.0f32, 2.0, 3.0, 4.0], [2, 2])?;
    /// assert_eq!(a.matmul(&a)?.to_array::<f32, 4>()?, [7.0, 10.0, 15.0, 22.0]);
    /// assert_eq!(a.matmul(&a.select(0, 0)?)?.to_array::<f32, 2>()?, [5.0, 11.0]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    #[doc(alias = "mm", alias = "bmm", alias = "mv", alias = "dot")]
    pub fn matmul(&self, other: &Self) -> Result<Self> {
        named(&"matmul", || multiply(self, other))
    }

    /// `self·weightᵀ + bias`, for `self` of `[.., inputs]` and `weight` of `[outputs, inputs]`.
    ///
    /// The bias is usually `[outputs]`, and may be anything that broadcasts to the result. It is
    /// added as the product is written, so the whole is one pass and one entry on the tape.
    ///
    /// With an f32 `self` the weight may be f16, bf16 or i8, here and in convolutions. It is read where
    /// it lies, and the work is done in f32. An i8 counts as its level: multiply the result by the scales.
    ///
    /// ```
    /// # let ctx = demitasse::context();
    /// let weight = ctx.from_slice(&[1.0f32, 0.0, 0.0, 1.0, 1.0, 1.0], [3, 2])?;
    /// let bias = ctx.from_slice(&[0.5f32; 3], [3])?;
    /// let y = ctx.from_slice(&[2.0f32, 3.0], [1, 2])?.linear(&weight, Some(&bias))?;
    /// assert_eq!(y.to_array::<f32, 3>()?, [2.5, 3.5, 5.5]);
    /// # Ok::<(), demitasse::Error>(())
    /// ```
    #[doc(alias = "addmm")]
    pub fn linear(&self, weight: &Self, bias: Option<&Self>) -> Result<Self> {
        named(&"linear", || apply_linear(self, weight, bias))
    }
}

fn multiply<'c>(a: &Tensor<'c>, b: &Tensor<'c>) -> Result<Tensor<'c>> {
    let (Some(&depth), Some(&b_depth)) =
        (a.dims().last(), b.dims().iter().rev().take(2).next_back())
    else {
        return Err(error!(
            Shape,
            "{} by {}: a scalar is no matrix, so use mul",
            a.dims(),
            b.dims()
        ));
    };
    if depth != b_depth {
        return Err(error!(
            Shape,
            "{} by {}: inner dims {} and {} differ",
            a.dims(),
            b.dims(),
            depth,
            b_depth
        ));
    }
    if is_narrow(b, a) {
        return narrow_products::matmul(a, b);
    }
    // The kernel takes any vector for one row, so a vector on the right is transposed.
    let (b_is_vector, b_dims) = (b.rank() == 1, b.pattern().padded_dims());
    let mut dims = *a.pattern().padded_dims();
    dims[COLUMNS] = if b_is_vector { 1 } else { b_dims[COLUMNS] };
    for (dim, &b_dim) in dims[..ROWS].iter_mut().zip(b_dims) {
        if *dim != b_dim && b_dim.min(*dim) != 1 {
            return Err(error!(
                Shape,
                "{} by {}: batch dims {} and {} do not broadcast",
                a.dims(),
                b.dims(),
                *dim,
                b_dim
            ));
        }
        *dim = b_dim.max(*dim);
    }
    let run = |inputs: [&Tensor<'c>; 2], dims: &[usize; MAX_AXES], rank: usize| {
        let call = MATMUL
            .call(&inputs)
            .params(params(a.dtype(), [false, b_is_vector]).params());
        call.run(&Pattern::contiguous_padded(dims, rank)?)
    };
    match (a.rank(), b.rank()) {
        (1, rank @ ..=2) => run([a, b], &dims, rank - 1),
        (2, 1) => {
            dims.swap(ROWS, COLUMNS);
            run([b, a], &dims, 1)
        }
        (1, rank) => run([a, b], &dims, rank)?.squeeze(-2),
        (rank, 1) => run([a, b], &dims, rank)?.squeeze(-1),
        (a_rank, b_rank) => run([a, b], &dims, a_rank.max(b_rank)),
    }
}

fn apply_linear<'c>(
    x: &Tensor<'c>,
    weight: &Tensor<'c>,
    bias: Option<&Tensor<'c>>,
) -> Result<Tensor<'c>> {
    let mut dims = *x.pattern().padded_dims();
    dims[COLUMNS] = match *weight.dims() {
        [outputs, inputs] if x.dims().last() == Some(&inputs) => outputs,
        _ => {
            return Err(error!(
                Shape,
                "input {} and weight {} are not [.., n] and [outputs, n]",
                x.dims(),
                weight.dims()
            ));
        }
    };
    let output = Pattern::contiguous_padded(&dims, x.rank());
    let output = in_place(&output)?;
    let inputs: &[_] = match bias {
        None => &[x, weight],
        Some(bias) if bias.rank() <= x.rank() && output.dims_geq(bias.pattern()) => {
            &[x, weight, bias]
        }
        Some(bias) => {
            return Err(error!(
                Shape,
                "bias {} does not broadcast to {}",
                bias.dims(),
                output.dims()
            ));
        }
    };
    if is_narrow(weight, x) {
        return narrow_products::linear(x, weight, bias, output.dims());
    }
    MATMUL
        .call(inputs)
        .params(params(x.dtype(), [false, true]).params())
        .run(output)
}
