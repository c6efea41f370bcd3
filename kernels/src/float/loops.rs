//! Loops over strided operands, as values.

/// A signed distance in each operand of `output = Σ a·b + addend`, in elements.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Offsets {
    pub a: isize,
    pub b: isize,
    pub output: isize,
    pub addend: isize,
}

impl Offsets {
    pub const ZERO: Self = Self::of([0; 4]);

    #[inline(always)]
    pub const fn of([a, b, output, addend]: [isize; 4]) -> Self {
        Self {
            a,
            b,
            output,
            addend,
        }
    }

    /// These offsets, moved on by `count` times `step`.
    #[inline(always)]
    pub const fn advanced(self, count: usize, step: Self) -> Self {
        let count = count as isize;
        Self {
            a: self.a.wrapping_add(step.a.wrapping_mul(count)),
            b: self.b.wrapping_add(step.b.wrapping_mul(count)),
            output: self.output.wrapping_add(step.output.wrapping_mul(count)),
            addend: self.addend.wrapping_add(step.addend.wrapping_mul(count)),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Loop {
    pub len: usize,
    pub step: Offsets,
}

impl Loop {
    pub const ONCE: Self = Self::of(1, [0; 4]);

    #[inline(always)]
    pub const fn of(len: usize, step: [isize; 4]) -> Self {
        let step = Offsets::of(step);
        Self { len, step }
    }

    /// The offsets just after the last iteration.
    #[inline(always)]
    pub const fn end(&self) -> Offsets {
        Offsets::ZERO.advanced(self.len, self.step)
    }
}

/// Merges the nested loops that continue one another, and sorts the rest with the longest first, to
/// be the innermost. None may be empty.
#[inline(never)]
pub(super) fn simplify(loops: &mut [Loop]) {
    let mut inner = 0;
    while let Some(first) = loops.get(inner) {
        let end = first.end();
        let continues = |other: &Loop| other.len > 1 && other.step == end;
        let is_moving = first.len > 1 && end != Offsets::ZERO;
        match is_moving.then(|| loops.iter().position(continues)) {
            Some(Some(outer)) if outer != inner => {
                loops[inner].len *= loops[outer].len;
                loops[outer] = Loop::ONCE;
            }
            _ => inner += 1,
        }
    }
    for sorted in 1..loops.len() {
        let mut place = sorted;
        while place > 0 && loops[place].len > loops[place - 1].len {
            loops.swap(place, place - 1);
            place -= 1;
        }
    }
}

/// Visits every iteration of nested loops, which are listed innermost first. None may be empty.
#[inline(always)]
pub(super) fn for_each<const N: usize>(
    loops: &[Loop; N],
    mut at: Offsets,
    mut visit: impl FnMut(&Offsets),
) {
    let mut done = [0; N];
    'iterations: loop {
        visit(&at);
        for (each, done) in loops.iter().zip(&mut done) {
            if *done + 1 < each.len {
                *done += 1;
                at = at.advanced(1, each.step);
                continue 'iterations;
            }
            at = at.advanced(core::mem::take(done).wrapping_neg(), each.step);
        }
        return;
    }
}
