//! Whether a step may read on the host what it does.
//!
//! Whatever it made of such a value is fixed in the program. So the value must come from constants and
//! frozen state alone, and that state must then stay as it is.

use super::recorder::HostRead;
use crate::code::{BufferId, Code, Role};

/// The state that the reads depend on, or else the place of the first that depends on what changes.
pub(super) fn sources(code: &Code, reads: &[HostRead]) -> Result<Vec<BufferId>, usize> {
    // For each buffer, going backwards, the first later read that its values reach.
    let mut reaches = vec![usize::MAX; code.buffers.len()];
    let mut first_refused = usize::MAX;
    let mut earlier_reads = reads.iter().enumerate().rev().peekable();
    for done in (0..=code.tasks.len()).rev() {
        while let Some((place, read)) = earlier_reads.next_if(|(_, read)| read.after == done) {
            reaches[read.buffer.0] = place;
        }
        let Some(task) = code.tasks[..done].last() else {
            break;
        };
        let read = reaches[task.output.buffer.0];
        if task.varying != [None; 3] {
            first_refused = first_refused.min(read);
        }
        for input in &task.inputs {
            reaches[input.buffer.0] = read.min(reaches[input.buffer.0]);
        }
    }
    let (written, mut frozen) = (code.written(), Vec::new());
    for (place, (buffer, &read)) in code.buffers.iter().zip(&reaches).enumerate() {
        match buffer.role {
            _ if read == usize::MAX => {}
            Role::State(_) if !written[place] => frozen.push(BufferId(place)),
            Role::State(_) | Role::Gradient(_) | Role::Input => {
                first_refused = first_refused.min(read)
            }
            _ => {}
        }
    }
    match first_refused {
        usize::MAX => Ok(frozen),
        read => Err(read),
    }
}
