//! `add_to` and `add_product` on any layouts, against brute force.

use demitasse::prelude::*;
use demitasse::{Element, Error, Rng, bf16, f16};

use crate::brute_force::{Dice, Term, assert_holds, fill_with_any};

/// Lengths on both sides of a tile, a block, a dot product's lanes and a run.
const LENGTHS: &[usize] = &[1, 2, 3, 4, 5, 8, 9, 17, 65, 131, 1100];

fn check<T: Element>(dice: &mut Dice) -> Result {
    let ctx = demitasse::context();
    let mut joint = Vec::new();
    for _ in 0..dice.below(7) {
        let (len, room) = (dice.pick(LENGTHS), 6000 / joint.iter().product::<usize>());
        joint.insert(
            dice.below(joint.len() + 1),
            if len <= room { len } else { room.min(2) },
        );
    }
    let mut operand = || {
        let dims: Vec<usize> = joint.iter().map(|&dim| dice.pick(&[1, dim, dim])).collect();
        let tensor = dice.tensor::<T>(ctx, &dims)?;
        if T::DTYPE.is_integer() {
            fill_with_any::<T>(&tensor, &mut Rng::new(dice.below(1 << 30) as u64))?;
        }
        Ok::<_, Error>(tensor)
    };
    let (a, b, c) = (operand()?, operand()?, operand()?);
    let (alpha, beta, has_b) = (
        dice.pick(&[1, -2]),
        dice.pick(&[0, 1, 3]),
        dice.below(3) > 0,
    );
    let term = |tensor| Term::of::<T>(tensor, "uvwxyz");
    let old = term(&c)?;
    let sums = if has_b {
        c.add_product(&a, &b, alpha, beta)?;
        old.product_of(&[&term(&a)?, &term(&b)?])
    } else {
        c.add_to(&a, alpha, beta)?;
        old.product_of(&[&term(&a)?])
    };
    let want = sums.iter().zip(&old.values);
    let weighted =
        |(sum, old): (&i64, &i64)| sum.wrapping_mul(alpha).wrapping_add(old.wrapping_mul(beta));
    let want: Vec<i64> = want.map(weighted).collect();
    assert_holds::<T>(&c, &want, &format!("{c:?} from {a:?} and {b:?}"));
    Ok(())
}

#[test]
fn tuned_dtypes_match_brute_force() -> Result {
    let mut dice = Dice(1);
    (0..1500).try_for_each(|_| check::<f32>(&mut dice))?;
    (0..300).try_for_each(|_| check::<f64>(&mut dice))
}

#[test]
fn half_floats_match_brute_force() -> Result {
    let mut dice = Dice(2);
    for _ in 0..100 {
        check::<f16>(&mut dice)?;
        check::<bf16>(&mut dice)?;
    }
    Ok(())
}

/// The values fill each dtype, so a sum in floats, or one that saturates, would differ.
#[test]
fn integer_sums_are_exact() -> Result {
    let mut dice = Dice(3);
    for _ in 0..100 {
        check::<i8>(&mut dice)?;
        check::<i16>(&mut dice)?;
        check::<i32>(&mut dice)?;
        check::<i64>(&mut dice)?;
        check::<u8>(&mut dice)?;
    }
    Ok(())
}
