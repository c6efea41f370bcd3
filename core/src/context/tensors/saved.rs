//! Keeps the values saved for backward safe from writes.

#![allow(unsafe_code)]

use super::context::Context;
use super::release::Held;
use super::tensor::Tensor;
use crate::Result;
use crate::context::AUTOGRAD;
use crate::context::cells::Link;
use crate::context::launch::{Launchable, Routine};
use crate::context::records::{Region, Saved, SavedIndex};
use crate::device::Params;
use crate::pattern::Pattern;
use crate::platform::SAVED_INDEX;

impl<'c> Context<'c> {
    /// Copies aside each saved value that a write to `write` would change. The caller holds the
    /// region.
    #[inline]
    pub(crate) fn protect_saved(&'c self, region: &Region, write: &Pattern) -> Result {
        if AUTOGRAD && region.has_saved_values() {
            self.move_overlapping(region, write)
        } else {
            Ok(())
        }
    }

    #[inline(never)]
    fn move_overlapping(&'c self, region: &Region, write: &Pattern) -> Result {
        if let Some(index) = region.index() {
            if index.footprint.misses(write) {
                return Ok(());
            }
            index.list_overlapping(region, write);
            if index.len.get() == 0 {
                self.drop_index(region);
            }
        }
        // Neighbouring entries often save the same value, and can share one copy.
        let mut last_moved: Option<(Held<'c, Pattern>, Link<Saved>)> = None;
        let mut staying = 0;
        for saved in region.saved.iter() {
            let pattern = saved.pattern.get();
            if !pattern.may_overlap(write) {
                staying += 1;
                continue;
            }
            let (new_region, new_pattern) = match &last_moved {
                Some((old, twin)) if old.rank() == pattern.rank() && old.coincides(&pattern) => {
                    (twin.region.get().counted(), twin.pattern.get().counted())
                }
                _ => {
                    let copy = self.snapshot(saved.region.get(), &pattern)?;
                    (
                        copy.0.region.link().counted(),
                        copy.0.pattern.link().counted(),
                    )
                }
            };
            self.unlist_saved(saved);
            last_moved = Some((self.adopt(saved.pattern.replace(new_pattern)), saved));
            self.release(saved.region.replace(new_region));
            saved.region.get().list(saved);
        }
        if SAVED_INDEX && staying >= SavedIndex::WORTHWHILE {
            region
                .index
                .put(self.cells.insert(|| SavedIndex::new(region, write)));
        }
        Ok(())
    }

    /// An untracked, contiguous copy of some elements of a readable region.
    pub(crate) fn snapshot(&'c self, link: Link<Region>, pattern: &Pattern) -> Result<Tensor<'c>> {
        let region = &*link;
        self.materialize(region)?;
        let copy = self.new_dense(
            self.keep(&pattern.to_contiguous())?,
            region.dtype,
            region.device,
        )?;
        let writing = self.begin_write(&copy.0.region, 0..copy.numel())?;
        let (from, to) = (
            region.operand(pattern),
            copy.0.region.operand(copy.pattern()),
        );
        // SAFETY: the two have the same dims, dtype and device, and the copy's region is new.
        unsafe {
            match self.is_observed() {
                true => {
                    let inputs = (&[(self.handle(link), pattern)][..], &[from][..]);
                    self.launch_observed(Launchable::COPY, &Params::NONE, inputs, copy.place())
                }
                false => {
                    (self.backend_of(region)).launch(&Routine::COPY, &Params::NONE, &[from], to)
                }
            }?
        };
        writing.finish();
        Ok(copy)
    }
}
