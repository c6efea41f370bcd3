//! Exports that free themselves.
//!
//! A consumer may call a deleter on any thread, but a tensor must be dropped on its own. So the
//! deleter posts the export to that thread.

use core::ptr::NonNull;
use std::boxed::Box;
use std::sync::mpsc::{Receiver, Sender, channel};

use demitasse_core::{Result, Tensor, error};

use super::{Export, Managed};

#[repr(C)]
struct Boxed<M: Managed> {
    /// First, so that the deleter's argument is the address of the whole.
    export: Export<'static, M>,
    home: Sender<Returned>,
}

/// A `Boxed` whose consumer has finished, and the function that frees it.
struct Returned(*mut (), unsafe fn(*mut ()));

// SAFETY: it is opened only on the thread that made the box.
unsafe impl Send for Returned {}

std::thread_local! {
    static POST: (Sender<Returned>, Receiver<Returned>) = channel();
}

/// Gives a tensor of the hosted [`context`](crate::context) to a consumer, as [`Export::new`]
/// describes it. Its memory stays until the consumer calls the deleter, unless it is on a loan that
/// ends sooner. The consumer is bound as under [`Export::lend`]. The [module](super) has an example.
///
/// Any thread may call the deleter. On this one the tensor goes at once. From another, it goes at
/// this thread's next export or deleter.
#[doc(alias = "to_dlpack")]
pub fn export<M: Managed>(tensor: &Tensor<'static>) -> Result<NonNull<M>> {
    free_returned();
    let home = POST
        .try_with(|(sender, _)| sender.clone())
        .map_err(|_| error!(Unsupported, "the thread is ending").during(&"dlpack::export"))?;
    let export = Export::new(tensor)?;
    let boxed = NonNull::from(Box::leak(Box::new(Boxed::<M> { export, home })));
    // SAFETY: the export is new, starts the box, and stays there until `delete`.
    Ok(unsafe { Export::lend_with(boxed.cast(), delete::<M>) })
}

unsafe extern "C" fn delete<M: Managed>(managed: *mut M) {
    unsafe fn free<M: Managed>(boxed: *mut ()) {
        // SAFETY: `export` leaked this box, and it comes here once.
        drop(unsafe { Box::from_raw(boxed.cast::<Boxed<M>>()) });
    }

    if managed.is_null() {
        return;
    }
    // SAFETY: `managed` starts a `Boxed`. The sender is cloned since the box may go before `send`
    // returns.
    let home = unsafe { &(*managed.cast::<Boxed<M>>()).home }.clone();
    // If the home thread has ended, nobody may drop the tensor, and it stays.
    let _ = home.send(Returned(managed.cast(), free::<M>));
    free_returned();
}

fn free_returned() {
    while let Ok(Ok(Returned(boxed, free))) = POST.try_with(|(_, receiver)| receiver.try_recv()) {
        // SAFETY: this thread made the box, and its consumer has finished.
        unsafe { free(boxed) }
    }
}
