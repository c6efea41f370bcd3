//! Blocks of a GPU's memory: from a stream-ordered pool, or plain ones where the GPU has no pools.

use std::cell::RefCell;
use std::ptr::null_mut;
use std::rc::Rc;

use demitasse_core::{Error, Result, error};

use super::driver::{Handle, OUT_OF_MEMORY, PoolProperties, SUCCESS, Status};
use super::spares::Spares;
use super::stream::Stream;

const RELEASE_THRESHOLD: u32 = 4;

pub(super) struct Memory {
    stream: Rc<Stream>,
    pool: Option<Handle>,
    spares: RefCell<Spares>,
}

impl Memory {
    pub fn plain(stream: &Rc<Stream>) -> Self {
        Self {
            stream: stream.clone(),
            pool: None,
            spares: RefCell::default(),
        }
    }

    pub fn pooled(stream: &Rc<Stream>) -> Result<Self> {
        let (api, _current) = (stream.api, stream.enter()?);
        let (mut memory, mut pool, mut keep_all) = (Self::plain(stream), null_mut(), u64::MAX);
        // SAFETY: each pointer is to a live value of the type that the call writes or reads.
        unsafe {
            let status = (api.cuMemPoolCreate)(&mut pool, &PoolProperties::on(stream.device));
            api.check("open the GPU", status)?;
            memory.pool = Some(pool);
            // Otherwise every read would hand the free blocks back to the system.
            let status =
                (api.cuMemPoolSetAttribute)(pool, RELEASE_THRESHOLD, (&raw mut keep_all).cast());
            api.check("open the GPU", status).map(|()| memory)
        }
    }

    pub fn trim(&self) -> Result {
        let (api, _current) = (self.stream.api, self.stream.enter()?);
        self.spares.borrow_mut().clear(|block| self.free(block));
        self.stream.synchronize()?;
        let Some(pool) = self.pool else { return Ok(()) };
        // SAFETY: the pool is live.
        api.check("trim its pool", unsafe { (api.cuMemPoolTrimTo)(pool, 0) })
    }

    pub fn allocate(&self, bytes: usize) -> Result<u64> {
        if let Some(block) = self.spares.borrow_mut().take(bytes) {
            return Ok(block);
        }
        let (api, _current, mut block) = (self.stream.api, self.stream.enter()?, 0);
        // SAFETY: the pool and the stream are live, and the driver writes one address.
        let mut ask = || unsafe {
            match self.pool {
                Some(pool) => {
                    (api.cuMemAllocFromPoolAsync)(&mut block, bytes, pool, self.stream.raw)
                }
                None => (api.cuMemAlloc_v2)(&mut block, bytes),
            }
        };
        let mut status = ask();
        if status != SUCCESS {
            // The spares, and blocks that queued work has yet to release, may hold enough.
            self.trim()?;
            status = ask();
        }
        api.check("allocate", status)
            .map(|()| block)
            .map_err(|error| self.explain_refusal(error, status, bytes))
    }

    /// # Safety
    ///
    /// `allocate` gave the block for this size, and no later call uses it.
    pub unsafe fn release(&self, block: u64, bytes: usize) {
        let mut spares = self.spares.borrow_mut();
        spares.put(block, bytes, |block| self.free(block));
    }

    /// Only a failed GPU refuses, and the next read reports that.
    fn free(&self, spare: u64) {
        let (api, _current) = (self.stream.api, self.stream.enter());
        // SAFETY: the block was released, and is no longer among the spares. Queued work may still
        // use it, so it is freed in the stream's order, or after a wait.
        unsafe {
            if self.pool.is_some() {
                (api.cuMemFreeAsync)(spare, self.stream.raw);
            } else {
                (api.cuStreamSynchronize)(self.stream.raw);
                (api.cuMemFree_v2)(spare);
            }
        }
    }

    /// A size beyond all memory can come back as an invalid value, so the status alone does not tell.
    fn explain_refusal(&self, error: Error, status: Status, bytes: usize) -> Error {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the driver writes two sizes.
        let is_known =
            unsafe { (self.stream.api.cuMemGetInfo_v2)(&mut free, &mut total) } == SUCCESS;
        if is_known && (status == OUT_OF_MEMORY || bytes > free) {
            error!(
                OutOfMemory,
                "the GPU is out of memory: asked for {} bytes, {} free of {}", bytes, free, total
            )
        } else {
            error
        }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        let _current = self.stream.enter();
        self.spares.borrow_mut().clear(|block| self.free(block));
        if let Some(pool) = self.pool {
            // SAFETY: the pool is ours, and is not used again.
            unsafe { (self.stream.api.cuMemPoolDestroy)(pool) };
        }
    }
}
