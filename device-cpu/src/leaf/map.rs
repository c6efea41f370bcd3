//! The loops that run an elementwise formula: into a matrix, into a short run, or into sums.

use demitasse_core::device::{Operand, Task};

use super::{FAR, PAGE, Rows, Shape, prefetch};
use crate::vector::{Float, Vector};

/// The most inputs that an elementwise leaf takes.
pub(crate) const MOST_INPUTS: usize = 8;

/// The operands of an elementwise leaf. An input may be the very elements of the output.
pub(crate) struct Mapping<'a, T> {
    pub(crate) output: Rows<T>,
    pub(crate) inputs: &'a [Rows<T>],
    pub(crate) shape: Shape,
    pub(crate) scalars: [T; 3],
}

pub(crate) type MapLeaf<T> = unsafe fn(&Mapping<'_, T>);

/// The operands of a leaf that sums each row, or else each column, of a formula's values.
pub(crate) struct Summing<'a, T> {
    pub(crate) results: *mut T,
    /// Whether to overwrite the results, or else to add to them.
    pub(crate) fresh: bool,
    pub(crate) by_rows: bool,
    pub(crate) inputs: &'a [Rows<T>],
    pub(crate) shape: Shape,
}

pub(crate) type SumLeaf<T> = unsafe fn(&Summing<'_, T>);

/// Reads a vector of each input at a time. A repeated element is read from a vector of it, so that
/// one loop serves every broadcast.
struct Reader<V: Vector, const N: usize> {
    inputs: [Rows<V::Scalar>; N],
    from: [*mut V::Scalar; N],
    repeated: *mut V,
}

impl<V: Vector, const N: usize> Reader<V, N> {
    /// # Safety
    ///
    /// There are `N` inputs or more, and `repeated` outlives the reader.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn new(inputs: &[Rows<V::Scalar>], repeated: *mut [V; N]) -> Self {
        Self {
            // SAFETY: the caller's promise.
            inputs: unsafe { *inputs.as_ptr().cast() },
            from: [std::ptr::null_mut(); N],
            repeated: repeated.cast(),
        }
    }

    #[cfg_attr(optimized, inline(always))]
    unsafe fn start_row(&mut self, row: usize) {
        for i in 0..N {
            self.from[i] = self.inputs[i].row(row);
            if self.inputs[i].step == 0 {
                // SAFETY: the caller promises the row, and there is a vector for each input.
                unsafe { self.repeated.add(i).write(V::splat(*self.from[i])) };
                self.from[i] = self.repeated.wrapping_add(i).cast();
            }
        }
    }

    #[cfg_attr(optimized, inline(always))]
    unsafe fn next(&mut self, lanes: Option<usize>) -> [V; N] {
        let mut values = [V::zero(); N];
        for (i, value) in values.iter_mut().enumerate() {
            // SAFETY: the caller promises that the row has these lanes left.
            *value = unsafe { V::load_some(self.from[i], lanes) };
            self.from[i] = self.from[i].wrapping_add(self.inputs[i].step * V::LANES);
        }
        values
    }

    #[cfg_attr(optimized, inline(always))]
    unsafe fn term(&mut self, lanes: Option<usize>, f: &impl Fn([V; N], [V; 3]) -> V) -> V {
        // SAFETY: the caller's promise.
        f(unsafe { self.next(lanes) }, [V::zero(); 3])
    }

    /// The sum of a formula over the row, which has `left` elements.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn sum_of_row(
        &mut self,
        mut left: usize,
        ahead: usize,
        f: &impl Fn([V; N], [V; 3]) -> V,
    ) -> V::Scalar {
        /// The vectors that are added one after another.
        const RUN: usize = 32;
        let mut total = V::zero();
        while left > 0 {
            let (mut sum, len) = (V::zero(), left.min(RUN * V::LANES));
            each_vector!(V, len, |_at, lanes| {
                prefetch(self.from[0], size_of::<V>(), ahead as isize);
                // SAFETY: the caller promises the row.
                sum = sum + unsafe { self.term(lanes, f) }.keep_some(lanes, V::zero());
            });
            (total, left) = (total + sum, left - len);
        }
        total
            .fold(
                #[inline(always)]
                |x, y| x + y,
            )
            .first()
    }

    /// Adds a formula over the row to `len` results, or if `fresh` sets them to it.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn add_row(
        &mut self,
        len: usize,
        results: *mut V::Scalar,
        fresh: bool,
        f: &impl Fn([V; N], [V; 3]) -> V,
    ) {
        // SAFETY: the caller promises the row and the results.
        each_vector!(V, len, |at, lanes| unsafe {
            let sum = if fresh {
                V::zero()
            } else {
                V::load_some(results.add(at), lanes)
            };
            (sum + self.term(lanes, f)).store_some(results.add(at), lanes);
        });
    }
}

/// The body of a [`MapLeaf`], which prefetches `ahead` bytes or a row, unless `ahead` is 0.
#[cfg_attr(optimized, inline(always))]
pub(super) unsafe fn matrix<V: Vector, const N: usize>(
    mapping: &Mapping<'_, V::Scalar>,
    ahead: usize,
    f: impl Fn([V; N], [V; 3]) -> V,
) {
    let &Mapping {
        output,
        inputs,
        shape,
        scalars: [s0, s1, s2],
    } = mapping;
    let scalars = [V::splat(s0), V::splat(s1), V::splat(s2)];
    let prefetched = if ahead > 0 { size_of::<V>() } else { 0 };
    let (size, columns) = (size_of::<V::Scalar>(), shape.columns);
    let is_large = shape.rows * columns * size >= 2 * PAGE;
    // Formulas of more inputs end a lane's work, and find them in the cache.
    let of_inputs = if ahead == FAR && N <= 4 {
        prefetched
    } else {
        0
    };
    // Where that is no use it prefetches what it is about to read, which spares the loop a branch.
    let distance = |rows: Rows<V::Scalar>| match rows.step {
        1 if is_large && (shape.rows == 1 || rows.stride == columns as isize) => ahead as isize,
        1 if is_large => rows.stride * size as isize,
        _ => 0,
    };
    let mut repeated = std::mem::MaybeUninit::uninit();
    // SAFETY: the caller promises the inputs that the leaf takes, and the rows.
    unsafe {
        let mut reader = Reader::new(inputs, repeated.as_mut_ptr());
        let (distances, output_distance) = (reader.inputs.map(distance), distance(output));
        for row in 0..shape.rows {
            reader.start_row(row);
            let to = output.row(row);
            each_vector!(V, shape.columns, |at, lanes| {
                for (i, &distance) in distances.iter().enumerate() {
                    prefetch(reader.from[i], of_inputs, distance);
                }
                prefetch(to.add(at), prefetched, output_distance);
                f(reader.next(lanes), scalars).store_some(to.add(at), lanes);
            });
        }
    }
}

/// Runs a whole task with the least preparation. Scalar 0 stands for an absent last input.
///
/// # Safety
///
/// Each operand is a run of `len` elements of the vector's type.
#[cfg_attr(optimized, inline(always))]
pub(super) unsafe fn short<V: Vector, const N: usize>(
    task: &Task<'_>,
    len: usize,
    f: impl Fn([V; N], [V; 3]) -> V,
) {
    #[cfg_attr(optimized, inline(always))]
    fn start<T>(operand: &Operand<'_>) -> *mut T {
        operand
            .address::<T>()
            .wrapping_add(operand.pattern().offset())
    }
    let (inputs, params, to) = (
        task.inputs(),
        task.params(),
        start::<V::Scalar>(task.output()),
    );
    let scalars = [
        V::constant(params.float(0)),
        V::constant(params.float(1)),
        V::constant(params.float(2)),
    ];
    let (mut from, mut values, mut at) = ([to; N], [scalars[0]; N], 0);
    let has_last = inputs.len() >= N;
    // SAFETY: the caller's promise, and only the last input can be absent.
    unsafe {
        for (i, from) in from.iter_mut().enumerate() {
            if i + 1 < N || has_last {
                *from = start(inputs.get_unchecked(i));
            }
        }
        while at < len {
            // Unlike `each_vector`, this has one copy of the formula.
            let lanes = if len - at < V::LANES {
                Some(len - at)
            } else {
                None
            };
            for i in 0..N {
                if i + 1 < N || has_last {
                    values[i] = V::load_some(from[i].add(at), lanes);
                }
            }
            f(values, scalars).store_some(to.add(at), lanes);
            at += V::LANES;
        }
    }
}

/// The body of a [`SumLeaf`], whose formula has no scalars.
#[cfg_attr(optimized, inline(always))]
pub(super) unsafe fn sums<V: Vector, const N: usize>(
    summing: &Summing<'_, V::Scalar>,
    f: impl Fn([V; N], [V; 3]) -> V,
) {
    /// The rows by which a sum of columns prefetches.
    const ROWS_AHEAD: usize = 4;
    let &Summing {
        results,
        fresh,
        by_rows,
        inputs,
        shape,
    } = summing;
    let (row_bytes, mut repeated) = (
        shape.columns * size_of::<V::Scalar>(),
        std::mem::MaybeUninit::uninit(),
    );
    // SAFETY: the caller promises the inputs, and a result for each row or column.
    unsafe {
        let mut reader = Reader::new(inputs, repeated.as_mut_ptr());
        let ahead = FAR * reader.inputs[0].step * usize::from(shape.rows * row_bytes >= 2 * PAGE);
        for row in 0..shape.rows {
            reader.start_row(row);
            if by_rows {
                let before = if fresh {
                    V::Scalar::ZERO
                } else {
                    *results.add(row)
                };
                results
                    .add(row)
                    .write(before + reader.sum_of_row(shape.columns, ahead, &f));
            } else {
                for input in reader.inputs {
                    prefetch(input.row(row + ROWS_AHEAD), input.step * row_bytes, 0);
                }
                reader.add_row(shape.columns, results, fresh && row == 0, &f);
            }
        }
    }
}
