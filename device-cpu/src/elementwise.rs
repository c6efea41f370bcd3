//! Elementwise operations: cutting the operands into matrices, and sharing those among threads.

use demitasse_core::device::Operand;
use demitasse_core::pattern::{Joint, Pattern};

use crate::crew::{Crew, RANGES};
use crate::engine::Engine;
use crate::leaf::{LIGHT, MapLeaf, Shape};
use crate::matrix::Matrix;
use crate::nest::{Loop, Nest, OPERANDS, Places, divide};
use crate::split::Split;
use crate::staging::BLOCK;
use crate::vector::Float;

/// A thread takes a multiple of this many elements at a time.
const UNIT: usize = 4096;

/// The loops of an elementwise task, with its first elements.
pub(crate) fn loops(output: &Operand<'_>, inputs: &[Operand<'_>]) -> Option<(Nest, Places)> {
    let mut patterns = [&Pattern::SCALAR; OPERANDS];
    for (pattern, operand) in patterns.iter_mut().zip([output].into_iter().chain(inputs)) {
        *pattern = operand.pattern();
    }
    let joint = Joint::new(patterns).ok()?;
    Some((
        Nest::of(&joint),
        Places::new(output, inputs, joint.offsets()),
    ))
}

impl<T: Float> Engine<'_, T> {
    /// Runs a leaf on the task's inputs. Scalar 0 stands for any further ones that the leaf takes.
    pub(crate) fn map(&self, leaf: MapLeaf<T>, cost: usize) -> Option<()> {
        let (task, mut scalars) = (self.task, self.scalars());
        let (nest, mut places) = loops(task.output(), task.inputs())?;
        places.0[1 + task.inputs().len()..].fill(Matrix::new(scalars.as_mut_ptr(), [0, 0]));
        // SAFETY: these are the task's own loops, in which the scalar does not move.
        unsafe { self.map_nest(leaf, cost, self.scalars(), nest, places, OPERANDS - 1) };
        Some(())
    }

    /// `cost` is as [`LIGHT`].
    ///
    /// # Safety
    ///
    /// The loops stay within the operands, which are as [`apply`](crate::leaf::Leaves::apply) asks.
    pub(crate) unsafe fn map_nest(
        &self,
        leaf: MapLeaf<T>,
        cost: usize,
        scalars: [T; 3],
        nest: Nest,
        places: Places,
        inputs: usize,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            each_matrix(
                self.crew(nest.turns(), cost),
                nest,
                places,
                &|[output, rest @ ..], shape| {
                    self.leaves
                        .apply(leaf, scalars, *output, &rest[..inputs], shape)
                },
            )
        }
    }

    /// Copies the elements of place 1 to place 0.
    ///
    /// # Safety
    ///
    /// The loops stay within the operands, which are as [`copy`](crate::leaf::Leaves::copy) asks.
    pub(crate) unsafe fn copy_nest(&self, nest: Nest, places: Places) {
        // SAFETY: the caller's promise.
        unsafe {
            each_matrix(
                self.crew(nest.turns(), LIGHT),
                nest,
                places,
                &|&[to, from, ..], shape| self.leaves.copy(to, from, shape),
            )
        }
    }
}

/// Visits matrices that cover the loops. Their rows follow the output's memory.
///
/// # Safety
///
/// `visit` may run on all of the crew's threads at once.
pub(crate) unsafe fn each_matrix(
    crew: Crew<'_>,
    mut nest: Nest,
    places: Places,
    visit: &dyn Fn(&[Matrix; OPERANDS], Shape),
) {
    let unit = match crew.size() {
        1 => usize::MAX,
        size => nest.turns().div_ceil(RANGES * size).next_multiple_of(UNIT),
    };
    let along = nest.take(|each| each.steps[0].unsigned_abs());
    // An input that jumps along the rows is best read down the loop where it jumps least.
    let jumping = (1..OPERANDS).find(|&i| along.steps[i].unsigned_abs() > 1);
    let least_jump =
        |each: &Loop| jumping.map_or(0, |i| each.steps[i].unsigned_abs().wrapping_sub(1));
    let down = nest.take(least_jump);

    let least_rows = if jumping.is_some() { BLOCK } else { 1 };
    let columns = Split::by(along.len, unit);
    let rows = Split::by(
        down.len,
        if crew.size() == 1 {
            unit
        } else {
            (unit / columns.size()).max(1).next_multiple_of(least_rows)
        },
    );
    let (across, high) = (columns.count(), rows.count());
    // SAFETY: the caller's promise. Units share no element of the output.
    unsafe {
        crew.share(nest.turns() * high * across, &|_, units| {
            for unit in units {
                let (rest, column) = divide(unit, across);
                let (turn, row) = divide(rest, high);
                let (places, rows, columns) =
                    (places.at(&nest, turn), rows.part(row), columns.part(column));
                let matrices = std::array::from_fn(|i| {
                    places
                        .matrix(i, &down, &along)
                        .at(rows.start, columns.start)
                });
                visit(&matrices, Shape::new(rows.len(), columns.len()));
            }
        })
    }
}
