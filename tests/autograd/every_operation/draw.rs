//! Random arguments of odd rank, dtype, layout and size.

use demitasse::Rng;
use demitasse::prelude::*;

use super::calls::{Settings, Tensors};

#[derive(Clone, Copy, PartialEq)]
pub enum Sort {
    /// Doubles, and numbers at which differences are accurate.
    Tame,
    /// As `Tame`, in any one dtype.
    Typed,
    /// Any dtypes and numbers.
    Wild,
    /// As `Wild`, with dims that only a dry run can take.
    Huge,
}

pub struct Draw<'c> {
    pub ctx: &'c Context<'c>,
    pub rng: Rng,
    pub sort: Sort,
}

impl<'c> Draw<'c> {
    fn any<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.below(choices.len())]
    }

    fn mostly<T: Copy>(&mut self, usual: &[T], odd: &[T]) -> T {
        let is_odd = matches!(self.sort, Sort::Wild | Sort::Huge) && self.rng.below(5) == 0;
        self.any(if is_odd { odd } else { usual })
    }

    fn dim(&mut self) -> usize {
        match self.sort {
            Sort::Huge => {
                let bits = [12, usize::BITS / 2 - 1, usize::BITS / 2, usize::BITS - 5];
                self.mostly(&[1, 1, 2, 3], &bits.map(|bits| 1 << bits))
            }
            _ => self.any(&[1, 1, 2, 2, 3]),
        }
    }

    fn dims(&mut self) -> Vec<usize> {
        let rank = self.any(&[0, 1, 1, 2, 2, 2, 3, 3, 4, 4, 5, 6]);
        (0..rank).map(|_| self.dim()).collect()
    }

    /// Dims that have a fair chance to suit those of another operand.
    fn dims_near(&mut self, other: &[usize]) -> Vec<usize> {
        let (mut dims, place) = (other.to_vec(), self.rng.below(other.len()));
        match self.rng.below(8) {
            _ if other.is_empty() => dims = self.dims(),
            0 => drop(dims.drain(..place)),
            1 => drop(dims.remove(place)),
            2 => dims = vec![other[place]],
            3 => dims[place] = self.dim(),
            4 if other.len() < 6 => dims.insert(0, self.dim()),
            5 => dims = self.dims(),
            _ => {}
        }
        dims
    }

    /// Values from `low` to `high`, perhaps with gaps and reversed.
    fn tensor(
        &mut self,
        dims: &[usize],
        dtype: DType,
        [low, high]: [f64; 2],
    ) -> Result<Tensor<'c>> {
        let mut wider = dims.to_vec();
        let axis = self.rng.below(dims.len() + 1);
        if let Some(dim) = wider.get_mut(axis) {
            *dim *= 2;
        }
        let values = self.ctx.with_defaults(DType::F64, || {
            self.ctx.uniform(wider, low, high, &mut self.rng)
        });
        let whole = values?.cast(dtype)?;
        match axis < dims.len() {
            true => whole.flip(axis as isize)?.slice_step(axis as isize, .., 2),
            false => Ok(whole),
        }
    }

    pub fn arguments(&mut self) -> Result<(Tensors<'c>, Settings)> {
        let dtype = match self.sort {
            Sort::Typed => self.any(DType::ALL),
            _ => self.mostly(&[DType::F64], DType::ALL),
        };
        let dtype = self.mostly(&[dtype], DType::ALL);
        let operand = |draw: &mut Self, dims: &[usize], dtype, range| {
            let dims = draw.dims_near(dims);
            let dtype = draw.mostly(&[dtype], &[dtype, dtype, DType::F32, DType::U8]);
            draw.tensor(&dims, dtype, range)
        };
        let range = [0.5, if dtype.is_float() { 2.0 } else { 6.0 }];
        let a = operand(self, &[], dtype, range)?;
        let b = operand(self, a.dims(), dtype, range)?;
        let c = operand(self, b.dims(), dtype, range)?;
        let index_range = self.mostly(&[[0.0, 1.0], [0.0, 2.0]], &[[-2.0, 5.0], [0.0, 1e19]]);
        let index_dtype = self.any(&[DType::I8, DType::I32, DType::I64, DType::U8]);
        let odd_floats = [0.0, -1.0, 1e300, f64::INFINITY, f64::NAN];
        let (far, word) = (isize::MAX as usize, u32::MAX as usize);
        let index = operand(self, a.dims(), index_dtype, index_range)?;
        let mask = self.tensor(b.dims(), DType::I32, [0.0, 2.0])?.gt(0)?;
        let settings = Settings {
            axes: [(); 2].map(|()| self.mostly(&[-2, -1, 0, 1], &[isize::MIN, -7, 5, isize::MAX])),
            counts: [(); 4].map(|()| self.mostly(&[1, 1, 1, 2], &[0, word, far, usize::MAX])),
            number: self.mostly(&[0.25, 1.0], &odd_floats),
            scalar: {
                let odd = [
                    self.any(&odd_floats).into(),
                    i64::MIN.into(),
                    i64::MAX.into(),
                ];
                self.mostly(&[0.75.into(), 1.into(), 2.into()], &odd)
            },
            keep: self.any(&[false, true]),
        };
        let b = if self.rng.below(8) == 0 { a.clone() } else { b };
        Ok(([a, b, c, index, mask], settings))
    }
}
