//! Flash that a released version wrote, as devices have it. Never write one again: if a test here
//! fails, mend the reader. A new format gets a new file beside the old.

use demitasse::formats::safetensors::Safetensors;
use demitasse::formats::{Named, Result};
use demitasse::prelude::*;
use demitasse::store::Dump;

use crate::{Chip, MODEL, load, open, state};

fn chip(image: &[u8]) -> Chip<8, 256> {
    let mut chip = Chip::new(image.len() / 256);
    chip.bytes.copy_from_slice(image);
    chip
}

/// Saves 1 to 5 were made after one start, and so share sectors. A cut left save 6 without its seal.
#[test]
fn bytes_of_version_0_2_load_and_can_be_replaced() -> Result {
    let mut chip = chip(include_bytes!("../released/bytes-0.2.flash"));
    assert_eq!(load(&mut chip, 16)?, Some(state(5, 16)));
    assert_eq!(Dump::new(&chip.bytes)?.state().concat(), state(5, 16));
    open(&mut chip).save_bytes(&[&state(7, 16)])?;
    assert_eq!(load(&mut chip, 16)?, Some(state(7, 16)));
    Ok(())
}

/// The last save runs past the end of the partition, and on at its start.
#[test]
fn a_module_of_version_0_2_loads_on_the_device_and_on_the_host() -> Result {
    let (ctx, image) = (
        demitasse::context(),
        include_bytes!("../released/module-0.2.flash"),
    );
    let dump = Dump::new(image)?;
    assert!(dump.is_of(MODEL) && !dump.state()[1].is_empty());
    for is_on_device in [true, false] {
        let (weight, count) = (ctx.zeros([4, 8])?, ctx.from_slice(&[0], [1])?);
        let module = Named([("weight", &weight as &dyn Module), ("count", &count)]);
        match is_on_device {
            true => assert!(open(&mut chip(image)).load(&module)?),
            false => Safetensors::new(&dump.state().concat())?.load_strict(&module)?,
        }
        let quarters = Vec::from_iter((0..32).map(|it| it as f32 / 4.0));
        assert_eq!((weight.to_vec()?, count.item()?), (quarters, 3));
    }
    Ok(())
}
