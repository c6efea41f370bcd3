//! Nearest resizing at the sizes where PyTorch's kernels disagree with each other.

use demitasse::autograd::Backward;
use demitasse::prelude::*;
use demitasse::{InterpolateOptions, Interpolation};

use crate::support::*;

/// Checks that resizing rows of `len` takes the elements `chosen`, and gives them the gradient.
fn assert_chooses(len: usize, options: InterpolateOptions<1>, chosen: &[usize]) {
    let ramp = |len: usize| Vec::from_iter((0..len).map(|place| place as f64));
    let mut slopes = vec![0.0; len];
    (0..)
        .zip(chosen)
        .for_each(|(seed, &place)| slopes[place] += f64::from(seed));
    let picked = Vec::from_iter(chosen.iter().map(|&place| place as f64));
    checked(|ctx, _| {
        for (dtype, rows) in [
            (DType::F32, 1),
            (DType::F64, 1),
            (DType::F32, 200),
            (DType::F64, 200),
        ] {
            let rows_of =
                |row: &[f64]| tensor(ctx, dtype, &row.repeat(rows), &[1, rows, row.len()]);
            let by_rows = rows_of(&ramp(len))?;
            for x in [by_rows.t()?.copy()?.t()?.detach()?, by_rows] {
                let y = x.require_grad()?.interpolate(options)?;
                assert_same(&y, &picked.repeat(rows));
                let [slope] = Backward::of(&y)
                    .seed(&rows_of(&ramp(chosen.len()))?)
                    .grad([&x])?;
                assert_same(&slope, &slopes.repeat(rows));
            }
        }
        Ok(())
    });
}

#[test]
fn the_nearest_element_is_the_one_that_f32_gives() {
    for (len, size) in [(26, 22), (2, 41), (2, 82), (14, 46), (28, 46)] {
        for (mode, shift) in [
            (Interpolation::Nearest, 0.0),
            (Interpolation::NearestExact, 0.5),
        ] {
            let step = len as f32 / size as f32;
            let chosen = Vec::from_iter((0..size).map(|at| ((at as f32 + shift) * step) as usize));
            assert_chooses(len, InterpolateOptions::size([size]).mode(mode), &chosen);
        }
    }
}

#[test]
fn a_factor_is_used_as_given_where_a_whole_one_gives_the_same_length() {
    let by = |factor| InterpolateOptions::scale_factor([factor]);
    assert_chooses(7, by(1.125), &[0, 0, 1, 2, 3, 4, 5]);
    assert_chooses(7, by(2.125), &[0, 0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6]);
}
