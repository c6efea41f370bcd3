//! Keeps a closure on the tape, with no heap.
//!
//! Its bytes lie in a ring of [`Piece`]s, and are moved to the stack to be used. Entries save a region
//! that never gets bytes, and whose release callback drops the closure. So the closure's `Drop` runs
//! only while the tables are consistent.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::mem::{ManuallyDrop, MaybeUninit};

use super::backprop::Backprop;
use crate::Result;
use crate::context::cells::{Counted, Optional};
use crate::context::records::{Node, Origin, Owner, Piece, Region};
use crate::context::tensors::{Context, Held};
use crate::meta::{DType, DeviceId};
use crate::pattern::Pattern;

/// The slot in which an entry saves the region. Only this module saves anything there.
const CLOSURE: u8 = u8::MAX;

type Run<'c> = unsafe fn(&Piece, &Backprop<'_, 'c>) -> Result;

/// What a ring holds. `run` comes first, so that it can be read without knowing `F`.
#[repr(C)]
struct Stored<'c, F> {
    run: Run<'c>,
    ctx: &'c Context<'c>,
    closure: F,
}

/// A closure in the tables. It is dropped when this handle and every entry that keeps it have gone.
pub(crate) struct KeptClosure<'c>(Held<'c, Region>);

impl<'c> Context<'c> {
    pub(crate) fn keep_closure<F>(&'c self, closure: F) -> Result<KeptClosure<'c>>
    where
        F: Fn(&Backprop<'_, 'c>) -> Result + 'c,
    {
        let region = self.new_region(1, DType::Bool, DeviceId::FIRST, Origin::Storage)?;
        let first = self.new_ring(size_of::<Stored<'c, F>>().div_ceil(Piece::BYTES))?;
        let owner = self.insert(|| Owner {
            release: release::<F>,
            data: core::ptr::from_ref::<Piece>(&first).cast_mut().cast(),
            next: Optional::none(),
        });
        let owner = owner.inspect_err(|_| self.free_pieces(first.next.take()))?;
        let stored = Stored {
            run: run::<F>,
            ctx: self,
            closure,
        };
        write(&first, &ManuallyDrop::new(stored));
        region.owner.put(owner.into_counted());
        Ok(KeptClosure(region))
    }

    fn new_ring(&'c self, pieces: usize) -> Result<Held<'c, Piece>> {
        let new_piece = |next: &Optional<Piece>| {
            self.insert(|| {
                let piece = Piece {
                    bytes: Cell::new([MaybeUninit::uninit(); Piece::BYTES]),
                    next: Optional::none(),
                };
                piece.next.put(next.take());
                piece
            })
        };
        let first = new_piece(&Optional::none())?;
        first.next.put(first.link().counted());
        for _ in 1..pieces {
            let second =
                new_piece(&first.next).inspect_err(|_| self.free_pieces(first.next.take()))?;
            first.next.put(second.into_counted());
        }
        Ok(first)
    }

    /// Frees a ring that has been broken just before `next`.
    fn free_pieces(&self, mut next: Option<Counted<Piece>>) {
        while let Some(piece) = next {
            next = piece.next.take();
            self.release(piece);
        }
    }
}

impl KeptClosure<'_> {
    /// Has an entry keep the closure, among its saved values.
    pub fn attach_to(&self, entry: &Node) -> Result {
        let ctx = self.0.ctx;
        let pattern = ctx.keep(&Pattern::SCALAR)?;
        ctx.save(entry, CLOSURE, self.0.link(), pattern.link())
    }
}

impl<'c> Backprop<'_, 'c> {
    /// Runs the closure that the entry keeps, if it keeps one.
    pub(crate) fn run_kept_closure(&self) -> Result {
        let Some(saved) = self.node.saved().find(|saved| saved.slot == CLOSURE) else {
            return Ok(());
        };
        let region = self.grad.context().hold(saved.region.get());
        let Some(owner) = region.owner.get() else {
            return Ok(());
        };
        // SAFETY: `keep_closure` made this owner, in this context and so with this `'c`. The count on
        // the region keeps the ring. No other run is under way, since passes do not nest.
        unsafe {
            let first = &*owner.data.cast::<Piece>();
            read::<Run<'c>>(first)(first, self)
        }
    }
}

/// # Safety
///
/// The ring holds a `Stored<F>`, which nothing else uses or drops until this returns.
unsafe fn run<'c, F>(first: &Piece, step: &Backprop<'_, 'c>) -> Result
where
    F: Fn(&Backprop<'_, 'c>) -> Result,
{
    /// Moves the value back, by unwinding too. Even through `&` a closure can change its own bytes.
    struct Lent<'a, T>(&'a Piece, ManuallyDrop<T>);

    impl<T> Drop for Lent<'_, T> {
        fn drop(&mut self) {
            write(self.0, &self.1);
        }
    }

    // SAFETY: the caller's promise.
    let lent = Lent(first, unsafe { read::<ManuallyDrop<Stored<'c, F>>>(first) });
    (lent.1.closure)(step)
}

/// # Safety
///
/// `data` is the first piece of a ring that holds a `Stored<F>`, which is never used again.
unsafe fn release<F>(data: *mut ()) {
    let first = data.cast::<Piece>();
    // SAFETY: the caller's promise. The reference ends before its piece is freed.
    let (stored, next) = unsafe { (read::<Stored<'_, F>>(&*first), (*first).next.take()) };
    stored.ctx.free_pieces(next);
}

fn write<T>(first: &Piece, value: &ManuallyDrop<T>) {
    // SAFETY: any bytes are valid as `MaybeUninit`, and nothing changes them while the slice lives.
    let bytes: &[MaybeUninit<u8>] =
        unsafe { core::slice::from_raw_parts(core::ptr::from_ref(value).cast(), size_of::<T>()) };
    let mut chunks = bytes.chunks(Piece::BYTES);
    for_each_piece(first, chunks.len(), |piece| {
        let mut padded = [MaybeUninit::uninit(); Piece::BYTES];
        let chunk = chunks.next().unwrap_or_default();
        padded[..chunk.len()].copy_from_slice(chunk);
        piece.bytes.set(padded);
    });
}

/// # Safety
///
/// The ring's bytes start with a `T`. The caller now owns it.
unsafe fn read<T>(first: &Piece) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: these are the bytes of `value`, and any bytes are valid as `MaybeUninit`.
    let bytes: &mut [MaybeUninit<u8>] =
        unsafe { core::slice::from_raw_parts_mut(value.as_mut_ptr().cast(), size_of::<T>()) };
    let mut chunks = bytes.chunks_mut(Piece::BYTES);
    for_each_piece(first, chunks.len(), |piece| {
        let chunk = chunks.next().unwrap_or_default();
        chunk.copy_from_slice(&piece.bytes.get()[..chunk.len()]);
    });
    // SAFETY: the caller's promise, and every byte was copied.
    unsafe { value.assume_init() }
}

/// Visits `count` pieces round the ring, at least one.
fn for_each_piece(first: &Piece, count: usize, mut visit: impl FnMut(&Piece)) {
    visit(first);
    let others = core::iter::successors(first.next.get(), |piece| piece.next.get());
    others.take(count - 1).for_each(|piece| visit(&piece));
}
