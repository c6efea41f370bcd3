//! Opens safetensors files of 54 small tensors and attaches a model to them, and does the same with
//! 96 to show that the cost is linear.

#![no_std]
#![no_main]

use core::mem::MaybeUninit;

use demitasse::formats::safetensors::{self, Safetensors};
use demitasse::formats::{self, Named};
use demitasse::nn::{Blank, Init, LayerNorm, Linear, Module};
use demitasse::{Arena, Context, Portable, Result, Rng, Tensor, error};
use demitasse_firmware::console::{finish, report};
use demitasse_firmware::{entry, measure};

const WIDTH: usize = 2;
const TENSORS_PER_BLOCK: usize = 6;
const MOST_TENSORS: usize = 96;

#[derive(Module)]
struct Block<'c> {
    norm: LayerNorm<'c>,
    expand: Linear<'c>,
    contract: Linear<'c>,
}

#[derive(Module)]
struct Model<'c, const BLOCKS: usize> {
    blocks: [Option<Block<'c>>; BLOCKS],
}

impl<'c, const BLOCKS: usize> Model<'c, BLOCKS> {
    fn new(ctx: &'c Context<'c>, init: &mut impl Init) -> Result<Self> {
        let mut blocks = [const { None }; BLOCKS];
        for block in &mut blocks {
            *block = Some(Block {
                norm: LayerNorm::new(ctx, [WIDTH])?,
                expand: Linear::new(ctx, WIDTH, WIDTH, init)?,
                contract: Linear::new(ctx, WIDTH, WIDTH, init)?,
            });
        }
        Ok(Self { blocks })
    }
}

/// The order of the tensors in a file.
#[derive(Clone, Copy)]
enum Order {
    /// As demitasse writes them.
    Model,
    /// As the format's own library does.
    Sorted,
    Shuffled,
}

#[repr(align(8))]
struct File([u8; 92 * MOST_TENSORS]);

#[entry]
fn main() -> ! {
    finish(run().map_err(|error| error.cause()))
}

fn run() -> formats::Result {
    let (file, mut few, mut many) = (&mut File([0; _]), 0, 0);
    for order in [Order::Model, Order::Sorted, Order::Shuffled] {
        few = few.max(open_and_attach::<9>(file, order)?);
        many = many.max(open_and_attach::<{ MOST_TENSORS / TENSORS_PER_BLOCK }>(
            file, order,
        )?);
    }
    report("instructions for 54 tensors", few);
    report("instructions for 96 tensors", many);
    if many > few * 9 / 4 {
        return Err(error!(Inconsistent, "the cost grows faster than the file").into());
    }
    Ok(())
}

/// Counts the instructions.
#[inline(never)]
fn open_and_attach<const BLOCKS: usize>(file: &mut File, order: Order) -> formats::Result<usize> {
    let mut tables = [MaybeUninit::uninit(); 328 * MOST_TENSORS];
    let mut bytes = [0; 24 * MOST_TENSORS];
    let arena = Arena::new(&mut bytes);
    let ctx = Context::new(&mut tables, &Portable, &arena)?;
    let trained = Model::<BLOCKS>::new(&ctx, &mut Rng::new(0))?;
    let len = write(&mut file.0, &trained, order)?;
    let expected = checksum(&trained)?;
    drop(trained);

    let mut model = Model::<BLOCKS>::new(&ctx, &mut Blank::new())?;
    let (attached, instructions) =
        measure::instructions(|| Safetensors::new(&file.0[..len])?.attach(&mut model));
    attached?;
    if checksum(&model)? != expected {
        return Err(error!(Inconsistent, "the attached weights differ").into());
    }
    Ok(instructions)
}

#[inline(never)]
fn write<'c>(file: &mut [u8], model: &impl Module<'c>, order: Order) -> formats::Result<usize> {
    let mut pairs: [([u8; 32], usize, Option<Tensor<'c>>); MOST_TENSORS] =
        [const { ([0; 32], 0, None) }; _];
    let mut count = 0;
    model.visit(|name, tensor| {
        let (text, len, held) = &mut pairs[count];
        *len = name.write_to(text).map_or(0, str::len);
        *held = Some(tensor.clone());
        count += 1;
        Ok(())
    })?;
    let pairs = &mut pairs[..count];
    match order {
        Order::Model => {}
        Order::Sorted => pairs.sort_unstable_by_key(|pair| pair.0),
        Order::Shuffled => Rng::new(1).shuffle(pairs),
    }
    let named = pairs
        .iter()
        .map(|(text, len, tensor)| (str::from_utf8(&text[..*len]).unwrap_or_default(), tensor));
    safetensors::write(file, &Named(named))
}

/// It depends on the order of the values.
fn checksum<'c>(model: &impl Module<'c>) -> Result<u32> {
    let mut sum = 0u32;
    model.visit(|_, tensor| {
        tensor.with_slice(|values: &[f32]| {
            for value in values {
                sum = sum.rotate_left(5) ^ value.to_bits();
            }
        })
    })?;
    Ok(sum)
}
