//! DLPack, against a producer and a consumer written from the specification.

use std::cell::Cell;
use std::ptr::{NonNull, null_mut};
use std::rc::Rc;

use demitasse::dlpack::{
    self, DLDataType, DLDevice, DLManagedTensor, DLManagedTensorVersioned, DLPackVersion, DLTensor,
    Export, Managed,
};
use demitasse::prelude::*;
use demitasse::{ErrorKind, scope};

/// Owns the floats 0 to 23.
#[repr(C)]
struct Producer {
    managed: DLManagedTensorVersioned,
    numbers: (Vec<f32>, Vec<i64>, Vec<i64>),
    deleted: Rc<Cell<usize>>,
}

type Produced = (NonNull<DLManagedTensorVersioned>, Rc<Cell<usize>>);

fn produce(
    shape: &[i64],
    strides: &[i64],
    first: u64,
    change: impl FnOnce(&mut DLManagedTensorVersioned),
) -> Produced {
    unsafe extern "C" fn delete(managed: *mut DLManagedTensorVersioned) {
        // SAFETY: it starts the box that `produce` leaked.
        let producer = unsafe { Box::from_raw(managed.cast::<Producer>()) };
        producer.deleted.update(|count| count + 1);
    }

    let floats: Vec<f32> = (0..24u8).map(f32::from).collect();
    let mut numbers = (floats, shape.to_vec(), strides.to_vec());
    let mut managed = DLManagedTensorVersioned {
        version: DLPackVersion { major: 1, minor: 9 },
        manager_ctx: null_mut(),
        deleter: Some(delete),
        flags: 0,
        dl_tensor: DLTensor {
            data: numbers.0.as_mut_ptr().cast(),
            device: DLDevice::CPU,
            ndim: shape.len() as i32,
            dtype: DType::F32.into(),
            shape: numbers.1.as_mut_ptr(),
            strides: numbers.2.as_mut_ptr(),
            byte_offset: 4 * first,
        },
    };
    change(&mut managed);
    let deleted = Rc::new(Cell::new(0));
    let producer = Box::leak(Box::new(Producer {
        managed,
        numbers,
        deleted: Rc::clone(&deleted),
    }));
    (NonNull::from(producer).cast(), deleted)
}

fn import<'c, M: Managed>(ctx: &'c Context<'c>, managed: NonNull<M>) -> Result<Tensor<'c>> {
    // SAFETY: every test passes a valid struct once, and writes through one tensor at a time.
    unsafe { dlpack::import(ctx, managed) }
}

fn delete<M: Managed>(managed: NonNull<M>) {
    // SAFETY: every test passes a valid struct that no context has taken.
    unsafe { M::delete(managed) }
}

#[test]
fn imports_keep_their_strides() -> Result {
    let check = |(managed, deleted): Produced, expected: &[f32]| {
        let tensor = import(demitasse::context(), managed)?;
        assert_eq!(tensor.to_vec::<f32>()?, expected);
        assert_eq!(deleted.get(), 0);
        drop(tensor);
        assert_eq!(deleted.get(), 1);
        Ok(())
    };
    let c_order = |it: &mut DLManagedTensorVersioned| it.dl_tensor.strides = null_mut();
    check(produce(&[2, 2], &[1, 6], 1, |_| ()), &[1., 7., 2., 8.])?;
    check(produce(&[2, 2], &[-6, 2], 7, |_| ()), &[7., 9., 1., 3.])?;
    check(
        produce(&[2, 2], &[-6, -1], 23, |_| ()),
        &[23., 22., 17., 16.],
    )?;
    check(produce(&[1, 2], &[i64::MIN, 3], 0, |_| ()), &[0., 3.])?;
    check(produce(&[2, 2], &[], 2, c_order), &[2., 3., 4., 5.])?;
    check(
        produce(&[], &[], 5, |it| it.dl_tensor.shape = null_mut()),
        &[5.],
    )
}

#[test]
fn the_tape_keeps_an_import_until_backward() -> Result {
    let ctx = demitasse::context();
    let (managed, deleted) = produce(&[3], &[-2], 5, |_| ());
    let w = ctx.ones([3])?.require_grad()?;
    let loss = w.mul(import(ctx, managed)?)?.sum_all()?;
    assert_eq!(deleted.get(), 0);
    loss.backward()?;
    assert_eq!(deleted.get(), 1);
    assert_eq!(w.grad()?.to_vec::<f32>()?, [5., 3., 1.]);
    Ok(())
}

#[test]
fn a_refusal_gives_the_reason_and_leaves_the_tensor_with_the_caller() {
    let refused = |(managed, deleted): Produced, kind, reason: &str| {
        let error = import(demitasse::context(), managed).unwrap_err();
        assert_eq!((error.kind(), deleted.get()), (kind, 0), "{error}");
        assert!(error.to_string().contains(reason), "{error}");
        delete(managed);
        assert_eq!(deleted.get(), 1);
    };
    let layout = |shape: &[i64], strides: &[i64]| produce(shape, strides, 0, |_| ());
    refused(layout(&[2, 3], &[0, 1]), ErrorKind::AxesDoNotNest, "[0, 1]");
    refused(layout(&[4, 3], &[1, 1]), ErrorKind::AxesDoNotNest, "nest");
    refused(layout(&[2, 0], &[1, 1]), ErrorKind::EmptyAxis, "[2, 0]");
    refused(layout(&[1; 7], &[1; 7]), ErrorKind::TooManyAxes, "7 axes");
    refused(layout(&[-2], &[1]), ErrorKind::Shape, "negative");
    refused(layout(&[3], &[i64::MIN]), ErrorKind::Overflow, "index");
    refused(layout(&[2], &[-(1 << 60)]), ErrorKind::Overflow, "reach");

    let with = |change: fn(&mut DLTensor)| produce(&[2], &[1], 0, |it| change(&mut it.dl_tensor));
    refused(with(|it| it.ndim = -1), ErrorKind::Argument, "ndim is -1");
    refused(
        with(|it| it.shape = null_mut()),
        ErrorKind::Argument,
        "shape",
    );
    refused(with(|it| it.data = null_mut()), ErrorKind::Argument, "data");
    refused(
        with(|it| it.byte_offset = 2),
        ErrorKind::Argument,
        "aligned",
    );
    refused(with(|it| it.byte_offset = !0), ErrorKind::Overflow, "reach");
    refused(with(|it| it.dtype.lanes = 4), ErrorKind::DType, "4 lanes");
    refused(with(|it| it.dtype.code = 1), ErrorKind::DType, "code 1, 32");
    refused(
        with(|it| it.device.device_type = 2),
        ErrorKind::Device,
        "type 2",
    );
    let future = produce(&[2], &[1], 0, |it| it.version.major = 2);
    refused(future, ErrorKind::Unsupported, "DLPack 2.9");
    assert_eq!(demitasse::context().usage().used, 0);
}

#[test]
fn read_only_memory_stays_so_in_both_directions() -> Result {
    let ctx = demitasse::context();
    let x = import(ctx, produce(&[2], &[1], 0, |it| it.flags = 1).0)?;
    assert_eq!(x.fill(1).unwrap_err().kind(), ErrorKind::ReadOnly);
    assert!(import(ctx, dlpack::export::<DLManagedTensorVersioned>(&x)?)?.is_read_only());
    let legacy = dlpack::export::<DLManagedTensor>(&x);
    assert_eq!(legacy.unwrap_err().kind(), ErrorKind::ReadOnly);
    Ok(())
}

#[test]
fn dtypes_have_the_codes_of_the_specification() {
    let codes = [2, 2, 2, 4, 0, 0, 0, 0, 1, 6];
    let bits = [32, 64, 16, 16, 8, 16, 32, 64, 8, 8];
    assert_eq!(DType::ALL.len(), codes.len());
    for ((&dtype, code), bits) in DType::ALL.iter().zip(codes).zip(bits) {
        let lanes = 1;
        assert_eq!(DLDataType { code, bits, lanes }.dtype(), Some(dtype));
    }
}

#[test]
fn a_consumers_write_to_a_lazy_tensor_is_seen() -> Result {
    scope(|ctx| {
        let x = ctx.zeros([2, 1, 3])?;
        let export = Export::<DLManagedTensor>::new(&x.flip(0)?)?;
        // SAFETY: the export stays here until it is deleted, and the index is within the tensor.
        unsafe {
            let managed = export.lend();
            let tensor = managed.as_ref().dl_tensor;
            assert_eq!(*tensor.shape.cast::<[i64; 3]>(), [2, 1, 3]);
            assert_eq!(*tensor.strides.cast::<[i64; 3]>(), [-3, 3, 1]);
            tensor.data.cast::<f32>().offset(-2).write(7.0);
            assert!(export.is_lent());
            Managed::delete(managed);
        }
        assert!(!export.is_lent());
        assert_eq!(x.to_vec::<f32>()?, [0., 7., 0., 0., 0., 0.]);
        Ok(())
    })
}

#[test]
fn an_export_keeps_its_memory_until_the_deleter_on_any_thread() -> Result {
    let ctx = demitasse::context();
    let exported = || {
        let (managed, deleted) = produce(&[2], &[1], 0, |_| ());
        Ok::<_, demitasse::Error>((
            dlpack::export::<DLManagedTensor>(&import(ctx, managed)?)?,
            deleted,
        ))
    };
    let ((here, here_deleted), (away, away_deleted)) = (exported()?, exported()?);
    let address = away.as_ptr().expose_provenance();
    std::thread::spawn(move || {
        let away = std::ptr::with_exposed_provenance_mut::<DLManagedTensor>(address);
        delete(NonNull::new(away).unwrap());
    })
    .join()
    .unwrap();
    assert_eq!((here_deleted.get(), away_deleted.get()), (0, 0));
    delete(here);
    assert_eq!((here_deleted.get(), away_deleted.get()), (1, 1));
    assert_eq!(ctx.usage().used, 0);
    Ok(())
}

#[test]
fn an_exported_address_holds_through_writes_and_backward() -> Result {
    let ctx = demitasse::context();
    let (w, x) = (ctx.ones([2])?.require_grad()?, ctx.full([2], 3)?);
    let exports = [&x, &w.grad()?].map(|it| dlpack::export::<DLManagedTensor>(it).unwrap());
    // SAFETY: both exports hold two floats until they are deleted.
    let seen = || exports.map(|it| unsafe { *it.as_ref().dl_tensor.data.cast::<[f32; 2]>() });
    let loss = w.mul(&x)?.sum_all()?;
    x.fill(0)?;
    loss.backward()?;
    assert_eq!(seen(), [[0.0; 2], [3.0; 2]]);
    w.clear_grad();
    drop(x.add(5)?);
    drop((w, x, loss, ctx.full([2], 7)?));
    assert_eq!(seen(), [[0.0; 2], [3.0; 2]]);
    exports.into_iter().for_each(delete);
    Ok(())
}
