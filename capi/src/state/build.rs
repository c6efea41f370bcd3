//! Lays a context out in the caller's buffer.

use core::cell::Cell;
use core::ffi::{CStr, c_void};
use core::mem::MaybeUninit;
use core::slice;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use demitasse::alloc::Meter;
use demitasse::{Arena, Context, Device, Portable, Storage};

use super::config::{Config, DMT_DEVICE_CPU, DMT_DEVICE_PORTABLE};
use super::handles::{Handles, MOST_HANDLES};
use super::{Delegate, Source, State, seal_for};
use crate::boundary::status::{self, DMT_ARGUMENT, DMT_NULL_POINTER, DMT_TABLES_FULL, Status};

/// There is no context yet to keep an error, so the reason is a constant.
pub type Refusal = (Status, &'static CStr);

type Bytes = &'static mut [MaybeUninit<u8>];

/// Some of the caller's memory: its address and its length.
pub type Buffer = (*mut c_void, usize);

/// Where tensors keep their data, if that is not the context's [`Source`].
pub struct TensorMemory {
    pub storage: &'static dyn Storage,
    /// Stands in for the config's device.
    pub device: Option<&'static dyn Device>,
    pub least_table_bytes: usize,
}

/// What is left of the buffer.
pub struct Rest(Bytes);

impl Rest {
    fn take_many<T>(&mut self, len: usize) -> Result<&'static mut [MaybeUninit<T>], Refusal> {
        const TOO_SMALL: Refusal = (
            DMT_TABLES_FULL,
            c"the buffer cannot hold the context and its handles: enlarge it",
        );
        let padding = self.0.as_ptr().addr().wrapping_neg() % align_of::<T>();
        self.0.split_off_mut(..padding).ok_or(TOO_SMALL)?;
        let bytes = self.0.split_off_mut(..len.saturating_mul(size_of::<T>()));
        // SAFETY: the bytes are aligned, as many as needed, and given out once.
        Ok(unsafe { slice::from_raw_parts_mut(bytes.ok_or(TOO_SMALL)?.as_mut_ptr().cast(), len) })
    }

    fn take<T>(&mut self) -> Result<&'static mut MaybeUninit<T>, Refusal> {
        // SAFETY: the list has one element.
        Ok(unsafe { &mut *self.take_many(1)?.as_mut_ptr() })
    }

    /// Keeps a value that needs no dropping.
    pub fn put<T>(&mut self, value: T) -> Result<&'static T, Refusal> {
        Ok(self.take()?.write(value))
    }
}

impl State {
    /// # Safety
    ///
    /// The buffer and what `config` names are valid and left alone until the context is destroyed.
    pub unsafe fn build(buffer: Buffer, config: &Config) -> Result<*mut Self, Refusal> {
        // SAFETY: the caller's promise.
        unsafe { Self::build_with(buffer, config, |_, source| Ok((source, None))) }
    }

    /// As [`build`](Self::build). `prepare` may replace the config's source, and keep things in the buffer.
    ///
    /// # Safety
    ///
    /// As for `build`.
    pub(super) unsafe fn build_with(
        buffer: Buffer,
        config: &Config,
        prepare: impl FnOnce(&mut Rest, Source) -> Result<(Source, Option<TensorMemory>), Refusal>,
    ) -> Result<*mut Self, Refusal> {
        if config.reserved.iter().any(|&word| word != 0) {
            let reason =
                c"config has a field that this version lacks: zero it, or link a later one";
            return Err((status::DMT_UNSUPPORTED, reason));
        }
        if !(1..=MOST_HANDLES).contains(&config.handles) {
            return Err((DMT_ARGUMENT, c"handles must be from 1 to 16,777,216"));
        }
        // SAFETY: the caller's promise.
        let (source, mut rest) = unsafe {
            let source = source(config, buffer)?;
            (source, Rest(borrow(buffer)?))
        };
        let (state, tensors) = (rest.take::<Self>()?, rest.take()?);
        let (source, apart) = prepare(&mut rest, source)?;
        let storage = rest.put(Meter::new(source))?;
        #[cfg(not(target_os = "none"))]
        let (cpu_place, mut cpu) = (rest.take()?, None);
        let slots = rest.take_many(config.handles)?;
        // The tables start at a multiple of 8.
        rest.take::<[u64; 0]>()?;
        let memory = apart.unwrap_or(TensorMemory {
            storage,
            device: None,
            least_table_bytes: 0,
        });
        if rest.0.len() < memory.least_table_bytes {
            return Err((
                DMT_TABLES_FULL,
                c"the buffer has no room for the plan's table_bytes: enlarge it",
            ));
        }

        let device: &dyn Device = match config.device {
            DMT_DEVICE_PORTABLE => &Portable,
            #[cfg(not(target_os = "none"))]
            DMT_DEVICE_CPU => {
                let started = core::ptr::NonNull::from(cpu_place.write(start_cpu(config.threads)?));
                // SAFETY: it stays until `destroy`.
                unsafe { cpu.insert(started).as_ref() }
            }
            #[cfg(target_os = "none")]
            DMT_DEVICE_CPU => {
                let reason = c"bare metal has only DMT_DEVICE_PORTABLE";
                return Err((status::DMT_UNSUPPORTED, reason));
            }
            _ => return Err((DMT_ARGUMENT, c"device is no DMT_DEVICE_ constant")),
        };
        let fixed_bytes = buffer.1 - rest.0.len();
        let made = Context::new(rest.0, memory.device.unwrap_or(device), memory.storage);
        let made = made.map_err(|_| (status::DMT_DEVICE, c"the device cannot read the memory"))?;
        let tensors = &*tensors.write(made);
        let seal = AtomicUsize::new(seal_for(state.as_ptr()));
        Ok(state.write(Self {
            seal,
            is_busy: AtomicBool::new(false),
            tensors,
            storage,
            #[cfg(feature = "autograd")]
            default_graph: tensors.default_graph(),
            #[cfg(not(target_os = "none"))]
            cpu,
            handles: Handles::new(slots),
            exports: Default::default(),
            failures: Default::default(),
            no_grad_depth: Cell::new(0),
            fixed_bytes,
        }))
    }
}

pub(super) fn check_buffer((start, bytes): Buffer) -> Result<(), Refusal> {
    if start.is_null() {
        return Err((DMT_NULL_POINTER, c"a buffer is null"));
    }
    if bytes > isize::MAX as usize || start.addr().checked_add(bytes).is_none() {
        return Err((DMT_ARGUMENT, c"a buffer is longer than the address space"));
    }
    Ok(())
}

/// # Safety
///
/// The bytes are valid, and ours from now on.
pub(super) unsafe fn borrow(buffer @ (start, bytes): Buffer) -> Result<Bytes, Refusal> {
    check_buffer(buffer)?;
    // SAFETY: the caller's promise.
    Ok(unsafe { slice::from_raw_parts_mut(start.cast(), bytes) })
}

pub(super) fn overlap((a, a_bytes): Buffer, (b, b_bytes): Buffer) -> bool {
    !a.is_null()
        && !b.is_null()
        && a.addr() < b.addr().saturating_add(b_bytes)
        && b.addr() < a.addr().saturating_add(a_bytes)
}

/// # Safety
///
/// As for [`State::build`].
unsafe fn source(config: &Config, buffer: Buffer) -> Result<Source, Refusal> {
    let memory = (config.memory, config.memory_bytes);
    match (config.memory.is_null(), config.allocate, config.release) {
        (true, Some(allocate), Some(release)) => Ok(Source::Delegate(Delegate::Callbacks {
            allocate,
            release,
            user: config.user,
        })),
        (true, ..) => Err((DMT_NULL_POINTER, c"give memory, or allocate and release")),
        (false, None, None) => {
            if overlap(memory, buffer) {
                return Err((DMT_ARGUMENT, c"the buffer and the memory overlap"));
            }
            // SAFETY: the caller's promise.
            let memory = unsafe { borrow(memory)? };
            Ok(Source::Arena(Arena::from_uninit(memory)))
        }
        (false, ..) => Err((DMT_ARGUMENT, c"give memory or callbacks, not both")),
    }
}

#[cfg(not(target_os = "none"))]
fn start_cpu(threads: usize) -> Result<demitasse::Cpu, Refusal> {
    let start = || match threads {
        0 => Ok(demitasse::Cpu::new()),
        _ => demitasse::Cpu::with_threads(threads),
    };
    let reason = c"the threads did not start: ask for fewer, and at most 1024";
    match std::panic::catch_unwind(start) {
        Ok(started) => started.map_err(|error| (Status::of(error.kind()), reason)),
        Err(_) => Err((status::DMT_INTERNAL, reason)),
    }
}
