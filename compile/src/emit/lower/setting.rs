//! What lowering needs to know beside the task.

use std::collections::HashSet;

use crate::code::{Code, View};
use crate::emit::Target;

pub(in crate::emit) struct Setting<'a> {
    pub code: &'a Code,
    pub target: Target,
    /// The contents of each buffer that is read and never written.
    pub constants: &'a [Option<Vec<u8>>],
    /// Weights that backward reads as they are. To pack them too would keep them twice.
    pub unpacked: &'a HashSet<Vec<u8>>,
    /// Whether a layer should be cut finely enough to overwrite its input.
    pub overwrites: bool,
}

impl Setting<'_> {
    /// The bytes of a contiguous view, if they never change.
    pub fn frozen(&self, view: &View) -> Option<&[u8]> {
        let (bytes, size) = (
            self.constants[view.buffer.0].as_ref()?,
            self.code[view.buffer].dtype.size(),
        );
        bytes
            .get(view.pattern.offset() * size..)?
            .get(..view.pattern.numel() * size)
    }
}
