//! A model's random generators, as tensors for a checkpoint.

use demitasse_core::error::named;
use demitasse_core::{Context, DType, Result, Rng, Tensor};

use crate::module::write_through;
use crate::{Module, Name, Visitor, VisitorMut};

/// The generators of a model's dropout layers and of its `RefCell<Rng>` fields, as a module to save
/// or load beside it. A run that is resumed with them draws what the unbroken one would have.
///
/// The generator of `dropout` is the buffer `dropout.rng_state`: two i32, the low half first. What a
/// visitor writes to that buffer, or puts in its place, goes into the generator.
///
/// ```
/// use demitasse::formats::safetensors::{self, Safetensors};
/// use demitasse::nn::{Dropout, Generators};
/// use demitasse::prelude::*;
///
/// let ctx = demitasse::context();
/// let (x, model) = (ctx.ones([64])?, Dropout::new(0.5, &mut Rng::new(0))?);
/// let mut bytes = Vec::new();
/// safetensors::write(&mut bytes, &Generators::of(ctx, &model)?)?;
///
/// let first = model.forward(&x)?.to_vec::<f32>()?;
/// Safetensors::new(&bytes)?.load(&Generators::of(ctx, &model)?)?;
/// assert_eq!(model.forward(&x)?.to_vec::<f32>()?, first);
/// # Ok::<(), demitasse::formats::Error>(())
/// ```
#[derive(Debug)]
#[doc(alias = "get_rng_state", alias = "set_rng_state")]
pub struct Generators<'a, 'c, M: ?Sized> {
    model: &'a M,
    /// A row for each generator, which holds its state while it is shown.
    states: Tensor<'c>,
}

impl<'a, 'c, M: Module<'c> + ?Sized> Generators<'a, 'c, M> {
    /// The generators that [`Module::walk_generators`] finds, as tensors of `ctx`.
    pub fn of(ctx: &'c Context<'c>, model: &'a M) -> Result<Self> {
        named(&"Generators::of", || {
            let mut count = 0;
            model.walk_generators(&Name::ROOT, &mut |_, _| {
                count += 1;
                Ok(())
            })?;
            let states = ctx.with_defaults(DType::I32, || ctx.zeros([count.max(1), 2]))?;
            Ok(Self { model, states })
        })
    }
}

impl<'c, M: Module<'c> + ?Sized> Module<'c> for Generators<'_, 'c, M> {
    fn walk(&self, root: &Name<'_>, visitor: &mut Visitor<'_, 'c>) -> Result {
        let mut place = 0;
        self.model.walk_generators(root, &mut |name, generator| {
            let (row, state) = (self.states.select(0, place)?, generator.state());
            place += 1;
            // Writing takes more of the tables than reading, and a load's last walk must not fail.
            if read_state(&row)? != state {
                row.copy_from_slice(&[state as i32, (state >> 32) as i32])?;
            }
            visitor(&name.child("rng_state").buffer(), &row)?;
            *generator = Rng::new(read_state(&row)?);
            Ok(())
        })
    }

    fn walk_mut(&mut self, root: &Name<'_>, visitor: &mut VisitorMut<'_, 'c>) -> Result {
        self.walk(root, &mut |name, row| write_through(name, row, visitor))
    }

    fn set_training(&self, _: bool) {}
}

fn read_state(row: &Tensor<'_>) -> Result<u64> {
    let [low, high] = row.to_array::<i32, 2>()?.map(i32::cast_unsigned);
    Ok(u64::from(high) << 32 | u64::from(low))
}
