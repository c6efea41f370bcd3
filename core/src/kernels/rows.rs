//! The elementwise loop. One walk over rows serves every operation and dtype, so that each of them
//! adds only its innermost loop to a program.

use crate::Result;
use crate::device::{Operand, Task};
use crate::error::in_place;
use crate::meta::Element;
use crate::pattern::{Joint, Pattern};
use crate::platform::VECTOR_LOOPS;

/// The output and up to three inputs.
pub(super) const OPERANDS: usize = 4;

/// A run of corresponding elements: where each operand's starts, and its step in elements.
pub(crate) struct Row {
    pub(super) starts: [*mut u8; OPERANDS],
    pub(super) steps: [isize; OPERANDS],
    pub(super) len: usize,
}

/// A tuple of one element from each input.
pub(crate) trait Arguments {
    const COUNT: usize;

    /// # Safety
    ///
    /// Each input of `row` has the matching type, and an element `at(input)` places from its start.
    unsafe fn load(starts: &[*mut u8; OPERANDS], at: impl Fn(usize) -> isize) -> Self;
}

macro_rules! arguments {
    ($count:literal: $($T:ident $place:literal),*) => {
        impl<$($T: Element),*> Arguments for ($($T,)*) {
            const COUNT: usize = $count;

            #[inline(always)]
            #[allow(unused_variables, clippy::unused_unit, reason = "the empty tuple loads nothing")]
            unsafe fn load(starts: &[*mut u8; OPERANDS], at: impl Fn(usize) -> isize) -> Self {
                // SAFETY: the caller promises the type and the place.
                ($(unsafe { starts[$place].cast::<$T>().offset(at($place)).read() },)*)
            }
        }
    };
}
arguments!(0:);
arguments!(1: A 1);
arguments!(2: A 1, B 2);
arguments!(3: A 1, B 2, C 3);

/// Sets each element of the output to `f` of the inputs' elements, which broadcast to it.
///
/// # Safety
///
/// As for any kernel. The output holds `O`, and the inputs hold the types of `I`, or types of the
/// same sizes for which the same bits are valid.
#[inline]
pub(crate) unsafe fn map<I: Arguments, O: Element>(task: &Task<'_>, f: impl Fn(I) -> O) -> Result {
    // SAFETY: the caller's promise.
    for_each_row(task, None, &|row| unsafe { map_row(row, &f) })
}

/// # Safety
///
/// The row's output holds `O`, and its inputs hold the types of `I`.
#[inline(always)]
pub(super) unsafe fn map_row<I: Arguments, O: Element>(row: &Row, f: &impl Fn(I) -> O) {
    let &Row { starts, steps, len } = row;
    let output = starts[0].cast::<O>();
    // A loop of its own lets the compiler use vectors, where the target has any.
    if VECTOR_LOOPS && row.is_dense(I::COUNT) {
        for i in 0..len as isize {
            // SAFETY: `i` is within the row, and an element is read before it is written.
            unsafe { output.offset(i).write(f(I::load(&starts, |_| i))) }
        }
    } else {
        // SAFETY: as above, and no row is empty.
        each!(i < len => unsafe {
            let value = f(I::load(&starts, |input| i * steps[input]));
            output.offset(i * steps[0]).write(value)
        });
    }
}

impl Row {
    #[inline]
    fn is_dense(&self, inputs: usize) -> bool {
        self.steps.iter().take(inputs + 1).all(|&step| step == 1)
    }
}

/// Visits the rows of the output and the inputs. `extra` takes each place that no input has.
#[inline(never)]
pub(super) fn for_each_row(
    task: &Task<'_>,
    extra: Option<&Operand<'_>>,
    visit: &dyn Fn(&Row),
) -> Result {
    let output = task.output();
    let (mut operands, mut patterns) = ([output; OPERANDS], [&Pattern::SCALAR; OPERANDS]);
    patterns[0] = output.pattern();
    // An output shares the record of an input's pattern where it can, so this is quick to see.
    let mut is_one_row = output.pattern().is_compact_and_justified();
    for place in 1..OPERANDS {
        if let Some(input) = task.inputs().get(place - 1).or(extra) {
            (operands[place], patterns[place]) = (input, input.pattern());
            is_one_row &= core::ptr::eq(input.pattern(), output.pattern());
        }
    }
    let mut row = Row {
        starts: operands.map(Operand::address),
        steps: [1; OPERANDS],
        len: output.pattern().numel(),
    };
    if is_one_row {
        visit(&row);
        return Ok(());
    }
    let joint = Joint::of_checked(patterns);
    let joint = in_place(&joint)?;
    (row.steps, row.len) = (joint.row_strides(), joint.row_len());
    for indexes in joint.rows() {
        for place in 0..OPERANDS {
            let bytes = indexes[place] * operands[place].dtype().size();
            row.starts[place] = operands[place].address::<u8>().wrapping_add(bytes);
        }
        visit(&row);
    }
    Ok(())
}
