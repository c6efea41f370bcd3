//! Matrix products for cuBLAS. It reads and writes in place wherever it can describe the strides.

use demitasse_core::{Element, Result};

use super::{A, ADDEND, B, contract, map};
use crate::args::{Axis, Loops, OUTPUT, Start, advance, count, is_summed, make_dense};
use crate::plan::{Plan, Scalars};
use crate::seam::{Gemm, Limits, Matrices};

/// The places of a [`Product`]'s loops. Any others follow, and each of their iterations is one call.
const ROWS: usize = 0;
const COLUMNS: usize = 1;
const DEPTH: usize = 2;
/// The loop that a single call runs through.
const STRIDED: usize = 3;
const CALLED: usize = 4;

/// More calls than this are made only if each has the multiply-adds to be worth a launch.
const FEW_CALLS: usize = 8;
const WORTH_A_CALL: usize = 1 << 20;

/// Whether `a`, `b` and the output vary along the rows, the columns and the depth.
const ROLES: [[bool; 3]; 3] = [
    [true, false, true],
    [false, true, true],
    [true, true, false],
];
/// About the side of the tiles in which cuBLAS works.
const TILE_SIDE: usize = 128;

pub(super) struct Product {
    loops: Loops,
    scalars: Scalars,
}

impl Product {
    /// The cheapest matrix product in simplified loops, if they have one that suits cuBLAS.
    pub fn of(loops: &Loops, scalars: Scalars, limits: &Limits) -> Option<Self> {
        // With an `α` of 0 cuBLAS reads no factor, and would lose their NaNs.
        if !loops.dtype(A).is_float() || f64::from_scalar(scalars[0]) == 0.0 {
            return None;
        }
        loops.operands[B]?;
        // A call of cuBLAS costs the host more than a launch, and a bias needs a launch beside it.
        if count(&loops.axes) <= limits.small_product {
            return None;
        }
        let [rows, columns, depths] = ROLES.map(|role| {
            let varying = |axis: &Axis| [A, B, OUTPUT].map(|operand| axis.strides[operand] != 0);
            let places = (0..loops.axes.len()).filter(|&place| varying(&loops.axes[place]) == role);
            let places: Vec<_> = places.map(Some).collect();
            if places.is_empty() {
                vec![None]
            } else {
                places
            }
        });
        let pairs = rows
            .iter()
            .flat_map(|&row| columns.iter().map(move |&column| (row, column)));
        let choices =
            pairs.flat_map(|(row, column)| depths.iter().map(move |&depth| [row, column, depth]));
        let products =
            choices.filter_map(|places| Self::with_matrix(loops, places, scalars, limits));
        products.min_by_key(Self::cost)
    }

    /// The product whose rows, columns and depth are the loops at these places.
    fn with_matrix(
        loops: &Loops,
        places: [Option<usize>; 3],
        scalars: Scalars,
        limits: &Limits,
    ) -> Option<Self> {
        let matrix = places.map(|place| place.map_or(Axis::ONCE, |place| loops.axes[place]));
        let rest = (0..loops.axes.len()).filter(|&place| !places.contains(&Some(place)));
        let mut rest: Vec<_> = rest.map(|place| loops.axes[place]).collect();
        // The products along a summed loop each need an output of their own.
        let most_summed = limits.spare_elements / loops.elements(OUTPUT);
        let strided = (0..rest.len())
            .filter(|&place| !is_summed(&rest[place]) || rest[place].len <= most_summed)
            .max_by_key(|&place| rest[place].len)
            .map_or(Axis::ONCE, |place| rest.remove(place));

        let [rows, columns, depth] = matrix;
        let is_product = depth.len > 1 && (rows.len > 1 || columns.len > 1);
        let fits = matrix.iter().all(|axis| i32::try_from(axis.len).is_ok());
        let work = count(&matrix).saturating_mul(strided.len);
        let is_worthwhile = count(&rest) <= FEW_CALLS || work >= WORTH_A_CALL;
        let axes = matrix.into_iter().chain([strided]).chain(rest).collect();
        let operands = loops.operands;
        let loops = Loops { operands, axes };
        (is_product && fits && is_worthwhile).then_some(Self { loops, scalars })
    }

    /// Roughly the elements that are moved. A short side makes cuBLAS read the others more often, and
    /// an operand that is no matrix is read and written once more.
    fn cost(&self) -> usize {
        let axes = &self.loops.axes;
        let rereads = axes[..STRIDED]
            .iter()
            .map(|side| count(axes) / side.len.min(TILE_SIDE));
        let operands = [
            (A, [ROWS, DEPTH]),
            (B, [DEPTH, COLUMNS]),
            (OUTPUT, [ROWS, COLUMNS]),
        ];
        let copied = operands.into_iter().filter(|&(operand, [i, j])| {
            self.leading(operand, [i, j])
                .or(self.leading(operand, [j, i]))
                .is_none()
        });
        let copies = copied.map(|(operand, _)| self.loops.elements(operand).saturating_mul(2));
        let calls = count(&axes[CALLED..]).saturating_mul(WORTH_A_CALL);
        rereads.chain(copies).fold(calls, usize::saturating_add)
    }

    pub fn plan(mut self, plan: &mut Plan<'_>) -> Result {
        if self.leading(OUTPUT, [ROWS, COLUMNS]).is_none() {
            self.transpose();
        }
        let factors = [
            self.factor(plan, A, [ROWS, DEPTH])?,
            self.factor(plan, B, [DEPTH, COLUMNS])?,
        ];
        let (dtype, loops) = (self.loops.dtype(OUTPUT), &self.loops);
        let adds_up = |axis: &Axis| axis.len > 1 && is_summed(axis);
        let would_round_twice = dtype.wide() != dtype && loops.axes[CALLED..].iter().any(adds_up);
        match self.leading(OUTPUT, [ROWS, COLUMNS]) {
            Some(leading) if !adds_up(&loops.axes[STRIDED]) && !would_round_twice => {
                self.in_place(plan, factors, leading)
            }
            _ => self.through_scratch(plan, factors),
        }
    }

    /// Turns `c = a·b` into `cᵀ = bᵀ·aᵀ`.
    fn transpose(&mut self) {
        self.loops.operands.swap(A, B);
        self.loops.axes.swap(ROWS, COLUMNS);
        for axis in &mut self.loops.axes {
            axis.strides.swap(A, B);
        }
    }

    /// The leading dimension of an operand as a column-major matrix, if it is one.
    fn leading(&self, operand: usize, [down, across]: [usize; 2]) -> Option<i32> {
        let (down, across) = (&self.loops.axes[down], &self.loops.axes[across]);
        let leading = match across.len {
            1 => down.len as isize,
            _ => across.strides[operand],
        };
        let has_columns = down.len == 1 || down.strides[operand] == 1;
        let is_forward = self.loops.axes[STRIDED].strides[operand] >= 0;
        let leading =
            (has_columns && is_forward && leading >= down.len as isize).then_some(leading);
        leading?.try_into().ok()
    }

    /// Whether a factor is transposed, and its leading dimension. It is copied if it is no matrix.
    fn factor(
        &mut self,
        plan: &mut Plan<'_>,
        factor: usize,
        [down, across]: [usize; 2],
    ) -> Result<(bool, i32)> {
        for (is_transposed, sides) in [(false, [down, across]), (true, [across, down])] {
            if let Some(leading) = self.leading(factor, sides) {
                return Ok((is_transposed, leading));
            }
        }
        let mut copy = self.loops.select(&[(factor, 0)]);
        let places = [down, across].into_iter().chain(STRIDED..copy.axes.len());
        let places: Vec<_> = places.filter(|&at| copy.axes[at].strides[0] != 0).collect();
        copy.axes = places.iter().map(|&place| copy.axes[place]).collect();
        let len = make_dense(&mut copy.axes, OUTPUT);
        copy.operands[OUTPUT] = Some(plan.scratch(copy.dtype(0), len)?);
        self.loops.operands[factor] = copy.operands[OUTPUT];
        for (&place, packed) in places.iter().zip(&copy.axes) {
            self.loops.axes[place].strides[factor] = packed.strides[OUTPUT];
        }
        map::copy(plan, copy)?;
        Ok((false, self.loops.axes[down].len as i32))
    }

    fn in_place(self, plan: &mut Plan<'_>, factors: [(bool, i32); 2], leading: i32) -> Result {
        let [alpha, beta, _] = self.scalars.map(f64::from_scalar);
        let Loops { operands, axes } = &self.loops;
        let is_output = operands[ADDEND] == operands[OUTPUT]
            && axes
                .iter()
                .all(|it| it.strides[ADDEND] == it.strides[OUTPUT]);
        if operands[ADDEND].is_some() && !is_output {
            let mut copy = self.loops.select(&[(ADDEND, 0), (OUTPUT, OUTPUT)]);
            copy.axes.retain(|axis| !is_summed(axis));
            map::copy(plan, copy)?;
        }
        let beta = operands[ADDEND].map_or(0.0, |_| beta);
        self.call(
            plan,
            [factors[0], factors[1], (false, leading)],
            [alpha, beta],
        );
        Ok(())
    }

    /// Multiplies into dense matrices of the wide dtype, from which another launch makes the output.
    fn through_scratch(mut self, plan: &mut Plan<'_>, factors: [(bool, i32); 2]) -> Result {
        let mut finish = self.loops.select(&[(ADDEND, ADDEND), (OUTPUT, OUTPUT)]);
        let axes = self.loops.axes.iter_mut().zip(&mut finish.axes).enumerate();
        let mut len = 1usize;
        for (place, (axis, finishing)) in axes {
            if is_summed(axis) && place != STRIDED {
                finishing.len = 1;
                continue;
            }
            (axis.strides[OUTPUT], finishing.strides[A]) = (len as isize, len as isize);
            len = len.saturating_mul(axis.len);
        }
        let dtype = self.loops.dtype(A).wide();
        finish.operands[A] = Some(plan.scratch(dtype, len)?);
        self.loops.operands[OUTPUT] = finish.operands[A];
        let output = (false, self.loops.axes[ROWS].len as i32);
        self.call(plan, [factors[0], factors[1], output], [1.0, 0.0]);
        contract(plan, finish, self.scalars)
    }

    fn call(&self, plan: &mut Plan<'_>, layouts: [(bool, i32); 3], [alpha, beta]: [f64; 2]) {
        let axes = &self.loops.axes;
        let (strided, called) = (&axes[STRIDED], &axes[CALLED..]);
        for mut iteration in 0..count(called) {
            let (mut operands, mut beta) = (self.loops.operands, beta);
            for axis in called {
                advance(&mut operands, axis, iteration % axis.len);
                if is_summed(axis) && iteration % axis.len > 0 {
                    beta = 1.0;
                }
                iteration /= axis.len;
            }
            for done in (0..strided.len).step_by(plan.limits.products) {
                let matrices = |(operand, (is_transposed, leading)): (usize, _)| Matrices {
                    start: operands[operand]
                        .unwrap_or(Start::counter(0))
                        .advanced(done as isize * strided.strides[operand]),
                    is_transposed,
                    leading,
                    stride: strided.strides[operand] as i64,
                };
                let [a, b, c] = layouts;
                plan.gemm(Gemm {
                    sizes: [ROWS, COLUMNS, DEPTH].map(|place| axes[place].len as i32),
                    count: plan.limits.products.min(strided.len - done) as i32,
                    matrices: [(A, a), (B, b), (OUTPUT, c)].map(matrices),
                    scales: [alpha, beta],
                    allows_tf32: plan.gpu.allows_tf32,
                });
            }
        }
    }
}
