//! Short steps in which one write forbids what a pass would like to do. Few random steps are like them.

use demitasse::compile::{Pass, Passes};
use demitasse::prelude::*;

use crate::trial::{Course, trace};

/// A function of an input, of state that it may write, and of a frozen matrix. Each is 4×4.
type Hazard = for<'c> fn(&Tensor<'c>, &Tensor<'c>, &Tensor<'c>) -> Result<Tensor<'c>>;

fn check(passes: &[Pass], hazard: Hazard) {
    check_within(1e-5, passes, hazard);
}

fn check_within(tolerance: f64, passes: &[Pass], hazard: Hazard) {
    let run = |course| {
        let (ctx, mut rng) = (demitasse::context(), Rng::new(4));
        let [x, state, frozen] = [(); 3].map(|()| ctx.randn([4, 4], &mut rng).unwrap());
        let step = |_: &mut (), x: &[Tensor<'static>]| Ok(vec![hazard(&x[0], &state, &frozen)?]);
        let model = (&state, &frozen);
        trace(course, (&model, &mut ()), &[x], step, |_, _| Ok(())).unwrap()
    };
    let chosen = passes.iter().copied().fold(Passes::none(), Passes::with);
    let course = Course::Optimized(chosen);
    run(course).assert_matches(&run(Course::Eager), tolerance, course);
}

#[test]
fn a_value_is_not_computed_where_something_is_written_before_its_copy() {
    check(&[Pass::Copies], |x, state, _| {
        let next = x.sin()?;
        state.select(0, 1)?.fill(7.0)?;
        state.assign(&next)?;
        x.neg()
    });
}

#[test]
fn a_scale_is_not_folded_into_a_weight_that_changes() {
    check(&[Pass::Constants, Pass::Norms], |x, state, frozen| {
        state.mul_assign(0.5)?;
        x.linear(state, None)?.mul(frozen.select(0, 0)?)
    });
}

#[test]
fn a_product_does_not_wait_for_its_update_past_a_write_of_its_factor() {
    check(&[Pass::Fusion], |x, state, frozen| {
        let factor = x.tanh()?;
        let product = factor.matmul(frozen)?;
        factor.mul_assign(-2.0)?;
        state.add_to(&product, 0.5, 1.0)?;
        Ok(factor)
    });
}

#[test]
fn sums_are_not_merged_past_a_write_of_their_terms() {
    check(&[Pass::Batches], |x, _, frozen| {
        let (terms, sum) = (x.tanh()?, frozen.select(0, 0)?.copy()?);
        for row in 0..4 {
            sum.add_to(&terms.select(0, row)?, 1.0, 1.0)?;
            terms.mul_assign(-2.0)?;
        }
        Ok(sum)
    });
}

/// The scalars of their tasks are integers too, which a pass must not read as floats.
#[test]
fn sums_of_integers_stay_exact() {
    check_within(0.0, Pass::ALL, |x, _, frozen| {
        let [x, frozen] = [x, frozen].map(|it| it.mul(1e6).unwrap().cast(DType::I32).unwrap());
        let sums = x.matmul(&frozen)?.add(&x)?.mul(frozen.select(0, 0)?)?;
        let total = x.neg()?;
        total.add_to(&sums.abs()?, -3, 2)?;
        let kept = total.copy()?;
        kept.add_to(&x.matmul(&x)?, 5, -7)?;
        Tensor::stack(&[total, kept], 0)
    });
}
