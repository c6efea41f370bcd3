//! Operands of any layout, and their products from the definition.

use demitasse::pattern::Pattern;
use demitasse::prelude::*;
use demitasse::{Element, Rng, Scalar, TensorMeta};

/// A seeded source of small numbers.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1);
        (self.0 >> 33) as usize % limit
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Half the time C order, or else permuted, flipped and gapped.
    fn pattern(&mut self, dims: &[usize]) -> Result<Pattern> {
        if self.below(2) == 0 {
            return Pattern::contiguous(dims);
        }
        let mut axes: Vec<usize> = (0..dims.len()).collect();
        let (mut strides, mut span, mut offset) = (vec![0; dims.len()], 1, self.below(3));
        while !axes.is_empty() {
            let axis = axes.remove(self.below(axes.len()));
            let stride = span + self.pick(&[0, 0, 0, 1]);
            span = stride * dims[axis];
            strides[axis] = stride as isize;
            if self.below(4) == 0 {
                strides[axis] *= -1;
                offset += stride * (dims[axis] - 1);
            }
        }
        Pattern::new(dims, &strides, offset)
    }

    /// Whole numbers from −2 to 2, so that every order of summing gives the same result.
    pub fn tensor<'c, T: Element>(
        &mut self,
        ctx: &'c Context<'c>,
        dims: &[usize],
    ) -> Result<Tensor<'c>> {
        let meta = TensorMeta::new(self.pattern(dims)?, T::DTYPE, ctx.default_device());
        let tensor = ctx.zeros_from_meta(&meta)?;
        let values: Vec<T> = (0..tensor.numel())
            .map(|_| T::from_scalar(Scalar::Int(self.below(5) as i64 - 2)))
            .collect();
        tensor.copy_from_slice(&values)?;
        Ok(tensor)
    }
}

/// Fills an integer tensor with values from the whole range of its dtype.
pub fn fill_with_any<T: Element>(tensor: &Tensor, rng: &mut Rng) -> Result {
    let any = |_| T::from_scalar(Scalar::Int(rng.next_u64() as i64));
    tensor.copy_from_slice(&(0..tensor.numel()).map(any).collect::<Vec<_>>())
}

/// A tensor's values, with a letter for each axis.
pub struct Term {
    pub labels: Vec<char>,
    pub dims: Vec<usize>,
    pub values: Vec<i64>,
}

impl Term {
    /// Takes as many of `labels`, from the right, as the tensor has axes.
    pub fn of<T: Element>(tensor: &Tensor, labels: &str) -> Result<Self> {
        let values = tensor.to_vec::<T>()?;
        Ok(Self {
            labels: labels[labels.len() - tensor.rank()..].chars().collect(),
            dims: tensor.dims().to_vec(),
            values: (values.into_iter().map(|x| i64::from_scalar(x.into()))).collect(),
        })
    }

    fn place(&self, index: &[usize; 128]) -> usize {
        let axes = self.labels.iter().zip(&self.dims);
        axes.fold(0, |place, (&label, dim)| {
            place * dim + index[label as usize] % dim
        })
    }

    /// The product of `factors`, summed and broadcast to the labels and dims of this term. It wraps.
    pub fn product_of(&self, factors: &[&Self]) -> Vec<i64> {
        let mut dims = [1; 128];
        for term in factors.iter().chain([&self]) {
            for (&label, &dim) in term.labels.iter().zip(&term.dims) {
                dims[label as usize] = dim.max(dims[label as usize]);
            }
        }
        let labels: Vec<usize> = (0..128).filter(|&label| dims[label] > 1).collect();
        let (mut sums, mut index) = (vec![0; self.values.len()], [0; 128]);
        for mut turn in 0..dims.iter().product() {
            for &label in &labels {
                (index[label], turn) = (turn % dims[label], turn / dims[label]);
            }
            let values = factors.iter().map(|term| term.values[term.place(&index)]);
            let sum = &mut sums[self.place(&index)];
            *sum = values.fold(1, i64::wrapping_mul).wrapping_add(*sum);
        }
        sums
    }
}

/// Asserts that `tensor` holds `exact`, rounded or wrapped once.
#[track_caller]
pub fn assert_holds<T: Element>(tensor: &Tensor, exact: &[i64], case: &str) {
    let want: Vec<T> = (exact.iter().map(|&x| T::from_scalar(Scalar::Int(x)))).collect();
    assert_eq!(tensor.to_vec::<T>().unwrap(), want, "{case}");
}
