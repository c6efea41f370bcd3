//! Contexts that record a plan of their tensors' memory, or follow one.
//!
//! The library's own blocks, such as an optimiser's, stay out of the plan. Their sizes depend on the
//! size of a pointer, and a plan from a host must also serve a microcontroller.

use core::ffi::c_void;
use core::slice;

use demitasse::Storage;
use demitasse::alloc::{DryRun, Plan, Planned, Planner};

use super::build::{Buffer, Refusal, Rest, TensorMemory, borrow, check_buffer, overlap};
use super::config::{Config, DMT_DEVICE_PORTABLE};
use super::{Delegate, Role, Source, State};
use crate::boundary::status::{self, DMT_ARGUMENT};

/// # Safety
///
/// As for [`State::build`], which holds for `work` too.
pub unsafe fn recording(
    buffer: Buffer,
    config: &Config,
    work: Buffer,
    is_dry: bool,
) -> Result<*mut State, Refusal> {
    if is_dry && config.device != DMT_DEVICE_PORTABLE {
        let reason = c"a dry run cannot see the scratch of that device: plan from a real run";
        return Err((DMT_ARGUMENT, reason));
    }
    check_apart(work, &[buffer, (config.memory, config.memory_bytes)])?;
    // SAFETY: the caller's promise. The planner wants bytes that have values, so they get some.
    let work = unsafe {
        let bytes = borrow(work)?;
        bytes.fill(core::mem::MaybeUninit::new(0));
        bytes.assume_init_mut()
    };
    let prepare = |rest: &mut Rest, source| {
        // Moved, and not borrowed again, since the planner outlasts this closure.
        let (source, work) = (rest.put(source)?, { work });
        let dry_run = is_dry.then(|| rest.put(DryRun::new())).transpose()?;
        let inner = dry_run.map_or(source as &dyn Storage, |dry_run| dry_run);
        let planner = rest.put(Planner::new(work, inner))?;
        let memory = TensorMemory {
            storage: planner,
            device: dry_run.map(|dry_run| dry_run as _),
            least_table_bytes: 0,
        };
        let role = Role::Records(planner);
        Ok((
            Source::Delegate(Delegate::Planning { source, role }),
            Some(memory),
        ))
    };
    // SAFETY: the caller's promise.
    unsafe { State::build_with(buffer, config, prepare) }
}

/// # Safety
///
/// As for [`State::build`], which holds for `arena` too.
pub unsafe fn following(
    buffer: Buffer,
    config: &Config,
    plan: Plan<'static>,
    arena: Buffer,
) -> Result<*mut State, Refusal> {
    let memory = (config.memory, config.memory_bytes);
    let stored = (
        plan.as_bytes().as_ptr().cast_mut().cast(),
        plan.as_bytes().len(),
    );
    check_apart(arena, &[buffer, memory])?;
    check_apart(stored, &[buffer, memory, arena])?;
    // SAFETY: the caller's promise.
    let planned = Planned::from_uninit(plan, unsafe { borrow(arena) }?).map_err(|_| {
        let reason = c"the arena is smaller than the plan's arena_bytes: enlarge it";
        (status::DMT_OUT_OF_MEMORY, reason)
    })?;
    let prepare = |rest: &mut Rest, source| {
        let (source, planned) = (rest.put(source)?, rest.put(planned)?);
        let memory = TensorMemory {
            storage: planned,
            device: None,
            least_table_bytes: plan.table_bytes(),
        };
        let role = Role::Follows(planned);
        Ok((
            Source::Delegate(Delegate::Planning { source, role }),
            Some(memory),
        ))
    };
    // SAFETY: the caller's promise.
    unsafe { State::build_with(buffer, config, prepare) }
}

/// # Safety
///
/// The bytes can be read, and do not change while the plan is in use.
pub unsafe fn load(data: *const c_void, bytes: usize) -> Result<Plan<'static>, Refusal> {
    check_buffer((data.cast_mut(), bytes))?;
    // SAFETY: the caller's promise.
    Plan::new(unsafe { slice::from_raw_parts(data.cast(), bytes) }).map_err(|_| {
        let reason = c"the plan is damaged, cut short, or from a later version: plan again";
        (status::DMT_FORMAT, reason)
    })
}

fn check_apart(buffer: Buffer, others: &[Buffer]) -> Result<(), Refusal> {
    match others.iter().any(|&other| overlap(buffer, other)) {
        true => Err((DMT_ARGUMENT, c"two of the buffers overlap")),
        false => Ok(()),
    }
}
