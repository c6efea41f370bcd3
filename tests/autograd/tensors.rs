//! New tensors: their layouts, their defaults, and when they take bytes.

use demitasse::alloc::Heap;
use demitasse::pattern::Pattern;
use demitasse::prelude::*;
use demitasse::{DeviceId, ErrorKind, Portable, StridePolicy, TensorMeta};

use crate::rig::{kind, leaf, unwinds, values, vector, watched};

#[test]
fn new_tensors_views_and_unused_gradients_take_no_bytes() {
    watched(|ctx, storage| {
        let unused = ctx.zeros([1000, 1000])?.require_grad()?;
        let (view, gradient) = (unused.slice(0, 5..9)?.t()?, unused.grad()?);
        assert_eq!(values(&view.grad()?), [0.0; 4000]);
        assert_eq!(storage.allocations(), 0);

        let used = leaf(ctx, &[1.0, 2.0])?;
        used.square()?.sum_all()?.backward()?;
        assert!(!gradient.is_allocated() && !unused.has_grad()?);
        assert_eq!(storage.live_bytes(), 16);
        Ok(())
    });
}

#[test]
fn a_first_partial_write_zeroes_the_rest() {
    watched(|ctx, _| {
        let x = ctx.zeros([4])?;
        x.slice(0, 1..3)?.fill(7)?;
        assert_eq!(values(&x), [0.0, 7.0, 7.0, 0.0]);

        let gapped = ctx.zeros_from_meta(&TensorMeta::new(
            Pattern::new(&[2], &[2], 1)?,
            DType::F32,
            DeviceId::FIRST,
        ))?;
        gapped.fill(7)?;
        assert_eq!(
            values(&gapped.detach_as(&Pattern::contiguous(&[4])?)?),
            [0.0, 7.0, 0.0, 7.0]
        );
        assert_eq!(
            kind(gapped.detach_as(&Pattern::contiguous(&[5])?)),
            ErrorKind::Index
        );
        Ok(())
    });
}

#[test]
fn stride_policies_shape_new_tensors() {
    watched(|ctx, storage| {
        let x = ctx.zeros([4, 6])?.slice_step(1, 1.., 2)?.flip(0)?.t()?;
        for (policy, strides, bytes) in [
            (StridePolicy::KeepOrder, [1, 3], 48),
            (StridePolicy::Contiguous, [4, 1], 48),
            (StridePolicy::Exact, [2, -6], 92),
        ] {
            let like = ctx.zeros_from_meta(&x.meta().like(policy))?;
            like.fill(1)?;
            assert_eq!(
                (like.dims(), like.strides(), storage.live_bytes()),
                (x.dims(), &strides[..], bytes)
            );
        }
        assert_eq!(
            (
                x.dim(-1)?,
                x.stride(-2)?,
                x.rank(),
                x.zeros_like()?.strides()
            ),
            (4, 2, 2, &[1, 3][..])
        );
        Ok(())
    });
}

#[test]
fn unwritten_data_of_every_dtype_reads_as_zero() {
    watched(|ctx, _| {
        for &dtype in DType::ALL {
            let [read, half_written] =
                [(); 2].map(|()| ctx.with_defaults(dtype, || ctx.zeros([2])));
            assert_eq!(values(&read?.copy()?.cast(DType::F32)?), [0.0, 0.0]);
            let x = half_written?;
            x.select(0, 1)?.fill(1)?;
            assert_eq!(values(&x.cast(DType::F32)?), [0.0, 1.0]);
        }
        let x = ctx.zeros([2])?;
        x.with_slice_mut(|slice: &mut [f32]| slice[1] += 1.0)?;
        assert_eq!(values(&x), [0.0, 1.0]);
        Ok(())
    });
}

#[test]
fn a_region_goes_with_the_last_view_base_or_saved_value_on_it() {
    watched(|ctx, storage| {
        for last in 0..3 {
            let (x, w) = (ctx.ones([100])?, leaf(ctx, &[1.0])?);
            let corner = x.select(0, 0)?;
            let mut holders = vec![corner.detach()?, w.mul(&corner)?, corner];
            drop(x);
            let holder = holders.swap_remove(last);
            drop(holders);
            assert!(storage.live_bytes() > 400);
            drop(holder);
            assert_eq!(storage.live_bytes(), 4);
        }
        Ok(())
    });
}

#[test]
fn options_change_only_the_defaults_that_they_name() {
    watched(|ctx, _| {
        let other = ctx.add_device(&Portable, &Heap)?;
        let made = || ctx.zeros([]).map(|x| (x.dtype(), x.device()));
        ctx.set_defaults(DType::I32);
        assert_eq!(ctx.with_defaults(other, made)?, (DType::I32, other));
        unwinds(|unwind| ctx.with_defaults((DType::Bool, other), unwind));
        assert_eq!(made()?, (DType::I32, DeviceId::FIRST));
        Ok(())
    });
}

#[test]
fn sizes_beyond_the_limits_are_refused() {
    watched(|ctx, _| {
        let made = [
            ctx.zeros([2, 0]),
            ctx.zeros([1; 7]),
            ctx.zeros([1; 6])?.unsqueeze(0),
            ctx.zeros([usize::MAX, 2]),
            ctx.zeros([isize::MAX as usize / 4 + 1]),
        ];
        use ErrorKind::{EmptyAxis, Overflow, TooManyAxes};
        assert_eq!(
            made.map(kind),
            [EmptyAxis, TooManyAxes, TooManyAxes, Overflow, Overflow]
        );
        Ok(())
    });
}

#[test]
fn the_leak_tracker_reports_what_a_scope_left_alive() {
    watched(|ctx, _| {
        let earlier = vector(ctx, &[1.0, 2.0, 3.0])?;
        let (kept, leaks) = ctx
            .track_leaks(|| Ok::<_, demitasse::Error>([earlier.neg()?.neg()?, ctx.zeros([5, 5])?]));
        let _later = earlier.copy()?;
        let mut found: Vec<_> = leaks
            .iter()
            .map(|leak| (leak.meta.pattern.dims().to_vec(), leak.bytes))
            .collect();
        found.sort();
        assert_eq!(found, [(vec![3], 12), (vec![5, 5], 0)]);
        drop(kept);
        assert!(leaks.is_empty());
        Ok(())
    });
}
