//! What must hold for any bytes at all, in either format. The fuzz targets share this file.

use demitasse::nn::Blank;
use demitasse::prelude::*;
use demitasse::{Arena, ErrorKind, Portable, Tables};
use demitasse_import::{Description, Dim, Error, Model, Port};

/// A file of a few hundred bytes can ask for hours of honest work.
const MOST_WORK: u64 = 1 << 16;

fn check_printable(error: &Error) {
    let text = error.to_string();
    assert!(!text.is_empty() && !text.contains(|it: char| it.is_control() && it != '\n'));
}

fn dims(port: &Port) -> Option<Vec<usize>> {
    Some(port.dims.as_ref()?.iter().map(Dim::size).collect())
}

fn is_quick(description: &Description) -> bool {
    let results = description.layers.iter().flat_map(|layer| &layer.outputs);
    let size = |port| {
        dims(port).map_or(0, |dims| {
            dims.iter()
                .fold(1, |all: u64, &dim| all.saturating_mul(dim as u64))
        })
    };
    let sizes = results.chain(&description.inputs).map(size);
    sizes.fold(description.multiply_adds(), u64::saturating_add) <= MOST_WORK
}

/// Loads, runs and trains what it can. Nothing panics or leaks, and the description is true.
pub fn exercise(bytes: &[u8]) {
    let description = match Description::from_bytes(bytes) {
        Ok(description) => description,
        Err(error) => return check_printable(&error),
    };
    let (mut tables, mut memory) = (
        Box::new(Tables::<{ 1 << 18 }>::new()),
        Box::new_uninit_slice(1 << 20),
    );
    let arena = Arena::from_uninit(&mut memory);
    let ctx = &Context::new(&mut tables, &Portable, &arena).unwrap();
    match Model::from_bytes(ctx, bytes) {
        Ok(mut model) => {
            assert_eq!(description.unsupported, []);
            if is_quick(&description) {
                run_and_train(ctx, &mut model, &description)
                    .unwrap_or_else(|error| check_printable(&error));
            }
        }
        Err(error) => {
            check_printable(&error);
            if error.kind() == ErrorKind::Unsupported && !error.unsupported().is_empty() {
                assert_eq!(error.unsupported(), description.unsupported);
            }
        }
    }
    assert_eq!((arena.used(), ctx.usage().used), (0, 0));
}

fn run_and_train<'c>(
    ctx: &'c Context<'c>,
    model: &mut Model<'c>,
    description: &Description,
) -> Result<(), Error> {
    let ones = |port: &Port| {
        let (dtype, dims) = (
            port.dtype.unwrap_or(DType::F32),
            dims(port).unwrap_or_default(),
        );
        ctx.with_defaults(dtype, || ctx.ones(dims))
    };
    let inputs: Vec<_> = description.inputs.iter().map(ones).collect::<Result<_>>()?;
    let inputs: Vec<_> = inputs.iter().collect();
    for (output, port) in model.run(&inputs)?.iter().zip(&description.outputs) {
        let results = description
            .layers
            .iter()
            .filter(|it| it.multiply_adds.is_some());
        let described = results
            .flat_map(|it| &it.outputs)
            .find(|it| it.name == port.name);
        if let Some(dims) = described.and_then(dims) {
            assert_eq!(output.dims(), dims);
        }
    }
    model.reset()?;
    model.unfreeze_where(|_| true)?;
    for output in model
        .forward(&inputs)?
        .iter()
        .filter(|it| it.requires_grad())
        .take(1)
    {
        output.sum_all()?.backward()?;
    }
    model.replace_last_layer(2, &mut Blank::new())?;
    model.describe()?;
    model.forward(&inputs).map(drop)
}
