//! Models and optimisers.

use demitasse::formats::safetensors::{self, Safetensors};
use demitasse::formats::{Named, Result};
use demitasse::nn::optim::Adam;
use demitasse::nn::{BatchNorm, Dropout, Generators, Linear};
use demitasse::prelude::*;
use demitasse::store::Dump;
use demitasse::{Arena, ErrorKind, Portable, Tables, context};

use crate::chip::TEARS;
use crate::{Chip, open};

fn bytes_of<'c>(module: &(impl Module<'c> + ?Sized)) -> Vec<u8> {
    let mut bytes = Vec::new();
    safetensors::write(&mut bytes, module).unwrap();
    bytes
}

struct Run {
    model: (Linear<'static>, BatchNorm<'static>, Dropout),
    adam: Adam<'static>,
}

impl Run {
    fn new(seed: u64) -> Result<Self> {
        let (ctx, rng) = (context(), &mut Rng::new(seed));
        let linear = Linear::new(ctx, 3, 4, rng)?;
        let model = (linear, BatchNorm::new(ctx, 4)?, Dropout::new(0.5, rng)?);
        let adam = Adam::new(&model, 0.1)?;
        Ok(Self { model, adam })
    }

    fn train(&mut self) -> Result {
        let (linear, norm, dropout) = &self.model;
        let x = linear.forward(&context().randn([5, 3], &mut Rng::new(0))?)?;
        self.model.zero_grad();
        let y = dropout.forward(&norm.forward(&x)?)?;
        y.exp()?.sum_all()?.backward()?;
        Ok(self.adam.step(&self.model)?)
    }

    fn with_state<T>(&mut self, f: impl FnOnce(&dyn Module<'static>) -> T) -> Result<T> {
        Ok(f(&Named([
            ("model", &self.model as &dyn Module),
            ("adam", &self.adam.state(&self.model)?),
            ("model", &Generators::of(context(), &self.model)?),
        ])))
    }

    fn bytes(&mut self) -> Result<Vec<u8>> {
        self.with_state(|state| bytes_of(state))
    }
}

#[test]
fn a_run_goes_on_from_flash_as_if_it_had_not_stopped() -> Result {
    let (mut unbroken, mut resumed) = (Run::new(1)?, Run::new(2)?);
    let mut chip = Chip::<8, 1024>::new(5);
    assert!(!resumed.with_state(|state| open(&mut chip).load(state))??);
    for _ in 0..3 {
        unbroken.train()?;
        unbroken.with_state(|state| open(&mut chip).save(state))??;
    }
    assert_ne!(resumed.bytes()?, unbroken.bytes()?);
    assert!(resumed.with_state(|state| open(&mut chip).load(state))??);

    let dumped = Dump::new(&chip.bytes)?.state().concat();
    let steps = Safetensors::new(&dumped)?.get("adam.0.weight.step")?;
    assert_eq!(steps.to_tensor(context())?.item::<i32>()?, 3);
    assert_eq!(dumped, unbroken.bytes()?);

    unbroken.train()?;
    resumed.train()?;
    assert_eq!(resumed.bytes()?, unbroken.bytes()?);
    Ok(())
}

#[test]
fn a_module_survives_a_cut() -> Result {
    let layer = |seed| Linear::new(context(), 9, 8, &mut Rng::new(seed));
    let (old, new) = (layer(1)?, layer(2)?);
    let mut chip = Chip::<16, 256>::new(6);
    open(&mut chip).save(&old)?;
    let (mut kept_old, mut kept_new) = (0, 0);
    for (step, tear) in (0..chip.steps).flat_map(|step| TEARS.map(|tear| (step, tear))) {
        let (mut chip, loaded) = (chip.clone(), layer(3)?);
        chip.cut_after(step, tear);
        let error = open(&mut chip).save(&new).unwrap_err();
        assert!(error.kind() == ErrorKind::Io && chip.restart());
        assert!(open(&mut chip).load(&loaded)?);
        kept_old += usize::from(bytes_of(&loaded) == bytes_of(&old));
        kept_new += usize::from(bytes_of(&loaded) == bytes_of(&new));
    }
    assert!(kept_new > 0 && kept_old + kept_new == chip.steps * TEARS.len());
    Ok(())
}

#[test]
fn every_dtype_and_layout_comes_back() -> Result {
    let ctx = context();
    let ramp = ctx.arange(0, 2 * 3 * 700, 1)?.view([2, 3, 700])?;
    let (mut saved, mut loaded) = (Vec::new(), Vec::new());
    for &dtype in DType::ALL {
        saved.push(ramp.cast(dtype)?.flip(2)?);
        let gapped = ctx.with_defaults(dtype, || ctx.zeros([1400, 3, 2]))?;
        loaded.push(gapped.slice_step(0, .., 2)?.permute([2, 1, 0])?);
    }
    let mut chip = Chip::<16, 4096>::new(70);
    open(&mut chip).save(&saved[..])?;
    assert!(open(&mut chip).load(&loaded[..])?);
    assert!(bytes_of(&loaded[..]) == bytes_of(&saved[..]));
    Ok(())
}

#[test]
fn other_tensors_are_refused_by_name_and_nothing_changes() -> Result {
    let ctx = context();
    let mut chip = Chip::<4, 256>::new(2);
    open(&mut chip).save(&Named([("a", ctx.ones([2])?), ("b", ctx.ones([2, 3])?)]))?;

    let (a, b) = (("a", ctx.zeros([2])?), ("b", ctx.zeros([2, 3])?));
    let then = |name, tensor| vec![a.clone(), (name, tensor)];
    let other = ErrorKind::NotFound;
    for (list, kind, name) in [
        (then("b", ctx.zeros([3, 2])?), other, Some("b")),
        (then("b", b.1.cast(DType::I32)?), other, Some("b")),
        (then("c", b.1.clone()), other, Some("c")),
        (vec![b.clone(), a.clone()], other, Some("b")),
        (
            vec![a.clone(), b.clone(), ("c", ctx.zeros([])?)],
            other,
            Some("c"),
        ),
        (vec![a.clone()], other, None),
        (vec![], other, None),
        (
            then("b", ctx.borrow(&[0f32; 6], [2, 3])?),
            ErrorKind::ReadOnly,
            Some("b"),
        ),
    ] {
        let module = Named(list);
        let before = bytes_of(&module);
        let error = open(&mut chip).load(&module).unwrap_err();
        assert_eq!((error.kind(), error.name()), (kind, name));
        assert_eq!(bytes_of(&module), before);
    }

    let file = bytes_of(&ctx.ones([2])?);
    let (short, long) = (&file[..file.len() - 1], [&file[..], &[0]].concat());
    for bytes in [&[][..], &[0xFF; 8], &[0; 100], &file[..20], short, &long] {
        open(&mut chip).save_bytes(&[bytes])?;
        assert_eq!(open(&mut chip).load(&a.1).unwrap_err().kind(), other);
        assert_eq!(a.1.to_array::<f32, 2>()?, [0.0; 2]);
    }
    Ok(())
}

#[test]
fn a_misread_is_not_taken_for_another_model() -> Result {
    let (mut chip, tensor) = (Chip::<4, 256>::new(2), context().ones([2])?);
    open(&mut chip).save(&tensor)?;
    chip.reads = 0;
    open(&mut chip).load(&tensor)?;
    // The last read is the one that copies.
    chip.noisy_from = 2 * chip.reads - 1;
    let error = open(&mut chip).load(&tensor).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Io);
    Ok(())
}

#[test]
fn a_load_needs_no_second_copy_and_one_that_lacks_room_changes_nothing() -> Result {
    let mut chip = Chip::<4, 1024>::new(4);
    let saved = [context().ones([100])?, context().ones([10, 10])?];
    open(&mut chip).save(&saved)?;

    // Gives the error, having checked that both tensors or neither were loaded.
    let mut load = |memory: usize, spare_cells: usize| -> Result<Option<ErrorKind>> {
        let (mut tables, mut memory) = (Tables::<4096>::new(), vec![0u8; memory]);
        let arena = Arena::new(&mut memory);
        let ctx = Context::new(&mut tables, &Portable, &arena)?;
        let module = [ctx.zeros([100])?, ctx.zeros([10, 10])?.t()?];
        let mut fillers: Vec<_> = std::iter::from_fn(|| module[0].detach().ok()).collect();
        fillers.truncate(fillers.len() - spare_cells);
        let error = open(&mut chip).load(&module).err();
        drop(fillers);
        for tensor in &module {
            assert_eq!(
                tensor.to_array::<f32, 100>()?,
                [f32::from(error.is_none()); 100]
            );
        }
        Ok(error.map(|error| error.kind()))
    };
    assert_eq!(load(600, 20)?, Some(ErrorKind::OutOfMemory));
    assert_eq!(load(1000, 0)?, Some(ErrorKind::TablesFull));
    (1..20).try_for_each(|spare| load(1000, spare).map(drop))?;
    assert_eq!(load(1000, 20)?, None);
    Ok(())
}
