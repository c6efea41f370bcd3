//! Uploads that do not wait for the GPU. They pass through page-locked memory, since the driver may
//! wait for the stream before it copies from any other.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::rc::Rc;

use demitasse_core::Result;

use super::driver::Handle;
use super::stream::Stream;

const HALF_BYTES: usize = 16 << 20;
const DISABLE_TIMING: u32 = 2;

/// Two halves, of which one fills while the GPU may still read the other.
pub(super) struct Uploads {
    stream: Rc<Stream>,
    bytes: *mut c_void,
    /// Each event is reached when the GPU has read all of its half.
    drained: [Handle; 2],
    half: usize,
    used: usize,
}

impl Uploads {
    pub fn new(stream: &Rc<Stream>) -> Result<Self> {
        let (api, _current) = (stream.api, stream.enter()?);
        let mut uploads = Self {
            stream: stream.clone(),
            bytes: null_mut(),
            drained: [null_mut(); 2],
            half: 0,
            used: 0,
        };
        // SAFETY: each call writes one handle.
        unsafe {
            let status = (api.cuMemHostAlloc)(&mut uploads.bytes, 2 * HALF_BYTES, 0);
            api.check("lock host memory", status)?;
            for event in &mut uploads.drained {
                api.check("open the GPU", (api.cuEventCreate)(event, DISABLE_TIMING))?;
            }
        }
        Ok(uploads)
    }

    /// # Safety
    ///
    /// Both sides have that many bytes.
    pub unsafe fn send(&mut self, from: *const u8, to: u64, bytes: usize) -> Result {
        let (api, stream, _current) = (self.stream.api, self.stream.raw, self.stream.enter()?);
        let check = |status| api.check("upload", status);
        for done in (0..bytes).step_by(HALF_BYTES) {
            let (len, to) = (HALF_BYTES.min(bytes - done), to + done as u64);
            // SAFETY: the caller's promise. The piece fits the rest of a half, which the GPU has
            // finished reading; an event that was never recorded counts as reached.
            unsafe {
                if self.used + len > HALF_BYTES {
                    check((api.cuEventRecord)(self.drained[self.half], stream))?;
                    check((api.cuEventSynchronize)(self.drained[1 - self.half]))?;
                    (self.half, self.used) = (1 - self.half, 0);
                }
                let staged = self.bytes.byte_add(self.half * HALF_BYTES + self.used);
                from.add(done).copy_to_nonoverlapping(staged.cast(), len);
                self.used += len.next_multiple_of(64);
                check((api.cuMemcpyHtoDAsync_v2)(to, staged, len, stream))?;
            }
        }
        Ok(())
    }
}

impl Drop for Uploads {
    fn drop(&mut self) {
        let (api, _current) = (self.stream.api, self.stream.enter());
        // SAFETY: each handle that is not null is ours, and the owner has waited for the stream.
        unsafe {
            for event in self.drained.into_iter().filter(|event| !event.is_null()) {
                (api.cuEventDestroy_v2)(event);
            }
            if !self.bytes.is_null() {
                (api.cuMemFreeHost)(self.bytes);
            }
        }
    }
}
