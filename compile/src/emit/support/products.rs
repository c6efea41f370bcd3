//! Products of f32 matrices whose strides are constants, which then become the offsets of loads.

use super::kernels::float::opaque;
use super::kernels::macros::unrolled;

/// The most terms that are added one after another, so that the error of a long sum stays small.
const BLOCK: usize = 1024;

/// The first element of a matrix, the step from row to row, and the step along a row.
#[derive(Clone, Copy)]
pub struct Rows(pub *const f32, pub isize, pub isize);

impl Rows {
    /// The matrix that starts at row `i` and column `j` of this one.
    #[inline(always)]
    fn from(self, i: isize, j: isize) -> Self {
        Self(opaque(self.at(i, j)), self.1, self.2)
    }

    #[inline(always)]
    fn at(self, i: isize, j: isize) -> *const f32 {
        self.0.wrapping_offset(i * self.1 + j * self.2)
    }
}

/// `output = α·a·bᵀ + β·addend`.
#[derive(Clone, Copy)]
pub struct Product {
    pub a: Rows,
    pub b: Rows,
    /// The length of the rows of `a` and `b`, which is not 0.
    pub depth: usize,
    pub alpha: f32,
    /// With `β`.
    pub addend: Option<(Rows, f32)>,
    pub output: Rows,
}

/// Writes `R` rows by `C` columns of a product, from row `i` and column `j` on.
///
/// # Safety
///
/// The operands have those elements, and the output may be written. It is apart from the others, or
/// is the addend itself.
#[inline(always)]
pub unsafe fn tile<const R: usize, const C: usize>(product: Product, i: isize, j: isize) {
    let Product {
        a,
        b,
        depth,
        alpha,
        addend,
        output,
    } = product;
    let (mut left, mut right) = (a.at(i, 0), b.at(j, 0));
    // Two terms share the cost of an iteration. With more, Arm's FPU runs out of registers.
    let at_once = 2 - depth % 2;
    let (mut totals, mut terms) = (const { [[0.0; C]; R] }, depth);
    loop {
        let mut count = if depth <= BLOCK {
            depth
        } else {
            terms.min(BLOCK)
        };
        let mut sums = const { [[0.0; C]; R] };
        terms -= count;
        loop {
            unrolled!(k < 2 => if k < at_once {
                let (x, w) = (left.wrapping_offset(k as isize * a.2), right.wrapping_offset(k as isize * b.2));
                let mut factors = const { [0.0; C] };
                // SAFETY: the caller promises that each row has these terms left.
                unrolled!(c < C => factors[c] = unsafe { *w.offset(c as isize * b.1) });
                unrolled!(r < R => {
                    // SAFETY: as above.
                    let x = unsafe { *x.offset(r as isize * a.1) };
                    unrolled!(c < C => sums[r][c] += x * factors[c]);
                });
            });
            left = opaque(left.wrapping_offset(at_once as isize * a.2));
            right = opaque(right.wrapping_offset(at_once as isize * b.2));
            count -= at_once;
            if count == 0 {
                break;
            }
        }
        unrolled!(r < R => unrolled!(c < C => {
            totals[r][c] = if depth <= BLOCK { sums[r][c] } else { totals[r][c] + sums[r][c] };
        }));
        if terms == 0 {
            break;
        }
    }
    unrolled!(r < R => unrolled!(c < C => totals[r][c] *= alpha));
    if let Some((addend, beta)) = addend {
        let addend = addend.from(i, j);
        // SAFETY: the caller promises that the tile lies in the addend.
        unrolled!(r < R => unrolled!(c < C => totals[r][c] += beta * unsafe { *addend.at(r as isize, c as isize) }));
    }
    let output = output.from(i, j);
    // SAFETY: the same for the output.
    unrolled!(r < R => unrolled!(c < C => unsafe { *output.at(r as isize, c as isize).cast_mut() = totals[r][c] }));
}
