//! Loading one dtype as another.

use demitasse::formats::{Checkpoint, Named, npy, safetensors};
use demitasse::nn::Blank;

use crate::*;

fn as_array(tensor: &Tensor<'_>) -> Array<'static> {
    let mut bytes = Vec::new();
    npy::write(&mut bytes, tensor).unwrap();
    npy::read(bytes.leak()).unwrap()
}

#[test]
fn unsigned_integers_are_listed_and_load_on_request() -> Result {
    for (name, most, wider) in [
        ("u16", 65535.0, DType::I32),
        ("u32", 4294967295.0, DType::I64),
    ] {
        let bytes = fixture(&format!("{name}.npy"));
        let array = npy::read(&bytes)?;
        assert_eq!((array.dims(), array.dtype()), (&[3][..], None));
        assert_fails(
            array.to_tensor(context()),
            ErrorKind::Unsupported,
            "cast the array",
        );
        let expected = context().from_slice(&[0.0f64, 7.0, most], [3])?;
        assert_holds(&array.cast(wider), &expected.cast(wider)?);
        assert_holds(&array.cast(DType::F64), &expected);
        assert_fails(
            array.cast(DType::I16).to_tensor(context()),
            ErrorKind::DType,
            "i16 cannot hold element 2",
        );
    }
    let bytes = fixture("u64.npy");
    assert_fails(
        npy::read(&bytes)?.cast(DType::I64).to_tensor(context()),
        ErrorKind::DType,
        "element 2",
    );

    let (bytes, integers) = (fixture("all.safetensors"), sample(DType::I32, &[2]));
    Safetensors::new(&bytes)?.load(&Named([("u16", &integers)]))?;
    assert_eq!(values(&integers), [1.0, 1.0]);
    Ok(())
}

#[test]
fn only_exact_widening_needs_no_request() -> Result {
    use DType::*;
    let exact = [
        (F16, F32),
        (F16, F64),
        (BF16, F32),
        (BF16, F64),
        (F32, F64),
        (I8, I16),
        (I8, I32),
        (I8, I64),
        (U8, I16),
        (U8, I32),
        (U8, I64),
        (I16, I32),
        (I16, I64),
        (I32, I64),
    ];
    for &from in DType::ALL {
        // It has more elements than are converted at a time.
        let source = sample(from, &[3, 1500]);
        let file = saved(&Named([("0", &source)]), 1);
        for &to in DType::ALL {
            let expected = source.cast(to)?;
            let (loaded, mut attached) = ([expected.zeros_like()?], [expected.zeros_like()?]);
            if from == to || exact.contains(&(from, to)) {
                file.load(&loaded)?;
                file.attach(&mut attached)?;
                assert_same(&loaded[0], &expected);
                assert_same(&attached[0], &expected);
            } else {
                assert_fails(file.load(&loaded), ErrorKind::DType, "narrowing");
                assert_fails(file.attach(&mut attached), ErrorKind::DType, "narrowing");
            }
        }
    }
    Ok(())
}

#[test]
fn a_cast_gives_what_the_tensors_own_does_or_refuses() -> Result {
    let doubles = |values: &[f64]| context().from_slice(values, [values.len()]).unwrap();
    let hard = doubles(&[0.1, -0.0, 1e-7, 1e-60, 65504.0, f64::NEG_INFINITY]);
    for dtype in [DType::F32, DType::F16, DType::BF16] {
        assert_holds(&as_array(&hard).cast(dtype), &hard.cast(dtype)?);
    }
    let whole = doubles(&[-128.0, 127.0]);
    assert_holds(&as_array(&whole).cast(DType::I8), &whole.cast(DType::I8)?);
    for (value, dtype) in [
        (65520.0, DType::F16),
        (1e39, DType::F32),
        (128.0, DType::I8),
        (-1.0, DType::U8),
        (0.5, DType::I32),
        (f64::NAN, DType::I64),
        (2f64.powi(63), DType::I64),
        (2.0, DType::Bool),
    ] {
        let target = doubles(&[0.0; 3000]).cast(dtype)?;
        let array = as_array(&doubles(&[&[1.0; 2999][..], &[value]].concat())).cast(dtype);
        assert_fails(
            array.copy_into(&target),
            ErrorKind::DType,
            "cannot hold element 2999",
        );
        assert_eq!(values(&target), [0.0; 3000]);
    }
    Ok(())
}

#[test]
fn a_checkpoint_narrows_on_request_all_or_none() -> Result {
    let path = empty_folder("formats-narrow").join("x.safetensors");
    let (source, mut expected) = (layer(1), layer(1));
    expected.to(DType::F16)?;
    let blank = || {
        context().with_defaults(DType::F16, || {
            Linear::new(context(), 3, 2, &mut Blank::new())
        })
    };
    safetensors::save(&path, &source)?;
    let (loaded, mut attached) = (blank()?, blank()?);
    assert_fails(
        safetensors::load(&path, &loaded),
        ErrorKind::DType,
        "Checkpoint::narrowing",
    );
    let checkpoint = Checkpoint::open(&path)?.narrowing().leak();
    checkpoint.load(&loaded)?;
    checkpoint.attach(&mut attached)?;
    assert_eq!(
        [contents(&loaded), contents(&attached)],
        [contents(&expected), contents(&expected)]
    );
    let integers = Named([("bias", sample(DType::I32, &[2]))]);
    assert_fails(
        checkpoint.load(&integers),
        ErrorKind::DType,
        "f32, but the tensor is i32",
    );

    context().no_grad(|| source.bias.as_ref().unwrap().fill(1e6))?;
    safetensors::save(&path, &source)?;
    let untouched = blank()?;
    let refused = Checkpoint::open(&path)?.narrowing().load(&untouched);
    assert_fails(
        refused,
        ErrorKind::DType,
        "\"bias\": load: f16 cannot hold element 0",
    );
    assert_eq!(values(&untouched.weight), [0.0; 6]);
    Ok(())
}

#[test]
fn narrowing_sees_the_last_bit_of_a_float() -> Result {
    for (dtype, step) in [(DType::BF16, 1.0 / 128.0), (DType::F16, 1.0 / 1024.0)] {
        let tie: f32 = 1.0 + step / 2.0;
        let near_ties = context().from_slice(&[tie.next_down(), tie, tie.next_up()], [3])?;
        let narrowed = as_array(&near_ties).cast(dtype).to_tensor(context())?;
        assert_eq!(values(&narrowed), [1.0, 1.0, 1.0 + f64::from(step)]);
    }
    Ok(())
}
