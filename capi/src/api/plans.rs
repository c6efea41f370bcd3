//! Planning a program's memory, and running from a plan.

use core::ffi::{c_char, c_void};

use demitasse::alloc::Plan;
use demitasse::error;

use super::context::{answer, make_context};
use crate::boundary::arguments::Plain;
use crate::boundary::status::Status;
use crate::state::{Config, Role, State, planning};

types! {
    /// A fixed place for the data of every tensor of a program, and the sizes that it needs.
    struct PlanInfo as dmt_plan {
        /// The plan's bytes, to store. They are the same on every target.
        data: *const c_void,
        bytes: usize,
        /// The exact size of the arena, at any address and on any target.
        arena_bytes: usize,
        /// What the context's buffer needs beyond the `least_buffer_bytes` of a new context: on this
        /// machine, and on one of 32 bits.
        table_bytes: usize,
        table_bytes_on_32_bits: usize,
        /// Room for later fields, which gets zeros.
        reserved: [usize; 3],
    };
}

impl Plain for PlanInfo {}

impl PlanInfo {
    fn of(plan: Option<Plan<'_>>) -> Self {
        Self {
            data: plan.map_or(core::ptr::null(), |plan| plan.as_bytes().as_ptr().cast()),
            bytes: plan.map_or(0, |plan| plan.as_bytes().len()),
            arena_bytes: plan.map_or(0, |plan| plan.arena_bytes()),
            table_bytes: plan.map_or(0, |plan| plan.table_bytes()),
            table_bytes_on_32_bits: plan.map_or(0, |plan| plan.table_bytes_on_32_bits()),
            reserved: Default::default(),
        }
    }
}

functions! {
    /// As dmt_context_new, for a context that records its tensors' blocks for dmt_try_plan. The record
    /// and then the plan are kept in `work`: allow 1 KiB for each block of the set-up and of one step.
    /// In a `dry_run`, which is for DMT_DEVICE_PORTABLE, tensors take no memory and read as zeros.
    fn dmt_context_new_planner(
        buffer: *mut c_void,
        bytes: usize,
        config: *const Config,
        work: *mut c_void,
        work_bytes: usize,
        dry_run: bool,
        out: *mut *mut State,
        reason: *mut *const c_char,
    ) -> Status {
        // SAFETY: the C caller keeps what the header asks of each pointer.
        unsafe {
            make_context(config, out, reason, |config| {
                planning::recording((buffer, bytes), config, (work, work_bytes), dry_run)
            })
        }
    }

    /// As dmt_context_new, for a context that keeps its tensors' data in `arena`, where the plan says.
    /// The config's memory or callbacks serve only optimisers and the like. The program must make the
    /// calls that were planned; a block that is off the plan gives DMT_OUT_OF_MEMORY. Leave the plan and
    /// the arena alone until dmt_context_destroy.
    fn dmt_context_new_planned(
        buffer: *mut c_void,
        bytes: usize,
        config: *const Config,
        plan: *const c_void,
        plan_bytes: usize,
        arena: *mut c_void,
        arena_bytes: usize,
        out: *mut *mut State,
        reason: *mut *const c_char,
    ) -> Status {
        // SAFETY: the C caller keeps what the header asks of each pointer.
        unsafe {
            make_context(config, out, reason, |config| {
                let plan = planning::load(plan, plan_bytes)?;
                planning::following((buffer, bytes), config, plan, (arena, arena_bytes))
            })
        }
    }

    /// Checks a stored plan, and gives its sizes. `reason` is as for dmt_context_new.
    fn dmt_plan_read(data: *const c_void, bytes: usize, out: *mut PlanInfo, reason: *mut *const c_char) -> Status {
        // SAFETY: the C caller keeps what the header asks of each pointer.
        unsafe { answer(out, reason, || Ok(PlanInfo::of(Some(planning::load(data, bytes)?)))) }
    }
}

calls! {
    state;

    /// Call it after the set-up, and again after each step for as long as the result's `data` is null.
    /// Once the steps' blocks repeat, usually after two to four, it gives the plan, which lies in `work`.
    /// It fails if memory grows with every step. A context plans once.
    fn dmt_try_plan() -> out: PlanInfo {
        match state.storage.inner().role() {
            Some(Role::Records(planner)) => planner.try_plan(state.tensors).map(PlanInfo::of),
            _ => Err(error!(Argument, "the context is not from dmt_context_new_planner")),
        }
    }

    /// Goes back to the start of the plan's step, after one that failed or was cut short. Release that
    /// step's tensors first.
    fn dmt_restart_plan() {
        match state.storage.inner().role() {
            Some(Role::Follows(planned)) => planned.restart(),
            _ => Err(error!(Argument, "the context is not from dmt_context_new_planned")),
        }
    }
}
