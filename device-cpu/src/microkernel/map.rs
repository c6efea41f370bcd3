//! The loops that run an elementwise formula: into a matrix, into a short run, or into sums.

use demitasse_core::device::{MapParams, Task};

use super::{PAGE, PREFETCH_FAR, Rows, Shape, prefetch};
use crate::vector::{Float, Vector};

/// The most inputs that an elementwise micro-kernel takes.
pub(crate) const MOST_INPUTS: usize = 8;

/// The operands of an elementwise micro-kernel. An input may be the very elements of the output.
pub(crate) struct MapArgs<'a, T> {
    pub(crate) output: Rows<T>,
    pub(crate) inputs: &'a [Rows<T>],
    pub(crate) shape: Shape,
    pub(crate) scalars: [T; 3],
}

pub(crate) type MapKernel<T> = unsafe fn(&MapArgs<'_, T>);

/// The operands of a micro-kernel that sums a formula's values over each row, or each column.
pub(crate) struct SumArgs<'a, T> {
    /// A run for each of the formula's values, `spacing` elements apart.
    pub(crate) results: *mut T,
    pub(crate) spacing: usize,
    /// Whether to overwrite the results, or else to add to them.
    pub(crate) overwrite: bool,
    pub(crate) by_rows: bool,
    pub(crate) inputs: &'a [Rows<T>],
    pub(crate) shape: Shape,
}

/// A micro-kernel that takes `N` sums at once.
pub(crate) struct SumKernel<T, const N: usize = 1>(pub(crate) unsafe fn(&SumArgs<'_, T>));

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

    /// Adds a formula's values at the next vector. As a function it takes less stack in a debug build.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn add_terms<const M: usize>(
        &mut self,
        sums: &mut [V; M],
        lanes: Option<usize>,
        f: &impl Fn([V; N], [V; 3]) -> [V; M],
    ) {
        // SAFETY: the caller's promise.
        add_each(sums, &f(unsafe { self.next(lanes) }, [V::zero(); 3]), lanes);
    }

    /// The sums of a formula's values over the row, which has `left` elements.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn sums_of_row<const M: usize>(
        &mut self,
        mut left: usize,
        ahead: usize,
        f: &impl Fn([V; N], [V; 3]) -> [V; M],
    ) -> [V; M] {
        /// The vectors that are added one after another.
        const RUN: usize = 32;
        let mut totals = [V::zero(); M];
        while left > 0 {
            let (mut sums, len) = ([V::zero(); M], left.min(RUN * V::LANES));
            each_vector!(V, len, |_at, lanes| {
                prefetch(self.from[0], size_of::<V>(), ahead as isize);
                // SAFETY: the caller promises the row.
                unsafe { self.add_terms(&mut sums, lanes, f) };
            });
            add_each(&mut totals, &sums, None);
            left -= len;
        }
        totals
    }

    /// Adds a formula's values over the row to the results, or if `overwrite` sets them to those.
    #[cfg_attr(optimized, inline(always))]
    unsafe fn add_row<const M: usize>(
        &mut self,
        len: usize,
        results: [*mut V::Scalar; M],
        overwrite: bool,
        f: &impl Fn([V; N], [V; 3]) -> [V; M],
    ) {
        /// The rows by which the first two inputs are prefetched.
        const AHEAD: isize = 4;
        // SAFETY: the caller promises the row and the results.
        each_vector!(V, len, |at, lanes| unsafe {
            for i in 0..2 {
                let bytes = self.inputs[i].stride * size_of::<V::Scalar>() as isize;
                prefetch(self.from[i], size_of::<V>(), AHEAD * bytes);
            }
            let terms = f(self.next(lanes), [V::zero(); 3]);
            for i in 0..M {
                let sum = if overwrite {
                    V::zero()
                } else {
                    V::load_some(results[i].add(at), lanes)
                };
                (sum + terms[i]).store_some(results[i].add(at), lanes);
            }
        });
    }
}

#[cfg_attr(optimized, inline(always))]
fn add_each<V: Vector, const M: usize>(sums: &mut [V; M], terms: &[V; M], lanes: Option<usize>) {
    for i in 0..M {
        sums[i] = sums[i] + terms[i].keep_some(lanes, V::zero());
    }
}

/// The body of a [`MapKernel`], which prefetches `ahead` bytes or a row, unless `ahead` is 0.
#[cfg_attr(optimized, inline(always))]
pub(super) unsafe fn matrix<V: Vector, const N: usize>(
    args: &MapArgs<'_, V::Scalar>,
    ahead: usize,
    f: impl Fn([V; N], [V; 3]) -> V,
) {
    let &MapArgs {
        output,
        inputs,
        shape,
        scalars: [s0, s1, s2],
    } = args;
    let scalars = [V::splat(s0), V::splat(s1), V::splat(s2)];
    let prefetched = if ahead > 0 { size_of::<V>() } else { 0 };
    let (size, columns) = (size_of::<V::Scalar>(), shape.columns);
    let is_large = shape.rows * columns * size >= PAGE;
    // A formula of more inputs is the last step of a row-wise operation, whose earlier steps have
    // brought them into the cache.
    let of_inputs = if ahead == PREFETCH_FAR && N <= 4 {
        prefetched
    } else {
        0
    };
    // An operand that needs no prefetching gets a distance of 0, which spares the loop a branch.
    let distance = |rows: Rows<V::Scalar>| match rows.step {
        1 if is_large && (shape.rows == 1 || rows.stride == columns as isize) => ahead as isize,
        1 if is_large => rows.stride * size as isize,
        _ => 0,
    };
    let mut repeated = std::mem::MaybeUninit::uninit();
    // SAFETY: the caller promises the inputs that the micro-kernel takes, and the rows.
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
    let (inputs, to) = (task.inputs(), task.output().first::<V::Scalar>());
    let [s0, s1, s2] = MapParams::of(task.params()).scalars();
    let scalars = [V::constant(s0), V::constant(s1), V::constant(s2)];
    let (mut from, mut values, mut at) = ([to; N], [scalars[0]; N], 0);
    let has_last = inputs.len() >= N;
    // SAFETY: the caller's promise, and only the last input can be absent.
    unsafe {
        for (i, from) in from.iter_mut().enumerate() {
            if i + 1 < N || has_last {
                *from = inputs.get_unchecked(i).first();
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

/// The body of a [`SumKernel`], whose formula has no scalars and two inputs or more. Those that it is
/// the first to read should come first, to be prefetched: along a row, by `ahead` bytes.
#[cfg_attr(optimized, inline(always))]
pub(super) unsafe fn sums<V: Vector, const N: usize, const M: usize>(
    args: &SumArgs<'_, V::Scalar>,
    ahead: usize,
    f: impl Fn([V; N], [V; 3]) -> [V; M],
) {
    let &SumArgs {
        results,
        spacing,
        overwrite,
        by_rows,
        inputs,
        shape,
    } = args;
    let results: [_; M] = std::array::from_fn(|i| results.wrapping_add(i * spacing));
    let is_large = shape.rows * shape.columns * size_of::<V::Scalar>() >= PAGE;
    let mut repeated = std::mem::MaybeUninit::uninit();
    // SAFETY: the caller promises the inputs, and the results for each row or column.
    unsafe {
        let mut reader = Reader::new(inputs, repeated.as_mut_ptr());
        let ahead = ahead * reader.inputs[0].step * usize::from(is_large);
        for row in 0..shape.rows {
            reader.start_row(row);
            if !by_rows {
                reader.add_row(shape.columns, results, overwrite && row == 0, &f);
                continue;
            }
            let sums = reader.sums_of_row(shape.columns, ahead, &f);
            for i in 0..M {
                let (result, sum) = (
                    results[i].add(row),
                    sums[i].reduce_lanes(
                        #[inline(always)]
                        |x, y| x + y,
                    ),
                );
                let before = if overwrite { V::Scalar::ZERO } else { *result };
                result.write(before + sum.first());
            }
        }
    }
}
