//! The ready contexts.

use std::cell::RefCell;

use demitasse::prelude::*;
use demitasse::{ErrorKind, Hosted};

use crate::rig::{kind, values, vector};

#[test]
fn each_thread_has_one_context_of_its_own() {
    let address = || std::ptr::from_ref(demitasse::context()).addr();
    assert_eq!(address(), address());
    assert_ne!(address(), std::thread::spawn(address).join().unwrap());
}

#[test]
fn settings_can_be_installed_once() -> Result {
    Hosted::new().table_bytes(1 << 12).install()?;
    assert_eq!(demitasse::context().usage().capacity, 1 << 12);
    assert_eq!(kind(Hosted::new().install()), ErrorKind::Argument);
    Ok(())
}

#[test]
fn tables_may_be_allowed_more_than_the_system_has() {
    assert_eq!(
        Hosted::new()
            .table_bytes(usize::MAX)
            .scope(|ctx| ctx.ones([])?.item()),
        Ok(1.0f32)
    );
}

#[test]
fn tables_grow_to_their_limit_and_no_further() -> Result {
    // Four chunks, of which the last is cut short.
    const LIMIT: usize = (4 << 20) + (1 << 10);
    Hosted::new().table_bytes(LIMIT).scope(|ctx| {
        let x = ctx.ones([])?.require_grad()?;
        let (mut y, mut negations) = (x.clone(), 0);
        while ctx.usage().peak < LIMIT / 4 * 3 {
            (y, negations) = (y.neg()?, negations + 1);
        }
        let views = Vec::from_iter(std::iter::from_fn(|| x.detach().ok()));
        let error = x.detach().unwrap_err().to_string();
        assert!(
            error.contains(&format!("tables are full ({LIMIT} bytes")),
            "{error}"
        );
        assert_eq!(ctx.usage().used, LIMIT);
        ctx.check_consistency()?;
        drop(views);
        y.backward()?;
        assert_eq!(x.grad()?.item::<f32>()?, (-1f32).powi(negations));
        drop((x, y));
        assert_eq!(ctx.usage().used, 0);
        ctx.check_consistency()
    })
}

#[test]
fn a_thread_local_may_use_the_context_while_its_thread_ends() {
    struct Late(Option<Tensor<'static>>, std::sync::mpsc::Sender<Vec<f32>>);
    impl Drop for Late {
        fn drop(&mut self) {
            let x = self
                .0
                .take()
                .unwrap_or_else(|| vector(demitasse::context(), &[2.0]).unwrap());
            self.1.send(values(&x.neg().unwrap())).unwrap();
        }
    }
    thread_local!(static LATE: RefCell<Option<Late>> = const { RefCell::new(None) });

    for keeps_tensor in [false, true] {
        let (sender, receiver) = std::sync::mpsc::channel();
        let thread = std::thread::spawn(move || {
            LATE.set(Some(Late(None, sender)));
            let x = vector(demitasse::context(), &[2.0]).ok();
            LATE.with_borrow_mut(|late| late.as_mut().unwrap().0 = x.filter(|_| keeps_tensor));
        });
        thread.join().unwrap();
        assert_eq!(receiver.recv(), Ok(vec![-2.0]));
    }
}

#[test]
fn a_vector_is_taken_over_without_a_copy() -> Result {
    let (ctx, data) = (demitasse::context(), vec![1.0f32, 2.0]);
    let address = data.as_ptr();
    assert_eq!(
        ctx.from_vec(data, [2])?.with_slice(<[f32]>::as_ptr)?,
        address
    );
    assert_eq!(
        ctx.from_vec(vec![1, 2, 3], [2]).unwrap_err().to_string(),
        "from_vec: [2] needs 2 elements, not 3"
    );
    assert_eq!(
        kind(ctx.zeros([usize::MAX / 16])?.to_vec::<f32>()),
        ErrorKind::OutOfMemory
    );
    Ok(())
}
